//! Stand-ins for MLIR's `opt` tools and for TensorFlow Lite's `tac-translate`. Both go from one file to another, and
//! take the path `-` for standard input or output.

mod opt;
mod tac;

use std::cell::RefCell;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use inseam_ir::Bytes;
use inseam_model::check_destinations;
use inseam_rules::RuleSet;
use inseam_tflite::Tflite;

pub use opt::{OptOptions, OptOutcome, PassSummary, opt};
pub use tac::{TacOptions, TacSummary, tac_translate};

use crate::format::{Format, Onnx, Sources};
use crate::{Error, Model, Result, Target, files, foreign, text};

/// The built-in files, and the user's.
#[derive(Default)]
struct Files {
    /// Those of the user's that were asked for.
    read: RefCell<Vec<PathBuf>>,
}

impl inseam_passes::Library for Files {
    fn target(&self, name: &str) -> Result<(inseam_targets::Target, RuleSet), String> {
        let opened = Target::open(name).map_err(|error| error.to_string())?;
        self.read.borrow_mut().extend(opened.files().map(PathBuf::from));
        let Target(target, rules, ..) = opened;
        target.validate(&Tflite).map_err(|error| error.to_string())?;
        Ok((target, rules.load_added(&Tflite).map_err(|error| error.to_string())?))
    }

    fn target_names(&self) -> Vec<&str> {
        Target::names().collect()
    }

    fn text(&self, path: &str) -> Result<String, String> {
        self.read.borrow_mut().push(path.into());
        files::read_text(path.as_ref()).map_err(|error| error.to_string())
    }
}

fn is_standard(path: &Path) -> bool {
    path == "-"
}

impl Files {
    /// Fails if an output is another, or the input, or a file that was read so far. Returns the outputs that are files.
    fn check_outputs(&self, outputs: &[&Path], input: &Path) -> Result<Vec<String>> {
        let outputs = Vec::from_iter(outputs.iter().copied().filter(|path| !is_standard(path)));
        // A shell may have opened an output as the standard input.
        let input = if is_standard(input) { Path::new("/dev/stdin") } else { input };
        let input = Some(input).filter(|path| path.is_file());
        check_destinations(&outputs, self.read.borrow().iter().map(PathBuf::as_path).chain(input))?;
        Ok(outputs.iter().map(|path| path.display().to_string()).collect())
    }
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
