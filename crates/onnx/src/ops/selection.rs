//! What the selections of many ops have in common.

use inseam_ir::{DType, Dim, Tensor};
use inseam_ops::{Request, Selection};

/// The floats for which ONNX Runtime has every kernel.
pub const FLOATS: &[DType] = &[DType::F16, DType::F32];

/// ONNX has no quantized types. Those left out here lack kernels even for moving data.
pub fn fits_the_format(request: &Request<'_>) -> bool {
    use DType::*;
    request.types().all(|ty| {
        ty.is_ranked()
            && !ty.element.is_quantized()
            && matches!(ty.dtype(), Bool | I8 | U8 | I32 | I64 | F16 | F32 | F64)
    })
}

pub fn form() -> Selection {
    Selection::default()
}

/// Appends lists of int64.
pub trait Lists: Sized {
    fn list(self, values: impl IntoIterator<Item = i64>) -> Self;

    /// A list that is an operand in later opsets, and the attribute `name` in earlier ones.
    fn list_or_attr(self, is_operand: bool, name: &str, values: Vec<i64>) -> Self;

    /// A list of lengths, if all are fixed.
    fn lengths(self, dims: &[Dim]) -> Option<Self> {
        Some(self.list(dims.iter().map(Dim::fixed).collect::<Option<Vec<_>>>()?))
    }
}

impl Lists for Selection {
    fn list(self, values: impl IntoIterator<Item = i64>) -> Selection {
        let values = Vec::from_iter(values);
        self.constant(Tensor::from_ints(DType::I64, vec![values.len()], &values))
    }

    fn list_or_attr(self, is_operand: bool, name: &str, values: Vec<i64>) -> Selection {
        if is_operand { self.list(values) } else { self.with(name, values) }
    }
}
