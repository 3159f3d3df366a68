use inseam_ir::{EntitySet, Exactness, IdMap, Tensor};
use inseam_ops::{Binary, Instr, Op, Program, Result, Unary, Undefined, Val};

use super::is_lossless;

/// Copies a program, letting `replace` append something else for each instruction, given its operands in the copy.
pub(crate) fn rebuild(
    program: &Program,
    mut replace: impl FnMut(&mut Program, &Instr, &[Val]) -> Result<Vec<Val>>,
) -> Result<Program> {
    let mut out = Program::new();
    let mut copies: IdMap<Val, Val> =
        program.inputs().iter().map(|&val| (val, out.input(program.ty(val).clone()))).collect();
    let translate = |out: &mut Program, copies: &mut IdMap<Val, Val>, vals: &[Val]| -> Result<Vec<Val>> {
        let copy = |&val: &Val| match (copies.get(&val), program.tensor(val)) {
            (Some(&copy), _) => Ok(copy),
            (None, Some(tensor)) => Ok(*copies.entry(val).or_insert(out.constant(tensor.clone()))),
            (None, None) => Err(Undefined::Invalid("a value is read that nothing computes".into())),
        };
        vals.iter().map(copy).collect()
    };
    for instr in program.instrs() {
        let operands = translate(&mut out, &mut copies, &instr.operands)?;
        copies.extend(instr.results.iter().copied().zip(replace(&mut out, instr, &operands)?));
    }
    out.outputs = translate(&mut out, &mut copies, &program.outputs)?;
    Ok(out)
}

/// Drops the instructions that no output needs.
pub(crate) fn prune(program: &Program) -> Result<Program> {
    let needed = needed_vals(program);
    rebuild(program, |out, instr, operands| match (is_needed(&needed, instr), operands.first()) {
        (false, Some(&placeholder)) => Ok(vec![placeholder; instr.results.len()]),
        _ => out.emit_copy(program, instr, operands),
    })
}

/// Whether [`prune`] would drop nothing.
pub(crate) fn is_pruned(program: &Program) -> bool {
    let needed = needed_vals(program);
    program.instrs().iter().all(|instr| is_needed(&needed, instr))
        && program.vals().all(|val| program.tensor(val).is_none() || needed.contains(val))
}

fn needed_vals(program: &Program) -> EntitySet<Val> {
    let mut needed = EntitySet::new();
    needed.extend(program.outputs.iter().copied());
    for instr in program.instrs().iter().rev() {
        if is_needed(&needed, instr) {
            needed.extend(instr.operands.iter().copied());
        }
    }
    needed
}

fn is_needed(needed: &EntitySet<Val>, instr: &Instr) -> bool {
    instr.results.iter().any(|&result| needed.contains(result))
}

/// Runs a program of the legalizers, in which a lossless `Convert` marks a `Cast` that can be undone.
pub(crate) fn evaluate(program: &Program, inputs: &[Tensor]) -> Option<Vec<Tensor>> {
    let plain = rebuild(program, |out, instr, operands| match is_lossless(program, instr) {
        true => Ok(vec![out.emit_as(Op::Cast, operands, program.element(instr.results[0]))?]),
        false => out.emit_copy(program, instr, operands),
    });
    inseam_eval::evaluate(&plain.ok()?, inputs).ok()
}

/// Whether every runtime would compute the same bits as the interpreter does.
pub(crate) fn folding_exactness(program: &Program) -> Exactness {
    let is_exact = |instr: &Instr| {
        let mut elements = instr.operands.iter().chain(&instr.results).map(|&val| &program.ty(val).element);
        match &instr.op {
            Op::Select | Op::Cast | Op::Gather { .. } | Op::GatherNd => true,
            op if op.is_movement() => true,
            Op::Convert => program.ty(instr.results[0]).dtype().is_float(),
            Op::Binary(op) if op.is_comparison() => elements.all(|element| !element.is_quantized()),
            // IEEE 754 fixes these to the bit, and not the transcendental functions or the order of a sum.
            Op::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div | Binary::Max | Binary::Min)
            | Op::Unary(Unary::Neg | Unary::Abs | Unary::Floor | Unary::Ceil | Unary::Sqrt | Unary::Clamp { .. }) => {
                elements.all(|element| !element.is_quantized())
            }
            _ => elements.all(|element| !element.is_quantized() && !element.dtype.is_float()),
        }
    };
    // A runtime may fuse or reorder the steps of an op that rounds more than once.
    let rounds = |instr: &&Instr| {
        matches!(instr.op, Op::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div) | Op::Unary(Unary::Sqrt))
            && program.ty(instr.results[0]).dtype().is_float()
    };
    if program.instrs().iter().all(is_exact) && program.instrs().iter().filter(rounds).count() <= 1 {
        Exactness::Exact
    } else {
        Exactness::Rounding
    }
}
