//! Records what the original model does.

use std::collections::BTreeSet;
use std::fmt;

use inseam_eval::{ErrorKind, Interpreter, Memo};
use inseam_ir::{Def, GraphId, Module, Tensor};
use inseam_ops::Dialect;

use crate::Settings;
use crate::difference::Tolerance;
use crate::feed::{Feed, Length};
use crate::interface::Entry;
use crate::sample::{Narrowing, Spread};

/// Tried in turn until the model takes one.
const FIRST_LENGTHS: [Length; 5] = [1, 8, 32, 64, 224];
const SECOND_LENGTHS: [Length; 5] = [32, 2, 64, 8, 224];
/// How many thresholds are tried on a branch that has not run.
const LANDMARK_CALLS: usize = 9;

/// Why the original could not be run.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unchecked {
    /// The model may be fine, but the interpreter cannot evaluate it.
    #[error("{0}")]
    Unsupported(String),
    /// It fails on every input that was tried.
    #[error("{0}")]
    Fails(String),
}

impl From<inseam_eval::Error> for Unchecked {
    fn from(error: inseam_eval::Error) -> Unchecked {
        match error.kind {
            ErrorKind::Unsupported | ErrorKind::Limit => Unchecked::Unsupported(error.to_string()),
            ErrorKind::BadData | ErrorKind::Invalid => Unchecked::Fails(error.to_string()),
        }
    }
}

/// An output that would hide many a wrong rewrite.
#[derive(Clone, Debug, PartialEq)]
pub struct WeakOutput {
    pub output: String,
    pub weakness: Weakness,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weakness {
    /// Every element was NaN or infinite in every call.
    NeverFinite,
    /// It was the same in every call.
    Constant,
}

impl fmt::Display for WeakOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.weakness {
            Weakness::NeverFinite => write!(f, "output `{}` held only NaN or infinity", self.output),
            Weakness::Constant => write!(f, "output `{}` did not vary with the inputs", self.output),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Call {
    /// A position in [`Baseline::entries`].
    pub entry: usize,
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
}

/// A series of calls of the original model, with their results.
#[derive(Clone, Debug)]
pub struct Baseline {
    pub(crate) entries: Vec<Entry>,
    pub(crate) calls: Vec<Call>,
    /// How many of them a candidate takes at most.
    pub(crate) call_limit: usize,
    pub(crate) tolerance: Tolerance,
    pub(crate) stateless: bool,
    pub(crate) finds_overflows: bool,
    pub(crate) memo: Memo,
    graphs_run: BTreeSet<GraphId>,
    skipped: Vec<(GraphId, Unchecked)>,
    weak_outputs: Vec<WeakOutput>,
}

impl Baseline {
    /// Calls every entry graph several times on one interpreter. Fails only if none of them can be run.
    pub fn record(module: &Module, dialect: &dyn Dialect, settings: &Settings) -> Result<Baseline, Unchecked> {
        let mut recorder = Recorder::new(module, dialect, settings);
        let mut callers: Vec<Caller> = module.entries().into_iter().filter_map(|graph| recorder.start(graph)).collect();
        if let (true, Some((_, reason))) = (callers.is_empty(), recorder.baseline.skipped.first()) {
            return Err(reason.clone());
        }
        let is_blind = |weak: &WeakOutput| settings.stops_if_blind && weak.weakness == Weakness::NeverFinite;
        let blind = Vec::from_iter(callers.iter().flat_map(|caller| recorder.weak_outputs(caller)).filter(is_blind));
        if !blind.is_empty() {
            return Ok(Baseline { weak_outputs: blind, ..recorder.baseline });
        }
        // Entry points take turns, since one may read the state that another leaves.
        let extra = [Spread::Usual, Spread::Positive].into_iter().cycle().take(settings.extra_calls);
        for spread in [Spread::Positive, Spread::Wide].into_iter().chain(extra) {
            callers.iter_mut().for_each(|caller| recorder.follow_up(caller, spread));
        }
        for caller in &mut callers {
            recorder.strengthen(caller);
            let weak = recorder.weak_outputs(caller);
            recorder.baseline.weak_outputs.extend(weak);
        }
        Ok(recorder.baseline)
    }

