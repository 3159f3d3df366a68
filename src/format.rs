//! The model formats. A new one is a row of [`FORMATS`].

use std::io;
use std::path::{Path, PathBuf};

use inseam_ir::{Bytes, Module};
use inseam_ops::Dialect;

use crate::{Error, Result, files, foreign, text};

pub(crate) struct Format {
    /// Also its usual extension.
    pub name: &'static str,
    /// The ops that a module may have, which can depend on the version of the format that it declares.
    pub dialect_of: fn(&Module) -> &'static dyn Dialect,
    pub recognises: fn(&[u8]) -> bool,
    pub read: fn(Bytes, &mut Sources) -> Result<Module>,
    /// Keeps a rewritten module clear of faults in the runtime that depend on no device.
    pub finish: fn(&mut Module),
    /// May put data into a second file of the given name, if there is one.
    pub encode: for<'a> fn(&'a Module, Option<&str>) -> Result<Contents<'a>>,
}

/// The files that a model came from, which are never written.
#[derive(Clone, Default)]
pub(crate) struct Sources {
    pub model: Option<PathBuf>,
    pub data: Vec<PathBuf>,
}

impl Sources {
    pub fn all(&self) -> impl Iterator<Item = &PathBuf> {
        self.model.iter().chain(&self.data)
    }
}

/// Fails with `Unsupported` if the format cannot hold the model.
type Fill<'a> = Box<dyn FnOnce(&mut dyn io::Write) -> io::Result<()> + 'a>;

/// What fills the files of a model.
pub(crate) struct Contents<'a> {
    pub model: Fill<'a>,
    pub data: Option<Fill<'a>>,
}

pub(crate) static FORMATS: &[Format] = &[
    Format {
        name: "tflite",
        dialect_of: |_| &inseam_tflite::Tflite,
        recognises: inseam_tflite::is_tflite,
        read: |bytes, _| inseam_tflite::read(bytes).map_err(Error::file),
        finish: |_| {},
        encode: |module, _| {
            let model: Fill<'_> = Box::new(|mut out| {
                inseam_tflite::write(module, &mut out).map_err(|error| match error {
                    inseam_tflite::Error::Io(error) => error,
                    other => io::Error::new(io::ErrorKind::Unsupported, other),
                })
            });
            Ok(Contents { model, data: None })
        },
    },
    Format {
        name: "onnx",
        dialect_of: |module| inseam_onnx::Onnx::of(module),
        recognises: inseam_onnx::is_onnx,
        read: read_onnx,
        finish: inseam_onnx::requantize_moved_bytes,
        encode: |module, data_name| {
            let files = inseam_onnx::encode(module, data_name).map_err(onnx_error)?;
            let fill = |encoded: inseam_onnx::Encoded| -> Fill<'_> { Box::new(move |out| encoded.write_to(out)) };
            Ok(Contents { model: fill(files.model), data: files.data.map(fill) })
        },
    },
];

fn read_onnx(bytes: Bytes, sources: &mut Sources) -> Result<Module> {
    let mut open = |location: &str| {
        let failure = |reason: String| inseam_onnx::Error::External { location: location.into(), reason };
        let model = sources.model.as_ref().ok_or_else(|| failure("open the model by its path to find it".into()))?;
        let path = inseam_onnx::locate_data(model, location)?;
        sources.data.push(path.clone());
        files::read(&path).map_err(|error| failure(error.to_string()))
    };
    inseam_onnx::read(bytes, &mut open).map_err(onnx_error)
}

pub(crate) fn onnx_error(error: inseam_onnx::Error) -> Error {
    match error {
        inseam_onnx::Error::Unsupported(_) | inseam_onnx::Error::Limit(_) => Error::unsupported(error),
        inseam_onnx::Error::Opset(_) => Error::argument(error),
        _ => Error::file(error),
    }
}

/// A file with one of these would be taken for another format than the one that it has.
const MISLEADING_EXTENSIONS: [&str; 6] = ["ort", "pb", "pt", "pte", "npz", "task"];

impl Format {
    /// The ops of the newest version of the format.
    pub fn dialect(&self) -> &'static dyn Dialect {
        (self.dialect_of)(&Module::default())
    }

    pub fn named(name: &str) -> &'static Format {
        FORMATS.iter().find(|format| format.name == name).expect("a format of this crate")
    }

    pub fn of_contents(bytes: &[u8]) -> Result<&'static Format> {
        FORMATS.iter().find(|format| (format.recognises)(bytes)).ok_or_else(|| foreign::describe(bytes))
    }

    /// The format in which a model of this one is written to `path`.
    pub fn for_destination(&'static self, path: &Path) -> Result<&'static Format> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        match FORMATS.iter().find(|format| format.name == extension) {
            Some(format) if format.dialect().name() == self.dialect().name() => Ok(format),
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
    FORMATS
        .iter()
        .map(|format| format.name)
        .chain([text::EXTENSION])
        .map(|name| format!(".{name}"))
        .collect::<Vec<_>>()
        .join(", ")
}
