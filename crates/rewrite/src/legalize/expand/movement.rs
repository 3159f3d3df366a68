//! Each way of moving data, in terms of the others.

use inseam_ir::{DType, Tensor};
use inseam_ops::{Binary, Op, PadMode, SliceAxis, Val};

use super::prelude::*;

super::table! {
    MOVE_DATA on Static: transpose_in_steps * 2, slice_by_axis, stride_as_axis, slice_as_gather, reverse_by_parts, pad_by_axis,
        pad_as_concat, mirror_as_concat, broadcast_as_tile, broadcast_as_product, tile_as_concat, tile_as_broadcast,
        concat_in_halves, concat_constant_as_pad, store_whole;
}

/// The most parts that an expansion joins, and the most bytes of constants that it makes up.
pub(super) const MAX_PARTS: usize = 32;
const MAX_NEW_BYTES: usize = 1 << 20;

/// Swaps two neighbouring blocks of axes so that the next axes are in place: a transpose of rank 4 at most.
/// The second variant moves a block to the very end, which needs only rank 3.
fn transpose_in_steps(cx: &mut Expander<'_>) -> Built {
    let Op::Transpose(goal) = cx.op else { return Err(OtherOp) };
    let shape = cx.shape(cx.x());
    let goal: Vec<usize> = goal.iter().copied().filter(|&axis| shape[axis] != 1).collect();
    let (mut order, mut x, mut steps): (Vec<usize>, _, _) =
        ((0..shape.len()).filter(|&axis| shape[axis] != 1).collect(), cx.x(), 0);
    while let Some(placed) = (0..goal.len()).find(|&i| order[i] != goal[i]) {
        let from = order.iter().position(|&axis| axis == goal[placed]).expected("a permutation")?;
        let run = order[from..].iter().zip(&goal[placed..]).take_while(|(a, b)| a == b).count();
        let to = if cx.variant == 0 { from + run } else { order.len() };
        let blocks = [0..placed, placed..from, from..to, to..order.len()]
            .map(|block| order[block].iter().map(|&axis| shape[axis]).product());
        x = cx.reshape(x, &blocks)?;
        x = cx.transpose(x, &[0, 2, 1, 3])?;
        order[placed..to].rotate_left(from - placed);
        steps += 1;
    }
    needs(steps > 1, "a permutation that takes several steps")?;
    cx.restore(x)
}

fn cut_axes(cx: &Expander<'_>, ranges: &[SliceAxis]) -> Vec<usize> {
    (0..ranges.len()).filter(|&axis| !ranges[axis].is_whole(&cx.ty(cx.x()).dims()[axis])).collect()
}

/// The start, length and step of a slice of one axis.
fn single_cut(cx: &Expander<'_>) -> Built<(usize, usize, usize, i64)> {
    let Op::Slice(ranges) = cx.op else { return Err(OtherOp) };
    let [axis] = <[usize; 1]>::try_from(cut_axes(cx, ranges)).ok().needing("a slice of one axis")?;
    let (start, length) = ranges[axis].start.fixed().zip(ranges[axis].length.fixed()).needing("constant ends")?;
    needs(length > 0, "a result that is not empty")?;
    Ok((axis, start as usize, length as usize, ranges[axis].step))
}

fn slice_by_axis(cx: &mut Expander<'_>) -> Built {
    let Op::Slice(ranges) = cx.op else { return Err(OtherOp) };
    let axes = cut_axes(cx, ranges);
    needs(axes.len() > 1, "a slice of several axes")?;
    axes.into_iter().try_fold(cx.x(), |x, axis| Ok(cx.slice_axis(x, axis, ranges[axis].clone())?))
}

/// Every `step`th element is one column of a matrix with `step` columns.
fn stride_as_axis(cx: &mut Expander<'_>) -> Built {
    let (axis, start, length, step) = single_cut(cx)?;
    needs(step > 1, "a step above 1")?;
    let (shape, step) = (cx.shape(cx.x()), step as usize);
    let span = length * step;
    let first = start.min(shape[axis].saturating_sub(span));
    let mut x = cx.slice(cx.x(), axis, first, span.min(shape[axis]))?;
    if span > shape[axis] {
        x = cx.pad_zeros(x, axis, 0, (span - shape[axis]) as i64)?;
    }
    let inner = count(&shape[axis + 1..]);
    let rows = cx.reshape(x, &[1, count(&shape[..axis]), length, step * inner])?;
    let column = cx.slice(rows, 3, (start - first) * inner, inner)?;
    cx.restore(column)
}

fn slice_as_gather(cx: &mut Expander<'_>) -> Built {
    let (axis, start, length, step) = single_cut(cx)?;
    needs(step != 1, "a step other than 1")?;
    let indices = cx.ints(DType::I32, &[length], (0..length as i64).map(|i| start as i64 + i * step));
    cx.op(Op::Gather { axis, batch_dims: 0 }, &[cx.x(), indices])
}

