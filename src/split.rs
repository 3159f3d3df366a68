use std::collections::HashMap;
use std::fmt;

use inseam_ir::{Module, NodeId};
use inseam_verify::{Baseline, Settings, Unchecked};
use serde::Serialize;

use crate::chain::Runner;
use crate::error::cannot_run;
use crate::{Chain, Error, Model, Result, Target, Verification, VerifyOptions};

/// The device after the last target, which runs what no target does.
const HOST: &str = "cpu";

/// How [`Model::split`] divides a model.
#[derive(Clone, Debug)]
#[must_use]
pub struct SplitOptions {
    targets: Vec<Target>,
    signature: Option<String>,
    verify: Option<VerifyOptions>,
}

impl SplitOptions {
    /// Between these targets and the CPU.
    pub fn new(targets: impl IntoIterator<Item = Target>) -> SplitOptions {
        SplitOptions { targets: targets.into_iter().collect(), signature: None, verify: Some(VerifyOptions::new()) }
    }

    /// Splits the graph of this signature, and leaves out the others. A model with several needs it.
    pub fn signature(self, key: impl Into<String>) -> SplitOptions {
        SplitOptions { signature: Some(key.into()), ..self }
    }

    /// How the parts are checked against the model. With `None` they are not.
    pub fn verify(self, verify: Option<VerifyOptions>) -> SplitOptions {
        SplitOptions { verify, ..self }
    }
}

/// What [`Model::split`] gives. Its `Display` is a summary for the user.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Split {
    /// The parts. It is serialized as its manifest.
    #[serde(rename = "manifest")]
    pub chain: Chain,
    /// The check of the parts against the model, which they have passed.
    pub verification: Option<Verification>,
    /// Why there was no check, if one was wanted.
    pub unchecked: Option<String>,
}

impl Model {
    /// Makes one model of each partition. Parts that do not give the model's outputs are an error.
    pub fn split(&self, options: &SplitOptions) -> Result<Split> {
        let whole = self.with_only_signature(options.signature.as_deref())?;
        let settings = options.verify.as_ref().map(|verify| verify.settings(&whole.module)).transpose()?;
        let (module, devices) = assign_devices(&whole, &options.targets)?;
        let parts = inseam_edit::split(&module, self.dialect(), &devices).map_err(Error::unsupported)?;
        let names: Vec<&str> = options.targets.iter().map(|target| target.0.name()).chain([HOST]).collect();
        let chain = Chain::new(&whole.with_module(module), parts, &names)?;
        match settings.map(|settings| check(&whole, &chain, &settings)).transpose() {
            Ok(Some(Verification { mismatch: Some(mismatch), .. })) => {
                Err(Error::unsupported(format!("the parts do not compute what the model does: {mismatch}")))
            }
            Ok(verification) => Ok(Split { chain, verification, unchecked: None }),
            Err(Unchecked::Unsupported(reason)) => Ok(Split { chain, verification: None, unchecked: Some(reason) }),
            Err(reason) => Err(cannot_run("the model", reason)),
        }
    }
}

/// The module to split, and for each node of its main graph a position among the targets. One past them is the host.
fn assign_devices(model: &Model, targets: &[Target]) -> Result<(Module, HashMap<NodeId, usize>)> {
    let graph = model.module.main();
    let mut devices: HashMap<NodeId, usize> = graph.nodes().map(|(id, _)| (id, targets.len())).collect();
    for (device, Target(target)) in targets.iter().enumerate().rev() {
        if target.dialect() != model.dialect().name() {
            return Err(Error::argument(format!("`{}` does not run .{} models", target.name(), model.format())));
        }
        let accepted = target.place(model.dialect(), graph).ops.into_iter().filter(|op| op.verdict.is_good());
        devices.extend(accepted.map(|op| (op.node, device)));
    }
    Ok((model.module.clone(), devices))
}

fn check(whole: &Model, chain: &Chain, settings: &Settings) -> Result<Verification, Unchecked> {
    let baseline = Baseline::record(&whole.module, whole.dialect(), settings)?;
    let mut runner = Runner::new(chain);
    let mut comparison = baseline.compare_calls(|inputs| runner.call(inputs));
    // The parts number their graphs anew, so what was not reached is told in the model's terms.
    comparison.graphs_run = baseline.graphs_run().clone();
    Ok(Verification::new(&baseline, &comparison, &whole.module))
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.chain)?;
        match (&self.verification, &self.unchecked) {
            (Some(verification), _) => write!(f, "\n{verification}"),
            (None, Some(reason)) => write!(f, "\nNot verified, since the model cannot be evaluated: {reason}"),
            (None, None) => write!(f, "\nNot verified"),
        }
    }
}
