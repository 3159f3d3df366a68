use bytemuck::Pod;
use inseam_ir::{DType, Tensor};
use inseam_ops::{Binary, Op};

use super::numbers::{WIDENED_AT_ONCE, Wide, greater, lesser, read, widened, write};
use super::parallel::{ELEMENT_COST, elementwise, split};
use super::simd::{LANES, map_inline, vectorized, zip_inline};
use super::walk::{Walk, broadcast_strides};
use super::{Arg, Kernel, KernelSpec, folded, kernel, movement, quantized, through, with_operand};
use crate::buffer::{view, view_mut};
use crate::error::{Result, fail};

/// A constant is broadcast ahead of time to at most this many elements.
const MAX_SPREAD: usize = 1024;
/// Shorter runs are chosen faster element by element.
const MIN_CHOSEN_RUN: usize = 16;

pub fn prepare(op: Binary, spec: &KernelSpec<'_>) -> Result<Kernel> {
    let dtype = spec.operands[0].dtype();
    if spec.operands.iter().any(Arg::is_quantized) {
        return match quantized::binary(op, spec) {
            Some(inner) => broadcasting(spec, inner?),
            None => through(DType::F32, &Op::Binary(op), spec),
        };
    }
    match op {
        Binary::And if dtype == DType::Bool => broadcasting(spec, flat(|a: u8, b| u8::from((a != 0) & (b != 0)))?),
        Binary::Or if dtype == DType::Bool => broadcasting(spec, flat(|a: u8, b| u8::from((a | b) != 0))?),
        _ if op.is_comparison() => broadcasting(spec, comparison(op, dtype)?),
        _ if dtype == DType::F32 => float32(op, spec),
        Binary::Add if dtype == DType::I32 => strided(spec, i32::wrapping_add),
        Binary::Sub if dtype == DType::I32 => strided(spec, i32::wrapping_sub),
        Binary::Mul if dtype == DType::I32 => strided(spec, i32::wrapping_mul),
        Binary::Max if dtype == DType::I32 => broadcasting(spec, flat(<i32 as Ord>::max)?),
        Binary::Min if dtype == DType::I32 => broadcasting(spec, flat(<i32 as Ord>::min)?),
        _ if dtype.is_float() => broadcasting(spec, plain(dtype, dtype, move |a, b| real(op, a, b))?),
        _ => broadcasting(spec, plain(dtype, dtype, move |a, b| integer(op, dtype, a, b))?),
    }
}

/// `(condition, if true, if false)`.
pub fn select(spec: &KernelSpec<'_>) -> Result<Kernel> {
    fn sized<T: Pod>(spec: &KernelSpec<'_>) -> Result<Kernel> {
        let walk = broadcast_walk::<3>(spec);
        if walk.run.strides[0] == 0 && walk.run.length >= MIN_CHOSEN_RUN {
            return whole_runs::<T>(walk);
        }
        let each = kernel(|inputs, out| {
            let choices = view::<T>(inputs[1]).iter().zip(view::<T>(inputs[2]));
            vectorized!(for ((out, &condition), (&yes, &no)) in view_mut(out).iter_mut().zip(inputs[0]).zip(choices) {
                *out = std::hint::select_unpredictable(condition != 0, yes, no);
            });
            Ok(())
        });
        broadcasting(spec, each?)
    }
    match spec.result.dtype().size() {
        1 => sized::<u8>(spec),
        2 => sized::<u16>(spec),
        4 => sized::<u32>(spec),
        _ => sized::<u64>(spec),
    }
}

/// A select in which one condition holds for each run of the walk, as when a loop sets one row of its list.
fn whole_runs<T: Pod>(walk: Walk<3>) -> Result<Kernel> {
    kernel(move |inputs, out| {
        let (out, mut done) = (view_mut::<T>(out), 0);
        walk.runs(0..out.len(), |offsets, length| {
            let side = if inputs[0][offsets[0]] != 0 { 1 } else { 2 };
            let (source, out) = (&view::<T>(inputs[side])[offsets[side]..], &mut out[done..][..length]);
            if walk.run.strides[side] == 0 {
                out.fill(source[0])
            } else {
                out.copy_from_slice(&source[..length])
            }
            done += length;
        });
        Ok(())
    })
}

