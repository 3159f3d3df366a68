//! A target's verdicts on all ops of a graph. A fit asks for those of one graph many times.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use inseam_ir::{Graph, IdTable, NodeId};
use inseam_targets::{Context, Target, Verdict};
use rayon::prelude::*;

use crate::Settings;

/// Fewer ops are soon checked, and mostly belong to a draft that does not come again.
const MIN_OPS: usize = 32;
/// How many ops the remembered graphs may have together, beside those of the latest two.
const MAX_OPS: usize = 1 << 15;
const MAX_GRAPHS: usize = 64;

pub type Verdicts = Arc<IdTable<NodeId, Verdict>>;

/// A condition may look any distance from its op, so a verdict serves only for the very same graph. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct KnownVerdicts(Arc<Mutex<VecDeque<Entry>>>);

struct Entry {
    judge: Judge,
    graph: Graph,
    verdicts: Verdicts,
}

/// A target's name and context, and the dialect's revision.
type Judge = (String, Context, i64);

impl KnownVerdicts {
    fn find(&self, judge: &Judge, graph: &Graph) -> Option<Verdicts> {
        let entries = self.entries();
        Some(entries.iter().find(|entry| entry.judge == *judge && entry.graph.is_same_as(graph))?.verdicts.clone())
    }

    fn keep(&self, entry: Entry) {
        let (mut entries, mut ops) = (self.entries(), 0);
        entries.push_front(entry);
        let earlier = entries.iter().skip(2).take(MAX_GRAPHS).take_while(|entry| {
            ops += entry.graph.node_count();
            ops <= MAX_OPS
        });
        let count = 2 + earlier.count();
        entries.truncate(count);
    }

    fn entries(&self) -> MutexGuard<'_, VecDeque<Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Settings<'_> {
    /// What [`Target::check`] gives for each node.
    pub fn verdicts(&self, target: &Target, graph: &Graph) -> Verdicts {
        let (dialect, nodes) = (self.dialect, Vec::from_iter(graph.nodes().map(|(id, _)| id)));
        let check = |&node: &NodeId| (node, target.check(dialect, graph, node));
        if nodes.len() < MIN_OPS {
            return Arc::new(nodes.iter().map(check).collect());
        }
        let (known, judge) =
            (self.findings.map(|it| &it.verdicts), (target.name().into(), target.context(), dialect.revision()));
        known.and_then(|known| known.find(&judge, graph)).unwrap_or_else(|| {
            let verdicts = Arc::new(IdTable::from_iter(Vec::from_par_iter(nodes.par_iter().map(check))));
            known.inspect(|known| known.keep(Entry { judge, graph: graph.clone(), verdicts: verdicts.clone() }));
            verdicts
        })
    }
}
