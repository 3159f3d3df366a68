//! Text as the model that it describes.

use inseam_ir::Module;
use inseam_mlir_text::{self as text, Diagnostic, Operation, Source};

use crate::{onnx, tflite};

/// The kind of file whose ops a text has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Tflite,
    Onnx,
}

impl Format {
    /// The usual extension of such a file.
    pub fn name(self) -> &'static str {
        match self {
            Format::Tflite => "tflite",
            Format::Onnx => "onnx",
        }
    }
}

/// Whether the bytes start, after any comments, as MLIR text does.
pub fn is_mlir(bytes: &[u8]) -> bool {
    const WORDS: [&str; 4] = ["module", "builtin.module", "func.func", "func"];
    let lines = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).split_inclusive(|&byte| byte == b'\n');
    let Some(line) = lines.map(<[u8]>::trim_ascii).find(|line| !line.is_empty() && !line.starts_with(b"//")) else {
        return false;
    };
    let start = String::from_utf8_lossy(&line[..line.len().min(256)]);
    let (word, rest) = start.split_once([' ', '\t', '{', '(', '@']).unwrap_or((&start, ""));
    let is_alias = word.len() > 1 && word.starts_with(['#', '!']) && rest.trim_start().starts_with('=');
    is_alias || WORDS.contains(&word.trim_matches('"'))
}

pub fn read_model(source: &Source<'_>) -> Result<(Format, Module), Diagnostic> {
    let mut tree = text::parse(source)?;
    respell(&mut tree.root);
    let model = match onnx::is_onnx(&tree) {
        true => onnx::to_model(&tree).map(|model| (Format::Onnx, model)),
        false => crate::read(&tree).and_then(|text| tflite::to_model(&text)).map(|model| (Format::Tflite, model)),
    };
    model.map_err(|error| error.diagnostic(source))
}

/// Gives the `tfl` ops and their enumerations the letter case that the dialect has.
fn respell(op: &mut Operation) {
    const ENUMERATIONS: [&str; 3] = ["fused_activation_function", "padding", "weights_format"];
    if op.name.get(..4).is_some_and(|dialect| dialect.eq_ignore_ascii_case("tfl.")) {
        op.name = op.name.to_lowercase().into();
        for key in ENUMERATIONS {
            let typed = op.attribute(key).and_then(|value| value.as_str());
            if let Some(typed) = typed.filter(|typed| typed.contains(char::is_lowercase)) {
                op.set_attribute(key, typed.to_uppercase().as_str());
            }
        }
    }
    op.regions
        .iter_mut()
        .flat_map(|region| &mut region.blocks)
        .flat_map(|block| &mut block.operations)
        .for_each(respell);
}
