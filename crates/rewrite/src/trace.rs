//! The `tracing` events with which a run can be watched. Each has the fields `rewrite` and `outcome`, and `ops` either
//! itself or in a span around it.

use std::fmt;

use inseam_ir::{Graph, Location, NodeId, Patch};
use inseam_rules::NoMatch;

/// The target of the events and their spans.
pub const ATTEMPTS: &str = "inseam::attempt";

/// The original ops that some nodes stand for, each followed by a semicolon.
pub(crate) struct Origins<'a>(pub &'a Graph, pub &'a [NodeId]);

impl fmt::Display for Origins<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes = self.1.iter().filter(|&&node| self.0.has_node(node));
        let mut origins = Vec::from_iter(nodes.flat_map(|&node| self.0[node].location.origins()));
        origins.sort();
        origins.dedup();
        origins.into_iter().try_for_each(|origin| write!(f, "{origin};"))
    }
}

/// Whether a subscriber takes these events.
pub fn is_watched() -> bool {
    tracing::enabled!(target: ATTEMPTS, tracing::Level::DEBUG)
}

/// Says what became of a patch.
pub fn outcome(graph: &Graph, patch: &Patch, outcome: &str) {
    declined(graph, &patch.region.nodes, &patch.name, &outcome);
}

/// Says that an edit of a whole graph was made for the sake of some ops.
pub(crate) fn restructured(rewrite: &str, ops: &[Location]) {
    let origins = || String::from_iter(ops.iter().flat_map(Location::origins).map(|origin| format!("{origin};")));
    tracing::debug!(target: ATTEMPTS, rewrite, ops = %origins(), outcome = %"applied");
}

/// Says why a rule does not fire. That its pattern is not there at all is so common that it has the level `TRACE`.
pub(crate) fn no_match(graph: &Graph, node: NodeId, rewrite: &str, why: &NoMatch) {
    match why {
        NoMatch::Pattern(_) => {
            tracing::trace!(target: ATTEMPTS, rewrite, ops = %Origins(graph, &[node]), outcome = %why)
        }
        _ => declined(graph, &[node], rewrite, why),
    }
}

pub(crate) fn declined(graph: &Graph, nodes: &[NodeId], rewrite: &str, outcome: &dyn fmt::Display) {
    tracing::debug!(target: ATTEMPTS, rewrite, ops = %Origins(graph, nodes), %outcome);
}

/// Marks the events within as being about these nodes.
pub(crate) fn about(graph: &Graph, nodes: &[NodeId]) -> tracing::span::EnteredSpan {
    tracing::debug_span!(target: ATTEMPTS, "region", ops = %Origins(graph, nodes)).entered()
}
