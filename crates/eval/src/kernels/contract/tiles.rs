//! The inner loops of matrix products and convolutions. Sums are 32-bit words: float32, or int32 from int32 or int16.
#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::Pod;

use super::layout::Layout;
use crate::buffer::{Buffer, Scratch, view, view_mut};
use crate::error::Result;
use crate::kernels::movement::transpose_words;
use crate::kernels::parallel::{ELEMENT_COST, split};
use crate::kernels::simd::{LANES, Products, WIDE_LANES, vectorized, widely, zip_inline};

const WORD: usize = size_of::<u32>();
/// Where a panel takes a little of each row of the weights, so many rows go to all panels before the next are read.
const ROW_BAND: usize = 16;

/// What staged inputs and packed weights consist of.
pub trait Factor: Pod + Send + Sync {
    const PER_WORD: usize = WORD / size_of::<Self>();

    fn from_int(value: i32) -> Self;

    fn accumulate<I: Products>(isa: I, sum: I::Vector, a: I::Vector, b: I::Vector) -> I::Vector;
}

macro_rules! factor {
    ($ty:ty, $accumulate:ident) => {
        impl Factor for $ty {
            #[inline(always)]
            fn from_int(value: i32) -> $ty {
                value as $ty
            }

            #[inline(always)]
            fn accumulate<I: Products>(isa: I, sum: I::Vector, a: I::Vector, b: I::Vector) -> I::Vector {
                isa.$accumulate(sum, a, b)
            }
        }
    };
}

factor!(f32, add_float_product);
factor!(i32, add_int_product);
factor!(i16, add_pair_products);

/// Weights are packed in panels of one vector of columns: `[matrix, group, panel, tap, word of the run, lane]`.
/// Depthwise weights form a single group.
#[derive(Clone, Copy)]
pub struct Panels {
    groups: usize,
    group_columns: usize,
    per_group: usize,
    run_words: usize,
    /// The bytes of one panel.
    size: usize,
}

impl Panels {
    pub fn new<T: Factor>(layout: &Layout) -> Panels {
        let (group_columns, run_words) = (layout.packed_columns(), layout.run.div_ceil(T::PER_WORD));
        let (groups, size) = (layout.columns / group_columns, layout.taps.len() * run_words * layout.lanes * WORD);
        Panels { groups, group_columns, per_group: group_columns.div_ceil(layout.lanes), run_words, size }
    }

    pub fn matrix_size(self) -> usize {
        self.groups * self.per_group * self.size
    }
}

/// Zeros fill the panels and the words that the weights do not.
pub fn pack<T: Factor>(layout: &Layout, weights: &[T]) -> Result<Buffer> {
    pack_as::<T, T>(layout, weights)
}

/// The same for factors of a word each, which need not be aligned.
pub fn pack_words<T: Factor>(layout: &Layout, weights: &[u8]) -> Result<Buffer> {
    pack_as::<T, [u8; WORD]>(layout, weights.as_chunks().0)
}

fn pack_as<T: Factor, S: Pod + Sync>(layout: &Layout, weights: &[S]) -> Result<Buffer> {
    assert_eq!(size_of::<S>(), size_of::<T>());
    let (panels, matrix) = (Panels::new::<T>(layout), layout.columns * layout.depth());
    let len = weights.len() / matrix * panels.matrix_size();
    let mut packed = if len == size_of_val(weights) { Buffer::recycled(len) } else { Buffer::zeroed(len) }?;
    let band = if layout.depth_stride == 1 { layout.depth().max(1) } else { ROW_BAND };
    split(&mut packed, panels.size, 2 * ELEMENT_COST * panels.size / WORD, &|start, packed| {
        let source = |index: usize| {
            let (group, first) = (index / panels.per_group, index % panels.per_group * layout.lanes);
            let column = group % panels.groups * panels.group_columns + first;
            let weights = &weights[group / panels.groups * matrix + column * layout.column_stride..];
            (weights, layout.lanes.min(panels.group_columns - first))
        };
        let sources = Vec::from_iter((start..start + packed.len() / panels.size).map(source));
        for rows in (0..layout.depth()).step_by(band).map(|row| row..layout.depth().min(row + band)) {
            for (&(weights, columns), panel) in sources.iter().zip(packed.chunks_exact_mut(panels.size)) {
                match layout.adjacent_taps {
                    1 => pack_panel::<T, S>(layout, weights, rows.clone(), columns, view_mut(panel)),
                    _ => pack_panel_by_tap::<T, S>(layout, weights, columns, view_mut(panel))?,
                }
            }
        }
        Ok(())
    })?;
    Ok(packed)
}

