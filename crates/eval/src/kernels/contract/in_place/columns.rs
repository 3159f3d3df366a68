//! Where the weights of each column lie together, they are the scalars, and the rows are packed as the vectors.

use super::tile::{Factors, HEIGHT, Tile};
use super::{Factor, Input, Layout, READ_COST, Word};
use crate::buffer::{Scratch, view_mut};
use crate::error::Result;
use crate::kernels::movement::transpose_words;
use crate::kernels::parallel::{ELEMENT_COST, split};

impl Input<'_> {
    pub(super) fn by_columns<T: Factor>(&self, weights: &[Word], out: &mut [Word]) -> Result<()> {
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
}
