//! A dialect whose nodes are single core ops, and a builder for it.

use std::sync::Mutex;

use inseam_ir::{Attrs, DType, Element, Graph, Node, Tensor, TensorType, ValueId};
use inseam_ops::{
    Binary, Dialect, Fact, Lowering, Op, OpSchema, Operand, Reduction, Result, Selection, Unary, Val, lower,
    unsupported,
};

/// A node's attribute `op` is a position in this list.
static OPS: Mutex<Vec<Op>> = Mutex::new(Vec::new());

pub struct Toy;

impl Dialect for Toy {
    fn name(&self) -> &'static str {
        "toy"
    }

    fn ops(&self) -> Vec<&str> {
        Vec::new()
    }

    fn schema(&self, _: &str) -> Option<OpSchema> {
        None
    }

    fn define(&self, cx: &mut Lowering<'_>) -> Result<Vec<Val>> {
        let Some(position) = cx.node.attrs.int("op") else { unsupported!("a custom op") };
        let (op, operands) = (OPS.lock().unwrap()[position as usize].clone(), cx.operands()?);
        match cx.declared() {
            declared if op.needs_module() => Ok(cx.emit_declared(op, &operands, declared.to_vec())),
            [declared] => Ok(vec![cx.emit_as(op, &operands, declared.element.clone())?]),
            _ => cx.emit_all(op, &operands),
        }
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

pub fn floats(shape: &[usize]) -> TensorType {
    TensorType::new(DType::F32, shape.to_vec())
}

pub struct Builder(pub Graph);

/// A graph with inputs `x0`, `x1`… and one output, `y`.
pub fn graph(inputs: &[TensorType], body: impl FnOnce(&mut Builder, &[ValueId]) -> ValueId) -> Graph {
    let mut builder = Builder(Graph::default());
    let inputs: Vec<_> = (0..).zip(inputs).map(|(n, ty)| builder.0.add_input(format!("x{n}"), ty.clone())).collect();
    let output = body(&mut builder, &inputs);
    if !inputs.contains(&output) {
        builder.named("y", output);
    }
    builder.0.set_outputs(vec![output]);
    builder.0
}

fn node(op: Op, operands: &[ValueId]) -> Node {
    let regions = match op {
        Op::If { then_branch, else_branch } => vec![then_branch, else_branch],
        _ => Vec::new(),
    };
    let has_effects = matches!(op, Op::Store | Op::Assign);
    let mut ops = OPS.lock().unwrap();
    ops.push(op);
    let attrs = Attrs::new().with("op", ops.len() as i64 - 1);
    Node { regions, has_effects, ..Node::new("toy", operands.to_vec()).with_attrs(attrs) }
}

impl Builder {
    pub fn op(&mut self, op: Op, operands: &[ValueId]) -> ValueId {
        self.inferred(op, operands, &[])
    }

    pub fn op_as(&mut self, op: Op, operands: &[ValueId], element: impl Into<Element>) -> ValueId {
        self.inferred(op, operands, &[TensorType::unranked(element)])
    }

    pub fn declared(&mut self, op: Op, operands: &[ValueId], results: &[TensorType]) -> Vec<ValueId> {
        self.0.add_op(node(op, operands), results.to_vec())
    }

    pub fn unary(&mut self, op: Unary, x: ValueId) -> ValueId {
        self.op(Op::Unary(op), &[x])
    }

    pub fn binary(&mut self, op: Binary, a: ValueId, b: ValueId) -> ValueId {
        self.op(Op::Binary(op), &[a, b])
    }

    /// `x op constant`.
    pub fn with(&mut self, op: Binary, x: ValueId, constant: f64) -> ValueId {
        let constant = self.0.add_constant(&Tensor::filled(self.0[x].ty.element.clone(), Vec::new(), constant));
        self.binary(op, x, constant)
    }

    pub fn sum(&mut self, x: ValueId, axis: usize) -> ValueId {
        self.op(Op::Reduce { kind: Reduction::Sum, axes: vec![axis], keep_dims: false }, &[x])
    }

    /// Fixed, uneven numbers within `±scale`.
    pub fn weights(&mut self, shape: &[usize], scale: f64) -> ValueId {
        let values: Vec<f64> = (1..=shape.iter().product()).map(|n: usize| scale * ((n * n) as f64).sin()).collect();
        self.0.add_constant(&Tensor::from_floats(DType::F32, shape.to_vec(), &values))
    }

    pub fn named(&mut self, name: &str, value: ValueId) -> ValueId {
        self.0.value_mut(value).name = name.into();
        value
    }

    fn inferred(&mut self, op: Op, operands: &[ValueId], declared: &[TensorType]) -> ValueId {
        let node = node(op, operands);
        let facts: Vec<_> = operands.iter().map(|&id| Some(Fact::from(&self.0[id]))).collect();
        let program = lower(&Toy, &node, &facts, declared).unwrap().program;
        self.0.add_op(node, [program.ty(program.outputs[0]).clone()])[0]
    }
}
