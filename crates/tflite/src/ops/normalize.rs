//! Ops that normalize along the last axis.

use inseam_ops::{PadMode, Pooling, WindowAxis};

use super::prelude::*;
use super::unary::fraction;

pub fn ops() -> Vec<OpDef> {
    vec![
        op(25, "SOFTMAX", 1..=1, "1.5")
            .options(9, const { &[float("beta")] })
            .versions([typed(4, "2.23", &[F16]), typed(3, "2.3", &[I16]), typed(2, "1.14", &[I8])])
            .means(|cx| cx.computed(Op::Softmax { axis: last_axis(cx)?, beta: cx.node.float("beta") }))
            .selects(|r| match *r.op {
                Op::Softmax { axis, beta } if axis + 1 == r.x().rank() && beta > 0.0 => {
                    Some(r.as_given().with("beta", beta))
                }
                _ => None,
            })
            .only(|r| {
                let usual = r.y().dtype() == F32 || r.y().element == fraction(r.y().dtype());
                usual && Types(&[F32], &[I8, U8, I16]).admit_alike(r.types())
            }),
        op(50, "LOG_SOFTMAX", 1..=1, "1.14")
            .tag(36)
            .versions([typed(2, "1.14", &[I8])])
            .means(|cx| cx.computed(Op::LogSoftmax { axis: last_axis(cx)? }))
            .selects(|r| matches!(*r.op, Op::LogSoftmax { axis } if axis + 1 == r.x().rank()).then(|| r.as_given()))
            .only(|r| {
                let top = r.y().dtype().bounds().map(|(_, high)| (16.0 / 256.0, high));
                r.y().element.per_tensor() == top && Types(&[F32], &[I8, U8]).admit_alike(r.types())
            }),
        op(11, "L2_NORMALIZATION", 1..=1, "1.5")
            .options(12, &[ACTIVATION])
            .versions([when(2, "1.14", |n| n.gives(&[I8]))])
            .means(l2_normalize),
        op(13, "LOCAL_RESPONSE_NORMALIZATION", 1..=1, "1.5")
            .options(13, const { &[int("radius"), float("bias"), float("alpha"), float("beta")] })
            .means(local_response),
    ]
}

fn last_axis(cx: &Lowering<'_>) -> Result<usize> {
    normalize_axis(-1, cx.operand_type(0)?.rank())
}

fn l2_normalize(cx: &mut Lowering<'_>) -> Result<Val> {
    const LEAST_NORM: f64 = 1e-6;
    require!(cx.node.word(ACTIVATION.name) == "NONE", "it cannot have a fused activation");
    let (axes, given) = (vec![last_axis(cx)?], cx.operand(0)?);
    let x = cx.convert(given, F32)?;
    let squares = cx.unary(Unary::Square, x)?;
    let sum = cx.emit(Op::Reduce { kind: Reduction::Sum, axes, keep_dims: true }, &[squares])?;
    let norm = cx.unary(Unary::Sqrt, sum)?;
    let norm = cx.with_scalar(Binary::Max, norm, LEAST_NORM)?;
    let (y, element) = (cx.binary(Binary::Div, x, norm)?, cx.result_element(given));
    cx.convert(y, element)
}

/// `x × (bias + alpha × sum of the squares within the radius) ^ −beta`. The sums are a pool along the channels.
fn local_response(cx: &mut Lowering<'_>) -> Result<Val> {
    let (node, axis, x) = (cx.node, last_axis(cx)?, cx.operand(0)?);
    let (radius, dims) = (node.int("radius"), cx.dims(x));
    require!((0..1 << 31).contains(&radius) && cx.ty(x).dtype() == F32, "it needs floats and a radius from 0 up");
    let squares = cx.unary(Unary::Square, x)?;
    let image = cx.reshape(squares, [1.into(), Dim::product(&dims[..axis]), dims[axis].clone(), 1.into()])?;
    let zero = cx.scalar_like(x, 0.0)?;
    let amounts = vec![(0, 0), (0, 0), (radius, radius), (0, 0)];
    let padded = cx.emit(Op::Pad { amounts, mode: PadMode::Constant }, &[image, zero])?;
    let window = [1, 2 * radius + 1].map(|size| WindowAxis { size, stride: 1, dilation: 1, before: 0, after: 0 });
    let means =
        cx.emit(Op::Pool { kind: Pooling::Average { count_padding: false }, window: window.to_vec() }, &[padded])?;
    let means = cx.reshape(means, dims)?;
    let scaled = cx.with_scalar(Binary::Mul, means, f64::from(node.float("alpha")) * window[1].size as f64)?;
    let base = cx.with_scalar(Binary::Add, scaled, node.float("bias").into())?;
    let factor = cx.with_scalar(Binary::Pow, base, (-node.float("beta")).into())?;
    cx.binary(Binary::Mul, x, factor)
}
