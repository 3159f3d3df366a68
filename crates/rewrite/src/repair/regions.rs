//! The nodes that make up each stretch of a graph, with the readers that its factor can be handed on to.

use std::collections::BTreeSet;

use inseam_ir::{Graph, IdTable, NodeId, Region, ValueId};
use inseam_ops::{Binary, Instr, Op, Program, Unary};
use rayon::prelude::*;

use super::stretch::{ended_operand, leaf_kind, may_carry};
use crate::Settings;
use crate::core::lift;
use crate::legalize::region_around;

/// How many nodes may lie between a leaf and the root or logarithm, and between that and what is divided by it.
const MAX_BEFORE: usize = 8;
const MAX_AFTER: usize = 4;

/// In the order in which they run. Some may hold no stretch after all.
pub(super) fn find(settings: &Settings<'_>, graph: &Graph) -> Vec<Region> {
    let order = graph.order();
    let finder = Finder { settings, graph, positions: order.iter().copied().zip(0..).collect() };
    let mut taken = BTreeSet::new();
    let stretches = Vec::from_par_iter(order.par_iter().filter_map(|&end| Some((end, finder.around(end)?))));
    let regions = stretches.into_iter().filter_map(|(end, nodes)| {
        (!taken.contains(&end)).then_some(())?;
        taken.extend(nodes.iter().copied());
        // Values inside that have other readers are left to the nodes that compute them now.
        let mut region = region_around(settings, graph, &Vec::from_iter(nodes));
        region
            .outputs
            .retain(|&value| graph.producer(value).is_some_and(|node| finder.positions[node] >= finder.positions[end]));
        Some(region)
    });
    regions.collect()
}

struct Finder<'a> {
    settings: &'a Settings<'a>,
    graph: &'a Graph,
    positions: IdTable<NodeId, usize>,
}

impl Finder<'_> {
    fn around(&self, end: NodeId) -> Option<BTreeSet<NodeId>> {
        let program =
            self.meaning(end).filter(|program| has(program, |instr| ended_operand(program, instr).is_some()))?;
        let (graph, mut nodes) = (self.graph, BTreeSet::from([end]));
        if !has_leaf(&program) && !self.add_up_to_leaves(end, MAX_BEFORE, &mut nodes) {
            let guards = |instr: &Instr| {
                matches!(instr.op, Op::Binary(Binary::Add | Binary::Max) | Op::Unary(Unary::Clamp { .. }))
            };
            let is_guard =
                |&node: &NodeId| self.meaning(node).is_some_and(|program| program.instrs().iter().all(guards));
            nodes.insert(graph[end].reads().filter_map(|value| graph.producer(value)).filter(is_guard).last()?);
        }
        if !has(&program, |instr| instr.op == Op::Unary(Unary::Log)) && !self.reads_two_variables(end) {
            self.add_readers(end, end, MAX_AFTER, &mut nodes);
        }
        Some(nodes)
    }

    /// Returns whether the node's operands come from any leaves.
    fn add_up_to_leaves(&self, node: NodeId, depth: usize, nodes: &mut BTreeSet<NodeId>) -> bool {
        let producers = Vec::from_iter(self.graph[node].reads().filter_map(|value| self.graph.producer(value)));
        let mut reaches = |producer: NodeId| {
            let Some(program) = self.meaning(producer).filter(|_| depth > 0) else { return false };
            let is_member = match has_leaf(&program) {
                true => !has(&program, |instr| ended_operand(&program, instr).is_some()),
                false => carries(&program) && self.add_up_to_leaves(producer, depth - 1, nodes),
            };
            nodes.extend(is_member.then_some(producer));
            is_member
        };
        producers.into_iter().filter(|&producer| reaches(producer)).count() > 0
    }

    fn add_readers(&self, end: NodeId, node: NodeId, depth: usize, nodes: &mut BTreeSet<NodeId>) {
        let graph = self.graph;
        // Anything later might depend on a result of the region.
        let is_earlier = |value: ValueId| {
            graph.producer(value).is_none_or(|source| {
                source == node || self.positions[source] < self.positions[end] || self.graph.is_weight(value)
            })
        };
        for reader in graph[node].outputs.iter().flat_map(|&value| graph.users(value)).filter(|_| depth > 0) {
            let is_light = |program: &Program| {
                carries(program) && !has(program, |instr| !(instr.op.is_elementwise() || instr.op.is_movement()))
            };
            if graph[reader].reads().all(is_earlier) && self.meaning(reader).as_ref().is_some_and(is_light) {
                nodes.insert(reader);
                if !self.reads_two_variables(reader) {
                    self.add_readers(end, reader, depth - 1, nodes);
                }
            }
        }
    }

    fn reads_two_variables(&self, node: NodeId) -> bool {
        self.graph[node].reads().filter(|&value| !self.graph.is_weight(value)).count() > 1
    }

    /// Lifted as a region, so that a value which the node reads twice is one value.
    fn meaning(&self, node: NodeId) -> Option<Program> {
        let (graph, own) = (self.graph, &self.graph[node]);
        (!own.has_effects && !(self.settings.keep)(own))
            .then(|| lift(self.settings.dialect, graph, &Region::of(graph, vec![node])))?
    }
}

fn has(program: &Program, test: impl Fn(&Instr) -> bool) -> bool {
    program.instrs().iter().any(test)
}

fn has_leaf(program: &Program) -> bool {
    has(program, |instr| leaf_kind(program, instr).is_some())
}

fn carries(program: &Program) -> bool {
    program.instrs().iter().all(|instr| may_carry(&instr.op))
}
