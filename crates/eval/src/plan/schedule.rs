//! Turns gathered tasks into a plan: fuses them, prepares kernels and gives each value its place.

use std::collections::HashMap;
use std::sync::Arc;

use inseam_ir::{Graph, NodeId, Tensor};
use inseam_ops::{Op, Unary};

use super::arena::Offsets;
use super::build::{Builder, Slot, SlotInfo, Task, TaskKind};
use super::{Export, Place, Plan, Step};
use crate::buffer::{Scratch, check_size, is_aligned};
use crate::error::Result;
use crate::kernels::{self, Arg, Bounds, Kernel, KernelSpec};
use crate::memo::Recall;

const MAX_LIVE_BYTES: u64 = 16 << 30;

impl Builder {
    /// Each output comes with the node that computes it.
    pub fn finish(mut self, outputs: &[(NodeId, Slot)], graph: &Graph, memo: Option<&Recall>) -> Result<Plan> {
        let outputs = &outputs.iter().map(|&(node, slot)| self.row_major(node, slot)).collect::<Result<Vec<_>>>()?;
        let mut reads = vec![0; self.slots.len()];
        for slot in self.tasks.iter().flat_map(|task| &task.operands).chain(outputs) {
            reads[self.slots[slot.0].owner.0] += 1;
        }
        self.hoist_gathers(&reads);
        let tasks = self.fuse_clamps(&reads);
        let chains = self.form_chains(tasks, &reads);
        let mut scheduler = Scheduler::new(&self.slots, reads, &self.inputs, outputs, memo);
        let mut steps = Vec::with_capacity(chains.len());
        for chain in &chains {
            if self.pays(chain) {
                let ((operands, kernel), last) =
                    (self.prepare_chain(chain, graph)?, &chain.tasks[chain.tasks.len() - 1]);
                let step = scheduler.chain_step(kernel, &operands, last.results[0]);
                steps.push((last.node, step.map_err(|error| error.at(&graph[last.node]))?));
                continue;
            }
            for task in &chain.tasks {
                scheduler.schedule(task, &mut steps).map_err(|error| error.at(&graph[task.node]))?;
            }
        }
        let outputs = outputs.iter().map(|&slot| scheduler.export_output(slot)).collect();
        let Scheduler { constants, buffers, offsets, held, .. } = scheduler;
        let live = offsets.size + buffers.iter().sum::<usize>();
        if live as u64 > MAX_LIVE_BYTES {
            crate::error::fail!(Limit, "it needs more than {} GiB of tensors at once", MAX_LIVE_BYTES >> 30);
        }
        let weights = constants.iter().map(|constant| constant.bytes().len()).chain(held.into_values());
        let streamed = self.slots.iter().flat_map(|slot| &slot.streamed).map(|weights| weights.bytes().len());
        let footprint = (live + weights.sum::<usize>()).saturating_sub(streamed.sum());
        let written = |(_, step): &(NodeId, Step)| if let Step::Kernel { len, .. } = step { *len as u64 } else { 0 };
        let work = steps.iter().map(written).sum();
        Ok(Plan { steps, outputs, constants, arena_size: offsets.size, footprint, work })
    }

    fn fuse_clamps(&mut self, reads: &[usize]) -> Vec<Task> {
        let (mut tasks, mut producers) = (Vec::<Task>::new(), HashMap::new());
        for task in std::mem::take(&mut self.tasks) {
            if let (Op::Unary(Unary::Clamp { low, high }), TaskKind::Static(_)) = (&task.op, &task.kind)
                && let (operand, result) = (task.operands[0], task.results[0])
                && let owner = self.slots[operand.0].owner
                && reads[owner.0] == 1
                && self.ty(operand).map(|ty| &ty.element) == self.ty(result).map(|ty| &ty.element)
                && let Some(position) = producers.remove(&owner.0)
            {
                let producer: &mut Task = &mut tasks[position];
                producer.kind = TaskKind::Static(Bounds { low: *low, high: *high });
                producer.results.push(result);
                continue;
            }
            if matches!(task.kind, TaskKind::Static(_)) && kernels::takes_bounds(&task.op) {
                producers.insert(task.results[0].0, tasks.len());
            }
            tasks.push(task);
        }
        tasks
    }
}

/// What a kernel was prepared for.
type Recipe = (Op, Vec<Arg>, Arg, Bounds);

