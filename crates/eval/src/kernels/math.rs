//! Float32 functions without branches or calls, so that loops over them vectorize. Each is within a few ulps.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

/// Adding this to a number under 2²² leaves the nearest integer in the low bits.
const ROUNDER: f32 = 12_582_912.0;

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
    const LN_2_HIGH: f32 = 0.693_359_4;
    const LN_2_LOW: f32 = -2.121_944_4e-4;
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

/// Within 2e-7 of the true value, times `|x|`. The error function is formula 7.1.26 of Abramowitz and Stegun.
#[inline(always)]
pub fn gelu(x: f32) -> f32 {
    let z = x.abs() * FRAC_1_SQRT_2;
    let t = 1.0 / z.mul_add(0.327_591_1, 1.0);
    let tail =
        0.5 * t * polynomial(t, [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6]) * exp(-z * z);
    x * if x < 0.0 { tail } else { 1.0 - tail }
}

#[inline(always)]
pub fn gelu_tanh(x: f32) -> f32 {
    const TWICE_SQRT_2_OVER_PI: f32 = 1.595_769_2;
    x * logistic(TWICE_SQRT_2_OVER_PI * x * (x * x).mul_add(0.044_715, 1.0))
}
