//! Takes the greatest of its leaves out of each stretch, at run time, and puts it back where the result is in range.
//!
//! `sqrt(Σx² + ε)` becomes `t × sqrt(Σ(x/t)² + ε/t²)` with `t = max|x|`, and `log(Σeˣ)` becomes `m + log(Σeˣ⁻ᵐ)`.

use std::collections::HashMap;

use inseam_eval::{FLOAT16_MAX, FLOAT16_MIN_NORMAL};
use inseam_ops::{Binary, Instr, Op, Program, Reduction, Result, Unary, Val, require};

use super::stretch::{Kind, Stretch, may_carry, number};
use crate::core::tidy;

/// Scaled values stay under this, which leaves room for an epsilon and for rounding.
const CEILING: f64 = 16384.0;

/// `None` if there is no stretch, or if one cannot be scaled.
pub(super) fn factor_out(program: &Program, stretches: Vec<Stretch>) -> Option<Program> {
    (!stretches.is_empty()).then_some(())?;
    // A factor for each row keeps more digits, but cannot follow every reshape. One for the whole tensor can.
    let whole = stretches.iter().map(|stretch| Stretch { axes: None, is_wide: true, ..stretch.clone() }).collect();
    [stretches, whole].into_iter().find_map(|stretches: Vec<Stretch>| {
        // The first pass only finds the constants that each factor will meet.
        let plain = vec![Choice::default(); stretches.len()];
        let (_, uses) = Factoring::run(program, &stretches, &plain).ok()?;
        let choices = Vec::from_iter(stretches.iter().zip(&uses).map(|(stretch, uses)| Choice::new(stretch, uses)));
        tidy(&Factoring::run(program, &stretches, &choices).ok()?.0).ok()
    })
}

/// What happens to the values of one stretch.
#[derive(Clone, Default)]
struct Uses {
    /// Each constant that they are added to or bounded by, with their degree there.
    constants: Vec<(f64, f64)>,
    has_logarithm: bool,
}

/// The constants of one stretch.
#[derive(Clone, Copy)]
struct Choice {
    /// The factor is no less, so that neither it nor an epsilon over it leaves the range.
    floor: f64,
    /// What the greatest leaf's operand becomes.
    height: f64,
    /// An epsilon only keeps zero from being divided by, so one that is too small even when scaled may be raised.
    raises_epsilon: bool,
}

impl Default for Choice {
    fn default() -> Choice {
        Choice { floor: 1.0, height: 1.0, raises_epsilon: false }
    }
}

impl Choice {
    fn new(stretch: &Stretch, uses: &Uses) -> Choice {
        let roots = || uses.constants.iter().map(|(constant, degree)| constant.abs().powf(1.0 / degree));
        let greatest = roots().fold(0.0, f64::max);
        if stretch.kind == Kind::Exponentials {
            return Choice { floor: greatest.ln().max(-FLOAT16_MAX), ..Choice::default() };
        }
        let highest = (CEILING / stretch.gain).powf(1.0 / stretch.kind.degree()).log2().floor().exp2();
        let floor = greatest.log2().ceil().exp2().clamp(FLOAT16_MIN_NORMAL, CEILING);
        // Under a logarithm, a tiny epsilon is the result for a silent input.
        let loses_epsilon =
            uses.has_logarithm && roots().any(|root| (root / floor).powf(stretch.kind.degree()) < FLOAT16_MIN_NORMAL);
        let height = if stretch.is_wide || loses_epsilon { highest } else { highest.min(1.0) };
        Choice { floor, height, raises_epsilon: !uses.has_logarithm }
    }
}

impl Kind {
    fn degree(self) -> f64 {
        if self == Kind::Squares { 2.0 } else { 1.0 }
    }
}

/// A value that is `val × (factor / height)^degree`, or for exponentials `val × e^(factor × degree)`.
#[derive(Clone, Copy)]
struct Scaled {
    val: Val,
    degree: f64,
    /// Shaped so that it broadcasts to `val`.
    factor: Val,
    stretch: usize,
}

