//! The order in which the interpreter runs the nodes of a graph.

use inseam_ir::{EntitySet, Few, Graph, IdTable, NodeId, ValueId};

pub struct Sequence {
    pub nodes: Vec<NodeId>,
    /// The position of the last reader of each value. Outputs and state are read after all nodes.
    last_reads: IdTable<ValueId, usize>,
}

impl Sequence {
    pub fn new(graph: &Graph, states: &[ValueId]) -> Sequence {
        let nodes = with_weights_made_late(graph);
        let mut last_reads = IdTable::default();
        for (position, &id) in nodes.iter().enumerate() {
            last_reads.extend(graph[id].reads().map(|value| (value, position)));
        }
        last_reads.extend(graph.outputs().iter().chain(states).map(|&value| (value, usize::MAX)));
        Sequence { nodes, last_reads }
    }

    pub fn is_read_from(&self, value: ValueId, position: usize) -> bool {
        self.last_reads.get(value).is_some_and(|&last| last >= position)
    }
}

/// The graph's order, but an op on constants alone waits for its first reader. Files often list all such ops first,
/// and all their results would then be live at once.
fn with_weights_made_late(graph: &Graph) -> Vec<NodeId> {
    let (order, mut waiting) = (graph.order(), EntitySet::new());
    let mut nodes = Vec::with_capacity(order.len());
    let mut run = |id: NodeId, waiting: &mut EntitySet<NodeId>| {
        let mut pending = Few::from_iter([(id, graph[id].reads())]);
        while let Some((next, reads)) = pending.last_mut() {
            match reads.filter_map(|value| graph.producer(value)).find(|&maker| waiting.remove(maker)) {
                Some(maker) => pending.push((maker, graph[maker].reads())),
                None => {
                    nodes.push(*next);
                    pending.pop();
                }
            }
        }
    };
    for &id in &order {
        let node = &graph[id];
        let is_fixed = |value| graph.is_constant(value) || graph.producer(value).is_some_and(|it| waiting.contains(it));
        match !node.has_effects && node.regions.is_empty() && node.reads().all(is_fixed) {
            true => _ = waiting.insert(id),
            false => run(id, &mut waiting),
        }
    }
    for id in order {
        if waiting.remove(id) {
            run(id, &mut waiting);
        }
    }
    nodes
}
