//! Contractions of a few rows with large weights that come anew in each run. Packing those would take longer than
//! multiplying, so they are read where they lie. Each sum has its terms in the usual order, and so the same bits.
#![allow(unsafe_code)]

use std::ops::Range;

use super::layout::Layout;
use super::tiles::{Factor, copy_inline};
use crate::buffer::{Scratch, view_mut};
use crate::error::Result;
use crate::kernels::movement::transpose_words;
use crate::kernels::parallel::{ELEMENT_COST, split};
use crate::kernels::simd::{LANES, Products, WIDE_LANES, has_wide_vectors, vectorized, widely};

type Word = [u8; 4];

/// Smaller weights are packed within the cache.
const MIN_WEIGHTS: usize = 1 << 14;
/// With more, packing is a small share of the work. Rows count once for each pass over a filter with its taps last.
const MAX_ROWS: usize = 384;
/// How many scalars a tile multiplies at once. So many sums hide the latency of each addition.
const HEIGHT: usize = 8;
/// How many rows of the weights are added to the sums before those go back to memory. Twice as many if they are copied.
const BAND: usize = 64;
/// The sums of a strip of columns stay in the second-level cache.
const STRIP_SUMS: usize = 1 << 16;
/// Reading a weight from memory takes as long as this many multiply-adds.
const READ_COST: usize = 16;

pub fn pays(layout: &Layout) -> bool {
    let (rows, columns) = (layout.origins.len(), layout.columns);
    layout.groups == 1
        && layout.matrices == [0]
        && columns * layout.depth() >= MIN_WEIGHTS
        && rows * layout.adjacent_taps <= MAX_ROWS
        && columns >= 2 * WIDE_LANES
        // Otherwise packing the rows would be no better.
        && (layout.depth_stride > 1 || columns >= 2 * rows)
}

/// Weights that are bytes are widened to pairs of int16, so they must have whole pairs of rows.
pub fn pays_for_bytes(layout: &Layout) -> bool {
    pays(layout) && layout.depth_stride > 1 && layout.depth().is_multiple_of(2)
}

/// Fills `out` with the sums. The weights need not be aligned.
pub fn multiply<T: Factor>(layout: &Layout, x: &[T], weights: &[u8], out: &mut [u8]) -> Result<()> {
    let mut staged = None;
    let (product, weights) = (Product::new(layout, x, &mut staged)?, weights.as_chunks().0);
    if layout.depth_stride == 1 {
        return product.by_columns::<T>(weights, view_mut(out));
    }
    let (columns, lanes) = (layout.columns, product.lanes);
    product.by_bands::<T>(weights.as_flattened(), view_mut(out), &|band, column, spare| {
        let start = band.start * columns + column;
        // Rows that lie far apart would drive each other out of the cache before the next tile reads them.
        if layout.origins.len() <= 2 * HEIGHT {
            return Some(Factors { words: weights, starts: [start, start + lanes], step: columns });
        }
        let rows = weights[start..].chunks(columns).take(band.len());
        vectorized!(for (row, copy) in rows.zip(spare.chunks_exact_mut(2 * lanes)) {
            copy_inline(&row[..2 * lanes], copy);
        });
        None
    })
}

/// The same for weights that are bytes. `centred` gives the steps of one from the zero point of its column.
pub fn multiply_bytes(
    layout: &Layout,
    x: &[i16],
    (weights, zero_points): (&[u8], &[i16]),
    centred: impl Fn(u8, i16) -> i16 + Sync,
    out: &mut [u8],
) -> Result<()> {
    let mut staged = None;
    let (product, columns) = (Product::new(layout, x, &mut staged)?, layout.columns);
    product.by_bands::<i16>(weights, view_mut(out), &|band, column, spare| {
        let (width, spare) = (2 * product.lanes, view_mut::<[[i16; 2]; 2 * LANES]>(spare.as_flattened_mut()));
        let piece = |row: usize| weights[row * columns + column..][..width].as_chunks::<{ 2 * LANES }>().0;
        let zero_points = zero_points[column..][..width].as_chunks::<{ 2 * LANES }>().0;
        vectorized!(for (pair, spare) in band.zip(spare.chunks_exact_mut(zero_points.len())) {
            for (((even, odd), zero), out) in
                piece(2 * pair).iter().zip(piece(2 * pair + 1)).zip(zero_points).zip(spare)
            {
                let (mut pairs, even, odd, zero) = ([[0; 2]; 2 * LANES], *even, *odd, *zero);
                for i in 0..2 * LANES {
                    pairs[i] = [centred(even[i], zero[i]), centred(odd[i], zero[i])];
                }
                *out = pairs;
            }
        });
        None
    })
}

