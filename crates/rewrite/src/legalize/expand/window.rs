//! Convolutions, and what pools share with them.

use inseam_ir::{DType, Dim};
use inseam_ops::{Activations, Op, Pooling, Val, WindowAxis};

use super::expander::HALF_MAX;
use super::movement::MAX_PARTS;
use super::prelude::*;

super::table! {
    EXPAND on Any: explicit_padding, add_spatial_axis;
    EXPAND on Static: rows_as_batch, pointwise_stride_first, add_idle_tap, widen_groups,
        dilation_into_filter, transposed_then_cropped, transposed_by_phases, transposed_as_plain, merge_idle_axes, depth_into_channels;
    SPLIT on Static: stride_into_channels, stride_as_slice, taps_into_channels, convolution_per_group;
}

pub(super) const POINT: WindowAxis = WindowAxis { size: 1, stride: 1, dilation: 1, before: 0, after: 0 };

fn window_of(op: &mut Op) -> Built<&mut Vec<WindowAxis>> {
    match op {
        Op::Conv { window, .. } | Op::Pool { window, .. } => Ok(window),
        _ => Err(OtherOp),
    }
}

/// Moves the padding of one axis out of the window and into the data.
fn padded(cx: &mut Expander<'_>, x: Val, axis: usize, window: &mut WindowAxis) -> Built {
    cx.pad_zeros(x, axis + 1, std::mem::take(&mut window.before), std::mem::take(&mut window.after))
}

fn explicit_padding(cx: &mut Expander<'_>) -> Built {
    is_for(matches!(
        cx.op,
        Op::Conv { .. } | Op::Pool { kind: Pooling::Average { count_padding: true } | Pooling::Max, .. }
    ))?;
    let (mut op, mut operands) = (cx.op.clone(), cx.args.to_vec());
    let window = window_of(&mut op)?;
    let amounts = window.iter_mut().map(|axis| (std::mem::take(&mut axis.before), std::mem::take(&mut axis.after)));
    let amounts: Vec<_> = [(0, 0)].into_iter().chain(amounts).chain([(0, 0)]).collect();
    needs(op != *cx.op, "padding")?;
    needs(amounts.iter().all(|&(before, after)| before.min(after) >= 0), "padding that is not negative")?;
    let least = match cx.ty.dtype().is_float() {
        true => {
            if cx.ty.dtype() == DType::F16 {
                -HALF_MAX
            } else {
                f32::MIN.into()
            }
        }
        false => crate::Interval::of_element(&cx.element(cx.x())).low,
    };
    let must_lose = matches!(op, Op::Pool { kind: Pooling::Max, .. }) && cx.bounds[0].low < 0.0;
    let fill = cx.num(cx.x(), if must_lose { least } else { 0.0 })?;
    operands[0] = cx.op(Op::Pad { amounts, mode: inseam_ops::PadMode::Constant }, &[cx.x(), fill])?;
    cx.last(op, &operands)
}

fn add_spatial_axis(cx: &mut Expander<'_>) -> Built {
    is_for(
        matches!(cx.op, Op::Conv { window, .. } | Op::ConvTranspose { window, .. } | Op::Pool { window, .. } if window.len() == 1),
    )?;
    let (mut op, mut operands) = (cx.op.clone(), cx.args.to_vec());
    let (Op::Conv { window, .. } | Op::ConvTranspose { window, .. } | Op::Pool { window, .. }) = &mut op else {
        return Err(OtherOp);
    };
    window.insert(0, POINT);
    for operand in operands.iter_mut().take(2) {
        let mut dims = cx.dims(*operand);
        dims.insert(1, Dim::Fixed(1));
        *operand = cx.op(Op::Reshape(dims), &[*operand])?;
    }
    cx.last(op, &operands).and_then(|result| cx.op(Op::Reshape(cx.ty.dims().to_vec()), &[result]))
}

