//! The types of expressions.

use std::fmt;

use inseam_ir::Attr;

use crate::{Error, Tokens};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Any,
    Bool,
    Number,
    Str,
    Op,
    Element,
    Tensor,
    Constant,
}

const KIND_NAMES: [(Kind, &str); 8] = [
    (Kind::Any, "anything"),
    (Kind::Bool, "condition"),
    (Kind::Number, "number"),
    (Kind::Str, "string"),
    (Kind::Op, "op"),
    (Kind::Element, "type"),
    (Kind::Tensor, "tensor"),
    (Kind::Constant, "constant"),
];

/// What an expression stands for: a plain kind of value, within some levels of lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type {
    kind: Kind,
    levels: usize,
}

#[expect(non_upper_case_globals, reason = "they are used as the variants of an enum would be")]
impl Type {
    /// Fits every type: the items of `[]`, or an attribute that the language cannot look into.
    pub const Any: Type = Type { kind: Kind::Any, levels: 0 };
    pub const Bool: Type = Type { kind: Kind::Bool, levels: 0 };
    pub const Number: Type = Type { kind: Kind::Number, levels: 0 };
    pub const Str: Type = Type { kind: Kind::Str, levels: 0 };
    /// A string that names an op.
    pub const Op: Type = Type { kind: Kind::Op, levels: 0 };
    /// The type of a tensor's elements, with or without quantization.
    pub const Element: Type = Type { kind: Kind::Element, levels: 0 };
    /// A tensor of the graph, or an absent operand.
    pub const Tensor: Type = Type { kind: Kind::Tensor, levels: 0 };
    /// A computed tensor that is not in the graph yet.
    pub const Constant: Type = Type { kind: Kind::Constant, levels: 0 };

    pub const fn list(item: Type) -> Type {
        Type { levels: item.levels + 1, ..item }
    }

    pub fn of_attr(attr: &Attr) -> Type {
        match attr {
            Attr::Bool(_) => Type::Bool,
            Attr::Int(_) | Attr::Float(_) => Type::Number,
            Attr::Str(_) => Type::Str,
            Attr::Ints(_) | Attr::Floats(_) => Type::list(Type::Number),
            Attr::List(_) => Type::list(Type::Any),
            _ => Type::Any,
        }
    }

    /// The type inside all the lists.
    pub fn innermost(self) -> Type {
        Type { levels: 0, ..self }
    }

    /// The type of a list's items.
    pub fn item(self) -> Type {
        Type { levels: self.levels.saturating_sub(1), ..self }
    }

    /// The type that fits both, if there is one.
    pub fn unified(self, other: Type) -> Option<Type> {
        match (self.kind, other.kind) {
            (Kind::Any, _) if self.levels <= other.levels => Some(other),
            (_, Kind::Any) if other.levels <= self.levels => Some(self),
            _ if self.levels != other.levels => None,
            (Kind::Op, Kind::Str) | (Kind::Str, Kind::Op) => Some(Type { kind: Kind::Op, ..self }),
            (a, b) => (a == b).then_some(self),
        }
    }

    pub(crate) fn read(tokens: &mut Tokens<'_>) -> Result<Type, Error> {
        if tokens.accept("[") {
            let item = tokens.nested(Type::read)?;
            return tokens.expect("]").map(|()| Type::list(item));
        }
        let (kind, _) = (KIND_NAMES[1..].iter().find(|(_, name)| tokens.accept(name)))
            .ok_or_else(|| tokens.expected("a type such as `number`, `tensor` or `[number]`"))?;
        Ok(Type { kind: *kind, levels: 0 })
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", "[".repeat(self.levels), KIND_NAMES[self.kind as usize].1, "]".repeat(self.levels))
    }
}
