//! Elementwise ops in terms of other elementwise ops.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use inseam_ir::DType;
use inseam_ops::{Binary, Op, Unary, Val};

use super::prelude::*;

super::table! {
    RESPELL on Any: swap_operands;
    EXPAND on Any: signed_unary, clamp_as_bounds, clamp_apart, bound_as_clamp, float_unary, rectifier_as_slope,
        gelu_by_tanh, logistic_by_tanh, float_binary, power, integer_division, negated_comparison, logic_as_select, cast_as_choice;
    EXPAND on Static: broadcast_operand * 3;
}

fn swap_operands(cx: &mut Expander<'_>) -> Built {
    use Binary::*;
    let Op::Binary(op) = *cx.op else { return Err(OtherOp) };
    let swapped = match op {
        Add | Mul | Max | Min | SquaredDifference | And | Or | Xor | Equal | NotEqual => op,
        Less => Greater,
        Greater => Less,
        LessEqual => GreaterEqual,
        GreaterEqual => LessEqual,
        _ => return Err(OtherOp),
    };
    cx.last(Op::Binary(swapped), &[cx.args[1], cx.x()])
}

fn needs_signs(cx: &Expander<'_>) -> Built<()> {
    let is_signed = cx.ty.dtype().is_float() || cx.ty.dtype().is_signed_integer();
    needs(is_signed && !cx.is_quantized(), "floats or signed integers")
}

fn signed_unary(cx: &mut Expander<'_>) -> Built {
    let Op::Unary(op @ (Unary::Square | Unary::Neg | Unary::Abs | Unary::Sign)) = *cx.op else { return Err(OtherOp) };
    needs_signs(cx)?;
    let x = cx.x();
    match op {
        Unary::Square => cx.bin(Binary::Mul, x, x),
        Unary::Neg => cx.with(Binary::Mul, x, -1.0),
        Unary::Abs => cx.un(Unary::Neg, x).and_then(|negated| cx.bin(Binary::Max, x, negated)),
        Unary::Sign => {
            let (above, below) = (cx.with(Binary::Greater, x, 0.0)?, cx.with(Binary::Less, x, 0.0)?);
            let (above, below) = (cx.cast(above, cx.ty.dtype())?, cx.cast(below, cx.ty.dtype())?);
            cx.bin(Binary::Sub, above, below)
        }
        _ => Err(OtherOp),
    }
}

fn clamp_as_bounds(cx: &mut Expander<'_>) -> Built {
    let Op::Unary(Unary::Clamp { low, high }) = *cx.op else { return Err(OtherOp) };
    let x = cx.convert(cx.x(), cx.ty.element.clone())?;
    if x != cx.x() {
        cx.rounds();
    }
    bounded(cx, x, (low, high))
}

fn bounded(cx: &mut Expander<'_>, x: Val, (low, high): (f32, f32)) -> Built {
    let mut bounds = [(Binary::Max, low), (Binary::Min, high)].into_iter().filter(|(_, bound)| bound.is_finite());
    bounds.try_fold(x, |x, (op, bound)| cx.with(op, x, bound.into()))
}

/// For a clamp that the op before it cannot fuse.
fn clamp_apart(cx: &mut Expander<'_>) -> Built {
    let clamp = cx.clamp.take().ok_or(OtherOp)?;
    cx.same_op(cx.args).and_then(|result| bounded(cx, result, clamp))
}

fn bound_as_clamp(cx: &mut Expander<'_>) -> Built {
    let Op::Binary(op @ (Binary::Max | Binary::Min)) = *cx.op else { return Err(OtherOp) };
    let bound = cx.uniform(cx.args[1]).filter(|&bound| f64::from(bound as f32) == bound);
    let bound = bound.needing("a bound that is one float32 constant")? as f32;
    needs(cx.ty(cx.x()) == cx.ty, "an operand of the result's type")?;
    let (low, high) = if op == Binary::Max { (bound, f32::INFINITY) } else { (f32::NEG_INFINITY, bound) };
    cx.un(Unary::Clamp { low, high }, cx.x())
}

/// `x × factor + offset`.
fn affine(cx: &mut Expander<'_>, x: Val, factor: f64, offset: f64) -> Built {
    let scaled = cx.with(Binary::Mul, x, factor)?;
    cx.with(Binary::Add, scaled, offset)
}

