//! Quantized ops in terms of others. On bytes, each result's class is measured by trying every input.

use inseam_ir::{DType, Element, Tensor};
use inseam_ops::{Binary, Op, Unary, Val};

use super::site::Site;
use super::{TABLE_FORMS, with_table};
use crate::Interval;
use crate::core::table_of;

super::table! {
    EXPAND on Static: rectifier_as_leaky, rescale_by_arithmetic * 2, square_as_product, by_table * TABLE_FORMS;
    DEQUANTIZE on Static: in_float;
}

fn rectifier_as_leaky(s: &mut Site) -> Option<Val> {
    let alpha = match s.op {
        Op::Unary(Unary::Abs) => -1.0,
        Op::Unary(Unary::Clamp { low: 0.0, high: f32::INFINITY }) => 0.0,
        _ => return None,
    };
    s.is_quantized().then(|| s.rounds())?;
    s.last(Op::Unary(Unary::LeakyRelu { alpha }), &[s.x()])
}

/// Multiplying by 1 or adding 0 changes the scale, and such an op can take a clamp with it.
fn rescale_by_arithmetic(s: &mut Site) -> Option<Val> {
    let (factor, clamp) = match s.op {
        Op::Convert => (1.0, None),
        Op::Unary(Unary::Neg) if s.variant == 0 => (-1.0, None),
        Op::Unary(clamp @ Unary::Clamp { .. }) => (1.0, Some(clamp)),
        _ => return None,
    };
    let (scale, _) =
        s.element(s.x()).per_tensor().filter(|_| s.ty.element.is_quantized() && s.ty(s.x()).dtype() == s.ty.dtype())?;
    let (op, scale, value) = if s.variant == 0 { (Binary::Mul, 1.0, factor) } else { (Binary::Add, scale, 0.0) };
    let middle = s.ty.dtype().bounds().map(|(low, high)| (low + high + 1) / 2)?;
    let neutral = Tensor::filled(Element::quantized(s.ty.dtype(), scale, middle), Vec::new(), value);
    let neutral = s.constant(neutral);
    s.rounds();
    let rescaled = s.last(Op::Binary(op), &[s.x(), neutral])?;
    clamp.map_or(Some(rescaled), |clamp| s.un(clamp, rescaled))
}

fn square_as_product(s: &mut Site) -> Option<Val> {
    (s.op == Op::Unary(Unary::Square) && s.is_quantized()).then(|| s.rounds())?;
    s.last(Op::Binary(Binary::Mul), &[s.x(), s.x()])
}

/// Any function of one byte is its table.
fn by_table(s: &mut Site) -> Option<Val> {
    let own = (s.op.is_elementwise() && s.clamp.is_none() && s.is_quantized()).then(|| s.unchanged())??;
    let x = *s.inputs().first()?;
    let form = with_table(s.ty(x), &s.ty, &table_of(&own)?, s.variant)?;
    s.inline(&form, &[x]).ok()?.pop()
}

/// Not for ops with weights, which would grow fourfold.
fn in_float(s: &mut Site) -> Option<Val> {
    let is_large = |&arg: &Val| s.tensor(arg).is_some_and(|tensor| tensor.element_count() > 4096);
    if !s.is_quantized()
        || matches!(s.op, Op::Convert | Op::Cast | Op::Bitcast(_) | Op::Routine(_) | Op::TopK { .. })
        || s.args.iter().any(is_large)
    {
        return None;
    }
    let moves =
        s.op.is_movement() || matches!(s.op, Op::Gather { .. } | Op::GatherNd | Op::Select | Op::ArgExtreme { .. });
    if !moves {
        s.rounds();
    }
    let mut operands = s.args.clone();
    for operand in operands.iter_mut().filter(|operand| s.ty(**operand).element.is_quantized()).collect::<Vec<_>>() {
        *operand = s.convert(*operand, DType::F32)?;
    }
    if !s.ty.element.is_quantized() {
        return s.same_op(&operands).filter(|_| !s.ty.dtype().is_float());
    }
    let result = s.op(s.op.clone(), &operands)?;
    within_reach(s, result).and_then(|result| s.convert(result, s.ty.element.clone()))
}

/// A runtime counts the steps of a float in 32 bits before it saturates, so a larger one can land at the wrong end.
fn within_reach(s: &mut Site, result: Val) -> Option<Val> {
    let (operand, stored) = (s.bounds[0], Interval::of_element(&s.ty.element));
    let (op, bound) = match s.op {
        Op::Unary(Unary::Rsqrt) if operand.low <= 0.0 => (Binary::Min, stored.high),
        Op::Unary(Unary::Log) if operand.low <= 0.0 => (Binary::Max, stored.low),
        Op::Unary(Unary::Exp) if operand.high.exp() > 1e4 * stored.magnitude() => (Binary::Min, stored.high),
        _ => return Some(result),
    };
    let bound = s.num(result, bound)?;
    s.op(Op::Binary(op), &[result, bound])
}
