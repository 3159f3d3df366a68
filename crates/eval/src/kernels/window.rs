//! Sliding windows. The input is first staged with its padding, so that every window is the same list of offsets.

use inseam_ops::WindowAxis;

use super::walk::{Walk, dense_strides};
use crate::error::{Result, fail};

/// Copies an array into a larger or differently ordered one.
pub struct Staging {
    /// Over `(source, destination)`. Destinations rise.
    walk: Walk<2>,
    /// The length of the destination.
    pub len: usize,
}

impl Staging {
    pub fn new(walk: Walk<2>, len: usize) -> Staging {
        Staging { walk, len }
    }

    /// How many elements go before an offset of the destination.
    fn placed_before(&self, offset: usize) -> usize {
        let (mut low, mut high) = (0, if offset == 0 { 0 } else { self.walk.count() });
        while low < high && offset < self.len {
            let middle = low.midpoint(high);
            self.walk.runs(middle..middle + 1, |[_, to], _| if to < offset { low = middle + 1 } else { high = middle });
        }
        high
    }

    pub fn is_identity(&self) -> bool {
        self.walk.run.length == self.len && self.walk.run.strides == [1, 1]
    }

    /// Fills `out` with the destination from the offset `start` on. What the source does not cover gets `padding`.
    #[inline(always)]
    pub fn run<S: Copy, T: Copy>(
        &self,
        source: &[S],
        start: usize,
        out: &mut [T],
        padding: T,
        convert: impl Fn(S) -> T,
    ) {
        let (mut filled, [from_step, to_step]) = (0, self.walk.run.strides.map(|stride| stride as usize));
        self.walk.runs(
            self.placed_before(start)..self.placed_before(start + out.len()),
            #[inline(always)]
            |[from, to], length| {
                let to = to - start;
                if from_step == 1 && to_step == 1 {
                    out[filled..to].fill(padding);
                    super::simd::map_inline(&source[from..][..length], &mut out[to..], &convert);
                } else {
                    out[filled..to + (length - 1) * to_step].fill(padding);
                    (0..length).for_each(|i| out[to + i * to_step] = convert(source[from + i * from_step]));
                }
                filled = to + (length - 1) * to_step + 1;
            },
        );
        out[filled..].fill(padding);
    }
}

/// Where the windows lie in the staged input.
pub struct Windows {
    pub staging: Staging,
    /// The offset of the first tap, for each position of the result.
    pub origins: Vec<usize>,
    /// The offset of each tap from the origin, in row-major order of the window.
    pub taps: Vec<usize>,
}

impl Windows {
    /// `copies` repeats each channel.
    pub fn new(input: &[usize], result: &[usize], window: &[WindowAxis], copies: usize) -> Result<Windows> {
        Windows::spaced(input, result, window, &vec![1; window.len()], copies)
    }

    /// The windows that gather what a transposed convolution scatters: over the input with gaps, and backwards.
    pub fn transposed(input: &[usize], result: &[usize], window: &[WindowAxis], copies: usize) -> Result<Windows> {
        let full = |axis: &WindowAxis, cut: i64| (axis.extent() - 1).saturating_sub(cut);
        let gathering =
            window.iter().map(|a| WindowAxis { stride: 1, before: full(a, a.before), after: full(a, a.after), ..*a });
        let spacings: Vec<usize> = window.iter().map(|axis| axis.stride as usize).collect();
        let mut windows = Windows::spaced(input, result, &gathering.collect::<Vec<_>>(), &spacings, copies)?;
        windows.taps.reverse();
        Ok(windows)
    }

    fn spaced(
        input: &[usize],
        result: &[usize],
        window: &[WindowAxis],
        spacings: &[usize],
        copies: usize,
    ) -> Result<Windows> {
        let (last, positive) = (input.len() - 1, |amount: i64| amount.max(0) as usize);
        let mut staged = [input, &[copies]].concat();
        for ((length, axis), &spacing) in staged[1..].iter_mut().zip(window).zip(spacings) {
            *length = length.saturating_mul(spacing).saturating_sub(spacing - 1);
            *length = length.saturating_add(positive(axis.before)).saturating_add(positive(axis.after));
        }
        let len = staged.iter().try_fold(1usize, |len, &length| len.checked_mul(length.max(1)));
        let Some(len) = len.filter(|len| u32::try_from(*len).is_ok()) else {
            fail!(Limit, "the padded input is too large")
        };
        let dense = dense_strides(&staged);
        let spatial = || window.iter().zip(&dense[1..]);
        let corner = |sign: i64| {
            spatial().map(|(axis, &stride)| positive(axis.before.saturating_mul(sign)) * stride as usize).sum()
        };
        let scaled = |factor: fn(&WindowAxis) -> i64| {
            spatial().map(move |(axis, stride)| stride.wrapping_mul(factor(axis) as isize))
        };

        let mut placed = dense.clone();
        placed[1..]
            .iter_mut()
            .zip(spacings)
            .for_each(|(stride, &spacing)| *stride = stride.wrapping_mul(spacing as isize));
        let read = [dense_strides(input), vec![0]].concat();
        let walk = Walk::new(&[input, &[copies]].concat(), [&read, &placed], [0, corner(1)]);

        let steps: Vec<isize> = dense[..1].iter().copied().chain(scaled(|axis| axis.stride)).collect();
        let sizes: Vec<usize> = window.iter().map(|axis| axis.size as usize).collect();
        Ok(Windows {
            staging: Staging::new(walk, len),
            origins: Walk::new(&result[..last], [&steps], [corner(-1)]).offsets()?,
            taps: Walk::new(&sizes, [&scaled(|axis| axis.dilation).collect::<Vec<_>>()], [0]).offsets()?,
        })
    }
}
