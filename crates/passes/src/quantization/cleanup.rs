//! What is left to do once a graph is quantized.

use inseam_edit::{Preserve, round_trip_source};
use inseam_ir::{DType, Def, Graph, Module, NodeId};
use inseam_mlir::{Annotated, functions, has_body, typed_like};
use inseam_mlir_text::Severity;
use inseam_tflite::Tflite;

use super::custom_code;
use crate::constants::{self, ARITH, QUANTIZED, data, declaration_of, declaring_op};
use crate::context::{Context, Result};
use crate::editing::*;
use crate::options::{Options, as_flag};
use crate::sweep::{remove_unused, sweep_all};

/// Marks a quantization that the converter put in, and may take out again.
const VOLATILE: &str = "volatile";
/// Their only effect is on state of their own.
const RECURRENT: [&str; 3] = ["LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "SVDF"];
/// The ops whose result has a fixed scale, or that of an operand.
const SCALE_BOUND: &str = "L2_NORMALIZATION LOGISTIC LOG_SOFTMAX SOFTMAX TANH QUANTIZE CALL ADD_N AVERAGE_POOL_2D \
    BATCH_TO_SPACE_ND BROADCAST_TO CONCATENATION DEPTH_TO_SPACE DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP EXPAND_DIMS FILL \
    GATHER GATHER_ND MAXIMUM MAX_POOL_2D MINIMUM MIRROR_PAD PACK PAD PADV2 REDUCE_MAX REDUCE_MIN RESHAPE RESIZE_BILINEAR \
    RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SCATTER_ND SELECT SELECT_V2 SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V \
    SQUEEZE STRIDED_SLICE SUM TILE TOPK_V2 TRANSPOSE UNPACK";

pub fn clean_up(module: &mut Module, cx: &mut Context<'_>, options: &Options) -> Result {
    sweep_all(module, |graph, id| absorb_requantization(graph, id, cx).or_else(|| drop_unread(graph, id, options)));
    if !options.flag("emit-quant-adaptor-ops") {
        // The callers of a function would have to change with it.
        let called = references(module);
        for id in functions(module).into_iter().filter(|id| !called.contains_key(id)) {
            remove_adaptors(&mut module[id]);
        }
    }
    sweep_all(module, |graph, id| {
        absorb_requantization(graph, id, cx)
            .or_else(|| undo_volatile(graph, id, Preserve::InputsAndOutputs))
            .or_else(|| rearrange_constant(graph, id))
    });
    Ok(())
}

pub fn remove_volatile(module: &mut Module, _: &mut Context<'_>, _: &Options) -> Result {
    sweep_all(module, |graph, id| undo_volatile(graph, id, Preserve::None));
    Ok(())
}

/// An op that is free to choose its result's scale takes that of the requantization after it.
fn absorb_requantization(graph: &mut Graph, id: NodeId, cx: &mut Context<'_>) -> Option<()> {
    let (old, new) = ends(&graph[id]).filter(|&(old, _)| is_op(&graph[id], QUANTIZE) && graph.use_count(old) == 1)?;
    let Def::Result(producer, position) = graph[old].def else { return None };
    let node = &graph[producer];
    let is_free = !node.has_effects && !node.op.contains('.') && !SCALE_BOUND.split(' ').any(|op| is_op(node, op));
    let keeps_storage = graph[old].ty.element.is_quantized() && graph[old].ty.dtype() == graph[new].ty.dtype();
    (is_free && keeps_storage && node.regions.is_empty()).then_some(())?;
    cx.say(Severity::Warning, &graph[id], "Remove trivial `rescale` op. Please fix the source graph.");
    graph.edit_node(id, |node| node.outputs.clear());
    graph.edit_node(producer, |node| node.outputs[position] = new);
    graph.remove_node(id);
    Some(())
}

fn drop_unread(graph: &mut Graph, id: NodeId, options: &Options) -> Option<()> {
    let node = &graph[id];
    let is_harmless = custom_code(node).and_then(|code| as_flag(options.entry("enable-no-side-effect", code)?));
    let may_go = is_harmless.unwrap_or_else(|| RECURRENT.contains(&&*node.op));
    (may_go && !node.outputs.iter().any(|&result| is_used(graph, result))).then(|| graph.remove_node(id))
}

/// Inputs that are quantized at once, and outputs that were just dequantized, become quantized ones.
fn remove_adaptors(graph: &mut Graph) {
    if !has_body(graph) {
        return;
    }
    for input in graph.inputs().to_vec() {
        let sole =
            graph.users(input).next().filter(|&user| graph.use_count(input) == 1 && is_op(&graph[user], QUANTIZE));
        if let Some((_, quantized)) = sole.and_then(|user| ends(&graph[user])) {
            *graph.value_mut(input) = typed_like(&graph[quantized], Def::Input);
            replace(graph, quantized, input);
        }
    }
    let narrow = |&output| {
        let source = made_by(graph, output, DEQUANTIZE).and_then(ends).map(|(source, _)| source);
        source
            .filter(|&source| graph.use_count(output) == 1 && graph[source].ty.element.is_quantized())
            .unwrap_or(output)
    };
    graph.set_outputs(graph.outputs().iter().map(narrow).collect());
    remove_unused(graph);
}

/// Dequantizes a volatile constant in advance, or skips a volatile quantization.
fn undo_volatile(graph: &mut Graph, id: NodeId, preserve: Preserve) -> Option<()> {
    let (narrow, result) = ends(&graph[id]).filter(|_| is_op(&graph[id], DEQUANTIZE))?;
    graph[graph.producer(narrow).or_else(|| declaration_of(graph, narrow))?].annotation(VOLATILE)?;
    let Some(tensor) = data(graph, narrow) else { return bypass_round_trip(graph, id, preserve) };
    let wide = constants::converted(tensor, DType::F32).filter(|wide| wide.ty() == graph[result].ty)?;
    constants::fold_into(graph, id, result, ARITH, (&wide).into());
    Some(())
}

/// Lets a dequantization read what its operand was quantized from, or gives its readers that.
pub fn bypass_round_trip(graph: &mut Graph, id: NodeId, preserve: Preserve) -> Option<()> {
    let (_, result) = ends(&graph[id]).filter(|_| is_op(&graph[id], DEQUANTIZE))?;
    let source = round_trip_source(graph, &Tflite, id, preserve)?;
    if graph[source].ty.element.is_quantized() {
        set_operand(graph, id, 0, source);
    } else {
        let may_go = same_type(&graph[source], &graph[result]) && !has_pinned_result(graph, &graph[id]);
        may_go.then(|| replace(graph, result, source))?;
    }
    Some(())
}

/// Transposes or reshapes a quantized constant. The result's type says where the scales go.
fn rearrange_constant(graph: &mut Graph, id: NodeId) -> Option<()> {
    let node = Some(&graph[id]).filter(|node| is_op(node, "RESHAPE") || is_op(node, "TRANSPOSE"))?;
    let (operand, &result) = (node.input(0)?, node.outputs.first()?);
    let tensor = data(graph, operand).filter(|_| declaring_op(graph, operand) == Some(QUANTIZED))?;
    let numbers = tensor.reinterpreted(tensor.dtype(), tensor.shape().to_vec())?;
    let moved = match graph[result].ty.shape().filter(|_| is_op(node, "RESHAPE")) {
        Some(shape) => numbers.reinterpreted(numbers.dtype(), shape)?,
        None => {
            let mut alone = Graph::default();
            let operands = [&numbers, &data(graph, node.input(1)?)?].map(|tensor| alone.add_constant(tensor));
            let result = inseam_ops::add_inferred(&Tflite, &mut alone, new_op(&node.op, operands), &[]).ok()?[0];
            constants::evaluate(&alone, &alone[alone.producer(result)?], inseam_eval::FoldPolicy::ANY)?.pop()?
        }
    };
    let ty = &graph[result].ty;
    let ty = (ty.dtype() == moved.dtype() && ty.shape_may_equal(&moved.ty()))
        .then(|| moved.ty().with_element(ty.element.clone()))?;
    graph.value_mut(result).ty = ty;
    constants::fold_into(graph, id, result, QUANTIZED, (&moved).into());
    Some(())
}
