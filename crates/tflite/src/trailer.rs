//! Whatever follows the model in its file. As a rule that is a zip archive of labels or vocabularies, whose offsets
//! count from the start of the whole file.

use inseam_ir::{Attrs, Bytes};

use crate::error::{Result, unwritable};

const TRAILER: &str = "trailer";

const DIRECTORY_ENTRY: &[u8] = b"PK\x01\x02";
const DIRECTORY_END: &[u8] = b"PK\x05\x06";
const ENTRY_SIZE: usize = 46;
const END_SIZE: usize = 22;

/// Keeps the bytes after the model, without the model's own padding.
pub fn read(rest: Bytes, model: &mut Attrs) {
    if let Some(first) = rest.iter().position(|&byte| byte != 0) {
        model.set(TRAILER, rest.slice(if rest[first..].starts_with(b"PK") { first } else { 0 }..));
    }
}

pub fn forget(model: &mut Attrs) {
    model.remove(TRAILER);
}

/// The parts to write after a model that is `start` bytes long.
pub fn write(model: &Attrs, start: usize) -> Result<Vec<Bytes>> {
    let Some(trailer) = model.bytes(TRAILER) else { return Ok(Vec::new()) };
    let Some(end) = find_end(trailer) else { return Ok(vec![trailer.clone()]) };
    let parts = rebased(trailer, end, start);
    parts.ok_or_else(|| unwritable!("its attached files are in a zip archive that is damaged or needs ZIP64"))
}

/// The record that ends an archive is followed only by its comment.
fn find_end(archive: &[u8]) -> Option<usize> {
    let candidates = (0..=archive.len().checked_sub(END_SIZE)?).rev().take(1 << 16);
    let is_end =
        |at: usize| number(archive, at + 20, 2).is_some_and(|comment| at + END_SIZE + comment <= archive.len());
    candidates.filter(|&at| archive[at..].starts_with(DIRECTORY_END)).find(|&at| is_end(at))
}

/// The files as they are, then the directory with its offsets moved.
fn rebased(archive: &Bytes, end: usize, start: usize) -> Option<Vec<Bytes>> {
    let size = number(archive, end + 12, 4)?;
    let position = end.checked_sub(size)?;
    let shift = (start + position) as i64 - number(archive, end + 16, 4)? as i64;
    let mut directory = archive[position..].to_vec();
    let mut offsets = vec![size + 16];
    let mut at = 0;
    while at < size {
        directory[at..].starts_with(DIRECTORY_ENTRY).then_some(())?;
        offsets.push(at + 42);
        let variable_parts = [28, 30, 32].iter().map(|field| number(&directory, at + field, 2));
        at += ENTRY_SIZE + variable_parts.sum::<Option<usize>>()?;
    }
    for at in offsets {
        let old = number(&directory, at, 4).filter(|&old| old < u32::MAX as usize)?;
        let new = u32::try_from(old as i64 + shift).ok()?;
        directory[at..at + 4].copy_from_slice(&new.to_le_bytes());
    }
    Some(vec![archive.slice(..position), directory.into()])
}

fn number(bytes: &[u8], at: usize, size: usize) -> Option<usize> {
    Some(bytes.get(at..at + size)?.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
}
