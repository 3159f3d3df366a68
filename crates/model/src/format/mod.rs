//! The model formats. A new one implements [`Format`] and joins [`FORMATS`].

mod onnx;
mod tflite;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use inseam_edit::{Conversion, Port};
use inseam_ir::{Bytes, Graph, GraphId, Module, Node, NodeId};
use inseam_ops::Dialect;

pub use self::onnx::{NEWEST_LOADED_OPSET, Onnx};
pub use self::tflite::Tflite;
use crate::{Error, Result, foreign};

/// All that depends on a model's format, other than its ops, which are its [`Dialect`].
///
/// The provided methods describe a format that has no opsets, local functions or external data.
pub trait Format: Sync {
    /// Also its usual extension.
    fn name(&self) -> &'static str;

    /// The ops that a module may have, which can depend on the version of the format that it declares.
    fn dialect_of(&self, module: &Module) -> &'static dyn Dialect;

    fn recognises(&self, bytes: &[u8]) -> bool;

    fn read(&self, bytes: Bytes, sources: &mut Sources) -> Result<Module>;

    /// May put data into a second file named `data_name`.
    fn encode<'a>(&self, module: &'a Module, data_name: Option<&str>) -> Result<Contents<'a>>;

    fn to_text(&self, module: &Module) -> Result<inseam_mlir_text::Module>;

    /// Whether a model of this format can be converted to the other.
    fn converts_to(&self, _other: &dyn Format) -> bool {
        false
    }

    /// A module for a generated graph, in a version of the format that runtimes widely read.
    fn new_module(&self, graph: Graph) -> Module {
        Module::new(graph)
    }

    /// Keeps a rewritten module clear of faults in the runtime that depend on no device.
    fn finish(&self, _module: &mut Module) {}

    /// Why the runtime may not load or run `written` as it did `original`.
    fn warnings(&self, original: &Module, written: &Module) -> Vec<String>;

    /// What an application must add to the plain runtime to run these nodes on the CPU, as a sentence for each library.
    fn missing_kernels(&self, nodes: &[&Node]) -> Vec<String> {
        let mut by_library: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for (op, library) in nodes.iter().filter_map(|node| self.kernel_library(node)) {
            by_library.entry(library).or_default().insert(op);
        }
        let sentence = |(library, ops): (&str, BTreeSet<&str>)| {
            format!("the model loads only with {library}, for {}", Vec::from_iter(ops).join(", "))
        };
        by_library.into_iter().map(sentence).collect()
    }

    /// If the plain runtime has no kernel for the node: the op as the runtime names it, and what provides one.
    fn kernel_library<'a>(&self, node: &'a Node) -> Option<(&'a str, &'static str)>;

    /// The oldest release of the runtime that the module says it loads in, if it says.
    fn stated_runtime(&self, _module: &Module) -> Option<[u32; 3]> {
        None
    }

    /// Keeps what the file says of an input or an output true after a change to it.
    fn restate_port(&self, _module: &mut Module, _port: Port, _change: &Conversion) {}

    /// Whether the node picks detections from scored boxes, which applications usually leave to the CPU.
    fn is_post_processing(&self, node: &Node) -> bool;

    /// Whether the node calls a local function.
    fn is_call(&self, _node: &Node) -> bool {
        false
    }

    /// Whether no rewrite may touch the node.
    fn is_sealed(&self, _node: &Node) -> bool {
        false
    }

    /// Returns how many calls of local functions were inlined.
    fn inline_calls(&self, _module: &mut Module, _wanted: &dyn Fn(&Node) -> bool) -> usize {
        0
    }

    /// Whether the node gives an initializer that the caller can override.
    fn is_overridable(&self, _node: &Node) -> bool {
        false
    }

    /// Makes constants of the initializers that the caller can override.
    fn freeze_initializers(&self, _module: &mut Module) {}

    fn set_opset(&self, _module: &mut Module, _opset: u32) -> Result<()> {
        Err(Error::argument(format!("only ONNX models have an opset, and this one is {}", self.name())))
    }

    /// An opset with ops that the module's lacks, and that a device may take.
    fn richer_opset(&self, _module: &Module) -> Option<u32> {
        None
    }

    /// Earlier opsets that a device's kernels may stop at, the latest first.
    fn poorer_opsets(&self, _module: &Module) -> Vec<u32> {
        Vec::new()
    }

    /// The opset that int8 weights need, if the module's is older.
    fn opset_for_int8(&self, _module: &Module, _per_channel: bool) -> Option<u32> {
        None
    }

    /// Whether a model in float16 has its ops compute in that type. If not, it only stores its weights so.
    fn computes_in_float16(&self) -> bool {
        false
    }

    /// The nodes that the format allows to compute in float16, in the order in which they run.
    fn float16_candidates(&self, _graph: &Graph) -> Vec<NodeId> {
        Vec::new()
    }

    /// Has these candidates compute in float16, and keeps the interface.
    fn compute_in_float16(&self, _module: &mut Module, _nodes: &BTreeSet<(GraphId, NodeId)>) {}

    /// Whether `bytes` are a model that keeps data in a file of this name. They need not be readable in full.
    fn names_data_file(&self, _bytes: &[u8], _name: &str) -> bool {
        false
    }

    /// Moves the weights to where a microcontroller's runtime looks for them. Returns whether any were elsewhere.
    fn store_inline(&self, _module: &mut Module) -> bool {
        false
    }

    /// Has all large tensors written to a data file.
    fn store_externally(&self, _module: &mut Module) -> Result<()> {
        Err(Error::argument(format!("only ONNX models have external data, and this one is {}", self.name())))
    }
}

