//! Finds inputs that the original model takes, and records its calls.

use std::collections::BTreeSet;

use inseam_eval::{ErrorKind, Interpreter};
use inseam_ir::{GraphId, Module, Tensor};
use inseam_ops::Dialect;

use crate::baseline::{Call, first_success, non_finite_count};
use crate::feed::{Feed, Length, Shapes};
use crate::interface::Entry;
use crate::sample::{Narrowing, Spread};
use crate::{Baseline, Settings, Unchecked, WeakOutput, Weakness};

/// Tried in turn until the model takes one.
const FIRST_LENGTHS: [Length; 5] = [1, 8, 32, 64, 224];
const SECOND_LENGTHS: [Length; 5] = [32, 3, 64, 8, 224];
/// A second length at which kernels would write more bytes than this gives way to shorter ones.
const SECOND_WORK: u64 = 1 << 27;
/// How many thresholds are tried on a branch that has not run.
const LANDMARK_CALLS: usize = 9;
/// How many calls are kept in which one axis has a length of its own, and how many in which one is empty.
pub(crate) const CALLS_PER_VARIATION: usize = 3;
/// The bytes that kernels may write in calls that are made only in the hope of better inputs, which is a few seconds.
const RETRY_WORK: u64 = 4 << 30;

impl Baseline {
    /// Calls every entry graph several times on one interpreter. Fails only if none of them can be run.
    pub fn record(module: &Module, dialect: &dyn Dialect, settings: &Settings) -> Result<Baseline, Unchecked> {
        let (recorder, callers) = Recorder::begin(module, dialect, settings)?;
        recorder.finish(callers)
    }

    /// The same calls, with the outputs that `run` gives. If the interpreter cannot evaluate the model, the first
    /// inputs that it would have tried are used.
    pub fn record_with(
        module: &Module,
        dialect: &dyn Dialect,
        settings: &Settings,
        mut run: impl FnMut(GraphId, &[Tensor]) -> Result<Vec<Tensor>, String>,
    ) -> Result<Baseline, Unchecked> {
        // Real runtimes refuse or crash on many empty tensors that the interpreter takes.
        let settings = &Settings { usual_lengths_only: true, ..settings.clone() };
        let mut baseline = match Baseline::record(module, dialect, settings) {
            Err(Unchecked::Unsupported(_)) => Recorder::new(module, dialect, settings).draw_only()?,
            recorded => recorded?,
        };
        for call in &mut baseline.calls {
            call.outputs = run(baseline.entries[call.entry].graph, &call.inputs).map_err(Unchecked::Fails)?;
        }
        Ok(baseline)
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
        return caller.feed.draw(&caller.shapes, Spread::Usual, Narrowing::None).map_err(Unchecked::Unsupported);
    }
    let mut recorder = Recorder { is_compared: false, ..Recorder::new(module, dialect, settings) };
    let shapes = caller.shapes_at(FIRST_LENGTHS);
    recorder.call_at_some_shape(&mut caller, shapes, Spread::Usual)?;
    Ok(recorder.baseline.calls.remove(0).inputs)
}

/// What has been learnt about calling one entry graph.
#[derive(Clone)]
pub(crate) struct Caller {
    pub feed: Feed,
    entry: usize,
    graph: GraphId,
    /// Those of the first call.
    pub shapes: Shapes,
    /// Other shapes that it has taken, or else the same.
    second_shapes: Shapes,
    /// Negative floats have given NaN or infinity where positive ones did not.
    needs_positive: bool,
    /// That of the last call that worked.
    narrowing: Narrowing,
    /// Its lengths are being varied. Most variations fail on any values, so few are tried.
    is_varied: bool,
}

impl Caller {
    fn new(feed: Feed, entry: usize, graph: GraphId) -> Caller {
        let shapes = feed.shapes(FIRST_LENGTHS[0]);
        Caller {
            feed,
            entry,
            graph,
            second_shapes: shapes.clone(),
            shapes,
            needs_positive: false,
            narrowing: Narrowing::None,
            is_varied: false,
        }
    }

    fn is_seeded(&self) -> bool {
        self.feed.domains().next().is_some()
    }

    /// For each length, the shapes in which all axes have it, and then those in which one is the sum of two. Last come
    /// those in which only one input has it.
    pub fn shapes_at(&self, lengths: [Length; 5]) -> Vec<Shapes> {
        let uniform = lengths.map(|length| self.feed.shapes(length));
        let all = uniform.into_iter().flat_map(|shapes| [vec![shapes.clone()], self.feed.with_a_sum(&shapes)].concat());
        let all = all.chain(lengths.into_iter().flat_map(|length| self.feed.with_one_input_at(length)));
        let mut seen = BTreeSet::new();
        all.filter(|shapes| seen.insert(shapes.clone())).collect()
    }
}

