//! Chooses which stretches of the main graph to compute in strips, and in how many.
//!
//! Every stretch is priced with every count of strips. For each budget, dynamic programming along the order of the ops
//! then finds the cheapest stretches that keep all ops within it.

use std::collections::HashMap;
use std::rc::Rc;

use inseam_ir::{Graph, NodeId, Patch, ValueId};
use inseam_ops::{Work, working_dtype};
use inseam_rewrite::{Settings, Stretch, StripStep};
use inseam_targets::{OpMemory, Target};

use super::Footprint;
use super::lifetimes::{bytes_of, is_planned, overwritable};

const COUNTS: [usize; 11] = [2, 3, 4, 5, 6, 8, 10, 14, 20, 32, 64];
const MAX_OPS: usize = 48;
/// Budgets fall by this factor, to a thirty-second of the peak.
const BUDGET_STEP: f64 = 0.96;
const BUDGETS: i32 = 85;
/// Bounds the ops of strips that are priced in all.
const MAX_PRICED: usize = 4_000_000;

#[derive(Clone)]
struct Choice {
    stretch: Rc<Stretch>,
    /// The positions of its first op and of the one after its last.
    span: (usize, usize),
    count: usize,
    peak: usize,
    added_bytes: usize,
    added_time: f64,
}

/// Stretches that do not overlap, with estimates for the whole model.
pub(super) struct Tiling {
    choices: Vec<Choice>,
    pub tensors: usize,
    pub total: usize,
    /// As a multiple of the present time.
    pub slowdown: f64,
}

impl Tiling {
    /// The last stretch first.
    pub fn patches(&self, settings: &Settings<'_>, target: &Target, graph: &Graph) -> Option<Vec<Patch>> {
        let patch = |it: &Choice| it.stretch.patch(settings, target, graph, it.span.1 - it.span.0, it.count);
        self.choices.iter().map(patch).collect()
    }
}

#[derive(Clone, Copy, Default)]
struct Price {
    memory: OpMemory,
    /// What the op takes however little it does, and the rest.
    fixed_time: f64,
    time: f64,
    is_in_place: bool,
}

struct Pricer<'a> {
    target: &'a Target,
    graph: &'a Graph,
    order: Vec<NodeId>,
    prices: HashMap<NodeId, Price>,
    /// The bytes that are live before each op, and at the end.
    between: Vec<usize>,
}

/// The best tilings for falling budgets.
pub(super) fn tilings(settings: &Settings<'_>, target: &Target, graph: &Graph, now: &Footprint) -> Vec<Tiling> {
    let pricer = Pricer::new(settings, target, graph);
    let needs = Vec::from_iter(pricer.order.iter().map(|node| now.needs.get(node).copied().unwrap_or(0)));
    let (choices, peak) = (pricer.choices(settings, &needs), needs.iter().copied().max().unwrap_or(0));
    let time =
        pricer.order.iter().map(|node| pricer.prices[node]).map(|it| it.fixed_time + it.time).sum::<f64>().max(1e-9);
    let mut tilings = Vec::<Tiling>::new();
    for budget in (1..=BUDGETS).map(|step| (peak as f64 * BUDGET_STEP.powi(step)) as usize) {
        // The quickest, and the one that weighs shares of time and of memory alike.
        for per_byte in [0.0, time / (budget + now.overhead) as f64] {
            let Some((tensors, choices)) = cheapest(&choices, &needs, budget, per_byte) else { return tilings };
            let total = tensors + now.overhead + choices.iter().map(|it| it.added_bytes).sum::<usize>();
            let slowdown = 1.0 + choices.iter().map(|it| it.added_time).sum::<f64>() / time;
            if !tilings.iter().any(|other| (other.total, other.slowdown) == (total, slowdown)) {
                tilings.push(Tiling { choices, tensors, total, slowdown });
            }
        }
    }
    tilings
}

