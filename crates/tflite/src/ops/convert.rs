//! Ops that change the type of the elements.

use inseam_ir::Granularity;

use super::prelude::*;
use crate::schema::{dtype_named, type_name};

const CASTABLE: &[DType] = &[F32, F16, BF16, F64, Bool, I8, U8, I16, U16, I32, U32, I64];

pub fn ops() -> Vec<OpDef> {
    vec![
        op(114, "QUANTIZE", 1..=1, "1.14")
            .tag(89)
            .versions([
                unused(6, "2.21"),
                when(5, "2.21", |n| n.touches(&[U4])),
                when(4, "2.21", |n| n.touches(&[I4])),
                when(3, "2.7", |n| n.result(0).is_some_and(is_per_axis)),
                when(2, "1.15", |n| n.gives(&[I16])),
            ])
            .means(|cx| convert(cx, cx.declared_element()?))
            .selects(|r| (*r.op == Op::Convert && quantizes(r.x(), r.y())).then(|| r.as_given())),
        op(6, "DEQUANTIZE", 1..=1, "1.13.1")
            .tag(38)
            .versions([
                typed(9, "2.23", FLOAT8),
                typed(8, "2.22", &[U4]),
                typed(7, "2.21", &[I2]),
                typed(6, "2.18", &[I4]),
                typed(3, "1.15", &[I16, F16]),
                when(5, "2.7", |n| n.is(0, &[I8]) && n.operand(0).is_some_and(is_per_axis)),
                unused(4, "2.2"),
                typed(2, "1.14", &[I8]),
            ])
            .means(|cx| convert(cx, F32.into()))
            .selects(|r| (*r.op == Op::Convert && r.y().dtype() == F32 && dequantizes(r.x())).then(|| r.as_given())),
        op(53, "CAST", 1..=1, "1.5")
            .options(37, const { &[tensor_type("in_data_type"), tensor_type("out_data_type")] })
            .versions([
                when(9, "2.23", |n| n.touches(FLOAT8)),
                when(8, "2.21", |n| n.touches(&[I2, U4])),
                when(7, "2.17", |n| n.touches(&[BF16])),
                when(6, "2.15", |n| n.is(0, &[I4]) && n.gives(&[F32])),
                when(5, "2.12", |n| n.touches(&[F64, F16])),
                when(4, "2.9", |n| n.touches(&[U16])),
                when(3, "2.8", |n| n.touches(&[I8])),
                when(2, "2.7", |n| n.touches(&[U32])),
            ])
            .means(cast)
            .selects(select_cast),
        op(159, "BITCAST", 1..=1, "2.13").tag(124).means(bitcast).selects(|r| {
            let Op::Bitcast(dims) = r.op else { return None };
            let natural = bitcast_dims(r.x(), r.y().dtype()).ok()?;
            (natural == *dims && r.types().all(|ty| CASTABLE.contains(&ty.dtype()))).then(|| r.as_given())
        }),
        op(124, "DENSIFY", 1..=1, "2.2").tag(99).means(|cx| cx.operand(0).and_then(|x| cx.relabel(x, 0))),
        op(80, "FAKE_QUANT", 1..=1, "1.5")
            .options(58, const { &[float("min"), float("max"), int("num_bits"), flag("narrow_range")] })
            .versions([when(2, "1.10", |n| n.node.flag("narrow_range"))])
            .means(fake_quantize),
    ]
}

fn is_per_axis(ty: &TensorType) -> bool {
    matches!(ty.element.granularity(), Some(Granularity::Axis(_)))
}

fn convert(cx: &mut Lowering<'_>, element: Element) -> Result<Val> {
    let x = cx.operand(0)?;
    if [&cx.ty(x).element, &element].iter().any(|side| !side.dtype.is_float() && !side.is_quantized()) {
        unsupported!("converting {} to {element}", cx.ty(x).element);
    }
    cx.convert(x, element)
}

fn quantizes(from: &TensorType, to: &TensorType) -> bool {
    let requantizes = |sources: &'static [DType], targets: &'static [DType]| {
        Types(&[], sources).admit(&from.element) && Types(&[], targets).admit(&to.element)
    };
    if from.dtype() == F32 {
        return matches!(to.dtype(), I8 | U8 | I16) && (to.element.per_tensor().is_some() || is_per_axis(to));
    }
    requantizes(&[I8, U8], &[I8, U8, I16]) || requantizes(&[I16], &[I8, I16, I32]) || requantizes(&[I32], &[I8, I16])
}

fn dequantizes(from: &TensorType) -> bool {
    Types(&[F16], &[I8, U8, I16, I4]).admit(&from.element)
        || (is_per_axis(from) && matches!(from.dtype(), I8 | U8 | I4))
}

