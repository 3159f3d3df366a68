//! Stand-ins for MLIR's `opt` tools and for TensorFlow Lite's `tac-translate`. Both go from one file to another, and
//! take the path `-` for standard input or output.

mod opt;
mod tac;

use std::io::{self, Write};
use std::path::Path;

use inseam_ir::Bytes;
use inseam_rules::RuleSet;
use inseam_tflite::Tflite;

pub use opt::{OptOptions, OptOutcome, PassSummary, opt};
pub use tac::{TacOptions, TacSummary, tac_translate};

use crate::format::{Format, Onnx, Sources};
use crate::{Error, Model, Result, Target, check_destination, files, foreign, text};

/// The built-in files, and the user's.
struct Files;

impl inseam_passes::Library for Files {
    fn target(&self, name: &str) -> Result<(inseam_targets::Target, RuleSet), String> {
        let Target(target, rules) = Target::open(name).map_err(|error| error.to_string())?;
        target.validate(&Tflite).map_err(|error| error.to_string())?;
        Ok((target, rules.load_added(&Tflite).map_err(|error| error.to_string())?))
    }

    fn target_names(&self) -> Vec<&str> {
        Target::names().collect()
    }

    fn text(&self, path: &str) -> Result<String, String> {
        files::read_text(path.as_ref()).map_err(|error| error.to_string())
    }
}

fn is_standard(path: &Path) -> bool {
    path == "-"
}

fn check_output(output: &Path, input: &Path) -> Result<()> {
    if is_standard(output) { Ok(()) } else { check_destination(output, [input]) }
}

enum Input {
    Text(Bytes),
    /// A .tflite model.
    Model(Model),
}

/// The name for messages, and the contents.
fn read(path: &Path) -> Result<(String, Input)> {
    let name = if is_standard(path) { Path::new("<stdin>") } else { path };
    let bytes = match is_standard(path) {
        true => files::read_stream(io::stdin().lock(), 0).map_err(|error| Error::io("read", name, &error))?,
        false if path.is_dir() => return Err(foreign::describe_folder(path).in_file(path)),
        false => files::read(path)?,
    };
    let input = match text::of_contents(&bytes, true) {
        Some(text) => Ok(Input::Text(text)),
        None if bytes.is_empty() => Ok(Input::Text(bytes)),
        None if Onnx.recognises(&bytes) => Err(Error::file("this is an ONNX model, not a .tflite model or MLIR text")),
        None => Model::read(bytes, Sources::default()).map(Input::Model),
    };
    Ok((name.display().to_string(), input.map_err(|error| error.in_file(name))?))
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    if !is_standard(path) {
        return files::write(path, |out| out.write_all(bytes));
    }
    match io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()) {
        // A reader such as `head` may stop early, which is no failure.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error::io("write", "<stdout>".as_ref(), &error)),
        _ => Ok(()),
    }
}