/// Gives `inner` all its operands in the shape of the result.
fn broadcasting(spec: &KernelSpec<'_>, mut inner: Kernel) -> Result<Kernel> {
    for (position, operand) in spec.operands.iter().enumerate() {
        if operand.count() != spec.result.count() {
            let whole = Arg::new(operand.dtype(), spec.result.shape.clone());
            let spread = movement::broadcast(operand, &whole.shape)?;
            let whole = if whole.count() <= MAX_SPREAD { folded(&spread, operand, whole)? } else { whole };
            inner = with_operand(position, spread, whole, inner)?;
        }
    }
    Ok(inner)
}

/// A fast kernel for operands of one shape.
fn flat<T: Pod, U: Pod>(f: impl Fn(T, T) -> U + Copy + Send + Sync + 'static) -> Result<Kernel> {
    kernel(move |inputs, out| {
        vectorized!(zip_inline(view(inputs[0]), view(inputs[1]), view_mut(out), f));
        Ok(())
    })
}

/// A plain kernel for operands of one shape.
pub fn plain<W: Wide>(
    operands: DType,
    result: DType,
    f: impl Fn(W, W) -> Result<W> + Send + Sync + 'static,
) -> Result<Kernel> {
    kernel(move |inputs, out| {
        let [left, right] = [0, 1].map(|side| inputs[side].chunks(WIDENED_AT_ONCE * operands.size()));
        for ((left, right), out) in left.zip(right).zip(out.chunks_mut(WIDENED_AT_ONCE * result.size())) {
            let mut values = read(operands, left)?;
            for (a, b) in values.iter_mut().zip(read(operands, right)?) {
                *a = f(*a, b)?;
            }
            write(result, &values, out);
        }
        Ok(())
    })
}

fn comparison(op: Binary, dtype: DType) -> Result<Kernel> {
    match dtype {
        DType::F32 => flat(move |a: f32, b| u8::from(holds(op, a, b))),
        DType::I32 => flat(move |a: i32, b| u8::from(holds(op, a, b))),
        _ => widened!(dtype, compare(op, dtype)),
    }
}

fn compare<W: Wide>(op: Binary, dtype: DType) -> Result<Kernel> {
    plain(dtype, DType::Bool, move |a: W, b: W| Ok(if holds(op, a, b) { W::ONE } else { W::ZERO }))
}

#[inline(always)]
pub fn holds<T: PartialOrd>(comparison: Binary, a: T, b: T) -> bool {
    match comparison {
        Binary::Equal => a == b,
        Binary::Less => a < b,
        Binary::LessEqual => a <= b,
        Binary::Greater => a > b,
        Binary::GreaterEqual => a >= b,
        _ => a != b,
    }
}

fn float32(op: Binary, spec: &KernelSpec<'_>) -> Result<Kernel> {
    let exponent = || spec.operands[1].constant.as_ref().filter(|_| spec.operands[0].count() == spec.result.count());
    match op {
        Binary::Add => strided(spec, |a: f32, b| a + b),
        Binary::Sub => strided(spec, |a: f32, b| a - b),
        Binary::Mul => strided(spec, |a: f32, b| a * b),
        Binary::Div => strided(spec, |a: f32, b| a / b),
        Binary::Max => strided::<f32>(spec, greater),
        Binary::Min => strided::<f32>(spec, lesser),
        Binary::SquaredDifference => strided(spec, |a: f32, b| (a - b) * (a - b)),
        Binary::Prelu => strided(spec, |a: f32, b| if a >= 0.0 { a } else { a * b }),
        Binary::Pow if exponent().and_then(Tensor::uniform_value) == Some(2.0) => elementwise(|a: f32| a * a),
        Binary::Pow if exponent().and_then(Tensor::uniform_value) == Some(3.0) => {
            elementwise(|a: f32| cube(a.into()) as f32)
        }
        // The quotient is rounded to float32 before its floor is taken.
        Binary::FloorDiv => strided(spec, |a: f32, b| (a / b).floor()),
        _ => broadcasting(spec, plain(DType::F32, DType::F32, move |a, b| real(op, a, b))?),
    }
}

/// Steps through the operands in the order of the result.
pub fn broadcast_walk<const N: usize>(spec: &KernelSpec<'_>) -> Walk<N> {
    let shape = &spec.result.shape;
    let strides: [_; N] = std::array::from_fn(|at| broadcast_strides(&spec.operands[at].shape, shape.len()));
    Walk::new(shape, strides.each_ref().map(Vec::as_slice), [0; N])
}

