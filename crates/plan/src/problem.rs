//! States a graph as a problem for the solver. The targets are its first devices, and the CPU is the last.

use crate::cost_graph::{CostGraph, Op};
use crate::solver::{self, Choice, Decision, Link, Problem};
use crate::variant::Variant;
use crate::{Device, Objective, Placer, Planner};

/// The solver adds up single numbers. These weights make it compare faults, then CPU ops, then time, as a score does:
/// each exceeds all that can be gained on what comes after it.
#[derive(Clone, Copy)]
struct Weights {
    cpu_op: f64,
    fault: f64,
}

impl Weights {
    const TIME_ONLY: Weights = Weights { cpu_op: 0.0, fault: 0.0 };

    fn new<'a>(planner: &Planner<'_>, variant: &Variant<'a>, others: impl IntoIterator<Item = &'a Op>) -> Weights {
        let launch = planner.targets.iter().map(|target| target.launch_cost()).fold(0.0, f64::max);
        let dearest = |op: &Op| op.device_costs.iter().copied().fold(op.host_cost, f64::max) + launch;
        let (count, compute) = variant
            .ops
            .iter()
            .copied()
            .chain(others)
            .fold((0.0, 0.0), |(count, sum), op| (count + 1.0, sum + dearest(op)));
        let transfers: f64 = variant.flows.iter().flat_map(|flow| &flow.tensor.crossings).sum();
        let any_time = 1.0 + compute + 2.0 * transfers;
        let cpu_op = if planner.objective == Objective::Placement { any_time } else { 0.0 };
        Weights { cpu_op, fault: any_time + count * cpu_op }
    }

    fn cost(self, op: &Op, device: Device) -> f64 {
        let is_fault = op.is_unloadable || op.pin.is_some_and(|pin| pin != device);
        op.cost_on(device) + f64::from(device.is_none()) * self.cpu_op + f64::from(is_fault) * self.fault
    }
}

fn devices(planner: &Planner<'_>) -> impl Iterator<Item = (usize, Device)> + use<> {
    (0..planner.targets.len()).map(Some).chain([None]).enumerate()
}

fn can_run(op: &Op, device: Device) -> bool {
    let accepts = |device: Device| device.is_none_or(|target| op.verdicts[target].is_good());
    // A pin that cannot be met is left for the caller to find and report.
    accepts(device) && op.pin.filter(|&pin| accepts(pin)).is_none_or(|pin| pin == device)
}

/// The choice of devices alone.
pub(crate) fn of_variant(planner: &Planner<'_>, variant: &Variant<'_>) -> Problem {
    weighted(planner, variant, Weights::new(planner, variant, []))
}

fn weighted(planner: &Planner<'_>, variant: &Variant<'_>, weights: Weights) -> Problem {
    let decision = |op: &&Op| {
        let possible = devices(planner).filter(|&(_, device)| can_run(op, device));
        Decision {
            choices: possible
                .map(|(index, device)| Choice { device: index, cost: weights.cost(op, device), covers: Vec::new() })
                .collect(),
        }
    };
    let links = variant.flows.iter().filter(|flow| variant.travels(flow)).map(|flow| Link {
        producer: flow.producer(),
        consumers: variant.readers(flow).collect(),
        to_host: flow.is_output,
        crossing: [&flow.tensor.crossings[..], &[0.0]].concat(),
    });
    Problem {
        decisions: variant.ops.iter().map(decision).collect(),
        links: links.collect(),
        launch: planner.targets.iter().map(|target| target.launch_cost()).chain([0.0]).collect(),
        host: planner.targets.len(),
    }
}

/// The choice of alternatives and devices. Also gives, for each choice of each decision, the alternative that it is.
///
/// `price` gives the cost of an alternative's ops with its ends on a device, if they can be there.
fn with_alternatives(
    planner: &Planner<'_>,
    cost_graph: &CostGraph,
    weights: Weights,
    price: impl Fn(&[Op], Device) -> Option<f64>,
) -> (Problem, Vec<Vec<Option<usize>>>) {
    let mut problem = weighted(planner, &cost_graph.variant(&[]), weights);
    let mut meanings: Vec<Vec<Option<usize>>> =
        problem.decisions.iter().map(|decision| vec![None; decision.choices.len()]).collect();
    for (index, alternative) in cost_graph.alternatives.iter().enumerate() {
        let (&first, rest) = alternative.replaces.split_first().expect("an alternative replaces something");
        for (device, cost) in
            devices(planner).filter_map(|(number, device)| Some((number, price(&alternative.ops, device)?)))
        {
            problem.decisions[first].choices.push(Choice { device, cost, covers: rest.to_vec() });
            meanings[first].push(Some(index));
        }
    }
    (problem, meanings)
}

/// The alternatives in the best plan that keeps each of them on one device.
pub(crate) fn proposal(planner: &Planner<'_>, cost_graph: &CostGraph) -> Vec<usize> {
    let offered = cost_graph.alternatives.iter().flat_map(|alternative| &alternative.ops);
    let weights = Weights::new(planner, &cost_graph.variant(&[]), offered);
    let whole = |ops: &[Op], device| ops.iter().map(|op| can_run(op, device).then(|| weights.cost(op, device))).sum();
    let (problem, meanings) = with_alternatives(planner, cost_graph, weights, whole);
    let solve = if let Placer::Runtime = planner.placer { solver::propose } else { solver::solve };
    let choices = solve(&problem).map_or_else(Vec::new, |solution| solution.choices);
    choices.into_iter().zip(meanings).filter_map(|(choice, meanings)| meanings[choice?]).collect()
}

/// No choice of these alternatives, op order and placement takes less time. Launches are free in it, and so are
/// crossings within an alternative.
pub(crate) fn lower_bound(planner: &Planner<'_>, cost_graph: &CostGraph) -> f64 {
    let cheapest = |op: &Op| {
        devices(planner)
            .filter(|&(_, device)| can_run(op, device))
            .map(|(_, device)| op.cost_on(device))
            .fold(f64::INFINITY, f64::min)
    };
    let (mut problem, _) =
        with_alternatives(planner, cost_graph, Weights::TIME_ONLY, |ops, _| Some(ops.iter().map(cheapest).sum()));
    problem.launch.fill(0.0);
    solver::solve(&problem).map_or(0.0, |solution| solution.lower_bound)
}
