use std::collections::HashMap;

use crate::{Def, Graph, IdMap, IdSet, Location, Name, NodeId, Region, Value, ValueId};

/// How far a rewrite may move a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Exactness {
    /// Bit for bit.
    Exact,
    /// Equal over the reals: float rounding or one quantization step may differ.
    Rounding,
    /// The same, but roundings add up along many ops, so only a comparison of the whole model can vouch for it.
    Accumulating,
    /// A different function that is close.
    Approximate,
}

impl Exactness {
    pub fn name(self) -> &'static str {
        match self {
            Exactness::Exact => "exact",
            Exactness::Rounding => "rounding",
            Exactness::Accumulating => "accumulating",
            Exactness::Approximate => "approximate",
        }
    }
}

/// Another way to compute a region's outputs from its inputs.
#[derive(Clone, Debug)]
pub struct Patch {
    /// The rule or legalizer that offers it.
    pub name: Name,
    pub exactness: Exactness,
    pub region: Region,
    /// Its inputs and outputs stand, in order, for the region's.
    pub body: Graph,
}

/// Why a patch does not fit. The graph is as it was.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum PatchError {
    #[error("the graph has changed since the patch was made")]
    Stale,
    #[error("the replacement has another number of inputs or outputs")]
    Arity,
    #[error("the replacement has {found} where the graph has {expected}")]
    Type { expected: String, found: String },
    #[error("an output of the graph would be left without an op of its own")]
    OutputNeedsProducer,
    #[error("an op with effects would have to run twice")]
    EffectStillNeeded,
    #[error("the replacement is malformed: {0}")]
    Malformed(String),
}

/// What a patch changed.
#[derive(Clone, Debug, Default)]
pub struct Applied {
    pub added: Vec<NodeId>,
    /// Surviving nodes that read a replaced value, or whose results lost a reader.
    pub touched: Vec<NodeId>,
}

impl Patch {
    /// Checks everything that could make [`Graph::apply`] fail.
    pub fn check(&self, graph: &Graph) -> Result<(), PatchError> {
        let (region, body) = (&self.region, &self.body);
        if region.nodes.is_empty()
            || !region.nodes.iter().all(|&node| graph.has_node(node))
            || !region.inputs.starts_with(&Region::with_outputs(graph, region.nodes.clone(), Vec::new()).inputs)
            || !region.inputs.iter().all(|&input| graph.has_value(input))
        {
            return Err(PatchError::Stale);
        }
        let inside: IdSet<NodeId> = region.nodes.iter().copied().collect();
        if !region.outputs.iter().all(|&output| graph.producer(output).is_some_and(|node| inside.contains(&node))) {
            return Err(PatchError::Stale);
        }
        if body.inputs().len() != region.inputs.len() || body.outputs().len() != region.outputs.len() {
            return Err(PatchError::Arity);
        }
        body.validate().map_err(|invalid| PatchError::Malformed(invalid.to_string()))?;
        let ends = region.inputs.iter().zip(body.inputs()).chain(region.outputs.iter().zip(body.outputs()));
        for (expected, found) in ends.map(|(&old, &new)| (&graph[old].ty, &body[new].ty)) {
            if !expected.may_equal(found) {
                return Err(PatchError::Type { expected: expected.to_string(), found: found.to_string() });
            }
        }
        self.check_effects(graph)?;
        self.check_graph_outputs(graph)
    }

    /// Effects move to the body, so no node that has them may be kept for the sake of another result.
    fn check_effects(&self, graph: &Graph) -> Result<(), PatchError> {
        let region = &self.region;
        if !region.nodes.iter().any(|&node| graph[node].has_effects) {
            return Ok(());
        }
        let needed = Region::of(graph, region.nodes.clone()).outputs;
        let all_replaced = needed.iter().all(|value| region.outputs.contains(value));
        if all_replaced { Ok(()) } else { Err(PatchError::EffectStillNeeded) }
    }

    /// An output keeps its identity, so it needs a node's result that no other output claims.
    fn check_graph_outputs(&self, graph: &Graph) -> Result<(), PatchError> {
        let mut claimed = IdSet::default();
        for (&old, &new) in self.region.outputs.iter().zip(self.body.outputs()) {
            let has_producer = match self.body.inputs().iter().position(|&input| input == new) {
                Some(position) => {
                    let source = self.region.inputs[position];
                    graph.producer(source).is_some() && !graph.is_output(source)
                }
                None => self.body.producer(new).is_some(),
            };
            if graph.is_output(old) && !(has_producer && claimed.insert(new)) {
                return Err(PatchError::OutputNeedsProducer);
            }
        }
        Ok(())
    }
}

