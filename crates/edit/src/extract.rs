//! Cuts out the part of the main graph between given inputs and outputs.

use std::collections::{BTreeMap, BTreeSet};

use inseam_ir::{DType, Def, Graph, GraphId, Module, Name, NodeId, Port, Signature, ValueId};
use inseam_ops::Dialect;

use crate::effects::Access;
use crate::error::{Result, fail};
use crate::footprint::{Cell, Footprints};
use crate::lookup::Lookup;
use crate::names::{Names, identifier};
use crate::rebuild::{Rebuild, like};
use crate::state::prune_initialiser;

/// A tensor is given by name, or as `op:index`. An op is given by the name of a result, or as `#position`.
#[derive(Clone, Debug, Default)]
pub struct Cut {
    /// These become the first inputs. The model's own inputs follow, as far as they are still needed.
    pub inputs: Vec<String>,
    /// The model's own, if this and `control_outputs` are empty.
    pub outputs: Vec<String>,
    /// Ops that must run although nothing needs their results.
    pub control_outputs: Vec<String>,
}

/// The ops that the cut's outputs need, as a model with one entry point. An op that writes state is needed by the
/// ops that read that state.
pub fn extract(module: &Module, dialect: &dyn Dialect, cut: &Cut) -> Result<Module> {
    let (graph, lookup) = (module.main(), Lookup::of(module));
    let mut inputs = ends(graph, &lookup, &cut.inputs)?;
    let is_whole = cut.outputs.is_empty() && cut.control_outputs.is_empty();
    let outputs = if is_whole { graph.outputs().to_vec() } else { ends(graph, &lookup, &cut.outputs)? };
    let controls = cut.control_outputs.iter().map(|name| lookup.op(name)).collect::<Result<Vec<_>>>()?;

    let fed: BTreeSet<ValueId> = inputs.iter().copied().collect();
    let (kept, cells) = needed(module, dialect, &fed, &outputs, controls);
    let is_read = |value| outputs.contains(&value) || graph.users(value).any(|user| kept.contains(&user));
    inputs.extend(graph.inputs().iter().filter(|&&input| !fed.contains(&input) && is_read(input)));

    let mut rebuild = Rebuild::new(graph);
    let new_inputs = inputs.iter().map(|&input| rebuild.as_input(input)).collect();
    for id in graph.order().into_iter().filter(|id| kept.contains(id)) {
        let mut node = rebuild.import(id);
        for (result, original) in node.outputs.iter_mut().zip(&graph[id].outputs).filter(|(_, v)| fed.contains(v)) {
            // The op stays for its other results, and this one is thrown away.
            *result = rebuild.graph.add_value(like(&graph[*original], Def::Unbound));
            rebuild.graph.value_mut(*result).name = "".into();
        }
        rebuild.graph.add_node(node);
    }
    let new_outputs = outputs.iter().map(|&output| rebuild.value(output)).collect();
    rebuild.graph.set_inputs(new_inputs);
    rebuild.graph.set_outputs(new_outputs);
    Ok(alone(module, dialect, rebuild, &cells))
}

fn ends(graph: &Graph, lookup: &Lookup, names: &[String]) -> Result<Vec<ValueId>> {
    let mut values = Vec::new();
    for name in names {
        let value = lookup.tensor(name)?;
        if values.contains(&value) {
            fail!("`{name}` is given twice");
        }
        if !can_cross(graph, value) || matches!(graph[value].def, Def::Unbound) {
            fail!("the model cannot be cut at `{name}`, of type {}, which holds no data", graph[value].ty);
        }
        values.push(value);
    }
    Ok(values)
}

/// Whether a tensor can be handed from one model to another.
pub(crate) fn can_cross(graph: &Graph, value: ValueId) -> bool {
    !matches!(graph[value].ty.dtype(), DType::Resource | DType::Variant)
}

