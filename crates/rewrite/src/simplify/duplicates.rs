//! Computes pure ops once that have the same operands and attributes.

use inseam_ir::{Exactness, Graph, Location, NodeId, Patch, Region};

use super::work::{Gate, Work};
use crate::CsePolicy;

pub(crate) const MERGE_DUPLICATES: &str = "merge-duplicates";

/// Merges a node with an equal one that was visited before.
pub(super) fn merge(work: &mut Work<'_, '_>, node: NodeId) -> bool {
    let policy = CsePolicy { by_meaning: Some(work.dialect()), considers: &|_, _| true, may_replace: &|_, _, _| true };
    let graph = &work.module[work.id];
    let twin = policy.earlier_equal(&mut work.similar, graph, node);
    let Some(twin) = twin.filter(|&twin| !(work.rewriter.settings.keep)(&graph[twin])) else { return false };
    let location = Location::derived(MERGE_DUPLICATES.into(), [twin, node].map(|node| &graph[node].location));
    let is_merged = work.attempt(Gate::InContext, |work| Some(merging(work.graph(), twin, node)));
    if is_merged && work.graph().has_node(twin) {
        work.module[work.id].edit_node(twin, |twin| twin.location = location);
    }
    is_merged
}

/// The region holds only `second`, so that the cost does not grow with the readers of `first`.
fn merging(graph: &Graph, first: NodeId, second: NodeId) -> Patch {
    let mut region = Region::with_outputs(graph, vec![second], graph[second].outputs.clone());
    let own_inputs = region.inputs.len();
    region.inputs.extend(&graph[first].outputs);
    let mut body = region.empty_body(graph);
    body.set_outputs(body.inputs()[own_inputs..].to_vec());
    Patch { name: MERGE_DUPLICATES.into(), exactness: Exactness::Exact, region, body }
}
