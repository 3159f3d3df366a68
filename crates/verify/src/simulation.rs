//! Runs a model in the arithmetic of its devices, beside the same model in the arithmetic that it declares.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use inseam_eval::{Arithmetic, ArithmeticMap, Step, evaluate, peak, side_by_side};
use inseam_ir::{GraphId, Module, Name, NodeId, Origin, Tensor, ValueId};
use inseam_ops::{Dialect, Fact, lower};

use crate::baseline::carries_state;
use crate::compare::Replay;
use crate::deviation::{Yardstick, worst};
use crate::{Baseline, Rung, rankings};

/// An op that is this far off on right operands does more than round its result.
const SUSPECT: f64 = 4e-3;

/// Up to so many bytes of weights, two rungs run at once. Each has copies of its own, in both arithmetics.
const MAX_PAIRED_WEIGHT_BYTES: usize = 8 << 20;

/// A node of a module.
pub type Place = (GraphId, NodeId);

/// One module on the rungs of a ladder.
pub struct Simulation<'a> {
    baseline: &'a Baseline,
    rungs: &'a [Rung],
    module: &'a Module,
    dialect: &'a dyn Dialect,
    arithmetic: &'a ArithmeticMap,
    /// That of the reference. A device that does not round the activations of dynamic-range ops is only the more right.
    ideal: ArithmeticMap,
    explicit_state: Option<&'a BTreeMap<Name, Tensor>>,
    rankings: BTreeMap<Place, rankings::Part>,
    references: References,
    /// Those of the declared arithmetic that no thread is using. They keep their packed weights from rung to rung.
    declared: Mutex<Vec<Replay<'a>>>,
}

/// What one module gives on each rung in the arithmetic that it declares, once that is known. Clones share it.
#[derive(Clone)]
pub struct References(Arc<[OnceLock<Option<Observed>>]>);

impl References {
    pub fn for_rungs(rungs: &[Rung]) -> References {
        References(rungs.iter().map(|_| OnceLock::new()).collect())
    }
}

/// What one rung gave.
#[derive(Default)]
struct Observed {
    /// With the operands of ops that have no meaning.
    outputs: Vec<Tensor>,
    /// The operands and the results of each ranking, in the order in which they ran.
    rankings: Vec<(Vec<Tensor>, Vec<Tensor>)>,
}

/// An op that goes wrong by itself in its device's arithmetic.
#[derive(Clone, Debug)]
pub struct Suspect {
    pub place: Place,
    /// On right operands.
    pub deviation: f64,
    /// The greatest magnitude among its true results.
    pub result_peak: f64,
    /// For each float operand, the greatest magnitude.
    pub operand_peaks: Vec<f64>,
}

/// The greatest finite magnitude of each float value, on each of some rungs.
pub type Peaks = BTreeMap<(GraphId, ValueId), Vec<f64>>;