/// Reads broadcast operands in place, unless that leaves runs too short for vectors.
fn strided<T: Pod>(spec: &KernelSpec<'_>, f: impl Fn(T, T) -> T + Copy + Send + Sync + 'static) -> Result<Kernel> {
    let walk = broadcast_walk::<2>(spec);
    let is_spread_once = |arg: &Arg| arg.count() == walk.count() || arg.constant.is_some();
    let is_ready = walk.count() <= MAX_SPREAD && spec.operands.iter().all(is_spread_once);
    let is_choppy = walk.run.length < walk.count().min(if is_ready { 32 * LANES } else { LANES });
    let walk = if is_choppy { Walk::new(&[walk.count()], [&[1], &[1]], [0, 0]) } else { walk };
    let run = kernel(move |inputs, out| {
        split(out, size_of::<T>(), ELEMENT_COST, &|start, out| {
            vectorized!(combine(&walk, start, view(inputs[0]), view(inputs[1]), view_mut(out), f));
            Ok(())
        })
    });
    if is_choppy { broadcasting(spec, run?) } else { run }
}

#[inline(always)]
fn combine<T: Copy>(walk: &Walk<2>, start: usize, a: &[T], b: &[T], out: &mut [T], f: impl Fn(T, T) -> T) {
    let mut done = 0;
    walk.runs(
        start..start + out.len(),
        #[inline(always)]
        |[i, j], length| {
            let (a, b, out) = (&a[i..], &b[j..], &mut out[done..done + length]);
            let (first_a, first_b) = (a[0], b[0]);
            match walk.run.strides {
                [0, _] => map_inline(b, out, |b| f(first_a, b)),
                [_, 0] => map_inline(a, out, |a| f(a, first_b)),
                _ => zip_inline(a, b, out, &f),
            }
            done += length;
        },
    );
}

fn real(op: Binary, a: f64, b: f64) -> Result<f64> {
    Ok(match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::FloorDiv => (a / b).floor(),
        Binary::FloorMod if a % b != 0.0 && (a % b < 0.0) != (b < 0.0) => a % b + b,
        Binary::FloorMod => a % b,
        Binary::Pow if b == 2.0 => a * a,
        Binary::Pow if b == 3.0 => cube(a),
        Binary::Pow => libm::pow(a, b),
        Binary::Max => greater(a, b),
        Binary::Min => lesser(a, b),
        Binary::SquaredDifference => (a - b) * (a - b),
        Binary::Prelu if a >= 0.0 => a,
        Binary::Prelu => a * b,
        Binary::Atan2 => libm::atan2(a, b),
        _ => fail!(Invalid, "{op:?} cannot take floats"),
    })
}

#[inline(always)]
fn cube(a: f64) -> f64 {
    a * a * a
}

/// The result wraps when it is stored.
fn integer(op: Binary, dtype: DType, a: i128, b: i128) -> Result<i128> {
    let floor_div = || a / b - i128::from(a % b != 0 && (a < 0) != (b < 0));
    let shift = || b.clamp(0, dtype.bits() as i128 - 1);
    Ok(match op {
        Binary::Div | Binary::FloorDiv | Binary::FloorMod if b == 0 => fail!(BadData, "an integer is divided by zero"),
        Binary::Pow if b < 0 => fail!(BadData, "an integer is raised to a negative power"),
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a.wrapping_mul(b),
        Binary::Div => a / b,
        Binary::FloorDiv => floor_div(),
        Binary::FloorMod => a - floor_div() * b,
        Binary::Pow => power(a, b),
        Binary::Max => a.max(b),
        Binary::Min => a.min(b),
        Binary::SquaredDifference => (a - b).wrapping_mul(a - b),
        Binary::Prelu if a >= 0 => a,
        Binary::Prelu => a.wrapping_mul(b),
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::ShiftLeft => a << shift(),
        Binary::ShiftRight => a >> shift(),
        _ => fail!(Unsupported, "{op:?} on {dtype}"),
    })
}

fn power(base: i128, exponent: i128) -> i128 {
    let bits = (0..i128::BITS - exponent.leading_zeros()).rev();
    bits.fold(1, |result: i128, bit| result.times(result).times(if exponent >> bit & 1 == 1 { base } else { 1 }))
}
