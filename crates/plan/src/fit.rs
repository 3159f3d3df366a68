use std::collections::{BTreeMap, HashSet};

use inseam_ir::{Exactness, Graph, GraphId, Module, Name, Patch};
use inseam_rewrite::{
    GATHER_EFFECTS, GROUP_OPS, OUTLINE_STATE, Rewriter, Runs, Settings, alternatives_for_groups, expected_runs,
    flatten_branches, inline_calls, replace_lists, runs_outside_branches, separate_outputs, simplify, trace,
    unroll_loops, update_in_place, with_shape_guards,
};

use crate::assess::patched;
use crate::order::group_by_side;
use crate::simulate::Score;
use crate::{MemoryGoal, Objective, Placer, Planner};

/// Up to this factor, a simpler graph is worth a higher estimate.
const MAX_SLOWDOWN: f64 = 1.1;

/// Each round can rewrite what the last one made.
const MAX_ROUNDS: usize = 4;

/// A model in the making, with the record of how it came about.
#[derive(Clone)]
pub(crate) struct Draft<'a> {
    pub rewriter: Rewriter<'a>,
    pub module: Module,
}

/// A change of structure. What it gains shows only once the result has been simplified and fitted.
#[derive(Clone, Copy, PartialEq)]
enum Restructuring {
    InlineCalls,
    UpdateInPlace,
    /// It is tried in place of the one before, which it applies only to the loops that are too long to unroll.
    UnrollLoops,
    FlattenBranches,
    /// Runtimes keep effects in order, so accesses to state that are spread out cut a graph into pieces.
    GatherEffects,
    OutlineState,
}

impl Restructuring {
    const ALL: [Restructuring; 6] = [
        Self::InlineCalls,
        Self::UpdateInPlace,
        Self::UnrollLoops,
        Self::FlattenBranches,
        Self::GatherEffects,
        Self::OutlineState,
    ];

    /// Whether the model has anything of the kind that it changes.
    fn concerns(self, module: &Module) -> bool {
        let graphs = module.graphs().map(|(_, graph)| graph);
        match self {
            Self::InlineCalls | Self::UnrollLoops | Self::UpdateInPlace | Self::FlattenBranches => {
                module.graph_count() > 1
            }
            Self::GatherEffects | Self::OutlineState => graphs.flat_map(Graph::nodes).any(|(_, node)| node.has_effects),
        }
    }

    /// Returns whether there was anything to change.
    fn apply(self, Draft { rewriter, module }: &mut Draft<'_>) -> bool {
        let dialect = rewriter.settings.dialect;
        match self {
            Restructuring::InlineCalls => inline_calls(rewriter, module),
            Restructuring::FlattenBranches => flatten_branches(rewriter, module),
            Restructuring::UnrollLoops => {
                let has_unrolled = unroll_loops(rewriter, module);
                if has_unrolled && module.graph_count() > 1 {
                    simplify(rewriter, module);
                    update_in_place(rewriter, module);
                }
                has_unrolled
            }
            Restructuring::UpdateInPlace => update_in_place(rewriter, module),
            Restructuring::OutlineState => {
                let Settings { targets, keep, .. } = rewriter.settings;
                let Some(call) = targets.iter().find_map(|target| target.cpu_call(dialect)) else { return false };
                let is_kept = |graph: &Graph| graph.nodes().any(|(_, node)| node.has_effects && keep(node));
                !module.graphs().any(|(_, graph)| is_kept(graph))
                    && rewriter.restructure(module, (OUTLINE_STATE, Exactness::Exact), |module| {
                        inseam_edit::outline_state(module, dialect, &call)
                    })
            }
            Restructuring::GatherEffects => {
                let keep = rewriter.settings.keep;
                rewriter.restructure(module, (GATHER_EFFECTS, Exactness::Exact), |module| {
                    let nodes = module.graphs().flat_map(|(_, graph)| graph.nodes()).map(|(_, node)| node);
                    let effects = Vec::from_iter(nodes.filter(|node| node.has_effects));
                    let ops = (!effects.iter().any(|node| keep(node)))
                        .then(|| effects.iter().map(|node| node.location.clone()).collect())?;
                    let gathered =
                        module.graph_ids().filter(|&id| inseam_edit::gather_effects(&mut module[id], dialect));
                    (gathered.count() > 0).then_some(ops)
                })
            }
        }
    }
}

