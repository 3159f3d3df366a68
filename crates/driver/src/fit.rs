use inseam_ir::Module;
use inseam_plan::{MemoryGoal, Planner};
use inseam_report::{duration, size};
use inseam_rewrite::Settings;

use crate::checked::{Job, Outcome};
use crate::explain::{advises_on_state, suggest_state_flags};
use crate::interface::Guide;
use crate::options::Resolved;
use crate::prepared::Prepared;
use crate::{Changes, Error, Model, Placement, Quantization, Result, RewriteOptions, Target, advice};

/// Estimates are rough, so a smaller rise may be none.
const NOTABLE_SLOWDOWN: f64 = 2.0;

/// What a plan minimises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Objective {
    /// The estimated time of one call.
    Latency,
    /// The number of ops on the CPU, and then the time.
    Placement,
    /// What the target minimises, and then the peak memory, wherever that falls by a greater share than the time rises.
    Memory,
}

/// The devices to fit a model to, and how.
#[derive(Clone, Debug)]
#[must_use]
pub struct FitOptions {
    pub(crate) targets: Vec<inseam_targets::Target>,
    objective: Option<Objective>,
    max_memory: Option<usize>,
    pub(crate) rewrite: RewriteOptions,
    pub(crate) quantization: Option<Quantization>,
    pub(crate) advises: bool,
    pub(crate) why: Option<String>,
}

impl FitOptions {
    /// Fits to one target, with the CPU behind it.
    pub fn new(target: Target) -> FitOptions {
        FitOptions {
            targets: Vec::new(),
            objective: None,
            max_memory: None,
            rewrite: RewriteOptions::new(),
            quantization: None,
            advises: true,
            why: None,
        }
        .then(target)
    }

    /// Adds a device that gets what the earlier ones leave. The CPU is always last.
    pub fn then(mut self, target: Target) -> FitOptions {
        self.targets.push(target.0);
        self.rewrite.device_rules.push(target.1);
        self
    }

    /// The default is that of the first target's file.
    pub fn objective(self, objective: Objective) -> FitOptions {
        FitOptions { objective: Some(objective), ..self }
    }

    /// Looks for the fastest plan whose peak is within so many bytes, or else for the least. See [`Memory::fits`](crate::Memory::fits).
    pub fn max_memory(self, bytes: usize) -> FitOptions {
        FitOptions { max_memory: Some(bytes), ..self }
    }

    /// Fails unless the result will have an [op resolver](Placement::op_resolver).
    #[doc(hidden)]
    pub fn check_has_resolver(&self) -> Result<()> {
        crate::resolver::check_has_resolver(&self.targets[0])
    }

    /// What may be done to the model, and how that is checked.
    pub fn rewrite(self, mut rewrite: RewriteOptions) -> FitOptions {
        rewrite.device_rules = self.rewrite.device_rules;
        FitOptions { rewrite, ..self }
    }

    /// Quantizes the float model for the first target. [`Changes::accuracy`] then says what that cost.
    pub fn quantize(self, quantization: Quantization) -> FitOptions {
        FitOptions { quantization: Some(quantization), ..self }
    }

    /// Whether to find the [`Advice`](crate::Advice) for each op on the CPU, which takes some trial fits. On by default.
    pub fn advice(self, advises: bool) -> FitOptions {
        FitOptions { advises, ..self }
    }

    /// Has `explain` list what a fit tries for the ops of this type, name or place, such as `#12`.
    pub fn why(self, op: impl Into<String>) -> FitOptions {
        FitOptions { why: Some(op.into()), ..self }
    }

    /// The model with the interface that was asked for, and the options as they apply to that.
    pub(crate) fn changed(&self, model: &Model) -> Result<(Model, RewriteOptions)> {
        let changed = self.rewrite.interface.apply(model, &self.rewrite.inputs, Guide::Targets(&self.targets))?;
        Ok((changed.model, self.rewrite.clone().inputs(changed.inputs)))
    }

    /// The options in the engine's terms, for a module that was made from the model.
    pub(crate) fn resolve(&self, model: &Model, made: &Module) -> Result<Resolved> {
        let (changed, rewrite) = self.changed(model)?;
        rewrite.resolve(&changed.module, model.dialect_of(made))
    }

    pub(crate) fn planner(&self, model: &Model) -> Result<Planner<'_>> {
        for (position, target) in self.targets.iter().enumerate() {
            if target.dialect() != model.dialect().name() {
                return Err(Error::argument(format!(
                    "{} runs {} models, and this one is {}",
                    target.name(),
                    target.dialect(),
                    model.format()
                )));
            }
            if self.targets[..position].iter().any(|earlier| earlier.name() == target.name()) {
                return Err(Error::argument(format!("the target {} is given twice", target.name())));
            }
        }
        let objective = match self.objective {
            Some(Objective::Latency) => inseam_plan::Objective::Latency,
            Some(Objective::Placement) => inseam_plan::Objective::Placement,
            Some(Objective::Memory) | None => self.targets[0].objective(),
        };
        let memory = MemoryGoal { limit: self.max_memory, minimises: self.objective == Some(Objective::Memory) };
        Ok(Planner { memory, ..Planner::new(&self.targets, objective) })
    }
}

