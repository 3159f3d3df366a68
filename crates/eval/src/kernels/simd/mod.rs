//! Vector instructions, chosen at run time. Every choice gives the same bits.
#![allow(unsafe_code)]

use bytemuck::{Pod, cast, cast_slice, cast_slice_mut};

use super::math::{from_float16, to_float16};

/// The 32-bit lanes in a vector.
pub const LANES: usize = 8;
/// Those of the wide vectors that some CPUs have.
pub const WIDE_LANES: usize = 16;

/// Passes each operation on two vectors of int32 to `$each`: its name, its meaning for one lane, and its forms in AVX2
/// and in NEON.
macro_rules! integer_operations {
    ($each:ident) => {
        $each!(add, i32::wrapping_add, _mm256_add_epi32, vaddq_s32);
        $each!(sub, i32::wrapping_sub, _mm256_sub_epi32, vsubq_s32);
        $each!(mul, i32::wrapping_mul, _mm256_mullo_epi32, vmulq_s32);
        $each!(and, std::ops::BitAnd::bitand, _mm256_and_si256, vandq_s32);
        $each!(min, i32::min, _mm256_min_epi32, vminq_s32);
        $each!(max, i32::max, _mm256_max_epi32, vmaxq_s32);
        $each!(shift_left, |a: i32, bits| a.wrapping_shl(bits as u32), _mm256_sllv_epi32, vshlq_s32);
        $each!(shift_right, |a: i32, bits| a.wrapping_shr(bits as u32), _mm256_srav_epi32, shift_right);
        $each!(high_product, super::quantized::high_product, high_product, high_product);
    };
}

/// Methods of an instruction set that give a vector.
#[allow(unused_macros, reason = "some targets have only the portable code")]
macro_rules! intrinsics {
    ($(fn $name:ident($($argument:ident: $ty:ty),+) { $body:expr })+) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $ty),+) -> Self::Vector {
            // SAFETY: `self` proves that the CPU has the instructions.
            unsafe { $body }
        }
    )+};
}

#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
pub mod neon;
#[cfg(target_arch = "x86_64")]
pub mod x86;

macro_rules! lane_by_lane {
    ($name:ident, $lane:expr, $avx2:ident, $neon:ident) => {
        #[inline(always)]
        fn $name(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
            let [a, b]: [[i32; LANES]; 2] = [cast(a), cast(b)];
            cast::<[i32; LANES], _>(std::array::from_fn(|i| $lane(a[i], b[i])))
        }
    };
}

/// What sums of products take, on vectors of any width. A value proves that the CPU has the instructions.
pub trait Products: Copy {
    type Vector: Pod;

    const LANES: usize = size_of::<Self::Vector>() / size_of::<i32>();

    #[inline(always)]
    fn splat(self, bits: i32) -> Self::Vector {
        let mut vector = [bytemuck::Zeroable::zeroed()];
        cast_slice_mut(&mut vector).fill(bits);
        vector[0]
    }

    /// Asks for the cache line, which need not be readable.
    #[inline(always)]
    fn prefetch(self, _address: *const u8) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: it reads nothing, and every such CPU has the instruction.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
        }
    }

    /// `sum + a × b` on floats, rounded once.
    #[inline(always)]
    fn add_float_product(self, sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        each_lane(sum, a, b, |sum, a: f32, b| a.mul_add(b, sum))
    }

    #[inline(always)]
    fn add_int_product(self, sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        each_lane(sum, a, b, |sum, a: i32, b| a.wrapping_mul(b).wrapping_add(sum))
    }

    /// Adds the products of the two int16 in each lane of `a` and `b`.
    #[inline(always)]
    fn add_pair_products(self, sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        each_lane(sum, a, b, |sum: i32, a, b| {
            sum.wrapping_add(i32::from(a as i16) * i32::from(b as i16)).wrapping_add((a >> 16) * (b >> 16))
        })
    }
}

#[inline(always)]
fn each_lane<V: Pod, T: Pod>(sum: V, a: V, b: V, f: impl Fn(T, T, T) -> T) -> V {
    let (mut sum, a, b) = ([sum], [a], [b]);
    for ((sum, &a), &b) in cast_slice_mut(&mut sum).iter_mut().zip(cast_slice(&a)).zip(cast_slice(&b)) {
        *sum = f(*sum, a, b);
    }
    sum[0]
}