impl Planner<'_> {
    /// Simplifies the model, and applies the rewrites that lower its cost.
    pub fn fit(&self, rewriter: &mut Rewriter<'_>, module: &mut Module) {
        rewriter.settings.minimises_time = self.objective == Objective::Latency;
        if self.targets.iter().any(|target| target.needs_distinct_outputs()) {
            separate_outputs(rewriter, module);
        }
        self.after_simplifying(rewriter, module, |rewriter, module| {
            rewriter.end_stage("simplify", module);
            self.legalize(rewriter, module);
            rewriter.end_stage("legalize", module);
        });
    }

    /// Runs `fit`, and [guards](with_shape_guards) the shapes that it relies on. A guard takes time too, so a model
    /// whose only aim is speed stays as it was if the guards cost more than the rewrites save.
    pub fn guarding_shapes<'a>(
        &self,
        rewriter: &mut Rewriter<'a>,
        unpinned: &Module,
        module: &mut Module,
        fit: impl FnOnce(&mut Rewriter<'a>, &mut Module),
    ) {
        // The parts of a split model have the shapes that its manifest lists, and a microcontroller resizes nothing.
        if !matches!(self.placer, Placer::Runtime) || self.targets[0].is_alone() {
            return fit(rewriter, module);
        }
        let is_for_speed =
            self.objective == Objective::Latency && self.memory == MemoryGoal::default() && !self.has_inexact_devices();
        let (start, mut unguarded) = (Draft { rewriter: rewriter.clone(), module: module.clone() }, None);
        with_shape_guards(rewriter, unpinned, module, |rewriter, module| {
            fit(rewriter, module);
            unguarded = is_for_speed.then(|| module.clone());
        });
        let Some(unguarded) = unguarded.filter(|it| it.node_count() < module.node_count()) else { return };
        let [before, fitted, guarded] = [&start.module, &unguarded, module].map(|it| self.score_module(rewriter, it));
        if before.beats(guarded) && !before.beats(fitted) {
            (*rewriter, *module) = (start.rewriter, start.module);
        }
    }

    /// Fits a model again after some of its ops were changed, without changing its structure.
    pub fn settle(&self, rewriter: &mut Rewriter<'_>, module: &mut Module) {
        self.after_simplifying(rewriter, module, |rewriter, module| self.refine(rewriter, module));
    }

    /// A simpler graph may be partitioned otherwise, so that a faulty op that was left on the CPU goes to the device.
    /// It may also need more memory, or be slower once a compiler has fused its ops. If the work does not cure that, it
    /// is done without simplifying.
    fn after_simplifying<'a>(
        &self,
        rewriter: &mut Rewriter<'a>,
        module: &mut Module,
        work: impl Fn(&mut Rewriter<'a>, &mut Module),
    ) {
        let start = Draft { rewriter: rewriter.clone(), module: module.clone() };
        simplify(rewriter, module);
        work(rewriter, module);
        let (after, before) = (self.score_module(rewriter, module), || self.score_module(rewriter, &start.module));
        let has_new_faults = after.faults > 0 && after.faults > before().faults;
        let has_compiler = self.targets.iter().any(|target| target.memory().compiler.is_some());
        let is_slower =
            has_compiler && before().beats(Score { microseconds: after.microseconds / MAX_SLOWDOWN, ..after });
        if has_new_faults || is_slower || self.outgrows(&rewriter.settings, &start.module)(module) {
            (*rewriter, *module) = (start.rewriter, start.module);
            work(rewriter, module);
        }
    }

    /// Only where that gains something, since the order also decides how much memory is live.
    fn group_ops(&self, rewriter: &mut Rewriter<'_>, module: &mut Module) {
        let is_runtime = matches!(self.placer, Placer::Runtime);
        let Some(target) = self.targets.iter().find(|target| is_runtime && target.cuts_in_file_order()) else { return };
        let (mut grouped, settings) = (module.clone(), &rewriter.settings);
        let moved = module.graph_ids().filter(|&id| group_by_side(&mut grouped[id], settings, target)).count();
        if moved > 0 && self.score_module(rewriter, &grouped).beats(self.score_module(rewriter, module)) {
            rewriter.restructure(module, (GROUP_OPS, Exactness::Exact), |module| {
                *module = grouped;
                Some(Vec::new())
            });
        }
    }

    fn legalize(&self, rewriter: &mut Rewriter<'_>, module: &mut Module) {
        if !Restructuring::ALL.iter().any(|restructuring| restructuring.concerns(module)) {
            replace_lists(rewriter, module, true);
            return self.refine(rewriter, module);
        }
        let mut start = Draft { rewriter: rewriter.clone(), module: module.clone() };
        replace_lists(rewriter, module, true);
        self.refine(rewriter, module);
        let mut restructured_from = start.clone();
        for restructuring in Restructuring::ALL {
            if restructuring != Restructuring::UnrollLoops {
                restructured_from = start.clone();
            }
            if !restructuring.concerns(&restructured_from.module) {
                continue;
            }
            let mut restructured = restructured_from.clone();
            if !restructuring.apply(&mut restructured) {
                rewriter.journal.notes.extend(restructured.rewriter.journal.notes);
                continue;
            }
            simplify(&mut restructured.rewriter, &mut restructured.module);
            let mut fitted = restructured.clone();
            replace_lists(&mut fitted.rewriter, &mut fitted.module, true);
            self.refine(&mut fitted.rewriter, &mut fitted.module);
            let must_always_gain =
                restructuring == Restructuring::FlattenBranches && self.objective == Objective::Latency;
            let runs = if must_always_gain { runs_outside_branches } else { expected_runs };
            // A loop's count is plainest before its ops are rewritten for a device.
            let [before, after] = [(&*module, &start), (&fitted.module, &restructured)].map(|(module, source)| {
                self.score_runs(rewriter, module, &runs(rewriter.settings.dialect, &source.module))
            });
            let mends = after.faults < before.faults;
            if after.beats(before) && (mends || !self.outgrows(&rewriter.settings, module)(&fitted.module)) {
                (*rewriter, *module, start) = (fitted.rewriter, fitted.module, restructured);
            }
        }
    }

    pub(crate) fn score_module(&self, rewriter: &Rewriter<'_>, module: &Module) -> Score {
        self.score_runs(rewriter, module, &Runs::default())
    }

    fn score_runs(&self, rewriter: &Rewriter<'_>, module: &Module, runs: &Runs) -> Score {
        let score = |(id, graph)| {
            let once = self.score_as_it_stands(&rewriter.settings, graph, module, id);
            Score { microseconds: once.microseconds * runs.of(id), ..once }
        };
        self.as_loaded(&rewriter.settings, module).graphs().map(score).sum()
    }

    fn refine(&self, rewriter: &mut Rewriter<'_>, module: &mut Module) {
        self.group_ops(rewriter, module);
        for _ in 0..MAX_ROUNDS {
            let mut changed = false;
            for id in module.graph_ids() {
                while self.apply_to_groups(rewriter, module, id) {}
                changed |= self.apply_best(rewriter, module, id, true);
            }
            if !changed {
                break;
            }
            // Neighbouring rewrites leave reshapes back to back.
            let mut tidied = (rewriter.clone(), module.clone());
            simplify(&mut tidied.0, &mut tidied.1);
            let is_same = tidied.0.journal.applied.len() == rewriter.journal.applied.len();
            let is_worse = || {
                self.score_module(rewriter, module).beats(self.score_module(rewriter, &tidied.1))
                    || self.outgrows(&rewriter.settings, module)(&tidied.1)
            };
            if is_same || !is_worse() {
                (*rewriter, *module) = tidied;
            }
            self.group_ops(rewriter, module);
        }
        for id in module.graph_ids() {
            self.keep_apart(rewriter, module, id);
        }
    }

    /// Applies one rule to all the refused groups that it fits: the rule that gains most so, if any does.
    fn apply_to_groups(&self, rewriter: &mut Rewriter<'_>, module: &mut Module, id: GraphId) -> bool {
        let mut by_rule: BTreeMap<Name, Vec<Patch>> = BTreeMap::new();
        let offered = |target| alternatives_for_groups(rewriter, &module[id], target).into_iter().rev();
        let mut seen = HashSet::new();
        for patch in self
            .targets
            .iter()
            .flat_map(offered)
            .filter(|patch| seen.insert((patch.name.clone(), patch.region.nodes.clone())))
        {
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

    fn apply_best(&self, rewriter: &mut Rewriter<'_>, module: &mut Module, id: GraphId, may_mend: bool) -> bool {
        let cost_graph = self.cost_graph(rewriter, module, id);
        let indices = self.choose(&cost_graph);
        let passed_over = cost_graph.alternatives.iter().enumerate().filter(|(index, _)| !indices.contains(index));
        if trace::is_watched() {
            passed_over
                .for_each(|(_, other)| trace::outcome(&module[id], &other.patch, "the plan is no better with it"));
        }
        let mut chosen: Vec<_> = indices.iter().map(|&index| &cost_graph.alternatives[index]).collect();
        if chosen.is_empty() {
            return false;
        }
        // Readers go first, since a patch may change what the ops after it read.
        chosen.sort_by_key(|alternative| std::cmp::Reverse(alternative.replaces[0]));
        let (before, applied, dropped) =
            (module[id].clone(), rewriter.journal.applied.len(), rewriter.journal.dropped.len());
        let old_score = self.score_graph(&rewriter.settings, module, id);
        let settings = rewriter.settings;
        let outgrows = self.outgrows(&settings, module);
        for alternative in chosen {
            // Each fits by itself, but several may be live at once.
            if self.ceiling.is_none() || alternative.mends || !outgrows(&patched(module, id, &alternative.patch)) {
                rewriter.commit(module, id, &alternative.patch);
            }
        }
        // The plan was made on a cost graph, and some of its patches may have failed their check.
        let mut score = self.score_graph(&rewriter.settings, module, id);
        // A fault may show only once new ops meet their neighbours.
        let has_new_faults = score.faults > old_score.faults || (score.faults > 0 && !score.beats(old_score));
        if may_mend && has_new_faults && self.apply_best(rewriter, module, id, false) {
            score = self.score_graph(&rewriter.settings, module, id);
        }
        let paid = score.beats(old_score);
        if !paid {
            module[id] = before;
            rewriter.journal.applied.truncate(applied);
            rewriter.forget_analyses();
        }
        paid || rewriter.journal.dropped.len() > dropped
    }
}
