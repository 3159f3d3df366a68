use inseam_ops::Unary;

use super::curves::{Pieces, Short, Sigmoid, inverse_sqrt};
use super::fixed::{Grid, Multiplier, rounding_shift};
use super::with_tail;
use crate::buffer::{Scratch, view_mut};
use crate::error::{Result, fail};
use crate::kernels::parallel::{ELEMENT_COST, elementwise, piecewise};
use crate::kernels::unary::real;
use crate::kernels::{Bounds, Kernel, KernelSpec, kernel};

/// From steps from zero to a stored number.
type Map = Box<dyn Fn(i32) -> i32 + Send + Sync>;

/// For bytes, the kernel looks the results up.
fn tabulate(from: Grid, to: Grid, f: Map) -> Result<Kernel> {
    if from.is_byte() && to.is_byte() {
        let table: [u8; 256] = std::array::from_fn(|byte| f(from.load(byte as u8) - from.zero_point) as u8);
        return piecewise(2 * ELEMENT_COST, move |x: &[u8], out: &mut [u8]| {
            let (words, rest) = out.as_chunks_mut::<8>();
            let (sources, last) = x.as_chunks::<8>();
            words.iter_mut().zip(sources).for_each(|(out, bytes)| *out = bytes.map(|byte| table[usize::from(byte)]));
            rest.iter_mut().zip(last).for_each(|(out, &byte)| *out = table[usize::from(byte)]);
        });
    }
    kernel(move |inputs, out| {
        let mut scratch = Scratch::of::<i32>(out.len() / to.dtype.size())?;
        let values = view_mut(&mut scratch);
        from.read(inputs[0], values);
        values.iter_mut().for_each(|x| *x = f(*x - from.zero_point));
        to.write(values, out);
        Ok(())
    })
}

pub fn requantize(from: Grid, to: Grid, count: usize) -> Result<Kernel> {
    let multiplier = Multiplier::new(f64::from(from.scale) / f64::from(to.scale));
    let plain = tabulate(from, to, Box::new(move |x| to.store(multiplier.apply(x))))?;
    if !(from.is_byte() && to.is_byte()) {
        return Ok(plain);
    }
    with_tail(count, 16, tabulate(from, to, Box::new(move |x| to.store(multiplier.apply_upward(x))))?, plain)
}

/// From float32.
pub fn quantize(to: Grid, count: usize) -> Result<Kernel> {
    let inverse = (1.0 / f64::from(to.scale)) as f32;
    let quick = move |x: f32| to.nearest_steps(x * inverse);
    let exact = move |x: f32| to.nearest_steps((f64::from(x) / f64::from(to.scale)).round() as f32);
    let (body, tail) = match to.is_byte() {
        true => (elementwise(move |x| quick(x) as u8)?, elementwise(move |x| exact(x) as u8)?),
        false => (elementwise(move |x| quick(x) as i16)?, elementwise(move |x| exact(x) as i16)?),
    };
    with_tail(count, 8, body, tail)
}

pub fn unary(op: Unary, spec: &KernelSpec<'_>) -> Option<Result<Kernel>> {
    let (from, to) = (Grid::of(&spec.operands[0])?, Grid::of(spec.result)?);
    let mapping = tabulate(from, to, map(op, from, to)?);
    Some(if matches!(op, Unary::Sqrt | Unary::Rsqrt) {
        mapping.and_then(|m| without_negatives(from, m))
    } else {
        mapping
    })
}

fn without_negatives(from: Grid, inner: Kernel) -> Result<Kernel> {
    kernel(move |inputs, out| {
        let mut scratch = Scratch::of::<i32>(inputs[0].len() / from.dtype.size())?;
        let values = view_mut(&mut scratch);
        from.read(inputs[0], values);
        if values.iter().any(|&x| x < from.zero_point) {
            fail!(BadData, "a quantized number under a root is negative");
        }
        inner(inputs, out)
    })
}