struct Factoring<'a> {
    source: &'a Program,
    stretches: &'a [Stretch],
    choices: &'a [Choice],
    uses: Vec<Uses>,
    out: Program,
    plain: HashMap<Val, Val>,
    scaled: HashMap<Val, Scaled>,
}

impl<'a> Factoring<'a> {
    fn run(source: &'a Program, stretches: &'a [Stretch], choices: &'a [Choice]) -> Result<(Program, Vec<Uses>)> {
        let (uses, mut out) = (vec![Uses::default(); stretches.len()], Program::new());
        let plain = source.inputs().iter().map(|&val| (val, out.input(source.ty(val).clone()))).collect();
        let mut this = Factoring { source, stretches, choices, uses, out, plain, scaled: HashMap::new() };
        this.out.outputs = source.outputs.iter().map(|&val| this.plain(val)).collect::<Result<_>>()?;
        Ok((this.out, this.uses))
    }

    /// The copy of a value, with any factor put back.
    fn plain(&mut self, val: Val) -> Result<Val> {
        self.visit(val)?;
        if let (None, Some(&scaled)) = (self.plain.get(&val), self.scaled.get(&val)) {
            let restored = self.times_factor(scaled.val, scaled, scaled.degree)?;
            self.plain.insert(val, restored);
        }
        Ok(self.plain[&val])
    }

    /// Copies what computes a value, scaled if it can be.
    fn visit(&mut self, val: Val) -> Result<()> {
        if self.plain.contains_key(&val) || self.scaled.contains_key(&val) {
            return Ok(());
        }
        let source = self.source;
        let Some(instr) = source.producer(val) else {
            self.plain.extend(source.tensor(val).map(|tensor| (val, self.out.constant(tensor.clone()))));
            return Ok(());
        };
        let starts = |stretch: &Stretch| match stretch.kind {
            Kind::Guarded => stretch.members.contains(&val),
            _ => stretch.leaves.contains(&val),
        };
        if let Some(stretch) = self.stretches.iter().position(starts) {
            self.scale_leaves(stretch)?;
            if self.stretches[stretch].kind != Kind::Guarded {
                return Ok(());
            }
        }
        instr.operands.iter().try_for_each(|&operand| self.visit(operand))?;
        match self.carry(instr)? {
            Some(Scaled { val: result, degree: 0.0, .. }) => drop(self.plain.insert(val, result)),
            Some(scaled) => drop(self.scaled.insert(val, scaled)),
            None => {
                require!(
                    self.stretches.iter().all(|stretch| !stretch.members.contains(&val)),
                    "the factor cannot follow"
                );
                let operands = instr.operands.iter().map(|&operand| self.plain(operand)).collect::<Result<Vec<_>>>()?;
                let results = self.out.emit_copy(source, instr, &operands)?;
                self.plain.extend(instr.results.iter().copied().zip(results));
            }
        }
        Ok(())
    }

    fn scale_leaves(&mut self, index: usize) -> Result<()> {
        let (stretch, floor) = (&self.stretches[index], self.choices[index].floor);
        let operands =
            stretch.leaves.iter().map(|&leaf| self.leaf_operand(stretch.kind, leaf)).collect::<Result<Vec<_>>>()?;
        let mut greatest = None;
        for &x in &operands {
            let mut size = if stretch.kind == Kind::Exponentials { x } else { self.out.unary(Unary::Abs, x)? };
            let axes = Vec::from_iter(
                (0..self.out.rank(x)).filter(|axis| stretch.axes.as_ref().is_none_or(|axes| axes.contains(axis))),
            );
            if !axes.is_empty() {
                size = self
                    .out
                    .emit(Op::Reduce { kind: Reduction::Max, axes, keep_dims: stretch.axes.is_some() }, &[size])?;
            }
            greatest = Some(greatest.map_or(Ok(size), |other| self.out.binary(Binary::Max, other, size))?);
        }
        // The upper bound keeps an infinite operand from being divided by itself.
        let bounded = self.with(Binary::Max, greatest.expect("a stretch has a leaf"), floor)?;
        let factor = self.with(Binary::Min, bounded, FLOAT16_MAX)?;
        for (&leaf, x) in stretch.leaves.iter().zip(operands) {
            let mut scaled = Scaled { val: x, degree: stretch.kind.degree(), factor, stretch: index };
            scaled.val = match stretch.kind {
                Kind::Exponentials => {
                    self.out.binary(Binary::Sub, x, factor).and_then(|x| self.out.unary(Unary::Exp, x))?
                }
                Kind::Squares => self.times_factor(x, scaled, -1.0).and_then(|x| self.out.binary(Binary::Mul, x, x))?,
                Kind::Guarded => self.times_factor(x, scaled, -1.0)?,
            };
            self.scaled.insert(leaf, scaled);
        }
        Ok(())
    }

