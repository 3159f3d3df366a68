//! What is measured of each tensor, and the range that then loses least.

use std::collections::HashMap;

use inseam_ir::{DType, Tensor, ValueId};
use inseam_ops::{Dialect, Op};

use crate::grid::{MIN_SPAN, ROUNDER, Storage};
use crate::masks::NEGLIGIBLE;
use crate::network::{Network, has_only};

/// A histogram has from this many bins to twice as many.
const BINS: usize = 1024;
/// So many numbers show the extremes of a channel.
const AMPLE: f32 = 4096.0;
const LANES: usize = 16;
/// Of a larger tensor, only so many numbers of each sample are counted.
const MAX_COUNTED: usize = 1 << 16;
/// Each end of a range is tried at this many places, each so much nearer to zero than the last.
const CANDIDATES: i32 = 64;
const SHRINKING: f64 = 0.95;
/// Other inputs reach a little further than the samples do, which costs nothing to allow for in sixteen bits.
const WIDE_MARGIN: f64 = 1.5;

#[derive(Clone, Debug)]
pub(crate) struct Extremes {
    /// With zero in each.
    pub by_channel: Vec<(f32, f32)>,
    /// How many numbers each channel has had.
    seen: usize,
}

fn widen((low, high): (f32, f32), &value: &f32) -> (f32, f32) {
    (if value < low { value } else { low }, if value > high { value } else { high })
}

fn widen_by_all(range: (f32, f32), values: &[f32]) -> (f32, f32) {
    // Separate lanes let the compiler vectorize.
    let ((chunks, rest), mut lows, mut highs) = (values.as_chunks::<LANES>(), [range.0; LANES], [range.1; LANES]);
    for chunk in chunks {
        (0..LANES).for_each(|at| (lows[at], highs[at]) = widen((lows[at], highs[at]), &chunk[at]));
    }
    for half in [LANES / 2, LANES / 4, LANES / 8, LANES / 16] {
        for at in 0..half {
            (lows[at], highs[at]) = widen(widen((lows[at], highs[at]), &lows[at + half]), &highs[at + half]);
        }
    }
    rest.iter().fold((lows[0], highs[0]), widen)
}

/// The least and the greatest of zero and these numbers.
pub(crate) fn with_zero(values: &[f32]) -> (f32, f32) {
    widen_by_all((0.0, 0.0), values)
}

impl Extremes {
    /// `run` is how many neighbouring elements belong to one channel.
    pub fn of(values: &[f32], channels: usize, run: usize) -> Extremes {
        let mut by_channel = vec![(0.0, 0.0); channels];
        for row in values.chunks((run * channels).max(1)) {
            let ranges = by_channel.iter_mut();
            match run {
                1 => ranges.zip(row).for_each(|(range, value)| *range = widen(*range, value)),
                _ => ranges.zip(row.chunks(run)).for_each(|(range, part)| *range = widen_by_all(*range, part)),
            }
        }
        Extremes { by_channel, seen: values.len() / channels.max(1) }
    }

    pub fn add(&mut self, other: Extremes) {
        self.seen += other.seen;
        for (own, (low, high)) in self.by_channel.iter_mut().zip(other.by_channel) {
            *own = (own.0.min(low), own.1.max(high));
        }
    }

    pub fn scale(&mut self, factors: &[f32]) {
        for (range, factor) in self.by_channel.iter_mut().zip(factors) {
            *range = (range.0 * factor, range.1 * factor);
        }
    }

    /// From 0 to 1, how far the extremes of single channels can be relied on.
    pub fn confidence(&self) -> f32 {
        ((self.seen.max(1) as f32).ln() / AMPLE.ln()).min(1.0)
    }

    pub fn overall(&self) -> (f32, f32) {
        self.by_channel.iter().fold((0.0, 0.0), |(low, high), own| (own.0.min(low), own.1.max(high)))
    }
}

