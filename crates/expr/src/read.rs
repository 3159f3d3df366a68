//! Reads expressions and definitions: parses them, and checks their types.

use std::sync::Arc;

use inseam_ir::Name;

use crate::parse::is_reserved;
use crate::syntax::Definition;
use crate::{Error, Expr, Scope, Token, Tokens, Type, check, parse};

impl Expr {
    /// Reads a whole text as one expression of the `expected` type.
    pub fn parse(text: &str, scope: &Scope, expected: &Type) -> Result<Expr, Error> {
        let mut tokens = Tokens::new(text)?;
        let expr = Expr::read(&mut tokens, scope, expected)?;
        tokens.expect_kind(Token::End, "an operator or the end")?;
        Ok(expr)
    }

    /// Reads as many tokens as form an expression.
    pub fn read(tokens: &mut Tokens<'_>, scope: &Scope, expected: &Type) -> Result<Expr, Error> {
        let start = tokens.span().start;
        let mut term = parse::expression(tokens, scope)?;
        let ty = check::check(&term, scope, expected)?;
        term.fold_lists();
        let text = tokens.source()[tokens.span_from(start)].split_whitespace().collect::<Vec<_>>().join(" ");
        Ok(Expr { term: Arc::new(term), ty, text: text.into() })
    }
}

impl Scope {
    /// Takes a name for something new: one that is no keyword, element type or definition.
    pub fn read_new_name(&self, tokens: &mut Tokens<'_>) -> Result<Name, Error> {
        let (span, name) = (tokens.span(), tokens.expect_kind(Token::Name, "a name")?);
        if is_reserved(name) || name.contains('.') || self.definitions.contains_key(name) {
            return Err(Error::new(span, format!("`{name}` has a meaning already; choose another name")));
        }
        Ok(name.into())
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
        let looks_around = body.looks_around();
        self.definitions.insert(name.clone(), Arc::new(Definition { name, parameters, body, looks_around }));
        Ok(())
    }
}
