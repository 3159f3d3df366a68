//! Runs connected ops on a few rows at a time, so that what one passes to the next stays in the nearest cache.

use std::collections::HashMap;
use std::sync::Arc;

use inseam_ir::{Few, Graph, Location, Name};
use inseam_ops::Op;

use super::build::{Builder, Slot, SlotInfo, Task, TaskKind};
use crate::buffer::Scratch;
use crate::error::{Error, Result};
use crate::kernels::parallel::{ELEMENT_COST, split};
use crate::kernels::{self, Arg, Bounds, Kernel, KernelSpec};

/// Roughly how many elements of each value are at hand at once.
const TILE: usize = 1024;
/// Longer rows would not stay in the cache.
const MAX_ROW: usize = 16 * TILE;
/// Smaller values stay there anyway.
const MIN_ELEMENTS: usize = 8 * TILE;
/// Larger ones are left to the limit on memory, which also bounds the time.
const MAX_ELEMENTS: usize = 1 << 29;

/// Tasks of which only the last has a result that others read.
#[derive(Default)]
pub struct Chain {
    pub tasks: Vec<Task>,
    /// The numbers of rows into which the work of every task can be cut, rising.
    rows: Vec<usize>,
}

/// A way to cut the work of a task into rows: along so many leading axes.
#[derive(Clone, Copy)]
struct Cut {
    axes: usize,
    rows: usize,
}

impl Builder {
    /// A task that joins a chain is put off until that runs. `reads` counts by owner.
    pub(super) fn form_chains(&self, tasks: Vec<Task>, reads: &[usize]) -> Vec<Chain> {
        let mut chains: Vec<Chain> = Vec::new();
        let is_large =
            |slot: &SlotInfo| slot.ty.as_ref().is_some_and(|ty| ty.constant.is_none() && ty.count() >= MIN_ELEMENTS);
        let has_large_values = self.slots.iter().any(is_large);
        // By owner: the chain of each reader, and its position there.
        let mut readers = vec![Few::<[usize; 2]>::new(); self.slots.len()];
        for task in tasks.into_iter().rev() {
            let cuts = if has_large_values { self.cuts(&task) } else { Vec::new() };
            let rows: Vec<usize> = cuts.iter().map(|cut| cut.rows).collect();
            let all_readers = task.results.first().map(|slot| &readers[slot.0]).filter(|found| {
                found.len() == reads[task.results[0].0] && found.iter().all(|[chain, _]| *chain == found[0][0])
            });
            let joined = all_readers.and_then(|found| {
                let (index, chain) = found.first().map(|&[index, _]| (index, &chains[index]))?;
                let feeds = |rows: usize| found.iter().all(|&[_, at]| self.feeds_rows(&task, &chain.tasks[at], rows));
                let shared = rows.iter().copied().filter(|rows| chain.rows.contains(rows) && feeds(*rows));
                Some((index, shared.collect::<Vec<usize>>())).filter(|(_, shared)| !shared.is_empty())
            });
            let (index, rows) = joined.unwrap_or((chains.len(), rows));
            chains.resize_with(chains.len().max(index + 1), Chain::default);
            let chain = &mut chains[index];
            task.operands.iter().for_each(|slot| readers[self.slots[slot.0].owner.0].push([index, chain.tasks.len()]));
            chain.rows = rows;
            chain.tasks.push(task);
        }
        chains.iter_mut().for_each(|chain| chain.tasks.reverse());
        chains.reverse();
        chains
    }

    /// From the longest rows to the shortest.
    fn cuts(&self, task: &Task) -> Vec<Cut> {
        if !matches!(task.kind, TaskKind::Static(_)) || task.results.len() != 1 {
            return Vec::new();
        }
        let result = self.arg(task.results[0]);
        let args = || task.operands.iter().map(|&slot| self.arg(slot)).chain([result]);
        let most_axes = match &task.op {
            // How a quantized number is rounded may depend on its position.
            _ if args().any(|arg| arg.element.is_quantized() || arg.count() == 0) => 0,
            // Such as the positions for a mask, which would take a call of their own in each tile.
            _ if args().all(|arg| !arg.element.dtype.is_float() && arg.count() < MIN_ELEMENTS) => 0,
            op if op.is_elementwise() => result.shape.len(),
            Op::Reduce { axes, .. } => axes.first().copied().unwrap_or(0),
            Op::Softmax { axis, .. } | Op::LogSoftmax { axis } => *axis,
            _ => 0,
        };
        let largest = self.largest(std::slice::from_ref(task));
        let cut = |axes: usize| {
            let rows: usize = result.shape[..axes].iter().product();
            let is_whole = |&slot: &Slot| [1, rows].contains(&self.split_shape(task, slot, axes).0);
            let fits = largest <= MAX_ELEMENTS && largest.div_ceil(rows) <= MAX_ROW;
            (rows > 1 && fits && task.operands.iter().all(is_whole)).then_some(Cut { axes, rows })
        };
        (1..=most_axes).filter_map(cut).collect()
    }

