use std::collections::BTreeSet;
use std::sync::Arc;

use inseam_expr::{Expr, Scope, Span, Token, Tokens, Type};
use inseam_ir::{Exactness, Graph, Name, NodeId, Patch};
use inseam_ops::Dialect;

use crate::bindings::{Bindings, Bound};
use crate::example::Example;
use crate::pattern::{Names, Pattern};
use crate::replacement::Replacement;
use crate::source::{Parsed, Source, fault};
use crate::{NoMatch, build, matcher, safety};

/// When a rule is applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Wherever it fires.
    Simplify,
    /// Only where it lowers the cost on a target.
    Alternative,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Role::Simplify => "simplify",
            Role::Alternative => "alternative",
        }
    }
}

/// A pattern, the conditions on it, and another way to compute its result.
#[derive(Clone, Debug)]
pub struct Rule {
    name: Name,
    doc: Name,
    role: Role,
    exactness: Exactness,
    pub(crate) pattern: Pattern,
    steps: Vec<Step>,
    replacement: Replacement,
    pub(crate) examples: Vec<Example>,
    pub(crate) source: Arc<Source>,
    /// The place of the name.
    pub(crate) span: Span,
}

#[derive(Clone, Debug)]
pub(crate) enum Step {
    When(Expr),
    Let(Name, Expr),
}

impl Rule {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// One line on what it does.
    pub fn doc(&self) -> &str {
        &self.doc
    }

    pub fn role(&self) -> Role {
        self.role
    }

    pub fn exactness(&self) -> Exactness {
        self.exactness
    }

    /// `file:line`.
    pub fn place(&self) -> String {
        self.source.place(&self.span)
    }

    /// How many `fires` and how many `declines` examples it has.
    pub fn example_counts(&self) -> (usize, usize) {
        let firing = self.examples.iter().filter(|example| example.fires).count();
        (firing, self.examples.len() - firing)
    }

    /// The ops at which it can fire.
    pub fn roots(&self) -> BTreeSet<Name> {
        self.pattern.roots().into_iter().flat_map(|root| &root.ops).map(|form| form.op.clone()).collect()
    }

    /// A patch that replaces the results of `root` and that the graph will accept, or the reason why there is none.
    pub fn patch_at(&self, dialect: &dyn Dialect, graph: &Graph, root: NodeId) -> Result<Patch, NoMatch> {
        matcher::search(&self.pattern, graph, root, |bindings| {
            run_steps(&self.steps, bindings)?;
            let region = safety::region(dialect, bindings)?;
            let body = build::body(dialect, &self.replacement, bindings, &region)?;
            let patch = Patch { name: self.name.clone(), exactness: self.exactness, region, body };
            safety::check_types(dialect, graph, &patch)?;
            if self.role == Role::Simplify {
                safety::check_growth(graph, &patch)?;
            }
            patch.check(graph)?;
            Ok(patch)
        })
    }

    pub(crate) fn read(
        tokens: &mut Tokens<'_>,
        definitions: &Scope,
        dialect: &dyn Dialect,
        source: &Arc<Source>,
    ) -> Parsed<Option<Rule>> {
        let role = ([Role::Simplify, Role::Alternative].into_iter().find(|role| tokens.accept(role.name())))
            .ok_or_else(|| tokens.expected("`simplify`, `alternative` or `define`"))?;
        let classes = [Exactness::Exact, Exactness::Rounding, Exactness::Approximate];
        let exactness = (classes.into_iter().find(|class| tokens.accept(class.name())))
            .ok_or_else(|| tokens.expected("`exact`, `rounding` or `approximate`"))?;
        let span = read_name(tokens)?;
        let doc = tokens.expect_kind(Token::Str, "a line in quotes that says what the rule does")?.into();

        if !read_revisions(tokens)?.contains(&dialect.revision()) {
            // Its ops may have other forms in this revision, so it cannot even be read.
            while tokens.kind() != Token::End && !tokens.is_at(&["define", "simplify", "alternative"]) {
                tokens.take();
            }
            return Ok(None);
        }
        let mut names = Names::new(definitions, dialect);
        tokens.expect("match")?;
        let pattern = Pattern::read_root(tokens, &mut names)?;
        let steps = read_steps(tokens, &mut names)?;
        let replacement = Replacement::read(tokens, &mut names)?;
        let examples = Example::read_all(tokens, &names)?;
        let name = tokens.source()[span.clone()].into();
        let source = source.clone();
        Ok(Some(Rule { name, doc, role, exactness, pattern, steps, replacement, examples, source, span }))
    }
}

/// `since 11`, `before 13`, both or neither.
fn read_revisions(tokens: &mut Tokens<'_>) -> Parsed<std::ops::Range<i64>> {
    let mut bound = |word, open: i64| {
        if !tokens.accept(word) {
            return Ok(open);
        }
        let number = tokens.peek().parse().map_err(|_| tokens.expected("a whole number"));
        number.inspect(|_| _ = tokens.take())
    };
    Ok(bound("since", i64::MIN)?..bound("before", i64::MAX)?)
}

/// Words joined by hyphens, with no spaces.
fn read_name(tokens: &mut Tokens<'_>) -> Parsed<Span> {
    let start = tokens.span().start;
    tokens.expect_kind(Token::Name, "the name of the rule")?;
    while tokens.span().start == tokens.span_from(start).end
        && (matches!(tokens.kind(), Token::Name | Token::Number) || tokens.peek() == "-")
    {
        tokens.take();
    }
    Ok(tokens.span_from(start))
}

pub(crate) fn read_steps(tokens: &mut Tokens<'_>, names: &mut Names<'_>) -> Parsed<Vec<Step>> {
    let mut steps = Vec::new();
    loop {
        if tokens.accept("when") {
            steps.push(Step::When(Expr::read(tokens, &names.scope, &Type::Bool)?));
        } else if tokens.accept("let") {
            let name = names.read_unused(tokens)?;
            tokens.expect("=")?;
            if names.starts_op(tokens) {
                return fault(tokens.span(), "`let` names a value; an op is named with `make`");
            }
            let value = Expr::read(tokens, &names.scope, &Type::Any)?;
            names.scope.declare(name.clone(), *value.ty());
            steps.push(Step::Let(name, value));
        } else {
            return Ok(steps);
        }
    }
}

pub(crate) fn run_steps<'a>(steps: &'a [Step], bindings: &mut Bindings<'a>) -> Result<(), NoMatch> {
    for step in steps {
        match step {
            Step::Let(name, expr) => bindings.names.push((name, Bound::Value(bindings.evaluate(expr)))),
            Step::When(condition) if bindings.truth(condition)? => bindings.held += 1,
            Step::When(condition) => return Err(NoMatch::Guard(condition.text().clone())),
        }
    }
    Ok(())
}
