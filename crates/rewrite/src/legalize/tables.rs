//! Keeps the search from widening weights that the planner would refuse for their size, which would only take memory.

use inseam_ir::{Graph, IdMap, Node, ValueId};
use inseam_ops::{Dialect, Lowered, Op, Program, Val, lower_for_ops};

use crate::multiplies_bytes;

pub(super) const UNDOES_QUANTIZATION: &str = "with those like it, it would turn the quantized model into a float one";

/// Any table may grow by so much. Only large weights can reach it.
const FREE_BYTES: usize = 16 << 20;
/// A lookup is little work, so a table that would gain more is measured by its own size, and not by the model's.
const LOOKUP_BYTES: usize = 32 << 20;

/// How far folding may widen constants.
#[derive(Clone, Copy, Debug, Hash)]
pub(crate) struct Room {
    /// How many bytes one may gain.
    pub bytes: usize,
    /// How many times larger a table for lookups may become.
    factor: usize,
}

impl Room {
    pub const ANY: Room = Room { bytes: usize::MAX, factor: usize::MAX };

    pub fn of(graph: &Graph, max_growth: f64) -> Room {
        let bytes = (((max_growth - 1.0) * graph.constant_bytes() as f64) as usize).max(FREE_BYTES);
        Room { bytes, factor: max_growth as usize }
    }

    /// Whether there is room, once they are folded, for the constants that the program gathers from or gives as they are.
    /// `is_table` tells by its position an output that other ops gather from.
    pub fn holds(self, program: &Program, is_table: impl Fn(usize) -> bool) -> bool {
        let size = |val: Val| program.ty(val).byte_size().unwrap_or(0);
        let constants = program.vals().filter(|&val| program.tensor(val).is_some());
        let mut stored = IdMap::from_iter(constants.map(|val| (val, size(val))));
        for instr in program.instrs() {
            if let Some(bytes) = instr.operands.iter().map(|val| stored.get(val).copied()).sum::<Option<usize>>() {
                stored.extend(instr.results.iter().map(|&val| (val, bytes)));
            }
        }
        let gain = |val: Val| stored.get(&val).map_or(0, |&bytes| size(val).saturating_sub(bytes));
        let suits_a_lookup =
            |val: Val| gain(val) <= LOOKUP_BYTES || size(val) <= stored[&val].saturating_mul(self.factor);
        let gathers = program.instrs().iter().filter(|instr| matches!(instr.op, Op::Gather { .. }));
        (0..).zip(&program.outputs).all(|(at, &val)| gain(val) <= self.bytes && (suits_a_lookup(val) || !is_table(at)))
            && gathers.map(|instr| instr.operands[0]).all(|table| gain(table) <= self.bytes && suits_a_lookup(table))
    }
}

pub(super) fn is_gathered_from(dialect: &dyn Dialect, graph: &Graph, value: ValueId) -> bool {
    let gathers = |it: Lowered| it.program.instrs().iter().any(|instr| matches!(instr.op, Op::Gather { .. }));
    let mut readers = graph.uses(value).filter(|&(_, position)| position == 0);
    readers.any(|(node, _)| lower_for_ops(dialect, graph, &graph[node]).is_some_and(gathers))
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

    fn lookup(rows: usize, widens_first: bool) -> Program {
        let mut program = Program::new();
        let table = program.constant(Tensor::from_bytes(DType::U8, vec![rows, 4], vec![0; 4 * rows].into()).unwrap());
        let indices = program.input(TensorType::new(DType::I32, [20]));
        let table = if widens_first { program.cast(table, DType::I32).unwrap() } else { table };
        let rows = program.emit(Op::Gather { axis: 0, batch_dims: 0 }, &[table, indices]).unwrap();
        program.outputs = vec![program.cast(rows, DType::F32).unwrap()];
        program
    }

    #[test]
    fn a_table_grows_if_it_is_widened_before_the_gather_and_not_after() {
        let holds = |(bytes, widens_first)| Room { bytes, factor: 2 }.holds(&lookup(10, widens_first), |_| false);
        assert_eq!([(120, true), (119, true), (0, false)].map(holds), [true, false, true]);
    }

    #[test]
    fn a_large_table_is_measured_by_its_own_size() {
        let holds = |(rows, factor)| Room { factor, ..Room::ANY }.holds(&lookup(rows, true), |_| false);
        assert_eq!([(2 << 20, 2), (3 << 20, 2), (3 << 20, 4)].map(holds), [true, false, true]);
    }

    #[test]
    fn so_is_one_that_is_widened_for_other_ops_to_gather_from() {
        let mut program = lookup(3 << 20, true);
        program.outputs = program.instrs()[0].results.clone();
        let program = inseam_ops::prune(&program).unwrap();
        assert_eq!([true, false].map(|it| Room { factor: 2, ..Room::ANY }.holds(&program, |_| it)), [false, true]);
    }
}
