//! Dynamic programming from the first decision to the last. A state holds all that a partial plan's future depends on.

use inseam_ir::Few;

use super::frontier::{Frontier, Holdings};
use super::prices::Prices;
use super::problem::{Problem, members};

/// Each state is tested for dominance against this many of the cheapest.
const LEADERS: usize = 8;
/// Width that one decision leaves unused passes to later ones, up to this many times the average.
const BURST: usize = 8;

pub(super) struct Search<'a> {
    pub problem: &'a Problem,
    pub prices: &'a Prices,
    pub frontier: &'a Frontier<'a>,
    /// How many states are kept after a decision, on average.
    pub width: usize,
}

/// What becomes of the dearest states when there are too many.
#[derive(Clone, Copy)]
pub(super) enum Overflow {
    /// A beam search: the result is a plan, perhaps not the best.
    Drop,
    /// They become one state with the advantages of all: the result is no plan, but no plan is cheaper.
    Merge,
}

pub(super) struct Outcome {
    pub choices: Vec<Option<usize>>,
    /// Without the tensors that have no slot.
    pub cost: f64,
    /// There were never too many states.
    pub is_exact: bool,
}

/// The later decisions that a partial plan has already paid for.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Prepaid {
    /// The decision and index of each choice that has decisions left to cover.
    open: Few<(usize, usize)>,
    /// After a merge: any decision before this one may have been covered.
    unsure_before: usize,
}

#[derive(Clone)]
struct State {
    prepaid: Prepaid,
    device: Option<usize>,
    holdings: Holdings,
    cost: f64,
    step: Step,
}

/// The choice at one decision, and the position of the state before it among its own decision's.
#[derive(Clone, Copy)]
struct Step {
    parent: usize,
    choice: Option<usize>,
}

