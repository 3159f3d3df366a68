//! Simplifications that are right, and that would still leave the model worse off on a device.

use std::cmp::Ordering;

use inseam_eval::{FLOAT16_MAX, FLOAT16_MIN_NORMAL, peak};
use inseam_ir::{DType, Graph, NodeId, Patch, Value};
use inseam_targets::{KnownUnits, Objective, Target};

use crate::Settings;

/// What the patch would cost, if anything.
pub(crate) fn of_patch(settings: &Settings<'_>, graph: &Graph, patch: &Patch) -> Option<&'static str> {
    let (Settings { targets, dialect, .. }, body) = (*settings, &patch.body);
    if targets.iter().any(|target| target.breaks_group(dialect, graph, &patch.region.nodes, &KnownUnits::default())) {
        return Some("it would cut a group of ops that a target runs as one");
    }
    let refused = |graph: &Graph, nodes: &[NodeId]| {
        let runs = |target: &Target, node| target.check(dialect, graph, node).is_good();
        nodes.iter().filter(|&&node| !targets.is_empty() && !targets.iter().any(|target| runs(target, node))).count()
    };
    let new_nodes = Vec::from_iter(body.nodes().map(|(node, _)| node));
    let (before, after) = (refused(graph, &patch.region.nodes), refused(body, &new_nodes));
    let saves_time = after == 0
        && new_nodes.len() < patch.region.nodes.len()
        && targets.first().is_some_and(|target| target.objective() == Objective::Latency);
    let is_newer =
        |release| body.nodes().any(|(_, node)| node.version.is_none() && !settings.is_in_release(body, node, release));
    match () {
        _ if after > before => Some("the targets would refuse more ops"),
        _ if !(after < before && after == 0 || saves_time) && settings.stated_runtime.is_some_and(is_newer) => {
            Some("it would need a later runtime than the model does, for no gain on a target")
        }
        // Without a target, the model may yet be run anywhere.
        _ if (targets.is_empty() || settings.targets_float16()) && folds_out_of_range(graph, patch) => {
            Some("a folded constant would not be a normal float16 number")
        }
        _ => None,
    }
}

/// Whether the patch merges constants into one that float16 holds less well than any of them.
fn folds_out_of_range(graph: &Graph, patch: &Patch) -> bool {
    // A result that is all constant is one that the original computes too.
    // A patch that adds ops merges nothing, and its constants are those that its author chose.
    if patch.region.inputs.is_empty() || !(1..=patch.region.nodes.len()).contains(&patch.body.node_count()) {
        return false;
    }
    let old =
        Vec::from_iter(patch.region.nodes.iter().flat_map(|&node| graph[node].reads()).map(|value| &graph[value]));
    let place = |value: &Value| value.constant().map(|constant| constant.bytes.as_ptr());
    let mut new =
        patch.body.values().map(|(_, value)| value).filter(|value| !old.iter().any(|old| place(old) == place(value)));
    new.any(|value| side_of_range(value).is_some_and(|side| !old.iter().any(|old| side_of_range(old) == Some(side))))
}

/// Whether a float constant lies below or above the normal numbers of float16, if it does.
fn side_of_range(value: &Value) -> Option<Ordering> {
    matches!(value.ty.dtype(), DType::F32 | DType::F16).then_some(())?;
    match peak(&value.tensor()?) {
        size if size > FLOAT16_MAX => Some(Ordering::Greater),
        size if size > 0.0 && size < FLOAT16_MIN_NORMAL => Some(Ordering::Less),
        _ => None,
    }
}
