//! Quantization. Scales and zero points are operands here, so all types are plain.

use inseam_ir::DType::U8;
use inseam_ops::EXACT_DEPTH;

use super::conv::{convolve, convolving};
use super::matmul::product;
use super::prelude::*;

pub fn ops(_: i64) -> Vec<OpDef> {
    let scaled = |name, since| op(name, since, 2..=3).attr("axis", 1).attr("block_size", 0).attr("output_dtype", 0);
    let quantize = |name, since| {
        let def =
            scaled(name, since).attr("saturate", 1).gives(&[FirstOf(&[Like(2), Named("output_dtype"), Always(U8)])]);
        def.estimates(same_shape).means(|cx| {
            let (x, scale) = (cx.operand(0)?, cx.operand(1)?);
            let dtype = cx.operand_element(2).map(|zero| zero.dtype).or_else(|_| cx.named_dtype("output_dtype", U8))?;
            let (precision, zero) = (cx.dtype(scale), parameter(cx, 2, x)?);
            let (x, scale) = (cx.cast(x, precision)?, spread(cx, scale, x)?);
            cx.div(x, scale).and_then(|steps| rounded(cx, steps, zero, dtype))
        })
    };
    let dequantize = |name, since| {
        scaled(name, since).gives(&[FirstOf(&[Named("output_dtype"), Like(1)])]).estimates(same_shape).means(|cx| {
            let (x, scale) = (cx.operand(0)?, cx.wide(1)?);
            let (dtype, zero) = (cx.named_dtype("output_dtype", cx.operand_element(1)?.dtype)?, parameter(cx, 2, x)?);
            let (steps, scale) = (centered(cx, x, zero)?, spread(cx, scale, x)?);
            cx.mul(steps, scale).and_then(|y| cx.cast(y, dtype))
        })
    };
    vec![
        quantize("QuantizeLinear", 10).only("precision", 0),
        quantize("com.microsoft.QuantizeLinear", 1),
        dequantize("DequantizeLinear", 10),
        dequantize("com.microsoft.DequantizeLinear", 1),
        op("DynamicQuantizeLinear", 11, 1..=1).gives(&[Always(U8), Always(F32), Always(U8)]).means_all(|cx| {
            let Factor { steps, scale, zero } = cx.operand(0).and_then(|x| dynamic(cx, x))?;
            Ok([steps, scale].into_iter().chain(zero).collect())
        }),
        op("MatMulInteger", 10, 2..=4).gives(&[Always(I32)]).means(|cx| product_at(cx, [0, 2, 1, 3])),
        op("QLinearMatMul", 10, 8..=8).gives(&[Like(7)]).means(|cx| {
            let (sums, rows, columns) = (product_at(cx, [0, 2, 3, 5])?, cx.wide(1)?, cx.wide(4)?);
            by_row(cx, rows).and_then(|rows| requantized(cx, sums, rows, columns))
        }),
        convolving(op("ConvInteger", 10, 2..=4), 1)
            .gives(&[Always(I32)])
            .means(|cx| integer_conv(cx, [0, 2, 1, 3], None)),
        convolving(op("QLinearConv", 10, 8..=9), 3).gives(&[Like(7)]).means(|cx| {
            let bias = cx.optional(8)?;
            let (sums, scale, channels) = (integer_conv(cx, [0, 2, 3, 5], bias)?, cx.wide(1)?, cx.wide(4)?);
            cx.along(channels, 1, cx.rank(sums)).and_then(|channels| requantized(cx, sums, scale, channels))
        }),
    ]
}

/// Shapes scales or zero points so that each meets its elements of `x`.
fn spread(cx: &mut Lowering<'_>, values: Val, x: Val) -> Result<Val> {
    if cx.ty(values).element_count() == Some(1) {
        return cx.reshape(values, [0; 0]);
    }
    let axis = cx.axis(x)?;
    if cx.int("block_size") == 0 {
        return cx.along(values, axis, cx.rank(x));
    }
    let (size, length) = (cx.count("block_size")?, generated(fixed(&cx.dims(x)[axis])?)?);
    let blocks = cx.int_list(&Vec::from_iter((0..length).map(|at| at / size)));
    cx.take(values, axis, blocks)
}

fn parameter(cx: &mut Lowering<'_>, position: usize, x: Val) -> Result<Option<Val>> {
    cx.optional(position)?.map(|values| spread(cx, values, x)).transpose()
}

/// `x − zero` in float32. It is a `Convert`, so that folding leaves narrow weights narrow.
pub fn centered(cx: &mut Lowering<'_>, x: Val, zero: Option<Val>) -> Result<Val> {
    let x = cx.convert(x, F32)?;
    zero.map_or(Ok(x), |zero| cx.cast(zero, F32).and_then(|zero| cx.sub(x, zero)))
}

/// Rounds halves to even, adds the zero point and saturates.
pub fn rounded(cx: &mut Lowering<'_>, steps: Val, zero: Option<Val>, dtype: DType) -> Result<Val> {
    let Some((low, high)) = dtype.bounds().filter(|_| dtype.bits() <= 16) else {
        unsupported!("quantizing to {dtype}")
    };
    let mut y = cx.cast(steps, F32).and_then(|steps| cx.unary(Unary::Round, steps))?;
    if let Some(zero) = zero {
        y = cx.cast(zero, F32).and_then(|zero| cx.add(y, zero))?;
    }
    cx.unary(Unary::Clamp { low: low as f32, high: high as f32 }, y).and_then(|y| cx.convert(y, dtype))
}

/// A quantized operand of a matrix product.
#[derive(Clone, Copy)]
pub struct Factor {
    pub steps: Val,
    pub scale: Val,
    pub zero: Option<Val>,
}

