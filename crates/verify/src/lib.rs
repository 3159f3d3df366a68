//! Checks that a rewrite changes no result.
//!
//! A [`Baseline`] holds what the original model gave on seeded inputs, and compares candidates with that.
//! [`check_patch`] runs one rewritten region beside the ops that it replaces, which works even where the model as a
//! whole cannot be evaluated.

mod baseline;
mod compare;
mod difference;
mod feed;
mod hints;
mod inspect;
mod interface;
mod noise;
mod non_finite;
mod patch;
mod sample;
mod settings;
mod trials;

pub use baseline::{Baseline, Unchecked, WeakOutput, Weakness, first_inputs};
pub use compare::{Comparison, Mismatch};
pub use difference::{DEFAULT_TOLERANCE, Difference};
pub use inspect::{Divergence, Overflow};
pub use interface::{Input, entry_inputs, input_labels, output_labels};
pub use patch::{PatchCheck, check_patch};
pub use settings::Settings;
