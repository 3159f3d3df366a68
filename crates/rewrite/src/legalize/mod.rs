//! Other ways to compute what a target refuses. The planner decides which of them pay.

mod barriers;
mod deepen;
mod expand;
mod floating;
mod indices;
mod islands;
mod offers;
mod regions;
mod search;
mod stateful;
mod steps;
mod tables;
#[cfg(test)]
mod tests;
mod weights;
mod whole;

use inseam_ir::{Exactness, Graph, GraphId, Module, Node, NodeId, Patch, Region, TensorType};
use inseam_targets::Target;

pub(crate) use self::barriers::removes_barrier;
use self::offers::Legalizer;
pub(crate) use self::search::{Carriers, MAX_DEPTH as MAX_EXPANSION_DEPTH, Search};
pub use self::stateful::expand_stateful;
use self::tables::Room;
use crate::core::Selector;
use crate::ranges::Ranges;
use crate::{Rewriter, Settings};

pub(crate) const RESTATE_VERSION: &str = "restate-version";
pub(crate) const RESPELL: &str = "respell";
pub(crate) const MOVE_DATA: &str = "synthesize-movement";
pub(crate) const REDUCE_RANK: &str = "reduce-rank";
pub(crate) const KEEP_APART: &str = "keep-apart";
pub(crate) const NARROW_TYPES: &str = "narrow-types";
pub(crate) const EXPAND: &str = "expand-op";
pub(crate) const SPLIT: &str = "split-op";
pub(crate) const CLOSE_ISLAND: &str = "close-float-island";
pub(crate) const FLOAT_STRETCH: &str = "compute-stretch-in-float";
pub(crate) const DEQUANTIZE: &str = "compute-in-float";

/// How many times the result of a rewrite is itself rewritten by rules and legalizers.
const MAX_DEPTH: usize = 2;

/// Patches that may lower the cost of a graph on the target. They may overlap, and some will not pay.
pub fn alternatives(rewriter: &Rewriter<'_>, module: &Module, id: GraphId, target: &Target) -> Vec<Patch> {
    let settings = &rewriter.settings;
    let (ranges, decisive) = rayon::join(
        || Ranges::of_graph(module, id, settings),
        || settings.findings.cloned().unwrap_or_default().decisive.of_graph(settings.dialect, module, id),
    );
    Legalizer::new(rewriter, target, &module[id]).alternatives(&module[id], &ranges, &decisive, MAX_DEPTH)
}

/// Patches that pay only together, if at all: a group of ops is legal when all its members have changed.
pub fn alternatives_for_groups(rewriter: &Rewriter<'_>, graph: &Graph, target: &Target) -> Vec<Patch> {
    Legalizer::new(rewriter, target, graph).for_refused_groups(graph)
}

/// Patches that cure the ops that `faulty` finds in a graph, by keeping them apart from their neighbours.
pub fn barriers(
    rewriter: &Rewriter<'_>,
    target: &Target,
    graph: &Graph,
    faulty: &dyn Fn(&Graph) -> Vec<NodeId>,
) -> Vec<Patch> {
    match faulty(graph) {
        nodes if nodes.is_empty() => Vec::new(),
        nodes => Legalizer::new(rewriter, target, graph).behind_barriers(graph, nodes, barriers::Shielded::ALL, faulty),
    }
}

/// The region of some nodes, with the ops that only prepare their weights.
pub(crate) fn region_around(settings: &Settings<'_>, graph: &Graph, nodes: &[NodeId]) -> Region {
    let room = Room::for_any_number(settings.max_growth);
    regions::around(settings, graph, nodes, |maker| room.holds_results(graph, maker))
}

/// Whether the target can turn tensors of this quantized type into floats.
pub fn can_dequantize(settings: &Settings<'_>, target: &Target, ty: &TensorType) -> bool {
    Selector::new(*settings, Some(target)).can_dequantize(ty)
}

/// A patch for each op that is stored with a higher version than it needs.
pub fn restated_versions(settings: &Settings<'_>, graph: &Graph) -> Vec<Patch> {
    graph.nodes().filter_map(|(node, _)| restated_version(settings, graph, node)).collect()
}

fn restated_version(settings: &Settings<'_>, graph: &Graph, id: NodeId) -> Option<Patch> {
    let node = &graph[id];
    if node.version? <= settings.dialect.required_version(graph, node) {
        return None;
    }
    let region = Region::with_outputs(graph, vec![id], node.outputs.clone());
    let mut body = region.empty_body(graph);
    let mut copies = region.inputs.iter().copied().zip(body.inputs().iter().copied()).collect();
    let copy = Node { version: None, ..body.import_node(graph, id, &mut copies) };
    body.set_outputs(copy.outputs.clone());
    body.add_node(copy);
    Some(Patch { name: RESTATE_VERSION.into(), exactness: Exactness::Exact, region, body })
}
