//! Fixed-point arithmetic, with the roundings of LiteRT's kernels. Overflow wraps, as it does there.

use bytemuck::cast;
use inseam_ir::DType;

use crate::kernels::math::nearest_int;
use crate::kernels::simd::{Isa, LANES};
use crate::kernels::{Arg, Bounds};

/// Per-tensor quantization to 8 or 16 bits.
#[derive(Clone, Copy, PartialEq)]
pub struct Grid {
    pub dtype: DType,
    pub scale: f32,
    pub zero_point: i32,
    pub low: i32,
    pub high: i32,
}

impl Grid {
    pub fn of(arg: &Arg) -> Option<Grid> {
        let ((scale, zero_point), (low, high)) = (arg.element.per_tensor()?, arg.dtype().bounds()?);
        let (dtype, scale) = (arg.dtype(), scale as f32);
        let is_usual = matches!(dtype, DType::I8 | DType::U8 | DType::I16) && scale > 0.0 && scale.is_finite();
        let grid = Grid { dtype, scale, zero_point: zero_point as i32, low: low as i32, high: high as i32 };
        (is_usual && (low..=high).contains(&zero_point)).then_some(grid)
    }

    pub fn is_byte(self) -> bool {
        self.dtype != DType::I16
    }

    /// The number that a byte stores.
    #[inline(always)]
    pub fn load(self, byte: u8) -> i32 {
        (i32::from(byte) ^ -self.low) + self.low
    }

    #[inline(always)]
    pub fn real(self, stored: i32) -> f32 {
        (stored - self.zero_point) as f32 * self.scale
    }

    /// Halves go away from zero.
    #[inline(always)]
    pub fn nearest(self, real: f32) -> i32 {
        self.nearest_steps((real / self.scale).round())
    }

    /// Stores a number of steps from zero. Halves go to the even neighbour.
    #[inline(always)]
    pub fn nearest_steps(self, steps: f32) -> i32 {
        self.store(nearest_int(Bounds { low: -1e6, high: 1e6 }.apply(steps)))
    }

    /// Stores a number of steps from zero.
    #[inline(always)]
    pub fn store(self, steps: i32) -> i32 {
        steps.wrapping_add(self.zero_point).max(self.low).min(self.high)
    }

    #[inline(always)]
    pub fn store_lanes<I: Isa>(self, isa: I, steps: I::Vector) -> I::Vector {
        isa.min(isa.max(isa.add(steps, isa.splat(self.zero_point)), isa.splat(self.low)), isa.splat(self.high))
    }

    /// The same grid, cut to a clamp. It no longer serves to load.
    pub fn within(self, bounds: Bounds) -> Grid {
        Grid { low: self.nearest(bounds.low), high: self.nearest(bounds.high), ..self }
    }
}

/// `mantissa × 2^(left − right − 31)`.
#[derive(Clone, Copy, Default)]
pub struct Multiplier {
    pub mantissa: i32,
    pub left: u32,
    pub right: u32,
}

/// The rounded upper half of a doubled product: the product of two fractions.
#[inline(always)]
pub fn high_product(a: i32, b: i32) -> i32 {
    ((i64::from(a) * i64::from(b) + (1 << 30)) >> 31) as i32
}

/// Divides by a power of two. Halves go away from zero.
#[inline(always)]
pub fn rounding_shift(x: i32, bits: u32) -> i32 {
    let mask = 1i32.wrapping_shl(bits).wrapping_sub(1);
    x.wrapping_shr(bits) + i32::from((x & mask) > (mask >> 1) + i32::from(x < 0))
}

impl Multiplier {
    pub fn new(real: f64) -> Multiplier {
        let (fraction, exponent) = libm::frexp(real);
        let (mantissa, exponent) = match (fraction * 2f64.powi(31)).round() as i64 {
            0x8000_0000 => (1 << 30, exponent + 1),
            mantissa => (mantissa as i32, exponent),
        };
        match exponent {
            ..-31 => Multiplier::default(),
            31.. => Multiplier { mantissa: i32::MAX, left: 30, right: 0 },
            _ => Multiplier::from_parts(mantissa, exponent),
        }
    }

    pub fn from_parts(mantissa: i32, exponent: i32) -> Multiplier {
        Multiplier { mantissa, left: exponent.clamp(0, 31) as u32, right: (-exponent).clamp(0, 31) as u32 }
    }

    pub fn exponent(self) -> i32 {
        self.left as i32 - self.right as i32
    }

    /// Rounds twice: the product, and then the shift, whose halves go away from zero.
    #[inline(always)]
    pub fn apply(self, x: i32) -> i32 {
        rounding_shift(high_product(x.wrapping_shl(self.left), self.mantissa), self.right)
    }

    /// The same, but the halves of the shift go up, as in the runtime's vector kernels.
    pub fn apply_upward(self, x: i32) -> i32 {
        high_product(x.wrapping_shl(self.left), self.mantissa).wrapping_add(self.half()) >> self.right
    }

    fn half(self) -> i32 {
        (1u32 << self.right >> 1) as i32
    }

    /// For sums of up to 48 bits. Keeps 16 bits of the mantissa, and rounds once.
    pub fn apply_short(self, x: i64) -> i32 {
        let (mantissa, shift) = (((i64::from(self.mantissa) + (1 << 15)) >> 16).min(0x7fff), 15 - self.exponent());
        let rounded = ((i128::from(x) * i128::from(mantissa)) << 16 >> (shift + 15)) + 1;
        (rounded >> 1).clamp((i32::MIN / 2).into(), (i32::MAX / 2).into()) as i32
    }
}

/// A [`Multiplier`] for each lane of a vector.
#[derive(Clone, Copy)]
pub struct Rescaler {
    left: [i32; LANES],
    mantissa: [i32; LANES],
    half: [i32; LANES],
    /// Minus one where negative halves go down.
    away: [i32; LANES],
    right: [i32; LANES],
}

impl Rescaler {
    /// Each multiplier comes with whether its halves go away from zero, and not up.
    pub fn new(lanes: [(Multiplier, bool); LANES]) -> Rescaler {
        Rescaler {
            left: lanes.map(|(multiplier, _)| multiplier.left as i32),
            mantissa: lanes.map(|(multiplier, _)| multiplier.mantissa),
            half: lanes.map(|(multiplier, _)| multiplier.half()),
            away: lanes.map(|(multiplier, away)| -i32::from(away && multiplier.right > 0)),
            right: lanes.map(|(multiplier, _)| multiplier.right as i32),
        }
    }

    /// The same, but the shift rounds down.
    pub fn truncating(self) -> Rescaler {
        Rescaler { half: [0; LANES], away: [0; LANES], ..self }
    }

    /// The same, but with the shift taken before the product, from a left shift that is large enough.
    pub fn shifting_first(self) -> Rescaler {
        let net: [i32; LANES] = std::array::from_fn(|i| self.left[i] - self.right[i]);
        Rescaler { left: net.map(|net| net.max(0)), right: net.map(|net| (-net).max(0)), ..self.truncating() }
    }

    #[inline(always)]
    pub fn apply<I: Isa>(&self, isa: I, x: I::Vector) -> I::Vector {
        let product = isa.high_product(isa.shift_left(x, cast(self.left)), cast(self.mantissa));
        let nudge = isa.add(cast(self.half), isa.and(isa.shift_right(product, isa.splat(31)), cast(self.away)));
        isa.shift_right(isa.add(product, nudge), cast(self.right))
    }
}
