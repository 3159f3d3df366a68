use std::collections::BTreeMap;
use std::fmt;

use inseam_ir::Module;
use inseam_verify::{Baseline, Comparison, Difference, Mismatch, Settings, Unchecked, entry_inputs};
use serde::Serialize;

use crate::interface::Guide;
use crate::{Error, Inputs, Interface, Model, Result, Runtime, Stage};
use inseam_model::cannot_run;

/// How two models are compared.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct VerifyOptions {
    inputs: Inputs,
    interface: Interface,
    tolerance: Option<f64>,
    exact: bool,
    stateless: bool,
    explicit_state: bool,
    runtime: Option<Runtime>,
}

impl VerifyOptions {
    /// Seeded inputs. Floats may differ by 1e-4 of an output's peak, and quantized integers by one step.
    pub fn new() -> VerifyOptions {
        VerifyOptions::default()
    }

    /// What the models are called with. Inputs that have no data and no value are seeded.
    pub fn inputs(self, inputs: Inputs) -> VerifyOptions {
        VerifyOptions { inputs, ..self }
    }

    /// The changes with which the candidate was made. With `auto`, a port has the type that it has in the candidate.
    pub fn interface(self, interface: Interface) -> VerifyOptions {
        VerifyOptions { interface, ..self }
    }

    /// The largest difference allowed, as a share of a float output's peak or of a quantized type's span.
    pub fn tolerance(self, share: f64) -> VerifyOptions {
        VerifyOptions { tolerance: Some(share), ..self }
    }

    /// Allows no difference at all.
    pub fn exact(self, exact: bool) -> VerifyOptions {
        VerifyOptions { exact, ..self }
    }

    /// Starts each call of the original from its initial state.
    pub fn stateless(self, stateless: bool) -> VerifyOptions {
        VerifyOptions { stateless, ..self }
    }

    /// Takes the candidate's further inputs for state, which starts as zero and is fed from its further outputs.
    pub fn explicit_state(self, explicit_state: bool) -> VerifyOptions {
        VerifyOptions { explicit_state, ..self }
    }

    /// Runs the models in a real runtime. If that has an accelerator, the original runs on the CPU beside it.
    pub fn runtime(self, runtime: Runtime) -> VerifyOptions {
        VerifyOptions { runtime: Some(runtime), ..self }
    }

    /// Checks the options against the original.
    pub(crate) fn settings(&self, module: &Module) -> Result<Settings> {
        if let Some(tolerance) = self.tolerance.filter(|share| !(0.0..f64::INFINITY).contains(share)) {
            return Err(Error::argument(format!("a tolerance is a share such as 0.001, and cannot be {tolerance}")));
        }
        let settings = self.inputs.resolve(module, module.entries())?;
        Ok(Settings { tolerance: self.tolerance, exact: self.exact, stateless: self.stateless, ..settings })
    }
}

/// Whether two models give the same outputs. Its `Display` is a summary for the user.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Verification {
    /// The interface is the same, and every output of every call is within the tolerance.
    pub same: bool,
    /// Why not.
    pub mismatch: Option<String>,
    /// Where the difference starts, if the models have tensors of the same name there.
    pub first_difference: Option<FirstDifference>,
    /// The rewritten model was shown to do the original's arithmetic on any values, and so was not run.
    pub proven: bool,
    /// How many calls of the original were recorded.
    pub calls: usize,
    /// The largest difference in a float output, as a share of its peak.
    pub largest_share: f64,
    /// The largest difference in an integer or boolean output.
    pub largest_steps: u64,
    /// The output that differs most, if any does.
    pub output: Option<String>,
    /// What the check did not cover.
    pub caveats: Vec<String>,
    /// The ops that could not be evaluated. If there are any, only the stretches between them were compared.
    pub cuts: Vec<String>,
}

/// The first tensor that two models compute differently.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FirstDifference {
    /// Its name in both models.
    pub tensor: String,
    /// The candidate's op that computes it.
    pub op: String,
    /// In which call, counting from 1.
    pub call: usize,
    /// By how much, in words.
    pub difference: String,
}