/// The nodes to keep, and the state that they read.
fn needed(
    module: &Module,
    dialect: &dyn Dialect,
    fed: &BTreeSet<ValueId>,
    outputs: &[ValueId],
    mut pending: Vec<NodeId>,
) -> (BTreeSet<NodeId>, BTreeSet<Cell>) {
    let (graph, footprints) = (module.main(), Footprints::of(module, dialect));
    let mut writers: BTreeMap<Cell, Vec<NodeId>> = BTreeMap::new();
    for (id, _) in graph.nodes() {
        let is_cut_off = |cell: &Cell| matches!(cell, Cell::Tensor(GraphId::MAIN, value) if fed.contains(value));
        let cells = footprints.node(GraphId::MAIN, id).writes.into_iter().filter(|cell| !is_cut_off(cell));
        cells.for_each(|cell| writers.entry(cell).or_default().push(id));
    }
    let producer = |value: ValueId| graph.producer(value).filter(|_| !fed.contains(&value));
    pending.extend(outputs.iter().copied().filter_map(producer));
    pending.extend(outputs.iter().filter_map(|&v| writers.remove(&Cell::Tensor(GraphId::MAIN, v))).flatten());
    let (mut kept, mut cells) = (BTreeSet::new(), BTreeSet::new());
    while let Some(id) = pending.pop() {
        if kept.insert(id) {
            pending.extend(graph[id].reads().filter_map(producer));
            for cell in footprints.node(GraphId::MAIN, id).reads {
                pending.extend(writers.remove(&cell).into_iter().flatten());
                cells.insert(cell);
            }
        }
    }
    (kept, cells)
}

/// A module whose only entry point is a part of the main graph of `source`, which reads the state in `cells`.
pub(crate) fn alone(source: &Module, dialect: &dyn Dialect, part: Rebuild, cells: &BTreeSet<Cell>) -> Module {
    let mut module = Module::new(Graph::default());
    module.extra = source.extra.clone();
    let signature = source.signatures.iter().find(|signature| signature.graph == GraphId::MAIN);
    module.signatures.extend(signature.map(|signature| signature_of(&part, signature)));

    let regions = || part.graph.nodes().flat_map(|(_, node)| node.regions.iter().copied());
    let called = source.reachable_from(regions());
    for (id, graph) in source.graphs().take(called.last().map_or(0, |last| last.position() + 1)).skip(1) {
        module.add_graph(if called.contains(&id) { graph.clone() } else { Graph::default() });
    }
    for (id, _) in part.graph.nodes() {
        if let Access::Initialise(graph) = Access::of(dialect, &part.graph, id) {
            let is_needed =
                |name: &Name| cells.contains(&Cell::Resources) || cells.contains(&Cell::Variable(name.clone()));
            prune_initialiser(&mut module[graph], dialect, is_needed);
        }
    }
    module[GraphId::MAIN] = part.graph;
    module.retain_graphs([GraphId::MAIN]);
    dialect.forget_interface(&mut module);
    module
}

/// Inputs and outputs keep the names that the signature had for them. New ones are named after their tensors.
fn signature_of(part: &Rebuild, original: &Signature) -> Signature {
    let ports = |values: &[ValueId], old: &[Port], fallback| {
        let mut names = Names::besides(old.iter().map(|port| port.name.clone()));
        let survivors = old.iter().filter_map(|port| Some((*part.copies.get(&port.value)?, port.name.clone())));
        let mut known: BTreeMap<ValueId, Name> = survivors.collect();
        let mut name =
            |value| known.remove(&value).unwrap_or_else(|| names.fresh(&identifier(&part.graph[value].name, fallback)));
        values.iter().map(|&value| Port { name: name(value), value }).collect()
    };
    Signature {
        inputs: ports(part.graph.inputs(), &original.inputs, "input"),
        outputs: ports(part.graph.outputs(), &original.outputs, "output"),
        ..original.clone()
    }
}
