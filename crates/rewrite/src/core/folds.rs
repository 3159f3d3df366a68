//! Computes the ops of a program that have only constant operands.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use inseam_eval::{evaluate_op, same_tensor};
use inseam_ir::{Tensor, TensorType};
use inseam_ops::Op;

const MIN_KEPT_BYTES: usize = 1 << 20;
const MAX_KEPT: usize = 3;

/// The latest large results. A search widens the same weights in most of the ways that it tries. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Folds(Rc<RefCell<VecDeque<Fold>>>);

struct Fold {
    op: Op,
    operands: Vec<Tensor>,
    result: Tensor,
}

impl Folds {
    pub fn result(&self, op: &Op, operands: Vec<Tensor>, ty: &TensorType) -> Option<Tensor> {
        let is_same = |fold: &&Fold| {
            (&fold.op, &fold.result.ty(), fold.operands.len()) == (op, ty, operands.len())
                && fold.operands.iter().zip(&operands).all(|(a, b)| same_tensor(a, b))
        };
        if let Some(fold) = self.0.borrow().iter().find(is_same) {
            return Some(fold.result.clone());
        }
        let result = evaluate_op(op, &operands, std::slice::from_ref(ty)).ok()?.pop()?;
        if result.bytes().len() >= MIN_KEPT_BYTES {
            let mut kept = self.0.borrow_mut();
            kept.truncate(MAX_KEPT - 1);
            kept.push_front(Fold { op: op.clone(), operands, result: result.clone() });
        }
        Some(result)
    }
}

#[cfg(test)]
mod tests {
    use inseam_ir::DType;

    use super::*;

    #[test]
    fn only_the_same_op_on_the_same_numbers_shares_a_result() {
        let (folds, table) = (Folds::default(), |value| Tensor::filled(DType::U8, vec![1 << 18], value));
        let cast = |value, dtype| folds.result(&Op::Cast, vec![table(value)], &table(0.0).ty().with_element(dtype));
        let all = [(3.0, DType::I32), (3.0, DType::F32), (4.0, DType::I32), (3.0, DType::I32)];
        let all = all.map(|(value, dtype)| cast(value, dtype).unwrap());
        assert_eq!(all.each_ref().map(Tensor::uniform_value), [3.0, 3.0, 4.0, 3.0].map(Some));
        assert_eq!(all.each_ref().map(|it| it.bytes().as_ptr() == all[0].bytes().as_ptr()), [true, false, false, true]);
    }
}
