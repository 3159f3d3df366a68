//! Runs the compiler on a whole model: checks the options, rewrites under verification, and says where each op runs
//! and what would help the rest. The `inseam` crate is its public face.

mod accuracy;
mod advice;
mod attempts;
mod bundle;
mod calibrate;
mod changes;
mod checked;
mod convert;
mod drawing;
mod explain;
mod fit;
mod hazard;
mod in_runtime;
mod interface;
mod memory;
mod options;
mod overview;
mod perturbed;
mod placement;
mod prepare;
mod prepared;
mod probe;
mod quantize;
mod resolver;
mod restate;
mod rules;
mod simplify;
mod split;
mod target;
mod tools;
mod verify;

pub use accuracy::{Accuracy, LayerLoss, OutputAccuracy};
pub use advice::{Advice, Step};
pub use attempts::Attempt;
pub use calibrate::{Calibrated, Timings, calibrate};
pub use changes::{Changes, DeviceVerification, DroppedRewrite, Float16, Printed, RewriteCount};
pub use convert::{Converted, convert_alone};
pub use drawing::{Document, report};
pub use explain::{Explanation, explain};
pub use fit::{FitOptions, Fitted, Objective, fit};
pub use hazard::Hazard;
use inseam_model::{
    Chain, Error, ExtractOptions, Inputs, Model, Result, Stage, check_destination, files, foreign, format, text,
};
use inseam_runtimes::Runtime;
pub use interface::{Interface, PortChange};
pub use memory::{LiveTensor, Memory};
pub use options::{Phase, Precision, RewriteClass, RewriteOptions, State};
pub use overview::{Overview, TargetPlacement, overview};
pub use placement::{DeviceShare, OpFinding, Placement};
pub use probe::{Disagreement, ProbeOptions, Probed, probe};
pub use quantize::{Integers, Quantization, quantize_alone};
pub use restate::restated;
pub use rules::{RuleCheck, RuleSummary, Rules};
pub use simplify::{RoundTrips, SimplifyOptions, count_ops, simplify};
pub use split::{Split, SplitOptions, split};
pub use target::{Target, TargetSummary};
pub use tools::{OptOptions, OptOutcome, PassSummary, TacOptions, TacSummary, opt, tac_translate};
pub use verify::{FirstDifference, Verification, VerifyOptions, verify};