impl Search<'_> {
    pub fn run(&self, overflow: Overflow) -> Option<Outcome> {
        let (holdings, step) = (self.frontier.empty(), Step { parent: 0, choice: None });
        let mut states = vec![State { prepaid: Prepaid::default(), device: None, holdings, cost: 0.0, step }];
        let mut tenants = self.frontier.tenants();
        let mut trail: Vec<Vec<Step>> = Vec::new();
        let (mut is_exact, mut room) = (true, 0);
        for decision in 0..self.problem.decisions.len() {
            self.frontier.update_tenants(decision, &mut tenants);
            states = self.undominated(self.successors(decision, &states), &tenants);
            room = (room + self.width).min(BURST * self.width);
            let dearest = states.split_off(room.min(states.len()));
            room -= states.len();
            if !dearest.is_empty() {
                is_exact = false;
                if let Overflow::Merge = overflow {
                    states.extend(self.merged(dearest));
                }
            }
            trail.push(states.iter().map(|state| state.step).collect());
        }
        let (mut position, best) = states.iter().enumerate().min_by(|a, b| a.1.cost.total_cmp(&b.1.cost))?;
        let mut choices = vec![None; trail.len()];
        for (choice, steps) in choices.iter_mut().zip(&trail).rev() {
            Step { parent: position, choice: *choice } = steps[position];
        }
        Some(Outcome { choices, cost: self.prices.floor + best.cost, is_exact })
    }

    fn covers(&self, (decision, index): (usize, usize)) -> &[usize] {
        &self.prices.offers[decision][index].covers
    }

    fn coverer(&self, state: &State, decision: usize) -> Option<(usize, usize)> {
        state.prepaid.open.iter().copied().find(|&open| self.covers(open).binary_search(&decision).is_ok())
    }

    fn successors(&self, decision: usize, states: &[State]) -> Vec<State> {
        let mut successors = Vec::new();
        for (parent, state) in states.iter().enumerate() {
            let mut take =
                |device, choice| successors.push(self.advance(decision, state, device, Step { parent, choice }));
            if let Some((earlier, index)) = self.coverer(state, decision) {
                take(self.prices.offers[earlier][index].device, None);
                continue;
            }
            for (index, offer) in self.prices.offers[decision].iter().enumerate() {
                if offer.covers.iter().all(|&covered| self.coverer(state, covered).is_none()) {
                    take(offer.device, Some(index));
                }
            }
            if decision < state.prepaid.unsure_before {
                members(self.prices.covered_on[decision]).for_each(|device| take(device, None));
            }
        }
        successors
    }

    fn advance(&self, decision: usize, state: &State, device: usize, step: Step) -> State {
        let mut next = State { device: Some(device), step, ..state.clone() };
        next.cost +=
            self.problem.launch_cost(state.device, device) + self.frontier.run(decision, device, &mut next.holdings);
        if let Some(index) = step.choice {
            let offer = &self.prices.offers[decision][index];
            next.cost += offer.excess;
            next.prepaid.open.extend((!offer.covers.is_empty()).then_some((decision, index)));
        }
        next.prepaid.open.retain(|&mut open| self.covers(open).last() > Some(&decision));
        if next.prepaid.unsure_before <= decision + 1 {
            next.prepaid.unsure_before = 0;
        }
        next
    }

    /// The states that may still lead to the best plan, cheapest first.
    fn undominated(&self, mut states: Vec<State>, tenants: &[usize]) -> Vec<State> {
        fn key(state: &State) -> (&Prepaid, Option<usize>, &Holdings) {
            (&state.prepaid, state.device, &state.holdings)
        }
        states.sort_by(|a, b| key(a).cmp(&key(b)).then(a.cost.total_cmp(&b.cost)));
        states.dedup_by(|a, b| key(a) == key(b));
        states.sort_by(|a, b| a.prepaid.cmp(&b.prepaid).then(a.cost.total_cmp(&b.cost)));
        let mut kept: Vec<State> = Vec::with_capacity(states.len());
        let mut group = 0;
        for state in states {
            if kept.get(group).is_some_and(|leader| leader.prepaid != state.prepaid) {
                group = kept.len();
            }
            if !kept[group..].iter().take(LEADERS).any(|leader| self.dominates(leader, &state, tenants)) {
                kept.push(state);
            }
        }
        kept.sort_by(|a, b| a.cost.total_cmp(&b.cost));
        kept
    }

    /// The leader could pay to be in the other's position, and still be no dearer.
    fn dominates(&self, leader: &State, other: &State, tenants: &[usize]) -> bool {
        let launch = other.device.map_or(0.0, |device| self.problem.launch_cost(leader.device, device));
        self.frontier.can_catch_up(&leader.holdings, &other.holdings, tenants, other.cost - leader.cost - launch)
    }

    /// At most as many states as the width or the devices, whose futures are as good as any of the given ones'.
    fn merged(&self, states: Vec<State>) -> Vec<State> {
        let mut states = merge_alike(states);
        if states.len() <= self.width {
            return states;
        }
        let open = states.iter().flat_map(|state| &state.prepaid.open);
        let ends = open.filter_map(|&open| self.covers(open).last()).map(|last| last + 1);
        let unsure_before = ends.chain(states.iter().map(|state| state.prepaid.unsure_before)).max().unwrap_or(0);
        states.iter_mut().for_each(|state| state.prepaid = Prepaid { open: Few::new(), unsure_before });
        merge_alike(states)
    }
}

/// Merges the states that differ only in their costs and holdings.
fn merge_alike(mut states: Vec<State>) -> Vec<State> {
    states.sort_by(|a, b| (&a.prepaid, a.device).cmp(&(&b.prepaid, b.device)).then(a.cost.total_cmp(&b.cost)));
    states.dedup_by(|dearer, cheapest| {
        let is_alike = (&dearer.prepaid, dearer.device) == (&cheapest.prepaid, cheapest.device);
        if is_alike {
            cheapest.holdings.add(&dearer.holdings);
        }
        is_alike
    });
    states
}
