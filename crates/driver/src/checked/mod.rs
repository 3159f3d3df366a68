//! Rewriting under verification: a rewrite that changes the outputs is found, dropped and reported.

mod bisect;
mod blind_spot;
mod fragile;
mod lessons;
mod reference;

use std::collections::BTreeSet;

use inseam_ir::{Exactness, Module, Name, Origin, Tensor};
use inseam_rewrite::{Journal, Record, Rewriter, Settings};
use inseam_targets::{Precision, Target};
use inseam_verify::{Baseline, Comparison};

use self::bisect::first_true;
use self::fragile::Shaken;
use self::lessons::Lessons;
use self::reference::Reference;
use crate::options::{Resolved, UNROLLED_INTEGER_TOLERANCE, unrolls_integer_state};
use crate::{Changes, Error, Model, Result, RewriteOptions, Stage, State, Verification, prepare};

/// A model that is ready to be rewritten.
pub(crate) struct Job<'a> {
    original: &'a Model,
    pub resolved: Resolved,
    targets: &'a [Target],
    state: State,
    /// With the changes to its interface that were asked for.
    start: Module,
    /// `None` if the whole model is not compared.
    reference: Option<Reference<'a>>,
    /// What is known before the first attempt.
    lessons: Lessons,
    notes: Vec<String>,
    /// Whether a mismatch starts a search for the guilty rewrite, or is an error at once.
    pub searches: bool,
}

