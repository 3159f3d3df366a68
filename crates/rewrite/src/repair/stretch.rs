//! Finds the stretches of a program whose values are far larger or smaller than those at their ends.
//!
//! A norm squares, adds up and takes a root. A softmax or a softplus exponentiates, adds up, and divides or takes a
//! logarithm. In between, every op is homogeneous, so a common factor can be taken out and put back at the end.

use std::collections::BTreeSet;

use inseam_eval::{FLOAT16_MIN_NORMAL, peak};
use inseam_ops::{Binary, Instr, Op, Pooling, Program, Reduction, Unary, Val};

/// How many ops may lie between a leaf and the end of its stretch.
const MAX_DEPTH: usize = 24;
/// Taken for the length of a dynamic axis that is summed.
const ASSUMED_LENGTH: i64 = 1024;

/// What the leaves of a stretch are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Squares,
    Exponentials,
    /// Any values, to which an epsilon is added that float16 does not hold.
    Guarded,
}

#[derive(Clone, Debug)]
pub(super) struct Stretch {
    pub kind: Kind,
    /// The results of the ops that square or exponentiate, or else the guarded value.
    pub leaves: BTreeSet<Val>,
    /// The results of the ops from there on, short of the one that ends it.
    pub members: BTreeSet<Val>,
    /// The axes of the leaves along which elements meet. `None` is all of them.
    pub axes: Option<BTreeSet<usize>>,
    /// Elements that share a factor may end in different results, of very different sizes.
    pub is_wide: bool,
    /// How many times the greatest leaf a member can be.
    pub gain: f64,
}

/// The stretches, which share no leaf.
pub(super) fn find(program: &Program) -> Vec<Stretch> {
    let mut stretches = Vec::<Stretch>::new();
    for operand in program.instrs().iter().filter_map(|instr| ended_operand(program, instr)) {
        let found = [Kind::Squares, Kind::Exponentials].into_iter().find_map(|kind| traced(program, operand, kind));
        let is_new = |new: &Stretch| stretches.iter().all(|old| old.leaves.is_disjoint(&new.leaves));
        stretches.extend(found.or_else(|| guarded(program, operand, &stretches)).filter(is_new));
    }
    stretches
}

/// The operand of a root, a logarithm or a division that brings it back into range.
pub(super) fn ended_operand(program: &Program, instr: &Instr) -> Option<Val> {
    let operand = match instr.op {
        Op::Unary(Unary::Sqrt | Unary::Rsqrt | Unary::Log) => instr.operands[0],
        Op::Binary(Binary::Pow) if number(program, instr.operands[1])? < 1.0 => instr.operands[0],
        Op::Binary(Binary::Div) => instr.operands[1],
        _ => return None,
    };
    let is_float32 = program.ty(operand).dtype() == inseam_ir::DType::F32;
    (is_float32 && program.tensor(operand).is_none()).then_some(operand)
}

pub(super) fn leaf_kind(program: &Program, instr: &Instr) -> Option<Kind> {
    match instr.op {
        Op::Unary(Unary::Square) | Op::Binary(Binary::SquaredDifference) => Some(Kind::Squares),
        Op::Binary(Binary::Mul) if instr.operands[0] == instr.operands[1] => Some(Kind::Squares),
        Op::Binary(Binary::Pow) if number(program, instr.operands[1]) == Some(2.0) => Some(Kind::Squares),
        Op::Unary(Unary::Exp) => Some(Kind::Exponentials),
        _ => None,
    }
}

/// Whether a factor may pass through an op of this kind.
pub(super) fn may_carry(op: &Op) -> bool {
    use Binary::{Add, Div, Max, Mul, Sub};
    match op {
        Op::Binary(Add | Sub | Mul | Div | Max) | Op::Unary(Unary::Neg | Unary::Abs) | Op::MatMul { .. } => true,
        Op::Unary(Unary::Clamp { low, high }) => *low >= 0.0 && *high >= f32::MAX,
        Op::Reduce { kind, .. } => matches!(kind, Reduction::Sum | Reduction::Mean | Reduction::Max),
        Op::Pool { kind, .. } => matches!(kind, Pooling::Average { .. }),
        op => op.is_movement(),
    }
}

pub(super) fn number(program: &Program, val: Val) -> Option<f64> {
    program.tensor(val)?.uniform_value()
}

fn traced(program: &Program, end: Val, kind: Kind) -> Option<Stretch> {
    let mut stretch = Stretch::new(kind);
    stretch.trace(program, end, MAX_DEPTH)?;
    let ranks = BTreeSet::from_iter(stretch.leaves.iter().map(|&leaf| program.rank(leaf)));
    stretch.axes.take_if(|axes| ranks.len() > 1 || axes.last() >= ranks.first());
    Some(stretch)
}

