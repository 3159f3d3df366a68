//! Instruction selection by search: each op that the target refuses is expanded in every known way, several levels
//! deep, and the cheapest result that the target accepts is kept.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use inseam_ir::{DType, Exactness};
use inseam_ops::{Instr, Op, Program, Unary, Val};
use inseam_targets::{Precision, Target};

use super::RESPELL;
use super::expand::{Expansion, Limits, Site, expansions};
use crate::core::{Price, Selector, Unit, tidy, units};
use crate::ranges::{self, Interval};

pub(super) const MAX_DEPTH: usize = 4;

/// Bounds the time spent on an op that has no cure.
const MAX_ATTEMPTS_PER_OP: usize = 600;

/// What may stand in for an integer or boolean type that the target lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Carriers {
    Integers,
    /// Floats too. The casts at the ends pay only if whole stretches change, so the planner is offered both.
    Floats,
}

pub(super) struct Outcome {
    pub program: Program,
    pub price: Price,
    pub exactness: Exactness,
    /// The rewrite after which the result is named.
    pub mechanism: &'static str,
}

impl Outcome {
    pub fn beats(&self, other: &Outcome) -> bool {
        let rank = |outcome: &Outcome| {
            (outcome.price.faults, outcome.price.refused, outcome.exactness, outcome.price.microseconds)
        };
        rank(self) < rank(other)
    }
}

/// An expansion, by its position in the table, and its variant.
type Way = (usize, usize);

pub(super) struct Search<'a> {
    pub selector: Selector<'a>,
    pub limits: Limits,
    /// The best way for each form of op met so far. It only saves time: a way is always applied afresh.
    best: RefCell<HashMap<String, Option<Way>>>,
    /// Forms that are being expanded. Meeting one again is going in circles.
    open: RefCell<HashSet<String>>,
    attempts_left: std::cell::Cell<usize>,
}

