//! How one module does in the arithmetic of its devices, and which of its ops are at fault.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use inseam_ir::{Module, Node};
use inseam_plan::Execution;
use inseam_verify::{Peaks, Place, References, RungPeaks, Simulation, Suspect};

use super::bisect::nearly_first_true;

/// An error past this ruins the outputs. Only that is worth leaving the device for, if the original did not load.
const GROSSLY_WRONG: f64 = 0.25;
/// How many kinds of suspect are each tested for being harmless.
const MAX_KINDS: usize = 8;

pub(super) struct Measurement {
    /// As it was run: see [`Reference::covered`](super::reference::Reference::covered).
    pub module: Module,
    pub execution: Execution,
    /// For each rung. `None` where the model fails in any arithmetic.
    pub deviations: Vec<Option<f64>>,
    /// The rungs that have yet to run.
    pub pending: Vec<usize>,
    /// A greater deviation is a wrong result.
    pub limit: f64,
    pub references: References,
    /// For each rung, once they are needed.
    suspects: Vec<OnceCell<Vec<Suspect>>>,
    peaks: Vec<OnceCell<RungPeaks>>,
    /// By rung, candidates and aim.
    culprits: RefCell<BTreeMap<Search, Vec<Place>>>,
}

/// What a search for culprits is for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Aim {
    /// Each of them is then changed, so they must be few.
    Cure,
    /// Where numbers are lost, only ops that go wrong by themselves are reported, so the others may be many.
    /// There are none if most of the error remains without those ops: the model then amplifies all rounding.
    Report,
}

type Search = (usize, Vec<Place>, Aim);

/// What the cells of some rungs hold, once `find` has filled the empty ones, all together.
pub(super) fn on_rungs<'c, T>(
    cells: &'c [OnceCell<T>],
    rungs: &'c [usize],
    find: impl FnOnce(&[usize]) -> Vec<T>,
) -> impl Iterator<Item = &'c T> {
    let unknown = Vec::from_iter(rungs.iter().copied().filter(|&rung| cells[rung].get().is_none()));
    if !unknown.is_empty() {
        unknown.iter().zip(find(&unknown)).for_each(|(&rung, found)| _ = cells[rung].set(found));
    }
    rungs.iter().filter_map(|&rung| cells[rung].get())
}

impl Measurement {
    /// One on which no rung has run yet.
    pub fn new(module: Module, execution: Execution, limit: f64, references: References, rungs: usize) -> Measurement {
        let (suspects, peaks) = (vec![OnceCell::new(); rungs], vec![OnceCell::new(); rungs]);
        let (deviations, pending, culprits) = (vec![None; rungs], Vec::from_iter(0..rungs), RefCell::default());
        Measurement { module, execution, deviations, pending, limit, references, suspects, peaks, culprits }
    }

    pub fn record(&mut self, rungs: &[usize], deviations: Vec<Option<f64>>) {
        tracing::debug!(ops = self.execution.inexact.len(), ?rungs, ?deviations, "simulated");
        for (&rung, deviation) in rungs.iter().zip(deviations) {
            self.deviations[rung] = deviation;
            self.pending.retain(|&other| other != rung);
        }
    }

    /// Has these ops computed as they declare. The rungs are then pending again.
    pub fn make_exact(&mut self, ops: &[Place]) {
        let ops = BTreeSet::from_iter(ops);
        self.execution.inexact.retain(|place| !ops.contains(place));
        self.execution.arithmetic.retain(|place, _| !ops.contains(place));
        self.suspects.fill(OnceCell::new());
        self.culprits.take();
        self.pending = Vec::from_iter(0..self.deviations.len());
    }

    /// The ops that go wrong by themselves on these rungs. `simulation` is that of this module.
    pub fn suspects(&self, simulation: &Simulation<'_>, rungs: &[usize]) -> Vec<Suspect> {
        on_rungs(&self.suspects, rungs, |unknown| simulation.suspects(unknown)).flatten().cloned().collect()
    }

    pub fn peaks(&self, simulation: &Simulation<'_>, rungs: &[usize]) -> Peaks {
        let mut peaks = Peaks::new();
        for (position, own) in on_rungs(&self.peaks, rungs, |unknown| simulation.peaks(unknown)).enumerate() {
            for (&value, &peak) in own {
                peaks.entry(value).or_insert_with(|| vec![0.0; rungs.len()])[position] = peak;
            }
        }
        peaks
    }

