//! Replays a baseline's calls on a candidate.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use inseam_eval::{Interpreter, peak};
use inseam_ir::{GraphId, Module, Name, Tensor, TensorType};
use inseam_ops::Dialect;

use crate::baseline::Call;
use crate::difference::Tolerance;
use crate::inspect::{F16_MAX, overflows};
use crate::interface::Binding;
use crate::sample::check_size;
use crate::{Baseline, Difference, Overflow, Unchecked};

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
    /// The candidate's constants, inputs and results that exceeded 65504, if the settings ask for them and it passed.
    pub overflows: Vec<Overflow>,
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
    /// Makes the recorded calls of `candidate`, in order and on one interpreter.
    pub fn compare(&self, candidate: &Module, dialect: &dyn Dialect) -> Comparison {
        self.judge(Replay::new(self, candidate, dialect, None))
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

    /// Makes the recorded calls of a function that stands for an original with one entry point.
    pub fn compare_calls(
        &self,
        mut candidate: impl FnMut(&[Tensor]) -> Result<Vec<Tensor>, inseam_eval::Error>,
    ) -> Comparison {
        self.judge_calls(|call| Ok(candidate(&call.inputs)?))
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
            Ok(mut replay) => self
                .judge_calls(|call| replay.run(call, |_, graph, inputs| run(graph, inputs).map_err(Unchecked::Fails))),
            unbound => self.judge(unbound),
        }
    }

    fn judge(&self, replay: Result<Replay<'_>, String>) -> Comparison {
        let mut replay = match replay {
            Ok(replay) => replay,
            Err(change) => return Comparison { mismatch: Some(Mismatch::Interface(change)), ..Comparison::default() },
        };
        let comparison =
            self.judge_calls(|call| replay.run(call, |interpreter, graph, inputs| interpreter.run(graph, inputs)));
        let is_wanted = self.finds_overflows && comparison.is_same();
        let overflows = if is_wanted { overflows(replay.module, replay.interpreter.peaks()) } else { Vec::new() };
        Comparison { graphs_run: replay.interpreter.graphs_run(), overflows, ..comparison }
    }

    fn judge_calls(&self, mut run: impl FnMut(&Call) -> Result<Vec<Tensor>, Unchecked>) -> Comparison {
        let mut comparison = Comparison::default();
        for (number, call) in (1..).zip(&self.calls).take(self.call_limit) {
            match run(call) {
                Ok(outputs) => self.judge_call(number, call, &outputs, &mut comparison),
                Err(reason) => comparison.mismatch = Some(Mismatch::Fails { call: number, reason }),
            }
            if !comparison.is_same() {
                break;
            }
        }
        comparison
    }

    fn judge_call(&self, number: usize, call: &Call, outputs: &[Tensor], comparison: &mut Comparison) {
        let labels = &self.entries[call.entry].output_labels;
        for (position, (expected, found)) in call.outputs.iter().zip(outputs).enumerate() {
            let difference = Difference::between(expected, found, self.least_peak(call, position), &[]);
            let before = comparison.difference.clone();
            comparison.difference.include(&difference);
            if !comparison.is_same() {
                continue;
            }
            let output = &labels[position];
            if !self.tolerance.allows(&difference, expected) {
                comparison.mismatch = Some(Mismatch::Output { call: number, output: output.clone(), difference });
            }
            if !comparison.is_same() || comparison.difference != before {
                comparison.output = Some(output.clone());
            }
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
    module: &'a Module,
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
        let bindings = baseline.entries.iter().map(|entry| entry.bind(module, explicit_state.is_some()));
        let bindings = bindings.collect::<Result<_, _>>()?;
        let interpreter = Interpreter::new(module, dialect).with_memo(&baseline.memo, false);
        Ok(Replay {
            module,
            interpreter: if baseline.finds_overflows { interpreter.with_peak_limit(F16_MAX) } else { interpreter },
            bindings,
            state: explicit_state.unwrap_or_default(),
        })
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
