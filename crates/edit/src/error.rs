/// Why an edit cannot be made.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Returns an [`Error`] with a formatted message.
macro_rules! fail {
    ($($message:tt)+) => {
        return Err($crate::Error(format!($($message)+)))
    };
}
pub(crate) use fail;
