//! Functions of corresponding elements, with broadcasting.

use super::prelude::*;

const NUMBERS: &[DType] = &[F16, F32, F64, I32, I64];

pub fn ops(opset: i64) -> Vec<OpDef> {
    use Binary::*;
    // Integers came to these in later opsets.
    let from = move |since: i64| if opset >= since { NUMBERS } else { &[F32] };
    let compare = |name, since, binary, dtypes| plain(name, since, binary, dtypes).gives(&[Always(Bool)]);
    vec![
        plain("Add", 7, Add, NUMBERS).commutative(),
        plain("Sub", 7, Sub, NUMBERS),
        plain("Mul", 7, Mul, NUMBERS).commutative(),
        plain("Div", 7, Div, NUMBERS),
        op("PRelu", 7, 2..=2).means(|cx| folded(cx, Prelu)).selects(|r| {
            // Only the slope is broadcast.
            r.direct(&Op::Binary(Prelu), FLOATS).filter(|_| r.x().is_static() && r.x() == r.results[0])
        }),
        plain("And", 7, And, &[Bool]).commutative(),
        plain("Or", 7, Or, &[Bool]).commutative(),
        plain("Xor", 7, Xor, &[Bool]).commutative(),
        plain("BitwiseAnd", 18, And, &[I32, I64]).commutative(),
        plain("BitwiseOr", 18, Or, &[I32, I64]).commutative(),
        plain("BitwiseXor", 18, Xor, &[I32, I64]).commutative(),
        compare("Equal", 7, Equal, if opset >= 11 { NUMBERS } else { &[I32, I64] }).commutative(),
        compare("Less", 7, Less, from(9)),
        compare("Greater", 7, Greater, from(9)),
        compare("LessOrEqual", 12, LessEqual, NUMBERS),
        compare("GreaterOrEqual", 12, GreaterEqual, NUMBERS),
        variadic("Max", Max).selects(move |r| r.direct(&Op::Binary(Max), from(12)).filter(|_| opset >= 8)),
        variadic("Min", Min).selects(move |r| r.direct(&Op::Binary(Min), from(12)).filter(|_| opset >= 8)),
        variadic("Sum", Add),
        op("Mean", 6, 1..=MANY)
            .means(|cx| folded(cx, Add).and_then(|sum| cx.div(sum, cx.node.operands().len() as f64))),
        op("Pow", 7, 2..=2).means(power).selects(|r| r.direct(&Op::Binary(Pow), FLOATS)),
        op("Mod", 10, 2..=2).attr("fmod", 0).means(remainder).selects(|r| r.direct(&Op::Binary(FloorMod), &[I32, I64])),
        op("BitShift", 11, 2..=2).attr("direction", "").means(shift),
        op("Where", 9, 3..=3)
            .gives(&[Like(1)])
            .means(|cx| cx.operands().and_then(|operands| cx.emit(Op::Select, &operands)))
            .selects(|r| r.direct(&Op::Select, NUMBERS)),
    ]
}

fn plain(name: &'static str, since: i64, binary: Binary, dtypes: &'static [DType]) -> OpDef {
    op(name, since, 2..=2).means(move |cx| folded(cx, binary)).selects(move |r| r.direct(&Op::Binary(binary), dtypes))
}

fn variadic(name: &'static str, binary: Binary) -> OpDef {
    op(name, 6, 1..=MANY).means(move |cx| folded(cx, binary))
}

fn folded(cx: &mut Lowering<'_>, binary: Binary) -> Result<Val> {
    let operands = cx.operands()?;
    operands[1..].iter().try_fold(operands[0], |a, &b| cx.binary(binary, a, b))
}

fn power(cx: &mut Lowering<'_>) -> Result<Val> {
    let (base, exponent) = (cx.operand(0)?, cx.operand(1)?);
    if cx.dtype(base).is_float() && cx.rank(exponent) <= cx.rank(base) && cx.operand_number(1) == Ok(2.0) {
        return cx.mul(base, base);
    }
    let is_mixed = cx.dtype(base) != cx.dtype(exponent);
    let common =
        if is_mixed && [base, exponent].iter().any(|&x| cx.dtype(x).is_float()) { F64 } else { cx.dtype(base) };
    let (base, exponent) = (cx.cast(base, common)?, cx.cast(exponent, common)?);
    cx.binary(Binary::Pow, base, exponent).and_then(|y| cx.narrow(y))
}

fn remainder(cx: &mut Lowering<'_>) -> Result<Val> {
    let (a, b) = (cx.operand(0)?, cx.operand(1)?);
    if !cx.flag("fmod") {
        return cx.binary(Binary::FloorMod, a, b);
    }
    if cx.dtype(a).is_integer() {
        let quotient = cx.div(a, b)?;
        return cx.mul(quotient, b).and_then(|multiple| cx.sub(a, multiple));
    }
    let (dividend, divisor) = (cx.unary(Unary::Abs, a)?, cx.unary(Unary::Abs, b)?);
    let (size, is_negative) = (cx.binary(Binary::FloorMod, dividend, divisor)?, cx.apply(Binary::Less, a, 0.0)?);
    cx.unary(Unary::Neg, size).and_then(|negated| cx.select(is_negative, negated, size))
}

/// A shift by an amount out of range leaves only the sign's extension.
fn shift(cx: &mut Lowering<'_>) -> Result<Val> {
    let (x, amount) = (cx.operand(0)?, cx.operand(1)?);
    let top = cx.dtype(x).bits() as f64 - 1.0;
    let (binary, rest) = match cx.word("direction") {
        "RIGHT" if cx.dtype(x).is_signed_integer() => (Binary::ShiftRight, cx.apply(Binary::ShiftRight, x, top)?),
        "RIGHT" => (Binary::ShiftRight, cx.scalar_like(x, 0.0)?),
        "LEFT" => (Binary::ShiftLeft, cx.scalar_like(x, 0.0)?),
        other => unsupported!("the direction `{other}`"),
    };
    let (low, high) = (cx.apply(Binary::GreaterEqual, amount, 0.0)?, cx.apply(Binary::LessEqual, amount, top)?);
    let (in_range, shifted) = (cx.binary(Binary::And, low, high)?, cx.binary(binary, x, amount)?);
    cx.select(in_range, shifted, rest)
}
