use std::collections::{BTreeSet, HashMap};
use std::ops::Index;
use std::sync::{Arc, LazyLock};

use cranelift_entity::PrimaryMap;

use crate::uses::Uses;
use crate::{Attrs, Def, GraphId, Name, Node, NodeId, Tensor, TensorType, Value, ValueId};

/// Nodes and values in arenas. Ids stay valid and are never reused, so they can be compared across rewrites.
///
/// A clone shares each node and value until one of the two changes it.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub name: Name,
    /// Whatever else the reader found, for the writer of the same format.
    pub extra: Attrs,
    inputs: Vec<ValueId>,
    outputs: Vec<ValueId>,
    values: PrimaryMap<ValueId, ValueSlot>,
    nodes: PrimaryMap<NodeId, NodeSlot>,
    first: Option<NodeId>,
    last: Option<NodeId>,
    node_count: usize,
}

#[derive(Clone, Debug)]
struct ValueSlot {
    value: Arc<Value>,
    uses: Uses,
    is_input: bool,
    is_output: bool,
    removed: bool,
}

/// Slots are linked in file order.
#[derive(Clone, Debug)]
struct NodeSlot {
    node: Arc<Node>,
    previous: Option<NodeId>,
    next: Option<NodeId>,
    removed: bool,
}

/// What the slot of a removed node holds.
static REMOVED: LazyLock<Arc<Node>> = LazyLock::new(Arc::default);

impl Graph {
    pub fn new(name: impl Into<Name>) -> Graph {
        Graph { name: name.into(), ..Graph::default() }
    }

    pub fn inputs(&self) -> &[ValueId] {
        &self.inputs
    }

    pub fn outputs(&self) -> &[ValueId] {
        &self.outputs
    }

    /// The values in order of creation, which for an untouched graph is the file's order.
    pub fn values(&self) -> impl Iterator<Item = (ValueId, &Value)> {
        self.values.iter().filter(|(_, slot)| !slot.removed).map(|(id, slot)| (id, &*slot.value))
    }

