use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use inseam_ir::{Graph, GraphId, IdMap, Module, NodeId, Patch, ValueId};
use inseam_rewrite::{Rewriter, Settings, alternatives, expected_runs, trace};
use inseam_targets::{RefusalKind, Target, Verdict};

use crate::cost_graph::{Alternative, CostGraph};
use crate::simulate::Score;
use crate::variant::Flow;
use crate::{Device, Planner, problem, waste};

/// To learn of a greater growth, the wider weights would have to be made, which takes that much memory and more.
const MAX_TRIED_GROWTH_BYTES: usize = 32 << 20;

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
    /// For each graph, what it takes beside its ops.
    pub overheads: Vec<Overhead>,
}

/// Times are those of one run of the graph.
#[derive(Clone, Debug)]
pub struct Overhead {
    /// How often the graph runs in one call.
    pub runs: f64,
    /// That of starting its partitions.
    pub launches: f64,
    /// For each tensor that changes device.
    pub transfers: BTreeMap<ValueId, f64>,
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
            let cost_graph = self.plain_cost_graph(settings, contents, module, graph);
            let variant = cost_graph.variant(&[]);
            let assignments = self.assign(&variant);
            assessment.microseconds += self.score(&variant, &assignments).microseconds * runs.of(graph);
            let transfer = |flow: &Flow<'_>| Some((flow.tensor.value, flow.transfer(&variant, &assignments)?));
            assessment.overheads.push(Overhead {
                runs: runs.of(graph),
                launches: self.launches(&assignments),
                transfers: variant.flows.iter().filter_map(transfer).collect(),
            });
            assessment.copies += variant.flows.iter().filter(|flow| flow.is_copied(&variant, &assignments)).count();
            for &(target, _) in assignments.iter().flatten().collect::<BTreeSet<_>>() {
                assessment.partitions[target] += 1;
            }
            let (first, unfed) = (assessment.ops.len(), self.unfed_ops(&variant, &assignments));
            let faults = self.faults_of_context(settings, contents, (&cost_graph, &assignments));
            let mut faults = IdMap::from_iter(faults.into_iter().map(|fault| (fault.node, fault)));
            assessment.ops.extend(cost_graph.nodes.iter().zip(&cost_graph.ops).zip(assignments).map(
                |((&node, op), assignment)| {
                    let device = assignment.map(|(target, _)| target);
                    let mut verdicts = op.verdicts.clone();
                    if let Some(fault) = faults.remove(&node).filter(|fault| verdicts[fault.target].is_good()) {
                        verdicts[fault.target] = fault.verdict;
                    }
                    let is_fatal =
                        op.is_unloadable || device.is_some_and(|target| matches!(verdicts[target], Verdict::Fatal(_)));
                    PlacedOp {
                        graph,
                        node,
                        device,
                        verdicts: verdicts.into_vec(),
                        is_fatal,
                        microseconds: op.cost_on(device),
                    }
                },
            ));
            for position in unfed {
                let placed = &mut assessment.ops[first + position];
                let cause =
                    RefusalKind::Other.because("its partition reads only constants, on which the compiler fails");
                placed.device.iter().for_each(|&target| placed.verdicts[target] = Verdict::Fatal(cause.clone()));
                placed.is_fatal = true;
            }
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
        let mut cost_graph = self.unguarded_cost_graph(rewriter, module, id);
        waste::drop_wasteful(&mut cost_graph, &module[id], rewriter.settings.max_growth);
        let outgrows = self.outgrows(&rewriter.settings, module);
        cost_graph.alternatives.retain(|Alternative { patch, mends, .. }| {
            let fits = self.ceiling.is_none() || *mends || !outgrows(&patched(module, id, patch));
            if !fits {
                trace::outcome(&module[id], patch, "it would raise the peak memory; --max-memory gives it room");
            }
            fits
        });
        cost_graph
    }

    fn unguarded_cost_graph(&self, rewriter: &Rewriter<'_>, module: &Module, id: GraphId) -> CostGraph {
        let targets = &*self.targets_in(module, id);
        let patches = targets.iter().flat_map(|target| alternatives(rewriter, module, id, target)).collect();
        CostGraph::new(&Planner { targets, ..*self }, &rewriter.settings, &module[id], is_body(module, id), patches)
    }

    /// `graph` stands for the module's graph `id`.
    pub(crate) fn plain_cost_graph(
        &self,
        settings: &Settings<'_>,
        graph: &Graph,
        module: &Module,
        id: GraphId,
    ) -> CostGraph {
        let planner = Planner { targets: &self.targets_in(module, id), ..*self };
        CostGraph::new(&planner, settings, graph, is_body(module, id), Vec::new())
    }

    fn targets_in(&self, module: &Module, id: GraphId) -> Cow<'_, [Target]> {
        let targets = Vec::from_iter(self.targets.iter().map(|target| target.in_graph(module, id)));
        match targets.iter().all(|target| matches!(target, Cow::Borrowed(_))) {
            true => self.targets.into(),
            false => targets.into_iter().map(Cow::into_owned).collect(),
        }
    }

    /// The limits on growth that would let in each alternative that the present one keeps out, in rising order.
    /// Those that widen many weights are left out.
    pub fn growths_held_back(&self, rewriter: &Rewriter<'_>, module: &Module) -> Vec<f64> {
        let mut lenient = rewriter.clone();
        let affordable = 1.0 + MAX_TRIED_GROWTH_BYTES as f64 / module.constant_bytes().max(1) as f64;
        lenient.settings.max_growth = affordable.max(rewriter.settings.max_growth);
        let needs = |id| waste::growths(&self.unguarded_cost_graph(&lenient, module, id), &module[id]);
        let mut growths = Vec::from_iter(module.graph_ids().flat_map(needs).map(|growth| growth.factor));
        growths.retain(|&factor| factor > rewriter.settings.max_growth);
        growths.sort_by(f64::total_cmp);
        growths
    }

    /// The score of one graph once the runtime has loaded it.
    pub(crate) fn score_graph(&self, settings: &Settings<'_>, module: &Module, id: GraphId) -> Score {
        self.score_as_it_stands(settings, &self.graph_as_loaded(settings, module, id), module, id)
    }

    pub(crate) fn score_as_it_stands(
        &self,
        settings: &Settings<'_>,
        graph: &Graph,
        module: &Module,
        id: GraphId,
    ) -> Score {
        let cost_graph = self.plain_cost_graph(settings, graph, module, id);
        let variant = cost_graph.variant(&[]);
        self.score(&variant, &self.assign(&variant))
    }
}

pub(crate) fn patched(module: &Module, id: GraphId, patch: &Patch) -> Module {
    let mut trial = module.clone();
    drop(trial[id].apply(patch));
    trial
}

fn is_body(module: &Module, id: GraphId) -> bool {
    id != GraphId::MAIN && module.signatures.iter().all(|signature| signature.graph != id)
}
