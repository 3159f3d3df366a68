//! Rewriting under verification: a rewrite that changes the outputs is found, dropped and reported.

mod amplification;
mod bisect;
mod blind_spot;
mod constraints;
mod device;
mod diagnosis;
mod fragile;
mod measurement;
mod narrowing;
mod reference;
mod repair;
mod until_right;
mod watching;

use std::collections::BTreeSet;

use inseam_ir::{Module, Name, Tensor};
use inseam_plan::Planner;
use inseam_rewrite::{Rewriter, Settings, with_shape_guards};
use inseam_targets::Target;
use inseam_verify::{Baseline, Unchecked, entry_inputs};

pub(crate) use self::bisect::first_true;
pub(crate) use self::constraints::Constraints;
use self::device::DeviceCheck;
use self::fragile::Fragile;
use self::reference::Reference;
pub(crate) use self::reference::STEP_NOISE;
use self::until_right::{Hooks, IsDoomed, unmeasured};
use self::watching::Watching;
use crate::hazard::Hazard;
use crate::interface::{Guide, PortChange};
use crate::options::Resolved;
use crate::{Changes, Error, Model, Precision, Result, RewriteCount, RewriteOptions, State, prepare};

/// A model that is ready to be rewritten.
pub(crate) struct Job<'a> {
    /// With the interface that was asked for.
    original: Model,
    ports: Vec<PortChange>,
    pub resolved: Resolved,
    targets: &'a [Target],
    state: State,
    change_of_state: Option<RewriteCount>,
    precision: Precision,
    watching: Watching,
    /// With its shapes and values pinned, and its state converted.
    start: Module,
    /// `None` if the whole model is not compared.
    reference: Option<Reference>,
    is_measured_later: bool,
    was_converted: bool,
    /// What is known before the first attempt.
    constraints: Constraints,
    notes: Vec<String>,
    warnings: Vec<String>,
    pub on_mismatch: OnMismatch,
}

/// What follows when the outputs of the whole model differ.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OnMismatch {
    /// The journal is replayed to find the first rewrite with which they do.
    Bisect,
    /// The loosest rewrite is dropped. This is for rewrites of something other than the model, which cannot be run.
    DropLoosest,
    Fail,
}

/// A model that has passed.
pub(crate) struct Outcome {
    pub model: Model,
    pub changes: Changes,
    /// Where it is still wrong in its devices' arithmetic.
    pub hazards: Vec<Hazard>,
    /// What the checks have ruled out.
    pub constraints: Constraints,
}

