use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use cranelift_entity::{EntityRef, PrimaryMap, entity_impl};

use crate::{Attrs, Graph, Name, ValueId};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct GraphId(u32);
entity_impl!(GraphId, "graph");

impl GraphId {
    pub const MAIN: GraphId = GraphId(0);

    pub fn position(self) -> usize {
        self.index()
    }
}

/// A whole model: the main graph first, then other entry points and the bodies of control flow.
///
/// A clone shares each graph until one of the two changes it.
#[derive(Clone, Debug, Default)]
pub struct Module {
    graphs: PrimaryMap<GraphId, Arc<Graph>>,
    pub signatures: Vec<Signature>,
    /// Whatever else the reader found, for the writer of the same format.
    pub extra: Attrs,
}

/// A named entry point. Its names for inputs and outputs are not those of the tensors.
#[derive(Clone, Debug, PartialEq)]
pub struct Signature {
    pub key: Name,
    pub graph: GraphId,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub extra: Attrs,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub name: Name,
    pub value: ValueId,
}

impl Module {
    pub fn new(main: Graph) -> Module {
        let mut module = Module::default();
        module.add_graph(main);
        module
    }

    pub fn add_graph(&mut self, graph: Graph) -> GraphId {
        self.graphs.push(Arc::new(graph))
    }

    /// Adds copies of all the graphs of `other`, and returns the id of its main one here.
    pub fn append(&mut self, other: &Module) -> GraphId {
        let first = self.graphs.next_key();
        for mut graph in other.graphs.values().cloned() {
            Arc::make_mut(&mut graph).renumber_regions(|region| GraphId::new(first.index() + region.index()));
            self.graphs.push(graph);
        }
        first
    }

    pub fn main(&self) -> &Graph {
        &self[GraphId::MAIN]
    }

    pub fn graph_count(&self) -> usize {
        self.graphs.len()
    }

    /// Does not borrow the module, so graphs can be edited on the way.
    pub fn graph_ids(&self) -> impl DoubleEndedIterator<Item = GraphId> + use<> {
        (0..self.graphs.len()).map(GraphId::new)
    }

    pub fn graphs(&self) -> impl Iterator<Item = (GraphId, &Graph)> {
        self.graphs.iter().map(|(id, graph)| (id, &**graph))
    }

    pub fn node_count(&self) -> usize {
        self.graphs.values().map(|graph| graph.node_count()).sum()
    }

    /// Whether one has this graph as a clone of the other's, and neither has changed it since.
    pub fn shares_graph_with(&self, other: &Module, id: GraphId) -> bool {
        self.graphs.get(id).zip(other.graphs.get(id)).is_some_and(|(own, others)| Arc::ptr_eq(own, others))
    }

    /// The size of all constants, as they are stored.
    pub fn constant_bytes(&self) -> usize {
        self.graphs().map(|(_, graph)| graph.constant_bytes()).sum()
    }

    /// The graphs that an application can call: the main one, and those with a signature.
    pub fn entries(&self) -> BTreeSet<GraphId> {
        self.signatures.iter().map(|signature| signature.graph).chain([GraphId::MAIN]).collect()
    }

    /// `roots` and every graph that they run, directly or not.
    pub fn reachable_from(&self, roots: impl IntoIterator<Item = GraphId>) -> BTreeSet<GraphId> {
        let (mut reached, mut pending) = (BTreeSet::new(), Vec::from_iter(roots));
        while let Some(id) = pending.pop() {
            if reached.insert(id) {
                pending.extend(self[id].nodes().flat_map(|(_, node)| &node.regions));
            }
        }
        reached
    }

    /// Lets a graph and the main one change places.
    pub fn make_main(&mut self, id: GraphId) {
        let swapped =
            |other| [(id, GraphId::MAIN), (GraphId::MAIN, id)].iter().find(|s| s.0 == other).map_or(other, |s| s.1);
        self.graphs.values_mut().into_slice().swap(0, id.position());
        self.graphs.values_mut().for_each(|graph| Arc::make_mut(graph).renumber_regions(swapped));
        self.signatures.iter_mut().for_each(|signature| signature.graph = swapped(signature.graph));
    }

    /// Keeps `roots` and what they run, drops the other graphs with their signatures, and renumbers.
    pub fn retain_graphs(&mut self, roots: impl IntoIterator<Item = GraphId>) {
        let kept = Vec::from_iter(self.reachable_from(roots));
        if kept.len() == self.graph_count() {
            return;
        }
        let renumbered = |id: GraphId| kept.binary_search(&id).ok().map(GraphId::new);
        let mut graphs = std::mem::take(&mut self.graphs);
        for &id in &kept {
            let mut graph = std::mem::take(&mut graphs[id]);
            Arc::make_mut(&mut graph).renumber_regions(|region| renumbered(region).unwrap_or(region));
            self.graphs.push(graph);
        }
        self.signatures.retain_mut(|signature| renumbered(signature.graph).map(|id| signature.graph = id).is_some());
    }
}

impl Index<GraphId> for Module {
    type Output = Graph;

    fn index(&self, id: GraphId) -> &Graph {
        &self.graphs[id]
    }
}

impl IndexMut<GraphId> for Module {
    fn index_mut(&mut self, id: GraphId) -> &mut Graph {
        Arc::make_mut(&mut self.graphs[id])
    }
}
