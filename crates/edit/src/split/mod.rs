//! Makes one model of each partition of the main graph.

mod layout;
mod schedule;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use inseam_ir::{Graph, Module, Name, NodeId, Tensor, ValueId};
use inseam_ops::Dialect;

use crate::error::{Error, Result, fail};
use crate::extract::{alone, can_cross};
use crate::footprint::Cell;
use crate::names::Names;
use crate::rebuild::Rebuild;
use crate::state::{Explicit, StatePort};
use layout::{Layout, Partition};

/// Models that, run in order, compute what one did. A name stands for the same tensor throughout.
#[derive(Clone, Debug)]
pub struct Split {
    /// For each input of the original, its tensor.
    pub inputs: Vec<Name>,
    /// For each output of the original, its tensor. It may be one of the inputs.
    pub outputs: Vec<Name>,
    pub parts: Vec<Part>,
    /// State that no single part can keep.
    pub carried: Vec<Carried>,
}

/// The tensors of its inputs and outputs have the names that the split uses.
#[derive(Clone, Debug)]
pub struct Part {
    pub device: usize,
    pub module: Module,
}

/// Each call's `output` is the next call's `input`.
#[derive(Clone, Debug)]
pub struct Carried {
    pub input: Name,
    pub output: Name,
    pub initial: Tensor,
}

/// Splits a model with one entry point, given a device for each node of its main graph.
///
/// Constants, ops that only prepare them, and handles go to every part that uses them, whatever their device.
pub fn split(module: &Module, dialect: &dyn Dialect, devices: &HashMap<NodeId, usize>) -> Result<Split> {
    if module.entries().len() > 1 {
        let keys: Vec<&str> = module.signatures.iter().map(|signature| &*signature.key).collect();
        fail!("the model has several entry points; choose one of the signatures `{}`", keys.join("`, `"));
    }
    if let Some((_, node)) = module.main().nodes().find(|(id, _)| !devices.contains_key(id)) {
        fail!("{} has no device", node.location);
    }
    let layout = Layout::of(module, dialect, devices);
    if layout.spread_state().is_none() {
        return assemble(module, dialect, &layout, &[]);
    }

    let context = |error| Error(format!("state would be shared between parts, and {error}"));
    let Explicit { module, ports, originals } = Explicit::of(module, dialect, None).map_err(context)?;
    let layout = Layout::of(&module, dialect, &inherited_devices(module.main(), &originals, devices));
    match layout.spread_state() {
        Some(&Cell::Tensor(graph, value)) => {
            fail!("state tensor `{}` would be in several parts", module[graph][value].name)
        }
        Some(_) => fail!("a resource that the model changes would be in several parts"),
        None => assemble(&module, dialect, &layout, &ports),
    }
}

/// The copies that stand in for reads and assignments go with a neighbour.
fn inherited_devices(
    graph: &Graph,
    originals: &HashMap<NodeId, NodeId>,
    devices: &HashMap<NodeId, usize>,
) -> HashMap<NodeId, usize> {
    let device = |id: NodeId| originals.get(&id).map(|original| devices[original]);
    let fallback = graph.nodes().find_map(|(id, _)| device(id)).or(devices.values().min().copied()).unwrap_or(0);
    let producer = |id: NodeId| graph[id].reads().find_map(|value| device(graph.producer(value)?));
    graph.nodes().map(|(id, _)| (id, device(id).or_else(|| producer(id)).unwrap_or(fallback))).collect()
}

fn assemble(module: &Module, dialect: &dyn Dialect, layout: &Layout, ports: &[StatePort]) -> Result<Split> {
    let graph = module.main();
    let ends: Vec<Ends> = (0..layout.partitions.len()).map(|index| Ends::of(graph, layout, index)).collect();
    let between = || ends.iter().flat_map(|ends| ends.inputs.iter().chain(&ends.outputs));
    if let Some(&value) = between().find(|&&value| !can_cross(graph, value)) {
        fail!("`{}`, of type {}, cannot be handed from one part to another", graph[value].name, graph[value].ty);
    }
    let (mut fresh, mut names) = (Names::default(), BTreeMap::new());
    for &value in graph.inputs().iter().chain(graph.outputs()).chain(between()) {
        let wanted = Some(&*graph[value].name).filter(|name| !name.is_empty()).unwrap_or("tensor");
        names.entry(value).or_insert_with(|| fresh.fresh(wanted));
    }

    let part = |(partition, ends): (&Partition, &Ends)| {
        let rebuild = ends.graph_of(graph, partition, &names);
        Part { device: partition.device, module: alone(module, dialect, rebuild, &partition.cells) }
    };
    let named = |values: &[ValueId]| values[..values.len() - ports.len()].iter().map(|v| names[v].clone()).collect();
    let carry = |port: &StatePort| Carried {
        input: names[&port.input].clone(),
        output: names[&port.output].clone(),
        initial: port.initial.clone(),
    };
    Ok(Split {
        inputs: named(graph.inputs()),
        outputs: named(graph.outputs()),
        parts: layout.partitions.iter().zip(&ends).map(part).collect(),
        carried: ports.iter().map(carry).collect(),
    })
}

/// The tensors that a partition receives and gives.
struct Ends {
    inputs: Vec<ValueId>,
    outputs: Vec<ValueId>,
}

impl Ends {
    fn of(graph: &Graph, layout: &Layout, index: usize) -> Ends {
        let partition = &layout.partitions[index];
        let home = |node: NodeId| layout.homes.get(&node).copied();
        let is_elsewhere = |node: NodeId| home(node).is_some_and(|home| home != index);
        let reads = partition.nodes.iter().flat_map(|&node| graph[node].reads());
        let inputs = reads.filter(|&value| graph.is_input(value) || graph.producer(value).is_some_and(is_elsewhere));
        let results = partition.nodes.iter().filter(|&&node| home(node).is_some()).flat_map(|&n| &graph[n].outputs);
        let outputs = results.filter(|&&value| graph.is_output(value) || graph.users(value).any(is_elsewhere));
        Ends {
            inputs: BTreeSet::from_iter(inputs).into_iter().collect(),
            outputs: outputs.chain(&partition.stored_outputs).copied().collect(),
        }
    }

    fn graph_of<'a>(&self, graph: &'a Graph, partition: &Partition, names: &BTreeMap<ValueId, Name>) -> Rebuild<'a> {
        let mut rebuild = Rebuild::new(graph);
        let inputs = self.inputs.iter().map(|&input| rebuild.as_input(input)).collect();
        partition.nodes.iter().for_each(|&node| _ = rebuild.node(node));
        let outputs = self.outputs.iter().map(|&output| rebuild.value(output)).collect();
        for value in self.inputs.iter().chain(&self.outputs) {
            rebuild.graph.value_mut(rebuild.copies[value]).name = names[value].clone();
        }
        rebuild.graph.set_inputs(inputs);
        rebuild.graph.set_outputs(outputs);
        rebuild
    }
}
