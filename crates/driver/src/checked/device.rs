//! Holds a model to the original in the arithmetic of the devices that its ops are placed on.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use inseam_eval::FLOAT16_MAX;
use inseam_ir::{Module, Node, Origin};
use inseam_ops::{Dialect, is_quantized_op};
use inseam_plan::Execution;
use inseam_rewrite::{Dropped, Journal, Settings};
use inseam_verify::{Peaks, Place, References, Rung, RungPeaks, Simulation, Suspect, WRONG, ranking_origins};

use super::bisect::nearly_first_true;
use super::constraints::Constraints;
use super::reference::Reference;
use crate::Stage;

/// Inputs up to this size are common, so weights are rescaled for them even if the original is wrong there too.
pub(super) const COMMON_SCALE: f64 = 255.0;
/// After this many attempts that went wrong on the device, the ops that were on the CPU are no longer rewritten.
const MAX_ATTEMPTS: usize = 6;
/// What a model may be off by if quantized ops run in other arithmetic: each of them moves some values by a step.
const WRONG_IF_QUANTIZED: f64 = 0.05;
/// An error past this ruins the outputs. Only that is worth leaving the device for, if the original did not load.
pub(super) const GROSSLY_WRONG: f64 = 0.25;
/// How many kinds of suspect are each tested for being harmless.
const MAX_KINDS: usize = 8;

/// Where a module's ops run, and in what arithmetic.
pub(crate) type Executor<'a> = &'a dyn Fn(&Settings<'_>, &Module) -> Execution;

pub(super) struct DeviceCheck<'a> {
    reference: &'a Reference,
    dialect: &'a dyn Dialect,
    execute: Executor<'a>,
    pub rungs: Vec<Rung>,
    /// A greater deviation is a wrong result, unless quantized ops are affected.
    pub limit: f64,
    /// No application relies on what the original does on the device, so it sets no standard on rare inputs.
    pub is_new_model: bool,
    /// The model before any rewrite, and how it runs.
    start: Module,
    before: Execution,
    rankings: BTreeSet<Origin>,
    references_before: References,
    /// For each rung, once it is needed.
    deviations_before: Vec<OnceCell<Option<f64>>>,
}

/// How one module does on the devices.
pub(super) struct Measurement {
    /// As it was run: see [`Reference::covered`].
    pub module: Module,
    pub execution: Execution,
    /// For each rung. `None` where the model fails in any arithmetic.
    pub deviations: Vec<Option<f64>>,
    limit: f64,
    references: References,
    /// For each rung, once they are needed.
    suspects: Vec<OnceCell<Vec<Suspect>>>,
    peaks: Vec<OnceCell<RungPeaks>>,
    /// By rung and candidates.
    culprits: RefCell<BTreeMap<Search, Vec<Place>>>,
}

type Search = (usize, Vec<Place>);

/// What the cells of some rungs hold, once `find` has filled the empty ones, all together.
fn on_rungs<'c, T>(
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

    pub fn wrong_rungs(&self) -> Vec<usize> {
        (0..self.deviations.len()).filter(|&rung| self.is_wrong(rung)).collect()
    }

    pub fn node(&self, (graph, node): Place) -> &Node {
        &self.module[graph][node]
    }

    fn search(&self, simulation: &Simulation<'_>, rung: usize, candidates: &[Place]) -> Vec<Place> {
        let is_right =
            |exact: &[Place]| simulation.deviation_with(rung, exact).is_none_or(|deviation| deviation <= self.limit);
        let (is_candidate, mut suspects) = (BTreeSet::from_iter(candidates), self.suspects(simulation, &[rung]));
        suspects.retain(|suspect| is_candidate.contains(&suspect.place));
        suspects.sort_by(|a, b| b.deviation.total_cmp(&a.deviation));
        let mut ranked = Vec::from_iter(suspects.iter().map(|suspect: &Suspect| suspect.place));
        let is_suspect = BTreeSet::from_iter(ranked.iter().copied());
        // No single op is far off if the model amplifies small errors. The earliest of them grow most.
        if ranked.is_empty() || !is_right(&ranked) {
            ranked.extend(candidates.iter().filter(|place| !is_suspect.contains(place)));
            if ranked.is_empty() || !is_right(&ranked) {
                return Vec::new();
            }
        }
        ranked.truncate(nearly_first_true(ranked.len(), |count| is_right(&ranked[..count])));
        // Some are far off and do no harm, as a mask does that turns infinite.
        let kinds = BTreeSet::from_iter(ranked.iter().map(|&place| &self.node(place).op));
        for kind in kinds.iter().filter(|_| kinds.len() > 1).take(MAX_KINDS) {
            let others = Vec::from_iter(ranked.iter().copied().filter(|&place| self.node(place).op != **kind));
            if !others.is_empty() && is_right(&others) {
                ranked = others;
            }
        }
        ranked
    }
}

