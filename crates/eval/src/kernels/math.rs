//! Float32 functions without branches or calls, so that loops over them vectorize. Each is within a few ulps.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};
use std::f64::consts::{FRAC_1_PI, PI};

/// Adding this to a number under 2²² leaves the nearest integer in the low bits.
const ROUNDER: f32 = 12_582_912.0;
const LN_2_HIGH: f32 = 0.693_359_4;
const LN_2_LOW: f32 = -2.121_944_4e-4;
/// The angles that [`sine`] takes are smaller.
pub const MAX_ANGLE: f32 = 1e9;

/// Coefficients start at the highest power.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[0];
    for coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, *coefficient);
    }
    sum
}

/// The nearest integer, for a magnitude under 2²². Halves go to the even one.
#[inline(always)]
pub fn nearest_int(x: f32) -> i32 {
    ((x + ROUNDER).to_bits() as i32).wrapping_sub(ROUNDER.to_bits() as i32)
}

/// Results that would be subnormal are zero, since those are slow to compute with.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    const LEAST: f32 = -87.33;
    let limited = super::Bounds { low: LEAST, high: 89.0 }.apply(x);
    let n = nearest_int(limited * LOG2_E);
    let rest = (n as f32).mul_add(-LN_2_LOW, (n as f32).mul_add(-LN_2_HIGH, limited));
    let series = polynomial(rest, [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0]);
    // 2ⁿ in two factors, since 2¹²⁸ is no float.
    let power = |n: i32| f32::from_bits((n.wrapping_add(127) << 23) as u32);
    if x < LEAST { 0.0 } else { series * power(n >> 1) * power(n - (n >> 1)) }
}

