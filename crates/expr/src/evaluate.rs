use inseam_ir::{Graph, Name};

use crate::functions::Arguments;
use crate::operators::{all, any};
use crate::syntax::{Definition, Form, Term};
use crate::{Expr, Value};

/// Gives a value to each variable of the scope that an expression was read in.
pub type Variables<'a> = dyn Fn(&str) -> Value + 'a;

/// Terms visited and list items made. An expression that needs more is unknown.
const MAX_STEPS: usize = 1 << 22;

impl Expr {
    pub fn evaluate(&self, graph: &Graph, variables: &Variables<'_>) -> Value {
        Evaluator { graph, variables, locals: Vec::new(), steps: 0 }.value(&self.term)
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
    locals: Vec<(&'a Name, Value)>,
    steps: usize,
}

impl<'a> Evaluator<'a> {
    fn value(&mut self, term: &'a Term) -> Value {
        let value = (self.steps < MAX_STEPS).then(|| self.known(term)).flatten().unwrap_or(Value::Unknown);
        let is_shared = matches!(term.form, Form::Variable(_));
        self.steps += 1 + if is_shared { 0 } else { value.items().map_or(0, <[Value]>::len) };
        value
    }

    fn values(&mut self, terms: &'a [Term]) -> Vec<Value> {
        terms.iter().map(|term| self.value(term)).collect()
    }

    fn known(&mut self, term: &'a Term) -> Option<Value> {
        let parts = &term.parts;
        Some(match &term.form {
            Form::Literal(value, _) => value.clone(),
            Form::Variable(name) => match self.locals.iter().rfind(|(local, _)| *local == name) {
                Some((_, value)) => value.clone(),
                None => (self.variables)(name),
            },
            Form::List => Value::List(self.values(parts).into()),
            Form::Comprehension(name) => self.comprehension(name, parts)?,
            Form::Index => index(self.value(&parts[0]).items()?, self.value(&parts[1]).int()?)?,
            Form::Slice => {
                slice(self.value(&parts[0]).items()?, self.value(&parts[1]).int()?, self.value(&parts[2]).int()?)
            }
            Form::Call(function) => (function.compute)(&Arguments { graph: self.graph, values: &self.values(parts) })?,
            Form::Defined(definition) => self.call(definition, parts),
            Form::Arithmetic(operator) => operator.apply(&self.value(&parts[0]), &self.value(&parts[1]))?,
            Form::Chain(comparisons) => {
                let values = self.values(parts);
                let pairs = comparisons.iter().zip(values.windows(2));
                all(pairs.map(|(comparison, pair)| comparison.apply(&pair[0], &pair[1]))).into()
            }
            Form::Not => Value::Bool(!self.value(&parts[0]).truth()?),
            Form::And => all(parts.iter().map(|part| self.value(part).truth())).into(),
            Form::Or => any(parts.iter().map(|part| self.value(part).truth())).into(),
            Form::If => {
                let branch = if self.value(&parts[0]).truth()? { 1 } else { 2 };
                self.value(&parts[branch])
            }
        })
    }

    fn comprehension(&mut self, name: &'a Name, parts: &'a [Term]) -> Option<Value> {
        let mut results = Vec::new();
        for item in self.value(&parts[0]).items()? {
            self.locals.push((name, item.clone()));
            let kept = self.value(&parts[1]).truth();
            results.extend((kept == Some(true)).then(|| self.value(&parts[2])));
            self.locals.pop();
            // If an item may or may not belong, not even the length of the list is known.
            kept?;
        }
        Some(Value::List(results.into()))
    }

    fn call(&mut self, definition: &'a Definition, arguments: &'a [Term]) -> Value {
        let (outer, arguments) = (self.locals.len(), self.values(arguments));
        self.locals.extend(definition.parameters.iter().map(|(name, _)| name).zip(arguments));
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
