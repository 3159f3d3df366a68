//! Some native nodes as a graph of their core ops, and the way back from a match on it to a native patch.

use std::collections::HashMap;

use inseam_expr::Value;
use inseam_ir::{Def, Graph, IdMap, Node, NodeId, Region, Tensor, ValueId};
use inseam_ops::{Instr, Lowered, Val};

use super::anchor::{Anchor, can_view, operand_for, roots};
use super::dialect::{name_of, node_for};
use super::select::select_ops;
use crate::bindings::Bindings;
use crate::{NoMatch, safety};

pub(crate) struct View<'v, 'a> {
    anchor: &'v Anchor<'a>,
    pub graph: Graph,
    /// The anchor's last op, and then the op before it if the last is a fused activation.
    pub roots: Vec<NodeId>,
    /// The native node to whose lowering each node belongs.
    owners: IdMap<NodeId, NodeId>,
    /// The view's value for each native one, and the reverse. Values within a lowering are in neither.
    copies: IdMap<ValueId, ValueId>,
    natives: IdMap<ValueId, ValueId>,
}

impl<'v, 'a> View<'v, 'a> {
    pub fn of(anchor: &'v Anchor<'a>, nodes: &[NodeId]) -> Result<View<'v, 'a>, NoMatch> {
        let (graph, roots, owners, copies, natives) = Default::default();
        let mut view = View { anchor, graph, roots, owners, copies, natives };
        for &result in nodes.iter().flat_map(|&node| &anchor.graph[node].outputs) {
            let copy = view.graph.add_value(inseam_ir::Value::new("", anchor.graph[result].ty.clone(), Def::Unbound));
            view.link(result, copy);
        }
        for &node in nodes {
            let added = anchor.lowered(node, false, |lowered| view.add(node, lowered));
            added.ok_or_else(|| NoMatch::NotCore(anchor.graph[node].op.clone()))?;
        }
        Ok(view)
    }

    fn link(&mut self, native: ValueId, copy: ValueId) -> ValueId {
        self.copies.insert(native, copy);
        self.natives.insert(copy, native);
        copy
    }

    fn add(&mut self, id: NodeId, lowered: &Lowered) -> Option<()> {
        let (host, program) = (self.anchor.graph, &lowered.program);
        can_view(host, id, lowered).then_some(())?;
        let mut values = IdMap::<Val, ValueId>::default();
        values.insert(*program.outputs.first()?, self.copies[host[id].outputs.first()?]);
        for instr in program.instrs() {
            let mut value_for = |val: Val| {
                *values.entry(val).or_insert_with(|| match (operand_for(host, id, lowered, val), program.tensor(val)) {
                    (Some(operand), _) => self.import(operand),
                    (_, Some(tensor)) => self.constant(&host[id], tensor),
                    _ => self.graph.add_value(inseam_ir::Value::new("", program.ty(val).clone(), Def::Unbound)),
                })
            };
            let node = node_for(&instr.op, instr.operands.iter().map(|&val| value_for(val)).collect())?;
            let outputs = vec![value_for(instr.results[0])];
            self.owners.insert(self.graph.add_node(Node { outputs, ..node }), id);
        }
        if id == self.anchor.node {
            self.roots = roots(program).filter_map(|root| self.graph.producer(values[&root.results[0]])).collect();
        }
        Some(())
    }

    fn import(&mut self, native: ValueId) -> ValueId {
        let host = self.anchor.graph;
        let copy = match self.copies.get(&native) {
            Some(&copy) => return copy,
            None if host.is_constant(native) => self.graph.import_value(host, native, &mut HashMap::new()),
            None => self.graph.add_input("", host[native].ty.clone()),
        };
        self.link(native, copy)
    }

    /// A constant that is one of the node's operands keeps its name and its place in the file.
    fn constant(&mut self, node: &Node, tensor: &Tensor) -> ValueId {
        let host = self.anchor.graph;
        let is_same = |&operand: &ValueId| {
            host[operand].constant().is_some_and(|data| std::ptr::eq(&data.bytes[..], &tensor.bytes()[..]))
                && host[operand].ty == tensor.ty()
        };
        match node.reads().find(is_same) {
            Some(operand) => self.import(operand),
            None => self.graph.add_constant(tensor),
        }
    }