fn cast(cx: &mut Lowering<'_>) -> Result<Val> {
    let x = cx.operand(0)?;
    let element = cx.declared_element().unwrap_or_else(|_| dtype_named(cx.node.word("out_data_type")).into());
    let (from, to) = (cx.ty(x).dtype(), element.dtype);
    match (from, to) {
        (C64, C64) => Ok(x),
        (F32, C64) => {
            let (dims, zero) = (cx.dims(x), cx.scalar_like(x, 0.0)?);
            let imaginary = cx.broadcast(zero, dims.clone())?;
            let pairs = cx.stack(&[x, imaginary], dims.len())?;
            cx.emit_as(Op::Bitcast(dims), &[pairs], C64)
        }
        (C64, _) if to.is_numeric() => complex_part(cx, x, 0).and_then(|real| cx.cast(real, element)),
        // The kernel saturates, where the core op wraps.
        _ if from.is_float() && matches!(to, I8 | U8 | I16 | U16 | U32) => {
            let (low, high) = to.bounds().unwrap_or_default();
            let clamped = cx.unary(Unary::Clamp { low: low as f32, high: high as f32 }, x)?;
            cx.cast(clamped, element)
        }
        _ if from.is_numeric() && to.is_numeric() && to.bits() >= 8 => cx.cast(x, element),
        _ => unsupported!("a cast from {from} to {to}"),
    }
}

/// The real (0) or imaginary (1) parts of complex numbers.
pub fn complex_part(cx: &mut Lowering<'_>, x: Val, part: usize) -> Result<Val> {
    let dtype = match cx.ty(x).dtype() {
        C64 => F32,
        C128 => F64,
        other => return Err(Undefined::Invalid(format!("{other} is not complex"))),
    };
    let (rank, dims) = (cx.rank(x), [cx.dims(x), vec![Dim::Fixed(2)]].concat());
    let pairs = cx.emit_as(Op::Bitcast(dims), &[x], dtype)?;
    cx.element_at(pairs, rank, part)
}

fn select_cast(r: &Request<'_>) -> Option<Selection> {
    let between_floats = || r.types().all(|ty| ty.dtype().is_float());
    let is_cast = *r.op == Op::Cast || (*r.op == Op::Convert && between_floats());
    (is_cast && r.types().all(|ty| CASTABLE.contains(&ty.dtype()) && !is_per_axis(ty))).then_some(())?;
    Some(r.as_given().with("in_data_type", type_name(r.x().dtype())?).with("out_data_type", type_name(r.y().dtype())?))
}

fn bitcast(cx: &mut Lowering<'_>) -> Result<Val> {
    let dims = bitcast_dims(cx.operand_type(0)?, cx.declared_element()?.dtype)?;
    cx.computed(Op::Bitcast(dims))
}

/// A wider element splits along a new last axis, and narrower ones merge along theirs.
fn bitcast_dims(ty: &TensorType, dtype: DType) -> Result<Vec<Dim>> {
    let (from, to, mut dims) = (ty.dtype().bits(), dtype.bits(), ty.dims().to_vec());
    require!(from.min(to) >= 8, "cannot take {} for {dtype}", ty.dtype());
    if from > to {
        dims.push((from / to).into());
    } else if from < to {
        require!(dims.pop().is_some_and(|last| last.is((to / from) as i64)), "cannot take {ty} for {dtype}");
    }
    Ok(dims)
}

/// Rounds to a grid that is shifted so that zero lies on it.
fn fake_quantize(cx: &mut Lowering<'_>) -> Result<Val> {
    let (min, max, bits) = (cx.node.float("min"), cx.node.float("max"), cx.node.int("num_bits"));
    let x = cx.operand(0)?;
    if cx.node.flag("narrow_range") || cx.ty(x).dtype() != F32 {
        unsupported!("fake quantization of {} or in a narrow range", cx.ty(x).dtype());
    }
    require!(min < max && (1..=30).contains(&bits), "cannot divide {min} to {max} into steps of {bits} bits");
    let steps = ((1 << bits) - 1) as f32;
    let scale = (max - min) / steps;
    let zero = (-min / scale).clamp(0.0, steps).round();
    let (low, high) = (-zero * scale, (steps - zero) * scale);
    let mut y = cx.unary(Unary::Clamp { low, high }, x)?;
    for (op, value) in [(Binary::Sub, low), (Binary::Mul, 1.0 / scale), (Binary::Add, 0.5)] {
        y = cx.with_scalar(op, y, value.into())?;
    }
    let y = cx.unary(Unary::Floor, y)?;
    let y = cx.with_scalar(Binary::Mul, y, scale.into())?;
    cx.with_scalar(Binary::Add, y, low.into())
}
