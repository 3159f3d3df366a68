//! The graph representation of inseam.
//!
//! A [`Module`] holds [`Graph`]s of native ops, exactly as a reader found them. Nothing here knows what an op means.
//! After reading, a graph changes through [`Patch`]es, each applied whole or not at all.

mod attr;
mod constant;
mod dim;
mod graph;
pub mod limits;
mod location;
mod module;
mod node;
mod order;
mod patch;
mod print;
mod region;
mod region_key;
mod suggest;
mod table;
mod tensor;
mod types;
mod uses;
mod validate;
mod weights;

pub use attr::{Attr, Attrs};
pub use bytes::Bytes;
pub use constant::{Constant, DecodeError, Decoder};
/// For a set that holds most nodes or values of a graph, as [`IdTable`] is for a map.
pub use cranelift_entity::EntitySet;
pub use dim::Dim;
pub use graph::Graph;
pub use location::{Location, Origin};
pub use module::{GraphId, Module, Port, Signature};
pub use node::{Def, Node, NodeId, Value, ValueId};
pub use order::stable_topological_order;
pub use patch::{Applied, Exactness, Patch, PatchError};
pub use region::Region;
pub use region_key::{Contents, RegionKey};
/// For keys that the engine numbers itself, where a file cannot provoke collisions.
pub use rustc_hash::{FxHashMap as IdMap, FxHashSet as IdSet};
pub use suggest::{as_known, did_you_mean};
pub use table::IdTable;
pub use tensor::{Tensor, row_major_strides};
pub use types::{DType, Element, Granularity, Quantization, TensorType};
pub use validate::Invalid;

/// A string that is cheap to clone.
pub type Name = std::sync::Arc<str>;

/// For the operands, results or readers of one op, which seldom need an allocation.
pub type Few<T> = smallvec::SmallVec<[T; 2]>;

/// The lengths of a tensor's axes. Up to the usual rank, a clone allocates nothing.
pub type Shape = smallvec::SmallVec<[usize; 4]>;
