//! Flex ops that no builtin op equals.

use inseam_ir::Attrs;
use inseam_ops::{Activations, Pooling, WindowAxis};

use super::{flex, flex_name};
use crate::ops::meaning::{divided, fixed};
use crate::ops::prelude::*;
use crate::ops::weights::reordered;
use crate::ops::window::{checked_axis, padded, taps};

const AVERAGE: Pooling = Pooling::Average { count_padding: false };

pub fn ops() -> Vec<OpDef> {
    let scatter = |name, combine| {
        one(name, move |cx, _| cx.operands().and_then(|operands| cx.emit(Op::ScatterNd { combine }, &operands)))
    };
    let binary =
        |name, op| one(name, move |cx, _| cx.operands().and_then(|operands| cx.emit(Op::Binary(op), &operands)));
    vec![
        one(flex_name!(Identity), |cx, _| cx.operand(0)),
        one(flex_name!(StopGradient), |cx, _| cx.operand(0)),
        one(flex_name!(Erf), |cx, _| cx.computed(Op::Unary(Unary::Erf))),
        one(flex_name!(Reciprocal), |cx, _| {
            let x = cx.operand(0)?;
            cx.scalar_like(x, 1.0).and_then(|one| cx.binary(Binary::Div, one, x))
        }),
        one(flex_name!(IsNan), |cx, _| cx.operand(0).and_then(|x| cx.binary(Binary::NotEqual, x, x))),
        one(flex_name!(ClipByValue), |cx, _| {
            let [x, low, high] = [cx.operand(0)?, cx.operand(1)?, cx.operand(2)?];
            cx.binary(Binary::Min, x, high).and_then(|capped| cx.binary(Binary::Max, capped, low))
        }),
        one(flex_name!(DivNoNan), |cx, _| unless_by_zero(cx, Binary::Div)),
        one(flex_name!(MulNoNan), |cx, _| unless_by_zero(cx, Binary::Mul)),
        binary(flex_name!(Atan2), Binary::Atan2),
        binary(flex_name!(BitwiseAnd), Binary::And),
        binary(flex_name!(BitwiseOr), Binary::Or),
        scatter(flex_name!(TensorScatterUpdate), None),
        scatter(flex_name!(TensorScatterAdd), Some(Binary::Add)),
        scatter(flex_name!(TensorScatterMax), Some(Binary::Max)),
        scatter(flex_name!(TensorScatterMin), Some(Binary::Min)),
        one(flex_name!(Roll), |cx, _| roll(cx)),
        one(flex_name!(Conv2D), |cx, attrs| {
            reordered(cx, 1, &[3, 0, 1, 2]).and_then(|filter| convolve(cx, attrs, filter))
        }),
        one(flex_name!(Conv3D), |cx, attrs| {
            reordered(cx, 1, &[4, 0, 1, 2, 3]).and_then(|filter| convolve(cx, attrs, filter))
        }),
        one(flex_name!(DepthwiseConv2dNative), depthwise),
        one(flex_name!(MaxPool), |cx, attrs| pool(cx, attrs, Pooling::Max)),
        one(flex_name!(MaxPool3D), |cx, attrs| pool(cx, attrs, Pooling::Max)),
        one(flex_name!(AvgPool), |cx, attrs| pool(cx, attrs, AVERAGE)),
        one(flex_name!(AvgPool3D), |cx, attrs| pool(cx, attrs, AVERAGE)),
        one(flex_name!(ExtractImagePatches), patches),
    ]
}

fn one(name: &'static str, define: impl Fn(&mut Lowering<'_>, &Attrs) -> Result<Val> + Send + Sync + 'static) -> OpDef {
    flex(name, move |cx, attrs| Ok(vec![define(cx, attrs)?]))
}

/// Zero wherever the second operand is.
fn unless_by_zero(cx: &mut Lowering<'_>, op: Binary) -> Result<Val> {
    let (x, y) = (cx.operand(0)?, cx.operand(1)?);
    let (zero, result) = (cx.scalar_like(y, 0.0)?, cx.binary(op, x, y)?);
    cx.binary(Binary::Equal, y, zero).and_then(|is_zero| cx.emit(Op::Select, &[is_zero, zero, result]))
}

fn roll(cx: &mut Lowering<'_>) -> Result<Val> {
    let (x, shifts, axes) = (cx.operand(0)?, cx.operand_ints(1)?, cx.operand_ints(2)?);
    require!(shifts.len() == axes.len(), "each axis needs one shift");
    shifts.into_iter().zip(axes).try_fold(x, |x, (shift, axis)| {
        let axis = normalize_axis(axis, cx.rank(x))?;
        let length = fixed(&cx.dims(x)[axis])?;
        let Some(wrapped) = shift.checked_rem_euclid(length).filter(|&wrapped| wrapped > 0) else { return Ok(x) };
        let head = cx.slice_axis(x, axis, SliceAxis::range(length - wrapped, wrapped))?;
        let tail = cx.slice_axis(x, axis, SliceAxis::range(0, length - wrapped))?;
        cx.concat(&[head, tail], axis)
    })
}

