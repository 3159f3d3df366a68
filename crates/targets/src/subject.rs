//! A node as the runtime sees it.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use inseam_expr::Value as Term;
use inseam_ir::{
    Attr, Bytes, Constant, DecodeError, Decoder, Def, Graph, Node, NodeId, Tensor, TensorType, Value, ValueId,
};
use inseam_ops::Dialect;

/// Short names for the first operands.
pub const OPERAND_NAMES: [&str; 3] = ["x", "y", "z"];
pub const RESULT_NAME: &str = "out";
pub const OPSET_NAME: &str = "opset";

/// The encoding of a constant that absorbed ops make.
pub const ABSORBED: &str = "absorbed";

/// Conditions read the numbers of constants up to this size even through the ops that prepare them.
const MAX_CONVERTED: usize = 4096;

/// The node under check.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub dialect: &'a dyn Dialect,
    pub graph: &'a Graph,
    pub id: NodeId,
}

/// An operand or a result.
#[derive(Clone, Copy)]
pub struct Port<'a> {
    pub value: &'a Value,
    pub position: usize,
    pub is_operand: bool,
}

impl<'a> Subject<'a> {
    pub fn node(self) -> &'a Node {
        &self.graph[self.id]
    }

    /// The node that computes an operand.
    pub fn source(self, position: usize) -> Option<Subject<'a>> {
        Some(Subject { id: self.graph.producer(self.node().input(position)?)?, ..self })
    }

    pub fn readers(self) -> impl Iterator<Item = Subject<'a>> {
        self.node()
            .outputs
            .iter()
            .flat_map(move |&result| self.graph.users(result))
            .map(move |id| Subject { id, ..self })
    }

    /// The operands that are present.
    pub fn operands(self) -> impl Iterator<Item = Port<'a>> {
        let operands = self.node().operands().iter().enumerate();
        operands.filter_map(|(position, id)| Some(Port { value: &self.graph[(*id)?], position, is_operand: true }))
    }

    pub fn tensors(self) -> impl Iterator<Item = Port<'a>> {
        let results = self.node().outputs.iter().enumerate();
        self.operands().chain(results.map(|(position, &id)| Port {
            value: &self.graph[id],
            position,
            is_operand: false,
        }))
    }

    /// The attribute, or its default.
    pub fn attr(self, name: &str) -> Option<Attr> {
        let node = self.node();
        node.attrs.get(name).cloned().or_else(|| self.dialect.schema(&node.op)?.attrs.remove(name))
    }

    /// What a name in a condition stands for.
    pub fn variable(self, name: &str) -> Term {
        if let Some(position) = OPERAND_NAMES.iter().position(|short| *short == name) {
            return self.node().operands().get(position).copied().flatten().into();
        }
        if name == RESULT_NAME {
            return self.node().outputs.first().copied().into();
        }
        if name == OPSET_NAME {
            return Term::Int(self.dialect.revision());
        }
        match Term::of_node(self.graph, self.id, name) {
            Term::Unknown => self.attr(name).as_ref().map_or(Term::Unknown, Term::from),
            known => known,
        }
    }

    /// A graph of this node alone, with the given stand-ins for some of its tensors. Its neighbours are
    /// there without their attributes, for conditions to ask about.
    pub fn excerpt(self, stand_ins: Vec<(ValueId, Value)>) -> (Graph, NodeId) {
        let (source, mut graph) = (self.graph, Graph::default());
        let mut copies: HashMap<_, _> = stand_ins.into_iter().map(|(id, value)| (id, graph.add_value(value))).collect();
        let node = graph.import_node(source, self.id, &mut copies);
        for (original, copy) in self.node().reads().zip(node.reads()) {
            let Some(producer) = source.producer(original).map(|producer| &source[producer]) else { continue };
            if matches!(graph[copy].def, Def::Unbound) {
                let operands = producer.operands().iter();
                let inputs: Vec<_> =
                    operands.map(|id| id.map(|id| graph.import_value(source, id, &mut copies))).collect();
                graph.add_node(Node { outputs: vec![copy], ..Node::new(producer.op.clone(), inputs) });
            }
        }
        let id = graph.add_node(node);
        let computed = self.node().reads().filter(|id| source.producer(*id).is_some());
        let computed = Vec::from_iter(computed.filter(|id| !graph.is_constant(copies[id])));
        for value in computed.into_iter().chain(self.node().outputs.iter().copied()) {
            for user in source.users(value).filter(|&user| user != self.id) {
                graph.add_node(Node::new(source[user].op.clone(), [copies[&value]]));
            }
        }
        let touched = || self.node().reads().chain(self.node().outputs.iter().copied());
        graph.set_inputs(touched().filter(|&id| source.is_input(id)).map(|id| copies[&id]).collect());
        graph.set_outputs(touched().filter(|id| source.is_output(*id)).map(|id| copies[&id]).collect());
        (graph, id)
    }
}

/// What the runtime sees in place of `value`, if not the value itself: the constant that absorbed ops make from
/// `weights`, or the tensor at its stored shape.
pub fn stand_in(value: &Value, weights: Option<&Value>, pinned_axes: usize) -> Option<Value> {
    let is_pinnable = || pinned_axes > 0 && value.ty.dims().iter().skip(pinned_axes).all(|dim| dim.fixed().is_some());
    let pinned = value.default_shape.as_ref().filter(|_| !value.ty.is_static() && is_pinnable());
    if weights.is_none() && pinned.is_none() {
        return None;
    }
    let ty = pinned.map_or_else(|| value.ty.clone(), |shape| value.ty.with_dims(shape.iter().copied()));
    let def = match (weights, &value.def) {
        (Some(weights), _) => {
            let bytes = converted(weights, &ty).map(|tensor| tensor.bytes().clone()).unwrap_or_default();
            Def::Constant(Constant { bytes, decoder: Some(Arc::new(Prepared)) })
        }
        (None, Def::Input | Def::Result(..)) => Def::Unbound,
        (None, def) => def.clone(),
    };
    Some(Value::new(value.name.clone(), ty, def))
}

/// Marks a constant that absorbed ops make. It holds no data unless it is small.
#[derive(Debug)]
struct Prepared;

impl Decoder for Prepared {
    fn encoding(&self) -> &'static str {
        ABSORBED
    }

    fn decode(&self, stored: &Bytes, _: &TensorType) -> Result<Bytes, DecodeError> {
        Ok(stored.clone())
    }
}

fn converted(weights: &Value, ty: &TensorType) -> Option<Tensor> {
    let is_cast = weights.ty.dtype().is_float() && ty.dtype().is_float() && weights.ty.dims() == ty.dims();
    ty.element_count().filter(|&count| is_cast && count <= MAX_CONVERTED)?;
    Some(Tensor::from_floats(ty.element.clone(), ty.shape()?, &weights.tensor()?.to_floats()?))
}

impl Port<'_> {
    pub fn operand(self) -> Option<usize> {
        self.is_operand.then_some(self.position)
    }

    pub fn is_constant(self) -> bool {
        self.value.constant().is_some()
    }
}

impl fmt::Display for Port<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.is_operand, self.position) {
            (true, position) => write!(f, "operand {position}"),
            (false, 0) => f.write_str("the result"),
            (false, position) => write!(f, "result {position}"),
        }
    }
}
