//! States a graph as a problem for the solver. The targets are its first devices, and the CPU is the last.

use inseam_targets::Verdict;

use crate::outline::{Op, Outline, Variant};
use crate::solver::{Choice, Link, Problem, Site};
use crate::{Device, Objective, Planner};

/// Dearer than any real model, so that the solver counts these before it counts time.
const CPU_OP_PENALTY: f64 = 1e7;
const FAULT_PENALTY: f64 = 1e12;

fn devices(planner: &Planner<'_>) -> impl Iterator<Item = (usize, Device)> + use<> {
    (0..planner.targets.len()).map(Some).chain([None]).enumerate()
}

fn can_run(op: &Op, device: Device) -> bool {
    let accepts = |device: Device| device.is_none_or(|target| op.verdicts[target].is_good());
    // A pin that cannot be met is left for the caller to find and report.
    accepts(device) && op.pin.filter(|&pin| accepts(pin)).is_none_or(|pin| pin == device)
}

fn cost(planner: &Planner<'_>, op: &Op, device: Device) -> f64 {
    let is_counted = planner.objective == Objective::Placement && device.is_none();
    let is_fault = op.is_unloadable || op.pin.is_some_and(|pin| pin != device);
    op.cost_on(device) + f64::from(is_counted) * CPU_OP_PENALTY + f64::from(is_fault) * FAULT_PENALTY
}

/// The choice of devices alone.
pub(crate) fn of_variant(planner: &Planner<'_>, variant: &Variant<'_>) -> Problem {
    let site = |op: &&Op| {
        let possible = devices(planner).filter(|&(_, device)| can_run(op, device));
        Site {
            choices: possible
                .map(|(index, device)| Choice { device: index, cost: cost(planner, op, device), covers: Vec::new() })
                .collect(),
        }
    };
    let travels = |producer: Option<usize>| {
        producer.is_none_or(|producer| !variant.ops[producer].verdicts.contains(&Verdict::Absorbed))
    };
    let links = variant.flows.iter().filter(|flow| travels(flow.producer)).map(|flow| Link {
        producer: flow.producer,
        consumers: flow.readers.to_vec(),
        to_host: flow.is_output,
        crossing: [&flow.tensor.crossings[..], &[0.0]].concat(),
    });
    Problem {
        sites: variant.ops.iter().map(site).collect(),
        links: links.collect(),
        launch: planner.targets.iter().map(|target| target.launch_cost()).chain([0.0]).collect(),
        host: planner.targets.len(),
    }
}

/// The choice of alternatives and devices. Also gives, for each choice of each site, the alternative that it is.
///
/// `price` gives the cost of an alternative's ops with its ends on a device, if they can be there.
fn with_alternatives(
    planner: &Planner<'_>,
    outline: &Outline,
    price: impl Fn(&[Op], Device) -> Option<f64>,
) -> (Problem, Vec<Vec<Option<usize>>>) {
    let mut problem = of_variant(planner, &outline.variant(&[]));
    let mut meanings: Vec<Vec<Option<usize>>> =
        problem.sites.iter().map(|site| vec![None; site.choices.len()]).collect();
    for (index, alternative) in outline.alternatives.iter().enumerate() {
        let (&first, rest) = alternative.replaces.split_first().expect("an alternative replaces something");
        for (device, cost) in
            devices(planner).filter_map(|(number, device)| Some((number, price(&alternative.ops, device)?)))
        {
            problem.sites[first].choices.push(Choice { device, cost, covers: rest.to_vec() });
            meanings[first].push(Some(index));
        }
    }
    (problem, meanings)
}

/// The alternatives in the best plan that keeps each of them on one device.
pub(crate) fn proposal(planner: &Planner<'_>, outline: &Outline) -> Vec<usize> {
    let whole = |ops: &[Op], device| ops.iter().map(|op| can_run(op, device).then(|| cost(planner, op, device))).sum();
    let (problem, meanings) = with_alternatives(planner, outline, whole);
    let choices = crate::solver::solve(&problem).map_or_else(Vec::new, |solution| solution.choices);
    choices.into_iter().zip(meanings).filter_map(|(choice, meanings)| meanings[choice?]).collect()
}

/// No choice of these alternatives, op order and placement takes less time. Launches are free in it, and so are
/// crossings within an alternative.
pub(crate) fn lower_bound(planner: &Planner<'_>, outline: &Outline) -> f64 {
    let planner = Planner { objective: Objective::Latency, ..*planner };
    let cheapest = |op: &Op| {
        devices(&planner)
            .filter(|&(_, device)| can_run(op, device))
            .map(|(_, device)| op.cost_on(device))
            .fold(f64::INFINITY, f64::min)
    };
    let (mut problem, _) = with_alternatives(&planner, outline, |ops, _| Some(ops.iter().map(cheapest).sum()));
    problem.launch.fill(0.0);
    for choice in problem.sites.iter_mut().flat_map(|site| &mut site.choices) {
        choice.cost %= FAULT_PENALTY;
    }
    crate::solver::solve(&problem).map_or(0.0, |solution| solution.lower_bound)
}
