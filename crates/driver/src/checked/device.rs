//! Holds a model to the original in the arithmetic of the devices that its ops are placed on.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;

use inseam_eval::FLOAT16_MAX;
use inseam_ir::{Exactness, Module, Origin};
use inseam_ops::{Dialect, is_quantized_op};
use inseam_plan::Execution;
use inseam_rewrite::{Dropped, Journal, Rewriter, Settings};
use inseam_verify::{Place, References, Rung, Simulation, WRONG, ranking_origins};

use super::constraints::Constraints;
use super::measurement::{Aim, Measurement, on_rungs};
use super::reference::Reference;
use crate::Stage;

/// Inputs up to this size are common, so weights are rescaled for them even if the original is wrong there too.
pub(super) const COMMON_SCALE: f64 = 255.0;
/// After this many attempts that went wrong on the device, the ops that were on the CPU are no longer rewritten.
const MAX_ATTEMPTS: usize = 6;
/// What a model may be off by if quantized ops run in other arithmetic: each of them moves some values by a step.
const WRONG_IF_QUANTIZED: f64 = 0.05;

/// Where a module's ops run, and in what arithmetic.
pub(crate) type Executor<'a> = &'a dyn Fn(&Settings<'_>, &Module) -> Execution;

pub(super) struct DeviceCheck<'a> {
    reference: &'a Reference,
    pub dialect: &'a dyn Dialect,
    execute: Executor<'a>,
    pub rungs: Vec<Rung>,
    /// A greater deviation is a wrong result, unless quantized ops are affected.
    pub limit: f64,
    /// No application relies on what the original does on the device, so it sets no standard on rare inputs.
    pub is_new_model: bool,
    /// The model before any rewrite, and how it runs.
    pub start: Module,
    before: Execution,
    rankings: BTreeSet<Origin>,
    references_before: References,
    /// For each rung, once it is needed.
    deviations_before: Vec<OnceCell<Option<f64>>>,
    /// What the last attempt gave as it is declared. It has passed the comparison, so the next must give the same.
    earlier: RefCell<Option<References>>,
    /// The deviations of the last model that no repair helped.
    pub past_repair: RefCell<Vec<Option<f64>>>,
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
            earlier: RefCell::default(),
            past_repair: RefCell::default(),
            rungs,
            limit: WRONG,
            is_new_model: false,
            rankings: ranking_origins(&start, dialect),
            start,
            before,
        }
    }

    pub fn measure(&self, settings: &Settings<'_>, module: &Module) -> Measurement {
        self.completed(self.unmeasured(settings, module, References::for_rungs(&self.rungs)))
    }

    /// A measurement of an attempt, on which no rung has run yet.
    pub fn to_measure(&self, rewriter: &Rewriter<'_>, module: &Module) -> Measurement {
        let mut measurement = self.unmeasured(&rewriter.settings, module, References::for_rungs(&self.rungs));
        if let Some(references) = &*self.earlier.borrow()
            && self.declares_the_original(&measurement, &rewriter.journal)
        {
            measurement.references = references.inherited();
        }
        measurement
    }

    /// Whether the model's references are those of any other such attempt, up to the rounding of floats. A device that
    /// leaves dynamic-range activations unrounded does so in the reference too.
    fn declares_the_original(&self, Measurement { module, execution, .. }: &Measurement, journal: &Journal) -> bool {
        let has_quantized_weights = |&(id, node): &Place| {
            module[id][node]
                .reads()
                .any(|value| module[id].is_constant(value) && module[id][value].ty.element.is_quantized())
        };
        self.reference.usual().cuts().is_empty()
            && journal.applied.iter().all(|record| !record.rounds_steps && record.exactness <= Exactness::Rounding)
            && !execution.arithmetic.iter().any(|(place, own)| own.dequantizes_weights && has_quantized_weights(place))
    }

    /// Whether the measured model already fails the comparison's first call, so that its attempt will be discarded.
    pub fn fails_as_declared(&self, measurement: &Measurement, journal: &Journal) -> bool {
        let calls = self.reference.first_call_for(journal);
        !self.reference.compare(&calls, &measurement.module, self.dialect).is_same()
    }

    /// Measures a repair of a measured module on some rungs, against what that gave.
    pub fn measure_repair(
        &self,
        settings: &Settings<'_>,
        module: &Module,
        before: &Measurement,
        rungs: &[usize],
    ) -> Measurement {
        self.on(self.unmeasured(settings, module, before.references.inherited()), rungs)
    }

    pub fn all_rungs(&self) -> Vec<usize> {
        Vec::from_iter(0..self.rungs.len())
    }

    fn unmeasured(&self, settings: &Settings<'_>, module: &Module, references: References) -> Measurement {
        let (execution, module) = ((self.execute)(settings, module), self.reference.covered(module, self.dialect));
        let is_quantized = |&(id, node): &Place| is_quantized_op(self.dialect, &module[id], &module[id][node]);
        let limit = if execution.inexact.iter().any(is_quantized) { WRONG_IF_QUANTIZED } else { self.limit };
        Measurement::new(module, execution, limit, references, self.rungs.len())
    }

    /// Runs the rungs that are pending.
    pub fn completed(&self, measurement: Measurement) -> Measurement {
        let pending = measurement.pending.clone();
        if pending.is_empty() { measurement } else { self.on(measurement, &pending) }
    }

    pub fn completed_if_it_loads(&self, measurement: Measurement) -> Measurement {
        if measurement.execution.loads { self.completed(measurement) } else { measurement }
    }

    fn on(&self, mut measurement: Measurement, rungs: &[usize]) -> Measurement {
        Stage::Simulating.begin();
        let deviations = match measurement.execution.inexact.is_empty() {
            true => vec![Some(0.0); rungs.len()],
            false => self.simulation_of(&measurement).deviations(rungs),
        };
        measurement.record(rungs, deviations);
        measurement
    }

    /// The measurement once these float16 ops are computed as they declare.
    pub fn with_exact(&self, mut measurement: Measurement, ops: &[Place]) -> Measurement {
        measurement.make_exact(ops);
        self.completed(measurement)
    }

    pub fn simulation_of<'s>(&'s self, measurement: &'s Measurement) -> Simulation<'s> {
        self.simulate(&measurement.module, &measurement.execution).with_references(&measurement.references)
    }

    fn simulate<'s>(&'s self, module: &'s Module, execution: &'s Execution) -> Simulation<'s> {
        Simulation::new(
            self.reference.usual(),
            &self.rungs,
            (module, self.dialect),
            &execution.arithmetic,
            self.reference.explicit_state.as_ref(),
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
            return self.rungs[rung].is_expected && after.is_ruined(rung);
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
        *self.earlier.borrow_mut() = self.declares_the_original(after, journal).then(|| after.references.clone());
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
        let culprits =
            if is_stuck { Vec::new() } else { self.culprits_on_each(after, &ends, &changed, Aim::Cure).concat() };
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

    /// [`Measurement::culprits`] for several rungs. The ops at fault on one are mostly so on the others too, which one run shows.
    pub fn culprits_on_each(
        &self,
        after: &Measurement,
        rungs: &[usize],
        candidates: &[Place],
        aim: Aim,
    ) -> Vec<Vec<Place>> {
        let (simulation, mut culprits) = (self.simulation_of(after), Vec::new());
        let on_rung = |&rung: &usize| {
            let is_right = || simulation.deviation_with(rung, &culprits).is_none_or(|it| it <= after.limit);
            if culprits.is_empty() || !is_right() {
                culprits = after.culprits(&simulation, rung, candidates, aim);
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
