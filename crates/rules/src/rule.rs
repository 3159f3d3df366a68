use std::collections::BTreeSet;
use std::sync::Arc;

use inseam_expr::{Expr, Scope, Span, Token, Tokens, Type};
use inseam_ir::{Exactness, Graph, Name, NodeId, Patch, Region, TensorType};
use inseam_ops::{Dialect, Op, Program, Val};

use crate::bindings::{Bindings, Bound};
use crate::build::Constants;
use crate::core::{Anchor, Core, View, is_elementwise, name_of};
use crate::example::Example;
use crate::expand::SingleOp;
use crate::pattern::{Names, Pattern};
use crate::replacement::Replacement;
use crate::source::{Parsed, Source, fault};
use crate::{NoMatch, build, matcher, safety};

/// How often a simplification may apply again to what it made of a few ops.
const MAX_REPEATS: usize = 16;
/// What is wrong with a rule that [never settles](Rule::never_settles).
pub const ENDLESS: &str = "the rule keeps firing on its own result";

/// When a rule is applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Wherever it fires.
    Simplify,
    /// Only where it lowers the cost on a target.
    Alternative,
    /// By the legalizer, to a core op that a target refuses.
    Expand,
    /// Once an op that it matches was measured to go wrong in float16.
    Repair,
}

impl Role {
    const ALL: [Role; 4] = [Role::Simplify, Role::Alternative, Role::Expand, Role::Repair];

    pub fn name(self) -> &'static str {
        match self {
            Role::Simplify => "simplify",
            Role::Alternative => "alternative",
            Role::Expand => "expand",
            Role::Repair => "repair",
        }
    }
}

/// A pattern, the conditions on it, and another way to compute its result.
#[derive(Clone, Debug)]
pub struct Rule {
    name: Name,
    /// Other names that select it. Several rules may share one.
    aliases: Vec<Name>,
    doc: Name,
    role: Role,
    exactness: Exactness,
    is_core: bool,
    /// It is on core ops, and matches only elementwise ones.
    is_elementwise: bool,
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