impl<'a> DeviceCheck<'a> {
    pub fn new(
        reference: &'a Reference,
        dialect: &'a dyn Dialect,
        start: &Module,
        before: Execution,
        execute: Executor<'a>,
    ) -> Self {
        let (start, rungs) = (reference.covered(start, dialect), reference.ladder());
        DeviceCheck {
            reference,
            dialect,
            execute,
            references_before: References::for_rungs(&rungs),
            deviations_before: vec![OnceCell::new(); rungs.len()],
            rungs,
            limit: WRONG,
            is_new_model: false,
            rankings: ranking_origins(&start, dialect),
            start,
            before,
        }
    }

    pub fn measure(&self, settings: &Settings<'_>, module: &Module) -> Measurement {
        self.on_all_rungs(self.unmeasured(settings, module, References::for_rungs(&self.rungs)))
    }

    /// Like [`DeviceCheck::measure`], but a model that does not load on the devices is not run.
    pub fn measure_if_it_loads(&self, settings: &Settings<'_>, module: &Module) -> Measurement {
        let measurement = self.unmeasured(settings, module, References::for_rungs(&self.rungs));
        if measurement.execution.loads { self.on_all_rungs(measurement) } else { measurement }
    }

    /// Measures a repair of a measured module against what that gave.
    pub fn measure_repair(&self, settings: &Settings<'_>, module: &Module, before: &Measurement) -> Measurement {
        self.on_all_rungs(self.unmeasured(settings, module, before.references.inherited()))
    }

    /// Like [`DeviceCheck::measure_repair`]. `None` if all that was wrong still is, so that no other rung need run.
    pub fn measure_cure(&self, settings: &Settings<'_>, module: &Module, before: &Measurement) -> Option<Measurement> {
        let (after, wrong) = (self.unmeasured(settings, module, before.references.inherited()), before.wrong_rungs());
        let after = self.on(after, &wrong);
        let is_ruined = |measurement: &Measurement, rung: usize| measurement.deviations[rung] > Some(GROSSLY_WRONG);
        let is_better = |&rung: &usize| !after.is_wrong(rung) || (is_ruined(before, rung) && !is_ruined(&after, rung));
        let others = Vec::from_iter((0..self.rungs.len()).filter(|rung| !wrong.contains(rung)));
        wrong.iter().any(is_better).then(|| self.on(after, &others))
    }

    fn unmeasured(&self, settings: &Settings<'_>, module: &Module, references: References) -> Measurement {
        let (execution, module) = ((self.execute)(settings, module), self.reference.covered(module, self.dialect));
        let is_quantized = |&(id, node): &Place| is_quantized_op(self.dialect, &module[id], &module[id][node]);
        let limit = if execution.inexact.iter().any(is_quantized) { WRONG_IF_QUANTIZED } else { self.limit };
        Measurement {
            module,
            execution,
            deviations: vec![None; self.rungs.len()],
            limit,
            references,
            suspects: vec![OnceCell::new(); self.rungs.len()],
            peaks: vec![OnceCell::new(); self.rungs.len()],
            culprits: RefCell::default(),
        }
    }

    fn on_all_rungs(&self, measurement: Measurement) -> Measurement {
        self.on(measurement, &Vec::from_iter(0..self.rungs.len()))
    }