fn energy(row: &[f32]) -> f32 {
    let mut sums = [0.0; LANES];
    row.chunks(LANES).for_each(|chunk| sums.iter_mut().zip(chunk).for_each(|(sum, it)| *sum += it * it));
    sums.iter().sum()
}

/// Scores as a softmax sees them: those far below the greatest of their row are all alike.
pub(crate) fn telling_scores(tensor: &Tensor, (from_end, beta): (usize, f32)) -> Vec<f32> {
    let (shape, mut values) = (tensor.shape(), tensor.values::<f32>().into_owned());
    let (run, length) =
        (shape[shape.len() - from_end..].iter().product::<usize>().max(1), shape[shape.len() - 1 - from_end]);
    for block in values.chunks_mut((run * length).max(1)) {
        for start in 0..run {
            let greatest = block[start..].iter().step_by(run).fold(f32::NEG_INFINITY, |most, it| it.max(most));
            // A row that is masked throughout tells nothing.
            let floor = if greatest < -900.0 { 0.0 } else { greatest - NEGLIGIBLE / beta };
            block[start..].iter_mut().step_by(run).for_each(|score| *score = score.max(floor));
        }
    }
    values
}

/// The width of its bins is a power of two and zero is an edge, so that two histograms add up exactly.
#[derive(Clone, Debug)]
pub(crate) struct Histogram {
    /// The extremes, with zero between them.
    pub range: (f64, f64),
    /// Readers make no difference between the numbers below this.
    pub floor: Option<f64>,
    width: f64,
    /// How many bins lie below zero.
    below: usize,
    /// Zeros are not counted, since they are never rounded.
    counts: Vec<f32>,
    /// At the middle of each bin, what the tensor's readers make of it. `None` if the extremes must be kept.
    curves: Option<Vec<Vec<f32>>>,
}

impl Histogram {
    fn empty(range: (f64, f64)) -> Histogram {
        let width = ((range.1 - range.0).max(MIN_SPAN) / BINS as f64).log2().floor().exp2();
        let below = (-range.0 / width).ceil() as usize;
        let counts = vec![0.0; below + (range.1 / width) as usize + 1];
        Histogram { range, floor: None, width, below, counts, curves: None }
    }

    /// Of one sample. In rows of a given length, each number counts by the inverse of its row's energy. `None` if one is
    /// not finite.
    pub fn of(values: &[f32], (low, high): (f32, f32), row: Option<usize>, sample: usize) -> Option<Histogram> {
        values.iter().fold(true, |all, number| all & number.is_finite()).then_some(())?;
        let mut histogram = Histogram::empty((low.into(), high.into()));
        let (density, below, counts) = (histogram.width.recip() as f32, histogram.below as f32, &mut histogram.counts);
        // Zeros go to spare bins, and to several, so that no count waits for the one before it.
        let bins = counts.len();
        counts.resize(bins + LANES, 0.0);
        let mut count = |values: &[f32], weight: f32| {
            for chunk in values.chunks(LANES) {
                let mut places = [0; LANES];
                for ((place, &value), spare) in places.iter_mut().zip(chunk).zip(bins as u32..) {
                    let bin = (value * density + (below - 0.5)).clamp(0.0, bins as f32 - 1.0);
                    *place = if value == 0.0 { spare } else { (bin + ROUNDER).to_bits() - ROUNDER.to_bits() };
                }
                places[..chunk.len()].iter().for_each(|&place| counts[place as usize] += weight);
            }
        };
        match row {
            Some(length) => {
                let energies = Vec::from_iter(values.chunks(length).map(energy));
                // A row of almost nothing must not outweigh all others.
                let least = 1e-3 * energies.iter().sum::<f32>() / energies.len() as f32 + f32::MIN_POSITIVE.sqrt();
                values.chunks(length).zip(energies).for_each(|(row, energy)| count(row, 1.0 / energy.max(least)));
            }
            None => {
                // An odd step does not keep to some channels, whose number is mostly even.
                let step = (values.len() / MAX_COUNTED) | 1;
                values.chunks(LANES).skip(sample % step).step_by(step).for_each(|chunk| count(chunk, step as f32));
            }
        }
        histogram.counts.truncate(bins);
        Some(histogram)
    }

