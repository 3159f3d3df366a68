//! The interpreter of inseam. It evaluates core ops and knows no format.
//!
//! [`evaluate`] and [`evaluate_op`] compute pure functions once. An [`Interpreter`] runs the graphs of a module, and
//! keeps both its compiled plans and the model's state from call to call. Threads come from the current rayon pool,
//! and results do not depend on how many there are.

mod block;
mod buffer;
mod error;
mod evaluate;
mod fold;
mod interpreter;
mod kernels;
mod memo;
mod peak;
mod plan;
#[cfg(test)]
mod tests;

pub use error::{Error, ErrorKind};
pub use evaluate::{evaluate, evaluate_op};
pub use fold::{FoldPolicy, NotFolded};
pub use interpreter::Interpreter;
pub use memo::Memo;
pub use peak::peak;