    pub fn is_wrong(&self, rung: usize) -> bool {
        self.deviations[rung].is_some_and(|deviation| deviation > self.limit)
    }

    pub fn is_ruined(&self, rung: usize) -> bool {
        self.deviations[rung] > Some(GROSSLY_WRONG)
    }

    /// Whether some rung that has run is no longer wrong, or no longer ruined.
    pub fn cures(&self, before: &Measurement) -> bool {
        let is_better = |rung: usize| !self.is_wrong(rung) || (before.is_ruined(rung) && !self.is_ruined(rung));
        before.wrong_rungs().into_iter().any(|rung| !self.pending.contains(&rung) && is_better(rung))
    }

    /// Whether the rungs that have run have the very same errors, which only the same arithmetic gives.
    pub fn repeats(&self, before: &Measurement) -> bool {
        let is_same =
            |rung: usize| self.deviations[rung].is_some_and(|it| it.is_normal() && before.deviations[rung] == Some(it));
        (0..self.deviations.len()).all(|rung| self.pending.contains(&rung) || is_same(rung))
    }

    pub fn wrong_rungs(&self) -> Vec<usize> {
        (0..self.deviations.len()).filter(|&rung| self.is_wrong(rung)).collect()
    }

    pub fn node(&self, (graph, node): Place) -> &Node {
        &self.module[graph][node]
    }

    /// Some of the candidates with which, computed exactly, the model is right on the rung. The worst come first.
    pub fn culprits(&self, simulation: &Simulation<'_>, rung: usize, candidates: &[Place], aim: Aim) -> Vec<Place> {
        let search = || self.search(simulation, rung, candidates, aim);
        self.culprits.borrow_mut().entry((rung, candidates.to_vec(), aim)).or_insert_with(search).clone()
    }

    fn search(&self, simulation: &Simulation<'_>, rung: usize, candidates: &[Place], aim: Aim) -> Vec<Place> {
        let left_with = |exact: &[Place]| simulation.deviation_with(rung, exact).unwrap_or(0.0);
        let is_right = |exact: &[Place]| left_with(exact) <= self.limit;
        let (is_candidate, mut suspects) = (BTreeSet::from_iter(candidates), self.suspects(simulation, &[rung]));
        suspects.retain(|suspect| is_candidate.contains(&suspect.place));
        suspects.sort_by(|a, b| b.deviation.total_cmp(&a.deviation));
        let mut ranked = Vec::from_iter(suspects.iter().map(|suspect: &Suspect| suspect.place));
        let (is_suspect, mut spared) = (BTreeSet::from_iter(ranked.iter().copied()), Vec::new());
        // No single op is far off if the model amplifies small errors. The earliest of them grow most.
        let whole = self.deviations[rung].unwrap_or(0.0);
        let left = if ranked.is_empty() { whole } else { left_with(&ranked) };
        if ranked.is_empty() || left > self.limit {
            if aim == Aim::Report && whole.is_finite() && left > whole / 2.0 {
                return Vec::new();
            }
            let is_explained = aim == Aim::Report && !ranked.is_empty() && whole == f64::INFINITY;
            let others = if is_explained { &mut spared } else { &mut ranked };
            others.extend(candidates.iter().filter(|place| !is_suspect.contains(place)));
            if ranked.is_empty() || !is_right(&[&ranked[..], &spared].concat()) {
                return Vec::new();
            }
        }
        if spared.is_empty() {
            ranked.truncate(nearly_first_true(ranked.len(), |count| is_right(&ranked[..count])));
        }
        // Some are far off and do no harm, as a mask does that turns infinite.
        let kinds = BTreeSet::from_iter(ranked.iter().map(|&place| &self.node(place).op));
        for kind in kinds.iter().filter(|_| kinds.len() > 1).take(MAX_KINDS) {
            let others = Vec::from_iter(ranked.iter().copied().filter(|&place| self.node(place).op != **kind));
            if !others.is_empty() && is_right(&[&others[..], &spared].concat()) {
                ranked = others;
            }
        }
        [ranked, spared].concat()
    }
}
