use inseam_ir::{Exactness, Tensor};
use inseam_ops::{Binary, Instr, Op, Program, Unary, rebuild};

use super::is_lossless;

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
