//! The interpreter of inseam. It evaluates core ops and knows no format.
//!
//! [`evaluate`] and [`evaluate_op`] compute pure functions once. An [`Interpreter`] runs the graphs of a module, and
//! keeps both its compiled plans and the model's state from call to call. Threads come from the current rayon pool,
//! and results do not depend on how many there are.

mod arithmetic;
mod block;
mod buffer;
mod byte_products;
mod error;
mod evaluate;
mod fold;
mod fourier;
mod interpreter;
mod kernels;
mod memo;
mod plan;
mod sequence;
mod stand_in;
mod statistics;
#[cfg(test)]
mod tests;

pub use arithmetic::{Arithmetic, ArithmeticMap, FLOAT16_MAX, FLOAT16_MIN_NORMAL, real_values};
pub use block::Peaks;
pub use byte_products::in_integers;
pub use error::{Error, ErrorKind};
pub use evaluate::{evaluate, evaluate_op};
pub use fold::{FoldPolicy, NotFolded};
pub use interpreter::{Interpreter, Step};
pub use kernels::parallel::side_by_side;
pub use memo::Memo;
pub use stand_in::Cut;
pub use statistics::{ErrorSums, peak};