fn map(op: Unary, from: Grid, to: Grid) -> Option<Map> {
    let rescale = Multiplier::new((from.scale / to.scale).into());
    let is_short = !from.is_byte() && !to.is_byte() && from.zero_point == 0 && to.zero_point == 0;
    Some(match op {
        Unary::Clamp { low, high } => {
            let to = to.within(Bounds { low, high });
            Box::new(move |x| to.store(rescale.apply(x)))
        }
        Unary::Abs => Box::new(move |x| to.store(rescale.apply(x.abs()))),
        Unary::LeakyRelu { alpha } => {
            // The kernel for bytes applies the sign after it has rounded.
            let sign = if from.is_byte() && alpha < 0.0 { -1 } else { 1 };
            let leak = Multiplier::new((from.scale * alpha * sign as f32 / to.scale).into());
            Box::new(move |x| to.store(if x >= 0 { rescale.apply(x) } else { leak.apply(x).wrapping_mul(sign) }))
        }
        Unary::Sqrt => Box::new(move |x| to.store(((x as f32 * from.scale).sqrt() / to.scale).min(1e6) as i32)),
        Unary::Rsqrt if from.is_byte() => rsqrt(from, to),
        Unary::HardSwish if from.is_byte() => hard_swish(from, to)?,
        Unary::Logistic | Unary::Tanh if is_short && to.scale == 1.0 / 32768.0 => {
            let sigmoid = Sigmoid::new(op == Unary::Tanh, from.scale);
            Box::new(move |x| to.store(sigmoid.at(x)))
        }
        Unary::Exp | Unary::Log | Unary::Rsqrt | Unary::Gelu | Unary::GeluTanh if is_short => {
            let (least, most) = (-32768.0 * to.scale, 32767.0 * to.scale);
            let f = |x: f32| match op {
                Unary::Rsqrt if x <= 0.0 => most,
                Unary::Log if x <= 0.0 => least,
                _ => single(op, x),
            };
            let pieces = Pieces::new(-32768.0 * from.scale, 32767.0 * from.scale, most - least, f);
            Box::new(move |x| pieces.at(x))
        }
        Unary::Log => Box::new(move |x| if x <= 0 { to.low } else { looked_up(op, from, to, x) }),
        _ => Box::new(move |x| looked_up(op, from, to, x)),
    })
}

fn looked_up(op: Unary, from: Grid, to: Grid, steps: i32) -> i32 {
    to.nearest_steps((single(op, steps as f32 * from.scale) * (1.0 / to.scale)).round())
}

/// The op in float32, rounded after each step of its usual formula.
fn single(op: Unary, x: f32) -> f32 {
    let exactly = |op: Unary, x: f32| real(op, x.into()) as f32;
    match op {
        Unary::Logistic => 1.0 / (1.0 + exactly(Unary::Exp, -x)),
        Unary::Rsqrt => 1.0 / x.sqrt(),
        Unary::Gelu => 0.5 * x * libm::erfc((x * -std::f32::consts::FRAC_1_SQRT_2).into()) as f32,
        Unary::GeluTanh => 0.5 * x * (1.0 + exactly(Unary::Tanh, 0.797_884_6 * (x + 0.044_715 * x * x * x))),
        _ => exactly(op, x),
    }
}

fn rsqrt(from: Grid, to: Grid) -> Map {
    const FRACTION_BITS: i32 = 20;
    let scale = Multiplier::new(1.0 / f64::from(from.scale.sqrt() * to.scale));
    let scale = Multiplier::from_parts(scale.mantissa, scale.exponent() - FRACTION_BITS);
    Box::new(move |x| {
        if x <= 0 {
            return to.high;
        }
        let root = inverse_sqrt(x);
        to.store(scale.apply(Multiplier::from_parts(root.mantissa, root.exponent() + FRACTION_BITS).apply(1)))
    })
}

/// In 16-bit arithmetic, on an input with seven more bits.
fn hard_swish(from: Grid, to: Grid) -> Option<Map> {
    let fine = from.scale / 128.0;
    let [scale, gate] = [to.scale, 3.0 / 32768.0].map(|scale| Multiplier::new((fine / scale).into()));
    let short = |multiplier: Multiplier| Short::saturate((i64::from(multiplier.mantissa) + (1 << 15)) >> 16);
    let f = move |x: i32| {
        let slope = Short::product(Short::doubled(x << 7, gate.left.saturating_sub(1)), short(gate));
        let opening = (rounding_shift(Short::doubled(slope, gate.left.min(1)), gate.right) + (1 << 15)) >> 1;
        to.store(rounding_shift(opening * Short::product(x << 7, short(scale)) / (1 << 15), scale.right))
    };
    (scale.left == 0).then(|| Box::new(f) as Map)
}
