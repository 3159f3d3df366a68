//! The functions and regions of a text that are still to become subgraphs.

use std::collections::{HashMap, VecDeque};

use inseam_ir::{Graph, GraphId, Module, Name, Node, Value};

use super::OPERATOR;
use super::header::Habits;
use super::operators::BUILTIN;
use crate::annotations::Annotated;
use crate::{constant, conventions, function};

/// The model so far, and the subgraphs that it still lacks.
pub struct Work<'a> {
    pub text: &'a Module,
    pub model: Module,
    pub habits: Habits,
    pub splats: constant::SplatBudget,
    pub subgraphs: HashMap<GraphId, GraphId>,
    pub jobs: VecDeque<Job>,
}

/// A function or an inline region that is to become a subgraph.
pub struct Job {
    pub source: GraphId,
    pub target: GraphId,
    pub name: Name,
    /// For each value that a region captures: the constant to copy, or `None` if it is passed in.
    pub captures: Vec<Option<Value>>,
    /// The body of a loop hands what is passed in on to the next round.
    pub returns_captures: bool,
}

impl Work<'_> {
    pub fn subgraph_of(&mut self, function: GraphId) -> GraphId {
        if let Some(&known) = self.subgraphs.get(&function) {
            return known;
        }
        let written = &self.text[function];
        let name = written.annotation_str(super::NAME).unwrap_or(&written.name).into();
        let target = self.schedule(function, name, Vec::new(), false);
        self.subgraphs.insert(function, target);
        target
    }

    pub fn schedule(
        &mut self,
        source: GraphId,
        name: Name,
        captures: Vec<Option<Value>>,
        returns_captures: bool,
    ) -> GraphId {
        let target = self.model.add_graph(Graph::default());
        self.jobs.push_back(Job { source, target, name, captures, returns_captures });
        target
    }
}

/// The graph whose ops take the place of a node.
pub fn inlined(node: &Node) -> Option<GraphId> {
    let is_inlined = match &*node.op {
        "CALL" => conventions::dict_at(node, OPERATOR).get(BUILTIN).is_none(),
        op => {
            matches!(op, "tf.PartitionedCall" | "tf.StatefulPartitionedCall" | "tfl.control_node" | "tf_device.launch")
        }
    };
    node.regions.first().copied().filter(|_| is_inlined && node.regions.len() == 1)
}

/// The function to which an inline region only hands its arguments.
pub fn only_callee(region: &Graph) -> Option<GraphId> {
    let (_, node) = region.nodes().next().filter(|_| region.node_count() == 1 && !function::is_function(region))?;
    let hands_on = node.reads().eq(region.inputs().iter().copied()) && node.outputs == region.outputs();
    node.regions.first().copied().filter(|_| &*node.op == "CALL" && hands_on)
}
