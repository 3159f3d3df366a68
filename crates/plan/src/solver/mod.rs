//! Chooses an alternative and a device for each op, so that compute, transfers and launches cost the least.
//!
//! Nothing here knows of graphs or targets: a [`Problem`] is only numbers.

mod frontier;
mod greedy;
mod prices;
mod problem;
mod search;
#[cfg(test)]
mod tests;

pub use greedy::greedy;
pub use problem::{Choice, Decision, Link, Problem, Solution};

use frontier::Frontier;
use prices::Prices;
use search::{Overflow, Search};

/// The states kept over all decisions, which sets the time of a search that does not fit.
const STATE_BUDGET: usize = 1 << 18;
const MIN_WIDTH: usize = 16;
const MAX_WIDTH: usize = 2048;
/// The most live tensors that a state describes. Without a limit, a wide fan-in would take quadratic time.
const MAX_SLOTS: usize = 512;

/// The cheapest plan found, never dearer than [`greedy`]'s.
///
/// `None` if the problem is not [well formed](Problem::is_well_formed) or no plan was found. One is always found if
/// each decision has a choice that covers nothing else.
pub fn solve(problem: &Problem) -> Option<Solution> {
    solve_within(problem, width(problem, STATE_BUDGET), MAX_SLOTS)
}

/// A good plan, for a search that goes on from it. It has no lower bound but zero.
pub(crate) fn propose(problem: &Problem) -> Option<Solution> {
    let prices = problem.is_well_formed().then(|| Prices::of(problem))?;
    let frontier = Frontier::of(problem, &prices, MAX_SLOTS);
    let search = Search { problem, prices: &prices, frontier: &frontier, width: width(problem, STATE_BUDGET / 16) };
    cheapest(&search, search.run(Overflow::Drop).map(|beam| beam.choices), 0.0)
}

fn width(problem: &Problem, states: usize) -> usize {
    (states / problem.decisions.len().max(1)).clamp(MIN_WIDTH, MAX_WIDTH)
}

/// Like [`solve`], with a small share of its effort. That is for many devices, where each state has many successors.
pub fn solve_briefly(problem: &Problem) -> Option<Solution> {
    solve_within(problem, width(problem, STATE_BUDGET / 16), MAX_SLOTS / 8)
}

fn solve_within(problem: &Problem, width: usize, slots: usize) -> Option<Solution> {
    if !problem.is_well_formed() {
        return None;
    }
    let prices = Prices::of(problem);
    let frontier = Frontier::of(problem, &prices, slots);
    let search = Search { problem, prices: &prices, frontier: &frontier, width };
    let beam = search.run(Overflow::Drop);
    let lower_bound = match &beam {
        Some(beam) if beam.is_exact => beam.cost,
        _ => search.run(Overflow::Merge)?.cost,
    };
    cheapest(&search, beam.map(|beam| beam.choices), lower_bound)
}

/// Of what the beam found, and the greedy plan.
fn cheapest(search: &Search<'_>, beam: Option<Vec<Option<usize>>>, lower_bound: f64) -> Option<Solution> {
    let Search { problem, prices, .. } = *search;
    let cheapest = [beam, greedy::pick(problem, prices)]
        .into_iter()
        .filter_map(|choices| problem.solution(choices?, lower_bound))
        .min_by(|a, b| a.cost.total_cmp(&b.cost));
    cheapest.or_else(|| {
        // Both ran into a decision with nothing left to choose. Without tensors, the whole width goes to covering.
        let frontier = Frontier::of(problem, prices, 0);
        let found = Search { frontier: &frontier, width: MAX_WIDTH, ..*search }.run(Overflow::Drop)?;
        problem.solution(found.choices, lower_bound)
    })
}
