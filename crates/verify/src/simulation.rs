//! Runs a model in the arithmetic of its devices, beside the same model in the arithmetic that it declares.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use inseam_eval::{Arithmetic, ArithmeticMap, ErrorKind, Interpreter, Step, evaluate, in_integers, peak, side_by_side};
use inseam_ir::{GraphId, Module, Name, NodeId, Origin, Tensor, ValueId};
use inseam_ops::{Dialect, Fact, Known, Lowered, Op, lower, lower_for_ops};

use crate::baseline::{has_large_ops, non_finite_count};
use crate::compare::Replay;
use crate::deviation::{Yardstick, worst};
use crate::{Baseline, Rung, rankings};

/// An op that is this far off on right operands does more than round its result.
const SUSPECT: f64 = 4e-3;

/// Up to so many bytes of weights, two rungs run at once. Each has copies of its own, in both arithmetics.
const MAX_PAIRED_WEIGHT_BYTES: usize = 8 << 20;

const MAX_WATCHED_WEIGHT_BYTES: usize = 32 << 20;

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
    declared: Idle<'a>,
    resumable: Idle<'a>,
}

/// Interpreters of one arithmetic that no thread is using. They keep their packed weights from rung to rung.
type Idle<'a> = Mutex<Vec<Replay<'a>>>;

/// What one module gives on each rung in the arithmetic that it declares, once that is known. Clones share it.
#[derive(Clone)]
pub struct References(Arc<[OnceLock<Reference>]>);

type Reference = Result<Arc<Observed>, Unusable>;

/// Why a rung sets no standard.
#[derive(Clone, Copy)]
enum Unusable {
    /// The model fails on it, or gives NaN.
    Fails,
    TakesTooLong,
}

