use std::collections::BTreeSet;

use inseam_ir::{Graph, GraphId, Module, NodeId};
use inseam_rewrite::{Rewriter, Settings, alternatives, expected_runs};
use inseam_targets::Verdict;

use crate::cost_graph::CostGraph;
use crate::simulate::Score;
use crate::{Device, Planner, problem, waste};

/// Where each op of a model runs as it stands.
#[derive(Clone, Debug, Default)]
pub struct Assessment {
    pub ops: Vec<PlacedOp>,
    /// For each target.
    pub partitions: Vec<usize>,
    /// How many tensors are used by ops on both sides of a boundary between devices.
    pub copies: usize,
    /// The estimated time of one call of each entry graph.
    pub microseconds: f64,
}

#[derive(Clone, Debug)]
pub struct PlacedOp {
    pub graph: GraphId,
    pub node: NodeId,
    pub device: Device,
    /// From each target.
    pub verdicts: Vec<Verdict>,
    /// The op keeps the model from loading.
    pub is_fatal: bool,
    pub microseconds: f64,
}

impl Planner<'_> {
    /// Places the ops of `module` itself. Those that a runtime places are in [`Planner::as_loaded`].
    pub fn assess(&self, settings: &Settings<'_>, module: &Module) -> Assessment {
        let mut assessment = Assessment { partitions: vec![0; self.targets.len()], ..Assessment::default() };
        let runs = expected_runs(settings.dialect, module);
        for (graph, contents) in module.graphs() {
            let cost_graph = CostGraph::new(self, settings, contents, is_body(module, graph), Vec::new());
            let variant = cost_graph.variant(&[]);
            let assignments = self.assign(&variant);
            assessment.microseconds += self.score(&variant, &assignments).microseconds * runs.of(graph);
            assessment.copies += variant.flows.iter().filter(|flow| flow.is_copied(&variant, &assignments)).count();
            for &(target, _) in assignments.iter().flatten().collect::<BTreeSet<_>>() {
                assessment.partitions[target] += 1;
            }
            assessment.ops.extend(cost_graph.nodes.iter().zip(&cost_graph.ops).zip(assignments).map(
                |((&node, op), assignment)| {
                    let device = assignment.map(|(target, _)| target);
                    let is_fatal = op.is_unloadable
                        || device.is_some_and(|target| matches!(op.verdicts[target], Verdict::Fatal(_)));
                    PlacedOp {
                        graph,
                        node,
                        device,
                        verdicts: op.verdicts.clone(),
                        is_fatal,
                        microseconds: op.cost_on(device),
                    }
                },
            ));
        }
        assessment
    }

    /// A time that no placement of the model beats, with or without the alternatives that are on offer for it.
    pub fn lower_bound(&self, rewriter: &Rewriter<'_>, module: &Module) -> f64 {
        let runs = expected_runs(rewriter.settings.dialect, module);
        module
            .graph_ids()
            .map(|id| problem::lower_bound(self, &self.cost_graph(rewriter, module, id)) * runs.of(id))
            .sum()
    }

    /// A graph with the alternatives for every target.
    pub(crate) fn cost_graph(&self, rewriter: &Rewriter<'_>, module: &Module, id: GraphId) -> CostGraph {
        let patches = self.targets.iter().flat_map(|target| alternatives(rewriter, module, id, target)).collect();
        let mut cost_graph = CostGraph::new(self, &rewriter.settings, &module[id], is_body(module, id), patches);
        waste::drop_wasteful(&mut cost_graph, &module[id]);
        cost_graph
    }

    /// The score of one graph once the runtime has loaded it.
    pub(crate) fn score_graph(&self, settings: &Settings<'_>, module: &Module, id: GraphId) -> Score {
        self.score_as_it_stands(settings, &self.graph_as_loaded(settings, module, id), is_body(module, id))
    }

    pub(crate) fn score_as_it_stands(&self, settings: &Settings<'_>, graph: &Graph, is_body: bool) -> Score {
        let cost_graph = CostGraph::new(self, settings, graph, is_body, Vec::new());
        let variant = cost_graph.variant(&[]);
        self.score(&variant, &self.assign(&variant))
    }
}

pub(crate) fn is_body(module: &Module, id: GraphId) -> bool {
    id != GraphId::MAIN && module.signatures.iter().all(|signature| signature.graph != id)
}
