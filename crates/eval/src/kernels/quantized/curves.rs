//! Functions of fixed-point numbers: by interpolation in a table, or by series and Newton's method.

use std::ops::{Add, Div, Mul, Sub};
use std::sync::LazyLock;

use super::fixed::{Multiplier, high_product, rounding_shift};

/// A function of an int16, as 512 straight pieces.
#[derive(Clone)]
pub struct Pieces(Vec<i32>);

impl Pieces {
    /// Samples `f` from `first` to `last` in the precision of `F`. The results span a range as wide as `span`.
    /// Each knot moves by half the error in the middle of its piece.
    pub fn new<F>(first: F, last: F, span: F, f: impl Fn(F) -> F) -> Pieces
    where
        F: Copy + From<f32> + Into<f64> + Add<Output = F> + Sub<Output = F> + Mul<Output = F> + Div<Output = F>,
    {
        let (step, gain, two) = ((last - first) / F::from(512.0), F::from(65536.0) / span, F::from(2.0));
        let round = |x: F| F::from(x.into().round() as f32);
        let at = |knot: u16| first + F::from(knot.into()) * step;
        let knots = (0..512).map(|knot| {
            let value = round(f(at(knot)) * gain);
            let error = round((f(at(knot + 1)) * gain + value) / two) - round(f(at(knot) + step / two) * gain);
            if value.into().is_finite() && error.into().is_finite() { value - round(error / two) } else { value }
        });
        Pieces(knots.chain([round(f(last) * gain)]).map(|knot| (knot.into() as i16).into()).collect())
    }

    pub fn at(&self, x: i32) -> i32 {
        let (piece, offset) = ((256 + (x >> 7)) as usize, x & 127);
        let slope = i32::from((self.0[piece + 1] - self.0[piece]) as i16);
        ((self.0[piece] + ((slope * offset + 64) >> 7)) as i16).into()
    }
}

/// The logistic function at multiples of 1/24, in 16 bits. Knots are moved as those of [`Pieces`] are.
static LOGISTIC_KNOTS: LazyLock<[i32; 256]> = LazyLock::new(|| {
    let f = |knot: f64| 65536.0 / (1.0 + libm::exp(-knot / 24.0));
    let knot = |i: f64| (f(i) + (f(i + 0.5) - (f(i) + f(i + 1.0)) / 2.0) / 2.0).round() as i32;
    std::array::from_fn(|i| if i == 255 { 65535 } else { knot(i as f64) })
});

/// The logistic function or the hyperbolic tangent of an int16, with 15 fractional bits.
#[derive(Clone, Copy)]
pub struct Sigmoid {
    is_tanh: bool,
    scale: f32,
}

impl Sigmoid {
    pub fn new(is_tanh: bool, scale: f32) -> Sigmoid {
        Sigmoid { is_tanh, scale }
    }

    pub fn at(self, x: i32) -> i32 {
        let is_near = |power: f32| (self.scale / power - 1.0).abs() < 6.9e-4;
        match self.is_tanh {
            false if is_near(1.0 / 4096.0) => Short::logistic(x),
            true if is_near(1.0 / 4096.0) => Short::tanh(x),
            true if is_near(1.0 / 2048.0) => Short::tanh(Short::saturate(2 * i64::from(x))),
            _ => self.interpolated(x),
        }
    }

    fn interpolated(self, x: i32) -> i32 {
        let (mut factor, mut shift) = (f64::from(self.scale) * 4096.0 * 3.0, 0);
        while factor <= 32767.0 / 2.0 && shift <= 30 {
            (factor, shift) = (factor * 2.0, shift + 1);
        }
        let x = (i64::from(x) * i64::from(factor as i32) + (1 << shift >> 1)) >> shift;
        let bits = if self.is_tanh { 8 } else { 9 };
        let (knot, offset) = ((x.abs() >> bits) as usize, (x.abs() & ((1 << bits) - 1)) as i32);
        let upper = match LOGISTIC_KNOTS.get(knot..knot + 2) {
            Some(&[low, high]) => (low << bits) + offset * (high - low),
            _ if self.is_tanh => 0xffff << 8,
            _ => 0x7fff << 10,
        };
        match (self.is_tanh, x >= 0) {
            (true, true) => (upper - (1 << 23) + 128) >> 8,
            (true, false) => ((1 << 23) - upper + 127) >> 8,
            (false, true) => (upper + 512) >> 10,
            (false, false) => ((1 << 25) - upper + 511) >> 10,
        }
    }
}

