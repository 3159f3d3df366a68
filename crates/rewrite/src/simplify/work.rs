//! The state of the simplifier in one graph: what it knows, and which nodes it has yet to visit.

use std::collections::VecDeque;

use inseam_ir::{EntitySet, Few, Graph, GraphId, IdMap, IdSet, IdTable, Module, NodeId, Patch, ValueId};
use inseam_ops::{Dialect, Lowered, Op, Program};

use super::{Budget, bodies};
use crate::Rewriter;
use crate::core::Selector;
use crate::shapes::Facts;

/// How far below a change the root of a pattern may lie that now matches.
const PATTERN_DEPTH: usize = 8;

/// What a patch must pass.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Gate {
    Checked,
    /// It must not cost the model ops on a target either.
    Harmless,
    /// What makes it right lies outside it, so only the whole model can be checked.
    InContext,
    HarmlessInContext,
}

pub(super) struct Work<'w, 'a> {
    pub rewriter: &'w mut Rewriter<'a>,
    pub module: &'w mut Module,
    pub id: GraphId,
    pub budget: Budget,
    pub facts: Facts,
    /// Visited nodes, by a hash of their op and operands.
    pub similar: IdMap<u64, Few<NodeId>>,
    /// Ops that compute from constants alone, and whose results would make the file too much larger.
    pub too_large: EntitySet<NodeId>,
    /// Of the visited nodes that only move, pick or map elements.
    meanings: IdTable<NodeId, Box<Meaning>>,
    pending: VecDeque<NodeId>,
    queued: EntitySet<NodeId>,
    /// What patches have added or touched since the sweep began.
    changed: IdSet<NodeId>,
}

struct Meaning {
    lowered: Lowered,
    /// The positions of the inputs that are no data to it.
    unread: Few<usize>,
}

impl<'w, 'a> Work<'w, 'a> {
    pub fn start(rewriter: &'w mut Rewriter<'a>, module: &'w mut Module, id: GraphId, budget: Budget) -> Self {
        module[id].remove_dead_nodes();
        let facts = Facts::shared_with(rewriter.settings.dialect, &mut module[id]);
        let pending = VecDeque::from(module[id].order());
        let (mut queued, too_large, meanings, changed): (EntitySet<_>, _, _, _) = Default::default();
        queued.extend(pending.iter().copied());
        let similar = IdMap::with_capacity_and_hasher(pending.len(), Default::default());
        Work { rewriter, module, id, budget, facts, similar, too_large, meanings, pending, queued, changed }
    }

    pub fn finish(self) {
        self.facts.withdraw(&mut self.module[self.id]);
    }

    pub fn graph(&self) -> &Graph {
        &self.module[self.id]
    }

