use inseam_ir::{Name, PatchError};
use inseam_ops::Undefined;

/// Why a rule does not fire. Of all the ways in which it was tried, this is from the one that got furthest.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NoMatch {
    #[error("nothing here matches `{0}`")]
    Pattern(Name),
    #[error("the rule does not allow this value of `{name}` on {op}")]
    Attribute { op: Name, name: Name },
    #[error("{0} has effects, reads state or runs other graphs")]
    Effects(Name),
    #[error("`{0}` is false")]
    Guard(Name),
    #[error("`{0}` cannot be told from the graph")]
    Unknown(Name),
    #[error("a result of the inner {0} has another use")]
    Shared(Name),
    #[error("{op} has no known meaning here: {why}")]
    Undefined { op: Name, why: Undefined },
    #[error("{0} does not lower to core ops that rules know")]
    NotCore(Name),
    #[error("the pattern covers only a part of what {0} computes")]
    Partial(Name),
    #[error("{dialect} has no op for {op} on these operands")]
    NoNativeOp { dialect: &'static str, op: Name },
    #[error("the replacement would take a composite op apart into more ops")]
    MoreOps,
    #[error("the replacement cannot be built: {0}")]
    Build(String),
    #[error("the replacement gives {found}, which need not be {expected}")]
    Type { expected: String, found: String },
    #[error("the constants would grow by {0} bytes")]
    Growth(usize),
    #[error("there are too many ways to match")]
    Budget,
    #[error(transparent)]
    Patch(#[from] PatchError),
}

impl NoMatch {
    pub(crate) fn undefined(op: &Name) -> impl Fn(Undefined) -> NoMatch {
        move |why| NoMatch::Undefined { op: op.clone(), why }
    }
}