/// Two spatial axes along which the window is a point count as one, as the height and width of a convolution in time do.
fn merge_idle_axes(cx: &mut Expander<'_>) -> Built {
    let (mut op, mut operands) = (cx.op.clone(), cx.args.to_vec());
    let window = window_of(&mut op)?;
    is_for(window.len() > 2)?;
    let first = window.windows(2).position(|pair| pair == [POINT; 2]).needing("a window of one element on two axes")?;
    window.remove(first);
    let merged = |cx: &mut Expander<'_>, x: Val| {
        let shape = cx.shape(x);
        cx.reshape(x, &[&shape[..=first], &[shape[first + 1] * shape[first + 2]], &shape[first + 3..]].concat())
    };
    operands[0] = merged(cx, cx.x())?;
    if matches!(op, Op::Conv { .. }) {
        operands[1] = cx.rearranged(operands[1], merged)?;
    }
    cx.rounds_floats();
    cx.last(op, &operands).and_then(|result| cx.restore(result))
}

/// The planes of a volume become a batch of images, each with those that its window covers as further channels.
fn depth_into_channels(cx: &mut Expander<'_>) -> Built {
    let Op::Conv { ref window, groups, activations: activations @ Activations::AsGiven } = *cx.op else {
        return Err(OtherOp);
    };
    let (&[own, _, _], &[batch, depth, height, width, channels]) = (&window[..], &cx.shape(cx.x())[..]) else {
        return Err(OtherOp);
    };
    let (taps, planes, mut operands) = (own.size as usize, cx.result_shape()[1], cx.args.to_vec());
    needs(taps <= MAX_PARTS && own.before.min(own.after) >= 0, "at most 32 planes, and no negative padding")?;
    needs(count(&cx.result_shape()) > 0, "a result that is not empty")?;
    let volume = cx.reshape(cx.x(), &[batch, depth, height * width, channels])?;
    let (volume, mut parts) = (cx.pad_zeros(volume, 1, own.before, own.after)?, Vec::new());
    for tap in 0..taps {
        let seen = cx.strided(volume, 1, tap * own.dilation as usize, planes, own.stride)?;
        parts.push(cx.reshape(seen, &[batch * planes, height, width * groups, channels / groups])?);
    }
    operands[0] =
        cx.concat(3, &parts).and_then(|x| cx.reshape(x, &[batch * planes, height, width, taps * channels]))?;
    operands[1] = cx.rearranged(operands[1], |cx, filter| {
        let (shape, moved) = (cx.shape(filter), cx.transpose(filter, &[0, 2, 3, 1, 4])?);
        cx.reshape(moved, &[shape[0], shape[2], shape[3], taps * shape[4]])
    })?;
    cx.rounds_floats();
    cx.last(Op::Conv { window: window[1..].to_vec(), groups, activations }, &operands).and_then(|y| cx.restore(y))
}

/// A window of height 1 treats rows as it treats the images of a batch.
fn rows_as_batch(cx: &mut Expander<'_>) -> Built {
    let (Op::Conv { window, activations: Activations::AsGiven, .. }
    | Op::ConvTranspose { window, activations: Activations::AsGiven, .. }) = cx.op
    else {
        return Err(OtherOp);
    };
    let [batch, height, width, channels] = <[usize; 4]>::try_from(cx.shape(cx.x())).ok().needing("two spatial axes")?;
    needs(height > 1 && window[0] == POINT, "several rows, and a window of height 1")?;
    let rows = cx.reshape(cx.x(), &[batch * height, 1, width, channels])?;
    cx.same_op(&[&[rows], &cx.args[1..]].concat()).and_then(|result| cx.restore(result))
}

/// A window of one element skips what its stride skips, which can be dropped beforehand.
fn pointwise_stride_first(cx: &mut Expander<'_>) -> Built {
    is_for(matches!(cx.op, Op::Conv { activations: Activations::AsGiven, .. } | Op::Pool { .. }))?;
    let (mut op, mut operands) = (cx.op.clone(), cx.args.to_vec());

    for (axis, window) in
        (1..).zip(window_of(&mut op)?).filter(|(_, window)| window.size == 1 && (window.before, window.after) == (0, 0))
    {
        operands[0] =
            cx.strided(operands[0], axis, 0, cx.result_shape()[axis], std::mem::replace(&mut window.stride, 1))?;
    }
    needs(op != *cx.op, "a stride along which the window has one element")?;
    cx.last(op, &operands)
}

