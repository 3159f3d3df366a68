use inseam_ir::{Graph, IdSet, Name};

use crate::functions::Arguments;
use crate::operators::{all, any};
use crate::syntax::{Definition, Term, TermKind};
use crate::{Expr, Value};

/// Gives a value to each variable of the scope that an expression was read in.
pub type Variables<'a> = dyn Fn(&str) -> Value + 'a;

/// Gives a call of a built-in function, by name and arguments, another value than the graph would. `None` leaves it.
pub type Overrides<'a> = dyn Fn(&str, &[Value]) -> Option<Value> + 'a;

/// Terms visited and list items made. An expression that needs more is unknown.
const MAX_STEPS: usize = 1 << 22;

/// Keeps the check of one op from walking a whole graph.
const MAX_WALK: usize = 1024;

impl Expr {
    pub fn evaluate(&self, graph: &Graph, variables: &Variables<'_>) -> Value {
        self.evaluate_with(graph, variables, &|_, _| None)
    }

    /// For a graph that shows only a part of a model, so that the caller has to answer questions about the rest.
    pub fn evaluate_with(&self, graph: &Graph, variables: &Variables<'_>, overrides: &Overrides<'_>) -> Value {
        Evaluator { graph, variables, overrides, locals: Vec::new(), steps: 0 }.value(&self.term)
    }

    /// `None` if the graph does not tell.
    pub fn truth(&self, graph: &Graph, variables: &Variables<'_>) -> Option<bool> {
        self.evaluate(graph, variables).truth()
    }

    /// Whether the condition is provably true.
    pub fn holds(&self, graph: &Graph, variables: &Variables<'_>) -> bool {
        self.truth(graph, variables) == Some(true)
    }
}

struct Evaluator<'a> {
    graph: &'a Graph,
    variables: &'a Variables<'a>,
    overrides: &'a Overrides<'a>,
    locals: Vec<(&'a Name, Value)>,
    steps: usize,
}

impl<'a> Evaluator<'a> {
    fn value(&mut self, term: &'a Term) -> Value {
        let value = (self.steps < MAX_STEPS).then(|| self.known(term)).flatten().unwrap_or(Value::Unknown);
        let is_shared = matches!(term.kind, TermKind::Variable(_));
        self.steps += 1 + if is_shared { 0 } else { value.items().map_or(0, <[Value]>::len) };
        value
    }

    /// Most calls and comparisons have one or two parts, which need no allocation.
    fn with_values<T>(&mut self, terms: &'a [Term], work: impl FnOnce(&mut Self, &[Value]) -> T) -> T {
        match terms {
            [only] => {
                let values = [self.value(only)];
                work(self, &values)
            }
            [first, second] => {
                let values = [self.value(first), self.value(second)];
                work(self, &values)
            }
            _ => {
                let values = Vec::from_iter(terms.iter().map(|term| self.value(term)));
                work(self, &values)
            }
        }
    }

    fn known(&mut self, term: &'a Term) -> Option<Value> {
        let parts = &term.parts;
        Some(match &term.kind {
            TermKind::Literal(value, _) => value.clone(),
            TermKind::Variable(name) => match self.locals.iter().rfind(|(local, _)| *local == name) {
                Some((_, value)) => value.clone(),
                None => (self.variables)(name),
            },
            TermKind::List => Value::List(parts.iter().map(|part| self.value(part)).collect()),
            TermKind::Comprehension(name) => self.comprehension(name, parts)?,
            TermKind::Index => index(self.value(&parts[0]).items()?, self.value(&parts[1]).int()?)?,
            TermKind::Slice => {
                slice(self.value(&parts[0]).items()?, self.value(&parts[1]).int()?, self.value(&parts[2]).int()?)
            }
            TermKind::Call(function) => self.with_values(parts, |this, values| {
                (this.overrides)(function.name, values)
                    .or_else(|| (function.compute)(&Arguments { graph: this.graph, values }))
            })?,
            TermKind::Defined(definition) => self.with_values(parts, |this, values| this.call(definition, values)),
            TermKind::Arithmetic(operator) => operator.apply(&self.value(&parts[0]), &self.value(&parts[1]))?,
            TermKind::Chain(comparisons) => self.with_values(parts, |_, values| {
                let pairs = comparisons.iter().zip(values.windows(2));
                all(pairs.map(|(comparison, pair)| comparison.apply(&pair[0], &pair[1]))).into()
            }),
            TermKind::Not => Value::Bool(!self.value(&parts[0]).truth()?),
            TermKind::And => all(parts.iter().map(|part| self.value(part).truth())).into(),
            TermKind::Or => any(parts.iter().map(|part| self.value(part).truth())).into(),
            TermKind::If => {
                let branch = if self.value(&parts[0]).truth()? { 1 } else { 2 };
                self.value(&parts[branch])
            }
        })
    }

    fn comprehension(&mut self, name: &'a Name, parts: &'a [Term]) -> Option<Value> {
        let mut results = Vec::new();
        let list = self.value(&parts[0]);
        let list = if let Some(walk) = parts.get(3) { self.walk(name, list.items()?, walk)? } else { list };
        for item in list.items()? {
            self.locals.push((name, item.clone()));
            let kept = self.value(&parts[1]).truth();
            results.extend((kept == Some(true)).then(|| self.value(&parts[2])));
            self.locals.pop();
            // If an item may or may not belong, not even the length of the list is known.
            kept?;
        }
        Some(Value::List(results.into()))
    }

    /// The tensors, and the operands behind each for which the condition holds, the nearest first.
    fn walk(&mut self, name: &'a Name, start: &[Value], condition: &'a Term) -> Option<Value> {
        let (graph, mut next) = (self.graph, 0);
        let mut found = Vec::from_iter(start.iter().filter_map(|item| match *item {
            Value::Tensor(id) => Some(id),
            _ => None,
        }));
        let mut seen = IdSet::from_iter(found.iter().copied());
        while let Some(&id) = found.get(next).filter(|_| found.len() < MAX_WALK) {
            next += 1;
            self.locals.push((name, Value::Tensor(id)));
            let goes_on = self.value(condition).truth();
            self.locals.pop();
            if goes_on? {
                // Only a graph that is whole knows what is behind its inputs.
                (self.overrides)("producer_inputs", &[Value::Tensor(id)]).is_none().then_some(())?;
                let operands = graph.producer(id).into_iter().flat_map(|node| graph[node].reads());
                found.extend(operands.filter(|&operand| seen.insert(operand)));
            }
        }
        Some(Value::List(found.into_iter().take(MAX_WALK).map(Value::Tensor).collect()))
    }

    fn call(&mut self, definition: &'a Definition, arguments: &[Value]) -> Value {
        let outer = self.locals.len();
        self.locals.extend(definition.parameters.iter().map(|(name, _)| name).zip(arguments.iter().cloned()));
        let result = self.value(&definition.body.term);
        self.locals.truncate(outer);
        result
    }
}

fn from_start(position: i64, length: usize) -> i64 {
    if position < 0 { position + length as i64 } else { position }
}

fn index(items: &[Value], position: i64) -> Option<Value> {
    items.get(usize::try_from(from_start(position, items.len())).ok()?).cloned()
}

fn slice(items: &[Value], start: i64, end: i64) -> Value {
    let [start, end] = [start, end].map(|bound| from_start(bound, items.len()).clamp(0, items.len() as i64) as usize);
    Value::List(items[start..end.max(start)].into())
}
