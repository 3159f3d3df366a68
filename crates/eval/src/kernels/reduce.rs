use bytemuck::Pod;
use inseam_ir::DType;
use inseam_ops::{Op, Reduction};

use super::numbers::{Wide, greater, lesser, limits, read, widened, write};
use super::parallel::{ELEMENT_COST, is_worth_splitting, split};
use super::quantized::Total;
use super::simd::{LANES, fold_lanes, update_inline, vectorized};
use super::{Arg, Kernel, KernelSpec, kernel, movement, through, with_operand};
use crate::buffer::{Scratch, view, view_mut, zeroed};
use crate::error::{Result, fail};

/// Along a shorter row, finding an extreme by its bits saves nothing.
const LONG_ROW: usize = 256;

/// The operand is `[outer, length, inner]`, and the middle axis is reduced.
#[derive(Clone, Copy)]
struct Extent {
    length: usize,
    inner: usize,
}

pub fn prepare(op: &Op, kind: Reduction, axes: &[usize], spec: &KernelSpec<'_>) -> Result<Kernel> {
    let (x, result) = (&spec.operands[0], spec.result);
    let picks = matches!(kind, Reduction::Max | Reduction::Min) && x.element == result.element;
    let total = Total::new(kind, axes, spec);
    if spec.is_quantized() && total.is_none() && !(picks && x.element.per_tensor().is_some()) {
        return through(DType::F32, op, spec);
    }
    let (reduced, kept): (Vec<usize>, Vec<usize>) = (0..x.shape.len()).partition(|axis| axes.contains(axis));
    let length = reduced.iter().map(|&axis| x.shape[axis]).product();
    let mut long_axes = reduced.iter().copied().filter(|&axis| x.shape[axis] != 1);
    let first = long_axes.next().unwrap_or(x.shape.len());
    let end = long_axes.next_back().unwrap_or(first).saturating_add(1).min(x.shape.len());
    let contiguous =
        |extent| total.map_or_else(|| contiguous(kind, extent, x, result), |total| quantized(total, extent));
    if x.shape[first..end].iter().product::<usize>() == length {
        return contiguous(Extent { length, inner: x.shape[end..].iter().product() });
    }
    let gathered = Arg::new(x.dtype(), x.shape.clone());
    let inner = contiguous(Extent { length, inner: 1 })?;
    with_operand(0, movement::transpose(x, &[kept, reduced].concat())?, gathered, inner)
}

fn contiguous(kind: Reduction, extent: Extent, x: &Arg, result: &Arg) -> Result<Kernel> {
    match kind {
        Reduction::Sum if x.is_f32() => float32(extent, 0.0, 1.0, |a, b| a + b),
        Reduction::Mean if x.is_f32() => float32(extent, 0.0, extent.length as f32, |a, b| a + b),
        Reduction::Max | Reduction::Min if x.is_f32() && extent.inner == 1 && extent.length >= LONG_ROW => {
            extreme_of_rows(kind == Reduction::Max, extent.length)
        }
        Reduction::Max if x.is_f32() => float32(extent, f32::NEG_INFINITY, 1.0, greater),
        Reduction::Min if x.is_f32() => float32(extent, f32::INFINITY, 1.0, lesser),
        Reduction::Mean if extent.length == 0 && !x.dtype().is_float() => fail!(BadData, "the mean of no integers"),
        _ => widened!(x.dtype(), plain(kind, extent, x.dtype(), result.count())),
    }
}

fn float32(
    extent: Extent,
    identity: f32,
    divisor: f32,
    f: impl Fn(f32, f32) -> f32 + Copy + Send + Sync + 'static,
) -> Result<Kernel> {
    let Extent { length, inner } = extent;
    kernel(move |inputs, out| {
        split(out, inner * size_of::<f32>(), length * inner * ELEMENT_COST, &|first, out| {
            let out = view_mut::<f32>(out);
            let x = &view(inputs[0])[first * length * inner..][..out.len() * length];
            vectorized!(fold(x, out, extent, identity, f))?;
            vectorized!(out.iter_mut().for_each(|total| *total /= divisor));
            Ok(())
        })
    })
}

/// Floats are ordered as their bits are once those of negative ones are flipped, and integers may be compared in any
/// order. That order matters only to a NaN and to which zero wins, so such rows are folded as usual.
fn extreme_of_rows(is_greatest: bool, length: usize) -> Result<Kernel> {
    let flip = |bits: i32| bits ^ ((bits >> 31) & i32::MAX);
    let widen = move |(low, high): (i32, i32), &bits: &i32| (low.min(flip(bits)), high.max(flip(bits)));
    kernel(move |inputs, out| {
        split(out, size_of::<f32>(), length * ELEMENT_COST, &|first, out| {
            for (row, out) in view::<f32>(inputs[0]).chunks(length).skip(first).zip(view_mut::<f32>(out)) {
                let ends = vectorized!(bytemuck::cast_slice(row).iter().fold((i32::MAX, i32::MIN), widen));
                let [low, high] = [ends.0, ends.1].map(|key| f32::from_bits(flip(key) as u32));
                let (extreme, outer_zero) = if is_greatest { (high, 0f32) } else { (low, -0f32) };
                *out = match low.is_nan() || high.is_nan() || extreme.to_bits() == outer_zero.to_bits() {
                    false => extreme,
                    true if is_greatest => vectorized!(fold_lanes(row, f32::NEG_INFINITY, greater)),
                    true => vectorized!(fold_lanes(row, f32::INFINITY, lesser)),
                };
            }
            Ok(())
        })
    })
}