/// A second tap of zeros takes a convolution off a device's special path for single points.
fn add_idle_tap(cx: &mut Expander<'_>) -> Built {
    let Op::Conv { ref window, groups, activations } = *cx.op else { return Err(OtherOp) };
    let mut window = window.clone();
    let is_pointwise = window.iter().all(|axis| WindowAxis { stride: 1, ..*axis } == POINT);
    needs(is_pointwise && !window.is_empty(), "a filter of one element")?;
    let (axis, mut operands) = (window.len(), cx.args.to_vec());
    operands[1] = cx.rearranged(operands[1], |cx, filter| cx.pad_zeros(filter, axis, 0, 1))?;
    let (last, length) = (&mut window[axis - 1], cx.shape(cx.x())[axis] as i64);
    (last.size, last.after) = (2, i64::from((length - 1) % last.stride == 0));
    cx.rounds_floats();
    cx.last(Op::Conv { window, groups, activations }, &operands)
}

/// Gives each group a multiple of four channels, as a GPU holds them. The convolution keeps its kernel on a CPU.
fn widen_groups(cx: &mut Expander<'_>) -> Built {
    let Op::Conv { groups: groups @ 2.., .. } = *cx.op else { return Err(OtherOp) };
    let last = cx.rank(cx.x()) - 1;
    let [inputs, outputs] = [cx.shape(cx.x()), cx.result_shape()].map(|shape| shape[last] / groups);
    let [wide_inputs, wide_outputs] = [inputs, outputs].map(|channels| channels.next_multiple_of(4));
    needs(inputs > 1 && [inputs, outputs] != [wide_inputs, wide_outputs], "groups that are not in fours")?;
    let in_groups = |cx: &mut Expander<'_>, x: Val, edit: &dyn Fn(&mut Expander<'_>, Val) -> Built| {
        let shape = cx.shape(x);
        let apart = cx.reshape(x, &[shape[0], count(&shape[1..last]), groups, shape[last] / groups])?;
        let edited = edit(cx, apart)?;
        cx.reshape(edited, &resized(&shape, last, groups * cx.shape(edited)[3]))
    };
    let (mut operands, added) = (cx.args.to_vec(), (wide_inputs - inputs) as i64);
    if added > 0 {
        operands[0] = in_groups(cx, cx.x(), &|cx, x| cx.pad_zeros(x, 3, 0, added))?;
        operands[1] = cx.rearranged(operands[1], |cx, filter| cx.pad_zeros(filter, last, 0, added))?;
    }
    // A spare output channel repeats the last of its group.
    let row = |wide: usize| wide / wide_outputs * outputs + (wide % wide_outputs).min(outputs - 1);
    let rows = Vec::from_iter((0..groups * wide_outputs).map(row));
    for weights in &mut operands[1..] {
        *weights = super::split::picked_rows(cx, *weights, &rows)?;
    }
    cx.rounds_floats();
    let wide = cx.same_op(&operands)?;
    in_groups(cx, wide, &|cx, y| cx.slice(y, 3, 0, outputs))
}

/// Puts `step - 1` zeros between the elements along an axis.
fn spread(cx: &mut Expander<'_>, x: Val, axis: usize, step: usize) -> Built {
    let shape = cx.shape(x);
    let apart = cx.reshape(x, &[&shape[..=axis], &[1], &shape[axis + 1..]].concat())?;
    let filled = cx.pad_zeros(apart, axis + 1, 0, step as i64 - 1)?;
    let long = cx.reshape(filled, &resized(&shape, axis, shape[axis] * step))?;
    cx.slice(long, axis, 0, shape[axis].checked_sub(1).needing("an axis that is not empty")? * step + 1)
}