    /// The same calls, with the outputs that `run` gives. If the interpreter cannot evaluate the model, the first
    /// inputs that it would have tried are used.
    pub fn record_with(
        module: &Module,
        dialect: &dyn Dialect,
        settings: &Settings,
        mut run: impl FnMut(GraphId, &[Tensor]) -> Result<Vec<Tensor>, String>,
    ) -> Result<Baseline, Unchecked> {
        let mut baseline = match Baseline::record(module, dialect, settings) {
            Err(Unchecked::Unsupported(_)) => Recorder::new(module, dialect, settings).draw_only()?,
            recorded => recorded?,
        };
        for call in &mut baseline.calls {
            call.outputs = run(baseline.entries[call.entry].graph, &call.inputs).map_err(Unchecked::Fails)?;
        }
        Ok(baseline)
    }

    pub fn call_count(&self) -> usize {
        self.calls.len()
    }

    /// A quick test of whether rounding matters: it makes the first call of each entry graph, and allows for rounding,
    /// or for `share` of an output's peak.
    pub fn first_calls(&self, share: Option<f64>) -> Baseline {
        let tolerance = match (self.tolerance, share) {
            (Tolerance::Share(own), Some(share)) => Tolerance::Share(own.max(share)),
            (_, Some(share)) => Tolerance::Share(share),
            (Tolerance::Exact, None) => Tolerance::Rounding,
            (own, None) => own,
        };
        Baseline { tolerance, call_limit: self.entries.len(), finds_overflows: false, ..self.clone() }
    }

    /// The graphs of the original that ran. A rewrite in any other is not covered.
    pub fn graphs_run(&self) -> &BTreeSet<GraphId> {
        &self.graphs_run
    }

    /// The entry graphs that could not be run.
    pub fn skipped_entries(&self) -> &[(GraphId, Unchecked)] {
        &self.skipped
    }

    pub fn weak_outputs(&self) -> &[WeakOutput] {
        &self.weak_outputs
    }
}

/// The inputs of the first call that a [`Baseline`] makes of an entry graph. The graph is run only if some are seeded.
pub fn first_inputs(
    module: &Module,
    graph: GraphId,
    dialect: &dyn Dialect,
    settings: &Settings,
) -> Result<Vec<Tensor>, Unchecked> {
    let mut caller =
        Caller::new(Feed::new(module, graph, dialect, settings).map_err(Unchecked::Unsupported)?, 0, graph);
    if !caller.is_seeded() {
        return caller.feed.draw(1, Spread::Usual, Narrowing::None).map_err(Unchecked::Unsupported);
    }
    let mut recorder = Recorder { is_compared: false, ..Recorder::new(module, dialect, settings) };
    recorder.call_at_some_length(&mut caller, &FIRST_LENGTHS, Spread::Usual)?;
    Ok(recorder.baseline.calls.remove(0).inputs)
}

/// What has been learnt about calling one entry graph.
struct Caller {
    feed: Feed,
    entry: usize,
    graph: GraphId,
    length: Length,
    /// Negative floats have given NaN or infinity where positive ones did not.
    needs_positive: bool,
}

impl Caller {
    fn new(feed: Feed, entry: usize, graph: GraphId) -> Caller {
        Caller { feed, entry, graph, length: 1, needs_positive: false }
    }

