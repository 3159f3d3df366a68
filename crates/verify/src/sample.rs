//! Seeded data for one input.

use fastrand::Rng;
use inseam_ir::{DType, Element, Tensor, TensorType};

use crate::hints::Hints;

/// No seeded input is larger, whatever size a file declares.
const MAX_ELEMENTS: usize = 1 << 27;
/// Nor are the inputs of one call together.
const MAX_TOTAL_ELEMENTS: usize = 1 << 30;
/// Bounds no further apart than this are sampled from end to end.
const COMPACT_SPAN: f64 = 131_072.0;
/// A float bound past this says nothing, and would only overflow.
const UNBOUNDED: f64 = 1e30;
const LARGEST_SIZE: f64 = 9.0;
/// More floats than this are data, and not a setting.
pub(crate) const MAX_CONTROL_ELEMENTS: usize = 8;
const SMALL_SHARE: f64 = 1.0 / 16.0;
/// The rest of a larger tensor is made of runs of these, from random places. No axis is likely to fit their length.
const MAX_DRAWN: usize = 1 << 18;
const COPIED_RUN: usize = 251;
/// Fewer values are drawn one by one.
const MIN_BULK: usize = 1 << 12;

/// Where in an input's domain the values lie.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Spread {
    /// Within ±1, or all of a compact domain.
    Usual,
    Positive,
    Negative,
    /// Past the knees of activations, with ties, zeros and thresholds among the values.
    Wide,
    /// Close to zero, where constant terms dominate.
    Small,
    /// As far out as the domain goes, its ends included.
    Extreme,
    /// Usual values with infinities among them, where the domain has no end.
    Infinite,
    /// The same with NaNs.
    NotANumber,
    /// Every element is the threshold, or the value beside one, with this number.
    Landmark(usize),
    /// For floats that are no indices, with both ends among them. Other inputs get their usual values.
    Between(f64, f64),
}

/// A retreat from values that made the original fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Narrowing {
    None,
    Nonzero,
    Within(f64, f64),
    /// Inputs of a few floats lie between 1 and 2, and other floats that decide lengths are small.
    NearOne,
}

impl Narrowing {
    const LADDER: [Narrowing; 6] = {
        use Narrowing::*;
        [None, Nonzero, Within(0.0, 7.0), Within(0.0, 1.0), Within(1.0, 1.0), Within(0.0, 0.0)]
    };

    /// The steps of retreat that make a difference to these domains, starting with none.
    pub fn ladder<'a>(domains: impl IntoIterator<Item = &'a Domain>) -> &'static [Narrowing] {
        let steps = |domain: &Domain| match domain.element.dtype.is_integer() {
            true if domain.element.is_quantized() => 2,
            true => Narrowing::LADDER.len(),
            false => 1,
        };
        &Narrowing::LADDER[..domains.into_iter().map(steps).max().unwrap_or(1)]
    }
}

/// What an input is for, as far as its readers tell.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Data,
    /// Positions in a table, or flags. They are whole numbers, even as floats.
    Index,
    Mask,
}

/// The stored values that an input may hold.
#[derive(Clone, Debug)]
pub(crate) struct Domain {
    pub element: Element,
    pub low: f64,
    pub high: f64,
    pub role: Role,
    /// The values decide shapes or trip counts.
    pub is_size: bool,
    /// Thresholds, each with a value above and one below.
    pub landmarks: Vec<f64>,
    /// Many floats or bytes are drawn in a quicker way. A model has few inputs, but thousands of patches.
    pub is_for_patch: bool,
}