fn dilation_into_filter(cx: &mut Expander<'_>) -> Built {
    let Op::Conv { ref window, groups, activations } = *cx.op else { return Err(OtherOp) };
    let mut window = window.clone();
    let growth: i64 =
        window.iter().map(WindowAxis::extent).product::<i64>() / window.iter().map(|axis| axis.size).product::<i64>();
    needs(window.iter().any(|axis| axis.dilation > 1), "a dilation")?;
    needs(growth <= 16, "a filter that grows at most 16 times")?;
    let mut operands = cx.args.to_vec();
    operands[1] = cx.rearranged(operands[1], |cx, filter| {
        window
            .iter()
            .enumerate()
            .try_fold(filter, |filter, (i, axis)| spread(cx, filter, i + 1, axis.dilation as usize))
    })?;
    window.iter_mut().for_each(|axis| *axis = WindowAxis { size: axis.extent(), dilation: 1, ..*axis });
    cx.rounds_floats();
    cx.last(Op::Conv { window, groups, activations }, &operands)
}

/// Each position within a stride has taps of its own. One plain convolution computes them all as channels, which are
/// then interleaved, so no zeros are multiplied.
fn transposed_by_phases(cx: &mut Expander<'_>) -> Built {
    let Op::ConvTranspose { ref window, groups: 1, activations } = *cx.op else { return Err(OtherOp) };
    cx.needs_floats()?;
    needs(window.iter().all(|axis| axis.dilation == 1), "a window without dilation")?;
    needs(window.iter().any(|axis| axis.stride > 1), "a stride")?;
    cx.rounds();
    let (mut operands, mut plain, input, result) = (cx.args.to_vec(), Vec::new(), cx.shape(cx.x()), cx.result_shape());
    let mut starts = Vec::new();
    // The phases of the first axis vary slowest, so it comes last.
    for (axis, own) in (1..window.len() + 1).zip(window).rev() {
        let (stride, taps) = (own.stride as usize, (own.size as usize).div_ceil(own.stride as usize));
        operands[1] = cx.rearranged(operands[1], |cx, filter| phases_as_filters(cx, filter, axis, taps, stride))?;
        if let Some(bias) = operands.get_mut(2) {
            *bias = cx.op(Op::Tile(vec![stride]), &[*bias])?;
        }
        let skipped = (own.before / own.stride).min(taps as i64 - 1);
        let blocks =
            (usize::try_from(own.before).ok().needing("padding that is not negative")? + result[axis]).div_ceil(stride);
        let (before, after) = (taps as i64 - 1 - skipped, blocks.saturating_sub(input[axis]) as i64);
        plain.insert(0, WindowAxis { size: taps as i64, before, after, ..POINT });
        starts.insert(0, (own.before - skipped * own.stride) as usize);
    }
    let mut y = cx.op(Op::Conv { window: plain, groups: 1, activations }, &operands)?;
    for (axis, own) in (1..).zip(window) {
        y = out_of_channels(cx, y, axis, own.stride as usize)?;
    }
    (1..).zip(starts).try_fold(y, |y, (axis, start)| cx.slice(y, axis, start, result[axis]))
}

/// For each position within a stride, the filters that hold its taps along an axis, last tap first.
fn phases_as_filters(cx: &mut Expander<'_>, filter: Val, axis: usize, taps: usize, stride: usize) -> Built {
    let whole = cx.pad_zeros(filter, axis, 0, (taps * stride - cx.shape(filter)[axis]) as i64)?;
    let phases = (0..stride).map(|phase| cx.strided(whole, axis, (taps - 1) * stride + phase, taps, -(stride as i64)));
    let phases: Vec<Val> = phases.collect::<Built<_>>()?;
    cx.concat(0, &phases)
}

/// Makes an axis `block` times as long, with the outermost factor of the channels.
fn out_of_channels(cx: &mut Expander<'_>, x: Val, axis: usize, block: usize) -> Built {
    let (shape, last) = (cx.shape(x), cx.rank(x) - 1);
    let channels = shape[last] / block;
    let blocks = cx.reshape(x, &[count(&shape[..=axis]), count(&shape[axis + 1..last]), block, channels])?;
    let moved = cx.transpose(blocks, &[0, 2, 1, 3])?;
    cx.reshape(moved, &resized(&resized(&shape, axis, shape[axis] * block), last, channels))
}

