//! Measures where float16 spoils a model, has those ops repaired, and keeps the repairs that are seen to help.

use std::collections::BTreeSet;

use inseam_eval::FLOAT16_MAX;
use inseam_ir::{Graph, Module, NodeId};
use inseam_ops::{Dialect, Instr, has_steps, lower_for_ops};
use inseam_rewrite::{Rewriter, repair};
use inseam_verify::{Peaks, Place, Suspect};

use super::device::{COMMON_SCALE, DeviceCheck};
use super::measurement::Measurement;
use super::narrowing::reads_matrix;

/// A transformer's greatest activation can be dozens of times greater on real text than on seeded tokens.
const HEADROOM: f64 = 128.0;

/// Brings the ops that repairs have added into a form that the devices take.
pub(super) type Settle<'s> = &'s dyn Fn(&mut Rewriter<'_>, &mut Module);

struct Candidate<'a> {
    rewriter: Rewriter<'a>,
    module: Module,
    measurement: Measurement,
}

impl DeviceCheck<'_> {
    /// Returns the measurement of the module as it is left. Its rungs may be pending if the attempt is doomed.
    pub fn repair(&self, rewriter: &mut Rewriter<'_>, module: &mut Module, settle: Settle<'_>) -> Measurement {
        let (mut measurement, journal) = (self.to_measure(rewriter, module), &rewriter.journal);
        // Rungs and repairs take many calls, and the comparison's first is one. A model with steps often fails it.
        if journal.shows_rounding() {
            let has_steps = has_steps(self.dialect, &self.start);
            if !has_steps {
                measurement = self.completed_if_it_loads(measurement);
            }
            if (has_steps || !measurement.wrong_rungs().is_empty()) && self.fails_as_declared(&measurement, journal) {
                return measurement;
            }
        }
        let measurement = self.completed_if_it_loads(measurement);
        let mut best = Candidate { rewriter: rewriter.clone(), module: module.clone(), measurement };
        // The very same errors as in an earlier attempt come from the same arithmetic, unless all are 0 or infinite.
        let deviations = best.measurement.deviations.clone();
        if *self.past_repair.borrow() != deviations {
            match self.best_cure(&best, settle) {
                Some(cure) => best = cure,
                None if deviations.iter().flatten().any(|it| it.is_normal()) => {
                    *self.past_repair.borrow_mut() = deviations
                }
                None => {}
            }
        }
        // Norms come first, since a layer that is scaled down makes their squares look safe.
        for with_room in [Self::with_room_in_norms, Self::with_room_in_layers] {
            if let Some(roomier) = with_room(self, &best, settle)
                && self.faults(&roomier.measurement) <= self.faults(&best.measurement)
            {
                best = roomier;
            }
        }
        (*rewriter, *module) = (best.rewriter, best.module);
        rewriter.end_stage("repair", module);
        best.measurement
    }

    /// `None` unless some repair leaves fewer faults.
    fn best_cure<'r>(&self, start: &Candidate<'r>, settle: Settle<'_>) -> Option<Candidate<'r>> {
        // Stable forms hold at every scale, so they come first.
        let (stable, mut goals) = (self.stabilized(start, settle), start.measurement.wrong_rungs());
        goals.retain(|&rung| stable.as_ref().is_none_or(|stable| stable.measurement.is_wrong(rung)));
        goals.retain(|&rung| self.matters(&start.measurement, rung));
        goals.sort_by(|&a, &b| self.rungs[a].scale.total_cmp(&self.rungs[b].scale));
        let (unscaled, mut candidates) = (&stable.as_ref().unwrap_or(start).measurement, Vec::new());
        // One power of two may not serve both ends of the ladder, and the largest inputs are the least likely.
        while let Some(&largest) = goals.last() {
            let Some(scaled) = self.rescaled(start, &goals, settle) else { break };
            let cure = self.with_stable_forms(scaled, &start.measurement, settle);
            let is_done = match cure.as_ref().map(|cure| &cure.measurement) {
                Some(cure) if self.faults(cure).0 == [0; 4] => true,
                Some(cure) if cure.cures(unscaled) => false,
                // Factors that suit all goals and help none would do no better on fewer.
                _ => !repair::strain_any_factor(&start.rewriter, &start.module, &self.served_peaks(start, &goals)),
            };
            candidates.extend(cure);
            goals.retain(|&rung| !is_done && self.rungs[rung].scale < self.rungs[largest].scale);
        }
        let helps = |candidate: &Candidate<'_>| self.faults(&candidate.measurement) < self.faults(&start.measurement);
        stable.into_iter().chain(candidates).filter(helps).min_by_key(|candidate| self.faults(&candidate.measurement))
    }

    /// Scales down the results of layers that real text could drive past the end of the range.
    fn with_room_in_layers<'r>(&self, start: &Candidate<'r>, settle: Settle<'_>) -> Option<Candidate<'r>> {
        let (layers, peaks) = self.short_of_room(start, is_layer, HEADROOM)?;
        let rescale = |rewriter: &mut _, module: &mut _| repair::rescale(rewriter, module, &layers, &peaks);
        self.repaired(start, &self.all_rungs(), settle, rescale)
    }

    /// Gives stable forms to the norms whose squares real text could drive past the end of the range.
    fn with_room_in_norms<'r>(&self, start: &Candidate<'r>, settle: Settle<'_>) -> Option<Candidate<'r>> {
        let (squares, _) = self.short_of_room(start, repair::is_square, HEADROOM * HEADROOM)?;
        self.repaired(start, &self.all_rungs(), settle, |rewriter, module| {
            repair::stabilize(rewriter, module, &squares)
        })
    }

    /// The float16 ops of a kind whose results would overflow if they were `factor` times greater, and all peaks times
    /// that. `None` unless there are some, and the model has inputs with no scale to vary, such as tokens.
    fn short_of_room(
        &self,
        start: &Candidate<'_>,
        is_of_kind: fn(&dyn Dialect, &Graph, NodeId) -> bool,
        factor: f64,
    ) -> Option<(Vec<Place>, Peaks)> {
        let (before, dialect) = (&start.measurement, start.rewriter.settings.dialect);
        let usual = Vec::from_iter((0..self.rungs.len()).filter(|&rung| self.rungs[rung].scale == 1.0));
        let has_tokens = usual.len() == self.rungs.len() || self.rungs.iter().any(|rung| rung.is_for_indices);
        // On a model that is ruined anyway, no measurement would tell whether the room does harm.
        (before.execution.loads && has_tokens && !usual.iter().all(|&rung| before.is_ruined(rung))).then_some(())?;
        let is_float = |&(id, node): &Place| {
            before.node((id, node)).outputs.iter().all(|&value| before.module[id][value].ty.dtype().is_float())
        };
        let mut ops = before.execution.inexact.clone();
        ops.retain(|place| is_float(place) && before.execution.arithmetic[place].float16);
        ops.retain(|&(id, node)| is_of_kind(dialect, &before.module[id], node));
        (!ops.is_empty()).then_some(())?;
        let mut peaks = before.peaks(&self.simulation_of(before), &usual);
        peaks.values_mut().flatten().for_each(|peak| *peak *= factor);
        ops.retain(|&place| {
            let results = before.node(place).outputs.iter().filter_map(|&value| peaks.get(&(place.0, value)));
            results.flatten().any(|&peak| peak > FLOAT16_MAX)
        });
        (!ops.is_empty()).then_some((ops, peaks))
    }

    /// `start` after a repair, in a form that the devices take, and measured on some rungs. `None` if nothing changes.
    fn repaired<'r>(
        &self,
        start: &Candidate<'r>,
        rungs: &[usize],
        settle: Settle<'_>,
        repair: impl FnOnce(&mut Rewriter<'r>, &mut Module) -> bool,
    ) -> Option<Candidate<'r>> {
        let (mut rewriter, mut module) = (start.rewriter.clone(), start.module.clone());
        repair(&mut rewriter, &mut module).then_some(())?;
        settle(&mut rewriter, &mut module);
        let measurement = self.measure_repair(&rewriter.settings, &module, &start.measurement, rungs);
        Some(Candidate { rewriter, module, measurement })
    }

    /// Whether being wrong on the rung is worth more than a stable form.
    fn matters(&self, measurement: &Measurement, rung: usize) -> bool {
        self.rungs[rung].is_expected || self.rungs[rung].scale <= COMMON_SCALE || self.has_regressed(measurement, rung)
    }

    /// What is wrong with a model, the gravest first. Inputs that it may never get are not worth an op on the CPU.
    fn faults(&self, measurement: &Measurement) -> ([usize; 4], usize, usize) {
        let wrong = measurement.wrong_rungs();
        let count = |test: &dyn Fn(usize) -> bool| wrong.iter().filter(|&&rung| test(rung)).count();
        let (expected, regressed) =
            (count(&|rung| self.rungs[rung].is_expected), count(&|rung| self.has_regressed(measurement, rung)));
        let ruined = count(&|rung| self.rungs[rung].is_expected && measurement.is_ruined(rung));
        (
            [usize::from(!measurement.execution.loads), regressed, expected, ruined],
            measurement.execution.cpu_ops,
            wrong.len(),
        )
    }

    /// Gives stable forms to the ops that go wrong. `None` if there are none, or if they cure nothing.
    fn stabilized<'r>(&self, start: &Candidate<'r>, settle: Settle<'_>) -> Option<Candidate<'r>> {
        let before = &start.measurement;
        let rungs = Some(before.wrong_rungs()).filter(|rungs| !rungs.is_empty())?;
        let ops = repair::stabilizable(&start.rewriter, &start.module, &before.execution.inexact);
        (!ops.is_empty()).then_some(())?;
        let suspects = places(self.simulation_of(before).suspects_among(&rungs, &ops).concat());
        let stable =
            self.repaired(start, &rungs, settle, |rewriter, module| repair::stabilize(rewriter, module, &suspects))?;
        stable.measurement.cures(before).then(|| self.on_every_rung(stable))
    }

    /// Scales what leaves the range on the `goals`, and is measured on those alone.
    fn rescaled<'r>(&self, start: &Candidate<'r>, goals: &[usize], settle: Settle<'_>) -> Option<Candidate<'r>> {
        let before = &start.measurement;
        let simulation = self.simulation_of(before);
        let peaks = before.peaks(&simulation, goals);
        let ops = repair::rescalable(&start.rewriter, &start.module, &before.execution.inexact, &peaks);
        (!ops.is_empty()).then_some(())?;
        let suspects = Some(places(simulation.suspects_among(goals, &ops).concat())).filter(|it| !it.is_empty())?;
        drop(simulation);
        let peaks = self.served_peaks(start, goals);
        self.repaired(start, goals, settle, |rewriter, module| repair::rescale(rewriter, module, &suspects, &peaks))
    }

    /// Those on the goals, and on the rungs that are right and must stay so.
    fn served_peaks(&self, Candidate { measurement, .. }: &Candidate<'_>, goals: &[usize]) -> Peaks {
        let served = (0..self.rungs.len()).filter(|rung| goals.contains(rung) || !measurement.is_wrong(*rung));
        measurement.peaks(&self.simulation_of(measurement), &Vec::from_iter(served))
    }

    /// A rescaled model, with stable forms for what is still wrong if those help. `None` if no goal is cured.
    fn with_stable_forms<'r>(
        &self,
        scaled: Candidate<'r>,
        before: &Measurement,
        settle: Settle<'_>,
    ) -> Option<Candidate<'r>> {
        if !scaled.measurement.cures(before) {
            // Stable forms have been tried on the same arithmetic.
            return (!scaled.measurement.repeats(before)).then(|| self.stabilized(&scaled, settle))?;
        }
        let scaled = self.on_every_rung(scaled);
        let stable = self.stabilized(&scaled, settle);
        Some(
            stable
                .filter(|stable| self.faults(&stable.measurement) < self.faults(&scaled.measurement))
                .unwrap_or(scaled),
        )
    }

    fn on_every_rung<'r>(&self, candidate: Candidate<'r>) -> Candidate<'r> {
        Candidate { measurement: self.completed(candidate.measurement), ..candidate }
    }
}

/// Whether the op multiplies by a matrix or reads a table. One that adds a matrix may hold a mask, which is large by design.
fn is_layer(dialect: &dyn Dialect, graph: &Graph, node: NodeId) -> bool {
    let mixes = |instr: &Instr| !instr.op.is_elementwise() && !instr.op.is_movement();
    reads_matrix(graph, node)
        && lower_for_ops(dialect, graph, &graph[node]).is_none_or(|it| it.program.instrs().iter().any(mixes))
}

fn places(suspects: Vec<Suspect>) -> Vec<Place> {
    Vec::from_iter(BTreeSet::from_iter(suspects.into_iter().map(|suspect| suspect.place)))
}