/// A fitted model, and where the ops ran before and after.
pub struct Fitted {
    pub model: Model,
    pub before: Placement,
    pub after: Placement,
    pub changes: Changes,
}

/// Rewrites what the targets refuse into what they accept, where that pays, and checks that the outputs are the same.
///
/// Ops that stay on the CPU are a result, not an error: see [`Placement::is_whole`].
pub fn fit(model: &Model, options: &FitOptions) -> Result<Fitted> {
    let prepared = Prepared::new(model, options)?;
    let mut fitted = fit_prepared(&prepared.model, &prepared.options)?;
    if let Some((float, options)) = &prepared.in_floats {
        fitted.before = crate::explain::place(float, options)?.0;
        fitted.changes.new_ops = fitted.after.ops_new_since(&fitted.before);
    }
    prepared.tell(&fitted.model, &mut fitted.changes)?;
    Ok(fitted)
}

fn fit_prepared(model: &Model, options: &FitOptions) -> Result<Fitted> {
    let planner = options.planner(model)?;
    let place = |job: &Job<'_>, model: &Model| {
        job.with_settings(|it| Placement::of(&planner, &Settings { dialect: model.dialect(), ..it }, &model.module))
    };
    let mut pinned = None;
    let (outcome, before, job) = rayon::in_place_scope(|scope| -> Result<_> {
        scope.spawn(|_| pinned = with_same_shapes(model, options));
        let job = Job::new(model, &options.rewrite, planner.targets)?;
        // The fit starts by asking the same of this graph, and few large graphs are remembered.
        let before = place(&job, &model.with_functions_inlined(&|_| true).0);
        Ok((job.fit(&planner)?, before, job))
    })?;
    let Outcome { model: fitted, mut changes, hazards, mut constraints } = outcome;
    let mut after = place(&job, &fitted);
    check_no_worse(&before, &after)?;
    let before = pinned.unwrap_or(before);
    after.hazards = hazards;
    changes.new_ops = after.ops_new_since(&before);
    changes.warnings.extend(memory_warning(&before, &after));
    changes.warnings.extend(time_warning(&planner, &before, &after));
    let unconstrained = constraints.unconstrained.take().filter(|_| options.advises && constraints.bind());
    let unconstrained = unconstrained.map(|module| job.with_settings(|it| Placement::of(&planner, &it, &module)));
    // The recorded calls can be large.
    drop(job);
    advice::after_fitting(model, options, (&changes, &constraints), unconstrained, &mut after);
    changes.notes.extend(suggest_state_flags(&fitted.module, &after).filter(|_| !advises_on_state(&after)));
    Ok(Fitted { model: fitted, before, after, changes })
}

/// The original at the shapes and values that were pinned, if any were, so that its figures compare with the result's.
fn with_same_shapes(model: &Model, options: &FitOptions) -> Option<Placement> {
    let pinned = options.clone().rewrite(options.rewrite.only_pins()?);
    crate::explain::place(model, &pinned).ok().map(|(placement, ..)| placement)
}

fn memory_warning(before: &Placement, after: &Placement) -> Option<String> {
    let [was, is] = [before, after].map(|placement| placement.memory.peak_bytes);
    let is_scarce = after.placed_module.targets[0].memory().is_scarce;
    match after.memory.max_bytes {
        Some(limit) => (is > limit)
            .then(|| format!("the model does not fit in {}: the least that was reached is {}", size(limit), size(is))),
        None => (is_scarce && before.load_failure.is_none() && is > was).then(|| {
            format!("the peak memory rises from {} to {}, since the model is wrong otherwise", size(was), size(is))
        }),
    }
}

/// A model that was wrong on the target, or did not load, had no time to compare with.
fn time_warning(planner: &Planner<'_>, before: &Placement, after: &Placement) -> Option<String> {
    let [was, is] = [before, after].map(|placement| placement.estimated_microseconds);
    let is_traded = planner.objective == inseam_plan::Objective::Placement && after.cpu_ops < before.cpu_ops;
    let had_run = before.load_failure.is_none() && before.miscomputed.is_empty();
    (is_traded && had_run && is > NOTABLE_SLOWDOWN * was).then(|| {
        format!(
            "the estimated time rises from {} to {}, since fewer ops on the CPU came first; --objective latency goes by \
             the time alone",
            duration(was),
            duration(is)
        )
    })
}

/// Pinning a shape may bring an op to the device that fails there, and that no rewrite cures.
fn check_no_worse(before: &Placement, after: &Placement) -> Result<()> {
    let wrong = after.miscomputed.first().filter(|_| before.miscomputed.is_empty());
    let wrong = wrong.map(|finding| format!("{}: {}", finding.location, finding.reason));
    match after.load_failure.clone().or(wrong).filter(|_| before.load_failure.is_none()) {
        Some(cause) => Err(Error::unsupported(format!(
            "the model works on the target as it is, and would not once fitted, so nothing was written. {cause}"
        ))),
        None => Ok(()),
    }
}
