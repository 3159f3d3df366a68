//! Turns what a model keeps from call to call into inputs and outputs, or into constants.

mod initial;
mod thread;
mod variables;
mod widen;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use inseam_ir::{DType, Def, Graph, GraphId, Module, Name, NodeId, Tensor, ValueId};
use inseam_ops::Dialect;

use crate::effects::{Access, state_tensors};
use crate::error::{Result, fail};
use crate::footprint::escaping_handle;
use crate::names::Names;
use initial::Variables;
pub(crate) use initial::prune_initialiser;
use thread::Threader;
pub use variables::move_state_to_variables;
pub use widen::carry_state_as_floats;

/// Gives, for an op that updates state tensors in place, a graph of ops that do not.
///
/// Its inputs are those of the op's [`inseam_ir::Region`], and its outputs are the op's, followed by the new value of
/// each state tensor among those inputs.
pub type Expand<'a> = &'a dyn Fn(&Graph, NodeId) -> Option<Graph>;

/// A piece of state that the caller now keeps: each call's `output` is the next call's `input`.
#[derive(Clone, Debug)]
pub struct StatePort {
    /// Entry points that share a variable have ports of the same name. The tensors add `_in` and `_out` to it.
    pub name: Name,
    pub graph: GraphId,
    pub input: ValueId,
    pub output: ValueId,
    /// The input of the first call.
    pub initial: Tensor,
}

/// Whether a call may depend on earlier ones: the model has a state tensor, or assigns to a resource.
pub fn has_state(module: &Module) -> bool {
    // What an op without operands runs is an initialiser, which does not count.
    let (mut seen, mut pending) = (BTreeSet::new(), Vec::from_iter(module.entries()));
    while let Some(id) = pending.pop() {
        let graph = &module[id];
        for (_, node) in graph.nodes().filter(|(_, node)| !node.inputs.is_empty()) {
            let takes_resource = node.reads().any(|value| graph[value].ty.dtype() == DType::Resource);
            if (takes_resource && node.outputs.is_empty()) || state_tensors(graph, node).next().is_some() {
                return true;
            }
            pending.extend(node.regions.iter().filter(|&&region| seen.insert(region)));
        }
    }
    false
}

/// Gives each entry point a trailing input and output for each variable and state tensor that it touches.
///
/// The ids of nodes, values and graphs change.
pub fn make_state_explicit(module: &mut Module, dialect: &dyn Dialect, expand: Expand) -> Result<Vec<StatePort>> {
    let explicit = Explicit::of(module, dialect, Some(expand))?;
    *module = explicit.module;
    Ok(explicit.ports)
}

/// Makes every call start from the initial state. The interface stays as it is.
pub fn make_stateless(module: &mut Module, dialect: &dyn Dialect, expand: Expand) -> Result<()> {
    let ports = make_state_explicit(module, dialect, expand)?;
    for (id, own) in remove_ports(module, &ports) {
        let graph = &mut module[id];
        for port in &own {
            let value = graph.value_mut(port.input);
            (value.ty, value.def, value.default_shape) =
                (port.initial.ty(), Def::Constant((&port.initial).into()), None);
        }
        graph.remove_dead_nodes();
        graph.remove_orphans();
    }
    Ok(())
}

/// Takes the ports off the ends of the interface again, and returns those of each entry point.
fn remove_ports<'a>(module: &mut Module, ports: &'a [StatePort]) -> BTreeMap<GraphId, Vec<&'a StatePort>> {
    let mut by_graph: BTreeMap<GraphId, Vec<&StatePort>> = BTreeMap::new();
    ports.iter().for_each(|port| by_graph.entry(port.graph).or_default().push(port));
    for (&id, own) in &by_graph {
        let without_ports = |all: usize| all - own.len();
        for signature in module.signatures.iter_mut().filter(|signature| signature.graph == id) {
            signature.inputs.truncate(without_ports(signature.inputs.len()));
            signature.outputs.truncate(without_ports(signature.outputs.len()));
        }
        let graph = &mut module[id];
        graph.set_inputs(graph.inputs()[..without_ports(graph.inputs().len())].to_vec());
        graph.set_outputs(graph.outputs()[..without_ports(graph.outputs().len())].to_vec());
    }
    by_graph
}

