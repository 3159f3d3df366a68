//! The module of a `.tflite` file to and from one in text form, written as LiteRT's own converter writes it.

mod from_model;
mod header;
mod interface;
mod numbering;
mod operators;
mod rewriting;
mod sparse;
mod stablehlo;
mod subgraph;
mod tensors;
mod to_model;
mod worklist;

pub use from_model::from_model;
pub use rewriting::{forget_results, forget_version, inherit_result, is_plain_constant};
pub use to_model::to_model;

/// On an op: what its operator's table says beyond the options.
const OPERATOR: &str = "inseam.operator";
/// On an op: a description of each result. On a function: one of each argument.
const TENSORS: &str = "inseam.tensors";
/// On a function: what its subgraph's table says beyond the ops, and these entries.
const SUBGRAPH: &str = "inseam.subgraph";
const UNUSED_TENSORS: &str = "unused_tensors";
const TENSOR_ORDER: &str = "tensor_order";
/// On a function: the name of its subgraph, if that is not its own.
const NAME: &str = "inseam.name";

const MAIN: &str = "main";