    /// Its name, and then the others by which a user may skip or check it.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        [&self.name].into_iter().chain(&self.aliases).map(|name| &**name)
    }

    /// Whether it is written on core ops, and so serves every format.
    pub fn is_core(&self) -> bool {
        self.is_core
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

    /// The ops at which it can fire, in its own dialect.
    pub fn roots(&self) -> BTreeSet<Name> {
        self.pattern.roots().into_iter().flat_map(|root| &root.ops).map(|known| known.op.clone()).collect()
    }

    /// A patch that replaces the results of `root` and that the graph will accept, or the reason why there is none.
    pub fn patch_at(&self, dialect: &dyn Dialect, graph: &Graph, root: NodeId) -> Result<Patch, NoMatch> {
        self.patch(&Anchor::new(dialect, graph, root))
    }

    /// Like [`Rule::patch_at`]. Rules that share an anchor share the work of lowering.
    pub fn patch(&self, anchor: &Anchor<'_>) -> Result<Patch, NoMatch> {
        if self.is_core {
            return self.patch_through_lowering(anchor);
        }
        matcher::search(&self.pattern, anchor.graph, anchor.node, |bindings| {
            run_steps(&self.steps, bindings)?;
            let region = safety::region(anchor.dialect, bindings)?;
            let body = build::body(anchor.dialect, &self.replacement, bindings, &region, Constants::Fold)?;
            self.checked(anchor, region, body)
        })
    }

    fn patch_through_lowering(&self, anchor: &Anchor<'_>) -> Result<Patch, NoMatch> {
        let view = View::of(anchor, &anchor.reach(&self.pattern, self.is_elementwise)?)?;
        let overrides = |function: &str, arguments: &[inseam_expr::Value]| view.call(function, arguments);
        let at = |root: NodeId| {
            matcher::search(&self.pattern, &view.graph, root, |bindings| {
                bindings.overrides = &overrides;
                run_steps(&self.steps, bindings)?;
                let matched = safety::enclosed(bindings)?;
                let region = view.native_region(bindings, &matched)?;
                let core = build::body(&Core, &self.replacement, bindings, &matched, Constants::Fold)?;
                let body = view.native_body(core, &matched, &region)?;
                if self.role == Role::Simplify && body.node_count() > region.nodes.len() && view.has_composite(&region)
                {
                    return Err(NoMatch::MoreOps);
                }
                self.checked(anchor, region, body)
            })
        };
        let mut outcome = Err(NoMatch::Pattern(self.pattern.text.clone()));
        for &root in view.roots.iter().filter(|&&root| self.has_root(&view.graph[root].op)) {
            outcome = outcome.or_else(|_| at(root));
        }
        outcome
    }

    fn has_root(&self, op: &str) -> bool {
        self.pattern.roots().into_iter().flat_map(|root| &root.ops).any(|known| &*known.op == op)
    }

    fn checked(&self, anchor: &Anchor<'_>, region: Region, body: Graph) -> Result<Patch, NoMatch> {
        let patch = Patch { name: self.name.clone(), exactness: self.exactness, region, body };
        safety::check_types(anchor.dialect, anchor.graph, &patch)?;
        if self.role == Role::Simplify {
            safety::check_growth(anchor.graph, &patch)?;
        }
        patch.check(anchor.graph)?;
        Ok(patch)
    }

    /// Whether a simplification would go on for ever once its patch of the graph was applied.
    pub(crate) fn repeats_endlessly(&self, dialect: &dyn Dialect, mut graph: Graph, patch: Patch) -> bool {
        let again = |patch: &Patch| {
            let added = graph.apply(patch).ok().filter(|_| self.role == Role::Simplify)?.added;
            added.iter().find_map(|&node| self.patch_at(dialect, &graph, node).ok())
        };
        std::iter::successors(Some(patch), again).nth(MAX_REPEATS).is_some()
    }

    /// Whether the same holds within the ops of one of its patches.
    pub fn never_settles(&self, dialect: &dyn Dialect, Patch { region, body, .. }: &Patch) -> bool {
        let mut nodes = body.nodes().filter(|_| body.node_count() >= region.nodes.len());
        let again = nodes.find_map(|(node, _)| self.patch_at(dialect, body, node).ok());
        again.is_some_and(|patch| self.repeats_endlessly(dialect, body.clone(), patch))
    }

    /// Whether it is an `expand` rule for this kind of op.
    pub fn expands(&self, op: &Op) -> bool {
        self.role == Role::Expand && name_of(op).is_some_and(|name| self.has_root(name))
    }

    /// Appends what an `expand` rule makes of `op` to the program that holds the operands, and returns the result.
    pub fn expand(
        &self,
        program: &mut Program,
        op: &Op,
        operands: &[Val],
        result: &TensorType,
    ) -> Result<Val, NoMatch> {
        let single = self.expands(op).then(|| SingleOp::of(program, op, operands, result)).flatten();
        let single = single.ok_or_else(|| NoMatch::Pattern(self.pattern.text.clone()))?;
        let body = matcher::search(&self.pattern, &single.graph, single.node, |bindings| {
            run_steps(&self.steps, bindings)?;
            // The legalizer folds the whole program afterwards, and knows which constants must stay narrow.
            build::body(&Core, &self.replacement, bindings, &safety::enclosed(bindings)?, Constants::Keep)
        })?;
        single.append(&body, program)
    }

    /// `dialect` is that of the file, and `format` names that of the models.
    pub(crate) fn read(
        tokens: &mut Tokens<'_>,
        definitions: &Scope,
        dialect: &dyn Dialect,
        format: &str,
        source: &Arc<Source>,
    ) -> Parsed<Option<Rule>> {
        let (is_core, role_span) = (dialect.name() == Core.name(), tokens.span());
        let mut role = (Role::ALL.into_iter().find(|role| tokens.accept(role.name())))
            .ok_or_else(|| tokens.expected("`simplify`, `alternative`, `expand`, `repair` or `define`"))?;
        if role == Role::Expand && !is_core {
            return fault(role_span, "an `expand` rule is on core ops, so its file needs `dialect core`");
        }
        let classes = [Exactness::Exact, Exactness::Rounding, Exactness::Approximate];
        let exactness = (classes.into_iter().find(|class| tokens.accept(class.name())))
            .ok_or_else(|| tokens.expected("`exact`, `rounding` or `approximate`"))?;
        let span = read_name(tokens)?;
        let doc = tokens.expect_kind(Token::Str, "a line in quotes that says what the rule does")?.into();

        let mut aliases = Vec::new();
        while tokens.accept("also") {
            aliases.push(read_name(tokens).map(|span| tokens.source()[span].into())?);
        }
        if is_core && tokens.is_at(&["since", "before"]) {
            return fault(tokens.span(), "core ops have no opsets; the rule declines where a format lacks an op");
        }
        while is_core && role != Role::Expand && tokens.accept("alternative") {
            tokens.expect("in")?;
            let named = tokens.expect_kind(Token::Name, "the name of a format")?;
            role = if named.eq_ignore_ascii_case(format) { Role::Alternative } else { role };
        }
        if !read_revisions(tokens)?.contains(&dialect.revision()) {
            // Its ops may have other forms in this revision, so it cannot even be read.
            // Not every role is a keyword, so it is the class after it that marks the next rule.
            let is_at_rule = |tokens: &Tokens<'_>| {
                tokens.is_at(&Role::ALL.map(Role::name)) && classes.map(Exactness::name).contains(&tokens.peek_at(1))
            };
            while tokens.kind() != Token::End && !tokens.is_at(&["define"]) && !is_at_rule(tokens) {
                tokens.take();
            }
            return Ok(None);
        }
        let mut names = Names::new(definitions, dialect);
        tokens.expect("match")?;
        let pattern = Pattern::read_root(tokens, &mut names)?;
        if role == Role::Expand && pattern.depth() > 1 {
            return fault(span, "an `expand` rule matches a single op");
        }
        let is_elementwise = is_core && names.ops.iter().all(|known| is_elementwise(&known.op));
        let steps = read_steps(tokens, &mut names)?;
        let replacement = Replacement::read(tokens, &mut names)?;
        let examples = Example::read_all(tokens, &names)?;
        let name = tokens.source()[span.clone()].into();
        let source = source.clone();
        Ok(Some(Rule {
            name,
            aliases,
            doc,
            role,
            exactness,
            is_core,
            is_elementwise,
            pattern,
            steps,
            replacement,
            examples,
            source,
            span,
        }))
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
