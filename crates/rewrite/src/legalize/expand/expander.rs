//! What an expansion sees of its op, and builds with.

use std::borrow::Cow;
use std::ops::{Deref, DerefMut};

use inseam_ir::{DType, Element, Exactness, Tensor, TensorType};
use inseam_ops::{Binary, Op, Program, SliceAxis, Unary, Val};

use super::declined::{Built, Declined, OrDecline, needs};
use crate::Interval;
use crate::legalize::tables::Room;

/// The greatest float16, and the least that is normal.
pub(super) const HALF_MAX: f64 = 65_504.0;
const HALF_MIN_NORMAL: f64 = 1.0 / 16_384.0;

/// What an expansion may know of the target.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// The rank to aim for.
    pub max_rank: usize,
    /// The target computes float32 in float32. If not, it may use either precision.
    pub is_single_precision: bool,
    /// Up to this, integers are exact in the target's floats. `None` if floats may not stand in for them.
    pub exact_in_float: Option<f64>,
    /// When and how finely an axis of this op may be split.
    pub split: inseam_targets::Split,
    pub table_room: Room,
}

/// The op of an [`IsolatedOp`](super::IsolatedOp), with the program to which an expansion appends.
#[derive(Clone)]
pub(crate) struct Expander<'a> {
    /// Copied at the first change, so that an expansion for another op allocates nothing.
    pub program: Cow<'a, Program>,
    pub op: &'a Op,
    pub args: &'a [Val],
    /// The type of the first result.
    pub ty: &'a TensorType,
    pub result_count: usize,
    /// Applied to whatever the expansion returns.
    pub clamp: Option<(f32, f32)>,
    /// Of each argument.
    pub bounds: &'a [Interval],
    pub result_bounds: Interval,
    pub limits: Limits,
    pub variant: usize,
    /// Results after the first.
    pub more_results: Vec<Val>,
    pub exactness: Exactness,
}

