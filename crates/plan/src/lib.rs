//! The planner of inseam, which chooses rewrites and devices together by cost.
//!
//! The legalizers offer alternatives for each graph. The [`solver`] proposes a set of them with a device for every op.
//! Where a stock runtime partitions for itself, its policy is simulated to score that set and those near it.

mod arithmetic;
mod assess;
mod choose;
mod context;
mod cost_graph;
mod fit;
mod loaded;
mod memory;
#[cfg(test)]
mod net;
mod order;
mod placement;
mod problem;
mod simulate;
pub mod solver;
mod variant;
mod waste;

use inseam_ir::Node;
pub use inseam_targets::Objective;
use inseam_targets::Target;

pub use arithmetic::Execution;
pub use assess::{Assessment, Overhead, PlacedOp};
pub use memory::{Ceiling, Footprint, MemoryGoal};
pub use placement::{Candidate, Overheads, place};

/// One of the targets, by position, or the CPU.
pub type Device = Option<usize>;

/// Who puts ops on devices.
#[derive(Clone, Copy)]
pub enum Placer<'a> {
    /// Each target's runtime in turn takes what it can of what the earlier ones left.
    Runtime,
    /// The planner does, except for the ops to which this gives a device.
    Planner(&'a (dyn Fn(&Node) -> Option<Device> + Sync)),
}

#[derive(Clone, Copy)]
pub struct Planner<'a> {
    /// At least one. The first also prices the CPU.
    pub targets: &'a [Target],
    pub objective: Objective,
    pub placer: Placer<'a>,
    pub memory: MemoryGoal,
    /// No rewrite may take a model further over this. [`Planner::within_memory`] sets it.
    pub ceiling: Option<Ceiling>,
}

impl<'a> Planner<'a> {
    /// For runtimes that place the ops themselves.
    pub fn new(targets: &'a [Target], objective: Objective) -> Planner<'a> {
        Planner { targets, objective, placer: Placer::Runtime, memory: MemoryGoal::default(), ceiling: None }
    }
}
