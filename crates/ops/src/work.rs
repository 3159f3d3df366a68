use std::ops::AddAssign;

use inseam_ir::{DType, Dim, Graph, Node, NodeId, TensorType};

use crate::{Binary, Dialect, Instr, Op, Program, Unary, lower_node};

/// What an op asks of any device. A target file prices each part.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Work {
    /// Multiply-accumulates in matrix products and convolutions.
    pub macs: f64,
    /// Other arithmetic, in additions' worth.
    pub arithmetic: f64,
    /// Bytes read and written.
    pub bytes: f64,
}

/// A rough price, in additions, of an exponential or the like.
const TRANSCENDENTAL: f64 = 8.0;
/// What an operation on one number costs, beside one on a lane of a vector.
const SCALAR: f64 = 4.0;

/// Lengths that are not fixed count as 1.
fn count(dims: &[Dim]) -> f64 {
    dims.iter().map(|dim| dim.fixed().unwrap_or(1) as f64).product()
}

/// The type by which a node's work is priced: that of the largest tensor that it computes on.
pub fn working_dtype(graph: &Graph, node: &Node) -> DType {
    let tensors = node.reads().filter(|&value| !graph.is_constant(value)).chain(node.outputs.iter().copied());
    let largest = tensors.map(|value| &graph[value].ty).max_by(|a, b| count(a.dims()).total_cmp(&count(b.dims())));
    largest.map_or(DType::F32, TensorType::dtype)
}

impl Work {
    /// Of an op without a meaning, only the traffic is known.
    pub fn of_node(dialect: &dyn Dialect, graph: &Graph, id: NodeId) -> Work {
        let node = &graph[id];
        let tensors = node.reads().chain(node.outputs.iter().copied());
        let traffic = || tensors.map(|value| Work::bytes_of(&graph[value].type_as_run())).sum();
        lower_node(dialect, graph, node)
            .map_or_else(|_| Work { bytes: traffic(), ..Work::default() }, |lowered| Work::of_program(&lowered.program))
    }

    /// The size of a tensor. Lengths that are not fixed count as 1.
    pub fn bytes_of(ty: &TensorType) -> f64 {
        count(ty.dims()) * ty.dtype().bits() as f64 / 8.0
    }

    /// The work of a program run as one fused op: only its inputs, weights and outputs count as traffic.
    pub fn of_program(program: &Program) -> Work {
        let mut total = Work::default();
        for instr in program.instrs() {
            total += Work { bytes: 0.0, ..Work::of_instr(program, instr) };
        }
        let written: f64 = program.outputs.iter().map(|&val| Work::bytes_of(program.ty(val))).sum();
        let sources = program.vals().filter(|&val| program.producer(val).is_none());
        let read: f64 = sources.map(|val| Work::bytes_of(program.ty(val))).sum();
        let selects = program.instrs().iter().all(|instr| reads_selectively(&instr.op));
        Work { bytes: written + if selects { written } else { read }, ..total }
    }

    pub fn of_instr(program: &Program, instr: &Instr) -> Work {
        let size = |vals: &[crate::Val]| vals.iter().map(|&val| Work::bytes_of(program.ty(val))).sum::<f64>();
        let dims = |position: usize| program.ty(instr.operands[position]).dims();
        let results = instr.results.first().map_or(0.0, |&val| count(program.ty(val).dims()));
        let (macs, arithmetic) = match &instr.op {
            Op::MatMul { transpose_lhs, .. } => {
                // Each sum has to be finished, which is most of the work of a thin product.
                (results * count(&dims(0)[dims(0).len() - 1 - usize::from(*transpose_lhs)..][..1]), results)
            }
            Op::Conv { .. } => (results * count(&dims(1)[1..]), 0.0),
            Op::ConvTranspose { .. } => (count(&dims(0)[..dims(0).len() - 1]) * count(dims(1)), 0.0),
            Op::Pool { window, .. } => (0.0, results * window.iter().map(|axis| axis.size as f64).product::<f64>()),
            // Five operations for each number in each stage of a fast transform, in kernels that use no vectors.
            Op::Fourier { .. } => {
                let signal = &dims(0)[..dims(0).len() - 1];
                (0.0, SCALAR * 5.0 * count(signal) * count(&signal[signal.len() - 1..]).log2())
            }
            Op::Resize { .. } => (0.0, 4.0 * results),
            Op::Reduce { .. } | Op::ArgExtreme { .. } | Op::CumSum { .. } => (0.0, count(dims(0))),
            Op::Softmax { .. } | Op::LogSoftmax { .. } | Op::TopK { .. } => (0.0, TRANSCENDENTAL * count(dims(0))),
            op if is_transcendental(op) => (0.0, TRANSCENDENTAL * results),
            op if op.is_elementwise() => (0.0, results),
            _ => (0.0, 0.0),
        };
        let read = size(if reads_selectively(&instr.op) { &instr.results } else { &instr.operands });
        Work { macs, arithmetic, bytes: read + size(&instr.results) }
    }
}

/// The op reads about as much as it writes, however large its operand is.
fn reads_selectively(op: &Op) -> bool {
    matches!(op, Op::Slice(_) | Op::Gather { .. } | Op::GatherNd | Op::Reshape(_))
}

fn is_transcendental(op: &Op) -> bool {
    use Unary::*;
    matches!(
        op,
        Op::Unary(Exp | Log | Sin | Cos | Tanh | Erf | Logistic | Elu { .. } | Gelu | GeluTanh)
            | Op::Binary(Binary::Pow | Binary::Atan2)
    )
}

impl AddAssign for Work {
    fn add_assign(&mut self, other: Work) {
        self.macs += other.macs;
        self.arithmetic += other.arithmetic;
        self.bytes += other.bytes;
    }
}
