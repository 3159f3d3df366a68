//! Ops that a device gets wrong only because of those before them, which it merges with them or whose leftovers they read.

use std::collections::HashMap;

use inseam_ir::{Dim, Exactness, Graph, NodeId, Patch, Region, ValueId};
use inseam_ops::{Binary, Dialect, Op, Program};

use super::KEEP_APART;
use super::offers::Legalizer;
use crate::core::pure_meaning;
use crate::repair;

impl Legalizer<'_> {
    /// Each of the faulty ops as it is, behind a barrier on each operand, if the target then gets it right.
    pub(super) fn behind_barriers(&self, graph: &Graph, faulty: &[NodeId]) -> Vec<Patch> {
        let mut trial = None;
        let cures = |patch: &Patch| {
            let trial = trial.get_or_insert_with(|| graph.clone());
            trial.apply(patch).is_ok_and(|applied| applied.added.iter().all(|&node| self.accepts(trial, node)))
        };
        let patches = faulty.iter().filter_map(|&node| self.behind_barrier(graph, node));
        patches.filter(|patch| self.rewriter.admits(graph, patch)).filter(cures).collect()
    }

    fn behind_barrier(&self, graph: &Graph, id: NodeId) -> Option<Patch> {
        let region = Region::with_outputs(graph, vec![id], graph[id].outputs.clone());
        let is_computed = |value: ValueId| graph.producer(value).is_some() && !graph.is_weight(value);
        (!graph[id].has_effects && region.inputs.iter().any(|&value| is_computed(value))).then_some(())?;
        let (mut body, mut copies) = (region.empty_body(graph), HashMap::new());
        for (&value, input) in region.inputs.iter().zip(body.inputs().to_vec()) {
            let behind = is_computed(value).then(|| self.barrier(&mut body, input)).flatten();
            copies.insert(value, behind.unwrap_or(input));
        }
        (body.node_count() > 0).then_some(())?;
        let node = body.import_node(graph, id, &mut copies);
        body.set_outputs(node.outputs.clone());
        body.add_node(node);
        Some(Patch { name: KEEP_APART.into(), exactness: Exactness::Exact, region, body })
    }

    /// A product with 1, in another shape. A runtime would cancel the reshapes alone.
    fn barrier(&self, body: &mut Graph, x: ValueId) -> Option<ValueId> {
        let (selector, ty) = (self.usual_search().selector, body[x].ty.clone());
        let shape = ty.shape().filter(|_| !ty.element.is_quantized())?;
        let program = other_shapes(&shape).find_map(|other| {
            let mut program = Program::new();
            let input = program.input(ty.clone());
            let there = program.reshape(input, other.into_iter().map(Dim::from)).ok()?;
            let one = program.scalar_like(there, 1.0).ok()?;
            let copy = program.binary(Binary::Mul, there, one).ok()?;
            program.outputs = vec![program.reshape(copy, ty.dims().to_vec()).ok()?];
            self.usual_search().price(&program, false).is_accepted().then_some(program)
        })?;
        selector.emit_on(&program, body, &[x])?.pop()
    }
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
    graph[id].location.rewrite().is_some_and(|name| &**name == KEEP_APART)
        && pure_meaning(dialect, graph, id)
            .is_some_and(|it| it.instrs().iter().all(|it| matches!(it.op, Op::Reshape(_) | Op::Binary(Binary::Mul))))
}
