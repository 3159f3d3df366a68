//! The cases that a rule carries with it, and how they are read.

use std::collections::BTreeMap;

use inseam_expr::{Expr, Scope, Span, Token, Tokens, Type, Value};
use inseam_ir::{Name, TensorType, did_you_mean};

use crate::pattern::{Arity, Names, default_of};
use crate::source::{Parsed, fault};

/// What it takes to turn a pattern into a graph. Its expressions may use the letters `a` to `z` as lengths.
#[derive(Clone, Debug, Default)]
pub(crate) struct Example {
    pub fires: bool,
    pub span: Span,
    /// In the order given. An operand that is left out has the type of the first.
    pub operands: Vec<(Name, Vec<Sample>)>,
    /// For a named op: which of its choices to try.
    pub ops: BTreeMap<Name, Vec<Name>>,
    /// For a named op: the type of its results.
    pub elements: BTreeMap<Name, Expr>,
    /// By `op.attribute`, or by `attribute` for every op that has it.
    pub attrs: BTreeMap<Name, Expr>,
    /// The named ops whose results are outputs of the graph.
    pub outputs: BTreeMap<Name, bool>,
}

#[derive(Clone, Debug)]
pub(crate) enum Sample {
    Absent,
    /// The same tensor as another name of the pattern.
    Same(Name),
    /// A number or a list, typed as it would be in a replacement.
    Bare(Expr),
    /// `None` is a dynamic length.
    Typed {
        element: Expr,
        dims: Vec<Option<Expr>>,
        data: Data,
    },
}

#[derive(Clone, Debug)]
pub(crate) enum Data {
    Input,
    Random,
    Given(Expr),
}

/// An operand before it is in the graph.
pub(crate) struct Draft {
    pub ty: TensorType,
    pub data: Contents,
}

pub(crate) enum Contents {
    Input,
    Random,
    Given(Value),
}

impl Example {
    /// Each example starts from the settings of the first.
    pub fn read_all(tokens: &mut Tokens<'_>, names: &Names<'_>) -> Parsed<Vec<Example>> {
        let mut scope = names.definitions.clone();
        ('a'..='z').for_each(|letter| scope.declare(letter.to_string(), Type::Number));
        let (mut examples, mut base) = (Vec::new(), None);
        while tokens.is_at(&["fires", "declines"]) {
            let (start, fires) = (tokens.span().start, tokens.take().eq_ignore_ascii_case("fires"));
            let mut example = Example { fires, ..base.clone().unwrap_or_default() };
            example.read_setting(tokens, names, &scope)?;
            while tokens.accept(",") {
                example.read_setting(tokens, names, &scope)?;
            }
            example.span = tokens.span_from(start);
            base.get_or_insert_with(|| example.clone());
            examples.push(example);
        }
        Ok(examples)
    }

    fn read_setting(&mut self, tokens: &mut Tokens<'_>, names: &Names<'_>, scope: &Scope) -> Parsed<()> {
        let (span, name) = (tokens.span(), Name::from(tokens.expect_kind(Token::Name, "a name of the pattern")?));
        let (owner, attr) = name.split_once('.').unwrap_or(("", &name));
        if let Some(&count) = names.operands.get(&name) {
            let samples = read_samples(tokens, names, scope, count)?;
            match self.operands.iter_mut().find(|(given, _)| *given == name) {
                Some(entry) => entry.1 = samples,
                None => self.operands.push((name, samples)),
            }
        } else if names.nodes.contains_key(&name) {
            self.read_op_setting(tokens, names, scope, name)?;
        } else if names.nodes.contains_key(owner) || names.ops.iter().any(|f| f.schema.attrs.get(&name).is_some()) {
            let ty = Type::of_attr(default_of(names.nodes.get(owner).unwrap_or(&names.ops), attr, span)?);
            tokens.expect("=")?;
            self.attrs.insert(name, Expr::read(tokens, scope, &ty)?);
        } else {
            let attrs = names.ops.iter().flat_map(|known| known.schema.attrs.iter()).map(|(name, _)| name);
            let known = names.operands.keys().chain(names.nodes.keys()).chain(attrs).map(|name| &**name);
            return fault(span, format!("the pattern has no `{name}`{}", did_you_mean(&name, known)));
        }
        Ok(())
    }

    /// `name = OP|OP`, `name: type`, `name is output` or `name is not output`.
    fn read_op_setting(&mut self, tokens: &mut Tokens<'_>, names: &Names<'_>, scope: &Scope, name: Name) -> Parsed<()> {
        if tokens.accept(":") {
            self.elements.insert(name, Expr::read(tokens, scope, &Type::Element)?);
        } else if tokens.accept("is") {
            self.outputs.insert(name, !tokens.accept("not"));
            tokens.expect("output")?;
        } else {
            tokens.expect("=")?;
            let start = tokens.span().start;
            let ops: Vec<Name> = names.read_ops(tokens)?.into_iter().map(|known| known.op).collect();
            if let Some(op) = ops.iter().find(|&op| names.nodes[&name].iter().all(|known| known.op != *op)) {
                return fault(tokens.span_from(start), format!("`{name}` cannot be {op}"));
            }
            self.ops.insert(name, ops);
        }
        Ok(())
    }
}

fn read_samples(tokens: &mut Tokens<'_>, names: &Names<'_>, scope: &Scope, count: Arity) -> Parsed<Vec<Sample>> {
    if count != Arity::Any && tokens.accept("=") {
        let is_same = names.operands.contains_key(tokens.peek());
        return Ok(vec![if is_same {
            Sample::Same(tokens.take().into())
        } else {
            Sample::Bare(read_numbers(tokens, scope)?)
        }]);
    }
    tokens.expect(":")?;
    if count != Arity::Any {
        return Ok(vec![Sample::read(tokens, scope)?]);
    }
    tokens.expect("[")?;
    tokens.list("]", |tokens| Sample::read(tokens, scope))
}

fn read_numbers(tokens: &mut Tokens<'_>, scope: &Scope) -> Parsed<Expr> {
    let value = Expr::read(tokens, scope, &Type::Any)?;
    match value.ty().innermost().unified(Type::Number) {
        Some(_) => Ok(value),
        None => fault(value.span(), format!("expected a number or a list of numbers, found {}", value.ty())),
    }
}

impl Sample {
    fn read(tokens: &mut Tokens<'_>, scope: &Scope) -> Parsed<Sample> {
        if tokens.accept("none") {
            return Ok(Sample::Absent);
        }
        let constant = tokens.accept("const");
        let element = read_element(tokens, scope)?;
        tokens.expect("[")?;
        let length = |tokens: &mut Tokens<'_>| (!tokens.accept("?")).then(|| Expr::read(tokens, scope, &Type::Number));
        let dims = tokens.list("]", |tokens| length(tokens).transpose())?;
        let data = match constant {
            _ if tokens.accept("=") => Data::Given(read_numbers(tokens, scope)?),
            true => Data::Random,
            false => Data::Input,
        };
        Ok(Sample::Typed { element, dims, data })
    }
}

/// A name, or an expression in brackets. A bare expression would take the shape after it for a position.
fn read_element(tokens: &mut Tokens<'_>, scope: &Scope) -> Parsed<Expr> {
    if tokens.accept("(") {
        let element = Expr::read(tokens, scope, &Type::Element)?;
        return tokens.expect(")").map(|()| element);
    }
    let (start, name) = (tokens.span().start, tokens.expect_kind(Token::Name, "an element type")?);
    Expr::parse(name, scope, &Type::Element).map_err(|error| error.shifted(start))
}
