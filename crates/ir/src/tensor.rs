use std::borrow::Cow;
use std::fmt;

use bytemuck::Pod;
use bytes::Bytes;
use half::{bf16, f16};

use crate::{DType, Element, Shape, TensorType};

/// Dense, row-major data of a known shape. Cloning shares the data.
#[derive(Clone, PartialEq, Hash)]
pub struct Tensor {
    element: Element,
    shape: Shape,
    bytes: Bytes,
}

/// Lends a typed vector as bytes, which keeps its alignment.
struct Typed<T>(Vec<T>);

impl<T: Pod> AsRef<[u8]> for Typed<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

/// Evaluates `$body` with `$int` naming the Rust type that stores an integer or boolean `$dtype`.
macro_rules! with_integer {
    ($dtype:expr, $int:ident => $body:expr) => {
        with_integer!($dtype, $int => $body, I2 | I4 | I8: i8, Bool | U4 | U8: u8, I16: i16, U16: u16, I32: i32,
            U32: u32, I64: i64, U64: u64)
    };
    ($dtype:expr, $int:ident => $body:expr, $($($variant:ident)|+: $stored:ty),*) => {
        match $dtype {
            $($(DType::$variant)|+ => {
                type $int = $stored;
                Some($body)
            })*
            _ => None,
        }
    };
}

impl Tensor {
    /// `None` if the number of bytes does not fit the shape. Types without a fixed size take any number.
    pub fn from_bytes(element: impl Into<Element>, shape: Vec<usize>, bytes: Bytes) -> Option<Tensor> {
        let element = element.into();
        let expected = shape.iter().try_fold(element.dtype.size(), |size, length| size.checked_mul(*length))?;
        (element.dtype.size() == 0 || bytes.len() == expected).then_some(Tensor {
            element,
            shape: shape[..].into(),
            bytes,
        })
    }

    /// # Panics
    /// If the values do not fill the shape exactly.
    pub fn from_vec<T: Pod + Send>(element: impl Into<Element>, shape: Vec<usize>, values: Vec<T>) -> Tensor {
        Tensor::from_bytes(element, shape, Bytes::from_owner(Typed(values))).expect("the values fill the shape")
    }

    /// Stores each number as it is, ignoring quantization. Integers wrap, as in a cast.
    ///
    /// # Panics
    /// If the type is not numeric, or the values do not fill the shape.
    pub fn from_ints(element: impl Into<Element>, shape: Vec<usize>, values: &[i64]) -> Tensor {
        let element = element.into();
        if element.dtype.is_float() {
            return Tensor::from_floats(element, shape, &values.iter().map(|&v| v as f64).collect::<Vec<_>>());
        }
        let stored = values.iter().map(|&v| if element.dtype == DType::Bool { i64::from(v != 0) } else { v });
        with_integer!(element.dtype, T => Tensor::from_vec(element.clone(), shape, stored.map(|v| v as T).collect()))
            .expect("a numeric type")
    }

    /// Like [`Tensor::from_ints`]. An integer type drops the fractions.
    pub fn from_floats(element: impl Into<Element>, shape: Vec<usize>, values: &[f64]) -> Tensor {
        let (element, each) = (element.into(), values.iter().copied());
        match element.dtype {
            DType::F16 => Tensor::from_vec(element, shape, each.map(f16::from_f64).collect()),
            DType::BF16 => Tensor::from_vec(element, shape, each.map(bf16::from_f64).collect()),
            DType::F32 => Tensor::from_vec(element, shape, each.map(|v| v as f32).collect()),
            DType::F64 => Tensor::from_vec(element, shape, values.to_vec()),
            DType::Bool => Tensor::from_vec(element, shape, each.map(|v| u8::from(v != 0.0)).collect()),
            _ => Tensor::from_ints(element, shape, &each.map(|v| v as i64).collect::<Vec<_>>()),
        }
    }

    /// A list of int32, as ops take for shapes and axes.
    pub fn int32s(values: &[i64]) -> Tensor {
        Tensor::from_ints(DType::I32, vec![values.len()], values)
    }

    /// Every element is the one nearest to the real number `value`, under per-tensor quantization if there is any.
    pub fn filled(element: impl Into<Element>, shape: Vec<usize>, value: f64) -> Tensor {
        let element = element.into();
        let stored = match element.per_tensor().zip(element.dtype.bounds()) {
            Some(((scale, zero_point), (low, high))) => {
                ((value / scale).round() + zero_point as f64).clamp(low as f64, high as f64)
            }
            None => value,
        };
        let values = vec![stored; shape.iter().product()];
        Tensor::from_floats(element, shape, &values)
    }

