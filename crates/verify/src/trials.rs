//! The inputs on which a patch is tried.

use fastrand::Rng;
use inseam_ir::{Dim, Tensor, Value};

use crate::crop;
use crate::sample::{Domain, Narrowing, Spread, check_size, check_total};

/// Small inputs get more trials, until each spread has about this many values.
const VALUES_PER_SPREAD: usize = 32;
const MAX_REPEATS: usize = 8;
/// Past this many elements, one trial holds enough cases to stand for several.
const LARGE: usize = 1 << 16;
const WORTH_CROPPING: usize = 1 << 13;
/// With this many elements, one wide trial is all but sure to hold each threshold.
const MEETS_LANDMARKS: usize = 1024;
const MAX_SWEEP_TRIALS: usize = 256;
/// A sweep of more than one trial may not fill more elements than this.
const MAX_SWEEP_ELEMENTS: usize = 1 << 17;

/// The sizes of a quiet signal, of pixels and of PCM samples.
pub(crate) const SCALES: [f64; 3] = [1e-3, 255.0, 32768.0];

#[derive(Clone, Copy, Debug)]
pub(crate) enum Trial {
    Seeded(Spread),
    /// This part of a sweep through every value, or pair of values, of 8-bit inputs.
    Sweep(usize),
}

pub(crate) struct Trials<'a> {
    domains: &'a [Domain],
    shapes: Vec<Vec<usize>>,
    /// The cases of the sweep, shuffled so that neighbouring elements are unrelated.
    cases: Vec<u16>,
    sweeps_pairs: bool,
    rng: Rng,
}

impl<'a> Trials<'a> {
    /// Every dynamic length is made of `length`.
    pub fn new(inputs: &[&Value], domains: &'a [Domain], length: usize) -> Result<Trials<'a>, String> {
        let shapes = inputs.iter().map(|input| shape(input, length)).collect::<Result<Vec<_>, _>>()?;
        check_total(inputs.iter().zip(&shapes).map(|(input, shape)| input.ty.with_dims(shape.iter().copied())))?;
        let mut trials = Trials { domains, shapes, cases: Vec::new(), sweeps_pairs: false, rng: Rng::with_seed(0) };
        if !domains.is_empty() && domains.iter().all(|domain| domain.element.dtype.size() == 1) {
            trials.plan_sweep();
        }
        Ok(trials)
    }

    /// Whether the inputs are large enough for smaller ones to save time, and get no sweep.
    pub fn are_worth_cropping(&self) -> bool {
        self.counts().sum::<usize>() > WORTH_CROPPING && self.cases.is_empty()
    }

    /// The same trials on smaller inputs. See [`crop::move_alike`].
    pub fn cropped(&self, moves_alike: bool) -> Vec<Trials<'a>> {
        let all = crop::cropped(&self.shapes, moves_alike);
        let (domains, sweeps_pairs) = (self.domains, false);
        let trials = |shapes| Trials { domains, shapes, cases: Vec::new(), sweeps_pairs, rng: Rng::with_seed(1) };
        all.into_iter().map(trials).collect()
    }

    /// Whether the trial only lies between others, on so many floats that those hold values of its size too.
    pub fn lies_between_scales(&self, trial: Trial) -> bool {
        let is_between = match trial {
            Trial::Seeded(Spread::Between(_, scale)) => scale == SCALES[1],
            Trial::Seeded(spread) => [Spread::Small, Spread::Extreme].contains(&spread),
            Trial::Sweep(_) => false,
        };
        is_between && self.is_large() && self.domains.iter().all(|domain| domain.is_unbounded())
    }

    pub fn is_large(&self) -> bool {
        self.counts().sum::<usize>() > LARGE
    }