    pub fn add(&mut self, other: Histogram) {
        let range = (self.range.0.min(other.range.0), self.range.1.max(other.range.1));
        if range != self.range {
            let own = std::mem::replace(self, Histogram::empty(range));
            self.add_within(&own);
        }
        self.add_within(&other);
    }

    /// Takes other extremes. What lay beyond them is spread over its side of zero.
    pub fn set_range(&mut self, (low, high): (f32, f32)) {
        let range = (f64::from(low), f64::from(high));
        self.add(Histogram::empty((self.range.0.min(range.0), self.range.1.max(range.1))));
        let below = ((-range.0 / self.width).ceil() as usize).min(self.below);
        let (first, last) = (self.below - below, self.below + (range.1 / self.width) as usize);
        let beyond: [f32; 2] = [self.counts.drain(last + 1..).sum(), self.counts.drain(..first).sum()];
        let (negative, positive) = self.counts.split_at_mut(below);
        for (side, count) in [positive, negative].into_iter().zip(beyond) {
            let share = count / side.len() as f32;
            side.iter_mut().for_each(|own| *own += share);
        }
        (self.range, self.below) = (range, below);
    }

    /// `other` has no greater range.
    fn add_within(&mut self, other: &Histogram) {
        let halvings = ((self.width / other.width).log2().round() as u32).min(isize::BITS - 1);
        for (bin, count) in (-(other.below as isize)..).zip(&other.counts) {
            self.counts[self.below.wrapping_add_signed(bin >> halvings)] += count;
        }
    }

    /// Errors count as they come out of the elementwise functions of this one tensor: where those are flat, not at all.
    pub fn follow(
        &mut self,
        network: &Network<'_>,
        dialect: &dyn Dialect,
        value: ValueId,
        steps: &HashMap<inseam_ir::NodeId, usize>,
    ) {
        let bins = self.counts.len();
        let middles = Vec::from_iter((0..bins).map(|bin| ((bin as f64 - self.below as f64 + 0.5) * self.width) as f32));
        let (graph, mut known) = (network.graph(), vec![(value, Tensor::from_vec(DType::F32, vec![bins], middles))]);
        let (mut inside, mut next) = (Vec::new(), 0);
        while let Some(&(value, _)) = known.get(next).filter(|_| known.len() < 16) {
            for node in graph.users(value) {
                let is_scalar =
                    |value: ValueId| !graph.is_constant(value) || graph[value].ty.element_count() == Some(1);
                let is_curve = !inside.contains(&node)
                    && graph[node].reads().all(is_scalar)
                    && has_only(dialect, graph, node, Op::is_elementwise);
                let operand =
                    |value: ValueId| known.iter().find(|(own, _)| *own == value).map(|(_, tensor)| tensor.clone());
                let operands = network
                    .operands(steps[&node])
                    .into_iter()
                    .map(operand)
                    .collect::<Option<Vec<_>>>()
                    .filter(|_| is_curve);
                let result = operands.and_then(|operands| network.call(steps[&node], &operands).ok()?.pop());
                if let Some(result) =
                    result.filter(|it| it.dtype() == DType::F32 && it.element_count() == bins && it.is_finite())
                {
                    known.push((graph[node].outputs[0], result));
                    inside.push(node);
                }
            }
            next += 1;
        }
        let leaves = |value: ValueId| graph.is_output(value) || graph.users(value).any(|user| !inside.contains(&user));
        self.curves = Some(
            known.iter().filter(|(value, _)| leaves(*value)).map(|(_, it)| it.values::<f32>().into_owned()).collect(),
        );
    }

