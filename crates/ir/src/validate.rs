use crate::{Def, Graph, Module, NodeId, stable_topological_order};

/// A graph or module that is not well formed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

fn ensure(holds: bool, complaint: impl FnOnce() -> String) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid(complaint())) }
}

impl Graph {
    /// Checks the structure: every value has one definition, everything read is defined, and there is no cycle.
    pub fn validate(&self) -> Result<(), Invalid> {
        for (id, _) in self.nodes() {
            self.validate_node(id)?;
        }
        for (id, value) in self.values() {
            let name = &value.name;
            match &value.def {
                Def::Input => ensure(self.is_input(id), || format!("tensor `{name}` is not listed as an input"))?,
                Def::Result(node, position) => {
                    let defined = self.has_node(*node) && self[*node].outputs.get(*position) == Some(&id);
                    ensure(defined, || format!("tensor `{name}` has lost the op that computes it"))?;
                    ensure(!self.is_input(id), || format!("input `{name}` is also computed by an op"))?;
                }
                Def::Unbound => ensure(!self.is_output(id), || format!("nothing computes output `{name}`"))?,
                Def::Constant(_) | Def::State => {}
            }
        }
        let mut ports = self.inputs().iter().chain(self.outputs());
        ensure(ports.all(|&port| self.has_value(port)), || "an input or output has been removed".into())?;
        ensure(self.order().len() == self.node_count(), || "the ops form a cycle".into())
    }

    fn validate_node(&self, id: NodeId) -> Result<(), Invalid> {
        let (node, place) = (&self[id], &self[id].location);
        ensure(node.implicit_inputs <= node.inputs.len(), || format!("{place} has too few inputs"))?;
        for value in node.reads().chain(node.outputs.iter().copied()) {
            ensure(self.has_value(value), || format!("{place} refers to a tensor that has been removed"))?;
        }
        for &value in node.operands().iter().flatten() {
            // An empty tensor has no data to lack.
            let has_data = !matches!(self[value].def, Def::Unbound) || self[value].ty.element_count() == Some(0);
            ensure(has_data, || format!("{place} reads `{}`, which nothing computes", self[value].name))?;
        }
        for (position, &value) in node.outputs.iter().enumerate() {
            let only = matches!(self[value].def, Def::Result(by, at) if (by, at) == (id, position));
            ensure(only, || format!("tensor `{}` is written twice, first by {place}", self[value].name))?;
        }
        Ok(())
    }
}

impl Module {
    /// Checks each graph, that regions and signatures refer to what exists, and that no graph runs itself.
    pub fn validate(&self) -> Result<(), Invalid> {
        let count = self.graph_count();
        ensure(count > 0, || "the model has no graph".into())?;
        let mut callees = Vec::new();
        for (id, graph) in self.graphs() {
            graph.validate().map_err(|invalid| Invalid(format!("subgraph {}: {invalid}", id.position())))?;
            let regions: Vec<usize> = graph.nodes().flat_map(|(_, n)| &n.regions).map(|r| r.position()).collect();
            ensure(regions.iter().all(|&region| region < count), || "an op runs a subgraph that is missing".into())?;
            callees.push(regions);
        }
        ensure(stable_topological_order(&callees).len() == count, || "a subgraph runs itself".into())?;
        for signature in &self.signatures {
            let mut ports = signature.inputs.iter().chain(&signature.outputs);
            let whole = signature.graph.position() < count && ports.all(|p| self[signature.graph].has_value(p.value));
            ensure(whole, || format!("signature `{}` refers to something that is missing", signature.key))?;
        }
        Ok(())
    }
}
