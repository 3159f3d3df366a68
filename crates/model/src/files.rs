//! Reads files without copying them, and writes them whole or not at all.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read};
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_8};
use inseam_ir::Bytes;

use crate::interrupt::WRITES;
use crate::mapped::{self, Releasing};
use crate::{Error, Result, Stage, foreign};

/// A pipe or a device has no size, and may have no end.
const MAX_STREAM_BYTES: u64 = 1 << 31;
/// Of a target, rule or manifest file.
const MAX_TEXT_BYTES: u64 = 1 << 26;
const WRITE_BUFFER_BYTES: usize = 1 << 16;
const MIN_RESERVED_BYTES: usize = 1 << 20;

/// Maps a regular file, and reads anything else.
pub fn read(path: &Path) -> Result<Bytes> {
    let contents = || -> io::Result<Bytes> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        if metadata.is_file()
            && metadata.len() > 0
            && let Ok(bytes) = mapped::map(&file)
        {
            return Ok(bytes);
        }
        read_stream(file, metadata.len())
    };
    let bytes = contents().map_err(|error| Error::io("read", path, &error))?;
    foreign::check_download(&bytes).map_err(|error| error.in_file(path))?;
    Ok(bytes)
}

/// `size` is 0 if it is not known.
pub fn read_stream(stream: impl Read, size: u64) -> io::Result<Bytes> {
    let (mut bytes, limit) = (Vec::new(), size.max(MAX_STREAM_BYTES));
    if stream.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other("the stream is longer than 2 gigabytes; save it as a file first"));
    }
    Ok(bytes.into())
}

/// UTF-8, or the UTF-16 that some Windows tools write, without the byte-order mark.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..])
}

pub fn read_text(path: &Path) -> Result<String> {
    let (bytes, refusal) = (read(path)?, |why: String| Error::file(why).in_file(path));
    if bytes.len() as u64 > MAX_TEXT_BYTES {
        return Err(refusal(format!("the file is larger than the limit of {} MiB", MAX_TEXT_BYTES >> 20)));
    }
    let text = decode(&bytes).filter(|text| !text.contains('\0'));
    text.map(String::from).ok_or_else(|| refusal("the file is not UTF-8 text".into()))
}

/// Whether `path` is one of `others`, by whatever links.
pub(crate) fn is_among(path: &Path, others: impl IntoIterator<Item = impl AsRef<Path>>) -> bool {
    let real = |path: &Path| path.canonicalize().ok();
    real(path).is_some_and(|own| others.into_iter().any(|other| real(other.as_ref()).as_ref() == Some(&own)))
}

/// Writes a temporary file beside `path` and renames it, so that a failure leaves what was there.
///
/// A link is followed, and a pipe or a device is written in place.
pub fn write(path: &Path, fill: impl FnOnce(&mut dyn io::Write) -> io::Result<()>) -> Result<()> {
    write_about(path, 0, fill)
}

/// Like [`write()`], with a guess at the size.
pub(crate) fn write_about(
    path: &Path,
    bytes: usize,
    fill: impl FnOnce(&mut dyn io::Write) -> io::Result<()>,
) -> Result<()> {
    Stage::Writing.begin();
    let written = match fs::metadata(path) {
        Ok(existing) if !existing.is_file() => {
            File::options().write(true).open(path).and_then(|it| fill_file(&it, fill))
        }
        // Made this way, the file has the usual permissions rather than those of a private temporary file.
        _ => replace(path, |name| File::create_new(name), |file| fill_new_file(file, bytes, fill)),
    };
    written.map_err(|error| Error::io("write", path, &error))
}

fn fill_file(file: &File, fill: impl FnOnce(&mut dyn io::Write) -> io::Result<()>) -> io::Result<()> {
    let mut writer = BufWriter::with_capacity(WRITE_BUFFER_BYTES, WRITES.guard(Releasing(file)));
    fill(&mut writer)?;
    io::Write::flush(&mut writer)
}

