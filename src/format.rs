//! The model formats. A new one is a row of [`FORMATS`].

use std::io;
use std::path::Path;

use inseam_ir::{Bytes, Module};
use inseam_ops::Dialect;

use crate::{Error, Result, foreign};

pub(crate) struct Format {
    /// Also its usual extension.
    pub name: &'static str,
    pub dialect: &'static dyn Dialect,
    recognises: fn(&[u8]) -> bool,
    pub read: fn(Bytes) -> Result<Module>,
    /// Fails with `Unsupported` if the format cannot hold the model.
    pub write: fn(&Module, &mut dyn io::Write) -> io::Result<()>,
}

pub(crate) static FORMATS: &[Format] = &[Format {
    name: "tflite",
    dialect: &inseam_tflite::Tflite,
    recognises: inseam_tflite::is_tflite,
    read: |bytes| inseam_tflite::read(bytes).map_err(Error::file),
    write: |module, mut out| {
        inseam_tflite::write(module, &mut out).map_err(|error| match error {
            inseam_tflite::Error::Io(error) => error,
            other => io::Error::new(io::ErrorKind::Unsupported, other),
        })
    },
}];

/// A file with one of these would be taken for another format than the one that it has.
const MISLEADING_EXTENSIONS: [&str; 8] = ["onnx", "ort", "mlir", "pb", "pt", "pte", "npz", "task"];

impl Format {
    pub fn of_contents(bytes: &[u8]) -> Result<&'static Format> {
        FORMATS.iter().find(|format| (format.recognises)(bytes)).ok_or_else(|| foreign::describe(bytes))
    }

    /// The format in which a model of this one is written to `path`.
    pub fn for_destination(&'static self, path: &Path) -> Result<&'static Format> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        match FORMATS.iter().find(|format| format.name == extension) {
            Some(format) if format.dialect.name() == self.dialect.name() => Ok(format),
            None if !MISLEADING_EXTENSIONS.contains(&&*extension) => Ok(self),
            _ => Err(Error::unsupported(format!(
                "cannot write {}: a .{} model cannot be written as .{extension}",
                path.display(),
                self.name
            ))),
        }
    }
}

pub(crate) fn extensions() -> String {
    FORMATS.iter().map(|format| format!(".{}", format.name)).collect::<Vec<_>>().join(", ")
}
