//! Pushes transposes through the ops between them, wherever enough of them then cancel.

use std::collections::HashSet;

use inseam_ir::{Dim, Exactness, Graph, GraphId, Module, NodeId, Patch, Region};
use inseam_ops::{Dialect, Op, Program, Result, Val};

use super::movement::pays;
use crate::Rewriter;
use crate::core::{Selector, canonicalize, in_dependency_order, inverse, lift, pure_meaning, rebuild};

pub(crate) const PUSH_TRANSPOSES: &str = "push-transposes";

const MAX_STRETCH: usize = 256;

pub(super) fn push_transposes(rewriter: &mut Rewriter<'_>, module: &mut Module, id: GraphId) {
    let selector = Selector::new(rewriter.settings, rewriter.settings.targets.first());
    let dialect = selector.settings.dialect;
    for node in module[id].order() {
        let graph = &module[id];
        let Some(permutation) = graph.has_node(node).then(|| permutation_of(dialect, graph, node)).flatten() else {
            continue;
        };
        let patch = stretch_after(dialect, graph, node, permutation.len()).and_then(|region| {
            let program = relayout(&lift(dialect, graph, &region)?, &inverse(&permutation)).ok()?;
            let body = selector.emit(&canonicalize(&program).ok()?, graph, &region)?;
            Some(Patch { name: PUSH_TRANSPOSES.into(), exactness: Exactness::Exact, region, body })
        });
        if let Some(patch) = patch.filter(|patch| pays(dialect, graph, patch)) {
            rewriter.commit_if_harmless(module, id, &patch);
        }
    }
}

fn permutation_of(dialect: &dyn Dialect, graph: &Graph, node: NodeId) -> Option<Vec<usize>> {
    match pure_meaning(dialect, graph, node)?.instrs() {
        [inseam_ops::Instr { op: Op::Transpose(permutation), .. }] => Some(permutation.clone()),
        _ => None,
    }
}

/// The ops that can take any layout and are connected to the transpose's result, with the transposes around them.
fn stretch_after(dialect: &dyn Dialect, graph: &Graph, transpose: NodeId, rank: usize) -> Option<Region> {
    let identity: Vec<usize> = (0..rank).collect();
    let is_indifferent = |node| {
        pure_meaning(dialect, graph, node).is_some_and(|program| {
            let fits = |instr: &inseam_ops::Instr| {
                program.rank(instr.results[0]) == rank && permuted(&instr.op, &identity).is_some()
            };
            // How a runtime rounds from one scale to another depends on an element's position.
            let rescales = |instr: &inseam_ops::Instr| {
                instr.op == Op::Convert
                    && [instr.operands[0], instr.results[0]].iter().all(|&val| program.ty(val).element.is_quantized())
            };
            program.instrs().iter().all(|instr| fits(instr) && !rescales(instr))
        })
    };
    let (mut nodes, mut seen) = (vec![transpose], HashSet::from([transpose]));
    let mut pending = graph[transpose].outputs.clone();
    while let Some(value) = pending.pop() {
        for node in graph.users(value).chain(graph.producer(value)).filter(|&node| seen.insert(node)) {
            if permutation_of(dialect, graph, node).is_some() {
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

/// The op that does the same to a tensor transposed by `layout`.
fn permuted(op: &Op, layout: &[usize]) -> Option<Op> {
    fn reordered<T: Clone>(per_axis: &[T], layout: &[usize]) -> Option<Vec<T>> {
        layout.iter().map(|&axis| per_axis.get(axis).cloned()).collect()
    }
    Some(match op {
        Op::Concat { axis } => Op::Concat { axis: layout.iter().position(|source| source == axis)? },
        Op::Slice(ranges) => Op::Slice(reordered(ranges, layout)?),
        Op::Pad { amounts, mode } => Op::Pad { amounts: reordered(amounts, layout)?, mode: *mode },
        _ if op.is_elementwise() => op.clone(),
        _ => return None,
    })
}
