//! The simplifier and the legalizers of inseam.
//!
//! Both work on core ops, so they serve every format. All that they change goes through a [`Rewriter`] as patches.

mod builtins;
mod constraints;
mod control;
mod convert;
mod core;
mod cse;
mod decisive;
mod harm;
mod inline;
mod journal;
mod kernels;
mod legalize;
mod loops;
mod memo;
mod outputs;
mod ranges;
pub mod repair;
mod resizing;
mod rewriter;
mod settings;
mod shapes;
mod simplify;
mod strips;
mod survey;
pub mod trace;

pub use builtins::{in_other_edition, replace_lists};
pub use control::{Runs, expected_runs, flatten_branches, inline_calls, runs_outside_branches, unroll_loops};
pub use convert::{Obstacle, Rounding, convert};
pub use cse::{CsePolicy, equal_constants, replace_value, stored_alike};
pub use decisive::decisive_nodes;
pub use inline::inline_in_place;
pub use journal::{Check, Dropped, Journal, Record, RewriteKey};
pub use kernels::{multiplies_bytes, rounds_floats};
pub use legalize::{
    alternatives, alternatives_for_groups, barriers, can_dequantize, expand_stateful, restated_versions,
};
pub use loops::update_in_place;
pub use memo::Findings;
pub use outputs::{separate_outputs, shared_outputs};
pub use ranges::{Interval, proven_bounds};
pub use resizing::with_shape_guards;
pub use rewriter::Rewriter;
pub use settings::Settings;
pub use shapes::{ShapeError, infer_shapes};
pub use simplify::simplify;
pub use strips::{Rows, Stretch, StripStep};
pub use survey::Survey;

// The planner makes these edits.
pub const GATHER_EFFECTS: &str = "gather-effects";
pub const OUTLINE_STATE: &str = "outline-state";
pub const GROUP_OPS: &str = "group-ops";
pub const ORDER_FOR_MEMORY: &str = "order-for-memory";
pub const PLAN_MEMORY: &str = "plan-memory";

const FEEDS_A_CHOICE: &str = "it rounds differently, and a discrete choice depends on its result";

/// The rewrites that are written in Rust, with what each does. Like rules, they can be skipped by name.
pub const BUILT_IN_REWRITES: &[(&str, &str)] = &[
    (simplify::FOLD_CONSTANTS, "Evaluates ops whose results are known in advance"),
    (simplify::FOLD_SHAPES, "Gives a reshape its shape as a constant, and drops ops that the shapes make idle"),
    (simplify::SHORTEN_LENGTHS, "Computes each list of dynamic lengths once, and from the nearest shape"),
    (simplify::SKIP_RESHAPING, "Lets an op read what was reshaped or broadcast for it, where that makes no difference"),
    (simplify::FLATTEN_ROWS, "Merges the leading axes of ops on rows, so that matrix products take their biases"),
    (simplify::JOIN_SLICES, "Turns slices that share out an axis into one split"),
    (
        simplify::NARROW_CAPTURES,
        "Moves constants into the graphs that capture or are passed them, and drops unused captures",
    ),
    (simplify::MERGE_DUPLICATES, "Computes equal ops once"),
    (simplify::DROP_IDLE, "Removes quantized ops that give back their input, or a constant, on all 256 inputs"),
    (simplify::COMPOSE_MOVEMENT, "Turns a chain of reshapes, transposes, slices and joins into a shorter one"),
    (simplify::PUSH_TRANSPOSES, "Changes the layout of the ops between transposes so that those cancel"),
    (inseam_ops::USE_BUILTINS, "Replaces Flex ops with builtin ones, and lists of tensors with tensors"),
    (resizing::GUARD_SHAPES, "Makes a model fail if an input is resized whose shape the rewrites rely on"),
    (control::INLINE_BRANCH, "Replaces a branch on a known condition with the side that is taken"),
    (control::FLATTEN_BRANCH, "Computes both sides of a branch, and selects between their results"),
    (control::INLINE_CALL, "Replaces a composite op that no target knows with its decomposition"),
    (control::UNROLL_LOOP, "Replaces a loop of known count with copies of its body"),
    (loops::UPDATE_IN_PLACE, "Lets a loop overwrite a slice of a list, so that its shapes are static"),
    (GATHER_EFFECTS, "Moves reads of state to the start and assignments to the end"),
    (OUTLINE_STATE, "Moves the accesses to state into calls that the device's compiler leaves to the CPU"),
    (GROUP_OPS, "Lists the ops of each device together, for a runtime that cuts partitions in file order"),
    (ORDER_FOR_MEMORY, "Lists the ops in the order that keeps fewest bytes live"),
    (PLAN_MEMORY, "Stores the place of each tensor in the arena, where that beats the runtime's own plan"),
    (strips::COMPUTE_IN_STRIPS, "Computes a stretch of ops in strips, so that its large tensors are never whole"),
    (outputs::SEPARATE_OUTPUTS, "Copies an output that is also an input or another output"),
    (legalize::RESTATE_VERSION, "Gives an op the lowest version that expresses it"),
    (legalize::RESPELL, "Uses another op of the same meaning"),
    (legalize::MOVE_DATA, "Moves data with the ops that the target has"),
    (legalize::REDUCE_RANK, "Merges axes that move together"),
    (legalize::KEEP_APART, "Puts a copy between two ops that the target gets wrong together"),
    (legalize::NARROW_TYPES, "Computes in a narrower type that holds every value"),
    (legalize::EXPAND, "Writes an op in terms of simpler ones"),
    (legalize::SPLIT, "Cuts an op that exceeds a limit into parts that fit"),
    (legalize::CLOSE_ISLAND, "Computes a float stretch of a quantized graph in integers"),
    (legalize::FLOAT_STRETCH, "Computes a whole stretch of a quantized type that the target lacks in floats"),
    (legalize::DEQUANTIZE, "Computes a quantized op in floats"),
    (repair::SCALE_NORM, "Scales the operands of a norm before they are squared, and a tiny epsilon with them"),
    (repair::SCALE_SPECTRUM, "Brings a loud signal down before the logarithm of its spectrum is taken"),
    (repair::SHIFT_EXPONENTS, "Takes the maximum out of a sum of exponentials"),
    (repair::SUM_AS_MEAN, "Takes a sum that would overflow float16 as a mean"),
    (repair::BOUND_MASK, "Brings a mask's constant into the range of float16"),
    (repair::CARRY_SCALE, "Carries a power of two through a stretch whose values float16 does not hold"),
];
