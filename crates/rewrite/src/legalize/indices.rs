//! Gives gathers int32 indices. Every valid index fits, so this needs no proof of a range.

use std::collections::HashMap;

use inseam_ir::DType;
use inseam_ops::{Binary, Instr, Op, Program, Result, Val, rebuild};

use crate::core::tidy;
use crate::ranges::{self, Interval};

/// How far above a gather its indices are narrowed.
const MAX_DEPTH: usize = 16;

/// `None` if no gather has int64 indices.
pub(super) fn narrowed(program: &Program, bounds: &[Interval]) -> Option<Program> {
    let is_wide = |instr: &Instr| {
        let is_small = || program.ty(instr.operands[0]).element_count().is_some_and(|count| count <= i32::MAX as usize);
        matches!(instr.op, Op::Gather { .. }) && program.ty(instr.operands[1]).dtype() == DType::I64 && is_small()
    };
    program.instrs().iter().find(|instr| is_wide(instr))?;
    let mut copies = HashMap::new();
    let narrow = rebuild(&without_idle_choices(program, bounds)?, |out, instr, operands| match (&instr.op, operands) {
        (Op::Gather { .. }, &[data, indices]) if out.ty(indices).dtype() == DType::I64 && out.ty(data).is_static() => {
            let indices = in_int32(out, indices, &mut copies, MAX_DEPTH)?;
            Ok(vec![out.emit(instr.op.clone(), &[data, indices])?])
        }
        _ => out.emit_copy(program, instr, operands),
    });
    tidy(&narrow.ok()?).ok()
}

/// Drops each choice by a comparison that the ranges decide, such as the one that counts negative indices from the end.
pub(super) fn without_idle_choices(program: &Program, bounds: &[Interval]) -> Option<Program> {
    let known = ranges::of_program(program, bounds);
    let never_holds = |condition: Val| match program.producer(condition) {
        Some(Instr { op: Op::Binary(Binary::Less), operands, .. }) => {
            known[&operands[0]].low >= known[&operands[1]].high
        }
        _ => false,
    };
    let decided = rebuild(program, |out, instr, operands| match instr.op {
        Op::Select if never_holds(instr.operands[0]) && out.ty(operands[2]) == program.ty(instr.results[0]) => {
            Ok(vec![operands[2]])
        }
        _ => out.emit_copy(program, instr, operands),
    });
    decided.ok()
}

/// The low 32 bits of a value. Sums, products and moves give those from the low bits of their operands.
fn in_int32(out: &mut Program, wide: Val, copies: &mut HashMap<Val, Val>, depth: usize) -> Result<Val> {
    if let Some(&narrow) = copies.get(&wide) {
        return Ok(narrow);
    }
    let narrow = match out.producer(wide).cloned().filter(|_| depth > 0) {
        Some(Instr { op: Op::Cast | Op::Convert, operands, .. }) if out.element(operands[0]) == DType::I32.into() => {
            operands[0]
        }
        Some(Instr { op, mut operands, .. })
            if op.is_movement() || matches!(op, Op::Select | Op::Binary(Binary::Add | Binary::Sub | Binary::Mul)) =>
        {
            for operand in &mut operands[usize::from(op == Op::Select)..] {
                *operand = in_int32(out, *operand, copies, depth - 1)?;
            }
            out.emit(op, &operands)?
        }
        _ => out.cast(wide, DType::I32)?,
    };
    copies.insert(wide, narrow);
    Ok(narrow)
}
