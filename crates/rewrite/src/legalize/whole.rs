//! What is tried on a whole region, around the search that takes its ops one by one.

use std::collections::HashSet;

use inseam_ir::{DType, Exactness};
use inseam_ops::{Op, Program, Val, constant_part, rebuild};

use super::expand::{FLATTEN_GATHER, expansions};
use super::search::{MAX_DEPTH, Outcome, Search};
use super::{MOVE_DATA, REDUCE_RANK, RESPELL, indices, islands};
use crate::Interval;
use crate::core::{canonicalize, folding_exactness, is_lossless, tidy};

impl Search<'_> {
    /// Whether the target can run the program, supposing that its neighbours cancel the glue at its ends.
    pub fn can_legalize(&self, program: &Program, bounds: &[Interval]) -> bool {
        canonicalize(program)
            .ok()
            .and_then(|program| self.expand_all(&program, bounds, MAX_DEPTH))
            .is_some_and(|outcome| outcome.price.is_accepted())
    }

    /// The best form of a whole region's program. Some of it may still be refused.
    pub fn legalize(&self, program: &Program, bounds: &[Interval]) -> Option<Outcome> {
        let folding = constant_part_exactness(program);
        let composed = canonicalize(program).ok()?;
        let moves_data = program.instrs().iter().any(|instr| instr.op.is_movement());
        let as_written = (moves_data && program.instrs().len() > 1).then(|| tidy(program).ok()).flatten();
        let linear = self.with_flat_gathers(&composed, bounds);
        let narrow = indices::narrowed(linear.as_ref().unwrap_or(&composed), bounds);
        let outcomes = [Some(composed), as_written, linear, narrow].into_iter().flatten().filter_map(|start| {
            let closed = islands::close(self, &start, bounds)?;
            let mut outcome = self.expand_all(&closed.program, bounds, MAX_DEPTH)?;
            outcome.program = self.hoist_casts(&outcome.program)?;
            outcome.price = self.price(&outcome.program, false);
            if outcome.price.is_too_long {
                // Cancels each join of a split op against the slices of the next.
                let direct = canonicalize(&outcome.program).ok().map(|direct| (self.price(&direct, false), direct));
                if let Some(better) = direct.filter(|(price, _)| *price < outcome.price) {
                    (outcome.price, outcome.program) = better;
                }
            }
            outcome.exactness = outcome.exactness.max(closed.exactness).max(folding);
            outcome.mechanism = match (closed.mechanism, outcome.mechanism) {
                (RESPELL, RESPELL) if program.instrs().iter().all(|instr| instr.op.is_movement()) && moves_data => {
                    MOVE_DATA
                }
                (RESPELL, own) | (own, _) => own,
            };
            Some(outcome)
        });
        outcomes.reduce(|best, other| if other.beats(&best) { other } else { best })
    }

    /// The same ops between reshapes, in the first other shape that the target accepts.
    pub fn in_another_shape(&self, program: &Program, bounds: &[Interval]) -> Option<Outcome> {
        let regroupings = expansions().iter().filter(|expansion| expansion.mechanism == REDUCE_RANK);
        regroupings.flat_map(|expansion| (0..expansion.variants).map(move |variant| (expansion, variant))).find_map(
            |(expansion, variant)| {
                let mut class = None;
                let program = self.replace_units(program, bounds, |op| {
                    let (program, exactness) = op.expanded(expansion, variant).ok()?;
                    class = class.max(Some(exactness));
                    Some(program)
                })?;
                let price = self.price(&program, false);
                price.is_accepted().then_some(Outcome { program, price, exactness: class?, mechanism: REDUCE_RANK })
            },
        )
    }

    /// Coordinates are usually joined just before a gather takes them apart, and only the whole region shows that.
    fn with_flat_gathers(&self, program: &Program, bounds: &[Interval]) -> Option<Program> {
        program.instrs().iter().find(|instr| instr.op == Op::GatherNd)?;
        let flat = self.replace_units(&indices::without_idle_choices(program, bounds)?, bounds, |op| {
            op.expanded(&FLATTEN_GATHER, 0).ok().map(|(program, _)| program)
        })?;
        canonicalize(&tidy(&flat).ok()?).ok()
    }

    /// Casts integers to floats before a refused op moves them rather than after, so that one cast can serve many.
    fn hoist_casts(&self, program: &Program) -> Option<Program> {
        if self.limits.exact_in_float.is_none() {
            return Some(program.clone());
        }
        let hoisted = rebuild(program, |out, instr, operands| {
            let to_float = (instr.op == Op::Cast || is_lossless(program, instr))
                && program.ty(instr.results[0]).dtype() == DType::F32;
            if !to_float || out.ty(operands[0]).element.is_quantized() {
                return out.emit_copy(program, instr, operands);
            }
            let (mut source, mut moves) = (operands[0], Vec::new());
            while let Some(above) = out
                .producer(source)
                .filter(|above| matches!(above.op, Op::Reshape(_) | Op::Slice(_) | Op::Transpose(_)))
            {
                moves.push(above.op.clone());
                source = above.operands[0];
            }
            let cast = out.emit_as(Op::Cast, &[source], DType::F32)?;
            Ok(vec![moves.into_iter().rev().try_fold(cast, |val, op| out.emit(op, &[val]))?])
        });
        let hoisted = tidy(&hoisted.ok()?).ok()?;
        Some(if self.price(&hoisted, false) < self.price(program, false) { hoisted } else { program.clone() })
    }
}

/// The class of folding those instructions that have only constant operands.
fn constant_part_exactness(program: &Program) -> Exactness {
    let mut constant: HashSet<Val> = program.vals().filter(|&val| program.tensor(val).is_some()).collect();
    let mut results = Vec::new();
    for instr in program.instrs() {
        if instr.operands.iter().all(|val| constant.contains(val)) {
            constant.extend(&instr.results);
            results.extend(&instr.results);
        }
    }
    constant_part(program, &results).map_or(Exactness::Rounding, |part| folding_exactness(&part))
}
