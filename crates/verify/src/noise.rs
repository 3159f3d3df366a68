//! Tells rounding error from a wrong result where a computation is ill-conditioned.
//!
//! The original is run again with its inputs, and the result of each op that rounds, moved by a few units in the last
//! place. However far that moves an element of an output, a rewrite may move it too.

use std::collections::HashMap;

use fastrand::Rng;
use inseam_eval::evaluate;
use inseam_ir::{Graph, Tensor, ValueId};
use inseam_ops::{Binary, Dialect, Fact, Op, Reduction, Unary, lower};

use crate::difference::epsilon;

const ROUNDS: u64 = 4;
/// The relative size of a nudge, in units of the type's epsilon.
const NUDGE: f64 = 2.0;
/// A few rounds only sample the noise.
const MARGIN: f64 = 2.0;

/// For each element of each output, how far rounding alone can move it. `None` if the graph has control flow or state.
pub(crate) fn rounding_noise(
    graph: &Graph,
    dialect: &dyn Dialect,
    inputs: &[Tensor],
    outputs: &[Tensor],
) -> Option<Vec<Vec<f64>>> {
    let outputs: Vec<Vec<f64>> = outputs.iter().map(Tensor::to_floats).collect::<Option<_>>()?;
    let mut noise: Vec<Vec<f64>> = outputs.iter().map(|output| vec![0.0; output.len()]).collect();
    for round in 0..ROUNDS {
        let nudged = run_nudged(graph, dialect, inputs, round)?;
        for ((noise, output), nudged) in noise.iter_mut().zip(&outputs).zip(nudged) {
            for ((noise, a), b) in noise.iter_mut().zip(output).zip(nudged.to_floats()?) {
                // A result that turns NaN or infinite under a nudge could be anything.
                let moved = if a.is_finite() == b.is_finite() { (a - b).abs() } else { f64::INFINITY };
                *noise = noise.max(MARGIN * moved);
            }
        }
    }
    Some(noise)
}

fn run_nudged(graph: &Graph, dialect: &dyn Dialect, inputs: &[Tensor], round: u64) -> Option<Vec<Tensor>> {
    let mut rng = Rng::with_seed(round);
    // Inputs that are ties or thresholds were put there on purpose.
    let is_planted = |value: f64| (2.0 * value).fract() == 0.0;
    let nudged_inputs = inputs.iter().map(|input| nudge(input, &mut rng, is_planted));
    let mut tensors: HashMap<ValueId, Tensor> = graph.inputs().iter().copied().zip(nudged_inputs).collect();
    for node in graph.order().into_iter().map(|id| &graph[id]) {
        let fact = |id: ValueId| tensors.get(&id).map_or_else(|| Fact::from(&graph[id]), Fact::from);
        let facts: Vec<_> = node.inputs.iter().map(|input| input.map(fact)).collect();
        let declared: Vec<_> = node.outputs.iter().map(|&id| graph[id].ty.clone()).collect();
        let program = lower(dialect, node, &facts, &declared).ok()?.program;
        if !program.inputs().is_empty() || program.instrs().iter().any(|instr| instr.op.needs_module()) {
            return None;
        }
        let is_exact = !program.instrs().iter().any(|instr| rounds(&instr.op));
        for (&id, result) in node.outputs.iter().zip(evaluate(&program, &[]).ok()?) {
            let is_small_tie = |value: f64| is_planted(value) && value.abs() <= 1024.0;
            tensors.insert(id, if is_exact { result } else { nudge(&result, &mut rng, is_small_tie) });
        }
    }
    graph.outputs().iter().map(|id| tensors.get(id).cloned().or_else(|| graph[*id].tensor())).collect()
}

fn nudge(tensor: &Tensor, rng: &mut Rng, is_exact: impl Fn(f64) -> bool) -> Tensor {
    let Some(mut values) = tensor.to_floats().filter(|_| tensor.dtype().is_float()) else { return tensor.clone() };
    let step = NUDGE * epsilon(tensor.dtype());
    for value in values.iter_mut().filter(|value| !is_exact(**value)) {
        *value *= if rng.bool() { 1.0 + step } else { 1.0 - step };
    }
    Tensor::from_floats(tensor.element().clone(), tensor.shape().to_vec(), &values)
}

fn rounds(op: &Op) -> bool {
    match op {
        Op::Unary(op) => {
            use Unary::*;
            !matches!(op, Abs | Neg | Sign | Ceil | Floor | Round | Clamp { .. })
        }
        Op::Binary(op) => !matches!(op, Binary::Min | Binary::Max | Binary::FloorDiv),
        Op::Reduce { kind, .. } => !matches!(kind, Reduction::Min | Reduction::Max),
        Op::CumSum { .. } | Op::Softmax { .. } | Op::LogSoftmax { .. } => true,
        Op::MatMul { .. } | Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Pool { .. } | Op::Resize { .. } => true,
        _ => false,
    }
}
