//! Pools and resizes. Their kernels work on stored numbers, and so keep the quantization of their input.

use inseam_ops::{Coordinates, Pooling, Sampling};

use super::prelude::*;
use super::window::{self, PADDING, STRIDE_H, STRIDE_W};

const POOL_OPTIONS: Layout = &[PADDING, STRIDE_W, STRIDE_H, int("filter_width"), int("filter_height"), ACTIVATION];
const CORNERS: Field = flag("align_corners");
const HALF_PIXEL: Field = flag("half_pixel_centers");
const AVERAGE: Pooling = Pooling::Average { count_padding: false };

pub fn ops() -> Vec<OpDef> {
    let int8 = || typed(2, "1.14", &[I8]);
    vec![
        pool(17, "MAX_POOL_2D", Pooling::Max),
        pool(1, "AVERAGE_POOL_2D", AVERAGE),
        op(12, "L2_POOL_2D", 1..=1, "1.5").options(5, POOL_OPTIONS).means(|cx| {
            let x = cx.operand(0)?;
            require!(cx.ty(x).dtype() == F32, "it takes floats, not {}", cx.ty(x).dtype());
            let squares = cx.unary(Unary::Square, x)?;
            let y = pooled(cx, squares, AVERAGE).and_then(|means| cx.unary(Unary::Sqrt, means))?;
            cx.activate(y)
        }),
        resize(23, "RESIZE_BILINEAR", "1.7", |_| Sampling::Linear)
            .options(15, const { &[int("new_height"), int("new_width"), CORNERS, HALF_PIXEL] })
            .versions([typed(4, "2.5", &[I16]), when(3, "2.2", |n| n.node.flag(HALF_PIXEL.name)), int8()]),
        resize(97, "RESIZE_NEAREST_NEIGHBOR", "1.13.1", |coordinates| match coordinates {
            Coordinates::Asymmetric => Sampling::Floor,
            _ => Sampling::Nearest,
        })
        .options(74, &[CORNERS, HALF_PIXEL])
        .versions([
            typed(4, "2.4", &[I16]),
            when(3, "2.3", |n| n.node.flag(HALF_PIXEL.name) || n.node.flag(CORNERS.name)),
            int8(),
        ]),
    ]
}

fn runs(r: &Request<'_>) -> bool {
    r.x().rank() == 4 && r.keeps_element() && Types(&[F32], &[I8, U8, I16]).admit(&r.x().element)
}

fn pooled(cx: &mut Lowering<'_>, x: Val, kind: Pooling) -> Result<Val> {
    let sizes = ["filter_height", "filter_width"].map(|option| Dim::Fixed(cx.node.int(option)));
    let window = window::window(cx.node, cx.ty(x), &sizes)?;
    cx.emit(Op::Pool { kind, window }, &[x])
}

fn pool(code: i64, name: &'static str, kind: Pooling) -> OpDef {
    op(code, name, 1..=1, "1.5")
        .options(5, POOL_OPTIONS)
        .versions([typed(3, "2.3", &[I16]), typed(2, "1.14", &[I8])])
        .means(move |cx| {
            let y = cx.operand(0).and_then(|x| pooled(cx, x, kind))?;
            let y = cx.relabel(y, 0)?;
            cx.activate(y)
        })
        .selects(move |r| {
            let Op::Pool { kind: asked, window } = r.op else { return None };
            let [height, width] = window[..] else { return None };
            let unpadded = window.iter().all(|axis| axis.before == 0 && axis.after == 0);
            let same_kind = *asked == kind || (unpadded && kind == AVERAGE && *asked != Pooling::Max);
            (same_kind && height.dilation == 1 && width.dilation == 1).then_some(())?;
            let form = r.as_given().with("filter_height", height.size).with("filter_width", width.size);
            window::selected_over(form, window, r.x())
        })
        .only(runs)
}

fn resize(code: i64, name: &'static str, since: &'static str, sampling_for: fn(Coordinates) -> Sampling) -> OpDef {
    op(code, name, 2..=2, since)
        .means(move |cx| {
            let coordinates = match (cx.node.flag(CORNERS.name), cx.node.flag(HALF_PIXEL.name)) {
                (false, false) => Coordinates::Asymmetric,
                (true, false) => Coordinates::AlignCorners,
                (false, true) => Coordinates::HalfPixel,
                (true, true) => unsupported!("aligning both corners and centres"),
            };
            let size = cx.operand_dims(1)?;
            require!(size.len() == 2 && !size.contains(&Dim::Fixed(0)), "it needs a height and a width");
            cx.moved(Op::Resize { size, sampling: sampling_for(coordinates), coordinates })
        })
        .selects(move |r| match r.op {
            Op::Resize { size, sampling, coordinates } if *sampling == sampling_for(*coordinates) => {
                let form = form().given(0).lengths(size)?.with(CORNERS.name, *coordinates == Coordinates::AlignCorners);
                Some(form.with(HALF_PIXEL.name, *coordinates == Coordinates::HalfPixel))
            }
            _ => None,
        })
        .only(runs)
}
