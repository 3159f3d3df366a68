//! Figures of whole tensors, by which results are judged.

use inseam_ir::Tensor;

use crate::buffer::aligned;
use crate::kernels::finite_peak;
use crate::kernels::simd::{LANES, vectorized};
use crate::real_values;

/// So many floats stay in the cache.
const CONVERTED_AT_ONCE: usize = 1 << 16;

/// The greatest finite magnitude in a tensor of floats, and zero for any other.
pub fn peak(tensor: &Tensor) -> f64 {
    aligned(tensor.clone()).and_then(|tensor| finite_peak(tensor.dtype(), tensor.bytes())).unwrap_or(0.0)
}

/// Sums over the elements that are expected to be finite.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ErrorSums {
    pub count: f64,
    /// Of the expected values, and of their squares.
    pub sum: f64,
    pub squares: f64,
    /// Of the squared differences.
    pub errors: f64,
}

impl ErrorSums {
    /// Of the real numbers that two tensors of one shape stand for. `None` if they hold no numbers.
    pub fn between(expected: &Tensor, found: &Tensor) -> Option<ErrorSums> {
        let is_even = |tensor: &Tensor| !tensor.element().is_quantized() || tensor.element().per_tensor().is_some();
        let (count, mut total) = (expected.element_count(), ErrorSums::default());
        let step = if is_even(expected) && is_even(found) { CONVERTED_AT_ONCE } else { count.max(1) };
        for start in (0..count).step_by(step) {
            let piece = |tensor: &Tensor| {
                let (size, length) = (tensor.dtype().size(), step.min(count - start));
                let bytes = tensor.bytes().slice(start * size..(start + length) * size);
                let shape = if length == count { tensor.shape().to_vec() } else { vec![length] };
                real_values(&Tensor::from_bytes(tensor.element().clone(), shape, bytes)?)
            };
            let own = ErrorSums::of(&piece(expected)?.values(), &piece(found)?.values());
            total.count += own.count;
            total.sum += own.sum;
            total.squares += own.squares;
            total.errors += own.errors;
        }
        Some(total)
    }

    /// The slices have one length.
    pub fn of(expected: &[f32], found: &[f32]) -> ErrorSums {
        #[inline(always)]
        fn add([count, sum, squares, errors]: &mut [[f64; LANES]; 4], expected: &[f32; LANES], found: &[f32; LANES]) {
            for lane in 0..LANES {
                let counts = expected[lane].is_finite();
                let [a, b, one] = [expected[lane], found[lane], 1.0].map(|x| f64::from(if counts { x } else { 0.0 }));
                count[lane] += one;
                sum[lane] += a;
                squares[lane] += a * a;
                errors[lane] += (a - b) * (a - b);
            }
        }
        let ((expected, expected_rest), (found, found_rest)) = (expected.as_chunks(), found.as_chunks());
        let mut sums = [[0.0; LANES]; 4];
        vectorized!(for (expected, found) in expected.iter().zip(found) {
            add(&mut sums, expected, found);
        });
        let padded = |rest: &[f32]| std::array::from_fn(|lane| rest.get(lane).copied().unwrap_or(f32::NAN));
        add(&mut sums, &padded(expected_rest), &padded(found_rest));
        let [count, sum, squares, errors] = sums.map(|lanes| lanes.iter().sum());
        ErrorSums { count, sum, squares, errors }
    }
}

#[cfg(test)]
mod tests {
    use inseam_ir::{DType, Element};

    use super::*;

    #[test]
    fn a_long_quantized_tensor_is_summed_whole() {
        let (element, count) = (Element::quantized(DType::U8, 0.5, 1), 2 * CONVERTED_AT_ONCE + 3);
        let [expected, found] = [2.0, 3.0].map(|value| Tensor::filled(element.clone(), vec![1, count], value));
        let count = count as f64;
        let sums = ErrorSums { count, sum: 2.0 * count, squares: 4.0 * count, errors: count };
        assert_eq!(ErrorSums::between(&expected, &found), Some(sums));
    }

    #[test]
    fn sums_cover_every_element_that_is_expected_to_be_finite() {
        let (mut expected, found) = ([2.0; 19], [3.0; 19]);
        (expected[1], expected[18]) = (f32::INFINITY, f32::NAN);
        assert_eq!(ErrorSums::of(&expected, &found), ErrorSums { count: 17.0, sum: 34.0, squares: 68.0, errors: 17.0 });
    }
}
