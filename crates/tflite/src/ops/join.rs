//! Ops that join tensors.

use super::prelude::*;
use super::reshape::COPIED;

pub fn ops() -> Vec<OpDef> {
    vec![
        op(2, "CONCATENATION", 1..=MANY, "1.5")
            .options(10, const { &[int("axis"), ACTIVATION] })
            .versions([
                typed(7, "2.23", FLOAT8),
                typed(6, "2.23", &[F16]),
                typed(5, "2.21", &[I4]),
                typed(4, "2.14", &[U32]),
                typed(3, "2.3", &[I16]),
                typed(2, "1.14", &[I8]),
            ])
            .means(concatenate)
            .selects(
                |r| if let Op::Concat { axis } = r.op { Some(r.as_given().with("axis", *axis as i64)) } else { None },
            )
            .only(|r| COPIED.admit(&r.y().element)),
        op(83, "PACK", 1..=MANY, "1.11")
            .options(59, const { &[int("values_count"), int("axis")] })
            .versions([
                typed(5, "2.23", FLOAT8),
                typed(4, "2.13", &[U32]),
                typed(3, "2.3", &[I16]),
                typed(2, "1.14", &[I8]),
            ])
            .means(|cx| {
                let parts = parts(cx, |cx, part, element| cx.relabel_as(part, element))?;
                require!(cx.node.int("values_count") == parts.len() as i64, "values_count must be {}", parts.len());
                let axis = normalize_axis(cx.node.int("axis"), cx.rank(parts[0]) + 1)?;
                cx.stack(&parts, axis)
            }),
    ]
}

/// The operands, each brought to the element type of the result.
fn parts(cx: &mut Lowering<'_>, adapt: fn(&mut Lowering<'_>, Val, &Element) -> Result<Val>) -> Result<Vec<Val>> {
    let parts = cx.operands()?;
    let element = cx.result_element(parts[0]);
    parts.into_iter().map(|part| adapt(cx, part, &element)).collect()
}

/// Only the uint8 kernel rescales, and does so in floats. The int8 one refuses unequal scales, and the others copy.
fn concatenate(cx: &mut Lowering<'_>) -> Result<Val> {
    if cx.node.word(ACTIVATION.name) != "NONE" {
        unsupported!("a fused activation on a concatenation");
    }
    let parts = parts(cx, |cx, part, element| {
        let rescales = matches!(element.dtype, U8 | I8) && element.is_quantized() && cx.ty(part).element.is_quantized();
        if !rescales || cx.ty(part).element == *element {
            return cx.relabel_as(part, element);
        }
        let real = cx.convert(part, F32)?;
        cx.convert(real, element.clone())
    })?;
    if cx.rank(parts[0]) == 0 {
        return cx.stack(&parts, 0);
    }
    let axis = normalize_axis(cx.node.int("axis"), cx.rank(parts[0]))?;
    cx.concat(&parts, axis)
}
