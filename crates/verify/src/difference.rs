//! How far apart two tensors are, and how far they may be.

use std::fmt;

use inseam_eval::peak;
use inseam_ir::{DType, Tensor};

/// The share of an output's peak by which floats may differ.
pub const DEFAULT_TOLERANCE: f64 = 1e-4;

/// Smaller peaks are underflow, where relative error means nothing.
const LEAST_PEAK: f64 = 1e-30;

/// The largest difference between some tensors and the ones expected.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Difference {
    /// Among floats, as a share of the expected tensor's peak.
    pub share: f64,
    /// Among integers and booleans, in stored units.
    pub steps: u64,
    /// A difference that no number measures, such as another shape or a NaN out of place.
    pub fault: Option<String>,
}

impl Difference {
    pub(crate) fn fault(fault: impl Into<String>) -> Difference {
        Difference { fault: Some(fault.into()), ..Difference::default() }
    }

    /// Grows to cover `other` too.
    pub fn include(&mut self, other: &Difference) {
        self.share = self.share.max(other.share);
        self.steps = self.steps.max(other.steps);
        self.fault = self.fault.take().or_else(|| other.fault.clone());
    }

    /// `least_peak` stands in for a lower peak. `slack`, unless empty, is forgiven at each element.
    pub(crate) fn between(expected: &Tensor, found: &Tensor, least_peak: f64, slack: &[f64]) -> Difference {
        if expected.shape() != found.shape() || expected.element() != found.element() {
            return Difference::fault(format!("{} where {} is expected", found.ty(), expected.ty()));
        }
        if expected.bytes() == found.bytes() {
            return Difference::default();
        }
        let of_peak = |largest: f64| Difference {
            share: largest / peak(expected).max(least_peak).max(LEAST_PEAK),
            ..Difference::default()
        };
        if expected.dtype() == DType::F32 && slack.is_empty() && expected.is_finite() && found.is_finite() {
            return of_peak(largest_gap(&expected.values(), &found.values()));
        }
        let slack = slack.iter().copied().chain(std::iter::repeat(0.0));
        if let Some((expected, found)) = expected.to_ints().zip(found.to_ints()) {
            let gap = |((a, b), slack): ((&i64, i64), f64)| a.abs_diff(b).saturating_sub(slack as u64);
            let steps = expected.iter().zip(found).zip(slack).map(gap).max().unwrap_or(0);
            return Difference { steps, ..Difference::default() };
        }
        let Some((expected, found)) = expected.to_floats().zip(found.to_floats()) else {
            return Difference::fault("other contents");
        };
        let mut largest = 0f64;
        for ((&a, b), slack) in expected.iter().zip(found).zip(slack) {
            if a.is_finite() && b.is_finite() {
                largest = largest.max((a - b).abs() - slack);
            } else if a != b && !(a.is_nan() && b.is_nan()) && slack != f64::INFINITY {
                return Difference::fault(format!("{} where {} is expected", b as f32, a as f32));
            }
        }
        of_peak(largest)
    }
}

/// The largest difference between two lists of finite numbers.
fn largest_gap(expected: &[f32], found: &[f32]) -> f64 {
    // Independent chains of comparisons can be vectorized.
    let mut gaps = [0f64; 8];
    for (expected, found) in expected.chunks(gaps.len()).zip(found.chunks(gaps.len())) {
        for ((largest, &a), &b) in gaps.iter_mut().zip(expected).zip(found) {
            let gap = (f64::from(a) - f64::from(b)).abs();
            *largest = if gap > *largest { gap } else { *largest };
        }
    }
    gaps.into_iter().fold(0.0, f64::max)
}