    fn cut_into(&self, task: &Task, rows: usize) -> Cut {
        self.cuts(task).into_iter().find(|cut| cut.rows == rows).expect("the rows suit every task of a chain")
    }

    /// How many rows a value of the task has in the leading axes, and the shape of one.
    fn split_shape(&self, task: &Task, slot: Slot, axes: usize) -> (usize, &[usize]) {
        let (shape, rank) = (&self.arg(slot).shape, self.arg(task.results[0]).shape.len());
        let (leading, row) = shape.split_at(axes.saturating_sub(rank.saturating_sub(shape.len())));
        (leading.iter().product(), row)
    }

    /// Whether each row of `reader` takes only the same row of the result of `task`.
    fn feeds_rows(&self, task: &Task, reader: &Task, rows: usize) -> bool {
        let axes = self.cut_into(reader, rows).axes;
        let mut operands = reader.operands.iter().filter(|slot| self.slots[slot.0].owner == task.results[0]);
        operands.all(|&slot| self.split_shape(reader, slot, axes).0 == rows)
    }

    /// Whether the chain is faster than its tasks one by one.
    pub(super) fn pays(&self, chain: &Chain) -> bool {
        chain.tasks.len() > 1 && self.largest(&chain.tasks) >= MIN_ELEMENTS
    }

    fn largest(&self, tasks: &[Task]) -> usize {
        let values = tasks.iter().flat_map(|task| task.operands.iter().chain(&task.results));
        values.map(|&slot| self.arg(slot).count()).max().unwrap_or(0)
    }

    /// The operands that come from outside the chain, and the kernel that takes them.
    pub(super) fn prepare_chain(&self, chain: &Chain, graph: &Graph) -> Result<(Vec<Slot>, Kernel)> {
        let (largest, rows) = (self.largest(&chain.tasks), chain.rows[chain.rows.len() - 1]);
        let height = (TILE * rows / largest).clamp(1, rows);
        let height = if height > 8 && height < rows { height - height % 8 } else { height };
        let mut wiring = Wiring::default();
        for (position, task) in chain.tasks.iter().enumerate() {
            wiring.last_reads.extend(task.operands.iter().map(|slot| (self.slots[slot.0].owner, position)));
        }
        let link = |(position, task): (usize, &Task)| {
            let (node, cut) = (&graph[task.node], self.cut_into(task, rows));
            let prepare = |height| self.prepare_tile(task, cut, height).map(Arc::new).map_err(|error| error.at(node));
            let (sources, register) = wiring.connect(self, task, position, cut);
            Ok(Link {
                kernels: [prepare(height)?, prepare(rows % height)?],
                sources,
                register,
                row_size: self.arg(task.results[0]).byte_size() / rows,
                blame: (node.op.clone(), node.location.clone()),
            })
        };
        let links = chain.tasks.iter().enumerate().map(link).collect::<Result<Vec<Link>>>()?;
        let register_size = links.iter().map(|link| link.row_size * height).max().unwrap_or(0).next_multiple_of(64);
        let cost = links.len() * ELEMENT_COST / 2 * (largest / rows * height);
        let tiled = Tiled { links, height, registers: wiring.registers, register_size };
        Ok((wiring.inputs, Box::new(move |inputs, out| tiled.run(inputs, out, cost))))
    }

