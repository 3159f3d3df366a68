//! What ops do to state, and the order that this forces on them.

use std::collections::HashMap;

use inseam_ir::{DType, Def, Graph, GraphId, Name, Node, NodeId, ValueId, stable_topological_order};
use inseam_ops::{Dialect, Op, lower_node};

use crate::rebuild::sole_op;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Access {
    Pure,
    Handle(Name),
    Read(Name),
    /// With the value that is assigned.
    Assign(Name, ValueId),
    /// Runs this graph in the model's first call.
    Initialise(GraphId),
    /// Any other effect, or one on a variable that cannot be told.
    Unknown,
}

impl Access {
    pub fn of(dialect: &dyn Dialect, graph: &Graph, id: NodeId) -> Access {
        let node = &graph[id];
        let gives_resource = node.outputs.iter().any(|&value| graph[value].ty.dtype() == DType::Resource);
        if !(node.has_effects || gives_resource || state_tensors(graph, node).next().is_some()) {
            return Access::Pure;
        }
        let variable = || match sole_op(dialect, graph, &graph[graph.producer(node.input(0)?)?])? {
            Op::Variable(name) => Some(name),
            _ => None,
        };
        let access = match sole_op(dialect, graph, node) {
            Some(Op::Variable(name)) => Some(Access::Handle(name)),
            Some(Op::Read) => variable().map(Access::Read),
            Some(Op::Assign) => variable().zip(node.input(1)).map(|(name, value)| Access::Assign(name, value)),
            Some(Op::CallOnce(initialiser)) => Some(Access::Initialise(initialiser)),
            _ => None,
        };
        access.unwrap_or(Access::Unknown)
    }

    /// The variable that is read or assigned.
    pub fn variable(&self) -> Option<&Name> {
        match self {
            Access::Read(name) | Access::Assign(name, _) => Some(name),
            _ => None,
        }
    }
}

pub(crate) fn state_tensors<'a>(graph: &'a Graph, node: &'a Node) -> impl Iterator<Item = ValueId> + 'a {
    node.reads().filter(|&value| matches!(graph[value].def, Def::State))
}

/// Whether a node that reads state tensors may also change them.
pub(crate) fn may_store(dialect: &dyn Dialect, graph: &Graph, node: &Node) -> bool {
    let Ok(lowered) = lower_node(dialect, graph, node) else { return true };
    lowered.program.instrs().iter().any(|instr| instr.op == Op::Store)
}

/// For each of `nodes`, which are in an order that can run, the positions of those that must wait for it.
pub(crate) fn dependencies(graph: &Graph, nodes: &[NodeId], accesses: &[Access]) -> Vec<Vec<usize>> {
    let position: HashMap<NodeId, usize> = nodes.iter().copied().zip(0..).collect();
    let mut successors = vec![Vec::new(); nodes.len()];
    // An unknown effect counts as assigning `None`, which every access to a variable reads.
    let mut histories: HashMap<Option<&Name>, History> = HashMap::new();
    for (index, (&id, access)) in nodes.iter().zip(accesses).enumerate() {
        let producers = graph[id].reads().filter_map(|value| position.get(&graph.producer(value)?));
        let mut earlier: Vec<usize> = producers.copied().collect();
        let mut touch = |cell, writes| earlier.extend(histories.entry(cell).or_default().record(index, writes));
        match access {
            Access::Pure | Access::Handle(_) => {}
            Access::Read(name) | Access::Assign(name, _) => {
                touch(None, false);
                touch(Some(name), matches!(access, Access::Assign(..)));
            }
            Access::Initialise(_) | Access::Unknown => touch(None, true),
        }
        earlier.into_iter().for_each(|earlier| successors[earlier].push(index));
    }
    successors
}

#[derive(Default)]
struct History {
    last_write: Option<usize>,
    reads_since: Vec<usize>,
}

impl History {
    /// Returns the earlier accesses that this one must follow.
    fn record(&mut self, index: usize, writes: bool) -> Vec<usize> {
        if writes {
            self.reads_since.drain(..).chain(self.last_write.replace(index)).collect()
        } else {
            self.reads_since.push(index);
            Vec::from_iter(self.last_write)
        }
    }
}

/// Lists handles and reads as early, and assignments as late, as the model's behaviour allows. A runtime that keeps
/// effects in order can then put the computation between them in one partition. Returns whether the order changed.
pub fn gather_effects(graph: &mut Graph, dialect: &dyn Dialect) -> bool {
    let before = graph.order();
    let accesses: Vec<Access> = before.iter().map(|&id| Access::of(dialect, graph, id)).collect();
    let successors = dependencies(graph, &before, &accesses);
    let mut by_urgency: Vec<usize> = (0..before.len()).collect();
    by_urgency.sort_by_key(|&index| match accesses[index] {
        Access::Initialise(_) | Access::Handle(_) | Access::Read(_) => 0,
        Access::Pure | Access::Unknown => 1,
        Access::Assign(..) => 2,
    });
    let mut rank = vec![0; before.len()];
    by_urgency.iter().enumerate().for_each(|(place, &index)| rank[index] = place);
    let ranked = |&index: &usize| successors[index].iter().map(|&later| rank[later]).collect::<Vec<_>>();
    let order = stable_topological_order(&by_urgency.iter().map(ranked).collect::<Vec<_>>());
    let after: Vec<NodeId> = order.into_iter().map(|place| before[by_urgency[place]]).collect();
    if after != before {
        graph.reorder(&after);
    }
    after != before
}
