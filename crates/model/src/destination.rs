//! Refuses outputs that would cost a file.

use std::fs;
use std::path::{Path, PathBuf};

use crate::files::{self, folder_of, is_among};
use crate::format::FORMATS;
use crate::{Error, Result, data_file};

/// As many links as Linux follows.
const MAX_LINKS: usize = 40;

/// No data file has one of these, so the models beside such a file need not be searched.
const OWN_EXTENSIONS: [&str; 8] = ["dot", "h", "html", "json", "mlir", "npz", "rtmeta", "toml"];

/// Fails if `path` cannot become a file, is one of `inputs`, or holds the external data of a model beside it. Call it
/// before long work, so as to fail early.
pub fn check_destination(path: impl AsRef<Path>, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
    let path = path.as_ref();
    if path.is_dir() {
        return Err(refusal(path, "it is a folder"));
    }
    if !folder_of(path).is_dir() {
        return Err(refusal(path, &format!("there is no folder {}", folder_of(path).display())));
    }
    check_not_input(path, inputs)?;
    if fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
        return Ok(());
    }
    let target = path.canonicalize().unwrap_or_else(|_| path.into());
    if may_be_data(&target)
        && let Some(user) = data_file::users(path).chain(data_file::users(&target)).next()
    {
        let user = user.file_name().unwrap_or_default().display();
        return Err(refusal(path, &format!("it holds the weights of {user}; choose another name")));
    }
    tempfile::tempfile_in(folder_of(&target)).map(drop).map_err(|error| Error::io("write", path, &error.kind().into()))
}

/// Like [`check_destination`] for several files, of which none may be another, or have the name of another's data.
pub fn check_destinations(paths: &[&Path], inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
    let inputs = Vec::from_iter(inputs);
    for (position, path) in paths.iter().enumerate() {
        check_destination(path, &inputs)?;
        let target = link_target(path);
        if paths[..position].iter().any(|earlier| link_target(earlier) == target) {
            return Err(Error::argument(format!("cannot write {} twice; choose another name", path.display())));
        }
        let owns_name = |model: &&&Path| {
            is_among(folder_of(model), [folder_of(&target)]) && data_file::number_of(model, &target).is_some()
        };
        if let Some(model) = paths.iter().find(owns_name) {
            return Err(refusal(path, &format!("that name is for the data of {}; choose another", model.display())));
        }
    }
    Ok(())
}

pub(crate) fn check_not_input(path: &Path, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
    match is_among(path, inputs) {
        true => Err(refusal(path, "it is an input, and inputs are never changed; choose another name")),
        false => Ok(()),
    }
}

fn refusal(path: &Path, why: &str) -> Error {
    Error::argument(format!("cannot write {}: {why}", path.display()))
}

fn may_be_data(path: &Path) -> bool {
    let is_model = |bytes: &[u8]| FORMATS.iter().any(|format| format.recognises(bytes));
    !path.extension().is_some_and(|own| OWN_EXTENSIONS.iter().any(|known| own == *known))
        && files::read(path).is_ok_and(|bytes| !is_model(&bytes))
}

/// Where `path` leads, even if no file is there until another output has been written.
fn link_target(path: &Path) -> PathBuf {
    let steps =
        std::iter::successors(Some(PathBuf::from(path)), |link| Some(folder_of(link).join(link.read_link().ok()?)));
    let end = steps.take(MAX_LINKS).last().unwrap_or_default();
    files::real_path(&end).unwrap_or(end)
}