impl<'a> Job<'a> {
    pub fn new(model: &Model, options: &RewriteOptions, targets: &'a [Target]) -> Result<Job<'a>> {
        crate::foreign::check_uncompiled(&model.module)?;
        let (model, in_floats) = &prepare::without_dynamic_range(model, options, targets);
        let changed = options.interface.apply(model, &options.inputs, Guide::Targets(targets))?;
        let (original, options) = (&changed.model, &options.clone().inputs(changed.inputs.clone()));
        let (restated, notes) = crate::restated(original, options, !targets.is_empty())?;
        let mut notes = [changed.notes.clone(), notes].concat();
        let mut resolved = options.resolve(&original.module, restated.dialect())?;
        let given = given_inputs(&resolved.checking);
        prepare::adopt_default_shapes(&original.module, &mut resolved, targets)?;
        let mut warnings = [changed.warnings.clone(), std::mem::take(&mut resolved.warnings)].concat();
        warnings.extend(in_floats.clone());
        let mut start = restated.module;
        if targets.iter().any(Target::is_alone) && original.format.store_inline(&mut start) {
            notes.push(format!("{}, so they are now within it", prepare::APPENDED_WEIGHTS));
        }
        prepare::pin_inputs(&mut start, &resolved)?;
        for (label, shape) in options.test_shapes(&original.module)? {
            resolved.checking.shapes.entry(label).or_insert(shape);
        }
        let change_of_state = prepare::change_of_state(&start, options.state);
        let initial_state =
            resolved.with_settings(targets, |settings| prepare::convert_state(&mut start, &settings, options.state))?;
        notes.extend(initial_state.iter().map(|(name, first)| state_note(name, first)));

        let (mut constraints, explicit_state) =
            (Constraints::default(), (options.state == State::Explicit).then_some(initial_state));
        let is_compared = !options.unverified && !options.is_measured_later;
        let recorded = is_compared.then(|| Reference::record(original, &resolved.checking, explicit_state));
        let failures = match &recorded {
            Some(Ok(reference)) => reference.first.skipped_entries().to_vec(),
            Some(Err(reason)) => original.module.entries().into_iter().map(|graph| (graph, reason.clone())).collect(),
            None => Vec::new(),
        };
        for (graph, reason) in &failures {
            if let Unchecked::Fails(reason) = reason
                && entry_inputs(&original.module, *graph).iter().any(|input| given.contains(input.label()))
                && !may_fail_on_a_guess(original, &resolved.checking)
            {
                return Err(Error::argument(format!("the model fails on the given inputs or shapes: {reason}")));
            }
        }
        constraints.fragile.add_graphs(&start, failures.iter().map(|(graph, _)| *graph));
        let reference = recorded.transpose().unwrap_or_else(|reason| {
            warnings.push(format!(
                "the model could not be run ({reason}), so it got only exact rewrites that keep their kernels, each \
                 checked on its own. --inputs with a real sample may let it run"
            ));
            constraints.fragile = Fragile::All;
            None
        });
        if let Some(reference) = reference.as_ref().filter(|_| !changed.ports.is_empty()) {
            reference.check_interface(model, &changed)?;
        }
        if let Some(spot) = reference.as_ref().and_then(|reference| reference.blind_spot.as_ref()) {
            warnings.push(spot.warning());
            constraints.fragile.include(&spot.fragile);
        }
        let (state, on_mismatch) = (options.state, OnMismatch::Bisect);
        let (precision, watching) = (options.precision, Watching::of(options)?);
        Ok(Job {
            original: changed.model,
            ports: changed.ports,
            resolved,
            targets,
            state,
            change_of_state,
            precision,
            watching,
            start,
            reference,
            is_measured_later: options.is_measured_later,
            was_converted: options.was_converted,
            constraints,
            notes,
            warnings,
            on_mismatch,
        })
    }

    /// The model from which rewriting starts.
    pub fn start(&self) -> &Module {
        &self.start
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Whether its inputs have fixed shapes, at which it can be called.
    pub fn runs(&self) -> bool {
        let (module, checking) = (&self.original.module, &self.resolved.checking);
        let settings = inseam_verify::Settings { cuts_at_unknown_ops: true, ..checking.clone() };
        let mut inputs = self.start.entries().into_iter().flat_map(|id| entry_inputs(&self.start, id));
        inputs.all(|input| input.ty.is_static() || !input.ty.is_ranked())
            && Baseline::record(module, self.original.dialect(), &settings).is_ok()
    }

    pub fn with_settings<T>(&self, work: impl FnOnce(Settings<'_>) -> T) -> T {
        self.with_constraints(&self.constraints, work)
    }

    /// Runs `rewrite` on the model until its result passes. It must be deterministic.
    pub fn run(&self, rewrite: impl Fn(&mut Rewriter<'_>, &mut Module)) -> Result<(Model, Changes)> {
        self.run_until_right(&unmeasured(rewrite), None).map(|outcome| (outcome.model, outcome.changes))
    }

    /// Like [`Job::run`], for a model that applications may resize, and in the precision that was asked for.
    pub fn simplify(&self, simplify: impl Fn(&mut Rewriter<'_>, &mut Module)) -> Result<(Model, Changes)> {
        let in_float16 = |settings: &Settings<'_>, module: &Module| self.in_float16(settings, module);
        let float16 = self.float16_check(&in_float16)?;
        let rewrite = |rewriter: &mut Rewriter<'_>, module: &mut Module, _: IsDoomed<'_>| {
            with_shape_guards(rewriter, &self.original.module, module, |rewriter, module| {
                simplify(rewriter, module);
                rewriter.end_stage("simplify", module);
                float16.iter().for_each(|float16| drop(float16.repair(rewriter, module, &simplify)));
            });
            None
        };
        let mut outcome = self.run_until_right(&rewrite, None)?;
        if self.precision == Precision::Float16 {
            self.narrow(&mut outcome, float16.as_ref(), None)?;
        }
        Ok((outcome.model, outcome.changes))
    }

    /// Fits the model, repairs what the devices' arithmetic would spoil, and undoes what is still worse there than the original.
    pub fn fit(&self, planner: &Planner<'_>) -> Result<Outcome> {
        let execute = |settings: &Settings<'_>, module: &Module| planner.execution(settings, module);
        let in_float16 = |settings: &Settings<'_>, module: &Module| self.in_float16(settings, module);
        let (check, float16) = (self.device_check(planner, &execute), self.float16_check(&in_float16)?);
        let rewrite = |rewriter: &mut Rewriter<'_>, module: &mut Module, is_doomed: IsDoomed<'_>| {
            planner.within_memory(rewriter, module, |planner, rewriter, module| {
                let mut measurement = None;
                self.guarding_shapes(planner, rewriter, module, |rewriter, module| {
                    planner.fit(rewriter, module);
                    // Repairs take many calls of the model.
                    if check.is_some() && is_doomed(&rewriter.journal) {
                        return;
                    }
                    let settle = |rewriter: &mut Rewriter<'_>, module: &mut Module| planner.settle(rewriter, module);
                    float16.iter().for_each(|float16| drop(float16.repair(rewriter, module, &settle)));
                    measurement = check.as_ref().map(|check| check.repair(rewriter, module, &settle));
                });
                measurement
            })
        };
        let mut outcome = self.run_until_right(&rewrite, check.as_ref())?;
        if self.precision == Precision::Float16 {
            self.narrow(&mut outcome, float16.as_ref(), Some(planner))?;
        }
        Ok(outcome)
    }

    pub fn guarding_shapes<'r>(
        &self,
        planner: &Planner<'_>,
        rewriter: &mut Rewriter<'r>,
        module: &mut Module,
        fit: impl FnOnce(&mut Rewriter<'r>, &mut Module),
    ) {
        planner.guarding_shapes(rewriter, &self.original.module, module, fit)
    }

    /// Where the model as it stands is wrong in its devices' arithmetic, and whether it is on inputs that it may not be for.
    pub fn diagnose(&self, planner: &Planner<'_>) -> (Vec<Hazard>, Option<String>) {
        let execute = |settings: &Settings<'_>, module: &Module| planner.execution(settings, module);
        let Some(check) = self.device_check(planner, &execute) else { return Default::default() };
        check.diagnose(&self.with_settings(|settings| check.measure(&settings, &self.start)), false)
    }

    /// What [`Job::run`] would give if every rewrite passed that `known` allows, with or without a comparison of the whole model.
    pub fn rehearse(
        &self,
        is_compared: bool,
        known: Option<&Constraints>,
        rewrite: impl Fn(&mut Rewriter<'_>, &mut Module),
    ) -> Result<Module> {
        let module = self.attempt(&unmeasured(rewrite), known.unwrap_or(&self.constraints), is_compared, Hooks::NONE).0;
        self.require_runtime_has(&module).map(|()| module)
    }

    fn device_check<'c>(&'c self, planner: &Planner<'_>, execute: device::Executor<'c>) -> Option<DeviceCheck<'c>> {
        let reference = self.reference.as_ref().filter(|_| planner.has_inexact_devices())?;
        let before = self.with_settings(|settings| execute(&settings, &self.start));
        let mut check = DeviceCheck::new(reference, self.resolved.dialect, &self.start, before, execute);
        check.is_new_model = self.was_converted;
        Some(check)
    }

    pub fn with_constraints<T>(&self, constraints: &Constraints, work: impl FnOnce(Settings<'_>) -> T) -> T {
        let spot = self.reference.as_ref().and_then(|reference| reference.blind_spot.as_ref());
        let stated_runtime = self.original.format.stated_runtime(&self.original.module);
        self.resolved.with_settings(self.targets, |settings| {
            let keep = &|node: &_| (settings.keep)(node) || spot.is_some_and(|spot| spot.is_source(node));
            constraints.applied_to(Settings { keep, stated_runtime, ..settings }, work)
        })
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
}

/// The labels of the inputs for which the user gave data, a value or a shape.
fn given_inputs(settings: &inseam_verify::Settings) -> BTreeSet<String> {
    settings.inputs.keys().chain(settings.values.keys()).chain(settings.shapes.keys()).cloned().collect()
}

/// Whether the run meets an op without a meaning before it fails, and the file leaves shapes open. The shapes of that op's
/// results are then guessed, so a later failure says nothing of the user's inputs.
fn may_fail_on_a_guess(model: &Model, settings: &inseam_verify::Settings) -> bool {
    let mut values = model.module.graphs().flat_map(|(_, graph)| graph.values());
    values.any(|(_, value)| !value.ty.is_ranked())
        && matches!(Baseline::record(&model.module, model.dialect(), settings), Err(Unchecked::Unsupported(_)))
}

fn state_note(input: &Name, first: &Tensor) -> String {
    let from = match first.uniform_value() {
        Some(0.0) => format!("{} throughout", first.to_floats().unwrap_or_default()[0]),
        _ => "the model's initial state".into(),
    };
    format!("input `{input}` carries state; in the first call it must hold {from}")
}
