//! Fits the layers one after the other, each on what the quantized layers before it really give.
//!
//! The float and the quantized network advance together on some samples. Early layers have large tensors and need few
//! samples, and late ones the reverse, so further samples catch up as room allows.

use std::collections::HashMap;
use std::ops::Range;

use inseam_eval::side_by_side;
use inseam_ir::{DType, Element, Granularity, Graph, Location, NodeId, Quantization, Tensor, ValueId};
use rayon::prelude::*;

use crate::grid::{quantized, rounded};
use crate::layer::Layer;
use crate::network::{Frame, Network, Parts, is_activation};
use crate::rounding::{Grid, Problem, Rounded};
use crate::signal::MAX_DECIBELS;
use crate::types::Types;
use crate::{Calibration, Result, Signal};

/// For the values of the samples that are under way.
const MAX_BYTES: usize = 384 << 20;
/// How many rows a layer is fitted on: at least, for each column, and at most.
const ROWS: [usize; 3] = [4096, 4, 8192];
/// The rows come from at least so many samples, and further ones join in so many at a time.
const MIN_SAMPLES: usize = 16;
const SAMPLE_STEP: usize = 4;
/// What each layer loses is measured on so many.
const COMPARED_SAMPLES: usize = 4;
const GREATEST_WEIGHT: f32 = 127.0;
/// Leaves the sums room beside the bias.
const GREATEST_BIAS: f32 = (1u32 << 30) as f32;

/// What a layer does to the ratio of signal to noise, in decibels.
#[derive(Clone, Debug)]
pub struct Loss {
    pub location: Location,
    pub before: f64,
    pub after: f64,
}

/// The constants of the quantized model, by node and position.
pub(crate) type Constants = HashMap<NodeId, Vec<(usize, Tensor)>>;

/// What a layer's weights meet, for each group: in the float network, and in the quantized one.
pub(crate) type Rows = [Vec<Vec<f32>>; 2];

struct Pair<'a> {
    exact: Network<'a>,
    noisy: Network<'a>,
    types: &'a Types,
}

impl Pair<'_> {
    fn start(&self, inputs: &[Tensor]) -> [Frame; 2] {
        let mut frames = [self.exact.start(inputs.to_vec()), self.noisy.start(inputs.to_vec())];
        self.round(self.exact.graph().inputs(), &mut frames[1]);
        frames
    }

    fn round(&self, values: &[ValueId], frame: &mut Frame) {
        for (value, element) in values.iter().filter_map(|value| Some((value, self.types.of_values.get(value)?))) {
            frame.entry(*value).and_modify(|tensor| *tensor = rounded(tensor, element));
        }
    }

    fn as_read(&self, node: NodeId, value: ValueId, tensor: &Tensor) -> Tensor {
        let position = self.exact.graph()[node].inputs.iter().position(|&input| input == Some(value));
        let wanted = position.and_then(|position| self.types.of_operands.get(&(node, position)));
        wanted
            .filter(|&wanted| self.types.of_values.get(&value) != Some(wanted))
            .map_or_else(|| tensor.clone(), |it| rounded(tensor, it))
    }

    /// Runs these steps on one sample, and compares the two networks in each result that `is_compared`.
    fn advance(
        &self,
        steps: Range<usize>,
        [exact, noisy]: &mut [Frame; 2],
        is_compared: impl Fn(ValueId) -> bool,
    ) -> Result<Vec<(ValueId, Signal)>> {
        let mut signals = Vec::new();
        for step in steps {
            let node = self.exact.order[step];
            let results = &self.exact.graph()[node].outputs;
            self.exact.run(step, exact, |_, tensor| tensor.clone())?;
            self.noisy.run(step, noisy, |value, tensor| self.as_read(node, value, tensor))?;
            self.round(results, noisy);
            for &result in results.iter().filter(|&&result| is_compared(result)) {
                let mut signal = Signal::default();
                signal.add(&exact[&result].values(), &noisy[&result].values());
                signals.push((result, signal));
            }
            [&mut *exact, &mut *noisy].into_iter().for_each(|frame| self.exact.release(step, frame));
        }
        Ok(signals)
    }

    fn rows(&self, layer: &Layer, frames: &[[Frame; 2]]) -> Rows {
        let each = rows_for(layer).div_ceil(frames.len());
        let sampled = |side: usize| {
            let mut rows =
                Vec::from_iter((0..layer.groups).map(|_| Vec::with_capacity(each * frames.len() * layer.depth)));
            for (seed, input) in (0..).zip(frames.iter().map(|pair| &pair[side][&layer.input])) {
                let input = if side == 0 { input.clone() } else { self.as_read(layer.node, layer.input, input) };
                layer.sample_rows(&input, each, seed, &mut rows);
            }
            rows
        };
        rayon::join(|| sampled(0), || sampled(1)).into()
    }
}

