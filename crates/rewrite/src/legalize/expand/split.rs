//! Ops whose tensors are too long for a device, cut into parts along their longest free axis.

use inseam_ir::{Element, Granularity, Quantization};
use inseam_ops::{Activations, Binary, Op, Unary, Val};

use super::prelude::*;

super::table! {
    SPLIT on Static: elementwise_in_parts, rows_in_parts, channels_in_parts, window_in_parts, depth_in_parts;
}

/// The start and the length of each part of an axis.
fn stretches(cx: &Expander<'_>, length: usize) -> Built<Vec<(usize, usize)>> {
    let split = cx.limits.split;
    needs(split.above.is_some_and(|above| length > above), "an axis that is longer than the target's limit")?;
    let count = split.max_part.map_or(2, |most| length.div_ceil(most));
    let stretch = length.div_ceil(count.clamp(2, super::movement::MAX_PARTS));
    Ok((0..length).step_by(stretch).map(|start| (start, stretch.min(length - start))).collect())
}

/// Joins what `part` gives for each stretch of an axis of the result. Each part takes the op's clamp with it.
fn in_parts(
    cx: &mut Expander<'_>,
    axis: usize,
    mut part: impl FnMut(&mut Expander<'_>, usize, usize) -> Built,
) -> Built {
    let (clamp, mut parts) = (cx.clamp.take(), Vec::new());
    for (start, length) in stretches(cx, cx.result_shape()[axis])? {
        let result = part(cx, start, length)?;
        parts.push(clamp.map_or(Ok(result), |(low, high)| cx.un(Unary::Clamp { low, high }, result))?);
    }
    cx.concat(axis, &parts)
}

fn longest(cx: &Expander<'_>, axes: impl Iterator<Item = usize>) -> Built<usize> {
    axes.max_by_key(|&axis| cx.result_shape()[axis]).needing("an axis that it does not work along")
}

fn elementwise_in_parts(cx: &mut Expander<'_>) -> Built {
    is_for(cx.op.is_elementwise())?;
    let rank = cx.ty.rank();
    let axis = longest(cx, 0..rank)?;
    if *cx.op == Op::Convert && cx.ty(cx.x()).element.is_quantized() && cx.ty.element.is_quantized() {
        cx.rounds();
    }
    in_parts(cx, axis, |cx, start, length| {
        let mut operands = cx.args.to_vec();
        for operand in
            operands.iter_mut().filter(|operand| aligned(&cx.shape(**operand), rank)[axis] > 1).collect::<Vec<_>>()
        {
            *operand = cx.slice(*operand, axis + cx.rank(*operand) - rank, start, length)?;
        }
        cx.same_op(&operands)
    })
}

/// Ops that treat each row of their first operand on its own.
fn rows_in_parts(cx: &mut Expander<'_>) -> Built {
    let rank = cx.ty.rank();
    let axis = match cx.op {
        Op::MatMul { transpose_lhs: false, .. } if cx.rank(cx.args[1]) == 2 => longest(cx, 0..rank - 1),
        Op::Softmax { axis: own, .. } | Op::LogSoftmax { axis: own } => {
            longest(cx, (0..rank).filter(|axis| axis != own))
        }
        Op::Reduce { axes, keep_dims: true, .. } => longest(cx, (0..rank).filter(|axis| !axes.contains(axis))),
        _ => Err(OtherOp),
    }?;
    in_parts(cx, axis, |cx, start, length| {
        let rows = cx.slice(cx.x(), axis, start, length)?;
        cx.same_op(&[&[rows], &cx.args[1..]].concat())
    })
}

/// A stretch of the first axis of weights or a bias, with the scales that belong to it.
pub(super) fn rows_of(cx: &mut Expander<'_>, weights: Val, start: usize, length: usize) -> Built {
    match cx.tensor(weights).and_then(|tensor| tensor.element().granularity()) {
        Some(Granularity::Axis(0)) => picked_rows(cx, weights, &Vec::from_iter(start..start + length)),
        _ => cx.slice(weights, 0, start, length),
    }
}

/// Some rows of constant weights or a bias, in any order, with the scales that belong to them.
pub(super) fn picked_rows(cx: &mut Expander<'_>, weights: Val, rows: &[usize]) -> Built {
    let tensor = cx.tensor(weights).needing("constant weights")?;
    let element = match tensor.element().quantization.as_deref() {
        Some(Quantization { scales, zero_points, granularity: Granularity::Axis(0) }) => {
            needs([scales.len(), zero_points.len()] == [tensor.shape()[0]; 2], "a scale for each row")?;
            let own = Quantization {
                scales: rows.iter().map(|&row| scales[row]).collect(),
                zero_points: rows.iter().map(|&row| zero_points[row]).collect(),
                granularity: if rows.len() == 1 { Granularity::Tensor } else { Granularity::Axis(0) },
            };
            Element::with_quantization(tensor.dtype(), own)
        }
        Some(Quantization { granularity: Granularity::Tensor, .. }) | None => tensor.element().clone(),
        Some(_) => None.needing("weights with one scale, or one for each output channel")?,
    };
    let size = tensor.bytes().len() / tensor.shape()[0];
    let bytes = Vec::from_iter(rows.iter().map(|row| &tensor.bytes()[row * size..][..size])).concat();
    let part = inseam_ir::Tensor::from_bytes(element, resized(tensor.shape(), 0, rows.len()), bytes.into());
    Ok(cx.constant(part.needing("rows of whole bytes")?))
}

fn channels_in_parts(cx: &mut Expander<'_>) -> Built {
    if matches!(cx.op, Op::MatMul { transpose_rhs: false, .. }) {
        return in_parts(cx, cx.ty.rank() - 1, |cx, start, length| {
            let columns = cx.args[1..].iter().map(|&arg| cx.slice(arg, cx.rank(arg) - 1, start, length));
            let columns: Vec<Val> = columns.collect::<Built<_>>()?;
            cx.same_op(&[&[cx.x()], &columns[..]].concat())
        });
    }
    let has_rows = matches!(*cx.op, Op::Conv { groups: 1, .. })
        || (matches!(*cx.op, Op::MatMul { transpose_rhs: true, .. }) && cx.rank(cx.args[1]) == 2);
    is_for(has_rows)?;
    in_parts(cx, cx.ty.rank() - 1, |cx, start, length| {
        let mut operands = cx.args.to_vec();
        for operand in &mut operands[1..] {
            *operand = rows_of(cx, *operand, start, length)?;
        }
        cx.same_op(&operands)
    })
}

/// Each part reads the stretch of the input that its windows cover.
fn window_in_parts(cx: &mut Expander<'_>) -> Built {
    let (Op::Conv { window, activations: Activations::AsGiven, .. } | Op::Pool { window, .. }) = cx.op else {
        return Err(OtherOp);
    };
    let axis = longest(cx, 1..=window.len())?;
    let (own, size) = (window[axis - 1], cx.shape(cx.x())[axis] as i64);
    in_parts(cx, axis, |cx, start, length| {
        let first = start as i64 * own.stride - own.before;
        let end = first + (length as i64 - 1) * own.stride + own.extent();
        let (mut op, mut operands) = (cx.op.clone(), cx.args.to_vec());
        let read = usize::try_from(end.min(size) - first.max(0)).ok().needing("parts that read more than padding")?;
        operands[0] = cx.slice(cx.x(), axis, first.max(0) as usize, read)?;
        let (Op::Conv { window, .. } | Op::Pool { window, .. }) = &mut op else { return Err(OtherOp) };
        (window[axis - 1].before, window[axis - 1].after) = ((-first).max(0), (end - size).max(0));
        cx.last(op, &operands)
    })
}

/// A product over a long inner axis is the sum of the products over its parts. Quantized partial sums would be rounded.
fn depth_in_parts(cx: &mut Expander<'_>) -> Built {
    let (data_axis, weight_axis) = match *cx.op {
        Op::MatMul { transpose_lhs, transpose_rhs, .. } => {
            (cx.rank(cx.x()) - 1 - usize::from(transpose_lhs), cx.rank(cx.args[1]) - 2 + usize::from(transpose_rhs))
        }
        Op::Conv { groups: 1, .. } => (cx.rank(cx.x()) - 1, cx.rank(cx.args[1]) - 1),
        _ => return Err(OtherOp),
    };
    cx.needs_floats()?;
    cx.rounds();
    let mut sum = None;
    for (start, length) in stretches(cx, cx.shape(cx.x())[data_axis])? {
        let mut operands =
            vec![cx.slice(cx.x(), data_axis, start, length)?, cx.slice(cx.args[1], weight_axis, start, length)?];
        operands.extend(cx.args.get(2).filter(|_| sum.is_none()));
        let product = cx.same_op(&operands)?;
        sum = Some(sum.map_or(Ok(product), |sum| cx.bin(Binary::Add, sum, product))?);
    }
    sum.expected("a part")
}
