//! Elementwise functions of bytes, which have few enough cases to try them all.

use inseam_ir::{Exactness, Tensor, TensorType};
use inseam_ops::{Program, Val};

use super::evaluate;

pub(crate) fn is_byte(ty: &TensorType) -> bool {
    ty.dtype().bits() == 8 && ty.element.per_tensor().is_some()
}

/// The same as [`on_every_byte`], for a program that gives bytes.
fn all_cases(program: &Program) -> Option<Vec<i64>> {
    program.outputs.iter().all(|&val| is_byte(program.ty(val))).then(|| on_every_byte(program)?.to_ints())?
}

/// The outputs of an elementwise program of one or two bytes, for every input.
pub(crate) fn on_every_byte(program: &Program) -> Option<Tensor> {
    let is_pointwise = program.instrs().iter().all(|instr| instr.op.is_elementwise())
        && program.vals().filter_map(|val| program.tensor(val)).all(|tensor| tensor.element_count() == 1);
    if !is_pointwise
        || !(1..=2).contains(&program.inputs().len())
        || !program.inputs().iter().all(|&val| is_byte(program.ty(val)))
    {
        return None;
    }
    let cases = 256usize.pow(program.inputs().len() as u32);
    let every = |(position, &val): (usize, &Val)| {
        let (low, _) = program.ty(val).dtype().bounds()?;
        let values: Vec<i64> = (0..cases).map(|case| low + ((case >> (8 * position)) % 256) as i64).collect();
        Some(Tensor::from_ints(program.element(val), vec![cases], &values))
    };
    let inputs: Vec<Tensor> = program.inputs().iter().enumerate().map(every).collect::<Option<_>>()?;
    let mut flat = Program::new();
    let arguments: Vec<Val> = inputs.iter().map(|tensor| flat.input(tensor.ty())).collect();
    flat.outputs = flat.inline(program, &arguments).ok()?;
    evaluate(&flat, &inputs)?.into_iter().next().filter(|outputs| outputs.element_count() == cases)
}

/// The class that `candidate` has as a stand-in for `original`, or `Some(None)` if it is more than a step off.
/// `None` if not every case can be tried.
pub(crate) fn fidelity(original: &Program, candidate: &Program) -> Option<Option<Exactness>> {
    let (expected, found) = (all_cases(original)?, all_cases(candidate)?);
    Some(match expected.iter().zip(found).map(|(expected, found)| (expected - found).abs()).max()? {
        0 => Some(Exactness::Exact),
        1 => Some(Exactness::Rounding),
        _ => None,
    })
}

/// The stored output for each stored input, from the least, of a function of one byte.
pub(crate) fn table_of(program: &Program) -> Option<Vec<i64>> {
    let same_shape = program.ty(*program.inputs().first()?).dims() == program.ty(*program.outputs.first()?).dims();
    (program.inputs().len() == 1 && same_shape).then(|| all_cases(program))?
}