fn reverse_by_parts(cx: &mut Expander<'_>) -> Built {
    let (axis, start, length, step) = single_cut(cx)?;
    needs(step < 0 && length <= MAX_PARTS, "a negative step and at most 32 elements")?;
    let parts: Vec<Val> = (0..length)
        .map(|i| cx.slice(cx.x(), axis, start - i * step.unsigned_abs() as usize, 1))
        .collect::<Built<_>>()?;
    cx.concat(axis, &parts)
}

fn padded_axes(amounts: &[(i64, i64)]) -> Vec<usize> {
    (0..amounts.len()).filter(|&axis| amounts[axis] != (0, 0)).collect()
}

fn pad_by_axis(cx: &mut Expander<'_>) -> Built {
    let Op::Pad { ref amounts, mode } = *cx.op else { return Err(OtherOp) };
    let axes = padded_axes(amounts);
    needs(axes.len() > 1, "padding on several axes")?;
    axes.into_iter().try_fold(cx.x(), |x, axis| {
        let amounts = (0..amounts.len()).map(|other| if other == axis { amounts[axis] } else { (0, 0) }).collect();
        cx.op(Op::Pad { amounts, mode }, &[&[x], &cx.args[1..]].concat())
    })
}

/// Joins `x` with what `edge` gives for an amount before it (`true`) or after it, on each padded axis.
fn pad_with(
    cx: &mut Expander<'_>,
    amounts: &[(i64, i64)],
    edge: impl Fn(&mut Expander<'_>, Val, usize, usize, bool) -> Built,
) -> Built {
    padded_axes(amounts).into_iter().try_fold(cx.x(), |x, axis| {
        let mut parts = vec![x];
        for (amount, is_before) in
            [(amounts[axis].0, true), (amounts[axis].1, false)].into_iter().filter(|side| side.0 > 0)
        {
            parts.insert(if is_before { 0 } else { parts.len() }, edge(cx, x, axis, amount as usize, is_before)?);
        }
        cx.concat(axis, &parts)
    })
}

fn pad_as_concat(cx: &mut Expander<'_>) -> Built {
    let Op::Pad { ref amounts, mode: PadMode::Constant } = *cx.op else { return Err(OtherOp) };
    pad_with(cx, amounts, |cx, x, axis, amount, _| {
        let value = cx.reshape(cx.args[1], &[])?;
        cx.broadcast(value, &resized(&cx.shape(x), axis, amount))
    })
}

fn mirror_as_concat(cx: &mut Expander<'_>) -> Built {
    let Op::Pad { ref amounts, mode: mode @ (PadMode::Reflect | PadMode::Symmetric) } = *cx.op else {
        return Err(OtherOp);
    };
    let skipped = usize::from(mode == PadMode::Reflect);
    pad_with(cx, amounts, |cx, x, axis, amount, is_before| {
        let start = if is_before { amount - 1 + skipped } else { cx.shape(x)[axis] - 1 - skipped };
        cx.strided(x, axis, start, amount, if amount == 1 { 1 } else { -1 })
    })
}

fn broadcast_as_tile(cx: &mut Expander<'_>) -> Built {
    is_for(matches!(cx.op, Op::Broadcast(_)))?;
    let shape = cx.result_shape();
    let own = aligned(&cx.shape(cx.x()), shape.len());
    needs(cx.tensor(cx.x()).is_none() && count(&own) > 0, "an operand that is neither constant nor empty")?;
    let x = cx.reshape(cx.x(), &own)?;
    cx.op(Op::Tile(shape.iter().zip(&own).map(|(to, from)| to / from).collect()), &[x])
}

/// Multiplying by one changes no value.
fn broadcast_as_product(cx: &mut Expander<'_>) -> Built {
    is_for(matches!(cx.op, Op::Broadcast(_)))?;
    let shape = cx.result_shape();
    let own = aligned(&cx.shape(cx.x()), shape.len());
    let stretch: Vec<usize> = shape.iter().zip(&own).map(|(&to, &from)| if from == 1 { to } else { 1 }).collect();
    let element = match cx.ty.element.per_tensor() {
        Some(_) => inseam_ir::Element::quantized(cx.ty.dtype(), 1.0, 0),
        None => cx.ty.element.clone(),
    };
    needs(cx.ty.dtype().is_numeric() && cx.tensor(cx.x()).is_none(), "numbers that are not constant")?;
    needs(count(&stretch) * 4 <= MAX_NEW_BYTES, "at most 1 MiB of ones")?;
    let (x, ones) = (cx.reshape(cx.x(), &own)?, cx.constant(Tensor::filled(element, stretch, 1.0)));
    cx.last(Op::Binary(Binary::Mul), &[x, ones])
}

/// Doubles as often as it can, so that few parts are joined.
fn tile_as_concat(cx: &mut Expander<'_>) -> Built {
    let Op::Tile(repeats) = cx.op else { return Err(OtherOp) };
    needs(!repeats.contains(&0), "a result that is not empty")?;
    repeats.iter().copied().enumerate().try_fold(cx.x(), |x, (axis, times)| {
        let (mut block, mut parts, mut left) = (x, Vec::new(), times);
        while left > 4 {
            parts.extend((left % 2 == 1).then_some(block));
            (block, left) = (cx.concat(axis, &[block, block])?, left / 2);
        }
        parts.extend(vec![block; left]);
        cx.concat(axis, &parts)
    })
}

fn tile_as_broadcast(cx: &mut Expander<'_>) -> Built {
    let Op::Tile(repeats) = cx.op else { return Err(OtherOp) };
    let shape = cx.shape(cx.x());
    let x = cx.reshape(cx.x(), &shape.iter().flat_map(|&length| [1, length]).collect::<Vec<_>>())?;
    let wide =
        cx.broadcast(x, &repeats.iter().zip(&shape).flat_map(|(&times, &length)| [times, length]).collect::<Vec<_>>())?;
    cx.restore(wide)
}

/// The search cuts a join by one level at a time, and tries every expansion at each. A wider one is cut at once.
const MAX_SEARCHED_OPERANDS: usize = 64;

fn concat_in_halves(cx: &mut Expander<'_>) -> Built {
    let Op::Concat { axis } = *cx.op else { return Err(OtherOp) };
    let args = cx.args;
    needs(args.len() > 4, "more than four operands")?;
    joined_in_quarters(cx, axis, args, args.len() > MAX_SEARCHED_OPERANDS)
}

/// `to_the_end` also cuts each quarter, until no join has more than four operands.
fn joined_in_quarters(cx: &mut Expander<'_>, axis: usize, parts: &[Val], to_the_end: bool) -> Built {
    let join = |parts: &[Val]| match to_the_end && parts.len() > 4 {
        true => joined_in_quarters(cx, axis, parts, true),
        false => cx.concat(axis, parts),
    };
    let quarters: Vec<Val> = parts.chunks(parts.len().div_ceil(4)).map(join).collect::<Built<_>>()?;
    cx.concat(axis, &quarters)
}

/// Constant parts around a run of others are a padding with zeros, to which they are added.
fn concat_constant_as_pad(cx: &mut Expander<'_>) -> Built {
    let Op::Concat { axis } = *cx.op else { return Err(OtherOp) };
    let (args, is_variable) = (cx.args, |&arg: &Val| cx.tensor(arg).is_none());
    let run = args.iter().position(is_variable).zip(args.iter().rposition(is_variable));
    let (first, last) = run.needing("an operand that is not constant")?;
    needs(last - first + 1 < args.len(), "a constant at either end")?;
    let is_small = cx.ty.byte_size().is_some_and(|size| size <= MAX_NEW_BYTES);
    needs(is_small && cx.ty.dtype().is_numeric(), "at most 1 MiB of numbers")?;
    let length = |cx: &Expander<'_>, parts: &[Val]| parts.iter().map(|&part| cx.shape(part)[axis] as i64).sum::<i64>();
    let middle = cx.concat(axis, &args[first..=last])?;
    let padded = cx.pad_zeros(middle, axis, length(cx, &args[..first]), length(cx, &args[last + 1..]))?;
    let outer = [&args[..first], &args[last + 1..]].concat();
    if outer.iter().all(|&part| cx.uniform(part) == Some(0.0)) {
        return Ok(padded);
    }
    let gap = Tensor::filled(cx.ty.element.clone(), cx.shape(middle), 0.0);
    let gap = cx.constant(gap);
    let frame = cx.concat(axis, &[&args[..first], &[gap], &args[last + 1..]].concat())?;
    cx.bin(Binary::Add, padded, frame)
}

/// A constant that was kept small is stored in full after all.
fn store_whole(cx: &mut Expander<'_>) -> Built {
    is_for(cx.op.is_movement() && cx.inputs().is_empty())?;
    needs(cx.ty.byte_size().is_some_and(|size| size <= 4 * MAX_NEW_BYTES), "a result of at most 4 MiB")?;
    let operands: Vec<Tensor> = cx.args.iter().filter_map(|&arg| cx.tensor(arg).cloned()).collect();
    let whole =
        inseam_eval::evaluate_op(cx.op, &operands, std::slice::from_ref(cx.ty)).ok().and_then(|mut all| all.pop());
    Ok(cx.constant(whole.needing("a constant that the interpreter can move")?))
}