impl Factor {
    /// Takes the positions of the three parts.
    pub fn of(cx: &mut Lowering<'_>, [steps, scale, zero]: [usize; 3]) -> Result<Factor> {
        Ok(Factor { steps: cx.operand(steps)?, scale: cx.wide(scale)?, zero: cx.optional(zero)? })
    }

    /// Sums in integers, and gives float32.
    pub fn times(self, cx: &mut Lowering<'_>, other: Factor) -> Result<Val> {
        let sums = integer_product(cx, (self.steps, self.zero), (other.steps, other.zero))?;
        let scale = by_row(cx, self.scale).and_then(|rows| cx.mul(rows, other.scale))?;
        cx.cast(sums, F32).and_then(|sums| cx.mul(sums, scale))
    }
}

/// Takes the positions of each factor's parts.
pub fn scaled_product(cx: &mut Lowering<'_>, a: [usize; 3], b: [usize; 3]) -> Result<Val> {
    let (a, b) = (Factor::of(cx, a)?, Factor::of(cx, b)?);
    a.times(cx, b)
}

/// Quantizes to uint8 over the range that `x` has.
pub fn dynamic(cx: &mut Lowering<'_>, x: Val) -> Result<Factor> {
    let [low, high] = [(Reduction::Min, Binary::Min), (Reduction::Max, Binary::Max)].map(|(kind, with_zero)| {
        let extreme = cx.reduce(kind, x, 0..cx.rank(x)).and_then(|extreme| cx.reshape(extreme, [0; 0]))?;
        cx.apply(with_zero, extreme, 0.0)
    });
    let (low, high) = (low?, high?);
    let (span, one) = (cx.sub(high, low)?, cx.scalar_like(x, 1.0)?);
    let (is_flat, step) = (cx.apply(Binary::Equal, span, 0.0)?, cx.div(span, 255.0)?);
    let scale = cx.select(is_flat, one, step)?;
    let below = cx.div(low, scale).and_then(|steps| cx.unary(Unary::Neg, steps))?;
    let (zero, steps) = (rounded(cx, below, None, U8)?, cx.div(x, scale)?);
    Ok(Factor { steps: rounded(cx, steps, Some(zero), U8)?, scale, zero: Some(zero) })
}

/// A list with a number for each row becomes a column.
fn by_row(cx: &mut Lowering<'_>, values: Val) -> Result<Val> {
    if cx.rank(values) == 1 && !cx.dims(values)[0].is(1) { cx.unsqueeze(values, 1) } else { Ok(values) }
}

/// Takes the positions of the first factor, its zero point, the second factor and its zero point.
fn product_at(cx: &mut Lowering<'_>, [a, a_zero, b, b_zero]: [usize; 4]) -> Result<Val> {
    let (a, b) = ((cx.operand(a)?, cx.optional(a_zero)?), (cx.operand(b)?, cx.optional(b_zero)?));
    integer_product(cx, a, b)
}

/// Each factor comes with its zero point.
pub fn integer_product(
    cx: &mut Lowering<'_>,
    (a, a_zero): (Val, Option<Val>),
    (b, b_zero): (Val, Option<Val>),
) -> Result<Val> {
    let a_zero = a_zero.map(|zero| by_row(cx, zero)).transpose()?;
    require!(cx.rank(a) > 0 && cx.rank(b) > 0, "scalars are no matrices");
    let (a, b) = (centered(cx, a, a_zero)?, centered(cx, b, b_zero)?);
    let (a_axis, b_axis) = (cx.rank(a) - 1, cx.rank(b).saturating_sub(2));
    let (depth, mut parts) = (generated(fixed(&cx.dims(b)[b_axis])?)?, Vec::new());
    require!(cx.dims(a)[a_axis].may_equal(&depth.into()), "cannot multiply {} and {}", cx.ty(a), cx.ty(b));
    for start in (0..depth.max(1)).step_by(EXACT_DEPTH as usize) {
        let range = SliceAxis::range(start, EXACT_DEPTH.min(depth - start));
        let (a, b) = (cx.slice_axis(a, a_axis, range.clone())?, cx.slice_axis(b, b_axis, range)?);
        parts.push(product(cx, a, b).and_then(|sums| cx.cast(sums, I32))?);
    }
    parts[1..].iter().try_fold(parts[0], |sum, &part| cx.add(sum, part))
}

/// Takes the positions of the input, its zero point, the weights and their zero points.
fn integer_conv(cx: &mut Lowering<'_>, [x, x_zero, w, w_zero]: [usize; 4], bias: Option<Val>) -> Result<Val> {
    let (x, x_zero, w) = (cx.operand(x)?, cx.optional(x_zero)?, cx.operand(w)?);
    let w_zero = cx.optional(w_zero)?.map(|zero| cx.along(zero, 0, cx.rank(w))).transpose()?;
    let (x, w) = (centered(cx, x, x_zero)?, centered(cx, w, w_zero)?);
    let (x, w) = (cx.cast(x, I32)?, cx.cast(w, I32)?);
    convolve(cx, x, w, bias)
}

/// Rescales sums to the scale and the zero point that are operands 6 and 7.
fn requantized(cx: &mut Lowering<'_>, sums: Val, first_scale: Val, second_scale: Val) -> Result<Val> {
    let (scale, zero) = (cx.wide(6)?, cx.operand(7)?);
    let factor = cx.mul(first_scale, second_scale).and_then(|both| cx.div(both, scale))?;
    let steps = cx.cast(sums, F32).and_then(|sums| cx.mul(sums, factor))?;
    rounded(cx, steps, Some(zero), cx.dtype(zero))
}
