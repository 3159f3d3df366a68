//! Float stretches between a dequantize and a quantize, computed in integers.

use std::collections::HashMap;

use inseam_ir::{DType, Exactness, Tensor};
use inseam_ops::{Binary, Op, Program, Unary, Val, prune, rebuild};

use super::expand::{TABLE_FORMS, with_table};
use super::search::{Outcome, Search};
use super::{CLOSE_ISLAND, RESPELL};
use crate::core::{Price, evaluate, fidelity, is_byte, table_of};
use crate::ranges::{self, Interval};

/// Longer stretches are real float computation, not a gap in a converter's table of ops.
const MAX_ISLAND_OPS: usize = 32;
const MAX_TABLE_ENTRIES: f64 = 8192.0;

/// Replaces each island that the target refuses and that has an integer form within one step.
pub(super) fn close(search: &Search<'_>, program: &Program, bounds: &[Interval]) -> Option<Outcome> {
    let program = &with_moves_last(program)?;
    let known = ranges::of_program(program, bounds);
    let (mut exactness, mut mechanism) = (Exactness::Exact, RESPELL);
    let closed = rebuild(program, |out, instr, operands| {
        let is_quantize =
            instr.op == Op::Convert && out.ty(operands[0]).dtype().is_float() && is_byte(program.ty(instr.results[0]));
        let found =
            is_quantize.then(|| island_ending_in(program, instr.results[0])).flatten().and_then(|(island, sources)| {
                let bounds: Vec<Interval> = sources.iter().map(|source| known[source]).collect();
                best_form(search, &island, &bounds)
            });
        let results = out.emit_copy(program, instr, operands)?;
        let Some((outcome, (_, sources))) = found.zip(island_ending_in(out, results[0])) else { return Ok(results) };
        (exactness, mechanism) = (exactness.max(outcome.exactness), CLOSE_ISLAND);
        out.inline(&outcome.program, &sources)
    });
    Some(Outcome { program: prune(&closed.ok()?).ok()?, price: Price::default(), exactness, mechanism })
}

/// The elementwise float ops above `end` as a program, and the integer values from which it starts.
fn island_ending_in(program: &Program, end: Val) -> Option<(Program, Vec<Val>)> {
    fn copy(
        program: &Program,
        val: Val,
        island: &mut Program,
        copies: &mut HashMap<Val, Val>,
        sources: &mut Vec<Val>,
        budget: usize,
    ) -> Option<Val> {
        let instr = program.producer(val).filter(|instr| instr.op.is_elementwise() && budget > 0)?;
        let mut operands = Vec::new();
        for &operand in &instr.operands {
            let copied = match (copies.get(&operand), program.tensor(operand)) {
                (Some(&copied), _) => copied,
                (_, Some(tensor)) => island.constant(tensor.clone()),
                _ if !program.ty(operand).dtype().is_float() => {
                    sources.push(operand);
                    island.input(program.ty(operand).clone())
                }
                _ => copy(program, operand, island, copies, sources, budget - 1)?,
            };
            copies.insert(operand, copied);
            operands.push(copied);
        }
        island.emit_as(instr.op.clone(), &operands, program.element(val)).ok()
    }
    let (mut island, mut sources) = (Program::new(), Vec::new());
    island.outputs = vec![copy(program, end, &mut island, &mut HashMap::new(), &mut sources, MAX_ISLAND_OPS)?];
    Some((island, sources))
}

fn best_form(search: &Search<'_>, island: &Program, bounds: &[Interval]) -> Option<Outcome> {
    let own = Some(search.price(island, false)).filter(|price| !price.is_accepted())?;
    let mut forms: Vec<(Program, Exactness)> = Vec::new();
    forms.extend(
        in_integers(island).and_then(|form| Some((fidelity(island, &form)??, form))).map(|(class, form)| (form, class)),
    );
    if let Some(table) = table_of(island) {
        let (input, output) = (island.ty(island.inputs()[0]), island.ty(island.outputs[0]));
        forms.extend(
            (0..TABLE_FORMS)
                .filter_map(|variant| with_table(input, output, &table, variant))
                .map(|form| (form, Exactness::Exact)),
        );
    }
    forms.extend(by_position(island, bounds).map(|form| (form, Exactness::Exact)));
    let outcomes = forms.into_iter().filter_map(|(form, exactness)| {
        let outcome = search.expand_all(&form, bounds, 2)?;
        Some(Outcome { exactness: outcome.exactness.max(exactness), ..outcome })
    });
    let allowed = outcomes.filter(|outcome| {
        outcome.price.faults == 0
            && outcome.price.refused < own.refused
            && search.selector.settings.allows(CLOSE_ISLAND, outcome.exactness)
    });
    allowed.reduce(|best, other| if other.beats(&best) { other } else { best })
}