    fn is_seeded(&self) -> bool {
        self.feed.domains().next().is_some()
    }
}

struct Recorder<'a> {
    module: &'a Module,
    dialect: &'a dyn Dialect,
    settings: &'a Settings,
    carries_state: bool,
    /// Candidates will take the same calls.
    is_compared: bool,
    /// Has seen exactly the recorded calls. Absent after a call that was not kept.
    interpreter: Option<Interpreter<'a>>,
    baseline: Baseline,
}

impl<'a> Recorder<'a> {
    fn new(module: &'a Module, dialect: &'a dyn Dialect, settings: &'a Settings) -> Recorder<'a> {
        let has_state = module.graphs().any(|(_, graph)| {
            graph.nodes().any(|(_, node)| node.has_effects) || graph.values().any(|(_, v)| matches!(v.def, Def::State))
        });
        let baseline = Baseline {
            entries: Vec::new(),
            calls: Vec::new(),
            call_limit: usize::MAX,
            tolerance: match settings.tolerance {
                _ if settings.exact => Tolerance::Exact,
                share => share.map_or(Tolerance::Rounding, Tolerance::Share),
            },
            stateless: settings.stateless,
            finds_overflows: settings.finds_overflows,
            memo: settings.memo.clone(),
            graphs_run: BTreeSet::new(),
            skipped: Vec::new(),
            weak_outputs: Vec::new(),
        };
        Recorder { module, dialect, settings, carries_state: has_state, is_compared: true, interpreter: None, baseline }
    }

    /// Calls of each entry graph that have no outputs yet.
    fn draw_only(mut self) -> Result<Baseline, Unchecked> {
        for (entry, graph) in self.module.entries().into_iter().enumerate() {
            self.baseline.entries.push(Entry::of(self.module, graph, self.settings));
            let mut feed =
                Feed::new(self.module, graph, self.dialect, self.settings).map_err(Unchecked::Unsupported)?;
            for spread in [Spread::Usual, Spread::Positive, Spread::Wide] {
                let inputs = feed.draw(FIRST_LENGTHS[0], spread, Narrowing::None).map_err(Unchecked::Unsupported)?;
                self.baseline.calls.push(Call { entry, inputs, outputs: Vec::new() });
            }
        }
        Ok(self.baseline)
    }

    /// Makes the first call of an entry graph.
    fn start(&mut self, graph: GraphId) -> Option<Caller> {
        let entry = self.baseline.entries.len();
        self.baseline.entries.push(Entry::of(self.module, graph, self.settings));
        let feed = Feed::new(self.module, graph, self.dialect, self.settings).map_err(Unchecked::Unsupported);
        let started = feed.and_then(|feed| {
            let mut caller = Caller::new(feed, entry, graph);
            caller.length = self.call_at_some_length(&mut caller, &FIRST_LENGTHS, Spread::Usual)?;
            Ok(caller)
        });
        started.map_err(|reason| self.baseline.skipped.push((graph, reason))).ok()
    }

    /// Makes one more call. That of [`Spread::Wide`] gives dynamic axes another length, if the model takes one.
    fn follow_up(&mut self, caller: &mut Caller, spread: Spread) {
        if !caller.is_seeded() && !self.carries_state {
            return;
        }
        let usual = caller.feed.shapes(caller.length);
        let is_other = |&length: &Length| spread == Spread::Wide && caller.feed.shapes(length) != usual;
        let lengths: Vec<Length> = SECOND_LENGTHS.into_iter().filter(is_other).chain([caller.length]).collect();
        if self.call_at_some_length(caller, &lengths, spread).is_err() {
            // The model took such inputs once. If it fails now, there is one call fewer.
            self.call(caller, caller.length, Spread::Usual).ok();
        }
    }

    /// Tries other data while a branch has not run or an output says little.
    fn strengthen(&mut self, caller: &mut Caller) {
        let reachable = self.module.reachable_from([caller.graph]);
        let landmarks = caller.feed.domains().map(|domain| domain.landmarks.len()).max().unwrap_or(0);
        let for_branches = (0..landmarks.min(LANDMARK_CALLS)).map(Spread::Landmark).chain([Spread::Usual; 3]);
        let for_both = [Spread::Negative, Spread::Small];
        for spread in for_both.into_iter().chain(for_branches) {
            let is_weak = || for_both.contains(&spread) && !self.weak_outputs(caller).is_empty();
            if caller.is_seeded() && (!reachable.is_subset(&self.baseline.graphs_run) || is_weak()) {
                self.call(caller, caller.length, spread).ok();
            }
        }
    }

    /// Returns the length that worked, or else the first failure.
    fn call_at_some_length(
        &mut self,
        caller: &mut Caller,
        lengths: &[Length],
        spread: Spread,
    ) -> Result<Length, Unchecked> {
        let mut tried = BTreeSet::new();
        let lengths: Vec<Length> = lengths.iter().copied().filter(|&n| tried.insert(caller.feed.shapes(n))).collect();
        let (last, mut blind) = (lengths.last().copied(), None);
        let found = first_success(lengths, |length| {
            self.call(caller, length, spread)?;
            // An axis that is too short may leave an average of nothing.
            if (blind.is_some() || Some(length) != last) && !self.settings.stops_if_blind && self.forget_if_blind() {
                blind.get_or_insert(length);
                return Err(Unchecked::Fails("an output holds no finite number".into()));
            }
            Ok(length)
        });
        match blind.filter(|_| found.is_err()) {
            Some(length) => self.call(caller, length, spread).map(|()| length),
            None => found,
        }
    }

    /// Takes back the last call if one of its outputs has no finite number.
    fn forget_if_blind(&mut self) -> bool {
        let is_blind = |output: &Tensor| non_finite_count([output]) == output.element_count().max(1);
        let forgotten = self.baseline.calls.pop_if(|call| call.outputs.iter().any(is_blind));
        self.interpreter.take_if(|_| forgotten.is_some());
        forgotten.is_some()
    }

    /// Records one call. Floats fall back on positive ones if those give fewer NaNs and infinities.
    fn call(&mut self, caller: &mut Caller, length: Length, spread: Spread) -> Result<(), Unchecked> {
        let spread = if caller.needs_positive { Spread::Positive } else { spread };
        let (mut call, mut interpreter) = self.attempt(caller, length, spread)?;
        let lost = non_finite_count(&call.outputs);
        if lost > 0
            && spread != Spread::Positive
            && caller.is_seeded()
            && let Ok(positive) = self.attempt(caller, length, Spread::Positive)
            && non_finite_count(&positive.0.outputs) < lost
        {
            caller.needs_positive = spread == Spread::Usual;
            (call, interpreter) = positive;
        }
        self.baseline.graphs_run.extend(interpreter.graphs_run());
        self.baseline.calls.push(call);
        self.interpreter = Some(interpreter).filter(|_| !(self.settings.stateless && self.carries_state));
        Ok(())
    }

    /// Runs a call without recording it, with narrower integers for as long as it fails.
    fn attempt(
        &mut self,
        caller: &mut Caller,
        length: Length,
        spread: Spread,
    ) -> Result<(Call, Interpreter<'a>), Unchecked> {
        let narrowings = Narrowing::ladder(caller.feed.domains());
        first_success(narrowings.iter().copied(), |narrowing| {
            let inputs = caller.feed.draw(length, spread, narrowing).map_err(Unchecked::Unsupported)?;
            let mut interpreter = self.interpreter.take().map_or_else(|| self.replay(), Ok)?;
            let outputs = interpreter.run(caller.graph, &inputs)?;
            Ok((Call { entry: caller.entry, inputs, outputs }, interpreter))
        })
    }

    /// A new interpreter, in the state that the recorded calls leave.
    fn replay(&self) -> Result<Interpreter<'a>, Unchecked> {
        let mut interpreter =
            Interpreter::new(self.module, self.dialect).with_memo(&self.baseline.memo, self.is_compared);
        for call in self.baseline.calls.iter().filter(|_| self.carries_state && !self.settings.stateless) {
            interpreter.run(self.baseline.entries[call.entry].graph, &call.inputs)?;
        }
        Ok(interpreter)
    }