impl Domain {
    /// `range` is a promise, and overrules `hints` where the two disagree.
    pub fn new(element: &Element, range: Option<(f64, f64)>, hints: &Hints) -> Result<Domain, String> {
        let dtype = element.dtype;
        if !dtype.is_numeric() {
            return Err(format!("there is no seeded data of type {dtype}"));
        }
        let largest = if dtype == DType::F16 { 65504.0 } else { f64::INFINITY };
        let mut bounds = dtype.bounds().map_or((-largest, largest), |(low, high)| (low as f64, high as f64));
        if let Some((low, high)) = range {
            let (low, high) = if dtype.is_float() { (low, high) } else { (low.ceil(), high.floor()) };
            bounds = intersect(bounds, (low, high)).ok_or_else(|| format!("no {dtype} lies in {low}:{high}"))?;
        }
        let is_count = dtype.is_integer() && !element.is_quantized();
        let limit = hints.index_limit.map(|limit| (0.0, (limit - 1) as f64));
        let limit = limit.or((hints.is_flag() && !element.is_quantized()).then_some((0.0, 1.0)));
        for window in limit.into_iter().chain((hints.is_size && is_count).then_some((-1.0, LARGEST_SIZE))) {
            bounds = intersect(bounds, window).unwrap_or(bounds);
        }
        let beside = |&c: &f64| {
            let step = if dtype.is_float() { (c.abs() / 2.0).max(0.5) } else { 1.0 };
            [c, c + step, c - step].map(|value| if dtype.is_float() { value } else { value.round() })
        };
        let usable = |value: &f64| !element.is_quantized() && (bounds.0..=bounds.1).contains(value);
        let landmarks = hints.landmarks.iter().flat_map(beside).filter(usable).collect();
        let role = match () {
            _ if limit.is_some() => Role::Index,
            _ if hints.is_mask => Role::Mask,
            _ => Role::Data,
        };
        Ok(Domain {
            element: element.clone(),
            low: bounds.0,
            high: bounds.1,
            role,
            is_size: hints.is_size,
            landmarks,
            is_for_patch: false,
        })
    }

    pub fn sample(&self, rng: &mut Rng, shape: &[usize], spread: Spread, narrowing: Narrowing) -> Tensor {
        let (is_float, is_integer) = (self.element.dtype.is_float(), self.element.dtype.is_integer());
        let (window, marks, avoided) = match narrowing {
            Narrowing::Within(low, high) if is_integer && !self.element.is_quantized() => {
                (self.fitted((low, high)), Vec::new(), None)
            }
            Narrowing::NearOne if is_float && shape.iter().product::<usize>() <= MAX_CONTROL_ELEMENTS => {
                (self.fitted((1.0, 2.0)), Vec::new(), None)
            }
            Narrowing::NearOne if is_float && self.is_size && self.role == Role::Data && self.is_unbounded() => {
                let (low, high) = self.window(spread);
                ((SMALL_SHARE * low, SMALL_SHARE * high), Vec::new(), None)
            }
            _ => {
                let avoids_zero = narrowing != Narrowing::None && is_integer && self.zero() < self.high;
                (self.window(spread), self.marks(spread), avoids_zero.then(|| self.zero()))
            }
        };
        let (whole, count) = (window.0 as i64..=window.1 as i64, shape.iter().product());
        let draw = |rng: &mut Rng| {
            let value = match () {
                _ if !marks.is_empty() && rng.u8(..4) == 0 => marks[rng.usize(..marks.len())],
                _ if is_float && self.role != Role::Index => window.0 + rng.f64() * (window.1 - window.0),
                _ => rng.i64(whole.clone()) as f64,
            };
            if Some(value) == avoided { value + 1.0 } else { value }
        };
        let reaches_ends = spread == Spread::Extreme || (is_float && matches!(spread, Spread::Between(..)));
        let ends = (reaches_ends && narrowing == Narrowing::None).then_some([window.0, window.1]);
        let (element, shape, drawn) = (self.element.clone(), shape.to_vec(), MAX_DRAWN.min(count));
        match element.dtype {
            DType::F32 => {
                let values = match self.role {
                    Role::Data | Role::Mask if self.is_for_patch && drawn >= MIN_BULK => {
                        floats_in_bulk(rng, drawn, window, &marks)
                    }
                    _ => (0..drawn).map(|_| draw(rng) as f32).collect(),
                };
                Tensor::from_vec(element, shape, fill(rng, values, count, ends.map(|ends| ends.map(|end| end as f32))))
            }
            DType::I8 | DType::U8 => {
                let values = match avoided {
                    None if self.is_for_patch && drawn >= MIN_BULK => bytes_in_bulk(rng, drawn, window, &marks),
                    _ => (0..drawn).map(|_| draw(rng) as i32 as u8).collect(),
                };
                Tensor::from_vec(
                    element,
                    shape,
                    fill(rng, values, count, ends.map(|ends| ends.map(|end| end as i32 as u8))),
                )
            }
            _ => {
                let values = (0..drawn).map(|_| draw(rng)).collect();
                Tensor::from_floats(element, shape, &fill(rng, values, count, ends))
            }
        }
    }