/// An island of one op, as that op on the quantized values.
fn in_integers(island: &Program) -> Option<Program> {
    let mut computing = island.instrs().iter().filter(|instr| instr.op != Op::Convert);
    let element = island.element(island.outputs[0]);
    let mut form = Program::new();
    let inputs: HashMap<Val, Val> =
        island.inputs().iter().map(|&val| (val, form.input(island.ty(val).clone()))).collect();
    let quantized = |val: Val| inputs.get(island.producer(val)?.operands.first()?).copied();
    let (op, operands) = match (computing.next(), computing.next()) {
        (None, _) => (Op::Convert, form.inputs().to_vec()),
        (Some(only), None) => match &only.op {
            Op::Unary(Unary::Square) => (Op::Binary(Binary::Mul), vec![quantized(only.operands[0])?; 2]),
            Op::Binary(Binary::Pow) if island.tensor(only.operands[1])?.uniform_value()?.round() == 2.0 => {
                (Op::Binary(Binary::Mul), vec![quantized(only.operands[0])?; 2])
            }
            op => (op.clone(), only.operands.iter().map(|&val| quantized(val)).collect::<Option<_>>()?),
        },
        _ => return None,
    };
    form.outputs = vec![form.emit_as(op, &operands, element).ok()?];
    (form.ty(form.outputs[0]) == island.ty(island.outputs[0])).then_some(form)
}

/// An island that starts from one int32 of a small range, as a look-up of its results.
fn by_position(island: &Program, bounds: &[Interval]) -> Option<Program> {
    let (&[input], &[Interval { low, high }]) = (island.inputs(), bounds) else { return None };
    let has_only_scalars = island.vals().filter_map(|val| island.tensor(val)).all(|tensor| tensor.shape().is_empty());
    if island.element(input) != DType::I32.into() || high - low >= MAX_TABLE_ENTRIES || !has_only_scalars {
        return None;
    }
    let every: Vec<i64> = (low.ceil() as i64..=high.floor() as i64).collect();
    let every = Tensor::int32s(&every);
    let mut tabulated = Program::new();
    let argument = tabulated.input(every.ty());
    tabulated.outputs = tabulated.inline(island, &[argument]).ok()?;

    let mut form = Program::new();
    let (mut positions, table) =
        (form.input(island.ty(input).clone()), form.constant(evaluate(&tabulated, &[every])?.pop()?));
    if low.ceil() != 0.0 {
        let offset = form.scalar_like(positions, -low.ceil()).ok()?;
        positions = form.binary(Binary::Add, positions, offset).ok()?;
    }
    form.outputs = vec![form.emit(Op::Gather { axis: 0, batch_dims: 0 }, &[table, positions]).ok()?];
    Some(form)
}

/// Puts elementwise ops on one float tensor before the reshapes and transposes above them, so that those do not cut an
/// island in two.
fn with_moves_last(program: &Program) -> Option<Program> {
    let quantizes = |instr: &inseam_ops::Instr| instr.op == Op::Convert && is_byte(program.ty(instr.results[0]));
    if !program.instrs().iter().any(quantizes) {
        return Some(program.clone());
    }
    let moved = rebuild(program, |out, instr, operands| {
        let (Some((&x, others)), true) = (operands.split_first(), instr.op.is_elementwise()) else {
            return out.emit_copy(program, instr, operands);
        };
        let is_alone = out.ty(x).dtype().is_float()
            && others.iter().all(|&other| out.tensor(other).is_some() && out.rank(other) == 0);
        let (mut source, mut moves) = (x, Vec::new());
        while let Some(above) =
            out.producer(source).filter(|above| is_alone && matches!(above.op, Op::Reshape(_) | Op::Transpose(_)))
        {
            moves.push(above.op.clone());
            source = above.operands[0];
        }
        let starts_in_island = out.producer(source).is_some_and(|above| above.op.is_elementwise());
        if !starts_in_island {
            return out.emit_copy(program, instr, operands);
        }
        let result = out.emit_copy(program, instr, &[&[source], others].concat())?[0];
        Ok(vec![moves.into_iter().rev().try_fold(result, |val, op| out.emit(op, &[val]))?])
    });
    prune(&moved.ok()?).ok()
}