/// Arithmetic on signed numbers of `BITS` bits. Comments say how many of those are before the point.
pub struct Fixed<const BITS: u32>;
pub type Short = Fixed<16>;
pub type Long = Fixed<32>;

impl<const BITS: u32> Fixed<BITS> {
    /// The nearest to one with no integer bits.
    const ONE: i32 = i32::MAX >> (32 - BITS);

    pub fn saturate(x: i64) -> i32 {
        x.clamp(-i64::from(Self::ONE) - 1, Self::ONE.into()) as i32
    }

    /// The product has the integer bits of both factors.
    pub fn product(a: i32, b: i32) -> i32 {
        Self::saturate((i64::from(a) * i64::from(b) + (1 << (BITS - 2))) >> (BITS - 1))
    }

    pub fn doubled(x: i32, times: u32) -> i32 {
        Self::saturate(i64::from(x) << times)
    }

    fn constant(value: f64, integer_bits: i32) -> i32 {
        rounding_shift((value * 2f64.powi(31 - integer_bits)).round() as i32, 32 - BITS)
    }

    /// `2 / (1 + x)` with two integer bits, for `x` in [0, 1) with none.
    fn twice_reciprocal(x: i32) -> i32 {
        let half = ((i64::from(x) + i64::from(Self::ONE) + 1) / 2) as i32;
        let guess = Self::constant(48.0 / 17.0, 2) + Self::product(half, Self::constant(-32.0 / 17.0, 2));
        (0..3).fold(guess, |y, _| y + Self::doubled(Self::product(y, (1 << (BITS - 3)) - Self::product(half, y)), 2))
    }

    /// `1 / (1 + x)`, for `x` in [0, 1).
    pub fn reciprocal(x: i32) -> i32 {
        Self::doubled(Self::twice_reciprocal(x), 1)
    }

    /// Of a number that is not positive: a series for the last quarter, and a factor for each higher bit.
    fn exp(x: i32, integer_bits: u32) -> i32 {
        let quarter = 1 << (BITS - 3 - integer_bits);
        let rest = (x & (quarter - 1)) - quarter;
        let t = Self::doubled(rest, integer_bits) + (1 << (BITS - 4));
        let square = Self::product(t, t);
        let higher = rounding_shift(Self::product(square, square), 2) + Self::product(square, t);
        let series = t + rounding_shift(Self::product(higher, Self::constant(1.0 / 3.0, 0)) + square, 1);
        let centre = Self::constant(libm::exp(-0.125), 0);
        let mut result = Self::saturate(i64::from(centre) + i64::from(Self::product(centre, series)));
        for bit in (0..integer_bits + 2).filter(|bit| (rest - x) & (quarter << bit) != 0) {
            result = Self::product(result, Self::constant(libm::exp(-f64::from(1 << bit) / 4.0), 0));
        }
        if x == 0 { Self::ONE } else { result }
    }

    /// Of a number with three integer bits, as is `tanh`.
    fn logistic(x: i32) -> i32 {
        let upper = Self::reciprocal(Self::exp(-x.abs(), 3));
        [Self::ONE - upper, 1 << (BITS - 2), upper][(x.signum() + 1) as usize]
    }

    fn tanh(x: i32) -> i32 {
        x.signum() * Self::doubled(Self::twice_reciprocal(Self::exp(-x.abs(), 4)) - (1 << (BITS - 3)), 2)
    }
}

/// `1 / √x`, for `x` from 1 to 2²⁹.
pub fn inverse_sqrt(x: i32) -> Multiplier {
    if x <= 1 {
        return Multiplier::from_parts(i32::MAX, 0);
    }
    let pairs = (x.leading_zeros() as i32 - 1) / 2 - 1;
    // Three integer bits from here on.
    let half = rounding_shift(x << (2 * pairs) >> 1, 1);
    let root = (0..5).fold(1 << 28, |y, _| {
        let cube = Long::doubled(high_product(high_product(y, y), y), 6);
        Long::doubled(high_product(3 << 27, y) - high_product(half, cube), 3)
    });
    let mantissa = high_product(root, Long::constant(std::f64::consts::FRAC_1_SQRT_2, 0));
    Multiplier::from_parts(mantissa << (pairs - 11).max(0), (pairs - 11).min(0))
}
