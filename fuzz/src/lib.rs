//! What each fuzz target does with its bytes. Any input may be refused, but what is read must come back as it was.

use std::fs;
use std::sync::LazyLock;

use inseam::{Arrays, Chain, Model};
use inseam_ir::Module;
use inseam_mlir_text::{PrintOptions, Source};
use inseam_onnx::Onnx;
use inseam_ops::Dialect;
use inseam_rules::RuleSet;
use inseam_targets::Target;
use inseam_tflite::Tflite;

pub fn tflite(bytes: &[u8]) {
    if inseam_tflite::is_tflite(bytes) {
        model(bytes);
    }
}

pub fn onnx(bytes: &[u8]) {
    if inseam_onnx::is_onnx(bytes) {
        model(bytes);
    }
}

pub fn mlir(bytes: &[u8]) {
    let Ok(source) = Source::from_utf8("text", bytes) else { return };
    let Ok(tree) = inseam_mlir_text::parse(&source) else { return };
    let printed = inseam_mlir_text::print(&tree, PrintOptions::default());
    if let Err(error) = inseam_mlir_text::parse(&Source::new("printed", &printed)) {
        panic!("printed text is refused: {error}");
    }
    if let Ok(module) = inseam_mlir::read(&tree) {
        inseam_mlir::to_tree(&module);
    }
    model(bytes);
}

/// Reads a model, and then its file and its text as they are written.
fn model(bytes: &[u8]) {
    let Ok(model) = Model::from_bytes(bytes) else { return };
    let Ok(written) = model.to_bytes() else { return };
    let again = Model::from_bytes(written).expect("a written model is refused");
    assert_eq!(again.op_count(), model.op_count(), "a written model has other ops");
    // Text is read more strictly than a file, whose ops may lack operands.
    if let Ok(text) = again.to_mlir() {
        Model::from_bytes(text).ok();
    }
}

fn dialects() -> [&'static dyn Dialect; 2] {
    [&Tflite, Onnx::of(&Module::default())]
}

pub fn rules(bytes: &[u8]) {
    let Ok(text) = str::from_utf8(bytes) else { return };
    for dialect in dialects() {
        let mut set = RuleSet::default();
        if set.add_file("file", text, dialect).is_ok() {
            assert!(set.iter().all(|rule| rule.place().starts_with("file:") && set.get(rule.name()).is_some()));
        }
    }
}

pub fn target(bytes: &[u8]) {
    let Ok(text) = str::from_utf8(bytes) else { return };
    let source = |name: &str| match name {
        "file" => Some(text.into()),
        "tac-cpu" => Some(include_str!("../../targets/tac-cpu.toml").into()),
        "onnxruntime" => Some(include_str!("../../targets/bases/onnxruntime.toml").into()),
        _ => None,
    };
    let Ok(target) = Target::load_for(&dialects(), "file", &source) else { return };
    if dialects().into_iter().any(|dialect| dialect.name() == target.dialect() && target.validate(dialect).is_ok()) {
        assert!(target.to_string().starts_with("file"));
    }
}

pub fn npz(bytes: &[u8]) {
    let Ok(arrays) = Arrays::from_bytes(bytes) else { return };
    if let Ok(written) = arrays.to_bytes() {
        assert_eq!(Arrays::from_bytes(&written).expect("written arrays are refused"), arrays);
    }
}

/// The manifest lies among the parts of a real split.
pub fn manifest(bytes: &[u8]) {
    static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| {
        let folder = tempfile::tempdir().unwrap();
        let parts = concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/cli/tests/fixtures/split-v1");
        for part in fs::read_dir(parts).unwrap().map(Result::unwrap) {
            fs::copy(part.path(), folder.path().join(part.file_name())).unwrap();
        }
        folder
    });
    fs::write(FOLDER.path().join("manifest.json"), bytes).unwrap();
    if let Ok(chain) = Chain::open(FOLDER.path()) {
        assert!(!chain.to_string().is_empty());
        chain.run(&Default::default()).ok();
    }
}
