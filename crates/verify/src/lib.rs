//! Checks that a rewrite changes no result.
//!
//! A [`Baseline`] holds what the original model gave on seeded inputs, and compares candidates with that.
//! [`check_patch`] runs one rewritten region beside the ops that it replaces, which works even where the model as a
//! whole cannot be evaluated. A [`Simulation`] runs a model in the arithmetic of its devices, on the [`Rung`]s of a
//! ladder of input scales.

mod baseline;
mod compare;
mod crop;
mod deferred;
mod deviation;
mod difference;
mod feed;
mod hints;
mod inspect;
mod interface;
mod ladder;
mod noise;
mod non_finite;
mod patch;
mod patch_in_float16;
mod proof;
mod rankings;
mod record;
mod sample;
mod settings;
mod simulation;
mod trials;

pub use baseline::{Baseline, Unchecked, WeakOutput, Weakness};
pub use compare::{Comparison, Mismatch};
pub use deferred::Deferred;
pub use deviation::WRONG;
pub use difference::{DEFAULT_TOLERANCE, Difference};
pub use inspect::Divergence;
pub use interface::{Input, entry_inputs, input_labels, output_labels};
pub use ladder::Rung;
pub use patch::{PatchCheck, check_patch};
pub use patch_in_float16::check_patch_in_float16;
pub use rankings::ranking_origins;
pub use record::first_inputs;
pub use settings::Settings;
pub use simulation::{Peaks, Place, References, RungPeaks, Simulation, Suspect};
