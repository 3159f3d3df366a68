//! The ops whose last bits matter, since the model amplifies their rounding.
//!
//! A rewrite that gives the same bits in the interpreter may still take a runtime to another kernel. So the model is
//! run with a little noise on the results of the ops in question, as another kernel would bring.

use std::collections::BTreeSet;

use inseam_ir::{GraphId, Module, Node, NodeId, Origin};

use super::bisect::first_true;

/// Such ops get exact rewrites only, and keep their kernels.
#[derive(Clone)]
pub(super) enum Fragile {
    These(BTreeSet<Origin>),
    All,
}

impl Default for Fragile {
    fn default() -> Fragile {
        Fragile::These(BTreeSet::new())
    }
}

impl Fragile {
    pub fn has(&self, origin: &Origin) -> bool {
        match self {
            Fragile::These(origins) => origins.contains(origin),
            Fragile::All => true,
        }
    }

    pub fn has_node(&self, node: &Node) -> bool {
        match self {
            Fragile::These(origins) => node.location.origins().iter().any(|origin| origins.contains(origin)),
            Fragile::All => true,
        }
    }

    pub fn include(&mut self, other: &Fragile) {
        match (&mut *self, other) {
            (Fragile::These(own), Fragile::These(others)) => own.extend(others.iter().cloned()),
            _ => *self = Fragile::All,
        }
    }

    /// Adds the nodes of these graphs, and of those that they run.
    pub fn add_graphs(&mut self, module: &Module, graphs: impl IntoIterator<Item = GraphId>) {
        let graphs = module.reachable_from(graphs.into_iter().filter(|id| id.position() < module.graph_count()));
        let nodes = graphs.into_iter().flat_map(|id| module[id].nodes());
        self.include(&Fragile::These(nodes.flat_map(|(_, node)| node.location.origins()).cloned().collect()));
    }

    /// Adds these nodes of the main graph, all that they depend on, and the other graphs, which may be among that.
    pub fn add_with_sources(&mut self, module: &Module, mut pending: Vec<NodeId>) {
        let (Fragile::These(origins), graph, mut reached) = (self, module.main(), BTreeSet::new()) else { return };
        while let Some(node) = pending.pop() {
            if reached.insert(node) {
                pending.extend(graph[node].reads().filter_map(|value| graph.producer(value)));
            }
        }
        let inner = module.graphs().skip(1).flat_map(|(_, graph)| graph.nodes()).map(|(_, node)| node);
        let nodes = reached.into_iter().map(|node| &graph[node]).chain(inner);
        origins.extend(nodes.flat_map(|node| node.location.origins()).cloned());
    }

    /// Adds as few of the suspects, from the first on, as leave the rest harmless. Together they are not.
    pub fn add_amplified(&mut self, module: &Module, suspects: &[Origin], is_harmless: impl Fn(&[Origin]) -> bool) {
        let amplified = &suspects[..first_true(suspects.len(), |count| is_harmless(&suspects[count..]))];
        let is_amplified = |node: &Node| node.location.origins().iter().any(|own| amplified.binary_search(own).is_ok());
        self.add_with_sources(module, module.main().nodes().filter(|(_, n)| is_amplified(n)).map(|n| n.0).collect());
        if let Fragile::These(origins) = self {
            origins.extend(amplified.iter().cloned());
        }
    }
}
