//! Common subexpressions and equal constants, for the simplifier, the MLIR passes and the model of a runtime's loader.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;

use inseam_ir::{Contents, Few, Graph, IdMap, Node, NodeId, Value, ValueId};
use inseam_ops::Dialect;

/// How many earlier nodes with the same hash each is compared with.
const MAX_COMPARED: usize = 32;

/// The nodes met so far, by a hash of their op, attributes and operands.
pub(crate) type Seen = IdMap<u64, Few<NodeId>>;

/// Which pure nodes count as one, beyond having the same op, attributes and operands.
#[derive(Clone, Copy)]
pub struct CsePolicy<'a> {
    /// With a dialect, constants are compared by their data, and the operands of its commutative ops in either order.
    pub by_meaning: Option<&'a dyn Dialect>,
    /// Whether a node takes part at all.
    pub considers: &'a dyn Fn(&Graph, &Node) -> bool,
    /// Whether the first node may stand for the second.
    pub may_replace: &'a dyn Fn(&Graph, &Node, &Node) -> bool,
}

impl CsePolicy<'_> {
    /// Merges all equal nodes in place. Returns whether there were any.
    pub fn merge_all(&self, graph: &mut Graph) -> bool {
        let (mut seen, before) = (Seen::default(), graph.node_count());
        for id in graph.order() {
            let Some(first) = self.earlier_equal(&mut seen, graph, id) else { continue };
            for (old, new) in graph[id].outputs.clone().into_iter().zip(graph[first].outputs.clone()) {
                replace_value(graph, old, new);
            }
            graph.remove_node(id);
        }
        graph.node_count() < before
    }

    /// Records a node, and returns an equal one that was recorded before it.
    pub(crate) fn earlier_equal(&self, seen: &mut Seen, graph: &Graph, id: NodeId) -> Option<NodeId> {
        let node = Some(&graph[id]).filter(|node| !node.has_effects && (self.considers)(graph, node))?;
        let similar = seen.entry(self.hash(graph, node)).or_default();
        similar.retain(|&mut other| other != id && graph.has_node(other));
        let first = similar.iter().copied().find(|&other| self.are_equal(graph, &graph[other], node));
        similar.drain(..similar.len().saturating_sub(MAX_COMPARED));
        similar.push(id);
        first
    }

    /// The order of the operands plays no part.
    fn hash(&self, graph: &Graph, node: &Node) -> u64 {
        let of_operand = |value: ValueId| match self.by_meaning.and(graph[value].constant()) {
            Some(constant) => hash(Contents(&constant.bytes)),
            None => hash(value),
        };
        node.reads().map(of_operand).fold(hash((&node.op, &node.attrs, &node.regions)), u64::wrapping_add)
    }

    fn are_equal(&self, graph: &Graph, a: &Node, b: &Node) -> bool {
        let same_data = |a: ValueId, b: ValueId| {
            let data = |value: ValueId| self.by_meaning.and_then(|_| graph[value].tensor());
            a == b || (graph[a].ty == graph[b].ty && data(a).zip(data(b)).is_some_and(|(a, b)| a == b))
        };
        let same_operands = |others: &[Option<ValueId>]| {
            a.inputs.iter().zip(others).all(|(a, b)| a.zip(*b).map_or(a == b, |(a, b)| same_data(a, b)))
        };
        // How a quantized op rounds may depend on the order.
        let is_plain = || a.reads().all(|value| !graph[value].ty.element.is_quantized());
        let schema = || self.by_meaning.and_then(|dialect| dialect.schema(&a.op));
        let commutes = || is_plain() && schema().is_some_and(|schema| schema.commutative);
        (&a.op, &a.attrs, &a.regions, a.inputs.len(), a.outputs.len())
            == (&b.op, &b.attrs, &b.regions, b.inputs.len(), b.outputs.len())
            && a.outputs.iter().zip(&b.outputs).all(|(&a, &b)| graph[a].ty.may_equal(&graph[b].ty))
            && (same_operands(&b.inputs) || matches!(b.inputs[..], [x, y] if same_operands(&[y, x]) && commutes()))
            && (self.may_replace)(graph, a, b)
    }
}