struct Scheduler<'a> {
    slots: &'a [SlotInfo],
    /// By owner, as are `places` and `is_output`: the reads that are still to come.
    reads: Vec<usize>,
    places: Vec<Option<Place>>,
    is_output: Vec<bool>,
    tensor_count: usize,
    memo: Option<&'a Recall>,
    constants: Vec<Tensor>,
    /// The sizes of the results that leave the plan.
    buffers: Vec<usize>,
    offsets: Offsets,
    /// By the address of their weights, so that the steps of an unrolled loop share one packed copy.
    kernels: HashMap<usize, (Recipe, Arc<Kernel>)>,
    /// The sizes of the weights that kernels hold, by their address.
    held: HashMap<usize, usize>,
}

impl<'a> Scheduler<'a> {
    fn new(
        slots: &'a [SlotInfo],
        reads: Vec<usize>,
        inputs: &[Slot],
        outputs: &[Slot],
        memo: Option<&'a Recall>,
    ) -> Scheduler<'a> {
        let (mut places, mut is_output) = (vec![None; slots.len()], vec![false; slots.len()]);
        inputs.iter().enumerate().for_each(|(index, slot)| places[slot.0] = Some(Place::Tensor(index)));
        outputs.iter().for_each(|slot| is_output[slots[slot.0].owner.0] = true);
        let ((constants, buffers, offsets, kernels, held), tensor_count) = (Default::default(), inputs.len());
        Scheduler { slots, reads, places, is_output, tensor_count, memo, constants, buffers, offsets, kernels, held }
    }

    fn schedule(&mut self, task: &Task, steps: &mut Vec<(NodeId, Step)>) -> Result<()> {
        match &task.kind {
            TaskKind::Static(bounds) if kernels::takes_bounds(&task.op) => {
                // The last result is that of the fused clamp, if there is one.
                let destination = task.results[task.results.len() - 1];
                steps.push((task.node, self.kernel_step(task, 0, destination, *bounds)?));
            }
            TaskKind::Static(bounds) => {
                for (which, &result) in task.results.iter().enumerate() {
                    steps.push((task.node, self.kernel_step(task, which, result, *bounds)?));
                }
            }
            TaskKind::Dynamic(elements) => {
                let operands = task.operands.iter().map(|&slot| self.export(slot)).collect();
                steps.push((task.node, Step::Dynamic { op: task.op.clone(), operands, elements: elements.clone() }));
                for result in &task.results {
                    self.places[result.0] = Some(Place::Tensor(self.tensor_count));
                    self.tensor_count += 1;
                }
            }
            TaskKind::Store(state) => {
                steps.push((task.node, Step::Store { state: *state, value: self.export(task.operands[1]) }));
            }
            &TaskKind::Peak(value, dtype) => {
                steps.push((task.node, Step::Peak { value, dtype, place: self.place(task.operands[0]) }));
            }
        }
        task.operands.iter().for_each(|&slot| self.release(slot));
        Ok(())
    }

    fn kernel_step(&mut self, task: &Task, which: usize, destination: Slot, bounds: Bounds) -> Result<Step> {
        let ty = |slot: &Slot| self.slots[slot.0].ty.clone().expect("static tasks have known types");
        let recipe: Recipe =
            (task.op.clone(), task.operands.iter().map(ty).collect(), ty(&task.results[which]), bounds);
        // A result that is too large must be refused before its kernel makes tables for it.
        let (start, len) = self.allocate(destination)?;
        let packs = kernels::packs_any_weights(&task.op, recipe.1.iter().chain([&recipe.2]));
        let is_index = |position| matches!(task.op, Op::Gather { .. } | Op::GatherNd) && position == 1;
        let needs_alignment =
            |position| is_index(position) || !(kernels::only_copies(&task.op) || (packs && position == 1));
        let kernel = self.prepare(recipe, which)?;
        let kernel = self.aligning(kernel, &task.operands, needs_alignment);
        let place = |(position, &slot): (usize, &Slot)| match self.slots[slot.0].ty.as_ref() {
            Some(Arg { constant: Some(weights), .. }) if position == 1 && kernels::takes_bounds(&task.op) => {
                self.held.insert(weights.bytes().as_ptr().addr(), weights.bytes().len());
                Place::Held
            }
            _ => self.place(slot),
        };
        Ok(Step::Kernel { kernel, operands: task.operands.iter().enumerate().map(place).collect(), start, len })
    }

    fn chain_step(&mut self, kernel: Kernel, operands: &[Slot], destination: Slot) -> Result<Step> {
        let (start, len) = self.allocate(destination)?;
        let kernel = self.aligning(Arc::new(kernel), operands, |_| true);
        let step = Step::Kernel { kernel, operands: self.places(operands), start, len };
        operands.iter().for_each(|&slot| self.release(slot));
        Ok(step)
    }

    /// Streamed weights lie where their file has them, so they may need an aligned copy for the time of one run.
    fn aligning(&self, kernel: Arc<Kernel>, operands: &[Slot], is_needed: impl Fn(usize) -> bool) -> Arc<Kernel> {
        let weights = operands.iter().map(|slot| self.slots[self.slots[slot.0].owner.0].streamed.as_ref());
        let needs_copy =
            Vec::from_iter(weights.enumerate().map(|(at, own)| is_needed(at) && own.is_some_and(|it| !is_aligned(it))));
        if !needs_copy.contains(&true) {
            return kernel;
        }
        Arc::new(Box::new(move |inputs, out| {
            let copy = |(bytes, &needs_copy): (&&[u8], &bool)| needs_copy.then(|| Scratch::copy_of(bytes)).transpose();
            let copies = inputs.iter().zip(&needs_copy).map(copy).collect::<Result<Vec<_>>>()?;
            kernel(&Vec::from_iter(copies.iter().zip(inputs).map(|(copy, own)| copy.as_deref().unwrap_or(own))), out)
        }))
    }

    fn prepare(&mut self, recipe: Recipe, which: usize) -> Result<Arc<Kernel>> {
        let (op, operands, result, bounds) = &recipe;
        let weights =
            operands.get(1).and_then(|weights| weights.constant.as_ref()).filter(|_| kernels::takes_bounds(op));
        let address = weights.map(|weights| weights.bytes().as_ptr().addr());
        if let Some((known, kernel)) = address.and_then(|address| self.kernels.get(&address))
            && *known == recipe
        {
            return Ok(kernel.clone());
        }
        let spec = KernelSpec { operands, result, which, bounds: *bounds };
        let recalling = self.memo.and_then(|recall| recall.memo.kernel(op, &spec, recall.keeps));
        let kernel = Arc::new(recalling.map_or_else(|| kernels::prepare(op, &spec), Ok)?);
        self.kernels.extend(address.map(|address| (address, (recipe, kernel.clone()))));
        Ok(kernel)
    }

    /// Returns where the value starts in the arena, unless it leaves the plan, and its size.
    fn allocate(&mut self, slot: Slot) -> Result<(Option<usize>, usize)> {
        let len = self.slots[slot.0].ty.as_ref().map_or(0, Arg::byte_size);
        check_size(len)?;
        let start = (!self.is_output[slot.0]).then(|| self.offsets.take(len));
        self.places[slot.0] =
            Some(start.map_or(Place::Buffer(self.buffers.len()), |start| Place::Arena { start, len }));
        self.buffers.extend(start.is_none().then_some(len));
        Ok((start, len))
    }

    fn release(&mut self, slot: Slot) {
        let owner = self.slots[slot.0].owner.0;
        self.reads[owner] -= 1;
        if let (0, Some(Place::Arena { start, len })) = (self.reads[owner], self.places[owner]) {
            self.offsets.free(start, len);
        }
    }

    fn places(&mut self, slots: &[Slot]) -> Vec<Place> {
        slots.iter().map(|&slot| self.place(slot)).collect()
    }

    fn place(&mut self, slot: Slot) -> Place {
        let owner = self.slots[slot.0].owner.0;
        *self.places[owner].get_or_insert_with(|| {
            let constant = self.slots[owner].ty.as_ref().and_then(|ty| ty.constant.clone());
            let constant = constant.or_else(|| self.slots[owner].streamed.clone());
            self.constants.push(constant.expect("what no step computes is a constant"));
            Place::Constant(self.constants.len() - 1)
        })
    }

    fn export(&mut self, slot: Slot) -> Export {
        let ty = self.slots[slot.0].ty.clone().filter(|ty| ty.constant.is_none());
        Export { place: self.place(slot), ty, takes_buffer: false }
    }

    fn export_output(&mut self, slot: Slot) -> Export {
        self.release(slot);
        Export { takes_buffer: self.reads[self.slots[slot.0].owner.0] == 0, ..self.export(slot) }
    }
}
