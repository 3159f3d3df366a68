//! Ops that extend a tensor at its edges, or between its elements.

use inseam_ops::{PadMode, SliceAxis};

use super::prelude::*;
use super::reshape::COPIED;

/// Before and after each axis.
pub type Amounts = Vec<(i64, i64)>;

pub fn ops() -> Vec<OpDef> {
    let constant = |def: OpDef| {
        let def = def.versions([
            typed(6, "2.23", FLOAT8),
            typed(5, "2.20", &[Bool]),
            when(4, "2.6", |n| n.rank(0) > 4),
            typed(3, "2.4", &[I16]),
            typed(2, "1.14", &[I8]),
        ]);
        def.means(pad_with_constant).only(|r| COPIED.admit(&r.x().element) && r.x().rank() <= 5)
    };
    vec![
        constant(op(34, "PAD", 2..=3, "1.5").tag(22).selects(|r| {
            let form = with_amounts(r, PadMode::Constant)?;
            let value = r.operands[1].constant?.uniform_value()?;
            (value == 0.0 && value.is_sign_positive()).then_some(form)
        })),
        constant(op(60, "PADV2", 2..=3, "1.9").tag(43).selects(|r| Some(with_amounts(r, PadMode::Constant)?.given(1)))),
        op(100, "MIRROR_PAD", 2..=2, "1.13.1")
            .options(77, const { &[choice("mode", &["REFLECT", "SYMMETRIC"])] })
            .versions([typed(3, "2.12", &[I16]), typed(2, "2.3", &[I8])])
            .means(|cx| match cx.node.word("mode") {
                "REFLECT" => cx.moved(Op::Pad { amounts: amounts(cx, 1)?, mode: PadMode::Reflect }),
                "SYMMETRIC" => cx.moved(Op::Pad { amounts: amounts(cx, 1)?, mode: PadMode::Symmetric }),
                _ => unsupported!("this mode of mirroring"),
            })
            .selects(|r| {
                let reflect = with_amounts(r, PadMode::Reflect).map(|form| form.with("mode", "REFLECT"));
                reflect.or_else(|| Some(with_amounts(r, PadMode::Symmetric)?.with("mode", "SYMMETRIC")))
            })
            .only(|r| Types(&[F32, I32, I64], COPIED.1).admit(&r.x().element)),
        op(203, "DILATE", 3..=3, "2.15").options2(18, &[]).means(dilate),
    ]
}

/// The contents of an operand that holds an amount before and after each axis.
pub fn amounts(cx: &Lowering<'_>, position: usize) -> Result<Amounts> {
    let values = cx.operand_ints(position)?;
    require!(values.len() % 2 == 0, "operand {position} must hold pairs");
    Ok(values.chunks(2).map(|pair| (pair[0], pair[1])).collect())
}

/// Pads with `value`, or else with zero. `x` itself if there is nothing to add.
pub fn padded(cx: &mut Lowering<'_>, x: Val, amounts: Amounts, value: Option<Val>) -> Result<Val> {
    if amounts.len() == cx.rank(x) && amounts.iter().all(|&pair| pair == (0, 0)) {
        return Ok(x);
    }
    let value = value.map_or_else(|| cx.scalar_like(x, 0.0), Ok)?;
    cx.emit(Op::Pad { amounts, mode: PadMode::Constant }, &[x, value])
}

/// The padding is in the quantization of the result.
fn pad_with_constant(cx: &mut Lowering<'_>) -> Result<Val> {
    let x = cx.operand(0)?;
    let (x, amounts) = (cx.relabel(x, 0)?, amounts(cx, 1)?);
    let element = cx.element(x);
    let value = cx.optional(2)?.map(|value| cx.relabel_as(value, &element)).transpose()?;
    padded(cx, x, amounts, value)
}

/// Puts the last operand between neighbours. Along each axis, every element is padded and the last padding cut off.
fn dilate(cx: &mut Lowering<'_>) -> Result<Val> {
    let (x, factors, value) = (cx.operand(0)?, cx.operand_ints(1)?, cx.operand(2)?);
    let mut x = cx.relabel(x, 0)?;
    let (element, shape) = (cx.element(x), cx.shape(x)?);
    require!(factors.len() == shape.len(), "it needs a dilation for each axis");
    require!(factors.iter().all(|factor| (1..=i32::MAX.into()).contains(factor)), "a dilation must be positive");
    if shape.contains(&0) {
        unsupported!("the dilation of an empty tensor");
    }
    let value = cx.relabel_as(value, &element)?;
    for (axis, &factor) in factors.iter().enumerate().filter(|(_, factor)| **factor > 1) {
        let (mut dims, mut amounts) = (cx.dims(x), vec![(0, 0); shape.len() + 1]);
        dims.insert(axis + 1, 1.into());
        amounts[axis + 1] = (0, factor - 1);
        x = cx.reshape(x, dims.clone())?;
        x = padded(cx, x, amounts, Some(value))?;
        dims.remove(axis + 1);
        let length = dims[axis].clone() * factor;
        dims[axis] = length.clone();
        x = cx.reshape(x, dims)?;
        x = cx.slice_axis(x, axis, SliceAxis::range(0, length - (factor - 1)))?;
    }
    Ok(x)
}

fn with_amounts(r: &Request<'_>, mode: PadMode) -> Option<Selection> {
    let Op::Pad { amounts, mode: asked } = r.op else { return None };
    let values: Vec<i64> = amounts.iter().flat_map(|&(before, after)| [before, after]).collect();
    let fits = *asked == mode && values.iter().all(|&amount| i32::try_from(amount).is_ok());
    fits.then(|| form().given(0).constant(Tensor::from_ints(I32, vec![amounts.len(), 2], &values)))
}