impl Expander<'_> {
    /// The op itself, as a program.
    pub fn unchanged(mut self) -> Built<Program> {
        let result = self.same_op(self.args)?;
        self.finish(result)
    }

    /// Checks that `result` can stand for the op's own.
    pub fn finish(mut self, mut result: Val) -> Built<Program> {
        if let Some((low, high)) = self.clamp {
            result = self.un(Unary::Clamp { low, high }, result)?;
        }
        self.outputs = [&[result], &self.more_results[..]].concat();
        let (found, count) = (self.ty(result), self.outputs.len());
        if found != self.ty || count != self.result_count {
            let message = format!("{count} results of {found} stand for {} of {}", self.result_count, self.ty);
            // Dynamic lengths can be equal without a proof of it.
            let may_equal = found.may_equal(self.ty) && !self.ty.is_static() && count == self.result_count;
            return Err(if may_equal { Declined::Needs("static shapes".into()) } else { Declined::IllTyped(message) });
        }
        Ok(self.program.into_owned())
    }

    /// Declares that the expansion may round differently.
    pub fn rounds(&mut self) {
        self.exactness = self.exactness.max(Exactness::Rounding);
    }

    /// Declares that, unless the op works on integers, whose sums are exact in any order.
    pub fn rounds_floats(&mut self) {
        if self.ty.dtype().is_float() {
            self.rounds();
        }
    }

    pub fn approximates(&mut self) {
        self.exactness = Exactness::Approximate;
    }

    pub fn x(&self) -> Val {
        self.args[0]
    }

    /// Whether the op is a softmax, a scan or a search along one axis.
    pub fn op_has_one_axis(&self) -> bool {
        matches!(self.op, Op::Softmax { .. } | Op::LogSoftmax { .. } | Op::ArgExtreme { .. } | Op::CumSum { .. })
    }

    pub fn is_float(&self) -> bool {
        self.ty.dtype().is_float() && self.args.iter().all(|&arg| self.ty(arg).dtype().is_float())
    }

    /// Declines unless the operands and the result are floats.
    pub fn needs_floats(&self) -> Built<()> {
        needs(self.is_float(), "floats")
    }

    /// Whether the device may round the op's floats to float16.
    pub fn may_be_half(&self) -> bool {
        self.ty.dtype() == DType::F16 || !self.limits.is_single_precision
    }

    /// The greatest float in the narrowest precision that the device may use.
    pub fn greatest_float(&self) -> f64 {
        if self.may_be_half() { HALF_MAX } else { f32::MAX.into() }
    }

    /// Whether a constant keeps its relative accuracy in that precision.
    pub fn is_normal(&self, value: f64) -> bool {
        let least = if self.may_be_half() { HALF_MIN_NORMAL } else { f32::MIN_POSITIVE.into() };
        (least..=self.greatest_float()).contains(&value.abs())
    }

    pub fn is_quantized(&self) -> bool {
        self.ty.element.is_quantized() || self.args.iter().any(|&arg| self.ty(arg).element.is_quantized())
    }

    /// Only for expansions on static shapes.
    pub fn shape(&self, val: Val) -> Vec<usize> {
        self.ty(val).shape().unwrap_or_default()
    }

    pub fn result_shape(&self) -> Vec<usize> {
        self.ty.shape().unwrap_or_default()
    }

    /// The real number that a constant holds throughout.
    pub fn uniform(&self, val: Val) -> Option<f64> {
        self.tensor(val)?.uniform_value()
    }

    /// An op whose element type follows from its operands'.
    pub fn op(&mut self, op: Op, operands: &[Val]) -> Built {
        Ok(self.emit(op, operands)?)
    }

    /// An op that gives the element type of the op's result.
    pub fn last(&mut self, op: Op, operands: &[Val]) -> Built {
        if self.result_count > 1 {
            let results = self.emit_all(op, operands)?;
            self.more_results = results[1..].to_vec();
            return Ok(results[0]);
        }
        Ok(self.program.to_mut().emit_as(op, operands, self.ty.element.clone())?)
    }

    pub fn same_op(&mut self, operands: &[Val]) -> Built {
        self.last(self.op.clone(), operands)
    }

    pub fn un(&mut self, op: Unary, x: Val) -> Built {
        self.op(Op::Unary(op), &[x])
    }

    pub fn bin(&mut self, op: Binary, a: Val, b: Val) -> Built {
        self.op(Op::Binary(op), &[a, b])
    }

    pub fn num(&mut self, like: Val, value: f64) -> Built {
        Ok(self.scalar_like(like, value)?)
    }

    /// `a op value`.
    pub fn with(&mut self, op: Binary, a: Val, value: f64) -> Built {
        let b = self.num(a, value)?;
        self.bin(op, a, b)
    }

    /// A polynomial in `x`, from its coefficients with the highest power first.
    pub fn polynomial(&mut self, x: Val, terms: &[f64]) -> Built {
        let highest = self.num(x, terms[0])?;
        terms[1..].iter().try_fold(highest, |sum, &term| {
            self.bin(Binary::Mul, x, sum).and_then(|product| self.with(Binary::Add, product, term))
        })
    }

    pub fn ints(&mut self, dtype: DType, shape: &[usize], values: impl IntoIterator<Item = i64>) -> Val {
        self.constant(Tensor::from_ints(dtype, shape.to_vec(), &values.into_iter().collect::<Vec<_>>()))
    }

    pub fn convert(&mut self, x: Val, element: impl Into<Element>) -> Built {
        Ok(self.program.to_mut().convert(x, element)?)
    }

    pub fn cast(&mut self, x: Val, element: impl Into<Element>) -> Built {
        Ok(self.program.to_mut().cast(x, element)?)
    }

    pub fn reshape(&mut self, x: Val, shape: &[usize]) -> Built {
        Ok(self.program.to_mut().reshape(x, shape.iter().copied())?)
    }

    /// Gives `x` the shape of the op's result.
    pub fn restore(&mut self, x: Val) -> Built {
        self.reshape(x, &self.result_shape())
    }

    pub fn transpose(&mut self, x: Val, permutation: &[usize]) -> Built {
        Ok(self.program.to_mut().transpose(x, permutation)?)
    }

    pub fn broadcast(&mut self, x: Val, shape: &[usize]) -> Built {
        self.op(Op::Broadcast(shape.iter().map(|&length| length.into()).collect()), &[x])
    }

    pub fn slice(&mut self, x: Val, axis: usize, start: usize, length: usize) -> Built {
        self.strided(x, axis, start, length, 1)
    }

    pub fn strided(&mut self, x: Val, axis: usize, start: usize, length: usize, step: i64) -> Built {
        Ok(self.slice_axis(x, axis, SliceAxis { start: start.into(), step, length: length.into() })?)
    }

    pub fn concat(&mut self, axis: usize, parts: &[Val]) -> Built {
        self.op(Op::Concat { axis }, parts)
    }

    /// Pads one axis with the real number zero.
    pub fn pad_zeros(&mut self, x: Val, axis: usize, before: i64, after: i64) -> Built {
        let mut amounts = vec![(0, 0); self.rank(x)];
        amounts[axis] = (before, after);
        let zero = self.num(x, 0.0)?;
        self.op(Op::Pad { amounts, mode: inseam_ops::PadMode::Constant }, &[x, zero])
    }

    /// Rearranges a constant's stored numbers. Scales for each position of axis 0 stay valid if that axis is kept.
    pub fn rearranged(&mut self, constant: Val, edit: impl FnOnce(&mut Expander<'_>, Val) -> Built) -> Built {
        let tensor = self.tensor(constant).needing("constant weights")?.clone();
        let symmetric =
            tensor.element().quantization.as_ref().is_none_or(|q| q.zero_points.iter().all(|&zero| zero == 0));
        let stored = if tensor.element().per_tensor().is_some() || !symmetric {
            tensor.element().clone()
        } else {
            tensor.dtype().into()
        };
        let mut scratch = Expander { program: Cow::Owned(Program::new()), ..self.clone() };
        let plain = tensor.reinterpreted(stored, tensor.shape().to_vec()).expected("the same storage")?;
        let plain = scratch.constant(plain);
        scratch.outputs = vec![edit(&mut scratch, plain)?];
        let edited = crate::core::evaluate(&scratch.program, &[]).and_then(|mut results| results.pop());
        let edited = edited.needing("weights that the interpreter can move")?;
        let element = tensor
            .element()
            .with_axis_moved(|axis| (axis == 0 && edited.shape()[0] == tensor.shape()[0]).then_some(0))
            .needing("weights with one scale, or one for each output channel")?;
        Ok(self.constant(edited.reinterpreted(element, edited.shape().to_vec()).expected("the same storage")?))
    }
}

/// `shape` with unit axes in front, up to `rank`.
pub(super) fn aligned(shape: &[usize], rank: usize) -> Vec<usize> {
    [&vec![1; rank.saturating_sub(shape.len())], shape].concat()
}

/// `shape` with another length for one axis.
pub(super) fn resized(shape: &[usize], axis: usize, length: usize) -> Vec<usize> {
    [&shape[..axis], &[length], &shape[axis + 1..]].concat()
}

pub(super) fn count(shape: &[usize]) -> usize {
    shape.iter().product()
}

impl Deref for Expander<'_> {
    type Target = Program;

    fn deref(&self) -> &Program {
        &self.program
    }
}

impl DerefMut for Expander<'_> {
    fn deref_mut(&mut self) -> &mut Program {
        self.program.to_mut()
    }
}
