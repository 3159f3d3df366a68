//! Finds the op at which a model goes wrong in a real runtime, by bisecting over parts of it.

use std::collections::{BTreeSet, HashMap, HashSet};

use inseam_ir::{Graph, GraphId, NodeId, ValueId};
use inseam_model::Runner;
use inseam_probe::Side;
use inseam_runtimes::{Driver, Session};
use inseam_verify::{Baseline, Mismatch, Settings, input_labels};

use super::{Bench, Call};
use crate::{Chain, ExtractOptions, FirstDifference, Model, Result};

/// `baseline` is the original's, and `call` the one that the candidate got wrong.
pub(super) fn first_difference(
    bench: &mut Bench<'_>,
    [original, candidate]: [&Model; 2],
    settings: &Settings,
    baseline: &Baseline,
    call: &Call,
) -> Result<Option<FirstDifference>> {
    if candidate.module.entries().len() > 1 {
        // Parts are cut from the main graph, so the signature at fault becomes that.
        let key = candidate.module.signatures.iter().find(|signature| signature.graph == call.graph).map(|it| &*it.key);
        let [Ok(original), Ok(candidate)] = [original, candidate].map(|model| model.with_only_signature(key)) else {
            return Ok(None);
        };
        if candidate.module.entries().len() > 1 {
            return Ok(None);
        }
        let (baseline, call) =
            (bench.record(&original, settings)?, Call { graph: GraphId::MAIN, inputs: call.inputs.clone(), ..*call });
        return first_difference(bench, [&original, &candidate], settings, &baseline, &call);
    }
    match bench.driver.runtime.has_device() && bench.compare(baseline, candidate, Side::Host)?.0.is_same() {
        true => first_wrong_on_device(bench, candidate, baseline, call),
        false => first_unlike_original(bench, [original, candidate], settings, call),
    }
}

/// For a model that is right on the CPU: runs its first ops on the device and the rest on the CPU, and finds the op
/// that must move to the device for the outputs to go wrong. A tensor that differs without harm is thus not blamed.
fn first_wrong_on_device(
    bench: &mut Bench<'_>,
    model: &Model,
    baseline: &Baseline,
    call: &Call,
) -> Result<Option<FirstDifference>> {
    let (graph, mut host) = (model.module.main(), Driver::start(bench.driver.runtime)?);
    let order = graph.order();
    let found = bisect(order.len(), |count| {
        let devices =
            order.iter().enumerate().map(|(position, &node)| (node, usize::from(position >= count))).collect();
        let Ok(split) = inseam_edit::split(&model.module, model.dialect(), &devices) else {
            return Ok(Probe::Impossible);
        };
        let sides = Vec::from_iter(split.parts.iter().map(|part| part.device));
        let Ok(chain) = Chain::new(model, split, &["device", "cpu"]) else { return Ok(Probe::Impossible) };
        let (mut drivers, mut sessions) =
            ([Some((&mut bench.driver, Side::Device)), Some((&mut host, Side::Host))], Vec::new());
        for ((part, _), side) in chain.parts().zip(sides) {
            let Some((driver, side)) = drivers[side].take() else { return Ok(Probe::Impossible) };
            sessions.push(Session::new(driver, part, side)?);
        }
        let mut runner = Runner::new(&chain);
        let comparison = baseline.compare_with(&model.module, model.dialect(), bench.explicit_state, |_, inputs| {
            runner.call_with(inputs, |part, inputs| sessions[part].call(GraphId::MAIN, inputs))
        });
        sessions.into_iter().try_for_each(Session::close)?;
        Ok(Probe::of(comparison.mismatch, call))
    })?;
    Ok(found.map(|found| {
        let (node, caveat) = (&graph[order[found.position]], found.caveat());
        let (call, effect) = match found.failure {
            Failure::Differs { call, output, difference } => (call, format!("output `{output}` differs: {difference}")),
            Failure::Fails { call, reason } => (call, format!("the call fails: {reason}")),
        };
        FirstDifference {
            tensor: node.outputs.first().map(|&value| graph[value].name.to_string()).unwrap_or_default(),
            op: node.location.to_string(),
            call,
            difference: format!(
                "with this op and those before it on the device, and the rest on the CPU, {effect}{caveat}"
            ),
        }
    }))
}

/// For models that differ on the CPU too: cuts both off at tensors of the same name, and compares those.
fn first_unlike_original(
    bench: &mut Bench<'_>,
    [original, candidate]: [&Model; 2],
    settings: &Settings,
    call: &Call,
) -> Result<Option<FirstDifference>> {
    let (graph, shared) = (candidate.module.main(), shared_results(original.module.main(), candidate.module.main()));
    let mut order = graph.order();
    order.retain(|&node| graph[node].outputs.iter().any(|value| shared.contains(value)));
    // Seeded inputs suit the ops that read them, so a part would get other ones than the model did.
    let inputs = input_labels(graph).into_iter().zip(call.inputs.iter().cloned()).collect();
    let settings = Settings { inputs, ..settings.clone() };
    let found = bisect(order.len(), |count| {
        let ends = frontier(graph, &order[..count], &shared);
        let part = |model: &Model| {
            let options =
                input_labels(model.module.main()).into_iter().fold(ExtractOptions::new(), ExtractOptions::input);
            model.extract(&ends.iter().fold(options, |options, &value| options.output(&*graph[value].name)))
        };
        let (false, Ok(original), Ok(candidate)) = (ends.is_empty(), part(original), part(candidate)) else {
            return Ok(Probe::Impossible);
        };
        let Ok(baseline) = bench.record(&original, &settings) else { return Ok(Probe::Impossible) };
        Ok(Probe::of(bench.compare(&baseline, &candidate, Side::Device)?.0.mismatch, call))
    })?;
    Ok(found.map(|found| {
        let (node, caveat) = (&graph[order[found.position]], found.caveat());
        let tensor =
            node.outputs.iter().find(|value| shared.contains(value)).map(|&value| graph[value].name.to_string());
        let difference = match found.failure {
            Failure::Differs { difference, .. } => difference,
            Failure::Fails { reason, .. } => format!("the call fails: {reason}"),
        };
        FirstDifference {
            tensor: tensor.unwrap_or_default(),
            op: node.location.to_string(),
            call: call.number,
            difference: difference + &caveat,
        }
    }))
}

