//! The ONNX format: its reader, its writer, and the meaning of its ops.
//!
//! A node's op is its `op_type`, with the domain and a dot before it unless it is a standard op. Graph attributes are
//! regions, and the outer values that they read are implicit inputs, which each region takes as its last inputs.
//! `Constant` nodes are constants, as initializers are.

mod attribute;
mod dialect;
mod error;
mod external;
mod fingerprint;
mod names;
mod ops;
mod read;
mod schema;
mod tensor;
mod types;
mod wire;
mod write;

pub use dialect::Onnx;
pub use error::Error;
pub use external::locate_data;
pub use read::{is_onnx, read};
pub use wire::Encoded;
pub use write::{Files, encode};
