use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use inseam_ir::DType;
use inseam_ops::{Op, Unary};

use super::numbers::{Wide, greater, lesser, read, write};
use super::parallel::{ELEMENT_COST, elementwise, piecewise};
use super::simd::{map, map_inline, vectorized};
use super::{Bounds, Kernel, KernelSpec, kernel, math, quantized, through};
use crate::error::{Result, fail};

const CURVE_COST: usize = 4 * ELEMENT_COST;

pub fn prepare(op: Unary, spec: &KernelSpec<'_>) -> Result<Kernel> {
    let (x, dtype) = (&spec.operands[0], spec.result.dtype());
    if x.is_quantized() || spec.result.is_quantized() {
        return quantized::unary(op, spec).unwrap_or_else(|| through(DType::F32, &Op::Unary(op), spec));
    }
    match op {
        Unary::Not if dtype.is_float() => fail!(Invalid, "Not cannot take {dtype}"),
        _ if x.is_f32() => float32(op),
        _ if dtype.is_float() => plain(dtype, move |x| real(op, x)),
        Unary::Not if dtype == DType::Bool => plain(dtype, |x: i128| 1 - x),
        Unary::Not => plain(dtype, |x: i128| !x),
        Unary::Abs => plain(dtype, i128::abs),
        Unary::Neg => plain(dtype, |x: i128| -x),
        Unary::Sign => plain(dtype, i128::signum),
        Unary::Square => plain(dtype, |x: i128| x.wrapping_mul(x)),
        Unary::Ceil | Unary::Floor | Unary::Round => plain(dtype, |x: i128| x),
        Unary::Clamp { low, high } => plain(dtype, move |x: i128| x.max(low as i128).min(high as i128)),
        _ => fail!(Unsupported, "{op:?} on {dtype}"),
    }
}

fn plain<W: Wide>(dtype: DType, f: impl Fn(W) -> W + Send + Sync + 'static) -> Result<Kernel> {
    kernel(move |inputs, out| {
        let mut values = read(dtype, inputs[0])?;
        values.iter_mut().for_each(|x| *x = f(*x));
        write(dtype, &values, out);
        Ok(())
    })
}

fn float32(op: Unary) -> Result<Kernel> {
    match op {
        Unary::Abs => elementwise(f32::abs),
        Unary::Neg => elementwise(|x: f32| -x),
        Unary::Square => elementwise(|x: f32| x * x),
        Unary::Sqrt => elementwise(f32::sqrt),
        Unary::Rsqrt => elementwise(|x: f32| 1.0 / x.sqrt()),
        Unary::Floor => elementwise(f32::floor),
        Unary::Ceil => elementwise(f32::ceil),
        Unary::Round => elementwise(f32::round_ties_even),
        Unary::Exp => curve(math::exp),
        Unary::Tanh => curve(math::tanh),
        Unary::Logistic => curve(math::logistic),
        Unary::Erf => curve(math::erf),
        Unary::Gelu => curve(math::gelu),
        Unary::GeluTanh => curve(math::gelu_tanh),
        Unary::Log => curve_within(op, |x| (f32::MIN_POSITIVE..=f32::MAX).contains(&x), math::log),
        Unary::Sin | Unary::Cos => {
            let phase = if op == Unary::Cos { 0.5 } else { 0.0 };
            curve_within(
                op,
                |x| x.is_nan() | (x.abs() < math::MAX_ANGLE),
                #[inline(always)]
                move |x| math::sine(x, phase),
            )
        }
        Unary::Clamp { low, high } => elementwise(move |x| Bounds { low, high }.apply(x)),
        Unary::LeakyRelu { alpha } => elementwise(move |x: f32| if x > 0.0 { x } else { x * alpha }),
        Unary::HardSwish => elementwise(|x: f32| x * Bounds { low: 0.0, high: 6.0 }.apply(x + 3.0) * (1.0 / 6.0)),
        _ => piecewise(8 * CURVE_COST, move |x, out| map_inline(x, out, |x: f32| real(op, x.into()) as f32)),
    }
}

fn curve(f: impl Fn(f32) -> f32 + Copy + Send + Sync + 'static) -> Result<Kernel> {
    piecewise(CURVE_COST, move |x, out| map(x, out, f))
}

/// For a function that stands for the op only on usual numbers.
fn curve_within(
    op: Unary,
    is_usual: impl Fn(f32) -> bool + Copy + Send + Sync + 'static,
    f: impl Fn(f32) -> f32 + Copy + Send + Sync + 'static,
) -> Result<Kernel> {
    piecewise(CURVE_COST, move |x: &[f32], out| {
        map(x, out, f);
        if !vectorized!(x.iter().fold(true, |all, &x| all & is_usual(x))) {
            let others = x.iter().zip(out).filter(|(x, _)| !is_usual(**x));
            others.for_each(|(&x, out)| *out = real(op, x.into()) as f32);
        }
    })
}

/// The definition of each op on real numbers.
pub fn real(op: Unary, x: f64) -> f64 {
    match op {
        Unary::Abs => x.abs(),
        Unary::Neg => -x,
        Unary::Sign if x == 0.0 => 0.0,
        Unary::Sign => x.signum(),
        Unary::Ceil => x.ceil(),
        Unary::Floor => x.floor(),
        Unary::Round => x.round_ties_even(),
        Unary::Square => x * x,
        Unary::Sqrt => x.sqrt(),
        Unary::Rsqrt => 1.0 / x.sqrt(),
        Unary::Exp => libm::exp(x),
        Unary::Log => libm::log(x),
        Unary::Sin => libm::sin(x),
        Unary::Cos => libm::cos(x),
        Unary::Tanh => libm::tanh(x),
        Unary::Erf => libm::erf(x),
        Unary::Logistic => 1.0 / (1.0 + libm::exp(-x)),
        Unary::Not => f64::from(x == 0.0),
        Unary::Clamp { low, high } => lesser(greater(x, low.into()), high.into()),
        Unary::LeakyRelu { .. } | Unary::Elu { .. } if x > 0.0 => x,
        Unary::LeakyRelu { alpha } => x * f64::from(alpha),
        Unary::Elu { alpha } => libm::expm1(x) * f64::from(alpha),
        Unary::HardSwish => x * (x + 3.0).clamp(0.0, 6.0) / 6.0,
        Unary::Gelu => 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
        Unary::GeluTanh => 0.5 * x * (1.0 + libm::tanh(FRAC_2_PI.sqrt() * (x + 0.044_715 * x * x * x))),
    }
}