/// The candidate's results that have a name and a type that exactly one result of each model has.
fn shared_results(original: &Graph, candidate: &Graph) -> HashSet<ValueId> {
    fn by_name(graph: &Graph) -> HashMap<&str, Option<ValueId>> {
        let mut values = HashMap::new();
        for (id, value) in graph.values().filter(|(id, value)| graph.producer(*id).is_some() && !value.name.is_empty())
        {
            values.entry(&*value.name).and_modify(|only| *only = None).or_insert(Some(id));
        }
        values
    }
    let theirs = by_name(original);
    let shared = |(name, own): (&str, Option<ValueId>)| {
        let (own_type, other) = (&candidate[own?].ty, &original[(*theirs.get(name)?)?].ty);
        own.filter(|_| own_type.element == other.element && own_type.shape_may_equal(other))
    };
    by_name(candidate).into_iter().filter_map(shared).collect()
}

/// The shared results of `prefix` through which it affects the graph's outputs.
fn frontier(graph: &Graph, prefix: &[NodeId], shared: &HashSet<ValueId>) -> BTreeSet<ValueId> {
    let prefix: HashSet<NodeId> = prefix.iter().copied().collect();
    let (mut pending, mut visited, mut ends) = (graph.outputs().to_vec(), HashSet::new(), BTreeSet::new());
    while let Some(value) = pending.pop() {
        match graph.producer(value) {
            Some(node) if prefix.contains(&node) && shared.contains(&value) => _ = ends.insert(value),
            Some(node) if visited.insert(node) => pending.extend(graph[node].reads()),
            _ => {}
        }
    }
    ends
}

/// The outcome of running some first ops of a model.
enum Probe<T> {
    Passes,
    Fails(T),
    /// The model cannot be cut there.
    Impossible,
}

enum Failure {
    Differs { call: usize, output: String, difference: String },
    Fails { call: usize, reason: String },
}

impl Probe<Failure> {
    /// Only a failure like that of the whole model counts: another comes from the cut, or is a second fault.
    fn of(mismatch: Option<Mismatch>, whole: &Call) -> Probe<Failure> {
        match mismatch {
            None => Probe::Passes,
            Some(Mismatch::Interface(_)) => Probe::Impossible,
            Some(Mismatch::Fails { .. }) if whole.gave_outputs => Probe::Impossible,
            Some(Mismatch::Output { .. }) if !whole.gave_outputs => Probe::Passes,
            Some(Mismatch::Fails { call, reason }) => Probe::Fails(Failure::Fails { call, reason: reason.to_string() }),
            Some(Mismatch::Output { call, output, difference }) => {
                Probe::Fails(Failure::Differs { call, output, difference: difference.to_string() })
            }
        }
    }
}

/// Where probes start to fail.
struct Boundary<T> {
    /// The last op of the shortest part that fails.
    position: usize,
    /// How many ops before it could not be parted from it, and may as well be at fault.
    inseparable: usize,
    failure: T,
}

impl<T> Boundary<T> {
    fn caveat(&self) -> String {
        match self.inseparable {
            0 => String::new(),
            count => format!(" (or it starts in one of the {count} ops before, where the model cannot be cut)"),
        }
    }
}

/// `probe` is given a count of first ops.
fn bisect<T>(op_count: usize, mut probe: impl FnMut(usize) -> Result<Probe<T>>) -> Result<Option<Boundary<T>>> {
    let (mut open, mut passed, mut found) = (Vec::from_iter(1..=op_count), 0, None);
    while !open.is_empty() {
        let middle = (open.len() - 1) / 2;
        match probe(open[middle])? {
            Probe::Passes => {
                passed = open[middle];
                open.drain(..=middle);
            }
            Probe::Impossible => _ = open.remove(middle),
            Probe::Fails(failure) => {
                found = Some((open[middle] - 1, failure));
                open.truncate(middle);
            }
        }
    }
    Ok(found.map(|(position, failure)| Boundary { position, inseparable: position - passed, failure }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bisection_finds_the_first_failure_in_few_probes() {
        for wrong in [0, 1, 500, 999] {
            let mut probes = 0;
            let found = bisect(1000, |count| {
                probes += 1;
                Ok(if count > wrong { Probe::Fails(count) } else { Probe::Passes })
            });
            let Boundary { position, inseparable, failure } = found.unwrap().unwrap();
            assert_eq!((position, inseparable, failure), (wrong, 0, wrong + 1));
            assert!(probes <= 10);
        }
        assert!(bisect(9, |_| Ok(Probe::<()>::Passes)).unwrap().is_none());
    }

    #[test]
    fn bisection_passes_over_cuts_that_cannot_be_made() {
        let probe = |count| match count {
            ..4 => Ok(Probe::Passes),
            4..=6 => Ok(Probe::Impossible),
            _ => Ok(Probe::Fails(())),
        };
        let found = bisect(10, probe).unwrap().unwrap();
        assert_eq!((found.position, found.inseparable), (6, 3));
    }
}
