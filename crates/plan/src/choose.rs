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
    // The next few trials are scored at the same time, as long as none is taken and so outdates the others.
    let most_at_once = if cost_graph.ops.len() < MIN_PARALLEL_OPS { 1 } else { 4 * rayon::current_num_threads() };
    for _ in 0..MAX_PASSES {
        let (mut changed, mut next, mut in_vain) = (false, 0, 0);
        loop {
            let is_hopeless = |switch: &Switch| {
                // The ops that no device takes are a floor to those on the CPU.
                let leaves_more = objective == Objective::Placement
                    && best.faults == 0
                    && switch.lost > 0
                    && selection.refused + switch.lost > best.cpu_ops as isize;
                leaves_more || selection.is_only_dearer(switch)
            };
            let at_once = (in_vain / 2).clamp(1, most_at_once);
            let switches = (next..cost_graph.alternatives.len()).map(|index| selection.switch(index));
            let switches = Vec::from_iter(switches.filter(|switch| !is_hopeless(switch)).take(at_once.min(trials)));
            if switches.is_empty() {
                break;
            }
            let scores = Vec::from_par_iter(switches.par_iter().map(|switch| score(&selection.after(switch))));
            for (switch, found) in switches.iter().zip(scores) {
                (next, trials, in_vain) = (switch.index + 1, trials - 1, in_vain + 1);
                if found.beats(best) || (!switch.is_on && !best.beats(found)) {
                    (best, selection, changed) = (found, Selection::of(cost_graph, selection.after(switch)), true);
                    in_vain = 0;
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

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use inseam_ir::{DType, GraphId, Module};
    use inseam_onnx::Onnx;
    use inseam_rewrite::{Rewriter, Settings, alternatives, infer_shapes};
    use inseam_rules::RuleSet;

    use super::*;
    use crate::net::{Net, target};

    /// Ops that NNAPI takes, some that it takes once they are rewritten, and one that it never does.
    const OPS: [&str; 9] = ["Add", "Mul", "Tanh", "HardSwish", "Softplus", "Reciprocal", "Cos", "Atan", "Asin"];

    /// Rivals for one op. Only their costs matter, so they need not be right.
    const RULES: &str = "format 1 dialect onnx
        alternative exact long '' match Asin(x) into Sin(Tanh(Sin(x)))
        alternative exact short '' match Asin(x) into Sin(x)";

    fn random_net(seed: u64) -> Net {
        let (mut net, mut rng) = (Net::new(17), fastrand::Rng::with_seed(seed));
        let mut values = vec![net.input(DType::F32, &[8, 1 << rng.usize(2..18)])];
        for _ in 0..8 {
            let (op, operands) =
                (OPS[rng.usize(..OPS.len())], [values[values.len() - 1], values[rng.usize(..values.len())]]);
            values.push(net.op(op, &operands[..if matches!(op, "Add" | "Mul") { 2 } else { 1 }]));
        }
        net.graph.set_outputs(values.split_off(8));
        infer_shapes(net.dialect, &mut net.graph, false).unwrap();
        net
    }

    #[test]
    fn no_switch_that_is_passed_over_would_gain() {
        let (mut rules, targets, mut passed_over) = (RuleSet::default(), [target("ort-nnapi", "")], 0);
        rules.add_file("rivals", RULES, Onnx::at(17)).unwrap();
        for (seed, objective) in (0..12).zip([Objective::Placement, Objective::Latency].into_iter().cycle()) {
            let (net, planner) = (random_net(seed), Planner::new(&targets, objective));
            let (rewriter, module) =
                (Rewriter::new(Settings::new(net.dialect, &rules)), Module::new(net.graph.clone()));
            let patches = alternatives(&rewriter, &module, GraphId::MAIN, &targets[0]);
            let cost_graph = CostGraph::new(&planner, &rewriter.settings, &net.graph, false, patches);
            let trials = AtomicUsize::new(0);
            let score = |chosen: &[usize]| {
                trials.fetch_add(1, Relaxed);
                let variant = cost_graph.variant(chosen);
                planner.score(&variant, &planner.assign(&variant))
            };
            // The longest alternatives leave most to gain.
            let mut by_length = Vec::from_iter(0..cost_graph.alternatives.len());
            by_length.sort_by_key(|&index| cost_graph.alternatives[index].ops.len());
            let start = by_length.into_iter().fold(Vec::new(), |chosen, index| {
                let selection = Selection::of(&cost_graph, chosen);
                selection.after(&selection.switch(index))
            });
            let found = improve(&cost_graph, objective, (score(&start), start), score);
            let selection = Selection::of(&cost_graph, found.1.clone());
            for index in 0..cost_graph.alternatives.len() {
                assert!(
                    !score(&selection.after(&selection.switch(index))).beats(found.0),
                    "seed {seed}, switch {index}"
                );
            }
            trials.store(0, Relaxed);
            assert_eq!(improve(&cost_graph, objective, found.clone(), score), found);
            passed_over += cost_graph.alternatives.len() - trials.into_inner();
        }
        assert!(passed_over > 12, "{passed_over}");
    }
}