    /// The nodes as listed. After a patch this need not be an order in which they can run: see [`Graph::order`].
    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        std::iter::successors(self.first, |&id| self.nodes[id].next).map(|id| (id, &self[id]))
    }

    /// A node that does not borrow the graph, so that values can be changed on the way.
    pub fn shared_node(&self, id: NodeId) -> Arc<Node> {
        self.nodes[id].node.clone()
    }

    /// The node that is listed just before this one.
    pub fn previous(&self, id: NodeId) -> Option<NodeId> {
        self.nodes[id].previous
    }

    pub fn node_count(&self) -> usize {
        self.node_count
    }

    /// The size of its constants as they are stored.
    pub fn constant_bytes(&self) -> usize {
        self.values().filter_map(|(_, value)| Some(value.constant()?.bytes.len())).sum()
    }

    #[inline]
    pub fn has_node(&self, id: NodeId) -> bool {
        self.nodes.get(id).is_some_and(|slot| !slot.removed)
    }

    pub fn has_value(&self, id: ValueId) -> bool {
        self.values.get(id).is_some_and(|slot| !slot.removed)
    }

    #[inline]
    pub fn producer(&self, value: ValueId) -> Option<NodeId> {
        match self[value].def {
            Def::Result(node, _) => Some(node),
            _ => None,
        }
    }

    /// Each reader of a value, with the position at which it reads.
    #[inline]
    pub fn uses(&self, value: ValueId) -> impl Iterator<Item = (NodeId, usize)> + '_ {
        self.values[value].uses.iter().map(|(node, position)| (node, position as usize))
    }

    /// A node appears once for each time that it reads the value.
    #[inline]
    pub fn users(&self, value: ValueId) -> impl Iterator<Item = NodeId> + '_ {
        self.uses(value).map(|(node, _)| node)
    }

    /// Being an output of the graph counts as a use.
    #[inline]
    pub fn use_count(&self, value: ValueId) -> usize {
        self.values[value].uses.len() + usize::from(self.is_output(value))
    }

    pub fn is_input(&self, value: ValueId) -> bool {
        self.values[value].is_input
    }

    pub fn is_output(&self, value: ValueId) -> bool {
        self.values[value].is_output
    }

    #[inline]
    pub fn is_constant(&self, value: ValueId) -> bool {
        self[value].constant().is_some()
    }

    /// Whether both have equal nodes and values under the same ids, whatever their names and origins.
    pub fn is_same_as(&self, other: &Graph) -> bool {
        (self.node_count, &self.inputs, &self.outputs) == (other.node_count, &other.inputs, &other.outputs)
            && self.values.len() == other.values.len()
            && self.nodes().zip(other.nodes()).all(|(a, b)| a.0 == b.0 && a.1.is_same_as(b.1))
            && self.values.values().zip(other.values.values()).all(|(a, b)| a.value.is_same_as(&b.value))
    }

    pub fn add_value(&mut self, value: Value) -> ValueId {
        let (value, uses) = (Arc::new(value), Uses::default());
        self.values.push(ValueSlot { value, uses, is_input: false, is_output: false, removed: false })
    }

    pub fn add_input(&mut self, name: impl Into<Name>, ty: TensorType) -> ValueId {
        let id = self.add_value(Value::new(name, ty, Def::Input));
        self.values[id].is_input = true;
        self.inputs.push(id);
        id
    }

    pub fn add_constant(&mut self, tensor: &Tensor) -> ValueId {
        self.add_value(Value::from_tensor("", tensor))
    }

    /// Appends a node, which becomes the definition of its outputs.
    pub fn add_node(&mut self, node: Node) -> NodeId {
        self.insert_node(self.last, node)
    }

    /// Appends a node with new outputs of the given types, and returns those.
    pub fn add_op(&mut self, node: Node, results: impl IntoIterator<Item = TensorType>) -> Vec<ValueId> {
        let outputs: Vec<ValueId> =
            results.into_iter().map(|ty| self.add_value(Value::new("", ty, Def::Unbound))).collect();
        self.add_node(Node { outputs: outputs.clone(), ..node });
        outputs
    }

    /// Leaves the values' definitions as they are.
    pub fn set_inputs(&mut self, inputs: Vec<ValueId>) {
        self.inputs.iter().for_each(|&id| self.values[id].is_input = false);
        inputs.iter().for_each(|&id| self.values[id].is_input = true);
        self.inputs = inputs;
    }

    pub fn set_outputs(&mut self, outputs: Vec<ValueId>) {
        self.outputs.iter().for_each(|&id| self.values[id].is_output = false);
        outputs.iter().for_each(|&id| self.values[id].is_output = true);
        self.outputs = outputs;
    }

    /// For names, types and data. A [`Def::Result`] is only ever set by adding a node.
    pub fn value_mut(&mut self, id: ValueId) -> &mut Value {
        Arc::make_mut(&mut self.values[id].value)
    }

    /// Like a change through [`Graph::value_mut`], but the value stays shared with clones if it has that type already.
    pub fn set_type(&mut self, id: ValueId, ty: TensorType) {
        if self[id].ty != ty {
            self.value_mut(id).ty = ty;
        }
    }

    /// Changes a node in place. Values that it no longer touches stay in the graph, its former results as unbound.
    pub fn edit_node<T>(&mut self, id: NodeId, edit: impl FnOnce(&mut Node) -> T) -> T {
        self.disconnect(id);
        let result = edit(self.node_mut(id));
        self.connect(id);
        result
    }

    /// Copies a value of another graph, with its companions. Inputs and results arrive unbound.
    pub fn import_value(&mut self, source: &Graph, id: ValueId, copies: &mut HashMap<ValueId, ValueId>) -> ValueId {
        if let Some(&copy) = copies.get(&id) {
            return copy;
        }
        let mut value = source[id].clone();
        if matches!(value.def, Def::Input | Def::Result(..)) {
            value.def = Def::Unbound;
        }
        let copy = self.add_value(value);
        copies.insert(id, copy);
        let companions = source[id].companions.iter().map(|&other| self.import_value(source, other, copies)).collect();
        self.value_mut(copy).companions = companions;
        copy
    }

    /// A node of another graph, reading and defining the copies of its values here. It is not added yet.
    pub fn import_node(&mut self, source: &Graph, id: NodeId, copies: &mut HashMap<ValueId, ValueId>) -> Node {
        let mut node = source[id].clone();
        for value in node.inputs.iter_mut().flatten().chain(&mut node.outputs) {
            *value = self.import_value(source, *value, copies);
        }
        node
    }

    /// Removes a node whose results nothing needs, with the values that only it touched.
    pub fn remove_node(&mut self, id: NodeId) {
        self.unlink(id);
        self.nodes[id].removed = true;
        self.node_count -= 1;
        self.disconnect(id);
        let node = std::mem::replace(&mut self.nodes[id].node, REMOVED.clone());
        node.reads().chain(node.outputs.iter().copied()).for_each(|value| self.remove_if_orphaned(value));
    }

    /// Removes the values that no node and no port touches.
    pub fn remove_orphans(&mut self) {
        let companions: BTreeSet<ValueId> = self.values().flat_map(|(_, value)| value.companions.clone()).collect();
        for id in self.values.keys().filter(|id| !companions.contains(id)) {
            self.remove_if_orphaned(id);
        }
    }

    /// Lists the nodes, all of them, in a new order. The caller answers for the order of effects.
    pub fn reorder(&mut self, order: &[NodeId]) {
        for &id in order {
            self.unlink(id);
            self.link(self.last, id);
        }
    }

    pub(crate) fn remove_if_orphaned(&mut self, id: ValueId) {
        let slot = &mut self.values[id];
        let touched = slot.is_input || slot.is_output || slot.uses.len() > 0;
        if !touched && !matches!(slot.value.def, Def::Result(..)) {
            slot.removed = true;
        }
    }

    /// Inserts after `previous`, or first.
    pub fn insert_node(&mut self, previous: Option<NodeId>, node: Node) -> NodeId {
        let id = self.nodes.push(NodeSlot { node: Arc::new(node), previous: None, next: None, removed: false });
        self.connect(id);
        self.node_count += 1;
        self.link(previous, id);
        id
    }

    /// Records the node as a reader of its inputs and as the definition of its outputs.
    fn connect(&mut self, id: NodeId) {
        let node = &self.nodes[id].node;
        for (position, input) in node.inputs.iter().enumerate() {
            if let Some(input) = *input {
                self.values[input].uses.insert((id, position as u32));
            }
        }
        for (position, &output) in node.outputs.iter().enumerate() {
            Arc::make_mut(&mut self.values[output].value).def = Def::Result(id, position);
        }
    }

    fn disconnect(&mut self, id: NodeId) {
        let node = &self.nodes[id].node;
        for (input, position) in node.inputs.iter().zip(0..) {
            input.iter().for_each(|&input| self.values[input].uses.remove((id, position)));
        }
        for &output in &node.outputs {
            Arc::make_mut(&mut self.values[output].value).def = Def::Unbound;
        }
    }

    fn node_mut(&mut self, id: NodeId) -> &mut Node {
        Arc::make_mut(&mut self.nodes[id].node)
    }

    /// Makes every reader of `old` read `new`.
    pub fn redirect_uses(&mut self, old: ValueId, new: ValueId) {
        for (node, position) in std::mem::take(&mut self.values[old].uses).iter() {
            self.node_mut(node).inputs[position as usize] = Some(new);
            self.values[new].uses.insert((node, position));
        }
    }

    pub(crate) fn set_result(&mut self, node: NodeId, position: usize, value: ValueId) {
        let old = std::mem::replace(&mut self.node_mut(node).outputs[position], value);
        self.value_mut(old).def = Def::Unbound;
        self.value_mut(value).def = Def::Result(node, position);
    }

    pub(crate) fn renumber_regions(&mut self, renumbered: impl Fn(GraphId) -> GraphId) {
        for slot in self.nodes.values_mut().filter(|slot| !slot.node.regions.is_empty()) {
            Arc::make_mut(&mut slot.node).regions.iter_mut().for_each(|region| *region = renumbered(*region));
        }
    }

    fn link(&mut self, previous: Option<NodeId>, id: NodeId) {
        let next = previous.map_or(self.first, |previous| self.nodes[previous].next);
        self.join(previous, Some(id));
        self.join(Some(id), next);
    }

    fn unlink(&mut self, id: NodeId) {
        self.join(self.nodes[id].previous, self.nodes[id].next);
    }

    fn join(&mut self, left: Option<NodeId>, right: Option<NodeId>) {
        *left.map_or(&mut self.first, |left| &mut self.nodes[left].next) = right;
        *right.map_or(&mut self.last, |right| &mut self.nodes[right].previous) = left;
    }
}

