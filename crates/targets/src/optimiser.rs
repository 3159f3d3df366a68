//! What a runtime does to a model before it places the ops.

use inseam_ir::{Graph, Node, NodeId, Patch};
use inseam_ops::Dialect;

use crate::Target;
use crate::special::Snippet;
use crate::subject::Subject;

/// The general steps. The runtime's other rewrites are patterns: see [`Target::rewrite_at`].
#[derive(Clone, Debug, Default)]
pub struct Optimiser {
    /// It evaluates what constants and static shapes decide, branches included.
    pub folds: bool,
    /// It computes equal ops once.
    pub merges: bool,
    /// Equal constants of the file count as one up to this size.
    pub shared_elements: usize,
    pub(crate) per_reader: Vec<String>,
    pub(crate) uninferred: Option<Snippet>,
}

impl Optimiser {
    /// Whether the runtime works out the shapes of the node's results. Else it knows only those that the file declares.
    pub fn infers(&self, dialect: &dyn Dialect, graph: &Graph, id: NodeId) -> bool {
        !self.uninferred.as_ref().is_some_and(|uninferred| uninferred.holds(Subject { dialect, graph, id }))
    }

    /// Whether the op is never folded or merged, and each reader gets a copy of it.
    pub fn is_per_reader(&self, node: &Node) -> bool {
        self.per_reader.iter().any(|op| *op == *node.op)
    }
}

impl Target {
    /// Whether the runtime places other ops than those in the file.
    pub fn optimises(&self) -> bool {
        let Optimiser { folds, merges, per_reader, .. } = &self.optimiser;
        *folds || *merges || !per_reader.is_empty() || self.patterns.written.iter().any(|own| own.outcome.is_none())
    }

    /// What the runtime puts in place of a pattern that ends in `root`. It has the right form, but not the right
    /// numbers, so it must never reach a model that is run or written.
    pub fn rewrite_at(&self, dialect: &dyn Dialect, graph: &Graph, root: NodeId) -> Option<Patch> {
        let runtime_patterns = self.patterns.runtime_patterns(&self.definitions, dialect);
        self.patterns.rewrites(&runtime_patterns).find_map(|(written, runtime_pattern)| {
            runtime_pattern
                .at(dialect, graph, root)?
                .into_patch(written.name.clone())
                .filter(|patch| patch.check(graph).is_ok())
        })
    }
}
