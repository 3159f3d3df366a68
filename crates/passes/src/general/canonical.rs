//! The simplifications that `tfl` ops have in MLIR. They keep every result as it is.

use inseam_eval::FoldPolicy;
use inseam_ir::{Def, Granularity, Graph, Module, NodeId, Tensor, Value};
use inseam_mlir::typed_like;

use crate::constants::{self, ARITH, PLAIN, data};
use crate::context::{Context, Result};
use crate::editing::*;
use crate::options::Options;
use crate::sweep::sweep_all;
use crate::tac::marks;

const RESHAPE: &str = "RESHAPE";
/// How much larger than its operands a folded result may be.
const MAX_GROWTH: usize = 1 << 16;

pub fn canonicalize(module: &mut Module, _: &mut Context<'_>, _: &Options) -> Result {
    canonicalize_all(module);
    Ok(())
}

pub fn canonicalize_all(module: &mut Module) {
    blocks(module).into_iter().for_each(|id| constants::redeclare(&mut module[id], PLAIN, ARITH));
    sweep_all(module, |graph, id| {
        let steps = [fold, forward, skip_inner_reshape, reshape_narrow_weights, reshape_single_pack];
        steps.into_iter().find_map(|step| step(graph, id))
    });
}

fn fold(graph: &mut Graph, id: NodeId) -> Option<()> {
    let node = Some(&graph[id]).filter(|node| !has_pinned_result(graph, node))?;
    let is_quantized = node.reads().chain(node.outputs.iter().copied()).any(|v| graph[v].ty.element.is_quantized());
    // Weights are stored narrow or sparse on purpose, and kernels differ on how they round quantized results.
    if constants::prepares_weights(graph, node) || (is_quantized && ![RESHAPE, "TRANSPOSE"].contains(&&*node.op)) {
        return None;
    }
    let max_bytes =
        node.reads().filter_map(|value| graph[value].ty.byte_size()).fold(MAX_GROWTH, usize::saturating_add);
    let tensors = constants::evaluate(
        graph,
        node,
        FoldPolicy { max_bytes, dequantizes: true, non_finite: false, sub_byte: false },
    )?;
    for (result, tensor) in node.outputs.clone().into_iter().zip(&tensors) {
        constants::fold_into(graph, id, result, ARITH, tensor.into());
    }
    Some(())
}

/// An op that gives back a value that is there already.
fn forward(graph: &mut Graph, id: NodeId) -> Option<()> {
    let node = Some(&graph[id]).filter(|node| !has_pinned_result(graph, node))?;
    let (operand, &[result]) = (node.input(0)?, &node.outputs[..]) else { return None };
    let source = match &*node.op {
        RESHAPE | "SQUEEZE" | "BROADCAST_TO" => graph[result].ty.is_static().then_some(operand)?,
        "CAST" => operand,
        "TRANSPOSE" => {
            data(graph, node.input(1)?)?.to_ints()?.into_iter().zip(0..).all(|(a, b)| a == b).then_some(operand)?
        }
        "PACK" => {
            let unpack = made_by(graph, operand, "UNPACK")?;
            let undoes = node.reads().eq(unpack.outputs.iter().copied());
            unpack.input(0).filter(|_| undoes && node.attrs.get("axis") == unpack.attrs.get("axis"))?
        }
        _ => return None,
    };
    same_type(&graph[source], &graph[result]).then(|| replace(graph, result, source))
}

fn skip_inner_reshape(graph: &mut Graph, id: NodeId) -> Option<()> {
    let middle = graph[id].input(0).filter(|_| is_op(&graph[id], RESHAPE))?;
    let source = made_by(graph, middle, RESHAPE)?.input(0)?;
    (graph[source].ty.element == graph[middle].ty.element).then(|| {
        set_operand(graph, id, 0, source);
        graph.edit_node(id, marks::hide_place);
    })
}

/// Reshapes weights before they are widened, so that runtimes still see them as constant.
fn reshape_narrow_weights(graph: &mut Graph, id: NodeId) -> Option<()> {
    let (wide, &[result]) = (graph[id].input(0).filter(|_| is_op(&graph[id], RESHAPE))?, &graph[id].outputs[..]) else {
        return None;
    };
    let narrow = made_by(graph, wide, DEQUANTIZE).filter(|_| graph.use_count(wide) == 1)?.input(0)?;
    let (tensor, shape) = (data(graph, narrow)?, graph[result].ty.shape()?);
    let keeps_scales = match tensor.element().granularity() {
        Some(Granularity::Axis(axis)) => shape.get(..=axis) == tensor.shape().get(..=axis),
        granularity => granularity != Some(Granularity::Other),
    };
    let tensor = tensor.reinterpreted(tensor.element().clone(), shape).filter(|_| keeps_scales)?;
    let value = Value { ty: tensor.ty(), ..typed_like(&graph[narrow], Def::Constant((&tensor).into())) };
    let reshaped = constants::declare(graph, graph.previous(id), ARITH, value);
    substitute(graph, id, new_op(DEQUANTIZE, [reshaped]));
    Some(())
}

fn reshape_single_pack(graph: &mut Graph, id: NodeId) -> Option<()> {
    let (operand, result) = ends(&graph[id]).filter(|_| is_op(&graph[id], "PACK"))?;
    let lengths = graph[result].ty.shape().filter(|_| graph[operand].ty.element == graph[result].ty.element)?;
    let shape = Tensor::int32s(&Vec::from_iter(lengths.into_iter().map(|length| length as i64)));
    let shape = constants::declare(graph, graph.previous(id), ARITH, Value::from_tensor("", &shape));
    substitute(graph, id, new_op(RESHAPE, [operand, shape]));
    Some(())
}