/// The padding of a transposed convolution only crops its result. The kernel stays, and with it the rounding.
fn transposed_then_cropped(cx: &mut Expander<'_>) -> Built {
    let Op::ConvTranspose { ref window, groups, activations } = *cx.op else { return Err(OtherOp) };
    needs(window.iter().all(|axis| axis.before >= 0), "padding that is not negative")?;
    let uncropped =
        Vec::from_iter(window.iter().map(|axis| WindowAxis { before: 0, after: axis.after.min(0), ..*axis }));
    needs(uncropped != *window, "padding")?;
    let (operands, result) = (cx.args.to_vec(), cx.result_shape());
    cx.rounds_floats();
    let whole = cx.last(Op::ConvTranspose { window: uncropped, groups, activations }, &operands)?;
    (1..).zip(window).try_fold(whole, |y, (axis, own)| cx.slice(y, axis, own.before as usize, result[axis]))
}

/// A plain convolution with the mirrored filter, over the input with zeros between its elements.
fn transposed_as_plain(cx: &mut Expander<'_>) -> Built {
    let Op::ConvTranspose { ref window, groups, activations: activations @ Activations::AsGiven } = *cx.op else {
        return Err(OtherOp);
    };
    let mut operands = cx.args.to_vec();
    operands[1] = cx.rearranged(operands[1], |cx, filter| {
        window.iter().enumerate().try_fold(filter, |filter, (i, axis)| {
            cx.strided(filter, i + 1, axis.size as usize - 1, axis.size as usize, -1)
        })
    })?;
    let mut plain = Vec::new();
    for (i, axis) in window.iter().enumerate() {
        operands[0] = spread(cx, operands[0], i + 1, axis.stride as usize)?;
        let (before, after) = (axis.extent() - 1 - axis.before, axis.extent() - 1 - axis.after);
        needs(before.min(after) >= 0, "less padding than the window is wide")?;
        plain.push(WindowAxis { stride: 1, before, after, ..*axis });
    }
    cx.rounds();
    cx.last(Op::Conv { window: plain, groups, activations }, &operands)
}

/// Cuts or pads an axis to `blocks × block` elements, and moves the position within a block in front of the channels.
fn into_channels(cx: &mut Expander<'_>, x: Val, axis: usize, blocks: usize, block: usize) -> Built {
    let (shape, length) = (cx.shape(x), blocks * block);
    let x = if length > shape[axis] {
        cx.pad_zeros(x, axis, 0, (length - shape[axis]) as i64)?
    } else {
        cx.slice(x, axis, 0, length)?
    };
    let x = cx.reshape(x, &[&shape[..axis], &[blocks, block], &shape[axis + 1..]].concat())?;
    let mut permutation: Vec<usize> = (0..=shape.len()).collect();
    permutation[axis + 1..shape.len()].rotate_left(1);
    let last = shape.len() - 1;
    cx.transpose(x, &permutation)
        .and_then(|x| cx.reshape(x, &resized(&resized(&shape, axis, blocks), last, shape[last] * block)))
}

/// Space to depth on the input and the filter leaves a stride of 1. The sums are the same.
fn stride_into_channels(cx: &mut Expander<'_>) -> Built {
    let Op::Conv { ref window, groups: 1, activations: activations @ Activations::AsGiven } = *cx.op else {
        return Err(OtherOp);
    };
    let mut window = window.clone();
    needs(window.iter().any(|axis| axis.stride > 1), "a stride")?;
    let mut operands = cx.args.to_vec();
    for (i, axis) in window.iter_mut().enumerate().filter(|(_, axis)| axis.stride > 1) {
        let block = (axis.dilation == 1).then_some(axis.stride as usize).needing("a window without dilation")?;
        let taps = (axis.size as usize).div_ceil(block);
        let x = padded(cx, operands[0], i, axis)?;
        operands[0] = into_channels(cx, x, i + 1, cx.result_shape()[i + 1] + taps - 1, block)?;
        operands[1] = cx.rearranged(operands[1], |cx, filter| into_channels(cx, filter, i + 1, taps, block))?;
        *axis = WindowAxis { size: taps as i64, ..POINT };
    }
    cx.rounds_floats();
    cx.last(Op::Conv { window, groups: 1, activations }, &operands)
}

