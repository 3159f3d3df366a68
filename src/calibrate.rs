use std::path::PathBuf;

use inseam_driver::Timings;

use crate::{Calibrated, Inputs, Model, Result, Runtime};

/// Where timings come from.
#[derive(Clone, Debug)]
#[must_use]
pub struct CalibrateOptions {
    source: Timings,
    ops: Vec<String>,
    inputs: Inputs,
}

impl CalibrateOptions {
    /// Times generated models in a runtime, on this machine and on one thread.
    pub fn on(runtime: Runtime) -> CalibrateOptions {
        CalibrateOptions { source: Timings::Runtime(runtime), ops: Vec::new(), inputs: Inputs::new() }
    }

    /// Reads a profile of `model`: the output of LiteRT's `benchmark_model`, or a JSON trace of ONNX Runtime.
    pub fn from_profile(profile: impl Into<PathBuf>, model: Model) -> CalibrateOptions {
        CalibrateOptions { source: Timings::Profile(profile.into(), model.0), ops: Vec::new(), inputs: Inputs::new() }
    }

    /// In a runtime, times only these ops. The others keep their prices.
    pub fn ops(self, ops: impl IntoIterator<Item = impl Into<String>>) -> CalibrateOptions {
        CalibrateOptions { ops: ops.into_iter().map(Into::into).collect(), ..self }
    }

    /// For a profile, the shapes at which it was taken.
    pub fn inputs(self, inputs: Inputs) -> CalibrateOptions {
        CalibrateOptions { inputs, ..self }
    }
}

/// Fits the costs of a built-in target or a target file to timings. What the target accepts stays as it is.
pub fn calibrate(target: &str, options: &CalibrateOptions) -> Result<Calibrated> {
    inseam_driver::calibrate(target, &options.source, &options.ops, &options.inputs)
}
