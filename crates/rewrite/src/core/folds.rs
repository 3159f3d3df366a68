//! Computes the ops of a program that have only constant operands.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use inseam_eval::evaluate_op;
use inseam_ir::{Bytes, Tensor, TensorType};
use inseam_ops::Op;
use xxhash_rust::xxh3::xxh3_128;

/// A smaller result is computed sooner than it is looked up.
const MIN_SHARED_BYTES: usize = 1 << 16;

/// The op with its types, and a hash of each operand.
type Recipe = (String, Vec<u128>);

struct Shared(Arc<Bytes>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// A large result is computed and stored once for as long as anything holds it: every search, attempt and trial fit
/// widens the same weights.
pub(super) fn result(op: &Op, operands: &[Tensor], ty: &TensorType) -> Option<Tensor> {
    static IN_USE: Mutex<BTreeMap<Recipe, Weak<Bytes>>> = Mutex::new(BTreeMap::new());
    let compute = || evaluate_op(op, operands, std::slice::from_ref(ty)).ok()?.pop();
    if ty.byte_size()? < MIN_SHARED_BYTES {
        return compute();
    }
    let types = Vec::from_iter(operands.iter().map(Tensor::ty));
    let recipe = (format!("{op:?} {types:?} {ty:?}"), operands.iter().map(|it| xxh3_128(it.bytes())).collect());
    let in_use = || IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
    let known = in_use().get(&recipe).and_then(Weak::upgrade);
    let bytes = known.or_else(|| {
        let (bytes, mut in_use) = (Arc::new(compute()?.bytes().clone()), in_use());
        in_use.retain(|_, other| other.strong_count() > 0);
        // Another thread may have been quicker.
        Some(in_use.entry(recipe).or_insert_with(|| Arc::downgrade(&bytes)).upgrade().unwrap_or(bytes))
    })?;
    Tensor::from_bytes(ty.element.clone(), ty.shape()?, Bytes::from_owner(Shared(bytes)))
}

#[cfg(test)]
mod tests {
    use inseam_ir::DType;

    use super::*;

    #[test]
    fn only_the_same_op_on_the_same_numbers_shares_a_result() {
        let table = |value| Tensor::filled(DType::U8, vec![1 << 18], value);
        let cast = |value, dtype| result(&Op::Cast, &[table(value)], &table(0.0).ty().with_element(dtype));
        let all = [(3.0, DType::I32), (3.0, DType::F32), (4.0, DType::I32), (3.0, DType::I32)];
        let all = all.map(|(value, dtype)| cast(value, dtype).unwrap());
        assert_eq!(all.each_ref().map(Tensor::uniform_value), [3.0, 3.0, 4.0, 3.0].map(Some));
        assert_eq!(all.each_ref().map(|it| it.bytes().as_ptr() == all[0].bytes().as_ptr()), [true, false, false, true]);
    }
}
