//! The model under check lies in a nameless file beside its destination, and only needs a name at the end. A file that
//! replaces another must reach the disk first, which can take as long as verifying it, so it is flushed meanwhile.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{Builder, JoinHandle};

use inseam_ir::Bytes;

use crate::format::Fill;
use crate::{Stage, files, mapped};

/// The latest model that was made for one destination.
pub struct Drafts {
    destination: PathBuf,
    latest: Mutex<Option<Draft>>,
}

struct Draft {
    file: File,
    flush: Option<JoinHandle<io::Result<()>>>,
}

impl Drafts {
    /// `None` where a file cannot be named afterwards.
    pub fn new(path: &Path) -> Option<Drafts> {
        let destination = real_place(path)?;
        nameless(files::folder_of(&destination)).ok().map(|_| Drafts { destination, latest: Mutex::default() })
    }

    /// Takes a guess at the size. Returns the contents, mapped.
    pub fn write(&self, about: usize, fill: Fill<'_>) -> crate::Result<Bytes> {
        let write = || {
            self.latest().take();
            let file = nameless(files::folder_of(&self.destination))?;
            files::fill_new_file(&file, about, fill)?;
            let (bytes, handle) = (mapped::map(&file)?, file.try_clone()?);
            let flush =
                self.destination.exists().then(|| Builder::new().spawn(move || handle.sync_all())).transpose()?;
            *self.latest() = Some(Draft { file, flush });
            Ok(bytes)
        };
        write().map_err(|error| crate::Error::io("write", &self.destination, &error))
    }

    /// Puts the latest draft at `path`, if it holds just what `fill` writes. Otherwise nothing changes there.
    pub fn publish(&self, path: &Path, fill: Fill<'_>) -> Option<()> {
        Stage::Writing.begin();
        let Draft { file, flush } = self.latest().take()?;
        (real_place(path)? == self.destination && files::writes_just(fill, &mapped::map(&file).ok()?)).then_some(())?;
        flush.map_or(Some(()), |flush| flush.join().ok()?.ok())?;
        files::replace(&self.destination, |name| link(&file, name).and_then(|()| file.try_clone()), |_| Ok(())).ok()
    }

    fn latest(&self) -> MutexGuard<'_, Option<Draft>> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The regular file that `path` leads to, or the one that it would make.
fn real_place(path: &Path) -> Option<PathBuf> {
    files::real_path(path).filter(|real| real.is_file() || !real.exists())
}

/// It has the usual permissions rather than those of a private temporary file.
#[cfg(target_os = "linux")]
fn nameless(folder: &Path) -> io::Result<File> {
    use rustix::fs::{Mode, OFlags, open};
    Ok(open(folder, OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, Mode::from(0o666))?.into())
}

#[cfg(target_os = "linux")]
fn link(file: &File, name: &Path) -> io::Result<()> {
    use rustix::fs::{AtFlags, CWD, linkat};
    let own = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file));
    Ok(linkat(CWD, own, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
}

#[cfg(not(target_os = "linux"))]
fn nameless(_: &Path) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(not(target_os = "linux"))]
fn link(_: &File, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn text(contents: &'static str) -> Fill<'static> {
        Box::new(|out| out.write_all(contents.as_bytes()))
    }

    #[test]
    fn a_draft_takes_the_place_of_the_old_file_only_if_it_is_what_would_be_written() {
        let folder = tempfile::tempdir().unwrap();
        let [path, other] = ["model", "other"].map(|name| folder.path().join(name));
        [&path, &other].into_iter().for_each(|path| fs::write(path, "old").unwrap());
        fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
        // Not every file system has nameless files.
        let Some(drafts) = Drafts::new(&path) else { return };
        for (to, wanted) in [(&path, "now"), (&path, "ne"), (&path, "newer"), (&other, "new")] {
            assert_eq!(&drafts.write(0, text("new")).unwrap()[..], b"new");
            assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
            assert!(drafts.publish(to, text(wanted)).is_none());
            assert_eq!([&path, &other].map(|path| fs::read(path).unwrap()), [b"old"; 2]);
        }
        drafts.write(0, text("new")).unwrap();
        drafts.publish(&path, text("new")).unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o640);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    }

    #[test]
    fn a_draft_becomes_a_new_file_with_the_usual_permissions() {
        let folder = tempfile::tempdir().unwrap();
        let [path, usual] = ["model", "usual"].map(|name| folder.path().join(name));
        assert!(Drafts::new(folder.path()).is_none());
        let Some(drafts) = Drafts::new(&path) else { return };
        drafts.write(0, text("new")).unwrap();
        assert!(!path.exists());
        drafts.publish(&path, text("new")).unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new");
        fs::write(&usual, "").unwrap();
        assert_eq!(fs::metadata(path).unwrap().permissions(), fs::metadata(usual).unwrap().permissions());
    }
}
