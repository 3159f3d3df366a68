//! Models as MLIR text, which is no format of its own: it holds the ops of one of the others.

use std::borrow::Cow;
use std::io;
use std::path::Path;

use inseam_ir::{Bytes, Module};
use inseam_mlir::is_mlir;
use inseam_mlir_text::{Diagnostic, PrintOptions, Source};

use crate::format::{self, FORMATS, Format};
use crate::{Error, Result, files};

pub fn is_asked_for(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(format::TEXT_EXTENSION))
}

/// The contents as UTF-8, if they are text and either look like MLIR or are `expected` to be.
pub fn of_contents(bytes: &Bytes, expected: bool) -> Option<Bytes> {
    if bytes.is_empty() || FORMATS.iter().any(|format| format.recognises(bytes)) {
        return None;
    }
    match files::decode(bytes) {
        Some(Cow::Owned(wide)) => Some(Bytes::from(wide)).filter(|text| expected || is_mlir(text)),
        // Where MLIR has a byte that is not UTF-8, the parser points at it.
        text => (is_mlir(bytes) || (expected && text.is_some())).then(|| bytes.clone()),
    }
}

/// `file` is what messages call the text.
pub fn read(file: &str, bytes: &[u8]) -> Result<(&'static dyn Format, Module)> {
    let source = Source::from_utf8(file, bytes).map_err(refusal)?;
    let (format, module) = inseam_mlir::read_model(&source).map_err(refusal)?;
    Ok((format::named(format.name()), module))
}

/// Whoever shows an error says that it is one.
pub fn refusal(diagnostic: Diagnostic) -> Error {
    Error::file(diagnostic.to_string().replacen(" error:", "", 1))
}

/// The text of a model, ready to be written out.
pub struct Text(inseam_mlir_text::Module);

impl Text {
    pub fn of(format: &dyn Format, module: &Module) -> Result<Text> {
        format.to_text(module).map(Text)
    }

    pub fn write(&self, out: &mut dyn io::Write) -> io::Result<()> {
        inseam_mlir_text::write(&self.0, PrintOptions { locations: true, ..PrintOptions::default() }, out)
    }
}
