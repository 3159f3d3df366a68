//! Has chosen ops compute in float16, with casts where they meet the others and the graph's interface.

use std::collections::{BTreeSet, HashMap};

use inseam_ir::{DType, Def, Graph, Node, NodeId, Value, ValueId};
use inseam_ops::Dialect;

use crate::{Onnx, code_of};

/// The ops whose floats all have one type, which may be float16 at every opset from 7 on.
const UNIFORM: &str = "Abs Acos Acosh Add Asin Asinh Atan Atanh Attention AveragePool BatchNormalization Ceil \
    Clip Compress Concat Conv ConvTranspose Cos Cosh DepthToSpace Div Einsum Elu Erf Exp Expand Flatten Floor Gather \
    GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample GroupNormalization GRU \
    HardSigmoid HardSwish Identity InstanceNormalization LayerNormalization LeakyRelu Log LogSoftmax LpNormalization \
    LpPool LRN LSTM MatMul Max MaxPool Mean Min Mish Mul Neg Pad Pow PRelu Reciprocal ReduceL1 ReduceL2 ReduceLogSum \
    ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape ReverseSequence \
    RMSNormalization RNN RotaryEmbedding Round ScatterElements ScatterND Selu Shape Sigmoid Sign Sin Sinh Size Slice \
    Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Swish Tan Tanh ThresholdedRelu Tile Transpose \
    Trilu Unsqueeze Where com.microsoft.Attention com.microsoft.BiasGelu com.microsoft.EmbedLayerNormalization \
    com.microsoft.FastGelu com.microsoft.FusedMatMul com.microsoft.Gelu com.microsoft.MultiHeadAttention \
    com.microsoft.QuickGelu com.microsoft.SkipLayerNormalization com.microsoft.SkipSimplifiedLayerNormalization";

/// Only their first operand has the type of the result. Scales are always float32.
const DATA_FIRST: [&str; 2] = ["Resize", "Upsample"];

/// The nodes that have float32 values and that the format allows in float16.
pub fn float16_candidates(graph: &Graph) -> Vec<NodeId> {
    let known = BTreeSet::from_iter(UNIFORM.split_whitespace().chain(DATA_FIRST));
    // Runtimes find a quantized op by the float op between these two, and casts would hide it.
    let is_between_steps = |node: &Node| {
        let mut producers = node.reads().filter_map(|value| graph.producer(value));
        producers.any(|producer| &*graph[producer].op == "DequantizeLinear")
    };
    let is_candidate = |node: &Node| {
        known.contains(&*node.op)
            && node.reads().chain(node.outputs.iter().copied()).any(|value| is_float32(graph, value))
            && !is_between_steps(node)
    };
    graph.order().into_iter().filter(|&node| is_candidate(&graph[node])).collect()
}

/// `nodes` are among the [`float16_candidates`].
pub fn compute_in_float16(dialect: &Onnx, graph: &mut Graph, nodes: &BTreeSet<NodeId>) {
    let (mut halves, mut made) = (HashMap::new(), Vec::new());
    for id in graph.order().into_iter().filter(|node| nodes.contains(node)) {
        let mut node = graph[id].clone();
        let count = if DATA_FIRST.contains(&&*node.op) { 1 } else { usize::MAX };
        for operand in node.inputs.iter_mut().take(count).flatten() {
            if is_float32(graph, *operand) {
                *operand = *halves.entry(*operand).or_insert_with(|| narrowed(dialect, graph, *operand, id));
            }
        }
        for result in &mut node.outputs {
            if is_float32(graph, *result) {
                let half = add_half(graph, *result);
                halves.insert(*result, half);
                made.push((id, std::mem::replace(result, half), half));
            }
        }
        graph.edit_node(id, |own| *own = node);
    }
    for (producer, wide, half) in made {
        if graph.is_output(wide) || graph.use_count(wide) > 0 {
            graph.insert_node(Some(producer), cast(dialect, graph, half, wide, producer));
        } else {
            graph.value_mut(half).name = graph[wide].name.clone();
        }
    }
    graph.remove_orphans();
}

fn is_float32(graph: &Graph, value: ValueId) -> bool {
    graph[value].ty.dtype() == DType::F32
}

fn half_name(value: &Value) -> String {
    if value.name.is_empty() { String::new() } else { format!("{}_fp16", value.name) }
}

fn add_half(graph: &mut Graph, wide: ValueId) -> ValueId {
    graph.add_value(Value::new(half_name(&graph[wide]), graph[wide].ty.with_element(DType::F16), Def::Unbound))
}

fn narrowed(dialect: &Onnx, graph: &mut Graph, wide: ValueId, reader: NodeId) -> ValueId {
    if let Some(tensor) = graph[wide].tensor() {
        return graph.add_value(Value::from_tensor(half_name(&graph[wide]), &tensor.to_float16()));
    }
    let half = add_half(graph, wide);
    graph.insert_node(graph.previous(reader), cast(dialect, graph, wide, half, reader));
    half
}

fn cast(dialect: &Onnx, graph: &Graph, from: ValueId, to: ValueId, beside: NodeId) -> Node {
    let mut attrs = dialect.schema("Cast").map(|schema| schema.attrs).unwrap_or_default();
    attrs.set("to", code_of(graph[to].ty.dtype()).unwrap_or_default());
    Node { outputs: vec![to], location: graph[beside].location.clone(), ..Node::new("Cast", [from]).with_attrs(attrs) }
}
