//! Models as MLIR text, which is no format of its own: it holds the ops of one of the others.

use std::borrow::Cow;
use std::io;
use std::path::Path;

use inseam_ir::{Bytes, Module};
use inseam_mlir::is_mlir;
use inseam_mlir_text::{Diagnostic, PrintOptions, Source};

use crate::format::{FORMATS, Format};
use crate::{Error, Result, files};

pub(crate) const EXTENSION: &str = "mlir";

pub(crate) fn is_asked_for(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(EXTENSION))
}

/// The contents as UTF-8, if they are text and either look like MLIR or are `expected` to be.
pub(crate) fn of_contents(bytes: &Bytes, expected: bool) -> Option<Bytes> {
    if bytes.is_empty() || FORMATS.iter().any(|format| (format.recognises)(bytes)) {
        return None;
    }
    match files::decode(bytes) {
        Some(Cow::Owned(wide)) => Some(Bytes::from(wide)).filter(|text| expected || is_mlir(text)),
        // Where MLIR has a byte that is not UTF-8, the parser points at it.
        text => (is_mlir(bytes) || (expected && text.is_some())).then(|| bytes.clone()),
    }
}

/// `file` is what messages call the text.
pub(crate) fn read(file: &str, bytes: &[u8]) -> Result<(&'static Format, Module)> {
    let source = Source::from_utf8(file, bytes).map_err(refusal)?;
    let (format, module) = inseam_mlir::read_model(&source).map_err(refusal)?;
    Ok((Format::named(format.name()), module))
}

/// Whoever shows an error says that it is one.
pub(crate) fn refusal(diagnostic: Diagnostic) -> Error {
    Error::file(diagnostic.to_string().replacen(" error:", "", 1))
}

/// The text of a model, ready to be written out.
pub(crate) struct Text(inseam_mlir_text::Module);

impl Text {
    pub fn of(format: &Format, module: &Module) -> Result<Text> {
        let infer_shapes = |module: &mut Module| {
            let dialect = (format.dialect_of)(module);
            // A shape that cannot be worked out is shown as unknown.
            module.graph_ids().for_each(|id| _ = inseam_rewrite::infer_shapes(dialect, &mut module[id], false));
        };
        let tree = match format.name == inseam_mlir::Format::Onnx.name() {
            true => inseam_mlir::onnx::from_model(module, infer_shapes),
            false => inseam_mlir::tflite::from_model(module).map(|text| inseam_mlir::to_tree(&text)),
        };
        tree.map(Text).map_err(Error::unsupported)
    }

    pub fn write(&self, out: &mut dyn io::Write) -> io::Result<()> {
        inseam_mlir_text::write(&self.0, PrintOptions { locations: true, ..PrintOptions::default() }, out)
    }
}
