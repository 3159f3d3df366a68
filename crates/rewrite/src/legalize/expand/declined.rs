//! Why an expansion gives no program.

use std::borrow::Cow;
use std::fmt;

use inseam_ops::{Undefined, Val};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Declined {
    /// The expansion is for another op.
    OtherOp,
    /// It is for this op, but needs what the text names.
    Needs(Cow<'static, str>),
    /// It built something that breaks a type rule, which is a fault of the expansion.
    IllTyped(String),
}

pub(crate) type Built<T = Val> = Result<T, Declined>;

impl From<Undefined> for Declined {
    fn from(error: Undefined) -> Declined {
        match error {
            Undefined::Invalid(message) => Declined::IllTyped(message),
            Undefined::Unsupported(what) => Declined::Needs(format!("what inseam does not support: {what}").into()),
            Undefined::NeedsValue(_) => Declined::Needs("a constant operand".into()),
            Undefined::NeedsShape => Declined::Needs("static shapes".into()),
        }
    }
}

impl fmt::Display for Declined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Declined::OtherOp => write!(f, "it is for another op"),
            Declined::Needs(what) => write!(f, "it needs {what}"),
            Declined::IllTyped(why) => write!(f, "it built something ill-typed, which is a fault in inseam: {why}"),
        }
    }
}

/// Declines unless the op is one that the expansion is for.
pub(super) fn is_for(matches: bool) -> Built<()> {
    if matches { Ok(()) } else { Err(Declined::OtherOp) }
}

/// Declines unless a condition holds. `what` completes "it needs …".
pub(super) fn needs(holds: bool, what: &'static str) -> Built<()> {
    holds.then_some(()).needing(what)
}

pub(super) trait OrDecline<T> {
    /// For a value that some ops rightly lack. `what` completes "it needs …".
    fn needing(self, what: &'static str) -> Built<T>;

    /// For a value that the type rules or earlier conditions guarantee.
    fn expected(self, what: &'static str) -> Built<T>;
}

impl<T> OrDecline<T> for Option<T> {
    fn needing(self, what: &'static str) -> Built<T> {
        self.ok_or(Declined::Needs(Cow::Borrowed(what)))
    }

    fn expected(self, what: &'static str) -> Built<T> {
        self.ok_or_else(|| Declined::IllTyped(format!("expected {what}")))
    }
}
