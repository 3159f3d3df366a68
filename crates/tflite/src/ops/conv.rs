//! Convolutions.

use inseam_ops::{Activations, WindowAxis};

use super::CUSTOM_OPTIONS;
use super::def::custom;
use super::meaning::{divided, fixed};
use super::prelude::*;
use super::weights::{
    BIAS_TYPE, activations, has_narrow_bias, names_bias_type, reordered, runs, selected_weights, weighted, with_bias,
};
use super::window::{self, DILATION_H, DILATION_W, PADDING, STRIDE_H, STRIDE_W};

const DEPTHWISE_OPTIONS: Layout =
    &[PADDING, STRIDE_W, STRIDE_H, int("depth_multiplier"), ACTIVATION, DILATION_W, DILATION_H];

const OPTIONS_3D: Layout =
    &[PADDING, int("stride_d"), STRIDE_W, STRIDE_H, ACTIVATION, int("dilation_d_factor").or(1), DILATION_W, DILATION_H];

/// Between a depthwise filter and the core op's, either way.
const DEPTHWISE_ORDER: [usize; 4] = [3, 1, 2, 0];

pub fn ops() -> Vec<OpDef> {
    let mut ops = forward();
    ops.extend(transposed());
    ops
}

fn forward() -> Vec<OpDef> {
    vec![
        op(4, "DEPTHWISE_CONV_2D", 2..=3, "1.5")
            .options(2, DEPTHWISE_OPTIONS)
            .versions([
                when(5, "2.3", |n| n.weighs(I16, I16)),
                when(6, "2.3", |n| n.weighs(F32, I8) && n.has_scales_along(1, 3)),
                when(4, "2.2", |n| n.weighs(F32, I8)),
                when(3, "1.14", |n| n.weighs(I8, I8)),
                when(7, "2.11", |n| n.weighs(I8, I4)),
                when(2, "1.12", |n| n.node.int(DILATION_H.name) != 1 || n.node.int(DILATION_W.name) != 1),
            ])
            .means(|cx| reordered(cx, 1, &DEPTHWISE_ORDER).and_then(|filter| convolve(cx, filter, 2, |_, _| true)))
            .selects(select_depthwise),
        op(3, "CONV_2D", 2..=3, "1.5")
            .options(1, &[PADDING, STRIDE_W, STRIDE_H, ACTIVATION, DILATION_W, DILATION_H, BIAS_TYPE])
            .versions([
                when(8, "2.15", |n| n.weighs(I16, I8) && names_bias_type(n)),
                when(6, "2.9", is_grouped),
                when(4, "2.3", |n| n.weighs(I16, I16)),
                when(3, "1.14", |n| n.weighs(I8, I8)),
                when(7, "2.11", |n| n.weighs(I8, I4)),
                when(5, "2.4", |n| n.weighs(F32, I8) && n.has_scales_along(1, 0)),
                when(2, "1.14", |n| n.weighs(F32, I8)),
            ])
            .means(|cx| cx.operand(1).and_then(|filter| convolve(cx, filter, 2, rounds_asymmetrically)))
            .selects(select_conv_2d),
        op(132, "CONV_3D", 2..=3, "2.5")
            .options(106, OPTIONS_3D)
            .means(|cx| reordered(cx, 1, &[4, 0, 1, 2, 3]).and_then(|filter| convolve(cx, filter, 3, |_, _| false)))
            .selects(|r| {
                let Op::Conv { window, groups: 1, .. } = r.op else { return None };
                (window.len() == 3 && r.types().all(|ty| ty.dtype() == F32)).then_some(())?;
                let form = form().given(0).operand(selected_weights(&r.operands[1], &[1, 2, 3, 4, 0])?);
                window::selected_over(with_bias(form, r)?, window, r.x())
            }),
    ]
}

