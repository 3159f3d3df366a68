//! Makes results of sums. What differs by column is repeated over a few rows, so that the loops are long and flat.

use crate::buffer::view_mut;
use crate::kernels::Bounds;
use crate::kernels::math::nearest_int;
use crate::kernels::quantized::{Grid, Multiplier};
use crate::kernels::simd::vectorized;

/// Repeats the values of one row up to a whole number of vectors, if that stays small.
fn repeated<T: Copy>(row: &[T]) -> Vec<T> {
    let whole = 32 >> row.len().trailing_zeros().min(5);
    row.repeat(if row.len() * whole > 2048 { 1 } else { whole * 128usize.div_ceil(row.len() * whole) })
}

pub struct FloatFinish {
    bias: Vec<f32>,
    bounds: Bounds,
}

impl FloatFinish {
    pub fn new(bias: &[f32], bounds: Bounds) -> FloatFinish {
        FloatFinish { bias: if bias.is_empty() { vec![0.0; 256] } else { repeated(bias) }, bounds }
    }

    pub fn apply(&self, rows: &mut [u8]) {
        let (rows, bounds) = (view_mut::<f32>(rows), self.bounds);
        vectorized!(for part in rows.chunks_mut(self.bias.len()) {
            for (sum, bias) in part.iter_mut().zip(&self.bias) {
                *sum = bounds.apply(*sum + bias);
            }
        });
    }
}

/// How a product with a [`Multiplier`] is rounded.
#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    /// As [`Multiplier::apply`].
    TwiceAway,
    /// The same, but halves go up in the shift too.
    TwiceUp,
    /// Halves go up.
    Once,
}

/// Adds the bias to int32 sums and brings them to the result's grid.
pub struct Requantizer {
    bias: Vec<i32>,
    mantissas: Vec<i32>,
    lefts: Vec<u32>,
    rights: Vec<u32>,
    rounding: Rounding,
    to: Grid,
}

impl Requantizer {
    pub fn new(bias: &[i32], multipliers: &[Multiplier], rounding: Rounding, to: Grid) -> Requantizer {
        let multipliers = repeated(multipliers);
        Requantizer {
            bias: repeated(bias),
            mantissas: multipliers.iter().map(|multiplier| multiplier.mantissa).collect(),
            lefts: multipliers.iter().map(|multiplier| multiplier.left).collect(),
            rights: multipliers.iter().map(|multiplier| multiplier.right).collect(),
            rounding,
            to,
        }
    }

    /// Leaves stored numbers in `sums`, and then narrows them into `out`.
    pub fn apply(&self, sums: &mut [u8], out: &mut [u8]) {
        let sums = view_mut::<i32>(sums);
        vectorized!(for part in sums.chunks_mut(self.bias.len()) {
            self.rescale(part);
        });
        vectorized!(self.to.write(sums, out));
    }

    #[inline(always)]
    fn rescale(&self, sums: &mut [i32]) {
        let (count, to) = (sums.len(), self.to);
        let (bias, mantissas) = (&self.bias[..count], &self.mantissas[..count]);
        let (lefts, rights) = (&self.lefts[..count], &self.rights[..count]);
        let (twice, away) = (self.rounding != Rounding::Once, self.rounding == Rounding::TwiceAway);
        for i in 0..count {
            let half = (1u32.wrapping_shl(rights[i]) >> 1) as i32;
            let nudge = u32::from(twice | (half == 0)) << 30;
            let product = i64::from(sums[i].wrapping_add(bias[i]).wrapping_shl(lefts[i])) * i64::from(mantissas[i]);
            let high = ((product + i64::from(nudge)) >> 31) as i32;
            let half = half - i32::from(away & (high < 0) & (half > 0));
            sums[i] = to.store(high.wrapping_add(half).wrapping_shr(rights[i]));
        }
    }
}

/// Turns float sums that are whole numbers under 2²² into int32.
pub fn to_integers(sums: &mut [u8]) {
    let sums = view_mut::<u32>(sums);
    vectorized!(for sum in sums.iter_mut() {
        *sum = nearest_int(f32::from_bits(*sum)) as u32;
    });
}
