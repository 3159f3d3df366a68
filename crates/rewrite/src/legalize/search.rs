//! Instruction selection by search: each op that the target refuses is expanded in every known way, several levels
//! deep, and the cheapest result that the target accepts is kept.

use std::cell::{Cell, LazyCell, RefCell};
use std::fmt::{Display, Write};

use inseam_ir::{DType, Exactness, IdMap, IdSet, Name, RegionKey};
use inseam_ops::{Instr, Op, Program, Unary, Val};
use inseam_rules::Role;
use inseam_targets::{Precision, Target};

use super::expand::{Built, Declined, Expansion, IsolatedOp, Limits, Shapes, expansions_under};
use super::tables::Room;
use super::{CLOSE_ISLAND, RESPELL};
use crate::Settings;
use crate::core::{Price, Selector, Unit, tidy, units, with_constant};
use crate::ranges::{self, Interval};
use crate::trace::{ATTEMPTS, is_watched};

pub(crate) const MAX_DEPTH: usize = 4;

/// Bounds the time spent on an op that cannot be legalized.
const MAX_ATTEMPTS_PER_OP: usize = 600;

/// What may stand in for an integer or boolean type that the target lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Carriers {
    Integers,
    /// Floats too. The casts at the ends pay only if whole stretches change, so the planner is offered both.
    Floats,
}

pub(crate) struct Outcome {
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

/// An expansion and its variant.
type Way<'a> = (Expansion<'a>, usize);

/// The best way to expand an op, if any improves on it.
type Found<'a> = (Option<(Way<'a>, Outcome)>, Attempts);

/// What became of each expansion that was tried for one op. It is filled only while a subscriber listens.
#[derive(Clone, Default)]
struct Attempts(Option<Vec<(String, String)>>);

impl Attempts {
    fn new() -> Attempts {
        Attempts(is_watched().then(Vec::new))
    }

    /// Keeps the last outcome of each way.
    fn note<T: Display>(&mut self, (expansion, variant): Way<'_>, outcome: impl FnOnce() -> T) {
        let Some(all) = &mut self.0 else { return };
        let Expansion { mechanism, name, variants, .. } = expansion;
        let variant = if variants > 1 { format!(" {}", variant + 1) } else { String::new() };
        let rewrite = format!("{mechanism} ({name}{variant})");
        all.retain(|(earlier, _)| *earlier != rewrite);
        all.push((rewrite, outcome().to_string()));
    }

    /// For several expansions at once.
    fn note_all(&mut self, rewrite: &str, outcome: &str) {
        self.0.iter_mut().for_each(|all| all.push((rewrite.into(), outcome.into())));
    }

    /// `depth` is 0 for an op of the model, 1 for an op that an expansion of that made, and so on.
    fn emit(&self, program: &Program, unit: &Unit, depth: usize) {
        for (rewrite, outcome) in self.0.iter().flatten() {
            let (rewrite, op, outcome) = (rewrite.as_str(), unit.describe(program), outcome.as_str());
            tracing::debug!(target: ATTEMPTS, rewrite, op = op.as_str(), outcome, depth);
        }
    }
}

pub(crate) struct Search<'a> {
    pub selector: Selector<'a>,
    pub limits: Limits,
    expansions: Vec<Expansion<'a>>,
    /// The rewrites of the search that are skipped, and those that must be exact.
    restricted: [Vec<Name>; 2],
    /// The best way for each signature met so far. It only saves time: a way is always applied afresh.
    best: RefCell<IdMap<String, (Option<Way<'a>>, Attempts)>>,
    /// The signatures of the ops that are being expanded. Meeting one again would be a cycle.
    open: RefCell<IdSet<String>>,
    attempts_left: Cell<usize>,
}

impl<'a> Search<'a> {
    pub fn new(selector: Selector<'a>, carriers: Carriers) -> Search<'a> {
        let is_half = selector.target.is_some_and(|target| target.precision() == Precision::Fp16);
        let exact_in_float = if is_half { 2048.0 } else { 16_777_216.0 };
        let limits = Limits {
            max_rank: selector.target.and_then(Target::max_rank).unwrap_or(4).min(4),
            is_single_precision: !is_half,
            exact_in_float: (carriers == Carriers::Floats).then_some(exact_in_float),
            split: Default::default(),
            table_room: Room::ANY,
        };
        let expansions = expansions_under(&selector.settings);
        let is_own = |name: &str| {
            name == CLOSE_ISLAND
                || expansions.iter().any(|expansion| expansion.mechanism == name)
                || selector.settings.rules.iter().any(|rule| rule.role() == Role::Expand && rule.name() == name)
        };
        let restricted = [selector.settings.skipped, selector.settings.exact_only];
        let restricted = restricted.map(|names| names.iter().filter(|name| is_own(name)).cloned().collect());
        Search {
            selector,
            restricted,
            limits,
            expansions,
            best: RefCell::default(),
            open: RefCell::default(),
            attempts_left: 0.into(),
        }
    }

    pub fn with_table_room(self, table_room: Room) -> Search<'a> {
        Search { limits: Limits { table_room, ..self.limits }, ..self }
    }

