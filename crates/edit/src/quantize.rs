//! Dynamic-range quantization: weights become int8, and everything else stays float.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use inseam_ir::{
    DType, Def, Element, Granularity, Graph, Location, Module, Node, NodeId, Quantization, Tensor, Value, ValueId,
};
use inseam_ops::{Dialect, Op, WeightScales, Weights};

use crate::error::Result;
use crate::rebuild::{Rebuild, add_unary, like};

const LIMIT: f64 = 127.0;
/// Keeps the scale of a channel of zeros above zero.
const MIN_PEAK: f64 = 5e-7;

#[derive(Clone, Copy, Debug)]
pub struct QuantizeOptions {
    /// Smaller weights stay float.
    pub min_elements: usize,
    /// A scale for each output channel, where the op allows it.
    pub per_channel: bool,
    /// The same for fully connected layers, if `per_channel` is set too.
    pub per_channel_dense: bool,
    /// Every op computes in float, on weights that are dequantized first.
    pub weight_only: bool,
}

impl Default for QuantizeOptions {
    fn default() -> QuantizeOptions {
        QuantizeOptions { min_elements: 1024, per_channel: true, per_channel_dense: true, weight_only: false }
    }
}

/// What [`quantize`] did.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quantized {
    /// The int8 tensors that were made.
    pub weights: usize,
    /// The ops that read them.
    pub ops: usize,
    /// How many ops keep their float weights, by reason.
    pub skipped: BTreeMap<Skip, usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skip {
    TooSmall,
    NotFinite,
    /// The weights are computed, sparse, or stored as float16.
    NotStored,
}

pub fn quantize(module: &mut Module, dialect: &dyn Dialect, options: QuantizeOptions) -> Result<Quantized> {
    let (mut result, mut done) = (module.clone(), Quantized::default());
    for (id, graph) in module.graphs() {
        let (rebuild, ops_before) = (Rebuild::with_inputs(graph), done.ops);
        let (narrowed, widened) = (HashMap::new(), HashMap::new());
        let mut quantizer = Quantizer { rebuild, dialect, options, narrowed, widened, done: &mut done };
        graph.order().into_iter().try_for_each(|node| quantizer.visit(node))?;
        if quantizer.done.ops > ops_before {
            let widened = BTreeSet::from_iter(quantizer.widened.into_values().filter(|_| !options.weight_only));
            quantizer.rebuild.finish(&mut result, id);
            widened.into_iter().for_each(|weights| dialect.bypass_dequantization(&mut result[id], weights));
            result[id].remove_orphans();
        }
    }
    *module = result;
    Ok(done)
}

/// How a weight's scales are laid out.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Layout {
    Tensor,
    Channels(usize),
    /// One scale, repeated for each channel.
    Repeated(usize),
}

struct Quantizer<'a> {
    rebuild: Rebuild<'a>,
    dialect: &'a dyn Dialect,
    options: QuantizeOptions,
    /// The int8 form of each weight of the source.
    narrowed: HashMap<(ValueId, Layout), ValueId>,
    /// The dequantized form of each of those.
    widened: HashMap<ValueId, ValueId>,
    done: &'a mut Quantized,
}

