//! Ops on quantized numbers, rounded as LiteRT's builtin kernels round them.
//!
//! Where a function here answers `None`, the op is computed in floats and rounded once.

mod binary;
mod curves;
mod fixed;
mod reduce;
mod resize;
mod softmax;
mod unary;

pub use binary::binary;
pub use fixed::{Grid, Multiplier, Rescaler, high_product};
pub use reduce::Total;
pub use resize::bilinear;
pub use softmax::softmax;
pub use unary::{quantize, requantize, unary};

use crate::buffer::{view, view_mut};

impl Grid {
    /// Widens stored numbers, as many as `out` holds.
    #[inline(always)]
    pub fn read(self, bytes: &[u8], out: &mut [i32]) {
        if self.is_byte() {
            super::simd::map_inline(bytes, out, |x| self.load(x));
        } else {
            super::simd::map_inline(view::<i16>(bytes), out, i32::from);
        }
    }

    #[inline(always)]
    pub fn write(self, stored: &[i32], out: &mut [u8]) {
        if self.is_byte() {
            super::simd::map_inline(stored, out, |x| x as u8);
        } else {
            super::simd::map_inline(stored, view_mut(out), |x| x as i16);
        }
    }
}
