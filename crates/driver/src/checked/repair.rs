//! Measures where float16 spoils a model, has those ops repaired, and keeps the repairs that are seen to help.

use std::collections::BTreeSet;

use inseam_eval::FLOAT16_MAX;
use inseam_ir::Module;
use inseam_rewrite::{Rewriter, repair};
use inseam_verify::{Place, Suspect};

use super::device::{COMMON_SCALE, DeviceCheck, GROSSLY_WRONG};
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
    /// Returns the measurement of the module as it is left.
    pub fn repair(&self, rewriter: &mut Rewriter<'_>, module: &mut Module, settle: Settle<'_>) -> Measurement {
        let measurement = self.measure_if_it_loads(&rewriter.settings, module);
        let mut best = Candidate { rewriter: rewriter.clone(), module: module.clone(), measurement };
        // Stable forms hold at every scale, so they come first.
        let (stable, mut goals) = (self.stabilized(&best, settle), best.measurement.wrong_rungs());
        goals.retain(|&rung| stable.as_ref().is_none_or(|stable| stable.measurement.is_wrong(rung)));
        goals.retain(|&rung| self.matters(&best.measurement, rung));
        goals.sort_by(|&a, &b| self.rungs[a].scale.total_cmp(&self.rungs[b].scale));
        let mut candidates = Vec::from_iter(stable);
        // One power of two may not serve both ends of the ladder, and the largest inputs are the least likely.
        while !goals.is_empty() {
            let rescaled = self.rescaled(&best, &goals, settle);
            let is_done = rescaled.as_ref().is_none_or(|rescaled| self.faults(&rescaled.measurement).0 == [0; 4]);
            candidates.extend(rescaled);
            goals.pop();
            if is_done {
                break;
            }
        }
        for candidate in candidates {
            if self.faults(&candidate.measurement) < self.faults(&best.measurement) {
                best = candidate;
            }
        }
        if let Some(roomier) = self.with_headroom(&best, settle)
            && self.faults(&roomier.measurement) <= self.faults(&best.measurement)
        {
            best = roomier;
        }
        (*rewriter, *module) = (best.rewriter, best.module);
        rewriter.end_stage("repair", module);
        best.measurement
    }

    /// Scales down what comes near the end of the range, in a model whose inputs have no scale to vary, such as tokens.
    fn with_headroom<'r>(&self, start: &Candidate<'r>, settle: Settle<'_>) -> Option<Candidate<'r>> {
        let before = &start.measurement;
        let is_float = |&(id, node): &Place| {
            before.node((id, node)).outputs.iter().all(|&value| before.module[id][value].ty.dtype().is_float())
        };
        let mut layers = before.execution.inexact.clone();
        layers.retain(|place| is_float(place) && before.execution.arithmetic[place].float16);
        layers.retain(|&(id, node)| reads_matrix(&before.module[id], node));
        (before.execution.loads && !layers.is_empty() && self.rungs.iter().all(|rung| rung.scale == 1.0))
            .then_some(())?;
        let mut peaks = before.peaks(&self.simulation_of(before), &Vec::from_iter(0..self.rungs.len()));
        peaks.values_mut().flatten().for_each(|peak| *peak *= HEADROOM);
        layers.retain(|&place| {
            let results = before.node(place).outputs.iter().filter_map(|&value| peaks.get(&(place.0, value)));
            results.flatten().any(|&peak| peak > FLOAT16_MAX)
        });
        let (mut rewriter, mut module) = (start.rewriter.clone(), start.module.clone());
        repair::rescale(&mut rewriter, &mut module, &layers, &peaks).then_some(())?;
        settle(&mut rewriter, &mut module);
        Some(Candidate { measurement: self.measure_repair(&rewriter.settings, &module, before), rewriter, module })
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
        let ruined = count(&|rung| self.rungs[rung].is_expected && measurement.deviations[rung] > Some(GROSSLY_WRONG));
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
        let (mut rewriter, mut module) = (start.rewriter.clone(), start.module.clone());
        repair::stabilize(&mut rewriter, &mut module, &suspects).then_some(())?;
        settle(&mut rewriter, &mut module);
        Some(Candidate { measurement: self.measure_cure(&rewriter.settings, &module, before)?, rewriter, module })
    }

    /// Scales what leaves the range on the `goals`, and then takes stable forms for what is still wrong.
    fn rescaled<'r>(&self, start: &Candidate<'r>, goals: &[usize], settle: Settle<'_>) -> Option<Candidate<'r>> {
        let (mut rewriter, mut module, before) = (start.rewriter.clone(), start.module.clone(), &start.measurement);
        let served =
            Vec::from_iter((0..self.rungs.len()).filter(|rung| goals.contains(rung) || !before.is_wrong(*rung)));
        let simulation = self.simulation_of(before);
        let (suspects, peaks) = (places(before.suspects(&simulation, goals)), before.peaks(&simulation, &served));
        drop(simulation);
        repair::rescale(&mut rewriter, &mut module, &suspects, &peaks).then_some(())?;
        settle(&mut rewriter, &mut module);
        let scaled =
            Candidate { measurement: self.measure_repair(&rewriter.settings, &module, before), rewriter, module };
        let stable = self.stabilized(&scaled, settle);
        Some(
            stable
                .filter(|stable| self.faults(&stable.measurement) < self.faults(&scaled.measurement))
                .unwrap_or(scaled),
        )
    }
}

fn places(suspects: Vec<Suspect>) -> Vec<Place> {
    Vec::from_iter(BTreeSet::from_iter(suspects.into_iter().map(|suspect| suspect.place)))
}
