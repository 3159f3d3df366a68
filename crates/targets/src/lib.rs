//! What devices accept, what that costs, and how their runtimes partition a graph.
//!
//! A [`Target`] is read from a TOML file, which `docs/targets.md` describes. Its `Display` is a plain description.

mod check;
mod cost;
mod describe;
mod error;
mod extent;
mod file;
mod formula;
mod groups;
mod host;
mod letter_case;
mod limits;
mod load;
mod memory;
mod optimiser;
mod partition;
mod partition_view;
mod patterns;
mod scheme;
mod special;
mod subject;
mod target;
mod types;
mod units;
mod validate;
mod verdict;

pub use check::{Placed, Placement};
pub use error::{Place, TargetError};
pub use formula::{Measure, Measured, OpCost};
pub use groups::{Group, KnownUnits};
pub use memory::{Compiler, Memory, OpMemory};
pub use optimiser::Optimiser;
pub use partition::{Step, Taken, Traits};
pub use scheme::Scheme;
pub use target::{Context, Objective, Precision, Split, Target};
pub use types::TypeName;
pub use verdict::{Refusal, RefusalKind, Verdict};
