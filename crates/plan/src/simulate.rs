//! Where the ops of one variant of a graph run, and what that costs.

use std::collections::BTreeSet;

use inseam_ir::Few;
use inseam_targets::{Step, Taken, Traits, Verdict};

use crate::cost_graph::Op;
use crate::variant::{Flow, Variant};
use crate::{Device, Objective, Placer, Planner, problem, solver};

/// Where an op runs: a target and one of its partitions, or the CPU.
pub(crate) type Assignment = Option<(usize, u32)>;

/// Compared field by field. Lower is better.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub(crate) struct Score {
    /// Ops that keep the model from loading or that a device gets wrong.
    pub faults: usize,
    /// Zero unless placement is the objective.
    pub cpu_ops: usize,
    pub microseconds: f64,
}

impl Score {
    /// A gain within the rounding of a sum is none.
    pub fn beats(self, other: Score) -> bool {
        Score { microseconds: self.microseconds * (1.0 + 1e-9), ..self } < other
    }
}

impl std::iter::Sum for Score {
    fn sum<I: Iterator<Item = Score>>(scores: I) -> Score {
        scores.fold(Score::default(), |a, b| Score {
            faults: a.faults + b.faults,
            cpu_ops: a.cpu_ops + b.cpu_ops,
            microseconds: a.microseconds + b.microseconds,
        })
    }
}

impl Flow<'_> {
    /// In whose memory the tensor is made.
    fn home(&self, variant: &Variant<'_>, assignments: &[Assignment]) -> Device {
        let (producer, (target, _)) = self.producer().and_then(|producer| Some((producer, assignments[producer]?)))?;
        (!variant.ops[producer].traits[target].has_host_results).then_some(target)
    }

    /// In whose memory each reader wants it.
    fn destinations(&self, variant: &Variant<'_>, assignments: &[Assignment]) -> impl Iterator<Item = Device> {
        variant.readers(self).map(move |reader| {
            assignments[reader]
                .map(|(target, _)| target)
                .filter(|&target| !variant.is_read_on_host(self, reader, target))
        })
    }

    /// The time of leaving its device once and entering each other one once. `None` if it stays where it is.
    pub(crate) fn transfer(&self, variant: &Variant<'_>, assignments: &[Assignment]) -> Option<f64> {
        let (home, mut ends) = (self.home(variant, assignments), Few::<Device>::new());
        for to in self.destinations(variant, assignments).chain(self.is_output.then_some(None)) {
            if to != home && !ends.contains(&to) {
                ends.push(to);
            }
        }
        (!ends.is_empty() && variant.travels(self))
            .then(|| ends.iter().chain([&home]).flatten().map(|&to| self.tensor.crossings[to]).sum())
    }

    pub(crate) fn is_copied(&self, variant: &Variant<'_>, assignments: &[Assignment]) -> bool {
        let mut places = self
            .producer()
            .map(|_| self.home(variant, assignments))
            .into_iter()
            .chain(self.destinations(variant, assignments));
        places.next().is_some_and(|first| places.any(|place| place != first))
    }
}

impl Planner<'_> {
    pub(crate) fn assign(&self, variant: &Variant<'_>) -> Vec<Assignment> {
        match self.placer {
            Placer::Runtime => self.assign_by_policy(variant),
            Placer::Planner(_) => self.assign_by_cost(variant),
        }
    }

    fn assign_by_policy(&self, variant: &Variant<'_>) -> Vec<Assignment> {
        let step = |op: &&Op| Step {
            taken: Taken::No,
            producers: Few::new(),
            has_effects: op.has_effects,
            traits: Traits::default(),
        };
        let mut steps: Vec<Step> = variant.ops.iter().map(step).collect();
        for flow in &variant.flows {
            if let Some(producer) = flow.producer() {
                variant.readers(flow).for_each(|reader| steps[reader].producers.push(producer));
            }
        }
        let mut assignments = vec![None; steps.len()];
        for (index, target) in self.targets.iter().enumerate() {
            for ((step, op), assignment) in steps.iter_mut().zip(&variant.ops).zip(&assignments) {
                step.taken = if Option::is_some(assignment) { Taken::No } else { op.verdicts[index].taken() };
                step.traits = op.traits[index];
            }
            for (assignment, partition) in assignments.iter_mut().zip(target.partition(&steps)) {
                *assignment = assignment.or(partition.map(|partition| (index, partition)));
            }
        }
        assignments
    }

    /// Each run of ops on one device is a partition.
    fn assign_by_cost(&self, variant: &Variant<'_>) -> Vec<Assignment> {
        let devices =
            solver::solve(&problem::of_variant(self, variant)).map_or_else(Vec::new, |solution| solution.devices);
        let mut runs = 0;
        let assignment = |position: usize| {
            let device = devices.get(position).copied().filter(|&device| device < self.targets.len())?;
            runs += u32::from(position > 0 && devices[position - 1] != device);
            Some((device, runs))
        };
        (0..variant.ops.len()).map(assignment).collect()
    }

    /// The ops in partitions that compute only from constants, on targets that fail on those.
    pub(crate) fn unfed_ops(&self, variant: &Variant<'_>, assignments: &[Assignment]) -> Vec<usize> {
        let is_strict = |target: usize| self.targets[target].fails_without_input();
        if !(0..self.targets.len()).any(is_strict) {
            return Vec::new();
        }
        let mut fed = BTreeSet::new();
        for flow in &variant.flows {
            let is_from_outside = |reader: usize| match (flow.producer(), assignments[reader]) {
                (Some(producer), own) => assignments[producer] != own,
                (None, own) => own.is_some_and(|(target, _)| variant.ops[reader].traits[target].reads_input),
            };
            fed.extend(
                variant.readers(flow).filter(|&reader| is_from_outside(reader)).map(|reader| assignments[reader]),
            );
        }
        let is_unfed = |own: Assignment| own.is_some_and(|(target, _)| is_strict(target)) && !fed.contains(&own);
        (0..assignments.len()).filter(|&position| is_unfed(assignments[position])).collect()
    }

    pub(crate) fn score(&self, variant: &Variant<'_>, assignments: &[Assignment]) -> Score {
        let device = |position: usize| -> Device { assignments[position].map(|(target, _)| target) };
        let mut score = Score {
            microseconds: self.launches(assignments),
            faults: self.unfed_ops(variant, assignments).len(),
            ..Score::default()
        };
        for (position, op) in variant.ops.iter().enumerate() {
            let is_wrong = device(position)
                .is_some_and(|target| matches!(op.verdicts[target], Verdict::Miscomputed(_) | Verdict::Fatal(_)));
            score.faults += usize::from(is_wrong || op.is_unloadable);
            score.cpu_ops += usize::from(self.objective == Objective::Placement && device(position).is_none());
            score.microseconds += op.cost_on(device(position));
        }
        score.microseconds += variant.flows.iter().filter_map(|flow| flow.transfer(variant, assignments)).sum::<f64>();
        score
    }

    /// The time that it takes to start each partition.
    pub(crate) fn launches(&self, assignments: &[Assignment]) -> f64 {
        let mut partitions = Vec::from_iter(assignments.iter().flatten().copied());
        partitions.dedup();
        partitions.sort_unstable();
        partitions.dedup();
        partitions.iter().map(|&(target, _)| self.targets[target].launch_cost()).sum()
    }
}