impl Graph {
    /// Replaces the region's outputs and removes what is no longer needed.
    ///
    /// A replaced value keeps its id and its name wherever the body computes it anew.
    pub fn apply(&mut self, patch: &Patch) -> Result<Applied, PatchError> {
        patch.check(self)?;
        let (region, body) = (&patch.region, &patch.body);
        let mut touched: Vec<NodeId> = region.outputs.iter().flat_map(|&output| self.users(output)).collect();

        let mut copies = HashMap::from_iter(body.inputs().iter().copied().zip(region.inputs.iter().copied()));
        copies.extend(self.shared_constants(patch));
        let added = self.insert_body(patch, &mut copies);
        let results: Vec<ValueId> =
            body.outputs().iter().map(|&new| self.import_value(body, new, &mut copies)).collect();

        // Graph outputs go first, since they must keep their identity.
        let mut pairs: Vec<(ValueId, ValueId)> = region.outputs.iter().copied().zip(results).collect();
        pairs.sort_by_key(|&(old, _)| !self.is_output(old));
        let inputs: IdSet<ValueId> = region.inputs.iter().copied().collect();
        let mut renamed = HashMap::new();
        for (old, new) in pairs {
            match (renamed.get(&new), self[new].def.clone()) {
                (None, Def::Result(node, position)) if self.is_output(old) || !inputs.contains(&new) => {
                    self.hand_over(old, node, position);
                    renamed.insert(new, old);
                }
                (earlier, _) => self.redirect_uses(old, earlier.copied().unwrap_or(new)),
            }
        }

        let candidates = region.nodes.iter().chain(&added).copied().collect();
        let replaced: IdSet<NodeId> = region.nodes.iter().copied().collect();
        touched.extend(self.remove_unused(candidates, |node| replaced.contains(&node)));
        let mut imported: Vec<ValueId> = body.outputs().iter().map(|new| copies[new]).collect();
        imported.retain(|&value| self.has_value(value));
        imported.into_iter().for_each(|value| self.remove_if_orphaned(value));
        let alive = |nodes: Vec<NodeId>| nodes.into_iter().filter(|&node| self.has_node(node)).collect();
        Ok(Applied { added: alive(added), touched: alive(touched) })
    }

    /// Removes every node whose results nothing needs and that has no effects. Returns how many.
    pub fn remove_dead_nodes(&mut self) -> usize {
        let before = self.node_count();
        self.remove_unused(self.nodes().map(|(id, _)| id).collect(), |_| false);
        before - self.node_count()
    }

    /// The body's constants that it takes over from the region, and that have several uses, each with its original.
    /// A copy would pass for the only holder of its data, so that folding it would seem to cost no space.
    fn shared_constants(&self, Patch { region, body, .. }: &Patch) -> Vec<(ValueId, ValueId)> {
        let address = |value: &Value| value.constant().map(|it| (it.bytes.as_ptr().addr(), it.bytes.len()));
        let read = region.nodes.iter().flat_map(|&node| self[node].reads()).filter(|&id| self.use_count(id) > 1);
        let originals = IdMap::from_iter(read.filter_map(|id| Some((address(&self[id])?, id))));
        let original_of = |value: &Value| {
            let id = *originals.get(&address(value)?)?;
            (self[id].ty == value.ty && self[id].constant()?.is_same_as(value.constant()?)).then_some(id)
        };
        body.values().filter_map(|(copy, value)| Some((copy, original_of(value)?))).collect()
    }

    /// Lists the body's nodes after the region's last effect, or else after its last node.
    fn insert_body(&mut self, patch: &Patch, copies: &mut HashMap<ValueId, ValueId>) -> Vec<NodeId> {
        let nodes = &patch.region.nodes;
        let whole = Location::derived(patch.name.clone(), nodes.iter().map(|&node| &self[node].location));
        let mut previous = nodes.iter().rfind(|&&node| self[node].has_effects).or(nodes.last()).copied();
        let mut added = Vec::new();
        for id in patch.body.order() {
            let mut node = self.import_node(&patch.body, id, copies);
            if node.location.origins().is_empty() {
                node.location = whole.clone();
            }
            previous = Some(self.insert_node(previous, node));
            added.extend(previous);
        }
        added
    }

    /// Makes `value` a result of `node`, in place of the one that it has at `position`.
    fn hand_over(&mut self, value: ValueId, node: NodeId, position: usize) {
        if let Def::Result(former, former_position) = self[value].def {
            let stand_in = self.add_value(Value::new("", self[value].ty.clone(), Def::Unbound));
            self.set_result(former, former_position, stand_in);
        }
        let displaced = self[node].outputs[position];
        self.redirect_uses(displaced, value);
        self.set_result(node, position, value);
        self.remove_if_orphaned(displaced);
    }

    /// Removes those of `pending` that are unused, then their producers in turn. Returns the ones that it had to keep.
    fn remove_unused(&mut self, mut pending: Vec<NodeId>, effects_replaced: impl Fn(NodeId) -> bool) -> Vec<NodeId> {
        let mut kept = Vec::new();
        while let Some(id) = pending.pop() {
            if !self.has_node(id) {
                continue;
            }
            let node = &self[id];
            if (node.has_effects && !effects_replaced(id)) || node.outputs.iter().any(|&v| self.use_count(v) > 0) {
                kept.push(id);
                continue;
            }
            pending.extend(node.reads().filter_map(|value| self.producer(value)));
            self.remove_node(id);
        }
        kept
    }
}
