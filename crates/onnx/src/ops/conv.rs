//! Convolutions and pools. Their channels come second here and last in core ops.

use inseam_ops::{Pooling, WindowAxis};

use super::prelude::*;
use super::reduce::{norm, root_of_sum};
use super::slice::padded;

pub fn ops(opset: i64) -> Vec<OpDef> {
    let pool = |name, since| {
        windowed(op(name, since, 1..=1)).attr("ceil_mode", 0).estimates(|cx| {
            let dims = same_shape(cx)?;
            spatial_unknown(cx, dims.get(1)?.clone())
        })
    };
    let global = |name, kind| {
        let def = op(name, 1, 1..=1).means(move |cx| cx.operand(0).and_then(|x| cx.reduce(kind, x, 2..cx.rank(x))));
        def.selects(move |r| {
            let axes = Vec::from_iter(2..r.operands.first()?.ty.rank());
            r.direct(&Op::Reduce { kind, axes, keep_dims: true }, FLOATS).filter(|_| r.x().rank() == 4)
        })
    };
    vec![
        convolving(op("Conv", 1, 2..=3), 1)
            .means(|cx| {
                let (x, weights, bias) = (cx.operand(0)?, cx.operand(1)?, cx.optional(2)?);
                convolve(cx, x, weights, bias)
            })
            .selects(select_conv),
        windowed(op("ConvTranspose", 1, 2..=3))
            .attr("group", 1)
            .lists(&["output_padding", "output_shape"])
            .means(transposed)
            .selects(select_transposed)
            .estimates(|cx| spatial_unknown(cx, cx.operand_type(1).ok()?.dims().get(1)?.clone() * cx.int("group"))),
        op("CausalConvWithState", 27, 2..=4).attr("dilation", 1).attr("activation", "none").means_all(causal),
        pool("MaxPool", 1)
            .attr("storage_order", 0)
            .gives(&[Like(0), Always(I64)])
            .means(|cx| {
                let x = cx.operand(0)?;
                let (window, _) = pool_window(cx, x)?;
                slide(cx, Op::Pool { kind: Pooling::Max, window }, x, &[])
            })
            .selects(move |r| {
                select_pool(r, opset >= 10).filter(|_| matches!(r.op, Op::Pool { kind: Pooling::Max, .. }))
            }),
        pool("AveragePool", 1).attr("count_include_pad", 0).means(average).selects(move |r| {
            let Op::Pool { kind: Pooling::Average { count_padding }, .. } = *r.op else { return None };
            Some(select_pool(r, opset >= 19)?.with("count_include_pad", i64::from(count_padding)))
        }),
        pool("LpPool", 2).attr("p", 2).means(|cx| {
            let x = cx.wide(0)?;
            let (window, _) = pool_window(cx, x)?;
            let taps: f64 = window.iter().map(|axis| axis.size as f64).product();
            let mean = Op::Pool { kind: Pooling::Average { count_padding: true }, window };
            let sum = |cx: &mut Lowering<'_>, powers| slide(cx, mean, powers, &[]).and_then(|mean| cx.mul(mean, taps));
            root_of_sum(cx, x, cx.count("p")?, sum).and_then(|y| cx.narrow(y))
        }),
        global("GlobalAveragePool", Reduction::Mean),
        global("GlobalMaxPool", Reduction::Max),
        op("GlobalLpPool", 2, 1..=1).attr("p", 2).means(|cx| {
            let x = cx.wide(0)?;
            norm(cx, x, (2..cx.rank(x)).collect(), cx.count("p")?).and_then(|y| cx.narrow(y))
        }),
    ]
}

pub fn windowed(def: OpDef) -> OpDef {
    def.attr("auto_pad", "NOTSET").lists(&["kernel_shape", "strides", "dilations", "pads"])
}

/// Gives an op the attributes that [`convolve`] reads. `weights` is the position of that operand.
pub fn convolving(def: OpDef, weights: usize) -> OpDef {
    let estimate = |cx: &Lowering<'_>| spatial_unknown(cx, cx.operand_type(1).ok()?.dims().first()?.clone());
    windowed(def).attr("group", 1).when(weights == 1, |def| def.estimates(estimate))
}

fn spatial_unknown(cx: &Lowering<'_>, channels: Dim) -> Option<Vec<Dim>> {
    let dims = same_shape(cx).filter(|dims| dims.len() > 2)?;
    Some([vec![dims[0].clone(), channels], vec![Dim::Unknown; dims.len() - 2]].concat())
}

