//! What the spellings of many ops have in common.

use inseam_ir::{Attr, Attrs, DType, Dim, Tensor, TensorType};
use inseam_ops::{Op, Operand, SpelledOperand, Spelling};

/// A core op that is to be spelled. It has passed the type rule of its op.
pub struct Request<'a> {
    pub op: &'a Op,
    pub operands: &'a [Operand<'a>],
    pub results: &'a [&'a TensorType],
}

impl Request<'_> {
    /// The type of the first operand.
    pub fn x(&self) -> &TensorType {
        self.operands[0].ty
    }

    /// ONNX has no quantized types. Those left out here lack kernels even for moving data.
    pub fn fits_the_format(&self) -> bool {
        use DType::*;
        let mut types = self.operands.iter().map(|operand| operand.ty).chain(self.results.iter().copied());
        types.all(|ty| {
            ty.is_ranked()
                && !ty.element.is_quantized()
                && matches!(ty.dtype(), Bool | I8 | U8 | I32 | I64 | F16 | F32 | F64)
        })
    }

    /// The core op's operands in their order, if it is `op` and the last of them has one of these types.
    pub fn direct(&self, op: &Op, dtypes: &[DType]) -> Option<Form> {
        let fits = self.op == op && dtypes.contains(&self.operands.last()?.ty.dtype());
        fits.then(|| self.as_given())
    }

    pub fn as_given(&self) -> Form {
        (0..self.operands.len()).fold(form(), Form::given)
    }
}

/// The operands and attributes of a spelling.
#[derive(Default)]
pub struct Form {
    operands: Vec<SpelledOperand>,
    attrs: Attrs,
}

pub fn form() -> Form {
    Form::default()
}

impl Form {
    pub fn given(mut self, position: usize) -> Form {
        self.operands.push(SpelledOperand::Given(position));
        self
    }

    pub fn constant(mut self, tensor: Tensor) -> Form {
        self.operands.push(SpelledOperand::Constant(tensor));
        self
    }

    /// A list of int64.
    pub fn list(self, values: impl IntoIterator<Item = i64>) -> Form {
        let values = Vec::from_iter(values);
        self.constant(Tensor::from_ints(DType::I64, vec![values.len()], &values))
    }

    /// A list that is an operand in later opsets, and the attribute `name` in earlier ones.
    pub fn list_or_attr(self, is_operand: bool, name: &str, values: Vec<i64>) -> Form {
        if is_operand { self.list(values) } else { self.with(name, values) }
    }

    /// A list of lengths, if all are fixed.
    pub fn lengths(self, dims: &[Dim]) -> Option<Form> {
        Some(self.list(dims.iter().map(Dim::fixed).collect::<Option<Vec<_>>>()?))
    }

    pub fn with(mut self, name: &str, value: impl Into<Attr>) -> Form {
        self.attrs.set(name, value);
        self
    }

    pub fn named(self, op: &str) -> Spelling {
        Spelling { op: op.into(), attrs: self.attrs, operands: self.operands }
    }
}
