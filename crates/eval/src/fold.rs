//! Constant folding: computing a program that has no inputs, within the limits that a caller sets.

use inseam_ir::Tensor;
use inseam_ops::{Op, Program};

use crate::{Error, evaluate};

/// What a caller lets become constants.
#[derive(Clone, Copy, Debug)]
pub struct FoldPolicy {
    /// For all results together.
    pub max_bytes: usize,
    /// Whether narrow weights may become floats.
    pub dequantizes: bool,
    /// Whether a result may hold an infinity or a NaN.
    pub non_finite: bool,
    /// Whether a result may have elements of less than a byte, or of no fixed size.
    pub sub_byte: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum NotFolded {
    #[error("it depends on an input, a dynamic length or the model's state")]
    Variable,
    #[error("it widens weights that are stored narrow")]
    Dequantizes,
    #[error("its results are too large")]
    TooLarge,
    #[error("its results have no plain form in a file")]
    SubByte,
    /// Has the results, which later ops may still discard.
    #[error("it gives an infinity or a NaN")]
    NotFinite(Vec<Tensor>),
    #[error(transparent)]
    Failed(#[from] Error),
}

impl FoldPolicy {
    /// Folds whatever can be computed.
    pub const ANY: FoldPolicy =
        FoldPolicy { max_bytes: usize::MAX, dequantizes: true, non_finite: true, sub_byte: true };

    /// The results of a program, if they are known in advance and the policy allows them.
    pub fn fold(self, program: &Program) -> Result<Vec<Tensor>, NotFolded> {
        let is_variable = |op: &Op| op.needs_module() || matches!(op, Op::Dims(_));
        if !program.inputs().is_empty() || program.instrs().iter().any(|instr| is_variable(&instr.op)) {
            return Err(NotFolded::Variable);
        }
        if !self.dequantizes && program.dequantizes() {
            return Err(NotFolded::Dequantizes);
        }
        let types = || program.outputs.iter().map(|&val| program.ty(val));
        if types().map(|ty| ty.byte_size().unwrap_or(usize::MAX)).fold(0, usize::saturating_add) > self.max_bytes {
            return Err(NotFolded::TooLarge);
        }
        if !self.sub_byte && types().any(|ty| ty.dtype().bits() < 8) {
            return Err(NotFolded::SubByte);
        }
        match evaluate(program, &[])? {
            results if self.non_finite || results.iter().all(Tensor::is_finite) => Ok(results),
            results => Err(NotFolded::NotFinite(results)),
        }
    }
}

#[cfg(test)]
mod tests {
    use inseam_ir::{DType, Element};
    use inseam_ops::Unary;

    use super::*;

    fn program(op: Op, operand: impl Into<Element>, result: DType) -> Program {
        let mut program = Program::new();
        let zeros = program.constant(Tensor::filled(operand.into(), vec![2], 0.0));
        program.outputs = vec![program.emit_as(op, &[zeros], result).unwrap()];
        program
    }

    #[test]
    fn each_limit_of_a_policy_refuses_what_would_otherwise_fold() {
        let (any, logarithm) = (FoldPolicy::ANY, program(Op::Unary(Unary::Log), DType::F32, DType::F32));
        assert_eq!(
            FoldPolicy { max_bytes: 8, ..any }.fold(&logarithm).unwrap()[0].uniform_value(),
            Some(f64::NEG_INFINITY)
        );
        assert!(matches!(FoldPolicy { max_bytes: 7, ..any }.fold(&logarithm), Err(NotFolded::TooLarge)));
        assert!(matches!(FoldPolicy { non_finite: false, ..any }.fold(&logarithm), Err(NotFolded::NotFinite(_))));

        let widening = program(Op::Convert, Element::quantized(DType::I8, 0.5, 0), DType::F32);
        assert!(any.fold(&widening).is_ok());
        assert!(matches!(FoldPolicy { dequantizes: false, ..any }.fold(&widening), Err(NotFolded::Dequantizes)));

        let narrowing = program(Op::Cast, DType::I8, DType::I4);
        assert!(matches!(FoldPolicy { sub_byte: false, ..any }.fold(&narrowing), Err(NotFolded::SubByte)));
    }

    #[test]
    fn a_program_with_an_input_is_not_folded() {
        let mut program = Program::new();
        program.outputs = vec![program.input(inseam_ir::TensorType::scalar(DType::F32))];
        assert!(matches!(FoldPolicy::ANY.fold(&program), Err(NotFolded::Variable)));
    }
}