/// Packs the rows as they lie, and sorts them while they are in the cache.
fn pack_panel_by_tap<T: Factor, S: Pod>(layout: &Layout, weights: &[S], columns: usize, panel: &mut [S]) -> Result<()> {
    let (mut unsorted, taps, lanes) = (Scratch::of::<S>(panel.len())?, layout.adjacent_taps, layout.lanes);
    pack_panel::<T, S>(layout, weights, 0..layout.depth(), columns, view_mut(&mut unsorted));
    for (tap, rows) in panel.chunks_exact_mut(panel.len() / taps).enumerate() {
        let sources = view::<S>(&unsorted)[tap * lanes..].chunks(taps * lanes);
        vectorized!(for (row, source) in rows.chunks_exact_mut(lanes).zip(sources) {
            copy_inline(&source[..columns], row);
        });
    }
    Ok(())
}

#[inline(always)]
pub fn copy_inline<S: Pod>(source: &[S], out: &mut [S]) {
    let (pieces, rest) = source.as_chunks::<LANES>();
    out.as_chunks_mut::<LANES>().0.iter_mut().zip(pieces).for_each(|(out, piece)| *out = *piece);
    if !rest.is_empty() {
        out[source.len() - rest.len()..source.len()].copy_from_slice(rest);
    }
}

/// `rows` are all of them if they lie side by side.
fn pack_panel<T: Factor, S: Pod>(layout: &Layout, weights: &[S], rows: Range<usize>, columns: usize, panel: &mut [S]) {
    let Layout { run, lanes, column_stride, depth_stride, .. } = *layout;
    if depth_stride == 1 && run.is_multiple_of(T::PER_WORD) && column_stride.is_multiple_of(T::PER_WORD) {
        let source = bytemuck::cast_slice::<S, u8>(weights).as_chunks().0;
        let destination = bytemuck::cast_slice_mut::<S, u8>(panel).as_chunks_mut().0;
        let (size, stride) = ([columns, layout.depth() / T::PER_WORD], column_stride / T::PER_WORD);
        return transpose_words(size, (source, stride), (destination, lanes));
    }
    let (vector, run_words) = (lanes * T::PER_WORD, run.div_ceil(T::PER_WORD));
    if T::PER_WORD == 2 && column_stride == 1 && [run, rows.start].iter().all(|it| it.is_multiple_of(2)) {
        let pairs = bytemuck::cast_slice_mut::<S, [S; 2]>(panel)[rows.start / 2 * lanes..].chunks_exact_mut(lanes);
        return vectorized!(for (row, pairs) in rows.step_by(2).zip(pairs) {
            let [even, odd] = [row, row + 1].map(|row| &weights[row * depth_stride..][..columns]);
            zip_inline(even, odd, pairs, |even, odd| [even, odd]);
        });
    }
    for (row, tap, i) in rows.map(|row| (&weights[row * depth_stride..], row / run, row % run)) {
        let out = &mut panel[(tap * run_words + i / T::PER_WORD) * vector..];
        if T::PER_WORD == 1 && column_stride == 1 {
            copy_inline(&row[..columns], out);
        } else if column_stride == 1 {
            let words = out[..columns * T::PER_WORD].chunks_exact_mut(T::PER_WORD).zip(&row[..columns]);
            words.for_each(|(word, &weight)| word[i % T::PER_WORD] = weight);
        } else {
            (0..columns).for_each(|lane| out[lane * T::PER_WORD + i % T::PER_WORD] = row[lane * column_stride]);
        }
    }
}

/// Some rows of a result that share a matrix of weights.
pub struct Rows<'a, T> {
    pub layout: &'a Layout,
    pub panels: Panels,
    /// The staged input from the offset `start` on.
    pub staged: &'a [T],
    pub start: usize,
    pub packed: &'a [u8],
    pub range: Range<usize>,
}