pub(crate) struct Recorder<'a> {
    module: &'a Module,
    dialect: &'a dyn Dialect,
    settings: &'a Settings,
    /// Candidates will take the same calls.
    is_compared: bool,
    /// Has seen exactly the recorded calls. Absent after a call that was not kept.
    interpreter: Option<Interpreter<'a>>,
    /// That of the last call that ran to its end.
    last_work: u64,
    retry_work: u64,
    pub baseline: Baseline,
}

impl<'a> Recorder<'a> {
    fn new(module: &'a Module, dialect: &'a dyn Dialect, settings: &'a Settings) -> Recorder<'a> {
        Recorder {
            module,
            dialect,
            settings,
            is_compared: true,
            interpreter: None,
            last_work: 0,
            retry_work: RETRY_WORK,
            baseline: Baseline::empty(module, settings),
        }
    }

    /// Makes the first call of each entry graph.
    pub fn begin(
        module: &'a Module,
        dialect: &'a dyn Dialect,
        settings: &'a Settings,
    ) -> Result<(Self, Vec<Caller>), Unchecked> {
        let mut recorder = Recorder::new(module, dialect, settings);
        let callers = Vec::from_iter(module.entries().into_iter().filter_map(|graph| recorder.start(graph)));
        match recorder.baseline.skipped.first() {
            Some((_, reason)) if callers.is_empty() => Err(reason.clone()),
            _ => Ok((recorder, callers)),
        }
    }

    /// Goes on from a baseline that has only its first calls.
    pub fn resume(module: &'a Module, dialect: &'a dyn Dialect, settings: &'a Settings, baseline: Baseline) -> Self {
        let last_work = baseline.calls.last().map_or(0, |call| call.work);
        Recorder { baseline, last_work, ..Recorder::new(module, dialect, settings) }
    }

    /// Makes the calls after the first.
    pub fn finish(mut self, mut callers: Vec<Caller>) -> Result<Baseline, Unchecked> {
        let is_blind = |weak: &WeakOutput| weak.weakness == Weakness::NeverFinite;
        let blind = Vec::from_iter(callers.iter().flat_map(|caller| self.weak_outputs(caller)).filter(is_blind));
        if !blind.is_empty() && !self.may_retry() {
            return Ok(Baseline { weak_outputs: blind, ..self.baseline });
        }
        // Entry points take turns, since one may read the state that another leaves.
        let extra = [Spread::Usual, Spread::Positive].into_iter().cycle().take(self.settings.extra_calls);
        for spread in [Spread::Positive, Spread::Wide].into_iter().chain(extra) {
            callers.iter_mut().for_each(|caller| self.follow_up(caller, spread));
        }
        for caller in &mut callers {
            while caller.feed.advance() {
                self.call(caller, &caller.shapes.clone(), Spread::Usual)?;
            }
            self.strengthen(caller);
            let weak = self.weak_outputs(caller);
            self.baseline.weak_outputs.extend(weak);
            self.vary_lengths(caller);
        }
        Ok(self.baseline)
    }

    /// Calls of each entry graph that have no outputs yet.
    fn draw_only(mut self) -> Result<Baseline, Unchecked> {
        for (entry, graph) in self.module.entries().into_iter().enumerate() {
            self.baseline.entries.push(Entry::of(self.module, graph, self.dialect, self.settings));
            let mut feed =
                Feed::new(self.module, graph, self.dialect, self.settings).map_err(Unchecked::Unsupported)?;
            let shapes = feed.shapes(FIRST_LENGTHS[0]);
            for spread in [Spread::Usual, Spread::Positive, Spread::Wide] {
                let inputs = feed.draw(&shapes, spread, Narrowing::None).map_err(Unchecked::Unsupported)?;
                self.baseline.calls.push(Call {
                    entry,
                    inputs,
                    outputs: Vec::new(),
                    cuts: Vec::new(),
                    is_unusual: false,
                    work: 0,
                });
            }
        }
        Ok(self.baseline)
    }

    /// Makes the first call of an entry graph.
    fn start(&mut self, graph: GraphId) -> Option<Caller> {
        let entry = self.baseline.entries.len();
        self.baseline.entries.push(Entry::of(self.module, graph, self.dialect, self.settings));
        let feed = Feed::new(self.module, graph, self.dialect, self.settings).map_err(Unchecked::Unsupported);
        let started = feed.and_then(|feed| {
            let mut caller = Caller::new(feed, entry, graph);
            let shapes = caller.shapes_at(FIRST_LENGTHS);
            caller.shapes = self.call_at_some_shape(&mut caller, shapes, Spread::Usual)?;
            caller.second_shapes = caller.shapes.clone();
            Ok(caller)
        });
        started.map_err(|reason| self.baseline.skipped.push((graph, reason))).ok()
    }

    /// Makes one more call. That of [`Spread::Wide`] gives dynamic axes another length, if the model takes one.
    fn follow_up(&mut self, caller: &mut Caller, spread: Spread) {
        if !caller.is_seeded() && !self.baseline.carries_state {
            return;
        }
        let (usual, mut lengths) = (caller.shapes.clone(), SECOND_LENGTHS);
        let size = |shapes: &Shapes| caller.feed.dynamic_elements(shapes).max(1) as u64;
        let work = |length| self.last_work.saturating_mul(size(&caller.feed.shapes(length)) / size(&usual));
        lengths.sort_by_key(|&length| work(length).max(SECOND_WORK));
        let mut shapes = caller.shapes_at(lengths);
        shapes.retain(|other| spread == Spread::Wide && *other != usual);
        shapes.push(usual.clone());
        match self.call_at_some_shape(caller, shapes, spread) {
            Ok(taken) if spread == Spread::Wide => caller.second_shapes = taken,
            Ok(_) => {}
            // The model took such inputs once. If it fails now, there is one call fewer.
            Err(_) => drop(self.call(caller, &usual, Spread::Usual)),
        }
    }

    /// Tries other data while a branch has not run or an output says little.
    fn strengthen(&mut self, caller: &mut Caller) {
        let (reachable, shapes) = (self.module.reachable_from([caller.graph]), caller.shapes.clone());
        let landmarks = caller.feed.domains().map(|domain| domain.landmarks.len()).max().unwrap_or(0);
        let for_branches = (0..landmarks.min(LANDMARK_CALLS)).map(Spread::Landmark).chain([Spread::Usual; 3]);
        let for_both = [Spread::Negative, Spread::Small];
        for spread in for_both.into_iter().chain(for_branches) {
            let is_weak = || for_both.contains(&spread) && !self.weak_outputs(caller).is_empty();
            if caller.is_seeded() && (!reachable.is_subset(&self.baseline.graphs_run) || is_weak()) {
                self.call(caller, &shapes, spread).ok();
            }
        }
    }

    /// Tries the lengths that a rewrite is tempted to rule out: unequal ones on axes of one name, and zero.
    fn vary_lengths(&mut self, caller: &mut Caller) {
        if self.settings.usual_lengths_only {
            return;
        }
        let (apart, empty) = (
            caller.feed.with_one_axis_apart(&caller.second_shapes),
            caller.feed.with_empty_axes(&caller.second_shapes),
        );
        let usual_calls = self.baseline.calls.len();
        caller.is_varied = true;
        for variations in [apart, empty] {
            let taken = variations.iter().filter(|shapes| self.call(caller, shapes, Spread::Usual).is_ok());
            taken.take(CALLS_PER_VARIATION).for_each(drop);
        }
        self.baseline.calls[usual_calls..].iter_mut().for_each(|call| call.is_unusual = true);
    }

    /// Returns the shapes that worked, or else the first failure.
    fn call_at_some_shape(
        &mut self,
        caller: &mut Caller,
        shapes: Vec<Shapes>,
        spread: Spread,
    ) -> Result<Shapes, Unchecked> {
        let (last, mut blind) = (shapes.last().cloned(), None);
        let found = first_success(shapes, |shapes| {
            self.call(caller, &shapes, spread)?;
            // An axis that is too short may leave an average of nothing, or a window that does not fit.
            if (blind.is_some() || Some(&shapes) != last.as_ref()) && self.forget_if_blind() {
                blind.get_or_insert(shapes);
                return Err(Unchecked::Fails("the outputs say nothing".into()));
            }
            Ok(shapes)
        });
        match blind.filter(|_| found.is_err()) {
            Some(shapes) => self.call(caller, &shapes, spread).map(|()| shapes),
            None => found,
        }
    }

    /// Whether the budget has room for another call like the last. If so, that is taken from it.
    fn may_retry(&mut self) -> bool {
        self.retry_work.checked_sub(self.last_work).inspect(|&left| self.retry_work = left).is_some()
    }

    /// Takes back the last call if it was cut at a known op or has an output without a finite number, and if another
    /// can be afforded.
    fn forget_if_blind(&mut self) -> bool {
        let is_blind = |output: &Tensor| non_finite_count([output]) == output.element_count().max(1);
        let says_little =
            |call: &Call| call.outputs.iter().any(is_blind) || call.cuts.iter().any(|cut| cut.is_known_op);
        let forgets = self.baseline.calls.last().is_some_and(says_little) && self.may_retry();
        if forgets {
            self.baseline.calls.pop();
            self.interpreter = None;
        }
        forgets
    }

    /// Records one call. Floats fall back on positive ones if those give fewer NaNs and infinities.
    fn call(&mut self, caller: &mut Caller, shapes: &Shapes, spread: Spread) -> Result<(), Unchecked> {
        let spread = if caller.needs_positive { Spread::Positive } else { spread };
        let (mut call, mut interpreter) = self.attempt(caller, shapes, spread)?;
        let lost = non_finite_count(&call.outputs);
        if lost > 0
            && spread != Spread::Positive
            && caller.is_seeded()
            && let Ok(positive) = self.attempt(caller, shapes, Spread::Positive)
            && non_finite_count(&positive.0.outputs) < lost
        {
            caller.needs_positive = spread == Spread::Usual;
            (call, interpreter) = positive;
        }
        self.baseline.graphs_run.extend(interpreter.graphs_run());
        self.baseline.calls.push(call);
        self.interpreter = Some(interpreter).filter(|_| !(self.settings.stateless && self.baseline.carries_state));
        Ok(())
    }

    /// Runs a call without recording it. While it fails, integers are narrowed, and then settings are brought near 1.
    fn attempt(
        &mut self,
        caller: &mut Caller,
        shapes: &Shapes,
        spread: Spread,
    ) -> Result<(Call, Interpreter<'a>), Unchecked> {
        let has_controls = caller.feed.has_controls();
        let ladder = Narrowing::ladder(caller.feed.domains());
        let mut narrowings = match caller.narrowing {
            Narrowing::NearOne => vec![Narrowing::NearOne],
            last if caller.is_varied => vec![last, ladder[ladder.len() - 1]],
            _ => ladder.iter().copied().chain(has_controls.then_some(Narrowing::NearOne)).collect(),
        };
        narrowings.dedup();
        let mut took_too_long = false;
        first_success(narrowings, |narrowing| {
            if took_too_long && narrowing != Narrowing::NearOne && caller.feed.has_speed() && !caller.is_varied {
                return Err(Unchecked::Fails("other integers would save no work".into()));
            }
            let inputs = caller.feed.draw(shapes, spread, narrowing).map_err(Unchecked::Unsupported)?;
            let mut interpreter = self.interpreter.take().map_or_else(|| self.replay(), Ok)?;
            let (is_tentative, before) = (has_controls && narrowing != Narrowing::NearOne, interpreter.work());
            let allowance = if caller.feed.has_speed() && !caller.is_varied { SECOND_WORK } else { RETRY_WORK };
            interpreter.limit_work(if is_tentative { allowance } else { u64::MAX });
            let outputs = interpreter.run(caller.graph, &inputs);
            let (work, failure) = (interpreter.work() - before, outputs.as_ref().err().map(ToString::to_string));
            tracing::debug!(?shapes, ?spread, ?narrowing, work, failure, "called");
            let outputs = outputs.map_err(|error| match error.kind {
                ErrorKind::Limit if is_tentative => {
                    took_too_long = true;
                    Unchecked::Fails(error.to_string())
                }
                _ => error.into(),
            })?;
            caller.narrowing = narrowing;
            self.last_work = work;
            let cuts = interpreter.take_cuts();
            Ok((Call { entry: caller.entry, inputs, outputs, cuts, is_unusual: false, work }, interpreter))
        })
    }

    /// A new interpreter, in the state that the recorded calls leave.
    fn replay(&self) -> Result<Interpreter<'a>, Unchecked> {
        let mut interpreter =
            self.baseline.interpreter(self.module, self.dialect).with_memo(&self.baseline.memo, self.is_compared);
        for call in self.baseline.calls.iter().filter(|_| self.baseline.carries_state && !self.settings.stateless) {
            interpreter.run(self.baseline.entries[call.entry].graph, &call.inputs)?;
        }
        Ok(interpreter)
    }

    fn weak_outputs(&self, caller: &Caller) -> Vec<WeakOutput> {
        let calls: Vec<&Call> = self.baseline.calls.iter().filter(|call| call.entry == caller.entry).collect();
        // What follows a cut gets the same stand-ins in every call.
        let is_whole = calls.iter().all(|call| call.cuts.is_empty());
        let weakness = |position: usize| {
            let mut results = calls.iter().map(|call| &call.outputs[position]);
            let first = results.clone().next().filter(|first| first.element_count() > 0)?;
            if results.clone().all(|result| non_finite_count([result]) == result.element_count()) {
                return Some(Weakness::NeverFinite);
            }
            let could_vary = caller.is_seeded() || (first.element_count() > 1 && first.uniform().is_some());
            (is_whole && could_vary && results.all(|result| result == first)).then_some(Weakness::Constant)
        };
        let labels = self.baseline.entries[caller.entry].output_labels.iter().enumerate();
        labels.filter_map(|(at, label)| Some(WeakOutput { weakness: weakness(at)?, output: label.clone() })).collect()
    }
}
