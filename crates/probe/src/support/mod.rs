//! What a device accepts: the questions, and the tables that explain the answers.

mod conditions;
mod context;
mod infer;
mod survey;
mod vary;

use inseam_ir::Graph;

/// What a runtime said of some generated models.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub findings: Vec<Finding>,
    /// Only the largest partition goes to the device.
    keeps_largest: bool,
    /// Ops that prepare weights go to the device only if all others do.
    absorbs_if_whole: bool,
    needs_static_shapes: bool,
}

/// A model that the runtime can load without the device, if not with it.
#[derive(Clone, Debug)]
pub struct Finding {
    pub graph: Graph,
    pub outcome: Outcome,
    topic: Topic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It loads, with this many ops on the CPU.
    Loads(usize),
    Fails,
}

impl Outcome {
    const TAKEN: Outcome = Outcome::Loads(0);
}

/// What a finding tells about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Topic {
    /// Each op of the graph.
    Ops,
    /// The ops that prepare the weights of another.
    Weights,
    /// The runtime as a whole.
    Policy,
}
