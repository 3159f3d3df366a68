//! The types that convolutions and matrix products take for their weights and biases.

use inseam_ir::{Granularity, Quantization};
use inseam_ops::{Activations, Operand, SelectedOperand};

use super::prelude::*;

pub const BIAS_TYPE: Field = tensor_type("quantized_bias_type");
pub const ASYMMETRIC: Field = flag("asymmetric_quantize_inputs");

/// Whether an option asks for a bias of a given type. Its default stands for none.
pub fn names_bias_type(n: &Usage<'_>) -> bool {
    n.node.word(BIAS_TYPE.name) != "FLOAT32"
}

/// How a kernel treats `x` when it meets `weights`. Float activations are rounded if the weights are quantized.
pub fn activations(x: &Element, weights: &Element, asymmetric: bool) -> Result<Activations> {
    if !x.dtype.is_float() || weights.dtype.is_float() {
        return Ok(Activations::AsGiven);
    }
    if !weights.dtype.is_signed_integer() || weights.dtype.bits() > 8 || !is_symmetric(weights) {
        unsupported!("{x} with weights of {weights}");
    }
    Ok(if asymmetric { Activations::DynamicAsymmetric } else { Activations::DynamicSymmetric })
}

fn is_symmetric(element: &Element) -> bool {
    element.quantization.as_ref().is_some_and(|q| q.zero_points.iter().all(|&zero_point| zero_point == 0))
}

/// Kernels add a bias straight to their sums, so its scales are those of the input times those of the weights.
fn sum_element(dtype: DType, x: &Element, weights: &Element) -> Option<Element> {
    let (input, _) = x.per_tensor()?;
    let scales: Vec<f64> =
        weights.quantization.as_ref()?.scales.iter().map(|w| f64::from((input * w) as f32)).collect();
    let granularity = if scales.len() == 1 { Granularity::Tensor } else { Granularity::Axis(0) };
    Some(Element::with_quantization(dtype, Quantization { zero_points: vec![0; scales.len()], scales, granularity }))
}

fn agrees(bias: &Element, sums: &Element) -> bool {
    const TOLERANCE: f64 = 1e-5;
    let Some((own, expected)) = bias.quantization.as_ref().zip(sums.quantization.as_ref()) else { return false };
    let close =
        own.scales.iter().zip(&expected.scales).all(|(own, expected)| (own - expected).abs() <= TOLERANCE * expected);
    close && own.scales.len() == expected.scales.len() && is_symmetric(bias)
}

/// The bias at `position`, if there is one, as a list in the scales that the kernel takes it to have.
pub fn summed_bias(cx: &mut Lowering<'_>, x: Val, weights: Val, position: usize) -> Result<Option<Val>> {
    let Some(given) = cx.optional(position)? else { return Ok(None) };
    let length = Dim::product(cx.ty(given).dims());
    let bias = cx.reshape(given, [length.clone()])?;
    match sum_element(cx.ty(bias).dtype(), &cx.element(x), &cx.element(weights)) {
        Some(sums) if !agrees(&cx.element(bias), &sums) => {
            let count = sums.quantization.as_ref().map_or(1, |q| q.scales.len());
            require!(sums.dtype.is_integer() && (count == 1 || length.is(count as i64)), "its bias does not fit");
            cx.relabel_as(bias, &sums).map(Some)
        }
        _ => Ok(Some(bias)),
    }
}

/// Applies a convolution or a matrix product with the bias at `position`, if there is one, and the fused activation.
pub fn weighted(cx: &mut Lowering<'_>, op: Op, x: Val, weights: Val, position: usize) -> Result<Val> {
    let channel_axis = match op {
        Op::MatMul { transpose_rhs, .. } => cx.rank(weights).saturating_sub(1 + usize::from(transpose_rhs)),
        _ => 0,
    };
    if matches!(cx.element(weights).granularity(), Some(Granularity::Axis(axis)) if axis != channel_axis) {
        unsupported!("weights with scales along another axis than that of the channels");
    }
    let operands: Vec<Val> = [x, weights].into_iter().chain(summed_bias(cx, x, weights, position)?).collect();
    let element = cx.result_element(x);
    let y = cx.emit_as(op, &operands, element)?;
    cx.activate(y)
}

/// Weights with their axes in another order. Constants are reordered at once, so that they stay constants.
pub fn reordered(cx: &mut Lowering<'_>, position: usize, order: &[usize]) -> Result<Val> {
    let weights = cx.operand(position)?;
    require!(cx.rank(weights) == order.len(), "its weights cannot be {}", cx.ty(weights));
    match cx.tensor(weights).map(|tensor| tensor.transposed(order)) {
        Some(tensor) => Ok(cx.constant(tensor)),
        None => cx.transpose(weights, order),
    }
}

/// The weights of a core op as a native op wants them. Only constants can be reordered.
pub fn selected_weights(weights: &Operand<'_>, order: &[usize]) -> Option<SelectedOperand> {
    if order.is_sorted() {
        Some(SelectedOperand::Given(1))
    } else {
        Some(SelectedOperand::Constant(weights.constant?.transposed(order)))
    }
}

/// Whether kernels take these operands and this result. `channel_axis` is where the weights may have their scales.
pub fn runs(r: &Request<'_>, activations: Activations, channel_axis: usize) -> bool {
    let (x, weights, y) = (&r.x().element, &r.operands[1].ty.element, &r.y().element);
    let bias = r.operands.get(2).map(|bias| &bias.ty.element);
    let scales_fit = weights.per_tensor().is_some() || weights.granularity() == Some(Granularity::Axis(channel_axis));
    let int8_weights = weights.dtype == I8 && is_symmetric(weights) && scales_fit;
    if x.dtype == F32 {
        let weights_fit = if activations == Activations::AsGiven { weights.dtype == F32 } else { int8_weights };
        return weights_fit && y.dtype == F32 && bias.is_none_or(|bias| bias.dtype == F32);
    }
    let weights_fit = if x.dtype == U8 { Types(&[], &[U8]).admit(weights) } else { int8_weights };
    let bias_fits = |bias: &Element| {
        let stored = bias.dtype == I32 || (bias.dtype == I64 && x.dtype == I16);
        stored && sum_element(bias.dtype, x, weights).is_some_and(|sums| agrees(bias, &sums))
    };
    weights_fit && Types(&[], &[I8, U8, I16]).admit_alike([r.x(), r.y()]) && bias.is_none_or(bias_fits)
}

/// The core op has an int32 bias on int16 data, where kernels expect int64 unless they are told.
pub fn has_narrow_bias(r: &Request<'_>) -> bool {
    r.x().dtype() == I16 && r.operands.get(2).is_some_and(|bias| bias.ty.dtype() == I32)
}

/// Appends the core op's bias, or zeros: some kernels and most delegates cannot do without.
pub fn with_bias(form: Selection, r: &Request<'_>) -> Option<Selection> {
    if r.operands.len() > 2 {
        return Some(if has_narrow_bias(r) { form.with(BIAS_TYPE.name, "INT32") } else { form }.given(2));
    }
    let channels = r.y().dims().last()?.fixed()? as usize;
    let dtype = if r.x().dtype() == I16 { I64 } else { I32 };
    let element = sum_element(dtype, &r.x().element, &r.operands[1].ty.element).unwrap_or(F32.into());
    Some(form.constant(Tensor::from_ints(element, vec![channels], &vec![0; channels])))
}
