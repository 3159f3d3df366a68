//! The inner loop, on factors that lie any distance apart.
#![allow(unsafe_code)]

use super::{Factor, Word};
use crate::kernels::simd::{Products, WIDE_LANES, vectorized, widely};

/// How many scalars a tile multiplies at once. So many sums hide the latency of each addition.
pub const HEIGHT: usize = 8;

/// `N` sequences that advance together.
#[derive(Clone, Copy)]
pub struct Factors<'a, const N: usize> {
    pub words: &'a [Word],
    pub starts: [usize; N],
    pub step: usize,
}

impl<const N: usize> Factors<'_, N> {
    /// Where the first `M` start. Each has `steps` items of `len` words.
    #[inline(always)]
    fn pointers<const M: usize>(&self, steps: usize, len: usize) -> [*const Word; M] {
        std::array::from_fn(|i| self.words[self.starts[i]..][..(steps - 1) * self.step + len].as_ptr())
    }
}

/// The products of some scalars with one or two vectors.
pub struct Tile<'a> {
    pub steps: usize,
    pub scalars: Factors<'a, HEIGHT>,
    pub vectors: Factors<'a, 2>,
    pub is_pair: bool,
    /// Weights to ask into the cache for a later tile, and how many bytes they advance with each step.
    pub upcoming: (*const u8, usize),
}

impl Tile<'_> {
    /// The sums of neighbouring scalars lie `stride` apart.
    pub fn add_to<T: Factor>(&self, lanes: usize, sums: &mut [Word], stride: usize) {
        match (lanes == WIDE_LANES, self.is_pair) {
            (true, true) => widely!(isa => self.add::<T, _, 2>(isa, sums, stride), self.on_any_cpu::<T>(sums, stride)),
            (true, false) => widely!(isa => self.add::<T, _, 1>(isa, sums, stride), self.on_any_cpu::<T>(sums, stride)),
            // Two vectors of sums would not leave enough registers.
            (false, _) => vectorized!(isa => self.add_singly::<T, _>(isa, sums, stride)),
        }
    }

    #[cfg_attr(not(test), allow(unused_variables))]
    fn on_any_cpu<T: Factor>(&self, sums: &mut [Word], stride: usize) {
        #[cfg(test)]
        self.add_singly::<T, _>(crate::kernels::simd::Portable::<WIDE_LANES>, sums, stride);
        #[cfg(not(test))]
        unreachable!("the CPU has wide vectors")
    }

    #[inline(always)]
    fn add_singly<T: Factor, I: Products>(&self, isa: I, sums: &mut [Word], stride: usize) {
        for vector in 0..1 + usize::from(self.is_pair) {
            let vectors = Factors { starts: [self.vectors.starts[vector]; 2], ..self.vectors };
            Tile { vectors, ..*self }.add::<T, I, 1>(isa, &mut sums[vector * I::LANES..], stride);
        }
    }

    #[inline(always)]
    fn add<T: Factor, I: Products, const P: usize>(&self, isa: I, out: &mut [Word], stride: usize) {
        let scalars = self.scalars.pointers::<HEIGHT>(self.steps, 1);
        let vectors = self.vectors.pointers::<P>(self.steps, I::LANES);
        let out = out[..(HEIGHT - 1) * stride + P * I::LANES].as_mut_ptr();
        // SAFETY: `HEIGHT` rows of `P` vectors were sliced above.
        let mut sums: [[I::Vector; P]; HEIGHT] =
            std::array::from_fn(|r| unsafe { out.add(r * stride).cast::<[I::Vector; P]>().read_unaligned() });
        for step in 0..self.steps {
            isa.prefetch(self.upcoming.0.wrapping_add(step * self.upcoming.1));
            // SAFETY: `pointers` has sliced each sequence to its last item.
            let ys = vectors.map(|at| unsafe { at.add(step * self.vectors.step).cast::<I::Vector>().read_unaligned() });
            for (sums, at) in sums.iter_mut().zip(scalars) {
                // SAFETY: as above.
                let x = isa.splat(unsafe { at.add(step * self.scalars.step).cast::<i32>().read_unaligned() });
                for p in 0..P {
                    sums[p] = T::accumulate(isa, sums[p], x, ys[p]);
                }
            }
        }
        for (r, sums) in sums.into_iter().enumerate() {
            // SAFETY: these were read above.
            unsafe { out.add(r * stride).cast::<[I::Vector; P]>().write_unaligned(sums) };
        }
    }
}