/// Takes the least stride that divides the real one, and drops the positions in between.
fn stride_as_slice(cx: &mut Expander<'_>) -> Built {
    is_for(matches!(cx.op, Op::Conv { .. } | Op::Pool { .. }))?;
    let mut op = cx.op.clone();
    let mut steps = Vec::new();
    for axis in window_of(&mut op)? {
        let kept = (2..axis.stride)
            .find(|factor| axis.stride % factor == 0 && *factor <= 3 && *factor <= axis.size)
            .unwrap_or(1);
        steps.push(std::mem::replace(&mut axis.stride, kept) / kept);
    }
    needs(op != *cx.op, "a stride that can be lowered")?;
    let dense = cx.last(op, cx.args)?;
    steps.into_iter().zip(1..).try_fold(dense, |x, (step, axis)| cx.strided(x, axis, 0, cx.result_shape()[axis], step))
}

/// Halves the longest side of the filter by joining the input with a shifted copy of itself along the channels.
fn taps_into_channels(cx: &mut Expander<'_>) -> Built {
    let Op::Conv { ref window, groups: 1, activations: activations @ Activations::AsGiven } = *cx.op else {
        return Err(OtherOp);
    };
    let mut window = window.clone();
    let (i, axis) = window
        .iter_mut()
        .enumerate()
        .max_by_key(|(_, axis)| axis.size)
        .filter(|(_, axis)| axis.size > 3)
        .needing("a filter longer than 3")?;
    let (half, channels, mut operands) = ((axis.size as usize).div_ceil(2), cx.rank(cx.x()) - 1, cx.args.to_vec());
    let (shift, odd) = (half * axis.dilation as usize, axis.size % 2);
    let folded = |cx: &mut Expander<'_>, x: Val, extra: i64, shift: usize| {
        let x = cx.pad_zeros(x, i + 1, 0, extra)?;
        let length = cx.shape(x)[i + 1].checked_sub(shift).needing("an input as long as the filter")?;
        let parts = [cx.slice(x, i + 1, 0, length)?, cx.slice(x, i + 1, shift, length)?];
        cx.concat(channels, &parts)
    };
    operands[0] = padded(cx, cx.x(), i, axis).and_then(|x| folded(cx, x, odd * axis.dilation, shift))?;
    operands[1] = cx.rearranged(operands[1], |cx, filter| folded(cx, filter, odd, half))?;
    axis.size = half as i64;
    cx.rounds_floats();
    cx.last(Op::Conv { window, groups: 1, activations }, &operands)
}

fn convolution_per_group(cx: &mut Expander<'_>) -> Built {
    let Op::Conv { window, groups: groups @ 2..=MAX_PARTS, activations: activations @ Activations::AsGiven } =
        cx.op.clone()
    else {
        return Err(OtherOp);
    };
    let channels = cx.rank(cx.x()) - 1;
    let (inputs, outputs) = (cx.shape(cx.x())[channels] / groups, cx.result_shape()[channels] / groups);
    // Runtimes round grouped and plain quantized convolutions differently.
    cx.rounds();
    let mut parts = Vec::new();
    for group in 0..groups {
        let mut operands = vec![cx.slice(cx.x(), channels, group * inputs, inputs)?];
        for weights in cx.args[1..].iter().copied() {
            operands.push(super::split::rows_of(cx, weights, group * outputs, outputs)?);
        }
        parts.push(cx.last(Op::Conv { window: window.clone(), groups: 1, activations }, &operands)?);
    }
    cx.concat(channels, &parts)
}
