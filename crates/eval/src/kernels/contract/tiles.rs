//! The inner loops of matrix products and convolutions. Sums are 32-bit words: float32, or int32 from int16.
#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::Pod;

use super::layout::Layout;
use crate::buffer::{Buffer, view, view_mut};
use crate::error::Result;
use crate::kernels::simd::{Isa, LANES, vectorized};

const WORD: usize = size_of::<u32>();
const VECTOR: usize = LANES * WORD;

/// What staged inputs and packed weights consist of.
pub trait Factor: Pod + Send + Sync {
    const PER_WORD: usize = WORD / size_of::<Self>();

    fn from_int(value: i32) -> Self;

    fn accumulate<I: Isa>(isa: I, sum: I::Vector, a: I::Vector, b: I::Vector) -> I::Vector;
}

impl Factor for f32 {
    #[inline(always)]
    fn from_int(value: i32) -> f32 {
        value as f32
    }

    #[inline(always)]
    fn accumulate<I: Isa>(isa: I, sum: I::Vector, a: I::Vector, b: I::Vector) -> I::Vector {
        isa.add_product(sum, a, b)
    }
}

impl Factor for i16 {
    #[inline(always)]
    fn from_int(value: i32) -> i16 {
        value as i16
    }

    #[inline(always)]
    fn accumulate<I: Isa>(isa: I, sum: I::Vector, a: I::Vector, b: I::Vector) -> I::Vector {
        isa.add(sum, isa.pair_products(a, b))
    }
}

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
        let groups = if layout.is_depthwise() { 1 } else { layout.groups };
        let (group_columns, run_words) = (layout.columns / groups, layout.run.div_ceil(T::PER_WORD));
        let size = layout.taps.len() * run_words * VECTOR;
        Panels { groups, group_columns, per_group: group_columns.div_ceil(LANES), run_words, size }
    }

    pub fn matrix_size(self) -> usize {
        self.groups * self.per_group * self.size
    }
}

/// Zeros fill the panels and the words that the weights do not.
pub fn pack<S: Copy, T: Factor>(layout: &Layout, weights: &[S], convert: impl Fn(S) -> T) -> Result<Buffer> {
    let (panels, matrix) = (Panels::new::<T>(layout), layout.columns * layout.depth());
    let mut packed = Buffer::zeroed(weights.len() / matrix * panels.matrix_size())?;
    for (index, panel) in packed.chunks_exact_mut(panels.size).enumerate() {
        let (group, first) = (index / panels.per_group, index % panels.per_group * LANES);
        let lanes = LANES.min(panels.group_columns - first);
        let column = group % panels.groups * panels.group_columns + first;
        let mut from = group / panels.groups * matrix + column * layout.column_stride;
        for run in view_mut::<T>(panel).chunks_exact_mut(panels.run_words * LANES * T::PER_WORD) {
            for i in 0..layout.run {
                let vector = &mut run[i / T::PER_WORD * LANES * T::PER_WORD..][..LANES * T::PER_WORD];
                for lane in 0..lanes {
                    vector[lane * T::PER_WORD + i % T::PER_WORD] = convert(weights[from + lane * layout.column_stride]);
                }
                from += layout.depth_stride;
            }
        }
    }
    Ok(packed)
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
            layout.columns.next_multiple_of(LANES)
        } else {
            (layout.groups - 1) * layout.run + panels.run_words * T::PER_WORD
        };
        let (first, last) = layout.extremes(self.range.clone());
        let last_tap = layout.taps.iter().fold(0, |last, &tap| tap.max(last));
        assert!(self.start <= first && last - self.start + last_tap + reach <= self.staged.len());
        assert!(panels.matrix_size() <= self.packed.len() && (T::PER_WORD == 1 || !layout.is_depthwise()));
        if T::PER_WORD == 1 && layout.is_depthwise() {
            vectorized!(isa => self.depthwise(isa, sums));
        } else {
            vectorized!(isa => self.dense(isa, sums));
        }
    }

    /// Where `R` rows start in `staged`.
    #[inline(always)]
    fn origins<const R: usize>(&self, row: usize) -> [usize; R] {
        let origins = &self.layout.origins[self.range.clone()][row..][..R];
        std::array::from_fn(|r| origins[r] - self.start)
    }

    /// Tiles have about twelve sums, which fill the registers and hide the latency of each addition.
    #[inline(always)]
    fn dense<I: Isa>(&self, isa: I, sums: &mut [u8]) {
        let rows = self.range.len();
        for group in 0..self.panels.groups {
            let rest = self.band::<I, 6, 2>(isa, group, 0..rows, sums);
            let rest = self.band::<I, 2, 4>(isa, group, rest..rows, sums);
            self.band::<I, 1, 8>(isa, group, rest..rows, sums);
        }
    }

    /// Covers as many of the rows as tiles of `R` rows and `P` panels fit, and returns the first row that is left.
    #[inline(always)]
    fn band<I: Isa, const R: usize, const P: usize>(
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
    fn tile<I: Isa, const R: usize, const P: usize>(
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
                weights = weights.wrapping_add(VECTOR);
            }
        }
        self.store::<I, R, P>(sums, group, row, panel, out);
    }

    #[inline(always)]
    fn depthwise<I: Isa>(&self, isa: I, sums: &mut [u8]) {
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
    fn depthwise_tile<I: Isa, const R: usize, const P: usize>(&self, isa: I, row: usize, panel: usize, out: &mut [u8]) {
        let (origins, size) = (self.origins::<R>(row), self.panels.size);
        let mut weights = self.packed[panel * size..][..P * size].as_ptr();
        let mut sums = [[isa.splat(0); P]; R];
        for tap in &self.layout.taps {
            let start = self.staged.as_ptr().wrapping_add(tap + panel * LANES);
            for p in 0..P {
                // SAFETY: a panel has one vector for each tap, and `P` panels were sliced above.
                let column = unsafe { weights.add(p * size).cast::<I::Vector>().read_unaligned() };
                for (sums, origin) in sums.iter_mut().zip(origins) {
                    // SAFETY: `multiply` checked that the last panel of the farthest tap and origin is staged.
                    let x = unsafe { start.add(origin + p * LANES).cast::<I::Vector>().read_unaligned() };
                    sums[p] = isa.add_product(sums[p], x, column);
                }
            }
            weights = weights.wrapping_add(VECTOR);
        }
        self.store::<I, R, P>(sums, 0, row, panel, out);
    }

    #[inline(always)]
    fn store<I: Isa, const R: usize, const P: usize>(
        &self,
        sums: [[I::Vector; P]; R],
        group: usize,
        row: usize,
        panel: usize,
        out: &mut [u8],
    ) {
        let (stride, columns) = (self.layout.columns, self.panels.group_columns);
        let (out, width) = (view_mut::<u32>(out), (columns - panel * LANES).min(P * LANES));
        let out = &mut out[row * stride + group * columns + panel * LANES..][..(R - 1) * stride + width];
        if width == P * LANES {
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
