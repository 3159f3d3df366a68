//! A cost graph with some of its alternatives chosen. A search makes thousands, so their tables are flat and narrow.

use std::ops::Range;

use inseam_ir::{Few, stable_topological_order};
use inseam_targets::Verdict;

use crate::cost_graph::{CostGraph, Op, Tensor};

/// The ops that are left, in the order in which they would be written.
pub(crate) struct Variant<'a> {
    pub ops: Vec<&'a Op>,
    /// The tensors that some op reads or that the graph returns.
    pub flows: Vec<Flow<'a>>,
    /// Those of each flow in turn.
    readers: Vec<u32>,
    /// Sorted. A flow's first entry in `readers`, one of its readers, and a target on which that reads it on the host.
    host_readers: Vec<(u32, usize, usize)>,
}

pub(crate) struct Flow<'a> {
    pub tensor: &'a Tensor,
    producer: Position,
    readers: Range<u32>,
    pub is_output: bool,
}

/// One in a list, or none.
#[derive(Clone, Copy, PartialEq)]
struct Position(u32);

impl Position {
    const NONE: Position = Position(u32::MAX);

    fn at(position: usize) -> Position {
        Position(position as u32)
    }

    fn get(self) -> Option<usize> {
        (self != Position::NONE).then_some(self.0 as usize)
    }
}

impl Flow<'_> {
    pub fn producer(&self) -> Option<usize> {
        self.producer.get()
    }
}

impl Variant<'_> {
    /// In the order of the ops, and once for each operand.
    pub fn readers(&self, flow: &Flow<'_>) -> impl Iterator<Item = usize> + use<'_> {
        self.readers[flow.readers.start as usize..flow.readers.end as usize].iter().map(|&reader| reader as usize)
    }

    /// Weights that are prepared while the model loads do not travel on each call.
    pub fn travels(&self, flow: &Flow<'_>) -> bool {
        flow.producer().is_none_or(|producer| !self.ops[producer].verdicts.contains(&Verdict::Absorbed))
    }

    /// Whether the reader's kernel on that target wants the flow in the CPU's memory.
    pub fn is_read_on_host(&self, flow: &Flow<'_>, reader: usize, target: usize) -> bool {
        self.host_readers.binary_search(&(flow.readers.start, reader, target)).is_ok()
    }
}

/// An op of the graph or of a chosen alternative, and whether it runs even if nothing reads its results.
type Listed<'a> = (&'a Op, bool);

