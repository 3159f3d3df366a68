//! Equal things that a runtime makes one, and shared things that it copies.

use inseam_ir::{Def, Graph, Node, Value};
use inseam_rewrite::{CsePolicy, equal_constants};
use inseam_targets::Optimiser;

/// Makes equal small constants one value, so that the ops on them can be seen to be equal.
pub(super) fn share_constants(graph: &mut Graph, max_elements: usize) {
    let small = graph.values().filter(|(_, value)| value.ty.element_count().is_some_and(|count| count <= max_elements));
    for (copy, first) in equal_constants(graph, small.map(|(id, _)| id), |_, _| true) {
        graph.redirect_uses(copy, first);
    }
}

/// Returns whether there were any. A runtime keeps the op that gives an output of the graph.
pub(super) fn merge_duplicates(graph: &mut Graph, optimiser: &Optimiser) -> bool {
    let policy = CsePolicy {
        by_meaning: None,
        considers: &|_, node| node.regions.is_empty() && !optimiser.is_per_reader(node),
        may_replace: &|graph, _, node| !node.outputs.iter().any(|&result| graph.is_output(result)),
    };
    policy.merge_all(graph)
}

/// The original stays for the first reader, or else for the graph's output.
pub(super) fn copy_for_readers(graph: &mut Graph, optimiser: &Optimiser) {
    for id in graph.order() {
        let node = &graph[id];
        let (&[result], true) = (&node.outputs[..], optimiser.is_per_reader(node)) else { continue };
        for (reader, position) in Vec::from_iter(graph.uses(result).skip(usize::from(!graph.is_output(result)))) {
            let copy = graph.add_value(Value::new("", graph[result].ty.clone(), Def::Unbound));
            graph.insert_node(Some(id), Node { outputs: vec![copy], ..graph[id].clone() });
            graph.edit_node(reader, |reader| reader.inputs[position] = Some(copy));
        }
    }
}