    fn leaf_operand(&mut self, kind: Kind, leaf: Val) -> Result<Val> {
        match self.source.producer(leaf).filter(|_| kind != Kind::Guarded) {
            Some(Instr { op: Op::Binary(Binary::SquaredDifference), operands, .. }) => {
                let (a, b) = (self.plain(operands[0])?, self.plain(operands[1])?);
                self.out.binary(Binary::Sub, a, b)
            }
            Some(instr) => self.plain(instr.operands[0]),
            None => self.plain(leaf),
        }
    }

    /// The op on scaled operands. `None` if it has none, or needs them plain.
    fn carry(&mut self, instr: &Instr) -> Result<Option<Scaled>> {
        // A guarded value has a plain copy too, for its other readers.
        let is_guard = |stretch: &Stretch| stretch.kind == Kind::Guarded && stretch.members.contains(&instr.results[0]);
        let is_open = |val: &Val, scaled: &Scaled| {
            let stretch = &self.stretches[scaled.stretch];
            !(stretch.kind == Kind::Guarded && stretch.leaves.contains(val)) || is_guard(stretch)
        };
        let scaled = |val: &Val| self.scaled.get(val).filter(|scaled| is_open(val, scaled)).copied();
        let operands = Vec::from_iter(instr.operands.iter().map(scaled));
        let powered = |x: Scaled, val, power: f64| Some(Scaled { val, degree: x.degree * power, ..x });
        Ok(match (&instr.op, &operands[..]) {
            (Op::Unary(Unary::Sqrt), &[Some(x)]) => powered(x, self.out.unary(Unary::Sqrt, x.val)?, 0.5),
            (Op::Unary(Unary::Rsqrt), &[Some(x)]) => powered(x, self.out.unary(Unary::Rsqrt, x.val)?, -0.5),
            (Op::Unary(Unary::Log), &[Some(x)]) => powered(x, self.logarithm(x)?, 0.0),
            (Op::Binary(Binary::Pow), &[Some(x), None]) if let Some(power) = number(self.source, instr.operands[1]) => {
                powered(x, self.with(Binary::Pow, x.val, power)?, power)
            }
            (op, _) if !may_carry(op) => None,
            (&Op::Unary(Unary::Clamp { low, .. }), &[Some(x)]) => {
                self.with_constant(Binary::Max, x, low.into(), false)?
            }
            (&Op::Binary(op), &[a, b]) if a.or(b).is_some() => self.binary(op, instr, a, b)?,
            (_, [Some(x), rest @ ..]) if rest.iter().all(Option::is_none) => self.along_axes(instr, *x)?,
            _ => None,
        })
    }