    fn prepare_tile(&self, task: &Task, cut: Cut, height: usize) -> Result<Kernel> {
        let tile = |&slot: &Slot| {
            let (arg, (rows, row)) = (self.arg(slot), self.split_shape(task, slot, cut.axes));
            if rows > 1 {
                return Arg::new(arg.element.clone(), [&[height], row].concat());
            }
            let constant = arg.constant.as_ref().and_then(|all| all.reinterpreted(arg.element.clone(), row.to_vec()));
            Arg { constant, ..Arg::new(arg.element.clone(), row.to_vec()) }
        };
        let mut op = task.op.clone();
        match &mut op {
            Op::Reduce { axes, .. } => axes.iter_mut().for_each(|axis| *axis -= cut.axes - 1),
            Op::Softmax { axis, .. } | Op::LogSoftmax { axis } => *axis -= cut.axes - 1,
            _ => {}
        }
        let (operands, result): (Vec<Arg>, _) = (task.operands.iter().map(tile).collect(), tile(&task.results[0]));
        kernels::prepare(&op, &KernelSpec { operands: &operands, result: &result, which: 0, bounds: Bounds::NONE })
    }
}

/// Gives the values of a chain their places.
#[derive(Default)]
struct Wiring {
    last_reads: HashMap<Slot, usize>,
    inputs: Vec<Slot>,
    held: HashMap<Slot, usize>,
    free: Vec<usize>,
    registers: usize,
}

impl Wiring {
    /// Where the operands of the task are, and the register for its result.
    fn connect(&mut self, builder: &Builder, task: &Task, position: usize, cut: Cut) -> (Vec<Source>, usize) {
        let source = |&slot: &Slot| {
            let row_size = builder.arg(slot).byte_size() / cut.rows;
            if let Some(&register) = self.held.get(&builder.slots[slot.0].owner) {
                return Source::Register { register, row_size };
            }
            self.inputs.push(slot);
            match (self.inputs.len() - 1, builder.split_shape(task, slot, cut.axes).0) {
                (input, 1) => Source::Whole { input },
                (input, _) => Source::Rows { input, row_size },
            }
        };
        let sources = task.operands.iter().map(source).collect();
        let register = self.free.pop().unwrap_or(self.registers);
        self.registers = self.registers.max(register + 1);
        for owner in task.operands.iter().map(|slot| builder.slots[slot.0].owner) {
            if self.last_reads[&owner] == position {
                self.free.extend(self.held.remove(&owner));
            }
        }
        self.held.insert(task.results[0], register);
        (sources, register)
    }
}

enum Source {
    Whole { input: usize },
    Rows { input: usize, row_size: usize },
    Register { register: usize, row_size: usize },
}

struct Link {
    /// For a full tile, and for the rows that are left over.
    kernels: [Arc<Kernel>; 2],
    sources: Vec<Source>,
    register: usize,
    row_size: usize,
    blame: (Name, Location),
}

struct Tiled {
    links: Vec<Link>,
    /// The rows of a tile.
    height: usize,
    registers: usize,
    register_size: usize,
}

impl Tiled {
    fn run(&self, inputs: &[&[u8]], out: &mut [u8], tile_cost: usize) -> Result<()> {
        let row_size = self.links[self.links.len() - 1].row_size;
        split(out, self.height * row_size, tile_cost, &|first, out| {
            let mut registers = Scratch::of::<u8>(self.registers * self.register_size)?;
            for (tile, out) in (first..).zip(out.chunks_mut(self.height * row_size)) {
                self.run_tile(inputs, tile * self.height, out.len() / row_size, &mut registers, out)?;
            }
            Ok(())
        })
    }

    fn run_tile(&self, inputs: &[&[u8]], row: usize, rows: usize, registers: &mut [u8], out: &mut [u8]) -> Result<()> {
        let size = self.register_size;
        for (position, link) in self.links.iter().enumerate() {
            let (before, rest) = registers.split_at_mut(link.register * size);
            let (own, after) = rest.split_at_mut(size);
            let mut operands: [&[u8]; 3] = Default::default();
            for (operand, source) in operands.iter_mut().zip(&link.sources) {
                *operand = match *source {
                    Source::Whole { input } => inputs[input],
                    Source::Rows { input, row_size } => &inputs[input][row * row_size..][..rows * row_size],
                    Source::Register { register, row_size } => match register.checked_sub(link.register + 1) {
                        Some(later) => &after[later * size..][..rows * row_size],
                        None => &before[register * size..][..rows * row_size],
                    },
                };
            }
            let result = if position + 1 == self.links.len() { &mut *out } else { &mut own[..rows * link.row_size] };
            link.kernels[usize::from(rows < self.height)](&operands[..link.sources.len()], result)
                .map_err(|error| Error { node: Some(link.blame.clone()), ..error })?;
        }
        Ok(())
    }
}
