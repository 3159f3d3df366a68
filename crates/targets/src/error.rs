use std::fmt;
use std::ops::Range;

use inseam_ir::Name;

/// A target that cannot be found, or a fault in its file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TargetError {
    #[error("unknown target `{0}`")]
    NotFound(String),
    #[error("{place}: {message}")]
    Invalid { place: Place, message: String },
}

pub(crate) type Result<T> = std::result::Result<T, TargetError>;

/// A line of a target file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub file: Name,
    pub line: usize,
}

impl Place {
    pub(crate) fn error(&self, message: impl Into<String>) -> TargetError {
        TargetError::Invalid { place: self.clone(), message: message.into() }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// Turns the byte positions of one file into places.
pub(crate) struct Lines {
    file: Name,
    breaks: Vec<usize>,
}

impl Lines {
    pub fn new(file: &str, text: &str) -> Lines {
        Lines { file: file.into(), breaks: text.match_indices('\n').map(|(position, _)| position).collect() }
    }

    pub fn place(&self, span: Range<usize>) -> Place {
        Place { file: self.file.clone(), line: 1 + self.breaks.partition_point(|&position| position < span.start) }
    }
}