/// An attribute that has a number for every axis, without the batch's and the channels', which must be `neutral`.
fn spatial(attrs: &Attrs, name: &str, rank: usize, per_axis: usize, neutral: i64) -> Result<Vec<i64>> {
    let all = attrs.ints(name).filter(|all| !all.is_empty()).map_or(vec![neutral; rank * per_axis], <[i64]>::to_vec);
    require!(rank >= 3 && all.len() == rank * per_axis, "its {name} do not fit the rank");
    let (batch, rest) = all.split_at(per_axis);
    let (inner, channels) = rest.split_at(rest.len() - per_axis);
    require!(
        batch.iter().chain(channels).all(|&number| number == neutral),
        "its {name} cover the batch or the channels"
    );
    Ok(inner.to_vec())
}

fn window(attrs: &Attrs, x: &TensorType, sizes: &[i64], dilations: &str) -> Result<Vec<WindowAxis>> {
    let [strides, dilations] = [spatial(attrs, "strides", x.rank(), 1, 1)?, spatial(attrs, dilations, x.rank(), 1, 1)?];
    let amounts = spatial(attrs, "explicit_paddings", x.rank(), 2, 0)?;
    require!(sizes.len() == strides.len(), "its window does not fit {x}");
    require!(amounts.iter().all(|amount| (0..=i32::MAX.into()).contains(amount)), "its padding is out of range");
    let axis = |at: usize| match (checked_axis(sizes[at], strides[at], dilations[at])?, attrs.str("padding")) {
        (axis, Some("EXPLICIT")) => Ok(WindowAxis { before: amounts[2 * at], after: amounts[2 * at + 1], ..axis }),
        (axis, padding) => padded(axis, padding.unwrap_or_default(), &x.dims()[at + 1]),
    };
    (0..sizes.len()).map(axis).collect()
}

fn convolve(cx: &mut Lowering<'_>, attrs: &Attrs, filter: Val) -> Result<Val> {
    let (x, dims) = (cx.operand(0)?, cx.dims(filter));
    let sizes = dims[1..dims.len() - 1].iter().map(fixed).collect::<Result<Vec<_>>>()?;
    let window = window(attrs, cx.ty(x), &sizes, "dilations")?;
    let groups = fixed(&divided(&cx.dims(x)[dims.len() - 1], &dims[dims.len() - 1])?)? as usize;
    cx.emit(Op::Conv { window, groups, activations: Activations::AsGiven }, &[x, filter])
}

fn depthwise(cx: &mut Lowering<'_>, attrs: &Attrs) -> Result<Val> {
    let filter = reordered(cx, 1, &[2, 3, 0, 1])?;
    let dims = cx.dims(filter);
    let filter = cx.reshape(filter, [Dim::product(&dims[..2]), dims[2].clone(), dims[3].clone(), 1.into()])?;
    convolve(cx, attrs, filter)
}

fn pool(cx: &mut Lowering<'_>, attrs: &Attrs, kind: Pooling) -> Result<Val> {
    let x = cx.operand(0)?;
    let window = window(attrs, cx.ty(x), &spatial(attrs, "ksize", cx.rank(x), 1, 1)?, "")?;
    cx.emit(Op::Pool { kind, window }, &[x])
}

/// Each window's elements, row by row, along the channels.
fn patches(cx: &mut Lowering<'_>, attrs: &Attrs) -> Result<Val> {
    let x = cx.operand(0)?;
    let window = window(attrs, cx.ty(x), &spatial(attrs, "ksizes", 4, 1, 1)?, "rates")?;
    let tiles =
        window.iter().all(|axis| axis.size == axis.stride && axis.dilation == 1 && axis.before == 0 && axis.after == 0);
    if !tiles {
        return taps(cx, x, &window, 0.0).and_then(|taps| cx.concat(&taps, 3));
    }
    let (dims, [height, width]) = (cx.dims(x), [window[0].size, window[1].size]);
    let [rows, columns] = [0, 1].map(|axis| window[axis].positions(&dims[axis + 1]));
    let whole = |length: Dim| SliceAxis::range(0, length);
    let covered = cx.sliced(
        x,
        [dims[0].clone(), rows.clone() * height, columns.clone() * width, dims[3].clone()].map(whole).into(),
    )?;
    let lines =
        cx.reshape(covered, [dims[0].clone() * rows.clone(), height.into(), columns.clone(), dims[3].clone() * width])?;
    let by_tile = cx.transpose(lines, &[0, 2, 1, 3])?;
    cx.reshape(by_tile, [dims[0].clone(), rows, columns, dims[3].clone() * width * height])
}
