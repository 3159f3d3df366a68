//! Stores weights as float16, while every op still computes in float32.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use inseam_ir::{DType, Def, Graph, Location, Module, Node, Tensor, Value, ValueId};
use inseam_ops::{Dialect, Op};

use crate::error::Result;
use crate::rebuild::{Rebuild, add_unary, like};

/// What the op that widens a weight and its result take in a file.
const OVERHEAD_BYTES: usize = 192;

/// Twice what rounding to float16 costs a normal number. A weight that loses more is out of its range.
const MAX_ERROR: f64 = 1.0 / 1024.0;

/// Narrows the float32 constants that float16 holds, for the nodes that `may_read` them so. Returns their number.
pub fn store_as_float16(module: &mut Module, dialect: &dyn Dialect, may_read: &dyn Fn(&Node) -> bool) -> Result<usize> {
    let (mut result, mut count) = (module.clone(), 0);
    for (id, graph) in module.graphs() {
        let (mut rebuild, mut widened) = (Rebuild::with_inputs(graph), HashMap::new());
        for original in graph.order() {
            let mut node = rebuild.import(original);
            for (position, weight) in graph[original].operands().iter().enumerate() {
                let Some(weight) = weight.filter(|_| may_read(&graph[original])) else { continue };
                if let Entry::Vacant(entry) = widened.entry(weight) {
                    let half = narrowed(graph, weight);
                    let wide = half.map(|half| widen(dialect, &mut rebuild.graph, &graph[weight], &half, &node));
                    entry.insert(wide.transpose()?);
                }
                node.inputs[position] = widened[&weight].or(node.inputs[position]);
            }
            rebuild.graph.add_node(node);
        }
        let narrowed = widened.values().flatten().count();
        if narrowed > 0 {
            rebuild.finish(&mut result, id);
            result[id].remove_orphans();
        }
        count += narrowed;
    }
    *module = result;
    Ok(count)
}

fn narrowed(graph: &Graph, weight: ValueId) -> Option<Tensor> {
    let stored = graph[weight].constant().filter(|constant| constant.decoder.is_none())?;
    (graph[weight].ty.dtype() == DType::F32 && stored.bytes.len() / 2 > OVERHEAD_BYTES).then_some(())?;
    let wide = graph[weight].tensor()?;
    let half = wide.to_float16();
    let (mut errors, mut squares, mut is_whole) = (0.0, 0.0, true);
    for (&exact, rounded) in wide.values::<f32>().iter().zip(half.to_floats()?) {
        let exact = f64::from(exact);
        if exact.is_finite() {
            (errors, squares) = (errors + (exact - rounded).powi(2), squares + exact * exact);
        }
        is_whole &= exact == exact.trunc();
    }
    // Whole numbers are counts or positions, which no rounding may move.
    let allowed = if is_whole { 0.0 } else { MAX_ERROR * MAX_ERROR * squares };
    (errors <= allowed).then_some(half)
}

fn widen(dialect: &dyn Dialect, graph: &mut Graph, weight: &Value, half: &Tensor, reader: &Node) -> Result<ValueId> {
    let stored = graph.add_value(Value::from_tensor(format!("{}_fp16", weight.name), half));
    let location = Location::derived("float16-weights".into(), [&reader.location]);
    add_unary(dialect, graph, &Op::Convert, stored, like(weight, Def::Unbound), location)
}
