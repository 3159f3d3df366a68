//! The expression language of rule and target files.
//!
//! An [`Expr`] is checked against a [`Scope`] when it is read, and then evaluated on the tensors of a graph. Evaluation
//! never fails: what cannot be told is [`Value::Unknown`], and a condition that depends on it does not hold.

mod check;
mod error;
mod evaluate;
mod functions;
mod operators;
mod parse;
mod read;
mod scope;
mod syntax;
mod tokens;
mod types;
mod value;

pub use error::{Error, Span};
pub use evaluate::{Overrides, Variables};
pub use functions::{FUNCTIONS, Function};
pub use scope::Scope;
pub use syntax::Expr;
pub use tokens::{Token, Tokens};
pub use types::Type;
pub use value::Value;