/// `max(x, 0) + below(min(x, 0))`.
fn two_sided(cx: &mut Expander<'_>, below: impl FnOnce(&mut Expander<'_>, Val) -> Built) -> Built {
    let (positive, negative) = (cx.with(Binary::Max, cx.x(), 0.0)?, cx.with(Binary::Min, cx.x(), 0.0)?);
    let negative = below(cx, negative)?;
    cx.bin(Binary::Add, positive, negative)
}

fn float_unary(cx: &mut Expander<'_>) -> Built {
    use Unary::{Ceil, Elu, Floor, Gelu, GeluTanh, HardSwish, LeakyRelu, Logistic, Rsqrt, Tanh};
    let Op::Unary(op) = *cx.op else { return Err(OtherOp) };
    is_for(matches!(
        op,
        Ceil | Floor | Rsqrt | LeakyRelu { .. } | Elu { .. } | Logistic | Tanh | HardSwish | Gelu | GeluTanh
    ))?;
    cx.needs_floats()?;
    let x = cx.x();
    if !matches!(op, Unary::Ceil | Unary::Floor | Unary::LeakyRelu { .. }) {
        cx.rounds();
    }
    // These are `x` times a gate.
    let gate = match op {
        Unary::Ceil | Unary::Floor => {
            let negated = cx.un(Unary::Neg, x)?;
            let rounded = cx.un(if op == Unary::Ceil { Unary::Floor } else { Unary::Ceil }, negated)?;
            return cx.un(Unary::Neg, rounded);
        }
        Unary::Rsqrt => {
            let (root, one) = (cx.un(Unary::Sqrt, x)?, cx.num(x, 1.0)?);
            return cx.bin(Binary::Div, one, root);
        }
        Unary::LeakyRelu { alpha } => {
            return two_sided(cx, |cx, negative| cx.with(Binary::Mul, negative, alpha.into()));
        }
        Unary::Elu { alpha } => return two_sided(cx, |cx, negative| scaled_expm1(cx, negative, alpha.into())),
        Unary::Logistic => return logistic_by_exp(cx),
        Unary::Tanh => return tanh_by_logistic(cx),
        Unary::HardSwish => {
            let shifted = cx.with(Binary::Add, x, 3.0)?;
            let clamped = cx.un(Unary::Clamp { low: 0.0, high: 6.0 }, shifted)?;
            cx.with(Binary::Mul, clamped, 1.0 / 6.0)?
        }
        Unary::Gelu => {
            let scaled = cx.with(Binary::Mul, x, FRAC_1_SQRT_2)?;
            cx.un(Unary::Erf, scaled).and_then(|erf| affine(cx, erf, 0.5, 0.5))?
        }
        Unary::GeluTanh => {
            // The gate is 0 or 1 from ±10 on, and the cube would overflow float16 at about 120.
            let x = if cx.may_be_half() { limited(cx, 10.0)? } else { x };
            let (square, factor) = (cx.bin(Binary::Mul, x, x)?, (2.0 / PI).sqrt());
            let cubic = affine(cx, square, 0.044715 * factor, factor).and_then(|sum| cx.bin(Binary::Mul, sum, x))?;
            cx.un(Unary::Tanh, cubic).and_then(|tanh| affine(cx, tanh, 0.5, 0.5))?
        }
        _ => return Err(OtherOp),
    };
    cx.bin(Binary::Mul, x, gate)
}

/// The operand, clamped to `±most` unless its bounds make that idle.
fn limited(cx: &mut Expander<'_>, most: f32) -> Built {
    if cx.bounds[0].magnitude() <= most.into() {
        return Ok(cx.x());
    }
    cx.un(Unary::Clamp { low: -most, high: most }, cx.x())
}

/// `factor × (exp(x) - 1)` as `tanh(x / 2) × factor × (exp(x) + 1)`, in which nothing cancels near 0.
fn scaled_expm1(cx: &mut Expander<'_>, x: Val, factor: f64) -> Built {
    let tanh = cx.with(Binary::Mul, x, 0.5).and_then(|half| cx.un(Unary::Tanh, half))?;
    let sum = cx.un(Unary::Exp, x).and_then(|exp| cx.with(Binary::Add, exp, 1.0))?;
    let expm1 = cx.bin(Binary::Mul, tanh, sum)?;
    if factor == 1.0 { Ok(expm1) } else { cx.with(Binary::Mul, expm1, factor) }
}

