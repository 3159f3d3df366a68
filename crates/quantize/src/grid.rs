//! The steps to which real numbers are rounded.

use inseam_ir::{DType, Element, Tensor};

/// Keeps the scale of a tensor of zeros above zero.
pub(crate) const MIN_SPAN: f64 = 1e-12;
/// Adding this rounds a float to a whole number, in a way that compilers vectorize.
pub(crate) const ROUNDER: f32 = 12_582_912.0;

/// The type of activations of one width.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Storage {
    pub dtype: DType,
    /// The zero point must be 0.
    pub is_symmetric: bool,
}

impl Storage {
    fn bounds(self) -> (f64, f64) {
        self.dtype.bounds().map_or((0.0, 1.0), |(low, high)| (low as f64, high as f64))
    }

    /// The size of a step for a range that includes zero.
    pub fn step(self, (low, high): (f64, f64)) -> f64 {
        let (least, most) = self.bounds();
        if self.is_symmetric {
            high.max(-low).max(MIN_SPAN) / most
        } else {
            (high - low).max(MIN_SPAN) / (most - least)
        }
    }

    pub fn spanning(self, (low, high): (f64, f64)) -> Element {
        self.with_step(self.step((low.min(0.0), high.max(0.0))), low.min(0.0))
    }

    /// The range of a kernel that divides it into a power of two of steps.
    pub fn fixed(self, (low, high): (f64, f64)) -> Element {
        let steps = (self.dtype.bits() as f64).exp2();
        self.with_step(if self.is_symmetric { 2.0 * high.max(-low) } else { high - low } / steps, low)
    }

    fn with_step(self, step: f64, low: f64) -> Element {
        let ((least, most), step) = (self.bounds(), f64::from(step as f32));
        let zero = if self.is_symmetric { 0.0 } else { (least - low / step).round().clamp(least, most) };
        Element::quantized(self.dtype, step, zero as i64)
    }

    /// A type for a constant. One number is held exactly.
    pub fn holding(self, tensor: &Tensor) -> Element {
        let values = tensor.values::<f32>();
        let finite = || values.iter().map(|&value| f64::from(value)).filter(|value| value.is_finite());
        let (low, high) = (finite().fold(0.0, f64::min), finite().fold(0.0, f64::max));
        match tensor.uniform_value().filter(|value| value.is_finite()) {
            Some(0.0) => self.with_step(1.0, 0.0),
            Some(value) => self.with_step(value.abs() / (self.dtype.bits() as f64 - 2.0).exp2(), low),
            None => self.spanning((low, high)),
        }
    }
}

/// The stored integers nearest to float32 numbers.
pub(crate) fn quantized(tensor: &Tensor, element: &Element) -> Tensor {
    let ((scale, zero), (least, most)) =
        (element.per_tensor().unwrap_or((1.0, 0)), element.dtype.bounds().unwrap_or_default());
    let step =
        |&value: &f32| ((f64::from(value) / scale).round() + zero as f64).clamp(least as f64, most as f64) as i64;
    Tensor::from_ints(
        element.clone(),
        tensor.shape().to_vec(),
        &Vec::from_iter(tensor.values::<f32>().iter().map(step)),
    )
}

/// The float32 numbers that quantizing and dequantizing leaves.
pub(crate) fn rounded(tensor: &Tensor, element: &Element) -> Tensor {
    let ((scale, zero), (least, most)) =
        (element.per_tensor().unwrap_or((1.0, 0)), element.dtype.bounds().unwrap_or_default());
    let (scale, low, high) = (scale as f32, (least - zero) as f32, (most - zero) as f32);
    let round = |&value: &f32| ((value / scale).clamp(low, high) + ROUNDER - ROUNDER) * scale;
    Tensor::from_vec::<f32>(DType::F32, tensor.shape().to_vec(), tensor.values::<f32>().iter().map(round).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const BYTE: Storage = Storage { dtype: DType::I8, is_symmetric: false };

    #[test]
    fn fixed_ranges_are_those_of_the_kernels() {
        let short = Storage { dtype: DType::I16, is_symmetric: true };
        let found =
            [BYTE.fixed((0.0, 1.0)), BYTE.fixed((-1.0, 1.0)), BYTE.fixed((-16.0, 0.0)), short.fixed((0.0, 1.0))];
        let expected = [(1.0 / 256.0, -128), (1.0 / 128.0, 0), (1.0 / 16.0, 127), (1.0 / 32768.0, 0)];
        assert_eq!(found.map(|element| element.per_tensor().unwrap()), expected);
    }

    #[test]
    fn one_number_is_held_exactly() {
        for number in [2.0, -1e-5, 0.0, 0.3] {
            let tensor = Tensor::from_floats(DType::F32, Vec::new(), &[number]);
            assert_eq!(rounded(&tensor, &BYTE.holding(&tensor)), tensor);
        }
    }
}