    /// The squared error for each unit of a squared step, and that from cutting the range at `end`.
    fn losses(&self, end: f64) -> (f64, f64) {
        let (width, bins, zero, mut losses) = (self.width, self.counts.len(), self.below, (0.0, 0.0));
        let edge = ((end / width + zero as f64) as usize).min(bins - 1);
        for curve in self.curves.iter().flatten() {
            for bin in if end > 0.0 { zero..bins } else { 0..zero } {
                let (count, neighbour) =
                    (f64::from(self.counts[bin]), if bin == 0 { 1.min(bins - 1) } else { bin - 1 });
                match if end > 0.0 { bin > edge } else { bin < edge } {
                    true => losses.1 += count * f64::from(curve[bin] - curve[edge]).powi(2),
                    false => losses.0 += count * (f64::from(curve[bin] - curve[neighbour]) / width).powi(2) / 12.0,
                }
            }
        }
        losses
    }
}

/// The range in which tensors that share a scale lose least to rounding and to saturation together.
pub(crate) fn best_range(histograms: &[&Histogram], storage: Storage) -> (f64, f64) {
    let (low, high) = histograms.iter().fold((0.0, 0.0), |(low, high), it| (it.range.0.min(low), it.range.1.max(high)));
    let low = histograms.iter().map(|it| it.floor.unwrap_or(low)).fold(0.0, f64::min).max(low);
    if storage.dtype.bits() > 8 {
        return (WIDE_MARGIN * low, WIDE_MARGIN * high);
    }
    let varying = Vec::from_iter(histograms.iter().filter(|it| it.range.1 - it.range.0 > MIN_SPAN));
    if varying.iter().any(|it| it.curves.is_none() || it.floor.is_some()) {
        return (low, high);
    }
    let ends = |extreme: f64| {
        let candidates =
            (0..if extreme == 0.0 { 1 } else { CANDIDATES }).map(|shrinks| extreme * SHRINKING.powi(shrinks));
        let losses = |end: f64| {
            varying
                .iter()
                .filter(|_| end != 0.0)
                .map(|it| it.losses(end))
                .fold((0.0, 0.0), |a, b| (a.0 + b.0, a.1 + b.1))
        };
        Vec::from_iter(candidates.map(|end| (end, losses(end))))
    };
    let (lows, highs) = (ends(low), ends(high));
    let pairs = lows.iter().flat_map(|low| highs.iter().map(move |high| (low, high)));
    let priced = pairs.map(|(&(low, below), &(high, above))| {
        (storage.step((low, high)).powi(2) * (below.0 + above.0) + below.1 + above.1, (low, high))
    });
    priced.reduce(|best, other| if other.0 < best.0 { other } else { best }).map_or((low, high), |(_, range)| range)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(values: &[f32]) -> Histogram {
        Histogram::of(values, with_zero(values), None, 0).unwrap()
    }

    #[test]
    fn samples_of_any_sizes_add_up_to_the_histogram_of_all() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut sample = |size: f32| Vec::from_iter((0..999).map(|_| (random.i32(-300..900) as f32 + 0.37) * size));
        let samples = [sample(1.0), vec![0.0; 5], sample(1.0 / 64.0), sample(-8.0)];
        let (mut sum, whole) = (of(&samples[0]), of(&samples.concat()));
        samples[1..].iter().for_each(|other| sum.add(of(other)));
        assert_eq!((sum.range, sum.below, &sum.counts), (whole.range, whole.below, &whole.counts));
        assert_eq!(sum.counts.iter().sum::<f32>(), 3.0 * 999.0);
    }

    #[test]
    fn another_range_loses_no_count() {
        for range in [(-1.0, 2.0), (-40.0, 0.5), (0.0, 0.0), (-3.0, 900.0)] {
            let mut histogram = of(&[-3.0, -0.5, 0.25, 1.0, 8.0]);
            histogram.set_range(range);
            let kept = if range.0 == 0.0 { 3.0 } else { 5.0 };
            assert!((histogram.counts.iter().sum::<f32>() - kept).abs() < 1e-2, "{range:?}");
            assert_eq!(histogram.range, (range.0.into(), range.1.into()));
        }
    }
}