impl<'a> Search<'a> {
    pub fn new(selector: Selector<'a>, carriers: Carriers) -> Search<'a> {
        let is_half = selector.target.is_some_and(|target| target.precision() == Precision::Fp16);
        let exact_in_float = if is_half { 2048.0 } else { 16_777_216.0 };
        let limits = Limits {
            max_rank: selector.target.and_then(Target::max_rank).unwrap_or(4).min(4),
            is_single_precision: !is_half,
            exact_in_float: (carriers == Carriers::Floats).then_some(exact_in_float),
        };
        Search { selector, limits, best: RefCell::default(), open: RefCell::default(), attempts_left: 0.into() }
    }

    /// Copies a program, with what `replace` gives for each unit.
    pub fn replace_units(
        &self,
        program: &Program,
        bounds: &[Interval],
        mut replace: impl FnMut(&Site, &Unit) -> Option<Program>,
    ) -> Option<Program> {
        let (known, mut out) = (ranges::of_program(program, bounds), Program::new());
        let mut copies: HashMap<Val, Val> =
            program.inputs().iter().map(|&val| (val, out.input(program.ty(val).clone()))).collect();
        copies.extend(program.vals().filter_map(|val| Some((val, out.constant(program.tensor(val)?.clone())))));
        for unit in units(program) {
            let site = Site::of(program, &unit, &known, self.limits);
            let replacement = replace(&site, &unit).or_else(|| site.unchanged())?;
            let results =
                out.inline(&replacement, &site.sources.iter().map(|val| copies[val]).collect::<Vec<_>>()).ok()?;
            copies.extend(unit.results.iter().copied().zip(results));
        }
        out.outputs = program.outputs.iter().map(|val| copies[val]).collect();
        Some(out)
    }

    /// Expands each unit that needs it, and cancels the glue between them.
    pub fn expand_all(&self, program: &Program, bounds: &[Interval], depth: usize) -> Option<Outcome> {
        let (mut exactness, mut mechanism) = (Exactness::Exact, RESPELL);
        let out = self.replace_units(program, bounds, |site, unit| {
            if self.open.borrow().is_empty() {
                self.attempts_left.set(MAX_ATTEMPTS_PER_OP);
            }
            let outcome = self.expand_unit(site, program, unit, depth)?;
            if mechanism == RESPELL || outcome.exactness > exactness {
                (exactness, mechanism) = (outcome.exactness, outcome.mechanism);
            }
            Some(outcome.program)
        })?;
        let program = tidy(&out).ok()?;
        Some(Outcome { price: self.price(&program, true), program, exactness, mechanism })
    }

    /// Something better than the unit, if the target does not take it as it is.
    fn expand_unit(&self, site: &Site, program: &Program, unit: &Unit, depth: usize) -> Option<Outcome> {
        let own = (!unit.is_glue && depth > 0)
            .then(|| self.selector.price(program, unit))
            .filter(|price| !price.is_accepted())?;
        // No way of computing floats from floats suits a device that has only integers.
        let is_float = |&val: &Val| program.ty(val).dtype().is_float();
        let has_only_integers = self.selector.target.is_some_and(|target| target.precision() == Precision::Integer);
        if has_only_integers && own.is_absent && unit.operands.iter().take(1).chain(&unit.results).all(is_float) {
            return None;
        }
        let form = form_of(site);
        if !self.open.borrow_mut().insert(form.clone()) {
            return None;
        }
        let key = format!("{depth} {form}");
        let remembered = self.best.borrow().get(&key).copied();
        let ways: Vec<Way> = match remembered {
            Some(way) => way.into_iter().collect(),
            None => expansions()
                .iter()
                .enumerate()
                .flat_map(|(index, expansion)| (0..expansion.variants).map(move |variant| (index, variant)))
                .collect(),
        };
        // Shallow cures are found first, and one that needs no further expansion is not improved on by going deeper.
        let mut best: Option<(Way, Outcome)> = None;
        let drafts: Vec<(Way, Outcome)> =
            ways.into_iter().filter_map(|way| Some((way, self.draft(site, &expansions()[way.0], way.1)?))).collect();
        let drafts: Vec<_> =
            drafts.into_iter().filter(|(_, draft)| !(own.is_absent && repeats(site, &draft.program))).collect();
        for remaining in if remembered.is_some() { depth - 1 } else { 0 }..depth {
            for (way, draft) in &drafts {
                let Some(outcome) = self.complete(draft, site, remaining, remembered.is_some()) else { continue };
                if best.as_ref().is_none_or(|(_, best)| outcome.beats(best)) {
                    best = Some((*way, outcome));
                }
            }
            if best.as_ref().is_some_and(|(_, best)| {
                best.price.is_accepted() && (best.exactness == Exactness::Exact || remaining > 0)
            }) {
                break;
            }
        }
        self.open.borrow_mut().remove(&form);
        let best = best.filter(|(_, best)| (best.price.faults, best.price.refused) < (own.faults, own.refused));
        if remembered.is_none() && (best.is_some() || self.attempts_left.get() > 0 || self.open.borrow().is_empty()) {
            self.best.borrow_mut().insert(key, best.as_ref().map(|(way, _)| *way));
        }
        best.map(|(_, outcome)| outcome)
    }

    fn draft(&self, site: &Site, expansion: &Expansion, variant: usize) -> Option<Outcome> {
        let (program, exactness) = site.expanded(expansion, variant)?;
        let allowed = self.selector.settings.allows(expansion.mechanism, exactness);
        allowed.then(|| Outcome { program, price: Price::default(), exactness, mechanism: expansion.mechanism })
    }

    fn complete(&self, draft: &Outcome, site: &Site, depth: usize, is_known_good: bool) -> Option<Outcome> {
        if !is_known_good {
            self.attempts_left.set(self.attempts_left.get().checked_sub(1)?);
        }
        let outcome = self.expand_all(&draft.program, &site.input_bounds, depth)?;
        Some(Outcome { exactness: outcome.exactness.max(draft.exactness), mechanism: draft.mechanism, ..outcome })
    }

    /// With `open_ends`, refused glue next to the program's inputs and outputs is taken to cancel.
    pub fn price(&self, program: &Program, open_ends: bool) -> Price {
        let units = units(program);
        let (mut near_inputs, mut near_outputs): (HashSet<Val>, HashSet<Val>) =
            (program.inputs().iter().copied().collect(), program.outputs.iter().copied().collect());
        let can_cancel = |unit: &&Unit| {
            let is_wide = |val: &Val| matches!(program.ty(*val).dtype(), DType::I64 | DType::U64 | DType::F64);
            unit.is_glue
                && (unit.op != Op::Convert
                    || self.limits.exact_in_float.is_some()
                    || unit.operands.iter().chain(&unit.results).any(is_wide))
        };
        for (forward, backward) in units.iter().filter(can_cancel).zip(units.iter().rev().filter(can_cancel)) {
            near_inputs.extend(near_inputs.contains(&forward.operands[0]).then_some(forward.results[0]));
            near_outputs.extend(near_outputs.contains(&backward.results[0]).then_some(backward.operands[0]));
        }
        let cancels = |unit: &Unit| {
            open_ends
                && can_cancel(&unit)
                && (near_inputs.contains(&unit.operands[0]) || near_outputs.contains(&unit.results[0]))
        };
        let prices = units.iter().map(|unit| (unit, self.selector.price(program, unit)));
        prices
            .filter(|(unit, price)| price.is_accepted() || !cancels(unit))
            .fold(Price::default(), |total, (_, price)| total + price)
    }
}

/// Whether a program holds the site's op again, on the same types, in a way that only its shapes can tell apart.
fn repeats(site: &Site, program: &Program) -> bool {
    let has_one_spelling = site.op.is_elementwise()
        || matches!(
            site.op,
            Op::Gather { .. } | Op::Concat { .. } | Op::Transpose(_) | Op::Softmax { .. } | Op::ArgExtreme { .. }
        );
    let same_kind = |op: &Op| {
        if op.is_elementwise() {
            *op == site.op
        } else {
            std::mem::discriminant(op) == std::mem::discriminant(&site.op)
        }
    };
    let same_types = |instr: &Instr| {
        let own = site.args.iter().map(|&arg| site.ty(arg).dtype());
        program.ty(instr.results[0]).dtype() == site.ty.dtype()
            && instr.operands.iter().zip(own).all(|(&val, own)| program.ty(val).dtype() == own)
    };
    has_one_spelling && program.instrs().iter().any(|instr| same_kind(&instr.op) && same_types(instr))
}

/// All that the choice of an expansion depends on, short of the contents of large constants.
fn form_of(site: &Site) -> String {
    let clamp = site.clamp.map(|(low, high)| Unary::Clamp { low, high });
    let mut form = format!("{:?} {clamp:?} {} {:?}", site.op, site.ty, site.args);
    for (&arg, bounds) in site.args.iter().zip(&site.bounds) {
        let _ = match site.tensor(arg) {
            Some(tensor) => write!(form, " const {tensor:?}"),
            None => write!(form, " {} {bounds:?}", site.ty(arg)),
        };
    }
    form
}
