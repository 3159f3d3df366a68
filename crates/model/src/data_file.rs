//! Chooses the file for a model's external data, so that no other model loses its own.
//!
//! A model names its data file, and keeps that name when it is renamed or copied. So a file that is in the way may
//! belong to any model in the folder.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use crate::files::{self, folder_of};
use crate::format::{FORMATS, Fill};
use crate::{Error, Result};

pub(crate) struct DataFile {
    pub path: PathBuf,
    /// It already holds the data.
    pub is_current: bool,
}

/// `MODEL.data`, then `MODEL.2.data` and so on.
pub(crate) fn numbered(model: &Path, number: u32) -> PathBuf {
    model.with_added_extension(if number == 1 { "data".into() } else { format!("{number}.data") })
}

/// The number with which [`numbered`] gives `file`, for a model in the same folder.
pub(crate) fn number_of(model: &Path, file: &Path) -> Option<u32> {
    let (model, file) = (model.file_name()?.to_str()?, file.file_name()?.to_str()?);
    let number = file.strip_prefix(model)?.strip_suffix(".data")?;
    let number = if number.is_empty() { 1 } else { number.strip_prefix('.')?.parse().ok()? };
    (numbered(model.as_ref(), number) == Path::new(file)).then_some(number)
}

/// The data file of the model that is being replaced, if no other uses it; or one that holds this very data; or a new
/// one. So running a command again adds no file.
pub(crate) fn choose<'a>(model: &Path, inputs: &[&PathBuf], data: impl Fn() -> Result<Fill<'a>>) -> Result<DataFile> {
    let mut numbers = Vec::from_iter(neighbours(model).filter_map(|file| number_of(model, &file)));
    numbers.sort_unstable();
    let is_plain = |path: &PathBuf| path.symlink_metadata().is_ok_and(|metadata| metadata.is_file());
    let existing = numbers.iter().map(|&number| numbered(model, number));
    let existing = Vec::from_iter(existing.filter(|path| is_plain(path) && !files::is_among(path, inputs)));

    let is_own = |path: &&PathBuf| refers_to(model, path) && users(path).all(|user| files::is_among(&user, [model]));
    if let Some(own) = existing.iter().find(is_own) {
        return Ok(DataFile { path: own.clone(), is_current: false });
    }
    for path in existing {
        if holds(&path, data()?) {
            return Ok(DataFile { path, is_current: true });
        }
    }
    let free = (1..=u32::MAX).map(|number| numbered(model, number)).find(|path| path.symlink_metadata().is_err());
    let path = free.ok_or_else(|| Error::argument(format!("no name is free for the data of {}", model.display())))?;
    Ok(DataFile { path, is_current: false })
}

/// The models beside `data` that name it.
pub(crate) fn users(data: &Path) -> impl Iterator<Item = PathBuf> {
    neighbours(data).filter(move |file| file.file_name() != data.file_name() && refers_to(file, data))
}

fn neighbours(path: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder_of(path)).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn refers_to(model: &Path, data: &Path) -> bool {
    let (Some(name), true) = (data.file_name().and_then(OsStr::to_str), model.is_file()) else { return false };
    files::read(model).is_ok_and(|bytes| FORMATS.iter().any(|format| format.names_data_file(&bytes, name)))
}

fn holds(path: &Path, data: Fill<'_>) -> bool {
    files::read(path).is_ok_and(|bytes| files::writes_just(data, &bytes))
}
