//! Replays a baseline's calls on a candidate.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;

use inseam_eval::{ArithmeticMap, Cut, Interpreter, Peaks, peak, side_by_side};
use inseam_ir::{GraphId, Location, Module, Name, Tensor, TensorType};
use inseam_ops::Dialect;

use crate::baseline::{Call, carries_state, has_large_ops, holds_little};
use crate::deviation::{Yardstick, deviation};
use crate::difference::Tolerance;
use crate::interface::Binding;
use crate::sample::check_size;
use crate::{Baseline, Difference, Unchecked};

/// An output with fewer elements may be near zero by chance, so its peak is taken over all calls.
const FEW_ELEMENTS: usize = 16;

/// How a candidate did.
#[derive(Clone, Debug, Default)]
pub struct Comparison {
    /// The first reason why it is not the same. No calls are made after that.
    pub mismatch: Option<Mismatch>,
    /// The largest over all outputs and calls.
    pub difference: Difference,
    /// The output that differs most, if any does.
    pub output: Option<String>,
    /// The candidate's graphs that ran.
    pub graphs_run: BTreeSet<GraphId>,
    /// An op without a meaning that the candidate no longer has. Nothing after it was compared.
    pub replaced_cut: Option<Location>,
    /// It was shown to do the original's arithmetic, and so was not run.
    pub is_proven: bool,
}

impl Comparison {
    pub fn is_same(&self) -> bool {
        self.mismatch.is_none()
    }
}

/// Calls count from 1.
#[derive(Clone, Debug, PartialEq)]
pub enum Mismatch {
    Interface(String),
    Fails { call: usize, reason: Unchecked },
    Output { call: usize, output: String, difference: Difference },
}

impl Mismatch {
    /// The number of the call in which it shows, or 0 if it takes none.
    pub fn call(&self) -> usize {
        match *self {
            Mismatch::Interface(_) => 0,
            Mismatch::Fails { call, .. } | Mismatch::Output { call, .. } => call,
        }
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Mismatch::Interface(change) => write!(f, "the interface differs: {change}"),
            Mismatch::Fails { call, reason } => write!(f, "call {call} fails: {reason}"),
            Mismatch::Output { call, output, difference } => {
                write!(f, "output `{output}` differs in call {call}: {difference}")
            }
        }
    }
}

impl Baseline {
    /// Makes the recorded calls of `candidate`, two at a time unless it has state or large ops.
    pub fn compare(&self, candidate: &Module, dialect: &dyn Dialect) -> Comparison {
        let replay = || Replay::new(self, candidate, dialect, None);
        let calls = Vec::from_iter(self.taken_calls().map(|(_, call)| call));
        let is_paired = calls.len() > 1
            && !carries_state(candidate)
            && holds_little(candidate)
            && !has_large_ops(calls.clone(), candidate);
        let (first, second) = match (replay(), is_paired.then(replay)) {
            (Ok(first), Some(Ok(second))) => (first, second),
            (alone, _) => return self.judge(alone),
        };
        let (mut replays, mut pairs, mut done) = ([first, second], calls.chunks(2), VecDeque::new());
        let comparison = self.judge_calls(|_| {
            if done.is_empty() {
                let jobs = replays.iter_mut().zip(pairs.next().unwrap_or_default()).collect();
                done.extend(side_by_side(jobs, |(replay, call)| replay.run_with_cuts(call)));
            }
            done.pop_front().expect("the calls come in order")
        });
        Comparison { graphs_run: replays.iter().flat_map(|it| it.interpreter.graphs_run()).collect(), ..comparison }
    }

    /// The same, for a candidate whose state is in further inputs, which as many further outputs feed.
    ///
    /// `initial` has the first value of such inputs, by name. Those that it leaves out start as zero.
    pub fn compare_with_explicit_state(
        &self,
        candidate: &Module,
        dialect: &dyn Dialect,
        initial: &BTreeMap<Name, Tensor>,
    ) -> Comparison {
        self.judge(Replay::new(self, candidate, dialect, Some(initial.clone())))
    }

    /// How far `candidate` is from the original over all calls. Only what no number measures is a mismatch.
    pub fn measure(&self, candidate: &Module, dialect: &dyn Dialect) -> Comparison {
        let mut lenient = self.clone();
        lenient.tolerance = Tolerance::Unlimited;
        lenient.compare(candidate, dialect)
    }

    /// The same calls, for a candidate with stable forms: it may give a number where the original has overflowed.
    pub fn forgiving_overflow(&self) -> Baseline {
        Baseline { forgives_overflow: true, ..self.clone() }
    }

