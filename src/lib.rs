//! A target-aware compiler for machine-learning graphs.
//!
//! Open a [`Model`], work on it, and save it. [`Inputs`] says what the model is called with, wherever that matters.
//!
//! ```no_run
//! use inseam::{Inputs, Model, VerifyOptions};
//!
//! let (original, fitted) = (Model::open("model.tflite")?, Model::open("fitted.tflite")?);
//! let inputs = Inputs::new().shape("image", [1, 224, 224, 3]).range("image", 0.0, 255.0);
//! let verification = inseam::verify(&original, &fitted, &VerifyOptions::new().inputs(inputs))?;
//! assert!(verification.same, "{verification}");
//! # Ok::<(), inseam::Error>(())
//! ```

#![warn(missing_docs)]

mod advice;
mod array;
mod chain;
mod changes;
mod checked;
mod drawing;
mod error;
mod explain;
mod extract;
mod files;
mod fit;
mod foreign;
mod format;
mod inputs;
mod interface;
mod interrupt;
mod mapped;
mod model;
mod npz;
mod onnx;
mod options;
mod overview;
mod placement;
mod prepare;
mod progress;
mod quantize;
mod resolve;
mod rules;
mod run;
mod simplify;
mod split;
mod table;
mod target;
mod text;
mod threads;
mod tools;
mod verify;

pub use advice::{Advice, Step};
pub use array::{Array, Arrays};
pub use changes::{Changes, DroppedRewrite, RewriteCount};
pub use drawing::Document;
pub use explain::{Explanation, explain};
pub use fit::{FitOptions, Fitted, Objective, fit};
pub use options::{RewriteClass, RewriteOptions, State};
pub use overview::{Overview, TargetPlacement, overview};
pub use placement::{DeviceShare, OpFinding, Placement};
pub use simplify::{RoundTrips, Simplified, SimplifyOptions, simplify};
// Shared with the command, and no part of the interface.
pub use chain::{Chain, Preserve};
pub use error::{Error, ErrorKind, Result};
pub use extract::{ExtractOptions, Extracted};
pub use files::{check_destination, check_destinations};
pub use inputs::Inputs;
#[doc(hidden)]
pub use interrupt::stop_writing;
pub use model::Model;
#[doc(hidden)]
pub use progress::Stage;
pub use quantize::{Drift, QuantizeOptions, Quantized};
pub use rules::{RuleCheck, RuleSummary, Rules};
pub use run::{Run, RunOptions};
pub use split::{Split, SplitOptions};
#[doc(hidden)]
pub use table::table;
pub use target::{Target, TargetSummary};
pub use threads::with_threads;
pub use tools::{OptOptions, OptOutcome, PassSummary, TacOptions, TacSummary, opt, tac_translate};
pub use verify::{FirstDifference, Verification, VerifyOptions, verify};
