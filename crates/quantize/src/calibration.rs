//! What is learnt from the samples once, whatever the widths.

use std::collections::{HashMap, HashSet};

use inseam_eval::Interpreter;
use inseam_ir::{DType, Graph, GraphId, Module, NodeId, Tensor, ValueId};
use inseam_ops::{Dialect, Op, lower_node};
use inseam_targets::Scheme;

use crate::layer::Layer;
use crate::network::{Network, Parts, check_stateless, fold_weights, is_activation, meaning};
use crate::ranges::{Histogram, telling_scores, with_zero};
use crate::{Error, Loss, Result, Samples, Signal, Width, masks};

/// The layers are fitted on at most so many samples, of so many bytes together.
const MAX_KEPT: usize = 64;
pub(crate) const MAX_KEPT_BYTES: usize = 256 << 20;
/// A model with many multiply-adds is fitted on fewer: those that take this many together, or the least number.
const FITTING_WORK: u64 = 40_000_000_000;
const MIN_KEPT: usize = 24;
/// Preparing the float model may change its outputs by no more than this ratio in decibels.
const FAITHFUL: f64 = 60.0;

pub struct Calibration<'a> {
    /// Equalized, and with its masks in range.
    pub(crate) module: Module,
    pub(crate) dialect: &'a dyn Dialect,
    pub(crate) scheme: &'a Scheme,
    pub(crate) samples: &'a dyn Samples,
    pub(crate) layers: HashMap<NodeId, Layer>,
    /// The floats that lead to shapes and indices, and stay as they are.
    pub(crate) exact: HashSet<ValueId>,
    /// Of each activation that is to be quantized.
    pub(crate) histograms: HashMap<ValueId, Histogram>,
    /// In an order of which every beginning is spread over all samples.
    pub(crate) kept: Vec<Vec<Tensor>>,
    /// For each op, the most bytes that are live at it or later.
    pub(crate) peaks_from: Vec<usize>,
    /// The bytes of all activations of one sample.
    pub(crate) all_bytes: usize,
    /// For each layer, at how many positions one sample shows it a row.
    pub(crate) positions: HashMap<NodeId, usize>,
    /// What the model gives on the first sample, except for constants.
    first_outputs: Vec<Option<Tensor>>,
}

pub struct Quantized {
    pub module: Module,
    /// The layers that lose something, and the ops that feed them, in order.
    pub losses: Vec<Loss>,
    /// The width of each layer, in order.
    pub widths: Vec<Width>,
}

