use inseam_ir::{Exactness, Graph, GraphId, Module, NodeId, Patch, Region, Tensor, ValueId};
use inseam_ops::{Dialect, Known, Op, Operand, Source, lower_node};

use crate::Rewriter;
use crate::core::{add_spelling, folding_exactness};
use crate::shapes::Facts;

pub(crate) const FOLD_CONSTANTS: &str = "fold-constants";
pub(crate) const FOLD_SHAPES: &str = "fold-shapes";

/// How much larger one fold may make the file.
const MAX_GROWTH_BYTES: usize = 4096;

/// Replaces a node whose results do not depend on any input's data.
pub(super) fn fold_constants(dialect: &dyn Dialect, graph: &Graph, id: NodeId) -> Option<Patch> {
    let node = &graph[id];
    if node.has_effects || !node.regions.is_empty() {
        return None;
    }
    let program = lower_node(dialect, graph, node).ok().map(|lowered| lowered.program)?;
    // Weights are stored narrow on purpose, and runtimes know the op that widens them.
    let widens = |instr: &inseam_ops::Instr| instr.op == Op::Convert && program.ty(instr.results[0]).dtype().is_float();
    if !program.inputs().is_empty() || program.instrs().iter().any(|instr| instr.op.needs_module() || widens(instr)) {
        return None;
    }
    let is_freed = |value: &ValueId| graph.users(*value).all(|user| user == id);
    let freed: usize =
        node.reads().filter(is_freed).filter_map(|value| Some(graph[value].constant()?.bytes.len())).sum();
    let size: usize = program.outputs.iter().map(|&val| program.ty(val).byte_size()).sum::<Option<usize>>()?;
    if size > freed + MAX_GROWTH_BYTES {
        return None;
    }
    let results = inseam_eval::evaluate(&program, &[]).ok()?;
    // Devices differ on how such values come about, so that is left to them.
    let operands = || program.vals().filter_map(|val| program.tensor(val));
    if !results.iter().all(is_finite) && operands().all(is_finite) {
        return None;
    }
    constants_patch(graph, id, &results, folding_exactness(&program))
}

fn is_finite(tensor: &Tensor) -> bool {
    !tensor.dtype().is_float() || tensor.to_floats().is_some_and(|values| values.iter().all(|value| value.is_finite()))
}

fn constants_patch(graph: &Graph, id: NodeId, results: &[Tensor], exactness: Exactness) -> Option<Patch> {
    // Sizeless and sub-byte results have no plain form in a file.
    if results.iter().any(|tensor| tensor.dtype().bits() < 8 || tensor.element_count() == 0) {
        return None;
    }
    let region = Region::with_outputs(graph, vec![id], graph[id].outputs.clone());
    let mut body = region.empty_body(graph);
    let outputs = results.iter().map(|tensor| body.add_constant(tensor)).collect();
    body.set_outputs(outputs);
    Some(Patch { name: FOLD_CONSTANTS.into(), exactness, region, body })
}

/// Uses what is known of shapes while some of their lengths stay dynamic.
pub(super) fn fold_shapes(rewriter: &mut Rewriter<'_>, module: &mut Module, id: GraphId, facts: &Facts) {
    let dialect = rewriter.settings.dialect;
    for node in module[id].order().into_iter().rev() {
        let graph = &module[id];
        if !graph.has_node(node) || graph[node].has_effects {
            continue;
        }
        let patch = known_lengths(graph, node, facts)
            .or_else(|| forwarded(dialect, graph, node, facts))
            .or_else(|| constant_reshape(dialect, graph, node, facts));
        // What makes these patches right lies outside them, so only the whole model can be checked.
        patch.and_then(|patch| rewriter.commit_unchecked(module, id, &patch));
    }
}

/// The fixed lengths taken from a dynamic shape.
fn known_lengths(graph: &Graph, id: NodeId, facts: &Facts) -> Option<Patch> {
    let tensor = |&value: &ValueId| match facts.get(graph, value).known {
        Known::Dims(dims) => {
            let lengths: Vec<i64> = dims.iter().map(|dim| dim.fixed()).collect::<Option<_>>()?;
            Some(Tensor::from_ints(graph[value].ty.element.clone(), graph[value].ty.shape()?, &lengths))
        }
        _ => None,
    };
    let results: Vec<Tensor> = graph[id].outputs.iter().map(tensor).collect::<Option<_>>()?;
    constants_patch(graph, id, &results, Exactness::Exact)
}

/// An op that gives back an operand, even where shapes are dynamic.
fn forwarded(dialect: &dyn Dialect, graph: &Graph, id: NodeId, facts: &Facts) -> Option<Patch> {
    let (node, lowered) = (&graph[id], facts.lower(dialect, graph, &graph[id]).ok()?);
    let (&[result], []) = (&lowered.program.outputs[..], &node.regions[..]) else { return None };
    let Source::Input(position) = *lowered.program.source(result) else { return None };
    let region = Region::with_outputs(graph, vec![id], node.outputs.clone());
    let source = region.inputs.iter().position(|&input| Some(input) == node.input(lowered.operands[position]))?;
    let mut body = region.empty_body(graph);
    body.set_outputs(vec![body.inputs()[source]]);
    Some(Patch { name: FOLD_SHAPES.into(), exactness: Exactness::Exact, region, body })
}

/// A reshape to a computed shape that the format can also state as a constant, with one length left open.
fn constant_reshape(dialect: &dyn Dialect, graph: &Graph, id: NodeId, facts: &Facts) -> Option<Patch> {
    let node = &graph[id];
    if node.reads().filter(|&value| !graph.is_constant(value)).count() < 2 {
        return None;
    }
    let lowered = facts.lower(dialect, graph, node).ok()?;
    let ([instr], &[position]) = (lowered.program.instrs(), &lowered.operands[..]) else { return None };
    let is_whole_meaning = instr.operands == lowered.program.inputs() && instr.results == lowered.program.outputs;
    let (Op::Reshape(_), true) = (&instr.op, is_whole_meaning) else { return None };
    let operand = Operand { ty: lowered.program.ty(instr.operands[0]), constant: None };
    let spelling = dialect.spell(&instr.op, &[operand], &[lowered.program.ty(instr.results[0])]).into_iter().next()?;

    let region = Region::with_outputs(graph, vec![id], node.outputs.clone());
    let mut body = region.empty_body(graph);
    let data = body.inputs()[region.inputs.iter().position(|&input| Some(input) == node.input(position))?];
    let outputs = add_spelling(dialect, &mut body, &spelling, |_, _| data, vec![graph[node.outputs[0]].ty.clone()])?;
    body.set_outputs(outputs);
    Some(Patch { name: FOLD_SHAPES.into(), exactness: Exactness::Exact, region, body })
}
