//! How much memory a model takes on a target, and the means to lower that.

mod cascade;
mod layout;
mod lifetimes;
mod schedule;
mod shrink;
mod strips;

use std::collections::HashMap;

use inseam_ir::{GraphId, Module, NodeId, ValueId};
use inseam_rewrite::Settings;

use self::lifetimes::Lifetimes;
pub use self::shrink::Ceiling;
use crate::Planner;

/// What a plan must do about memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryGoal {
    /// Without one, a model that runs on a microcontroller may take what it took before.
    pub limit: Option<usize>,
    /// Whether to lower the peak wherever that saves a greater share of memory than it costs of time.
    pub minimises: bool,
}

/// The memory of a loaded model, without its weights, in bytes.
#[derive(Clone, Debug, Default)]
pub struct Footprint {
    /// The arena of the tensors and scratch buffers.
    pub tensors: usize,
    /// What the runtime keeps beside them, or needs beyond them to start.
    pub overhead: usize,
    /// The op at which most bytes are live.
    pub peak: Option<(GraphId, NodeId)>,
    /// The tensors that are live then, with their sizes.
    pub live: Vec<(GraphId, ValueId, usize)>,
    /// The bytes that are live at each op of the main graph.
    needs: HashMap<NodeId, usize>,
}

impl Footprint {
    pub fn total(&self) -> usize {
        self.tensors.saturating_add(self.overhead)
    }
}

impl Planner<'_> {
    /// As the first target's runtime lays the model out.
    pub fn footprint(&self, settings: &Settings<'_>, module: &Module) -> Footprint {
        let (target, dialect) = (&self.targets[0], settings.dialect);
        let memory = target.memory();
        if let Some(compiler) = &memory.compiler {
            return cascade::footprint(target, compiler, dialect, module);
        }
        let stored = dialect.arena_offsets(module).filter(|_| memory.offline_plan);
        // A microcontroller's runtime has only the main graph to call.
        let entries = module.entries().into_iter().filter(|&entry| entry == GraphId::MAIN || !memory.is_scarce);
        let of_entry = |entry| {
            let lifetimes = Lifetimes::of(target, dialect, module, entry, stored.is_some());
            let footprint = lifetimes.footprint();
            if !memory.is_scarce {
                return footprint;
            }
            let fixed = |buffer: &layout::Buffer| stored.as_ref()?.get(&buffer.value?).copied();
            let tensors = layout::as_runtime(&lifetimes.buffers, fixed);
            let uncalled = lifetimes::uncalled(target, module);
            let footprint = match uncalled.tensors > tensors {
                true => Footprint { needs: footprint.needs, ..uncalled },
                false => Footprint { tensors, ..footprint },
            };
            let count: usize = module.graphs().map(|(_, graph)| graph.values().count()).sum();
            let to_start = (count * memory.planning_per_tensor).saturating_sub(footprint.tensors);
            Footprint { overhead: lifetimes::kept(target, dialect, module, |_| true) + to_start, ..footprint }
        };
        entries.map(of_entry).max_by_key(Footprint::total).unwrap_or_default()
    }
}
