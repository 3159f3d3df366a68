//! Puts transposes off. A value may stay in memory with its axes in another order, and ops that do not care work on it
//! as it lies. So a network with its channels first is transposed at its ends, and not around each convolution.

use std::cmp::Reverse;

use inseam_ir::{Few, Granularity, NodeId};
use inseam_ops::Op;
use inseam_ops::inverse;

use super::build::{Builder, Slot, Task, TaskKind};
use crate::error::Result;
use crate::evaluate::apply;
use crate::kernels::{Arg, Bounds, packs_any_weights};

/// Axes as they lie in memory, the outermost first. Those of length 1 may be anywhere.
pub type Order = Vec<usize>;

impl Builder {
    /// Appends a task whose types are all known.
    pub(super) fn append_static(&mut self, mut task: Task) -> Result<()> {
        match &task.op {
            Op::Transpose(permutation) if has_one_scale(self.arg(task.operands[0])) => {
                let order = permuted(&inverse(permutation), &self.order(task.operands[0]));
                self.share(task.results[0], task.operands[0], &order);
            }
            Op::Reshape(_) => self.append_reshape(&task)?,
            Op::Bitcast(_) if self.arg(task.operands[0]).element.dtype == self.arg(task.results[0]).element.dtype => {
                self.append_reshape(&task)?
            }
            Op::Conv { .. } if self.has_taps_last(&task) => {
                let filter = Arg { has_taps_last: true, ..self.arg(task.operands[1]).clone() };
                task.operands[1] = self.alias(task.operands[1], filter);
                self.append_plainly(task)?;
            }
            &Op::MatMul { transpose_lhs, transpose_rhs, activations, rescaling }
                if let Some(stored) = self.stored_transposed(&task) =>
            {
                task.op = Op::MatMul { transpose_lhs, transpose_rhs: !transpose_rhs, activations, rescaling };
                task.operands[1] = self.alias(task.operands[1], stored);
                self.append_plainly(task)?;
            }
            _ => match self.best_order(&task).and_then(|order| Some((self.reordered(&task, &order)?, order))) {
                Some((op, order)) => self.append_in_order(task, op, &order)?,
                None => self.append_plainly(task)?,
            },
        }
        Ok(())
    }

    /// Appends a task that needs its operands in row-major order.
    pub(super) fn append_plainly(&mut self, mut task: Task) -> Result<()> {
        for operand in &mut task.operands {
            *operand = self.row_major(task.node, *operand)?;
        }
        self.tasks.push(task);
        Ok(())
    }

    pub(super) fn row_major(&mut self, node: NodeId, slot: Slot) -> Result<Slot> {
        match &self.slots[slot.0].order {
            Some(order) => self.transposed(node, slot, &Vec::from_iter(0..order.len())),
            None => Ok(slot),
        }
    }

    /// Whether a convolution can pack its filter as that lies, which saves a transpose in each run.
    fn has_taps_last(&self, task: &Task) -> bool {
        let (filter, rank) = (task.operands[1], self.arg(task.operands[1]).shape.len());
        self.slots[filter.0].order.is_some()
            && self.lies_in(filter, &Vec::from_iter([0, rank - 1].into_iter().chain(1..rank - 1)))
            && packs_any_weights(&task.op, task.operands.iter().chain(&task.results).map(|&slot| self.arg(slot)))
    }

    /// The second factor of a product as it lies, if that is with its last two axes swapped and the kernel takes it so.
    fn stored_transposed(&self, task: &Task) -> Option<Arg> {
        let (factor, mut stored) = (task.operands[1], self.arg(task.operands[1]).clone());
        let rank = self.slots[factor.0].order.as_ref()?.len();
        stored.shape.swap(rank - 2, rank - 1);
        let args = task.operands.iter().chain(&task.results).map(|&slot| self.arg(slot));
        (self.lies_in(factor, &Vec::from_iter((0..rank - 2).chain([rank - 1, rank - 2])))
            && packs_any_weights(&task.op, args))
        .then_some(stored)
    }

    fn append_reshape(&mut self, task: &Task) -> Result<()> {
        let (mut x, result) = (task.operands[0], task.results[0]);
        let (from, to) = (self.arg(x), self.arg(result));
        let kept = self.slots[x.0].order.as_ref().filter(|_| has_one_scale(to));
        let order = match kept.and_then(|order| reshaped_order(&from.shape, order, &to.shape)) {
            Some(order) => order,
            None => {
                x = self.row_major(task.node, x)?;
                self.order(result)
            }
        };
        self.share(result, x, &order);
        Ok(())
    }