/// Gives some steps of the pair of vectors that starts at a column, or else writes them to the spare room.
type Fetch<'f, 'w> = dyn Fn(Range<usize>, usize, &mut [Word]) -> Option<Factors<'w, 2>> + Sync + 'f;

struct Product<'a> {
    layout: &'a Layout,
    lanes: usize,
    staged: &'a [Word],
}

impl<'a> Product<'a> {
    /// `room` holds the staged input, unless that is `x` as it is.
    fn new<T: Factor>(layout: &'a Layout, mut x: &'a [T], room: &'a mut Option<Scratch>) -> Result<Product<'a>> {
        if !layout.staging.is_identity() {
            let staged = view_mut(room.insert(Scratch::of::<T>(layout.staging.len)?));
            vectorized!(layout.staging.run(x, 0, staged, T::zeroed(), |x| x));
            x = staged;
        }
        let lanes = if has_wide_vectors() { WIDE_LANES } else { LANES };
        Ok(Product { layout, lanes, staged: bytemuck::cast_slice::<T, u8>(x).as_chunks().0 })
    }

    /// Where the weights of a column lie together, they are the scalars, and the rows are packed as the vectors.
    fn by_columns<T: Factor>(&self, weights: &[Word], out: &mut [Word]) -> Result<()> {
        let Layout { columns, column_stride, adjacent_taps: taps, .. } = *self.layout;
        let (rows, depth, lanes) = (self.layout.origins.len(), self.layout.depth(), self.lanes);
        let (packed, width, channels) = (self.packed_rows()?, rows.next_multiple_of(lanes), depth / taps);
        let mut sums = Scratch::of::<Word>(columns.next_multiple_of(HEIGHT) * width)?;
        let (unit, cost) = (HEIGHT * width, HEIGHT * depth * (width + READ_COST));
        split(&mut sums, unit * size_of::<Word>(), cost, &|first, sums| {
            sums.fill(0);
            for (column, sums) in (first * HEIGHT..).step_by(HEIGHT).zip(view_mut(sums).chunks_exact_mut(unit)) {
                let starts: [usize; HEIGHT] = std::array::from_fn(|r| (column + r).min(columns - 1) * column_stride);
                let next = weights.as_ptr().wrapping_add((column + HEIGHT) * column_stride);
                for (row, tap) in (0..width).step_by(2 * lanes).flat_map(|row| (0..taps).map(move |tap| (row, tap))) {
                    let vectors = [row, row + lanes].map(|row| row * depth + tap * channels * lanes);
                    let tile = Tile {
                        steps: channels,
                        scalars: Factors { words: weights, starts: starts.map(|start| start + tap), step: taps },
                        vectors: Factors { words: packed.as_chunks().0, starts: vectors, step: lanes },
                        is_pair: row + lanes < width,
                        upcoming: (next.wrapping_add(tap * channels * HEIGHT).cast(), size_of::<[Word; HEIGHT]>()),
                    };
                    tile.add_to::<T>(lanes, &mut sums[row..], width);
                }
            }
            Ok(())
        })?;
        transpose_words([columns, rows], (sums.as_chunks().0, width), (out, columns));
        Ok(())
    }

    /// `[panel, depth, lane]`. The last row fills the spare lanes.
    fn packed_rows(&self) -> Result<Scratch> {
        let (Layout { origins, taps, run, .. }, depth, lanes) = (self.layout, self.layout.depth(), self.lanes);
        let (mut packed, size) = (Scratch::of::<Word>(origins.len().next_multiple_of(lanes) * depth)?, lanes * depth);
        split(&mut packed, size * size_of::<Word>(), size * ELEMENT_COST, &|first, packed| {
            let mut windows = Scratch::of::<Word>(size)?;
            for (origins, panel) in origins.chunks(lanes).skip(first).zip(view_mut(packed).chunks_exact_mut(size)) {
                let origins = (0..lanes).map(|lane| origins[lane.min(origins.len() - 1)]);
                let starts = origins.flat_map(|origin| taps.iter().map(move |tap| origin + tap));
                for (start, part) in starts.zip(view_mut(&mut windows).chunks_exact_mut(*run)) {
                    part.copy_from_slice(&self.staged[start..][..*run]);
                }
                transpose_words([lanes, depth], (windows.as_chunks().0, depth), (panel, lanes));
            }
            Ok(())
        })?;
        Ok(packed)
    }

    /// Where the columns of a matrix lie side by side, they are the vectors. Each thread reads strips of them, a band
    /// at a time, and keeps the sums as `[pair of vectors, row, lane]`.
    fn by_bands<T: Factor>(&self, stored: &[u8], out: &mut [Word], fetch: &Fetch<'_, '_>) -> Result<()> {
        let (columns, depth, width) = (self.layout.columns, self.layout.depth() / T::PER_WORD, 2 * self.lanes);
        let (pairs, height) = (columns.div_ceil(width), self.layout.origins.len().next_multiple_of(HEIGHT));
        // The last pair overlaps the one before it.
        let left = |pair: usize| (pair * width).min(columns - width);
        // In bytes as they are stored: a step, and the ends of the two pieces that make a pair of vectors.
        let (step, column_size) = (stored.len() / depth, stored.len() / self.layout.depth() / columns);
        let (half, len) =
            if T::PER_WORD == 1 { (self.lanes * column_size, self.lanes * column_size) } else { (step / 2, width) };
        let lines = [0, half + len - 1, half, len - 1];
        let strips = (columns * height).div_ceil(STRIP_SUMS).next_multiple_of(rayon::current_num_threads());
        let (strip, size) = (pairs.div_ceil(strips), height * width);
        let (mut sums, cost) = (Scratch::of::<Word>(pairs * size)?, strip * width * depth * (height + READ_COST));
        split(&mut sums, strip * size * size_of::<Word>(), cost, &|first, sums| {
            let (mut spare, band) =
                (Scratch::of::<Word>(2 * BAND * width)?, if height > 2 * HEIGHT { 2 * BAND } else { BAND });
            sums.fill(0);
            for (first, sums) in (first * strip..).step_by(strip).zip(view_mut(sums).chunks_mut(strip * size)) {
                for band in (0..depth).step_by(band).map(|start| start..depth.min(start + band)) {
                    for (pair, sums) in (first..).zip(sums.chunks_exact_mut(size)) {
                        let in_place = fetch(band.clone(), left(pair), view_mut(&mut spare));
                        let copy = Factors { words: spare.as_chunks().0, starts: [0, self.lanes], step: width };
                        let next = stored.as_ptr().wrapping_add(band.end * step + left(pair) * column_size);
                        let upcoming = lines.map(|offset| (next.wrapping_add(offset), step));
                        self.add_band::<T>(band.clone(), in_place.unwrap_or(copy), upcoming, sums);
                    }
                }
            }
            Ok(())
        })?;
        vectorized!(for (row, out) in out.chunks_exact_mut(columns).enumerate() {
            for (pair, sums) in sums.as_chunks().0.chunks_exact(size).enumerate() {
                copy_inline(&sums[row * width..][..width], &mut out[left(pair)..]);
            }
        });
        Ok(())
    }

    /// Adds a band's products to the sums of one pair of vectors. `upcoming` is where the next band has that pair.
    fn add_band<T: Factor>(
        &self,
        band: Range<usize>,
        vectors: Factors<'_, 2>,
        upcoming: [(*const u8, usize); 4],
        sums: &mut [Word],
    ) {
        let (origins, width) = (&self.layout.origins, 2 * self.lanes);
        for (index, sums) in sums.chunks_exact_mut(HEIGHT * width).enumerate() {
            let origin = |r: usize| origins[(index * HEIGHT + r).min(origins.len() - 1)] / T::PER_WORD;
            let tile = Tile {
                steps: band.len(),
                scalars: Factors {
                    words: self.staged,
                    starts: std::array::from_fn(|r| origin(r) + band.start),
                    step: 1,
                },
                vectors,
                is_pair: true,
                upcoming: upcoming.get(index).copied().unwrap_or((upcoming[0].0, 0)),
            };
            tile.add_to::<T>(self.lanes, sums, width);
        }
    }
}

/// `N` sequences that advance together.
#[derive(Clone, Copy)]
struct Factors<'a, const N: usize> {
    words: &'a [Word],
    starts: [usize; N],
    step: usize,
}

impl<const N: usize> Factors<'_, N> {
    /// Where the first `M` start. Each has `steps` items of `len` words.
    #[inline(always)]
    fn pointers<const M: usize>(&self, steps: usize, len: usize) -> [*const Word; M] {
        std::array::from_fn(|i| self.words[self.starts[i]..][..(steps - 1) * self.step + len].as_ptr())
    }
}

/// The products of some scalars with one or two vectors.
struct Tile<'a> {
    steps: usize,
    scalars: Factors<'a, HEIGHT>,
    vectors: Factors<'a, 2>,
    is_pair: bool,
    /// Weights that a later tile reads, and how many bytes they advance with each step. They are only asked into the cache.
    upcoming: (*const u8, usize),
}

impl Tile<'_> {
    /// The sums of neighbouring scalars lie `stride` apart.
    fn add_to<T: Factor>(&self, lanes: usize, sums: &mut [Word], stride: usize) {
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
