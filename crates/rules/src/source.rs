use inseam_expr::Span;

/// A fault in a rule file. It displays with the file, line and column, and the source line.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// A fault that knows its place, but not yet its file.
pub(crate) type Parsed<T> = Result<T, inseam_expr::Error>;

pub(crate) fn fault<T>(span: Span, message: impl Into<String>) -> Parsed<T> {
    Err(inseam_expr::Error::new(span, message))
}

#[derive(Debug)]
pub(crate) struct Source {
    pub name: String,
    pub text: String,
}

impl Source {
    pub fn error(&self, fault: &inseam_expr::Error) -> Error {
        Error(fault.render(&self.name, &self.text))
    }

    pub fn place(&self, span: &Span) -> String {
        format!("{}:{}", self.name, self.text[..span.start].matches('\n').count() + 1)
    }
}