    /// Adds the target and the settings to a key. `None` while the run is watched, so that each search is seen.
    pub fn keyed(&self, key: RegionKey) -> Option<RegionKey> {
        let Settings { dialect, exactness, newest_runtime, stated_runtime, .. } = self.selector.settings;
        let target = self.selector.target.filter(|_| !is_watched())?;
        let key = key.with((target.name(), target.context(), dialect.revision(), newest_runtime, stated_runtime));
        Some(key.with((exactness as u8, &self.restricted)))
    }

    /// Copies a program, with what `replace` gives for each unit.
    pub fn replace_units(
        &self,
        program: &Program,
        bounds: &[Interval],
        mut replace: impl FnMut(&mut IsolatedOp) -> Option<Program>,
    ) -> Option<Program> {
        self.replace_picked(program, bounds, |_| Some(()), |isolated, _, ()| replace(isolated))
    }

    /// The same for the units of which `pick` has something to say. The others are not even isolated.
    fn replace_picked<T>(
        &self,
        program: &Program,
        bounds: &[Interval],
        pick: impl Fn(&Unit) -> Option<T>,
        mut replace: impl FnMut(&mut IsolatedOp, &Unit, T) -> Option<Program>,
    ) -> Option<Program> {
        let (known, mut out) = (LazyCell::new(|| ranges::of_program(program, bounds)), Program::new());
        let mut copies: IdMap<Val, Val> =
            program.inputs().iter().map(|&val| (val, out.input(program.ty(val).clone()))).collect();
        copies.extend(program.vals().filter_map(|val| Some((val, out.constant(program.tensor(val)?.clone())))));
        for unit in units(program) {
            let copied = |vals: &[Val]| Vec::from_iter(vals.iter().map(|val| copies[val]));
            let replacement = pick(&unit).and_then(|picked| {
                let mut isolated = IsolatedOp::of(program, &unit, &known, self.limits);
                Some((replace(&mut isolated, &unit, picked)?, isolated.sources))
            });
            let results = match replacement {
                Some((replacement, sources)) => out.inline(&replacement, &copied(&sources)),
                None => unit.emit_copy(program, &mut out, &copied(&unit.operands)),
            };
            copies.extend(unit.results.iter().copied().zip(results.ok()?));
        }
        out.outputs = program.outputs.iter().map(|val| copies[val]).collect();
        Some(out)
    }

    /// Expands each unit that needs it, and cancels the glue between them.
    pub fn expand_all(&self, program: &Program, bounds: &[Interval], depth: usize) -> Option<Outcome> {
        let (mut exactness, mut mechanism) = (Exactness::Exact, RESPELL);
        let refusal = |unit: &Unit| {
            (!unit.is_glue && depth > 0)
                .then(|| self.selector.price(program, unit))
                .filter(|price| !price.is_accepted())
        };
        let out = self.replace_picked(program, bounds, refusal, |isolated, unit, own| {
            if self.open.borrow().is_empty() {
                self.attempts_left.set(MAX_ATTEMPTS_PER_OP);
            }
            let outcome = self.expand_unit(isolated, program, (unit, own), depth)?;
            if mechanism == RESPELL || outcome.exactness > exactness {
                (exactness, mechanism) = (outcome.exactness, outcome.mechanism);
            }
            Some(outcome.program)
        })?;
        let program = tidy(&out).ok()?;
        Some(Outcome { price: self.price(&program, true), program, exactness, mechanism })
    }

