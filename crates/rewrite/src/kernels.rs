//! What the interpreter cannot show of a rewrite: that a runtime would take another kernel, which rounds differently.

use inseam_ir::{Exactness, Graph, Node, NodeId, Region};
use inseam_ops::{Binary, Dialect, Instr, Op, Pooling, Program, Reduction, Sampling, Unary, Work, lower_node};

/// A kernel is free in how it adds up its products, and in how it rounds between the steps of its meaning. So the
/// results are the same bits only if each op with such freedom is still there.
pub(crate) fn exactness(dialect: &dyn Dialect, graph: &Graph, region: &Region, body: &Graph) -> Exactness {
    let has_steps = |program: &Program| Work::of_program(program).macs > 0.0 || roundings(program).count() > 1;
    let nodes = region.nodes.iter().map(|&node| &graph[node]);
    let free = Vec::from_iter(nodes.filter(|node| meaning_is(dialect, graph, node, has_steps)));
    let keeps_ops = free.iter().all(|old| {
        free.iter().filter(|other| other.op == old.op).count()
            <= body.nodes().filter(|(_, new)| new.op == old.op).count()
    });
    if keeps_ops { Exactness::Exact } else { Exactness::Rounding }
}

/// The region's ops whose floats depend on their kernel, and for which the body may get another one.
pub(crate) fn replaced(dialect: &dyn Dialect, graph: &Graph, region: &Region, body: &Graph) -> Vec<NodeId> {
    let is_kept = |old: &Node| {
        let keeps_shapes = |new: &Node| old.reads().zip(new.reads()).all(|(a, b)| graph[a].ty.may_equal(&body[b].ty));
        body.nodes().any(|(_, new)| new.op == old.op && (dialect.rounds_alike_in_any_shape() || keeps_shapes(new)))
    };
    let is_replaced = |&node: &NodeId| !is_kept(&graph[node]) && depends_on_kernel(dialect, graph, &graph[node]);
    region.nodes.iter().copied().filter(is_replaced).collect()
}

/// Whether the op rounds floats in any way but one step of arithmetic, which all kernels round alike.
pub(crate) fn depends_on_kernel(dialect: &dyn Dialect, graph: &Graph, node: &Node) -> bool {
    use Binary::{Add, Div, Mul, Sub};
    meaning_is(dialect, graph, node, |program| {
        let ops = Vec::from_iter(roundings(program).map(|instr| &instr.op));
        !matches!(ops[..], [] | [Op::Binary(Add | Sub | Mul | Div) | Op::Unary(Unary::Square | Unary::Sqrt)])
    })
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
