//! The arithmetic that each op gets from the device that it is placed on.

use std::collections::{HashMap, HashSet};

use inseam_eval::{Arithmetic, ArithmeticMap};
use inseam_ir::{Graph, GraphId, Module, NodeId, Origin};
use inseam_ops::{Dialect, Op, is_quantized_op, lower_for_ops};
use inseam_rewrite::Settings;
use inseam_targets::{Precision, Target, Verdict};

use crate::Planner;

/// How the ops of a model are computed where the targets' runtimes place them.
#[derive(Clone, Default)]
pub struct Execution {
    pub arithmetic: ArithmeticMap,
    /// The nodes that are not computed as they declare, in the order in which they run.
    pub inexact: Vec<(GraphId, NodeId)>,
    /// The original ops that those stand for.
    pub inexact_origins: HashSet<Origin>,
    pub loads: bool,
    pub cpu_ops: usize,
}

impl Execution {
    pub fn of(module: &Module, nodes: impl IntoIterator<Item = (GraphId, NodeId, Arithmetic)>) -> Execution {
        let mut execution = Execution { loads: true, ..Execution::default() };
        for (graph, node, arithmetic) in
            nodes.into_iter().filter(|&(_, _, arithmetic)| arithmetic != Arithmetic::DECLARED)
        {
            execution.arithmetic.insert((graph, node), arithmetic);
            execution.inexact.push((graph, node));
            execution.inexact_origins.extend(module[graph][node].location.origins().iter().cloned());
        }
        execution
    }
}

impl Planner<'_> {
    /// Whether any target computes otherwise than the CPU does.
    pub fn has_inexact_devices(&self) -> bool {
        self.targets.iter().any(|target| is_inexact(target) || target.rounds_halves_away())
    }

    pub fn execution(&self, settings: &Settings<'_>, module: &Module) -> Execution {
        let loaded = self.as_loaded(settings, module);
        let placed = self.assess(settings, &loaded).ops;
        let on_devices =
            placed.iter().filter_map(|op| Some((op, op.device.filter(|&at| op.verdicts[at] != Verdict::Absorbed)?)));
        // What the runtime's own optimiser made of some nodes runs in their place.
        let (mut by_node, mut by_origin) = (HashMap::new(), HashMap::new());
        for (op, device) in on_devices {
            by_node.insert((op.graph, op.node), device);
            if !module[op.graph].has_node(op.node) {
                by_origin.extend(loaded[op.graph][op.node].location.origins().iter().map(|origin| (origin, device)));
            }
        }
        let arithmetic = |(id, node): (GraphId, NodeId)| {
            let heir = || module[id][node].location.origins().iter().find_map(|origin| by_origin.get(origin));
            let device = if loaded[id].has_node(node) { by_node.get(&(id, node)) } else { heir() };
            let target = &self.targets[*device?];
            let own = arithmetic_on(target, settings.dialect, &module[id], node);
            let has_wide_results =
                own.float16 && loaded[id].has_node(node) && target.skips_results(settings.dialect, &loaded[id], node);
            Some((id, node, Arithmetic { has_wide_results, ..own }))
        };
        let nodes = module.graphs().flat_map(|(id, graph)| graph.order().into_iter().map(move |node| (id, node)));
        Execution {
            loads: !placed.iter().any(|op| op.is_fatal),
            cpu_ops: placed.iter().filter(|op| op.device.is_none()).count(),
            ..Execution::of(module, nodes.filter_map(arithmetic))
        }
    }
}

pub(crate) fn is_inexact(target: &Target) -> bool {
    target.precision() == Precision::Fp16 || target.computes_quantized_in_floats()
}

fn arithmetic_on(target: &Target, dialect: &dyn Dialect, graph: &Graph, node: NodeId) -> Arithmetic {
    let dequantizes = target.computes_quantized_in_floats();
    let is_quantized = || is_quantized_op(dialect, graph, &graph[node]);
    let is_product = || {
        lower_for_ops(dialect, graph, &graph[node])
            .is_some_and(|lowered| lowered.program.instrs().iter().any(|instr| matches!(instr.op, Op::MatMul { .. })))
    };
    Arithmetic {
        float16: target.precision() == Precision::Fp16 && (dequantizes || !is_quantized()),
        has_wide_results: false,
        dequantizes_weights: dequantizes,
        dequantizes_activations: dequantizes,
        rounds_halves_away: target.rounds_halves_away() && is_quantized() && is_product(),
    }
}
