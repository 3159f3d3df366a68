//! Finds the tensors and ops that a user names.

use std::collections::{BTreeMap, BTreeSet};

use inseam_ir::{Graph, GraphId, Module, NodeId, ValueId, did_you_mean};

use crate::error::{Error, Result, fail};

/// The names of the main graph.
pub(crate) struct Lookup<'a> {
    graph: &'a Graph,
    tensors: BTreeMap<&'a str, BTreeSet<ValueId>>,
    /// By position in the file.
    nodes: Vec<NodeId>,
}

impl<'a> Lookup<'a> {
    pub fn of(module: &'a Module) -> Lookup<'a> {
        let graph = module.main();
        let mut tensors: BTreeMap<&str, BTreeSet<ValueId>> = BTreeMap::new();
        for (id, value) in graph.values().filter(|(_, value)| !value.name.is_empty()) {
            tensors.entry(&value.name).or_default().insert(id);
        }
        let signatures = module.signatures.iter().filter(|signature| signature.graph == GraphId::MAIN);
        for port in signatures.flat_map(|signature| signature.inputs.iter().chain(&signature.outputs)) {
            tensors.entry(&port.name).or_insert_with(|| [port.value].into());
        }
        Lookup { graph, tensors, nodes: graph.nodes().map(|(id, _)| id).collect() }
    }

    /// By its own name or its name in a signature, or else as `op` or `op:index`.
    pub fn tensor(&self, name: &str) -> Result<ValueId> {
        if let Some(value) = self.exact(name)? {
            return Ok(value);
        }
        let (op, index) = with_index(name).unwrap_or((name, 0));
        if let Some(value) = self.exact(op)?.filter(|&value| index == 0 && self.graph.producer(value).is_none()) {
            return Ok(value);
        }
        let node = &self.graph[self.node(op)?.ok_or_else(|| self.unknown("tensor", name))?];
        let count = node.outputs.len();
        node.outputs
            .get(index)
            .copied()
            .ok_or_else(|| Error(format!("`{name}` is out of range: that {} has {count} results", node.op)))
    }

    /// As `#position`, or by the name of one of its results.
    pub fn op(&self, name: &str) -> Result<NodeId> {
        match (self.node(name)?, with_index(name)) {
            (Some(node), _) => Ok(node),
            (None, Some((op, _))) if self.node(op)?.is_some() => {
                fail!("`{name}` must name an op, so it takes no index")
            }
            (None, _) if self.exact(name)?.is_some() => fail!("`{name}` must name an op, but no op computes it"),
            (None, _) => Err(self.unknown("op", name)),
        }
    }

    fn exact(&self, name: &str) -> Result<Option<ValueId>> {
        let Some(values) = self.tensors.get(name) else { return Ok(None) };
        if values.len() > 1 {
            fail!("{} tensors are named `{name}`; name the op by its position instead, as in `#12`", values.len());
        }
        Ok(values.first().copied())
    }

    fn node(&self, name: &str) -> Result<Option<NodeId>> {
        if let Some(value) = self.exact(name)? {
            return Ok(self.graph.producer(value));
        }
        let Some(position) = name.strip_prefix('#').and_then(|digits| digits.parse::<usize>().ok()) else {
            return Ok(None);
        };
        match self.nodes.get(position) {
            Some(&node) => Ok(Some(node)),
            None => fail!("there is no op `{name}`: the model has {} ops, counted from 0", self.nodes.len()),
        }
    }

    fn unknown(&self, kind: &str, name: &str) -> Error {
        Error(format!("there is no {kind} `{name}`{}", did_you_mean(name, self.tensors.keys().copied())))
    }
}

fn with_index(name: &str) -> Option<(&str, usize)> {
    let (op, index) = name.rsplit_once(':')?;
    Some((op, index.parse().ok()?))
}
