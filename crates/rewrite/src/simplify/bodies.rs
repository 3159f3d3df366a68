//! Carries what is known across the border between an op and the graphs that it runs.

use inseam_ir::{
    Dim, Exactness, Graph, GraphId, IdSet, Module, NodeId, Patch, Region, Tensor, TensorType, Value, ValueId,
};
use inseam_ops::{Dialect, Op, lower_node};

use super::FOLD_CONSTANTS;
use super::work::{Gate, Work};
use crate::Settings;
use crate::control::control_op;
use crate::core::folding_exactness;
use crate::shapes::{merged, without_symbols};

pub(crate) const NARROW_CAPTURES: &str = "narrow-captures";

/// A constant up to this size is copied into each graph that reads it. A larger one is only ever moved.
const MAX_COPIED_BYTES: usize = 1024;

/// Gives the results of a branch the lengths on which both sides agree.
pub(super) fn adopt_result_types(dialect: &dyn Dialect, module: &mut Module, id: GraphId, node: NodeId) {
    let Some(Op::If { then_branch, else_branch }) = control_op(dialect, module, id, node) else { return };
    for (position, result) in module[id][node].outputs.clone().into_iter().enumerate() {
        let side = |id: GraphId| Some(&module[id][*module[id].outputs().get(position)?].ty).filter(|ty| ty.is_ranked());
        let Some((a, b)) = side(then_branch).zip(side(else_branch)).filter(|(a, b)| a.rank() == b.rank()) else {
            continue;
        };
        let common =
            a.dims().iter().zip(b.dims()).map(|(a, b)| if a.provably_equals(b) { a.clone() } else { Dim::Unknown });
        let declared = &module[id][result].ty;
        let found = without_symbols(&declared.with_dims(common), None);
        module[id].value_mut(result).ty = if declared.is_ranked() { merged(declared, &found) } else { found };
    }
}

/// Lets the sides of a branch give what they compute from constants as constants. LiteRT computes such a result while
/// it loads, and then loses it.
pub(super) fn fold_results(work: &mut Work<'_, '_>, node: NodeId) -> bool {
    let Some(Op::If { .. }) = control_op(work.dialect(), work.module, work.id, node) else { return false };
    let (mut folded, mut exactness) = (work.graph()[node].clone(), None);
    for region in &mut folded.regions {
        if let Some((side, own)) = with_constant_results(&work.rewriter.settings, &work.module[*region]) {
            (*region, exactness) = (work.module.add_graph(side), exactness.max(Some(own)));
        }
    }
    work.attempt(Gate::InContext, |work| {
        let (exactness, region) = (exactness?, Region::with_outputs(work.graph(), vec![node], folded.outputs.clone()));
        let body = super::operands::body_of(work.graph(), &region, folded);
        Some(Patch { name: FOLD_CONSTANTS.into(), exactness, region, body })
    })
}

fn with_constant_results(settings: &Settings<'_>, side: &Graph) -> Option<(Graph, Exactness)> {
    let known = |&output: &ValueId| {
        let node = &side[side.producer(output)?];
        (!node.has_effects && !(settings.keep)(node) && side[output].ty.byte_size()? > 0).then_some(())?;
        let program = lower_node(settings.dialect, side, node).ok()?.program;
        let exactness = folding_exactness(&program);
        let size = |value: ValueId| side[value].constant().map_or(0, |constant| constant.bytes.len());
        let is_small = side[output].ty.byte_size()? <= node.reads().map(size).sum::<usize>() + MAX_COPIED_BYTES;
        (program.inputs().is_empty() && is_small && settings.allows(FOLD_CONSTANTS, exactness)).then_some(())?;
        let position = node.outputs.iter().position(|&own| own == output)?;
        Some((inseam_eval::evaluate(&program, &[]).ok()?.swap_remove(position), exactness))
    };
    let known = Vec::from_iter(side.outputs().iter().map(known));
    let (exactness, mut side) = (known.iter().flatten().map(|(_, exactness)| *exactness).max()?, side.clone());
    let ends = side.outputs().to_vec().into_iter().zip(known);
    let outputs = ends.map(|(old, known)| known.map_or(old, |(tensor, _)| side.add_constant(&tensor))).collect();
    side.set_outputs(outputs);
    side.remove_dead_nodes();
    side.remove_orphans();
    Some((side, exactness))
}

/// What becomes of one captured value.
enum Capture {
    Unused,
    Constant,
    /// The condition of a branch, which is true in this graph and false in the other.
    Condition(GraphId),
    /// With the type that the graphs are to see, if that is a new one.
    Kept(Option<TensorType>),
}

/// Replaces a node with one that captures less, or that runs graphs which know their captured shapes.
pub(super) fn narrow_captures(work: &mut Work<'_, '_>, node: NodeId) -> bool {
    let captures = work.rewriter.settings.allows(NARROW_CAPTURES, Exactness::Exact).then(|| {
        if work.graph()[node].implicit_inputs > 0 { implicit_captures(work, node) } else { passed_weights(work, node) }
    });
    let Some(captures) = captures.flatten() else { return false };
    let mut narrowed = work.graph()[node].clone();
    narrowed.inputs.truncate(narrowed.inputs.len() - captures.len());
    for region in &mut narrowed.regions {
        *region = work.module.add_graph(specialized(work.module, work.id, *region, &captures));
    }
    let kept = captures.iter().filter(|(_, capture)| matches!(capture, Capture::Kept(_)));
    narrowed.implicit_inputs = narrowed.implicit_inputs.min(kept.clone().count());
    narrowed.inputs.extend(kept.map(|&(value, _)| Some(value)));

    let (regions, graph) = (narrowed.regions.clone(), work.graph());
    let region = Region::with_outputs(graph, vec![node], narrowed.outputs.clone());
    let body = super::operands::body_of(graph, &region, narrowed);
    let is_narrowed = work
        .commit(&Patch { name: NARROW_CAPTURES.into(), exactness: Exactness::Exact, region, body }, Gate::InContext);
    for id in regions.into_iter().filter(|_| is_narrowed) {
        super::simplify_graph(work.rewriter, work.module, id, work.budget);
    }
    is_narrowed
}

