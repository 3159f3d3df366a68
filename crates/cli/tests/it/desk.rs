//! A folder in which to run the command, and small models to put there.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use assert_cmd::Command;
use assert_cmd::cargo::cargo_bin_cmd;
use inseam::{Array, Arrays};
use inseam_ir::{Attrs, DType, Dim, Graph, GraphId, Module, Node, Port, Signature, Tensor, TensorType};
use inseam_ops::add_inferred;
use inseam_tflite::Tflite;

pub struct Desk {
    folder: tempfile::TempDir,
    shell_setup: Option<&'static str>,
}

impl Desk {
    /// Starts with `model.tflite`, which is [`affine`] with a factor of 2.
    pub fn new() -> Desk {
        let desk = Desk { folder: tempfile::tempdir().unwrap(), shell_setup: None };
        desk.put_model("model.tflite", &affine(2.0));
        desk
    }

    /// Commands will start from a shell that has run `setup`, and on one thread, since each takes address space.
    #[cfg(unix)]
    pub fn in_shell(self, setup: &'static str) -> Desk {
        Desk { shell_setup: Some(setup), ..self }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn put(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn put_model(&self, name: &str, module: &Module) {
        let mut bytes = Vec::new();
        inseam_tflite::write(module, &mut bytes).unwrap();
        self.put(name, bytes);
    }

    pub fn put_arrays<const N: usize>(&self, name: &str, arrays: [(&str, Array); N]) {
        Arrays::from_iter(arrays).save(self.path(name)).unwrap();
    }

    pub fn get(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.get(name)).unwrap()
    }

    /// The arguments are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = cargo_bin_cmd!("inseam");
        if let Some(setup) = self.shell_setup {
            command = Command::new("sh");
            command.args(["-c", &format!("{setup}; exec \"$0\" \"$@\" --threads=1"), env!("CARGO_BIN_EXE_inseam")]);
        }
        command.current_dir(self.folder.path()).args(arguments.split(' '));
        command
    }

    /// What the command prints, given that it exits with `code` and has no complaint.
    #[track_caller]
    pub fn output(&self, arguments: &str, code: i32) -> String {
        String::from_utf8(self.command(arguments).assert().stderr("").code(code).get_output().stdout.clone()).unwrap()
    }

    #[track_caller]
    pub fn json(&self, arguments: &str, code: i32) -> serde_json::Value {
        serde_json::from_str(&self.output(&format!("{arguments} --json"), code)).unwrap()
    }

    /// The command exits with `code`, prints one error that holds `message` and nothing else, and touches no file.
    #[track_caller]
    pub fn refuses(&self, arguments: &str, code: i32, message: &str) {
        let before = files_in(self.folder.path());
        let outcome = self.command(arguments).assert().code(code).stdout("");
        let complaint = String::from_utf8_lossy(&outcome.get_output().stderr);
        assert!(complaint.starts_with("error: ") && complaint.contains(message), "{arguments}: {complaint}");
        assert_eq!(complaint.lines().filter(|line| line.starts_with("error")).count(), 1, "{complaint}");
        assert!(files_in(self.folder.path()) == before, "{arguments}");
    }
}

fn files_in(folder: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let mut files = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() && !path.is_symlink() {
            files.extend(files_in(&path));
        }
        files.insert(path.clone(), fs::read(path).ok());
    }
    files
}

/// `sum = scaled + offset`, where `scaled = factor × image:0`. Both inputs have a dynamic batch, and three columns.
pub fn affine(factor: f64) -> Module {
    let mut graph = Graph::new("main");
    let ty = TensorType::new(DType::F32, [Dim::Unknown, 3.into()]);
    let [image, offset] = ["image:0", "offset"].map(|name| graph.add_input(name, ty.clone()));
    let factor = graph.add_constant(&Tensor::filled(DType::F32, vec![], factor));
    let scaled = add_inferred(&Tflite, &mut graph, Node::new("MUL", [image, factor]), &[]).unwrap()[0];
    let sum = add_inferred(&Tflite, &mut graph, Node::new("ADD", [scaled, offset]), &[]).unwrap()[0];
    graph.value_mut(scaled).name = "scaled".into();
    graph.value_mut(sum).name = "sum".into();
    graph.set_outputs(vec![sum]);
    let mut module = Module::new(graph);
    let port = |(name, value): (&str, _)| Port { name: name.into(), value };
    let (inputs, outputs) = ([("pixels", image), ("offset", offset)].map(port).into(), vec![port(("result", sum))]);
    module.signatures.push(Signature {
        key: "serve".into(),
        graph: GraphId::MAIN,
        inputs,
        outputs,
        extra: Attrs::new(),
    });
    module
}

pub fn floats<const N: usize>(shape: [usize; N], values: &[f32]) -> Array {
    Array::from_f32(shape, values).unwrap()
}
