//! Which state each op reads and writes, counting the graphs that it runs.

use std::collections::BTreeSet;

use inseam_ir::{DType, Graph, GraphId, Module, Name, NodeId, ValueId};
use inseam_ops::Dialect;

use crate::effects::{Access, may_store, state_tensors};

/// Something that lasts from call to call.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cell {
    Variable(Name),
    Tensor(GraphId, ValueId),
    /// All the resources that cannot be told apart, such as look-up tables.
    Resources,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Footprint {
    pub reads: BTreeSet<Cell>,
    pub writes: BTreeSet<Cell>,
}

impl Footprint {
    fn include(&mut self, other: &Footprint) {
        self.reads.extend(other.reads.iter().cloned());
        self.writes.extend(other.writes.iter().cloned());
    }

    pub fn cells(&self) -> impl Iterator<Item = &Cell> {
        self.reads.union(&self.writes)
    }
}

pub(crate) struct Footprints<'a> {
    module: &'a Module,
    dialect: &'a dyn Dialect,
    /// Once a handle is passed on, any access through an unknown handle could be to its variable.
    handles_escape: bool,
    /// By graph, without the graphs that it runs.
    own: Vec<Footprint>,
}

impl<'a> Footprints<'a> {
    pub fn of(module: &'a Module, dialect: &'a dyn Dialect) -> Footprints<'a> {
        let handles_escape = module.graphs().any(|(_, graph)| escaping_handle(graph, dialect).is_some());
        let mut footprints = Footprints { module, dialect, handles_escape, own: Vec::new() };
        for (id, graph) in module.graphs() {
            let mut all = Footprint::default();
            graph.nodes().for_each(|(node, _)| all.include(&footprints.direct(id, node)));
            footprints.own.push(all);
        }
        footprints
    }

    pub fn node(&self, graph: GraphId, id: NodeId) -> Footprint {
        let mut footprint = self.direct(graph, id);
        for callee in self.module.reachable_from(self.module[graph][id].regions.iter().copied()) {
            footprint.include(&self.own[callee.position()]);
        }
        footprint
    }

    fn direct(&self, graph_id: GraphId, id: NodeId) -> Footprint {
        let (graph, node) = (&self.module[graph_id], &self.module[graph_id][id]);
        let cell = |name| if self.handles_escape { Cell::Resources } else { Cell::Variable(name) };
        let Footprint { mut reads, mut writes } = Footprint::default();
        match Access::of(self.dialect, graph, id) {
            Access::Read(name) => reads.extend([cell(name)]),
            Access::Assign(name, _) => writes.extend([cell(name)]),
            _ => {
                reads.extend(state_tensors(graph, node).map(|value| Cell::Tensor(graph_id, value)));
                if !reads.is_empty() && may_store(self.dialect, graph, node) {
                    writes.clone_from(&reads);
                }
                if node.regions.is_empty() && node.reads().any(|value| graph[value].ty.dtype() == DType::Resource) {
                    // An op without results can only be there for what it writes.
                    if node.outputs.is_empty() { &mut writes } else { &mut reads }.insert(Cell::Resources);
                }
            }
        }
        Footprint { reads, writes }
    }
}

/// A variable whose handle is used for more than to read and assign it.
pub(crate) fn escaping_handle(graph: &Graph, dialect: &dyn Dialect) -> Option<Name> {
    graph.nodes().find_map(|(id, node)| {
        let Access::Handle(name) = Access::of(dialect, graph, id) else { return None };
        let is_access = |(user, position)| position == 0 && Access::of(dialect, graph, user).variable().is_some();
        let escapes = |&handle: &ValueId| graph.is_output(handle) || !graph.uses(handle).all(is_access);
        node.outputs.iter().any(escapes).then_some(name)
    })
}