#[inline(always)]
pub fn logistic(x: f32) -> f32 {
    let small = exp(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let series = [-1382.0 / 155_925.0, 62.0 / 2835.0, -17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0, 1.0];
    let small = exp(-2.0 * x.abs());
    if x.abs() < 0.35 { x * polynomial(x * x, series) } else { ((1.0 - small) / (1.0 + small)).copysign(x) }
}

/// `1 − erf(z)` for a positive `z`, to within 3e-7: formula 7.1.26 of Abramowitz and Stegun.
#[inline(always)]
fn erf_tail(z: f32) -> f32 {
    let t = 1.0 / z.mul_add(0.327_591_1, 1.0);
    t * polynomial(t, [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6]) * exp(-z * z)
}

#[inline(always)]
pub fn erf(x: f32) -> f32 {
    let series = [-1.0 / 75_600.0, 1.0 / 9360.0, -1.0 / 1320.0, 1.0 / 216.0, -1.0 / 42.0, 0.1, -1.0 / 3.0, 1.0];
    let near_zero = x * polynomial(x * x, series.map(|term| term * FRAC_2_SQRT_PI));
    if x.abs() < 0.8 { near_zero } else { (1.0 - erf_tail(x.abs())).copysign(x) }
}

/// Within 2e-7 of the true value, times `|x|`.
#[inline(always)]
pub fn gelu(x: f32) -> f32 {
    let tail = 0.5 * erf_tail(x.abs() * FRAC_1_SQRT_2);
    x * if x < 0.0 { tail } else { 1.0 - tail }
}

#[inline(always)]
pub fn gelu_tanh(x: f32) -> f32 {
    const TWICE_SQRT_2_OVER_PI: f32 = 1.595_769_2;
    x * logistic(TWICE_SQRT_2_OVER_PI * x * (x * x).mul_add(0.044_715, 1.0))
}

/// For positive normal numbers.
#[inline(always)]
pub fn log(x: f32) -> f32 {
    let exponent = (x.to_bits() as i32).wrapping_sub(FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let fraction = f32::from_bits(x.to_bits().wrapping_sub((exponent << 23) as u32));
    let ratio = (fraction - 1.0) / (fraction + 1.0);
    let rest = ratio * polynomial(ratio * ratio, [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0]);
    (exponent as f32).mul_add(LN_2_HIGH, (exponent as f32).mul_add(LN_2_LOW, rest))
}

/// The sine of `x + phase × π`. Half turns are taken off in float64, which keeps results near zero accurate.
#[inline(always)]
pub fn sine(x: f32, phase: f64) -> f32 {
    const WIDE_ROUNDER: f64 = 6_755_399_441_055_744.0;
    const PI_LOW: f64 = 1.224_646_799_147_353_2e-16;
    let rounded = f64::from(x).mul_add(FRAC_1_PI, phase) + WIDE_ROUNDER;
    let turns = rounded - WIDE_ROUNDER - phase;
    let rest = turns.mul_add(-PI_LOW, turns.mul_add(-PI, x.into()));
    let mut sum = 1.0 / 6_227_020_800.0f64;
    for factorial in [-39_916_800.0, 362_880.0, -5040.0, 120.0, -6.0, 1.0] {
        sum = sum.mul_add(rest * rest, 1.0 / factorial);
    }
    f64::from_bits((sum * rest).to_bits() ^ (rounded.to_bits() << 63)) as f32
}

/// How far apart the exponents of float32 and float16 are, in the bits of a float32.
const FLOAT16_REBIAS: u32 = (127 - 15) << 23;
/// The bits that float32 has beyond float16's.
const FLOAT16_DROPPED: u32 = 13;

/// The bits of the nearest float16. Halves go to the even one, and a NaN turns quiet, as in the CPU's instruction.
#[inline(always)]
pub fn to_float16(x: f32) -> u16 {
    let (magnitude, bits) = (x.abs(), x.abs().to_bits());
    // The last digit of a half is that of a subnormal float16, so the sum rounds to it.
    let subnormal = (magnitude + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let nudge = (1 << (FLOAT16_DROPPED - 1)) - 1 + ((bits >> FLOAT16_DROPPED) & 1);
    let normal = (bits.wrapping_sub(FLOAT16_REBIAS).wrapping_add(nudge) >> FLOAT16_DROPPED).min(0x7c00);
    let number = if magnitude < crate::FLOAT16_MIN_NORMAL as f32 { subnormal } else { normal };
    ((if x.is_nan() { 0x7e00 | ((bits >> FLOAT16_DROPPED) & 0x3ff) } else { number }) | ((x.to_bits() >> 16) & 0x8000))
        as u16
}

#[inline(always)]
pub fn from_float16(bits: u16) -> f32 {
    let (sign, magnitude) = (u32::from(bits & 0x8000) << 16, u32::from(bits & 0x7fff));
    let subnormal = (magnitude as i32 as f32 * (1.0 / 16_777_216.0)).to_bits();
    let normal = (magnitude << FLOAT16_DROPPED) + if magnitude < 0x7c00 { FLOAT16_REBIAS } else { 2 * FLOAT16_REBIAS };
    let quiet = if magnitude > 0x7c00 { 1 << 22 } else { 0 };
    f32::from_bits((if magnitude < 0x400 { subnormal } else { normal }) | quiet | sign)
}

#[cfg(test)]
mod tests {
    use half::f16;

    use super::*;

    #[test]
    fn every_float16_widens_exactly_and_all_around_it_rounds_as_the_standard_says() {
        for bits in 0..=u16::MAX {
            let (found, expected) = (from_float16(bits), f16::from_bits(bits).to_f32());
            assert!(found.to_bits() == expected.to_bits(), "{bits:#x}");
            let halfway = f32::midpoint(expected, f16::from_bits(bits.wrapping_add(1)).to_f32());
            for x in
                [expected, halfway.next_down(), halfway, halfway.next_up(), expected * 1.000_244_2, expected * 1e30]
            {
                let (found, expected) = (f16::from_bits(to_float16(x)), f16::from_f32(x));
                assert!(found.to_bits() == expected.to_bits(), "{x:e}");
            }
        }
    }
}