/// A module with its state made explicit.
pub(crate) struct Explicit {
    pub module: Module,
    pub ports: Vec<StatePort>,
    /// The nodes of the main graph that are copies, with their originals.
    pub originals: HashMap<NodeId, NodeId>,
}

impl Explicit {
    /// Without `expand`, state tensors stay as they are.
    pub fn of(source: &Module, dialect: &dyn Dialect, expand: Option<Expand>) -> Result<Explicit> {
        let initialisers = initial::initialisers(source, dialect)?;
        check_reach(source, dialect, &initialisers, expand.is_some())?;
        let tensors = source.graphs().flat_map(|(_, graph)| graph.values().map(|(_, value)| value.name.clone()));
        let ports = source.signatures.iter().flat_map(|s| s.inputs.iter().chain(&s.outputs)).map(|p| p.name.clone());
        let stem = |name: Name| name.strip_suffix("_in").or(name.strip_suffix("_out")).map(Name::from);
        let mut names = Names::besides(tensors.chain(ports).filter_map(stem));
        let variables = Variables::of(source, dialect, &initialisers, &mut names)?;

        let mut module = source.clone();
        let emptied: BTreeSet<GraphId> =
            initialisers.into_iter().filter(|&id| !prune_initialiser(&mut module[id], dialect, |_| false)).collect();
        let (mut ports, mut originals) = (Vec::new(), HashMap::new());
        for id in source.entries() {
            let mut threader = Threader::new(&source[id], dialect, &variables, &mut names, expand);
            for node in source[id].order() {
                let copy = threader.visit(node, &emptied)?;
                originals.extend(copy.filter(|_| id == GraphId::MAIN).map(|copy| (copy, node)));
            }
            ports.extend(threader.finish(&mut module, id)?);
        }

        let roots: Vec<GraphId> = module.graph_ids().filter(|id| !emptied.contains(id)).collect();
        let kept = Vec::from_iter(module.reachable_from(roots.iter().copied()));
        module.retain_graphs(roots);
        let renumbered: HashMap<GraphId, GraphId> = kept.into_iter().zip(module.graph_ids()).collect();
        ports.iter_mut().for_each(|port: &mut StatePort| port.graph = renumbered[&port.graph]);
        Ok(Explicit { module, ports, originals })
    }
}

/// Only straight-line code of an entry point can be threaded.
fn check_reach(module: &Module, dialect: &dyn Dialect, initialisers: &BTreeSet<GraphId>, tensors: bool) -> Result<()> {
    for id in module.reachable_from(module.entries()) {
        let graph = &module[id];
        if let Some(name) = escaping_handle(graph, dialect) {
            fail!("variable `{name}` cannot be taken out of the model: its handle is passed on to another op or graph");
        }
        for (caller, node) in graph.nodes() {
            let is_initialising = matches!(Access::of(dialect, graph, caller), Access::Initialise(_));
            for &region in &node.regions {
                let is_body = !(is_initialising && initialisers.contains(&region));
                if let Some(name) = is_body.then(|| some_state(&module[region], dialect, tensors)).flatten() {
                    fail!("`{name}` cannot be taken out of the model: it is used inside {}", node.location);
                }
            }
        }
    }
    Ok(())
}

fn some_state(graph: &Graph, dialect: &dyn Dialect, tensors: bool) -> Option<Name> {
    graph.nodes().find_map(|(id, node)| {
        let tensor = state_tensors(graph, node).next().filter(|_| tensors).map(|value| graph[value].name.clone());
        tensor.or_else(|| Access::of(dialect, graph, id).variable().cloned())
    })
}
