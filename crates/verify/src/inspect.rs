//! Looks at the tensors inside a model while it takes a baseline's calls.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use inseam_eval::Step;
use inseam_ir::{DType, GraphId, Location, Module, Name, NodeId, Tensor, ValueId};
use inseam_ops::{Dialect, is_quantized};

use crate::baseline::Call;
use crate::compare::Replay;
use crate::{Baseline, Difference};

/// How much of the original's tensors is held for one call. A difference past that is not located.
const MAX_HELD_BYTES: usize = 1 << 31;

/// The first tensor that two models compute differently.
#[derive(Clone, Debug, PartialEq)]
pub struct Divergence {
    pub tensor: Name,
    /// The candidate's op that computes it.
    pub location: Location,
    /// Counts from 1.
    pub call: usize,
    pub difference: Difference,
}

impl Baseline {
    /// Among the tensors that have one name and type in both models, the first that differs beyond the tolerance.
    pub fn first_difference(
        &self,
        (original, original_dialect): (&Module, &dyn Dialect),
        (candidate, candidate_dialect): (&Module, &dyn Dialect),
    ) -> Option<Divergence> {
        let (ours, theirs) = (unique_names(original), unique_names(candidate));
        let mut before = Replay::new(self, original, original_dialect, None).ok()?;
        let mut after = Replay::new(self, candidate, candidate_dialect, None).ok()?;
        (1..).zip(&self.calls).find_map(|(number, call)| {
            if self.stateless {
                before = Replay::new(self, original, original_dialect, None).ok()?;
            }
            // A tensor in a loop has a value for each pass.
            let (mut held, mut bytes) = (HashMap::<&str, VecDeque<Tensor>>::new(), 0);
            watch(&mut before, original, call, |graph, value, tensor| {
                let name = &*original[graph][value].name;
                if ours.contains(name) && theirs.contains(name) && bytes < MAX_HELD_BYTES {
                    bytes += tensor.bytes().len();
                    held.entry(name).or_default().push_back(tensor.clone());
                }
            });
            let mut first = None;
            watch(&mut after, candidate, call, |graph, value, found| {
                let (graph, name) = (&candidate[graph], &candidate[graph][value].name);
                let expected = held.get_mut(&**name).and_then(VecDeque::pop_front);
                let Some(expected) = expected.filter(|tensor| first.is_none() && tensor.ty() == found.ty()) else {
                    return;
                };
                let difference = Difference::between(&expected, found, 0.0, &[]);
                if !self.tolerance.allows(&difference, expected.dtype(), is_quantized(candidate_dialect, graph, value))
                {
                    let location = graph.producer(value).map(|node| graph[node].location.clone()).unwrap_or_default();
                    first = Some(Divergence { tensor: name.clone(), location, call: number, difference });
                }
            });
            first
        })
    }

    /// The nodes of the main graph that give NaN in one of these calls although no operand has any.
    pub fn nan_sources(&self, module: &Module, dialect: &dyn Dialect) -> Vec<NodeId> {
        let (graph, mut sources) = (module.main(), BTreeSet::new());
        let Ok(mut replay) = Replay::new(self, module, dialect, None) else { return Vec::new() };
        for call in &self.calls {
            let mut spoilt = HashSet::new();
            watch(&mut replay, module, call, |id, value, tensor| {
                spoilt.extend((id == GraphId::MAIN && has_nan(tensor)).then_some(value));
            });
            let producers = spoilt.iter().filter_map(|&value| graph.producer(value));
            sources.extend(producers.filter(|&node| !graph[node].reads().any(|value| spoilt.contains(&value))));
        }
        sources.into_iter().collect()
    }
}

/// Shows each result of each node of `module`. What was observed before a failure still counts.
fn watch(replay: &mut Replay<'_>, module: &Module, call: &Call, mut observe: impl FnMut(GraphId, ValueId, &Tensor)) {
    let mut each_result = |step: Step<'_>| {
        let results = module[step.graph][step.node].outputs.iter().zip(&*step.results);
        results.for_each(|(&value, tensor)| observe(step.graph, value, tensor));
    };
    replay.run(call, |interpreter, graph, inputs| interpreter.trace(graph, inputs, &mut each_result)).ok();
}

pub(crate) fn has_nan(tensor: &Tensor) -> bool {
    match tensor.dtype() {
        DType::F32 => tensor.values::<f32>().iter().any(|value| value.is_nan()),
        dtype => dtype.is_float() && tensor.to_floats().unwrap_or_default().iter().any(|value| value.is_nan()),
    }
}

fn unique_names(module: &Module) -> HashSet<&str> {
    let mut counts = HashMap::<&str, usize>::new();
    for (_, value) in module.graphs().flat_map(|(_, graph)| graph.values()) {
        *counts.entry(&value.name).or_default() += 1;
    }
    counts.into_iter().filter(|&(name, count)| count == 1 && !name.is_empty()).map(|(name, _)| name).collect()
}
