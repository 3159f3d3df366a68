//! How wrong a device's result is as a whole. Single elements may be far off in float16, wherever two values all but tie.

use inseam_eval::{ErrorSums, FLOAT16_MIN_NORMAL};
use inseam_ir::{DType, Tensor};

/// A greater [`deviation`] is a wrong result, and not the rounding of float16.
pub const WRONG: f64 = 0.03;

/// Quantized values that hardly leave their zero point are held to this many steps, so that one step is not wrong.
const LEAST_STEPS: f64 = 32.0;

/// What the size of the expected values is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Yardstick {
    /// Their root mean square, however small.
    Magnitude,
    /// The same, but no less than float16 holds with all its digits.
    Output,
    /// How much they differ from one another, which is all that a ranking sees.
    Spread,
}

/// The root-mean-square error as a share of the expected size; for indices and booleans, the share that differ.
///
/// It is infinite if a number has turned into NaN or infinity. Where none is expected, anything goes.
pub(crate) fn deviation(expected: &Tensor, found: &Tensor, yardstick: Yardstick) -> f64 {
    if expected.shape() != found.shape() {
        return f64::INFINITY;
    }
    if expected.bytes() == found.bytes() {
        return 0.0;
    }
    let (element, dtype) = (expected.element(), expected.dtype());
    let holds_steps = element.is_quantized() || (dtype.is_integer() && dtype.bits() <= 16);
    if !holds_steps && let Some((expected, found)) = expected.to_ints().zip(found.to_ints()) {
        return expected.iter().zip(&found).filter(|(a, b)| a != b).count() as f64 / expected.len() as f64;
    }
    let Some(ErrorSums { count, sum, squares, errors }) = ErrorSums::between(expected, found) else {
        return f64::INFINITY;
    };
    let floor = match yardstick {
        _ if holds_steps => LEAST_STEPS * element.per_tensor().map_or(1.0, |(step, _)| step),
        Yardstick::Magnitude => f64::MIN_POSITIVE,
        _ if dtype == DType::F64 => f64::MIN_POSITIVE,
        _ => FLOAT16_MIN_NORMAL,
    };
    let centre = if yardstick == Yardstick::Spread { sum / count } else { 0.0 };
    let size = (squares / count - centre * centre).max(0.0).sqrt().max(floor);
    let all_tie = || yardstick == Yardstick::Spread && expected.uniform().is_some();
    match errors {
        _ if errors.is_finite() && all_tie() => 0.0,
        0.0 => 0.0,
        _ if errors.is_finite() => (errors / count).sqrt() / size,
        _ => f64::INFINITY,
    }
}

/// The greatest deviation among pairs of tensors.
pub(crate) fn worst<'a>(
    expected: impl IntoIterator<Item = &'a Tensor>,
    found: impl IntoIterator<Item = &'a Tensor>,
    yardstick: Yardstick,
) -> f64 {
    expected.into_iter().zip(found).map(|(a, b)| deviation(a, b, yardstick)).fold(0.0, f64::max)
}

#[cfg(test)]
mod tests {
    use inseam_ir::Element;

    use super::*;

    fn of(element: impl Into<Element>, expected: &[f64], found: &[f64], yardstick: Yardstick) -> f64 {
        let element = element.into();
        let [expected, found] = [expected, found].map(|v| Tensor::from_floats(element.clone(), vec![v.len()], v));
        deviation(&expected, &found, yardstick)
    }

    #[test]
    fn a_lost_number_is_infinitely_wrong_and_a_lost_nan_is_not() {
        assert_eq!(of(DType::F32, &[1.0, 2.0], &[1.0, f64::NAN], Yardstick::Output), f64::INFINITY);
        assert_eq!(of(DType::F32, &[1.0, f64::NAN], &[1.0, 2.0], Yardstick::Output), 0.0);
    }

    #[test]
    fn each_yardstick_has_its_own_size() {
        assert_eq!(of(DType::F32, &[1e-9], &[0.0], Yardstick::Magnitude), 1.0);
        assert!(of(DType::F32, &[1e-9], &[0.0], Yardstick::Output) < 1e-4);
        assert_eq!(of(DType::F32, &[999.0, 1001.0], &[1000.0, 1000.0], Yardstick::Spread), 1.0);
    }

    #[test]
    fn indices_count_as_right_or_wrong() {
        assert_eq!(of(DType::I32, &[5000.0, 1.0], &[5001.0, 1.0], Yardstick::Output), 0.5);
    }
}