    /// The greatest root-mean-square error of a float output of `candidate`, as a share of its size.
    pub fn error_of(
        &self,
        candidate: &Module,
        dialect: &dyn Dialect,
        explicit_state: Option<&BTreeMap<Name, Tensor>>,
    ) -> f64 {
        let Ok(mut replay) = Replay::new(self, candidate, dialect, explicit_state.cloned()) else {
            return f64::INFINITY;
        };
        let mut error = |call: &Call| {
            let found = replay.run(call, |interpreter, graph, inputs| interpreter.run(graph, inputs));
            let Ok(found) = found else { return f64::INFINITY };
            let floats = call.outputs.iter().zip(&found).filter(|(expected, _)| expected.dtype().is_float());
            floats.map(|(expected, found)| deviation(expected, found, Yardstick::Output)).fold(0.0, f64::max)
        };
        self.taken_calls().map(|(_, call)| error(call)).fold(0.0, f64::max)
    }

    /// Makes the recorded calls of a function that stands for an original with one entry point.
    pub fn compare_calls(
        &self,
        mut candidate: impl FnMut(&[Tensor]) -> Result<Vec<Tensor>, inseam_eval::Error>,
    ) -> Comparison {
        self.judge_calls(|call| Ok((candidate(&call.inputs)?, Vec::new())))
    }

    /// Like [`Baseline::compare`], for a candidate with the same graphs whose ports have other types or layouts.
    ///
    /// `convert` is given the inputs of a graph for the candidate, and then with `true` the outputs from it.
    pub fn compare_converted(
        &self,
        candidate: &Module,
        dialect: &dyn Dialect,
        convert: impl Fn(GraphId, bool, Vec<Tensor>) -> Option<Vec<Tensor>>,
    ) -> Comparison {
        let mut interpreter = self.interpreter(candidate, dialect);
        self.judge_calls(|call| {
            let graph = self.entries[call.entry].graph;
            let misfit = || Unchecked::Fails("a tensor does not fit its conversion".into());
            let outputs = interpreter.run(graph, &convert(graph, false, call.inputs.clone()).ok_or_else(misfit)?)?;
            Ok((convert(graph, true, outputs).ok_or_else(misfit)?, interpreter.take_cuts()))
        })
    }

    /// Like [`Baseline::compare`], but `run` calls the candidate's graphs in place of the interpreter.
    pub fn compare_with(
        &self,
        candidate: &Module,
        dialect: &dyn Dialect,
        has_explicit_state: bool,
        mut run: impl FnMut(GraphId, &[Tensor]) -> Result<Vec<Tensor>, String>,
    ) -> Comparison {
        match Replay::new(self, candidate, dialect, has_explicit_state.then(BTreeMap::new)) {
            Ok(mut replay) => self.judge_calls(|call| {
                Ok((replay.run(call, |_, graph, inputs| run(graph, inputs).map_err(Unchecked::Fails))?, Vec::new()))
            }),
            unbound => self.judge(unbound),
        }
    }

    fn judge(&self, replay: Result<Replay<'_>, String>) -> Comparison {
        let mut replay = match replay {
            Ok(replay) => replay,
            Err(change) => return Comparison { mismatch: Some(Mismatch::Interface(change)), ..Comparison::default() },
        };
        let comparison = self.judge_calls(|call| replay.run_with_cuts(call));
        Comparison { graphs_run: replay.interpreter.graphs_run(), ..comparison }
    }

    fn judge_calls(&self, mut run: impl FnMut(&Call) -> Result<(Vec<Tensor>, Vec<Cut>), Unchecked>) -> Comparison {
        let mut comparison = Comparison::default();
        for (number, call) in self.taken_calls() {
            match run(call) {
                Ok((outputs, cuts)) => self.judge_call(number, call, &outputs, cuts, &mut comparison),
                Err(reason) => comparison.mismatch = Some(Mismatch::Fails { call: number, reason }),
            }
            if !comparison.is_same() {
                break;
            }
        }
        comparison
    }

    fn judge_call(
        &self,
        number: usize,
        call: &Call,
        outputs: &[Tensor],
        mut cuts: Vec<Cut>,
        comparison: &mut Comparison,
    ) {
        let mut judge = |output: &dyn Fn() -> String, expected: &Tensor, found: &Tensor, least_peak, is_quantized| {
            let lost = (self.forgives_overflow && !expected.is_finite()).then(|| expected.to_floats()).flatten();
            let slack =
                Vec::from_iter(lost.into_iter().flatten().map(|x| if x.is_finite() { 0.0 } else { f64::INFINITY }));
            let (difference, before) =
                (Difference::between(expected, found, least_peak, &slack), comparison.difference.clone());
            comparison.difference.include(&difference);
            if !comparison.is_same() {
                return;
            }
            if !self.tolerance.allows(&difference, expected.dtype(), is_quantized) {
                comparison.mismatch = Some(Mismatch::Output { call: number, output: output(), difference });
            }
            if !comparison.is_same() || comparison.difference != before {
                comparison.output = Some(output());
            }
        };
        for cut in &call.cuts {
            let Some(position) = cuts.iter().position(|other| other.key == cut.key) else {
                if !call.is_unusual {
                    comparison.replaced_cut = Some(cut.location.clone());
                }
                return;
            };
            for (expected, found) in cut.operands.iter().zip(&cuts.remove(position).operands) {
                judge(
                    &|| format!("operand of {}", cut.location),
                    expected,
                    found,
                    0.0,
                    expected.element().is_quantized(),
                );
            }
        }
        let entry = &self.entries[call.entry];
        for (position, (expected, found)) in call.outputs.iter().zip(outputs).enumerate() {
            let label = || entry.output_labels[position].clone();
            judge(&label, expected, found, self.least_peak(call, position), entry.is_quantized_output(position));
        }
    }

