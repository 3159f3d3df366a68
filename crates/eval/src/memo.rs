//! Results that one interpreter leaves for others. A rewritten model mostly multiplies the same numbers as its original.

use std::collections::HashMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use inseam_ir::Module;
use inseam_ops::Op;
use xxhash_rust::xxh3::xxh3_128;

use crate::kernels::{self, Arg, Bounds, Kernel, KernelSpec};

/// Results are kept up to the size of the model's weights, within these bounds.
const BYTES: RangeInclusive<usize> = 1 << 26..=1 << 28;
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
    /// It adds its own results until the memo holds so many bytes.
    pub room: usize,
}

impl Recall {
    pub fn new(memo: &Memo, keeps: bool, module: &Module) -> Recall {
        let room = if keeps { module.constant_bytes().clamp(*BYTES.start(), *BYTES.end()) } else { 0 };
        Recall { memo: memo.clone(), room }
    }
}

#[derive(Default)]
struct Results {
    by_operands: HashMap<Vec<u128>, Vec<Entry>>,
    bytes: usize,
    recalled: usize,
}

struct Entry {
    form: Arc<ResultKey>,
    result: Arc<[u8]>,
}

/// All that a result depends on, apart from the data.
#[derive(PartialEq)]
struct ResultKey {
    op: Op,
    operands: Vec<Arg>,
    result: Arg,
    bounds: Bounds,
}

impl Memo {
    /// How many results have been taken from it in place of being computed.
    pub fn recalled(&self) -> usize {
        self.results().recalled
    }

    /// A kernel that looks here first, and packs its weights only if it has to compute. `None` if that would not pay.
    pub(crate) fn kernel(&self, op: &Op, spec: &KernelSpec<'_>, room: usize) -> Option<Kernel> {
        let (memo, operands) = (pays(op, spec).then(|| self.clone())?, spec.operands.to_vec());
        let types = operands.iter().map(|arg| Arg::new(arg.element.clone(), arg.shape.clone())).collect();
        let form =
            Arc::new(ResultKey { op: op.clone(), operands: types, result: spec.result.clone(), bounds: spec.bounds });
        let known: Vec<_> = operands.iter().map(|arg| Some(xxh3_128(arg.constant.as_ref()?.bytes()))).collect();
        let prepared = OnceLock::new();
        Some(Box::new(move |inputs, out| {
            let key = known.iter().zip(inputs).map(|(known, bytes)| known.unwrap_or_else(|| xxh3_128(bytes))).collect();
            if let Some(result) = memo.recall(&key, &form) {
                out.copy_from_slice(&result);
                return Ok(());
            }
            let spec = KernelSpec { operands: &operands, result: &form.result, which: 0, bounds: form.bounds };
            prepared.get_or_init(|| kernels::prepare(&form.op, &spec)).as_ref().map_err(Clone::clone)?(inputs, out)?;
            memo.keep(key, &form, out, room);
            Ok(())
        }))
    }

    fn recall(&self, key: &Vec<u128>, form: &Arc<ResultKey>) -> Option<Arc<[u8]>> {
        let mut results = self.results();
        let found = results.by_operands.get(key)?.iter().find(|entry| entry.form == *form)?.result.clone();
        results.recalled += 1;
        Some(found)
    }

    fn keep(&self, key: Vec<u128>, form: &Arc<ResultKey>, result: &[u8], room: usize) {
        let mut results = self.results();
        if results.bytes + result.len() <= room {
            results.bytes += result.len();
            results.by_operands.entry(key).or_default().push(Entry { form: form.clone(), result: result.into() });
        }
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
