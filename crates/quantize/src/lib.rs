//! Static quantization: the types of activations and the integers of weights, chosen from samples of real inputs.
//!
//! A [`Calibration`] equalizes channels and measures each tensor. From that it can quantize the model at any mix of
//! widths: it chooses ranges, fits each layer to the float model's outputs, and writes the result in the model's format.

mod blocks;
mod calibration;
mod equalize;
mod grid;
mod layer;
mod masks;
mod matrix;
mod measure;
mod mixed;
mod network;
mod ranges;
mod readers;
mod rounding;
mod sequential;
mod signal;
mod types;
mod write;

use inseam_ir::Tensor;

pub use blocks::{BLOCK_SIZE, in_four_bits};
pub use calibration::{Calibration, Quantized};
pub use mixed::reach;
pub use sequential::Loss;
pub use signal::Signal;

/// How one op computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Width {
    Eight,
    /// Its weights still have eight bits.
    Sixteen,
    Float,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The samples do not suit the model.
    #[error("{0}")]
    Data(String),
    #[error("{0}")]
    Unsupported(String),
}

pub type Result<T> = std::result::Result<T, Error>;

/// Inputs of the model's main graph. They are gone through several times, and only a few are held at once.
pub trait Samples {
    fn count(&self) -> usize;

    /// `work` is the name of the pass, for a display of progress. Each sample comes with its name.
    fn for_each(&self, work: &'static str, visit: &mut dyn FnMut(&str, Vec<Tensor>) -> Result<()>) -> Result<()>;

    /// Tells that so many of so many steps of other work are done.
    fn progress(&self, _work: &'static str, _done: usize, _all: usize) {}
}
