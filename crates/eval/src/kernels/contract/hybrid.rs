//! Float activations with quantized weights. Both are brought to the floats that they stand for.

use inseam_ir::DType;
use inseam_ops::{Activations, Op};

use crate::error::Result;
use crate::kernels::numbers::{read, write};
use crate::kernels::{Arg, Kernel, KernelSpec, kernel, through, with_operand};

pub fn prepare(op: &Op, spec: &KernelSpec<'_>) -> Result<Kernel> {
    let (x, inner) = (&spec.operands[0], through(DType::F32, op, spec)?);
    let (activations, rank) = match *op {
        Op::MatMul { activations, transpose_lhs, .. } => (activations, x.shape.len() - 1 - usize::from(transpose_lhs)),
        Op::Conv { activations, .. } | Op::ConvTranspose { activations, .. } => (activations, 0),
        _ => (Activations::AsGiven, 0),
    };
    if activations == Activations::AsGiven || x.count() == 0 {
        return Ok(inner);
    }
    let [_, length, stride] =
        if matches!(op, Op::MatMul { .. }) { x.around(rank) } else { [0, x.count() / x.shape[0], 1] };
    let dtype = x.dtype();
    let round = kernel(move |inputs, out| {
        let mut values = read::<f64>(dtype, inputs[0])?;
        for block in values.chunks_mut(length * stride) {
            (0..stride).for_each(|first| round_dynamically(&mut block[first..], stride, activations));
        }
        write(dtype, &values, out);
        Ok(())
    })?;
    with_operand(0, round, Arg::new(dtype, x.shape.clone()), inner)
}

/// Rounds every `stride`th value to an int8 grid that spans them all.
fn round_dynamically(values: &mut [f64], stride: usize, activations: Activations) {
    let (low, high) = values.iter().step_by(stride).fold((0.0f64, 0.0f64), |(low, high), &x| (low.min(x), high.max(x)));
    if low == high {
        return;
    }
    let (scale, inverse, zero_point, least) = if activations == Activations::DynamicSymmetric {
        let range = high.max(-low) as f32;
        (range / 127.0, 127.0 / range, 0.0, -127.0)
    } else {
        let scale = (high - low) / 255.0;
        let zero_point =
            if 128.0 - low / scale < 127.0 + high / scale { -128.0 - low / scale } else { 127.0 - high / scale };
        (scale as f32, 1.0 / scale as f32, zero_point.round().clamp(-128.0, 127.0) as f32, -128.0)
    };
    for x in values.iter_mut().step_by(stride) {
        *x = f64::from(((zero_point + *x as f32 * inverse).round().clamp(least, 127.0) - zero_point) * scale);
    }
}
