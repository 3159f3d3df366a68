//! Where time is the aim, fewer ops are not enough: one pass over single elements can be slower than three over rows.

use std::collections::HashMap;

use inseam_ir::{Graph, NodeId, Patch};
use inseam_ops::Work;

use super::movement::replaced_nodes;
use crate::Settings;

/// A price tells one reader from several, and no more.
const MAX_READERS: usize = 2;

/// Whether the settings ask for speed, and the first target prices the patch higher than what it replaces.
pub(super) fn loses_time(settings: &Settings<'_>, graph: &Graph, patch: &Patch) -> bool {
    let Some(target) = settings.targets.first().filter(|_| settings.minimises_time) else { return false };
    let time = |graph: &Graph, node: NodeId| {
        let cost = target.op_cost(settings.dialect, graph, node, Work::of_node(settings.dialect, graph, node));
        let is_taken = target.check(settings.dialect, graph, node).is_good();
        if is_taken { cost.device } else { cost.host + target.launch_cost() }
    };
    let placed = with_readers(graph, patch);
    patch.body.nodes().map(|(node, _)| time(&placed, node)).sum::<f64>()
        > replaced_nodes(graph, patch).into_iter().map(|node| time(graph, node)).sum()
}

/// The body as a target would see it in place: its ends are no ports, and a runtime may merge an op with its reader.
fn with_readers(graph: &Graph, Patch { region, body, .. }: &Patch) -> Graph {
    let mut placed = body.clone();
    placed.set_inputs(Vec::new());
    placed.set_outputs(Vec::new());
    let mut copies = HashMap::from_iter(region.outputs.iter().copied().zip(body.outputs().iter().copied()));
    for reader in region.outputs.iter().flat_map(|&output| graph.users(output).take(MAX_READERS)) {
        if !graph[reader].outputs.iter().any(|result| copies.contains_key(result)) {
            let node = placed.import_node(graph, reader, &mut copies);
            placed.add_node(node);
        }
    }
    placed
}