/// Gives the peak too. `choices` has those that end with each op.
fn cheapest(choices: &[Vec<Choice>], needs: &[usize], budget: usize, per_byte: f64) -> Option<(usize, Vec<Choice>)> {
    let mut best: Vec<(f64, Option<&Choice>)> = vec![(0.0, None)];
    for (position, ending) in choices.iter().enumerate() {
        let as_it_is = (if needs[position] <= budget { best[position].0 } else { f64::INFINITY }, None);
        let cut = ending.iter().filter(|it| it.peak <= budget);
        let cut = cut.map(|it| (best[it.span.0].0 + it.added_time + per_byte * it.added_bytes as f64, Some(it)));
        let least = cut.fold(as_it_is, |least, other| if other.0 < least.0 { other } else { least });
        best.push(least);
    }
    let (mut position, mut peak, mut chosen) = (needs.len(), 0, Vec::new());
    best[position].0.is_finite().then_some(())?;
    while position > 0 {
        let choice = best[position].1;
        peak = peak.max(choice.map_or(needs[position - 1], |it| it.peak));
        position = choice.map_or(position - 1, |it| it.span.0);
        chosen.extend(choice.cloned());
    }
    Some((peak, chosen))
}

impl<'a> Pricer<'a> {
    fn new(settings: &Settings<'_>, target: &'a Target, graph: &'a Graph) -> Pricer<'a> {
        let (order, dialect) = (graph.order(), settings.dialect);
        let price = |&node: &NodeId| {
            let time = target.op_cost(dialect, graph, node, Work::of_node(dialect, graph, node)).device;
            let fixed_time = target.device_cost(&graph[node].op, working_dtype(graph, &graph[node]), Work::default());
            let shares = target.memory().offline_plan || target.memory().compiler.is_some();
            let is_in_place = shares && overwritable(target, graph, node).next().is_some();
            let memory = target.op_memory(dialect, graph, node);
            (node, Price { memory, fixed_time, time: (time - fixed_time).max(0.0), is_in_place })
        };
        let positions: HashMap<NodeId, usize> = order.iter().copied().zip(0..).collect();
        let mut changes = vec![0isize; order.len() + 2];
        for (value, _) in graph.values().filter(|&(value, _)| is_planned(target, graph, value)) {
            let first = graph.producer(value).map_or(0, |node| positions[&node] + 1);
            let last_read = graph.users(value).map(|user| positions[&user] + 1).max().unwrap_or(first);
            changes[first] += bytes_of(target, graph, value) as isize;
            changes[if graph.is_output(value) { order.len() + 1 } else { last_read }] -=
                bytes_of(target, graph, value) as isize;
        }
        let between = changes.iter().scan(0, |sum, change| {
            *sum += change;
            Some(*sum as usize)
        });
        Pricer { target, graph, prices: order.iter().map(price).collect(), between: between.collect(), order }
    }

    /// For each op, the stretches that end with it and that lower the need of some op. The neediest are priced first.
    fn choices(&self, settings: &Settings<'_>, needs: &[usize]) -> Vec<Vec<Choice>> {
        let (mut choices, mut priced) = (vec![Vec::new(); needs.len()], 0);
        let most =
            |ops: usize, last: usize| needs[(last + 1).saturating_sub(ops)..=last].iter().copied().max().unwrap_or(0);
        let mut ends = Vec::from_iter(0..needs.len());
        ends.sort_by_key(|&last| std::cmp::Reverse(most(MAX_OPS, last)));
        for last in ends {
            let Some(&result) = self.graph[self.order[last]].outputs.first() else { continue };
            let joining = self.between[last + 1] + bytes_of(self.target, self.graph, result) * self.copies_to_join();
            let axes = (0..self.graph[result].ty.rank()).filter(|_| joining < most(MAX_OPS, last));
            for stretch in
                axes.filter_map(|axis| Stretch::ending(settings, self.graph, &self.order[..=last], axis, MAX_OPS))
            {
                let stretch = Rc::new(stretch);
                let may_gain = |&ops: &usize| joining.max(self.between[last + 1 - ops]) < most(ops, last);
                for ops in (1..=stretch.op_count()).filter(may_gain) {
                    let mut least = most(ops, last);
                    for count in COUNTS.into_iter().filter(|&count| count <= stretch.rows()) {
                        priced += 2 * ops;
                        let Some(choice) = self.choice(&stretch, (last + 1 - ops, last + 1), count, joining) else {
                            continue;
                        };
                        if choice.peak < least {
                            least = choice.peak;
                            choices[last].push(choice);
                        }
                        if least == joining {
                            break;
                        }
                    }
                }
            }
            if priced > MAX_PRICED {
                break;
            }
        }
        choices
    }

    /// A compiler has the strips written straight into the result.
    fn copies_to_join(&self) -> usize {
        usize::from(self.target.memory().compiler.is_none())
    }

    /// Prices the last strip, and takes one in the middle for all the others.
    fn choice(&self, stretch: &Rc<Stretch>, span: (usize, usize), count: usize, joining: usize) -> Option<Choice> {
        let (ops, result) = (&self.order[span.0..span.1], bytes_of(self.target, self.graph, stretch.result));
        let (mut peak, mut bytes, mut time) = (joining, 0, self.copying(stretch.result, 1.0).time);
        for (index, times) in [(count - 2, count - 1), (count - 1, 1)] {
            let rows = stretch.rows_of(index, count);
            let done = if self.copies_to_join() == 0 { result } else { result / stretch.rows() * rows.start };
            let steps = stretch.steps(self.graph, ops.len(), rows)?;
            let prices = Vec::from_iter(steps.iter().map(|step| self.price(step)));
            peak = peak.max(self.between[span.0] + done + self.peak_within(&steps, &prices));
            bytes += times * prices.iter().map(|price| price.memory.persistent).sum::<usize>();
            time += times as f64 * prices.iter().map(|price| price.fixed_time + price.time).sum::<f64>();
        }
        let was = || ops.iter().map(|node| self.prices[node]);
        let kept: usize = was().map(|price| price.memory.persistent + self.target.memory().per_tensor).sum();
        let added_time = (time - was().map(|price| price.fixed_time + price.time).sum::<f64>()).max(1e-6);
        Some(Choice {
            stretch: stretch.clone(),
            span,
            count,
            peak,
            added_bytes: bytes.saturating_sub(kept),
            added_time,
        })
    }

    fn copying(&self, value: ValueId, share: f64) -> Price {
        let (ty, memory) = (&self.graph[value].ty, self.target.memory());
        let work = Work { bytes: 2.0 * share * Work::bytes_of(ty), ..Work::default() };
        // A slice has two constant operands.
        let memory = OpMemory { persistent: memory.per_op + 3 * memory.per_tensor, scratch: 0 };
        Price { memory, time: self.target.device_cost("", ty.dtype(), work), ..Price::default() }
    }

    fn price(&self, step: &StripStep) -> Price {
        let Some(whole) = step.node.map(|node| self.prices[&node]) else { return self.copying(step.value, step.share) };
        let persistent = whole.memory.persistent + self.target.memory().per_tensor;
        let memory = OpMemory { persistent, scratch: (whole.memory.scratch as f64 * step.share) as usize };
        Price { memory, time: whole.time * step.share, ..whole }
    }

    fn peak_within(&self, steps: &[StripStep], prices: &[Price]) -> usize {
        let size = |step: &StripStep| (bytes_of(self.target, self.graph, step.value) as f64 * step.share) as usize;
        let mut last_reads = Vec::from_iter(0..steps.len());
        for (position, step) in steps.iter().enumerate() {
            step.reads.iter().flatten().for_each(|&earlier| last_reads[earlier] = position);
        }
        let mut freed = vec![0; steps.len()];
        steps.iter().zip(last_reads).for_each(|(step, last)| freed[last] += size(step));
        let (mut live, mut peak) = (0, 0);
        for ((step, price), freed) in steps.iter().zip(prices).zip(freed) {
            let shared = if price.is_in_place && freed >= size(step) { size(step) } else { 0 };
            peak = peak.max(live + size(step) + price.memory.scratch - shared);
            live = live + size(step) - freed;
        }
        peak
    }
}
