//! Elementwise ops of one operand.

use super::meaning::clamp_named;
use super::prelude::*;

const FLOAT: Types = Types(&[F32], &[]);
const FLOAT_OR_8_BIT: Types = Types(&[F32], &[I8, U8]);
const FLOAT_OR_SIGNED: Types = Types(&[F32], &[I8, I16]);
const FLOAT_OR_QUANTIZED: Types = Types(&[F32], &[I8, U8, I16]);

pub fn ops() -> Vec<OpDef> {
    let mut ops = arithmetic();
    ops.extend(activations());
    ops
}

fn arithmetic() -> Vec<OpDef> {
    let quantized_in = |release| [typed(2, release, &[I8, I16])];
    vec![
        unary(101, "ABS", "1.13", Unary::Abs, Types(&[F32, I32, I16], &[I8, I16])).tag(78).versions([
            typed(5, "2.12", &[I32]),
            when(3, "2.5", |n| n.is(0, &[I16]) && n.is_quantized(0)),
            typed(4, "2.6", &[I16]),
            typed(2, "2.4", &[I8, U8]),
        ]),
        unary(59, "NEG", "1.9", Unary::Neg, Types(&[F32, F16, I32, I64], &[])).tag(42).means(negate),
        unary(158, "SIGN", "2.11", Unary::Sign, Types(&[F32, F64, I32], &[])).tag(123).versions([typed(
            2,
            "2.12",
            &[I32],
        )]),
        unary(104, "CEIL", "1.14", Unary::Ceil, FLOAT),
        unary(8, "FLOOR", "1.9", Unary::Floor, FLOAT),
        unary(116, "ROUND", "1.14", Unary::Round, FLOAT),
        unary(92, "SQUARE", "1.12", Unary::Square, FLOAT).tag(66),
        unary(75, "SQRT", "1.10", Unary::Sqrt, FLOAT_OR_SIGNED).versions(quantized_in("2.21")),
        unary(76, "RSQRT", "1.10", Unary::Rsqrt, FLOAT_OR_SIGNED)
            .versions([typed(3, "2.15", &[I16]), typed(2, "2.5", &[I8])]),
        unary(47, "EXP", "1.7", Unary::Exp, FLOAT_OR_SIGNED).tag(33).versions(quantized_in("2.12")),
        unary(73, "LOG", "1.14", Unary::Log, FLOAT_OR_SIGNED).versions(quantized_in("2.15")),
        unary(66, "SIN", "1.9", Unary::Sin, FLOAT).versions([typed(2, "2.23", &[F16])]),
        unary(108, "COS", "1.14", Unary::Cos, FLOAT).tag(84).versions([typed(2, "2.23", &[F16])]),
        unary(87, "LOGICAL_NOT", "1.11", Unary::Not, Types(&[Bool], &[])).tag(63),
    ]
}

fn activations() -> Vec<OpDef> {
    let saturating = || [typed(3, "2.3", &[I16]), typed(2, "1.14", &[I8])];
    vec![
        relu(19, "RELU", "1.5", FLOAT_OR_QUANTIZED).versions([typed(3, "2.5", &[I16]), typed(2, "2.1", &[I8, U8])]),
        relu(21, "RELU6", "1.5", FLOAT_OR_QUANTIZED).versions([typed(3, "2.5", &[I16]), typed(2, "1.14", &[I8])]),
        relu(20, "RELU_N1_TO_1", "1.5", FLOAT_OR_8_BIT),
        relu(152, "RELU_0_TO_1", "2.10", FLOAT_OR_8_BIT),
        unary(28, "TANH", "1.14", Unary::Tanh, FLOAT_OR_QUANTIZED)
            .only(|r| r.y().dtype() != I16 || r.y().element == fraction(I16))
            .versions(saturating()),
        unary(14, "LOGISTIC", "1.14", Unary::Logistic, FLOAT_OR_QUANTIZED)
            .only(|r| r.y().dtype() == F32 || r.y().element == fraction(r.y().dtype()))
            .versions(saturating()),
        unary(111, "ELU", "1.14", Unary::Elu { alpha: 1.0 }, Types(&[F32], &[I8])),
        unary(117, "HARD_SWISH", "1.15", Unary::HardSwish, FLOAT_OR_8_BIT).only(hard_swish_scales_fit).tag(91),
        op(98, "LEAKY_RELU", 1..=1, "1.13.1")
            .options(75, const { &[float("alpha")] })
            .versions([typed(2, "2.3", &[I16])])
            .means(|cx| cx.computed(Op::Unary(Unary::LeakyRelu { alpha: cx.node.float("alpha") })))
            .selects(|r| match r.op {
                Op::Unary(Unary::LeakyRelu { alpha }) => Some(r.as_given().with("alpha", *alpha)),
                _ => None,
            })
            .only(|r| FLOAT_OR_QUANTIZED.admit_alike(r.types())),
        op(150, "GELU", 1..=1, "2.9")
            .options(116, const { &[flag("approximate")] })
            .versions([typed(3, "2.23", &[F16]), typed(2, "2.9", &[I8, U8])])
            .means(|cx| cx.computed(Op::Unary(if cx.node.flag("approximate") { Unary::GeluTanh } else { Unary::Gelu })))
            .selects(|r| match r.op {
                Op::Unary(gelu @ (Unary::Gelu | Unary::GeluTanh)) => {
                    Some(r.as_given().with("approximate", *gelu == Unary::GeluTanh))
                }
                _ => None,
            })
            .only(|r| FLOAT_OR_QUANTIZED.admit_alike(r.types())),
    ]
}

fn unary(code: i64, name: &'static str, since: &'static str, core: Unary, types: Types) -> OpDef {
    op(code, name, 1..=1, since)
        .means(move |cx| cx.computed(Op::Unary(core)))
        .selects(move |r| (*r.op == Op::Unary(core) && types.admit_alike(r.types())).then(|| r.as_given()))
}

fn relu(code: i64, name: &'static str, since: &'static str, types: Types) -> OpDef {
    unary(code, name, since, clamp_named(name).expect("the op is named after its clamp"), types)
}

/// The one quantization in which kernels give a number between 0 and 1.
pub fn fraction(dtype: DType) -> Element {
    match dtype {
        I16 => Element::quantized(I16, 1.0 / 32768.0, 0),
        _ => Element::quantized(dtype, 1.0 / 256.0, dtype.bounds().map_or(0, |(low, _)| low)),
    }
}

/// The kernel works at 128 times the precision of its input, and can only shift right from there.
fn hard_swish_scales_fit(r: &Request<'_>) -> bool {
    let scales = r.x().element.per_tensor().zip(r.y().element.per_tensor());
    scales.is_none_or(|((input, _), (output, _))| input / 128.0 < output)
}

/// The kernel pays no heed to scales and zero points.
fn negate(cx: &mut Lowering<'_>) -> Result<Val> {
    let x = cx.operand(0)?;
    let stored = cx.relabel_as(x, &cx.ty(x).dtype().into())?;
    let (y, element) = (cx.unary(Unary::Neg, stored)?, cx.result_element(x));
    cx.relabel_as(y, &element)
}
