//! A runtime that does what a target file says, and models of one op that no probe has made.

use inseam_ir::{Attrs, Element, Graph, Node, Tensor, TensorType};
use inseam_ops::{Dialect, Work, add_inferred};
use inseam_probe::{Result, Runtime, Side};
use inseam_targets::{OpCost, Target};

const CALL: f64 = 3.0;

const GUESSES: &str = "
    [cost]
    launch = 1
    transfer = 1
    device = [{ overhead = 1, macs_per_us = 1000, arithmetic_per_us = 1000, bytes_per_us = 1000 }]
    host = [{ overhead = 1, macs_per_us = 1000, arithmetic_per_us = 1000, bytes_per_us = 1000 }]";

/// A target with these tables, and with these costs on top of some guesses.
pub fn target(dialect: &dyn Dialect, tables: &str, costs: &str) -> Target {
    let base = format!("format = 1\ndialect = '{}'\n{tables}\n{GUESSES}", dialect.name());
    let priced = format!("format = 1\nextends = 'base'\n[cost]\n{costs}");
    let target = Target::load("own", &|name| Some(if name == "base" { base.clone() } else { priced.clone() })).unwrap();
    target.validate(dialect).unwrap();
    target
}

pub struct Fake<'a> {
    dialect: &'a dyn Dialect,
    target: &'a Target,
    time: f64,
    /// Makes some timings much too long.
    noise: fastrand::Rng,
}

impl<'a> Fake<'a> {
    pub fn new(dialect: &'a dyn Dialect, target: &'a Target) -> Fake<'a> {
        Fake { dialect, target, time: 0.0, noise: fastrand::Rng::with_seed(1) }
    }
}

impl Runtime for Fake<'_> {
    fn load(&mut self, graph: &Graph, side: Side) -> Result<Option<usize>> {
        let cost = cost(self.dialect, self.target, graph);
        if side == Side::Host {
            self.time = CALL + cost.host;
            return Ok(Some(graph.node_count()));
        }
        let transfers =
            graph.inputs().iter().chain(graph.outputs()).map(|&id| self.target.transfer_cost(&graph[id].ty));
        self.time = CALL + self.target.launch_cost() + transfers.sum::<f64>() + cost.device;
        let placement = self.target.place(self.dialect, graph);
        Ok(placement.fatal.is_none().then(|| placement.cpu_ops()))
    }

    fn time(&mut self) -> Result<Option<f64>> {
        Ok(Some(self.time * if self.noise.u8(..8) == 0 { 1.5 } else { 1.0 }))
    }
}

pub fn cost(dialect: &dyn Dialect, target: &Target, graph: &Graph) -> OpCost {
    let each = graph.nodes().map(|(id, _)| target.op_cost(dialect, graph, id, Work::of_node(dialect, graph, id)));
    each.fold(OpCost { host: 0.0, device: 0.0 }, |a, b| OpCost { host: a.host + b.host, device: a.device + b.device })
}

pub enum Operand {
    Input(TensorType),
    Constant(Tensor),
}

pub fn input(element: impl Into<Element>, shape: &[usize]) -> Operand {
    Operand::Input(TensorType::new(element, shape.to_vec()))
}

pub fn constant(element: impl Into<Element>, shape: &[usize]) -> Operand {
    Operand::Constant(Tensor::filled(element, shape.to_vec(), 1.0))
}

/// `results` has their element types, unless those follow from the operands.
pub fn model(dialect: &dyn Dialect, op: &str, attrs: Attrs, operands: &[Operand], results: &[Element]) -> Graph {
    let mut graph = Graph::new("main");
    let inputs = Vec::from_iter(operands.iter().map(|operand| match operand {
        Operand::Input(ty) => graph.add_input("", ty.clone()),
        Operand::Constant(tensor) => graph.add_constant(tensor),
    }));
    let outputs = add_inferred(dialect, &mut graph, Node::new(op, inputs).with_attrs(attrs), results).unwrap();
    graph.set_outputs(outputs);
    graph
}

pub fn strides(step: i64) -> Attrs {
    Attrs::new().with("stride_h", step).with("stride_w", step)
}

pub fn names(ops: &str) -> Vec<String> {
    ops.split(' ').map(String::from).collect()
}
