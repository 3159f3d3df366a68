//! Functions that some devices lack altogether, from those that they have.

use inseam_ir::DType;
use inseam_ops::{Binary, Op, Unary};

use super::prelude::*;

super::table! {
    EXPAND on Any: erf_by_tanh, cosine_by_sine, round_by_adding, round_by_floor, mirrored_extreme, extreme_as_choice;
}

/// `atanh(erf(4u)) / u` as a polynomial in `u²`, highest power first. It was fitted to make the greatest error of the
/// whole function least. That is 6e-8, which is less than float32 rounds away.
const ERF_TERMS: [f64; 7] = [10.667626, -25.105793, 23.517612, -10.251789, -0.18880895, 6.5769906, 4.513519];

/// Past 4, the result rounds to 1. Scaling to that keeps every term within the range of half precision.
fn erf_by_tanh(cx: &mut Expander<'_>) -> Built {
    is_for(*cx.op == Op::Unary(Unary::Erf))?;
    needs(cx.is_float() && cx.ty.dtype() != DType::F64, "floats of 32 bits or fewer")?;
    cx.rounds();
    let scaled = cx.with(Binary::Mul, cx.x(), 0.25)?;
    let u = cx.un(Unary::Clamp { low: -1.0, high: 1.0 }, scaled)?;
    let sum = cx.bin(Binary::Mul, u, u).and_then(|square| cx.polynomial(square, &ERF_TERMS))?;
    cx.bin(Binary::Mul, sum, u).and_then(|angle| cx.un(Unary::Tanh, angle))
}

/// `1 - 2 sin²(x / 2)`. Halving is exact, whereas adding π/2 to a large angle would round the shift away.
fn cosine_by_sine(cx: &mut Expander<'_>) -> Built {
    is_for(*cx.op == Op::Unary(Unary::Cos))?;
    cx.needs_floats()?;
    cx.rounds();
    let sine = cx.with(Binary::Mul, cx.x(), 0.5).and_then(|half| cx.un(Unary::Sin, half))?;
    cx.bin(Binary::Mul, sine, sine).and_then(|square| cx.polynomial(square, &[-2.0, 1.0]))
}

/// Near this number, float32 has no bits left for a fraction, so the addition itself rounds.
fn round_by_adding(cx: &mut Expander<'_>) -> Built {
    const WHOLE: f64 = 12_582_912.0;
    is_for(*cx.op == Op::Unary(Unary::Round))?;
    needs(cx.ty.dtype() == DType::F32 && !cx.may_be_half(), "a device that computes in float32")?;
    needs(cx.bounds[0].magnitude() < WHOLE / 4.0, "proof that the operand is below 3 million")?;
    cx.with(Binary::Add, cx.x(), WHOLE).and_then(|rounded| cx.with(Binary::Sub, rounded, WHOLE))
}

/// `floor(x/2 + ¼) + ceil(x/2 - ¼)`: the first term steps at `x = 1½, 3½, …` and the second just past `½, 2½, …`, so
/// ties go to even. Where the sums round, their errors cancel, so this is exact in every binary precision.
fn round_by_floor(cx: &mut Expander<'_>) -> Built {
    is_for(*cx.op == Op::Unary(Unary::Round))?;
    cx.needs_floats()?;
    let (half, quarter) = (cx.with(Binary::Mul, cx.x(), 0.5)?, cx.num(cx.x(), 0.25)?);
    let [up, down] =
        [Binary::Add, Binary::Sub].map(|op| cx.bin(op, quarter, half).and_then(|sum| cx.un(Unary::Floor, sum)));
    cx.bin(Binary::Sub, up?, down?)
}

fn mirrored_extreme(cx: &mut Expander<'_>) -> Built {
    let Op::Binary(op @ (Binary::Max | Binary::Min)) = *cx.op else { return Err(OtherOp) };
    cx.needs_floats()?;
    let (a, b) = (cx.un(Unary::Neg, cx.x())?, cx.un(Unary::Neg, cx.args[1])?);
    cx.bin(if op == Binary::Max { Binary::Min } else { Binary::Max }, a, b).and_then(|other| cx.un(Unary::Neg, other))
}

/// A NaN on either side is the result.
fn extreme_as_choice(cx: &mut Expander<'_>) -> Built {
    let Op::Binary(op @ (Binary::Max | Binary::Min)) = *cx.op else { return Err(OtherOp) };
    needs(!cx.is_quantized(), "operands that are not quantized")?;
    let (a, b) = (cx.x(), cx.args[1]);
    let wins = cx.bin(if op == Binary::Max { Binary::Greater } else { Binary::Less }, a, b)?;
    let extreme = cx.op(Op::Select, &[wins, a, b])?;
    if !cx.is_float() {
        return Ok(extreme);
    }
    cx.bin(Binary::Equal, a, a).and_then(|is_number| cx.op(Op::Select, &[is_number, extreme, a]))
}
