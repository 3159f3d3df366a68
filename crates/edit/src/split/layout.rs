//! Decides which nodes each part holds.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use inseam_ir::{DType, Def, Graph, GraphId, Module, NodeId, ValueId};
use inseam_ops::Dialect;

use super::schedule::partitions;
use crate::effects::{Access, dependencies};
use crate::footprint::{Cell, Footprints};

pub(super) struct Layout {
    pub partitions: Vec<Partition>,
    /// The partition of each node that is in exactly one. The others are copied to where they are needed.
    pub homes: HashMap<NodeId, usize>,
    /// The state that changes after it is initialised.
    changing: BTreeSet<Cell>,
}

#[derive(Default)]
pub(super) struct Partition {
    pub device: usize,
    /// In the order in which they run, copies included.
    pub nodes: Vec<NodeId>,
    /// Outputs of the model that come from no input and from no node with a home.
    pub stored_outputs: Vec<ValueId>,
    /// The state that the nodes touch.
    pub cells: BTreeSet<Cell>,
}

impl Layout {
    pub fn of(module: &Module, dialect: &dyn Dialect, devices: &HashMap<NodeId, usize>) -> Layout {
        let (graph, order) = (module.main(), module.main().order());
        let (mut copied, mut initialisers) = (BTreeSet::new(), Vec::new());
        let (mut placed, mut accesses) = (Vec::new(), Vec::new());
        for &id in &order {
            match Access::of(dialect, graph, id) {
                Access::Initialise(_) => initialisers.push(id),
                access if can_be_copied(graph, id, &access, &copied) => _ = copied.insert(id),
                access => {
                    placed.push(id);
                    accesses.push(access);
                }
            }
        }
        let placed_on: Vec<usize> = placed.iter().map(|id| devices[id]).collect();
        let mut layout = Layout { partitions: Vec::new(), homes: HashMap::new(), changing: BTreeSet::new() };
        for (index, members) in partitions(&placed_on, &dependencies(graph, &placed, &accesses)).iter().enumerate() {
            let nodes: Vec<NodeId> = members.iter().map(|&member| placed[member]).collect();
            layout.homes.extend(nodes.iter().map(|&node| (node, index)));
            layout.partitions.push(Partition { device: placed_on[members[0]], nodes, ..Partition::default() });
        }
        layout.place_stored_outputs(graph, devices);
        layout.add_initialisers(&Footprints::of(module, dialect), &initialisers);
        let position: HashMap<NodeId, usize> = order.into_iter().zip(0..).collect();
        for partition in &mut layout.partitions {
            partition.add_copies(graph, &copied);
            partition.nodes.sort_by_key(|node| position[node]);
        }
        layout
    }

    /// Some state that changes, and that more than one partition touches.
    pub fn spread_state(&self) -> Option<&Cell> {
        let mut seen = BTreeSet::new();
        let cells = self.partitions.iter().flat_map(|partition| &partition.cells);
        cells.filter(|cell| self.changing.contains(cell)).find(|&cell| !seen.insert(cell))
    }

    /// They go to the last partition, which is made for them if there is none.
    fn place_stored_outputs(&mut self, graph: &Graph, devices: &HashMap<NodeId, usize>) {
        let has_home = |value| graph.producer(value).is_some_and(|node| self.homes.contains_key(&node));
        let stored = graph.outputs().iter().copied().filter(|&value| !graph.is_input(value) && !has_home(value));
        let stored_outputs = Vec::from_iter(BTreeSet::from_iter(stored));
        if let Some(last) = self.partitions.last_mut() {
            last.stored_outputs = stored_outputs;
        } else if !stored_outputs.is_empty() {
            let device = devices.values().min().copied().unwrap_or(0);
            self.partitions.push(Partition { device, stored_outputs, ..Partition::default() });
        }
        if let Some(last) = self.partitions.last_mut() {
            let states = last.stored_outputs.iter().filter(|&&value| matches!(graph[value].def, Def::State));
            last.cells.extend(states.map(|&value| Cell::Tensor(GraphId::MAIN, value)));
        }
    }

    /// Notes the state that each partition touches, and gives it the nodes that initialise that state.
    fn add_initialisers(&mut self, footprints: &Footprints, initialisers: &[NodeId]) {
        let mut by_cell: BTreeMap<Cell, Vec<NodeId>> = BTreeMap::new();
        for &id in initialisers {
            let cells = footprints.node(GraphId::MAIN, id).writes;
            cells.into_iter().for_each(|cell| by_cell.entry(cell).or_default().push(id));
        }
        for partition in &mut self.partitions {
            for footprint in partition.nodes.iter().map(|&node| footprints.node(GraphId::MAIN, node)) {
                partition.cells.extend(footprint.cells().cloned());
                self.changing.extend(footprint.writes);
            }
            let needed = partition.cells.iter().filter_map(|cell| by_cell.get(cell)).flatten();
            partition.nodes.extend(BTreeSet::from_iter(needed));
        }
    }
}

impl Partition {
    fn add_copies(&mut self, graph: &Graph, copied: &BTreeSet<NodeId>) {
        let reads = self.nodes.iter().flat_map(|&node| graph[node].reads());
        let mut pending: Vec<ValueId> = reads.chain(self.stored_outputs.iter().copied()).collect();
        let mut added = BTreeSet::new();
        while let Some(value) = pending.pop() {
            if let Some(node) = graph.producer(value).filter(|node| copied.contains(node) && added.insert(*node)) {
                pending.extend(graph[node].reads());
            }
        }
        self.nodes.extend(added);
    }
}

/// The node gives the same results wherever and however often it runs.
fn can_be_copied(graph: &Graph, id: NodeId, access: &Access, copied: &BTreeSet<NodeId>) -> bool {
    let node = &graph[id];
    let is_resource = |&value: &ValueId| graph[value].ty.dtype() == DType::Resource;
    let is_prepared = |value: ValueId| match graph[value].def {
        Def::Constant(_) => !graph.is_input(value),
        Def::Result(producer, _) => copied.contains(&producer) && !is_resource(&value),
        Def::Unbound => true,
        Def::Input | Def::State => false,
    };
    let names_a_resource = node.inputs.is_empty() && !node.outputs.is_empty() && node.outputs.iter().all(is_resource);
    names_a_resource || (*access == Access::Pure && node.regions.is_empty() && node.reads().all(is_prepared))
}