/// Applies a core op to `x` with its channels last.
fn slide(cx: &mut Lowering<'_>, op: Op, x: Val, others: &[Val]) -> Result<Val> {
    let last = cx.rank(x).saturating_sub(1);
    let x = cx.move_axis(x, 1, last)?;
    cx.emit(op, &[&[x], others].concat()).and_then(|y| cx.move_axis(y, last, 1))
}

/// The window with the padding that the attributes list.
fn stated_window(cx: &Lowering<'_>, x: Val, sizes: &[i64]) -> Result<Vec<WindowAxis>> {
    let count = sizes.len();
    require!(count > 0 && cx.rank(x) == count + 2, "a {count}-D window cannot slide over {}", cx.ty(x));
    let list = |name: &str, length: usize, least: i64| {
        let given = if cx.ints(name).is_empty() { vec![least; length] } else { cx.ints(name).to_vec() };
        require!(given.len() == length, "`{name}` needs {length} entries");
        if !given.iter().all(|entry| (least..=i32::MAX.into()).contains(entry)) {
            unsupported!("`{name}` of {given:?}");
        }
        Ok(given)
    };
    let (strides, dilations, pads) =
        (list("strides", count, 1)?, list("dilations", count, 1)?, list("pads", 2 * count, 0)?);
    if !matches!(cx.word("auto_pad"), "NOTSET" | "VALID" | "SAME_UPPER" | "SAME_LOWER") {
        unsupported!("the padding `{}`", cx.word("auto_pad"));
    }
    let pad = |at: usize| if cx.word("auto_pad") == "NOTSET" { pads[at] } else { 0 };
    let axis = |at: usize| {
        let size = generated(sizes[at])?;
        Ok(WindowAxis { size, stride: strides[at], dilation: dilations[at], before: pad(at), after: pad(at + count) })
    };
    (0..count).map(axis).collect()
}

/// Shares out the padding. The odd position goes to the end only for `SAME_UPPER`.
fn share(cx: &Lowering<'_>, axis: &mut WindowAxis, total: i64) {
    axis.before = if cx.word("auto_pad") == "SAME_UPPER" { total / 2 } else { total - total / 2 };
    axis.after = total - axis.before;
}

fn window(cx: &Lowering<'_>, x: Val, sizes: &[i64]) -> Result<Vec<WindowAxis>> {
    let mut window = stated_window(cx, x, sizes)?;
    for (axis, length) in
        window.iter_mut().zip(&cx.ty(x).dims()[2..]).filter(|_| cx.word("auto_pad").starts_with("SAME"))
    {
        let uncovered = if axis.stride == 1 { 1 } else { (fixed(length)? - 1).rem_euclid(axis.stride) + 1 };
        let total = axis.extent() - uncovered;
        // ONNX Runtime shares out a negative amount too, and starts the first window inside the data.
        if total < if cx.word("auto_pad") == "SAME_UPPER" { -1 } else { -2 } {
            unsupported!("SAME padding for a stride that is much longer than the window, on which runtimes differ");
        }
        share(cx, axis, total.max(0));
    }
    let overhangs = |(axis, length): (&WindowAxis, &Dim)| {
        length.fixed().is_some_and(|length| length > 0 && length + axis.before + axis.after < axis.extent())
    };
    if cx.node.attrs.int("ceil_mode").unwrap_or(0) == 0 && window.iter().zip(&cx.ty(x).dims()[2..]).any(overhangs) {
        unsupported!("a window that is longer than the padded data, on which runtimes differ");
    }
    Ok(window)
}

/// Also returns how much of the padding after each axis is there only for `ceil_mode`.
fn pool_window(cx: &Lowering<'_>, x: Val) -> Result<(Vec<WindowAxis>, Vec<i64>)> {
    let mut dilated = cx.ints("kernel_shape").iter().zip(cx.ints("dilations"));
    if cx.word("auto_pad").starts_with("SAME") && dilated.any(|(&size, &dilation)| size > 1 && dilation > 1) {
        unsupported!("SAME padding for a dilated pool, which ONNX Runtime pads as if it were not dilated");
    }
    let (mut window, mut extras) = (window(cx, x, cx.ints("kernel_shape"))?, Vec::new());
    for (axis, length) in window.iter_mut().zip(&cx.ty(x).dims()[2..]) {
        let mut extra = 0;
        if cx.flag("ceil_mode") && axis.stride > 1 {
            let end = fixed(length)? + axis.before;
            let room = end + axis.after - axis.extent();
            let missing = (-room).rem_euclid(axis.stride);
            // No window may start after the data.
            extra = if room + missing < end { missing } else { missing - axis.stride };
        }
        axis.after = (axis.after + extra).max(0);
        extras.push(extra);
    }
    Ok((window, extras))
}