impl References {
    /// For a module that was made from this one and should give the same. It may give numbers where this one has
    /// overflowed, and rank scores of another scale, so such rungs are run again.
    pub fn inherited(&self) -> References {
        let holds = |own: &Arc<Observed>| own.rankings.is_empty() && own.outputs.iter().all(Tensor::is_finite);
        let inherit = |rung: &OnceLock<Reference>| match rung.get() {
            Some(Ok(observed)) if holds(observed) => rung.clone(),
            Some(Err(Unusable::TakesTooLong)) => rung.clone(),
            _ => OnceLock::new(),
        };
        References(self.0.iter().map(inherit).collect())
    }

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

impl Observed {
    fn deviation(&self, found: Option<Observed>) -> f64 {
        let Some(found) = found else { return f64::INFINITY };
        let scores = self.rankings.iter().zip(&found.rankings).map(|(a, b)| worst(&a.0, &b.0, Yardstick::Spread));
        scores.fold(worst(&self.outputs, &found.outputs, Yardstick::Output), f64::max)
    }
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

pub type RungPeaks = inseam_eval::Peaks;

/// The greatest finite magnitude of each float value on each of some rungs.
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
            resumable: Mutex::default(),
        }
    }

    /// Shares the work with other simulations of the same module on the same devices.
    pub fn with_references(self, references: &References) -> Simulation<'a> {
        Simulation { references: references.clone(), ..self }
    }

    /// How far the outputs on each of these rungs are from the declared ones. `None` where the model fails anyway.
    pub fn deviations(&self, rungs: &[usize]) -> Vec<Option<f64>> {
        let idle = Mutex::default();
        let unknown = rungs.iter().filter(|&&rung| self.references.0[rung].get().is_none()).count();
        if 2 * unknown > rungs.len() && self.is_paired() && !self.needs_references(rungs) {
            // With one thread for each arithmetic, each is compiled once.
            let run = |is_on_devices: bool| {
                Vec::from_iter(rungs.iter().map(|&rung| match is_on_devices {
                    true => self.on_devices(&idle, rung, None),
                    false => self.reference(rung).and(None),
                }))
            };
            let found = side_by_side(vec![true, false], run).swap_remove(0);
            return rungs
                .iter()
                .zip(found)
                .map(|(&rung, found)| Some(self.reference(rung)?.deviation(found)))
                .collect();
        }
        self.on_each(rungs, |rung| {
            let expected = self.reference(rung)?;
            Some(expected.deviation(self.on_devices(&idle, rung, Some(expected))))
        })
    }

    /// The same where the outputs are finite, which saves the declared run where they are not.
    pub fn finite_deviations(&self, rungs: &[usize]) -> Vec<Option<f64>> {
        if self.needs_references(rungs) {
            return self.deviations(rungs);
        }
        let idle = Mutex::default();
        self.on_each(rungs, |rung| {
            let found = self.on_devices(&idle, rung, None)?;
            let is_lost = |output: &Tensor| non_finite_count([output]) == output.element_count().max(1);
            let expected = (!found.outputs.iter().all(is_lost)).then(|| self.reference(rung))??;
            Some(expected.deviation(Some(found)))
        })
    }

    /// The deviation on a rung if the nodes in `exact` are computed as in the reference. It resumes the last such run.
    pub fn deviation_with(&self, rung: usize, exact: &[Place]) -> Option<f64> {
        let (expected, mut arithmetic) = (self.reference(rung)?, self.arithmetic.clone());
        arithmetic.extend(exact.iter().filter_map(|place| Some((*place, *self.ideal.get(place)?))));
        if arithmetic == self.ideal {
            return Some(0.0);
        }
        let found = self.with_replay(&self.resumable, Interpreter::resumable, |replay| {
            replay.set_arithmetic(arithmetic);
            self.observe(replay, rung, Some(expected)).ok()
        });
        Some(expected.deviation(found.flatten()))
    }

    fn on_devices(&self, idle: &Idle<'a>, rung: usize, expected: Option<&Observed>) -> Option<Observed> {
        let configure = |interpreter: Interpreter<'a>| interpreter.with_arithmetic(self.arithmetic);
        self.with_replay(idle, configure, |replay| self.observe(replay, rung, expected))?.ok()
    }

    fn as_declared<T>(&self, work: impl FnOnce(&mut Replay<'a>) -> T) -> Option<T> {
        self.with_replay(&self.declared, |interpreter| interpreter.with_arithmetic(&self.ideal), work)
    }

    /// Whether a run on the devices must wait for the declared one, which gives it its rankings or rules it out.
    fn needs_references(&self, rungs: &[usize]) -> bool {
        !self.rankings.is_empty() || rungs.iter().any(|&rung| self.rungs[rung].allowance.is_some())
    }

    /// Whether two runs are made at once.
    fn is_paired(&self) -> bool {
        self.module.constant_bytes() <= MAX_PAIRED_WEIGHT_BYTES
            && !has_large_ops(self.rungs.iter().flat_map(|rung| &rung.calls), self.module)
    }

    fn on_each<T: Send>(&self, rungs: &[usize], work: impl Fn(usize) -> T + Sync) -> Vec<T> {
        let at_once = if self.is_paired() { 2 } else { 1 };
        rungs.chunks(at_once).flat_map(|some| side_by_side(some.to_vec(), &work)).collect()
    }

    /// The greatest finite magnitude among the float outputs on this rung, in the declared arithmetic.
    pub fn output_peak(&self, rung: usize) -> f64 {
        let outputs = self.reference(rung).into_iter().flat_map(|observed| &observed.outputs);
        outputs.filter(|output| output.dtype().is_float()).map(peak).fold(0.0, f64::max)
    }

    /// For each of these rungs, the ops that go wrong although their operands are right, in the order in which they run.
    pub fn suspects(&self, rungs: &[usize]) -> Vec<Vec<Suspect>> {
        self.suspects_among(rungs, &Vec::from_iter(self.arithmetic.keys().copied()))
    }

    /// The same among some ops. The others run at full speed.
    pub fn suspects_among(&self, rungs: &[usize], ops: &[Place]) -> Vec<Vec<Suspect>> {
        let ops = Vec::from_iter(ops.iter().copied().filter(|&place| !self.handles_large_weights(place)));
        let configure = |it: Interpreter<'a>| it.with_arithmetic(&self.ideal).with_watched(ops.iter().copied());
        let idle = Mutex::default();
        self.on_each(rungs, |rung| {
            let (mut suspects, mut seen) = (Vec::new(), BTreeSet::new());
            let mut observe = |step: Step<'_>| {
                let place = (step.graph, step.node);
                if let Some(&own) = self.arithmetic.get(&place)
                    && !self.rankings.contains_key(&place)
                    && !seen.contains(&place)
                {
                    suspects.extend(self.try_alone(&step, own).inspect(|_| _ = seen.insert(place)));
                }
            };
            self.with_replay(&idle, configure, |replay| self.show(replay, rung, &mut observe));
            suspects
        })
    }

    /// Whether the op makes large weights or gathers from such. To watch it would take several copies of them, and
    /// the search for culprits finds it all the same.
    fn handles_large_weights(&self, (id, node): Place) -> bool {
        let (graph, node) = (&self.module[id], &self.module[id][node]);
        let is_large = |value: ValueId| {
            graph[value].ty.byte_size() > Some(MAX_WATCHED_WEIGHT_BYTES)
                && !graph.is_constant(value)
                && graph.is_weight(value)
        };
        let gathers = |it: Lowered| it.program.instrs().iter().any(|instr| matches!(instr.op, Op::Gather { .. }));
        node.outputs.iter().copied().any(is_large)
            || (node.input(0).is_some_and(is_large) && lower_for_ops(self.dialect, graph, node).is_some_and(gathers))
    }

    /// For each of these rungs.
    pub fn peaks(&self, rungs: &[usize]) -> Vec<RungPeaks> {
        let (idle, configure) = (Mutex::default(), |it: Interpreter<'a>| it.with_arithmetic(&self.ideal).with_peaks());
        let measure = |replay: &mut Replay<'a>, rung: usize| {
            self.show(replay, rung, &mut |_| ());
            replay.take_peaks()
        };
        self.on_each(rungs, |rung| {
            self.with_replay(&idle, configure, |replay| measure(replay, rung)).unwrap_or_default()
        })
    }

    fn try_alone(&self, step: &Step<'_>, arithmetic: Arithmetic) -> Option<Suspect> {
        let (graph, node) = (&self.module[step.graph], &self.module[step.graph][step.node]);
        let is_wide = |value: ValueId| {
            let producer = graph.producer(value).and_then(|producer| self.arithmetic.get(&(step.graph, producer)));
            producer.is_some_and(|it| it.has_wide_results)
        };
        // Constants are rounded, so an operand that must not be is left as an input.
        let fact = |(&value, tensor): (&Option<ValueId>, &Option<Tensor>)| match (value?, tensor) {
            (value, Some(tensor)) if is_wide(value) => Some(Fact { known: Known::Nothing, ..Fact::from(tensor) }),
            (_, Some(tensor)) => Some(Fact::from(tensor)),
            (value, None) => Some(Fact::from(&graph[value])),
        };
        let facts = Vec::from_iter(node.inputs.iter().zip(&step.operands).map(fact));
        let declared = Vec::from_iter(node.outputs.iter().map(|&value| graph[value].ty.clone()));
        let Lowered { program, operands } = lower(self.dialect, node, &facts, &declared).ok()?;
        let wide = operands.iter().map(|&position| step.operands[position].clone()).collect::<Option<Vec<_>>>()?;
        // An index that rounding has taken out of range is an error.
        let on_device = arithmetic.apply(&program, |_| true).ok()?;
        let found = evaluate(&in_integers(&on_device).unwrap_or(on_device), &wide);
        let deviation = match found {
            Ok(found) => worst(&*step.results, &found, Yardstick::Magnitude),
            Err(error) if error.kind == ErrorKind::BadData => f64::INFINITY,
            Err(_) => return None,
        };
        (deviation > SUSPECT).then_some(())?;
        let operands = program.vals().filter(|&val| program.is_constant_operand(val));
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
        let observe = || {
            let observed = self.as_declared(|replay| self.observe(replay, rung, None)).ok_or(Unusable::Fails)??;
            is_usable(&observed).then(|| Arc::new(observed)).ok_or(Unusable::Fails)
        };
        self.references.0[rung].get_or_init(observe).as_deref().ok()
    }

    /// What was seen before a failure still counts.
    fn show(&self, replay: &mut Replay<'a>, rung: usize, observe: &mut dyn FnMut(Step<'_>)) {
        if self.rungs[rung].allowance.is_some() && self.reference(rung).is_none() {
            return;
        }
        replay.limit_work(None);
        for call in &self.rungs[rung].calls {
            replay.run(call, |interpreter, graph, inputs| interpreter.watch(graph, inputs, observe)).ok();
        }
    }

    /// Near-ties may swap, so each ranking is given the `expected` result, and is judged by the scores that it was shown.
    fn observe(&self, replay: &mut Replay<'a>, rung: usize, expected: Option<&Observed>) -> Result<Observed, Unusable> {
        let mut observed = Observed::default();
        replay.limit_work(self.rungs[rung].allowance.filter(|_| expected.is_none()));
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
            let mut why = Unusable::Fails;
            let outputs = replay.run(call, |interpreter, graph, inputs| {
                interpreter.watch(graph, inputs, &mut at_ranking).inspect_err(|error| {
                    if error.kind == ErrorKind::Limit && self.rungs[rung].allowance.is_some() {
                        why = Unusable::TakesTooLong;
                    }
                })
            });
            observed.outputs.extend(outputs.map_err(|_| why)?);
            observed.outputs.extend(replay.take_cuts().into_iter().flat_map(|cut| cut.operands));
        }
        Ok(observed)
    }

    /// Lends an interpreter in the model's initial state: an idle one, or else a new one.
    fn with_replay<T>(
        &self,
        idle: &Idle<'a>,
        configure: impl FnOnce(Interpreter<'a>) -> Interpreter<'a>,
        work: impl FnOnce(&mut Replay<'a>) -> T,
    ) -> Option<T> {
        let idle = || idle.lock().unwrap_or_else(PoisonError::into_inner);
        let fresh = || {
            let replay = Replay::new(self.baseline, self.module, self.dialect, self.explicit_state.cloned()).ok()?;
            Some(replay.configured(|interpreter| configure(interpreter.with_watched(self.rankings.keys().copied()))))
        };
        let known = idle().pop();
        let mut replay = known.or_else(fresh)?;
        let result = work(&mut replay);
        let is_reset = replay.reset(self.explicit_state).is_ok();
        idle().extend(is_reset.then_some(replay));
        Some(result)
    }
}