    /// Answers the functions that look beyond a match from the native graph, of which the view is only a part.
    pub fn call(&self, function: &str, arguments: &[Value]) -> Option<Value> {
        let [Value::Tensor(copy), ..] = arguments else { return None };
        let (host, native) = (self.anchor.graph, self.natives.get(copy).copied());
        // A fused activation does not hide the readers of its result.
        let activated = || self.graph.users(*copy).next().filter(|user| self.roots.first() == Some(user));
        let last_op = |lowered: &Lowered| name_of(&roots(&lowered.program).next()?.op);
        Some(match function {
            "uses" => host.use_count(native?).into(),
            "is_input" => host.is_input(native?).into(),
            "is_output" => host.is_output(native.or_else(|| activated().map(|_| self.result()))?).into(),
            "producer" => {
                let name = host.producer(native?).and_then(|node| self.anchor.lowered(node, false, last_op));
                name.unwrap_or_default().into()
            }
            "producer_inputs" | "producer_outputs" if self.graph.producer(*copy).is_none() => Value::Unknown,
            "producer_attr" | "producer_position" => Value::Unknown,
            "consumers" => self.consumers(native.or_else(|| activated().map(|_| self.result()))?),
            _ => return None,
        })
    }

    fn result(&self) -> ValueId {
        self.anchor.graph[self.anchor.node].outputs[0]
    }

    /// The core ops that read a native value, with `""` for each that rules do not know.
    fn consumers(&self, value: ValueId) -> Value {
        let host = self.anchor.graph;
        let names = |user: NodeId| {
            let names = self.anchor.lowered(user, false, |lowered| {
                let is_value = |&val: &Val| operand_for(host, user, lowered, val) == Some(value);
                let readers = lowered.program.instrs().iter().filter(|instr| instr.operands.iter().any(is_value));
                Some(readers.map(|instr: &Instr| name_of(&instr.op).unwrap_or_default()).collect())
            });
            names.unwrap_or_else(|| vec![""])
        };
        host.users(value).flat_map(names).collect()
    }

    /// The native nodes of a match on the view. It must cover each of them whole, but for the root's fused activation.
    pub fn native_region(&self, bindings: &Bindings<'_>, matched: &Region) -> Result<Region, NoMatch> {
        let (host, mut nodes) = (self.anchor.graph, Vec::new());
        for owner in matched.nodes.iter().map(|node| self.owners[node]) {
            nodes.retain(|&other| other != owner);
            nodes.push(owner);
        }
        for (id, _) in self.graph.nodes().filter(|(id, _)| *id != self.roots[0] && !matched.nodes.contains(id)) {
            if nodes.contains(&self.owners[&id]) {
                return Err(NoMatch::Partial(host[self.owners[&id]].op.clone()));
            }
        }
        for &(id, _) in bindings.nodes.iter().filter(|(id, op)| !op.shared && self.owners[id] != self.anchor.node) {
            let result = self.natives.get(&self.graph[id].outputs[0]);
            if result.is_some_and(|&result| safety::escapes(host, result, &nodes)) {
                return Err(NoMatch::Shared(host[self.owners[&id]].op.clone()));
            }
        }
        Ok(Region::with_outputs(host, nodes, vec![self.result()]))
    }

    /// Whether a native node of the region lowers to several core ops.
    pub fn has_composite(&self, region: &Region) -> bool {
        self.owners.values().filter(|owner| region.nodes.contains(owner)).count() > region.nodes.len()
    }

    /// The native body for `region`, given the core body that replaces `matched`.
    pub fn native_body(&self, mut core: Graph, matched: &Region, region: &Region) -> Result<Graph, NoMatch> {
        let (Anchor { dialect, graph: host, .. }, last) = (self.anchor, &self.graph[self.roots[0]]);
        if !matched.nodes.contains(&self.roots[0]) {
            let results = Vec::from_iter(core.outputs().iter().map(|&result| core[result].ty.clone()));
            let activation = Node::new(last.op.clone(), core.outputs().to_vec()).with_attrs(last.attrs.clone());
            let results = core.add_op(activation, results);
            core.set_outputs(results);
        }
        let mut body = region.empty_body(host);
        let native_input = |input: &ValueId| {
            let position = region.inputs.iter().position(|native| Some(native) == self.natives.get(input));
            position.map(|at| body.inputs()[at]).ok_or_else(|| NoMatch::Build("an operand has no value".into()))
        };
        let inputs = matched.inputs.iter().map(native_input).collect::<Result<Vec<_>, _>>()?;
        select_ops(*dialect, &core, &mut body, &inputs, (host, &region.nodes))?;
        Ok(body)
    }
}
