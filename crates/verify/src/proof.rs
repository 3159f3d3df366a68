//! Proves two graphs equal without running them, where they do the same arithmetic on tensors of other shapes.
//!
//! Each value gets a number for its elements in row-major order, and so a reshape keeps that of its operand. Two ops
//! give the same number if they are alike once neighbouring axes that they treat alike are merged.

use std::collections::HashMap;

use inseam_eval::evaluate_op;
use inseam_ir::{Graph, IdMap, Node, Tensor, TensorType, ValueId};
use inseam_ops::{Binary, Dialect, Fact, Instr, Known, Op, Program, Source, Undefined, Val, lower};
use xxhash_rust::xxh3::xxh3_128;

/// An op that also reads a variable has its constants folded up to this size. Larger ones are weights being laid out.
const MAX_FOLDED_ELEMENTS: usize = 1 << 12;
/// No rewrite is likely to have stored weights that are so much wider.
const MAX_GAINED_BYTES: usize = 1 << 20;

/// Whether the graphs give the same outputs for any inputs of the declared types. `false` proves nothing.
pub(crate) fn are_equal(a: &Graph, b: &Graph, dialect: &dyn Dialect) -> bool {
    let inputs = Vec::from_iter(a.inputs().iter().map(|&input| a[input].ty.clone()));
    compare((a, dialect), (b, dialect), &inputs) == Some(true)
}

/// The same for inputs of these types. `None` if the first graph does not take such inputs.
pub(crate) fn compare(a: (&Graph, &dyn Dialect), b: (&Graph, &dyn Dialect), inputs: &[TensorType]) -> Option<bool> {
    let mut numbering = Numbering::default();
    match numbering.outputs(a, inputs) {
        Ok(ours) => Some(numbering.outputs(b, inputs).is_ok_and(|theirs| ours == theirs)),
        Err(Failure::Unproven) => Some(false),
        Err(Failure::Refused) => None,
    }
}

/// Why a graph got no numbers.
enum Failure {
    /// Its ops do not take inputs of those shapes.
    Refused,
    Unproven,
}

/// A value's number, with its type and, if it is constant, its elements.
type Numbered = (usize, Fact);

#[derive(Default)]
struct Numbering {
    /// By the op and the numbers of its operands.
    computed: HashMap<(String, Vec<usize>), usize>,
}

impl Numbering {
    fn outputs(
        &mut self,
        (graph, dialect): (&Graph, &dyn Dialect),
        inputs: &[TensorType],
    ) -> Result<Vec<(usize, TensorType)>, Failure> {
        let mut values = IdMap::<ValueId, Numbered>::default();
        for (position, (&input, ty)) in graph.inputs().iter().zip(inputs).enumerate() {
            let fact = Fact { ty: ty.clone(), known: Known::Nothing };
            values.insert(input, (self.number(format!("input {position}"), Vec::new()), fact));
        }
        let mut reads = IdMap::<ValueId, usize>::default();
        for node in graph.order().into_iter().map(|id| &graph[id]) {
            let results = self.of_node((graph, dialect), node, &values)?;
            values.extend(node.outputs.iter().copied().zip(results));
            // Folded weights would pile up.
            for value in node.reads() {
                if *reads.entry(value).and_modify(|count| *count += 1).or_insert(1) == graph.use_count(value) {
                    values.remove(&value);
                }
            }
        }
        let output = |id| values.get(id).map(|(number, fact)| (*number, fact.ty.clone())).ok_or(Failure::Unproven);
        graph.outputs().iter().map(output).collect()
    }

