//! AVX2 with FMA and F16C, and AVX-512 with VNNI.

use std::arch::x86_64::*;

use bytemuck::{Pod, Zeroable, cast};

use super::{Choice, Isa, LANES, Portable, Products, choice};

#[derive(Clone, Copy)]
pub struct Avx2(());

/// The CPUs that have AVX-512 without VNNI slow their clocks for it, and are left with AVX2.
#[derive(Clone, Copy)]
pub struct Avx512(());

/// `$isa` is there if the CPU has the features, and the choice is one of these.
macro_rules! instruction_set {
    ($isa:ident, $choices:pat, $($feature:tt),+) => {
        impl $isa {
            #[inline(always)]
            pub fn detect() -> Option<$isa> {
                ($(is_x86_feature_detected!($feature))&&+ && matches!(choice(), $choices)).then_some($isa(()))
            }

            /// Compiles `work`, which must be inlined, with these instructions.
            #[inline(always)]
            pub fn run<R>(self, work: impl FnOnce() -> R) -> R {
                $(#[target_feature(enable = $feature)])+
                fn enabled<R>(work: impl FnOnce() -> R) -> R {
                    work()
                }
                // SAFETY: `self` proves that the CPU has the features.
                unsafe { enabled(work) }
            }
        }
    };
}

instruction_set!(Avx2, Choice::Best | Choice::Narrow, "avx2", "fma", "f16c");
instruction_set!(Avx512, Choice::Best, "avx512vnni", "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx2", "fma");

impl Products for Avx2 {
    type Vector = __m256i;

    intrinsics! {
        fn splat(bits: i32) { _mm256_set1_epi32(bits) }
        fn add_float_product(sum: __m256i, a: __m256i, b: __m256i) { cast(_mm256_fmadd_ps(cast(a), cast(b), cast(sum))) }
        fn add_int_product(sum: __m256i, a: __m256i, b: __m256i) { _mm256_add_epi32(sum, _mm256_mullo_epi32(a, b)) }
        fn add_pair_products(sum: __m256i, a: __m256i, b: __m256i) { _mm256_add_epi32(sum, _mm256_madd_epi16(a, b)) }
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Wide(__m512i);

// SAFETY: it is 64 bytes of integers, without padding.
unsafe impl Zeroable for Wide {}
// SAFETY: as above.
unsafe impl Pod for Wide {}

impl Products for Avx512 {
    type Vector = Wide;

    intrinsics! {
        fn splat(bits: i32) { Wide(_mm512_set1_epi32(bits)) }
        fn add_float_product(sum: Wide, a: Wide, b: Wide) { Wide(add_float_product(sum.0, a.0, b.0)) }
        fn add_int_product(sum: Wide, a: Wide, b: Wide) { Wide(_mm512_add_epi32(sum.0, _mm512_mullo_epi32(a.0, b.0))) }
        fn add_pair_products(sum: Wide, a: Wide, b: Wide) { Wide(_mm512_dpwssd_epi32(sum.0, a.0, b.0)) }
    }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn add_float_product(sum: __m512i, a: __m512i, b: __m512i) -> __m512i {
    _mm512_castps_si512(_mm512_fmadd_ps(_mm512_castsi512_ps(a), _mm512_castsi512_ps(b), _mm512_castsi512_ps(sum)))
}

macro_rules! on_avx2 {
    ($name:ident, $lane:expr, $avx2:ident, $neon:ident) => {
        intrinsics! { fn $name(a: __m256i, b: __m256i) { $avx2(a, b) } }
    };
}

impl Isa for Avx2 {
    integer_operations!(on_avx2);

    #[inline(always)]
    fn transpose(self, rows: [__m256i; LANES]) -> [__m256i; LANES] {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe {
            let ([a, b, c, d], [e, f, g, h]) = (transpose_halves(&rows[..4]), transpose_halves(&rows[4..]));
            [
                _mm256_permute2x128_si256(a, e, 0x20),
                _mm256_permute2x128_si256(b, f, 0x20),
                _mm256_permute2x128_si256(c, g, 0x20),
                _mm256_permute2x128_si256(d, h, 0x20),
                _mm256_permute2x128_si256(a, e, 0x31),
                _mm256_permute2x128_si256(b, f, 0x31),
                _mm256_permute2x128_si256(c, g, 0x31),
                _mm256_permute2x128_si256(d, h, 0x31),
            ]
        }
    }

    #[inline(always)]
    fn narrow_floats(self, x: &[f32], out: &mut [u16]) {
        let ((vectors, rest), (out, out_rest)) = (x.as_chunks::<LANES>(), out.as_chunks_mut::<LANES>());
        for (&x, out) in vectors.iter().zip(out) {
            // SAFETY: `self` proves that the CPU has the instruction.
            *out = cast(unsafe { _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(x)) });
        }
        Portable.narrow_floats(rest, out_rest);
    }

    #[inline(always)]
    fn widen_floats(self, x: &[u16], out: &mut [f32]) {
        let ((vectors, rest), (out, out_rest)) = (x.as_chunks::<LANES>(), out.as_chunks_mut::<LANES>());
        for (&x, out) in vectors.iter().zip(out) {
            // SAFETY: as above.
            *out = cast(unsafe { _mm256_cvtph_ps(cast(x)) });
        }
        Portable.widen_floats(rest, out_rest);
    }
}

/// Transposes the two squares that four rows hold side by side.
#[inline]
#[target_feature(enable = "avx2")]
fn transpose_halves(rows: &[__m256i]) -> [__m256i; 4] {
    let (a, b) = (_mm256_unpacklo_epi32(rows[0], rows[1]), _mm256_unpacklo_epi32(rows[2], rows[3]));
    let (c, d) = (_mm256_unpackhi_epi32(rows[0], rows[1]), _mm256_unpackhi_epi32(rows[2], rows[3]));
    [_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b), _mm256_unpacklo_epi64(c, d), _mm256_unpackhi_epi64(c, d)]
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
