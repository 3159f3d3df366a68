//! What every rewrite must satisfy, whatever its rule says.

use std::collections::{BTreeSet, HashMap};

use inseam_ir::{Dim, Graph, NodeId, Patch, Region, TensorType, ValueId};
use inseam_ops::{Dialect, lower_node};

use crate::NoMatch;
use crate::bindings::Bindings;

/// The bytes of constants that a simplification may add: enough for a new bias, but not for a copy of large weights.
const MAX_GROWTH: usize = 16 << 10;

/// The matched nodes, if they have a known meaning and replacing the root's results leaves no work to be done twice.
pub(crate) fn region(dialect: &dyn Dialect, bindings: &Bindings<'_>) -> Result<Region, NoMatch> {
    let region = enclosed(bindings)?;
    for node in region.nodes.iter().map(|&id| &bindings.graph[id]) {
        lower_node(dialect, bindings.graph, node).map_err(NoMatch::undefined(&node.op))?;
    }
    Ok(region)
}

/// The matched nodes, if only the root and shared ops have results that are needed elsewhere.
pub(crate) fn enclosed(bindings: &Bindings<'_>) -> Result<Region, NoMatch> {
    let (graph, root) = (bindings.graph, bindings.nodes[0].0);
    let mut nodes = Vec::new();
    for &(id, _) in bindings.nodes.iter().rev() {
        list_after_operands(bindings, id, &mut nodes);
    }
    for &(id, pattern) in &bindings.nodes {
        if id != root && !pattern.shared && graph[id].outputs.iter().any(|&value| escapes(graph, value, &nodes)) {
            return Err(NoMatch::Shared(graph[id].op.clone()));
        }
    }
    Ok(Region::with_outputs(graph, nodes, graph[root].outputs.clone()))
}

fn list_after_operands(bindings: &Bindings<'_>, id: NodeId, listed: &mut Vec<NodeId>) {
    if listed.contains(&id) || bindings.nodes.iter().all(|(matched, _)| *matched != id) {
        return;
    }
    for producer in bindings.graph[id].reads().filter_map(|value| bindings.graph.producer(value)) {
        list_after_operands(bindings, producer, listed);
    }
    listed.push(id);
}

pub(crate) fn escapes(graph: &Graph, value: ValueId, nodes: &[NodeId]) -> bool {
    graph.is_output(value) || graph.users(value).any(|user| !nodes.contains(&user))
}

/// The new results must have the old types for every size that the inputs can take.
pub(crate) fn check_types(dialect: &dyn Dialect, graph: &Graph, patch: &Patch) -> Result<(), NoMatch> {
    let Patch { region, body, .. } = patch;
    for (position, (&old, &new)) in region.outputs.iter().zip(body.outputs()).enumerate() {
        let (expected, found) = (&graph[old].ty, &body[new].ty);
        let equal_in_symbols = || {
            let old = symbolic_result(dialect, region.to_graph(graph), position)?;
            Some(provably_equal(&old, &symbolic_result(dialect, body.clone(), position)?))
        };
        if !(provably_equal(expected, found) || expected.may_equal(found) && equal_in_symbols() == Some(true)) {
            return Err(NoMatch::Type { expected: expected.to_string(), found: found.to_string() });
        }
    }
    Ok(())
}

fn provably_equal(a: &TensorType, b: &TensorType) -> bool {
    a == b && a.is_ranked() && !a.dims().contains(&Dim::Unknown)
}

/// The type of one of the graph's outputs, in terms of a symbol for each unknown length of its inputs.
fn symbolic_result(dialect: &dyn Dialect, mut graph: Graph, position: usize) -> Option<TensorType> {
    for (input, id) in graph.inputs().to_vec().into_iter().enumerate() {
        let ty = Some(&graph[id].ty).filter(|ty| ty.is_ranked())?;
        let named = |(axis, dim): (usize, &Dim)| dim.refined_by(&Dim::symbol(format!("input {input} axis {axis}")));
        graph.value_mut(id).ty = ty.with_dims(ty.dims().iter().enumerate().map(named));
    }
    for id in graph.order() {
        let program = lower_node(dialect, &graph, &graph[id]).ok()?.program;
        for (output, &val) in graph[id].outputs.clone().into_iter().zip(&program.outputs) {
            graph.value_mut(output).ty = program.ty(val).clone();
        }
    }
    Some(graph[graph.outputs()[position]].ty.clone())
}

/// Folding into weights that something else reads, or that are stored compactly, would make the file larger.
pub(crate) fn check_growth(graph: &Graph, patch: &Patch) -> Result<(), NoMatch> {
    // Constants that share their data count once, as they do in a file.
    let data = |graph: &Graph, id: ValueId| graph[id].constant().map(|data| (data.bytes.as_ptr(), data.bytes.len()));
    let mut added: HashMap<_, _> = patch.body.values().filter_map(|(id, _)| data(&patch.body, id)).collect();
    let mut removed = patch.region.nodes.clone();
    for &id in patch.region.nodes.iter().rev().skip(1) {
        if graph[id].outputs.iter().any(|&value| escapes(graph, value, &removed)) {
            removed.retain(|&other| other != id);
        }
    }
    let mut freed = 0;
    for id in patch.region.nodes.iter().flat_map(|&id| graph[id].reads()).collect::<BTreeSet<_>>() {
        let Some((address, size)) = data(graph, id) else { continue };
        if added.remove(&address).is_none() && !escapes(graph, id, &removed) {
            freed += size;
        }
    }
    let growth = added.values().sum::<usize>().saturating_sub(freed);
    if growth > MAX_GROWTH { Err(NoMatch::Growth(growth)) } else { Ok(()) }
}