/// `exp(min(x, 0)) / (1 + exp(-|x|))`. No exponential exceeds 1, and small results keep their relative accuracy.
fn logistic_by_exp(cx: &mut Expander<'_>) -> Built {
    let above = cx.with(Binary::Min, cx.x(), 0.0).and_then(|negative| cx.un(Unary::Exp, negative))?;
    let small = [Unary::Abs, Unary::Neg, Unary::Exp].into_iter().try_fold(cx.x(), |x, step| cx.un(step, x))?;
    cx.with(Binary::Add, small, 1.0).and_then(|below| cx.bin(Binary::Div, above, below))
}

/// `2 × logistic(2x) - 1` cancels near 0, so a series gives `tanh` up to ±¼, and the logistic only the rise beyond.
fn tanh_by_logistic(cx: &mut Expander<'_>) -> Built {
    const SERIES: [f64; 5] = [62.0 / 2835.0, -17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0, 1.0];
    let (x, near) = (limited(cx, 20.0)?, cx.un(Unary::Clamp { low: -0.25, high: 0.25 }, cx.x())?);
    let series = cx.bin(Binary::Mul, near, near).and_then(|square| cx.polynomial(square, &SERIES))?;
    let start = cx.bin(Binary::Mul, series, near)?;
    let [to, from] = [x, near].map(|x| cx.with(Binary::Mul, x, 2.0).and_then(|double| cx.un(Unary::Logistic, double)));
    let rise = cx.bin(Binary::Sub, to?, from?).and_then(|half| cx.with(Binary::Mul, half, 2.0))?;
    cx.bin(Binary::Add, start, rise)
}

/// Approximate, because results near 0 keep only their absolute accuracy.
fn logistic_by_tanh(cx: &mut Expander<'_>) -> Built {
    is_for(*cx.op == Op::Unary(Unary::Logistic))?;
    cx.needs_floats()?;
    cx.approximates();
    let half = cx.with(Binary::Mul, cx.x(), 0.5)?;
    cx.un(Unary::Tanh, half).and_then(|tanh| affine(cx, tanh, 0.5, 0.5))
}

fn rectifier_as_slope(cx: &mut Expander<'_>) -> Built {
    let Op::Unary(Unary::LeakyRelu { alpha }) = *cx.op else { return Err(OtherOp) };
    cx.needs_floats()?;
    cx.with(Binary::Prelu, cx.x(), alpha.into())
}

fn gelu_by_tanh(cx: &mut Expander<'_>) -> Built {
    is_for(*cx.op == Op::Unary(Unary::Gelu))?;
    cx.needs_floats()?;
    cx.approximates();
    cx.un(Unary::GeluTanh, cx.x())
}

fn float_binary(cx: &mut Expander<'_>) -> Built {
    use Binary::{Div, FloorDiv, Prelu, SquaredDifference, Sub};
    let Op::Binary(op @ (Sub | SquaredDifference | Prelu | FloorDiv | Div)) = *cx.op else { return Err(OtherOp) };
    needs_signs(cx)?;
    let (a, b) = (cx.x(), cx.args[1]);
    match op {
        Binary::Sub => cx.un(Unary::Neg, b).and_then(|negated| cx.bin(Binary::Add, a, negated)),
        Binary::SquaredDifference => cx.bin(Binary::Sub, a, b).and_then(|gap| cx.bin(Binary::Mul, gap, gap)),
        Binary::Prelu => two_sided(cx, |cx, negative| cx.bin(Binary::Mul, negative, b)),
        Binary::FloorDiv if cx.is_float() => {
            cx.bin(Binary::Div, a, b).and_then(|quotient| cx.un(Unary::Floor, quotient))
        }
        Binary::Div if cx.is_float() => {
            let reciprocal = cx.uniform(b).needing("a divisor that is one constant")?.recip();
            needs(cx.is_normal(reciprocal), "a reciprocal that is a normal number on the device")?;
            needs(cx.ty(a) == cx.ty, "a dividend of the result's shape")?;
            cx.rounds();
            cx.with(Binary::Mul, a, reciprocal)
        }
        _ => Err(OtherOp),
    }
}

