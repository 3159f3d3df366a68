//! The price that no place on a device is worth.

use std::cell::LazyCell;
use std::collections::HashSet;

use inseam_ir::{Contents, Exactness, Graph};
use inseam_rewrite::trace;
use inseam_targets::Verdict;

use crate::cost_graph::{Alternative, CostGraph, Op};

/// Work and weights that are small in any model.
const NEGLIGIBLE_WORK: f64 = 1e6;
const NEGLIGIBLE_BYTES: usize = 256 << 10;
/// Smaller constants are zero points and the like.
const MIN_WEIGHT_BYTES: usize = 128;

/// Drops the alternatives that would more than double the graph's work or its weights, whatever they gain.
pub(crate) fn drop_wasteful(cost_graph: &mut CostGraph, graph: &Graph) {
    let room = LazyCell::new(|| stored_bytes(graph));
    let fits = |growth: usize| growth <= NEGLIGIBLE_BYTES || growth <= *room;
    let growth = |Alternative { patch, .. }: &Alternative| {
        stored_bytes(&patch.body).saturating_sub(stored_bytes(&patch.region.to_graph(graph)))
    };
    retain(&mut cost_graph.alternatives, graph, "it would more than double the weights", |alternative| {
        fits(growth(alternative))
    });

    // Each layer of a quantized model could compute in floats, but together that is no longer a quantized model.
    let ops = &cost_graph.ops;
    let mut counted = HashSet::new();
    let widening = cost_graph.alternatives.iter().filter(|alternative| widens_weights(alternative, ops, graph));
    let distinct = widening.filter(|alternative| {
        let is_new = alternative.replaces.iter().all(|position| !counted.contains(position));
        counted.extend(alternative.replaces.iter().copied());
        is_new
    });
    if !fits(distinct.map(growth).sum()) {
        let reason = "with those like it, it would turn the quantized model into a float one";
        retain(&mut cost_graph.alternatives, graph, reason, |alternative| !widens_weights(alternative, ops, graph));
    }

    let work = |ops: &mut dyn Iterator<Item = &Op>| ops.map(|op| op.work).sum::<f64>();
    let allowance = work(&mut ops.iter()).max(NEGLIGIBLE_WORK);
    retain(&mut cost_graph.alternatives, graph, "it would more than double the work", |alternative| {
        work(&mut alternative.ops.iter()) - work(&mut alternative.replaces.iter().map(|&position| &ops[position]))
            <= allowance
    });
}

fn retain(alternatives: &mut Vec<Alternative>, graph: &Graph, reason: &str, keeps: impl Fn(&Alternative) -> bool) {
    let dropped = alternatives.extract_if(.., |alternative| !keeps(alternative));
    dropped.for_each(|alternative| trace::outcome(graph, &alternative.patch, reason));
}

/// Equal constants are stored once.
fn stored_bytes(graph: &Graph) -> usize {
    let distinct: HashSet<_> =
        graph.values().filter_map(|(_, value)| Some(Contents(&value.constant()?.bytes))).collect();
    distinct.into_iter().map(|data| data.0.len()).sum()
}

/// Whether it trades integer weights for floats, unasked and with no fault to mend.
fn widens_weights(Alternative { patch, replaces, .. }: &Alternative, ops: &[Op], graph: &Graph) -> bool {
    let integer_bytes = |graph: &Graph| -> usize {
        let weights = graph.values().filter(|(_, value)| value.constant().is_some() && value.ty.dtype().bits() <= 8);
        weights.filter_map(|(_, value)| value.ty.byte_size()).sum()
    };
    let is_fault = |verdict: &Verdict| matches!(verdict, Verdict::Miscomputed(_) | Verdict::Fatal(_));
    patch.exactness != Exactness::Approximate
        && !replaces.iter().any(|&position| ops[position].verdicts.iter().any(is_fault))
        && integer_bytes(&patch.region.to_graph(graph)) > 2 * integer_bytes(&patch.body).max(MIN_WEIGHT_BYTES)
}
