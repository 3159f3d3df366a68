//! The element types that cases are made in.

use inseam_ir::DType::{self, *};
use inseam_ir::{Element, Granularity, Quantization, Tensor};

/// Scales are powers of two, so that their ratios meet a device's limits exactly.
const DATA_SCALE: f64 = 1.0 / 16.0;
const WEIGHT_SCALE: f64 = 1.0 / 128.0;
const PATTERN_LENGTH: usize = 61;

/// The types of an op's data and of its weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Typing {
    pub data: DType,
    pub is_quantized: bool,
    weights: DType,
    has_channel_scales: bool,
}

impl Typing {
    pub const FLOAT: Typing = Typing::plain(F32);
    pub const INT8: Typing = Typing::quantized(I8).weighing(I8, true);
    pub const UINT8: Typing = Typing::quantized(U8);
    pub const INT16: Typing = Typing::quantized(I16).weighing(I8, true);
    pub const DYNAMIC_RANGE: Typing = Typing::FLOAT.weighing(I8, true);
    pub const DYNAMIC_RANGE_PER_TENSOR: Typing = Typing::FLOAT.weighing(I8, false);
    pub const INT8_PER_TENSOR: Typing = Typing::quantized(I8);

    /// The most usual come first.
    pub const ALL: &[Typing] = &[
        Typing::FLOAT,
        Typing::INT8,
        Typing::UINT8,
        Typing::INT16,
        Typing::plain(F16),
        Typing::plain(I32),
        Typing::plain(I64),
        Typing::plain(Bool),
        Typing::plain(I8),
        Typing::plain(U8),
        Typing::plain(I16),
        Typing::INT8_PER_TENSOR,
        Typing::DYNAMIC_RANGE,
        Typing::DYNAMIC_RANGE_PER_TENSOR,
        Typing::INT8.weighing(I4, true),
        Typing::FLOAT.weighing(I4, true),
    ];

    pub const fn plain(data: DType) -> Typing {
        Typing { data, is_quantized: false, weights: data, has_channel_scales: false }
    }

    const fn quantized(data: DType) -> Typing {
        Typing { is_quantized: true, ..Typing::plain(data) }
    }

    const fn weighing(self, weights: DType, has_channel_scales: bool) -> Typing {
        Typing { weights, has_channel_scales, ..self }
    }

    /// Whether it differs from an earlier one in its weights alone.
    pub fn is_for_weights(self) -> bool {
        Typing::ALL.iter().find(|other| (other.data, other.is_quantized) == (self.data, self.is_quantized))
            != Some(&self)
    }

    pub fn element(self) -> Element {
        if self.is_quantized { centred(self.data, DATA_SCALE) } else { self.data.into() }
    }

    /// The types to try for a result, since some kernels insist on one scale and zero point.
    pub fn result_elements(self) -> Vec<Element> {
        let Some((low, high)) = self.data.bounds().filter(|_| self.is_quantized) else { return vec![self.element()] };
        let span = (high - low + 1) as f64;
        let from_zero = Element::quantized(self.data, 1.0 / span, low);
        vec![
            self.element(),
            from_zero,
            centred(self.data, 2.0 / span),
            Element::quantized(self.data, 16.0 / span, high),
        ]
    }

    pub fn weights(self, axis: usize, channels: usize) -> Element {
        if !self.is_quantized && self.weights == self.data {
            return self.data.into();
        }
        self.scaled(self.weights, WEIGHT_SCALE, axis, channels)
    }

    pub fn bias(self, channels: usize) -> Element {
        let sums = if self.data.bits() > 8 { I64 } else { I32 };
        if self.is_quantized { self.scaled(sums, DATA_SCALE * WEIGHT_SCALE, 0, channels) } else { self.data.into() }
    }

    fn scaled(self, dtype: DType, scale: f64, axis: usize, channels: usize) -> Element {
        if !self.has_channel_scales || channels == 1 {
            return centred(dtype, scale);
        }
        let scales = (0..channels).map(|channel| scale / (1 + channel % 2) as f64).collect();
        let (zero_points, granularity) = (vec![0; channels], Granularity::Axis(axis));
        Element::with_quantization(dtype, Quantization { scales, zero_points, granularity })
    }
}

/// With zero in the middle of the range.
fn centred(dtype: DType, scale: f64) -> Element {
    let middle = dtype.bounds().filter(|_| !dtype.is_signed_integer()).map_or(0, |(_, high)| high / 2 + 1);
    Element::quantized(dtype, scale, middle)
}

/// A constant of small positive numbers. It holds no 0 and no 1, which an optimiser would see through.
pub(crate) fn patterned(element: Element, shape: Vec<usize>) -> Tensor {
    let count: usize = shape.iter().product();
    let zero = element.per_tensor().map_or(0, |(_, zero_point)| zero_point) as f64;
    let unit = if element.dtype.is_float() { 0.13 } else { 1.0 };
    let numbers: Vec<f64> = (0..PATTERN_LENGTH.min(count)).map(|i| zero + unit * (2 + i * 7 % 5) as f64).collect();
    let pattern = Tensor::from_floats(element.dtype, vec![numbers.len()], &numbers);
    let mut bytes = pattern.bytes().repeat(count.div_ceil(PATTERN_LENGTH));
    bytes.truncate(count * element.dtype.size());
    Tensor::from_bytes(element, shape, bytes.into()).expect("the bytes fill the shape")
}