fn transposed() -> Vec<OpDef> {
    vec![
        op(67, "TRANSPOSE_CONV", 3..=4, "1.9")
            .options(49, &[PADDING, STRIDE_W, STRIDE_H, ACTIVATION, BIAS_TYPE])
            .versions([
                when(5, "2.15", |n| n.is(2, &[I16]) && names_bias_type(n)),
                when(4, "2.13", |n| n.node.word(ACTIVATION.name) != "NONE"),
                when(3, "2.3", |n| n.operand(3).is_some()),
                when(2, "2.2", |n| n.is(1, &[I8])),
            ])
            .means(|cx| cx.operand(1).and_then(|filter| convolve_transposed(cx, filter, 2)))
            .selects(|r| select_transposed(r, &[0, 1, 2, 3])),
        op(141, "CONV_3D_TRANSPOSE", 3..=4, "2.6")
            .options(106, OPTIONS_3D)
            .means(|cx| reordered(cx, 1, &[3, 0, 1, 2, 4]).and_then(|filter| convolve_transposed(cx, filter, 3)))
            .selects(|r| select_transposed(r, &[1, 2, 3, 0, 4]))
            .only(|r| r.types().all(|ty| ty.dtype() == F32)),
        custom("custom.Convolution2DTransposeBias", 3..=3).means(transposed_with_bias),
    ]
}

fn is_grouped(n: &Usage<'_>) -> bool {
    let channels = |position| n.operand(position)?.dims().get(3)?.fixed();
    channels(0).zip(channels(1)).is_some_and(|(input, filter)| input != filter)
}

/// Float activations get a zero point only in the kernel for groups or for differing scales.
fn rounds_asymmetrically(filter: &Element, groups: usize) -> bool {
    groups > 1 || filter.quantization.as_ref().is_some_and(|q| q.scales.iter().any(|&scale| scale != q.scales[0]))
}

/// The kernels that give activations a zero point read a scale for each channel.
fn has_needed_scales(filter: &TensorType, activations: Activations) -> bool {
    activations != Activations::DynamicAsymmetric || filter.element.per_tensor().is_none() || filter.dims()[0].is(1)
}

fn kernel_sizes(filter: &TensorType, axes: usize) -> Result<&[Dim]> {
    require!(filter.rank() == axes + 2, "its filter cannot be {filter}");
    Ok(&filter.dims()[1..=axes])
}

fn convolve(cx: &mut Lowering<'_>, filter: Val, axes: usize, asymmetric: fn(&Element, usize) -> bool) -> Result<Val> {
    let x = cx.operand(0)?;
    let window = window::window(cx.node, cx.ty(x), kernel_sizes(cx.ty(filter), axes)?)?;
    let groups = fixed(&divided(&cx.dims(x)[axes + 1], &cx.dims(filter)[axes + 1])?)? as usize;
    let activations = activations(&cx.element(x), &cx.element(filter), asymmetric(&cx.element(filter), groups))?;
    if !has_needed_scales(cx.ty(filter), activations) {
        unsupported!("a filter with one scale in a kernel that reads one for each channel");
    }
    weighted(cx, Op::Conv { window, groups, activations }, x, filter, 2)
}

fn select_conv_2d(r: &Request<'_>) -> Option<Selection> {
    let Op::Conv { window, groups, activations } = r.op else { return None };
    let filter = &r.operands[1].ty.element;
    let native = super::weights::activations(&r.x().element, filter, rounds_asymmetrically(filter, *groups)).ok()?;
    (window.len() == 2 && native == *activations && has_needed_scales(r.operands[1].ty, native) && runs(r, native, 0))
        .then_some(())?;
    window::selected_over(with_bias(form().given(0).given(1), r)?, window, r.x())
}

fn select_depthwise(r: &Request<'_>) -> Option<Selection> {
    let Op::Conv { window, groups, activations } = r.op else { return None };
    let filter = &r.operands[1];
    (window.len() == 2 && *groups > 1 && filter.ty.dims()[3].is(1) && runs(r, *activations, 0)).then_some(())?;

    (*activations != Activations::DynamicSymmetric
        && has_needed_scales(filter.ty, *activations)
        && !has_narrow_bias(r))
    .then_some(())?;
    let multiplier = filter.ty.dims()[0].fixed()? / *groups as i64;
    let form =
        form().given(0).operand(selected_weights(filter, &DEPTHWISE_ORDER)?).with("depth_multiplier", multiplier);
    window::selected_over(with_bias(form, r)?, window, r.x())
}

