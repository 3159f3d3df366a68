//! What the interpreter cannot show of a rewrite: that a runtime would take another kernel, which rounds differently.

use std::collections::{HashMap, HashSet};

use inseam_ir::{DType, Dim, Exactness, Graph, Name, Node, NodeId, Region, TensorType};
use inseam_ops::{Binary, Dialect, Instr, Op, Pooling, Program, Reduction, Sampling, Unary, Work, lower_node};

/// A kernel is free in how it adds up its products, and in how it rounds between the steps of its meaning. So the
/// results are the same bits only if each op with such freedom is still there.
pub(crate) fn exactness(dialect: &dyn Dialect, graph: &Graph, region: &Region, body: &Graph) -> Exactness {
    let has_steps = |program: &Program| Work::of_program(program).macs > 0.0 || roundings(program).count() > 1;
    let nodes = region.nodes.iter().map(|&node| &graph[node]);
    let mut missing: HashMap<&Name, usize> = HashMap::new();
    nodes
        .filter(|node| meaning_is(dialect, graph, node, has_steps))
        .for_each(|old| *missing.entry(&old.op).or_default() += 1);
    for (_, new) in body.nodes() {
        missing.entry(&new.op).and_modify(|count| *count = count.saturating_sub(1));
    }
    let keeps_ops = missing.values().all(|&count| count == 0);
    if keeps_ops { Exactness::Exact } else { Exactness::Rounding }
}

/// The region's ops whose floats depend on their kernel, and for which the body may get another one.
pub(crate) fn replaced(dialect: &dyn Dialect, graph: &Graph, region: &Region, body: &Graph) -> Vec<NodeId> {
    // A large body repeats few forms.
    let mut forms: HashMap<&Name, HashSet<_>> = HashMap::new();
    for (_, new) in body.nodes() {
        forms.entry(&new.op).or_default().insert(form(body, new));
    }
    let is_kept = |old: &Node| {
        let own = form(graph, old);
        let keeps_shapes = |new: &Vec<_>| own.iter().zip(new).all(|(a, b)| a == b);
        // One exponent for all elements may be multiplied out.
        let is_power = |program: &Program| program.instrs().iter().any(|instr| instr.op == Op::Binary(Binary::Pow));
        let ignores_shapes = || dialect.rounds_alike_in_any_shape() && !meaning_is(dialect, graph, old, is_power);
        forms.get(&old.op).is_some_and(|new| ignores_shapes() || new.iter().any(keeps_shapes))
    };
    let is_replaced = |&node: &NodeId| !is_kept(&graph[node]) && depends_on_kernel(dialect, graph, &graph[node]);
    region.nodes.iter().copied().filter(is_replaced).collect()
}

/// The types of what a node reads, without the names of dynamic lengths.
fn form(graph: &Graph, node: &Node) -> Vec<(DType, Vec<Option<i64>>)> {
    let types = node.reads().map(|value| &graph[value].ty);
    types.map(|ty| (ty.dtype(), ty.dims().iter().map(Dim::fixed).collect())).collect()
}

/// Whether the op rounds floats in any way but one step of arithmetic, which all kernels round alike.
pub(crate) fn depends_on_kernel(dialect: &dyn Dialect, graph: &Graph, node: &Node) -> bool {
    use Binary::{Add, Div, Mul, Sub};
    meaning_is(dialect, graph, node, |program| {
        let ops = Vec::from_iter(roundings(program).map(|instr| &instr.op));
        !matches!(ops[..], [] | [Op::Binary(Add | Sub | Mul | Div) | Op::Unary(Unary::Square | Unary::Sqrt)])
    }) && !sums_integers(dialect, graph, node)
}

/// Whether it is a product of bytes that are computed and carry no scale, as in a dynamically quantized layer.
pub fn multiplies_bytes(dialect: &dyn Dialect, graph: &Graph, node: &Node) -> bool {
    let is_plain_byte = |ty: &TensorType| matches!(ty.dtype(), DType::I8 | DType::U8) && !ty.element.is_quantized();
    let is_product = |instr: &Instr| matches!(instr.op, Op::MatMul { .. } | Op::Conv { .. });
    node.reads().any(|value| !graph.is_constant(value) && is_plain_byte(&graph[value].ty))
        && meaning_is(dialect, graph, node, |program| program.instrs().iter().any(is_product))
}

/// Such sums are exact in any kernel, even if the op's meaning takes them in floats.
fn sums_integers(dialect: &dyn Dialect, graph: &Graph, node: &Node) -> bool {
    let mut types = node.reads().chain(node.outputs.iter().copied()).map(|value| &graph[value].ty);
    types.all(|ty| ty.dtype().is_integer()) && multiplies_bytes(dialect, graph, node)
}

pub fn rounds_floats(program: &Program) -> bool {
    roundings(program).next().is_some()
}

fn meaning_is(dialect: &dyn Dialect, graph: &Graph, node: &Node, test: impl Fn(&Program) -> bool) -> bool {
    lower_node(dialect, graph, node).is_ok_and(|lowered| test(&lowered.program))
}

fn roundings(program: &Program) -> impl Iterator<Item = &Instr> {
    program.instrs().iter().filter(|instr| {
        let only_picks = matches!(
            instr.op,
            Op::Select
                | Op::Cast
                | Op::Convert
                | Op::Bitcast(_)
                | Op::Gather { .. }
                | Op::GatherNd
                | Op::ScatterNd { combine: None }
                | Op::UpdateSlice
                | Op::TopK { .. }
                | Op::Pool { kind: Pooling::Max, .. }
                | Op::Resize { sampling: Sampling::Floor | Sampling::Nearest, .. }
                | Op::Binary(Binary::Max | Binary::Min)
                | Op::Reduce { kind: Reduction::Max | Reduction::Min, .. }
                | Op::Unary(Unary::Abs | Unary::Neg | Unary::Sign | Unary::Clamp { .. })
                | Op::Unary(Unary::Floor | Unary::Ceil | Unary::Round)
        );
        let gives_floats = instr.results.iter().any(|&result| program.ty(result).dtype().is_float());
        gives_floats && !only_picks && !instr.op.is_movement() && !instr.op.needs_module()
    })
}