impl<'a> Calibration<'a> {
    /// Only looks at the model and keeps some samples, which is all that fitting the weights needs.
    pub(crate) fn unmeasured(
        model: &Module,
        dialect: &'a dyn Dialect,
        scheme: &'a Scheme,
        samples: &'a dyn Samples,
    ) -> Result<Calibration<'a>> {
        check_stateless(model)?;
        let mut module = model.clone();
        fold_weights(&mut module[GraphId::MAIN], dialect);
        let graph = module.main();
        let layers = graph.nodes().filter_map(|(node, _)| Some((node, Layer::of(dialect, graph, node)?))).collect();
        let (mut kept, mut seen, mut bytes) = (Vec::new(), 0, 0);
        samples.for_each("Reading the samples", &mut |_, inputs| {
            bytes = bytes.max(inputs.iter().map(|input| input.bytes().len()).sum());
            // Evenly from all of them.
            let room = MAX_KEPT.min(MAX_KEPT_BYTES / bytes.max(1)).max(1);
            kept.extend((kept.len() * samples.count() <= seen * room).then_some(inputs));
            seen += 1;
            Ok(())
        })?;
        let mut kept = Vec::from_iter(kept.into_iter().enumerate());
        kept.sort_by_key(|(index, _)| index.reverse_bits());
        let kept = kept.into_iter().map(|(_, inputs)| inputs).collect();
        let (exact, peaks_from) = (exact_floats(dialect, graph), vec![0; graph.node_count()]);
        Ok(Calibration {
            module,
            dialect,
            scheme,
            samples,
            layers,
            exact,
            histograms: HashMap::new(),
            kept,
            peaks_from,
            all_bytes: 0,
            positions: HashMap::new(),
            first_outputs: Vec::new(),
        })
    }

    pub fn new(
        model: &Module,
        dialect: &'a dyn Dialect,
        scheme: &'a Scheme,
        samples: &'a dyn Samples,
    ) -> Result<Calibration<'a>> {
        let mut calibration = Calibration::unmeasured(model, dialect, scheme, samples)?;
        let graph = calibration.module.main();
        if !graph.values().any(|(value, _)| is_activation(graph, value) && graph.producer(value).is_some()) {
            return Err(Error::Unsupported(
                "the model computes nothing in float32, so there is nothing to quantize".into(),
            ));
        }
        if graph.nodes().any(|(_, node)| inseam_ops::quantizes_floats(dialect, graph, node)) {
            return Err(Error::Unsupported("the model is quantized already; start from its float form".into()));
        }
        let shapes = calibration.size_up()?;
        let work = |(node, layer): (&NodeId, &Layer)| calibration.positions[node] * layer.outputs * layer.depth;
        let affordable = FITTING_WORK / calibration.layers.iter().map(work).sum::<usize>().max(1) as u64;
        calibration.kept.truncate(MIN_KEPT.max(affordable as usize));
        calibration.bound_masks()?;
        calibration.measure(&shapes)?;
        Ok(calibration)
    }

    pub(crate) fn with_network<T>(&self, work: impl FnOnce(&Network<'_>) -> T) -> T {
        work(&Network::new(&self.module, self.dialect, &Parts::for_graph(self.module.main())))
    }

    /// Gives the shapes of the values for the first sample.
    pub(crate) fn size_up(&mut self) -> Result<HashMap<ValueId, Vec<usize>>> {
        let (mut shapes, mut peaks, mut all) = (HashMap::new(), Vec::new(), 0);
        let first = self.kept.first().ok_or_else(|| Error::Data("there are no samples".into()))?;
        self.first_outputs = self.with_network(|network| {
            let mut frame = network.start(first.clone());
            for step in 0..network.order.len() {
                network.run(step, &mut frame, |_, tensor| tensor.clone())?;
                for (&value, tensor) in &frame {
                    all += shapes.insert(value, tensor.shape().to_vec()).map_or(tensor.bytes().len(), |_| 0);
                }
                peaks.push(frame.values().map(|tensor| tensor.bytes().len()).sum::<usize>());
                network.release(step, &mut frame);
                network.forget(step);
            }
            Ok(network.graph().outputs().iter().map(|output| frame.get(output).cloned()).collect())
        })?;
        let count = |node: NodeId| shapes[&self.module.main()[node].outputs[0]].iter().product::<usize>();
        self.positions = self.layers.iter().map(|(&node, layer)| (node, count(node) / layer.outputs)).collect();
        (1..peaks.len()).rev().for_each(|step| peaks[step - 1] = peaks[step - 1].max(peaks[step]));
        (self.peaks_from, self.all_bytes) = (peaks, all);
        Ok(shapes)
    }

    /// Whether another form of the model gives the same outputs on the first sample.
    pub(crate) fn is_like(&self, other: &Module) -> bool {
        let mut interpreter = Interpreter::new(other, self.dialect).with_streamed_weights();
        let is_close = |(own, theirs): (&Option<Tensor>, &Tensor)| {
            let mut signal = Signal::default();
            own.iter().for_each(|own| signal.add_output(own, theirs));
            signal.decibels() > FAITHFUL
        };
        let outputs = interpreter.run(GraphId::MAIN, &self.kept[0]);
        outputs.is_ok_and(|outputs| self.first_outputs.iter().zip(&outputs).all(is_close))
    }

    fn bound_masks(&mut self) -> Result<()> {
        let (graph, mut spans) = (self.module.main(), HashMap::new());
        let found = masks::find(self.dialect, graph);
        if found.is_empty() {
            return Ok(());
        }
        let scores: HashMap<_, _> = found
            .iter()
            .flat_map(|(_, all)| all)
            .filter_map(|&it| Some((it, masks::softmax_after(self.dialect, graph, it)?)))
            .collect();
        let mut observe = |value: ValueId, tensor: &Tensor| {
            let Some(&softmax) = scores.get(&value) else { return Ok(()) };
            let ((low, high), span) =
                (with_zero(&telling_scores(tensor, softmax)), spans.entry(value).or_insert(0.0f32));
            *span = span.max(high - low);
            Ok(())
        };
        self.with_network(|network| {
            self.kept.iter().take(8).try_for_each(|inputs| network.trace(inputs.clone(), &mut observe).map(drop))
        })?;
        let mut bounded = self.module.clone();
        masks::bound(&mut bounded[GraphId::MAIN], &found, &spans);
        if self.is_like(&bounded) {
            self.module = bounded;
        }
        Ok(())
    }

    /// With every op at one width.
    pub fn quantize(&self, width: Width) -> Result<Quantized> {
        self.quantize_mixed(&self.module.main().nodes().map(|(node, _)| (node, width)).collect())
    }

    pub(crate) fn quantize_mixed(&self, widths: &HashMap<NodeId, Width>) -> Result<Quantized> {
        let (graph, types) = (self.module.main(), self.types(widths));
        let (constants, losses) = self.in_sequence(&types, |layer, rows| {
            let (position, _) = self.data_operands(layer.node).next()?;
            Some(self.in_bytes(layer, types.of_operands.get(&(layer.node, position))?, rows()))
        })?;
        let widths =
            graph.order().into_iter().filter(|node| self.layers.contains_key(node)).map(|node| widths[&node]).collect();
        Ok(Quantized { module: self.written(&types, &constants)?, losses, widths })
    }
}

/// The floats that depend on no float input and no weights, and that become integers or the settings of an op.
fn exact_floats(dialect: &dyn Dialect, graph: &Graph) -> HashSet<ValueId> {
    let (order, mut data) =
        (graph.order(), HashSet::<_>::from_iter(graph.inputs().iter().copied().filter(|&it| is_activation(graph, it))));
    for &node in &order {
        let is_data = |value: ValueId| {
            data.contains(&value)
                || (graph[value].ty.dtype() == DType::F32 && graph.is_constant(value) && graph[value].ty.rank() > 1)
        };
        if graph[node].reads().any(is_data) {
            data.extend(graph[node].outputs.iter().copied().filter(|&result| is_activation(graph, result)));
        }
    }
    let mut exact = HashSet::new();
    for &node in order.iter().rev() {
        let gives_integers =
            |op: &Op| *op == Op::Cast && graph[node].outputs.iter().all(|&it| graph[it].ty.dtype().is_integer());
        let counts = meaning(dialect, graph, node)
            .is_some_and(|program| program.instrs().iter().any(|instr| gives_integers(&instr.op)));
        let is_setting = matches!(lower_node(dialect, graph, &graph[node]), Err(inseam_ops::Undefined::NeedsValue(_)));
        if counts || is_setting || graph[node].outputs.iter().any(|result| exact.contains(result)) {
            exact.extend(
                graph[node].reads().filter(|value| graph[*value].ty.dtype() == DType::F32 && !data.contains(value)),
            );
        }
    }
    exact
}