    /// The greatest magnitude in the domain.
    pub fn reach(&self) -> f64 {
        self.low.abs().max(self.high.abs())
    }

    pub fn is_unbounded(&self) -> bool {
        self.low.is_infinite() && self.high.is_infinite()
    }

    fn zero(&self) -> f64 {
        self.element.per_tensor().map_or(0.0, |(_, zero_point)| zero_point as f64)
    }

    fn window(&self, spread: Spread) -> (f64, f64) {
        let (low, high, dtype) = (self.low, self.high, self.element.dtype);
        let (span, zero) = (high - low, self.zero());
        let is_compact = self.role == Role::Index || (span <= COMPACT_SPAN && (dtype != DType::F16 || span < 65504.0));
        let middle = if low < zero && zero < high { zero } else { low + span / 2.0 };
        let around_zero = |reach: f64| (zero - reach.max(2.0), zero + reach.max(2.0));
        let window = match (spread, dtype.is_float()) {
            (Spread::Landmark(number), _) => {
                self.landmarks.get(number).map_or_else(|| self.window(Spread::Usual), |&mark| (mark, mark))
            }
            (Spread::Between(low, high), true) if self.role != Role::Index => (low, high),
            (Spread::Infinite | Spread::NotANumber | Spread::Between(..), _) => self.window(Spread::Usual),
            (Spread::Wide, true) => (-4.0, 4.0),
            (Spread::Small, true) => (-0.03, 0.03),
            (Spread::Positive, _) if is_compact => (middle, high),
            (Spread::Negative, _) if is_compact => (low, middle),
            (Spread::Wide, _) if is_compact => around_zero(span / 8.0),
            (Spread::Small, _) if is_compact => around_zero(span / 128.0),
            _ if is_compact => (low, high),
            (Spread::Usual, true) => (-1.0, 1.0),
            (Spread::Positive, true) => (0.05, 1.0),
            (Spread::Negative, true) => (-1.0, -0.05),
            (Spread::Usual, false) => (0.0, 9.0),
            (Spread::Positive, false) => (0.0, 1.0),
            (Spread::Negative, false) => (-9.0, -1.0),
            (Spread::Wide, false) => (0.0, 255.0),
            (Spread::Small, false) => (-4.0, 4.0),
            (Spread::Extreme, _) => self.extremes(),
        };
        self.fitted(window)
    }

    /// Known ends, and otherwise far enough out to show a type that is too narrow.
    fn extremes(&self) -> (f64, f64) {
        let dtype = self.element.dtype;
        let (type_end, reach) = match dtype.bits() {
            _ if dtype == DType::F16 => (65504.0, 30.0),
            _ if dtype.is_float() => (UNBOUNDED, 30.0),
            64 => (2f64.powi(53), 2f64.powi(40)),
            _ => (f64::from(i32::MAX), 2f64.powi(26)),
        };
        let low = if self.low > -type_end { self.low } else { self.high.min(0.0) - reach };
        (low, if self.high < type_end { self.high } else { low.max(0.0) + reach })
    }

