//! Ops that a device gets wrong only because of those before them, which it merges with them or whose leftovers they read.

use std::collections::HashMap;
use std::slice;

use inseam_ir::{Dim, Exactness, Graph, IdSet, NodeId, Patch, Region, TensorType, ValueId};
use inseam_ops::{Binary, Dialect, Op, PadMode, Program, SliceAxis};

use super::KEEP_APART;
use super::offers::Legalizer;
use crate::core::pure_meaning;
use crate::repair;

/// The tensors of an op that get a barrier.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shielded {
    SmallestOperand,
    LargestOperand,
    Operands,
    Results,
    /// Each operand that the op has read before.
    Repeats,
}

impl Shielded {
    /// The cheapest first.
    pub const ALL: &[Shielded] =
        &[Self::SmallestOperand, Self::LargestOperand, Self::Operands, Self::Results, Self::Repeats];
    /// For the faults that no other form of the op cures.
    pub const OPERANDS: &[Shielded] = Self::ALL.split_at(3).0;
}

impl Legalizer<'_> {
    /// Each of the `open` ops as it is, with the least barriers after which the target accepts it and `faulty` does not
    /// find it.
    pub(super) fn behind_barriers(
        &self,
        graph: &Graph,
        mut open: Vec<NodeId>,
        ways: &[Shielded],
        faulty: &dyn Fn(&Graph) -> Vec<NodeId>,
    ) -> Vec<Patch> {
        let mut cures = Vec::new();
        for &shielded in ways {
            let patches = open.iter().filter_map(|&node| self.behind_barrier(graph, node, shielded));
            let patches = Vec::from_iter(patches.filter(|patch| self.rewriter.admits(graph, patch)));
            if patches.is_empty() {
                continue;
            }
            let mut trial = graph.clone();
            let tried = Vec::from_iter(patches.into_iter().filter_map(|it| Some((trial.apply(&it).ok()?.added, it))));
            let wrong = IdSet::from_iter(faulty(&trial));
            let is_right = |node: &NodeId| !wrong.contains(node) && self.accepts(&trial, *node);
            cures.extend(tried.into_iter().filter(|(added, _)| added.iter().all(is_right)).map(|(_, patch)| patch));
            let cured = IdSet::from_iter(cures.iter().map(|patch| patch.region.nodes[0]));
            open.retain(|node| !cured.contains(node));
        }
        cures
    }

    fn behind_barrier(&self, graph: &Graph, id: NodeId, way: Shielded) -> Option<Patch> {
        let region = Region::with_outputs(graph, vec![id], graph[id].outputs.clone());
        let mut computed = region.inputs.clone();
        computed.retain(|&value| graph.producer(value).is_some() && !graph.is_weight(value));
        computed.sort_by_key(|&value| graph[value].ty.element_count());
        let shielded = match (way, &computed[..]) {
            _ if graph[id].has_effects => return None,
            (Shielded::SmallestOperand, [one, ..]) | (Shielded::LargestOperand, [_, .., one]) => slice::from_ref(one),
            (Shielded::Operands, [_, _, ..]) => &computed,
            (Shielded::Results, _) => &region.outputs,
            (Shielded::Repeats, _) => &[],
            _ => return None,
        };
        let behind = |body: &mut Graph, value: &ValueId, copy: ValueId| {
            shielded.contains(value).then(|| self.barrier(body, copy)).flatten().unwrap_or(copy)
        };
        let (mut body, mut copies) = (region.empty_body(graph), HashMap::new());
        for (value, input) in region.inputs.iter().zip(body.inputs().to_vec()) {
            copies.insert(*value, behind(&mut body, value, input));
        }
        let (mut node, mut seen) = (body.import_node(graph, id, &mut copies), IdSet::default());
        for operand in node.inputs.iter_mut().flatten().filter(|_| way == Shielded::Repeats) {
            if !seen.insert(*operand) && !body.is_constant(*operand) {
                *operand = self.barrier(&mut body, *operand)?;
            }
        }
        body.add_node(node);
        let results = region.outputs.iter().map(|value| behind(&mut body, value, copies[value])).collect();
        body.set_outputs(results);
        (body.node_count() > 1).then(|| Patch { name: KEEP_APART.into(), exactness: Exactness::Exact, region, body })
    }

    fn barrier(&self, body: &mut Graph, x: ValueId) -> Option<ValueId> {
        let (search, ty) = (self.usual_search(), body[x].ty.clone());
        let shape = ty.shape().filter(|_| !ty.element.is_quantized())?;
        let mut programs =
            other_shapes(&shape).map(|other| times_one(&ty, other)).chain([padded_and_cut(&ty)]).flatten();
        let program = programs.find(|program| search.price(program, false).is_accepted())?;
        search.selector.emit_on(&program, body, &[x])?.pop()
    }
}

/// A product with 1, in another shape. A runtime would cancel the reshapes alone.
fn times_one(ty: &TensorType, shape: Vec<usize>) -> Option<Program> {
    let mut program = Program::new();
    let input = program.input(ty.clone());
    let there = program.reshape(input, shape.into_iter().map(Dim::from)).ok()?;
    let one = program.scalar_like(there, 1.0).ok()?;
    let copy = program.binary(Binary::Mul, there, one).ok()?;
    program.outputs = vec![program.reshape(copy, ty.dims().to_vec()).ok()?];
    Some(program)
}

/// A single element has no other shape, so it gets a neighbour and loses it again.
fn padded_and_cut(ty: &TensorType) -> Option<Program> {
    (ty.element_count() == Some(1)).then_some(())?;
    let mut program = Program::new();
    let input = program.input(ty.clone());
    // Devices that pad nothing else pad images.
    let pixel = program.reshape(input, [1usize; 4]).ok()?;
    let zero = program.scalar_like(input, 0.0).ok()?;
    let amounts = vec![(0, 0), (0, 0), (0, 0), (0, 1)];
    let pair = program.emit(Op::Pad { amounts, mode: PadMode::Constant }, &[pixel, zero]).ok()?;
    let first = SliceAxis { start: 0usize.into(), step: 1, length: 1usize.into() };
    let copy = program.slice_axis(pair, 3, first).ok()?;
    program.outputs = vec![program.reshape(copy, ty.dims().to_vec()).ok()?];
    Some(program)
}

/// The last axes merged into one, the fewest first. A runtime drops a reshape that changes nothing.
fn other_shapes(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    let merged = |first: usize, place: usize| {
        let length = |axis: usize| if axis == place { shape[first..].iter().product() } else { 1 };
        Vec::from_iter(shape[..first].iter().copied().chain((first..shape.len()).map(length)))
    };
    let firsts = (0..shape.len()).rev();
    firsts.flat_map(move |first| [merged(first, shape.len() - 1), merged(first, first)]).filter(move |it| it != shape)
}

/// A barrier computes nothing, so any simplification would remove it. A repair may, since the model is then fitted again.
pub(crate) fn removes_barrier(dialect: &dyn Dialect, graph: &Graph, patch: &Patch) -> bool {
    patch.region.nodes.iter().any(|&node| is_barrier(dialect, graph, node)) && !repair::ALL.contains(&&*patch.name)
}

fn is_barrier(dialect: &dyn Dialect, graph: &Graph, id: NodeId) -> bool {
    let is_part = |op: &Op| matches!(op, Op::Reshape(_) | Op::Binary(Binary::Mul) | Op::Pad { .. } | Op::Slice(_));
    graph[id].location.rewrite().is_some_and(|name| &**name == KEEP_APART)
        && pure_meaning(dialect, graph, id).is_some_and(|it| it.instrs().iter().all(|it| is_part(&it.op)))
}
