//! The core ops in which inseam states what native ops mean.
//!
//! A [`Dialect`] lowers each native node that it knows to a [`Program`] of core [`Op`]s, and selects core ops as native
//! ones. Shapes, evaluation, cost and the legalizers see only core ops, so they serve every format.

mod build;
mod dialect;
mod error;
mod infer;
mod lower;
mod op;
mod program;
mod quantization;
mod rebuild;
mod selection;
mod symbolic;
mod work;

pub use build::{add_inferred, add_selected};
pub use dialect::{ArenaOffsets, BlockedWeights, Dialect, OpSchema, USE_BUILTINS, WeightScales, Weights};
pub use error::{Result, Undefined};
pub use infer::{broadcast_dims, inverse, normalize_axis};
pub use lower::{Fact, Known, Lowered, Lowering, estimate, lower, lower_for_any_values, lower_for_ops, lower_node};
pub use op::*;
pub use program::{Instr, Program, Source, Val};
pub use quantization::{EXACT_DEPTH, has_steps, is_quantized, is_quantized_op, quantizes, quantizes_floats};
pub use rebuild::{constant_part, is_pruned, prune, rebuild};
pub use selection::{Operand, Request, SelectedOperand, Selection};
pub use work::{Work, working_dtype};