    /// The part of the window inside the domain, or else as wide a part of the domain next to it.
    fn fitted(&self, (low, high): (f64, f64)) -> (f64, f64) {
        let (low, high) = match intersect((low, high), (self.low, self.high)) {
            Some(inside) if inside.0 < inside.1 || low == high || !self.element.dtype.is_float() => inside,
            _ if high <= self.low => (self.low, self.high.min(self.low + (high - low))),
            _ => (self.low.max(self.high - (high - low)), self.high),
        };
        if self.element.dtype.is_float() { (low, high) } else { (low.ceil(), high.floor().max(low.ceil())) }
    }

    /// Values that chance alone would not produce.
    fn marks(&self, spread: Spread) -> Vec<f64> {
        let ties =
            (-6..=6).map(|n| if self.element.dtype.is_float() { f64::from(n) / 2.0 } else { f64::from(n.max(0)) });
        let (low, high) = self.window(spread);
        match spread {
            Spread::Wide => ties.filter(|tie| (low..=high).contains(tie)).chain(self.landmarks.clone()).collect(),
            Spread::Extreme => vec![low, high],
            Spread::Infinite if self.is_unbounded() => vec![self.low, self.low, self.high],
            Spread::NotANumber if self.is_unbounded() => vec![f64::NAN],
            _ => Vec::new(),
        }
    }
}

/// Floats in a window, a quarter of which are marks if there are any. Nothing here branches on chance, which is slow.
fn floats_in_bulk(rng: &mut Rng, count: usize, (low, high): (f64, f64), marks: &[f64]) -> Vec<f32> {
    let step = (high - low) / 2f64.powi(32);
    let mut values = vec![0.0; count.next_multiple_of(2)];
    for pair in values.as_chunks_mut().0 {
        let bits = rng.u64(..);
        *pair = [bits as u32, (bits >> 32) as u32].map(|bits| (low + f64::from(bits) * step) as f32);
    }
    values.truncate(count);
    with_marks(rng, values, Vec::from_iter(marks.iter().map(|&mark| mark as f32)))
}

/// The same for whole numbers that are stored in a byte.
fn bytes_in_bulk(rng: &mut Rng, count: usize, (low, high): (f64, f64), marks: &[f64]) -> Vec<u8> {
    let (low, span) = (low as i32, (high - low) as i32 + 1);
    let mut values = vec![0; count.next_multiple_of(4)];
    for four in values.as_chunks_mut().0 {
        let bits = rng.u64(..);
        *four = [0, 16, 32, 48].map(|shift| (low + ((i32::from((bits >> shift) as u16) * span) >> 16)) as u8);
    }
    values.truncate(count);
    with_marks(rng, values, Vec::from_iter(marks.iter().map(|&mark| mark as i32 as u8)))
}

fn with_marks<T: Copy>(rng: &mut Rng, mut values: Vec<T>, marks: Vec<T>) -> Vec<T> {
    let count = values.len();
    if !marks.is_empty() {
        // Some places are hit twice.
        for _ in 0..count * 2 / 7 {
            let bits = rng.u64(..);
            let below = |bits: u32, end: usize| ((u64::from(bits) * end as u64) >> 32) as usize;
            values[below(bits as u32, count)] = marks[below((bits >> 32) as u32, marks.len())];
        }
    }
    values
}

/// Brings drawn values up to their `count`, with `ends` side by side somewhere if there is room.
fn fill<T: Copy>(rng: &mut Rng, mut values: Vec<T>, count: usize, ends: Option<[T; 2]>) -> Vec<T> {
    values.reserve_exact(count - values.len());
    while values.len() < count {
        let start = rng.usize(..MAX_DRAWN - COPIED_RUN);
        values.extend_from_within(start..start + COPIED_RUN.min(count - values.len()));
    }
    if let Some(ends) = ends.filter(|_| count >= 4) {
        values[rng.usize(..count - 1)..][..2].copy_from_slice(&ends);
    }
    values
}

fn intersect(a: (f64, f64), b: (f64, f64)) -> Option<(f64, f64)> {
    Some((a.0.max(b.0), a.1.min(b.1))).filter(|(low, high)| low <= high)
}