    fn weak_outputs(&self, caller: &Caller) -> Vec<WeakOutput> {
        let calls: Vec<&Call> = self.baseline.calls.iter().filter(|call| call.entry == caller.entry).collect();
        let weakness = |position: usize| {
            let mut results = calls.iter().map(|call| &call.outputs[position]);
            let first = results.clone().next().filter(|first| first.element_count() > 0)?;
            if results.clone().all(|result| non_finite_count([result]) == result.element_count()) {
                return Some(Weakness::NeverFinite);
            }
            let could_vary = caller.is_seeded() || (first.element_count() > 1 && first.uniform().is_some());
            (could_vary && results.all(|result| result == first)).then_some(Weakness::Constant)
        };
        let labels = self.baseline.entries[caller.entry].output_labels.iter().enumerate();
        labels.filter_map(|(at, label)| Some(WeakOutput { weakness: weakness(at)?, output: label.clone() })).collect()
    }
}

/// Tries each option until one works or is unsupported. Otherwise gives the first failure.
pub(crate) fn first_success<O, T>(
    options: impl IntoIterator<Item = O>,
    mut attempt: impl FnMut(O) -> Result<T, Unchecked>,
) -> Result<T, Unchecked> {
    let mut first = None;
    for option in options {
        match attempt(option) {
            Err(failure @ Unchecked::Fails(_)) => first = first.or(Some(failure)),
            settled => return settled,
        }
    }
    Err(first.unwrap_or_else(|| Unchecked::Fails("there are no inputs to try".into())))
}

pub(crate) fn non_finite_count<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> usize {
    let floats = tensors.into_iter().filter(|tensor| !tensor.is_finite()).filter_map(Tensor::to_floats);
    floats.flatten().filter(|value| !value.is_finite()).count()
}