fn hash(what: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(what)
}

/// Pairs each of the constants with the first earlier one that is stored alike and for which `agree` holds.
pub fn equal_constants(
    graph: &Graph,
    constants: impl IntoIterator<Item = ValueId>,
    agree: impl Fn(ValueId, ValueId) -> bool,
) -> Vec<(ValueId, ValueId)> {
    let mut seen = IdMap::<_, Few<ValueId>>::default();
    let with_first = |id: ValueId| {
        let similar = seen.entry(hash((&graph[id].ty, Contents(&graph[id].constant()?.bytes)))).or_default();
        let first = similar.iter().copied().find(|&other| stored_alike(&graph[other], &graph[id]) && agree(other, id));
        similar.extend(first.is_none().then_some(id));
        Some((id, first?))
    };
    constants.into_iter().filter_map(with_first).collect()
}

/// Whether both are constants with the same type, encoding and bytes.
pub fn stored_alike(a: &Value, b: &Value) -> bool {
    let Some((ours, theirs)) = a.constant().zip(b.constant()) else { return false };
    // The bytes of a sparse constant leave out where its elements go.
    let same_encoding = match (&ours.decoder, &theirs.decoder) {
        (Some(a), Some(b)) => Arc::ptr_eq(a, b) || (a.encoding() == b.encoding() && a.encoding() != "sparse"),
        (a, b) => a.is_none() && b.is_none(),
    };
    same_encoding && a.ty == b.ty && Contents(&ours.bytes) == Contents(&theirs.bytes)
}

/// Whatever read or returned `old` now takes `new`.
pub fn replace_value(graph: &mut Graph, old: ValueId, new: ValueId) {
    graph.redirect_uses(old, new);
    if graph.is_output(old) {
        graph.set_outputs(graph.outputs().iter().map(|&output| if output == old { new } else { output }).collect());
    }
}

#[cfg(test)]
mod tests {
    use inseam_ir::{DType, Tensor, TensorType};
    use inseam_rules::Core;

    use super::*;

    const LITERAL: CsePolicy<'_> =
        CsePolicy { by_meaning: None, considers: &|_, _| true, may_replace: &|_, _, _| true };

    /// `x + 1` twice, and `1 + x` with another 1.
    fn sums() -> Graph {
        let (mut graph, ty) = (Graph::default(), TensorType::scalar(DType::F32));
        let x = graph.add_input("x", ty.clone());
        let [one, other] = [(); 2].map(|()| graph.add_constant(&Tensor::filled(DType::F32, vec![], 1.0)));
        let sums = [[x, one], [x, one], [other, x]].map(|terms| graph.add_op(Node::new("Add", terms), [ty.clone()])[0]);
        graph.set_outputs(sums.into());
        graph
    }

    #[test]
    fn the_policy_decides_which_nodes_are_equal() {
        let left = |policy: CsePolicy<'_>| {
            let mut graph = sums();
            policy.merge_all(&mut graph);
            graph.validate().unwrap();
            graph.node_count()
        };
        assert_eq!(left(LITERAL), 2);
        assert_eq!(left(CsePolicy { by_meaning: Some(&Core), ..LITERAL }), 1);
        assert_eq!(left(CsePolicy { considers: &|_, _| false, ..LITERAL }), 3);
        assert_eq!(left(CsePolicy { may_replace: &|_, _, _| false, ..LITERAL }), 3);
    }

    #[test]
    fn constants_are_equal_only_in_the_same_type() {
        let mut graph = Graph::default();
        let zeros =
            [DType::F32, DType::I32, DType::F32].map(|dtype| graph.add_constant(&Tensor::filled(dtype, vec![2], 0.0)));
        assert_eq!(equal_constants(&graph, zeros, |_, _| true), [(zeros[2], zeros[0])]);
        assert_eq!(equal_constants(&graph, zeros, |_, _| false), []);
    }
}