    fn on(&self, mut measurement: Measurement, rungs: &[usize]) -> Measurement {
        Stage::Simulating.begin();
        let deviations = match measurement.execution.inexact.is_empty() {
            true => vec![Some(0.0); rungs.len()],
            false => self.simulation_of(&measurement).deviations(rungs),
        };
        tracing::debug!(ops = measurement.execution.inexact.len(), ?rungs, ?deviations, "simulated");
        rungs.iter().zip(deviations).for_each(|(&rung, deviation)| measurement.deviations[rung] = deviation);
        measurement
    }

    /// The measurement once these float16 ops are computed as they declare.
    pub fn with_exact(&self, mut measurement: Measurement, ops: &[Place]) -> Measurement {
        let ops = BTreeSet::from_iter(ops);
        measurement.execution.inexact.retain(|place| !ops.contains(place));
        measurement.execution.arithmetic.retain(|place, _| !ops.contains(place));
        measurement.suspects.fill(OnceCell::new());
        measurement.culprits.take();
        self.on_all_rungs(measurement)
    }

    pub fn simulation_of<'s>(&'s self, measurement: &'s Measurement) -> Simulation<'s> {
        self.simulate(&measurement.module, &measurement.execution).with_references(&measurement.references)
    }

    fn simulate<'s>(&'s self, module: &'s Module, execution: &'s Execution) -> Simulation<'s> {
        let Reference { usual, explicit_state, .. } = self.reference;
        Simulation::new(
            usual,
            &self.rungs,
            (module, self.dialect),
            &execution.arithmetic,
            explicit_state.as_ref(),
            &self.rankings,
        )
    }

    /// Whether the original is right on this rung and the measured model is not, although one on the device could be.
    pub fn has_regressed(&self, after: &Measurement, rung: usize) -> bool {
        self.is_worse(after, rung) && !self.is_out_of_reach(rung)
    }

    /// Whether the rung has inputs of rare size, that nothing suggests, and on which the outputs themselves are past
    /// the end of float16. Any linear layer has such rungs, so they would keep every one off the device.
    fn is_out_of_reach(&self, rung: usize) -> bool {
        let Rung { is_expected, scale, .. } = self.rungs[rung];
        !is_expected && scale > COMMON_SCALE && (self.is_new_model || self.original().output_peak(rung) > FLOAT16_MAX)
    }

    fn original(&self) -> Simulation<'_> {
        self.simulate(&self.start, &self.before).with_references(&self.references_before)
    }

    /// Whether the original is right on this rung and the measured model is not.
    pub fn is_worse(&self, after: &Measurement, rung: usize) -> bool {
        if !self.before.loads {
            // It could only run on the CPU. That is no reason to give up the device for inputs that it may never get.
            return self.rungs[rung].is_expected && after.deviations[rung] > Some(GROSSLY_WRONG);
        }
        let measure = |rungs: &[usize]| match self.before.inexact.is_empty() {
            true => vec![Some(0.0); rungs.len()],
            false => self.original().finite_deviations(rungs),
        };
        // The other rungs are asked about next, and can share the compiled model.
        let wrong = after.wrong_rungs();
        let Some(position) = wrong.iter().position(|&other| other == rung) else { return false };
        let before = on_rungs(&self.deviations_before, &wrong, measure).nth(position).copied().flatten();
        before.is_some_and(|before| before <= after.limit && after.deviations[rung] > Some(2.0 * before))
    }

    /// Whether the measured model loads although the original does not.
    pub fn has_come_to_load(&self, after: &Measurement) -> bool {
        after.execution.loads && !self.before.loads
    }

    /// Rules out what made the model worse than the original on some rung. Returns whether anything did.
    pub fn constrain(&self, after: &Measurement, journal: &Journal, constraints: &mut Constraints) -> bool {
        let regressed = Vec::from_iter((0..self.rungs.len()).filter(|&rung| self.has_regressed(after, rung)));
        let (Some(&first), false) = (regressed.first(), journal.applied.is_empty()) else { return false };
        let was_on_device = |origin: &Origin| self.before.loads && self.before.inexact_origins.contains(origin);
        let is_changed = |&place: &Place| {
            let location = &after.node(place).location;
            location.rewrite().is_some() || !location.origins().iter().all(was_on_device)
        };
        let changed = Vec::from_iter(after.execution.inexact.iter().copied().filter(is_changed));
        // If the last constraints have changed nothing, the same ops would be found again.
        let is_stuck = std::mem::replace(&mut constraints.deviations, after.deviations.clone()) == after.deviations
            && after.deviations[first].is_some_and(f64::is_finite);
        let mut ends = vec![first, regressed[regressed.len() - 1]];
        ends.dedup();
        let culprits = if is_stuck { Vec::new() } else { self.culprits_on_each(after, &ends, &changed).concat() };
        let origins =
            BTreeSet::from_iter(culprits.iter().flat_map(|&place| after.node(place).location.origins()).cloned());
        constraints.attempts += 1;
        let dropped = self.dropped(after, first, culprits.first().copied(), journal);
        if !is_stuck
            && !constraints
                .dropped
                .iter()
                .any(|other| (&other.name, &other.location) == (&dropped.name, &dropped.location))
        {
            constraints.dropped.push(dropped);
        }
        if constraints.attempts <= MAX_ATTEMPTS && !origins.is_subset(&constraints.kept) {
            constraints.hazardous.extend(origins.iter().filter(|origin| !was_on_device(origin)).cloned());
            constraints.kept.extend(origins);
            return true;
        }
        // What the runtime refused stays as it is, and so the partitions do too.
        let nodes = self.start.graphs().flat_map(|(_, graph)| graph.nodes());
        let on_cpu = nodes.flat_map(|(_, node)| node.location.origins()).filter(|origin| !was_on_device(origin));
        let on_cpu = BTreeSet::from_iter(on_cpu.cloned());
        constraints.keeps_everything = on_cpu.is_subset(&constraints.kept);
        constraints.kept.extend(on_cpu);
        true
    }

    /// Few of the candidates with which, computed exactly, the model is right on the rung. The worst come first.
    pub fn culprits(&self, after: &Measurement, rung: usize, candidates: &[Place]) -> Vec<Place> {
        self.culprits_on_each(after, &[rung], candidates).concat()
    }

    /// The same for several rungs. The ops at fault on one are mostly so on the others too, which one run shows.
    pub fn culprits_on_each(&self, after: &Measurement, rungs: &[usize], candidates: &[Place]) -> Vec<Vec<Place>> {
        let (simulation, mut culprits) = (self.simulation_of(after), Vec::new());
        let on_rung = |&rung: &usize| {
            let is_right = || simulation.deviation_with(rung, &culprits).is_none_or(|it| it <= after.limit);
            if culprits.is_empty() || !is_right() {
                let search = || after.search(&simulation, rung, candidates);
                culprits =
                    after.culprits.borrow_mut().entry((rung, candidates.to_vec())).or_insert_with(search).clone();
            }
            culprits.clone()
        };
        rungs.iter().map(on_rung).collect()
    }

    /// The rewrite to name is the one that made the culprit, or else one next to it, which took it along to the device.
    fn dropped(&self, after: &Measurement, rung: usize, culprit: Option<Place>, journal: &Journal) -> Dropped {
        let near = culprit.into_iter().flat_map(|(id, node)| {
            let graph = &after.module[id];
            let readers = graph[node].outputs.iter().flat_map(|&value| graph.users(value));
            let neighbours = readers.chain(graph[node].reads().filter_map(|value| graph.producer(value)));
            [node].into_iter().chain(neighbours).map(move |node| &graph[node].location)
        });
        let made = near.filter_map(|location| Some((location.rewrite()?.clone(), location.clone()))).next();
        let last = &journal.applied[journal.applied.len() - 1];
        let (name, location) = made.unwrap_or_else(|| (last.key.name.clone(), last.location.clone()));
        let start = culprit.map_or(String::new(), |place| format!(", starting at {}", after.node(place).location));
        let (how, inputs) = (crate::hazard::outcome(after.deviations[rung].unwrap_or(0.0)), &self.rungs[rung].inputs);
        let contrast = if self.before.loads { ", where the original is right" } else { "" };
        let reason = format!("on the device the outputs would be {how} on {inputs}{start}{contrast}");
        Dropped { name, location, reason }
    }
}