    pub fn dialect(&self) -> &'a dyn Dialect {
        self.rewriter.settings.dialect
    }

    pub fn selector(&self) -> Selector<'a> {
        Selector::new(self.rewriter.settings, self.rewriter.settings.targets.first())
    }

    /// The meaning of a node that only moves, picks or maps elements. It may hold lengths that other operands give.
    pub fn meaning(&self, node: NodeId) -> Option<&Lowered> {
        self.meanings.get(node).map(|meaning| &meaning.lowered)
    }

    /// The same, if each operand is either a constant or mere data.
    pub fn whole_meaning(&self, node: NodeId) -> Option<&Program> {
        let (graph, Meaning { lowered, unread }) = (self.graph(), &**self.meanings.get(node)?);
        let mut unread = unread.iter().filter_map(|&position| graph[node].input(position));
        let is_whole = !lowered.operands.is_empty() && unread.all(|value| graph.is_constant(value));
        is_whole.then_some(&lowered.program)
    }

    /// The core op that is a node's whole meaning.
    pub fn only_op(&self, node: NodeId) -> Option<&Op> {
        if let [only] = self.whole_meaning(node)?.instrs() { Some(&only.op) } else { None }
    }

    /// Brings what is known of the next node up to date, and returns it with its meaning if it has no effects.
    pub fn visit_next(&mut self) -> Option<(NodeId, Option<Lowered>)> {
        let id = std::iter::from_fn(|| self.pending.pop_front().inspect(|&id| _ = self.queued.remove(id)))
            .find(|&id| self.module[self.id].has_node(id))
            .filter(|_| self.rewriter.journal.applied.len() < self.budget.rewrites)?;
        let (dialect, node) = (self.dialect(), self.graph().shared_node(id));
        let known = |work: &Self| {
            let of = |&value: &ValueId| (work.graph()[value].ty.clone(), work.facts.contents(value).map(<[_]>::to_vec));
            Vec::from_iter(node.outputs.iter().map(of))
        };
        let before = known(self);
        bodies::adopt_result_types(dialect, self.module, self.id, id);
        let meaning = self.facts.visit(dialect, &mut self.module[self.id], &node, false).ok();
        let meaning = meaning.filter(|_| !node.has_effects);
        if known(self) != before {
            let users = node.outputs.iter().flat_map(|&value| self.module[self.id].users(value));
            self.pending.extend(users.filter(|&user| self.queued.insert(user)));
        }
        match meaning.as_ref().filter(|meaning| is_light(&meaning.program)) {
            Some(lowered) => {
                let read = IdSet::from_iter(&lowered.operands);
                let unread = (0..node.inputs.len()).filter(|position| !read.contains(position)).collect();
                self.meanings.insert(id, Box::new(Meaning { lowered: lowered.clone(), unread }))
            }
            None => self.meanings.remove(id),
        };
        Some((id, meaning))
    }

    /// Commits the patch that `make` gives, if any.
    pub fn attempt(&mut self, gate: Gate, make: impl FnOnce(&Self) -> Option<Patch>) -> bool {
        make(self).is_some_and(|patch| self.commit(&patch, gate))
    }

    pub fn commit(&mut self, patch: &Patch, gate: Gate) -> bool {
        let must_be_harmless = matches!(gate, Gate::Harmless | Gate::HarmlessInContext);
        let applied = match gate {
            _ if must_be_harmless && !self.rewriter.is_harmless(self.graph(), patch) => None,
            Gate::Checked | Gate::Harmless => self.rewriter.commit(self.module, self.id, patch),
            Gate::InContext | Gate::HarmlessInContext => self.rewriter.commit_unchecked(self.module, self.id, patch),
        };
        let Some(applied) = applied else { return false };
        // New nodes go first, so that each node is visited after those that it reads.
        applied.added.iter().rev().for_each(|&node| self.pending.push_front(node));
        self.queued.extend(applied.added.iter().copied());
        self.pending.extend(applied.touched.iter().filter(|&&node| self.queued.insert(node)));
        self.changed.extend(applied.added.into_iter().chain(applied.touched));
        true
    }

    pub fn has_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    /// Lines up the nodes near a change. Returns whether there was one.
    pub fn start_next_sweep(&mut self) -> bool {
        let (graph, mut front) = (&self.module[self.id], Vec::from_iter(self.changed.drain()));
        let mut near = EntitySet::new();
        front.extend(&self.pending);
        for _ in 0..=PATTERN_DEPTH {
            front.retain(|&node| graph.has_node(node) && near.insert(node));
            front = front.iter().flat_map(|&node| &graph[node].outputs).flat_map(|&value| graph.users(value)).collect();
        }
        self.pending = graph.order().into_iter().filter(|&node| near.contains(node)).collect();
        self.queued = near;
        !self.pending.is_empty()
    }
}

fn is_light(program: &Program) -> bool {
    let is_light = |op: &Op| op.is_movement() || op.is_elementwise() || matches!(op, Op::Gather { .. });
    let widens_weights = program.inputs().is_empty() && program.instrs().iter().any(|instr| instr.op == Op::Convert);
    program.instrs().iter().all(|instr| is_light(&instr.op)) && !widens_weights
}
