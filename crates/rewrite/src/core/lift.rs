use inseam_ir::{Graph, IdMap, NodeId, Region, ValueId, stable_topological_order};
use inseam_ops::{Dialect, Op, Program, Val, lower_node};

/// The meaning of a node, if it is a function of its operands alone and all of its shapes are static.
pub(crate) fn pure_meaning(dialect: &dyn Dialect, graph: &Graph, id: NodeId) -> Option<Program> {
    let node = &graph[id];
    let is_static = node.reads().chain(node.outputs.iter().copied()).all(|value| graph[value].ty.is_static());
    is_static.then(|| liftable_meaning(dialect, graph, id))?
}

/// Like [`pure_meaning`], but shapes may be dynamic where no op needs to know them.
pub(crate) fn liftable_meaning(dialect: &dyn Dialect, graph: &Graph, id: NodeId) -> Option<Program> {
    let node = Some(&graph[id]).filter(|node| !node.has_effects)?;
    let program = lower_node(dialect, graph, node).ok()?.program;
    is_liftable(&program).then_some(program)
}

fn is_liftable(program: &Program) -> bool {
    program.instrs().iter().all(|instr| {
        let is_static = || instr.operands.iter().chain(&instr.results).all(|&val| program.ty(val).is_static());
        match instr.op {
            Op::Reduce { .. } | Op::Softmax { .. } | Op::LogSoftmax { .. } | Op::ArgExtreme { .. } => true,
            Op::CumSum { .. } | Op::MatMul { .. } | Op::Concat { .. } | Op::Transpose(_) | Op::Gather { .. } => true,
            Op::Dims(_) => false,
            _ => instr.op.is_elementwise() || (!instr.op.needs_module() && is_static()),
        }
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

/// The meaning of a region, as one program with the region's inputs and outputs.
pub(crate) fn lift(dialect: &dyn Dialect, graph: &Graph, region: &Region) -> Option<Program> {
    let mut program = Program::new();
    region.inputs.iter().all(|&value| graph[value].ty.is_ranked()).then_some(())?;
    let mut vals: IdMap<ValueId, Val> =
        region.inputs.iter().map(|&value| (value, program.input(graph[value].ty.clone()))).collect();
    for node in region.nodes.iter().map(|&node| &graph[node]) {
        let lowered = lower_node(dialect, graph, node).ok()?;
        let arguments = lowered.operands.iter().map(|&position| vals.get(&node.input(position)?).copied());
        let results = program.inline(&lowered.program, &arguments.collect::<Option<Vec<_>>>()?).ok()?;
        for (&value, result) in node.outputs.iter().zip(results) {
            let (found, declared) = (program.ty(result), &graph[value].ty);
            if !found.may_equal(declared) || found.is_static() != declared.is_static() {
                return None;
            }
            vals.insert(value, result);
        }
    }
    program.outputs = region.outputs.iter().map(|value| vals[value]).collect();
    is_liftable(&program).then_some(program)
}
