use std::num::NonZeroUsize;

use crate::{Error, Result};

/// As much as a main thread has, and more than the usual stack of a worker.
const STACK_BYTES: usize = 16 << 20;
const MAX_THREADS: usize = 1024;

/// Does `work` on at most `count` threads. Without this, inseam uses one for each core. Results never depend on it.
pub fn with_threads<T: Send>(count: NonZeroUsize, work: impl FnOnce() -> T + Send) -> Result<T> {
    let builder = rayon::ThreadPoolBuilder::new().num_threads(count.get().min(MAX_THREADS)).stack_size(STACK_BYTES);
    let pool = builder.build().map_err(|error| Error::argument(format!("cannot start {count} threads: {error}")))?;
    Ok(pool.install(work))
}
