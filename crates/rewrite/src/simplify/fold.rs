//! Replaces what the shapes tell in advance: fixed lengths, and ops that they make idle.

use inseam_eval::FoldPolicy;
use inseam_ir::{DType, Def, Dim, Exactness, Graph, NodeId, Patch, Region, Tensor, ValueId};
use inseam_ops::{Dialect, Fact, Instr, Lowered, Op, Operand, Source, lower};

use super::constants::constants_patch;
use super::work::{Gate, Work};
use crate::core::add_selection;
use crate::shapes::Facts;

pub(crate) const FOLD_SHAPES: &str = "fold-shapes";

/// The most elements of a tensor in shape arithmetic, and the most ops behind one length.
const MAX_LENGTHS: usize = 16;
const MAX_EVALUATED_OPS: usize = 128;

pub(super) fn fold(work: &mut Work<'_, '_>, id: NodeId, meaning: &Lowered) -> bool {
    work.attempt(Gate::InContext, |work| {
        known_lengths(work.graph(), id, &work.facts)
            .or_else(|| lengths_through_quantization(work, id))
            .or_else(|| forwarded(work.graph(), id, meaning))
            .or_else(|| constant_reshape(work.dialect(), work.graph(), id, meaning))
    })
}

/// The fixed lengths taken from a dynamic shape.
fn known_lengths(graph: &Graph, id: NodeId, facts: &Facts) -> Option<Patch> {
    let tensor = |&value: &ValueId| {
        let lengths: Vec<i64> = facts.contents(value)?.iter().map(Dim::fixed).collect::<Option<_>>()?;
        Some(Tensor::from_ints(graph[value].ty.element.clone(), graph[value].ty.shape()?, &lengths))
    };
    let results: Vec<Tensor> = graph[id].outputs.iter().map(tensor).collect::<Option<_>>()?;
    constants_patch(graph, &[id], &results, Exactness::Exact)
}

/// Quantizers wrap the floats in shape arithmetic too. Dequantizing stays unfolded, so the integers that come of it
/// are worked out from there.
fn lengths_through_quantization(work: &Work<'_, '_>, id: NodeId) -> Option<Patch> {
    let (graph, node) = (work.graph(), &work.graph()[id]);
    let is_length = |value: &ValueId| matches!(graph[*value].ty.dtype(), DType::I32 | DType::I64);
    let reads_floats = node.reads().any(|value| graph[value].ty.dtype().is_float() && !graph.is_constant(value));
    (reads_floats && node.outputs.iter().all(is_length)).then_some(())?;
    constants_patch(graph, &[id], &evaluated(work, id, &mut { MAX_EVALUATED_OPS })?, Exactness::Exact)
}

/// The results of a node, if a few small ops make them from constants.
fn evaluated(work: &Work<'_, '_>, id: NodeId, ops_left: &mut usize) -> Option<Vec<Tensor>> {
    let (graph, node) = (work.graph(), &work.graph()[id]);
    let is_small = |value: ValueId| graph[value].ty.element_count().is_some_and(|count| count <= MAX_LENGTHS);
    *ops_left = ops_left.checked_sub(1).filter(|_| !node.has_effects && node.reads().all(is_small))?;
    let mut facts = work.facts.of_inputs(graph, node);
    for (fact, value) in facts.iter_mut().zip(&node.inputs).filter_map(|(fact, value)| fact.as_mut().zip(*value)) {
        if let Def::Result(producer, position) = graph[value].def {
            *fact = Fact::from(&evaluated(work, producer, ops_left)?[position]);
        }
    }
    let declared = Vec::from_iter(node.outputs.iter().map(|&value| graph[value].ty.clone()));
    let policy = FoldPolicy { max_bytes: 8 * MAX_LENGTHS, non_finite: false, ..FoldPolicy::ANY };
    policy.fold(&lower(work.dialect(), node, &facts, &declared).ok()?.program).ok()
}

/// An op that gives back an operand wherever its results are needed, even where shapes are dynamic.
fn forwarded(graph: &Graph, id: NodeId, meaning: &Lowered) -> Option<Patch> {
    let needed =
        graph[id].outputs.iter().zip(&meaning.program.outputs).filter(|(value, _)| graph.use_count(**value) > 0);
    let [(&output, &result)] = Vec::from_iter(needed)[..] else { return None };
    let Source::Input(position) = *meaning.program.source(result) else { return None };
    let region = Region::with_outputs(graph, vec![id], vec![output]);
    let source = region.inputs.iter().position(|&input| Some(input) == graph[id].input(meaning.operands[position]))?;
    let mut body = region.empty_body(graph);
    body.set_outputs(vec![body.inputs()[source]]);
    Some(Patch { name: FOLD_SHAPES.into(), exactness: Exactness::Exact, region, body })
}

/// An op that gives back its first operand whatever the rank, which is not known.
pub(super) fn idle_at_any_rank(work: &Work<'_, '_>, id: NodeId) -> Option<Patch> {
    let (graph, node) = (work.graph(), &work.graph()[id]);
    let x = node.input(0).filter(|&x| !graph[x].ty.is_ranked() && !node.has_effects)?;
    let declared = Vec::from_iter(node.outputs.iter().map(|&value| graph[value].ty.clone()));
    let at_rank = |rank: usize| {
        let mut facts = work.facts.of_inputs(graph, node);
        facts[0].as_mut()?.ty = graph[x].ty.with_dims((0..rank).map(|axis| Dim::symbol(format!("axis {axis}"))));
        forwarded(graph, id, &lower(work.dialect(), node, &facts, &declared).ok()?)
    };
    // An op that is valid on a scalar names no axis, so its effect at one other rank is its effect at every rank.
    at_rank(0).and_then(|_| at_rank(3))
}

/// A reshape to a computed shape that the format can also state as a constant, with one length left open.
fn constant_reshape(dialect: &dyn Dialect, graph: &Graph, id: NodeId, meaning: &Lowered) -> Option<Patch> {
    let (node, program) = (&graph[id], &meaning.program);
    let ([instr @ Instr { op: Op::Reshape(_), .. }], &[position]) = (program.instrs(), &meaning.operands[..]) else {
        return None;
    };
    let is_whole_meaning = instr.operands[..] == *program.inputs() && instr.results[..] == program.outputs;
    (is_whole_meaning && node.reads().filter(|&value| !graph.is_constant(value)).count() > 1).then_some(())?;
    let operand = Operand { ty: program.ty(instr.operands[0]), constant: None };
    let selection = dialect.select(&instr.op, &[operand], &[program.ty(instr.results[0])]).into_iter().next()?;

    let region = Region::with_outputs(graph, vec![id], node.outputs.clone());
    let mut body = region.empty_body(graph);
    let data = body.inputs()[region.inputs.iter().position(|&input| Some(input) == node.input(position))?];
    let outputs = add_selection(dialect, &mut body, &selection, |_, _| data, vec![graph[node.outputs[0]].ty.clone()])?;
    body.set_outputs(outputs);
    Some(Patch { name: FOLD_SHAPES.into(), exactness: Exactness::Exact, region, body })
}
