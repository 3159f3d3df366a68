use std::any::TypeId;
use std::fmt::Display;
use std::io;
use std::path::Path;

use inseam_verify::Unchecked;

/// The result of everything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// A failure, with a message that is complete as it stands and meant for the user.
///
/// Its `source()` is the error that caused it, if there is one, such as the [`io::Error`] of a failed read.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    source: Option<Cause>,
}

/// What went wrong, in broad terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be read or written.
    Io,
    /// A model, data, rule or target file is damaged, or is not what it should be.
    InvalidFile,
    /// A name, shape, value or path does not suit the model.
    InvalidArgument,
    /// The request may be fine, but inseam cannot carry it out.
    Unsupported,
}

impl Error {
    /// What went wrong, in broad terms.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// For the command, and no part of the interface.
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl Display) -> Error {
        Error { kind, message: message.to_string(), source: None }
    }

    /// `problem` is a message, or an error that then becomes the source.
    fn of<P: Into<Cause> + 'static>(kind: ErrorKind, problem: P) -> Error {
        let is_message = [TypeId::of::<String>(), TypeId::of::<&str>()].contains(&TypeId::of::<P>());
        let cause = problem.into();
        Error { kind, message: cause.to_string(), source: (!is_message).then_some(cause) }
    }

    #[doc(hidden)]
    pub fn file(problem: impl Into<Cause> + 'static) -> Error {
        Error::of(ErrorKind::InvalidFile, problem)
    }

    #[doc(hidden)]
    pub fn argument(problem: impl Into<Cause> + 'static) -> Error {
        Error::of(ErrorKind::InvalidArgument, problem)
    }

    #[doc(hidden)]
    pub fn unsupported(problem: impl Into<Cause> + 'static) -> Error {
        Error::of(ErrorKind::Unsupported, problem)
    }

    /// `verb` completes "cannot … PATH".
    #[doc(hidden)]
    pub fn io(verb: &str, path: &Path, error: &io::Error) -> Error {
        let kind = if error.kind() == io::ErrorKind::Unsupported { ErrorKind::Unsupported } else { ErrorKind::Io };
        let cause = error.to_string();
        let cause = cause.split_once(" (os error").map_or(cause.clone(), |(words, _)| words.to_lowercase());
        let source = error
            .raw_os_error()
            .map_or_else(|| io::Error::new(error.kind(), error.to_string()), io::Error::from_raw_os_error);
        Error { kind, message: format!("cannot {verb} {}: {cause}", path.display()), source: Some(source.into()) }
    }

    /// Says which file the message is about.
    #[doc(hidden)]
    pub fn in_file(self, path: &Path) -> Error {
        Error { message: format!("{}: {}", path.display(), self.message), ..self }
    }
}

/// Not a `From`, which would make the interpreter's types part of the public interface.
pub fn cannot_run(subject: &str, reason: impl Into<Unchecked>) -> Error {
    match reason.into() {
        Unchecked::Unsupported(reason) => Error::unsupported(format!("cannot evaluate {subject}: {reason}")),
        Unchecked::Fails(reason) => Error::argument(format!("{subject} fails on these inputs: {reason}")),
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use super::*;
    use crate::Model;

    #[test]
    fn the_cause_stays_reachable() {
        let missing = Model::open("missing.onnx").unwrap_err();
        assert_eq!(missing.source().unwrap().downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::NotFound);
        let damaged = Model::from_bytes(*b"\xff\xff\0\0TFL3\0\0\0\0").unwrap_err().in_file("m".as_ref());
        assert!(damaged.source().unwrap().is::<inseam_tflite::Error>());
        assert!(Error::argument("only words").source().is_none());
    }
}