    fn binary(&mut self, op: Binary, instr: &Instr, a: Option<Scaled>, b: Option<Scaled>) -> Result<Option<Scaled>> {
        let sign = if op == Binary::Div { -1.0 } else { 1.0 };
        let (x, other, is_second) = match (a, b) {
            (Some(a), Some(b)) => {
                let degree = if matches!(op, Binary::Mul | Binary::Div) {
                    Some(a.degree + sign * b.degree)
                } else {
                    (a.degree == b.degree).then_some(a.degree)
                };
                let Some(degree) = degree.filter(|_| a.factor == b.factor) else { return Ok(None) };
                return Ok(Some(Scaled { val: self.out.binary(op, a.val, b.val)?, degree, ..a }));
            }
            (Some(a), None) => (a, instr.operands[1], false),
            (_, b) => (b.expect("an operand is scaled"), instr.operands[0], true),
        };
        if !matches!(op, Binary::Mul | Binary::Div) {
            return number(self.source, other)
                .map_or(Ok(None), |constant| self.with_constant(op, x, constant, is_second));
        }
        let (mut y, mut degree) = (self.plain(other)?, if is_second { sign * x.degree } else { x.degree });
        // What is divided by a norm has that norm's size, so it takes the factor, and the norm need not be in range.
        let is_exponential = self.stretches[x.stretch].kind == Kind::Exponentials;
        if degree < 0.0 && !is_exponential && self.source.tensor(other).is_none() && (is_second || op == Binary::Mul) {
            (y, degree) = (self.times_factor(y, x, degree)?, 0.0);
        }
        let val = if is_second { self.out.binary(op, y, x.val) } else { self.out.binary(op, x.val, y) }?;
        Ok(Some(Scaled { val, degree, ..x }))
    }

    /// A sum, a difference or a maximum of a scaled value and a constant, which is scaled to match.
    fn with_constant(&mut self, op: Binary, x: Scaled, constant: f64, is_second: bool) -> Result<Option<Scaled>> {
        if ![1.0, 2.0].contains(&x.degree) || !constant.is_finite() {
            return Ok(None);
        }
        let Choice { floor, height, raises_epsilon } = self.choices[x.stretch];
        self.uses[x.stretch].constants.extend((constant != 0.0).then_some((constant, x.degree)));
        let root = constant.abs().powf(1.0 / x.degree);
        let mut term = match self.stretches[x.stretch].kind {
            _ if constant == 0.0 => self.out.scalar_like(x.val, 0.0)?,
            Kind::Exponentials => {
                let exponent = self.out.scalar_like(x.val, root.ln())?;
                self.out
                    .binary(Binary::Sub, exponent, x.factor)
                    .and_then(|shifted| self.out.unary(Unary::Exp, shifted))?
            }
            _ => {
                let least = if raises_epsilon { FLOAT16_MIN_NORMAL.powf(1.0 / x.degree) } else { 0.0 };
                let scaled = (root * height / floor).max(least);
                // One division will do if its dividend is a normal number.
                let is_normal = scaled * floor >= FLOAT16_MIN_NORMAL;
                let dividend = self.out.scalar_like(x.val, if is_normal { scaled * floor } else { floor })?;
                let ratio = self.out.binary(Binary::Div, dividend, x.factor)?;
                if is_normal { ratio } else { self.with(Binary::Mul, ratio, scaled)? }
            }
        };
        if x.degree == 2.0 && constant != 0.0 {
            term = self.out.binary(Binary::Mul, term, term)?;
        }
        if constant < 0.0 {
            term = self.out.unary(Unary::Neg, term)?;
        }
        let val = if is_second { self.out.binary(op, term, x.val) } else { self.out.binary(op, x.val, term) }?;
        Ok(Some(Scaled { val, ..x }))
    }

