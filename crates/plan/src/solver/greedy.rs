use std::collections::BTreeMap;
use std::ops::Range;

use super::prices::Prices;
use super::problem::{Devices, Problem, Solution};

/// The baseline, in the manner of TensorFlow Lite's TAC: each decision takes its cheapest choice, neighbours on one device
/// form a cluster, and each cluster in turn moves whole to the device that is cheapest given those before it.
pub fn greedy(problem: &Problem) -> Option<Solution> {
    let prices = problem.is_well_formed().then(|| Prices::of(problem))?;
    problem.solution(pick(problem, &prices)?, prices.floor)
}

pub(super) fn pick(problem: &Problem, prices: &Prices) -> Option<Vec<Option<usize>>> {
    let choices = cheapest_choices(prices)?;
    let devices = problem.devices_of(&choices)?;
    let mut reads = vec![Vec::new(); choices.len()];
    for (index, link) in problem.links.iter().enumerate() {
        link.consumers.iter().for_each(|&decision| reads[decision].push(index));
    }
    let mut picker = Picker { problem, prices, reads, choices, devices: devices.clone(), held: BTreeMap::new() };
    let mut start = 0;
    for cluster in devices.chunk_by(|a, b| a == b) {
        picker.place(start..start + cluster.len());
        start += cluster.len();
    }
    Some(picker.choices)
}

fn cheapest_choices(prices: &Prices) -> Option<Vec<Option<usize>>> {
    let mut is_covered = vec![false; prices.offers.len()];
    let mut choices = vec![None; prices.offers.len()];
    for (decision, offers) in prices.offers.iter().enumerate() {
        if !is_covered[decision] {
            let free = offers.iter().enumerate().filter(|(_, offer)| !offer.covers.iter().any(|&s| is_covered[s]));
            let (index, offer) = free.min_by(|a, b| a.1.excess.total_cmp(&b.1.excess))?;
            offer.covers.iter().for_each(|&covered| is_covered[covered] = true);
            choices[decision] = Some(index);
        }
    }
    Some(choices)
}

struct Picker<'a> {
    problem: &'a Problem,
    prices: &'a Prices,
    /// The links that each decision consumes.
    reads: Vec<Vec<usize>>,
    choices: Vec<Option<usize>>,
    devices: Vec<usize>,
    /// By link, the devices that hold it, once a placed cluster has read it.
    held: BTreeMap<usize, Devices>,
}

/// A cluster on one device.
struct Placement {
    device: usize,
    cost: f64,
    choices: Vec<Option<usize>>,
    held: BTreeMap<usize, Devices>,
}

impl Picker<'_> {
    fn place(&mut self, cluster: Range<usize>) {
        let can_move = self.is_self_contained(&cluster);
        let devices =
            (0..self.problem.launch.len()).filter(|&device| can_move || device == self.devices[cluster.start]);
        let placements = devices.filter_map(|device| self.placement(&cluster, device));
        if let Some(best) = placements.min_by(|a, b| a.cost.total_cmp(&b.cost)) {
            self.choices[cluster.clone()].copy_from_slice(&best.choices);
            self.devices[cluster].fill(best.device);
            self.held.extend(best.held);
        }
    }

    /// No choice covers decisions across the cluster's ends.
    fn is_self_contained(&self, cluster: &Range<usize>) -> bool {
        let chosen =
            || cluster.clone().filter_map(|decision| Some(&self.prices.offers[decision][self.choices[decision]?]));
        chosen().flat_map(|offer| &offer.covers).all(|decision| cluster.contains(decision))
            && chosen().map(|offer| offer.covers.len() + 1).sum::<usize>() == cluster.len()
    }

    fn placement(&self, cluster: &Range<usize>, device: usize) -> Option<Placement> {
        let Problem { links, host, .. } = self.problem;
        let mut cost = self.problem.launch_cost(self.devices[..cluster.start].last().copied(), device);
        let (mut choices, mut held) = (vec![None; cluster.len()], BTreeMap::new());
        for (decision, choice) in cluster.clone().zip(&mut choices) {
            if let Some(current) = self.choices[decision] {
                let offers = &self.prices.offers[decision];
                let twins = (0..offers.len()).filter(|&i| offers[i].device == device);
                let twins = twins.filter(|&i| offers[i].covers == offers[current].covers);
                let twin = twins.min_by(|&a, &b| offers[a].excess.total_cmp(&offers[b].excess))?;
                cost += offers[twin].excess;
                *choice = Some(twin);
            }
            for &link in &self.reads[decision] {
                let home = |decision| if cluster.contains(&decision) { device } else { self.devices[decision] };
                let before = self.held.get(&link).copied().unwrap_or(1 << links[link].producer.map_or(*host, home));
                cost += links[link].bring(held.entry(link).or_insert(before), 1 << device, *host);
            }
        }
        Some(Placement { device, cost, choices, held })
    }
}
