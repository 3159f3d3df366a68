//! Brings a loud signal down to ±1 before its spectrum is taken, and adds the factor's logarithm at the end.
//!
//! A log-mel front end gets fractions or PCM samples, and silence too. No fixed power of two serves all of those.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use inseam_ir::{DType, Exactness, Graph, NodeId, Patch, Region, ValueId};
use inseam_ops::{Binary, Instr, Op, Program, Reduction, Result, Unary, Val, rebuild, require};

use super::stretch::{Kind, leaf_kind, may_carry, number};
use super::{SCALE_SPECTRUM, scale_norms, selector};
use crate::Rewriter;
use crate::core::{lift, tidy};
use crate::legalize::region_around;

/// How many nodes may lie between the signal and the logarithm.
const MAX_NODES: usize = 96;

/// For a node that takes a logarithm, if any suspect lies between that and the signal.
pub(super) fn normalized(
    rewriter: &Rewriter<'_>,
    graph: &Graph,
    end: NodeId,
    suspects: &BTreeSet<NodeId>,
) -> Option<Patch> {
    let settings = &rewriter.settings;
    let meaning = |node: NodeId| {
        let is_free = !graph[node].has_effects && !(settings.keep)(&graph[node]);
        is_free.then(|| lift(settings.dialect, graph, &Region::of(graph, vec![node])))?
    };
    graph[end].reads().nth(1).is_none().then_some(())?;
    meaning(end).filter(|program| matches!(program.instrs(), [only] if only.op == Op::Unary(Unary::Log)))?;
    let is_member =
        |node: NodeId| meaning(node).is_some_and(|program| program.instrs().iter().all(|it| follows(&it.op)));
    let (signal, nodes) = back_to_signal(graph, end, is_member)?;
    nodes.iter().any(|node| suspects.contains(node)).then_some(())?;

    let region = Region { outputs: graph[end].outputs.clone(), ..region_around(settings, graph, &nodes) };
    let program = tidy(&lift(settings.dialect, graph, &region)?).ok()?;
    let squares = program.instrs().iter().position(|instr| leaf_kind(&program, instr) == Some(Kind::Squares))?;
    program.instrs()[..squares]
        .iter()
        .find(|it| matches!(it.op, Op::Fourier { .. } | Op::MatMul { .. } | Op::Conv { .. }))?;
    let scaled = divided(&program, region.inputs.iter().position(|&input| input == signal)?).ok()?;
    // A pure tone has a far higher peak than noise does, so its square is scaled in any case.
    let body = selector(rewriter).emit(&scale_norms(&scaled).unwrap_or(scaled), graph, &region)?;
    Some(Patch { name: SCALE_SPECTRUM.into(), exactness: Exactness::Rounding, region, body })
}

fn follows(op: &Op) -> bool {
    use Unary::{Clamp, Sqrt, Square};
    may_carry(op)
        || matches!(
            op,
            Op::Unary(Square | Sqrt | Clamp { .. }) | Op::Binary(Binary::Min) | Op::Gather { .. } | Op::Select
        )
}

/// Whether this bounds a number that a magnitude is divided by before it is squared, and multiplied by after. Any
/// positive number does for that, so the bounds need not follow the factor.
fn bounds_a_norm(program: &Program, instr: &Instr) -> bool {
    let is_bound = match instr.op {
        Op::Binary(Binary::Max | Binary::Min) => number(program, instr.operands[1]).is_some_and(|bound| bound > 0.0),
        Op::Unary(Unary::Clamp { low, .. }) => low > 0.0,
        _ => false,
    };
    let readers = Vec::from_iter(program.instrs().iter().filter(|it| it.operands.contains(&instr.results[0])));
    let has = |op: Binary| readers.iter().any(|reader| reader.op == Op::Binary(op));
    is_bound
        && ((has(Binary::Div) && has(Binary::Mul)) || matches!(readers[..], [only] if bounds_a_norm(program, only)))
}

/// The earliest float value through which all floats come that reach `end`, and the nodes in between.
fn back_to_signal(graph: &Graph, end: NodeId, is_member: impl Fn(NodeId) -> bool) -> Option<(ValueId, Vec<NodeId>)> {
    let positions: HashMap<NodeId, usize> = graph.order().into_iter().zip(1..).collect();
    let (mut open, mut nodes, mut found, mut next) = (BTreeMap::new(), Vec::new(), None, Some(end));
    while let Some(node) = next.filter(|_| nodes.len() < MAX_NODES) {
        nodes.push(node);
        open.retain(|_, value| graph.producer(*value) != Some(node));
        let floats =
            graph[node].reads().filter(|&value| graph[value].ty.dtype() == DType::F32 && !graph.is_weight(value));
        open.extend(floats.map(|value| ((graph.producer(value).map_or(0, |node| positions[&node]), value), value)));
        let latest = *open.last_key_value()?.1;
        found = (open.len() == 1).then_some((latest, nodes.len())).or(found);
        next = graph.producer(latest).filter(|&node| is_member(node));
    }
    found.map(|(signal, count)| (signal, nodes[..count].to_vec()))
}

/// The program on its input over `t = max(|input|, 1)`.
fn divided(program: &Program, input: usize) -> Result<Program> {
    let mut scaler = None;
    let scaled = rebuild(program, |out, instr, operands| {
        let scaler = match &mut scaler {
            Some(scaler) => scaler,
            none => none.insert(Scaler::new(out, out.inputs()[input])?),
        };
        let operands =
            Vec::from_iter(operands.iter().map(|&val| if val == scaler.signal { scaler.quotient } else { val }));
        scaler.copy(out, program, instr, &operands)
    })?;
    tidy(&scaled)
}

