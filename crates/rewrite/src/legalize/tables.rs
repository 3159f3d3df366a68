//! Keeps the search from widening weights that the planner would refuse for their size, which would only take memory.

use inseam_ir::{Graph, IdMap, Node, ValueId};
use inseam_ops::{Dialect, Op, Program, Val};

use crate::multiplies_bytes;

pub(super) const UNDOES_QUANTIZATION: &str = "with those like it, it would turn the quantized model into a float one";

/// Any table may grow by so much. Only large weights can reach it.
const FREE_BYTES: usize = 16 << 20;
/// One that would gain more is measured by its own size, and not by the model's. It is mostly a vocabulary, whose
/// one or two ops are not worth undoing its quantization.
const MAX_PLAIN_GAIN: usize = 32 << 20;

/// How far folding may widen constants.
#[derive(Clone, Copy, Debug, Hash)]
pub(crate) struct Room {
    /// How many bytes a table may gain.
    pub bytes: usize,
    /// How many times larger a constant may become, if it gains more than [`MAX_PLAIN_GAIN`].
    factor: usize,
}

impl Room {
    pub const ANY: Room = Room { bytes: usize::MAX, factor: usize::MAX };

    pub fn of(graph: &Graph, max_growth: f64) -> Room {
        let bytes = (((max_growth - 1.0) * graph.constant_bytes() as f64) as usize).max(FREE_BYTES);
        Room { bytes, ..Room::for_any_number(max_growth) }
    }

    /// Only a large constant is limited, by its own size.
    pub fn for_any_number(max_growth: f64) -> Room {
        Room { factor: max_growth as usize, ..Room::ANY }
    }

    /// Whether the results of an op that prepares weights may be stored. An operand that another op reads too, as a
    /// tied vocabulary is, stays in the file beside them.
    pub fn holds_results(self, graph: &Graph, node: &Node) -> bool {
        let size = |value: ValueId| graph[value].ty.byte_size().unwrap_or(0);
        let freed = node.reads().filter(|&value| graph.use_count(value) == 1);
        !self.is_too_wide(freed.map(size).sum(), node.outputs.iter().copied().map(size).sum())
    }

    /// Whether there is room, once they are folded, for the constants that the program gathers from or gives as they are.
    pub fn holds(self, program: &Program) -> bool {
        let size = |val: Val| program.ty(val).byte_size().unwrap_or(0);
        let constants = program.vals().filter(|&val| program.tensor(val).is_some());
        let mut stored = IdMap::from_iter(constants.map(|val| (val, size(val))));
        for instr in program.instrs() {
            if let Some(bytes) = instr.operands.iter().map(|val| stored.get(val).copied()).sum::<Option<usize>>() {
                stored.extend(instr.results.iter().map(|&val| (val, bytes)));
            }
        }
        let gathers = program.instrs().iter().filter(|instr| matches!(instr.op, Op::Gather { .. }));
        let tables = gathers.map(|instr| &instr.operands[0]).chain(&program.outputs);
        let mut tables = tables.filter_map(|val| Some((*stored.get(val)?, size(*val))));
        tables.all(|(from, to)| to.saturating_sub(from) <= self.bytes && !self.is_too_wide(from, to))
    }

    fn is_too_wide(self, from: usize, to: usize) -> bool {
        to.saturating_sub(from) > MAX_PLAIN_GAIN && to > from.saturating_mul(self.factor)
    }
}

/// The bytes that a layer that multiplies plain bytes would gain if its weights became floats.
pub(super) fn widening(dialect: &dyn Dialect, graph: &Graph, node: &Node) -> usize {
    Some(gain_as_floats(graph, node)).filter(|&gain| gain > 0 && multiplies_bytes(dialect, graph, node)).unwrap_or(0)
}

/// The bytes that weights would gain if the op that dequantizes them were folded. Zero for any other op.
pub(super) fn dequantized_gain(graph: &Graph, node: &Node) -> usize {
    let has_bytes = node.input(0).is_some_and(|weights| graph[weights].ty.dtype().bits() <= 8);
    let gives_floats = node.outputs.iter().all(|&result| graph[result].ty.dtype().is_float());
    if has_bytes && gives_floats && node.reads().all(|value| graph.is_constant(value)) {
        gain_as_floats(graph, node)
    } else {
        0
    }
}

fn gain_as_floats(graph: &Graph, node: &Node) -> usize {
    let constants = node.reads().filter(|&value| graph.is_constant(value)).map(|value| &graph[value].ty);
    constants.filter_map(|ty| (ty.element_count()? * size_of::<f32>()).checked_sub(ty.byte_size()?)).sum()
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
        let holds = |(bytes, widens_first)| Room { bytes, factor: 2 }.holds(&lookup(10, widens_first));
        assert_eq!([(120, true), (119, true), (0, false)].map(holds), [true, false, true]);
    }

    #[test]
    fn a_large_table_is_measured_by_its_own_size() {
        let holds = |(rows, factor)| Room { factor, ..Room::ANY }.holds(&lookup(rows, true));
        assert_eq!([(2 << 20, 2), (3 << 20, 2), (3 << 20, 4)].map(holds), [true, false, true]);
    }
}
