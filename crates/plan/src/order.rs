//! The order of ops in the file, for runtimes that cut partitions along it.

use inseam_ir::{Graph, IdTable, NodeId};
use inseam_rewrite::{Settings, Survey};
use inseam_targets::{Taken, Target};

/// Brings the ops of each side together as far as their dependencies allow. Returns whether any moved.
///
/// Ops that only prepare constants join the device's last partition before their first reader, where they cannot
/// be left in one of their own.
pub(crate) fn group_by_side(graph: &mut Graph, settings: &Settings<'_>, target: &Target) -> bool {
    let (order, survey) = (graph.order(), Survey::new(settings, target, graph));
    let is_taken = |node: NodeId| survey.verdicts()[node].taken() != Taken::No;
    // The device has the even groups. An op that only prepares a constant has none yet.
    let (mut groups, mut last_effect) = (IdTable::<NodeId, u32>::default(), 0);
    for &id in &order {
        let (node, on_device) = (&graph[id], is_taken(id));
        let earlier = Vec::from_iter(node.reads().filter_map(|value| groups.get(graph.producer(value)?).copied()));
        let varies = node.has_effects || node.reads().any(|value| graph.is_input(value)) || !earlier.is_empty();
        if varies || !on_device {
            let ready = earlier.into_iter().fold(if node.has_effects { last_effect } else { 0 }, u32::max);
            let group = ready + (ready + u32::from(!on_device)) % 2;
            groups.insert(id, group);
            last_effect = if node.has_effects { group } else { last_effect };
        }
    }
    for &id in order.iter().rev() {
        if groups.get(id).is_none() {
            let readers = graph[id].outputs.iter().flat_map(|&value| graph.users(value));
            groups.insert(id, readers.map(|reader| groups[reader] & !1).min().unwrap_or(0));
        }
    }
    let mut grouped = order.clone();
    grouped.sort_by_key(|&id| groups[id]);
    graph.reorder(&grouped);
    grouped != order
}