fn power(cx: &mut Expander<'_>) -> Built {
    is_for(*cx.op == Op::Binary(Binary::Pow))?;
    cx.needs_floats()?;
    let exponent = cx.uniform(cx.args[1]).needing("an exponent that is one constant")?;
    needs(cx.ty(cx.x()) == cx.ty, "a base of the result's shape")?;
    let x = cx.x();
    cx.rounds();
    match exponent {
        0.5 => cx.un(Unary::Sqrt, x),
        -0.5 => cx.un(Unary::Rsqrt, x),
        1.0 | 2.0 | 3.0 | 4.0 => (1..exponent as usize).try_fold(x, |product, _| cx.bin(Binary::Mul, product, x)),
        -1.0 => cx.num(x, 1.0).and_then(|one| cx.bin(Binary::Div, one, x)),
        _ => None.needing("an exponent of ±0.5, ±1, 2, 3 or 4"),
    }
}

fn integer_division(cx: &mut Expander<'_>) -> Built {
    let Op::Binary(op @ (Binary::Div | Binary::FloorDiv | Binary::FloorMod)) = *cx.op else { return Err(OtherOp) };
    needs(cx.ty.dtype().is_integer() && !cx.is_quantized(), "plain integers")?;
    let (a, b) = (cx.x(), cx.args[1]);
    let signs_agree = cx.bounds[0].low >= 0.0 && cx.bounds[1].low > 0.0;
    match op {
        Binary::FloorDiv if signs_agree => cx.bin(Binary::Div, a, b),
        Binary::Div if signs_agree => cx.bin(Binary::FloorDiv, a, b),
        Binary::FloorMod => {
            let multiple = cx.bin(Binary::FloorDiv, a, b).and_then(|quotient| cx.bin(Binary::Mul, quotient, b))?;
            cx.bin(Binary::Sub, a, multiple)
        }
        _ => None.needing("proof that neither operand is negative"),
    }
}

/// With NaN, an order and its opposite are both false, so only equality can be negated on floats.
fn negated_comparison(cx: &mut Expander<'_>) -> Built {
    use Binary::*;
    let Op::Binary(op) = *cx.op else { return Err(OtherOp) };
    let pairs = [(Equal, NotEqual), (Less, GreaterEqual), (Greater, LessEqual)];

    let (_, opposite) =
        pairs.into_iter().flat_map(|(a, b)| [(a, b), (b, a)]).find(|pair| pair.0 == op).ok_or(OtherOp)?;
    needs(matches!(op, Equal | NotEqual) || !cx.ty(cx.x()).dtype().is_float(), "operands that cannot be NaN")?;
    cx.bin(opposite, cx.x(), cx.args[1]).and_then(|result| cx.un(Unary::Not, result))
}

fn logic_as_select(cx: &mut Expander<'_>) -> Built {
    let Op::Binary(op) = *cx.op else { return Err(OtherOp) };
    let (a, b) = (cx.x(), cx.args[1]);
    match op {
        _ if cx.ty(a).dtype() != DType::Bool => Err(OtherOp),
        Binary::And => cx.op(Op::Select, &[a, b, a]),
        Binary::Or => cx.op(Op::Select, &[a, a, b]),
        Binary::Xor => cx.bin(Binary::NotEqual, a, b),
        _ => Err(OtherOp),
    }
}

fn cast_as_choice(cx: &mut Expander<'_>) -> Built {
    is_for(*cx.op == Op::Cast && !cx.is_quantized())?;
    match (cx.ty(cx.x()).dtype(), cx.ty.dtype()) {
        (DType::Bool, to) if to.is_numeric() => {
            let (one, zero) = (cx.ints(to, &[], [1]), cx.ints(to, &[], [0]));
            cx.op(Op::Select, &[cx.x(), one, zero])
        }
        (from, DType::Bool) if from.is_numeric() => cx.with(Binary::NotEqual, cx.x(), 0.0),
        _ => Err(OtherOp),
    }
}

/// Gives the first operand, the second or all of them the shape of the result.
fn broadcast_operand(cx: &mut Expander<'_>) -> Built {
    is_for(matches!(cx.op, Op::Binary(_) | Op::Select))?;
    let (shape, mut operands) = (cx.result_shape(), cx.args.to_vec());
    for (position, operand) in operands.iter_mut().enumerate() {
        if (cx.variant == 2 || cx.variant == position) && cx.shape(*operand) != shape {
            *operand = cx.broadcast(*operand, &shape)?;
        }
    }
    needs(operands != cx.args, "an operand that is smaller than the result")?;
    cx.same_op(&operands)
}