/// The value under a tiny epsilon, unless it comes straight out of another stretch, which then takes care of it.
fn guarded(program: &Program, end: Val, others: &[Stretch]) -> Option<Stretch> {
    let instr = program.producer(end)?;
    let (x, epsilon) = match (&instr.op, &instr.operands[..]) {
        (Op::Unary(Unary::Clamp { low, .. }), &[x]) if may_carry(&instr.op) => (x, f64::from(*low)),
        (Op::Binary(Binary::Add | Binary::Max), &[a, b]) => {
            number(program, b).map(|epsilon| (a, epsilon)).or_else(|| Some((b, number(program, a)?)))?
        }
        _ => return None,
    };
    let mut above = std::iter::successors(program.producer(x), |instr| {
        instr.op.is_movement().then(|| program.producer(instr.operands[0]))?
    });
    let is_root = |instr: &Instr| {
        let is_ended = |val| others.iter().any(|other| other.members.contains(&val) || other.leaves.contains(&val));
        instr.op != Op::Unary(Unary::Log) && ended_operand(program, instr).is_some_and(is_ended)
    };
    (epsilon > 0.0 && epsilon < FLOAT16_MIN_NORMAL && !above.any(is_root)).then(|| Stretch {
        leaves: [x].into(),
        members: [end].into(),
        ..Stretch::new(Kind::Guarded)
    })
}

impl Stretch {
    fn new(kind: Kind) -> Stretch {
        Stretch {
            kind,
            leaves: BTreeSet::new(),
            members: BTreeSet::new(),
            axes: Some(BTreeSet::new()),
            is_wide: false,
            gain: 1.0,
        }
    }

    /// Adds all from the leaves to `val`, and returns how many times the greatest leaf that can be.
    fn trace(&mut self, program: &Program, val: Val, depth: usize) -> Option<f64> {
        let instr = program.producer(val).filter(|_| depth > 0)?;
        if leaf_kind(program, instr) == Some(self.kind) {
            self.leaves.insert(val);
            return Some(1.0);
        }
        may_carry(&instr.op).then_some(())?;
        let (x, constant) = (instr.operands[0], instr.operands.iter().find_map(|&operand| program.tensor(operand)));
        let variables =
            Vec::from_iter(instr.operands.iter().copied().filter(|&operand| program.tensor(operand).is_none()));
        let length = |axis: usize| program.ty(x).dims()[axis].fixed().unwrap_or(ASSUMED_LENGTH) as f64;
        let operands = match (&instr.op, &variables[..]) {
            // Exponentials may be weighted by anything, such as a mask.
            (Op::Binary(Binary::Mul), &[a, b]) if self.kind == Kind::Exponentials => {
                let gains = [a, b].map(|factor| {
                    let mut trial = self.clone();
                    trial.trace(program, factor, depth - 1).inspect(|_| *self = trial)
                });
                gains.into_iter().flatten().reduce(|a, b| a * b)?
            }
            (Op::Binary(Binary::Mul), [_, _]) => return None,
            (Op::Binary(Binary::Div) | Op::MatMul { .. }, _) if variables != [x] => return None,
            _ => variables.iter().map(|&operand| self.trace(program, operand, depth - 1)).sum::<Option<f64>>()?,
        };
        let (gain, mixed) = match &instr.op {
            Op::Binary(Binary::Mul) => (constant.map_or(1.0, peak), Vec::new()),
            Op::Binary(Binary::Div) => (1.0 / peak(constant?).max(f64::MIN_POSITIVE), Vec::new()),
            Op::Reduce { kind: Reduction::Sum, axes, .. } => {
                (axes.iter().map(|&axis| length(axis)).product(), axes.clone())
            }
            Op::Reduce { axes, .. } => (1.0, axes.clone()),
            Op::Pool { .. } => (1.0, (1..program.rank(x) - 1).collect()),
            Op::MatMul { .. } => {
                let last = program.rank(*self.leaves.first()?).checked_sub(1)?;
                (peak(constant?) * length(program.rank(x) - 1), vec![last])
            }
            _ => (1.0, Vec::new()),
        };
        self.is_wide |= matches!(instr.op, Op::Pool { .. } | Op::MatMul { .. });
        self.axes.iter_mut().for_each(|axes| axes.extend(&mixed));
        self.members.insert(val);
        self.gain = self.gain.max(gain * operands);
        Some(gain * operands)
    }
}
