//! States matrix products and convolutions alike: as sums over runs of a staged input.

use std::ops::Range;

use inseam_ops::{Op, WindowAxis};

use crate::error::Result;
use crate::kernels::KernelSpec;
use crate::kernels::simd::{LANES, WIDE_LANES, has_wide_vectors};
use crate::kernels::walk::{Walk, broadcast_strides, dense_strides};
use crate::kernels::window::{Staging, Windows};

/// Column `c` of row `r` sums `staged[origins[r] + taps[t] + group × run + i] × weight(c, t × run + i)`.
pub struct Layout {
    pub staging: Staging,
    pub origins: Vec<usize>,
    pub taps: Vec<usize>,
    pub run: usize,
    /// How far a row reads from its origin on.
    pub span: usize,
    pub columns: usize,
    /// The columns form this many groups.
    pub groups: usize,
    /// The rows form equal batches. For each, the index of its matrix of weights.
    pub matrices: Vec<usize>,
    /// How far apart neighbouring weights are.
    pub column_stride: usize,
    pub depth_stride: usize,
    /// How many taps of one input channel lie side by side in the weights.
    pub adjacent_taps: usize,
    /// The axis of the weights that becomes the columns.
    pub column_axis: usize,
    /// How many columns are summed in one vector.
    pub lanes: usize,
}

impl Layout {
    pub fn new(op: &Op, spec: &KernelSpec<'_>) -> Result<Layout> {
        let layout = match op {
            Op::Conv { window, groups, .. } => Layout::convolution(spec, window, *groups, Windows::new),
            Op::ConvTranspose { window, groups, .. } => Layout::convolution(spec, window, *groups, Windows::transposed),
            Op::MatMul { transpose_lhs, transpose_rhs, .. } => Layout::product(spec, *transpose_lhs, *transpose_rhs),
            _ => unreachable!("{op:?} is no contraction"),
        }?;
        // Wide vectors must be nearly full to pay, since some CPUs take them in two halves.
        let [narrow, wide] = [LANES, WIDE_LANES].map(|lanes| layout.packed_columns().next_multiple_of(lanes));
        Ok(Layout { lanes: if has_wide_vectors() && 4 * wide <= 5 * narrow { WIDE_LANES } else { LANES }, ..layout })
    }

    /// How many neighbouring columns may share vectors.
    pub fn packed_columns(&self) -> usize {
        if self.is_depthwise() { self.columns } else { self.columns / self.groups }
    }

    pub fn depth(&self) -> usize {
        self.taps.len() * self.run
    }

    /// The least and the greatest origin of some rows.
    pub fn extremes(&self, rows: Range<usize>) -> (usize, usize) {
        self.origins[rows].iter().fold((usize::MAX, 0), |(least, most), &origin| (least.min(origin), most.max(origin)))
    }

    /// Each column reads its own channel.
    pub fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.run == 1
    }

    fn product(spec: &KernelSpec<'_>, transpose_lhs: bool, transpose_rhs: bool) -> Result<Layout> {
        let (lhs, rhs, result) = (&spec.operands[0].shape, &spec.operands[1].shape, &spec.result.shape);
        let (rank, mut shape, mut strides) = (result.len(), lhs.clone(), dense_strides(lhs));
        if transpose_lhs {
            shape.swap(lhs.len() - 2, lhs.len() - 1);
            strides.swap(lhs.len() - 2, lhs.len() - 1);
        }
        let (run, columns) = (shape[lhs.len() - 1], result[rank - 1]);
        let staging =
            Staging::new(Walk::new(&shape, [&strides, &dense_strides(&shape)], [0, 0]), shape.iter().product());
        let origins = Walk::new(&result[..rank - 1], [&broadcast_strides(&shape, rank)], [0]).offsets()?;
        let mut matrices =
            Walk::new(&result[..rank - 2], [&broadcast_strides(&rhs[..rhs.len() - 2], rank - 2)], [0]).offsets()?;
        if matrices.iter().all(|&matrix| matrix == 0) {
            matrices.truncate(1);
        }
        let (column_stride, depth_stride) = if transpose_rhs { (run, 1) } else { (1, columns) };
        let column_axis = rhs.len() - 1 - usize::from(transpose_rhs);
        Ok(Layout {
            staging,
            origins,
            taps: vec![0],
            span: run,
            run,
            columns,
            groups: 1,
            matrices,
            column_stride,
            depth_stride,
            adjacent_taps: 1,
            column_axis,
            lanes: LANES,
        })
    }

    fn convolution(
        spec: &KernelSpec<'_>,
        window: &[WindowAxis],
        groups: usize,
        windows: impl Fn(&[usize], &[usize], &[WindowAxis], usize) -> Result<Windows>,
    ) -> Result<Layout> {
        let (input, filter) = (&spec.operands[0].shape, &spec.operands[1].shape);
        let (columns, mut run) = (filter[0], filter[filter.len() - 1]);
        // With a copy of its channel for each column, a depth multiplier needs no kernel of its own.
        let copies = if groups > 1 && run == 1 { columns / groups } else { 1 };
        let Windows { staging, origins, mut taps } = windows(input, &spec.result.shape, window, copies)?;
        let (column_stride, adjacent_taps) =
            (taps.len() * run, if spec.operands[1].has_taps_last { taps.len() } else { 1 });
        if groups == 1 {
            let adjacent = (1..taps.len()).take_while(|&tap| taps[tap] == taps[0] + tap * run).count() + 1;
            taps = taps.into_iter().step_by(adjacent).collect();
            run *= adjacent;
        }
        let (groups, matrices) = (groups * copies, vec![0]);
        let span = taps[0].max(taps[taps.len() - 1]) + groups * run;
        Ok(Layout {
            staging,
            origins,
            taps,
            run,
            span,
            columns,
            groups,
            matrices,
            column_stride,
            depth_stride: 1,
            adjacent_taps,
            column_axis: 0,
            lanes: LANES,
        })
    }
}
