//! What was done to a model, in a form that can be done again up to any point.

use std::sync::Arc;

use inseam_ir::{Exactness, Graph, GraphId, Location, Module, Name, Origin, Patch};

/// Tells one rewrite from the others, from one attempt to the next.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RewriteKey {
    pub name: Name,
    pub(crate) origins: Vec<Origin>,
}

#[derive(Clone, Debug, Default)]
pub struct Journal {
    pub applied: Vec<Record>,
    pub dropped: Vec<Dropped>,
    /// Budgets that ran out.
    pub notes: Vec<String>,
    /// The module as each stage left it, if the settings ask for that.
    pub stages: Vec<(&'static str, Module)>,
}

#[derive(Clone, Debug)]
pub struct Record {
    pub key: RewriteKey,
    pub exactness: Exactness,
    /// It is inexact, and computes quantized values.
    pub rounds_steps: bool,
    /// Its two sides were seen to round differently.
    pub shows_rounding: bool,
    /// The ops that a runtime will compute with other kernels, although the check saw no difference in any bit.
    pub unseen_kernels: Vec<Origin>,
    pub location: Location,
    /// The graph and the position of each original op that it replaced or copied. A location has only the first few.
    pub origins: Arc<[(u32, u32)]>,
    pub check: Check,
    /// `None` unless the settings ask for a journal that can be replayed.
    pub(crate) edit: Option<Arc<Edit>>,
}

/// Whether both sides of a rewrite were run on their own.
#[derive(Clone, Debug, PartialEq)]
pub enum Check {
    Passed,
    NotAsked,
    Impossible(String),
}

/// A rewrite that was not applied because it changed a result.
#[derive(Clone, Debug)]
pub struct Dropped {
    pub name: Name,
    pub location: Location,
    pub reason: String,
}

#[derive(Debug)]
pub(crate) struct Edit {
    pub start: Start,
    /// `None` if the start is itself the result.
    pub patch: Option<(GraphId, Patch)>,
    pub result: Census,
}

/// The module that an edit is made on.
#[derive(Debug)]
pub(crate) enum Start {
    /// What the edit before left, with these graphs added.
    Continued(Vec<Graph>),
    /// Another, since dead ops and unused graphs go unrecorded. Each of these costs a copy of the graph that is patched.
    Checkpoint(Module),
}

/// Enough to notice that a module has been changed behind the journal's back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Census {
    graphs: usize,
    nodes: usize,
}

impl Census {
    pub fn of(module: &Module) -> Census {
        Census { graphs: module.graph_count(), nodes: module.node_count() }
    }

    /// The graphs that have been added since. `None` if anything else has changed.
    pub fn added_graphs(self, module: &Module) -> Option<Vec<Graph>> {
        let nodes = module.graphs().take(self.graphs).map(|(_, graph)| graph.node_count()).sum::<usize>();
        let added = || module.graph_ids().skip(self.graphs).map(|id| module[id].clone()).collect();
        (module.graph_count() >= self.graphs && nodes == self.nodes).then(added)
    }
}

impl Journal {
    /// The module after the first `count` rewrites. `None` for none of them, or if they were not recorded.
    pub fn replay(&self, count: usize) -> Option<Module> {
        let edits =
            self.applied.get(..count)?.iter().map(|record| record.edit.as_deref()).collect::<Option<Vec<_>>>()?;
        let first = edits.iter().rposition(|edit| matches!(edit.start, Start::Checkpoint(_)))?;
        let mut module = Module::default();
        for edit in &edits[first..] {
            match &edit.start {
                Start::Checkpoint(checkpoint) => module = checkpoint.clone(),
                Start::Continued(added) => added.iter().for_each(|graph| _ = module.add_graph(graph.clone())),
            }
            if let Some((graph, patch)) = &edit.patch {
                module[*graph].apply(patch).ok()?;
            }
        }
        Some(module)
    }

    /// Whether the two sides of any rewrite were seen to round differently.
    pub fn shows_rounding(&self) -> bool {
        self.applied.iter().any(|record| record.shows_rounding)
    }

    pub(crate) fn last_result(&self) -> Option<Census> {
        Some(self.applied.last()?.edit.as_ref()?.result)
    }
}
