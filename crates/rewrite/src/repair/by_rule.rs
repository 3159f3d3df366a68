//! The repairs that rule files define.

use std::collections::BTreeSet;

use inseam_ir::{Graph, GraphId, Module, NodeId, Patch};
use inseam_rules::{Anchor, Role, Rule};
use inseam_targets::{KnownUnits, Target};

use crate::{Rewriter, Settings};

/// A rule that matches a suspect is applied all over the graph: what seeded inputs do to one layer, real ones may do
/// to those like it.
pub(super) fn apply(rewriter: &mut Rewriter<'_>, module: &mut Module, id: GraphId, suspects: &BTreeSet<NodeId>) {
    let settings = rewriter.settings;
    for rule in settings.rules.iter().filter(|rule| rule.role() == Role::Repair) {
        let graph = &module[id];
        let patches =
            graph.order().into_iter().filter_map(|root| Some((root, patch_at(&settings, rule, graph, root)?)));
        let patches = Vec::from_iter(patches);
        if !patches.iter().flat_map(|(_, patch)| &patch.region.nodes).any(|node| suspects.contains(node)) {
            continue;
        }
        // An earlier patch may have replaced what a later one matched.
        for (root, _) in patches {
            patch_at(&settings, rule, &module[id], root).and_then(|patch| rewriter.commit(module, id, &patch));
        }
    }
}

/// A group that a device runs as one kernel is left whole.
fn patch_at(settings: &Settings<'_>, rule: &Rule, graph: &Graph, root: NodeId) -> Option<Patch> {
    let anchor = graph.has_node(root).then(|| Anchor::new(settings.dialect, graph, root))?;
    let candidates = settings.rules.candidates(&anchor, &[Role::Repair]);
    let patch = candidates.into_iter().find(|candidate| candidate.name() == rule.name())?.patch(&anchor).ok()?;
    let (nodes, units) = (&patch.region.nodes, KnownUnits::default());
    let touches_group =
        |target: &Target| nodes.iter().any(|&node| target.breaks_group(settings.dialect, graph, &[node], &units));
    (!settings.targets.iter().any(touches_group)).then_some(patch)
}
