//! Which values are quantized. One format says so in its types, and another with ops that quantize and dequantize.

use inseam_ir::{DType, Graph, Module, Node, NodeId, TensorType, ValueId};

use crate::{Dialect, Op, Program, lower_for_ops};

/// The most products of two differences of bytes whose sum float32 holds exactly.
pub const EXACT_DEPTH: i64 = 256;

/// Whether a value stands for real numbers on a grid of steps: it holds the steps, or floats on their way to or from them.
pub fn is_quantized(dialect: &dyn Dialect, graph: &Graph, value: ValueId) -> bool {
    is_quantized_for(dialect, graph, value, graph.users(value))
}

/// Whether all the real numbers that a node computes on are quantized, so that a device can run it in integers.
pub fn is_quantized_op(dialect: &dyn Dialect, graph: &Graph, node: &Node) -> bool {
    let is_variable_float = |&value: &ValueId| graph[value].ty.dtype().is_float() && !graph.is_constant(value);
    // That another op quantizes an operand does not put it on a grid for this one.
    let itself = node.outputs.first().and_then(|&result| graph.producer(result));
    node.reads().filter(is_variable_float).all(|value| is_quantized_for(dialect, graph, value, itself.into_iter()))
        && node.outputs.iter().copied().filter(is_variable_float).all(|value| is_quantized(dialect, graph, value))
}

fn is_quantized_for(
    dialect: &dyn Dialect,
    graph: &Graph,
    value: ValueId,
    mut readers: impl Iterator<Item = NodeId>,
) -> bool {
    let ty = &graph[value].ty;
    let is = |node: NodeId, test: fn(&Program) -> bool| {
        lower_for_ops(dialect, graph, &graph[node]).is_some_and(|lowered| test(&lowered.program))
    };
    let has_steps = |value: &ValueId| holds_steps(&graph[*value].ty);
    let reads_steps = |node: NodeId| {
        let is_bias = |&steps: &ValueId| graph[steps].ty.dtype() == DType::I32 && graph.is_constant(steps);
        let steps = graph[node].input(0);
        (steps.iter().any(has_steps) && is(node, dequantizes)) || (steps.iter().any(is_bias) && is(node, scales_sums))
    };
    let gives_steps = |node: NodeId| graph[node].outputs.iter().any(has_steps) && is(node, quantizes);
    match () {
        _ if ty.element.is_quantized() => true,
        _ if ty.dtype().is_float() => graph.producer(value).is_some_and(reads_steps) || readers.any(gives_steps),
        _ if holds_steps(ty) => {
            let is_moved_steps = |node: NodeId| {
                is(node, |program| program.instrs().iter().all(|instr| instr.op.is_movement()))
                    && graph[node].input(0).and_then(|source| graph.producer(source)).is_some_and(gives_steps)
            };
            graph.producer(value).is_some_and(|node| gives_steps(node) || is_moved_steps(node))
                || readers.any(|node| is(node, dequantizes))
        }
        _ => false,
    }
}

/// Whether a node rounds floats that it is given at run time to steps.
pub fn quantizes_floats(dialect: &dyn Dialect, graph: &Graph, node: &Node) -> bool {
    node.reads().any(|value| graph[value].ty.dtype().is_float() && !graph.is_constant(value))
        && node.outputs.iter().any(|&value| holds_steps(&graph[value].ty) && is_quantized(dialect, graph, value))
}

/// Whether any node of the module [does](quantizes_floats).
pub fn has_steps(dialect: &dyn Dialect, module: &Module) -> bool {
    module.graphs().any(|(_, graph)| graph.nodes().any(|(_, node)| quantizes_floats(dialect, graph, node)))
}

fn holds_steps(ty: &TensorType) -> bool {
    ty.element.is_quantized() || (ty.dtype().is_integer() && ty.dtype().bits() <= 16)
}

fn converts(program: &Program, is_from: fn(&TensorType) -> bool, is_to: fn(&TensorType) -> bool) -> bool {
    let mut conversions = program.instrs().iter().filter(|instr| instr.op == Op::Convert);
    conversions.any(|instr| is_from(program.ty(instr.operands[0])) && is_to(program.ty(instr.results[0])))
}

/// A `Cast` keeps the stored numbers, so only a `Convert` counts.
pub fn quantizes(program: &Program) -> bool {
    converts(program, |ty| ty.dtype().is_float(), holds_steps)
}

fn dequantizes(program: &Program) -> bool {
    converts(program, holds_steps, |ty| ty.dtype().is_float())
}

/// A bias is stored in the steps of the sums that it is added to.
fn scales_sums(program: &Program) -> bool {
    converts(program, |ty| ty.dtype() == DType::I32, |ty| ty.dtype().is_float())
}
