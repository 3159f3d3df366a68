//! Quantized ops in floats, nudged before they are quantized so that they round just as the integer kernels do.
//!
//! A deep quantized model amplifies a difference of one step, so it often keeps only exact rewrites.

use inseam_ir::DType;
use inseam_ops::{Binary, Op, Pooling, Val};

use super::prelude::*;
use super::quantized::on_dequantized;
use crate::core::{is_byte, on_every_byte, table_of};

super::table! {
    DEQUANTIZE on Static: function_in_nudged_floats, average_in_nudged_floats;
}

/// How many steps a float32 result must stay from a tie, for the rounding errors of any runtime's kernels.
const MARGIN: f64 = 1.5e-4;
/// A fixed-point kernel is off by far less than this share.
const MAX_GAIN: f64 = 1e-3;
/// The rounding errors of a sum grow with its length, while its averages come closer to the ties.
const MAX_AVERAGED: f64 = 128.0;

/// Turns a result of `y` steps from its zero point into `y + gain * y + offset`.
#[derive(Clone, Copy, Default)]
struct Nudge {
    gain: f64,
    offset: f64,
}

impl Nudge {
    fn quantize(self, cx: &mut Expander<'_>, mut real: Val, scale: f64) -> Built {
        if self.gain != 0.0 {
            real = cx.with(Binary::Mul, real, 1.0 + self.gain)?;
        }
        if self.offset != 0.0 {
            real = cx.with(Binary::Add, real, self.offset * scale)?;
        }
        cx.convert(real, cx.ty.element.clone())
    }
}

/// The scale and the zero point of the result, if the op maps bytes to bytes on a device that computes in float32.
fn byte_grid(cx: &Expander<'_>) -> Built<(f64, f64)> {
    is_for(is_byte(cx.ty) && is_byte(cx.ty(cx.x())))?;
    needs(cx.limits.is_single_precision, "a device that computes in float32")?;
    let (scale, zero_point) = cx.ty.element.per_tensor().ok_or(OtherOp)?;
    Ok((scale, zero_point as f64))
}

/// A fixed-point kernel is a step off its function on the few inputs whose results are next to a tie.
fn function_in_nudged_floats(cx: &mut Expander<'_>) -> Built {
    is_for(matches!(cx.op, Op::Unary(_)) && cx.clamp.is_none())?;
    let (scale, zero_point) = byte_grid(cx)?;
    let table = table_of(&cx.clone().unchanged()?).needing("a function of one byte")?;
    let real = on_dequantized(cx)?;
    let mut in_floats = cx.program.clone().into_owned();
    in_floats.outputs = vec![real];
    let reals = on_every_byte(&in_floats).and_then(|it| it.to_floats()).needing("a function of one byte")?;
    let (least, greatest) = cx.ty.dtype().bounds().ok_or(OtherOp)?;
    let case = |(real, &stored): (f64, &i64)| Case {
        steps: real / scale,
        low: if stored == least { f64::NEG_INFINITY } else { stored as f64 - zero_point - 0.5 },
        high: if stored == greatest { f64::INFINITY } else { stored as f64 - zero_point + 0.5 },
    };
    let cases = Vec::from_iter(reals.into_iter().zip(&table).map(case));
    // A runtime counts the steps in 32 bits before it saturates.
    needs(cases.iter().all(|case| case.steps.abs() < f64::from(1 << 30)), "results that are not huge")?;
    needs(cases.iter().any(|case| !(case.low..=case.high).contains(&case.steps)), "a kernel that is a step off")?;
    cx.rounds();
    nudge_into(&cases).needing("a gain and an offset that suit every input")?.quantize(cx, real, scale)
}

/// A float result, and the span that is rounded to the kernel's.
struct Case {
    steps: f64,
    low: f64,
    high: f64,
}

/// A nudge that takes each result into its span, with the margin. An offset alone saves an op.
fn nudge_into(cases: &[Case]) -> Option<Nudge> {
    let centred = |gain: f64| {
        let least = cases.iter().map(|it| it.low - it.steps * (1.0 + gain)).fold(-1.0, f64::max);
        let most = cases.iter().map(|it| it.high - it.steps * (1.0 + gain)).fold(1.0, f64::min);
        (Nudge { gain, offset: least.midpoint(most) }, (most - least) / 2.0)
    };
    // The margin is concave in the gain, so a ternary search finds its peak.
    let (mut low, mut high) = (-MAX_GAIN, MAX_GAIN);
    while high - low > f64::from(f32::EPSILON) {
        let (left, right) = (low + (high - low) / 3.0, high - (high - low) / 3.0);
        if centred(left).1 < centred(right).1 { low = left } else { high = right }
    }
    [0.0, low].map(centred).into_iter().find(|&(_, margin)| margin > MARGIN).map(|(nudge, _)| nudge)
}

/// The kernel rounds ties away from the stored zero. Any other average of `n` bytes is at least `1 / 2n` from a tie.
fn average_in_nudged_floats(cx: &mut Expander<'_>) -> Built {
    let Op::Pool { kind: Pooling::Average { count_padding }, ref window } = *cx.op else { return Err(OtherOp) };
    let (scale, zero_point) = byte_grid(cx)?;
    let is_padded = window.iter().any(|axis| axis.before > 0 || axis.after > 0);
    needs(cx.element(cx.x()) == cx.ty.element && !(count_padding && is_padded), "an average of the stored bytes")?;
    let size = window.iter().map(|axis| axis.size as f64).product::<f64>();
    needs(size <= MAX_AVERAGED, "a window of at most 128 elements")?;
    let gap = 0.5 / size;
    let nudge = if size % 2.0 == 1.0 && !is_padded {
        Nudge::default()
    } else if cx.ty.dtype() == DType::U8 {
        Nudge { gain: 0.0, offset: gap / 2.0 }
    } else {
        // It moves the ties at ±0.5 least, and the averages at ±128 most.
        let gain = 0.9 * gap / 128.0;
        needs(0.5 * gain > MARGIN, "a window of at most 11 elements, or of an odd number")?;
        Nudge { gain, offset: gain * zero_point }
    };
    let real = on_dequantized(cx)?;
    nudge.quantize(cx, real, scale)
}
