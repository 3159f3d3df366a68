//! Writes a model in float16, where the user asked for that.

use std::collections::BTreeSet;

use inseam_eval::{Arithmetic, FLOAT16_MAX, peak};
use inseam_ir::{DType, Graph, Location, Module, NodeId, Origin, ValueId};
use inseam_ops::{Dialect, Op, Unary, lower_for_ops};
use inseam_plan::{Execution, Planner};
use inseam_rewrite::{Settings, decisive_nodes};
use inseam_verify::{Place, WRONG};

use super::device::{COMMON_SCALE, DeviceCheck, Executor};
use super::measurement::Aim;
use super::{Job, Outcome};
use crate::changes::Float16;
use crate::{Error, Model, Precision, Result};

/// Ops are repaired, or stay float32, until the outputs are this close.
const GOAL: f64 = 0.01;

impl Job<'_> {
    /// As if every op that may be float16 were.
    pub(super) fn in_float16(&self, settings: &Settings<'_>, module: &Module) -> Execution {
        let decisive = decisive_nodes(settings.dialect, module);
        let mut nodes = Vec::new();
        for (id, graph) in module.graphs() {
            let counting = counting_nodes(settings.dialect, graph);
            let mut candidates = self.original.format.float16_candidates(graph);
            candidates.retain(|&node| {
                !decisive.contains(&(id, node)) && !counting.contains(&node) && !(settings.keep)(&graph[node])
            });
            nodes.extend(candidates.into_iter().map(|node| (id, node, Arithmetic::FLOAT16)));
        }
        Execution::of(module, nodes)
    }

    /// `None` unless the model is to compute in float16.
    pub(super) fn float16_check<'c>(&'c self, execute: Executor<'c>) -> Result<Option<DeviceCheck<'c>>> {
        if self.precision != Precision::Float16 || !self.original.format.computes_in_float16() {
            return Ok(None);
        }
        let reference = self.reference.as_ref().ok_or_else(|| {
            let cause = self.warnings.last().map_or("verification is switched off", String::as_str);
            Error::unsupported(format!("finding what float16 would spoil takes a run of the model, and {cause}"))
        })?;
        let mut check = DeviceCheck::new(reference, self.resolved.dialect, &self.start, Execution::default(), execute);
        check.limit = GOAL;
        Ok(Some(check))
    }

    /// Narrows a model that has passed, and measures what that costs.
    pub(super) fn narrow(
        &self,
        outcome: &mut Outcome,
        check: Option<&DeviceCheck<'_>>,
        planner: Option<&Planner<'_>>,
    ) -> Result<()> {
        let mut module = outcome.model.module.clone();
        let mut summary = Float16::default();
        match check {
            Some(check) => {
                let (narrow, wide, note) = self.with_settings(|settings| check.float16_ops(&settings, &module));
                summary.ops = narrow.len();
                summary.float32_ops = Vec::from_iter(wide.iter().map(Location::to_string));
                outcome.changes.notes.extend(note);
                self.original.format.compute_in_float16(&mut module, &narrow);
            }
            None => summary.weights = self.narrow_weights(&mut module, planner)?,
        }
        let model = outcome.model.with_module(module);
        if let Some(planner) = planner {
            let loads =
                |model: &Model| self.with_settings(|settings| planner.execution(&settings, &model.module).loads);
            if loads(&outcome.model) && !loads(&model) {
                return Err(Error::unsupported("in float16 the model would not load on the target"));
            }
        }
        if let Some(reference) = &self.reference {
            let (dialect, covered) = (self.resolved.dialect, reference.covered(&model.module, self.resolved.dialect));
            let error = reference.error_of(&model.with_module(covered).reread()?.module, dialect);
            if !error.is_finite() {
                return Err(Error::unsupported("in float16 the outputs would not be finite, so nothing was written"));
            }
            if error > WRONG {
                let how = crate::hazard::outcome(error);
                outcome
                    .changes
                    .warnings
                    .push(format!("the model amplifies rounding: in float16 the outputs are {how}"));
            }
            summary.error = Some(error);
        }
        (outcome.model, outcome.changes.float16) = (model, Some(summary));
        Ok(())
    }

    /// An op keeps its float32 weights if a device would otherwise refuse it.
    fn narrow_weights(&self, module: &mut Module, planner: Option<&Planner<'_>>) -> Result<usize> {
        self.with_settings(|settings| {
            let on_cpu = |module: &Module| -> BTreeSet<Origin> {
                let loaded = planner.map(|planner| (planner, planner.as_loaded(&settings, module)));
                let origins = loaded.iter().flat_map(|(planner, loaded)| {
                    let ops = planner.assess(&settings, loaded).ops.into_iter().filter(|op| op.device.is_none());
                    ops.flat_map(move |op| loaded[op.graph][op.node].location.origins().to_vec())
                });
                origins.collect()
            };
            let narrow = |module: &mut Module, spared: &BTreeSet<Origin>| {
                let may_read = |node: &inseam_ir::Node| {
                    !(settings.keep)(node)
                        && !node.has_effects
                        && !node.location.origins().iter().any(|origin| spared.contains(origin))
                };
                inseam_edit::store_as_float16(module, settings.dialect, &may_read).map_err(Error::unsupported)
            };
            let mut trial = module.clone();
            narrow(&mut trial, &BTreeSet::new())?;
            let spared = &on_cpu(&trial) - &on_cpu(module);
            narrow(module, &spared)
        })
    }
}

