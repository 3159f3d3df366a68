//! The next step for each op that stays on the CPU.
//!
//! `fit` or a flag is named only after a rehearsal, a `fit` without verification, has shown that it helps the op. An
//! op that no rehearsal helps gets a change to the source model, which follows from the cause of its refusal.

mod candidates;
mod cause;
mod detection;
mod problem_ops;
mod remedy;
mod trials;

use std::cmp::Ordering;

use inseam_targets::{Precision, RefusalKind};
use serde::Serialize;

pub(crate) use self::detection::extract_command;
use self::problem_ops::ProblemOps;
use self::remedy::Remedy;
use self::trials::{Effect, Improvement};
use crate::checked::{Constraints, Job};
use crate::{Changes, FitOptions, Model, OpFinding, Placement, Stage};

/// What would get an op onto the device.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Advice {
    /// What must change.
    pub step: Step,
    /// The further arguments with which `fit` was tried. Shapes, values and ranges among them are examples.
    pub flags: Vec<String>,
    /// The advice in full.
    pub text: String,
}

/// What must change for an op to run on the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Step {
    /// In `fit`, with the options as they are.
    Fit,
    /// In `fit`, with other options.
    Flags,
    /// In the model that was exported.
    Source,
    /// In other ops. The device has nothing against this one.
    Neighbours,
}

impl Advice {
    fn new(step: Step, text: impl Into<String>) -> Advice {
        Advice { step, flags: Vec::new(), text: text.into() }
    }
}

/// Advises on a model that has not been fitted.
pub(crate) fn before_fitting(model: &Model, options: &FitOptions, placement: &mut Placement) {
    by_rehearsing(model, options, placement);
    detection::advise(model, placement);
}

fn by_rehearsing(model: &Model, options: &FitOptions, placement: &mut Placement) {
    let Some(adviser) = Adviser::new(model, options, placement, !options.rewrite.unverified) else { return };
    let Some((adviser, mut fitted)) = adviser.first_rehearsal(placement) else {
        return advise_each(placement, |placement, finding| cause::advice(model, placement, finding));
    };
    let improvements = adviser.improvements(&fitted);
    adviser.advise(&mut fitted, &improvements, None);
    let (problems, findings) = (ProblemOps::of(&fitted), fitted.findings_by_node_place());
    advise_each(placement, |placement, finding| match problems.derived_from(placement.node(finding)) {
        None => adviser.naming(&[]),
        Some(derived) if let Some(advice) = findings.get(&derived).and_then(|it| inherit(finding, it)) => advice,
        // What is left of it is on the device, and keeps the model from loading.
        Some(_) => {
            let cure = improvements.iter().find(|(_, left)| left.derived_from(placement.node(finding)).is_none());
            cure.map_or_else(|| cause::advice(model, placement, finding), |(remedies, _)| adviser.naming(remedies))
        }
    });
}

/// Advises on what `fit` has left. `unconstrained` is what it made before its checks held anything back.
pub(crate) fn after_fitting(
    model: &Model,
    options: &FitOptions,
    (changes, constraints): (&Changes, &Constraints),
    unconstrained: Option<Placement>,
    placement: &mut Placement,
) {
    if let Some(adviser) = Adviser::new(model, options, placement, changes.verification.is_some()) {
        // Trial fits are not verified, so those with other inputs keep the rewrites that `fit` ruled out. An op that
        // such a rewrite helps would seem to be helped by their flags.
        let is_held_back = !changes.dropped.is_empty() || constraints.bind();
        let constrained = Adviser { constraints: Some(constraints), needed: Vec::new(), ..adviser };
        let unchecked = || unconstrained.or_else(|| is_held_back.then(|| adviser.rehearse(&[]))?);
        let (improvements, unchecked) = rayon::join(|| constrained.improvements(placement), unchecked);
        constrained.advise(placement, &improvements, unchecked.as_ref().map(ProblemOps::of));
    }
    detection::advise(model, placement);
}

struct Adviser<'a> {
    model: &'a Model,
    options: &'a FitOptions,
    /// Whether `fit` can compare the whole model, without which it holds some rewrites back.
    is_checked: bool,
    /// The remedies without which `fit` refuses the model, such as shapes.
    needed: Vec<Remedy>,
    /// What the checks of a fit have ruled out. They would do so again, unless the inputs were others.
    constraints: Option<&'a Constraints>,
}

impl<'a> Adviser<'a> {
    /// `None` if there is nothing to try, in which case the placement has all its advice.
    fn new(model: &'a Model, options: &'a FitOptions, placement: &mut Placement, is_checked: bool) -> Option<Self> {
        if !options.advises || placement.findings().next().is_none() {
            return None;
        }
        if lacks_integers(model, options) {
            advise_each(placement, |_, _| Advice::new(Step::Source, cause::QUANTIZE));
            return None;
        }
        Stage::Advising.begin();
        Some(Adviser { model, options, is_checked, needed: Vec::new(), constraints: None })
    }