/// The distance from 1 to the next number of a float type.
pub(crate) fn epsilon(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 2f64.powi(-7),
        DType::F16 => 2f64.powi(-10),
        DType::F64 => f64::EPSILON,
        _ => f32::EPSILON.into(),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Tolerance {
    /// Equal values: NaN equals NaN, and the two zeros are one.
    Exact,
    /// The default share or the rounding of a narrow float, and one quantization step.
    Rounding,
    /// This share of a float's peak, or of a quantized type's span, though never less than one step.
    Share(f64),
    /// Any difference that can be measured.
    Unlimited,
}

impl Tolerance {
    pub fn allows(self, difference: &Difference, dtype: DType, is_quantized: bool) -> bool {
        let span = dtype.bounds().map_or(0.0, |(low, high)| high as f64 - low as f64);
        let (share, steps) = match self {
            Tolerance::Unlimited => return difference.fault.is_none(),
            Tolerance::Exact => (0.0, 0),
            Tolerance::Rounding => (DEFAULT_TOLERANCE.max(2.0 * epsilon(dtype)), 1),
            Tolerance::Share(share) => (share, ((share * span.min(f64::from(u16::MAX))) as u64).max(1)),
        };
        let steps = if is_quantized { steps } else { 0 };
        difference.fault.is_none() && difference.share <= share && difference.steps <= steps
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(fault) = &self.fault {
            return f.write_str(fault);
        }
        let share = (self.share > 0.0).then(|| format!("{:.1e} of the peak", self.share));
        let steps = (self.steps > 0).then(|| format!("{} step{}", self.steps, if self.steps == 1 { "" } else { "s" }));
        let parts: Vec<String> = share.into_iter().chain(steps).collect();
        if parts.is_empty() { f.write_str("none") } else { f.write_str(&parts.join(" and ")) }
    }
}

#[cfg(test)]
mod tests {
    use inseam_ir::Element;

    use super::*;

    fn passes(tolerance: Tolerance, element: impl Into<Element>, expected: &[f64], found: &[f64]) -> bool {
        let element = element.into();
        let [expected, found] = [expected, found].map(|v| Tensor::from_floats(element.clone(), vec![v.len()], v));
        tolerance.allows(&Difference::between(&expected, &found, 0.0, &[]), element.dtype, element.is_quantized())
    }

    #[test]
    fn floats_are_judged_against_the_peak() {
        assert!(passes(Tolerance::Rounding, DType::F32, &[100.0, 0.0], &[100.0, 0.009]));
        assert!(!passes(Tolerance::Rounding, DType::F32, &[100.0, 0.0], &[100.0, 0.011]));
        assert!(!passes(Tolerance::Rounding, DType::F32, &[1e-12], &[2e-12]));
        assert!(!passes(Tolerance::Exact, DType::F32, &[1.0], &[1.0000002]));
        assert!(passes(Tolerance::Exact, DType::F32, &[0.0], &[-0.0]));
    }

    #[test]
    fn nan_and_infinity_must_match_in_place() {
        let (nan, infinity, loose) = (f64::NAN, f64::INFINITY, Tolerance::Share(1e9));
        assert!(passes(Tolerance::Exact, DType::F32, &[nan, infinity], &[-nan, infinity]));
        for (expected, found) in [(1.0, nan), (nan, 1.0), (infinity, -infinity), (infinity, 3e38), (infinity, nan)] {
            assert!(!passes(loose, DType::F32, &[expected], &[found]), "{expected} {found}");
        }
        assert!(!passes(Tolerance::Rounding, DType::F32, &[infinity, 1.0], &[infinity, 2.0]));
    }

    #[test]
    fn only_quantized_integers_may_move_a_step() {
        let quantized = Element::quantized(DType::I8, 0.1, 0);
        assert!(passes(Tolerance::Rounding, quantized.clone(), &[5.0], &[6.0]));
        assert!(!passes(Tolerance::Rounding, quantized.clone(), &[5.0], &[7.0]));
        assert!(passes(Tolerance::Share(0.01), quantized, &[5.0], &[7.0]));
        assert!(!passes(Tolerance::Share(0.5), DType::I32, &[5.0], &[6.0]));
        let [big, next] = [1 << 60, (1 << 60) + 1].map(|value| Tensor::from_ints(DType::I64, vec![], &[value]));
        assert_eq!(Difference::between(&big, &next, 0.0, &[]).steps, 1);
    }
}
