//! The right side of a rule, and how it is read.

use inseam_expr::{Expr, Token, Tokens, Type};
use inseam_ir::Name;

use crate::pattern::{KnownOp, Names, check_operand_count, default_of, read_position};
use crate::source::{Parsed, fault};

/// Each `make` may use the one before, so their number bounds the builder's stack.
const MAX_MADE: usize = 32;

#[derive(Clone, Debug)]
pub(crate) struct Replacement {
    /// What `make` names. Each is built once, when it is first needed.
    pub made: Vec<Term>,
    pub results: Vec<Term>,
}

/// Stands for some operands: usually one.
#[derive(Clone, Debug)]
pub(crate) enum Term {
    Value(Expr),
    Made(usize),
    /// One of an op's results.
    Result(Box<Term>, usize),
    If(Expr, Box<[Term; 2]>),
    /// The term once for each item of a list, which has this name in it.
    Each(Name, Expr, Box<Term>),
    Op(Box<NewOp>),
}

#[derive(Clone, Debug)]
pub(crate) struct NewOp {
    pub head: Head,
    pub operands: Vec<Term>,
    /// Later ones override earlier ones.
    pub settings: Vec<Setting>,
    pub element: Option<Expr>,
}

#[derive(Clone, Debug)]
pub(crate) enum Head {
    Op(Name),
    /// The op and attributes of the matched node with this name.
    Like(Name),
}

#[derive(Clone, Debug)]
pub(crate) enum Setting {
    /// Those attributes of a matched node that the new op has too.
    Copy(Name),
    Set(Name, Expr),
}

impl Replacement {
    pub fn read(tokens: &mut Tokens<'_>, names: &mut Names<'_>) -> Parsed<Replacement> {
        let mut made = Vec::new();
        while tokens.accept("make") {
            if made.len() == MAX_MADE {
                return fault(tokens.span(), format!("a rule may `make` at most {MAX_MADE} things"));
            }
            let name = names.read_unused(tokens)?;
            tokens.expect("=")?;
            made.push(Term::read(tokens, names)?);
            names.made.push(name);
        }
        if !tokens.accept("into") {
            return Err(tokens.expected(if made.is_empty() {
                "`when`, `let`, `make` or `into`"
            } else {
                "`make` or `into`"
            }));
        }
        let mut results = vec![Term::read(tokens, names)?];
        while tokens.accept(",") {
            results.push(Term::read(tokens, names)?);
        }
        Ok(Replacement { made, results })
    }
}

impl Term {
    fn read(tokens: &mut Tokens<'_>, names: &Names<'_>) -> Parsed<Term> {
        tokens.nested(|tokens| {
            if tokens.accept("if") {
                let condition = Expr::read(tokens, &names.scope, &Type::Bool)?;
                let mut branch = |keyword| tokens.expect(keyword).and_then(|()| Term::read(tokens, names));
                return Ok(Term::If(condition, Box::new([branch("then")?, branch("else")?])));
            }
            if tokens.accept("for") {
                return Term::read_each(tokens, names);
            }
            let term = if let Some(position) = names.made.iter().position(|name| **name == *tokens.peek()) {
                tokens.take();
                Term::Made(position)
            } else if names.starts_op(tokens) || (names.nodes.contains_key(tokens.peek()) && tokens.peek_at(1) == "(") {
                Term::Op(Box::new(NewOp::read(tokens, names)?))
            } else {
                return Term::read_value(tokens, names);
            };
            Ok(match read_position(tokens)? {
                Some(position) => Term::Result(Box::new(term), position),
                None => term,
            })
        })
    }

    fn read_each(tokens: &mut Tokens<'_>, names: &Names<'_>) -> Parsed<Term> {
        let name = names.read_unused(tokens)?;
        tokens.expect("in")?;
        let list = Expr::read(tokens, &names.scope, &Type::list(Type::Any))?;
        tokens.expect(":")?;
        let mut inside = names.clone();
        inside.scope.declare(name.clone(), list.ty().item());
        Ok(Term::Each(name, list, Box::new(Term::read(tokens, &inside)?)))
    }

    fn read_value(tokens: &mut Tokens<'_>, names: &Names<'_>) -> Parsed<Term> {
        let expr = Expr::read(tokens, &names.scope, &Type::Any)?;
        let ty = *expr.ty();
        if ty == Type::list(Type::Tensor) {
            tokens.expect("...")?;
        } else if ![Type::Tensor, Type::Constant].contains(&ty) && ![Type::Number, Type::Any].contains(&ty.innermost())
        {
            return fault(expr.span(), format!("expected a tensor, a number or a list of numbers, found {ty}"));
        }
        Ok(Term::Value(expr))
    }

    /// Whether the number of operands that it stands for may be other than one.
    fn may_splice(&self) -> bool {
        match self {
            Term::Value(expr) => *expr.ty() == Type::list(Type::Tensor),
            Term::If(_, branches) => branches.iter().any(Term::may_splice),
            Term::Each(..) => true,
            _ => false,
        }
    }
}

impl NewOp {
    fn read(tokens: &mut Tokens<'_>, names: &Names<'_>) -> Parsed<NewOp> {
        let start = tokens.span().start;
        let (head, ops) = match names.nodes.get(tokens.peek()) {
            Some(ops) => (Head::Like(tokens.take().into()), ops.clone()),
            None => names.read_op(tokens).map(|known| (Head::Op(known.op.clone()), vec![known]))?,
        };
        tokens.expect("(")?;
        let operands = tokens.list(")", |tokens| Term::read(tokens, names))?;
        let fixed = operands.iter().filter(|term| !term.may_splice()).count();
        let most = if fixed < operands.len() { usize::MAX } else { fixed };
        check_operand_count(&ops, fixed, most, tokens.span_from(start))?;
        let settings = match tokens.accept("{") {
            true => tokens.list("}", |tokens| Setting::read(tokens, names, &ops))?,
            false => Vec::new(),
        };
        let element = tokens.accept("as").then(|| Expr::read(tokens, &names.scope, &Type::Element)).transpose()?;
        Ok(NewOp { head, operands, settings, element })
    }
}

impl Setting {
    fn read(tokens: &mut Tokens<'_>, names: &Names<'_>, ops: &[KnownOp]) -> Parsed<Setting> {
        if tokens.accept("...") {
            if !names.nodes.contains_key(tokens.peek()) {
                return Err(tokens.expected("the name of a matched op"));
            }
            return Ok(Setting::Copy(tokens.take().into()));
        }
        let (span, name) = (tokens.span(), tokens.expect_kind(Token::Name, "an attribute")?);
        let ty = Type::of_attr(default_of(ops, name, span)?);
        tokens.expect("=")?;
        Ok(Setting::Set(name.into(), Expr::read(tokens, &names.scope, &ty)?))
    }
}