    /// `non_finite` are the further spreads for floats without bounds. `scales` are for all floats.
    pub fn list(&self, non_finite: &[Spread], scales: &[f64]) -> Vec<Trial> {
        use Spread::*;
        if self.domains.is_empty() {
            return vec![Trial::Seeded(Usual)];
        }
        let spreads: &[Spread] =
            if self.is_large() { &[Wide, Small, Extreme] } else { &[Usual, Wide, Small, Positive, Extreme] };
        let repeats = (VALUES_PER_SPREAD / self.counts().max().unwrap_or(0).max(1)).clamp(1, MAX_REPEATS);
        let missed = self.domains.iter().zip(self.counts()).filter(|&(_, count)| count < MEETS_LANDMARKS);
        let landmarks = (0..missed.map(|(domain, _)| domain.landmarks.len()).max().unwrap_or(0)).map(Landmark);
        let has_floats = self.domains.iter().any(|domain| domain.element.dtype.is_float());
        let scaled = scales.iter().filter(|_| has_floats).map(|&scale| Between(-scale, scale));
        let seeded = spreads
            .iter()
            .copied()
            .cycle()
            .take(spreads.len() * repeats)
            .chain(landmarks)
            .chain(scaled)
            .map(Trial::Seeded);
        let odd = non_finite.iter().filter(|_| self.domains.iter().any(Domain::is_unbounded));
        let odd = odd.cycle().take(non_finite.len() * repeats).copied().map(Trial::Seeded);
        seeded.chain((0..self.sweep_trials(self.cases.len())).map(Trial::Sweep)).chain(odd).collect()
    }

    pub fn draw(&mut self, trial: Trial, narrowing: Narrowing) -> Vec<Tensor> {
        let spread = match trial {
            Trial::Sweep(part) => return (0..self.domains.len()).map(|input| self.sweep(input, part)).collect(),
            Trial::Seeded(spread) => spread,
        };
        let ends = self.domains.iter().zip(&self.shapes);
        ends.map(|(domain, shape)| domain.sample(&mut self.rng, shape, spread, narrowing)).collect()
    }

    fn counts(&self) -> impl Iterator<Item = usize> {
        self.shapes.iter().map(|shape| shape.iter().product())
    }

    fn sweep_trials(&self, cases: usize) -> usize {
        cases.div_ceil(self.counts().min().unwrap_or(0).max(1))
    }

    fn plan_sweep(&mut self) {
        let sizes: Vec<usize> = self.domains.iter().map(value_count).collect();
        let fits = |cases: usize| {
            let trials = self.sweep_trials(cases);
            trials == 1
                || (trials <= MAX_SWEEP_TRIALS && trials * self.counts().max().unwrap_or(0) <= MAX_SWEEP_ELEMENTS)
        };
        let pairs =
            (sizes.len() == 2 && self.shapes[0] == self.shapes[1]).then(|| sizes[0] * sizes[1]).filter(|&n| fits(n));
        let cases = pairs.or(sizes.into_iter().max().filter(|&n| fits(n))).unwrap_or(0);
        self.sweeps_pairs = pairs.is_some();
        self.cases = (0..cases).map(|case| case as u16).collect();
        self.rng.shuffle(&mut self.cases);
    }

    fn sweep(&self, input: usize, part: usize) -> Tensor {
        let (domain, shape) = (&self.domains[input], &self.shapes[input]);
        let (count, size) = (shape.iter().product::<usize>(), value_count(domain));
        let (offset, divisor) = match self.sweeps_pairs {
            true => (0, self.domains[..input].iter().map(value_count).product()),
            false => (input * 37, 1),
        };
        // Each lap starts one case later, so that rows as long as a lap do not all come out alike.
        let case = |at: usize| usize::from(self.cases[(at + at / self.cases.len() + offset) % self.cases.len()]);
        let value = |at: usize| domain.low as i64 + (case(part * count + at) / divisor % size) as i64;
        Tensor::from_ints(domain.element.clone(), shape.clone(), &(0..count).map(value).collect::<Vec<_>>())
    }
}

fn value_count(domain: &Domain) -> usize {
    (domain.high - domain.low) as usize + 1
}

fn shape(input: &Value, length: usize) -> Result<Vec<usize>, String> {
    let ty = &input.ty;
    let axis_length = |(axis, dim): (usize, &Dim)| {
        let default = input.default_shape.as_ref().and_then(|shape| shape.get(axis)).filter(|&&default| default > 1);
        match dim.with_all_symbols(length as i64) {
            Some(length) => usize::try_from(length).ok(),
            None => Some(default.copied().unwrap_or(length)),
        }
    };
    let shape: Option<Vec<usize>> = ty.dims().iter().enumerate().map(axis_length).collect();
    let shape =
        shape.filter(|_| ty.is_ranked()).ok_or_else(|| format!("no shape is known for an input of type {ty}"))?;
    check_size(ty, &shape).map(|()| shape)
}
