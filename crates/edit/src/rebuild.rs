use std::collections::HashMap;

use inseam_ir::{Def, Graph, GraphId, Location, Module, Node, NodeId, TensorType, Value, ValueId};
use inseam_ops::{Dialect, Fact, Op, add_selected, lower};

use crate::error::{Error, Result, fail};

/// A new graph, made piece by piece from another.
pub(crate) struct Rebuild<'a> {
    pub source: &'a Graph,
    pub graph: Graph,
    /// What stands for each value of the source, from here on.
    pub copies: HashMap<ValueId, ValueId>,
}

impl<'a> Rebuild<'a> {
    pub fn new(source: &'a Graph) -> Rebuild<'a> {
        let mut graph = Graph::new(source.name.clone());
        graph.extra = source.extra.clone();
        Rebuild { source, graph, copies: HashMap::new() }
    }

    /// Starts with the source's inputs.
    pub fn with_inputs(source: &'a Graph) -> Rebuild<'a> {
        let mut rebuild = Rebuild::new(source);
        let inputs = source.inputs().iter().map(|&input| rebuild.as_input(input)).collect();
        rebuild.graph.set_inputs(inputs);
        rebuild
    }

    pub fn value(&mut self, id: ValueId) -> ValueId {
        self.graph.import_value(self.source, id, &mut self.copies)
    }

    /// Copies a value that the caller will supply. It is not listed among the inputs yet.
    pub fn as_input(&mut self, id: ValueId) -> ValueId {
        let (copy, original) = (self.value(id), &self.source[id]);
        let value = self.graph.value_mut(copy);
        match original.def {
            _ if self.source.is_input(id) && !matches!(original.def, Def::Input) => {}
            Def::Input | Def::Result(..) => value.def = Def::Input,
            // What a format says of stored data is not true of an input.
            _ => *value = like(original, Def::Input),
        }
        copy
    }

    pub fn import(&mut self, id: NodeId) -> Node {
        self.graph.import_node(self.source, id, &mut self.copies)
    }

    pub fn node(&mut self, id: NodeId) -> NodeId {
        let node = self.import(id);
        self.graph.add_node(node)
    }

    /// Ends with the source's outputs, and points the signatures of graph `id` at the copies.
    pub fn finish(mut self, module: &mut Module, id: GraphId) {
        let outputs = self.source.outputs().iter().map(|&output| self.value(output)).collect();
        self.graph.set_outputs(outputs);
        for signature in module.signatures.iter_mut().filter(|signature| signature.graph == id) {
            signature.inputs.iter_mut().chain(&mut signature.outputs).for_each(|p| p.value = self.value(p.value));
        }
        module[id] = self.graph;
    }
}

/// A value with the name and type of another.
pub(crate) fn like(other: &Value, def: Def) -> Value {
    Value { default_shape: other.default_shape.clone(), ..Value::new(other.name.clone(), other.ty.clone(), def) }
}

/// The core op that a node stands for, if it is just one.
pub(crate) fn sole_op(dialect: &dyn Dialect, graph: &Graph, node: &Node) -> Option<Op> {
    // Which op it is does not depend on a rank, but lowering needs one.
    let ranked = |id: ValueId| graph[id].ty.with_dims(graph[id].ty.dims().to_vec());
    let fact = |id: ValueId| Fact { ty: ranked(id), ..Fact::from(&graph[id]) };
    let facts: Vec<Option<Fact>> = node.inputs.iter().map(|input| input.map(fact)).collect();
    let declared: Vec<TensorType> = node.outputs.iter().map(|&id| ranked(id)).collect();
    match lower(dialect, node, &facts, &declared).ok()?.program.instrs() {
        [only] => Some(only.op.clone()),
        _ => None,
    }
}

/// Appends the native op for a core op of one operand, and returns its result.
pub(crate) fn add_unary(
    dialect: &dyn Dialect,
    graph: &mut Graph,
    op: &Op,
    operand: ValueId,
    result: Value,
    location: Location,
) -> Result<ValueId> {
    let result = graph.add_value(result);
    let frame = Node { outputs: vec![result], location, ..Node::default() };
    add_selected(dialect, graph, op, &[operand], frame)
        .map_err(|undefined| Error(format!("`{}`: {undefined}", graph[result].name)))?;
    Ok(result)
}

/// Appends an op that passes `operand` on unchanged, for an output that needs a tensor of its own.
pub(crate) fn add_copy(dialect: &dyn Dialect, graph: &mut Graph, operand: ValueId, result: Value) -> Result<ValueId> {
    if !graph[operand].ty.is_ranked() {
        fail!("`{}` needs an op of its own, which cannot be made while its rank is unknown", result.name);
    }
    let op = Op::Reshape(graph[operand].ty.dims().to_vec());
    add_unary(dialect, graph, &op, operand, result, Location::default())
}