/// Rewrites a model. It must be deterministic.
trait Rewrite: Fn(&mut Rewriter<'_>, &mut Module) {}

impl<F: Fn(&mut Rewriter<'_>, &mut Module)> Rewrite for F {}

impl<'a> Job<'a> {
    pub fn new(original: &'a Model, options: &RewriteOptions, targets: &'a [Target]) -> Result<Job<'a>> {
        crate::foreign::check_uncompiled(&original.module)?;
        let (restated, mut notes) = crate::restated(original, options, !targets.is_empty())?;
        let mut resolved = options.resolve(&original.module, restated.dialect())?;
        prepare::adopt_default_shapes(&original.module, &mut resolved, targets)?;
        let mut start = restated.module;
        prepare::pin_inputs(&mut start, &resolved)?;
        for (label, shape) in options.test_shapes(&original.module)? {
            resolved.checking.shapes.entry(label).or_insert(shape);
        }
        let initial_state =
            resolved.with_settings(targets, |settings| prepare::convert_state(&mut start, &settings, options.state))?;
        notes.extend(initial_state.iter().map(|(name, first)| state_note(name, first)));
        reference::bound_controls(&original.module, &mut resolved.checking);
        resolved.checking.finds_overflows = targets.iter().any(|target| target.precision() == Precision::Fp16);

        let explicit_state = (options.state == State::Explicit).then_some(initial_state);
        let reference = (!options.unverified).then(|| Reference::record(original, &resolved.checking, explicit_state));
        let reference = reference.transpose().unwrap_or_else(|reason| {
            notes.push(format!(
                "the whole model could not be run ({reason}), so each rewrite was only checked on its own"
            ));
            None
        });
        let mut lessons = Lessons::default();
        if let Some(spot) = reference.as_ref().and_then(|reference| reference.blind_spot.as_ref()) {
            notes.push(spot.note());
            lessons.fragile = spot.fragile.clone();
        }
        Ok(Job { original, resolved, targets, state: options.state, start, reference, lessons, notes, searches: true })
    }

    pub fn with_settings<T>(&self, work: impl FnOnce(Settings<'_>) -> T) -> T {
        self.with_lessons(&self.lessons, work)
    }

    /// Runs `rewrite` on the model until its result passes.
    pub fn run(&self, rewrite: impl Fn(&mut Rewriter<'_>, &mut Module)) -> Result<(Model, Changes)> {
        let mut lessons = self.lessons.clone();
        loop {
            Stage::Rewriting.begin();
            let (model, journal) = self.attempt(&rewrite, &lessons, self.reference.is_some(), None);
            model.module.validate().map_err(|invalid| {
                Error::unsupported(format!("the rewritten model is malformed, so nothing was written: {invalid}"))
            })?;
            let Some(reference) = &self.reference else { return self.finish(model, journal, lessons, None) };
            let calls = reference.calls_for(&journal);
            let comparison = reference.compare(calls, &reference.as_written(&model)?.module, self.resolved.dialect);
            if self.searches && self.finds_fragile_ops(reference, &journal, comparison.is_same(), &mut lessons) {
                continue;
            }
            let Some(mismatch) = &comparison.mismatch else {
                return self.finish(model, journal, lessons, Some((calls, comparison)));
            };
            if !self.searches {
                return Err(Error::unsupported(format!("the outputs would change: {mismatch}")));
            }
            let Some(guilty) = self.first_guilty(&rewrite, &lessons, reference, &journal) else {
                return Err(Error::unsupported(format!(
                    "the outputs would change even without any rewrite, so nothing was written: {mismatch}"
                )));
            };
            lessons.convict(guilty, mismatch);
        }
    }

    /// What [`Job::run`] would give if every rewrite passed, with or without a comparison of the whole model.
    pub fn rehearse(&self, is_compared: bool, rewrite: impl Fn(&mut Rewriter<'_>, &mut Module)) -> Result<Module> {
        let module = self.attempt(&rewrite, &self.lessons, is_compared, None).0.module;
        self.require_runtime_has(&module).map(|()| module)
    }

    fn with_lessons<T>(&self, lessons: &Lessons, work: impl FnOnce(Settings<'_>) -> T) -> T {
        let spot = self.reference.as_ref().and_then(|reference| reference.blind_spot.as_ref());
        self.resolved.with_settings(self.targets, |settings| {
            let keep = &|node: &_| (settings.keep)(node) || spot.is_some_and(|spot| spot.is_source(node));
            lessons.applied_to(Settings { keep, ..settings }, work)
        })
    }

    /// With `fuel`, it stops after so many rewrites.
    fn attempt(
        &self,
        rewrite: &impl Rewrite,
        lessons: &Lessons,
        is_compared: bool,
        fuel: Option<usize>,
    ) -> (Model, Journal) {
        self.with_lessons(lessons, |settings| {
            let exactness = match settings.exactness {
                Exactness::Accumulating if !is_compared => Exactness::Rounding,
                exactness => exactness,
            };
            let mut rewriter = Rewriter::new(Settings { exactness, fuel: fuel.or(settings.fuel), ..settings });
            let mut module = self.start.clone();
            rewrite(&mut rewriter, &mut module);
            if !rewriter.journal.applied.is_empty() {
                self.original.finish(&mut module);
            }
            restore_declared_outputs(&self.original.module, &mut module);
            (self.original.with_module(module), rewriter.journal)
        })
    }

    /// Whether the model amplifies the rounding of float ops that were rewritten, which are then fragile.
    ///
    /// A comparison that passed speaks for all but the kernels that were replaced.
    fn finds_fragile_ops(
        &self,
        reference: &Reference<'_>,
        journal: &Journal,
        passed: bool,
        lessons: &mut Lessons,
    ) -> bool {
        let rounds = |record: &&Record| !passed && record.exactness > Exactness::Exact && !record.rounds_steps;
        let rounded = journal.applied.iter().filter(rounds).flat_map(|record| record.location.origins());
        let origins = journal.applied.iter().flat_map(|record| &record.unseen_kernels).chain(rounded);
        let suspects = Vec::from_iter(BTreeSet::from_iter(origins.filter(|op| !lessons.fragile.has(op)).cloned()));
        if suspects.is_empty() {
            return false;
        }
        let (call, start) = (reference.first_call(), reference.covered(&self.original.with_module(self.start.clone())));
        let mismatch = |places: &[Origin]| {
            reference.compare(&call, &start.module, &Shaken { dialect: self.resolved.dialect, places }).mismatch
        };
        let Some(first) = mismatch(&suspects) else { return false };
        lessons.fragile.add_amplified(&self.start, &suspects, |places| mismatch(places).is_none());
        lessons.amplification.get_or_insert(format!(
            "the model amplifies rounding: with noise in the last bits of the ops that would be rewritten, {first}. \
             So those that matter, and all before them, got only exact rewrites that keep their kernels"
        ));
        true
    }

    /// The first of the journal's rewrites with which the model fails. `None` if it fails without any.
    fn first_guilty(
        &self,
        rewrite: &impl Rewrite,
        lessons: &Lessons,
        reference: &Reference<'_>,
        journal: &Journal,
    ) -> Option<Record> {
        let (calls, attempt) = (reference.calls_for(journal), |fuel| self.attempt(rewrite, lessons, true, Some(fuel)));
        let fails = |fuel| {
            !reference.compare(calls, &reference.covered(&attempt(fuel).0).module, self.resolved.dialect).is_same()
        };
        (!journal.applied.is_empty() && !lessons.allow_nothing() && !fails(0)).then_some(())?;
        attempt(first_true(journal.applied.len(), fails)).1.applied.pop()
    }

    fn finish(
        &self,
        model: Model,
        mut journal: Journal,
        lessons: Lessons,
        comparison: Option<(&Baseline, Comparison)>,
    ) -> Result<(Model, Changes)> {
        self.require_runtime_has(&model.module)?;
        journal.dropped.splice(..0, lessons.dropped);
        journal.notes.extend(lessons.amplification);
        let changes = self.changes(&model, journal, comparison);
        Ok((model, changes))
    }

    /// Fails if an op needs a later release of the runtime than the one that was named.
    fn require_runtime_has(&self, module: &Module) -> Result<()> {
        let mut nodes = module.graphs().flat_map(|(_, graph)| graph.nodes().map(move |(_, node)| (graph, node)));
        let Some((graph, node)) =
            self.with_settings(|settings| nodes.find(|(graph, node)| !settings.runtime_has(graph, node)))
        else {
            return Ok(());
        };
        let (place, version) = (&node.location, self.resolved.dialect.version(graph, node));
        Err(Error::unsupported(format!(
            "{place} needs version {version} of {}, which that runtime lacks, and no equal graph avoids it",
            node.op
        )))
    }

    fn changes(&self, model: &Model, journal: Journal, comparison: Option<(&Baseline, Comparison)>) -> Changes {
        let overflows = comparison.as_ref().map(|(_, comparison)| comparison.overflows.clone()).unwrap_or_default();
        let verification =
            comparison.map(|(baseline, comparison)| Verification::new(baseline, &comparison, &model.module));
        let mut changes = Changes::new(&journal, verification);
        if unrolls_integer_state(&self.original.module, self.state) {
            changes.warnings.push(format!(
                "a fused integer op was unrolled. No other ops round its gates as the runtime does, so outputs may \
                 differ by a few steps, and the default tolerance is {UNROLLED_INTEGER_TOLERANCE}"
            ));
        }
        changes.warnings.extend(self.resolved.warnings.iter().cloned());
        changes.warnings.extend(model.format.warnings(&self.original.module, &model.module));
        changes.notes.splice(..0, self.notes.iter().cloned());
        if let Some(target) = self.targets.iter().find(|target| target.precision() == Precision::Fp16) {
            changes.warnings.extend(overflows.first().map(|first| {
                let others = if overflows.len() > 1 {
                    format!(", as would {} more", overflows.len() - 1)
                } else {
                    String::new()
                };
                format!(
                    "{} may compute in float16, and `{}` would overflow it at {:.3e}{others}",
                    target.name(),
                    first.tensor,
                    first.peak
                )
            }));
        }
        changes
    }
}

fn state_note(input: &Name, first: &Tensor) -> String {
    let from = match first.uniform_value() {
        Some(0.0) => format!("{} throughout", first.to_floats().unwrap_or_default()[0]),
        _ => "the model's initial state".into(),
    };
    format!("input `{input}` carries state; in the first call it must hold {from}")
}

/// Old files declare shapes for their outputs that the runtime corrects on loading. They are left as they were,
/// except for the empty shape that stands for none: LiteRT's compiled models size their output buffers by it.
fn restore_declared_outputs(original: &Module, module: &mut Module) {
    for (before, after) in original.entries().into_iter().zip(module.entries()) {
        for (&old, new) in original[before].outputs().iter().zip(module[after].outputs().to_vec()) {
            let (declared, value) = (&original[before][old].ty, module[after].value_mut(new));
            if declared.rank() > 0 && !declared.shape_may_equal(&value.ty) {
                value.ty = declared.clone();
            }
        }
    }
}
