//! Quantization steps that float16 cannot count.

use inseam_eval::FLOAT16_MAX;
use inseam_ir::{DType, Graph, Patch};
use inseam_ops::{Binary, Instr, Op, Program, Val};

use crate::ranges::{self, Interval};

pub(super) const PAST_FLOAT16: &str = "its steps would pass the end of float16";

/// Whether the program turns floats into unsigned 16-bit steps, or back. Quantized data fills its type, so float16
/// would overflow at the top, and round by 32 steps around a zero point in the middle.
pub(super) fn pass_float16(program: &Program, bounds: &[Interval]) -> bool {
    let steps = |instr: &Instr| {
        let ends = matches!(instr.op, Op::Cast | Op::Convert).then(|| [instr.operands[0], instr.results[0]])?;
        let is_float = ends.iter().any(|&val| program.ty(val).dtype().is_float());
        ends.into_iter().find(|&val| is_float && program.element(val) == DType::U16.into())
    };
    let steps = Vec::from_iter(program.instrs().iter().filter_map(steps).filter(|&val| program.tensor(val).is_none()));
    !steps.is_empty() && {
        let known = ranges::of_program(program, bounds);
        steps.iter().any(|val| known[val].magnitude() > FLOAT16_MAX)
    }
}

/// Whether the program scales 32-bit integers, such as a layer's sums, that float16 holds only once they are scaled.
pub(super) fn are_wide_sums(program: &Program, bounds: &[Interval]) -> bool {
    let is_wide = |(&input, bounds): (&Val, &Interval)| {
        program.element(input) == DType::I32.into() && bounds.magnitude() > FLOAT16_MAX
    };
    let scales = |instr: &Instr| instr.op == Op::Binary(Binary::Mul) && program.ty(instr.results[0]).dtype().is_float();
    program.inputs().iter().zip(bounds).next().is_some_and(is_wide)
        && program.instrs().iter().all(|instr| instr.op.is_elementwise() || instr.op.is_movement())
        && program.instrs().iter().any(scales)
}

/// Whether a patch has 16-bit steps saturate in floats, at a bound that float16 turns into infinity. Any operand beyond
/// the quantized range would then give infinity, and seeded inputs seldom bring one.
pub(super) fn saturate_past_float16(graph: &Graph, Patch { region, body, .. }: &Patch) -> bool {
    let mut results = region.nodes.iter().flat_map(|&node| &graph[node].outputs);
    let floats = body.values().filter(|(_, value)| value.ty.dtype().is_float());
    let mut bounds = floats.filter_map(|(_, value)| value.tensor()?.uniform_value());
    results.any(|&value| graph[value].ty.dtype() == DType::U16)
        && bounds.any(|bound| FLOAT16_MAX < bound && bound <= u16::MAX.into())
}
