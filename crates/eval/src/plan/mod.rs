//! A flat list of prepared kernels, with the places that they work in.
//!
//! How ops are fused and values laid out never changes a bit of a result: the checks of exact rewrites rely on that.

mod arena;
mod build;
mod chains;
mod layouts;
mod lookups;
mod schedule;

use std::sync::Arc;

use inseam_ir::{DType, Element, Graph, NodeId, Tensor, ValueId};
use inseam_ops::Op;

pub use build::{Builder, MIN_SHARED_BYTES, MIN_STREAMED_BYTES, Slot, Weights};
pub use lookups::maps_a_table;

use self::arena::Arena;
use crate::buffer::{Buffer, aligned};
use crate::error::{Result, fail};
use crate::evaluate::apply;
use crate::kernels::{Arg, Kernel, finite_peak};
use crate::peak;

/// Carries out what a plan cannot do alone.
pub trait Host {
    /// Runs other graphs, or reads or writes a variable.
    fn perform(&mut self, op: &Op, operands: Vec<Tensor>) -> Result<Vec<Tensor>>;

    fn store(&mut self, state: ValueId, value: Tensor) -> Result<()>;

    fn note_peak(&mut self, value: ValueId, peak: f64);
}

pub struct Plan {
    steps: Vec<(NodeId, Step)>,
    outputs: Vec<Export>,
    constants: Vec<Tensor>,
    arena_size: usize,
    /// Roughly the bytes that its values and its copies of weights take.
    pub footprint: usize,
    /// The bytes that its kernels write in one run.
    pub work: u64,
}

enum Step {
    Kernel {
        kernel: Arc<Kernel>,
        operands: Vec<Place>,
        /// In the arena, or else the next buffer.
        start: Option<usize>,
        len: usize,
    },
    /// An op whose result shapes only show when it runs. Its results are appended to the tensors.
    Dynamic {
        op: Op,
        operands: Vec<Export>,
        elements: Vec<Element>,
    },
    Store {
        state: ValueId,
        value: Export,
    },
    Peak {
        value: ValueId,
        dtype: DType,
        place: Place,
    },
}

#[derive(Clone, Copy)]
enum Place {
    Constant(usize),
    /// Weights that the kernel holds itself.
    Held,
    /// An input, or a result of a dynamic step.
    Tensor(usize),
    /// A result that leaves the plan as a tensor.
    Buffer(usize),
    Arena {
        start: usize,
        len: usize,
    },
}

/// A value that is needed as a [`Tensor`]. It has a type here unless that only shows at run time.
struct Export {
    place: Place,
    ty: Option<Arg>,
    /// Nothing reads the buffer afterwards, so it need not be copied.
    takes_buffer: bool,
}

/// The values of one run.
struct Memory<'a> {
    constants: &'a [Tensor],
    tensors: Vec<Tensor>,
    buffers: Vec<Buffer>,
}

/// The arena on both sides of the result that is being written.
struct Around<'a> {
    before: &'a [u8],
    after: &'a [u8],
    after_start: usize,
}

impl Around<'_> {
    fn whole(arena: &[u8]) -> Around<'_> {
        Around { before: &[], after: arena, after_start: 0 }
    }
}

impl Plan {
    /// `inputs` have the types that the plan was built for. `graph` is there to name a node that fails.
    pub fn run(&self, inputs: impl Iterator<Item = Tensor>, graph: &Graph, host: &mut dyn Host) -> Result<Vec<Tensor>> {
        let tensors = inputs.map(aligned).collect::<Result<_>>()?;
        let mut memory =
            Memory { constants: &self.constants, tensors, buffers: Vec::with_capacity(self.outputs.len()) };
        let mut arena = Arena::of(self.arena_size)?;
        for (node, step) in &self.steps {
            memory.execute(step, &mut arena, host).map_err(|error| error.at(&graph[*node]))?;
        }
        self.outputs.iter().map(|output| memory.export(output, &arena)).collect()
    }

    /// Whether a run does nothing but compute its results from its inputs.
    pub fn is_pure(&self) -> bool {
        self.steps.iter().all(|(_, step)| match step {
            Step::Kernel { .. } => true,
            Step::Dynamic { op, .. } => !op.needs_module() && !matches!(op, Op::Routine(_)),
            Step::Store { .. } | Step::Peak { .. } => false,
        })
    }
}

