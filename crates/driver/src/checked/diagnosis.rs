//! Says where a model is wrong in its devices' arithmetic.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use inseam_ops::{has_steps, lower_for_ops};
use inseam_rewrite::decisive_nodes;
use inseam_verify::{Place, Suspect};

use super::device::DeviceCheck;
use super::measurement::{Aim, Measurement};
use crate::changes::DeviceVerification;
use crate::hazard::{Hazard, Remedy, outcome};

impl DeviceCheck<'_> {
    /// The hazards on inputs that the model is expected to get, and a note on the other inputs on which it is wrong.
    pub fn diagnose(&self, measurement: &Measurement, is_fitted: bool) -> (Vec<Hazard>, Option<String>) {
        let (expected, others): (Vec<_>, Vec<_>) =
            measurement.wrong_rungs().into_iter().partition(|&rung| self.rungs[rung].is_expected);
        let mut seen = BTreeSet::new();
        let gives_steps = |place: Place| {
            let mut results =
                measurement.node(place).outputs.iter().map(|&value| &measurement.module[place.0][value].ty);
            results.any(|ty| ty.element.is_quantized())
        };
        let has_steps = LazyCell::new(|| has_steps(self.dialect, &measurement.module));
        let decisive = LazyCell::new(|| decisive_nodes(self.dialect, &measurement.module));
        let culprits = self.culprits_on_each(measurement, &expected, &measurement.execution.inexact, Aim::Report);
        let starts = expected.iter().zip(culprits).flat_map(|(&rung, culprits)| {
            self.starts(measurement, rung, &culprits).into_iter().map(move |start| (rung, start))
        });
        let hazards = starts.filter(|(_, start)| seen.insert(start.place)).map(|(rung, start)| {
            let node = &measurement.module[start.place.0][start.place.1];
            let remedy = match is_fitted {
                _ if measurement.execution.arithmetic[&start.place].rounds_halves_away => Remedy::WiderIntegers,
                _ if gives_steps(start.place) || (start.deviation == 0.0 && *has_steps) => Remedy::FloatModel,
                true if *has_steps && decisive.contains(&start.place) => Remedy::RepairInFloats,
                true => Remedy::ByHand,
                false => Remedy::Fit,
            };
            Hazard::new(node, &start, &self.rungs[rung].inputs, measurement.deviations[rung].unwrap_or(0.0), remedy)
        });
        let hazards = Vec::from_iter(hazards);
        let note = others.first().filter(|_| hazards.is_empty()).map(|&first| {
            let inputs = Vec::from_iter(others.iter().map(|&rung| self.rungs[rung].inputs.replacen("inputs ", "", 1)));
            let how = outcome(measurement.deviations[first].unwrap_or(0.0));
            format!(
                "in the device's arithmetic the outputs are {how} on inputs {}. If your application passes such \
                 inputs, say so with --range or --inputs",
                inputs.join(", ")
            )
        });
        (hazards, note)
    }

    /// `None` if no op runs in other arithmetic than the CPU's.
    pub fn summary(&self, measurement: &Measurement) -> Option<DeviceVerification> {
        let measured = || (0..self.rungs.len()).filter_map(|rung| Some((rung, measurement.deviations[rung]?)));
        let right = || measured().filter(|&(rung, _)| !measurement.is_wrong(rung));
        (measurement.execution.loads && !measurement.execution.inexact.is_empty()).then(|| DeviceVerification {
            calls: measured().count(),
            right_calls: right().count(),
            largest_deviation: right().map(|(_, deviation)| deviation).fold(0.0, f64::max),
        })
    }

    /// The ops at which the error on a rung starts: those that it takes, and that read from no other such op.
    fn starts(&self, measurement: &Measurement, rung: usize, culprits: &[Place]) -> Vec<Suspect> {
        let suspects = measurement.suspects(&self.simulation_of(measurement), &[rung]);
        let (culprits, first) = (BTreeSet::from_iter(culprits.iter().copied()), culprits.first().copied());
        let by_place = BTreeMap::from_iter(suspects.iter().map(|suspect| (suspect.place, suspect)));
        let follows_another = |(id, node): Place| {
            let graph = &measurement.module[id];
            let mut producers = graph[node].reads().filter_map(|value| Some((id, graph.producer(value)?)));
            producers.any(|producer| culprits.contains(&producer) && by_place.contains_key(&producer))
        };
        let starts =
            suspects.iter().filter(|suspect| culprits.contains(&suspect.place) && !follows_another(suspect.place));
        let starts = Vec::from_iter(starts.cloned());
        if !starts.is_empty() {
            return starts;
        }
        // Where small errors grow from op to op, none is far off by itself.
        let computes = |&(id, node): &Place| {
            let meaning = lower_for_ops(self.dialect, &measurement.module[id], measurement.node((id, node)));
            meaning.is_some_and(|it| it.program.instrs().iter().any(|instr| !instr.op.is_movement()))
        };
        let mut inexact = measurement.execution.inexact.iter().copied();
        let place = first.or_else(|| inexact.clone().find(computes)).or_else(|| inexact.next());
        Vec::from_iter(place.map(|place| Suspect {
            place,
            deviation: 0.0,
            result_peak: 0.0,
            operand_peaks: Vec::new(),
        }))
    }
}
