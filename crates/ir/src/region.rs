use std::collections::HashMap;

use crate::{Def, Graph, IdSet, NodeId, ValueId};

/// Some nodes of a graph, and the values on their boundary.
#[derive(Clone, Debug, PartialEq)]
pub struct Region {
    /// Each after the nodes whose results it reads.
    pub nodes: Vec<NodeId>,
    /// What the nodes read from outside, other than constants, in order of first use. A patch may list more after
    /// those, which must not depend on the region.
    pub inputs: Vec<ValueId>,
    /// The results that matter.
    pub outputs: Vec<ValueId>,
}

impl Region {
    /// The outputs are all results that something outside needs.
    pub fn of(graph: &Graph, nodes: Vec<NodeId>) -> Region {
        let inside: IdSet<NodeId> = nodes.iter().copied().collect();
        let escapes = |&value: &ValueId| graph.is_output(value) || graph.users(value).any(|n| !inside.contains(&n));
        let outputs = nodes.iter().flat_map(|&node| graph[node].outputs.iter().copied()).filter(escapes).collect();
        Region::with_outputs(graph, nodes, outputs)
    }

    /// Other results may have readers outside too. A patch leaves the nodes that those need in place.
    pub fn with_outputs(graph: &Graph, nodes: Vec<NodeId>, outputs: Vec<ValueId>) -> Region {
        let mut seen: IdSet<ValueId> = nodes.iter().flat_map(|&node| graph[node].outputs.iter().copied()).collect();
        let inputs = (nodes.iter().flat_map(|&node| graph[node].reads()))
            .filter(|&value| !matches!(graph[value].def, Def::Constant(_) | Def::Unbound) && seen.insert(value))
            .collect();
        Region { nodes, inputs, outputs }
    }

    /// All the nodes of a graph, between its own ports.
    pub fn whole(graph: &Graph) -> Region {
        Region { nodes: graph.order(), inputs: graph.inputs().to_vec(), outputs: graph.outputs().to_vec() }
    }

    /// A graph with the region's inputs and nothing else: the start of a replacement.
    pub fn empty_body(&self, graph: &Graph) -> Graph {
        let mut body = Graph::default();
        for &input in &self.inputs {
            let copy = body.add_input(graph[input].name.clone(), graph[input].ty.clone());
            if matches!(graph[input].def, Def::State) {
                body.value_mut(copy).def = Def::State;
            }
        }
        body
    }

    /// The region as a graph of its own.
    pub fn to_graph(&self, graph: &Graph) -> Graph {
        let mut body = self.empty_body(graph);
        let mut copies: HashMap<_, _> = self.inputs.iter().copied().zip(body.inputs().iter().copied()).collect();
        for &id in &self.nodes {
            let node = body.import_node(graph, id, &mut copies);
            body.add_node(node);
        }
        body.set_outputs(self.outputs.iter().map(|output| copies[output]).collect());
        body
    }
}
