//! Gathers the meanings of successive nodes, folding constants on the way.

use std::collections::HashMap;

use inseam_ir::{Bytes, DType, Element, Few, IdSet, NodeId, Tensor, ValueId};
use inseam_ops::{Instr, Op, Program, Reduction, Source};

use super::layouts::Order;
use crate::buffer::aligned;
use crate::error::{Result, fail};
use crate::evaluate::apply;
use crate::kernels::{Arg, Bounds, same_tensor};

/// Smaller weights are not worth preparing anew in each run.
pub const MIN_STREAMED_BYTES: usize = 1 << 16;
/// Smaller ones are prepared for each reader sooner than they are looked up.
pub const MIN_SHARED_BYTES: usize = 1 << 10;
/// So many bytes are folded between two searches for constants that nothing reads any more.
const MAX_SPENT_BYTES: usize = 1 << 23;
/// How many results are remembered for one address. Readers that each take another slice would all be searched.
const MAX_MADE: usize = 16;

/// A value in a plan that is being built.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Slot(pub(super) usize);

pub(super) struct SlotInfo {
    /// `None` if the shape only shows at run time.
    pub ty: Option<Arg>,
    /// The slot that owns the bytes: this one, unless it is a reshape or a transpose.
    pub owner: Slot,
    /// `None` if the bytes are in row-major order, as those of every operand and result of a task are.
    pub order: Option<Order>,
    /// Weights that tasks take as they would an input, so that the plan keeps no copy of them in any form.
    pub streamed: Option<Tensor>,
    /// The graph's state that this input holds.
    state: Option<ValueId>,
}

pub(super) struct Task {
    pub node: NodeId,
    pub op: Op,
    pub operands: Few<Slot>,
    pub results: Few<Slot>,
    pub kind: TaskKind,
}

pub(super) enum TaskKind {
    /// With the bounds of a clamp that is fused into it.
    Static(Bounds),
    Dynamic(Vec<Element>),
    Store(ValueId),
    /// Reports the greatest magnitude of the value, whose elements may lie in any order.
    Peak(ValueId, DType),
}

#[derive(Default)]
pub struct Builder {
    pub(super) slots: Vec<SlotInfo>,
    pub(super) inputs: Vec<Slot>,
    pub(super) tasks: Vec<Task>,
    /// The transposed copies that have been made of each owner.
    pub(super) copies: HashMap<(Slot, Vec<[usize; 2]>), Slot>,
    /// Of the node that is being appended.
    weights: Weights,
    /// What has been made of shared weights, by their address.
    made: HashMap<usize, Vec<Made>>,
    /// Since spent constants were last dropped.
    folded_bytes: usize,
}

/// How the weights of a node are prepared.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Weights {
    #[default]
    Once,
    /// Once for all the nodes that read them.
    Shared,
    /// In each run.
    Streamed,
}

/// The results of an op on constants, or without an op an aligned copy.
struct Made {
    op: Option<(Op, Vec<Element>)>,
    operands: Vec<Tensor>,
    results: Vec<Tensor>,
}

impl Builder {
    pub fn input(&mut self, like: &Tensor, state: Option<ValueId>) -> Slot {
        let slot = self.add(Some(Arg::new(like.element().clone(), like.shape())));
        self.slots[slot.0].state = state;
        self.inputs.push(slot);
        slot
    }

    pub fn constant(&mut self, tensor: Tensor) -> Result<Slot> {
        Ok(self.add(Some(Arg::from(&aligned(tensor)?))))
    }

    fn fold(&mut self, op: Option<(Op, Vec<Element>)>, operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let make = || match &op {
            Some((op, elements)) => apply(op, &operands, elements),
            None => operands.iter().cloned().map(aligned).collect(),
        };
        let Some(first) = operands.first().filter(|_| self.weights == Weights::Shared) else { return make() };
        let known = self.made.entry(first.bytes().as_ptr().addr()).or_default();
        let is_same = |made: &&Made| {
            made.op == op
                && made.operands.len() == operands.len()
                && made.operands.iter().zip(&operands).all(|(a, b)| same_tensor(a, b))
        };
        if let Some(made) = known.iter().find(is_same) {
            return Ok(made.results.clone());
        }
        let results = make()?;
        if first.bytes().len() >= MIN_SHARED_BYTES && known.len() < MAX_MADE {
            known.push(Made { op, operands, results: results.clone() });
        }
        Ok(results)
    }

    fn stream(&mut self, weights: &Tensor) -> Slot {
        let slot = self.add(Some(Arg::new(weights.element().clone(), weights.shape())));
        self.slots[slot.0].streamed = Some(weights.clone());
        slot
    }

    /// `None` if the shape only shows at run time.
    pub fn ty(&self, slot: Slot) -> Option<&Arg> {
        self.slots[slot.0].ty.as_ref()
    }

    pub(super) fn arg(&self, slot: Slot) -> &Arg {
        self.ty(slot).expect("static tasks have known types")
    }

    pub fn tensor(&self, slot: Slot) -> Option<&Tensor> {
        self.ty(slot)?.constant.as_ref()
    }