fn average(cx: &mut Lowering<'_>) -> Result<Val> {
    cx.operand(0).and_then(|x| average_of(cx, x))
}

pub fn average_of(cx: &mut Lowering<'_>, mut x: Val) -> Result<Val> {
    let ((mut window, extras), mut count_padding) = (pool_window(cx, x)?, cx.flag("count_include_pad"));
    if count_padding && extras.iter().any(|&extra| extra > 0) {
        if window.iter().any(|axis| axis.dilation > 1) || cx.operand_element(0)?.dtype.is_integer() {
            unsupported!("a dilated or quantized average that counts padding and rounds up, on which runtimes differ");
        }
        // The stated padding counts, and what `ceil_mode` adds does not.
        let mut amounts = vec![(0, 0); 2];
        for (axis, extra) in window.iter_mut().zip(extras) {
            amounts.push((axis.before, axis.after - extra.max(0)));
            (axis.before, axis.after) = (0, extra.max(0));
        }
        x = cx.scalar_like(x, 0.0).and_then(|zero| padded(cx, x, &amounts, "constant", zero))?;
        count_padding = false;
    }
    slide(cx, Op::Pool { kind: Pooling::Average { count_padding }, window }, x, &[])
}

fn kernel_sizes(cx: &Lowering<'_>, weights: Val) -> Result<Vec<i64>> {
    cx.ty(weights).dims().iter().skip(2).map(fixed).collect()
}

pub fn convolve(cx: &mut Lowering<'_>, x: Val, weights: Val, bias: Option<Val>) -> Result<Val> {
    let (window, groups) = (window(cx, x, &kernel_sizes(cx, weights)?)?, cx.count("group")? as usize);
    require!(bias.iter().chain([&weights]).all(|&other| cx.dtype(other) == cx.dtype(x)), "its operands differ in type");
    let filter = cx.move_axis(weights, 1, window.len() + 1)?;
    slide(cx, Op::Conv { window, groups, activations: Default::default() }, x, &[&[filter], bias.as_slice()].concat())
}

fn transposed(cx: &mut Lowering<'_>) -> Result<Val> {
    let (x, weights, bias, groups) = (cx.operand(0)?, cx.operand(1)?, cx.optional(2)?, cx.count("group")?);
    require!(bias.iter().chain([&weights]).all(|&other| cx.dtype(other) == cx.dtype(x)), "its operands differ in type");
    let mut window = stated_window(cx, x, &kernel_sizes(cx, weights)?)?;
    let (count, shape) = (window.len(), cx.ints("output_shape"));
    for (at, axis) in window.iter_mut().enumerate() {
        let extra = generated(cx.ints("output_padding").get(at).copied().unwrap_or(0))?;
        if let Some(&wanted) = (shape.len() + at).checked_sub(count).and_then(|at| shape.get(at)) {
            let full = (fixed(&cx.dims(x)[at + 2])? - 1) * axis.stride + axis.extent() + extra;
            let total = full - generated(wanted)?;
            share(cx, axis, total.max(0));
            axis.after += total.min(0);
        } else if cx.word("auto_pad").starts_with("SAME") {
            let total = axis.extent() + extra - axis.stride;
            if total < 0 {
                unsupported!("SAME padding for a window shorter than its stride, on which runtimes differ");
            }
            share(cx, axis, total);
        }
        axis.after -= extra;
    }
    let dims = cx.dims(weights);
    let (inputs, outputs) = (divided(&dims[0], groups)?, dims[1].clone() * groups);
    let by_group = cx.reshape(weights, [&[groups.into(), inputs.clone()], &dims[1..]].concat())?;
    let filter = cx.move_axis(by_group, 1, count + 2)?;
    let filter = cx.reshape(filter, [&[outputs], &dims[2..], &[inputs]].concat())?;
    let op = Op::ConvTranspose { window, groups: groups as usize, activations: Default::default() };
    slide(cx, op, x, &[&[filter], bias.as_slice()].concat())
}

