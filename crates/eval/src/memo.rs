//! Results that one interpreter leaves for others. A rewritten model mostly multiplies the same numbers as its original.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use inseam_ops::Op;
use xxhash_rust::xxh3::xxh3_128;

use crate::error::Result;
use crate::kernels::{self, Arg, Bounds, Kernel, KernelSpec};

/// Fresh memory for more would cost about as much time as the results save.
const MAX_BYTES: usize = 1 << 26;
/// With fewer multiply-adds for each byte that is hashed or copied, computing again is about as fast.
const MIN_WORK_PER_BYTE: usize = 32;
const MIN_WORK: usize = 1 << 16;
/// Finishing a sum costs about this many multiply-adds.
const FINISH_WORK: usize = 16;

/// The results of costly products and convolutions, by the op and a 128-bit hash of each operand. Clones share them.
#[derive(Clone, Default)]
pub struct Memo(Arc<Mutex<Results>>);

/// How an interpreter uses a memo.
pub(crate) struct Recall {
    pub memo: Memo,
    /// It adds its own results while there is room.
    pub keeps: bool,
}

#[derive(Default)]
struct Results {
    by_variables: HashMap<Hashes, Vec<Arc<Entry>>>,
    bytes: usize,
    recalled: usize,
}

struct Entry {
    form: Arc<ResultKey>,
    constants: Hashes,
    result: Box<[u8]>,
}

type Hashes = Vec<u128>;

fn hashes<'a>(operands: impl Iterator<Item = &'a [u8]>) -> Hashes {
    operands.map(xxh3_128).collect()
}

/// All that a result depends on, apart from the data.
#[derive(PartialEq)]
struct ResultKey {
    op: Op,
    operands: Vec<Arg>,
    /// Which of them are hashed in each run.
    is_variable: Vec<bool>,
    result: Arg,
    bounds: Bounds,
}

impl Memo {
    /// How many results have been taken from it in place of being computed.
    pub fn recalled(&self) -> usize {
        self.results().recalled
    }

    /// A kernel that looks here first, and packs its weights only if it has to compute. `None` if that would not pay.
    ///
    /// Once it has had to compute and cannot keep the result, it looks no more: later calls would fare no better.
    pub(crate) fn kernel(&self, op: &Op, spec: &KernelSpec<'_>, keeps: bool) -> Option<Kernel> {
        let (memo, operands) = (pays(op, spec).then(|| self.clone())?, spec.operands.to_vec());
        let types = operands.iter().map(|arg| Arg { constant: None, ..arg.clone() }).collect();
        let (is_variable, result) = (operands.iter().map(|arg| arg.constant.is_none()).collect(), spec.result.clone());
        let form = Arc::new(ResultKey { op: op.clone(), operands: types, is_variable, result, bounds: spec.bounds });
        // The weights are dropped as soon as they are packed.
        let (unpacked, prepared, constants) =
            (Mutex::new(operands), OnceLock::<Result<Kernel>>::new(), OnceLock::new());
        Some(Box::new(move |inputs, out| {
            let unpacked = || unpacked.lock().unwrap_or_else(PoisonError::into_inner);
            let hash_constants = || hashes(unpacked().iter().flat_map(|arg| &arg.constant).map(|it| &it.bytes()[..]));
            let keeps = keeps && memo.has_room(out.len());
            let variables = inputs.iter().zip(&form.is_variable).filter(|(_, is_variable)| **is_variable);
            let key = (keeps || prepared.get().is_none()).then(|| hashes(variables.map(|(bytes, _)| *bytes)));
            // Weights take long to hash, and matter only if all else is equal.
            let mut candidates = key.iter().flat_map(|key| memo.entries(key, &form));
            if let Some(entry) = candidates.find(|it| it.constants == *constants.get_or_init(hash_constants)) {
                out.copy_from_slice(&entry.result);
                memo.results().recalled += 1;
                return Ok(());
            }
            let kept = key.filter(|_| keeps).map(|key| (key, constants.get_or_init(hash_constants).clone()));
            let prepare = || {
                let operands = &std::mem::take(&mut *unpacked());
                kernels::prepare(
                    &form.op,
                    &KernelSpec { operands, result: &form.result, which: 0, bounds: form.bounds },
                )
            };
            prepared.get_or_init(prepare).as_ref().map_err(Clone::clone)?(inputs, out)?;
            if let Some((key, constants)) = kept {
                memo.keep(key, Entry { form: form.clone(), constants, result: (&*out).into() });
            }
            Ok(())
        }))
    }

    fn entries(&self, key: &Hashes, form: &Arc<ResultKey>) -> Vec<Arc<Entry>> {
        self.results().by_variables.get(key).into_iter().flatten().filter(|it| it.form == *form).cloned().collect()
    }

    fn has_room(&self, bytes: usize) -> bool {
        self.results().bytes + bytes <= MAX_BYTES
    }

    fn keep(&self, key: Hashes, entry: Entry) {
        let mut results = self.results();
        results.bytes += entry.result.len();
        results.by_variables.entry(key).or_default().push(Arc::new(entry));
    }

    fn results(&self) -> MutexGuard<'_, Results> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn pays(op: &Op, spec: &KernelSpec<'_>) -> bool {
    if !kernels::takes_bounds(op) || spec.result.count() == 0 {
        return false;
    }
    let (weights, columns) = (&spec.operands[1], spec.result.shape[spec.result.shape.len() - 1]);
    let axes = if matches!(op, Op::MatMul { .. }) { &weights.shape[weights.shape.len() - 2..] } else { &weights.shape };
    let work = spec.result.count().saturating_mul(axes.iter().product::<usize>() / columns + FINISH_WORK);
    let moved = spec.operands.iter().chain([spec.result]).filter(|arg| arg.constant.is_none());
    work >= MIN_WORK && work / MIN_WORK_PER_BYTE >= moved.map(Arg::byte_size).sum()
}

impl fmt::Debug for Memo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Memo({} bytes)", self.results().bytes)
    }
}
