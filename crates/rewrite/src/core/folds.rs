//! Computes the ops of a program that have only constant operands.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use inseam_eval::evaluate_op;
use inseam_ir::{Bytes, RegionKey, Tensor, TensorType};
use inseam_ops::Op;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

/// A smaller result is computed sooner than it is looked up.
const MIN_SHARED_BYTES: usize = 1 << 16;

/// Results by a hash of their op, its types and its operands.
type InUse = BTreeMap<u128, Weak<Bytes>>;

struct Shared(Arc<Bytes>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

fn in_use() -> MutexGuard<'static, InUse> {
    static IN_USE: Mutex<InUse> = Mutex::new(BTreeMap::new());
    IN_USE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A large result is computed and stored once for as long as anything holds it: every search, attempt and trial fit
/// widens the same weights.
pub(super) fn result(op: &Op, operands: &[Tensor], ty: &TensorType) -> Option<Tensor> {
    let compute = || evaluate_op(op, operands, std::slice::from_ref(ty)).ok()?.pop();
    if ty.byte_size()? < MIN_SHARED_BYTES || matches!(op, Op::Reshape(_)) {
        return compute();
    }
    let mut hasher = Xxh3Default::new();
    (format!("{op:?}"), ty).hash(&mut hasher);
    operands.iter().for_each(|operand| (operand.ty(), fingerprint(operand.bytes())).hash(&mut hasher));
    let known = in_use().get(&hasher.digest128()).and_then(Weak::upgrade);
    let bytes = known.or_else(|| {
        let (bytes, mut in_use) = (Arc::new(compute()?.bytes().clone()), in_use());
        in_use.retain(|_, other| other.strong_count() > 0);
        // Another thread may have been quicker.
        Some(in_use.entry(hasher.digest128()).or_insert_with(|| Arc::downgrade(&bytes)).upgrade().unwrap_or(bytes))
    })?;
    Tensor::from_bytes(ty.element.clone(), ty.shape()?, Bytes::from_owner(Shared(bytes)))
}

/// Adds a constant to a key without reading it, and without keeping a result of folding alive.
pub(crate) fn with_constant(key: RegionKey, bytes: &Bytes) -> RegionKey {
    match recipe(bytes) {
        Some(recipe) => key.with((true, recipe)),
        None => key.with(false).with_data(bytes),
    }
}

fn fingerprint(bytes: &[u8]) -> u128 {
    recipe(bytes).unwrap_or_else(|| xxh3_128(bytes))
}

/// An earlier result is known by how it was made, and need not be read.
fn recipe(bytes: &[u8]) -> Option<u128> {
    let is_same = |result: &Weak<Bytes>| result.upgrade().is_some_and(|result| std::ptr::eq(&result[..], bytes));
    let find = || in_use().iter().find_map(|(&recipe, result)| is_same(result).then_some(recipe));
    (bytes.len() >= MIN_SHARED_BYTES).then(find).flatten()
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
