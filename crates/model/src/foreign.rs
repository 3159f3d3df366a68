//! Says what a file is when it is not a model that inseam reads, and what to do about it.

use std::io::Cursor;
use std::path::Path;

use inseam_ir::Module;

use crate::{Error, Result};

const SAVED_MODEL: &str = "a TensorFlow SavedModel; convert it with `tf.lite.TFLiteConverter` first";
const KERAS: &str = "a Keras model; convert it with `tf.lite.TFLiteConverter` first";
const PYTORCH: &str = "a PyTorch checkpoint; export it first, with `torch.onnx.export` or litert-torch";
const ARRAYS: &str = "NumPy data, not a model; pass it with `--inputs`";

/// Where a file has these bytes, and what that makes it.
const SIGNATURES: &[(usize, &[u8], &str)] = &[
    (0, b"\x89HDF", KERAS),
    (0, b"\x93NUMPY", ARRAYS),
    (0, b"\x80\x02\x8a\x0a", PYTORCH),
    (0, b"\x08\x01\x12", SAVED_MODEL),
    (0, b"\x1f\x8b", "compressed with gzip; unpack it first"),
    (0, b"\xfd7zXZ", "compressed with xz; unpack it first"),
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first"),
    (0, b"ML\xefR", "MLIR bytecode; print it as text first"),
    (257, b"ustar", "a tar archive; unpack it first"),
    (0, b"GGUF", "a GGUF file, which holds weights but no graph"),
    (8, b"{\"", "a safetensors file, which holds weights but no graph"),
    (4, b"ET12", "an ExecuTorch program, which inseam does not read"),
    (4, b"ORTM", "in ONNX Runtime's own format, which inseam does not read"),
    (0, b"LITERTLM", "a LiteRT-LM bundle; extract the .tflite model from it first"),
];

/// Ops that stand for a part of a model which a vendor's compiler has turned into code.
const COMPILED: &[(&str, &str)] = &[
    ("custom.ethos-u", "Vela"),
    ("custom.edgetpu-custom-op", "the Edge TPU compiler"),
    ("com.microsoft.EPContext", "an execution provider of ONNX Runtime"),
];

/// Fails on what a failed download leaves in place of a file of any kind.
pub fn check_download(bytes: &[u8]) -> Result<()> {
    let what = match bytes {
        _ if bytes.starts_with(b"version https://git-lfs") => {
            "a Git LFS pointer; fetch its contents with `git lfs pull`"
        }
        _ if is_web_page(bytes) => "a web page; download the raw file instead",
        _ => return Ok(()),
    };
    Err(Error::file(format!("the file is {what}")))
}

/// Fails on a model that can be read and written, but no longer run, placed or rewritten.
pub fn check_uncompiled(module: &Module) -> Result<()> {
    let mut nodes = module.graphs().flat_map(|(_, graph)| graph.nodes());
    let found = nodes.find_map(|(_, node)| COMPILED.iter().find(|(op, _)| **op == *node.op));
    found.map_or(Ok(()), |(_, compiler)| Err(compiled_by(compiler)))
}

/// The same error for a .tflite file that cannot be read, if it holds the name of such an op.
pub fn compiled_flatbuffer(bytes: &[u8]) -> Option<Error> {
    let has_string = |text: &str| {
        let stored = [&(text.len() as u32).to_le_bytes(), text.as_bytes(), &[0]].concat();
        memchr::memmem::find(bytes, &stored).is_some()
    };
    let found = COMPILED.iter().find(|(op, _)| op.strip_prefix("custom.").is_some_and(has_string));
    found.map(|(_, compiler)| compiled_by(compiler))
}

fn compiled_by(compiler: &str) -> Error {
    Error::unsupported(format!(
        "the model has already been compiled by {compiler}; give inseam the original, and compile its result"
    ))
}

/// The error for contents that no format recognises. `extensions` lists the formats.
pub fn describe(bytes: &[u8], extensions: &str) -> Error {
    let has = |offset: usize, magic: &[u8]| bytes.get(offset..).is_some_and(|rest| rest.starts_with(magic));
    let signed = SIGNATURES.iter().find(|(offset, magic, _)| has(*offset, magic)).map(|(.., what)| what.to_string());
    let what = match bytes {
        [] => "empty".into(),
        _ if let Err(error) = check_download(bytes) => return error,
        _ => signed.or_else(|| archive(bytes)).unwrap_or_else(|| match bytes.len() {
            ..8 => "too short to be a model; it may be truncated".into(),
            _ => format!("not a model in a format that inseam reads ({extensions})"),
        }),
    };
    Error::file(format!("the file is {what}"))
}

pub fn describe_folder(path: &Path) -> Error {
    let is_saved_model = ["saved_model.pb", "saved_model.pbtxt"].iter().any(|name| path.join(name).exists());
    Error::file(format!("this is {}", if is_saved_model { SAVED_MODEL } else { "a folder, not a model" }))
}

fn is_web_page(bytes: &[u8]) -> bool {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(512)]).to_lowercase();
    let start = start.trim_start_matches('\u{feff}').trim_start();
    start.starts_with('<') && (start.contains("<!doctype html") || start.contains("<html"))
}

fn archive(bytes: &[u8]) -> Option<String> {
    crate::bundle::is_archive(bytes).then_some(())?;
    let Ok(archive) = zip::ZipArchive::new(Cursor::new(bytes)) else { return Some("a damaged zip archive".into()) };
    let names: Vec<String> = archive.file_names().filter_map(|name| Some(name.ok()?.into_owned())).collect();
    let ending = |ending: &'static str| names.iter().filter(move |name| name.ends_with(ending));
    let known = [("data.pkl", PYTORCH), (".weights.h5", KERAS), (".npy", ARRAYS)];
    let models: Vec<String> = ending(".tflite").take(8).map(|name| format!("`{}`", name.escape_debug())).collect();
    Some(match known.iter().find(|(mark, _)| ending(mark).next().is_some()) {
        _ if !models.is_empty() => {
            format!(
                "a bundle, which only explain, fit and a program's `Bundle` take; unzip it and pass {}",
                models.join(" or ")
            )
        }
        Some((_, what)) => what.to_string(),
        None => "a zip archive; unzip it and pass the model inside".into(),
    })
}
