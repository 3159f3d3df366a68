//! Inlining: copying one graph into another, in place or as the body of a patch.

use std::collections::HashMap;

use inseam_ir::{Def, Graph, GraphId, Module, Node, NodeId, Region, Tensor, ValueId};
use inseam_ops::{Dialect, Known, Undefined};

use crate::replace_value;
use crate::shapes::Facts;

/// Puts a copy of `callee` in the place of the node that runs it, and returns the new nodes in order.
///
/// `None`, with the graph as it was, if the arguments or the node's results do not fit the callee.
pub fn inline_in_place(graph: &mut Graph, call: NodeId, callee: &Graph, arguments: &[ValueId]) -> Option<Vec<NodeId>> {
    let results = Some(graph[call].outputs.clone()).filter(|results| results.len() == callee.outputs().len())?;
    let mut added = Vec::new();
    let outputs = copy_into(graph, callee, arguments, &mut HashMap::new(), |graph, node| {
        added.push(graph.insert_node(graph.previous(call), node));
        Some(())
    })?;
    results.into_iter().zip(outputs).for_each(|(old, new)| replace_value(graph, old, new));
    graph.remove_node(call);
    Some(added)
}

/// Hands `add` a copy of each node of `source` that reads `arguments` for its inputs. Returns the copies of its outputs.
fn copy_into(
    graph: &mut Graph,
    source: &Graph,
    arguments: &[ValueId],
    copies: &mut HashMap<ValueId, ValueId>,
    mut add: impl FnMut(&mut Graph, Node) -> Option<()>,
) -> Option<Vec<ValueId>> {
    (arguments.len() == source.inputs().len()).then_some(())?;
    copies.extend(source.inputs().iter().copied().zip(arguments.iter().copied()));
    for original in source.order() {
        let node = graph.import_node(source, original, copies);
        add(graph, node)?;
    }
    Some(source.outputs().iter().map(|&value| graph.import_value(source, value, copies)).collect())
}

/// Builds the body of a patch out of copies of other graphs, following constants as it goes.
pub(crate) struct Inliner<'a> {
    dialect: &'a dyn Dialect,
    module: &'a Module,
    pub body: Graph,
    facts: Facts,
    /// Each graph's constants are copied once, however often it is inlined.
    constants: HashMap<GraphId, HashMap<ValueId, ValueId>>,
}

impl<'a> Inliner<'a> {
    /// Also returns the inputs of the region's only node, as values of the body.
    pub fn replacing(
        dialect: &'a dyn Dialect,
        module: &'a Module,
        host: &Graph,
        region: &Region,
    ) -> (Inliner<'a>, Vec<ValueId>) {
        let mut body = region.empty_body(host);
        let mut copies = region.inputs.iter().copied().zip(body.inputs().iter().copied()).collect();
        let arguments =
            host[region.nodes[0]].reads().map(|value| body.import_value(host, value, &mut copies)).collect();
        (Inliner { dialect, module, body, facts: Facts::default(), constants: HashMap::new() }, arguments)
    }

    /// Appends a copy of a graph and returns its outputs. `None` if copies of it would not behave as it does.
    pub fn inline(&mut self, id: GraphId, arguments: &[ValueId]) -> Option<Vec<ValueId>> {
        let source = &self.module[id];
        if source.values().any(|(_, value)| matches!(value.def, Def::State)) {
            return None;
        }
        let mut copies = self.constants.remove(&id).unwrap_or_default();
        let outputs = copy_into(&mut self.body, source, arguments, &mut copies, |body, node| {
            node.outputs.iter().for_each(|&output| body.value_mut(output).name = "".into());
            body.add_node(node.clone());
            (!matches!(self.facts.visit(self.dialect, body, &node, false), Err(Undefined::Invalid(_)))).then_some(())
        })?;
        copies.retain(|&value, _| source.is_constant(value));
        self.constants.insert(id, copies);
        Some(outputs)
    }

    /// The truth of a condition, if it is known in advance.
    pub fn truth(&self, value: ValueId) -> Option<bool> {
        let fact = self.facts.get(&self.body, value);
        let Known::Constant(constant) = &fact.known else { return None };
        match constant.to_tensor(&fact.ty).ok().as_ref().and_then(Tensor::to_ints)?[..] {
            [only] => Some(only != 0),
            _ => None,
        }
    }
}
