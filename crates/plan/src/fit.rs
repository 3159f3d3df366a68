use std::collections::BTreeMap;

use inseam_ir::{Def, Graph, GraphId, Module, Name, Node, Patch, Value, ValueId};
use inseam_rewrite::{
    Rewriter, Runs, alternatives_for_groups, expand_stateful, expected_runs, flatten_branches, inline_calls, simplify,
    unroll_loops,
};

use crate::Planner;
use crate::assess::is_body;
use crate::simulate::Score;

/// Each round can rewrite what the last one made.
const MAX_ROUNDS: usize = 4;

/// A model in the making, with the record of how it came about.
#[derive(Clone)]
struct Draft<'a> {
    rewriter: Rewriter<'a>,
    module: Module,
}

/// A change of structure. What it gains shows only once the result has been simplified and fitted.
#[derive(Clone, Copy, PartialEq)]
enum Restructuring {
    InlineCalls,
    UnrollLoops,
    FlattenBranches,
    /// Runtimes keep effects in order, so accesses to state that are spread out cut a graph into pieces.
    GatherEffects,
    /// It takes the state out of reach of the runtime's reset, so it is only for a model that would not load.
    UnrollFusedState,
}

impl Restructuring {
    const ALL: [Restructuring; 5] =
        [Self::InlineCalls, Self::UnrollLoops, Self::FlattenBranches, Self::GatherEffects, Self::UnrollFusedState];

    /// Whether the model has anything of the kind that it changes.
    fn concerns(self, module: &Module) -> bool {
        let mut graphs = module.graphs().map(|(_, graph)| graph);
        match self {
            Self::InlineCalls | Self::UnrollLoops | Self::FlattenBranches => module.graph_count() > 1,
            Self::GatherEffects => graphs.flat_map(Graph::nodes).any(|(_, node)| node.has_effects),
            Self::UnrollFusedState => {
                graphs.any(|graph| graph.values().any(|(_, value)| matches!(value.def, Def::State)))
            }
        }
    }

    /// Returns whether there was anything to change.
    fn apply(self, Draft { rewriter, module }: &mut Draft<'_>) -> bool {
        let dialect = rewriter.settings.dialect;
        match self {
            Restructuring::InlineCalls => inline_calls(rewriter, module),
            Restructuring::FlattenBranches => flatten_branches(rewriter, module),
            Restructuring::UnrollLoops => unroll_loops(rewriter, module),
            Restructuring::GatherEffects => {
                module.graph_ids().filter(|&id| inseam_edit::gather_effects(&mut module[id], dialect)).count() > 0
            }
            Restructuring::UnrollFusedState => unroll_fused_state(rewriter, module).is_some(),
        }
    }
}

fn unroll_fused_state(rewriter: &mut Rewriter<'_>, module: &mut Module) -> Option<()> {
    let settings = rewriter.settings;
    let states = module.graphs().flat_map(|(_, graph)| graph.values().map(move |(id, value)| (graph, id, value)));
    let states: Vec<_> = states.filter(|(_, _, value)| matches!(value.def, Def::State)).collect();
    // A fused integer op rounds in ways of its own, which no other ops have.
    let must_stay = |node: &Node| (settings.keep)(node) || settings.is_fragile(node);
    let can_move = |&(graph, id, value): &(&Graph, ValueId, &Value)| {
        value.ty.dtype().is_float() && !graph.users(id).any(|node| must_stay(&graph[node]))
    };
    (!states.is_empty() && states.iter().all(can_move) && settings.fuel != Some(0)).then_some(())?;
    inseam_edit::move_state_to_variables(module, settings.dialect, &|graph, node| {
        expand_stateful(&settings, graph, node)
    })
    .ok()?;
    rewriter.forget_ranges();
    rewriter.journal.notes.push(
        "fused recurrent ops were unrolled, and their state moved to resource variables: it lasts from call to call as before, but the runtime's call to reset variable tensors no longer clears it".into(),
    );
    Some(())
}

