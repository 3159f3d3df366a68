use std::collections::HashMap;

use inseam_ir::{Graph, NodeId, Region, ValueId, stable_topological_order};
use inseam_ops::{Dialect, Program, Val, lower_node};

/// The meaning of a node, if it is a function of its operands alone and all of its shapes are static.
pub(crate) fn pure_meaning(dialect: &dyn Dialect, graph: &Graph, id: NodeId) -> Option<Program> {
    let node = &graph[id];
    if node.has_effects || !node.reads().chain(node.outputs.iter().copied()).all(|value| graph[value].ty.is_static()) {
        return None;
    }
    let program = lower_node(dialect, graph, node).ok()?.program;
    program.instrs().iter().all(|instr| !instr.op.needs_module()).then_some(program)
}

pub(crate) fn is_pure_movement(dialect: &dyn Dialect, graph: &Graph, id: NodeId) -> bool {
    pure_meaning(dialect, graph, id).is_some_and(|program| {
        let moves = |instr: &inseam_ops::Instr| {
            instr.op.is_movement()
                || matches!(instr.op, inseam_ops::Op::Gather { .. }) && program.tensor(instr.operands[1]).is_some()
        };
        !program.inputs().is_empty() && program.instrs().iter().all(moves)
    })
}

/// The nodes, each after those of them whose results it reads, and otherwise in order of creation.
pub(crate) fn in_dependency_order(graph: &Graph, nodes: &[NodeId]) -> Vec<NodeId> {
    let mut nodes = nodes.to_vec();
    nodes.sort_unstable();
    nodes.dedup();
    let mut successors = vec![Vec::new(); nodes.len()];
    for (position, &node) in nodes.iter().enumerate() {
        let producers = graph[node].reads().filter_map(|value| nodes.binary_search(&graph.producer(value)?).ok());
        producers.for_each(|producer| successors[producer].push(position));
    }
    stable_topological_order(&successors).into_iter().map(|position| nodes[position]).collect()
}

/// The meaning of a region with static shapes, as one program with the region's inputs and outputs.
pub(crate) fn lift(dialect: &dyn Dialect, graph: &Graph, region: &Region) -> Option<Program> {
    let mut program = Program::new();
    let mut vals: HashMap<ValueId, Val> =
        region.inputs.iter().map(|&value| (value, program.input(graph[value].ty.clone()))).collect();
    for node in region.nodes.iter().map(|&node| &graph[node]) {
        let lowered = lower_node(dialect, graph, node).ok()?;
        let arguments = lowered.operands.iter().map(|&position| vals.get(&node.input(position)?).copied());
        let results = program.inline(&lowered.program, &arguments.collect::<Option<Vec<_>>>()?).ok()?;
        for (&value, result) in node.outputs.iter().zip(results) {
            if *program.ty(result) != graph[value].ty {
                return None;
            }
            vals.insert(value, result);
        }
    }
    program.outputs = region.outputs.iter().map(|value| vals[value]).collect();
    program.vals().all(|val| program.ty(val).is_static()).then_some(program)
}
