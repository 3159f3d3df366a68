use inseam_expr::{Expr, Overrides, Value};
use inseam_ir::{Graph, Name, NodeId};

use crate::NoMatch;
use crate::pattern::OpPattern;

/// What a match has found so far. Both lists are stacks, so backtracking cuts them short.
#[derive(Clone)]
pub(crate) struct Bindings<'a> {
    pub graph: &'a Graph,
    pub overrides: &'a Overrides<'a>,
    pub names: Vec<(&'a Name, Bound)>,
    /// Each before the nodes whose results it reads. The first is the root.
    pub nodes: Vec<(NodeId, &'a OpPattern)>,
    /// How many of the rule's conditions hold so far.
    pub held: usize,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Bound {
    Value(Value),
    /// An op, and the result through which it was reached.
    Node(NodeId, Value),
}

impl Bindings<'_> {
    pub fn get(&self, name: &str) -> Option<&Bound> {
        self.names.iter().find(|(bound, _)| &***bound == name).map(|(_, bound)| bound)
    }

    pub fn node(&self, name: &str) -> Option<NodeId> {
        if let Bound::Node(node, _) = self.get(name)? { Some(*node) } else { None }
    }

    pub fn value(&self, name: &str) -> Option<Value> {
        if let Some((node, field)) = name.split_once('.') {
            return Some(Value::of_node(self.graph, self.node(node)?, field));
        }
        let (Bound::Value(value) | Bound::Node(_, value)) = self.get(name)?;
        Some(value.clone())
    }

    pub fn evaluate(&self, expr: &Expr) -> Value {
        expr.evaluate_with(self.graph, &|name| self.value(name).unwrap_or(Value::Unknown), self.overrides)
    }

    pub fn truth(&self, condition: &Expr) -> Result<bool, NoMatch> {
        self.evaluate(condition).truth().ok_or_else(|| NoMatch::Unknown(condition.text().clone()))
    }
}
