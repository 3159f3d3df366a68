//! What a target makes of a whole graph. A fit asks that of one graph many times.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use inseam_ir::{Exactness, Graph, IdTable, Name, NodeId, Patch};
use inseam_ops::Work;
use inseam_rules::{Anchor, Role};
use inseam_targets::{Context, Group, KnownUnits, OpCost, Target, Traits, Verdict};
use rayon::prelude::*;

use crate::memo::{MAX_REMEMBERED_BYTES, new_bytes};
use crate::{Settings, trace};

/// Fewer ops are soon checked, and mostly belong to a draft that does not come again.
const MIN_OPS: usize = 32;
/// How many ops the remembered graphs may have together, beside those of the latest few.
const MAX_OPS: usize = 1 << 15;
const MIN_GRAPHS: usize = 3;
const MAX_GRAPHS: usize = 64;

/// One graph before one target. Each answer is worked out when it is first needed.
pub struct Survey<'a> {
    settings: Settings<'a>,
    target: &'a Target,
    graph: &'a Graph,
    answers: Arc<Answers>,
}

/// What placing an op depends on, beside its verdict.
pub struct Charge {
    pub work: Work,
    pub cost: OpCost,
    pub traits: Traits,
}

#[derive(Default)]
struct Answers {
    units: KnownUnits,
    verdicts: OnceLock<IdTable<NodeId, Verdict>>,
    charges: OnceLock<IdTable<NodeId, Charge>>,
    offers: OnceLock<(Allowance, Vec<Patch>)>,
    loaded: OnceLock<Graph>,
}

/// All that [`Settings::allows`] goes by.
type Allowance = (Exactness, Vec<Name>, Vec<Name>);

/// A condition may look any distance from its op, so an answer serves only for the very same graph. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Surveys(Arc<Mutex<VecDeque<Entry>>>);

struct Entry {
    judge: Judge,
    graph: Graph,
    answers: Arc<Answers>,
}

/// A target's name and context, and the dialect's revision.
type Judge = (String, Context, i64);

impl Surveys {
    fn answers(&self, judge: Judge, graph: &Graph) -> Arc<Answers> {
        let (mut entries, mut ops) = (self.0.lock().unwrap_or_else(PoisonError::into_inner), 0);
        let known = entries.iter().position(|entry| entry.judge == judge && are_identical(&entry.graph, graph));
        let new = || Entry { judge, graph: graph.clone(), answers: Arc::default() };
        let entry = known.and_then(|position| entries.remove(position)).unwrap_or_else(new);
        entries.push_front(entry);
        let earlier = entries.iter().skip(MIN_GRAPHS).take(MAX_GRAPHS).take_while(|entry| {
            ops += entry.graph.node_count();
            ops <= MAX_OPS
        });
        let count = MIN_GRAPHS + earlier.count();
        entries.truncate(count);
        entries[0].answers.clone()
    }
}

/// Patches and loaded graphs keep the names and the origins, by which they are reported.
fn are_identical(a: &Graph, b: &Graph) -> bool {
    a.is_same_as(b)
        && a.nodes().zip(b.nodes()).all(|((_, a), (_, b))| std::ptr::eq(a, b) || a.location == b.location)
        && a.values().zip(b.values()).all(|((_, a), (_, b))| std::ptr::eq(a, b) || a.name == b.name)
}

impl<'a> Survey<'a> {
    pub fn new(settings: &Settings<'a>, target: &'a Target, graph: &'a Graph) -> Survey<'a> {
        let judge = || (target.name().into(), target.context(), settings.dialect.revision());
        let findings = settings.findings.filter(|_| graph.node_count() >= MIN_OPS);
        let answers = findings.map_or_else(Arc::default, |findings| findings.surveys.answers(judge(), graph));
        Survey { settings: *settings, target, graph, answers }
    }

    /// What [`Target::check`] gives for each node.
    pub fn verdicts(&self) -> &IdTable<NodeId, Verdict> {
        let (target, dialect, graph, units) = (self.target, self.settings.dialect, self.graph, &self.answers.units);
        let check = |node| (node, target.check_with(dialect, graph, node, units));
        once(&self.answers.verdicts, || on_each_node(graph, check).into_iter().collect())
    }

    pub fn charges(&self) -> &IdTable<NodeId, Charge> {
        let (target, dialect, graph, units) = (self.target, self.settings.dialect, self.graph, &self.answers.units);
        let charge = |node| {
            let (work, traits) = (Work::of_node(dialect, graph, node), target.traits(dialect, graph, node, units));
            (node, Charge { work, cost: target.op_cost(dialect, graph, node, work), traits })
        };
        once(&self.answers.charges, || on_each_node(graph, charge).into_iter().collect())
    }

    /// The graph as the target's runtime has it after loading. What `load` gives must depend on nothing else.
    pub fn loaded(&self, load: impl FnOnce() -> Graph) -> Graph {
        once(&self.answers.loaded, load).clone()
    }

    /// The nodes that the target or the runtime's release does not take, in the order in which they run.
    pub(crate) fn refused(&self) -> Vec<NodeId> {
        let (graph, verdicts) = (self.graph, self.verdicts());
        let is_refused = |&node: &NodeId| !verdicts[node].is_good() || !self.settings.runtime_has(graph, &graph[node]);
        graph.order().into_iter().filter(is_refused).collect()
    }

    pub(crate) fn groups(&self, node: NodeId) -> Vec<Group> {
        self.target.groups(self.settings.dialect, self.graph, node, &self.answers.units)
    }

    pub(crate) fn is_group_cut_by(&self, patch: &Patch) -> bool {
        self.target.breaks_group(self.settings.dialect, self.graph, &patch.region.nodes, &self.answers.units)
    }

    /// The alternatives that the rules offer.
    pub(crate) fn offers(&self) -> Vec<Patch> {
        let (Settings { dialect, rules, exactness, skipped, exact_only, .. }, graph) = (self.settings, self.graph);
        let at_node = |id: NodeId| {
            let anchor = Anchor::new(dialect, graph, id);
            let offered = rules.candidates(&anchor, &[Role::Alternative]).into_iter();
            let allowed = offered.filter(|rule| self.settings.allows(rule.name(), rule.exactness()));
            Vec::from_iter(allowed.filter_map(|rule| {
                rule.patch(&anchor).inspect_err(|why| trace::no_match(graph, id, rule.name(), why)).ok()
            }))
        };
        if trace::is_watched() {
            return graph.nodes().flat_map(|(id, _)| at_node(id)).collect();
        }
        let allowance = (exactness, skipped.to_vec(), exact_only.to_vec());
        if let Some((_, patches)) = self.answers.offers.get().filter(|(known, _)| *known == allowance) {
            return patches.clone();
        }
        let patches = Vec::from_iter(on_each_node(graph, at_node).into_iter().flatten());
        if patches.iter().map(|patch| new_bytes(graph, patch)).sum::<usize>() <= MAX_REMEMBERED_BYTES {
            _ = self.answers.offers.set((allowance, patches.clone()));
        }
        patches
    }
}

/// It never waits for another thread, which may have taken up the caller's own job while it waits for its helpers.
fn once<T>(cell: &OnceLock<T>, work_out: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let answer = work_out();
        cell.get_or_init(|| answer)
    })
}

fn on_each_node<T: Send>(graph: &Graph, work: impl Fn(NodeId) -> T + Sync + Send) -> Vec<T> {
    let nodes = graph.nodes().map(|(id, _)| id);
    match graph.node_count() {
        ..MIN_OPS => nodes.map(work).collect(),
        _ => Vec::from_iter(nodes).into_par_iter().map(work).collect(),
    }
}
