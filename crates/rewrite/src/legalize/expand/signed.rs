//! Ops on uint8 as ops on int8, for devices that have only the latter.

use inseam_ir::{DType, Element, Tensor};
use inseam_ops::{Op, Val};

use super::prelude::*;
use crate::core::signed;

super::table! {
    NARROW_TYPES on Static: in_signed_bytes;
}

/// An int8 weight has no zero point, and no magnitude above this.
const GREATEST_WEIGHT: i16 = 127;

/// The same steps, counted from 128 lower.
fn in_signed_bytes(cx: &mut Expander<'_>) -> Built {
    let reads_stored_numbers = matches!(cx.op, Op::Cast | Op::Bitcast(_) | Op::Routine(_));
    let result = signed(&cx.ty.element);
    let is_unsigned = result.is_some() || cx.args.iter().any(|&arg| signed(&cx.element(arg)).is_some());
    let is_shift = *cx.op == Op::Convert && (cx.ty(cx.x()).dtype() == DType::I8 || cx.ty.dtype() == DType::I8);
    is_for(is_unsigned && !reads_stored_numbers && !is_shift && cx.result_count == 1)?;
    let (op, mut operands) = (cx.op.clone(), cx.args.to_vec());
    let has_weights = matches!(op, Op::Conv { .. } | Op::ConvTranspose { .. } | Op::MatMul { .. });
    let weights = operands.get(1).and_then(|&weights| cx.tensor(weights)).filter(|_| has_weights).cloned();
    let is_centred = weights.is_some()
        && !matches!(op, Op::MatMul { transpose_lhs: true, .. } | Op::MatMul { transpose_rhs: false, .. });
    for (_, operand) in operands.iter_mut().enumerate().filter(|&(at, _)| at != 1 || !is_centred) {
        *operand = signed(&cx.element(*operand)).map_or(Ok(*operand), |element| cx.convert(*operand, element))?;
    }
    match (&op, weights) {
        (Op::Conv { groups, .. } | Op::ConvTranspose { groups, .. }, Some(filter)) => {
            (operands[0], operands[1]) = centred(cx, operands[0], &filter, *groups)?;
        }
        (Op::MatMul { transpose_lhs: false, transpose_rhs: true, .. }, Some(matrix)) => {
            (operands[0], operands[1]) = centred(cx, operands[0], &matrix, 1)?;
        }
        (Op::Conv { .. } | Op::ConvTranspose { .. }, None) => needs(false, "a constant filter")?,
        _ => {}
    }
    if !op.is_movement() && !matches!(op, Op::Convert | Op::Gather { .. } | Op::GatherNd | Op::ArgExtreme { .. }) {
        cx.rounds();
    }
    let element = result.unwrap_or_else(|| cx.ty.element.clone());
    let computed = cx.emit_as(op, &operands, element)?;
    cx.convert(computed, cx.ty.element.clone())
}

/// Weights less their zero point can be too large for int8. The channel that such a weight reads is then repeated, and
/// the weight is shared out among the copies, so that every sum stays as it was.
fn centred(cx: &mut Expander<'_>, x: Val, weights: &Tensor, groups: usize) -> Built<(Val, Val)> {
    let (scale, zero_point) = weights.element().per_tensor().needing("weights with one scale")?;
    needs(weights.dtype().size() == 1, "weights of one byte")?;
    // Flipping the sign bit puts signed bytes in the order of unsigned ones.
    let (flip, mut shape) = (if weights.dtype() == DType::I8 { 0x80 } else { 0 }, weights.shape().to_vec());
    let less_zero = |&byte: &u8| i16::from(byte ^ flip) - (zero_point + i64::from(flip)) as i16;
    let stored = Vec::from_iter(weights.bytes().iter().map(less_zero));
    let depth = shape.pop().filter(|&depth| depth > 0).needing("weights that are not empty")?;
    let mut peaks = vec![1; depth];
    for row in stored.chunks(depth) {
        peaks.iter_mut().zip(row).for_each(|(peak, weight)| *peak = weight.abs().max(*peak));
    }
    let copies = Vec::from_iter(peaks.iter().map(|peak| (peak + GREATEST_WEIGHT - 1) / GREATEST_WEIGHT));
    let repeated = Vec::from_iter(copies.iter().copied().enumerate().filter(|&(_, copies)| copies > 1));
    let mut values = Vec::with_capacity(stored.len());
    for row in stored.chunks(depth) {
        let mut done = 0;
        for &(at, copies) in &repeated {
            values.extend(row[done..at].iter().map(|&weight| weight as i8));
            values.extend((0..copies).map(|copy| (row[at] + copy).div_euclid(copies) as i8));
            done = at + 1;
        }
        values.extend(row[done..].iter().map(|&weight| weight as i8));
    }
    let channels = (0..groups * depth).flat_map(|channel| (0..copies[channel % depth]).map(move |_| channel as i64));
    let channels = Vec::from_iter(channels);
    shape.push(channels.len() / groups);
    let weights = cx.constant(Tensor::from_vec(Element::quantized(DType::I8, scale, 0), shape, values));
    if channels.len() == groups * depth {
        return Ok((x, weights));
    }
    let (axis, indices) = (cx.rank(x) - 1, cx.ints(DType::I32, &[channels.len()], channels));
    Ok((cx.op(Op::Gather { axis, batch_dims: 0 }, &[x, indices])?, weights))
}
