//! Keeps the search from widening weights that the planner would refuse for their size, which would only take memory.

use inseam_ir::{Graph, IdMap, Node};
use inseam_ops::{Dialect, Op, Program, Val};

use crate::multiplies_bytes;

pub(super) const UNDOES_QUANTIZATION: &str = "with those like it, it would turn the quantized model into a float one";

/// Any table may grow by so much. Only large weights can reach it.
const FREE_BYTES: usize = 16 << 20;

/// How many bytes a table of the graph may gain.
pub(super) fn room(graph: &Graph, max_growth: f64) -> usize {
    (((max_growth - 1.0) * graph.constant_bytes() as f64) as usize).max(FREE_BYTES)
}

/// The most bytes that folding would add to a constant which the program gathers from, or gives as it is.
pub(super) fn growth(program: &Program) -> usize {
    let size = |val: Val| program.ty(val).byte_size().unwrap_or(0);
    let mut sources = IdMap::from_iter(program.vals().filter_map(|val| program.tensor(val).map(|_| (val, size(val)))));
    for instr in program.instrs() {
        if let Some(bytes) = instr.operands.iter().map(|val| sources.get(val).copied()).sum::<Option<usize>>() {
            sources.extend(instr.results.iter().map(|&val| (val, bytes)));
        }
    }
    let gathers = program.instrs().iter().filter(|instr| matches!(instr.op, Op::Gather { .. }));
    let tables = gathers.map(|instr| &instr.operands[0]).chain(&program.outputs);
    tables.filter_map(|val| Some(size(*val).saturating_sub(*sources.get(val)?))).max().unwrap_or(0)
}

/// The bytes that a layer that multiplies plain bytes would gain if its weights became floats.
pub(super) fn widening(dialect: &dyn Dialect, graph: &Graph, node: &Node) -> usize {
    let constants = node.reads().filter(|&value| graph.is_constant(value)).map(|value| &graph[value].ty);
    let gains = constants.filter_map(|ty| (ty.element_count()? * size_of::<f32>()).checked_sub(ty.byte_size()?));
    Some(gains.sum()).filter(|&gain| gain > 0 && multiplies_bytes(dialect, graph, node)).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use inseam_ir::{DType, Tensor, TensorType};

    use super::*;

    #[test]
    fn a_table_grows_if_it_is_widened_before_the_gather_and_not_after() {
        let growth_with = |widens_first: bool| {
            let mut program = Program::new();
            let table = program.constant(Tensor::filled(DType::U8, vec![10, 5], 1.0));
            let indices = program.input(TensorType::new(DType::I32, [20]));
            let table = if widens_first { program.cast(table, DType::I32).unwrap() } else { table };
            let rows = program.emit(Op::Gather { axis: 0, batch_dims: 0 }, &[table, indices]).unwrap();
            program.outputs = vec![program.cast(rows, DType::F32).unwrap()];
            growth(&program)
        };
        assert_eq!([true, false].map(growth_with), [150, 0]);
    }
}
