//! Contractions of a few rows with large weights that come anew in each run. Packing those would take longer than
//! multiplying, so they are read where they lie. Each sum has its terms in the usual order, and so the same bits.

mod bands;
mod columns;
mod tile;

pub use self::bands::Bytes;
use self::bands::Matrix;
use super::layout::Layout;
use super::tiles::Factor;
use crate::buffer::{Scratch, view_mut};
use crate::error::Result;
use crate::kernels::simd::{LANES, WIDE_LANES, has_wide_vectors, vectorized};

/// At any address.
type Word = [u8; 4];

/// Smaller weights are packed within the cache.
const MIN_WEIGHTS: usize = 1 << 14;
/// With more, packing is a small share of the work. Rows count once for each pass over a filter with its taps last.
const MAX_ROWS: usize = 384;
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

/// Fills `out` with the sums, for factors of a word each.
pub fn multiply<T: Factor>(layout: &Layout, x: &[T], weights: &[u8], out: &mut [u8]) -> Result<()> {
    with_input(layout, x, |input| match layout.depth_stride {
        1 => input.by_columns::<T>(weights.as_chunks().0, view_mut(out)),
        _ => input.by_bands::<T>(Matrix::Words(weights.as_chunks().0), view_mut(out)),
    })
}

pub fn multiply_bytes(layout: &Layout, x: &[i16], weights: Bytes<'_>, out: &mut [u8]) -> Result<()> {
    with_input(layout, x, |input| input.by_bands::<i16>(Matrix::Bytes(weights), view_mut(out)))
}

/// All of the staged input.
struct Input<'a> {
    layout: &'a Layout,
    lanes: usize,
    staged: &'a [Word],
}

fn with_input<T: Factor>(layout: &Layout, x: &[T], work: impl FnOnce(Input<'_>) -> Result<()>) -> Result<()> {
    let lanes = if has_wide_vectors() { WIDE_LANES } else { LANES };
    if layout.staging.is_identity() {
        return work(Input { layout, lanes, staged: bytemuck::cast_slice::<T, u8>(x).as_chunks().0 });
    }
    let mut staged = Scratch::of::<T>(layout.staging.len)?;
    vectorized!(layout.staging.run(x, 0, view_mut(&mut staged), T::zeroed(), |x| x));
    work(Input { layout, lanes, staged: staged.as_chunks().0 })
}
