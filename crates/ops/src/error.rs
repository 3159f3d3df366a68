/// Why an op has no meaning here and now.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Undefined {
    /// The op may be fine, but inseam does not know it in this form.
    #[error("unsupported: {0}")]
    Unsupported(String),
    /// No runtime could run the op on these operands.
    #[error("{0}")]
    Invalid(String),
    /// The meaning depends on the contents of the operand at this position, which are not known yet.
    #[error("operand {0} is not a constant")]
    NeedsValue(usize),
    /// The meaning depends on a length that is not known yet.
    #[error("a shape is not static")]
    NeedsShape,
}

pub type Result<T, E = Undefined> = std::result::Result<T, E>;

/// Returns [`Undefined::Invalid`], with a formatted message, unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Undefined::Invalid(format!($($message)+)));
        }
    };
}

/// Returns [`Undefined::Unsupported`] with a formatted message.
#[macro_export]
macro_rules! unsupported {
    ($($message:tt)+) => {
        return Err($crate::Undefined::Unsupported(format!($($message)+)))
    };
}