impl Planner<'_> {
    /// Simplifies the model, and applies the rewrites that lower its cost.
    pub fn fit(&self, rewriter: &mut Rewriter<'_>, module: &mut Module) {
        simplify(rewriter, module);
        if !Restructuring::ALL.iter().any(|restructuring| restructuring.concerns(module)) {
            return self.refine(rewriter, module);
        }
        let mut start = Draft { rewriter: rewriter.clone(), module: module.clone() };
        self.refine(rewriter, module);
        for restructuring in Restructuring::ALL {
            let needs_fault = restructuring == Restructuring::UnrollFusedState;
            if !restructuring.concerns(&start.module)
                || (needs_fault && self.score_module(rewriter, module).faults == 0)
            {
                continue;
            }
            let mut restructured = start.clone();
            if !restructuring.apply(&mut restructured) {
                rewriter.journal.notes.extend(restructured.rewriter.journal.notes);
                continue;
            }
            simplify(&mut restructured.rewriter, &mut restructured.module);
            let mut fitted = restructured.clone();
            self.refine(&mut fitted.rewriter, &mut fitted.module);
            // A loop's count is plainest before its ops are rewritten for a device.
            let [before, after] = [(&*module, &start), (&fitted.module, &restructured)].map(|(module, source)| {
                self.score_runs(rewriter, module, &expected_runs(rewriter.settings.dialect, &source.module))
            });
            if if needs_fault { after.faults < before.faults } else { after.beats(before) } {
                (*rewriter, *module, start) = (fitted.rewriter, fitted.module, restructured);
            }
        }
    }

    fn score_module(&self, rewriter: &Rewriter<'_>, module: &Module) -> Score {
        self.score_runs(rewriter, module, &Runs::default())
    }

    fn score_runs(&self, rewriter: &Rewriter<'_>, module: &Module, runs: &Runs) -> Score {
        let score = |(id, graph)| {
            let once = self.score_as_it_stands(&rewriter.settings, graph, is_body(module, id));
            Score { microseconds: once.microseconds * runs.of(id), ..once }
        };
        self.as_loaded(&rewriter.settings, module).graphs().map(score).sum()
    }

    fn refine(&self, rewriter: &mut Rewriter<'_>, module: &mut Module) {
        for _ in 0..MAX_ROUNDS {
            let mut changed = false;
            for id in module.graph_ids() {
                while self.apply_to_groups(rewriter, module, id) {}
                changed |= self.apply_best(rewriter, module, id);
            }
            if !changed {
                return;
            }
            // Neighbouring rewrites leave reshapes back to back.
            let mut tidied = (rewriter.clone(), module.clone());
            simplify(&mut tidied.0, &mut tidied.1);
            let is_same = tidied.0.journal.applied.len() == rewriter.journal.applied.len();
            if is_same || !self.score_module(rewriter, module).beats(self.score_module(rewriter, &tidied.1)) {
                (*rewriter, *module) = tidied;
            }
        }
    }

    /// Applies one rule to all the refused groups that it fits: the rule that gains most so, if any does.
    fn apply_to_groups(&self, rewriter: &mut Rewriter<'_>, module: &mut Module, id: GraphId) -> bool {
        let mut by_rule: BTreeMap<Name, Vec<Patch>> = BTreeMap::new();
        for patch in alternatives_for_groups(rewriter, &module[id], &self.targets[0]).into_iter().rev() {
            by_rule.entry(patch.name.clone()).or_default().push(patch);
        }
        let score_with = |patches: &[Patch]| {
            let mut trial = module.clone();
            patches.iter().for_each(|patch| drop(trial[id].apply(patch)));
            self.score_graph(&rewriter.settings, &trial, id)
        };
        let scored = by_rule.values().map(|patches| (score_with(patches), patches));
        let best = scored.reduce(|best, other| if other.0.beats(best.0) { other } else { best });
        let Some((_, patches)) = best.filter(|(score, _)| score.beats(score_with(&[]))) else { return false };
        patches.iter().filter(|patch| rewriter.commit(module, id, patch).is_some()).count() == patches.len()
    }

    fn apply_best(&self, rewriter: &mut Rewriter<'_>, module: &mut Module, id: GraphId) -> bool {
        let outline = self.outline(rewriter, module, id);
        let mut chosen: Vec<_> = self.choose(&outline).into_iter().map(|index| &outline.alternatives[index]).collect();
        if chosen.is_empty() {
            return false;
        }
        // Readers go first, since a patch may change what the ops after it read.
        chosen.sort_by_key(|alternative| std::cmp::Reverse(alternative.replaces[0]));
        let (before, applied, dropped) =
            (module[id].clone(), rewriter.journal.applied.len(), rewriter.journal.dropped.len());
        let old_score = self.score_graph(&rewriter.settings, module, id);
        for alternative in chosen {
            rewriter.commit(module, id, &alternative.patch);
        }
        // The plan was made on an outline, and some of its patches may have failed their check.
        let paid = self.score_graph(&rewriter.settings, module, id).beats(old_score);
        if !paid {
            module[id] = before;
            rewriter.journal.applied.truncate(applied);
            rewriter.forget_ranges();
        }
        paid || rewriter.journal.dropped.len() > dropped
    }
}