impl CostGraph {
    /// What [`Graph::apply`](inseam_ir::Graph::apply) would leave after each chosen alternative.
    pub fn variant(&self, chosen: &[usize]) -> Variant<'_> {
        let mut becomes = Vec::from_iter((0..self.tensors.len()).map(Position::at));
        let (mut after, mut replaced) = (vec![None; self.ops.len()], vec![false; self.ops.len()]);
        let mut count = self.ops.len();
        for alternative in chosen.iter().map(|&index| &self.alternatives[index]) {
            alternative.results.iter().for_each(|&(old, new)| becomes[old] = new.map_or(Position::NONE, Position::at));
            alternative.replaces.iter().for_each(|&position| replaced[position] = true);
            after[alternative.replaces[alternative.replaces.len() - 1]] = Some(&alternative.ops);
            count += alternative.ops.len();
        }
        let resolve = |mut tensor: usize| loop {
            match becomes[tensor].get() {
                Some(next) if next != tensor => tensor = next,
                settled => return settled,
            }
        };
        let mut listed: Vec<Listed<'_>> = Vec::with_capacity(count);
        for (position, op) in self.ops.iter().enumerate() {
            listed.push((op, !replaced[position] && (op.has_effects || op.is_unread)));
            if let Some(ops) = after[position] {
                listed.extend(ops.iter().map(|op| (op, op.has_effects)));
            }
        }
        let outputs = Vec::from_iter(self.outputs.iter().copied().filter_map(resolve));
        self.connect(self.live_ops(&listed, &outputs, resolve), &outputs, resolve)
    }

    /// Those that lead to an output or must run, in an order in which they can.
    fn live_ops<'a>(
        &self,
        listed: &[Listed<'a>],
        outputs: &[usize],
        resolve: impl Fn(usize) -> Option<usize>,
    ) -> Vec<&'a Op> {
        let mut producer = vec![Position::NONE; self.tensors.len()];
        for (position, (op, _)) in listed.iter().enumerate() {
            op.writes.iter().for_each(|&tensor| producer[tensor] = Position::at(position));
        }
        let sources =
            |position: usize| listed[position].0.reads.iter().filter_map(|&tensor| producer[resolve(tensor)?].get());
        let (mut is_live, mut pending) = (Vec::from_iter(listed.iter().map(|&(_, must_run)| must_run)), Vec::new());
        outputs.iter().filter_map(|&tensor| producer[tensor].get()).for_each(|position| is_live[position] = true);
        // One sweep back finds all, but for sources that it has already passed.
        let mut is_in_order = true;
        for sweep in (0..listed.len()).rev() {
            let mut next = is_live[sweep].then_some(sweep);
            while let Some(position) = next {
                for source in sources(position) {
                    is_in_order &= source < position;
                    if !std::mem::replace(&mut is_live[source], true) && source > sweep {
                        pending.push(source);
                    }
                }
                next = pending.pop();
            }
        }
        let live = || (0..listed.len()).filter(|&position| is_live[position]);
        let mut ops = Vec::with_capacity(listed.len());
        if is_in_order {
            ops.extend(live().map(|position| listed[position].0));
            return ops;
        }
        let mut successors = vec![Few::new(); listed.len()];
        live().for_each(|position| sources(position).for_each(|source| successors[source].push(position)));
        let effects = Vec::from_iter(live().filter(|&position| listed[position].0.has_effects));
        effects.windows(2).for_each(|pair| successors[pair[0]].push(pair[1]));
        let order = stable_topological_order(&successors).into_iter().filter(|&position| is_live[position]);
        ops.extend(order.map(|position| listed[position].0));
        ops
    }

    fn connect<'a>(
        &'a self,
        ops: Vec<&'a Op>,
        outputs: &[usize],
        resolve: impl Fn(usize) -> Option<usize>,
    ) -> Variant<'a> {
        // By tensor. Most belong to alternatives that are not chosen, and get no flow.
        let (mut counts, mut producers) = (vec![0; self.tensors.len()], vec![Position::NONE; self.tensors.len()]);
        let (mut reads, mut is_output) = (Vec::with_capacity(2 * ops.len()), vec![false; self.tensors.len()]);
        outputs.iter().for_each(|&tensor| is_output[tensor] = true);
        let mut on_host = Vec::new();
        for (position, op) in ops.iter().enumerate() {
            for tensor in op.reads.iter().filter_map(|&tensor| resolve(tensor)) {
                counts[tensor] += 1;
                reads.push((tensor as u32, position as u32));
            }
            on_host.extend(
                op.host_reads.iter().filter_map(|&(tensor, target)| Some((resolve(tensor)?, position, target))),
            );
            op.writes.iter().for_each(|&tensor| producers[tensor] = Position::at(position));
        }
        let (mut flows, mut ends, mut end) = (Vec::with_capacity(reads.len() + outputs.len()), counts, 0);
        for (at, count) in ends.iter_mut().enumerate().filter(|(at, count)| **count > 0 || is_output[*at]) {
            let (tensor, readers) = (&self.tensors[at], end..end + *count);
            (end, *count) = (readers.end, readers.end);
            flows.push(Flow { tensor, producer: producers[at], readers, is_output: is_output[at] });
        }
        let (mut readers, mut starts) = (vec![0; reads.len()], ends);
        for &(tensor, position) in reads.iter().rev() {
            starts[tensor as usize] -= 1;
            readers[starts[tensor as usize] as usize] = position;
        }
        let mut host_readers =
            Vec::from_iter(on_host.into_iter().map(|(at, reader, target)| (starts[at], reader, target)));
        host_readers.sort_unstable();
        Variant { ops, flows, readers, host_readers }
    }
}