impl<T: Factor> Rows<'_, T> {
    /// Fills `sums`, which has a word for each column of each row.
    pub fn multiply(&self, sums: &mut [u8]) {
        let Rows { layout, panels, .. } = self;
        let reach = if layout.is_depthwise() {
            layout.columns.next_multiple_of(layout.lanes)
        } else {
            (layout.groups - 1) * layout.run + panels.run_words * T::PER_WORD
        };
        let (first, last) = layout.extremes(self.range.clone());
        let last_tap = layout.taps.iter().fold(0, |last, &tap| tap.max(last));
        assert!(self.start <= first && last - self.start + last_tap + reach <= self.staged.len());
        assert!(panels.matrix_size() <= self.packed.len() && (T::PER_WORD == 1 || !layout.is_depthwise()));
        match (layout.lanes, T::PER_WORD == 1 && layout.is_depthwise()) {
            (WIDE_LANES, true) => widely!(isa => self.depthwise(isa, sums), self.without_wide_vectors(sums)),
            (WIDE_LANES, false) => widely!(isa => self.dense::<_, 4>(isa, sums), self.without_wide_vectors(sums)),
            (_, true) => vectorized!(isa => self.depthwise(isa, sums)),
            (_, false) => vectorized!(isa => self.dense::<_, 2>(isa, sums)),
        }
    }

    /// Lets tests run the wide kernels on any CPU.
    #[cfg_attr(not(test), allow(unused_variables))]
    fn without_wide_vectors(&self, sums: &mut [u8]) {
        #[cfg(test)]
        match crate::kernels::simd::Portable::<WIDE_LANES> {
            isa if self.layout.is_depthwise() => self.depthwise(isa, sums),
            isa => self.dense::<_, 4>(isa, sums),
        }
        #[cfg(not(test))]
        unreachable!("weights are packed for vectors that the CPU has")
    }

    /// Where `R` rows start in `staged`.
    #[inline(always)]
    fn origins<const R: usize>(&self, row: usize) -> [usize; R] {
        let origins = &self.layout.origins[self.range.clone()][row..][..R];
        std::array::from_fn(|r| origins[r] - self.start)
    }

    /// A tile of six rows and `P` panels fills the registers, and its sums hide the latency of each addition.
    #[inline(always)]
    fn dense<I: Products, const P: usize>(&self, isa: I, sums: &mut [u8]) {
        assert_eq!(I::LANES, self.layout.lanes);
        let rows = self.range.len();
        for group in 0..self.panels.groups {
            let rest = self.band::<I, 6, P>(isa, group, 0..rows, sums);
            let rest = self.band::<I, 2, 4>(isa, group, rest..rows, sums);
            self.band::<I, 1, 8>(isa, group, rest..rows, sums);
        }
    }

    /// Covers as many of the rows as tiles of `R` rows and `P` panels fit, and returns the first row that is left.
    #[inline(always)]
    fn band<I: Products, const R: usize, const P: usize>(
        &self,
        isa: I,
        group: usize,
        rows: Range<usize>,
        sums: &mut [u8],
    ) -> usize {
        let (end, mut panel) = (rows.end - rows.len() % R, 0);
        while rows.start < end && panel < self.panels.per_group {
            let left = self.panels.per_group - panel;
            for row in (rows.start..end).step_by(R) {
                match left {
                    1 => self.tile::<I, R, 1>(isa, group, row, panel, sums),
                    _ if left < P => self.tile::<I, R, 2>(isa, group, row, panel, sums),
                    _ => self.tile::<I, R, P>(isa, group, row, panel, sums),
                }
            }
            panel += if left < P { 2 } else { P };
        }
        end
    }

    #[inline(always)]
    fn tile<I: Products, const R: usize, const P: usize>(
        &self,
        isa: I,
        group: usize,
        row: usize,
        panel: usize,
        out: &mut [u8],
    ) {
        let Rows { layout, panels, .. } = self;
        let origins = self.origins::<R>(row);
        let mut weights = self.packed[(group * panels.per_group + panel) * panels.size..][..P * panels.size].as_ptr();
        let mut sums = [[isa.splat(0); P]; R];
        for tap in &layout.taps {
            let start = self.staged.as_ptr().wrapping_add(tap + group * layout.run);
            for word in 0..panels.run_words {
                let mut columns = [isa.splat(0); P];
                for (p, column) in columns.iter_mut().enumerate() {
                    // SAFETY: a panel has one vector for each word of each tap, and `P` panels were sliced above.
                    *column = unsafe { weights.add(p * panels.size).cast::<I::Vector>().read_unaligned() };
                }
                for r in 0..R {
                    // SAFETY: `multiply` checked that the farthest word of the farthest tap and origin is staged.
                    let x = isa.splat(unsafe { start.add(origins[r]).cast::<i32>().add(word).read_unaligned() });
                    for p in 0..P {
                        sums[r][p] = T::accumulate(isa, sums[r][p], x, columns[p]);
                    }
                }
                weights = weights.wrapping_add(size_of::<I::Vector>());
            }
        }
        self.store::<I, R, P>(sums, group, row, panel, out);
    }

    #[inline(always)]
    fn depthwise<I: Products>(&self, isa: I, sums: &mut [u8]) {
        assert_eq!(I::LANES, self.layout.lanes);
        let (rows, count) = (self.range.len(), self.panels.per_group);
        let whole = rows - rows % 4;
        for row in (0..whole).step_by(4) {
            for panel in (0..count - count % 2).step_by(2) {
                self.depthwise_tile::<I, 4, 2>(isa, row, panel, sums);
            }
            if count % 2 == 1 {
                self.depthwise_tile::<I, 4, 1>(isa, row, count - 1, sums);
            }
        }
        for row in whole..rows {
            for panel in 0..count {
                self.depthwise_tile::<I, 1, 1>(isa, row, panel, sums);
            }
        }
    }

    #[inline(always)]
    fn depthwise_tile<I: Products, const R: usize, const P: usize>(
        &self,
        isa: I,
        row: usize,
        panel: usize,
        out: &mut [u8],
    ) {
        let (origins, size) = (self.origins::<R>(row), self.panels.size);
        let mut weights = self.packed[panel * size..][..P * size].as_ptr();
        let mut sums = [[isa.splat(0); P]; R];
        for tap in &self.layout.taps {
            let start = self.staged.as_ptr().wrapping_add(tap + panel * I::LANES);
            for p in 0..P {
                // SAFETY: a panel has one vector for each tap, and `P` panels were sliced above.
                let column = unsafe { weights.add(p * size).cast::<I::Vector>().read_unaligned() };
                for (sums, origin) in sums.iter_mut().zip(origins) {
                    // SAFETY: `multiply` checked that the last panel of the farthest tap and origin is staged.
                    let x = unsafe { start.add(origin + p * I::LANES).cast::<I::Vector>().read_unaligned() };
                    sums[p] = T::accumulate(isa, sums[p], x, column);
                }
            }
            weights = weights.wrapping_add(size_of::<I::Vector>());
        }
        self.store::<I, R, P>(sums, 0, row, panel, out);
    }

    #[inline(always)]
    fn store<I: Products, const R: usize, const P: usize>(
        &self,
        sums: [[I::Vector; P]; R],
        group: usize,
        row: usize,
        panel: usize,
        out: &mut [u8],
    ) {
        let (stride, columns) = (self.layout.columns, self.panels.group_columns);
        let (out, width) = (view_mut::<u32>(out), (columns - panel * I::LANES).min(P * I::LANES));
        let out = &mut out[row * stride + group * columns + panel * I::LANES..][..(R - 1) * stride + width];
        if width == P * I::LANES {
            for (r, sums) in sums.into_iter().enumerate() {
                // SAFETY: `R` rows of `P` vectors were sliced above.
                unsafe { out.as_mut_ptr().add(r * stride).cast::<[I::Vector; P]>().write_unaligned(sums) };
            }
        } else {
            for (r, sums) in sums.into_iter().enumerate() {
                out[r * stride..][..width].copy_from_slice(&view(bytemuck::cast_slice(&sums))[..width]);
            }
        }
    }
}
