//! Pushes transposes through the ops between them, wherever enough of them then cancel.

use std::collections::HashSet;

use inseam_ir::{Dim, Exactness, NodeId, Patch, Region, ValueId};
use inseam_ops::{Instr, Op, Program, Result, Val, rebuild};

use super::movement::pays;
use super::stand_ins::recomposed;
use super::timing::loses_time;
use super::work::{Gate, Work};
use crate::core::{in_dependency_order, inverse, permuted};

pub(crate) const PUSH_TRANSPOSES: &str = "push-transposes";

const MAX_STRETCH: usize = 256;

/// The stretches that were tried, each with the layout. A node that changes gets a new id.
pub(super) type Tried = HashSet<(Vec<NodeId>, Vec<ValueId>, Vec<usize>)>;

pub(super) fn push_transposes(work: &mut Work<'_, '_>, tried: &mut Tried) {
    for node in work.graph().order() {
        if work.graph().has_node(node) {
            work.attempt(Gate::Harmless, |work| pushed(work, node, tried));
        }
    }
}

fn pushed(work: &Work<'_, '_>, transpose: NodeId, tried: &mut Tried) -> Option<Patch> {
    let layout = inverse(permutation_of(work, transpose)?);
    let region = stretch_after(work, transpose, layout.len()).filter(|region| may_pay(work, region))?;
    tried.insert((region.nodes.clone(), region.outputs.clone(), layout.clone())).then_some(())?;
    let body = recomposed(&work.selector(), work.graph(), &region, |program| relayout(&program, &layout).ok())?;
    Some(Patch { name: PUSH_TRANSPOSES.into(), exactness: Exactness::Exact, region, body })
        .filter(|patch| pays(work.dialect(), work.graph(), patch))
        .filter(|patch| !loses_time(&work.rewriter.settings, work.graph(), patch))
}

/// Whether the region has as many transposes as it would need at its other ends.
fn may_pay(work: &Work<'_, '_>, region: &Region) -> bool {
    let graph = work.graph();
    let (transposes, others): (HashSet<NodeId>, HashSet<NodeId>) =
        region.nodes.iter().partition(|&&node| permutation_of(work, node).is_some());
    let inputs = region.inputs.iter().filter(|&&value| graph.users(value).any(|node| others.contains(&node)));
    let outputs =
        region.outputs.iter().filter(|&&value| graph.producer(value).is_some_and(|node| others.contains(&node)));
    let has_layout = |&&value: &&ValueId| graph[value].ty.dims().iter().filter(|dim| !dim.is(1)).count() > 1;
    inputs.chain(outputs).filter(has_layout).count() <= transposes.len()
}

fn permutation_of<'a>(work: &'a Work<'_, '_>, node: NodeId) -> Option<&'a [usize]> {
    if let Op::Transpose(permutation) = work.only_op(node)? { Some(permutation) } else { None }
}

/// The ops that can take any layout and are connected to the transpose's result, with the transposes around them.
fn stretch_after(work: &Work<'_, '_>, transpose: NodeId, rank: usize) -> Option<Region> {
    let (graph, identity) = (work.graph(), Vec::from_iter(0..rank));
    let is_indifferent = |node| {
        work.whole_meaning(node).is_some_and(|program| {
            let fits =
                |instr: &Instr| program.rank(instr.results[0]) == rank && permuted(&instr.op, &identity).is_some();
            // How a runtime rounds from one scale to another depends on an element's position.
            let rescales = |instr: &Instr| {
                instr.op == Op::Convert
                    && [instr.operands[0], instr.results[0]].iter().all(|&val| program.ty(val).element.is_quantized())
            };
            program.instrs().iter().all(|instr| fits(instr) && !rescales(instr))
        })
    };
    let (mut nodes, mut seen) = (vec![transpose], HashSet::from([transpose]));
    let mut pending = graph[transpose].outputs.clone();
    while let Some(value) = pending.pop() {
        for node in graph.users(value).take(MAX_STRETCH).chain(graph.producer(value)).filter(|&node| seen.insert(node))
        {
            if permutation_of(work, node).is_some() {
                nodes.push(node);
            } else if is_indifferent(node) && nodes.len() < MAX_STRETCH {
                nodes.push(node);
                let ends = graph[node].reads().chain(graph[node].outputs.iter().copied());
                pending.extend(ends.filter(|&end| !graph.is_constant(end) && graph[end].ty.rank() == rank));
            }
        }
    }
    (nodes.len() > 2).then(|| Region::of(graph, in_dependency_order(graph, &nodes)))
}

/// Makes each op work on operands transposed by `layout`, and transposes its result back.
fn relayout(program: &Program, layout: &[usize]) -> Result<Program> {
    rebuild(program, |out, instr, operands| {
        let Some(op) = permuted(&instr.op, layout) else { return out.emit_copy(program, instr, operands) };
        let operands: Vec<Val> = operands.iter().map(|&x| in_layout(out, x, layout)).collect::<Result<_>>()?;
        let result = out.emit_as(op, &operands, program.element(instr.results[0]))?;
        Ok(vec![out.transpose(result, &inverse(layout))?])
    })
}

fn in_layout(out: &mut Program, x: Val, layout: &[usize]) -> Result<Val> {
    if out.rank(x) == 0 {
        return Ok(x);
    }
    let ones = vec![Dim::Fixed(1); layout.len().saturating_sub(out.rank(x))];
    let aligned = out.reshape(x, [ones, out.dims(x)].concat())?;
    out.transpose(aligned, layout)
}
