//! A dialect of a few ops, and helpers to write targets and graphs in it.

use inseam_ir::{Attrs, Element, Graph, Node, NodeId, Tensor, TensorType, ValueId};
use inseam_ops::{Dialect, Lowering, Op, OpSchema, Operand, Selection, Val};
use inseam_targets::{Target, TargetError};

pub struct Toy;

impl Dialect for Toy {
    fn name(&self) -> &'static str {
        "toy"
    }

    fn ops(&self) -> Vec<&str> {
        vec!["ADD", "POOL", "SUM", "WIDEN"]
    }

    fn schema(&self, op: &str) -> Option<OpSchema> {
        let attrs = match op {
            "POOL" => Attrs::new().with("padding", "SAME").with("stride", 1).with("gain", 1.0),
            _ => Attrs::new(),
        };
        self.ops().contains(&op).then_some(OpSchema { operands: 1..=2, attrs, commutative: false, has_effects: false })
    }

    fn define(&self, _: &mut Lowering<'_>) -> inseam_ops::Result<Vec<Val>> {
        unreachable!("a target never asks what an op means")
    }

    fn select(&self, _: &Op, _: &[Operand<'_>], _: &[&TensorType]) -> Vec<Selection> {
        Vec::new()
    }

    fn required_version(&self, _: &Graph, _: &Node) -> u32 {
        1
    }

    fn first_release(&self, _: &str, _: u32) -> Option<[u32; 3]> {
        None
    }
}

pub const BASE: &str = r#"format = 1
dialect = "toy"
description = "A toy"
[[cost.device]]
overhead = 10
macs_per_us = 100
arithmetic_per_us = 50
bytes_per_us = 20
[[cost.host]]
overhead = 1
macs_per_us = 10
arithmetic_per_us = 5
bytes_per_us = 2
"#;

/// Loads and validates the first of these files. `base` is there too.
pub fn load(files: &[(&str, &str)]) -> Result<Target, TargetError> {
    let text = |name: &str| files.iter().chain(&[("base", BASE)]).find(|file| file.0 == name).map(|file| file.1.into());
    let target = Target::load(files[0].0, &text)?;
    target.validate(&Toy).map(|()| target)
}

/// A file that extends `base`, with `body` starting on line 3.
pub fn extension(body: &str) -> String {
    format!("format = 1\nextends = \"base\"\n{body}")
}

pub fn target(body: &str) -> Target {
    load(&[("mine.toml", &extension(body))]).unwrap()
}

#[derive(Clone)]
pub enum Given {
    Input(TensorType),
    Constant(Tensor),
}

pub fn input(element: impl Into<Element>, shape: &[usize]) -> Given {
    Given::Input(TensorType::new(element, shape.iter().copied()))
}

pub fn constant(element: impl Into<Element>, shape: &[usize]) -> Given {
    Given::Constant(Tensor::filled(element, shape.to_vec(), 0.0))
}

pub fn add_op(graph: &mut Graph, op: &str, operands: &[ValueId], result: TensorType) -> (NodeId, ValueId) {
    let result = graph.add_op(Node::new(op, operands.iter().copied()), [result])[0];
    (graph.producer(result).unwrap(), result)
}

/// A graph of one node. Without a `result`, that has the type of the first operand.
pub fn one_op(node: Node, operands: &[Given], result: Option<TensorType>) -> (Graph, NodeId) {
    let mut graph = Graph::default();
    let add = |given: &Given| match given {
        Given::Input(ty) => Some(graph.add_input("", ty.clone())),
        Given::Constant(tensor) => Some(graph.add_constant(tensor)),
    };
    let inputs: Vec<_> = operands.iter().map(add).collect();
    let result = result.unwrap_or_else(|| graph[inputs[0].unwrap()].ty.clone());
    let results = graph.add_op(Node { inputs, ..node }, [result]);
    let node = graph.producer(results[0]).unwrap();
    graph.set_outputs(results);
    (graph, node)
}

pub fn op(name: &str) -> Node {
    Node { op: name.into(), ..Node::default() }
}
