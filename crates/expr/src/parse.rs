//! Tokens to terms, by recursive descent from the loosest operator to the tightest.

use inseam_ir::{DType, did_you_mean};

use crate::operators::{Arithmetic, Comparison};
use crate::syntax::{Term, TermKind};
use crate::{Error, FUNCTIONS, Scope, Token, Tokens, Type, Value};

type Parsed = Result<Term, Error>;

const KEYWORDS: [&str; 8] = ["if", "then", "else", "for", "in", "and", "or", "not"];

pub(crate) fn is_reserved(name: &str) -> bool {
    KEYWORDS.iter().any(|keyword| keyword.eq_ignore_ascii_case(name)) || named_literal(name).is_some()
}

fn named_literal(name: &str) -> Option<TermKind> {
    let name = name.to_ascii_lowercase();
    Some(match name.as_str() {
        "true" | "false" => TermKind::Literal(Value::Bool(name == "true"), Type::Bool),
        "none" => TermKind::Literal(Value::Absent, Type::Tensor),
        "inf" => TermKind::Literal(Value::Float(f64::INFINITY), Type::Number),
        _ => TermKind::Literal(Value::from(*DType::ALL.iter().find(|dtype| dtype.name() == name)?), Type::Element),
    })
}

pub(crate) fn expression(tokens: &mut Tokens<'_>, scope: &Scope) -> Parsed {
    tokens.nested(|tokens| {
        let start = tokens.span().start;
        if !tokens.accept("if") {
            return disjunction(tokens, scope);
        }
        let mut parts = vec![expression(tokens, scope)?];
        for keyword in ["then", "else"] {
            tokens.expect(keyword)?;
            parts.push(expression(tokens, scope)?);
        }
        Term::new(TermKind::If, parts, tokens.span_from(start))
    })
}

fn disjunction(tokens: &mut Tokens<'_>, scope: &Scope) -> Parsed {
    joined(tokens, "or", TermKind::Or, |tokens| joined(tokens, "and", TermKind::And, |tokens| negation(tokens, scope)))
}

fn joined(tokens: &mut Tokens<'_>, keyword: &str, kind: TermKind, part: impl Fn(&mut Tokens<'_>) -> Parsed) -> Parsed {
    let start = tokens.span().start;
    let mut parts = vec![part(tokens)?];
    while tokens.accept(keyword) {
        parts.push(part(tokens)?);
    }
    if parts.len() == 1 { Ok(parts.remove(0)) } else { Term::new(kind, parts, tokens.span_from(start)) }
}

fn negation(tokens: &mut Tokens<'_>, scope: &Scope) -> Parsed {
    let start = tokens.span().start;
    if !tokens.accept("not") {
        return chain(tokens, scope);
    }
    let operand = tokens.nested(|tokens| negation(tokens, scope))?;
    Term::new(TermKind::Not, vec![operand], tokens.span_from(start))
}

fn chain(tokens: &mut Tokens<'_>, scope: &Scope) -> Parsed {
    let start = tokens.span().start;
    let (mut parts, mut comparisons) = (vec![arithmetic(tokens, scope, 0)?], Vec::new());
    while let Some(comparison) = Comparison::spelled(&tokens.peek().to_ascii_lowercase()) {
        if tokens.take().eq_ignore_ascii_case("not") {
            tokens.expect("in")?;
        }
        comparisons.push(comparison);
        parts.push(arithmetic(tokens, scope, 0)?);
    }
    if parts.len() == 1 {
        Ok(parts.remove(0))
    } else {
        Term::new(TermKind::Chain(comparisons), parts, tokens.span_from(start))
    }
}

/// Operators that bind at least as tightly as `least`.
fn arithmetic(tokens: &mut Tokens<'_>, scope: &Scope, least: u8) -> Parsed {
    let (start, power) = (tokens.span().start, Arithmetic::Power.precedence());
    let mut left = if tokens.accept("-") {
        // A product rather than a difference, so that -0.0 keeps its sign.
        let minus_one = number(tokens, -1)?;
        let operand = tokens.nested(|tokens| arithmetic(tokens, scope, power))?;
        Term::new(TermKind::Arithmetic(Arithmetic::Multiply), vec![minus_one, operand], tokens.span_from(start))?
    } else {
        indexed(tokens, scope)?
    };
    while let Some(operator) = Arithmetic::spelled(tokens.peek()).filter(|operator| operator.precedence() >= least) {
        tokens.take();
        let right = tokens.nested(|tokens| arithmetic(tokens, scope, (operator.precedence() + 1).min(power)))?;
        left = Term::new(TermKind::Arithmetic(operator), vec![left, right], tokens.span_from(start))?;
    }
    Ok(left)
}

