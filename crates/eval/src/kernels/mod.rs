//! One kernel for each core op, prepared once for concrete types.
//!
//! Float32 and 8-bit quantized data have fast kernels. Other types are widened and take plain ones.

mod binary;
mod contract;
mod convert;
mod index;
mod math;
mod movement;
mod numbers;
pub(crate) mod parallel;
mod pool;
mod quantized;
mod reduce;
mod resize;
mod scan;
pub(crate) mod simd;
mod unary;
mod walk;
mod window;

use inseam_ir::{DType, Element, Shape, Tensor};
use inseam_ops::Op;

pub use self::contract::packs_any_weights;
pub use self::reduce::finite_peak;
use crate::buffer::{Buffer, Scratch};
use crate::error::{Result, fail};

/// Fills a result from operands. All are aligned, and have the types that the kernel was prepared for.
pub type Kernel = Box<dyn Fn(&[&[u8]], &mut [u8]) -> Result<()> + Send + Sync>;

fn kernel(run: impl Fn(&[&[u8]], &mut [u8]) -> Result<()> + Send + Sync + 'static) -> Result<Kernel> {
    Ok(Box::new(run))
}

/// The type of an operand or a result, and its value if that is known.
#[derive(Clone)]
pub struct Arg {
    pub element: Element,
    pub shape: Shape,
    pub constant: Option<Tensor>,
    /// It is a filter whose bytes have the input channels before the taps. See [`packs_any_weights`].
    pub has_taps_last: bool,
}

/// A clamp, in real numbers.
#[derive(Clone, Copy, PartialEq)]
pub struct Bounds {
    pub low: f32,
    pub high: f32,
}

/// What a kernel is prepared for.
#[derive(Clone, Copy)]
pub struct KernelSpec<'a> {
    pub operands: &'a [Arg],
    pub result: &'a Arg,
    /// Which of the op's results the kernel computes.
    pub which: usize,
    /// Applies to the result. Only for ops that [`takes_bounds`] names.
    pub bounds: Bounds,
}

impl Arg {
    pub fn new(element: impl Into<Element>, shape: impl Into<Shape>) -> Arg {
        Arg { element: element.into(), shape: shape.into(), constant: None, has_taps_last: false }
    }

    pub fn byte_size(&self) -> usize {
        self.count() * self.dtype().size()
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    fn dtype(&self) -> DType {
        self.element.dtype
    }

    fn is_f32(&self) -> bool {
        self.dtype() == DType::F32
    }

    /// Whether the stored numbers stand for others. Scales on a float type mean nothing.
    fn is_quantized(&self) -> bool {
        self.element.is_quantized() && self.dtype().is_integer()
    }

    /// The lengths before an axis, of it and after it.
    fn around(&self, axis: usize) -> [usize; 3] {
        [self.shape[..axis].iter().product(), self.shape[axis], self.shape[axis + 1..].iter().product()]
    }
}

impl KernelSpec<'_> {
    fn is_quantized(&self) -> bool {
        self.result.is_quantized() || self.operands.iter().any(Arg::is_quantized)
    }
}

impl From<&Tensor> for Arg {
    fn from(tensor: &Tensor) -> Arg {
        Arg { constant: Some(tensor.clone()), ..Arg::new(tensor.element().clone(), tensor.shape()) }
    }
}

impl PartialEq for Arg {
    fn eq(&self, other: &Arg) -> bool {
        match (&self.constant, &other.constant) {
            (Some(a), Some(b)) => same_tensor(a, b),
            (None, None) => {
                (&self.shape, &self.element, self.has_taps_last) == (&other.shape, &other.element, other.has_taps_last)
            }
            _ => false,
        }
    }
}

/// Equality that does not read the data of two tensors that share it.
pub fn same_tensor(a: &Tensor, b: &Tensor) -> bool {
    let (x, y): (&[u8], &[u8]) = (a.bytes(), b.bytes());
    a.shape() == b.shape() && a.element() == b.element() && (std::ptr::eq(x, y) || x == y)
}

impl Bounds {
    pub const NONE: Bounds = Bounds { low: f32::NEG_INFINITY, high: f32::INFINITY };

    /// NaN stays NaN.
    #[inline(always)]
    fn apply(self, x: f32) -> f32 {
        let x = if self.low > x { self.low } else { x };
        if self.high < x { self.high } else { x }
    }
}

/// Whether the op's kernel can clamp its result.
pub fn takes_bounds(op: &Op) -> bool {
    matches!(op, Op::MatMul { .. } | Op::Conv { .. } | Op::ConvTranspose { .. })
}

/// Whether the result has the bytes of the operand.
pub fn keeps_bytes(op: &Op) -> bool {
    matches!(op, Op::Reshape(_) | Op::Bitcast(_))
}

/// Whether the op's kernel sees its data as bytes, of any type and alignment.
pub fn only_copies(op: &Op) -> bool {
    op.is_movement() || matches!(op, Op::Gather { .. } | Op::GatherNd | Op::Bitcast(_))
}

