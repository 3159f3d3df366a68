//! Makes attempts at a model until one passes. Each that fails rules something out for the next.

use std::cell::RefCell;

use inseam_ir::{Exactness, Module};
use inseam_rewrite::{Journal, Record, Rewriter, Settings};
use inseam_targets::Target;
use inseam_verify::{Baseline, Comparison};

use super::amplification::NoiseTest;
use super::bisect::first_true;
use super::device::DeviceCheck;
use super::measurement::Measurement;
use super::reference::Reference;
use super::{Constraints, Job, OnMismatch, Outcome};
use crate::options::{UNROLLED_INTEGER_TOLERANCE, unrolls_integer_state};
use crate::{Changes, Error, Result, Stage, Verification};

const WITHHELD: &str = "the model could be made to load, but its outputs would then be wrong there. If your inputs are \
                        unlike those that were tried, give --inputs; --approximate makes it load all the same";

/// Rewrites a model. With a device check, it gives the measurement of its result.
pub(super) trait Rewrite: Fn(&mut Rewriter<'_>, &mut Module, IsDoomed<'_>) -> Option<Measurement> {}

impl<F: Fn(&mut Rewriter<'_>, &mut Module, IsDoomed<'_>) -> Option<Measurement>> Rewrite for F {}

/// For work that has no device check.
pub(super) fn unmeasured(rewrite: impl Fn(&mut Rewriter<'_>, &mut Module)) -> impl Rewrite {
    move |rewriter: &mut Rewriter<'_>, module: &mut Module, _: IsDoomed<'_>| {
        rewrite(rewriter, module);
        None
    }
}

/// Whether the rewrites so far already rule out the attempt, which then need not be finished.
pub(super) type IsDoomed<'a> = &'a dyn Fn(&Journal) -> bool;

/// What an attempt tells and asks the checks while it is being made.
pub(super) struct Hooks<'a> {
    on_rounding: &'a (dyn Fn() + Sync),
    is_doomed: IsDoomed<'a>,
}

impl Hooks<'_> {
    pub const NONE: Hooks<'static> = Hooks { on_rounding: &|| (), is_doomed: &|_| false };
}