/// Refuses a shape that is too large to fill.
pub(crate) fn check_size(ty: &TensorType, shape: &[usize]) -> Result<(), String> {
    let ty = ty.with_dims(shape.iter().copied());
    match ty.element_count() {
        Some(..=MAX_ELEMENTS) => Ok(()),
        _ => Err(format!("{ty} is too large for seeded data")),
    }
}

/// Refuses inputs that are too large together. One that is so by itself is left to [`check_size`].
pub(crate) fn check_total(types: impl Iterator<Item = TensorType>) -> Result<(), String> {
    let counts = types.filter_map(|ty| ty.element_count()).filter(|&count| count <= MAX_ELEMENTS);
    match counts.fold(0, usize::saturating_add) {
        ..=MAX_TOTAL_ELEMENTS => Ok(()),
        total => Err(format!("inputs of {total} elements in all are too large for seeded data")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPREADS: [Spread; 7] = {
        use Spread::*;
        [Usual, Positive, Negative, Wide, Small, Extreme, Landmark(0)]
    };

    #[test]
    fn samples_stay_inside_a_range_and_reach_its_ends() {
        let hints = Hints { landmarks: vec![500.0], ..Hints::default() };
        let ranges = [(-3.0, 7.0), (100.0, 100.0), (2.0, 1e6), (-1e6, -64.0), (0.0, 1.0)];
        for (dtype, range) in [DType::F32, DType::I32, DType::I64].into_iter().flat_map(|d| ranges.map(|r| (d, r))) {
            let domain = Domain::new(&dtype.into(), Some(range), &hints).unwrap();
            let mut seen = (f64::INFINITY, f64::NEG_INFINITY);
            for (spread, narrowing) in SPREADS.into_iter().flat_map(|s| Narrowing::LADDER.map(|n| (s, n))) {
                for value in domain.sample(&mut Rng::with_seed(1), &[32], spread, narrowing).to_floats().unwrap() {
                    seen = (seen.0.min(value), seen.1.max(value));
                }
            }
            assert_eq!(seen, range, "{dtype}");
        }
    }

    #[test]
    fn many_floats_are_distinct_but_for_a_quarter_of_marks() {
        let domain = Domain { is_for_patch: true, ..Domain::new(&DType::F32.into(), None, &Hints::default()).unwrap() };
        let draw =
            |spread| domain.sample(&mut Rng::with_seed(1), &[9999], spread, Narrowing::None).to_floats().unwrap();
        let (marks, others): (Vec<f64>, Vec<f64>) = draw(Spread::Wide).iter().partition(|&&x| (2.0 * x).fract() == 0.0);
        let distinct = |values: &[f64]| std::collections::BTreeSet::from_iter(values.iter().map(|x| x.to_bits())).len();
        assert!((2300..2700).contains(&marks.len()) && distinct(&marks) == 13, "{}", marks.len());
        assert!(distinct(&others) + 9 > others.len() && others.iter().all(|x| x.abs() <= 4.0));
        assert!([-3.99, 3.99].iter().all(|end| others.iter().any(|x| x / end > 1.0)));
        assert!(draw(Spread::NotANumber).iter().any(|x| x.is_nan()));
    }

    #[test]
    fn many_bytes_take_every_value_of_their_range_and_no_other() {
        for (dtype, low, high) in [(DType::I8, -128, 127), (DType::U8, 0, 255), (DType::I8, -3, 9)] {
            let domain = Domain::new(&dtype.into(), Some((low as f64, high as f64)), &Hints::default()).unwrap();
            let (domain, rng) = (Domain { is_for_patch: true, ..domain }, &mut Rng::with_seed(1));
            let drawn = domain.sample(rng, &[9999], Spread::Usual, Narrowing::None).to_ints().unwrap();
            assert!(std::collections::BTreeSet::from_iter(drawn).into_iter().eq(low..=high), "{dtype}");
        }
    }

    #[test]
    fn a_range_that_holds_no_value_is_refused() {
        let refusal = Domain::new(&DType::U8.into(), Some((300.0, 400.0)), &Hints::default()).unwrap_err();
        assert_eq!(refusal, "no uint8 lies in 300:400");
    }
}
