use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::Dim;

macro_rules! dtypes {
    ($($variant:ident $name:literal $bits:literal,)*) => {
        /// How one element is stored.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum DType {
            $($variant,)*
        }

        impl DType {
            pub const ALL: &[DType] = &[$(DType::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(DType::$variant => $name,)*
                }
            }

            /// Zero for the types that have no fixed size.
            pub fn bits(self) -> usize {
                match self {
                    $(DType::$variant => $bits,)*
                }
            }
        }
    };
}

dtypes! {
    Bool "bool" 8,
    I2 "int2" 2, I4 "int4" 4, I8 "int8" 8, I16 "int16" 16, I32 "int32" 32, I64 "int64" 64,
    U4 "uint4" 4, U8 "uint8" 8, U16 "uint16" 16, U32 "uint32" 32, U64 "uint64" 64,
    F8E4M3 "float8e4m3" 8, F8E5M2 "float8e5m2" 8,
    F16 "float16" 16, BF16 "bfloat16" 16, F32 "float32" 32, F64 "float64" 64,
    C64 "complex64" 64, C128 "complex128" 128,
    String "string" 0, Resource "resource" 0, Variant "variant" 0, Unknown "unknown" 0,
}

impl DType {
    pub fn from_name(name: &str) -> Option<DType> {
        DType::ALL.iter().copied().find(|dtype| dtype.name().eq_ignore_ascii_case(name))
    }

    /// Bytes per element in a [`crate::Tensor`], where types under 8 bits take a whole byte.
    pub fn size(self) -> usize {
        self.bits().div_ceil(8)
    }

    pub fn is_float(self) -> bool {
        matches!(self, DType::F16 | DType::BF16 | DType::F32 | DType::F64)
    }

    pub fn is_integer(self) -> bool {
        self.is_signed_integer() || matches!(self, DType::U4 | DType::U8 | DType::U16 | DType::U32 | DType::U64)
    }

    pub fn is_signed_integer(self) -> bool {
        matches!(self, DType::I2 | DType::I4 | DType::I8 | DType::I16 | DType::I32 | DType::I64)
    }

    /// Whether elements can be read and written as numbers.
    pub fn is_numeric(self) -> bool {
        self.is_float() || self.is_integer() || self == DType::Bool
    }

    /// The least and greatest value of an integer or boolean type, as far as `i64` reaches.
    pub fn bounds(self) -> Option<(i64, i64)> {
        match self {
            DType::Bool => Some((0, 1)),
            DType::U64 => Some((0, i64::MAX)),
            _ if self.is_signed_integer() => Some((i64::MIN >> (64 - self.bits()), i64::MAX >> (64 - self.bits()))),
            _ if self.is_integer() => Some((0, (1 << self.bits()) - 1)),
            _ => None,
        }
    }
}

/// Which elements share a scale and a zero point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Granularity {
    Tensor,
    Axis(usize),
    /// A scheme that only the format understands, such as blocks. Ops that touch it have no meaning here.
    Other,
}

/// `real = scale × (stored − zero point)`.
#[derive(Clone, Debug, PartialEq)]
pub struct Quantization {
    pub scales: Vec<f64>,
    /// As many as there are scales.
    pub zero_points: Vec<i64>,
    pub granularity: Granularity,
}

/// The type of one element: its storage, and the real number that it stands for.
#[derive(Clone, Debug, PartialEq)]
pub struct Element {
    pub dtype: DType,
    pub quantization: Option<Arc<Quantization>>,
}

impl Element {
    pub fn quantized(dtype: DType, scale: f64, zero_point: i64) -> Element {
        let (scales, zero_points) = (vec![scale], vec![zero_point]);
        Element::with_quantization(dtype, Quantization { scales, zero_points, granularity: Granularity::Tensor })
    }

    pub fn with_quantization(dtype: DType, quantization: Quantization) -> Element {
        Element { dtype, quantization: Some(Arc::new(quantization)) }
    }

    pub fn is_quantized(&self) -> bool {
        self.quantization.is_some()
    }

    pub fn granularity(&self) -> Option<Granularity> {
        self.quantization.as_ref().map(|quantization| quantization.granularity)
    }

    /// The scale and the zero point, if one of each serves the whole tensor.
    pub fn per_tensor(&self) -> Option<(f64, i64)> {
        let quantization = self.quantization.as_ref().filter(|q| q.granularity == Granularity::Tensor)?;
        Some((*quantization.scales.first()?, *quantization.zero_points.first()?))
    }

