//! Computes pure ops once that have the same operands and attributes.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use inseam_ir::{Contents, Exactness, Graph, Location, Node, NodeId, Patch, Region, ValueId};
use inseam_ops::Dialect;

use super::work::{Gate, Work};

pub(crate) const MERGE_DUPLICATES: &str = "merge-duplicates";

/// How many earlier nodes with the same fingerprint each is compared with.
const MAX_COMPARED: usize = 32;

/// Merges a node with an equal one that was visited before.
pub(super) fn merge(work: &mut Work<'_, '_>, node: NodeId) -> bool {
    let (dialect, graph) = (work.dialect(), &work.module[work.id]);
    if graph[node].has_effects {
        return false;
    }
    let similar = work.similar.entry(fingerprint(graph, &graph[node])).or_default();
    similar.retain(|&mut other| other != node && graph.has_node(other));
    let twin = similar.iter().copied().find(|&other| same(dialect, graph, &graph[other], &graph[node]));
    similar.drain(..similar.len().saturating_sub(MAX_COMPARED));
    similar.push(node);
    let Some(twin) = twin.filter(|&twin| !(work.rewriter.settings.keep)(&graph[twin])) else { return false };
    let location = Location::derived(MERGE_DUPLICATES.into(), [twin, node].map(|node| &graph[node].location));
    let is_merged = work.attempt(Gate::InContext, |work| Some(merging(work.graph(), twin, node)));
    if is_merged && work.graph().has_node(twin) {
        work.module[work.id].edit_node(twin, |twin| twin.location = location);
    }
    is_merged
}

/// The order of the operands plays no part.
fn fingerprint(graph: &Graph, node: &Node) -> u64 {
    fn hash(what: impl Hash) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one(what)
    }
    let of_operand = |value: ValueId| match graph[value].constant() {
        Some(constant) => hash(Contents(&constant.bytes)),
        None => hash(value),
    };
    node.reads().map(of_operand).fold(hash((&node.op, &node.attrs)), u64::wrapping_add)
}

fn same(dialect: &dyn Dialect, graph: &Graph, a: &Node, b: &Node) -> bool {
    let same_data = |a: ValueId, b: ValueId| {
        let data = |value: ValueId| graph[value].tensor();
        a == b || (graph[a].ty == graph[b].ty && data(a).zip(data(b)).is_some_and(|(a, b)| a == b))
    };
    let same_operands = |others: &[Option<ValueId>]| {
        a.inputs.iter().zip(others).all(|(a, b)| a.zip(*b).map_or(a == b, |(a, b)| same_data(a, b)))
    };
    // How a quantized op rounds may depend on the order.
    let is_plain = || a.reads().all(|value| !graph[value].ty.element.is_quantized());
    let commutes = || is_plain() && dialect.schema(&a.op).is_some_and(|schema| schema.commutative);
    (&a.op, &a.attrs, &a.regions, a.inputs.len(), a.outputs.len())
        == (&b.op, &b.attrs, &b.regions, b.inputs.len(), b.outputs.len())
        && a.outputs.iter().zip(&b.outputs).all(|(&a, &b)| graph[a].ty.may_equal(&graph[b].ty))
        && (same_operands(&b.inputs) || matches!(b.inputs[..], [x, y] if same_operands(&[y, x]) && commutes()))
}

/// It leaves `first` and its readers alone, of which there may be very many.
fn merging(graph: &Graph, first: NodeId, second: NodeId) -> Patch {
    let mut region = Region::with_outputs(graph, vec![second], graph[second].outputs.clone());
    let own_inputs = region.inputs.len();
    region.inputs.extend(&graph[first].outputs);
    let mut body = region.empty_body(graph);
    body.set_outputs(body.inputs()[own_inputs..].to_vec());
    Patch { name: MERGE_DUPLICATES.into(), exactness: Exactness::Exact, region, body }
}