impl Index<ValueId> for Graph {
    type Output = Value;

    #[inline]
    fn index(&self, id: ValueId) -> &Value {
        &self.values[id].value
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    #[inline]
    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id].node
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, GraphId, Module};

    #[test]
    fn graphs_are_the_same_unless_more_than_a_name_differs() {
        let (mut graph, ty) = (Graph::default(), TensorType::new(DType::F32, [2]));
        let (x, k) = (graph.add_input("x", ty.clone()), graph.add_constant(&Tensor::filled(DType::F32, vec![2], 1.0)));
        let y = graph.add_op(Node::new("A", [x, k]), [ty.clone()])[0];
        let node = graph.producer(y).unwrap();
        let is_same_after = |change: &dyn Fn(&mut Graph)| {
            let mut copy = graph.clone();
            change(&mut copy);
            copy.is_same_as(&graph)
        };
        let filled = |value| Value::from_tensor("other", &Tensor::filled(DType::F32, vec![2], value));
        assert!(is_same_after(&|graph| *graph.value_mut(k) = filled(1.0)));
        assert!(!is_same_after(&|graph| *graph.value_mut(k) = filled(2.0)));
        assert!(!is_same_after(&|graph| graph.set_type(y, ty.with_dims([3]))));
        assert!(!is_same_after(&|graph| graph.set_outputs(vec![y])));
        assert!(!is_same_after(&|graph| graph.edit_node(node, |node| node.inputs.reverse())));
        assert!(!is_same_after(&|graph| graph.edit_node(node, |node| node.attrs = Attrs::new().with("axis", 1))));
    }

    #[test]
    fn no_change_to_a_clone_reaches_the_original() {
        let (mut graph, ty) = (Graph::default(), TensorType::new(DType::F32, [2]));
        let x = graph.add_input("x", ty.clone());
        let a = graph.add_op(Node::new("A", [x]), [ty.clone()])[0];
        let b = graph.add_op(Node::new("B", [a]), [ty.clone()])[0];
        graph.set_outputs(vec![b]);
        let [first, second] = [a, b].map(|value| graph.producer(value).unwrap());
        let original = Module::new(graph);
        let (before, mut clone) = (format!("{original:?}"), original.clone());

        let graph = &mut clone[GraphId::MAIN];
        graph.redirect_uses(a, x);
        graph.remove_node(first);
        graph.edit_node(second, |node| node.op = "C".into());
        graph.set_type(b, ty.with_dims([3]));
        graph.value_mut(x).name = "y".into();
        assert_eq!((graph.node_count(), &*graph[second].op, &graph[second].inputs[..]), (1, "C", &[Some(x)][..]));
        assert_eq!((graph[b].ty.shape(), graph.has_value(a), graph.validate()), (Some(vec![3]), false, Ok(())));
        assert_eq!(format!("{original:?}"), before);
    }
}
