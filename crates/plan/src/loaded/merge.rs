//! Equal things that a runtime makes one, and shared things that it copies.

use std::collections::HashMap;

use inseam_ir::{Def, Few, Graph, Node, NodeId, Value};
use inseam_targets::Optimiser;

/// Makes equal small constants one value, so that the ops on them can be seen to be equal.
pub(super) fn share_constants(graph: &mut Graph, max_elements: usize) {
    let mut firsts = HashMap::new();
    let small = graph.values().filter(|(_, value)| value.ty.element_count().is_some_and(|count| count <= max_elements));
    let twins = small.filter_map(|(id, value)| {
        let constant = value.constant().filter(|constant| constant.decoder.is_none())?;
        Some((id, *firsts.entry((value.ty.dtype(), value.ty.shape(), constant.bytes.clone())).or_insert(id)))
    });
    for (twin, first) in Vec::from_iter(twins.filter(|(twin, first)| twin != first)) {
        graph.redirect_uses(twin, first);
    }
}

/// Returns whether there were any.
pub(super) fn merge_duplicates(graph: &mut Graph, optimiser: &Optimiser) -> bool {
    let (mut seen, before) = (HashMap::<_, Few<NodeId>>::with_capacity(graph.node_count()), graph.node_count());
    for id in graph.order() {
        let node = &graph[id];
        if node.has_effects || !node.regions.is_empty() || optimiser.is_per_reader(node) {
            continue;
        }
        let similar = seen.entry((node.op.clone(), Few::from_slice(&node.inputs), node.outputs.len())).or_default();
        let is_spare = !node.outputs.iter().any(|&result| graph.is_output(result));
        match similar.iter().find(|&&other| is_spare && graph[other].attrs == node.attrs) {
            Some(&first) => {
                for (old, new) in node.outputs.clone().into_iter().zip(graph[first].outputs.clone()) {
                    graph.redirect_uses(old, new);
                }
                graph.remove_node(id);
            }
            None => similar.push(id),
        }
    }
    graph.node_count() < before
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