    fn rehearse(&self, remedies: &[Remedy]) -> Option<Placement> {
        let options =
            self.needed.iter().chain(remedies).fold(self.options.clone(), |options, remedy| remedy.apply(options));
        let planner = options.planner(self.model).ok()?;
        let job = Job::new(self.model, &options.rewrite.clone().verify(false), planner.targets).ok()?;
        let known = self.constraints.filter(|_| !remedies.iter().any(Remedy::changes_inputs));
        let module = job.rehearse(self.is_checked, known, |rewriter, module| {
            job.guarding_shapes(&planner, rewriter, module, |rewriter, module| planner.fit(rewriter, module));
        });
        let module = module.ok()?;
        Some(job.with_settings(|settings| Placement::of(&planner, &settings, &module)))
    }

    /// What `fit` makes of the model, with shapes if it takes none without.
    fn first_rehearsal(self, original: &Placement) -> Option<(Self, Placement)> {
        if let Some(fitted) = self.rehearse(&[]) {
            return Some((self, fitted));
        }
        let adviser = Adviser { needed: vec![candidates::shapes(self.model, self.options, original)?], ..self };
        adviser.rehearse(&[]).map(|fitted| (adviser, fitted))
    }

    fn advise(&self, fitted: &mut Placement, improvements: &[Improvement], unchecked: Option<ProblemOps>) {
        advise_each(fitted, |fitted, finding| {
            let is_fixed = |problems: &ProblemOps| problems.derived_from(fitted.node(finding)).is_none();
            let was_dropped = unchecked.as_ref().is_some_and(is_fixed);
            let counts = |remedies: &[Remedy]| !was_dropped || !remedies.iter().any(Remedy::changes_inputs);
            match improvements.iter().find(|(remedies, problems)| counts(remedies) && is_fixed(problems)) {
                Some((remedies, _)) => self.naming(remedies),
                None if was_dropped => cause::after_dropping(),
                None => cause::advice(self.model, fitted, finding),
            }
        });
    }

    fn naming(&self, remedies: &[Remedy]) -> Advice {
        remedy::advice(&[&self.needed[..], remedies].concat())
    }

    /// The remedies that improve on `fitted`, each alone and then all at once.
    fn improvements(&self, fitted: &Placement) -> Vec<Improvement> {
        let (evident, lenient) = rayon::join(
            || candidates::evident(self.model, self.options, fitted),
            || candidates::lenient(self.model, self.options, fitted, self.constraints),
        );
        trials::improvements([evident, lenient].concat(), |remedies| {
            let Some(tried) = self.rehearse(remedies) else { return Effect::Harms };
            let left = ProblemOps::of(&tried);
            let cures_any = fitted.findings().any(|finding| left.derived_from(fitted.node(finding)).is_none());
            match tried.badness().cmp(&fitted.badness()) {
                Ordering::Less => Effect::Helps(left),
                Ordering::Equal if !cures_any => Effect::Nothing,
                _ => Effect::Harms,
            }
        })
    }
}

fn advise_each(placement: &mut Placement, advise: impl Fn(&Placement, &OpFinding) -> Advice) {
    let all: Vec<Advice> = placement.findings().map(|finding| advise(placement, finding)).collect();
    for (finding, advice) in placement.on_cpu.iter_mut().chain(&mut placement.miscomputed).zip(all) {
        finding.advice = Some(advice);
    }
}

/// An original op gets the advice for what `fit` leaves of it.
fn inherit(finding: &OpFinding, derived: &OpFinding) -> Option<Advice> {
    let advice = derived.advice.clone()?;
    let is_other = match &*derived.kind {
        kind if kind != finding.kind => true,
        kind if kind == RefusalKind::Shape.name() => false,
        kind => derived.op != finding.op && (kind == RefusalKind::Op.name() || derived.reason != finding.reason),
    };
    Some(match advice.step {
        Step::Source if is_other => Advice {
            text: format!("After `inseam fit`, {} remains: {}. {}", derived.op, derived.reason, advice.text),
            ..advice
        },
        _ => advice,
    })
}

/// No search helps a model in floats on devices that have only integers.
fn lacks_integers(model: &Model, options: &FitOptions) -> bool {
    let values = model.module.graphs().flat_map(|(_, graph)| graph.values());
    let computed: Vec<_> = values.filter(|(_, value)| value.constant().is_none()).map(|(_, value)| &value.ty).collect();
    options.targets.iter().all(|target| target.precision() == Precision::Integer)
        && computed.iter().any(|ty| ty.dtype().is_float())
        && !computed.iter().any(|ty| ty.dtype().is_integer() && ty.dtype().bits() <= 16)
}