impl Job<'_> {
    pub(super) fn run_until_right(&self, rewrite: &impl Rewrite, check: Option<&DeviceCheck<'_>>) -> Result<Outcome> {
        let (mut constraints, mut first_to_load) = (self.constraints.clone(), None);
        let searches = self.on_mismatch != OnMismatch::Fail;
        let noise = self.reference.as_ref().filter(|_| searches);
        let noise = noise.map(|reference| NoiseTest::new(reference, self.resolved.dialect, &self.start));
        loop {
            Stage::Rewriting.begin();
            let foreseen = RefCell::new(None);
            let is_doomed = |journal: &Journal| {
                let mut foreseen = foreseen.borrow_mut();
                *foreseen = foreseen.take().or_else(|| noise.as_ref()?.run(journal, false, &constraints));
                foreseen.is_some()
            };
            let (module, journal, measurement) = match &self.reference {
                Some(reference) => reference.while_rewriting(|on_rounding| {
                    self.attempt(rewrite, &constraints, true, Hooks { on_rounding, is_doomed: &is_doomed })
                }),
                None => self.attempt(rewrite, &constraints, self.is_measured_later, Hooks::NONE),
            };
            module.validate().map_err(|invalid| {
                Error::unsupported(format!("the rewritten model is malformed, so nothing was written: {invalid}"))
            })?;
            let Some(reference) = &self.reference else { return self.finish(module, journal, constraints, None) };
            if !constraints.bind() && journal.dropped.is_empty() {
                constraints.unconstrained = Some(module.clone());
            }
            if let Some((noise, amplified)) = noise.as_ref().zip(foreseen.take()) {
                noise.constrain(amplified, &mut constraints);
                continue;
            }
            // The model is compared as it comes back from its bytes, so that the writer is checked too.
            let written = self.original.with_module(reference.covered(&module, self.resolved.dialect)).reread()?;
            let (calls, comparison) = reference.check(&journal, &written.module, self.resolved.dialect);
            drop(written);
            tracing::debug!(mismatch = comparison.mismatch.as_ref().map(ToString::to_string), "compared");
            if let Some(noise) = &noise
                && let Some(amplified) = noise.run(&journal, !comparison.is_same(), &constraints)
            {
                noise.constrain(amplified, &mut constraints);
                continue;
            }
            if let Some(mismatch) = &comparison.mismatch {
                let calls = calls.only(mismatch.call());
                let faulty = self.first_faulty(reference, &calls, &journal).ok_or_else(|| match searches {
                    true => {
                        format!("the outputs would change even without any rewrite, so nothing was written: {mismatch}")
                    }
                    false => format!("the outputs would change: {mismatch}"),
                });
                constraints.ban(faulty.map_err(Error::unsupported)?, mismatch);
                continue;
            }
            let compared = Some((&*calls, comparison));
            let Some(check) = check else { return self.finish(module, journal, constraints, compared) };
            // A model that was stopped early is only reported on.
            let is_whole_run = measurement.is_some();
            let after = match measurement {
                Some(measurement) => check.completed_if_it_loads(measurement),
                None => self.with_settings(|settings| check.measure(&settings, &module)),
            };
            let before = constraints.clone();
            if is_whole_run && check.constrain(&after, &journal, &mut constraints) {
                if first_to_load.is_none() && check.has_come_to_load(&after) {
                    first_to_load = Some((self.finish(module, journal, before, compared)?, after));
                }
                continue;
            }
            let (mut outcome, after) = match first_to_load.filter(|_| !after.execution.loads) {
                Some(loading) if self.may_load_wrong() => loading,
                withheld => {
                    let mut outcome = self.finish(module, journal, constraints, compared)?;
                    outcome.changes.warnings.extend(withheld.map(|_| WITHHELD.into()));
                    (outcome, after)
                }
            };
            let (hazards, note) = check.diagnose(&after, true);
            let is_worse = after.wrong_rungs().into_iter().any(|rung| check.is_worse(&after, rung));
            if is_worse { &mut outcome.changes.warnings } else { &mut outcome.changes.notes }.extend(note);
            outcome.changes.device = check.summary(&after);
            return Ok(Outcome { hazards, ..outcome });
        }
    }

    /// Whether a model that loads, with its hazards told, is of more use than one that does not load. An application
    /// can ask an accelerator for more precision, but not a microcontroller.
    fn may_load_wrong(&self) -> bool {
        !self.targets.iter().any(Target::is_alone)
            || self.with_settings(|settings| settings.exactness == Exactness::Approximate)
    }

    pub(super) fn attempt(
        &self,
        rewrite: &impl Rewrite,
        constraints: &Constraints,
        is_compared: bool,
        Hooks { on_rounding, is_doomed }: Hooks<'_>,
    ) -> (Module, Journal, Option<Measurement>) {
        self.with_constraints(constraints, |settings| {
            let exactness = match settings.exactness {
                Exactness::Accumulating if !is_compared => Exactness::Rounding,
                exactness => exactness,
            };
            let records_edits = self.reference.is_some() || self.watching.needs_edits();
            let mut rewriter = Rewriter::new(Settings { exactness, records_edits, on_rounding, ..settings });
            let mut module = self.start.clone();
            rewriter.end_stage("prepare", &module);
            let mut measurement = rewrite(&mut rewriter, &mut module, is_doomed);
            if let Some(earlier) = self.watching.rewind(&mut rewriter.journal, &self.start) {
                (module, measurement) = (earlier, None);
            }
            if !rewriter.journal.applied.is_empty() {
                self.original.finish(&mut module);
            }
            restore_declared_outputs(&self.original.module, &mut module);
            (module, rewriter.journal, measurement)
        })
    }

    /// The first of the journal's rewrites with which the model fails these calls. `None` if it fails without any.
    fn first_faulty(&self, reference: &Reference, calls: &Baseline, journal: &Journal) -> Option<Record> {
        let dialect = self.resolved.dialect;
        let fails = |module: &Module| !reference.compare(calls, &reference.covered(module, dialect), dialect).is_same();
        match self.on_mismatch {
            OnMismatch::Bisect if !journal.applied.is_empty() && !fails(&self.start) => {
                let count = first_true(journal.applied.len(), |count| {
                    journal.replay(count).is_none_or(|module| fails(&module))
                });
                Some(journal.applied[count - 1].clone())
            }
            OnMismatch::DropLoosest => journal.applied.iter().rev().max_by_key(|record| record.exactness).cloned(),
            _ => None,
        }
    }

    fn finish(
        &self,
        module: Module,
        mut journal: Journal,
        constraints: Constraints,
        comparison: Option<(&Baseline, Comparison)>,
    ) -> Result<Outcome> {
        self.require_runtime_has(&module)?;
        journal.dropped.splice(..0, constraints.dropped.clone());
        journal.notes.extend(constraints.amplification.clone());
        let verification = comparison.map(|(baseline, comparison)| Verification::new(baseline, &comparison, &module));
        let (model, mut changes) = (self.original.with_module(module), Changes::new(&journal, verification));
        changes.interface = self.ports.clone();
        changes.rewrites.extend(self.change_of_state.clone());
        self.watching.print(&self.original, &journal, &mut changes)?;
        changes.notes.splice(..0, self.notes.iter().cloned());
        changes.warnings.splice(..0, self.warnings.iter().cloned());
        if unrolls_integer_state(&self.original.module, self.state) {
            changes.warnings.push(format!(
                "a fused integer op was unrolled. No other ops round its gates as the runtime does, so outputs may \
                 differ by a few steps, and the default tolerance is {UNROLLED_INTEGER_TOLERANCE}"
            ));
        }
        changes.warnings.extend(model.format.warnings(&self.original.module, &model.module));
        Ok(Outcome { model, changes, hazards: Vec::new(), constraints })
    }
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
