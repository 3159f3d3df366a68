//! What a target makes of a whole graph. A fit asks that of one graph many times.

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

/// A condition may look any distance from its op, so an answer serves only for the very same graph. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Known<T>(Arc<Mutex<VecDeque<Entry<T>>>>);

struct Entry<T> {
    judge: Judge,
    graph: Graph,
    answer: T,
}

/// A target's name and context, and the dialect's revision.
type Judge = (String, Context, i64);

impl<T: Clone> Known<T> {
    fn recall(
        &self,
        judge: Judge,
        graph: &Graph,
        are_alike: fn(&Graph, &Graph) -> bool,
        work_out: impl FnOnce() -> T,
    ) -> T {
        let is_same = |entry: &&Entry<T>| entry.judge == judge && are_alike(&entry.graph, graph);
        let known = self.entries().iter().find(is_same).map(|entry| entry.answer.clone());
        known.unwrap_or_else(|| {
            let answer = work_out();
            self.keep(Entry { judge, graph: graph.clone(), answer: answer.clone() });
            answer
        })
    }

    fn keep(&self, entry: Entry<T>) {
        let (mut entries, mut ops) = (self.entries(), 0);
        entries.push_front(entry);
        let earlier = entries.iter().skip(2).take(MAX_GRAPHS).take_while(|entry| {
            ops += entry.graph.node_count();
            ops <= MAX_OPS
        });
        let count = 2 + earlier.count();
        entries.truncate(count);
    }

    fn entries(&self) -> MutexGuard<'_, VecDeque<Entry<T>>> {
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
        let check_all = || Arc::new(IdTable::from_iter(Vec::from_par_iter(nodes.par_iter().map(check))));
        self.findings.map_or_else(check_all, |known| {
            known.verdicts.recall(self.judge(target), graph, Graph::is_same_as, check_all)
        })
    }

    /// The graph as the target's runtime has it after loading. What `load` gives must depend on nothing else.
    pub fn loaded(&self, target: &Target, graph: &Graph, load: impl Fn() -> Graph) -> Graph {
        let known = self.findings.filter(|_| graph.node_count() >= MIN_OPS);
        known.map_or_else(&load, |known| known.loaded.recall(self.judge(target), graph, are_identical, &load))
    }

    fn judge(&self, target: &Target) -> Judge {
        (target.name().into(), target.context(), self.dialect.revision())
    }
}

/// A loaded graph keeps the names and the origins, by which it is reported.
fn are_identical(a: &Graph, b: &Graph) -> bool {
    a.is_same_as(b)
        && a.nodes().zip(b.nodes()).all(|((_, a), (_, b))| a.location == b.location)
        && a.values().zip(b.values()).all(|((_, a), (_, b))| a.name == b.name)
}