/// The files that a model came from, which are never written.
#[derive(Clone, Default)]
pub struct Sources {
    pub model: Option<PathBuf>,
    pub data: Vec<PathBuf>,
    /// Those on the way to its destination, if that is known.
    pub(crate) drafts: Option<std::sync::Arc<crate::draft::Drafts>>,
}

impl Sources {
    pub fn all(&self) -> impl Iterator<Item = &PathBuf> {
        self.model.iter().chain(&self.data)
    }
}

/// Fails with `Unsupported` if the format cannot hold the model.
pub type Fill<'a> = Box<dyn FnOnce(&mut dyn io::Write) -> io::Result<()> + 'a>;

/// What fills the files of a model.
pub struct Contents<'a> {
    pub model: Fill<'a>,
    pub data: Option<Fill<'a>>,
}

pub static FORMATS: &[&dyn Format] = &[&Tflite, &Onnx];

pub const TEXT_EXTENSION: &str = "mlir";

/// A file with one of these would be taken for another format than the one that it has.
const MISLEADING_EXTENSIONS: [&str; 6] = ["ort", "pb", "pt", "pte", "npz", "task"];

pub fn named(name: &str) -> &'static dyn Format {
    *FORMATS.iter().find(|format| format.name() == name).expect("a format of this crate")
}

pub fn of_contents(bytes: &[u8]) -> Result<&'static dyn Format> {
    FORMATS
        .iter()
        .copied()
        .find(|format| format.recognises(bytes))
        .ok_or_else(|| foreign::describe(bytes, &extensions()))
}

impl dyn Format {
    /// The ops of the newest version of the format.
    pub fn dialect(&self) -> &'static dyn Dialect {
        self.dialect_of(&Module::default())
    }

    /// The format in which a model of this one is written to `path`.
    pub fn for_destination(&'static self, path: &Path) -> Result<&'static dyn Format> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        match FORMATS.iter().find(|format| format.name() == extension) {
            Some(&format) if format.dialect().name() == self.dialect().name() => Ok(format),
            None if !MISLEADING_EXTENSIONS.contains(&&*extension) => Ok(self),
            _ => Err(Error::unsupported(format!(
                "cannot write {}: a .{} model cannot be written as .{extension}{}",
                path.display(),
                self.name(),
                if FORMATS.iter().any(|it| it.name() == extension && self.converts_to(*it)) {
                    "; convert it, or fit it to a target of that format"
                } else {
                    ""
                }
            ))),
        }
    }
}

/// Whether a file with this extension is taken for one model.
pub(crate) fn is_extension(extension: &str) -> bool {
    FORMATS.iter().map(|format| format.name()).chain([TEXT_EXTENSION]).any(|own| own.eq_ignore_ascii_case(extension))
}

pub fn extensions() -> String {
    FORMATS
        .iter()
        .map(|format| format.name())
        .chain([TEXT_EXTENSION])
        .map(|name| format!(".{name}"))
        .collect::<Vec<_>>()
        .join(", ")
}