    /// Appends the meaning of `node`, and returns its outputs.
    pub fn append(
        &mut self,
        node: NodeId,
        program: &Program,
        arguments: &[Slot],
        weights: Weights,
    ) -> Result<Few<Slot>> {
        self.weights = weights;
        let mut slots = Vec::with_capacity(program.vals().count());
        for val in program.vals() {
            slots.push(match program.source(val) {
                Source::Input(position) => arguments[*position],
                Source::Constant(tensor) if weights == Weights::Streamed && is_large_weight(tensor) => {
                    self.stream(tensor)
                }
                Source::Constant(tensor) if tensor.bytes().len() >= MIN_SHARED_BYTES => {
                    let aligned = self.fold(None, vec![tensor.clone()])?.remove(0);
                    self.constant(aligned)?
                }
                Source::Constant(tensor) => self.constant(tensor.clone())?,
                Source::Instr(_) => self.add(None),
            });
        }
        let translate = |vals: &[inseam_ops::Val]| vals.iter().map(|val| slots[val.as_u32() as usize]).collect();
        for instr in program.instrs() {
            let (operands, results) = (translate(&instr.operands), translate(&instr.results));
            let task = Task { node, op: instr.op.clone(), operands, results, kind: TaskKind::Static(Bounds::NONE) };
            self.append_task(task, program, instr)?;
        }
        Ok(translate(&program.outputs))
    }

    /// Has each run report the peak of a result of `node`.
    pub fn measure(&mut self, node: NodeId, (value, dtype): (ValueId, DType), slot: Slot) {
        let op = Op::Reduce { kind: Reduction::Max, axes: Vec::new(), keep_dims: false };
        self.tasks.push(Task {
            node,
            op,
            operands: Few::from_iter([slot]),
            results: Few::new(),
            kind: TaskKind::Peak(value, dtype),
        });
    }

    /// Folding leaves a copy of the weights for each of its steps. `live` is what later nodes may read.
    pub fn drop_spent_constants(&mut self, live: impl Iterator<Item = Slot>) {
        if self.folded_bytes < MAX_SPENT_BYTES {
            return;
        }
        let read = self.tasks.iter().flat_map(|task| task.operands.iter().copied()).chain(live);
        let read = IdSet::from_iter(read.flat_map(|slot| [slot, self.slots[slot.0].owner]));
        for (slot, info) in (0..).map(Slot).zip(&mut self.slots) {
            info.ty.take_if(|ty| ty.constant.is_some() && ty.byte_size() >= MIN_SHARED_BYTES && !read.contains(&slot));
        }
        self.folded_bytes = 0;
    }

    fn append_task(&mut self, mut task: Task, program: &Program, instr: &Instr) -> Result<()> {
        let elements = || Vec::from_iter(instr.results.iter().map(|&val| program.element(val)));
        let constants: Option<Vec<Tensor>> = task.operands.iter().map(|&slot| self.tensor(slot).cloned()).collect();
        let is_static = !task.op.needs_module()
            && !matches!(task.op, Op::Routine(_) | Op::Fourier { .. })
            && task.operands.iter().all(|&slot| self.ty(slot).is_some_and(|ty| ty.element.dtype.size() > 0))
            && instr.operands.iter().chain(&instr.results).all(|&val| program.ty(val).is_static());
        match (&task.op, constants) {
            (Op::Variable(name), _) => {
                let handle = Tensor::from_bytes(DType::Resource, Vec::new(), Bytes::copy_from_slice(name.as_bytes()));
                return self.define(&task.results, handle);
            }
            (op, Some(constants)) if !op.needs_module() => {
                let results = self.fold(Some((op.clone(), elements())), constants)?;
                return self.define(&task.results, results);
            }
            (Op::Store, _) => match task.operands[..] {
                [state, _] if let Some(state) = self.slots[state.0].state => task.kind = TaskKind::Store(state),
                _ => fail!(Invalid, "it keeps its state in a tensor that is no variable"),
            },
            _ if is_static => {
                for (slot, &val) in task.results.iter().zip(&instr.results) {
                    self.slots[slot.0].ty = Some(Arg::new(program.element(val), program.shape(val)?));
                }
                return self.append_static(task);
            }
            _ => task.kind = TaskKind::Dynamic(elements()),
        }
        self.append_plainly(task)
    }

    fn define(&mut self, slots: &[Slot], tensors: impl IntoIterator<Item = Tensor>) -> Result<()> {
        for (slot, tensor) in slots.iter().zip(tensors) {
            self.folded_bytes += tensor.bytes().len();
            self.slots[slot.0].ty = Some(Arg::from(&aligned(tensor)?));
        }
        Ok(())
    }

    pub(super) fn add(&mut self, ty: Option<Arg>) -> Slot {
        let slot = Slot(self.slots.len());
        self.slots.push(SlotInfo { ty, owner: slot, order: None, streamed: None, state: None });
        slot
    }
}

fn is_large_weight(tensor: &Tensor) -> bool {
    tensor.bytes().len() >= MIN_STREAMED_BYTES && tensor.dtype().is_numeric()
}