/// The other operations that compilers do not reliably find by themselves, on vectors of [`LANES`] lanes.
/// Shifts are by under 32 bits.
pub trait Isa: Products {
    integer_operations!(lane_by_lane);

    #[inline(always)]
    fn transpose(self, rows: [Self::Vector; LANES]) -> [Self::Vector; LANES] {
        let rows: [[i32; LANES]; LANES] = cast(rows);
        std::array::from_fn(|column| cast(rows.map(|row| row[column])))
    }

    #[inline(always)]
    fn narrow_floats(self, x: &[f32], out: &mut [u16]) {
        map_inline(x, out, to_float16);
    }

    #[inline(always)]
    fn widen_floats(self, x: &[u16], out: &mut [f32]) {
        map_inline(x, out, from_float16);
    }
}

/// Plain loops, which define what the instructions must give.
#[derive(Clone, Copy)]
pub struct Portable<const N: usize>;

impl<const N: usize> Products for Portable<N>
where
    [i32; N]: Pod,
{
    type Vector = [i32; N];
}

impl Isa for Portable<LANES> {}

/// Which of the CPU's instructions are used. Only tests choose others than the best.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(test), allow(dead_code))]
pub enum Choice {
    Best,
    /// No wide vectors.
    Narrow,
    Portable,
    /// The kernels for wide vectors, in plain loops.
    PortableWide,
}

#[cfg(test)]
thread_local!(pub static CHOICE: std::cell::Cell<Choice> = const { std::cell::Cell::new(Choice::Best) });

#[inline(always)]
fn choice() -> Choice {
    #[cfg(test)]
    return CHOICE.get();
    #[cfg(not(test))]
    Choice::Best
}

pub fn has_wide_vectors() -> bool {
    #[cfg(target_arch = "x86_64")]
    if x86::Avx512::detect().is_some() {
        return true;
    }
    choice() == Choice::PortableWide
}

/// Evaluates the body with the best instructions for [`LANES`] lanes, optionally naming their [`Isa`].
/// What the body calls gets them only if it is inlined.
macro_rules! vectorized {
    ($isa:ident => $body:expr) => {
        match () {
            #[cfg(target_arch = "x86_64")]
            () if let Some($isa) = $crate::kernels::simd::x86::Avx2::detect() => $isa.run(
                #[inline(always)]
                || $body,
            ),
            #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
            () if let Some($isa) = $crate::kernels::simd::neon::Neon::detect() => $body,
            () => {
                let $isa = $crate::kernels::simd::Portable::<{ $crate::kernels::simd::LANES }>;
                $body
            }
        }
    };
    ($body:expr) => {
        vectorized!(_isa => $body)
    };
}
pub(crate) use vectorized;

/// Evaluates the body with wide vectors, optionally naming their [`Products`], or else `$otherwise`.
macro_rules! widely {
    ($isa:ident => $body:expr, $otherwise:expr) => {
        match () {
            #[cfg(target_arch = "x86_64")]
            () if let Some($isa) = $crate::kernels::simd::x86::Avx512::detect() => $isa.run(
                #[inline(always)]
                || $body,
            ),
            () => $otherwise,
        }
    };
    ($body:expr) => {
        widely!(_isa => $body, vectorized!($body))
    };
}
pub(super) use widely;

/// `x as i32`, in a form that compilers vectorize.
#[inline(always)]
pub fn truncate(x: f32) -> i32 {
    const LIMIT: f32 = 2_147_483_648.0;
    let inside = if x.abs() < LIMIT { x } else { 0.0 };
    match x {
        LIMIT.. => i32::MAX,
        _ if x <= -LIMIT => i32::MIN,
        // SAFETY: the number is finite, and its integer part fits.
        _ => unsafe { inside.to_int_unchecked() },
    }
}

/// `out[i] = f(x[i])`, with vector instructions.
#[inline(always)]
pub fn map<T: Copy, U>(x: &[T], out: &mut [U], f: impl Fn(T) -> U + Copy) {
    widely!(map_inline(x, out, f));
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

/// `totals[i] = f(totals[i], x[i])`.
#[inline(always)]
pub fn update_inline<T: Copy>(totals: &mut [T], x: &[T], f: impl Fn(T, T) -> T) {
    for (total, &x) in totals.iter_mut().zip(x) {
        *total = f(*total, x);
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
