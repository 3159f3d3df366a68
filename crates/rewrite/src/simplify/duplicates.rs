use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use inseam_ir::{Exactness, Graph, GraphId, Module, Node, NodeId, Patch, Region, ValueId};

use crate::Rewriter;

pub(crate) const MERGE_DUPLICATES: &str = "merge-duplicates";

/// Only this much of a constant is hashed, so that weights are read only when a match is likely.
const HASHED_BYTES: usize = 64;

/// Merges pure ops that have the same operands and attributes.
pub(super) fn merge(rewriter: &mut Rewriter<'_>, module: &mut Module, id: GraphId) {
    let mut seen: HashMap<u64, Vec<NodeId>> = HashMap::new();
    for node in module[id].order() {
        let graph = &module[id];
        if !graph.has_node(node) || graph[node].has_effects {
            continue;
        }
        let similar = seen.entry(fingerprint(graph, &graph[node])).or_default();
        let twin = similar.iter().position(|&other| graph.has_node(other) && same(graph, &graph[other], &graph[node]));
        let patch = twin.map(|twin| merging(graph, similar[twin], node));
        match twin.zip(patch.and_then(|patch| rewriter.commit(module, id, &patch))) {
            Some((twin, applied)) => drop(similar.splice(twin..=twin, applied.added)),
            None => similar.push(node),
        }
    }
}

fn fingerprint(graph: &Graph, node: &Node) -> u64 {
    let mut hasher = DefaultHasher::new();
    node.op.hash(&mut hasher);
    for value in node.reads() {
        match graph[value].constant() {
            Some(constant) => constant.bytes[..constant.bytes.len().min(HASHED_BYTES)].hash(&mut hasher),
            None => value.hash(&mut hasher),
        }
    }
    hasher.finish()
}

fn same(graph: &Graph, a: &Node, b: &Node) -> bool {
    let same_data = |a: ValueId, b: ValueId| {
        let plain = |value: ValueId| graph[value].constant().filter(|constant| constant.decoder.is_none());
        a == b || (graph[a].ty == graph[b].ty && plain(a).zip(plain(b)).is_some_and(|(a, b)| a.bytes == b.bytes))
    };
    (&a.op, &a.attrs, &a.regions, a.inputs.len(), a.outputs.len())
        == (&b.op, &b.attrs, &b.regions, b.inputs.len(), b.outputs.len())
        && a.outputs.iter().zip(&b.outputs).all(|(&a, &b)| graph[a].ty == graph[b].ty)
        && a.inputs.iter().zip(&b.inputs).all(|(a, b)| a.zip(*b).map_or(a == b, |(a, b)| same_data(a, b)))
}

fn merging(graph: &Graph, first: NodeId, second: NodeId) -> Patch {
    let mut body = Region::with_outputs(graph, vec![first], graph[first].outputs.clone()).to_graph(graph);
    body.set_outputs(body.outputs().repeat(2));
    // The replacement takes the place of the last node listed.
    let region =
        Region::with_outputs(graph, vec![second, first], [&graph[first].outputs[..], &graph[second].outputs].concat());
    Patch { name: MERGE_DUPLICATES.into(), exactness: Exactness::Exact, region, body }
}
