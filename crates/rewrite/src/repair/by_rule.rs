//! The repairs that rule files define.

use std::collections::BTreeSet;

use inseam_ir::{Graph, GraphId, Module, NodeId, Patch};
use inseam_rules::{Role, Rule};
use inseam_targets::{KnownUnits, Target};

use crate::{Rewriter, Settings};

/// A rule that matches a suspect is applied all over the graph: what seeded inputs do to one layer, real ones may do
/// to those like it.
pub(super) fn apply(rewriter: &mut Rewriter<'_>, module: &mut Module, id: GraphId, suspects: &BTreeSet<NodeId>) {
    let settings = rewriter.settings;
    for rule in settings.rules.iter().filter(|rule| rule.role() == Role::Repair) {
        let has_suspect = |patch: &Patch| patch.region.nodes.iter().any(|node| suspects.contains(node));
        let matches = module[id]
            .order()
            .into_iter()
            .filter_map(|root| patch_at(&settings, rule, &module[id], root).map(|patch| (root, has_suspect(&patch))));
        let (roots, are_suspect): (Vec<_>, Vec<_>) = matches.unzip();
        for root in roots.into_iter().filter(|_| are_suspect.contains(&true)) {
            patch_at(&settings, rule, &module[id], root).and_then(|patch| rewriter.commit(module, id, &patch));
        }
    }
}

/// A group that a device runs as one kernel is left whole.
fn patch_at(settings: &Settings<'_>, rule: &Rule, graph: &Graph, root: NodeId) -> Option<Patch> {
    let patch = graph.has_node(root).then(|| rule.patch_at(settings.dialect, graph, root).ok())??;
    let (nodes, units) = (&patch.region.nodes, KnownUnits::default());
    let touches_group =
        |target: &Target| nodes.iter().any(|&node| target.breaks_group(settings.dialect, graph, &[node], &units));
    (!settings.targets.iter().any(touches_group)).then_some(patch)
}
