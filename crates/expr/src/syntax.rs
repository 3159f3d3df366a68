use std::sync::Arc;

use inseam_ir::Name;

use crate::operators::{Arithmetic, Comparison};
use crate::tokens::{MAX_NESTING, too_deep};
use crate::{Error, Function, Span, Type, Value};

/// An expression whose names and types have been checked.
#[derive(Clone, Debug)]
pub struct Expr {
    pub(crate) term: Arc<Term>,
    pub(crate) ty: Type,
    pub(crate) text: Name,
}

#[derive(Clone, Debug)]
pub(crate) struct Term {
    pub kind: TermKind,
    /// The subexpressions, in the order that `kind` gives.
    pub parts: Vec<Term>,
    pub span: Span,
    /// Counts the bodies of the definitions that it calls.
    pub height: usize,
}

#[derive(Clone, Debug)]
pub(crate) enum TermKind {
    Literal(Value, Type),
    Variable(Name),
    List,
    /// `[item for name in list through walk if condition]`, as `(list, condition, item)` and the walk if there is one.
    Comprehension(Name),
    /// `(list, position)`.
    Index,
    /// `(list, start, end)`.
    Slice,
    Call(&'static Function),
    Defined(Arc<Definition>),
    Arithmetic(Arithmetic),
    /// One comparison between each two neighbouring parts.
    Chain(Vec<Comparison>),
    Not,
    And,
    Or,
    /// `(condition, if true, if false)`.
    If,
}

/// A function or a constant that a file defines.
#[derive(Debug)]
pub(crate) struct Definition {
    pub name: Name,
    pub parameters: Vec<(Name, Type)>,
    pub body: Expr,
    pub looks_around: bool,
}

impl Expr {
    /// Whether it asks what computes or reads a tensor.
    pub fn looks_around(&self) -> bool {
        self.term.looks_around()
    }
}

impl Term {
    fn looks_around(&self) -> bool {
        let is_such = match &self.kind {
            TermKind::Call(function) => {
                function.name.starts_with("producer") || matches!(function.name, "consumers" | "is_output" | "uses")
            }
            TermKind::Comprehension(_) => self.parts.len() > 3,
            TermKind::Defined(definition) => definition.looks_around,
            _ => false,
        };
        is_such || self.parts.iter().any(Term::looks_around)
    }

    pub fn new(kind: TermKind, parts: Vec<Term>, span: Span) -> Result<Term, Error> {
        let body = if let TermKind::Defined(definition) = &kind { definition.body.term.height } else { 0 };
        let height = 1 + parts.iter().map(|part| part.height).fold(body, usize::max);
        if height > MAX_NESTING { Err(too_deep(span)) } else { Ok(Term { kind, parts, span, height }) }
    }

    /// Makes each list of literals once. Their types are lost, so this comes after the check.
    pub fn fold_lists(&mut self) {
        self.parts.iter_mut().for_each(Term::fold_lists);
        let literal =
            |part: &Term| if let TermKind::Literal(value, _) = &part.kind { Some(value.clone()) } else { None };
        if matches!(self.kind, TermKind::List)
            && let Some(items) = self.parts.iter().map(literal).collect()
        {
            (self.kind, self.parts) = (TermKind::Literal(Value::List(items), Type::Any), Vec::new());
        }
    }
}

impl Expr {
    pub fn ty(&self) -> &Type {
        &self.ty
    }

    /// The source, on one line.
    pub fn text(&self) -> &Name {
        &self.text
    }

    pub fn span(&self) -> Span {
        self.term.span.clone()
    }
}
