//! Vector instructions, chosen at run time. Every choice gives the same bits.
#![allow(unsafe_code)]

use bytemuck::{Pod, cast};

/// The 32-bit lanes in a vector.
pub const LANES: usize = 8;

/// Passes each operation on two vectors of int32 to `$each`: its name, its meaning for one lane, and its AVX2 form.
macro_rules! integer_operations {
    ($each:ident) => {
        $each!(add, i32::wrapping_add, _mm256_add_epi32);
        $each!(sub, i32::wrapping_sub, _mm256_sub_epi32);
        $each!(mul, i32::wrapping_mul, _mm256_mullo_epi32);
        $each!(and, std::ops::BitAnd::bitand, _mm256_and_si256);
        $each!(min, i32::min, _mm256_min_epi32);
        $each!(max, i32::max, _mm256_max_epi32);
        $each!(shift_left, |a: i32, bits| a.wrapping_shl(bits as u32), _mm256_sllv_epi32);
        $each!(shift_right, |a: i32, bits| a.wrapping_shr(bits as u32), _mm256_srav_epi32);
        $each!(high_product, super::quantized::high_product, high_product);
        $each!(pair_products, pair_products, _mm256_madd_epi16);
    };
}

/// The sum of the products of the two int16 in `a` and `b`.
#[inline(always)]
fn pair_products(a: i32, b: i32) -> i32 {
    (i32::from(a as i16) * i32::from(b as i16)).wrapping_add((a >> 16) * (b >> 16))
}

macro_rules! lane_by_lane {
    ($name:ident, $lane:expr, $avx2:ident) => {
        #[inline(always)]
        fn $name(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
            let [a, b]: [[i32; LANES]; 2] = [cast(a), cast(b)];
            cast::<[i32; LANES], _>(std::array::from_fn(|i| $lane(a[i], b[i])))
        }
    };
}

/// The operations that compilers do not reliably find by themselves. A value proves that the CPU has them.
/// Shifts are by under 32 bits.
pub trait Isa: Copy {
    type Vector: Pod;

    #[inline(always)]
    fn splat(self, bits: i32) -> Self::Vector {
        cast([bits; LANES])
    }

    /// `sum + a × b` on floats, rounded once.
    #[inline(always)]
    fn add_product(self, sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        let [sum, a, b]: [[f32; LANES]; 3] = cast([sum, a, b]);
        cast::<[f32; LANES], _>(std::array::from_fn(|i| a[i].mul_add(b[i], sum[i])))
    }

    integer_operations!(lane_by_lane);
}

/// Plain loops, which become the baseline vector instructions of the architecture, such as Neon.
#[derive(Clone, Copy)]
pub struct Portable;

impl Isa for Portable {
    type Vector = [i32; LANES];
}

#[cfg(target_arch = "x86_64")]
pub use x86::Avx2;

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Isa, cast};

    #[derive(Clone, Copy)]
    pub struct Avx2(());

    impl Avx2 {
        #[inline(always)]
        pub fn detect() -> Option<Avx2> {
            let found = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
            (found && !super::portable_is_forced()).then_some(Avx2(()))
        }

        /// Compiles `work`, which must be inlined, with these instructions.
        #[inline(always)]
        pub fn run<R>(self, work: impl FnOnce() -> R) -> R {
            #[target_feature(enable = "avx2,fma")]
            fn enabled<R>(work: impl FnOnce() -> R) -> R {
                work()
            }
            // SAFETY: `self` proves that the CPU has the features.
            unsafe { enabled(work) }
        }
    }

    macro_rules! intrinsic {
        ($name:ident, $lane:expr, $avx2:ident) => {
            #[inline(always)]
            fn $name(self, a: __m256i, b: __m256i) -> __m256i {
                // SAFETY: `self` proves that the CPU has the instructions.
                unsafe { $avx2(a, b) }
            }
        };
    }

    impl Isa for Avx2 {
        type Vector = __m256i;

        #[inline(always)]
        fn splat(self, bits: i32) -> __m256i {
            // SAFETY: `self` proves that the CPU has the instruction.
            unsafe { _mm256_set1_epi32(bits) }
        }

        #[inline(always)]
        fn add_product(self, sum: __m256i, a: __m256i, b: __m256i) -> __m256i {
            // SAFETY: `self` proves that the CPU has the instruction.
            cast(unsafe { _mm256_fmadd_ps(cast(a), cast(b), cast(sum)) })
        }

        integer_operations!(intrinsic);
    }

    /// Even and odd lanes take a 64-bit multiplication each.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn high_product(a: __m256i, b: __m256i) -> __m256i {
        let half = _mm256_set1_epi64x(1 << 30);
        let even = _mm256_add_epi64(_mm256_mul_epi32(a, b), half);
        let odd = _mm256_add_epi64(_mm256_mul_epi32(_mm256_srli_epi64(a, 32), _mm256_srli_epi64(b, 32)), half);
        _mm256_blend_epi32(_mm256_srli_epi64(even, 31), _mm256_add_epi64(odd, odd), 0b1010_1010)
    }
}

#[cfg(test)]
thread_local!(pub static FORCE_PORTABLE: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn portable_is_forced() -> bool {
    #[cfg(test)]
    return FORCE_PORTABLE.get();
    #[cfg(not(test))]
    false
}

/// Evaluates the body with the widest instructions that the CPU has, optionally naming their [`Isa`].
/// What the body calls gets them only if it is inlined.
macro_rules! vectorized {
    ($isa:ident => $body:expr) => {
        'done: {
            #[cfg(target_arch = "x86_64")]
            if let Some($isa) = $crate::kernels::simd::Avx2::detect() {
                break 'done $isa.run(
                    #[inline(always)]
                    || $body,
                );
            }
            let $isa = $crate::kernels::simd::Portable;
            $body
        }
    };
    ($body:expr) => {
        vectorized!(_isa => $body)
    };
}
pub(super) use vectorized;

/// `out[i] = f(x[i])`, with vector instructions.
#[inline(always)]
pub fn map<T: Copy, U>(x: &[T], out: &mut [U], f: impl Fn(T) -> U + Copy) {
    vectorized!(map_inline(x, out, f));
}

#[inline(always)]
pub fn map_inline<T: Copy, U>(x: &[T], out: &mut [U], f: impl Fn(T) -> U) {
    for (out, &x) in out.iter_mut().zip(x) {
        *out = f(x);
    }
}

#[inline(always)]
pub fn zip_inline<A: Copy, B: Copy, U>(a: &[A], b: &[B], out: &mut [U], f: impl Fn(A, B) -> U) {
    for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
        *out = f(a, b);
    }
}

/// Folds the values in [`LANES`] independent chains, and then those.
#[inline(always)]
pub fn fold_lanes<T: Copy>(values: &[T], identity: T, f: impl Fn(T, T) -> T) -> T {
    let (chunks, rest) = values.as_chunks::<LANES>();
    let mut lanes = [identity; LANES];
    for chunk in chunks {
        for i in 0..LANES {
            lanes[i] = f(lanes[i], chunk[i]);
        }
    }
    let mut total = identity;
    for &value in if chunks.is_empty() { &[][..] } else { &lanes }.iter().chain(rest) {
        total = f(total, value);
    }
    total
}
