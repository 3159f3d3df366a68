//! A way around a fault in the optimiser of ONNX Runtime.
//!
//! It quantizes again what an op has moved after a `DequantizeLinear`. From opset 21 on the `QuantizeLinear` that it
//! adds names its type, and on x86 a later step turns int8 into uint8 and leaves that name, so the model does not load.

use inseam_ir::{DType, Def, Graph, Module, Node, NodeId, Value, ValueId};
use inseam_ops::Dialect;

use crate::Onnx;

const FIRST_OPSET: i64 = 21;
const MOVES: [&str; 6] = ["MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"];

/// Adds those pairs of ops itself, which changes no value.
pub fn requantize_moved_bytes(module: &mut Module) {
    let dialect = Onnx::of(module);
    for id in module.graph_ids().filter(|_| dialect.opset() >= FIRST_OPSET) {
        for node in module[id].order() {
            if let Some(quantization) = lost_quantization(&module[id], node) {
                requantize(dialect, &mut module[id], node, quantization);
            }
        }
    }
}

/// The scale and the zero point of the signed bytes that a node moves, unless they are quantized after it.
fn lost_quantization(graph: &Graph, id: NodeId) -> Option<[ValueId; 2]> {
    let node = Some(&graph[id]).filter(|node| MOVES.contains(&&*node.op))?;
    let source = &graph[graph.producer(node.input(0)?)?];
    let (bytes, scale, zero) = (source.input(0)?, source.input(1)?, source.input(2)?);
    let is_signed = graph[bytes].ty.dtype() == DType::I8 && !graph.is_constant(bytes);
    let is_lost = graph.users(*node.outputs.first()?).all(|user| &*graph[user].op != "QuantizeLinear");
    let has_one_scale = graph[scale].ty.element_count() == Some(1);
    (&*source.op == "DequantizeLinear" && is_signed && has_one_scale && is_lost).then_some([scale, zero])
}

fn requantize(dialect: &Onnx, graph: &mut Graph, id: NodeId, [scale, zero]: [ValueId; 2]) {
    let (result, location) = (graph[id].outputs[0], graph[id].location.clone());
    let ty = graph[result].ty.clone();
    let [steps, moved] = [ty.with_element(DType::I8), ty].map(|ty| graph.add_value(Value::new("", ty, Def::Unbound)));
    graph.edit_node(id, |mover| mover.outputs[0] = moved);
    let step = |op: &str, operand, output| {
        let attrs = dialect.schema(op).map(|schema| schema.attrs).unwrap_or_default();
        Node {
            outputs: vec![output],
            location: location.clone(),
            ..Node::new(op, [operand, scale, zero]).with_attrs(attrs)
        }
    };
    let quantize = graph.insert_node(Some(id), step("QuantizeLinear", moved, steps));
    graph.insert_node(Some(quantize), step("DequantizeLinear", steps, result));
}
