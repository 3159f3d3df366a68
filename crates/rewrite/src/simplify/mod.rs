//! Clean-up that is right on any target.
//!
//! A sweep visits nodes in order. It works out each one's shapes, with a name for every dynamic length, and then tries
//! the local rewrites on it. The rewrites that need a view of the whole graph follow, and the next sweep visits only
//! what lies near a change.

mod bodies;
mod bytes;
mod constants;
mod duplicates;
mod fold;
mod layout;
mod lengths;
mod movement;
mod operands;
mod rows;
mod splits;
mod stand_ins;
mod timing;
mod work;

use inseam_ir::{GraphId, Module, NodeId};
use inseam_ops::Lowered;
use inseam_rules::{Anchor, ENDLESS, NoMatch, Role};

pub(crate) use self::bodies::NARROW_CAPTURES;
pub(crate) use self::bytes::DROP_IDLE;
pub(crate) use self::constants::FOLD_CONSTANTS;
pub(crate) use self::duplicates::MERGE_DUPLICATES;
pub(crate) use self::fold::FOLD_SHAPES;
pub(crate) use self::layout::PUSH_TRANSPOSES;
pub(crate) use self::lengths::SHORTEN_LENGTHS;
pub(crate) use self::movement::COMPOSE_MOVEMENT;
pub(crate) use self::operands::SKIP_RESHAPING;
pub(crate) use self::rows::FLATTEN_ROWS;
pub(crate) use self::splits::JOIN_SLICES;
use self::work::{Gate, Work};
use crate::{Rewriter, builtins, control};

const MAX_ROUNDS: usize = 32;

/// No terminating set of rules comes near this many rewrites for each op.
const MAX_REWRITES_PER_NODE: usize = 50;

/// Simplifies every graph until nothing changes.
pub fn simplify(rewriter: &mut Rewriter<'_>, module: &mut Module) {
    rewriter.look_for_new_choices();
    control::dropping_unused_bodies(rewriter, module, |rewriter, module| {
        let budget = Budget {
            rewrites: rewriter.journal.applied.len() + MAX_REWRITES_PER_NODE * (module.node_count() + 1),
            growth: constants::allowed_growth(module),
        };
        for id in module.graph_ids().rev() {
            simplify_graph(rewriter, module, id, budget);
        }
    });
}

#[derive(Clone, Copy)]
struct Budget {
    /// The length that the journal may reach.
    rewrites: usize,
    /// The bytes that folding may add to the whole model.
    growth: isize,
}

fn simplify_graph(rewriter: &mut Rewriter<'_>, module: &mut Module, id: GraphId, budget: Budget) {
    let (mut work, mut tried) = (Work::start(rewriter, module, id, budget), layout::Tried::new());
    let is_settled = (0..MAX_ROUNDS).any(|_| {
        while let Some((node, meaning)) = work.visit_next() {
            rewrite_at(&mut work, node, meaning.as_ref());
        }
        lengths::shorten(&mut work);
        layout::push_transposes(&mut work, &mut tried);
        // These wait until nothing else is left, since their results are harder to take further.
        for finish in [rows::flatten_rows, splits::join_slices] {
            if !work.has_changed() {
                finish(&mut work);
            }
        }
        !work.start_next_sweep()
    });
    work.finish();
    if !is_settled || rewriter.journal.applied.len() >= budget.rewrites {
        let mut recent = Vec::from_iter(rewriter.journal.applied.iter().rev().take(8).map(|record| &*record.key.name));
        recent.sort_unstable();
        recent.dedup();
        let note =
            format!("simplification stopped before it settled; these may undo each other: {}", recent.join(", "));
        rewriter.journal.notes.push(note);
    }
}

/// Applies the first rewrite that succeeds. Returns whether there was one.
fn rewrite_at(work: &mut Work<'_, '_>, node: NodeId, meaning: Option<&Lowered>) -> bool {
    if !work.graph()[node].regions.is_empty() {
        return work.attempt(Gate::Checked, |work| control::inline_branch(work.dialect(), work.module, work.id, node))
            || bodies::narrow_captures(work, node)
            || bodies::fold_results(work, node);
    }
    meaning.is_some_and(|meaning| constants::fold(work, node, &meaning.program) || fold::fold(work, node, meaning))
        || work.attempt(Gate::InContext, |work| fold::idle_at_any_rank(work, node))
        || duplicates::merge(work, node)
        || work.attempt(Gate::Checked, |work| {
            let (dialect, graph) = (work.dialect(), work.graph());
            dialect.needs_library(&graph[node]).then(|| builtins::respelled(dialect, &work.selector(), graph, node))?
        })
        || apply_rules(work, node, meaning)
        || work.attempt(Gate::Harmless, |work| movement::compose(work, node))
        || work.attempt(Gate::HarmlessInContext, |work| operands::skip_reshaping(work, node))
        || work.attempt(Gate::Harmless, |work| bytes::drop_idle(&work.selector(), work.graph(), node))
}

fn apply_rules(work: &mut Work<'_, '_>, node: NodeId, meaning: Option<&Lowered>) -> bool {
    let (settings, mut candidates) = (work.rewriter.settings, None);
    loop {
        let lowerings = |id: NodeId| if id == node { meaning } else { work.meaning(id) };
        let anchor = Anchor::new(settings.dialect, work.graph(), node).with_lowerings(&lowerings);
        let rules = candidates.get_or_insert_with(|| settings.rules.candidates(&anchor, &[Role::Simplify]).into_iter());
        let mut allowed = rules.filter(|rule| settings.allows(rule.name(), rule.exactness()));
        let declined = |rule: &str, why: &NoMatch| crate::trace::no_match(work.graph(), node, rule, why);
        let Some((rule, patch)) = allowed
            .find_map(|rule| Some((rule, rule.patch(&anchor).inspect_err(|why| declined(rule.name(), why)).ok()?)))
        else {
            return false;
        };
        if rule.never_settles(settings.dialect, &patch) {
            let note = format!("`{}` was left out: {ENDLESS}", rule.name());
            let notes = &mut work.rewriter.journal.notes;
            notes.extend((!notes.contains(&note)).then_some(note));
        } else if work.commit(&patch, Gate::Harmless) {
            return true;
        }
    }
}
