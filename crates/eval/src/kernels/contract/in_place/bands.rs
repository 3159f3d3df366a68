//! Where the columns of a matrix lie side by side, they are the vectors. Each thread takes strips of columns, and
//! reads them a band of rows at a time.

use std::ops::Range;

use super::tile::{Factors, HEIGHT, Tile};
use super::{Factor, Input, READ_COST, Word};
use crate::buffer::{Scratch, view_mut};
use crate::error::Result;
use crate::kernels::contract::integer::Centring;
use crate::kernels::contract::tiles::copy_inline;
use crate::kernels::parallel::split;
use crate::kernels::simd::{LANES, vectorized};

/// How many steps are added to the sums before those go back to memory.
const BAND: usize = 128;
/// For so few rows a band is not worth copying, and half as high.
const FEW_ROWS: usize = 2 * HEIGHT;
/// The sums of a strip stay in the second-level cache.
const STRIP_SUMS: usize = 1 << 16;

/// Each step of a sum takes one row of words, or two of bytes.
#[derive(Clone, Copy)]
pub(super) enum Matrix<'a> {
    Words(&'a [Word]),
    Bytes(Bytes<'a>),
}

#[derive(Clone, Copy)]
pub struct Bytes<'a> {
    pub stored: &'a [u8],
    /// For each column.
    pub zero_points: &'a [i16],
    pub centring: Centring,
}

/// Some steps of a pair of vectors.
struct Band {
    steps: Range<usize>,
    column: usize,
}

impl Input<'_> {
    /// The sums are kept as `[pair of vectors, row, lane]`.
    pub(super) fn by_bands<T: Factor>(&self, matrix: Matrix<'_>, out: &mut [Word]) -> Result<()> {
        let (columns, depth, width) = (self.layout.columns, self.layout.depth() / T::PER_WORD, 2 * self.lanes);
        let (pairs, height) = (columns.div_ceil(width), self.layout.origins.len().next_multiple_of(HEIGHT));
        // The last pair overlaps the one before it.
        let column = |pair: usize| (pair * width).min(columns - width);
        let strips = (columns * height).div_ceil(STRIP_SUMS).next_multiple_of(rayon::current_num_threads());
        let (strip, size, band) = (pairs.div_ceil(strips), height * width, BAND >> usize::from(height <= FEW_ROWS));
        let (mut sums, cost) = (Scratch::of::<Word>(pairs * size)?, strip * width * depth * (height + READ_COST));
        split(&mut sums, strip * size * size_of::<Word>(), cost, &|first, sums| {
            let mut spare = Scratch::of::<Word>(band * width)?;
            sums.fill(0);
            for (first, sums) in (first * strip..).step_by(strip).zip(view_mut(sums).chunks_mut(strip * size)) {
                for start in (0..depth).step_by(band) {
                    for (pair, sums) in (first..).zip(sums.chunks_exact_mut(size)) {
                        let band = Band { steps: start..depth.min(start + band), column: column(pair) };
                        self.add_band::<T>(matrix, &band, view_mut(&mut spare), sums);
                    }
                }
            }
            Ok(())
        })?;
        vectorized!(for (row, out) in out.chunks_exact_mut(columns).enumerate() {
            for (pair, sums) in sums.as_chunks().0.chunks_exact(size).enumerate() {
                copy_inline(&sums[row * width..][..width], &mut out[column(pair)..]);
            }
        });
        Ok(())
    }

    fn add_band<T: Factor>(&self, matrix: Matrix<'_>, band: &Band, spare: &mut [Word], sums: &mut [Word]) {
        let (origins, width) = (&self.layout.origins, 2 * self.lanes);
        let (vectors, (lines, stride)) = (self.vectors(matrix, band, spare), self.lines_after(matrix, band));
        for (index, sums) in sums.chunks_exact_mut(HEIGHT * width).enumerate() {
            let origin = |r: usize| origins[(index * HEIGHT + r).min(origins.len() - 1)] / T::PER_WORD;
            let starts = std::array::from_fn(|r| origin(r) + band.steps.start);
            let tile = Tile {
                steps: band.steps.len(),
                scalars: Factors { words: self.staged, starts, step: 1 },
                vectors,
                is_pair: true,
                upcoming: lines.get(index).map_or((lines[0], 0), |&line| (line, stride)),
            };
            tile.add_to::<T>(self.lanes, sums, width);
        }
    }

    /// Those of the band, where they lie or else in `spare`.
    fn vectors<'v>(&self, matrix: Matrix<'v>, Band { steps, column }: &Band, spare: &'v mut [Word]) -> Factors<'v, 2> {
        let (columns, lanes, width) = (self.layout.columns, self.lanes, 2 * self.lanes);
        let start = steps.start * columns + column;
        match matrix {
            Matrix::Words(words) if self.layout.origins.len() <= FEW_ROWS => {
                return Factors { words, starts: [start, start + lanes], step: columns };
            }
            // Rows that lie far apart would drive each other out of the cache before the next tile reads them.
            Matrix::Words(words) => {
                let rows = words[start..].chunks(columns).take(steps.len());
                vectorized!(for (row, copy) in rows.zip(spare.chunks_exact_mut(width)) {
                    copy_inline(&row[..width], copy);
                });
            }
            Matrix::Bytes(Bytes { stored, zero_points, centring }) => {
                // Compilers vectorize this only in pieces of a fixed length.
                let piece = |row: usize| stored[row * columns + column..][..width].as_chunks::<{ 2 * LANES }>().0;
                let zero_points = zero_points[*column..][..width].as_chunks::<{ 2 * LANES }>().0;
                let pairs = view_mut::<[[i16; 2]; 2 * LANES]>(spare.as_flattened_mut());
                vectorized!(for (step, pairs) in steps.clone().zip(pairs.chunks_exact_mut(zero_points.len())) {
                    let rows = piece(2 * step).iter().zip(piece(2 * step + 1));
                    for (((&even, &odd), &zero), out) in rows.zip(zero_points).zip(pairs) {
                        let mut pairs = [[0; 2]; 2 * LANES];
                        for i in 0..2 * LANES {
                            pairs[i] = [centring.steps(even[i], zero[i]), centring.steps(odd[i], zero[i])];
                        }
                        *out = pairs;
                    }
                });
            }
        }
        Factors { words: spare, starts: [0, lanes], step: width }
    }

    /// An address in each cache line that the next band's first step may touch, and the bytes from step to step.
    fn lines_after(&self, matrix: Matrix<'_>, Band { steps, column }: &Band) -> ([*const u8; 4], usize) {
        let (columns, vector) = (self.layout.columns, self.lanes * size_of::<Word>());
        // A step has two pieces of `len` bytes.
        let (first, stride, second, len) = match matrix {
            Matrix::Words(words) => (words[*column..].as_ptr().cast(), columns * size_of::<Word>(), vector, vector),
            Matrix::Bytes(bytes) => (bytes.stored[*column..].as_ptr(), 2 * columns, columns, 2 * self.lanes),
        };
        ([0, second + len - 1, second, len - 1].map(|offset| first.wrapping_add(steps.end * stride + offset)), stride)
    }
}