impl Quantizer<'_> {
    fn visit(&mut self, id: NodeId) -> Result<()> {
        let (source, original) = (self.rebuild.source, &self.rebuild.source[id]);
        let mut node = self.rebuild.import(id);
        if let Some(weights) = self.dialect.weights(original) {
            let present = weights.operands.iter().filter_map(|&position| Some((position, original.input(position)?)));
            let operands: Vec<(usize, ValueId)> = present.collect();
            let is_float_weight = |value: ValueId| source[value].ty.dtype() == DType::F32 && source.is_weight(value);
            if !operands.is_empty() && operands.iter().all(|&(_, value)| is_float_weight(value)) {
                // An op's kernel takes all its weights in one type.
                match operands.iter().map(|&(_, value)| self.eligible(source, value)).collect() {
                    Ok(tensors) => self.replace_weights(&mut node, &weights, &operands, tensors)?,
                    Err(reason) => *self.done.skipped.entry(reason).or_default() += 1,
                }
            }
        }
        self.rebuild.graph.add_node(node);
        Ok(())
    }

    fn eligible(&self, graph: &Graph, value: ValueId) -> std::result::Result<Tensor, Skip> {
        let is_dense = graph[value].constant().is_some_and(|constant| constant.decoder.is_none());
        match is_dense.then(|| graph[value].tensor()).flatten() {
            None => Err(Skip::NotStored),
            Some(tensor) if tensor.element_count() < self.options.min_elements.max(1) => Err(Skip::TooSmall),
            Some(tensor) if !tensor.values::<f32>().iter().all(|weight| weight.is_finite()) => Err(Skip::NotFinite),
            Some(tensor) => Ok(tensor),
        }
    }

    fn replace_weights(
        &mut self,
        node: &mut Node,
        weights: &Weights,
        operands: &[(usize, ValueId)],
        tensors: Vec<Tensor>,
    ) -> Result<()> {
        let int8_attrs = weights.int8_attrs.as_ref().filter(|_| !self.options.weight_only);
        for (&(position, value), tensor) in operands.iter().zip(tensors) {
            let narrow = self.narrow(value, &tensor, self.layout(weights.scales, &tensor, int8_attrs.is_some()));
            let operand = if int8_attrs.is_some() { narrow } else { self.widen(value, narrow, &node.location)? };
            node.inputs[position] = Some(operand);
        }
        if let Some(attrs) = int8_attrs {
            attrs.iter().for_each(|(name, value)| node.attrs.set(name.clone(), value.clone()));
            node.version = None;
        }
        self.done.ops += 1;
        Ok(())
    }

    fn layout(&self, scales: WeightScales, tensor: &Tensor, is_read_directly: bool) -> Layout {
        let QuantizeOptions { per_channel, per_channel_dense, .. } = self.options;
        let has = |axis: usize| axis < tensor.shape().len();
        match scales {
            WeightScales::Dense(axis) if has(axis) && per_channel && per_channel_dense => Layout::Channels(axis),
            WeightScales::Channels(axis) if has(axis) && per_channel => Layout::Channels(axis),
            WeightScales::Channels(axis) if has(axis) && is_read_directly => Layout::Repeated(axis),
            _ => Layout::Tensor,
        }
    }

    fn narrow(&mut self, weight: ValueId, tensor: &Tensor, layout: Layout) -> ValueId {
        *self.narrowed.entry((weight, layout)).or_insert_with(|| {
            self.done.weights += 1;
            let name = format!("{}_int8", self.rebuild.source[weight].name);
            self.rebuild.graph.add_value(Value::from_tensor(name, &to_int8(tensor, layout)))
        })
    }

    fn widen(&mut self, weight: ValueId, narrow: ValueId, user: &Location) -> Result<ValueId> {
        if let Some(&wide) = self.widened.get(&narrow) {
            return Ok(wide);
        }
        let original = &self.rebuild.source[weight];
        let result = Value { name: format!("{}_dequantized", original.name).into(), ..like(original, Def::Unbound) };
        let location = Location::derived("quantize".into(), [user]);
        let wide = add_unary(self.dialect, &mut self.rebuild.graph, &Op::Convert, narrow, result, location)?;
        self.widened.insert(narrow, wide);
        Ok(wide)
    }
}

/// Float32 weights that are not empty as int8, with one scale or with one for each position along an axis.
pub fn int8_weights(tensor: &Tensor, axis: Option<usize>) -> Tensor {
    to_int8(tensor, axis.map_or(Layout::Tensor, Layout::Channels))
}

/// Symmetric, with the largest magnitude at ±127. The tensor is float32 and not empty.
fn to_int8(tensor: &Tensor, layout: Layout) -> Tensor {
    let (shape, values) = (tensor.shape(), tensor.values::<f32>());
    let (granularity, channels, run) = match layout {
        Layout::Tensor => (Granularity::Tensor, 1, values.len()),
        Layout::Channels(axis) | Layout::Repeated(axis) => {
            (Granularity::Axis(axis), shape[axis], shape[axis + 1..].iter().product())
        }
    };
    let runs = || values.chunks(run).zip((0..channels).cycle());
    let mut peaks = vec![MIN_PEAK; channels];
    for (run, channel) in runs() {
        peaks[channel] = run.iter().fold(peaks[channel], |peak, weight| peak.max(weight.abs().into()));
    }
    if let Layout::Repeated(_) = layout {
        peaks = vec![peaks.into_iter().fold(0.0, f64::max); channels];
    }
    let scales: Vec<f64> = peaks.into_iter().map(|peak| peak / LIMIT).collect();
    let step = |weight: f32, channel: usize| (f64::from(weight) / scales[channel]).round().clamp(-LIMIT, LIMIT) as i8;
    let stored = runs().flat_map(|(run, channel)| run.iter().map(move |&weight| step(weight, channel))).collect();
    let quantization = Quantization { scales, zero_points: vec![0; channels], granularity };
    Tensor::from_vec::<i8>(Element::with_quantization(DType::I8, quantization), shape.to_vec(), stored)
}
