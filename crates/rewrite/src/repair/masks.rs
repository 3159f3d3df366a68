//! Masks such as −10⁹, which hide scores from a softmax or a maximum. In float16 they are infinite, and 0 × ∞ is NaN.

use std::collections::BTreeSet;

use inseam_eval::{FLOAT16_MAX, peak};
use inseam_ir::{DType, Exactness, Graph, GraphId, Module, NodeId, Tensor, ValueId};
use inseam_ops::{Binary, Dialect, Op, Pooling, Reduction, Unary, lower_for_ops};

use super::BOUND_MASK;
use super::scaling::insert_binary;
use crate::Rewriter;

/// Scores are raised to this before a softmax. Hidden ones then all tie, as they do where the mask swallows their digits.
const HIDDEN: f64 = -32768.0;

/// Bounds the constants of those suspects whose results only ever meet ops to which very low is as good as lower.
pub(super) fn bound(rewriter: &mut Rewriter<'_>, module: &mut Module, id: GraphId, suspects: &BTreeSet<NodeId>) {
    let settings = rewriter.settings;
    rewriter.restructure(module, (BOUND_MASK, Exactness::Rounding), |module| {
        let (mut graph, mut softmaxes, mut ops) = (module[id].clone(), BTreeSet::new(), Vec::new());
        for &node in suspects.iter().filter(|&&node| module[id].has_node(node)) {
            let is_free = |node: NodeId| !(settings.keep)(&graph[node]) && !settings.is_fragile(&graph[node]);
            let huge = |(position, value): (usize, &Option<ValueId>)| {
                let tensor = graph[(*value)?].tensor().filter(|tensor| tensor.dtype() == DType::F32)?;
                (peak(&tensor) > FLOAT16_MAX).then_some((position, tensor))
            };
            let constants = Vec::from_iter(graph[node].inputs.iter().enumerate().filter_map(huge));
            let Some(found) =
                (!constants.is_empty() && is_free(node)).then(|| sinks(settings.dialect, &graph, node)).flatten()
            else {
                continue;
            };
            softmaxes.extend(found.into_iter().filter(|&softmax| is_free(softmax)));
            for (position, tensor) in constants {
                let bounded = graph.add_constant(&clamped(&tensor));
                graph.edit_node(node, |node| node.inputs[position] = Some(bounded));
            }
            ops.push(graph[node].location.clone());
        }
        for softmax in softmaxes {
            let (scores, location) = (graph[softmax].input(0)?, graph[softmax].location.clone());
            let raised = insert_binary(
                settings.dialect,
                &mut graph,
                (Binary::Max, scores, HIDDEN),
                (BOUND_MASK, &location),
                None,
            )?;
            graph.edit_node(softmax, |node| node.inputs[0] = Some(raised));
        }
        (!ops.is_empty()).then_some(())?;
        graph.remove_orphans();
        module[id] = graph;
        Some(ops)
    });
}

fn clamped(tensor: &Tensor) -> Tensor {
    let bound = FLOAT16_MAX as f32;
    let values = tensor
        .values::<f32>()
        .iter()
        .map(|&x| if x.is_finite() { x.clamp(-bound, bound) } else { x })
        .collect::<Vec<_>>();
    Tensor::from_vec(DType::F32, tensor.shape().to_vec(), values)
}

/// The softmaxes that a masking node's results reach. `None` if they reach any op that would show their size.
fn sinks(dialect: &dyn Dialect, graph: &Graph, start: NodeId) -> Option<Vec<NodeId>> {
    let (mut pending, mut seen, mut softmaxes) = (vec![start], BTreeSet::from([start]), Vec::new());
    while let Some(node) = pending.pop() {
        let lowered = lower_for_ops(dialect, graph, &graph[node])?;
        let ops = Vec::from_iter(lowered.program.instrs().iter().map(|instr| &instr.op).filter(|op| !op.is_movement()));
        match ops[..] {
            // It reads only the shape.
            _ if lowered.operands.is_empty() && node != start => continue,
            [Op::Softmax { .. }] if node != start => {
                softmaxes.push(node);
                continue;
            }
            [
                Op::Reduce { kind: Reduction::Max, .. }
                | Op::Pool { kind: Pooling::Max, .. }
                | Op::ArgExtreme { greatest: true, .. },
            ]
            | [Op::Unary(Unary::Exp | Unary::Logistic | Unary::Tanh)]
                if node != start =>
            {
                continue;
            }
            [Op::Unary(Unary::Clamp { low, .. })] if node != start && f64::from(*low) > HIDDEN => continue,
            []
            | [
                Op::Select
                | Op::Gather { .. }
                | Op::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Min | Binary::Max),
            ] => {}
            [Op::Binary(Binary::Div)] if graph.is_constant(graph[node].input(1)?) => {}
            _ => return None,
        }
        let results = &graph[node].outputs;
        (!results.iter().any(|&value| graph.is_output(value))).then_some(())?;
        pending.extend(results.iter().flat_map(|&value| graph.users(value)).filter(|&user| seen.insert(user)));
    }
    Some(softmaxes)
}
