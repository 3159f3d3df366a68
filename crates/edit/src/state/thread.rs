//! Copies an entry graph, passing each piece of state from op to op as an ordinary value.

use std::collections::{BTreeSet, HashMap};

use inseam_ir::{Def, Graph, GraphId, Location, Module, Name, NodeId, Port, Region, Value, ValueId};
use inseam_ops::Dialect;

use super::initial::{Slot, Variables};
use super::{Expand, StatePort};
use crate::effects::{Access, may_store, state_tensors};
use crate::error::{Result, fail};
use crate::names::Names;
use crate::rebuild::{Rebuild, add_copy, like};

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Variable(Name),
    Tensor(ValueId),
}

/// One piece of state in the new graph.
struct Thread {
    slot: Slot,
    input: ValueId,
    current: ValueId,
}

pub(super) struct Threader<'a> {
    rebuild: Rebuild<'a>,
    dialect: &'a dyn Dialect,
    variables: &'a Variables,
    names: &'a mut Names,
    expand: Option<Expand<'a>>,
    /// In order of first use.
    threads: Vec<Thread>,
    positions: HashMap<Key, usize>,
}

impl<'a> Threader<'a> {
    pub fn new(
        source: &'a Graph,
        dialect: &'a dyn Dialect,
        variables: &'a Variables,
        names: &'a mut Names,
        expand: Option<Expand<'a>>,
    ) -> Threader<'a> {
        let rebuild = Rebuild::with_inputs(source);
        Threader { rebuild, dialect, variables, names, expand, threads: Vec::new(), positions: HashMap::new() }
    }

    /// Returns the node's copy, if it stays as it is. Calls of the `emptied` initialisers go.
    pub fn visit(&mut self, id: NodeId, emptied: &BTreeSet<GraphId>) -> Result<Option<NodeId>> {
        let (source, node) = (self.rebuild.source, &self.rebuild.source[id]);
        match (Access::of(self.dialect, source, id), self.expand) {
            (Access::Handle(_), _) => {}
            (Access::Initialise(initialiser), _) if emptied.contains(&initialiser) => {}
            (Access::Read(name), _) => {
                let current = self.thread(Key::Variable(name))?.current;
                self.stand_in(node.outputs[0], current)?;
            }
            (Access::Assign(name, value), _) => {
                self.thread(Key::Variable(name))?.current = self.rebuild.value(value);
            }
            (_, Some(expand)) if state_tensors(source, node).next().is_some() => self.visit_stateful(id, expand)?,
            _ => return Ok(Some(self.rebuild.node(id))),
        }
        Ok(None)
    }

    /// Puts the graph in the module, with its new ports.
    pub fn finish(mut self, module: &mut Module, id: GraphId) -> Result<Vec<StatePort>> {
        let source = self.rebuild.source;
        let mut ends = source.inputs().iter().chain(source.outputs()).map(|&value| &source[value]);
        if let Some(state) = ends.find(|value| self.expand.is_some() && matches!(value.def, Def::State)) {
            fail!("state tensor `{}` is already an input or an output", state.name);
        }
        let mut claimed: BTreeSet<ValueId> = source.outputs().iter().map(|&value| self.rebuild.value(value)).collect();
        let mut ports: Vec<StatePort> = Vec::new();
        for Thread { slot, input, current } in std::mem::take(&mut self.threads) {
            let output = self.state_output(&slot, current, !claimed.insert(current))?;
            ports.push(StatePort { name: slot.name, graph: id, input, output, initial: slot.initial });
        }
        self.rebuild.finish(module, id);

        let graph = &mut module[id];
        graph.set_inputs(graph.inputs().iter().copied().chain(ports.iter().map(|port| port.input)).collect());
        graph.set_outputs(graph.outputs().iter().copied().chain(ports.iter().map(|port| port.output)).collect());
        let named = |value: ValueId| Port { name: graph[value].name.clone(), value };
        let (inputs, outputs): (Vec<_>, Vec<_>) = ports.iter().map(|p| (named(p.input), named(p.output))).unzip();
        for signature in module.signatures.iter_mut().filter(|signature| signature.graph == id) {
            signature.inputs.extend_from_slice(&inputs);
            signature.outputs.extend_from_slice(&outputs);
        }
        Ok(ports)
    }

    fn thread(&mut self, key: Key) -> Result<&mut Thread> {
        if !self.positions.contains_key(&key) {
            let slot = match key {
                Key::Variable(ref name) => self.variables.0[name].clone(),
                Key::Tensor(id) => {
                    Slot::new(&self.rebuild.source[id].name, &self.rebuild.source[id], None, self.names)?
                }
            };
            let input = self.rebuild.graph.add_value(slot.input.clone());
            self.positions.insert(key.clone(), self.threads.len());
            self.threads.push(Thread { slot, input, current: input });
        }
        Ok(&mut self.threads[self.positions[&key]])
    }

    /// Makes `new` stand for `old`, whose op is gone. An output of the graph keeps a tensor of its own.
    fn stand_in(&mut self, old: ValueId, mut new: ValueId) -> Result<()> {
        let Rebuild { source, graph, copies } = &mut self.rebuild;
        if !source[old].ty.may_equal(&graph[new].ty) {
            fail!("`{}` reads as {} the state that was stored as {}", source[old].name, source[old].ty, graph[new].ty);
        }
        if source.is_output(old) {
            new = add_copy(self.dialect, graph, new, like(&source[old], Def::Unbound))?;
        }
        copies.insert(old, new);
        Ok(())
    }

    fn visit_stateful(&mut self, id: NodeId, expand: Expand) -> Result<()> {
        let (source, node) = (self.rebuild.source, &self.rebuild.source[id]);
        let inputs = Region::of(source, vec![id]).inputs;
        let states: Vec<ValueId> = inputs.iter().copied().filter(|&v| matches!(source[v].def, Def::State)).collect();
        for &state in &states {
            let current = self.thread(Key::Tensor(state))?.current;
            self.rebuild.copies.insert(state, current);
        }
        if !may_store(self.dialect, source, node) {
            let mut reader = self.rebuild.import(id);
            reader.has_effects = self.dialect.schema(&node.op).is_none_or(|schema| schema.has_effects);
            self.rebuild.graph.add_node(reader);
            return Ok(());
        }
        let fits = |body: &Graph| {
            body.inputs().len() == inputs.len() && body.outputs().len() == node.outputs.len() + states.len()
        };
        let Some(body) = expand(source, id).filter(fits) else {
            fail!("{} keeps state in its operands, and cannot be written as ops that do not", node.location);
        };
        let results = self.inline(id, &inputs, &body)?;
        for (&state, &result) in states.iter().zip(&results[node.outputs.len()..]) {
            self.thread(Key::Tensor(state))?.current = result;
        }
        Ok(())
    }

    /// Adds `body` in place of a node, and returns its outputs. The node's results keep their names where they can.
    fn inline(&mut self, id: NodeId, inputs: &[ValueId], body: &Graph) -> Result<Vec<ValueId>> {
        let node = &self.rebuild.source[id];
        let arguments = inputs.iter().map(|&input| self.rebuild.value(input));
        let mut copies: HashMap<ValueId, ValueId> = body.inputs().iter().copied().zip(arguments).collect();
        let mut aliases = Vec::new();
        for (&old, &new) in node.outputs.iter().zip(body.outputs()) {
            if body.producer(new).is_some() && !copies.contains_key(&new) {
                copies.insert(new, self.rebuild.value(old));
            } else {
                aliases.push((old, new));
            }
        }
        let location = Location::derived("explicit-state".into(), [&node.location]);
        for inner in body.order() {
            let mut copy = self.rebuild.graph.import_node(body, inner, &mut copies);
            copy.location = location.clone();
            self.rebuild.graph.add_node(copy);
        }
        for (old, new) in aliases {
            let new = self.rebuild.graph.import_value(body, new, &mut copies);
            self.stand_in(old, new)?;
        }
        Ok(body.outputs().iter().map(|&new| self.rebuild.graph.import_value(body, new, &mut copies)).collect())
    }

    /// Names the last value of a state as an output, or a copy of it if it is no op's result or is `taken`.
    fn state_output(&mut self, slot: &Slot, last: ValueId, taken: bool) -> Result<ValueId> {
        let (graph, name) = (&mut self.rebuild.graph, Name::from(format!("{}_out", slot.name)));
        let (stored, ty) = (&graph[last].ty, &slot.input.ty);
        if stored.dtype() != ty.dtype() || !stored.shape_may_equal(ty) {
            fail!("`{}` is read as {ty} but stored as {stored}", slot.name);
        }
        if taken || graph.producer(last).is_none() {
            let copy = Value { name, ..like(&graph[last], Def::Unbound) };
            return add_copy(self.dialect, graph, last, copy);
        }
        graph.value_mut(last).name = name;
        Ok(last)
    }
}
