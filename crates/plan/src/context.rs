//! Faults that show only once the partitions are known, since a device sees nothing of the ops outside one.

use std::collections::{BTreeMap, BTreeSet};

use inseam_ir::{Graph, GraphId, Module, NodeId};
use inseam_rewrite::{Rewriter, Settings, barriers};
use inseam_targets::{Target, Verdict};

use crate::Planner;
use crate::cost_graph::CostGraph;
use crate::simulate::Assignment;

pub(crate) struct Fault {
    pub node: NodeId,
    pub target: usize,
    pub verdict: Verdict,
}

impl Planner<'_> {
    pub(crate) fn faults_of_context(
        &self,
        settings: &Settings<'_>,
        graph: &Graph,
        (cost_graph, assignments): (&CostGraph, &[Assignment]),
    ) -> Vec<Fault> {
        let (mut partitions, mut faults) = (BTreeMap::<_, Vec<NodeId>>::new(), Vec::new());
        for (&node, assignment) in cost_graph.nodes.iter().zip(assignments) {
            assignment.iter().for_each(|&partition| partitions.entry(partition).or_default().push(node));
        }
        for ((target, _), nodes) in partitions {
            if self.targets[target].has_faults_of_context() {
                let found = self.targets[target].faults_within(settings.dialect, graph, &nodes);
                faults.extend(found.into_iter().map(|(node, verdict)| Fault { node, target, verdict }));
            }
        }
        faults
    }

    /// The last cure for any fault. Those of context mostly go away with the boundaries that other rewrites remove.
    pub(crate) fn keep_apart(&self, rewriter: &mut Rewriter<'_>, module: &mut Module, id: GraphId) {
        let with_such_faults = |(_, target): &(usize, &Target)| target.has_faults_of_context();
        for (index, target) in self.targets.iter().enumerate().filter(with_such_faults) {
            let faulty = |graph: &Graph| {
                let cost_graph = self.plain_cost_graph(&rewriter.settings, graph, module, id);
                let assignments = self.assign(&cost_graph.variant(&[]));
                let faults = self.faults_of_context(&rewriter.settings, graph, (&cost_graph, &assignments));
                let mut nodes = BTreeSet::from_iter(faults.iter().filter(|it| it.target == index).map(|it| it.node));
                for ((&node, op), assignment) in cost_graph.nodes.iter().zip(&cost_graph.ops).zip(assignments) {
                    let is_there = assignment.is_some_and(|(device, _)| device == index);
                    nodes.extend((is_there && !op.verdicts[index].is_good()).then_some(node));
                }
                Vec::from_iter(nodes)
            };
            for patch in barriers(rewriter, target, &module[id], &faulty) {
                rewriter.commit(module, id, &patch);
            }
        }
    }
}