    /// Something better than a unit that the target does not take, at its own price.
    fn expand_unit(
        &self,
        isolated: &mut IsolatedOp,
        program: &Program,
        (unit, own): (&Unit, Price),
        depth: usize,
    ) -> Option<Outcome> {
        let level = self.open.borrow().len();
        // A split's own slices and joins stay plain, so that they can cancel.
        if level > 0 && own.is_too_long && matches!(unit.op, Op::Slice(_) | Op::Concat { .. }) {
            return None;
        }
        // No way of computing floats from floats suits a device that has only integers.
        let is_float = |&val: &Val| program.ty(val).dtype().is_float();
        let has_only_integers = self.selector.target.is_some_and(|target| target.precision() == Precision::Integer);
        if has_only_integers && own.is_absent && unit.operands.iter().take(1).chain(&unit.results).all(is_float) {
            let mut attempts = Attempts::new();
            attempts.note_all("every expansion", "declined: it needs a device that has floats");
            attempts.emit(program, unit, level);
            return None;
        }
        let signature = signature(isolated);
        if !self.open.borrow_mut().insert(signature.clone()) {
            return None;
        }
        let key = format!("{depth} {signature}");
        let remembered = self.best.borrow().get(&key).cloned();
        if !own.is_absent && !matches!(remembered, Some((None, _))) {
            isolated.limits.split = self.selector.split(program, unit);
        }
        let is_new = remembered.is_none();
        let (best, attempts) = match remembered {
            Some((way, attempts)) => {
                (way.and_then(|way| Some((way, self.repeat(isolated, own, way, depth)?))), attempts)
            }
            None if level == 0 => self.unless_dead_end(isolated, &key, || self.try_every_way(isolated, own, depth)),
            None => self.try_every_way(isolated, own, depth),
        };
        self.open.borrow_mut().remove(&signature);
        attempts.emit(program, unit, level);
        if is_new && (best.is_some() || self.attempts_left.get() > 0 || level == 0) {
            self.best.borrow_mut().insert(key, (best.as_ref().map(|(way, _)| *way), attempts));
        }
        best.map(|(_, outcome)| outcome)
    }