impl DeviceCheck<'_> {
    /// The ops that can be float16, those that would spoil the outputs, and a note on inputs that are not served.
    fn float16_ops(
        &self,
        settings: &Settings<'_>,
        module: &Module,
    ) -> (BTreeSet<Place>, Vec<Location>, Option<String>) {
        let (mut measurement, mut wide) = (self.measure(settings, module), Vec::new());
        let mut rungs = Vec::from_iter(0..self.rungs.len());
        rungs.retain(|&rung| self.rungs[rung].is_expected || self.rungs[rung].scale <= COMMON_SCALE);
        for rung in rungs {
            if !measurement.is_wrong(rung) {
                continue;
            }
            let culprits = measurement.culprits(
                &self.simulation_of(&measurement),
                rung,
                &measurement.execution.inexact,
                Aim::Cure,
            );
            // Inputs that the model may never get are not worth weights of twice the size.
            let has_weights = |&(id, node): &Place| reads_matrix(&module[id], node);
            if self.rungs[rung].is_expected || !culprits.iter().any(has_weights) {
                wide.extend(culprits.iter().map(|&place| measurement.node(place).location.clone()));
                measurement = self.with_exact(measurement, &culprits);
            }
        }
        let narrow = measurement.execution.inexact.iter().copied().filter(|&(id, node)| module[id].has_node(node));
        (narrow.collect(), wide, self.diagnose(&measurement, true).1)
    }
}

/// The nodes that compute with counts or positions as floats. Float16 holds those only up to 2048, and a longer input
/// than any that was tried may pass that.
fn counting_nodes(dialect: &dyn Dialect, graph: &Graph) -> BTreeSet<NodeId> {
    let (mut counts, mut nodes) = (BTreeSet::<ValueId>::new(), BTreeSet::new());
    for id in graph.order() {
        let node = &graph[id];
        let has = |test: fn(&Op) -> bool| {
            let lowered = lower_for_ops(dialect, graph, node);
            lowered.is_some_and(|lowered| lowered.program.instrs().iter().any(|instr| test(&instr.op)))
        };
        let variables = || node.reads().filter(|&value| !graph.is_constant(value));
        let is_wide_integer = |value: ValueId| matches!(graph[value].ty.dtype(), DType::I32 | DType::I64);
        let floats = Vec::from_iter(variables().filter(|&value| graph[value].ty.dtype().is_float()));
        let is_mask =
            || node.reads().filter_map(|value| graph[value].tensor()).any(|factor| peak(&factor) > FLOAT16_MAX);
        let is_counting = match floats.is_empty() {
            true => variables().any(is_wide_integer) && has(|op| matches!(op, Op::Cast)),
            false => floats.iter().all(|value| counts.contains(value)) && !reads_matrix(graph, id) && !is_mask(),
        };
        if is_counting {
            nodes.insert(id);
            if !has(|op| matches!(op, Op::Unary(Unary::Sin | Unary::Cos))) {
                counts.extend(&node.outputs);
            }
        }
    }
    nodes
}

pub(super) fn reads_matrix(graph: &Graph, node: NodeId) -> bool {
    let long_axes =
        |value: ValueId| graph[value].ty.shape().map_or(0, |shape| shape.iter().filter(|&&n| n > 1).count());
    graph[node].reads().any(|value| graph.is_constant(value) && long_axes(value) > 1)
}
