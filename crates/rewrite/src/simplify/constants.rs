//! Folds ops on constants, as far as the file may grow.
//!
//! An op whose result is too large stays. It is folded later along with the ops after it, if those give less again.

use inseam_eval::{FoldPolicy, NotFolded};
use inseam_ir::{Exactness, Graph, IdSet, Module, NodeId, Patch, Region, Tensor, ValueId};
use inseam_ops::Program;
use inseam_targets::{Target, Verdict};

use super::work::{Gate, Work};
use crate::core::{finish_body, folding_exactness, in_dependency_order, lift};

pub(crate) const FOLD_CONSTANTS: &str = "fold-constants";

/// Any fold may make the file this much larger.
const FREE_GROWTH_BYTES: isize = 4096;
/// Larger ones may together add one part in this many.
const GROWTH_DIVISOR: usize = 32;

/// The most ops that are folded at once, and the most that one of them may give on the way.
const MAX_OPS: usize = 128;
const MAX_INNER_BYTES: usize = 16 << 20;

pub(super) fn allowed_growth(module: &Module) -> isize {
    (module.constant_bytes() / GROWTH_DIVISOR) as isize
}

/// Replaces a node whose results do not depend on any input's data.
pub(super) fn fold(work: &mut Work<'_, '_>, id: NodeId, meaning: &Program) -> bool {
    let nodes = if meaning.inputs().is_empty() { Some(vec![id]) } else { expression(work, id) };
    let Some((nodes, size)) = nodes.zip(result_bytes(meaning)) else { return false };
    let growth = size - freed_bytes(work.graph(), &nodes);
    if growth > room(work, &nodes) && !(meaning.dequantizes() && must_widen(work, id)) {
        if size as usize <= MAX_INNER_BYTES && !meaning.dequantizes() {
            work.too_large.insert(id);
        }
        return false;
    }
    let is_folded = match nodes[..] {
        [_] => replace(work, &nodes, meaning),
        _ => lift(work.dialect(), work.graph(), &region(work.graph(), &nodes))
            .is_some_and(|program| replace(work, &nodes, &program)),
    };
    work.rewriter.growth += if is_folded { growth } else { 0 };
    is_folded
}

/// The node after all that it depends on, if those were left only for the size of their results.
fn expression(work: &Work<'_, '_>, id: NodeId) -> Option<Vec<NodeId>> {
    let (graph, mut nodes, mut next) = (work.graph(), Vec::new(), Some(id));
    let mut visited = 0;
    while let Some(node) = next {
        for value in graph[node].reads().filter(|&value| !graph.is_constant(value)) {
            let maker = graph.producer(value).filter(|&maker| work.too_large.contains(maker))?;
            if !nodes.contains(&maker) {
                (nodes.len() + 1 < MAX_OPS).then(|| nodes.push(maker))?;
            }
        }
        (next, visited) = (nodes.get(visited).copied(), visited + 1);
    }
    (!nodes.is_empty()).then(|| in_dependency_order(graph, &[nodes, vec![id]].concat()))
}

fn result_bytes(program: &Program) -> Option<isize> {
    let size = program.outputs.iter().try_fold(0usize, |sum, &val| sum.checked_add(program.ty(val).byte_size()?))?;
    isize::try_from(size).ok()
}

/// The size of the constants that nothing reads once the last of the nodes is gone.
fn freed_bytes(graph: &Graph, nodes: &[NodeId]) -> isize {
    let is_freed = |gone: &IdSet<NodeId>, value: ValueId| graph.users(value).all(|user| gone.contains(&user));
    let mut gone = IdSet::default();
    for &node in nodes.iter().rev() {
        if gone.is_empty() || graph[node].outputs.iter().all(|&it| !graph.is_output(it) && is_freed(&gone, it)) {
            gone.insert(node);
        }
    }
    let freed = IdSet::from_iter(gone.iter().flat_map(|&node| graph[node].reads()).filter(|&it| is_freed(&gone, it)));
    freed.into_iter().filter_map(|value| Some(graph[value].constant()?.bytes.len() as isize)).sum()
}

