//! Chooses among the alternatives of one graph.

use std::collections::BTreeSet;

use inseam_targets::Verdict;
use rayon::prelude::*;

use crate::cost_graph::{Alternative, CostGraph};
use crate::simulate::Score;
use crate::{Objective, Placer, Planner, problem};

/// Bounds the ops that are simulated in all, so that huge graphs take near-linear time.
const SIMULATION_BUDGET: usize = 5_000_000;
const MAX_PASSES: usize = 4;
/// A smaller graph is scored before another thread would wake.
const MIN_PARALLEL_OPS: usize = 512;

impl Planner<'_> {
    /// Alternatives that do not overlap and that together beat the graph as it is. Empty if there are none.
    pub(crate) fn choose(&self, cost_graph: &CostGraph) -> Vec<usize> {
        if cost_graph.alternatives.is_empty() {
            return Vec::new();
        }
        let score = |chosen: &[usize]| {
            let variant = cost_graph.variant(chosen);
            self.score(&variant, &self.assign(&variant))
        };
        let proposals = [Vec::new(), problem::proposal(self, cost_graph), most_legalizing(cost_graph)];
        let scored = proposals.map(|chosen| (score(&chosen), chosen));
        let best =
            |best: (Score, Vec<usize>), other: (Score, Vec<usize>)| if other.0.beats(best.0) { other } else { best };
        let [unchanged, solved, legalized] = scored;
        match self.placer {
            Placer::Planner(_) => best(best(unchanged, solved), legalized).1,
            // A policy such as "the largest partition alone" is beyond the solver, so its neighbours are tried too.
            Placer::Runtime => best(unchanged, improve(cost_graph, self.objective, best(solved, legalized), score)).1,
        }
    }
}

/// Takes the alternatives that legalize most, as long as they do not overlap.
fn most_legalizing(cost_graph: &CostGraph) -> Vec<usize> {
    let mut order: Vec<usize> =
        (0..cost_graph.alternatives.len()).filter(|&index| cost_graph.alternatives[index].legalized > 0).collect();
    order.sort_by_key(|&index| {
        (std::cmp::Reverse(cost_graph.alternatives[index].legalized), cost_graph.alternatives[index].ops.len())
    });
    let mut taken = vec![false; cost_graph.ops.len()];
    order.retain(|&index| {
        let replaces = &cost_graph.alternatives[index].replaces;
        let is_free = replaces.iter().all(|&position| !taken[position]);
        replaces.iter().for_each(|&position| taken[position] |= is_free);
        is_free
    });
    order
}

/// Switches single alternatives on and off while that lowers the score. One that gains nothing is switched off.
fn improve(
    cost_graph: &CostGraph,
    objective: Objective,
    (mut best, chosen): (Score, Vec<usize>),
    score: impl Fn(&[usize]) -> Score + Sync,
) -> (Score, Vec<usize>) {
    let (mut selection, mut trials) =
        (Selection::of(cost_graph, chosen), SIMULATION_BUDGET / cost_graph.ops.len().max(1));
    // Most trials gain nothing, so the next few are scored at the same time.
    let at_once = if cost_graph.ops.len() < MIN_PARALLEL_OPS { 1 } else { 2 * rayon::current_num_threads() };
    for _ in 0..MAX_PASSES {
        let (mut changed, mut next) = (false, 0);
        loop {
            let is_hopeless = |switch: &Switch| {
                // The ops that no device takes are a floor to those on the CPU.
                let leaves_more = objective == Objective::Placement
                    && best.faults == 0
                    && switch.lost > 0
                    && selection.refused + switch.lost > best.cpu_ops as isize;
                leaves_more || selection.is_only_dearer(switch)
            };
            let switches = (next..cost_graph.alternatives.len()).map(|index| selection.switch(index));
            let switches = Vec::from_iter(switches.filter(|switch| !is_hopeless(switch)).take(at_once.min(trials)));
            if switches.is_empty() {
                break;
            }
            let scores = Vec::from_par_iter(switches.par_iter().map(|switch| score(&selection.after(switch))));
            for (switch, found) in switches.iter().zip(scores) {
                (next, trials) = (switch.index + 1, trials - 1);
                if found.beats(best) || (!switch.is_on && !best.beats(found)) {
                    (best, selection, changed) = (found, Selection::of(cost_graph, selection.after(switch)), true);
                    break;
                }
            }
        }
        if !changed {
            break;
        }
    }
    (best, selection.chosen)
}

/// Alternatives that do not overlap.
struct Selection<'a> {
    cost_graph: &'a CostGraph,
    chosen: Vec<usize>,
    /// For each op, the one that replaces it.
    owners: Vec<Option<usize>>,
    /// How many ops are left that no device takes.
    refused: isize,
}

impl<'a> Selection<'a> {
    fn of(cost_graph: &'a CostGraph, chosen: Vec<usize>) -> Selection<'a> {
        let mut owners = vec![None; cost_graph.ops.len()];
        let mut refused = cost_graph.ops.iter().filter(|op| !op.is_accepted()).count() as isize;
        for &index in &chosen {
            cost_graph.alternatives[index].replaces.iter().for_each(|&position| owners[position] = Some(index));
            refused -= cost_graph.alternatives[index].legalized;
        }
        Selection { cost_graph, chosen, owners, refused }
    }

    fn switch(&self, index: usize) -> Switch {
        let replaces = self.cost_graph.alternatives[index].replaces.iter();
        let displaced = BTreeSet::from_iter(replaces.filter_map(|&position| self.owners[position]));
        let (is_on, legalized) =
            (!displaced.contains(&index), |&index: &usize| self.cost_graph.alternatives[index].legalized);
        let lost = displaced.iter().map(legalized).sum::<isize>() - if is_on { legalized(&index) } else { 0 };
        Switch { index, is_on, displaced, lost }
    }

    /// Whether it puts no fewer ops in the very place of some that all targets take, and at no less cost anywhere.
    fn is_only_dearer(&self, switch: &Switch) -> bool {
        let (Some(&only), 1, true) = (switch.displaced.first(), switch.displaced.len(), switch.is_on) else {
            return false;
        };
        let [old, new] = [only, switch.index].map(|index| &self.cost_graph.alternatives[index]);
        let cost = |of: &Alternative, device| of.ops.iter().map(|op| op.cost_on(device)).sum::<f64>();
        let targets = 0..self.cost_graph.ops[old.replaces[0]].verdicts.len();
        old.replaces == new.replaces
            && old.ops.len() <= new.ops.len()
            && old.ops.iter().flat_map(|op| &op.verdicts).all(Verdict::is_good)
            && targets.map(Some).chain([None]).all(|device| cost(old, device) <= cost(new, device))
    }

    fn after(&self, switch: &Switch) -> Vec<usize> {
        let kept = self.chosen.iter().copied().filter(|other| !switch.displaced.contains(other));
        kept.chain(switch.is_on.then_some(switch.index)).collect()
    }
}

/// Turns one alternative on or off.
struct Switch {
    index: usize,
    is_on: bool,
    /// The chosen ones that overlap it.
    displaced: BTreeSet<usize>,
    /// How many more ops it leaves that no device takes.
    lost: isize,
}