impl Memory<'_> {
    fn execute(&mut self, step: &Step, arena: &mut [u8], host: &mut dyn Host) -> Result<()> {
        match step {
            &Step::Kernel { ref kernel, ref operands, start: Some(start), len } => {
                let (before, rest) = arena.split_at_mut(start);
                let (out, after) = rest.split_at_mut(len);
                self.call(kernel, operands, &Around { before, after, after_start: start + len }, out)
            }
            Step::Kernel { kernel, operands, start: None, len } => {
                let mut result = Buffer::recycled(*len)?;
                self.call(kernel, operands, &Around::whole(arena), &mut result)?;
                self.buffers.push(result);
                Ok(())
            }
            Step::Dynamic { op, operands, elements } => {
                let operands =
                    operands.iter().map(|operand| self.export(operand, arena)).collect::<Result<Vec<_>>>()?;
                let results =
                    if op.needs_module() { host.perform(op, operands)? } else { apply(op, &operands, elements)? };
                if results.len() != elements.len() {
                    fail!(Invalid, "it has {} results, not {}", results.len(), elements.len());
                }
                for (result, element) in results.into_iter().zip(elements) {
                    self.tensors.push(with_element(result, element)?);
                }
                Ok(())
            }
            Step::Store { state, value } => host.store(*state, self.export(value, arena)?),
            &Step::Peak { value, dtype, place } => {
                let greatest = match place {
                    Place::Constant(index) => peak(&self.constants[index]),
                    Place::Tensor(index) => peak(&self.tensors[index]),
                    _ => finite_peak(dtype, self.bytes(place, &Around::whole(arena)))?,
                };
                host.note_peak(value, greatest);
                Ok(())
            }
        }
    }

    fn call(&self, kernel: &Kernel, operands: &[Place], arena: &Around<'_>, out: &mut [u8]) -> Result<()> {
        let bytes = |place: Place| self.bytes(place, arena);
        match *operands {
            [a] => kernel(&[bytes(a)], out),
            [a, b] => kernel(&[bytes(a), bytes(b)], out),
            [a, b, c] => kernel(&[bytes(a), bytes(b), bytes(c)], out),
            _ => kernel(&Vec::from_iter(operands.iter().copied().map(bytes)), out),
        }
    }

    fn bytes<'s>(&'s self, place: Place, arena: &Around<'s>) -> &'s [u8] {
        match place {
            Place::Constant(index) => self.constants[index].bytes(),
            Place::Held | Place::Arena { len: 0, .. } => &[],
            Place::Tensor(index) => self.tensors[index].bytes(),
            Place::Buffer(index) => &self.buffers[index],
            Place::Arena { start, len } => match start.checked_sub(arena.after_start) {
                Some(offset) => &arena.after[offset..][..len],
                None => &arena.before[start..][..len],
            },
        }
    }

    fn export(&mut self, export: &Export, arena: &[u8]) -> Result<Tensor> {
        let tensor = match export.place {
            Place::Constant(index) => &self.constants[index],
            Place::Held => unreachable!("only kernels hold weights"),
            Place::Tensor(index) => &self.tensors[index],
            Place::Buffer(_) | Place::Arena { .. } => {
                let buffer = match export.place {
                    Place::Buffer(index) if export.takes_buffer => std::mem::take(&mut self.buffers[index]),
                    place => Buffer::copy_of(self.bytes(place, &Around::whole(arena)))?,
                };
                let ty = export.ty.as_ref().expect("kernels give values of known types");
                return Ok(buffer.into_tensor(&ty.element, &ty.shape));
            }
        };
        let retyped = export.ty.as_ref().and_then(|ty| tensor.reinterpreted(ty.element.clone(), ty.shape.to_vec()));
        Ok(retyped.unwrap_or_else(|| tensor.clone()))
    }
}

/// The stored numbers under the quantization that their new home declares, as runtimes pass them on.
pub fn with_element(tensor: Tensor, element: &Element) -> Result<Tensor> {
    if tensor.element() == element {
        return Ok(tensor);
    }
    match tensor.reinterpreted(element.clone(), tensor.shape().to_vec()) {
        Some(retyped) if tensor.dtype() == element.dtype => Ok(retyped),
        _ => fail!(Invalid, "{} is given where {} is needed", tensor.dtype(), element.dtype),
    }
}
