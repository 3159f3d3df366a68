//! Which refused ops are rewritten together.
//!
//! A tensor that the target cannot hold, by its rank or its type, goes away only if its producer and all of its readers
//! are rewritten at once.

use std::collections::{BTreeMap, HashSet};

use inseam_ir::{DType, Graph, Node, NodeId, Region, ValueId};
use inseam_ops::Op;

use super::search::Carriers;
use crate::Settings;
use crate::core::{in_dependency_order, liftable_meaning, pure_meaning};

/// The groups worth legalizing: each op alone, connected ops that can each be legalized, and all connected refused ops.
pub(super) fn candidates(
    settings: &Settings<'_>,
    graph: &Graph,
    refused: &[NodeId],
    is_legalizable: impl Fn(NodeId) -> bool,
) -> Vec<(Vec<NodeId>, Carriers)> {
    // Such an op could not be written again if it stayed as it is.
    let is_routine = |program: &inseam_ops::Program| {
        program.instrs().iter().any(|instr| matches!(instr.op, Op::Routine(_) | Op::Fourier { .. }))
    };
    let (mut open, mut legalizable, mut stuck) = (Vec::new(), Vec::new(), HashSet::new());
    for (node, meaning) in
        refused.iter().filter_map(|&node| Some((node, liftable_meaning(settings.dialect, graph, node)?)))
    {
        match is_legalizable(node) {
            true => legalizable.push(node),
            false if is_routine(&meaning) => continue,
            false => drop(stuck.insert(node)),
        }
        open.push(node);
    }

    let mut groups: Vec<(Vec<NodeId>, Carriers)> =
        legalizable.iter().map(|&node| (vec![node], Carriers::Integers)).collect();
    groups.extend(
        connected(graph, &legalizable, |_| false)
            .into_iter()
            .filter(|group| group.len() > 1)
            .map(|group| (group, Carriers::Integers)),
    );

    // Readers of one integer tensor can share its conversion.
    let is_shared = |value: ValueId| !graph[value].ty.dtype().is_float() && !graph[value].ty.element.is_quantized();
    let whole = connected(graph, &open, is_shared).into_iter().chain(islands(settings, graph, &open));
    for group in whole.filter(|group| group.iter().any(|node| stuck.contains(node))) {
        groups.extend([(group.clone(), Carriers::Integers), (group, Carriers::Floats)]);
    }
    let with_readers =
        connected(graph, &open, |_| false).into_iter().filter_map(|group| with_index_readers(settings, graph, group));
    groups.extend(Vec::from_iter(with_readers.map(|group| (group, Carriers::Integers))));
    let mut seen = HashSet::new();
    groups.retain(|group| seen.insert(group.clone()));
    groups
}

/// The group and all that its int64 results flow through, if that is more. An accepted op may take int64 indices, and so
/// keep alive the type that the group would be rid of.
fn with_index_readers(settings: &Settings<'_>, graph: &Graph, mut group: Vec<NodeId>) -> Option<Vec<NodeId>> {
    let (own, mut members, mut next) = (group.len(), HashSet::<_>::from_iter(group.clone()), 0);
    while let Some(&node) = group.get(next) {
        let wide = graph[node].outputs.iter().filter(|&&value| graph[value].ty.dtype() == DType::I64);
        let is_open =
            |&user: &NodeId| !(settings.keep)(&graph[user]) && pure_meaning(settings.dialect, graph, user).is_some();
        group.extend(wide.flat_map(|&value| graph.users(value)).filter(|user| is_open(user) && members.insert(*user)));
        next += 1;
    }
    (group.len() > own).then_some(group)
}

/// The region of some nodes. Ops that only prepare their weights come along, so that the weights are seen as constants,
/// if each of those ops `may_fold`.
pub(super) fn around(
    settings: &Settings<'_>,
    graph: &Graph,
    nodes: &[NodeId],
    may_fold: impl Fn(&Node) -> bool,
) -> Region {
    let comes_along = |&id: &NodeId| {
        !(settings.keep)(&graph[id]) && may_fold(&graph[id]) && pure_meaning(settings.dialect, graph, id).is_some()
    };
    let operands = nodes.iter().flat_map(|&node| graph[node].reads());
    let preparations = operands.filter_map(|value| graph.weight_preparation(value));
    let mut all = nodes.to_vec();
    all.extend(preparations.filter(|makers| makers.iter().all(comes_along)).flatten());
    Region::with_outputs(graph, in_dependency_order(graph, &all), Region::of(graph, nodes.to_vec()).outputs)
}

/// Float stretches among the refused ops, apart from any refused integer ops next to them.
fn islands(settings: &Settings<'_>, graph: &Graph, open: &[NodeId]) -> Vec<Vec<NodeId>> {
    let touches_floats = |node: &NodeId| {
        graph[*node].reads().chain(graph[*node].outputs.iter().copied()).any(|value| graph[value].ty.dtype().is_float())
    };
    let is_elementwise = |node: &NodeId| {
        pure_meaning(settings.dialect, graph, *node).is_some_and(|program| {
            program
                .instrs()
                .iter()
                .all(|instr| instr.op.is_elementwise() || matches!(instr.op, Op::Reshape(_) | Op::Transpose(_)))
        })
    };
    connected(graph, &open.iter().copied().filter(touches_floats).filter(is_elementwise).collect::<Vec<_>>(), |_| false)
}

/// Groups nodes that read each other's results, or that read the same value if `is_shared` says so of it.
pub(super) fn connected(graph: &Graph, nodes: &[NodeId], is_shared: impl Fn(ValueId) -> bool) -> Vec<Vec<NodeId>> {
    let mut unvisited: BTreeMap<NodeId, usize> = nodes.iter().copied().zip(0..).collect();
    let (mut groups, mut spread) = (Vec::new(), HashSet::new());
    for &seed in nodes {
        let (mut group, mut pending) = (Vec::new(), vec![seed]);
        while let Some(node) = pending.pop() {
            let Some(position) = unvisited.remove(&node) else { continue };
            group.push((position, node));
            pending.extend(graph[node].reads().filter_map(|value| graph.producer(value)));
            let shared = graph[node].reads().filter(|&value| !graph.is_constant(value) && is_shared(value));
            let links = shared.chain(graph[node].outputs.iter().copied()).filter(|&value| spread.insert(value));
            pending.extend(links.flat_map(|value| graph.users(value)));
        }
        group.sort_unstable();
        groups.extend((!group.is_empty()).then(|| group.into_iter().map(|(_, node)| node).collect()));
    }
    groups
}
