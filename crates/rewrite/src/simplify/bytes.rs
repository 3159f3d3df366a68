//! Quantized ops that turn out to do nothing, found by trying all 256 inputs.
//!
//! Converters leave many: an epsilon far below one step, or a term whose scale rounds everything to zero.

use inseam_ir::{Exactness, Graph, NodeId, Patch, Region, Tensor};
use inseam_ops::{Program, Val};

use crate::core::{Selector, canonicalize, in_dependency_order, is_byte, lift, pure_meaning, table_of};

pub(crate) const DROP_IDLE: &str = "drop-idle-quantized-op";

const MAX_STRETCH: usize = 8;
const MAX_CONSTANT_BYTES: usize = 4096;

/// Replaces a function of one byte that is the identity or a constant. It may pass through floats on the way.
pub(super) fn drop_idle(selector: &Selector<'_>, graph: &Graph, root: NodeId) -> Option<Patch> {
    let dialect = selector.settings.dialect;
    let &[result] = &graph[root].outputs[..] else { return None };
    let (mut nodes, mut next) = (is_byte(&graph[result].ty).then(|| vec![root])?, 0);
    while let Some(&node) = nodes.get(next) {
        let meaning = pure_meaning(dialect, graph, node).filter(|_| nodes.len() <= MAX_STRETCH)?;
        meaning.instrs().iter().all(|instr| instr.op.is_elementwise()).then_some(())?;
        let floats = graph[node].reads().filter(|&value| graph[value].ty.dtype().is_float());
        nodes.extend(floats.filter_map(|value| graph.producer(value)));
        next += 1;
    }
    let region = Region::with_outputs(graph, in_dependency_order(graph, &nodes), vec![result]);
    let (&[source], ty) = (&region.inputs[..], &graph[result].ty) else { return None };
    let table = table_of(&canonicalize(&lift(dialect, graph, &region)?).ok()?)?;

    let mut program = Program::new();
    let input: Val = program.input(graph[source].ty.clone());
    let (low, high) = ty.dtype().bounds()?;
    program.outputs = if graph[source].ty == *ty && table.iter().copied().eq(low..=high) {
        vec![input]
    } else if table.iter().all(|&entry| entry == table[0])
        && ty.byte_size()? <= MAX_CONSTANT_BYTES
        && !graph.is_output(result)
    {
        vec![program.constant(Tensor::from_ints(ty.element.clone(), ty.shape()?, &vec![table[0]; ty.element_count()?]))]
    } else {
        return None;
    };
    let body = selector.emit(&program, graph, &region)?;
    Some(Patch { name: DROP_IDLE.into(), exactness: Exactness::Exact, region, body })
}