/// The operands are the shape of the result, the filter, the input and the bias.
fn convolve_transposed(cx: &mut Lowering<'_>, filter: Val, axes: usize) -> Result<Val> {
    let (x, shape) = (cx.operand(2)?, cx.operand_dims(0)?);
    let dims = cx.dims(x);
    require!(dims.len() == axes + 2 && shape.len() == dims.len(), "it needs {axes} spatial axes");
    require!(shape[0].may_equal(&dims[0]), "a batch of {} cannot become {}", dims[0], shape[0]);
    let mut window = window::unpadded(cx.node, kernel_sizes(cx.ty(filter), axes)?)?;
    for (axis, (input, output)) in window.iter_mut().zip(dims.iter().zip(&shape).skip(1)) {
        *axis = window::transposed(*axis, cx.node.word(PADDING.name), input, output)?;
    }
    let activations = activations(&cx.element(x), &cx.element(filter), true)?;
    weighted(cx, Op::ConvTranspose { window, groups: 1, activations }, x, filter, 3)
}

fn select_transposed(r: &Request<'_>, filter_order: &[usize]) -> Option<Selection> {
    let Op::ConvTranspose { window, groups: 1, activations: Activations::AsGiven } = r.op else { return None };
    let plain = window.len() + 2 == filter_order.len() && window.iter().all(|axis| axis.dilation == 1);
    (plain && runs(r, Activations::AsGiven, 0)).then_some(())?;
    let form = form().lengths(r.y().dims())?.operand(selected_weights(&r.operands[1], filter_order)?).given(0);
    window::selected(if r.operands.len() > 2 { with_bias(form, r)? } else { form }, window, |padding, axis| {
        window::transposed(window[axis], padding, &r.x().dims()[axis + 1], &r.y().dims()[axis + 1]) == Ok(window[axis])
    })
}

/// MediaPipe's op. Its options are three int32: the padding, and the strides along width and height.
fn transposed_with_bias(cx: &mut Lowering<'_>) -> Result<Val> {
    let options: Vec<i64> =
        cx.node.bytes(CUSTOM_OPTIONS).as_chunks().0.iter().map(|bytes| i32::from_le_bytes(*bytes).into()).collect();
    let (padding, strides) = match options[..] {
        [1, width, height] | [1, width, height, 0, ..] => ("SAME", [height, width]),
        [2, width, height] | [2, width, height, 0, ..] => ("VALID", [height, width]),
        _ => unsupported!("these options of {}", cx.node.op),
    };
    let (x, filter) = (cx.operand(0)?, cx.operand(1)?);
    require!(cx.rank(x) == 4 && cx.ty(filter).dtype() == F32, "it needs an image and a float filter");
    let (dims, declared) = (cx.dims(x), cx.declared().first().map_or(&[][..], TensorType::dims));
    let mut window: Vec<WindowAxis> = Vec::new();
    for (position, (size, stride)) in (1..).zip(kernel_sizes(cx.ty(filter), 2)?.iter().zip(strides)) {
        let (axis, input) = (window::checked_axis(fixed(size)?, stride, 1)?, &dims[position]);
        // Several lengths are possible. Delegates take the declared one.
        let usual = if padding == "SAME" { input.clone() * stride } else { (input.clone() - 1) * stride + axis.size };
        let as_declared =
            declared.get(position).and_then(|output| window::transposed(axis, padding, input, output).ok());
        window.push(as_declared.map_or_else(|| window::transposed(axis, padding, input, &usual), Ok)?);
    }
    weighted(cx, Op::ConvTranspose { window, groups: 1, activations: Activations::AsGiven }, x, filter, 2)
}
