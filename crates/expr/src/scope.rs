use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use inseam_ir::{Attr, Attrs, Name};

use crate::parse::is_reserved;
use crate::syntax::Definition;
use crate::{Error, Expr, Token, Tokens};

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

    fn read(tokens: &mut Tokens<'_>) -> Result<Type, Error> {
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

/// The names that an expression may use.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub(crate) variables: BTreeMap<Name, Type>,
    pub(crate) definitions: BTreeMap<Name, Arc<Definition>>,
    pub(crate) ops: Arc<BTreeSet<Name>>,
}

impl Scope {
    /// Has `inputs`, `outputs`, `op` and these attributes, to which [`crate::Value::of_node`] gives values.
    pub fn for_node(attrs: &Attrs) -> Scope {
        let mut scope = Scope::default();
        scope.declare_node("", attrs);
        scope
    }

    /// Declares the names of [`Scope::for_node`], each after `prefix`.
    pub fn declare_node(&mut self, prefix: &str, attrs: &Attrs) {
        let tensors = Type::list(Type::Tensor);
        let attrs = attrs.iter().map(|(name, default)| (&**name, Type::of_attr(default)));
        for (name, ty) in attrs.chain([("inputs", tensors), ("outputs", tensors), ("op", Type::Op)]) {
            self.declare(format!("{prefix}{name}"), ty);
        }
    }

    pub fn declare(&mut self, name: impl Into<Name>, ty: Type) {
        self.variables.insert(name.into(), ty);
    }

    pub fn type_of(&self, variable: &str) -> Option<Type> {
        self.variables.get(variable).copied()
    }

    /// Whether a call of this name is that of a function or a definition.
    pub fn has_function(&self, name: &str) -> bool {
        self.definitions.contains_key(name) || crate::FUNCTIONS.iter().any(|function| function.name == name)
    }

    /// Takes a name for something new: one that is no keyword, element type or definition.
    pub fn read_new_name(&self, tokens: &mut Tokens<'_>) -> Result<Name, Error> {
        let (span, name) = (tokens.span(), tokens.expect_kind(Token::Name, "a name")?);
        if is_reserved(name) || name.contains('.') || self.definitions.contains_key(name) {
            return Err(Error::new(span, format!("`{name}` has a meaning already; choose another name")));
        }
        Ok(name.into())
    }

    /// From now on, a string that is compared with an op must be one of these.
    pub fn set_ops<'a>(&mut self, ops: impl IntoIterator<Item = &'a str>) {
        self.ops = Arc::new(ops.into_iter().map(Name::from).collect());
    }

    /// Adds `name = …` or `name(tensor, n: number) = …`. The body sees its parameters and earlier definitions.
    pub fn define(&mut self, text: &str) -> Result<(), Error> {
        let mut tokens = Tokens::new(text)?;
        self.read_definition(&mut tokens)?;
        tokens.expect_kind(Token::End, "an operator or the end").map(drop)
    }

    /// Like [`Scope::define`], within a larger text.
    pub fn read_definition(&mut self, tokens: &mut Tokens<'_>) -> Result<(), Error> {
        let name = self.read_new_name(tokens)?;
        let parameter = |tokens: &mut Tokens<'_>| {
            let name = self.read_new_name(tokens)?;
            Ok((name, if tokens.accept(":") { Type::read(tokens)? } else { Type::Tensor }))
        };
        let parameters = if tokens.accept("(") { tokens.list(")", parameter)? } else { Vec::new() };
        tokens.expect("=")?;
        let inside = Scope { variables: parameters.iter().cloned().collect(), ..self.clone() };
        let body = Expr::read(tokens, &inside, &Type::Any)?;
        self.definitions.insert(name.clone(), Arc::new(Definition { name, parameters, body }));
        Ok(())
    }
}