/// Like [`fill_file`], for a new file of about so many bytes. A file system is quicker if it finds their room at once.
pub(crate) fn fill_new_file(
    mut file: &File,
    bytes: usize,
    fill: impl FnOnce(&mut dyn io::Write) -> io::Result<()>,
) -> io::Result<()> {
    if bytes < MIN_RESERVED_BYTES {
        return fill_file(file, fill);
    }
    // Where there is no room, the write says so.
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, bytes as u64);
    fill_file(file, fill)?;
    let end = io::Seek::stream_position(&mut file)?;
    file.set_len(end)
}

/// Has a file made under a temporary name and filled, and then gives it the place of `path`.
pub(crate) fn replace(
    path: &Path,
    make: impl FnMut(&Path) -> io::Result<File>,
    fill: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<()> {
    let (existing, target) = (fs::metadata(path).ok(), path.canonicalize().unwrap_or_else(|_| path.into()));
    let _permit = WRITES.begin()?;
    let temporary = tempfile::Builder::new().prefix(".inseam-").make_in(folder_of(&target), make)?;
    fill(temporary.as_file())?;
    if let Some(existing) = existing {
        temporary.as_file().set_permissions(existing.permissions())?;
        // Waiting for the disk can take longer than all the rest. It is worth it where a power cut could
        // otherwise cost both the old file and the new.
        temporary.as_file().sync_all()?;
    }
    temporary.persist(target).map(drop).map_err(|error| error.error)
}

/// Whether `fill` writes these bytes and no others.
pub(crate) fn writes_just(fill: impl FnOnce(&mut dyn io::Write) -> io::Result<()>, bytes: &[u8]) -> bool {
    let mut rest = Expected(bytes);
    fill(&mut Releasing(&mut rest)).is_ok() && rest.0.is_empty()
}

/// A writer that fails unless it is given these bytes.
struct Expected<'a>(&'a [u8]);

impl io::Write for Expected<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 = self.0.strip_prefix(bytes).ok_or(io::ErrorKind::InvalidData)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Without links, even if the file is yet to be made.
pub(crate) fn real_path(path: &Path) -> Option<PathBuf> {
    let in_real_folder = || Some(folder_of(path).canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_real_folder)
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model");
        fs::write(&path, "old").unwrap();
        let error = write(&path, |out| out.write_all(&[0; 100_000]).and(Err(io::ErrorKind::StorageFull.into())));
        assert!(error.unwrap_err().to_string().ends_with("model: no storage space"));
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_wrong_guess_at_the_size_leaves_no_trace() {
        let (folder, contents) = (tempfile::tempdir().unwrap(), vec![7; 3 << 20]);
        let path = folder.path().join("model");
        for guess in [0, 2 << 20, 5 << 20] {
            write_about(&path, guess, |out| out.write_all(&contents)).unwrap();
            assert!(fs::read(&path).unwrap() == contents, "{guess}");
        }
    }

    #[test]
    fn a_new_file_has_the_usual_permissions() {
        let folder = tempfile::tempdir().unwrap();
        let [usual, written] = ["usual", "written"].map(|name| folder.path().join(name));
        fs::write(&usual, "").unwrap();
        write(&written, |out| out.write_all(b"new")).unwrap();
        assert_eq!(fs::metadata(written).unwrap().permissions(), fs::metadata(usual).unwrap().permissions());
    }

    #[cfg(unix)]
    #[test]
    fn a_link_is_followed_and_does_not_hide_an_input() {
        let folder = tempfile::tempdir().unwrap();
        let [file, link] = ["file", "link"].map(|name| folder.path().join(name));
        fs::write(&file, "old").unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();
        assert!(is_among(&link, [&file]));
        write(&link, |out| out.write_all(b"new")).unwrap();
        assert!(link.is_symlink() && fs::read(file).unwrap() == b"new");
    }
}
