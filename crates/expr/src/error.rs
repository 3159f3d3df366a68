use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

/// A range of bytes in the source.
pub type Span = std::ops::Range<usize>;

/// A fault in a text, with its place.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub message: String,
    pub span: Span,
}

impl Error {
    pub fn new(span: Span, message: impl Into<String>) -> Error {
        Error { message: message.into(), span }
    }

    /// The same error in a larger text, in which the expression starts at `offset`.
    pub fn shifted(self, offset: usize) -> Error {
        Error { span: self.span.start + offset..self.span.end + offset, ..self }
    }

    /// The message, then `file:line:column` and the source line with the place marked.
    pub fn render(&self, file: &str, source: &str) -> String {
        let span = source.floor_char_boundary(self.span.start)..source.floor_char_boundary(self.span.end);
        let snippet = Snippet::source(source).path(file).annotation(AnnotationKind::Primary.span(span));
        Renderer::plain().render(&[Level::ERROR.no_name().primary_title(&self.message).element(snippet)])
    }
}