struct Scaler {
    signal: Val,
    factor: Val,
    quotient: Val,
    /// The power of the factor by which each value falls short.
    degrees: HashMap<Val, f64>,
}

impl Scaler {
    fn new(out: &mut Program, signal: Val) -> Result<Scaler> {
        let (magnitude, axes) = (out.unary(Unary::Abs, signal)?, (0..out.rank(signal)).collect());
        let greatest = out.emit(Op::Reduce { kind: Reduction::Max, axes, keep_dims: true }, &[magnitude])?;
        let factor = at_least(out, greatest, 1.0)?;
        let (quotient, factor) = (out.binary(Binary::Div, signal, factor)?, out.reshape(factor, [1])?);
        Ok(Scaler { signal, factor, quotient, degrees: HashMap::from([(quotient, 1.0)]) })
    }

    fn degree(&self, val: Val) -> f64 {
        self.degrees.get(&val).copied().unwrap_or(0.0)
    }

    /// A value that is added to or compared with one of this degree.
    fn matched(&self, out: &mut Program, val: Val, degree: f64) -> Result<Val> {
        let missing = degree - self.degree(val);
        require!([0.0, 1.0, 2.0].contains(&missing), "the factor cannot follow");
        let steps = if number(out, val) == Some(0.0) { 0 } else { missing as usize };
        (0..steps).try_fold(val, |val, _| out.binary(Binary::Div, val, self.factor))
    }

    fn copy(&mut self, out: &mut Program, source: &Program, instr: &Instr, operands: &[Val]) -> Result<Vec<Val>> {
        let degrees = Vec::from_iter(operands.iter().map(|&val| self.degree(val)));
        let (x, highest) = (operands[0], degrees.iter().copied().fold(0.0, f64::max));
        if degrees.iter().all(|&degree| degree == 0.0) {
            return out.emit_copy(source, instr, operands);
        }
        let (result, degree) = match instr.op {
            _ if bounds_a_norm(source, instr) => (out.emit(instr.op.clone(), operands)?, 0.0),
            Op::Unary(Unary::Log) => (self.logarithm(out, x, least(source, instr.operands[0]))?, 0.0),
            Op::Unary(Unary::Square) => (out.emit(instr.op.clone(), operands)?, 2.0 * highest),
            Op::Unary(Unary::Sqrt) => (out.emit(instr.op.clone(), operands)?, 0.5 * highest),
            Op::Unary(Unary::Clamp { low, high }) => {
                require!(high >= f32::MAX, "the factor cannot follow");
                let bound = out.scalar_like(x, low.into()).and_then(|bound| self.matched(out, bound, highest))?;
                (out.binary(Binary::Max, x, bound)?, highest)
            }
            Op::Binary(Binary::Div) => (out.emit(instr.op.clone(), operands)?, degrees[0] - degrees[1]),
            Op::Binary(Binary::Mul) | Op::MatMul { .. } => {
                let (product, degree) = (out.emit(instr.op.clone(), &operands[..2])?, degrees[0] + degrees[1]);
                let bias = operands.get(2).map(|&bias| self.matched(out, bias, degree)).transpose()?;
                (bias.map_or(Ok(product), |bias| out.binary(Binary::Add, product, bias))?, degree)
            }
            _ => {
                let is_float = |out: &Program, val: Val| out.ty(val).dtype().is_float();
                let matched = |&val: &Val| if is_float(out, val) { self.matched(out, val, highest) } else { Ok(val) };
                let operands = operands.iter().map(matched).collect::<Result<Vec<_>>>()?;
                (out.emit(instr.op.clone(), &operands)?, highest)
            }
        };
        require!(degree >= 0.0 && out.ty(result) == source.ty(instr.results[0]), "the factor cannot follow");
        self.degrees.insert(result, degree);
        Ok(vec![result])
    }

    /// The epsilon of a loud signal may vanish, so the least result that it stands for is restored.
    fn logarithm(&self, out: &mut Program, x: Val, least: Option<f64>) -> Result<Val> {
        let (log, exponent, degree) = (out.unary(Unary::Log, x)?, out.unary(Unary::Log, self.factor)?, self.degree(x));
        let offset = out.scalar_like(x, degree).and_then(|degree| out.binary(Binary::Mul, exponent, degree))?;
        let sum = out.binary(Binary::Add, log, offset)?;
        let floor = least.filter(|&least| least > 0.0).map(f64::ln);
        floor.map_or(Ok(sum), |floor| at_least(out, sum, floor))
    }
}

/// Not every format has an op for a clamp.
fn at_least(out: &mut Program, x: Val, bound: f64) -> Result<Val> {
    out.scalar_like(x, bound).and_then(|bound| out.binary(Binary::Max, x, bound))
}

/// A number that the value never falls below, if that is not negative.
fn least(program: &Program, val: Val) -> Option<f64> {
    let Some(Instr { op, operands, .. }) = program.producer(val) else {
        return program.tensor(val)?.to_floats()?.into_iter().reduce(f64::min).filter(|&least| least >= 0.0);
    };
    let mut bounds = operands.iter().map(|&operand| least(program, operand));
    match op {
        Op::Unary(Unary::Square | Unary::Sqrt | Unary::Abs) => Some(0.0),
        Op::Unary(Unary::Clamp { low, .. }) => Some(f64::from(*low)).filter(|&low| low >= 0.0),
        Op::Binary(Binary::Add) => bounds.sum(),
        Op::Binary(Binary::Mul) if operands[0] == operands[1] => Some(0.0),
        Op::Binary(Binary::Mul) | Op::MatMul { .. } => {
            bounds.collect::<Option<Vec<_>>>().map(|all| all.get(2).copied().unwrap_or(0.0))
        }
        Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) => bounds.next()?,
        _ => None,
    }
}
