use inseam_ir::Invalid;

/// Why a model cannot be read or written.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("not a TFLite model: the identifier TFL3 is missing")]
    NotTflite,
    #[error("the model is damaged: {0}")]
    Damaged(String),
    #[error("the model is malformed: {0}")]
    Invalid(#[from] Invalid),
    #[error("the model cannot be written: {0}")]
    Unwritable(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Says in which part of the model the trouble lies.
    pub(crate) fn within(self, part: impl std::fmt::Display) -> Error {
        match self {
            Error::Damaged(cause) => Error::Damaged(format!("{part}: {cause}")),
            Error::Unwritable(cause) => Error::Unwritable(format!("{part}: {cause}")),
            other => other,
        }
    }
}

macro_rules! damaged {
    ($($message:tt)+) => { $crate::Error::Damaged(format!($($message)+)) };
}

macro_rules! unwritable {
    ($($message:tt)+) => { $crate::Error::Unwritable(format!($($message)+)) };
}

pub(crate) use {damaged, unwritable};
