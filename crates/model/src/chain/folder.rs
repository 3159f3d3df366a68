//! Writes a chain into a folder that may hold an earlier one, and other files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use globset::{Glob, GlobSet, GlobSetBuilder};

use super::Chain;
use super::manifest::{self, Manifest};
use crate::interrupt::WRITES;
use crate::{Error, Result, check_destination, files};

/// The files of an earlier split that `Chain::save` must not delete. It may still overwrite them.
#[derive(Clone, Debug, Default)]
pub struct Preserve(GlobSet);

impl Preserve {
    /// The files whose names match one of these patterns, such as `*-cpu.tflite`.
    pub fn new(patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Preserve> {
        let mut set = GlobSetBuilder::new();
        for pattern in patterns {
            set.add(Glob::new(pattern.as_ref()).map_err(Error::argument)?);
        }
        set.build().map(Preserve).map_err(Error::argument)
    }
}

impl Chain {
    /// Fails if a chain cannot be saved in `folder` without harm to `inputs`. Call it before long work.
    pub fn check_folder(folder: impl AsRef<Path>, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
        let inputs: Vec<PathBuf> = inputs.into_iter().map(|input| input.as_ref().into()).collect();
        earlier_files(folder.as_ref(), &inputs).map(drop)
    }

    /// Writes the parts and the manifest, all or none, making the folder if need be.
    ///
    /// The files that an earlier manifest there lists are removed. Every other file is kept: a part that would have
    /// its name gets another, here and in the manifest.
    pub fn save(&mut self, folder: impl AsRef<Path>, preserve: &Preserve) -> Result<()> {
        let folder = folder.as_ref();
        let sources = BTreeSet::from_iter(
            self.parts.iter().flat_map(|part| part.sources.all().filter_map(|path| path.canonicalize().ok())),
        );
        let earlier = earlier_files(folder, &Vec::from_iter(sources))?;
        for file in self.manifest.files_mut() {
            *file = free_name(file, |name| earlier.contains(name) || folder.join(name).symlink_metadata().is_err());
        }
        let files = BTreeSet::from_iter(self.files());
        let mut stale: Vec<&str> = earlier.iter().map(String::as_str).collect();
        stale.retain(|&name| files.contains(name) || !preserve.0.is_match(name));
        stale.sort_by_key(|&name| name != manifest::FILE);

        let _permit = WRITES.begin().map_err(|error| Error::io("write in", folder, &error))?;
        let is_new = !folder.is_dir();
        if is_new {
            fs::create_dir(folder).map_err(|error| Error::io("create", folder, &error))?;
        }
        let written = self.replace(folder, &stale);
        if is_new && written.is_err() {
            fs::remove_dir(folder).ok();
        }
        written
    }

    /// The old manifest leaves first and the new one comes last, so none ever describes a mix of parts.
    fn replace(&self, folder: &Path, stale: &[&str]) -> Result<()> {
        let failed = |error: io::Error| Error::io("write in", folder, &error);
        let scratch = || tempfile::Builder::new().prefix(".inseam-").tempdir_in(folder).map_err(failed);
        let (new, old) = (scratch()?, scratch()?);
        for (part, model) in self.manifest.parts.iter().zip(&self.parts) {
            model.save(new.path().join(&part.file))?;
        }
        if let Some(state) = &self.manifest.state {
            self.initial.save(new.path().join(&state.initial))?;
        }
        files::write(&new.path().join(manifest::FILE), |out| {
            serde_json::to_writer_pretty(&mut *out, &self.manifest)?;
            writeln!(out)
        })?;
        let leaving = stale.iter().map(|name| (folder.join(name), old.path().join(name)));
        let arriving = self.files().map(|name| (new.path().join(name), folder.join(name)));
        move_all(&leaving.chain(arriving).collect::<Vec<_>>()).map_err(failed)
    }
}

/// The manifest in `folder` and those of its files that exist.
fn earlier_files(folder: &Path, inputs: &[PathBuf]) -> Result<BTreeSet<String>> {
    if !folder.exists() {
        return check_destination(folder, inputs).map(|()| BTreeSet::new());
    }
    if !folder.is_dir() {
        return Err(Error::argument(format!("cannot write in {}: it is not a folder", folder.display())));
    }
    if folder.join(manifest::FILE).symlink_metadata().is_err() {
        return Ok(BTreeSet::new());
    }
    let explain = |error: Error| Error::new(error.kind(), format!("{error}; remove it, or choose another folder"));
    let listed =
        Manifest::open(folder).map_err(explain)?.files().cloned().chain([manifest::FILE.into()]).collect::<Vec<_>>();
    let is_there = |name: &String| folder.join(name).symlink_metadata().is_ok() && !folder.join(name).is_dir();
    let present: BTreeSet<String> = listed.into_iter().filter(is_there).collect();
    present.iter().try_for_each(|name| check_destination(folder.join(name), inputs))?;
    Ok(present)
}

/// `name`, or else the first free one with a number before its extension.
fn free_name(name: &str, is_free: impl Fn(&str) -> bool) -> String {
    let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
    let numbered = (2..u16::MAX).map(|number| format!("{stem}.{number}.{extension}"));
    [name.to_string()].into_iter().chain(numbered).find(|name| is_free(name)).unwrap_or_else(|| name.into())
}

/// Makes all the moves, or undoes those that it has made.
fn move_all(moves: &[(PathBuf, PathBuf)]) -> io::Result<()> {
    for (done, (from, to)) in moves.iter().enumerate() {
        if let Err(error) = fs::rename(from, to) {
            moves[..done].iter().rev().for_each(|(from, to)| drop(fs::rename(to, from)));
            return Err(error);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_move_puts_everything_back() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        ["part", "new"].iter().for_each(|name| fs::write(path(name), name).unwrap());
        let moves = [("part", "old"), ("new", "part"), ("missing", "manifest")];
        assert!(move_all(&moves.map(|(from, to)| (path(from), path(to)))).is_err());
        assert_eq!((fs::read_to_string(path("part")).unwrap(), path("old").exists()), ("part".into(), false));
    }
}
