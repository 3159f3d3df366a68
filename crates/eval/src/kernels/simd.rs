//! Vector instructions, chosen at run time. Every choice gives the same bits.
#![allow(unsafe_code)]

use bytemuck::{Pod, cast};

/// The 32-bit lanes in a [`Vector`].
pub const LANES: usize = 8;

/// The operations that compilers do not reliably find by themselves. A value proves that the CPU has them.
pub trait Isa: Copy {
    type Vector: Pod;

    fn splat(self, bits: u32) -> Self::Vector;

    /// `sum + a × b` on floats, rounded once.
    fn add_product(self, sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// Adds to each int32 the products of the two int16 in that lane of `a` and `b`.
    fn add_pair_products(self, sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector;
}

/// Plain loops, which become the baseline vector instructions of the architecture, such as Neon.
#[derive(Clone, Copy)]
pub struct Portable;

impl Isa for Portable {
    type Vector = [u32; LANES];

    #[inline(always)]
    fn splat(self, bits: u32) -> Self::Vector {
        [bits; LANES]
    }

    #[inline(always)]
    fn add_product(self, sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        let [sum, a, b]: [[f32; LANES]; 3] = cast([sum, a, b]);
        std::array::from_fn(|i| a[i].mul_add(b[i], sum[i]).to_bits())
    }

    #[inline(always)]
    fn add_pair_products(self, sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        let [a, b]: [[[i16; 2]; LANES]; 2] = cast([a, b]);
        let product = |i: usize, half: usize| (i32::from(a[i][half]) * i32::from(b[i][half])) as u32;
        std::array::from_fn(|i| sum[i].wrapping_add(product(i, 0)).wrapping_add(product(i, 1)))
    }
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

    impl Isa for Avx2 {
        type Vector = __m256;

        #[inline(always)]
        fn splat(self, bits: u32) -> __m256 {
            // SAFETY: `self` proves that the CPU has the instruction.
            unsafe { _mm256_set1_ps(f32::from_bits(bits)) }
        }

        #[inline(always)]
        fn add_product(self, sum: __m256, a: __m256, b: __m256) -> __m256 {
            // SAFETY: `self` proves that the CPU has the instruction.
            unsafe { _mm256_fmadd_ps(a, b, sum) }
        }

        #[inline(always)]
        fn add_pair_products(self, sum: __m256, a: __m256, b: __m256) -> __m256 {
            // SAFETY: `self` proves that the CPU has the instructions.
            cast(unsafe { _mm256_add_epi32(cast(sum), _mm256_madd_epi16(cast(a), cast(b))) })
        }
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
