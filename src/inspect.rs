//! The calls that look at models and change nothing.

use crate::{Explanation, FitOptions, Model, Overview, Result, RewriteOptions, Verification, VerifyOptions};

/// Says where each op would run, and what would help those on the CPU. Of the options, only shapes, values, the
/// opset and the treatment of state change the model that is looked at.
///
/// ```
/// use inseam::{FitOptions, Model, Step, Target};
///
/// let model = Model::open("examples/patch_attention.tflite")?;
/// let explanation = inseam::explain(&model, &FitOptions::new(Target::open("litert-gpu")?))?;
/// let refused = explanation.placement.on_cpu.iter().find(|finding| finding.kind == "rank").unwrap();
/// println!("{}: {}", refused.location, refused.reason);
/// assert_eq!(refused.advice.as_ref().unwrap().step, Step::Fit);
/// # Ok::<(), inseam::Error>(())
/// ```
pub fn explain(model: &Model, options: &FitOptions) -> Result<Explanation> {
    inseam_driver::explain(&model.0, options)
}

/// Like [`explain`], in brief, for each built-in target that runs models of this format.
pub fn overview(model: &Model, options: &RewriteOptions) -> Result<Overview> {
    inseam_driver::overview(&model.0, options)
}

/// Runs both models in the built-in interpreter or in a real runtime, and compares their interfaces and outputs.
///
/// A difference is a result, not an error. A model that cannot be evaluated is an error.
///
/// ```
/// use inseam::{Inputs, Model, QuantizeOptions, VerifyOptions};
///
/// let model = Model::open("examples/patch_attention.tflite")?;
/// let small = model.quantize(&QuantizeOptions::new().min_elements(1))?.model;
/// let options = VerifyOptions::new().inputs(Inputs::new().range("image", 0.0, 1.0));
/// assert!(!inseam::verify(&model, &small, &options)?.same);
/// assert!(inseam::verify(&model, &small, &options.tolerance(0.1))?.same);
/// # Ok::<(), inseam::Error>(())
/// ```
pub fn verify(original: &Model, candidate: &Model, options: &VerifyOptions) -> Result<Verification> {
    inseam_driver::verify(&original.0, &candidate.0, options)
}