fn quantized(total: Total, extent: Extent) -> Result<Kernel> {
    kernel(move |inputs, out| {
        let mut values = Scratch::of::<i32>(inputs[0].len() / total.from.dtype.size())?;
        let mut sums = Scratch::of::<i32>(out.len() / total.to.dtype.size())?;
        let (values, sums) = (view_mut(&mut values), view_mut(&mut sums));
        vectorized!({
            total.from.read(inputs[0], values);
            fold(values, sums, extent, 0, i32::wrapping_add)?;
            sums.iter_mut().enumerate().for_each(|(position, sum)| *sum = total.finish(position, *sum));
            total.to.write(sums, out);
            Ok(())
        })
    })
}

/// Terms are taken in the order of [`fold_lanes`] along any axis, so that a transposed operand gives the same bits.
#[inline(always)]
fn fold<T: Pod>(x: &[T], out: &mut [T], extent: Extent, identity: T, f: impl Fn(T, T) -> T + Copy) -> Result<()> {
    let Extent { length, inner } = extent;
    out.fill(identity);
    let blocks = x.chunks_exact((length * inner).max(1)).zip(out.chunks_exact_mut(inner));
    if inner == 1 {
        for (block, out) in blocks {
            out[0] = fold_lanes(block, identity, f);
        }
        return Ok(());
    }
    let mut scratch = Scratch::of::<T>(if length < LANES { 0 } else { LANES * inner })?;
    let lanes = view_mut::<T>(&mut scratch);
    for (block, out) in blocks {
        let chunks = block.chunks_exact(LANES * inner);
        let rest = chunks.remainder();
        lanes.fill(identity);
        for chunk in chunks {
            update_inline(lanes, chunk, f);
        }
        for row in lanes.chunks_exact(inner).chain(rest.chunks_exact(inner)) {
            update_inline(out, row, f);
        }
    }
    Ok(())
}

fn plain<W: Wide>(kind: Reduction, extent: Extent, dtype: DType, count: usize) -> Result<Kernel> {
    let (low, high) = limits::<W>(dtype);
    let (identity, f): (W, fn(W, W) -> W) = match kind {
        Reduction::Sum | Reduction::Mean => (W::ZERO, W::plus),
        Reduction::Prod => (W::ONE, W::times),
        Reduction::Max | Reduction::Any => (low, greater),
        Reduction::Min | Reduction::All => (high, lesser),
    };
    kernel(move |inputs, out| {
        let mut totals = zeroed(count)?;
        fold(&read(dtype, inputs[0])?, &mut totals, extent, identity, f)?;
        if kind == Reduction::Mean {
            totals.iter_mut().for_each(|total| *total = total.over(extent.length));
        }
        write(dtype, &totals, out);
        Ok(())
    })
}

/// The greatest finite magnitude among floats, and zero for other types.
pub fn finite_peak(dtype: DType, bytes: &[u8]) -> Result<f64> {
    // Magnitudes are ordered as their bits are, and integers may be compared in any order. One more in the exponent
    // turns what is not finite negative, where a test for it would keep the loop from being vectorized.
    const SHIFT: i32 = 1 << 23;
    let shifted = |&bits: &i32| (bits & i32::MAX).wrapping_add(SHIFT);
    let greatest = |bytes: &[u8]| (vectorized!(view(bytes).iter().map(shifted).fold(SHIFT, i32::max)) - SHIFT) as u32;
    Ok(match dtype {
        DType::F32 if is_worth_splitting(bytes.len() * ELEMENT_COST / size_of::<f32>()) => {
            const PIECE_BYTES: usize = 1 << 16;
            let mut peaks = vec![0u32; bytes.len().div_ceil(PIECE_BYTES)];
            let cost = ELEMENT_COST * PIECE_BYTES / size_of::<f32>();
            split(bytemuck::cast_slice_mut(&mut peaks), size_of::<u32>(), cost, &|first, out| {
                let pieces = bytes[first * PIECE_BYTES..].chunks(PIECE_BYTES);
                view_mut::<u32>(out).iter_mut().zip(pieces).for_each(|(peak, piece)| *peak = greatest(piece));
                Ok(())
            })?;
            f32::from_bits(peaks.into_iter().fold(0, u32::max)).into()
        }
        DType::F32 => f32::from_bits(greatest(bytes)).into(),
        _ if dtype.is_float() => {
            read::<f64>(dtype, bytes)?.into_iter().map(f64::abs).filter(|x| x.is_finite()).fold(0.0, f64::max)
        }
        _ => 0.0,
    })
}
