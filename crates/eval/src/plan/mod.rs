//! A flat list of prepared kernels, with the buffers that they work in.
//!
//! How ops are fused and values laid out never changes a bit of a result: the checks of exact rewrites rely on that.

mod build;
mod chains;
mod layouts;
mod schedule;

use std::sync::Arc;

use inseam_ir::{Element, Graph, NodeId, Tensor, ValueId};
use inseam_ops::Op;

pub use build::{Builder, MIN_STREAMED_BYTES, Slot, Weights};

use crate::buffer::{Buffer, aligned};
use crate::error::{Result, fail};
use crate::evaluate::apply;
use crate::kernels::{Arg, Kernel};

/// Carries out what a plan cannot do alone.
pub trait Host {
    /// Runs other graphs, or reads or writes a variable.
    fn perform(&mut self, op: &Op, operands: Vec<Tensor>) -> Result<Vec<Tensor>>;

    fn store(&mut self, state: ValueId, value: Tensor) -> Result<()>;
}

pub struct Plan {
    steps: Vec<(NodeId, Step)>,
    outputs: Vec<Export>,
    memory: Memory,
    /// The sizes of the buffers, while they are released.
    released: Vec<usize>,
    /// The buffers that leave as tensors and so are allocated in each run, with their sizes.
    fresh: Vec<(usize, usize)>,
    /// Roughly the bytes that its buffers and its copies of weights take.
    pub footprint: usize,
    /// The bytes that its kernels write in one run.
    pub work: u64,
}

enum Step {
    Kernel {
        kernel: Arc<Kernel>,
        operands: Vec<Place>,
        buffer: usize,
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
}

#[derive(Clone, Copy)]
enum Place {
    Constant(usize),
    /// Weights that the kernel holds itself.
    Held,
    /// An input, or a result of a dynamic step.
    Tensor(usize),
    Buffer {
        index: usize,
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

#[derive(Default)]
struct Memory {
    constants: Vec<Tensor>,
    tensors: Vec<Tensor>,
    buffers: Vec<Buffer>,
}

impl Plan {
    /// `inputs` have the types that the plan was built for. `graph` is there to name a node that fails.
    pub fn run(
        &mut self,
        inputs: impl Iterator<Item = Tensor>,
        graph: &Graph,
        host: &mut dyn Host,
    ) -> Result<Vec<Tensor>> {
        let memory = &mut self.memory;
        memory.tensors.clear();
        for len in self.released.drain(..) {
            memory.buffers.push(Buffer::recycled(len)?);
        }
        for input in inputs {
            memory.tensors.push(aligned(input)?);
        }
        for &(index, len) in &self.fresh {
            if memory.buffers[index].len() != len {
                memory.buffers[index] = Buffer::recycled(len)?;
            }
        }
        for (node, step) in &self.steps {
            memory.execute(step, host).map_err(|error| error.at(&graph[*node]))?;
        }
        let outputs = self.outputs.iter().map(|output| memory.export(output)).collect();
        memory.tensors.clear();
        outputs
    }

    /// Whether a run does nothing but compute its results from its inputs.
    pub fn is_pure(&self) -> bool {
        self.steps.iter().all(|(_, step)| match step {
            Step::Kernel { .. } => true,
            Step::Dynamic { op, .. } => !op.needs_module() && !matches!(op, Op::Routine(_)),
            Step::Store { .. } => false,
        })
    }

    /// Gives up the buffers until the next run.
    pub fn release(&mut self) {
        self.released.extend(self.memory.buffers.drain(..).map(|buffer| buffer.len()));
    }
}

impl Memory {
    fn execute(&mut self, step: &Step, host: &mut dyn Host) -> Result<()> {
        match step {
            Step::Kernel { kernel, operands, buffer, len } => {
                let mut result = std::mem::take(&mut self.buffers[*buffer]);
                let out = &mut result[..*len];
                let outcome = match operands[..] {
                    [a] => kernel(&[self.bytes(a)], out),
                    [a, b] => kernel(&[self.bytes(a), self.bytes(b)], out),
                    [a, b, c] => kernel(&[self.bytes(a), self.bytes(b), self.bytes(c)], out),
                    _ => kernel(&operands.iter().map(|&place| self.bytes(place)).collect::<Vec<_>>(), out),
                };
                self.buffers[*buffer] = result;
                outcome
            }
            Step::Dynamic { op, operands, elements } => {
                let operands = operands.iter().map(|operand| self.export(operand)).collect::<Result<Vec<_>>>()?;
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
            Step::Store { state, value } => host.store(*state, self.export(value)?),
        }
    }

    fn bytes(&self, place: Place) -> &[u8] {
        match place {
            Place::Constant(index) => self.constants[index].bytes(),
            Place::Held => &[],
            Place::Tensor(index) => self.tensors[index].bytes(),
            Place::Buffer { index, len } => &self.buffers[index][..len],
        }
    }

    fn export(&mut self, export: &Export) -> Result<Tensor> {
        let tensor = match export.place {
            Place::Constant(index) => &self.constants[index],
            Place::Held => unreachable!("only kernels hold weights"),
            Place::Tensor(index) => &self.tensors[index],
            Place::Buffer { index, .. } => {
                let mut buffer = std::mem::take(&mut self.buffers[index]);
                if !export.takes_buffer {
                    self.buffers[index] = buffer;
                    buffer = Buffer::copy_of(self.bytes(export.place))?;
                }
                let ty = export.ty.as_ref().expect("buffers hold values of known types");
                return Ok(buffer.into_tensor(&ty.element, &ty.shape));
            }
        };
        let retyped = export.ty.as_ref().and_then(|ty| tensor.reinterpreted(ty.element.clone(), ty.shape.clone()));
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
