use std::path::Path;

use crate::{Result, TacOptions, TacSummary};

/// Gives each op of a .tflite model or of MLIR text a device, and rewrites it for that device, as TensorFlow Lite's
/// Target Aware Conversion does. The path `-` is standard input or output.
///
/// A model is checked against the original before it is written. Where quantized ops move to floats, the summary warns.
///
/// ```
/// # let folder = tempfile::tempdir().unwrap();
/// # let output = folder.path().join("gpu.tflite");
/// let options = inseam::TacOptions::new(["GPU", "CPU"]);
/// let summary = inseam::tac_translate("examples/patch_attention.tflite", output, &options)?;
/// assert!(summary.devices.iter().any(|(device, ops)| device == "GPU" && *ops > 0));
/// # Ok::<(), inseam::Error>(())
/// ```
pub fn tac_translate(input: impl AsRef<Path>, output: impl AsRef<Path>, options: &TacOptions) -> Result<TacSummary> {
    inseam_driver::tac_translate(input, output, options)
}
