//! Rules on core ops: the native nodes around a root are lowered, the pattern is matched on their core ops, and the
//! format selects a native op for each op of the replacement.

mod anchor;
mod dialect;
mod select;
mod view;

pub use anchor::Anchor;
pub use dialect::Core;
pub(crate) use dialect::{is_elementwise, name_of, node_for, op_of};
pub(crate) use select::select_graph;
pub(crate) use view::View;