    fn of_node(
        &mut self,
        (graph, dialect): (&Graph, &dyn Dialect),
        node: &Node,
        values: &IdMap<ValueId, Numbered>,
    ) -> Result<Vec<Numbered>, Failure> {
        let fact = |id: ValueId| values.get(&id).map_or_else(|| Fact::from(&graph[id]), |(_, fact)| fact.clone());
        let facts = Vec::from_iter(node.inputs.iter().map(|input| input.map(fact)));
        let declared = Vec::from_iter(node.outputs.iter().map(|&id| graph[id].ty.clone()));
        let lowered = match lower(dialect, node, &facts, &declared) {
            Ok(lowered) if !node.has_effects => lowered,
            Err(Undefined::Invalid(_)) => return Err(Failure::Refused),
            _ => return Err(Failure::Unproven),
        };
        let arguments = lowered.operands.iter().map(|&position| Some(values.get(&node.input(position)?)?.0));
        let results = arguments.collect::<Option<Vec<_>>>().and_then(|own| self.results(&lowered.program, &own));
        // A runtime may rely on a declared shape.
        let is_declared = |results: &Vec<Numbered>| results.iter().zip(&declared).all(|(it, ty)| it.1.ty.may_equal(ty));
        results.filter(is_declared).ok_or(Failure::Unproven)
    }

    fn results(&mut self, program: &Program, arguments: &[usize]) -> Option<Vec<Numbered>> {
        let (mut numbers, mut constants) = (HashMap::<Val, usize>::new(), HashMap::<Val, Tensor>::new());
        for val in program.vals() {
            (program.ty(val).is_static() && !program.element(val).is_quantized()).then_some(())?;
            let number = match program.source(val) {
                Source::Input(position) => arguments[*position],
                Source::Constant(tensor) => self.of_constant(constants.entry(val).or_insert(tensor.clone())),
                Source::Instr(_) => {
                    let instr = program.producer(val).filter(|instr| instr.results.len() == 1)?;
                    match folded(program, instr, &constants) {
                        Some(tensor) => self.of_constant(constants.entry(val).or_insert(tensor)),
                        None => self.of_instr(program, instr.clone(), &numbers)?,
                    }
                }
            };
            numbers.insert(val, number);
        }
        let plain = |val: Val| Fact { ty: program.ty(val).clone(), known: Known::Nothing };
        let result = |val: &Val| (numbers[val], constants.get(val).map_or_else(|| plain(*val), Fact::from));
        Some(program.outputs.iter().map(result).collect())
    }

    fn of_instr(&mut self, program: &Program, mut instr: Instr, numbers: &HashMap<Val, usize>) -> Option<usize> {
        if matches!(instr.op, Op::Binary(Binary::Add | Binary::Mul)) {
            instr.operands.sort_by_key(|operand| numbers[operand]);
        }
        // No type here is quantized, so the two are alike.
        if instr.op == Op::Convert {
            instr.op = Op::Cast;
        }
        let operands = Vec::from_iter(instr.operands.iter().map(|operand| numbers[operand]));
        Some(match instr.op {
            Op::Reshape(_) => operands[0],
            _ => {
                let op = format!("{} {}", merged_form(program, &instr)?, program.element(instr.results[0]));
                self.number(op, operands)
            }
        })
    }

    fn of_constant(&mut self, tensor: &Tensor) -> usize {
        self.number(format!("constant {} {}", xxh3_128(tensor.bytes()), tensor.dtype()), Vec::new())
    }

    fn number(&mut self, op: String, operands: Vec<usize>) -> usize {
        let next = self.computed.len();
        *self.computed.entry((op, operands)).or_insert(next)
    }
}

fn folded(program: &Program, instr: &Instr, constants: &HashMap<Val, Tensor>) -> Option<Tensor> {
    let ty = program.ty(instr.results[0]);
    (program.inputs().is_empty() || ty.element_count()? <= MAX_FOLDED_ELEMENTS).then_some(())?;
    let operands = instr.operands.iter().map(|val| constants.get(val).cloned()).collect::<Option<Vec<_>>>()?;
    let stored = operands.iter().map(|operand| operand.bytes().len()).sum::<usize>();
    (ty.byte_size()? <= stored + MAX_GAINED_BYTES).then_some(())?;
    evaluate_op(&instr.op, &operands, std::slice::from_ref(ty)).ok()?.pop()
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