    fn least_peak(&self, call: &Call, position: usize) -> f64 {
        if call.outputs[position].element_count() >= FEW_ELEMENTS {
            return 0.0;
        }
        let siblings = self.calls.iter().filter(|other| other.entry == call.entry);
        siblings.map(|other| peak(&other.outputs[position])).fold(0.0, f64::max)
    }
}

/// A model that is taking a baseline's calls.
pub(crate) struct Replay<'a> {
    interpreter: Interpreter<'a>,
    bindings: Vec<Binding>,
    state: BTreeMap<Name, Tensor>,
}

impl<'a> Replay<'a> {
    /// Fails with the way in which the interface differs.
    pub fn new(
        baseline: &Baseline,
        module: &'a Module,
        dialect: &'a dyn Dialect,
        explicit_state: Option<BTreeMap<Name, Tensor>>,
    ) -> Result<Replay<'a>, String> {
        let bindings = baseline.entries.iter().map(|entry| entry.bind(module, dialect, explicit_state.is_some()));
        let bindings = bindings.collect::<Result<_, _>>()?;
        let interpreter = baseline.interpreter(module, dialect).with_memo(&baseline.memo, false);
        Ok(Replay { interpreter, bindings, state: explicit_state.unwrap_or_default() })
    }

    pub fn configured(self, configure: impl FnOnce(Interpreter<'a>) -> Interpreter<'a>) -> Replay<'a> {
        Replay { interpreter: configure(self.interpreter), ..self }
    }

    pub fn set_arithmetic(&mut self, arithmetic: ArithmeticMap) {
        self.interpreter.set_arithmetic(arithmetic);
    }

    /// Goes back to the state before the first call.
    pub fn reset(&mut self, explicit_state: Option<&BTreeMap<Name, Tensor>>) -> Result<(), Unchecked> {
        self.state = explicit_state.cloned().unwrap_or_default();
        Ok(self.interpreter.reset()?)
    }

    pub fn limit_work(&mut self, allowance: Option<u64>) {
        self.interpreter.limit_work(allowance.unwrap_or(u64::MAX));
    }

    pub fn take_cuts(&mut self) -> Vec<Cut> {
        self.interpreter.take_cuts()
    }

    pub fn take_peaks(&mut self) -> Peaks {
        self.interpreter.take_peaks()
    }

    fn run_with_cuts(&mut self, call: &Call) -> Result<(Vec<Tensor>, Vec<Cut>), Unchecked> {
        Ok((self.run(call, |interpreter, graph, inputs| interpreter.run(graph, inputs))?, self.take_cuts()))
    }

    /// Returns the outputs that the original has too.
    pub fn run<E: Into<Unchecked>>(
        &mut self,
        call: &Call,
        run: impl FnOnce(&mut Interpreter<'a>, GraphId, &[Tensor]) -> Result<Vec<Tensor>, E>,
    ) -> Result<Vec<Tensor>, Unchecked> {
        let binding = &self.bindings[call.entry];
        let shared = binding.inputs.iter().map(|&position| Ok(call.inputs[position].clone()));
        let state = binding.state.iter().map(|(name, ty)| self.state.get(name).cloned().map_or_else(|| zero(ty), Ok));
        let inputs = shared.chain(state).collect::<Result<Vec<_>, _>>().map_err(Unchecked::Unsupported)?;
        let mut outputs = run(&mut self.interpreter, binding.graph, &inputs).map_err(Into::into)?;
        let state = outputs.split_off(call.outputs.len());
        self.state.extend(binding.state.iter().map(|(name, _)| name.clone()).zip(state));
        Ok(outputs)
    }
}

fn zero(ty: &TensorType) -> Result<Tensor, String> {
    let shape = ty.shape().filter(|_| ty.dtype().is_numeric()).ok_or(format!("state of type {ty} has no zero"))?;
    check_size(ty, &shape)?;
    Ok(Tensor::filled(ty.element.clone(), shape, 0.0))
}
