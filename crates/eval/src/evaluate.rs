//! Evaluates pure ops once, without a plan.

use inseam_ir::{Element, IdTable, Tensor, TensorType};
use inseam_ops::{Op, Program, Source, Val};

use crate::buffer::{Buffer, aligned};
use crate::error::{Result, fail};
use crate::kernels::{self, Arg, Bounds, KernelSpec};

/// Computes the outputs of a program that runs no graphs and touches no state.
pub fn evaluate(program: &Program, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    if inputs.len() != program.inputs().len() {
        fail!(Invalid, "{} inputs are given where {} are needed", inputs.len(), program.inputs().len());
    }
    for (input, &val) in inputs.iter().zip(program.inputs()) {
        if !input.ty().may_equal(program.ty(val)) {
            fail!(Invalid, "an input is {} where {} is needed", input.ty(), program.ty(val));
        }
    }
    let given = |val: Val| match program.source(val) {
        Source::Input(position) => Some(inputs[*position].clone()),
        _ => program.tensor(val).cloned(),
    };
    let mut values: IdTable<Val, Tensor> = program.vals().filter_map(|val| Some((val, given(val)?))).collect();
    let reads = program.instrs().iter().map(|instr| &instr.operands[..]).chain([&program.outputs[..]]).enumerate();
    let last_reads: IdTable<Val, usize> = reads.flat_map(|(at, vals)| vals.iter().map(move |&val| (val, at))).collect();
    for (at, instr) in program.instrs().iter().enumerate() {
        let types: Vec<TensorType> = instr.results.iter().map(|&val| program.ty(val).clone()).collect();
        let operands = Vec::from_iter(instr.operands.iter().map(|&val| values[val].clone()));
        values.extend(instr.results.iter().copied().zip(evaluate_op(&instr.op, &operands, &types)?));
        instr.operands.iter().filter(|&&val| last_reads[val] == at).for_each(|&val| drop(values.remove(val)));
    }
    Ok(program.outputs.iter().map(|&val| values[val].clone()).collect())
}

/// Computes one pure op. `results` gives the element types, and as much of the shapes as is known.
pub fn evaluate_op(op: &Op, operands: &[Tensor], results: &[TensorType]) -> Result<Vec<Tensor>> {
    let elements: Vec<Element> = results.iter().map(|ty| ty.element.clone()).collect();
    let tensors = apply(op, operands, &elements)?;
    for (tensor, ty) in tensors.iter().zip(results) {
        if !tensor.ty().may_equal(ty) {
            fail!(Invalid, "a result is {} where {ty} is expected", tensor.ty());
        }
    }
    Ok(tensors)
}

/// Computes one pure op, with result shapes that follow from the operands.
pub(crate) fn apply(op: &Op, operands: &[Tensor], elements: &[Element]) -> Result<Vec<Tensor>> {
    let tensors = match op {
        _ if op.needs_module() => fail!(Unsupported, "{op:?} outside a module"),
        Op::Routine(routine) => routine.0.run(operands)?,
        Op::Fourier { inverse, bins } => {
            infer(op, operands, elements)?;
            vec![crate::fourier::transform(&operands[0], *inverse, *bins)]
        }
        _ => {
            let operands = operands.iter().cloned().map(aligned).collect::<Result<Vec<_>>>()?;
            let results = infer(op, &operands, elements)?;
            results
                .iter()
                .enumerate()
                .map(|(which, result)| compute(op, &operands, result, which))
                .collect::<Result<_>>()?
        }
    };
    if tensors.len() != elements.len() {
        fail!(Invalid, "{op:?} has {} results, not {}", tensors.len(), elements.len());
    }
    Ok(tensors)
}

/// Applies the op's type rule, on whose checks the kernels rely.
fn infer(op: &Op, operands: &[Tensor], elements: &[Element]) -> Result<Vec<Arg>> {
    let mut program = Program::new();
    let inputs: Vec<Val> = operands.iter().map(|tensor| program.input(tensor.ty())).collect();
    let results = match elements {
        [element] => vec![program.emit_as(op.clone(), &inputs, element.clone())?],
        _ => program.emit_all(op.clone(), &inputs)?,
    };
    results.iter().map(|&val| Ok(Arg::new(program.element(val), program.shape(val)?))).collect()
}

fn compute(op: &Op, operands: &[Tensor], result: &Arg, which: usize) -> Result<Tensor> {
    if kernels::keeps_bytes(op)
        && let Some(same) = operands[0].reinterpreted(result.element.clone(), result.shape.to_vec())
    {
        return Ok(same);
    }
    let mut buffer = Buffer::recycled(result.byte_size())?;
    let mut args: Vec<Arg> = operands.iter().map(Arg::from).collect();
    // Weights that are used once may not be worth packing.
    if kernels::packs_any_weights(op, args.iter().chain([result])) {
        args[1].constant = None;
    }
    let kernel = kernels::prepare(op, &KernelSpec { operands: &args, result, which, bounds: Bounds::NONE })?;
    kernel(&operands.iter().map(|tensor| &tensor.bytes()[..]).collect::<Vec<_>>(), &mut buffer)?;
    Ok(buffer.into_tensor(&result.element, &result.shape))
}
