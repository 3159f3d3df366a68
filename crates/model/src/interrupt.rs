//! Lets the process end early without leaving temporary files behind.

use std::io::{self, Write};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

/// So that a large write notices soon that it must stop.
const MAX_WRITE_BYTES: usize = 8 << 20;

pub(crate) static WRITES: Writes = Writes::new();

/// Makes every write of a file fail from now on, and returns when those under way have cleaned up.
pub fn stop_writing() {
    WRITES.stop();
}

pub(crate) struct Writes {
    state: Mutex<State>,
    ended: Condvar,
}

struct State {
    under_way: usize,
    is_stopped: bool,
}

/// Keeps [`stop_writing`] waiting. It must outlive the temporary files that it stands for.
pub(crate) struct Permit<'a>(&'a Writes);

impl Writes {
    const fn new() -> Writes {
        Writes { state: Mutex::new(State { under_way: 0, is_stopped: false }), ended: Condvar::new() }
    }

    pub fn begin(&self) -> io::Result<Permit<'_>> {
        self.unless_stopped()?.under_way += 1;
        Ok(Permit(self))
    }

    fn stop(&self) {
        let mut state = self.state();
        state.is_stopped = true;
        drop(self.ended.wait_while(state, |state| state.under_way > 0));
    }

    fn unless_stopped(&self) -> io::Result<MutexGuard<'_, State>> {
        // Not `ErrorKind::Interrupted`, on which writers try again.
        Some(self.state()).filter(|state| !state.is_stopped).ok_or_else(|| io::Error::other("interrupted"))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A writer that fails once writing is stopped.
    pub fn guard<W: Write>(&self, inner: W) -> impl Write {
        Guarded { writes: self, inner }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.state().under_way -= 1;
        self.0.ended.notify_all();
    }
}

struct Guarded<'a, W> {
    writes: &'a Writes,
    inner: W,
}

impl<W: Write> Write for Guarded<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        drop(self.writes.unless_stopped()?);
        self.inner.write(&bytes[..bytes.len().min(MAX_WRITE_BYTES)])
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    use super::*;

    #[test]
    fn stopping_fails_the_write_under_way_and_waits_for_its_clean_up() {
        let (writes, is_clean) = (Writes::new(), AtomicBool::new(false));
        let permit = writes.begin().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                assert!(io::copy(&mut io::repeat(0), &mut writes.guard(io::sink())).is_err());
                is_clean.store(true, SeqCst);
                drop(permit);
            });
            writes.stop();
            assert!(is_clean.load(SeqCst) && writes.begin().is_err());
        });
    }
}
