//! The live tensors between two decisions, and which devices hold each of them.

use std::collections::BTreeSet;

use inseam_ir::Few;

use super::prices::Prices;
use super::problem::{Devices, Link, Problem, members};

/// For each slot, the devices that hold its tensor, packed into words. A free slot is zero.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Holdings(Few<u64>);

impl Holdings {
    pub fn add(&mut self, other: &Holdings) {
        self.0.iter_mut().zip(&other.0).for_each(|(word, more)| *word |= more);
    }
}

/// The part of a link that depends on the plan.
struct Span {
    link: usize,
    first: usize,
    last: usize,
    /// Where the tensor must go in every plan. That is paid for at once, which tells the search of it early.
    certain: Devices,
    /// The consumers that have more than one possible device, ascending.
    readers: Vec<usize>,
}

/// A decision's part in a link.
struct Touch {
    link: usize,
    slot: usize,
    is_first: bool,
    is_last: bool,
    certain: Devices,
}

/// Gives each tensor a slot while it is live. Tensors for which there is none are taken to move for free.
pub(super) struct Frontier<'a> {
    problem: &'a Problem,
    touches: Vec<Vec<Touch>>,
    slot_count: usize,
}

impl<'a> Frontier<'a> {
    pub fn of(problem: &'a Problem, prices: &Prices, max_slots: usize) -> Frontier<'a> {
        let possible: Vec<Devices> = (0..problem.decisions.len()).map(|decision| prices.devices(decision)).collect();
        let mut spans: Vec<Span> = (0..problem.links.len()).filter_map(|link| span(problem, &possible, link)).collect();
        spans.sort_by_key(|span| span.first);
        let slots = allocate(&spans, max_slots);
        let mut touches: Vec<Vec<Touch>> = problem.decisions.iter().map(|_| Vec::new()).collect();
        for (span, slot) in spans.iter().zip(&slots).filter_map(|(span, slot)| Some((span, (*slot)?))) {
            let Span { link, first, last, certain, .. } = *span;
            for &decision in [&first].into_iter().chain(span.readers.iter().filter(|&&decision| decision != first)) {
                touches[decision].push(Touch {
                    link,
                    slot,
                    is_first: decision == first,
                    is_last: decision == last,
                    certain,
                });
            }
        }
        Frontier { problem, touches, slot_count: slots.iter().flatten().max().map_or(0, |last| last + 1) }
    }

    pub fn empty(&self) -> Holdings {
        Holdings(Few::from_elem(0, self.slot_count.div_ceil(self.slots_per_word())))
    }

    /// The link in each slot before the first decision. [`Frontier::update_tenants`] keeps it up to date.
    pub fn tenants(&self) -> Vec<usize> {
        vec![0; self.slot_count]
    }

    pub fn update_tenants(&self, decision: usize, tenants: &mut [usize]) {
        self.touches[decision].iter().filter(|touch| !touch.is_last).for_each(|touch| tenants[touch.slot] = touch.link);
    }

    /// Runs a decision on a device, and returns the cost of the transfers.
    pub fn run(&self, decision: usize, device: usize, holdings: &mut Holdings) -> f64 {
        let host = self.problem.host;
        let mut cost = 0.0;
        for touch in &self.touches[decision] {
            let link = &self.problem.links[touch.link];
            let mut held = match (touch.is_first, link.producer) {
                (true, Some(_)) => 1 << device,
                (true, None) => 1 << host,
                (false, _) => self.get(holdings, touch.slot),
            };
            cost += link.bring(&mut held, touch.certain | 1 << device, host);
            if !(touch.is_first && touch.is_last) {
                self.set(holdings, touch.slot, if touch.is_last { 0 } else { held });
            }
        }
        cost
    }

    /// Whether `budget` pays for bringing the tensors from where `from` has them to wherever `to` has them.
    pub fn can_catch_up(&self, from: &Holdings, to: &Holdings, tenants: &[usize], mut budget: f64) -> bool {
        let devices = self.problem.launch.len();
        for (index, (have, want)) in from.0.iter().zip(&to.0).enumerate() {
            let mut previous = None;
            for slot in members(want & !have).map(|bit| index * self.slots_per_word() + bit / devices) {
                if previous.replace(slot) != Some(slot) {
                    let link = &self.problem.links[tenants[slot]];
                    budget -= link.bring(&mut self.get(from, slot), self.get(to, slot), self.problem.host);
                }
                if budget < 0.0 {
                    return false;
                }
            }
        }
        budget >= 0.0
    }

    fn slots_per_word(&self) -> usize {
        u64::BITS as usize / self.problem.launch.len()
    }

    /// The word, the first bit, and a mask as wide as a slot.
    fn locate(&self, slot: usize) -> (usize, usize, u64) {
        let (devices, per_word) = (self.problem.launch.len(), self.slots_per_word());
        (slot / per_word, slot % per_word * devices, u64::MAX >> (u64::BITS as usize - devices))
    }

    fn get(&self, holdings: &Holdings, slot: usize) -> Devices {
        let (word, shift, mask) = self.locate(slot);
        holdings.0[word] >> shift & mask
    }

    fn set(&self, holdings: &mut Holdings, slot: usize, held: Devices) {
        let (word, shift, mask) = self.locate(slot);
        holdings.0[word] = holdings.0[word] & !(mask << shift) | held << shift;
    }
}

fn span(problem: &Problem, possible: &[Devices], link: usize) -> Option<Span> {
    let Link { producer, consumers, to_host, .. } = &problem.links[link];
    let (fixed, mut readers): (Vec<usize>, Vec<usize>) =
        consumers.iter().partition(|&&decision| possible[decision].is_power_of_two());
    readers.sort_unstable();
    readers.dedup();
    let certain = fixed.iter().fold(Devices::from(*to_host) << problem.host, |set, &decision| set | possible[decision]);
    let first = producer.or(consumers.iter().min().copied())?;
    Some(Span { link, first, last: readers.last().map_or(first, |&last| last), certain, readers })
}

/// A slot for each span, in order of their first decisions. When all are taken, the span that ends last goes without.
fn allocate(spans: &[Span], max_slots: usize) -> Vec<Option<usize>> {
    let mut slots = vec![None; spans.len()];
    let mut free: BTreeSet<usize> = (0..max_slots).collect();
    let mut live: BTreeSet<(usize, usize)> = BTreeSet::new();
    for (index, span) in spans.iter().enumerate() {
        if span.first == span.last {
            // It begins and ends at one decision, so it never uses the slot.
            slots[index] = Some(0);
            continue;
        }
        while let Some(&(_, ended)) = live.first().filter(|(last, _)| *last <= span.first) {
            live.pop_first();
            free.extend(slots[ended]);
        }
        live.insert((span.last, index));
        slots[index] = free.pop_first().or_else(|| live.pop_last().and_then(|(_, evicted)| slots[evicted].take()));
    }
    slots
}
