//! A partition as its device gets it: a model of its own, whose outputs are all that anything else reads.

use std::collections::HashMap;

use inseam_ir::{Graph, IdSet, NodeId, ValueId};
use inseam_ops::Dialect;

use crate::check::MAX_ABSORBED;
use crate::special::{Effect, SpecialCase};
use crate::subject::Subject;
use crate::{Target, Verdict};

impl Target {
    /// Whether the device gets some ops wrong only beside certain others.
    pub fn has_faults_of_context(&self) -> bool {
        self.cases.iter().any(|case| case.effect == Effect::Miscomputed && case.looks_around)
    }

    /// The ops of one partition, given in the order in which they run, that are faulty among their neighbours there.
    ///
    /// [`Target::check`] cannot know which readers of a tensor the device gets, and looks past absorbed ops only once.
    pub fn faults_within(&self, dialect: &dyn Dialect, graph: &Graph, nodes: &[NodeId]) -> Vec<(NodeId, Verdict)> {
        let (mut view, mut copies) = (Graph::default(), HashMap::new());
        let is_computed = |&id: &NodeId| !graph[id].outputs.iter().any(|&it| self.is_constant(dialect, graph, it));
        let nodes = Vec::from_iter(nodes.iter().copied().filter(is_computed));
        for &id in &nodes {
            for (value, stand_in) in self.stand_ins(Subject { dialect, graph, id }, MAX_ABSORBED) {
                copies.entry(value).or_insert_with(|| view.add_value(stand_in));
            }
        }
        if copies.is_empty() && nodes.len() == graph.node_count() {
            return Vec::new();
        }
        let copy = |&id: &NodeId| {
            let node = view.import_node(graph, id, &mut copies);
            view.add_node(node)
        };
        let in_view = Vec::from_iter(nodes.iter().map(copy));
        let inside = IdSet::from_iter(nodes.iter().copied());
        let leaves =
            |value: &&ValueId| graph.is_output(**value) || graph.users(**value).any(|it| !inside.contains(&it));
        let outputs = nodes.iter().flat_map(|&id| &graph[id].outputs).filter(leaves);
        view.set_outputs(outputs.map(|value| copies[value]).collect());
        view.set_inputs(graph.inputs().iter().filter_map(|value| copies.get(value).copied()).collect());

        let fault = |id: NodeId| {
            let subject = Subject { dialect, graph: &view, id };
            let applies = |case: &&SpecialCase| case.looks_around && case.matches(subject);
            let first = |effect| Some(self.cases_of(&view[id].op, effect).find(applies)?.refusal(subject));
            first(Effect::Fatal).map(Verdict::Fatal).or_else(|| first(Effect::Miscomputed).map(Verdict::Miscomputed))
        };
        nodes.into_iter().zip(in_view).filter_map(|(node, id)| Some((node, fault(id)?))).collect()
    }
}
