//! Quantized ops in terms of others. On bytes, each result's class is measured by trying every input.

use inseam_ir::{DType, Element, Tensor};
use inseam_ops::{Binary, Op, Unary, Val};

use super::prelude::*;
use super::{TABLE_FORMS, with_table};
use crate::Interval;
use crate::core::table_of;

super::table! {
    EXPAND on Static: rectifier_as_leaky, rescale_by_arithmetic * 2, square_as_product, by_table * TABLE_FORMS;
    DEQUANTIZE on Static: in_float;
}

const QUANTIZED: &str = "quantized tensors";

fn rectifier_as_leaky(cx: &mut Expander<'_>) -> Built {
    let alpha = match *cx.op {
        Op::Unary(Unary::Abs) => -1.0,
        Op::Unary(Unary::Clamp { low: 0.0, high: f32::INFINITY }) => 0.0,
        _ => return Err(OtherOp),
    };
    needs(cx.is_quantized(), QUANTIZED)?;
    cx.rounds();
    cx.last(Op::Unary(Unary::LeakyRelu { alpha }), &[cx.x()])
}

/// Multiplying by 1 or adding 0 changes the scale, and such an op can take a clamp with it.
fn rescale_by_arithmetic(cx: &mut Expander<'_>) -> Built {
    let (factor, clamp) = match *cx.op {
        Op::Convert => (1.0, None),
        Op::Unary(Unary::Neg) if cx.variant == 0 => (-1.0, None),
        Op::Unary(clamp @ Unary::Clamp { .. }) => (1.0, Some(clamp)),
        _ => return Err(OtherOp),
    };
    let (scale, _) = cx.element(cx.x()).per_tensor().needing(QUANTIZED)?;
    needs(cx.ty.element.is_quantized() && cx.ty(cx.x()).dtype() == cx.ty.dtype(), "one quantized type on both sides")?;
    let (op, scale, value) = if cx.variant == 0 { (Binary::Mul, 1.0, factor) } else { (Binary::Add, scale, 0.0) };
    let middle = cx.ty.dtype().bounds().map(|(low, high)| (low + high + 1) / 2).needing("integer storage")?;
    let neutral = Tensor::filled(Element::quantized(cx.ty.dtype(), scale, middle), Vec::new(), value);
    let neutral = cx.constant(neutral);
    cx.rounds();
    let rescaled = cx.last(Op::Binary(op), &[cx.x(), neutral])?;
    clamp.map_or(Ok(rescaled), |clamp| cx.un(clamp, rescaled))
}

fn square_as_product(cx: &mut Expander<'_>) -> Built {
    is_for(*cx.op == Op::Unary(Unary::Square))?;
    needs(cx.is_quantized(), QUANTIZED)?;
    cx.rounds();
    cx.last(Op::Binary(Binary::Mul), &[cx.x(), cx.x()])
}

/// Any function of one byte is its table.
fn by_table(cx: &mut Expander<'_>) -> Built {
    is_for(cx.op.is_elementwise() && cx.clamp.is_none() && cx.is_quantized())?;
    let table = table_of(&cx.clone().unchanged()?).needing("a function of one byte")?;
    let x = cx.inputs()[0];
    let form = with_table(cx.ty(x), cx.ty, &table, cx.variant).needing("an int8 table with few bends")?;
    Ok(cx.inline(&form, &[x])?[0])
}

/// Not for ops with weights, which would grow fourfold.
fn in_float(cx: &mut Expander<'_>) -> Built {
    let is_large = |&arg: &Val| cx.tensor(arg).is_some_and(|tensor| tensor.element_count() > 4096);
    let converts = matches!(cx.op, Op::Convert | Op::Cast | Op::Bitcast(_));
    is_for(cx.is_quantized() && !converts && !matches!(cx.op, Op::Routine(_) | Op::TopK { .. }))?;
    needs(!cx.args.iter().any(is_large), "constants of at most 4096 elements")?;
    needs(!cx.ty.dtype().is_float(), "a result that is not a float already")?;
    let moves =
        cx.op.is_movement() || matches!(*cx.op, Op::Gather { .. } | Op::GatherNd | Op::Select | Op::ArgExtreme { .. });
    if !moves {
        cx.rounds();
    }
    let result = on_dequantized(cx)?;
    if !cx.ty.element.is_quantized() {
        return Ok(result);
    }
    within_reach(cx, result).and_then(|result| cx.convert(result, cx.ty.element.clone()))
}

/// The op on the real values of its operands. A result that was quantized is left a float.
pub(super) fn on_dequantized(cx: &mut Expander<'_>) -> Built {
    let mut operands = cx.args.to_vec();
    for operand in operands.iter_mut().filter(|operand| cx.ty(**operand).element.is_quantized()).collect::<Vec<_>>() {
        *operand = cx.convert(*operand, DType::F32)?;
    }
    if cx.ty.element.is_quantized() { cx.op(cx.op.clone(), &operands) } else { cx.same_op(&operands) }
}

/// A runtime counts the steps of a float in 32 bits before it saturates, so a larger one can land at the wrong end.
fn within_reach(cx: &mut Expander<'_>, result: Val) -> Built {
    let (operand, stored) = (cx.bounds[0], Interval::of_element(&cx.ty.element));
    let (op, bound) = match *cx.op {
        Op::Unary(Unary::Rsqrt) if operand.low <= 0.0 => (Binary::Min, stored.high),
        Op::Unary(Unary::Log) if operand.low <= 0.0 => (Binary::Max, stored.low),
        Op::Unary(Unary::Exp) if operand.high.exp() > 1e4 * stored.magnitude() => (Binary::Min, stored.high),
        _ => return Ok(result),
    };
    let bound = cx.num(result, bound)?;
    cx.op(Op::Binary(op), &[result, bound])
}