    /// Saves a search that an earlier round, attempt or trial fit has made in vain. It is not for the ops of an expansion,
    /// where what is found also depends on the ops above and on what is left of their budget.
    fn unless_dead_end(&self, isolated: &IsolatedOp, signature: &str, search: impl FnOnce() -> Found<'a>) -> Found<'a> {
        let Limits { exact_in_float, table_room, .. } = self.limits;
        let constants = isolated.args.iter().filter_map(|&arg| isolated.program.tensor(arg));
        let key = constants.fold(RegionKey::default(), |key, constant| with_constant(key, constant.bytes()));
        let key = self.keyed(key.with((signature, exact_in_float.is_some(), table_room)));
        let Some(findings) = self.selector.settings.findings else { return search() };
        let mut found = Found::default();
        let is_dead_end = || {
            found = search();
            found.0.is_none()
        };
        findings.dead_ends.recall_if(key, is_dead_end, |&is_dead_end| is_dead_end);
        found
    }

    /// Applies the way that was best for an op of the same signature. That costs none of the budget.
    fn repeat(&self, isolated: &IsolatedOp, own: Price, way: Way<'a>, depth: usize) -> Option<Outcome> {
        let draft = draft(isolated, way).ok().filter(|draft| self.allows(draft))?;
        self.complete(&draft, isolated, depth - 1).filter(|outcome| improves(outcome, own))
    }

    fn try_every_way(&self, isolated: &IsolatedOp, own: Price, depth: usize) -> Found<'a> {
        let mut attempts = Attempts::new();
        let drafts = self.drafts(isolated, own, &mut attempts);
        // Iterative deepening: a shallow result that is accepted is not improved on by going deeper.
        let mut best: Option<(Way<'a>, Outcome)> = None;
        'deepening: for remaining in 0..depth {
            for (way, draft) in &drafts {
                let Some(left) = self.attempts_left.get().checked_sub(1) else {
                    attempts.note_all("deeper expansions", "not tried: the search used up its budget for the op");
                    break 'deepening;
                };
                self.attempts_left.set(left);
                let Some(outcome) = self.complete(draft, isolated, remaining) else { continue };
                attempts.note(*way, || match self.why_refused(&outcome.program) {
                    Some(why) => format!("result still refused by the target: {why}"),
                    None => "not taken: another result is more exact or cheaper".into(),
                });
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
        let best = best.filter(|(_, best)| improves(best, own));
        best.iter().for_each(|(way, _)| attempts.note(*way, || "taken"));
        (best, attempts)
    }

    /// What each expansion makes of the op, before its own ops are expanded.
    fn drafts(&self, isolated: &IsolatedOp, own: Price, attempts: &mut Attempts) -> Vec<(Way<'a>, Outcome)> {
        let (mut drafts, is_static) = (Vec::new(), isolated.is_static());
        if !is_static {
            attempts.note_all("expansions that need lengths", "declined: it needs static shapes");
        }
        let usable = self.expansions.iter().filter(|expansion| is_static || expansion.shapes == Shapes::Any);
        for way in usable.flat_map(|&expansion| (0..expansion.variants).map(move |variant| (expansion, variant))) {
            match draft(isolated, way) {
                Err(Declined::OtherOp) => {}
                Err(declined) => attempts.note(way, || format!("declined: {declined}")),
                Ok(draft) if !self.allows(&draft) => attempts.note(way, || {
                    format!("not allowed: it is {}, and is skipped or must be more exact here", draft.exactness.name())
                }),
                Ok(draft) if own.is_absent && repeats(isolated, &draft.program) => {
                    attempts.note(way, || "result still refused by the target: it has the same op on the same types");
                }
                Ok(draft) => drafts.push((way, draft)),
            }
        }
        drafts
    }

    fn allows(&self, draft: &Outcome) -> bool {
        self.selector.settings.allows(draft.mechanism, draft.exactness)
    }

    fn complete(&self, draft: &Outcome, isolated: &IsolatedOp, depth: usize) -> Option<Outcome> {
        if depth == 0 {
            return Some(Outcome { program: draft.program.clone(), price: self.price(&draft.program, true), ..*draft });
        }
        let outcome = self.expand_all(&draft.program, &isolated.input_bounds, depth)?;
        Some(Outcome { exactness: outcome.exactness.max(draft.exactness), mechanism: draft.mechanism, ..outcome })
    }

    /// With `open_ends`, refused glue next to the program's inputs and outputs is taken to cancel.
    pub fn price(&self, program: &Program, open_ends: bool) -> Price {
        self.priced_units(program, open_ends).into_iter().fold(Price::default(), |total, (_, price)| total + price)
    }

    fn why_refused(&self, program: &Program) -> Option<String> {
        let (unit, _) = self.priced_units(program, true).into_iter().find(|(_, price)| !price.is_accepted())?;
        Some(self.selector.why_refused(program, &unit))
    }

    fn priced_units(&self, program: &Program, open_ends: bool) -> Vec<(Unit, Price)> {
        let units = units(program);
        let (mut near_inputs, mut near_outputs): (IdSet<Val>, IdSet<Val>) =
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
        let cancels = |unit: &Unit, price: Price| match unit.op {
            // The parts of a split op go straight to those of a neighbour that is split too.
            Op::Slice(_) => price.is_too_long && near_inputs.contains(&unit.operands[0]),
            Op::Concat { .. } => price.is_too_long && near_outputs.contains(&unit.results[0]),
            _ => {
                can_cancel(&unit)
                    && (near_inputs.contains(&unit.operands[0]) || near_outputs.contains(&unit.results[0]))
            }
        };
        let prices = units.into_iter().map(|unit| (self.selector.price(program, &unit), unit));
        prices
            .filter(|(price, unit)| price.is_accepted() || !(open_ends && cancels(unit, *price)))
            .map(|(price, unit)| (unit, price))
            .collect()
    }
}

fn draft(isolated: &IsolatedOp, (expansion, variant): Way<'_>) -> Built<Outcome> {
    let (program, exactness) = isolated.expanded(&expansion, variant)?;
    Ok(Outcome { program, price: Price::default(), exactness, mechanism: expansion.mechanism })
}

fn improves(outcome: &Outcome, own: Price) -> bool {
    (outcome.price.faults, outcome.price.refused) < (own.faults, own.refused)
}

/// Whether a program holds the op again, on the same types, in a way that only its shapes can tell apart.
fn repeats(isolated: &IsolatedOp, program: &Program) -> bool {
    let has_one_selection = isolated.op.is_elementwise()
        || matches!(
            isolated.op,
            Op::Gather { .. } | Op::Concat { .. } | Op::Transpose(_) | Op::Softmax { .. } | Op::ArgExtreme { .. }
        );
    let same_kind = |op: &Op| {
        if op.is_elementwise() {
            *op == isolated.op
        } else {
            std::mem::discriminant(op) == std::mem::discriminant(&isolated.op)
        }
    };
    let same_types = |instr: &Instr| {
        let own = isolated.args.iter().map(|&arg| isolated.program.ty(arg).dtype());
        program.ty(instr.results[0]).dtype() == isolated.ty.dtype()
            && instr.operands.iter().zip(own).all(|(&val, own)| program.ty(val).dtype() == own)
    };
    has_one_selection && program.instrs().iter().any(|instr| same_kind(&instr.op) && same_types(instr))
}

/// All that the choice of an expansion depends on, short of the contents of large constants.
fn signature(isolated: &IsolatedOp) -> String {
    let clamp = isolated.clamp.map(|(low, high)| Unary::Clamp { low, high });
    let mut text = format!("{:?} {clamp:?} {} {:?}", isolated.op, isolated.ty, isolated.args);
    for (&arg, bounds) in isolated.args.iter().zip(&isolated.bounds) {
        let _ = match isolated.program.tensor(arg) {
            Some(tensor) => write!(text, " const {tensor:?}"),
            None => write!(text, " {} {bounds:?}", isolated.program.ty(arg)),
        };
    }
    text
}
