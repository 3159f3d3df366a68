//! A target-aware compiler for machine-learning graphs.
//!
//! Open a .tflite or ONNX [`Model`], [`fit`] it to a [`Target`], and save the result:
//!
//! ```
//! use inseam::{FitOptions, Model, Target};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let destination = folder.path().join("fitted.tflite");
//! let model = Model::open("examples/patch_attention.tflite")?;
//! let fitted = inseam::fit(&model, &FitOptions::new(Target::open("litert-gpu")?))?;
//! assert!(fitted.before.cpu_ops > 0 && fitted.after.is_whole());
//! println!("{fitted}");
//! fitted.model.save(destination)?;
//! # Ok::<(), inseam::Error>(())
//! ```
//!
//! | Job | Call | Result |
//! | --- | --- | --- |
//! | Rewrite for a device | [`fit`] | [`Fitted`] |
//! | See what runs where, and why not | [`explain`], [`overview`] | [`Explanation`], [`Overview`] |
//! | Clean up for no device in particular | [`simplify`] | [`Simplified`] |
//! | Compare two models | [`verify`] | [`Verification`] |
//! | Evaluate one | [`Model::run`] | [`Run`] |
//! | Cut one up | [`Model::extract`], [`Model::split`] | [`Extracted`], [`Split`] |
//! | Store its weights as int8 | [`Model::quantize`] | [`Quantized`] |
//! | Stand in for TAC and MLIR's tools | [`tac_translate`], [`opt`] | [`TacSummary`], [`OptOutcome`] |
//!
//! Options are built by chaining. [`RewriteOptions`] limits what may be done to a model, and [`Inputs`] says what it is
//! called with. No call changes a model: it returns a new one that shares the weights. A result's `Display` is what
//! the `inseam` command prints, and its `Serialize` is the command's JSON.
//!
//! Ops that stay on the CPU and models that differ are results. An [`Error`] is a call that could not be carried out:
//!
//! ```
//! let error = inseam::Model::open("missing.onnx").unwrap_err();
//! assert_eq!(error.kind(), inseam::ErrorKind::Io);
//! assert!(error.to_string().starts_with("cannot read missing.onnx"));
//! ```
//!
//! The crates named `inseam-…` are this one's insides, and may change in any release.

#![warn(missing_docs)]

mod advice;
mod array;
mod calibrate;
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
mod probe;
mod progress;
mod quantize;
mod resolve;
mod rules;
mod run;
mod runtime;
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
pub use calibrate::{CalibrateOptions, Calibrated, calibrate};
pub use changes::{Changes, DroppedRewrite, RewriteCount};
pub use drawing::Document;
pub use explain::{Explanation, explain};
pub use fit::{FitOptions, Fitted, Objective, fit};
pub use options::{RewriteClass, RewriteOptions, State};
pub use overview::{Overview, TargetPlacement, overview};
pub use placement::{DeviceShare, OpFinding, Placement};
pub use probe::{Disagreement, ProbeOptions, Probed, probe};
pub use runtime::Runtime;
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