/// The fates of the node's inputs from `first` on.
fn captures_from(work: &Work<'_, '_>, node: NodeId, first: usize) -> Option<Vec<(ValueId, Capture)>> {
    let inputs = &work.graph()[node].inputs;
    (first..inputs.len()).map(|at| Some((inputs[at]?, capture(work, node, inputs[at]?, inputs.len() - at)?))).collect()
}

/// `None` if nothing would change.
fn implicit_captures(work: &Work<'_, '_>, node: NodeId) -> Option<Vec<(ValueId, Capture)>> {
    captures_from(work, node, work.graph()[node].operands().len())
        .filter(|captures| captures.iter().any(|(_, capture)| !matches!(capture, Capture::Kept(None))))
}

/// The same for a branch that is passed weights as operands, which a runtime copies in every call and cannot pack.
/// Only constants change: an application may resize the rest.
fn passed_weights(work: &Work<'_, '_>, node: NodeId) -> Option<Vec<(ValueId, Capture)>> {
    let Op::If { then_branch, else_branch } = control_op(work.dialect(), work.module, work.id, node)? else {
        return None;
    };
    let mut captures = captures_from(work, node, 1)?;
    for (_, capture) in captures.iter_mut().filter(|(_, capture)| !matches!(capture, Capture::Constant)) {
        *capture = Capture::Kept(None);
    }
    let is_weight = |(value, capture): &(ValueId, Capture)| {
        matches!(capture, Capture::Constant) && work.graph()[*value].ty.byte_size() > Some(MAX_COPIED_BYTES)
    };
    let stays_variable =
        |side| has_varying_results(work.dialect(), &specialized(work.module, work.id, side, &captures));
    (captures.iter().any(is_weight) && [then_branch, else_branch].into_iter().all(stays_variable)).then_some(captures)
}

/// Whether all that the side computes and gives depends on the data of an input. See [`fold_results`].
fn has_varying_results(dialect: &dyn Dialect, side: &Graph) -> bool {
    let mut varying = IdSet::from_iter(side.inputs().iter().copied());
    for node in side.order().into_iter().map(|id| &side[id]) {
        let data = lower_node(dialect, side, node).map_or(Vec::new(), |lowered| lowered.operands);
        if data.into_iter().filter_map(|position| node.input(position)).any(|value| varying.contains(&value)) {
            varying.extend(&node.outputs);
        }
    }
    side.outputs().iter().all(|output| side.producer(*output).is_none() || varying.contains(output))
}

/// The fate of the value that the node's graphs take as their input `from_end`.
fn capture(work: &Work<'_, '_>, node: NodeId, value: ValueId, from_end: usize) -> Option<Capture> {
    let (graph, bodies) = (work.graph(), work.graph()[node].regions.iter().map(|&id| &work.module[id]));
    let inputs = bodies.map(|body| Some((body, *body.inputs().iter().nth_back(from_end - 1)?)));
    let readers = Vec::from_iter(
        inputs.collect::<Option<Vec<_>>>()?.into_iter().filter(|(body, input)| body.use_count(*input) > 0),
    );
    let Some(&(body, input)) = readers.first() else { return Some(Capture::Unused) };
    let is_only_read =
        readers.iter().all(|(body, input)| !body.is_output(*input)) && graph[value].companions.is_empty();
    let can_move = |bytes: usize| bytes <= MAX_COPIED_BYTES || (readers.len(), graph.use_count(value)) == (1, 1);
    if is_only_read && graph[value].constant().is_some_and(|constant| can_move(constant.bytes.len())) {
        return Some(Capture::Constant);
    }
    if is_only_read
        && graph[node].input(0) == Some(value)
        && graph[value].ty.is_static()
        && let Some(Op::If { then_branch, .. }) = control_op(work.dialect(), work.module, work.id, node)
    {
        return Some(Capture::Condition(then_branch));
    }
    let (seen, actual) = (&body[input].ty, &graph[value].ty);
    let is_news = actual.is_ranked() && without_symbols(actual, None) != without_symbols(seen, None);
    Some(Capture::Kept(is_news.then(|| without_symbols(actual, Some(seen)))))
}

fn specialized(module: &Module, host: GraphId, id: GraphId, captures: &[(ValueId, Capture)]) -> Graph {
    let mut body = module[id].clone();
    let mut inputs = body.inputs().to_vec();
    for (input, (value, capture)) in inputs.split_off(inputs.len() - captures.len()).into_iter().zip(captures) {
        let outer = &module[host][*value];
        match capture {
            Capture::Unused => {}
            Capture::Constant => *body.value_mut(input) = outer.clone(),
            Capture::Condition(if_true) => {
                let truth =
                    Tensor::filled(outer.ty.dtype(), outer.ty.shape().unwrap_or_default(), f64::from(*if_true == id));
                *body.value_mut(input) = Value::from_tensor("", &truth);
            }
            Capture::Kept(ty) => {
                ty.iter().for_each(|ty| body.value_mut(input).ty = ty.clone());
                inputs.push(input);
            }
        }
    }
    body.set_inputs(inputs);
    body.remove_orphans();
    body
}
