use std::collections::HashSet;

use inseam_ir::{Graph, ValueId};
use inseam_ops::{Dialect, Instr, Op, lower_node};

/// The values on which a discrete choice depends, such as the position of a maximum.
///
/// A difference of one quantization step in them can change an output by any amount, and on too few inputs for
/// verification to be sure of seeing it.
pub(super) fn values(dialect: &dyn Dialect, graph: &Graph) -> HashSet<ValueId> {
    let chooses = |instr: &Instr| match instr.op {
        Op::Binary(op) => op.is_comparison(),
        Op::ArgExtreme { .. } | Op::TopK { .. } | Op::Routine(_) => true,
        _ => false,
    };
    let mut decisive = HashSet::new();
    for node in graph.order().into_iter().rev().map(|node| &graph[node]) {
        if node.outputs.iter().any(|value| decisive.contains(value))
            || lower_node(dialect, graph, node).is_ok_and(|lowered| lowered.program.instrs().iter().any(chooses))
        {
            decisive.extend(node.reads());
        }
    }
    decisive
}
