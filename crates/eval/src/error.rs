use std::fmt;

use inseam_ir::{Location, Name, Node};
use inseam_ops::Undefined;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The op has no meaning or no kernel in this form. A runtime may still run it.
    Unsupported,
    /// The op cannot take these values: an index is out of range, or an integer is divided by zero.
    BadData,
    /// The op cannot take these shapes or types.
    Invalid,
    /// A tensor is too large, a loop too long, or calls nest too deeply.
    Limit,
}

/// Why something could not be evaluated.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    /// The native op that failed, and where it comes from.
    pub node: Option<(Name, Location)>,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns an [`Error`] of the given kind, with a formatted message.
macro_rules! fail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::Error::new($crate::ErrorKind::$kind, format!($($message)+)))
    };
}
pub(crate) use fail;

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error { kind, message: message.into(), node: None }
    }

    /// Blames `node`, unless a node in a graph that it runs has the blame already.
    pub(crate) fn at(mut self, node: &Node) -> Error {
        self.node.get_or_insert_with(|| (node.op.clone(), node.location.clone()));
        self
    }
}

impl From<Undefined> for Error {
    fn from(undefined: Undefined) -> Error {
        match undefined {
            Undefined::Invalid(message) => Error::new(ErrorKind::Invalid, message),
            Undefined::Unsupported(message) => Error::new(ErrorKind::Unsupported, message),
            other => Error::new(ErrorKind::Unsupported, other.to_string()),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((op, location)) = &self.node {
            match location.origins() {
                [] => write!(f, "{op}: ")?,
                [only] if only.op == *op => write!(f, "{location}: ")?,
                _ => write!(f, "{op}, made from {location}: ")?,
            }
        }
        let prefix = if self.kind == ErrorKind::Unsupported { "unsupported: " } else { "" };
        write!(f, "{prefix}{}", self.message)
    }
}