    /// The order in which the least has to be moved for the task, unless that is row-major.
    fn best_order(&self, task: &Task) -> Option<Order> {
        let rank = task.operands.iter().map(|&slot| self.arg(slot).shape.len()).max()?;
        let data = &task.operands[..if matches!(task.op, Op::Gather { .. }) { 1 } else { task.operands.len() }];
        let mut orders: Vec<&Order> = data.iter().filter_map(|slot| self.slots[slot.0].order.as_ref()).collect();
        orders.retain(|order| order.len() == rank);
        let (first, plain) = (*orders.first()?, Vec::from_iter(0..rank));
        let last = orders[orders.len() - 1];
        // The result may have to be moved in the end, and can be far larger than an operand that is broadcast.
        let count = self.arg(task.results[0]).count();
        if task.op.is_elementwise() && data.iter().all(|&slot| self.arg(slot).count() < count) {
            return None;
        }
        let cost = |order: &&Order| {
            let moved = data.iter().filter(|&&slot| self.tensor(slot).is_none() && !self.lies_in(slot, order));
            let new = moved.clone().filter(|&&slot| !self.copies.contains_key(&self.copy_key(slot, order)));
            let elements = |&slot: &Slot| self.arg(slot).count();
            (new.map(elements).sum::<usize>(), moved.map(elements).sum::<usize>())
        };
        [&plain, first, last].into_iter().min_by_key(cost).filter(|order| **order != plain).cloned()
    }

    /// The op for operands whose axes are in `order`, if it gives the same bits on those.
    fn reordered(&self, task: &Task, order: &[usize]) -> Option<Op> {
        let args = || task.operands.iter().chain(&task.results).map(|&slot| self.arg(slot));
        // How a quantized number is rounded may depend on its position.
        let is_unrounded = args().all(|arg| !arg.element.is_quantized());
        let places = inverse(order);
        Some(match &task.op {
            _ if !args().all(has_one_scale) => return None,
            op if op.is_elementwise() && is_unrounded => op.clone(),
            Op::Concat { axis } => Op::Concat { axis: places[*axis] },
            Op::Slice(ranges) => Op::Slice(permuted(ranges, order)),
            Op::Pad { amounts, mode } => Op::Pad { amounts: permuted(amounts, order), mode: *mode },
            Op::Gather { axis, batch_dims: 0 } if self.arg(task.operands[1]).shape.len() == 1 => {
                Op::Gather { axis: places[*axis], batch_dims: 0 }
            }
            Op::Reduce { kind, axes, .. } if is_unrounded => {
                let long = axes.iter().filter(|&&axis| self.arg(task.operands[0]).shape[axis] != 1);
                let mut moved = permuted(&places, axes);
                moved.sort_unstable();
                let op = Op::Reduce { kind: *kind, axes: moved, keep_dims: true };
                long.map(|&axis| places[axis]).is_sorted().then_some(op)?
            }
            _ => return None,
        })
    }

    fn append_in_order(&mut self, mut task: Task, op: Op, order: &[usize]) -> Result<()> {
        let data = if matches!(op, Op::Gather { .. } | Op::Pad { .. }) { 1 } else { task.operands.len() };
        let (result, mut whole) = (task.results[0], self.arg(task.results[0]).clone());
        let mut result_order = order.to_vec();
        if let Op::Reduce { axes, keep_dims: false, .. } = &task.op {
            axes.iter().for_each(|&axis| whole.shape.insert(axis, 1));
            result_order.retain(|axis| !axes.contains(axis));
            result_order.iter_mut().for_each(|axis| *axis -= axes.partition_point(|gone| gone < axis));
        }
        for operand in &mut task.operands[..data] {
            *operand = self.transposed(task.node, *operand, order)?;
        }
        let stored = self.add(Some(Arg::new(whole.element, permuted(&whole.shape, order))));
        self.share(result, stored, &result_order);
        self.tasks.push(Task { op, results: Few::from_iter([stored]), ..task });
        Ok(())
    }