impl<'a> Simulation<'a> {
    /// `module` stands for the baseline's, with its state in further inputs if `explicit_state` has their first values.
    pub fn new(
        baseline: &'a Baseline,
        rungs: &'a [Rung],
        (module, dialect): (&'a Module, &'a dyn Dialect),
        arithmetic: &'a ArithmeticMap,
        explicit_state: Option<&'a BTreeMap<Name, Tensor>>,
        ranking_origins: &BTreeSet<Origin>,
    ) -> Simulation<'a> {
        let rankings = rankings::find(module, dialect, ranking_origins);
        let ideal =
            |own: &Arithmetic| Arithmetic { dequantizes_weights: own.dequantizes_weights, ..Arithmetic::DECLARED };
        Simulation {
            baseline,
            rungs,
            module,
            dialect,
            arithmetic,
            ideal: arithmetic.iter().map(|(&place, own)| (place, ideal(own))).collect(),
            explicit_state,
            rankings,
            references: References::for_rungs(rungs),
            declared: Mutex::default(),
        }
    }

    /// Shares the work with other simulations of the same module on the same devices.
    pub fn with_references(self, references: &References) -> Simulation<'a> {
        Simulation { references: references.clone(), ..self }
    }

    /// How far the outputs on each of these rungs are from the declared ones. `None` where the model fails anyway.
    ///
    /// The nodes in `exact` are computed as in the reference. Near-ties may swap, so each ranking is given its true
    /// result, and is judged by the scores that it was shown.
    pub fn deviations(&self, rungs: &[usize], exact: &[Place]) -> Vec<Option<f64>> {
        let (idle, mut arithmetic) = (Mutex::default(), self.arithmetic.clone());
        arithmetic.extend(exact.iter().filter_map(|place| Some((*place, *self.ideal.get(place)?))));
        let deviation = |rung: usize| {
            let expected = self.reference(rung)?;
            let Some(found) = self.observe(&idle, &arithmetic, rung, Some(expected)) else {
                return Some(f64::INFINITY);
            };
            let scores =
                expected.rankings.iter().zip(&found.rankings).map(|(a, b)| worst(&a.0, &b.0, Yardstick::Spread));
            Some(scores.fold(worst(&expected.outputs, &found.outputs, Yardstick::Output), f64::max))
        };
        self.on_each(rungs, deviation)
    }

    fn on_each<T: Send>(&self, rungs: &[usize], work: impl Fn(usize) -> T + Sync) -> Vec<T> {
        let at_once = if self.module.constant_bytes() > MAX_PAIRED_WEIGHT_BYTES { 1 } else { 2 };
        rungs.chunks(at_once).flat_map(|some| side_by_side(some.to_vec(), &work)).collect()
    }

    /// The greatest finite magnitude among the float outputs on this rung, in the declared arithmetic.
    pub fn output_peak(&self, rung: usize) -> f64 {
        let outputs = self.reference(rung).into_iter().flat_map(|observed| &observed.outputs);
        outputs.filter(|output| output.dtype().is_float()).map(peak).fold(0.0, f64::max)
    }

    /// For each of these rungs, the ops that go wrong although their operands are right, in the order in which they run.
    pub fn suspects(&self, rungs: &[usize]) -> Vec<Vec<Suspect>> {
        self.on_each(rungs, |rung| self.suspects_on(rung))
    }

    fn suspects_on(&self, rung: usize) -> Vec<Suspect> {
        let (mut suspects, mut seen) = (Vec::new(), BTreeSet::new());
        self.trace(rung, |step| {
            let place = (step.graph, step.node);
            if let Some(&own) = self.arithmetic.get(&place)
                && !self.rankings.contains_key(&place)
                && !seen.contains(&place)
            {
                let suspect = self.try_alone(&step, own).filter(|suspect| suspect.deviation > SUSPECT);
                suspects.extend(suspect.inspect(|_| _ = seen.insert(place)));
            }
        });
        suspects
    }

    pub fn peaks(&self, rungs: &[usize]) -> Peaks {
        let peaks_on = |rung: usize| {
            let mut peaks = BTreeMap::new();
            self.trace(rung, |step| {
                let graph = &self.module[step.graph];
                let operands = graph[step.node].inputs.iter().zip(&step.operands);
                let inputs =
                    operands.filter_map(|(value, tensor)| value.filter(|&id| graph.is_input(id)).zip(tensor.as_ref()));
                for (value, tensor) in inputs.chain(graph[step.node].outputs.iter().copied().zip(&*step.results)) {
                    if tensor.dtype().is_float() {
                        let known: &mut f64 = peaks.entry((step.graph, value)).or_default();
                        *known = known.max(peak(tensor));
                    }
                }
            });
            peaks
        };
        let mut peaks = Peaks::new();
        for (position, own) in self.on_each(rungs, peaks_on).into_iter().enumerate() {
            for (value, peak) in own {
                peaks.entry(value).or_insert_with(|| vec![0.0; rungs.len()])[position] = peak;
            }
        }
        peaks
    }

    fn try_alone(&self, step: &Step<'_>, arithmetic: Arithmetic) -> Option<Suspect> {
        let (graph, node) = (&self.module[step.graph], &self.module[step.graph][step.node]);
        let fact = |(value, tensor): (&Option<ValueId>, &Option<Tensor>)| {
            tensor.as_ref().map(Fact::from).or_else(|| Some(Fact::from(&graph[(*value)?])))
        };
        let facts = Vec::from_iter(node.inputs.iter().zip(&step.operands).map(fact));
        let declared = Vec::from_iter(node.outputs.iter().map(|&value| graph[value].ty.clone()));
        let program = lower(self.dialect, node, &facts, &declared).ok()?.program;
        // An index that rounding has taken out of range is an error.
        let found = evaluate(&arithmetic.apply(&program, |_| false).ok()?, &[]);
        let deviation = match found {
            Ok(found) => worst(&*step.results, &found, Yardstick::Magnitude),
            Err(error) if error.kind == inseam_eval::ErrorKind::BadData => f64::INFINITY,
            Err(_) => return None,
        };
        let operands = program.vals().filter(|&val| deviation > SUSPECT && program.is_constant_operand(val));
        let floats = operands.filter_map(|val| program.tensor(val)).filter(|tensor| tensor.dtype().is_float());
        Some(Suspect {
            place: (step.graph, step.node),
            deviation,
            result_peak: step.results.iter().map(peak).fold(0.0, f64::max),
            operand_peaks: floats.map(peak).collect(),
        })
    }

    fn reference(&self, rung: usize) -> Option<&Observed> {
        let has_nan =
            |tensor: &Tensor| !tensor.is_finite() && tensor.to_floats().into_iter().flatten().any(f64::is_nan);
        // The model is not for inputs on which it gives NaN even in float32.
        let is_usable = |observed: &Observed| self.rungs[rung].is_expected || !observed.outputs.iter().any(has_nan);
        let observe = || self.observe(&self.declared, &self.ideal, rung, None).filter(is_usable);
        self.references.0[rung].get_or_init(observe).as_ref()
    }

    /// Shows each node in its declared arithmetic. What was seen before a failure still counts.
    fn trace(&self, rung: usize, mut observe: impl FnMut(Step<'_>)) {
        if self.rungs[rung].allowance.is_some() && self.reference(rung).is_none() {
            return;
        }
        self.with_replay(&self.declared, &self.ideal, |replay| {
            replay.limit_work(None);
            for call in &self.rungs[rung].calls {
                replay.run(call, |interpreter, graph, inputs| interpreter.trace(graph, inputs, &mut observe)).ok();
            }
        });
    }

    fn observe(
        &self,
        idle: &Mutex<Vec<Replay<'a>>>,
        arithmetic: &ArithmeticMap,
        rung: usize,
        expected: Option<&Observed>,
    ) -> Option<Observed> {
        self.with_replay(idle, arithmetic, |replay| self.observe_with(replay, rung, expected))?
    }

    fn observe_with(&self, replay: &mut Replay<'a>, rung: usize, expected: Option<&Observed>) -> Option<Observed> {
        let mut observed = Observed::default();
        // Ops that are traced are not fused, and so write more.
        let allowance = self.rungs[rung].allowance.filter(|_| expected.is_none());
        replay.limit_work(allowance.map(|work| work.saturating_mul(if self.rankings.is_empty() { 1 } else { 4 })));
        for call in &self.rungs[rung].calls {
            let mut at_ranking = |step: Step<'_>| {
                if let Some(part) = self.rankings.get(&(step.graph, step.node)) {
                    if let Some((_, results)) = expected
                        .filter(|_| part.gives_positions)
                        .and_then(|expected| expected.rankings.get(observed.rankings.len()))
                    {
                        step.results.iter_mut().zip(results).for_each(|(found, expected)| *found = expected.clone());
                    }
                    let scores = step.operands.into_iter().flatten().filter(|_| part.reads_scores);
                    observed.rankings.push((scores.collect(), step.results.to_vec()));
                }
            };
            let outputs = replay.run(call, |interpreter, graph, inputs| match self.rankings.is_empty() {
                true => interpreter.run(graph, inputs),
                false => interpreter.trace(graph, inputs, &mut at_ranking),
            });
            observed.outputs.extend(outputs.ok()?);
            observed.outputs.extend(replay.take_cuts().into_iter().flat_map(|cut| cut.operands));
        }
        Some(observed)
    }

    /// Lends an interpreter in the model's initial state, which is an idle one unless that may have left it.
    fn with_replay<T>(
        &self,
        idle: &Mutex<Vec<Replay<'a>>>,
        arithmetic: &ArithmeticMap,
        work: impl FnOnce(&mut Replay<'a>) -> T,
    ) -> Option<T> {
        let idle = || idle.lock().unwrap_or_else(PoisonError::into_inner);
        let fresh = || Replay::new(self.baseline, self.module, self.dialect, self.explicit_state.cloned()).ok();
        let known = idle().pop();
        let mut replay = known.or_else(|| Some(fresh()?.with_arithmetic(arithmetic)))?;
        let result = work(&mut replay);
        idle().extend((self.explicit_state.is_none() && !carries_state(self.module)).then_some(replay));
        Some(result)
    }
}
