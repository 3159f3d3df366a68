use bytemuck::Pod;
use inseam_ir::DType;
use inseam_ops::{Op, Pooling, WindowAxis};

use super::numbers::{Wide, greater, limits, read, widened, write};
use super::parallel::{ELEMENT_COST, split};
use super::quantized::Grid;
use super::simd::vectorized;
use super::window::Windows;
use super::{Kernel, KernelSpec, kernel, through};
use crate::buffer::{Scratch, view, view_mut, zeroed};
use crate::error::Result;

/// The input is staged for so much of the result at a time, and at least so many positions, to stay in the cache.
const BAND_BYTES: usize = 1 << 17;
const MIN_BAND: usize = 256;

struct Pool {
    windows: Windows,
    channels: usize,
    /// How many elements each average is over. Empty for a maximum.
    counts: Vec<u32>,
}

pub fn prepare(op: &Op, kind: Pooling, window: &[WindowAxis], spec: &KernelSpec<'_>) -> Result<Kernel> {
    let (x, result) = (&spec.operands[0], spec.result);
    let grid = Grid::of(x).filter(|_| x.element == result.element);
    if spec.is_quantized() && grid.is_none() {
        return through(DType::F32, op, spec);
    }
    let pool = Pool::new(kind, window, &x.shape, &result.shape)?;
    match (kind, grid) {
        (Pooling::Max, _) if x.is_f32() => fast(pool, f32::NEG_INFINITY, |x: f32| x, greater, |x, _| x),
        (_, _) if x.is_f32() => fast(pool, 0.0, |x: f32| x, |a, b| a + b, |sum, count| sum / count as f32),
        (Pooling::Max, Some(grid)) if grid.is_byte() => {
            let sign = grid.low as u8;
            fast(pool, 0, move |x: u8| x ^ sign, u8::max, move |x, _| x ^ sign)
        }
        (_, Some(grid)) if grid.is_byte() => {
            fast(pool, 0, move |x| grid.load(x), i32::wrapping_add, |sum, count| rounded_mean(sum.into(), count) as u8)
        }
        _ => widened!(x.dtype(), plain(pool, x.dtype())),
    }
}

/// Halves go away from zero.
#[inline(always)]
fn rounded_mean(sum: f64, count: u32) -> i64 {
    (sum / f64::from(count)).round() as i64
}

fn fast<S: Pod, T: Pod + Send + Sync>(
    pool: Pool,
    identity: T,
    load: impl Fn(S) -> T + Copy + Send + Sync + 'static,
    combine: impl Fn(T, T) -> T + Copy + Send + Sync + 'static,
    finish: impl Fn(T, u32) -> S + Copy + Send + Sync + 'static,
) -> Result<Kernel> {
    let (unit, cost) = (pool.channels * size_of::<S>(), pool.channels * pool.windows.taps.len() * ELEMENT_COST / 2);
    let band = (BAND_BYTES / unit.max(1)).max(MIN_BAND);
    kernel(move |inputs, out| {
        split(out, unit, cost, &|first, out| {
            (first..).step_by(band).zip(out.chunks_mut(band * unit)).try_for_each(|(first, out)| {
                vectorized!(pool.run(view(inputs[0]), (first, view_mut(out)), identity, load, combine, finish))
            })
        })
    })
}

fn plain<W: Wide>(pool: Pool, dtype: DType) -> Result<Kernel> {
    kernel(move |inputs, out| {
        let (x, mut results) = (read::<W>(dtype, inputs[0])?, zeroed::<W>(out.len() / dtype.size())?);
        let mean = |sum: W, count| match dtype.is_float() {
            true => sum.over(count as usize),
            false => W::from_int(rounded_mean(sum.to_float(), count).into()),
        };
        match pool.counts.is_empty() {
            true => pool.run(&x, (0, &mut results), limits(dtype).0, |x| x, greater, |x, _| x)?,
            false => pool.run(&x, (0, &mut results), W::ZERO, |x| x, W::plus, mean)?,
        }
        write(dtype, &results, out);
        Ok(())
    })
}

impl Pool {
    fn new(kind: Pooling, window: &[WindowAxis], input: &[usize], result: &[usize]) -> Result<Pool> {
        let windows = Windows::new(input, result, window, 1)?;
        let mut counts = Vec::new();
        if let Pooling::Average { count_padding } = kind {
            counts = vec![1; input[0]];
            for ((axis, &length), &positions) in window.iter().zip(&input[1..]).zip(&result[1..]) {
                let is_counted = |at: &i64| count_padding || (0..length as i64).contains(at);
                let taps = |i: usize| {
                    (0..axis.size).map(move |tap| i as i64 * axis.stride + tap * axis.dilation - axis.before)
                };
                let own: Vec<u32> = (0..positions).map(|i| taps(i).filter(is_counted).count() as u32).collect();
                counts = counts.iter().flat_map(|outer| own.iter().map(move |own| outer * own)).collect();
            }
        }
        Ok(Pool { windows, channels: input[input.len() - 1], counts })
    }

    /// Takes a few channels at a time, so that their totals stay in registers. `out` starts at position `first`.
    #[inline(always)]
    fn run<S: Copy, T: Pod>(
        &self,
        x: &[S],
        (first, out): (usize, &mut [S]),
        identity: T,
        load: impl Fn(S) -> T,
        combine: impl Fn(T, T) -> T,
        finish: impl Fn(T, u32) -> S,
    ) -> Result<()> {
        const WIDTH: usize = 16;
        let Windows { staging, origins, taps } = &self.windows;
        let origins = &origins[first..][..out.len() / self.channels];
        let [start, last] =
            [Ord::min, Ord::max].map(|pick: fn(_, _) -> _| origins.iter().copied().fold(origins[0], pick));
        let mut scratch = Scratch::of::<T>(last - start + taps[taps.len() - 1] + self.channels + WIDTH)?;
        let staged = view_mut::<T>(&mut scratch);
        staging.run(x, start, staged, identity, load);
        for (position, (origin, out)) in (first..).zip(origins.iter().zip(out.chunks_exact_mut(self.channels))) {
            let count = self.counts.get(position).copied().unwrap_or(1);
            for (index, out) in out.chunks_mut(WIDTH).enumerate() {
                let mut totals = [identity; WIDTH];
                for tap in taps {
                    let values = &staged[origin - start + tap + index * WIDTH..][..WIDTH];
                    for i in 0..WIDTH {
                        totals[i] = combine(totals[i], values[i]);
                    }
                }
                super::simd::map_inline(&totals, out, |total| finish(total, count));
            }
        }
        Ok(())
    }
}
