//! Files mapped into memory, whose pages are let go once they have been copied to an output.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use inseam_ir::Bytes;
use memmap2::Mmap;

/// Less is not worth a system call.
const MIN_RELEASED_BYTES: usize = 1 << 16;
/// Linux caches a larger write in huge pages, which a virtual machine may first have to get back from its host.
const MAX_WRITTEN_BYTES: usize = 1 << 18;

/// The maps that are in use, by their address.
fn maps() -> MutexGuard<'static, BTreeMap<usize, Arc<Mmap>>> {
    static MAPS: Mutex<BTreeMap<usize, Arc<Mmap>>> = Mutex::new(BTreeMap::new());
    MAPS.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Listed(Arc<Mmap>);

impl AsRef<[u8]> for Listed {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        maps().remove(&self.0.as_ptr().addr());
    }
}

pub(crate) fn map(file: &File) -> io::Result<Bytes> {
    #[allow(unsafe_code)]
    // SAFETY: the map is read-only, and inseam never writes into an existing file. Like every tool that maps its
    // input, it relies on other processes not to change the file meanwhile, as `Model::open` documents.
    let map = Arc::new(unsafe { Mmap::map(file) }?);
    maps().insert(map.as_ptr().addr(), map.clone());
    Ok(Bytes::from_owner(Listed(map)))
}

/// A writer after which mapped bytes no longer count as the memory of this process.
pub(crate) struct Releasing<W>(pub W);

impl<W: Write> Write for Releasing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        bytes.chunks(MAX_WRITTEN_BYTES).try_for_each(|piece| self.0.write_all(piece))?;
        if bytes.len() >= MIN_RELEASED_BYTES {
            release(bytes);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(unix)]
fn release(bytes: &[u8]) {
    let address = bytes.as_ptr().addr();
    let nearest = maps().range(..=address).next_back().map(|(start, map)| (address - start, map.clone()));
    if let Some((offset, map)) = nearest.filter(|(offset, map)| offset + bytes.len() <= map.len()) {
        #[allow(unsafe_code)]
        // SAFETY: the range lies in a read-only map of a file, so its next reader gets the same bytes from the file.
        let _ = unsafe { map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, offset, bytes.len()) };
    }
}

#[cfg(not(unix))]
fn release(_: &[u8]) {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_written_can_be_read_again_whether_or_not_it_is_mapped() {
        let (mut file, own) = (tempfile::tempfile().unwrap(), vec![7; 1 << 20]);
        file.write_all(&own).unwrap();
        let (mapped, mut copy) = (map(&file).unwrap(), Releasing(Vec::new()));
        copy.write_all(&mapped[100..]).and_then(|()| copy.write_all(&own)).unwrap();
        assert_eq!(copy.0.len(), 2 * own.len() - 100);
        assert!([&copy.0[..], &mapped, &own].concat().iter().all(|&byte| byte == 7));
    }
}