    pub fn element(&self) -> &Element {
        &self.element
    }

    pub fn dtype(&self) -> DType {
        self.element.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn element_count(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn ty(&self) -> TensorType {
        TensorType::new(self.element.clone(), self.shape.iter().copied())
    }

    /// The data as `T`s. It is copied only if it is misaligned, as it may be in a mapped file.
    pub fn values<T: Pod>(&self) -> Cow<'_, [T]> {
        match bytemuck::try_cast_slice(&self.bytes) {
            Ok(values) => Cow::Borrowed(values),
            Err(_) => self.bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect(),
        }
    }

    /// The stored numbers of an integer or boolean tensor.
    pub fn to_ints(&self) -> Option<Vec<i64>> {
        with_integer!(self.dtype(), T => self.values::<T>().iter().map(|&v| i128::from(v) as i64).collect())
    }

    /// A float32 tensor, rounded.
    pub fn to_float16(&self) -> Tensor {
        let halves = self.values::<f32>().iter().map(|&wide| half::f16::from_f32(wide)).collect();
        Tensor::from_vec::<half::f16>(DType::F16, self.shape().to_vec(), halves)
    }

    /// The stored numbers of any numeric tensor, ignoring quantization.
    pub fn to_floats(&self) -> Option<Vec<f64>> {
        match self.dtype() {
            DType::F16 => Some(self.values::<f16>().iter().map(|v| v.to_f64()).collect()),
            DType::BF16 => Some(self.values::<bf16>().iter().map(|v| v.to_f64()).collect()),
            DType::F32 => Some(self.values::<f32>().iter().map(|&v| v.into()).collect()),
            DType::F64 => Some(self.values::<f64>().into_owned()),
            dtype => with_integer!(dtype, T => self.values::<T>().iter().map(|&v| v as f64).collect()),
        }
    }

    /// Whether this is a numeric tensor without infinities and NaNs.
    pub fn is_finite(&self) -> bool {
        match self.dtype() {
            // A loop that may stop at any element is not vectorized.
            DType::F32 => {
                self.values::<f32>().chunks(1024).all(|some| some.iter().fold(true, |all, x| all & x.is_finite()))
            }
            dtype if dtype.is_float() => self.to_floats().is_some_and(|values| values.iter().all(|v| v.is_finite())),
            dtype => dtype.is_numeric(),
        }
    }

    /// The first element as a scalar, if all have the same bits.
    pub fn uniform(&self) -> Option<Tensor> {
        let size = Some(self.dtype().size()).filter(|size| (1..=self.bytes.len()).contains(size))?;
        let one_scale = !self.element.is_quantized() || self.element.per_tensor().is_some();
        (one_scale && self.bytes[size..] == self.bytes[..self.bytes.len() - size]).then(|| Tensor {
            element: self.element.clone(),
            shape: Shape::new(),
            bytes: self.bytes.slice(..size),
        })
    }

    /// The real number that every element stands for, if there is one.
    pub fn uniform_value(&self) -> Option<f64> {
        let stored = self.uniform()?.to_floats()?[0];
        Some(self.element.per_tensor().map_or(stored, |(scale, zero_point)| scale * (stored - zero_point as f64)))
    }

    /// The same bytes under another type, if they fit it.
    pub fn reinterpreted(&self, element: impl Into<Element>, shape: Vec<usize>) -> Option<Tensor> {
        Tensor::from_bytes(element, shape, self.bytes.clone())
    }

    /// Axis `i` of the result is axis `permutation[i]` of this tensor.
    pub fn transposed(&self, permutation: &[usize]) -> Tensor {
        let (size, strides) = (self.dtype().size(), row_major_strides(&self.shape));
        let shape: Shape = permutation.iter().map(|&axis| self.shape[axis]).collect();
        let targets = row_major_strides(&shape);
        let stride = |(at, &axis): (usize, &usize)| Stride { length: shape[at], from: strides[axis], to: targets[at] };
        let mut axes = Vec::from_iter(permutation.iter().enumerate().map(stride).filter(|axis| axis.length != 1));
        // A kernel's few taps would make short inner loops.
        if let [.., outer, inner] = &mut axes[..]
            && inner.length < outer.length.min(SHORT_AXIS)
        {
            std::mem::swap(outer, inner);
        }
        let mut bytes = vec![0; self.bytes.len()];
        match size {
            _ if bytes.is_empty() => {}
            1 => copy_strided(&self.bytes, &axes, &mut bytes),
            2 => copy_strided::<[u8; 2]>(self.bytes.as_chunks().0, &axes, bytes.as_chunks_mut().0),
            4 => copy_strided::<[u8; 4]>(self.bytes.as_chunks().0, &axes, bytes.as_chunks_mut().0),
            _ => {
                let in_bytes = |axis: &Stride| Stride { from: axis.from * size, to: axis.to * size, ..*axis };
                let axes = axes.iter().map(in_bytes).chain([Stride { length: size, from: 1, to: 1 }]);
                copy_strided(&self.bytes, &Vec::from_iter(axes), &mut bytes);
            }
        }
        let element = self.element.with_axis_moved(|axis| permutation.iter().position(|&source| source == axis));
        Tensor { element: element.unwrap_or_else(|| self.element.clone()), shape, bytes: bytes.into() }
    }
}

const SHORT_AXIS: usize = 16;

/// One axis of a copy, with the distance between its neighbours on each side.
#[derive(Clone, Copy)]
struct Stride {
    length: usize,
    from: usize,
    to: usize,
}

fn copy_strided<T: Copy>(source: &[T], axes: &[Stride], out: &mut [T]) {
    match *axes {
        [] => out[0] = source[0],
        [Stride { length, from, to }] => (0..length).for_each(|at| out[at * to] = source[at * from]),
        [Stride { length, from, to }, ref inner @ ..] => {
            (0..length).for_each(|at| copy_strided(&source[at * from..], inner, &mut out[at * to..]));
        }
    }
}

/// How many elements apart neighbours are along each axis.
pub fn row_major_strides(shape: &[usize]) -> Vec<usize> {
    let mut strides = vec![1; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis];
    }
    strides
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.element_count() <= 16).then(|| self.to_floats()).flatten() {
            Some(values) => write!(f, "{} {values:?}", self.ty()),
            None => write!(f, "{}", self.ty()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transposing_moves_the_data() {
        let matrix = Tensor::from_ints(DType::I16, vec![2, 3], &[0, 1, 2, 3, 4, 5]);
        assert_eq!(matrix.transposed(&[1, 0]), Tensor::from_ints(DType::I16, vec![3, 2], &[0, 3, 1, 4, 2, 5]));
    }

    #[test]
    fn any_order_of_axes_is_right_for_any_size_of_element() {
        let orders = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
        for shape in [[2, 20, 3], [3, 1, 17], [1, 1, 1], [2, 0, 3]] {
            let (count, strides) = (shape.iter().product::<usize>(), row_major_strides(&shape));
            for (dtype, order) in [DType::I8, DType::I16, DType::I32, DType::I64]
                .into_iter()
                .flat_map(|dtype| orders.map(|order| (dtype, order)))
            {
                let [a, b, c] = order.map(|axis| (0..shape[axis]).map(|at| at * strides[axis]).collect::<Vec<_>>());
                let expected = a.iter().flat_map(|a| b.iter().map(move |b| a + b));
                let expected = Vec::from_iter(expected.flat_map(|ab| c.iter().map(move |c| (ab + c) as i64)));
                let ramp = Tensor::from_ints(dtype, shape.to_vec(), &Vec::from_iter(0..count as i64));
                assert_eq!(ramp.transposed(&order).to_ints(), Some(expected), "{dtype} {shape:?} {order:?}");
            }
        }
    }

    #[test]
    fn misaligned_data_reads_correctly() {
        let padded = Tensor::from_ints(DType::I32, vec![3], &[0, 7, 0]);
        let wide = Tensor::from_bytes(DType::I64, vec![], padded.bytes().slice(4..)).unwrap();
        assert_eq!(wide.to_ints(), Some(vec![7]));
    }

    #[test]
    fn uniform_tensors_give_their_real_value() {
        let element = Element::quantized(DType::I8, 0.5, -3);
        assert_eq!(Tensor::filled(element, vec![2, 2], 2.0).uniform_value(), Some(2.0));
        assert_eq!(Tensor::from_floats(DType::F32, vec![2], &[0.0, -0.0]).uniform_value(), None);
    }
}
