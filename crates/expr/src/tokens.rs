use logos::Logos;

use crate::{Error, Span};

/// Keeps every walk over a syntax tree within the stack.
pub(crate) const MAX_NESTING: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Logos)]
#[logos(skip r"[ \t\r\n\u{a0}\u{feff}]+")]
#[logos(skip(r"#[^\n]*", allow_greedy = true))]
pub enum Token {
    /// Keywords too. A name may have dots, as in `conv.padding`.
    #[regex(r"[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*")]
    Name,
    #[regex(r"[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")]
    Number,
    #[regex(r#""[^"\n]*"|'[^'\n]*'"#)]
    Str,
    #[regex(r"[-+*/%<>=()\[\]{},:|?~]|[<>=!]=|//|\*\*|\.\.\.")]
    Symbol,
    End,
}

/// A cursor over the tokens of a text. Languages that embed expressions read their own parts through it.
pub struct Tokens<'a> {
    source: &'a str,
    tokens: Vec<(Token, Span)>,
    position: usize,
    nesting: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(source: &'a str) -> Result<Tokens<'a>, Error> {
        Tokens::leading(source, usize::MAX)
    }

    /// Over the first few tokens alone.
    pub fn leading(source: &'a str, count: usize) -> Result<Tokens<'a>, Error> {
        let mut tokens = Vec::new();
        for (token, span) in Token::lexer(source).spanned().take(count) {
            let stray = || match source.get(span.start..).and_then(|rest| rest.chars().next()).unwrap_or_default() {
                '"' | '\'' => "this string does not end on its line".to_owned(),
                other => format!("unexpected character {other:?}"),
            };
            tokens.push((token.map_err(|()| Error::new(span.clone(), stray()))?, span));
        }
        let end = tokens.last().map_or(0, |(_, span)| span.end);
        tokens.push((Token::End, end..end));
        Ok(Tokens { source, tokens, position: 0, nesting: 0 })
    }

    pub fn source(&self) -> &'a str {
        self.source
    }

    pub fn kind(&self) -> Token {
        self.token(0).0
    }

    /// The text of the next token.
    pub fn peek(&self) -> &'a str {
        self.peek_at(0)
    }

    pub fn peek_at(&self, ahead: usize) -> &'a str {
        &self.source[self.token(ahead).1.clone()]
    }

    /// The place of the next token.
    pub fn span(&self) -> Span {
        self.token(0).1.clone()
    }

    /// From `start` to the end of the last token that was taken.
    pub fn span_from(&self, start: usize) -> Span {
        start..self.tokens[self.position.saturating_sub(1)].1.end.max(start)
    }

    pub fn take(&mut self) -> &'a str {
        let text = self.peek();
        self.position = (self.position + 1).min(self.tokens.len() - 1);
        text
    }

    /// Whether the next token is one of these keywords or symbols, in any letter case.
    pub fn is_at(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.peek().eq_ignore_ascii_case(word))
    }

    /// Takes the next token if it is this keyword or symbol.
    pub fn accept(&mut self, text: &str) -> bool {
        self.is_at(&[text]).then(|| self.take()).is_some()
    }

    pub fn expect(&mut self, text: &str) -> Result<(), Error> {
        if self.accept(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    /// Takes a token of this kind. A string comes without its quotes.
    pub fn expect_kind(&mut self, kind: Token, what: &str) -> Result<&'a str, Error> {
        if self.kind() != kind {
            return Err(self.expected(what));
        }
        let text = self.take();
        Ok(if kind == Token::Str { &text[1..text.len() - 1] } else { text })
    }

    pub fn expected(&self, what: &str) -> Error {
        let found = if self.kind() == Token::End { "the end".to_owned() } else { format!("`{}`", self.peek()) };
        Error::new(self.span(), format!("expected {what}, found {found}"))
    }

    /// Reads items between commas, up to and including `close`.
    pub fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let mut items = Vec::new();
        while !self.accept(close) {
            items.push(item(self)?);
            if !self.accept(",") && self.peek() != close {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    /// Runs a reader that may recurse, one level deeper.
    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        if self.nesting == MAX_NESTING {
            return Err(too_deep(self.span()));
        }
        self.nesting += 1;
        let result = read(self);
        self.nesting -= 1;
        result
    }

    fn token(&self, ahead: usize) -> &(Token, Span) {
        &self.tokens[(self.position + ahead).min(self.tokens.len() - 1)]
    }
}

pub(crate) fn too_deep(span: Span) -> Error {
    Error::new(span, format!("this is nested more than {MAX_NESTING} levels deep"))
}