/// Runs both models in the built-in interpreter or in a real runtime, and compares their interfaces and outputs.
///
/// A difference is a result, not an error. A model that cannot be evaluated is an error.
pub fn verify(original: &Model, candidate: &Model, options: &VerifyOptions) -> Result<Verification> {
    [original, candidate].iter().try_for_each(|model| crate::foreign::check_uncompiled(&model.module))?;
    let changed = options.interface.apply(original, &options.inputs, Guide::Like(&candidate.module))?;
    let original = &changed.model;
    let mut settings = options.clone().inputs(changed.inputs.clone()).settings(&original.module)?;
    let pins = adopt_pinned_shapes(&original.module, &candidate.module, &mut settings);
    if let Some(runtime) = &options.runtime {
        let runtime = &crate::target::configured(runtime, None);
        let verification = crate::in_runtime::verify(runtime, original, candidate, &settings, options.explicit_state)?;
        return Ok(Verification { caveats: [verification.caveats, pins].concat(), ..verification });
    }
    Stage::Running.begin();
    let baseline = Baseline::record(&original.module, original.dialect(), &settings);
    let baseline = baseline.map_err(|reason| cannot_run("the first model", reason))?;
    let comparison = match options.explicit_state {
        true => baseline.compare_with_explicit_state(&candidate.module, candidate.dialect(), &BTreeMap::new()),
        false => baseline.compare(&candidate.module, candidate.dialect()),
    };
    let mut verification = Verification::new(&baseline, &comparison, &candidate.module);
    verification.caveats.extend(pins);
    match comparison.mismatch {
        Some(Mismatch::Fails { reason: reason @ Unchecked::Unsupported(_), .. }) => {
            return Err(cannot_run("the second model", reason));
        }
        Some(Mismatch::Output { .. } | Mismatch::Fails { .. }) => {
            let [original, candidate] = [original, candidate].map(|model| (&model.module, model.dialect()));
            verification.first_difference =
                baseline.first_difference(original, candidate).map(|first| FirstDifference {
                    tensor: first.tensor.to_string(),
                    op: first.location.to_string(),
                    call: first.call,
                    difference: first.difference.to_string(),
                });
        }
        Some(Mismatch::Interface(_)) | None => {}
    }
    Ok(verification)
}

/// A fitted model may have had its shapes pinned, and can only be compared at those. Returns a caveat for each.
fn adopt_pinned_shapes(original: &Module, candidate: &Module, settings: &mut Settings) -> Vec<String> {
    let inputs = |module: &Module| Vec::from_iter(module.entries().into_iter().flat_map(|id| entry_inputs(module, id)));
    let fixed: BTreeMap<String, Vec<usize>> =
        inputs(candidate).iter().filter_map(|input| Some((input.label().into(), input.ty.shape()?))).collect();
    let mut caveats = Vec::new();
    for input in inputs(original).iter().filter(|input| !input.ty.is_static()) {
        let label = input.label();
        if let Some(shape) = fixed.get(label).filter(|_| !settings.shapes.contains_key(label)) {
            settings.shapes.insert(label.into(), shape.clone());
            caveats
                .push(format!("input `{label}` is {} in the first model, but only {shape:?} in the second", input.ty));
        }
    }
    caveats
}

impl Verification {
    #[doc(hidden)]
    pub fn new(baseline: &Baseline, comparison: &Comparison, candidate: &Module) -> Verification {
        let skipped = baseline.skipped_entries().iter();
        let mut caveats: Vec<String> = skipped
            .map(|(graph, reason)| format!("subgraph {} could not be run: {reason}", graph.position()))
            .collect();
        let reachable = candidate.reachable_from(comparison.graphs_run.iter().copied());
        let not_run = reachable.difference(&comparison.graphs_run).filter(|_| comparison.is_same());
        caveats.extend(not_run.map(|graph| format!("no call reached subgraph {}", graph.position())));
        if let [first, others @ ..] = &baseline.cuts()[..] {
            let others = if others.is_empty() { String::new() } else { format!(", nor could {} more", others.len()) };
            caveats.push(format!(
                "{} could not be run (unsupported: {}){others}, so the model was cut there and the stretches between were compared",
 first.location, first.reason
            ));
        }
        caveats.extend(
            comparison.replaced_cut.iter().map(|op| {
                format!("a rule replaced {op}, which inseam cannot evaluate, so nothing after it was compared")
            }),
        );
        caveats.extend(baseline.weak_outputs().iter().map(|weak| format!("{weak}, so its check is weak")));
        Verification {
            same: comparison.is_same(),
            mismatch: comparison.mismatch.as_ref().map(Mismatch::to_string),
            first_difference: None,
            proven: comparison.is_proven,
            calls: baseline.call_count(),
            largest_share: comparison.difference.share,
            largest_steps: comparison.difference.steps,
            output: comparison.output.clone(),
            caveats,
            cuts: baseline.cuts().iter().map(|cut| cut.location.to_string()).collect(),
        }
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let calls = format!("{} call{}", self.calls, if self.calls == 1 { "" } else { "s" });
        let largest = Difference { share: self.largest_share, steps: self.largest_steps, fault: None };
        match (&self.mismatch, &self.output) {
            (Some(mismatch), _) => write!(f, "Not the same: {mismatch}")?,
            _ if self.proven => write!(f, "Same outputs, by proof: both models do the same arithmetic")?,
            (None, Some(output)) => write!(f, "Same outputs in {calls}. Largest difference: {largest}, in `{output}`")?,
            (None, None) => write!(f, "Identical outputs in {calls}")?,
        }
        if let Some(FirstDifference { tensor, op, call, difference }) = &self.first_difference {
            write!(f, "\nThe first tensor that differs is `{tensor}`, from {op}, in call {call}: {difference}")?;
        }
        self.caveats.iter().try_for_each(|caveat| write!(f, "\nWarning: {caveat}"))
    }
}
