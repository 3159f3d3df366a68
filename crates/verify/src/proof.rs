//! Proves two graphs equal without running them, where they do the same arithmetic on tensors of other shapes.
//!
//! Each value gets a number for its elements in row-major order, and so a reshape keeps that of its operand. Two ops
//! give the same number if they are alike once neighbouring axes that they treat alike are merged.

use std::collections::HashMap;

use inseam_ir::{Bytes, Contents, Graph, IdMap, TensorType, ValueId};
use inseam_ops::{Binary, Dialect, Instr, Op, Program, Source, Val, lower_node};

/// Whether the graphs give the same outputs for any inputs. `false` proves nothing.
pub(crate) fn are_equal(a: &Graph, b: &Graph, dialect: &dyn Dialect) -> bool {
    let mut numbering = Numbering::default();
    numbering.outputs(a, dialect).is_some_and(|outputs| numbering.outputs(b, dialect) == Some(outputs))
}

#[derive(Default)]
struct Numbering {
    /// By the op and the numbers of its operands.
    computed: HashMap<(String, Vec<usize>), usize>,
    constants: Vec<Bytes>,
}

impl Numbering {
    fn outputs(&mut self, graph: &Graph, dialect: &dyn Dialect) -> Option<Vec<(usize, TensorType)>> {
        let mut numbers = IdMap::<ValueId, usize>::default();
        for (position, &input) in graph.inputs().iter().enumerate() {
            numbers.insert(input, self.number(format!("input {position}"), Vec::new()));
        }
        for node in graph.order().into_iter().map(|id| &graph[id]) {
            let lowered = lower_node(dialect, graph, node).ok().filter(|_| !node.has_effects)?;
            let arguments = lowered.operands.iter().map(|&position| numbers.get(&node.input(position)?).copied());
            let results = self.results(&lowered.program, &arguments.collect::<Option<Vec<_>>>()?)?;
            let mut types = node.outputs.iter().zip(&lowered.program.outputs);
            types.all(|(&value, &val)| graph[value].ty == *lowered.program.ty(val)).then_some(())?;
            numbers.extend(node.outputs.iter().copied().zip(results));
        }
        graph.outputs().iter().map(|output| Some((*numbers.get(output)?, graph[*output].ty.clone()))).collect()
    }

    fn results(&mut self, program: &Program, arguments: &[usize]) -> Option<Vec<usize>> {
        let mut numbers = HashMap::<Val, usize>::new();
        for val in program.vals() {
            (program.ty(val).is_static() && !program.element(val).is_quantized()).then_some(())?;
            let number = match program.source(val) {
                Source::Input(position) => arguments[*position],
                Source::Constant(tensor) => {
                    let position = self.position_of(tensor.bytes());
                    self.number(format!("constant {position} {}", tensor.dtype()), Vec::new())
                }
                Source::Instr(_) => {
                    let mut instr = program.producer(val).filter(|instr| instr.results.len() == 1)?.clone();
                    if matches!(instr.op, Op::Binary(Binary::Add | Binary::Mul)) {
                        instr.operands.sort_by_key(|operand| numbers[operand]);
                    }
                    let operands = Vec::from_iter(instr.operands.iter().map(|operand| numbers[operand]));
                    match instr.op {
                        Op::Reshape(_) => operands[0],
                        _ => {
                            self.number(format!("{} {}", merged_form(program, &instr)?, program.element(val)), operands)
                        }
                    }
                }
            };
            numbers.insert(val, number);
        }
        Some(program.outputs.iter().map(|val| numbers[val]).collect())
    }

    fn number(&mut self, op: String, operands: Vec<usize>) -> usize {
        let next = self.computed.len();
        *self.computed.entry((op, operands)).or_insert(next)
    }

    fn position_of(&mut self, bytes: &Bytes) -> usize {
        self.constants.iter().position(|known| Contents(known) == Contents(bytes)).unwrap_or_else(|| {
            self.constants.push(bytes.clone());
            self.constants.len() - 1
        })
    }
}

/// All that an op's result depends on beside the elements of its operands.
fn merged_form(program: &Program, instr: &Instr) -> Option<String> {
    let shapes = instr.operands.iter().map(|&val| program.shape(val).ok()).collect::<Option<Vec<_>>>()?;
    let (op, result) = (&instr.op, program.shape(instr.results[0]).ok()?);
    Some(match op {
        _ if op.needs_module() || matches!(op, Op::Routine(_)) => return None,
        _ if op.is_elementwise() => {
            let varies = |shape: &Vec<usize>, axis: usize| {
                (axis + shape.len()).checked_sub(result.len()).is_some_and(|own| shape[own] != 1)
            };
            format!("{op:?} {:?}", merged(&result, |axis| Vec::from_iter(shapes.iter().map(|it| varies(it, axis)))))
        }
        Op::Reduce { kind, axes, .. } => format!("{kind:?} {:?}", merged(&shapes[0], |axis| axes.contains(&axis))),
        Op::Softmax { axis, beta } => format!("softmax {beta:?} {:?}", merged(&result, |other| other == *axis)),
        Op::MatMul { transpose_lhs: false, .. } if shapes[1].len() == 2 => format!("{op:?} {:?}", &shapes[1..]),
        _ => format!("{op:?} {shapes:?}"),
    })
}

/// The length and the role of each run of axes that have one role. Axes of length 1 count for nothing.
fn merged<R: PartialEq>(shape: &[usize], role: impl Fn(usize) -> R) -> Vec<(usize, R)> {
    let mut runs: Vec<(usize, R)> = Vec::new();
    for (own, length) in shape.iter().enumerate().filter(|(_, length)| **length != 1).map(|(axis, n)| (role(axis), *n))
    {
        match runs.last_mut().filter(|(_, last)| *last == own) {
            Some((total, _)) => *total *= length,
            None => runs.push((length, own)),
        }
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_neighbouring_axes_of_one_role_merge() {
        let reduced = |shape: &[usize], axes: &[usize]| merged(shape, |axis| axes.contains(&axis));
        assert_eq!(reduced(&[2, 1, 3, 4], &[1, 3]), reduced(&[6, 4], &[1]));
        assert_eq!(reduced(&[2, 3, 4], &[0, 2]), [(2, true), (3, false), (4, true)]);
    }
}
