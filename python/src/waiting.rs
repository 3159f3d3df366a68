//! Work without the interpreter's lock, so that other Python threads run meanwhile.

use std::num::NonZeroUsize;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use inseam::{Error, ErrorKind, Result};
use pyo3::prelude::*;

pyo3::import_exception!(inseam._errors, FileAccessError);
pyo3::import_exception!(inseam._errors, InvalidArgumentError);
pyo3::import_exception!(inseam._errors, InvalidFileError);
pyo3::import_exception!(inseam._errors, UnsupportedError);

/// How often a waiting thread looks for signals.
const TICK: Duration = Duration::from_millis(100);

pub fn exception(error: Error) -> PyErr {
    match error.kind() {
        ErrorKind::Io => FileAccessError::new_err(error.to_string()),
        ErrorKind::InvalidFile => InvalidFileError::new_err(error.to_string()),
        ErrorKind::Unsupported => UnsupportedError::new_err(error.to_string()),
        _ => InvalidArgumentError::new_err(error.to_string()),
    }
}

/// For work on files, which is never left half done.
///
/// It gets threads of its own: their stacks are large enough, and none is left to go missing in a forked process.
pub fn to_the_end<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    py.detach(|| on_threads(None, work)).map_err(exception)
}

fn on_threads<T: Send>(count: Option<NonZeroUsize>, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let count = count.or_else(|| std::thread::available_parallelism().ok()).unwrap_or(NonZeroUsize::MIN);
    inseam::with_threads(count, work).flatten()
}

/// For work that changes nothing. If a signal's handler raises, the work runs out unheeded.
pub fn until_interrupted<T: Send + 'static>(
    py: Python<'_>,
    threads: Option<NonZeroUsize>,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> PyResult<T> {
    let (alive, ended) = mpsc::channel::<()>();
    let worker = std::thread::Builder::new().spawn(move || {
        let _alive = alive;
        on_threads(threads, work)
    })?;
    py.detach(move || {
        while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
            Python::try_attach(|py| py.check_signals()).transpose()?;
        }
        worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(exception)
    })
}
