//! Learns a target from its runtime: what the device accepts, and what that costs.
//!
//! The crate knows no format and starts no process. It makes small graphs from what a dialect says of its ops, shows
//! them to a [`Runtime`], and puts the answers into the words of a target file. `docs/probing.md` is the manual.

mod cases;
mod costs;
mod support;

use inseam_ir::Graph;

pub use cases::describe;
pub use costs::{Calibration, Machine, Profile};
pub use support::{Finding, Outcome, Survey};

/// The runtime cannot be asked any more. What goes wrong with one model is an answer, and not this.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Failure(pub String);

pub type Result<T> = std::result::Result<T, Failure>;

/// Where a runtime is to put a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    /// On the device, as far as that takes it.
    Device,
    /// On the CPU alone.
    Host,
}

pub trait Runtime {
    /// The graph without what the runtime's files cannot say.
    fn as_stored(&self, graph: Graph) -> Graph {
        graph
    }

    /// Loads a model, and says how many of its ops stay on the CPU. `None` if it does not load.
    fn load(&mut self, graph: &Graph, side: Side) -> Result<Option<usize>>;

    /// The least microseconds that a call of the model just loaded takes. `None` if it does not run.
    fn time(&mut self) -> Result<Option<f64>>;
}

/// A string or a list as TOML writes it.
fn quoted(value: impl Into<toml::Value>) -> String {
    value.into().to_string()
}