/// Sparse or packed weights get none of the shared budget. Otherwise each run of the simplifier would expand more.
fn room(work: &Work<'_, '_>, nodes: &[NodeId]) -> isize {
    let graph = work.graph();
    let is_encoded = |value: ValueId| graph[value].constant().is_some_and(|constant| constant.decoder.is_some());
    let reads_encoded = nodes.iter().flat_map(|&node| graph[node].reads()).any(is_encoded);
    FREE_GROWTH_BYTES.max(if reads_encoded { 0 } else { work.budget.growth - work.rewriter.growth })
}

/// `program` gives the results of the last of the nodes.
fn replace(work: &mut Work<'_, '_>, nodes: &[NodeId], program: &Program) -> bool {
    let (graph, id) = (&work.module[work.id], nodes[nodes.len() - 1]);
    let reads = || nodes.iter().flat_map(|&node| graph[node].reads());
    let is_non_finite = |value: ValueId| graph[value].tensor().is_some_and(|operand| !operand.is_finite());
    let reads_only_data = nodes.len() > 1 || reads().all(|value| graph.is_constant(value));
    let policy = FoldPolicy {
        dequantizes: must_widen(work, id),
        // Such ops only arrange numbers that the file has.
        non_finite: reads_only_data && program.instrs().iter().all(|instr| instr.op.is_movement()),
        sub_byte: false,
        ..FoldPolicy::ANY
    };
    let results = match policy.fold(program) {
        Ok(results) => results,
        Err(NotFolded::NotFinite(results)) if reads().any(is_non_finite) => results,
        // Devices differ on how infinities and NaNs come about, so that is left to them, unless a later op discards them.
        Err(NotFolded::NotFinite(results)) => {
            if work.rewriter.settings.allows(FOLD_CONSTANTS, folding_exactness(program)) {
                graph[id].outputs.iter().zip(&results).for_each(|(&value, data)| work.facts.learn(value, data));
            }
            return false;
        }
        Err(_) => return false,
    };
    work.attempt(if reads_only_data { Gate::Checked } else { Gate::InContext }, |work| {
        let mut patch = constants_patch(work.graph(), nodes, &results, folding_exactness(program))?;
        // An output needs an op, and a copy of the constant is one that more devices get right.
        let (graph, targets) = (work.graph(), work.rewriter.settings.targets);
        let is_output = graph[id].outputs.iter().any(|&value| graph.is_output(value));
        let is_faulty = |target: &Target| {
            matches!(target.check(work.dialect(), graph, id), Verdict::Miscomputed(_) | Verdict::Fatal(_))
        };
        if program.dequantizes() || (is_output && targets.iter().any(is_faulty)) {
            let outputs = patch.body.outputs().to_vec();
            patch.body = finish_body(work.dialect(), patch.body, outputs, work.graph(), &patch.region)?;
        }
        let is_unchanged = patch.body.nodes().any(|(_, copy)| copy.op == graph[id].op);
        (!is_unchanged).then_some(patch)
    })
}

/// Weights stay narrow, unless the node gives them to the caller and a target asks for that to be folded.
fn must_widen(work: &Work<'_, '_>, id: NodeId) -> bool {
    let is_output = work.graph()[id].outputs.iter().any(|&value| work.graph().is_output(value));
    is_output
        && work.module.entries().contains(&work.id)
        && Target::widen_constant_outputs(work.rewriter.settings.targets)
}

/// Its outputs are the results of the last node.
fn region(graph: &Graph, nodes: &[NodeId]) -> Region {
    Region::with_outputs(graph, nodes.to_vec(), graph[nodes[nodes.len() - 1]].outputs.clone())
}

/// Gives these in place of the results of the last node.
pub(super) fn constants_patch(
    graph: &Graph,
    nodes: &[NodeId],
    results: &[Tensor],
    exactness: Exactness,
) -> Option<Patch> {
    // A file can store an empty constant only if it has one axis.
    let is_plain = |tensor: &Tensor| tensor.element_count() > 0 || tensor.shape().len() == 1;
    results.iter().all(is_plain).then_some(())?;
    let region = region(graph, nodes);
    let mut body = region.empty_body(graph);
    let outputs = results.iter().map(|tensor| body.add_constant(tensor)).collect();
    body.set_outputs(outputs);
    Some(Patch { name: FOLD_CONSTANTS.into(), exactness, region, body })
}