fn causal(cx: &mut Lowering<'_>) -> Result<Vec<Val>> {
    let (x, weights, bias) = (cx.wide(0)?, cx.wide(1)?, cx.has(2).then(|| cx.wide(2)).transpose()?);
    let ([_, channels, length], [_, _, size]) = (cx.dims_of(x)?, cx.dims_of(weights)?);
    let axis = WindowAxis { size: fixed(&size)?, stride: 1, dilation: cx.count("dilation")?, before: 0, after: 0 };
    let history = generated(axis.extent() - 1)?;
    let whole = match cx.has(3) {
        true => cx.wide(3).and_then(|past| cx.concat(&[past, x], 2))?,
        false => {
            cx.scalar_like(x, 0.0).and_then(|zero| padded(cx, x, &[(0, 0), (0, 0), (history, 0)], "constant", zero))?
        }
    };
    let (filter, groups) = (cx.move_axis(weights, 1, 2)?, fixed(&channels)? as usize);
    let op = Op::Conv { window: vec![axis], groups, activations: Default::default() };
    let y = slide(cx, op, whole, &[&[filter], bias.as_slice()].concat())?;
    let y = match cx.word("activation") {
        "none" => y,
        "silu" | "swish" => cx.unary(Unary::Logistic, y).and_then(|gate| cx.mul(y, gate))?,
        other => unsupported!("the activation `{other}`"),
    };
    let state = cx.slice_axis(whole, 2, SliceAxis::range(length, history))?;
    Ok(vec![cx.narrow(y)?, cx.narrow(state)?])
}

/// The first operand with its channels second, and the attributes of the window.
fn select_window(r: &Request<'_>, window: &[WindowAxis]) -> Option<Selection> {
    let each = |field: fn(&WindowAxis) -> i64| Vec::from_iter(window.iter().map(field));
    let pads = [each(|axis| axis.before), each(|axis| axis.after.max(0))].concat();
    let fits = (1..=3).contains(&window.len()) && pads.iter().all(|&pad| pad >= 0);
    let is_float =
        r.operands.iter().all(|operand| operand.ty.dtype() == r.x().dtype()) && FLOATS.contains(&r.x().dtype());
    let selection = (fits && is_float).then(|| form().given(0).in_layout(channels_second(window.len() + 2)))?;
    let selection = selection.with("kernel_shape", each(|axis| axis.size)).with("strides", each(|axis| axis.stride));
    let is_dilated = window.iter().any(|axis| axis.dilation > 1);
    Some(
        if is_dilated { selection.with("dilations", each(|axis| axis.dilation)) } else { selection }.with("pads", pads),
    )
}

fn channels_second(rank: usize) -> Vec<usize> {
    [0, rank - 1].into_iter().chain(1..rank - 1).collect()
}

fn with_weights(selection: Selection, r: &Request<'_>, weights: Tensor, groups: usize) -> Selection {
    (2..r.operands.len()).fold(selection.constant(weights), Selection::given).with("group", groups as i64)
}

fn select_conv(r: &Request<'_>) -> Option<Selection> {
    let Op::Conv { window, groups, .. } = r.op else { return None };
    let selection = select_window(r, window).filter(|_| window.iter().all(|axis| axis.after >= 0))?;
    Some(with_weights(selection, r, r.operands[1].constant?.transposed(&channels_second(window.len() + 2)), *groups))
}

fn select_transposed(r: &Request<'_>) -> Option<Selection> {
    let Op::ConvTranspose { window, groups, .. } = r.op else { return None };
    let mut selection = select_window(r, window).filter(|_| window.iter().all(|axis| -axis.after < axis.stride))?;
    if window.iter().any(|axis| axis.after < 0) {
        selection = selection.with("output_padding", Vec::from_iter(window.iter().map(|axis| (-axis.after).max(0))));
    }
    let filter = r.operands[1].constant?;
    let &[outputs, ref kernel @ .., inputs] = filter.shape() else { return None };
    let by_group = filter.reinterpreted(filter.dtype(), [&[*groups, outputs / groups], kernel, &[inputs]].concat())?;
    let weights = by_group.transposed(&channels_second(kernel.len() + 3));
    let weights = weights.reinterpreted(filter.dtype(), [&[groups * inputs, outputs / groups], kernel].concat())?;
    Some(with_weights(selection, r, weights, *groups))
}

/// ONNX Runtime refuses a window that could lie in the padding alone.
fn select_pool(r: &Request<'_>, can_dilate: bool) -> Option<Selection> {
    let Op::Pool { window, .. } = r.op else { return None };
    let fits = |axis: &WindowAxis| {
        axis.after >= 0 && axis.before.max(axis.after) < axis.size && (can_dilate || axis.dilation == 1)
    };
    select_window(r, window).filter(|_| window.iter().all(fits))
}
