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

use super::{Kernel, kernel};
use crate::buffer::{view, view_mut};
use crate::error::Result;

/// The runtime rounds whole groups of elements with vector instructions, and the last few in another way.
/// There are one or two operands, of `count` elements like the result.
fn with_tail(count: usize, group: usize, body: Kernel, tail: Kernel) -> Result<Kernel> {
    kernel(move |inputs, out| {
        let cut = |bytes: &[u8]| bytes.len() / count * (count - count % group);
        let [a, b] = [inputs[0], inputs[inputs.len() - 1]].map(|bytes| bytes.split_at(cut(bytes)));
        let (first, last) = out.split_at_mut(cut(out));
        body(&[a.0, b.0], first)?;
        tail(&[a.1, b.1], last)
    })
}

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