fn number(tokens: &Tokens<'_>, value: i64) -> Parsed {
    Term::new(TermKind::Literal(Value::Int(value), Type::Number), Vec::new(), tokens.span())
}

fn indexed(tokens: &mut Tokens<'_>, scope: &Scope) -> Parsed {
    let start = tokens.span().start;
    let mut term = atom(tokens, scope)?;
    while tokens.accept("[") {
        let mut parts = vec![term, if tokens.peek() == ":" { number(tokens, 0)? } else { expression(tokens, scope)? }];
        if tokens.accept(":") {
            parts.push(if tokens.peek() == "]" { number(tokens, i64::MAX)? } else { expression(tokens, scope)? });
        }
        tokens.expect("]")?;
        term = Term::new(
            if parts.len() == 2 { TermKind::Index } else { TermKind::Slice },
            parts,
            tokens.span_from(start),
        )?;
    }
    Ok(term)
}

fn atom(tokens: &mut Tokens<'_>, scope: &Scope) -> Parsed {
    let (span, text) = (tokens.span(), tokens.peek());
    let (kind, parts) = match tokens.kind() {
        Token::Number => {
            let value = tokens.take().parse().map(Value::Int).or_else(|_| text.parse().map(Value::Float));
            (
                TermKind::Literal(value.map_err(|error| Error::new(span.clone(), error.to_string()))?, Type::Number),
                vec![],
            )
        }
        Token::Str => (TermKind::Literal(Value::Str(tokens.expect_kind(Token::Str, "")?.into()), Type::Str), vec![]),
        Token::Name if tokens.peek_at(1) == "(" && !tokens.is_at(&KEYWORDS) => call(tokens, scope)?,
        Token::Name if !tokens.is_at(&KEYWORDS) => {
            let defined = scope.definitions.get(tokens.take()).filter(|_| scope.type_of(text).is_none());
            let kind = named_literal(text).or(defined.cloned().map(TermKind::Defined));
            (kind.unwrap_or_else(|| TermKind::Variable(text.into())), vec![])
        }
        _ if tokens.accept("(") => {
            let inner = expression(tokens, scope)?;
            return tokens.expect(")").map(|()| inner);
        }
        _ if tokens.accept("[") => match items(tokens, scope, "]")? {
            (mut items, true) => return Ok(items.remove(0)),
            (items, false) => (TermKind::List, items),
        },
        _ => return Err(tokens.expected("a value")),
    };
    Term::new(kind, parts, tokens.span_from(span.start))
}

fn call(tokens: &mut Tokens<'_>, scope: &Scope) -> Result<(TermKind, Vec<Term>), Error> {
    let (span, name) = (tokens.span(), tokens.take());
    tokens.expect("(")?;
    let (mut arguments, _) = items(tokens, scope, ")")?;
    if let Some(definition) = scope.definitions.get(name) {
        return Ok((TermKind::Defined(definition.clone()), arguments));
    }
    let Some(function) = FUNCTIONS.iter().find(|function| function.name.eq_ignore_ascii_case(name)) else {
        let known = FUNCTIONS.iter().map(|function| function.name).chain(scope.definitions.keys().map(|name| &**name));
        return Err(Error::new(span, format!("unknown function `{name}`{}", did_you_mean(name, known))));
    };
    if arguments.len() > 1 && function.takes_one_list() {
        arguments = vec![Term::new(TermKind::List, arguments, tokens.span_from(span.start))?];
    }
    Ok((TermKind::Call(function), arguments))
}

/// The items up to `close`, and whether they are a single comprehension.
fn items(tokens: &mut Tokens<'_>, scope: &Scope, close: &str) -> Result<(Vec<Term>, bool), Error> {
    let mut generated = false;
    let items = tokens.list(close, |tokens| {
        let item = expression(tokens, scope)?;
        if !tokens.accept("for") {
            return Ok(item);
        }
        generated = true;
        comprehension(tokens, scope, item)
    })?;
    if generated && items.len() > 1 {
        return Err(Error::new(items[0].span.clone(), "a comprehension needs brackets of its own here"));
    }
    Ok((items, generated))
}

fn comprehension(tokens: &mut Tokens<'_>, scope: &Scope, item: Term) -> Parsed {
    let name = scope.read_new_name(tokens)?;
    tokens.expect("in")?;
    let list = expression(tokens, scope)?;
    let walk = tokens.accept("through").then(|| expression(tokens, scope)).transpose()?;
    let always = Term::new(TermKind::Literal(Value::Bool(true), Type::Bool), Vec::new(), tokens.span())?;
    let condition = if tokens.accept("if") { expression(tokens, scope)? } else { always };
    let span = tokens.span_from(item.span.start);
    Term::new(TermKind::Comprehension(name), [list, condition, item].into_iter().chain(walk).collect(), span)
}