fn rows_for(layer: &Layer) -> usize {
    (ROWS[1] * layer.depth).clamp(ROWS[0], ROWS[2]) / if layer.channels == 1 { 2 } else { 1 }
}

fn losses(graph: &Graph, signals: &HashMap<ValueId, Signal>) -> Vec<Loss> {
    let (mut losses, mut ratios) = (Vec::new(), HashMap::new());
    for node in graph.order().into_iter().map(|node| &graph[node]) {
        let before = node.reads().filter_map(|value| ratios.get(&value).copied()).fold(MAX_DECIBELS, f64::min);
        let after = node.outputs.iter().find_map(|result| signals.get(result)).map_or(before, Signal::decibels);
        ratios.extend(node.outputs.iter().map(|&value| (value, after)));
        losses.extend((after < before).then(|| Loss { location: node.location.clone(), before, after }));
    }
    losses
}

impl Calibration<'_> {
    /// `fit` gives a layer's constants, with their real numbers, or `None` to leave it as it is.
    pub(crate) fn in_sequence(
        &self,
        types: &Types,
        mut fit: impl FnMut(&Layer, &dyn Fn() -> Rows) -> Option<Vec<(usize, Tensor)>>,
    ) -> Result<(Constants, Vec<Loss>)> {
        let graph = self.module.main();
        let parts = [Parts::for_graph(graph), Parts::for_graph(graph)];
        let [exact, noisy] = parts.each_ref().map(|parts| Network::new(&self.module, self.dialect, parts));
        let (pair, mut frames) = (Pair { exact, noisy, types }, Vec::<[Frame; 2]>::new());
        let (order, mut constants, mut signals) = (&pair.exact.order, Constants::new(), HashMap::new());
        // Saturation that a later op hides is no loss, so only the tensors around layers are compared.
        let layers = &self.layers;
        let is_compared = |value: ValueId| {
            let mut neighbours = graph.users(value).chain(graph.producer(value));
            is_activation(graph, value) && (graph.is_output(value) || neighbours.any(|it| layers.contains_key(&it)))
        };
        // The samples go on from layer to layer, so that the ops in between find their operands in the cache.
        let (mut reached, mut forgotten) = (0, 0);
        let mut reach = |step: usize, count: usize, frames: &mut Vec<[Frame; 2]>| {
            let most = order[step..].iter().map(|node| self.samples_for(*node)).fold(COMPARED_SAMPLES, usize::max);
            frames.truncate(most);
            let under_way = frames.len();
            frames.extend(self.kept.iter().take(count).skip(under_way).map(|inputs| pair.start(inputs)));
            let advance = |(index, own): (usize, &mut [Frame; 2])| {
                let start = if index < under_way { reached } else { 0 };
                pair.advance(start..step, own, |value| index < COMPARED_SAMPLES && is_compared(value))
            };
            for own in side_by_side(frames.iter_mut().enumerate().collect(), advance) {
                own?.into_iter()
                    .for_each(|(value, own)| signals.entry(value).or_insert_with(Signal::default).join(own));
            }
            reached = step;
            while forgotten < step && frames.len() >= most.min(self.kept.len()) {
                [&pair.exact, &pair.noisy].iter().for_each(|network| network.forget(forgotten));
                forgotten += 1;
            }
            Ok(())
        };
        for (step, &node) in order.iter().enumerate() {
            self.samples.progress("Fitting the layers", step, order.len());
            let mut fitted = None;
            if let Some(layer) = self.layers.get(&node) {
                let room = (MAX_BYTES / (2 * self.peaks_from[step]).max(1)).max(1);
                reach(step, self.samples_for(node).min(room), &mut frames)?;
                fitted = fit(layer, &|| pair.rows(layer, &frames));
            }
            let typed = |(position, value): (usize, ValueId)| {
                Some((position, quantized(&graph[value].tensor()?, types.of_operands.get(&(node, position))?)))
            };
            let own = fitted.unwrap_or_else(|| self.data_operands(node).filter_map(typed).collect());
            let reals =
                own.iter().filter_map(|(position, stored)| Some((*position, inseam_eval::real_values(stored)?)));
            pair.noisy.set_constants(step, &Vec::from_iter(reals));
            constants.insert(node, own);
        }
        reach(order.len(), 1, &mut frames)?;
        Ok((constants, losses(graph, &signals)))
    }

    /// How many samples give a layer its rows.
    fn samples_for(&self, node: NodeId) -> usize {
        let count = |layer: &Layer| rows_for(layer).div_ceil(self.positions[&node].max(1)).max(MIN_SAMPLES);
        self.layers.get(&node).map_or(0, count).next_multiple_of(SAMPLE_STEP).min(self.kept.len())
    }

    /// Each group of a layer, rounded on this grid.
    pub(crate) fn rounded_groups(&self, layer: &Layer, [exact, noisy]: Rows, grid: Grid<'_>) -> Rounded {
        let (matrix, size) = (layer.matrix(self.module.main()), layer.outputs / layer.groups);
        let mut all = Rounded { steps: Vec::new(), scales: Vec::new(), shifts: Vec::new() };
        let round = |(group, (exact, noisy)): (usize, (Vec<f32>, Vec<f32>))| {
            let (weights, has_bias) =
                (&matrix[group * size * layer.depth..][..size * layer.depth], layer.bias.is_some());
            let scale = |output: usize, weights: &[f32]| (grid.scale)(group * size + output, weights);
            Problem { depth: layer.depth, weights, exact, noisy, has_bias }.round(Grid { scale: &scale, ..grid })
        };
        for own in exact.into_par_iter().zip(noisy).enumerate().map(round).collect::<Vec<_>>() {
            all.steps.extend(own.steps);
            all.scales.extend(own.scales);
            all.shifts.extend(own.shifts);
        }
        all
    }

    /// The int8 weights and the bias of a layer that reads this type.
    pub(crate) fn in_bytes(&self, layer: &Layer, input: &Element, rows: Rows) -> Vec<(usize, Tensor)> {
        let (graph, step) = (self.module.main(), input.per_tensor().map_or(1.0, |(scale, _)| scale as f32));
        let (biases, axis) = (
            layer.biases(graph),
            layer.axis.filter(|_| layer.outputs > 1 && self.scheme.has_channel_scales(&graph[layer.node].op)),
        );
        let bias_type = self.scheme.bias_for(input.dtype);
        let scale = |weights: &[f32], biases: &[f32]| {
            let peak = |numbers: &[f32]| numbers.iter().fold(0.0, |peak, it| it.abs().max(peak));
            let for_bias = if bias_type == DType::I32 { peak(biases) / step / GREATEST_BIAS } else { 0.0 };
            // A row of zeros must still leave its bias some digits.
            if peak(weights) == 0.0 {
                (1e-6 / step).max(for_bias)
            } else {
                (peak(weights) / GREATEST_WEIGHT).max(for_bias).max(1e-12)
            }
        };
        let common = axis.is_none().then(|| scale(&layer.matrix(graph), &biases));
        let scale = |output: usize, row: &[f32]| common.unwrap_or_else(|| scale(row, &biases[output..=output]));
        let grid = Grid { least: -GREATEST_WEIGHT, most: GREATEST_WEIGHT, block: layer.depth, scale: &scale };
        let Rounded { steps, scales, shifts } = self.rounded_groups(layer, rows, grid);
        let element = |dtype: DType, factor: f32, axis: Option<usize>| {
            let scales = Vec::from_iter(
                scales
                    .iter()
                    .take(if axis.is_some() { scales.len() } else { 1 })
                    .map(|scale| f64::from(scale * factor)),
            );
            let granularity = axis.map_or(Granularity::Tensor, Granularity::Axis);
            Element::with_quantization(dtype, Quantization { zero_points: vec![0; scales.len()], scales, granularity })
        };
        let weights = Tensor::from_vec(
            element(DType::I8, 1.0, axis),
            layer.stored(graph).shape().to_vec(),
            layer.in_stored_order(&steps),
        );
        let (least, most) = bias_type.bounds().unwrap_or_default();
        let sums = (0..layer.outputs).map(|at| {
            ((f64::from(biases[at] + shifts[at]) / f64::from(scales[at] * step)).round() as i64).clamp(least + 1, most)
        });
        let bias =
            Tensor::from_ints(element(bias_type, step, axis.map(|_| 0)), vec![layer.outputs], &Vec::from_iter(sums));
        [(layer.weights, weights)].into_iter().chain(layer.bias.map(|position| (position, bias))).collect()
    }
}
