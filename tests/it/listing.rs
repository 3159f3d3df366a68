//! Small ONNX graphs from text, with one op on each line.
//!
//! `x : n,3` is a float input, and `x : bool 1` one of another type. `y z = Op a b axis=1 perm=[1,0]` is an op, whose
//! operands are names, int64 lists `[1,2]`, int32 ones `i32[1,2]`, scalars `2` or `0.5`, seeded weights `w4x8`, or `_` for none.
//! `uint8:7` and `uint8:[1,2]` are integers of another type.
//! `return y` ends the graph.
//! `If c @1 @2 x` runs the graphs that follow, each after a line `---`, and they capture `x`.

use std::collections::HashMap;

use inseam::Model;
use inseam_ir::{Attr, DType, Dim, Graph, GraphId, Module, Node, Tensor, TensorType, ValueId};
use inseam_onnx::Onnx;
use inseam_ops::{Dialect, add_inferred};

pub fn module(opset: i64, text: &str) -> Module {
    let mut module = Module::default();
    for part in text.split("---") {
        module.add_graph(graph(Onnx::at(opset), part));
    }
    Onnx::at(opset).adopt(&mut module);
    module
}

pub fn model(opset: i64, text: &str) -> Model {
    model_of(opset, module(opset, text))
}

pub fn model_of(opset: i64, mut module: Module) -> Model {
    let mut bytes = Vec::new();
    inseam_rewrite::infer_shapes(Onnx::at(opset), &mut module[GraphId::MAIN], false).unwrap();
    inseam_onnx::encode(&module, None).unwrap().model.write_to(&mut bytes).unwrap();
    Model::from_bytes(bytes).unwrap()
}

/// The ops of all graphs, in order.
pub fn ops(module: &Module) -> String {
    let ops = module.graphs().flat_map(|(_, graph)| graph.order().into_iter().map(|node| &*graph[node].op));
    Vec::from_iter(ops).join(" ")
}

fn graph(dialect: &Onnx, text: &str) -> Graph {
    let (mut graph, mut values) = (Graph::new("listing"), HashMap::new());
    for line in text.lines().map(|line| Vec::from_iter(line.split_whitespace())) {
        match line[..] {
            [] => {}
            ["return", ref names @ ..] => graph.set_outputs(names.iter().map(|name| values[name]).collect()),
            [name, ":", dims] => _ = values.insert(name, graph.add_input(name, input_type("float32", dims))),
            [name, ":", dtype, dims] => _ = values.insert(name, graph.add_input(name, input_type(dtype, dims))),
            _ => {
                let (names, call) = line.split_at(line.iter().position(|word| *word == "=").unwrap());
                let node = node(&mut graph, &values, call[1], &call[2..]);
                for (&name, result) in names.iter().zip(add(dialect, &mut graph, node, names.len())) {
                    graph.value_mut(result).name = name.into();
                    values.insert(name, result);
                }
            }
        }
    }
    graph
}

fn input_type(dtype: &str, dims: &str) -> TensorType {
    let dim = |text: &str| text.parse().map_or(if text == "?" { Dim::Unknown } else { Dim::symbol(text) }, Dim::Fixed);
    let dtype = DType::from_name(dtype).unwrap();
    if dims == "*" { TensorType::unranked(dtype) } else { TensorType::new(dtype, dims.split(',').map(dim)) }
}

fn node(graph: &mut Graph, values: &HashMap<&str, ValueId>, op: &str, words: &[&str]) -> Node {
    let mut node = Node { op: op.into(), ..Node::default() };
    for word in words {
        match (word.split_once('='), word.strip_prefix('@')) {
            _ if *word == "_" => node.inputs.push(None),
            (Some((name, text)), _) if text.starts_with(char::is_alphabetic) => node.attrs.set(name, text),
            (Some((name, value)), _) => {
                node.attrs.set(name, value.parse().map_or_else(|_| Attr::Ints(list(value)), Attr::Int))
            }
            (_, Some(region)) => node.regions.push(GraphId::from_u32(region.parse().unwrap())),
            _ => {
                node.inputs
                    .push(Some(values.get(word).copied().unwrap_or_else(|| graph.add_constant(&constant(word)))));
                node.implicit_inputs += usize::from(!node.regions.is_empty());
            }
        }
    }
    node
}

/// A result whose shape takes more than the op to work out has none, as in a file.
fn add(dialect: &Onnx, graph: &mut Graph, node: Node, count: usize) -> Vec<ValueId> {
    let several = [DType::U8, DType::F32, DType::U8].map(Into::into);
    let elements = if &*node.op == "DynamicQuantizeLinear" { &several[..] } else { &[] };
    let is_inferred = count == elements.len().max(1) && node.regions.is_empty();
    let inferred = is_inferred.then(|| add_inferred(dialect, graph, node.clone(), elements).ok());
    inferred.flatten().unwrap_or_else(|| {
        let dtype = match &*node.op {
            "Shape" | "NonZero" => DType::I64,
            "If" | "Where" => DType::F32,
            _ => graph[node.input(0).unwrap()].ty.dtype(),
        };
        graph
            .add_op(dialect.schema(&node.op).unwrap().complete(node).unwrap(), vec![TensorType::unranked(dtype); count])
    })
}

fn list(text: &str) -> Vec<i64> {
    text.trim_matches(['[', ']']).split(',').map(|item| item.parse().unwrap_or(i64::MAX)).collect()
}

fn constant(word: &str) -> Tensor {
    if let Some(shape) = word.strip_prefix('w') {
        let shape = Vec::from_iter(shape.split('x').map(|length| length.parse().unwrap()));
        let values = (0..shape.iter().product::<usize>()).map(|at| (at * 37 % 29) as f64 / 29.0 - 0.4);
        return Tensor::from_floats(DType::F32, shape, &Vec::from_iter(values));
    }
    match word.parse() {
        Ok(integer) => Tensor::from_ints(DType::I64, Vec::new(), &[integer]),
        _ if let Some(word) = word.strip_prefix("i32") => Tensor::int32s(&list(word)),
        _ if let Some((dtype, numbers)) = word.split_once(':') => {
            let shape = Vec::from_iter(numbers.starts_with('[').then(|| list(numbers).len()));
            Tensor::from_ints(DType::from_name(dtype).unwrap(), shape, &list(numbers))
        }
        _ if word.starts_with('[') => Tensor::from_ints(DType::I64, vec![list(word).len()], &list(word)),
        _ => Tensor::filled(DType::F32, Vec::new(), word.parse().unwrap()),
    }
}
