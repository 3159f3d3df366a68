//! Clean-up that is right on any target.

mod bytes;
mod duplicates;
mod fold;
mod layout;
mod movement;

use std::collections::{HashSet, VecDeque};

use inseam_ir::{Applied, GraphId, Module, NodeId};
use inseam_rules::Role;

pub(crate) use self::bytes::DROP_IDLE;
pub(crate) use self::duplicates::MERGE_DUPLICATES;
pub(crate) use self::fold::{FOLD_CONSTANTS, FOLD_SHAPES};
pub(crate) use self::layout::PUSH_TRANSPOSES;
pub(crate) use self::movement::COMPOSE_MOVEMENT;
use crate::core::Selector;
use crate::{Rewriter, control, shapes};

const MAX_ROUNDS: usize = 12;

/// No terminating set of rules comes near this many rewrites for each op.
const MAX_REWRITES_PER_NODE: usize = 50;

/// Simplifies every graph until nothing changes.
pub fn simplify(rewriter: &mut Rewriter<'_>, module: &mut Module) {
    control::dropping_unused_bodies(rewriter, module, |rewriter, module| {
        for id in module.graph_ids().rev() {
            simplify_graph(rewriter, module, id);
        }
    });
}

fn simplify_graph(rewriter: &mut Rewriter<'_>, module: &mut Module, id: GraphId) {
    let limit = rewriter.journal.applied.len() + MAX_REWRITES_PER_NODE * (module.node_count() + 1);
    for _ in 0..MAX_ROUNDS {
        let before = rewriter.journal.applied.len();
        module[id].remove_dead_nodes();
        let (facts, _) = shapes::propagate(rewriter.settings.dialect, &mut module[id], false);
        fold::fold_shapes(rewriter, module, id, &facts);
        sweep(rewriter, module, id, limit);
        duplicates::merge(rewriter, module, id);
        layout::push_transposes(rewriter, module, id);
        match rewriter.journal.applied.len() {
            after if after == before => return,
            after if after >= limit => break,
            _ => {}
        }
    }
    let mut recent: Vec<&str> = rewriter.journal.applied.iter().rev().take(8).map(|record| &*record.key.name).collect();
    recent.sort_unstable();
    recent.dedup();
    let note = format!("simplification stopped before it settled; these may undo each other: {}", recent.join(", "));
    rewriter.journal.notes.push(note);
}

/// Tries the local rewrites on every node, and again on the nodes near each change.
fn sweep(rewriter: &mut Rewriter<'_>, module: &mut Module, id: GraphId, limit: usize) {
    let mut pending: VecDeque<NodeId> = module[id].order().into();
    let mut queued: HashSet<NodeId> = pending.iter().copied().collect();
    while let Some(node) = pending.pop_front().filter(|_| rewriter.journal.applied.len() < limit) {
        queued.remove(&node);
        if !module[id].has_node(node) {
            continue;
        }
        if let Some(Applied { added, touched }) = rewrite_at(rewriter, module, id, node) {
            pending.extend(added.into_iter().chain(touched).filter(|&node| queued.insert(node)));
        }
    }
}

fn rewrite_at(rewriter: &mut Rewriter<'_>, module: &mut Module, id: GraphId, node: NodeId) -> Option<Applied> {
    let settings = rewriter.settings;
    let decided = fold::fold_constants(settings.dialect, &module[id], node)
        .or_else(|| control::inline_branch(settings.dialect, module, id, node));
    if let Some(applied) = decided.and_then(|patch| rewriter.commit(module, id, &patch)) {
        return Some(applied);
    }
    let op = module[id][node].op.clone();
    for rule in settings.rules.rooted_at(&op).filter(|rule| rule.role() == Role::Simplify) {
        if settings.allows(rule.name(), rule.exactness())
            && let Ok(patch) = rule.patch_at(settings.dialect, &module[id], node)
            && let Some(applied) = rewriter.commit_if_harmless(module, id, &patch)
        {
            return Some(applied);
        }
    }
    let (selector, graph) = (Selector::new(settings, settings.targets.first()), &module[id]);
    let patch = movement::compose(&selector, graph, node).or_else(|| bytes::drop_idle(&selector, graph, node))?;
    rewriter.commit_if_harmless(module, id, &patch)
}