/// The op has passed its type rule on these types.
pub fn prepare(op: &Op, spec: &KernelSpec<'_>) -> Result<Kernel> {
    for arg in spec.operands.iter().chain([spec.result]) {
        if arg.dtype().size() == 0 || !(only_copies(op) || arg.dtype().is_numeric()) {
            fail!(Unsupported, "tensors of {}", arg.dtype());
        }
    }
    if spec.result.count() == 0 {
        return kernel(|_, _| Ok(()));
    }
    match op {
        Op::Unary(unary) => unary::prepare(*unary, spec),
        Op::Binary(binary) => binary::prepare(*binary, spec),
        Op::Select => binary::select(spec),
        Op::Cast => convert::cast(spec),
        Op::Convert => convert::convert(&spec.operands[0], spec.result),
        Op::Reduce { kind, axes, .. } => reduce::prepare(op, *kind, axes, spec),
        Op::ArgExtreme { greatest, axis } => scan::arg_extreme(*greatest, *axis, spec),
        Op::CumSum { axis, exclusive, reverse } => scan::cumulative_sum(op, *axis, *exclusive, *reverse, spec),
        Op::Softmax { axis, beta } => scan::softmax(op, *axis, *beta, spec),
        Op::LogSoftmax { axis } => scan::softmax(op, *axis, 1.0, spec),
        Op::TopK { k } => scan::top_k(*k, spec),
        Op::MatMul { .. } | Op::Conv { .. } | Op::ConvTranspose { .. } => contract::prepare(op, spec),
        Op::Pool { kind, window } => pool::prepare(op, *kind, window, spec),
        Op::Resize { sampling, coordinates, .. } => resize::prepare(op, *sampling, *coordinates, spec),
        Op::Reshape(_) | Op::Bitcast(_) => movement::copy(spec),
        Op::Transpose(permutation) => movement::transpose(&spec.operands[0], permutation),
        Op::Slice(ranges) => movement::slice(ranges, spec),
        Op::Pad { amounts, mode } => movement::pad(amounts, *mode, spec),
        Op::Concat { axis } => movement::concat(*axis, spec),
        Op::Broadcast(_) => movement::broadcast(&spec.operands[0], &spec.result.shape),
        Op::Tile(repeats) => movement::tile(&spec.operands[0], repeats),
        Op::Gather { axis, batch_dims } => index::gather(*axis, *batch_dims, spec),
        Op::GatherNd => index::gather_nd(spec),
        Op::ScatterNd { combine } => index::scatter_nd(*combine, spec),
        Op::UpdateSlice => index::update_slice(spec),
        Op::Dims(dims) => convert::dims(dims, spec),
        _ => fail!(Unsupported, "{op:?} has no kernel"),
    }
}

/// Computes the op on the real numbers that its operands stand for, in a float type, and rounds once at the end.
fn through(dtype: DType, op: &Op, spec: &KernelSpec<'_>) -> Result<Kernel> {
    let (mut operands, mut steps) = (Vec::new(), Vec::new());
    for operand in spec.operands {
        let wide = Arg::new(dtype, operand.shape.clone());
        let step = (operand.dtype() != dtype).then(|| convert::convert(operand, &wide)).transpose()?;
        operands.push(step.as_ref().map_or(Ok(operand.clone()), |step| folded(step, operand, wide))?);
        steps.push(step);
    }
    let mut inner = if spec.result.dtype() == dtype || spec.result.dtype() == DType::Bool {
        prepare(op, &KernelSpec { operands: &operands, ..*spec })?
    } else {
        let wide = Arg::new(dtype, spec.result.shape.clone());
        let compute = prepare(op, &KernelSpec { operands: &operands, result: &wide, ..*spec })?;
        then(compute, wide.byte_size(), convert::convert(&wide, spec.result)?)?
    };
    for (position, (step, operand)) in steps.into_iter().zip(operands).enumerate() {
        if let Some(step) = step {
            inner = with_operand(position, step, operand, inner)?;
        }
    }
    Ok(inner)
}

/// `result`, with the value that `step` makes of `operand` if that is a constant.
fn folded(step: &Kernel, operand: &Arg, result: Arg) -> Result<Arg> {
    let Some(constant) = &operand.constant else { return Ok(result) };
    let mut buffer = Buffer::recycled(result.byte_size())?;
    step(&[constant.bytes()], &mut buffer)?;
    Ok(Arg::from(&buffer.into_tensor(&result.element, &result.shape)))
}

/// Passes one operand through `step`, which makes `made` of it, on its way to `inner`.
fn with_operand(position: usize, step: Kernel, made: Arg, inner: Kernel) -> Result<Kernel> {
    kernel(move |inputs, out| {
        let mut scratch;
        let mut replaced: [&[u8]; 3] = Default::default();
        replaced[..inputs.len()].copy_from_slice(inputs);
        replaced[position] = if let Some(constant) = &made.constant {
            constant.bytes()
        } else {
            scratch = Scratch::of::<u8>(made.byte_size())?;
            step(&[inputs[position]], &mut scratch)?;
            &scratch
        };
        inner(&replaced[..inputs.len()], out)
    })
}

/// Passes the `len` bytes that `first` computes to `second`.
fn then(first: Kernel, len: usize, second: Kernel) -> Result<Kernel> {
    kernel(move |inputs, out| {
        let mut scratch = Scratch::of::<u8>(len)?;
        first(inputs, &mut scratch)?;
        second(&[&scratch], out)
    })
}