    /// An op that moves or mixes the elements of its first operand. Those that it mixes must share their factor.
    fn along_axes(&mut self, instr: &Instr, x: Scaled) -> Result<Option<Scaled>> {
        let (dims, own, result) = (self.out.dims(x.val), self.out.dims(x.factor), self.source.dims(instr.results[0]));
        let is_shared = |axis: usize| (axis + own.len()).checked_sub(dims.len()).is_none_or(|axis| own[axis].is(1));
        let last = dims.len().saturating_sub(1);
        let factor = match &instr.op {
            Op::MatMul { transpose_lhs: false, .. } if instr.operands.len() == 2 && is_shared(last) => x.factor,
            Op::MatMul { .. } | Op::Concat { .. } => return Ok(None),
            Op::Pad { .. } if instr.operands.get(1).is_some_and(|&fill| number(self.source, fill) != Some(0.0)) => {
                return Ok(None);
            }
            Op::Unary(_) | Op::Broadcast(_) => x.factor,
            _ if own.is_empty() => x.factor,
            _ if own.len() != dims.len() => return Ok(None),
            Op::Pool { .. } if (1..last).all(is_shared) => x.factor,
            Op::Reduce { axes, keep_dims, .. } if axes.iter().copied().all(is_shared) => {
                let kept =
                    (0..own.len()).filter(|axis| *keep_dims || !axes.contains(axis)).map(|axis| own[axis].clone());
                match self.out.ty(x.factor).is_static() || *keep_dims {
                    true => self.out.reshape(x.factor, Vec::from_iter(kept))?,
                    false => self
                        .out
                        .emit(Op::Reduce { kind: Reduction::Max, axes: axes.clone(), keep_dims: false }, &[x.factor])?,
                }
            }
            Op::Transpose(permutation) => self.out.transpose(x.factor, permutation)?,
            Op::Reshape(_) if own == dims => self.out.reshape(x.factor, result)?,
            Op::Reshape(_) if own[..last] == dims[..last] && result.last() == dims.last() => {
                self.out.reshape(x.factor, result[..result.len() - 1].iter().chain(&own[last..]).cloned())?
            }
            _ => return Ok(None),
        };
        let others = instr.operands[1..].iter().map(|&operand| self.plain(operand)).collect::<Result<Vec<_>>>()?;
        let val = self.out.emit(instr.op.clone(), &[&[x.val], &others[..]].concat())?;
        Ok(Some(Scaled { val, factor, ..x }))
    }

    fn logarithm(&mut self, x: Scaled) -> Result<Val> {
        self.uses[x.stretch].has_logarithm = true;
        let exponent = match self.stretches[x.stretch].kind {
            Kind::Exponentials => x.factor,
            _ => {
                let log = self.out.unary(Unary::Log, x.factor)?;
                self.with(Binary::Sub, log, self.choices[x.stretch].height.ln())?
            }
        };
        let (log, offset) = (self.out.unary(Unary::Log, x.val)?, self.with(Binary::Mul, exponent, x.degree)?);
        self.out.binary(Binary::Add, log, offset)
    }

    /// `y` times the scale of `like` to a power, in steps that each stay in range.
    fn times_factor(&mut self, y: Val, like: Scaled, power: f64) -> Result<Val> {
        if self.stretches[like.stretch].kind == Kind::Exponentials {
            let scale =
                self.with(Binary::Mul, like.factor, power).and_then(|exponent| self.out.unary(Unary::Exp, exponent))?;
            return self.out.binary(Binary::Mul, y, scale);
        }
        if power.abs() > 1.0 {
            return self
                .times_factor(y, like, power.signum())
                .and_then(|y| self.times_factor(y, like, power - power.signum()));
        }
        let factor = match power.abs() {
            1.0 => like.factor,
            0.5 => self.out.unary(Unary::Sqrt, like.factor)?,
            other => self.with(Binary::Pow, like.factor, other)?,
        };
        let height = self.choices[like.stretch].height.powf(-power);
        match power > 0.0 {
            true => self.with(Binary::Mul, y, height).and_then(|y| self.out.binary(Binary::Mul, y, factor)),
            false => self.out.binary(Binary::Div, y, factor).and_then(|y| self.with(Binary::Mul, y, height)),
        }
    }

    /// `x op constant`, or `x` itself if that changes nothing.
    fn with(&mut self, op: Binary, x: Val, constant: f64) -> Result<Val> {
        if matches!((op, constant), (Binary::Mul, 1.0) | (Binary::Sub, 0.0)) {
            return Ok(x);
        }
        self.out.scalar_like(x, constant).and_then(|constant| self.out.binary(op, x, constant))
    }
}