    /// The same element, for a tensor whose axes have moved. `None` if `moved` loses the axis that has the scales.
    pub fn with_axis_moved(&self, moved: impl FnOnce(usize) -> Option<usize>) -> Option<Element> {
        let Some(quantization) = &self.quantization else { return Some(self.clone()) };
        let Granularity::Axis(axis) = quantization.granularity else { return Some(self.clone()) };
        let granularity = Granularity::Axis(moved(axis)?);
        Some(Element::with_quantization(self.dtype, Quantization { granularity, ..(**quantization).clone() }))
    }
}

impl From<DType> for Element {
    fn from(dtype: DType) -> Element {
        Element { dtype, quantization: None }
    }
}

impl Hash for Element {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.dtype, self.granularity()).hash(state);
        if let Some(quantization) = &self.quantization {
            (bytemuck::cast_slice::<f64, u64>(&quantization.scales), &quantization.zero_points).hash(state);
        }
    }
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct TensorType {
    pub element: Element,
    dims: Option<Arc<[Dim]>>,
}

impl TensorType {
    pub fn new<D: Into<Dim>>(element: impl Into<Element>, dims: impl IntoIterator<Item = D>) -> TensorType {
        TensorType { element: element.into(), dims: Some(dims.into_iter().map(Into::into).collect()) }
    }

    pub fn scalar(element: impl Into<Element>) -> TensorType {
        TensorType { element: element.into(), dims: Some(Arc::default()) }
    }

    pub fn unranked(element: impl Into<Element>) -> TensorType {
        TensorType { element: element.into(), dims: None }
    }

    pub fn dtype(&self) -> DType {
        self.element.dtype
    }

    pub fn is_ranked(&self) -> bool {
        self.dims.is_some()
    }

    /// Empty if the rank is unknown. Types inside core programs always have one.
    pub fn dims(&self) -> &[Dim] {
        self.dims.as_deref().unwrap_or_default()
    }

    pub fn rank(&self) -> usize {
        self.dims().len()
    }

    /// The shape, if every length is fixed.
    pub fn shape(&self) -> Option<Vec<usize>> {
        self.dims.as_ref()?.iter().map(|dim| usize::try_from(dim.fixed()?).ok()).collect()
    }

    #[inline]
    pub fn is_static(&self) -> bool {
        self.element_count().is_some()
    }

    #[inline]
    pub fn element_count(&self) -> Option<usize> {
        self.dims.as_ref()?.iter().try_fold(1usize, |count, dim| count.checked_mul(dim.fixed()?.try_into().ok()?))
    }

    /// The size of the dense data, as a [`crate::Tensor`] holds it.
    pub fn byte_size(&self) -> Option<usize> {
        self.element_count()?.checked_mul(self.dtype().size())
    }

    pub fn with_element(&self, element: impl Into<Element>) -> TensorType {
        TensorType { element: element.into(), dims: self.dims.clone() }
    }

    pub fn with_dims<D: Into<Dim>>(&self, dims: impl IntoIterator<Item = D>) -> TensorType {
        TensorType::new(self.element.clone(), dims)
    }

    /// For messages: without the names that inference gave to lengths, which it makes from those of values.
    pub fn as_shown(&self) -> TensorType {
        let shown = |dim: &Dim| if dim.to_string().contains('%') { Dim::Unknown } else { dim.clone() };
        if self.is_ranked() { self.with_dims(self.dims().iter().map(shown)) } else { self.clone() }
    }

    /// Whether one tensor could have both shapes.
    pub fn shape_may_equal(&self, other: &TensorType) -> bool {
        let Some((a, b)) = self.dims.as_ref().zip(other.dims.as_ref()) else { return true };
        a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| a.may_equal(b))
    }

    /// Whether one tensor could have both types.
    pub fn may_equal(&self, other: &TensorType) -> bool {
        self.element == other.element && self.shape_may_equal(other)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.per_tensor(), self.granularity()) {
            (Some((scale, zero_point)), _) => write!(f, "{}({:e}, {zero_point})", self.dtype, scale as f32),
            (_, Some(Granularity::Axis(axis))) => write!(f, "{}(scales on axis {axis})", self.dtype),
            (_, Some(_)) => write!(f, "{}(quantized)", self.dtype),
            (_, None) => write!(f, "{}", self.dtype),
        }
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims = self.dims.as_ref().map(|dims| dims.iter().map(Dim::to_string).collect::<Vec<_>>().join(", "));
        write!(f, "{}[{}]", self.element, dims.as_deref().unwrap_or("*"))
    }
}