    /// A row-major slot for the value with its axes in `order`, which may be of a rank to which it broadcasts.
    fn transposed(&mut self, node: NodeId, slot: Slot, order: &[usize]) -> Result<Slot> {
        let (element, (shape, own)) = (self.arg(slot).element.clone(), self.at_rank(slot, order.len()));
        let ty = Arg::new(element.clone(), permuted(&shape, order));
        if let Some(tensor) = self.tensor(slot) {
            let tensor = tensor.reinterpreted(element.clone(), shape).expect("only axes of length 1 are added");
            return self.constant(apply(&Op::Transpose(order.to_vec()), &[tensor], &[element])?.remove(0));
        }
        let key = self.copy_key(slot, order);
        let source = match self.copies.get(&key) {
            _ if self.lies_in(slot, order) => slot,
            Some(&copy) => copy,
            None => {
                let (stored, copy) =
                    (self.alias(slot, Arg::new(element, permuted(&shape, &own))), self.add(Some(ty.clone())));
                let (op, kind) = (Op::Transpose(permuted(&inverse(&own), order)), TaskKind::Static(Bounds::NONE));
                self.tasks.push(Task {
                    node,
                    op,
                    operands: Few::from_iter([stored]),
                    results: Few::from_iter([copy]),
                    kind,
                });
                self.copies.insert(key, copy);
                copy
            }
        };
        Ok(self.alias(source, ty))
    }

    fn lies_in(&self, slot: Slot, order: &[usize]) -> bool {
        let (shape, own) = self.at_rank(slot, order.len());
        long_axes(&shape, &own).eq(long_axes(&shape, order))
    }

    /// Tells the copies of some bytes apart: by the length and the old place of each axis, in the new order.
    fn copy_key(&self, slot: Slot, order: &[usize]) -> (Slot, Vec<[usize; 2]>) {
        let (shape, own) = self.at_rank(slot, order.len());
        let place = |axis: usize| long_axes(&shape, &own).take_while(|&other| other != axis).count();
        (self.slots[slot.0].owner, long_axes(&shape, order).map(|axis| [shape[axis], place(axis)]).collect())
    }

    /// The shape and the order, with leading axes of length 1.
    fn at_rank(&self, slot: Slot, rank: usize) -> (Vec<usize>, Order) {
        let shape = &self.arg(slot).shape;
        let extra = rank - shape.len();
        let order = (0..extra).chain(self.order(slot).into_iter().map(|axis| axis + extra)).collect();
        ([&vec![1; extra], &shape[..]].concat(), order)
    }

    fn order(&self, slot: Slot) -> Order {
        self.slots[slot.0].order.clone().unwrap_or_else(|| (0..self.arg(slot).shape.len()).collect())
    }

    fn alias(&mut self, source: Slot, ty: Arg) -> Slot {
        let slot = self.add(Some(ty));
        self.slots[slot.0].owner = self.slots[source.0].owner;
        slot
    }

    /// Lets `slot` be the bytes of `source`, which hold its axes in `order`.
    fn share(&mut self, slot: Slot, source: Slot, order: &[usize]) {
        let shape = &self.arg(slot).shape;
        let is_row_major = shape.contains(&0) || long_axes(shape, order).is_sorted();
        self.slots[slot.0].order = (!is_row_major).then(|| order.to_vec());
        self.slots[slot.0].owner = self.slots[source.0].owner;
    }
}

/// The order of the same bytes under a new shape. `None` if it merges axes that do not lie side by side.
fn reshaped_order(from: &[usize], order: &[usize], to: &[usize]) -> Option<Order> {
    // Each stretch of axes that lie as they are numbered, as its stride and its end in a row-major array.
    let after = |shape: &[usize], axis: usize| shape[axis + 1..].iter().product::<usize>();
    let mut stretches: Vec<[usize; 2]> = Vec::new();
    for axis in long_axes(from, order) {
        let (stride, end) = (after(from, axis), after(from, axis) * from[axis]);
        match stretches.last_mut() {
            Some([last, _]) if *last == end => *last = stride,
            _ => stretches.push([stride, end]),
        }
    }
    let place = |axis: usize| {
        let stride = after(to, axis);
        let holds = |&[low, end]: &[usize; 2]| stride.is_multiple_of(low) && end.is_multiple_of(stride * to[axis]);
        Some((if to[axis] == 1 { 0 } else { stretches.iter().position(holds)? + 1 }, Reverse(stride), axis))
    };
    let mut places = (0..to.len()).map(place).collect::<Option<Vec<_>>>()?;
    places.sort_unstable();
    Some(places.into_iter().map(|(.., axis)| axis).collect())
}

fn long_axes<'a>(shape: &'a [usize], order: &'a [usize]) -> impl Iterator<Item = usize> + 'a {
    order.iter().copied().filter(|&axis| shape[axis] != 1)
}

fn permuted<T: Clone>(items: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&axis| items[axis].clone()).collect()
}

/// Or none.
fn has_one_scale(arg: &Arg) -> bool {
    arg.element.quantization.as_ref().is_none_or(|quantization| quantization.granularity == Granularity::Tensor)
}
