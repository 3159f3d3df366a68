//! Gives the channels of a tensor ranges that are alike, so that one scale serves them all.
//!
//! A channel can be multiplied by any positive factor if the layer that computes it and those that read it make up for
//! that, and all ops in between commute with it. This also moves the outliers of activations into weights.

use std::collections::HashMap;

use inseam_ir::{DType, Graph, NodeId, Tensor, ValueId};
use inseam_ops::{Binary, Dialect, Op, Reduction, Unary};

use crate::layer::Layer;
use crate::matrix::scaled;
use crate::network::{Network, constant, has_only, meaning};
use crate::ranges::Extremes;

const MAX_FACTOR: f32 = 32.0;
/// A channel takes only this power of the room that it has, since other inputs reach further than the samples.
const HEADROOM: f32 = 0.95;

/// The channels that must have one factor, as disjoint sets. Set 0 cannot be scaled.
pub(crate) struct Channels {
    parents: Vec<usize>,
    /// For each tensor that has channels: their axis, counted from the end, and a member of a set for each.
    of: HashMap<ValueId, (usize, Vec<usize>)>,
    /// Constants that are added to channels: a node and the position of the operand.
    terms: Vec<(NodeId, usize)>,
}

impl Channels {
    pub fn find(
        network: &Network<'_>,
        dialect: &dyn Dialect,
        layers: &HashMap<NodeId, Layer>,
        shapes: &HashMap<ValueId, Vec<usize>>,
    ) -> Channels {
        let (graph, mut channels) =
            (network.graph(), Channels { parents: vec![0], of: HashMap::new(), terms: Vec::new() });
        for (step, &node) in network.order.iter().enumerate() {
            let followed = match layers.get(&node) {
                Some(layer) => channels.through_layer(graph, layer),
                None => channels
                    .through_arithmetic(graph, dialect, node, shapes)
                    .or_else(|| channels.through_moves(network, dialect, step, shapes)),
            };
            let followed = followed.unwrap_or_default();
            graph[node].reads().filter(|value| !followed.contains(value)).for_each(|value| channels.pin(value));
        }
        graph.outputs().iter().for_each(|&output| channels.pin(output));
        channels
    }

    /// The channels of a tensor, if any of them can be scaled.
    fn scalable(&self, value: ValueId) -> Option<&(usize, Vec<usize>)> {
        self.of.get(&value).filter(|(_, members)| members.iter().any(|&member| self.root(member) != 0))
    }

    pub fn extremes(&self, value: ValueId, tensor: &Tensor) -> Option<Extremes> {
        let ((axis, members), shape) = (self.scalable(value)?, tensor.shape());
        Some(Extremes::of(&tensor.values(), members.len(), shape[shape.len() - axis..].iter().product()))
    }

    fn root(&self, member: usize) -> usize {
        std::iter::successors(Some(member), |&own| Some(self.parents[own]).filter(|&parent| parent != own))
            .last()
            .unwrap_or(member)
    }

    fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.root(a), self.root(b));
        self.parents[a.max(b)] = a.min(b);
    }

    fn fresh(&mut self) -> usize {
        self.parents.push(self.parents.len());
        self.parents.len() - 1
    }

    fn pin(&mut self, value: ValueId) {
        self.of
            .get(&value)
            .cloned()
            .into_iter()
            .flat_map(|(_, members)| members)
            .for_each(|member| self.join(member, 0));
    }

    /// These return the operands whose factors the op lets through or takes up.
    fn through_layer(&mut self, graph: &Graph, layer: &Layer) -> Option<Vec<ValueId>> {
        let members = Vec::from_iter((0..layer.outputs).map(|_| self.fresh()));
        self.of.insert(graph[layer.node].outputs[0], (layer.channel_axes.1, members));
        if layer.clamp.is_some_and(|(low, _)| low != 0.0) {
            self.pin(graph[layer.node].outputs[0]);
        }
        let (axis, read) = self.of.get(&layer.input)?;
        (*axis == layer.channel_axes.0 && read.len() == layer.groups * layer.channels).then(|| vec![layer.input])
    }

    fn through_arithmetic(
        &mut self,
        graph: &Graph,
        dialect: &dyn Dialect,
        id: NodeId,
        shapes: &HashMap<ValueId, Vec<usize>>,
    ) -> Option<Vec<ValueId>> {
        let (node, program) = (&graph[id], meaning(dialect, graph, id)?);
        let (first, rest) = program.instrs().split_first()?;
        let (Op::Binary(op), &[Some(a), Some(b)]) = (&first.op, &node.inputs[..]) else { return None };
        rest.iter().all(|instr| matches!(instr.op, Op::Unary(Unary::Clamp { low: 0.0, .. }))).then_some(())?;
        let size = |value: &ValueId| shapes.get(value).map_or(0, |shape| shape.iter().product());
        let (main, other) = if size(&a) >= size(&b) { (a, b) } else { (b, a) };
        let own = self.of.get(&main).filter(|_| shapes[&main] == shapes[&node.outputs[0]] && a != b)?.clone();
        let followed = match op {
            Binary::Mul => vec![main],
            Binary::Div | Binary::Prelu if main == a => vec![main],
            Binary::Add | Binary::Sub if graph.is_constant(other) => {
                self.terms.push((id, usize::from(other == b)));
                vec![main]
            }
            Binary::Add | Binary::Sub | Binary::Max | Binary::Min => {
                let theirs =
                    self.of.get(&other).filter(|theirs| (theirs.0, theirs.1.len()) == (own.0, own.1.len()))?.1.clone();
                own.1.iter().zip(theirs).for_each(|(&a, b)| self.join(a, b));
                vec![a, b]
            }
            _ => return None,
        };
        self.of.insert(node.outputs[0], own);
        Some(followed)
    }

    /// Runs the op on ones and on a small number for each channel, and reads from their ratio where each channel went.
    fn through_moves(
        &mut self,
        network: &Network<'_>,
        dialect: &dyn Dialect,
        step: usize,
        shapes: &HashMap<ValueId, Vec<usize>>,
    ) -> Option<Vec<ValueId>> {
        const SMALL: f32 = 1.0 / 1_048_576.0;
        let (graph, node, operands) = (network.graph(), network.order[step], network.operands(step));
        let commutes = |op: &Op| match op {
            Op::Unary(Unary::Clamp { low: 0.0, .. } | Unary::LeakyRelu { .. })
            | Op::Pool { .. }
            | Op::Resize { .. } => true,
            Op::Reduce { kind, .. } => matches!(kind, Reduction::Mean | Reduction::Max),
            _ => op.is_movement(),
        };
        let is_idle = |value: ValueId| {
            graph[value].ty.dtype() != DType::F32 || graph[value].tensor().is_none_or(|it| it.shape().len() <= 1)
        };
        let is_known = operands.iter().all(|value| self.of.contains_key(value)) && graph[node].reads().all(is_idle);
        (is_known && !operands.is_empty() && has_only(dialect, graph, node, commutes)).then_some(())?;
        let members = Vec::from_iter(operands.iter().flat_map(|value| self.of[value].1.clone()));
        let run = |mark: &dyn Fn(usize) -> f32| {
            let mut first = 0;
            let marked = |value: &ValueId| {
                let (shape, (axis, own)) = (&shapes[value], &self.of[value]);
                let (run, count) = (shape[shape.len() - axis..].iter().product::<usize>(), shape.iter().product());
                first += own.len();
                let marks = (0..count).map(|at| SMALL * mark(first - own.len() + at / run % own.len()));
                Tensor::from_vec::<f32>(DType::F32, shape.clone(), marks.collect())
            };
            network.call(step, &Vec::from_iter(operands.iter().map(marked))).ok()
        };
        // A mean of several channels has the right mark, or the right square of one, but not both.
        let (ones, marks, squares) =
            (run(&|_| 1.0)?, run(&|at| 1.0 + at as f32)?, run(&|at| (1.0 + at as f32).powi(2) / 1024.0)?);
        let mut found = Vec::new();
        for ((ones, marks), squares) in ones.iter().zip(&marks).zip(&squares) {
            let (shape, [ones, marks, squares]) = (ones.shape(), [ones, marks, squares].map(Tensor::values::<f32>));
            let source = |at: usize| {
                let (mark, square) = ((marks[at] / ones[at]).round(), 1024.0 * squares[at] / ones[at]);
                (ones[at] < 2.0 * SMALL && (square / (mark * mark) - 1.0).abs() < 1e-4)
                    .then(|| members.get(mark as usize - 1).copied())?
            };
            let along = |axis: usize| {
                let (run, length) =
                    (shape[shape.len() - axis..].iter().product::<usize>(), shape[shape.len() - 1 - axis]);
                let mut sources = vec![None; length];
                let agrees =
                    |at: usize| source(at).is_some_and(|own| *sources[at / run % length].get_or_insert(own) == own);
                (0..ones.len()).filter(|&at| ones[at] != 0.0).all(agrees).then_some((axis, sources))
            };
            found.push((0..shape.len()).find_map(along)?);
        }
        for (&result, (axis, sources)) in graph[node].outputs.iter().zip(found) {
            let members = sources.into_iter().map(|source| source.unwrap_or_else(|| self.fresh())).collect();
            self.of.insert(result, (axis, members));
        }
        Some(operands)
    }

    /// For each set, how large the weights that read it are beside the others of their rows. A row has one scale for all
    /// its channels, so a factor costs digits of its weights.
    pub fn weights(&self, graph: &Graph, layers: &HashMap<NodeId, Layer>) -> Vec<Option<f32>> {
        let mut weight = vec![None::<f32>; self.parents.len()];
        for (layer, (_, members)) in
            layers.values().filter(|layer| layer.channels > 1).filter_map(|it| Some((it, self.scalable(it.input)?)))
        {
            let matrix = layer.matrix(graph);
            let mut energies = vec![0.0; layer.groups * layer.channels];
            for (output, row) in matrix.chunks(layer.depth).enumerate() {
                let peak = row.iter().fold(f32::MIN_POSITIVE, |peak, it| it.abs().max(peak));
                for tap in row.chunks(layer.channels) {
                    let energies = energies[layer.first_channel(output)..].iter_mut();
                    energies.zip(tap).for_each(|(energy, weight)| *energy += (weight / peak).powi(2));
                }
            }
            let mean = energies.iter().sum::<f32>() / energies.len() as f32;
            for (&member, energy) in members.iter().zip(energies) {
                let own = &mut weight[self.root(member)];
                *own = Some(own.unwrap_or(0.0).max((energy / mean).sqrt()));
            }
        }
        weight
    }

    /// For each set, a factor that leaves every tensor within the range that it has.
    pub fn factors(&self, weights: &[Option<f32>], extremes: &HashMap<ValueId, Extremes>) -> Vec<f32> {
        let mut room = vec![f32::INFINITY; self.parents.len()];
        for (own, (_, members)) in self.of.iter().filter_map(|(value, channels)| Some((extremes.get(value)?, channels)))
        {
            let ((low, high), confidence) = (own.overall(), own.confidence());
            for (&member, &(least, most)) in members.iter().zip(&own.by_channel) {
                let (own, side) = (&mut room[self.root(member)], |whole: f32, part: f32| {
                    if part == 0.0 { f32::INFINITY } else { (whole / part).powf(confidence) }
                });
                *own = own.min(side(low, least.min(0.0))).min(side(high, most.max(0.0)));
            }
        }
        let factor = |(room, weight): (f32, Option<f32>)| match weight {
            _ if room.is_infinite() => 1.0,
            Some(weight) => (room * weight).sqrt().min(room.powf(HEADROOM)),
            None => room.powf(HEADROOM),
        };
        let mut factors = Vec::from_iter(
            room.into_iter()
                .zip(weights.iter().copied())
                .map(factor)
                .map(|it| if it > 1.0 { it.min(MAX_FACTOR) } else { 1.0 }),
        );
        factors[0] = 1.0;
        factors
    }

    /// The factor of each channel of a tensor, from those of the sets.
    pub fn factors_of(&self, value: ValueId, by_set: &[f32]) -> Option<Vec<f32>> {
        Some(Vec::from_iter(self.of.get(&value)?.1.iter().map(|&member| by_set[self.root(member)])))
    }

    /// The same, in a shape that multiplies the tensor. `None` if they are all 1.
    pub fn scaling(&self, value: ValueId, by_set: &[f32]) -> Option<Tensor> {
        let all = self.factors_of(value, by_set).filter(|all| all.iter().any(|&factor| factor != 1.0))?;
        Some(Tensor::from_vec(DType::F32, [vec![all.len()], vec![1; self.of[&value].0]].concat(), all))
    }

    /// Scales the weights of `graph`.
    pub fn equalize(&self, graph: &mut Graph, layers: &HashMap<NodeId, Layer>, by_set: &[f32]) {
        let factors = |value: ValueId| self.factors_of(value, by_set);
        for layer in graph.order().iter().filter_map(|node| layers.get(node)) {
            let read = factors(layer.input).filter(|read| read.len() == layer.groups * layer.channels);
            let given = factors(graph[layer.node].outputs[0]).expect("a layer has channels");
            if read.iter().flatten().chain(&given).all(|&factor| factor == 1.0) {
                continue;
            }
            let (mut matrix, mut biases) = (layer.matrix(graph), layer.biases(graph));
            let read = read.unwrap_or_else(|| vec![1.0; layer.groups * layer.channels]);
            for (output, row) in matrix.chunks_mut(layer.depth).enumerate() {
                for tap in row.chunks_mut(layer.channels) {
                    let read = &read[layer.first_channel(output)..];
                    tap.iter_mut().zip(read).for_each(|(weight, read)| *weight *= given[output] / read);
                }
            }
            biases.iter_mut().zip(given).for_each(|(bias, factor)| *bias *= factor);
            layer.set(graph, &matrix, biases);
        }
        for &(node, position) in &self.terms {
            let term = graph[node].input(position).and_then(|value| graph[value].tensor());
            if let Some((term, factors)) = term.zip(self.scaling(graph[node].outputs[0], by_set)) {
                constant(graph, node, position, &scaled(&term, &factors));
            }
        }
        graph.remove_orphans();
    }
}
