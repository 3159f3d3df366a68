//! Forms of ops that a target treats specially, each told by a condition.

use inseam_expr::{Expr, Scope, Token, Tokens, Type, Value};
use inseam_ir::Attrs;

use crate::error::{Place, Result};
use crate::subject::{OPERAND_NAMES, OPSET_NAME, RESULT_NAME, Subject};
use crate::{Refusal, RefusalKind};

/// What becomes of an op of some form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Absorb,
    Refuse,
    Miscomputed,
    /// Compiling fails if the op goes to the device.
    Fatal,
    /// Loading fails wherever the op would run.
    Unloadable,
    /// The same, but only inside a branch or a loop.
    UnloadableInBody,
    Warn,
}

#[derive(Clone, Debug)]
pub struct SpecialCase {
    pub name: Option<String>,
    pub effect: Effect,
    /// `None` is every op.
    pub ops: Option<Vec<String>>,
    pub when: Option<Snippet>,
    pub unless: Option<Snippet>,
    /// The op is absorbed even if its operands are not constant.
    pub any_operands: bool,
    /// It also applies where the op quantizes or dequantizes for a unit, and then decides for the unit.
    pub whole_unit: bool,
    /// A condition asks about other ops.
    pub looks_around: bool,
    pub kind: RefusalKind,
    pub reason: Reason,
}

/// An expression of a target file.
#[derive(Clone, Debug)]
pub struct Snippet {
    pub expr: Expr,
    expected: Type,
    place: Place,
}

/// A text with expressions in braces.
#[derive(Clone, Debug, Default)]
pub struct Reason {
    pub written: String,
    /// Each expression, with the text before it.
    holes: Vec<(String, Snippet)>,
    tail: String,
}

impl SpecialCase {
    pub fn covers(&self, op: &str) -> bool {
        self.ops.as_ref().is_none_or(|ops| ops.iter().any(|name| name == op))
    }

    pub fn matches(&self, subject: Subject<'_>) -> bool {
        let holds = |snippet: &Snippet| snippet.holds(subject);
        self.when.as_ref().is_none_or(holds) && !self.unless.as_ref().is_some_and(holds)
    }

    pub fn refusal(&self, subject: Subject<'_>) -> Refusal {
        let filled = self.reason.holes.iter().map(|(text, snippet)| format!("{text}{}", snippet.value(subject)));
        self.kind.because(filled.collect::<String>() + &self.reason.tail)
    }

    pub fn snippets(&self) -> impl Iterator<Item = &Snippet> {
        self.when.iter().chain(&self.unless).chain(self.reason.holes.iter().map(|(_, snippet)| snippet))
    }
}

/// `definitions`, and the names that describe a node with these attributes.
pub fn node_scope(definitions: &Scope, attrs: &Attrs) -> Scope {
    let mut scope = definitions.clone();
    scope.declare_node("", attrs);
    OPERAND_NAMES.into_iter().chain([RESULT_NAME]).for_each(|name| scope.declare(name, Type::Tensor));
    scope.declare(OPSET_NAME, Type::Number);
    scope
}

impl Snippet {
    /// The dialect is not known yet, so any other name may be an attribute. [`Snippet::check`] settles that.
    pub fn parse(text: &str, expected: Type, definitions: &Scope, place: Place) -> Result<Snippet> {
        let located = |error| fault(&place, text, error);
        let mut scope = node_scope(definitions, &Attrs::new());
        let mut tokens = Tokens::new(text).map_err(located)?;
        while tokens.kind() != Token::End {
            let is_name = tokens.kind() == Token::Name;
            let name = tokens.take();
            if is_name && Expr::parse(name, &scope, &Type::Any).is_err() {
                scope.declare(name, Type::Any);
            }
        }
        let expr = Expr::parse(text, &scope, &expected).map_err(located)?;
        Ok(Snippet { expr, expected, place })
    }

    pub fn value(&self, subject: Subject<'_>) -> Value {
        self.expr.evaluate(subject.graph, &|name| subject.variable(name))
    }

    pub fn holds(&self, subject: Subject<'_>) -> bool {
        self.expr.holds(subject.graph, &|name| subject.variable(name))
    }

    pub fn check(&self, scope: &Scope) -> Result<()> {
        let text = self.expr.text();
        Expr::parse(text, scope, &self.expected).map(drop).map_err(|error| fault(&self.place, text, error))
    }
}

pub fn fault(place: &Place, text: &str, error: inseam_expr::Error) -> crate::TargetError {
    match text.get(error.span.start..).and_then(|rest| rest.lines().next()) {
        Some(rest) => place.error(format!("{} (at `{rest}`)", error.message)),
        None => place.error(error.message),
    }
}

impl Reason {
    pub fn parse(written: &str, definitions: &Scope, place: &Place) -> Result<Reason> {
        let (mut holes, mut rest) = (Vec::new(), written);
        while let Some((text, hole)) = rest.split_once('{') {
            let (expr, after) = hole.split_once('}').ok_or_else(|| place.error("a `{` in the reason has no `}`"))?;
            holes.push((text.to_owned(), Snippet::parse(expr, Type::Any, definitions, place.clone())?));
            rest = after;
        }
        Ok(Reason { written: written.to_owned(), holes, tail: rest.to_owned() })
    }
}
