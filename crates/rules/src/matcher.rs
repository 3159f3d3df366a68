//! Finds the ways in which a pattern fits a graph, by backtracking.
//!
//! Each step takes a continuation, which matches the rest of the pattern, and returns whether the search is over.

use inseam_expr::Value;
use inseam_ir::{Def, Graph, Name, Node, NodeId, Tensor, ValueId};

use crate::NoMatch;
use crate::bindings::{Bindings, Bound};
use crate::pattern::{Arity, KnownOp, OpPattern, Pattern, PatternKind};

/// Several variadic parts in one op can fit in very many ways. Operands that are bound count as steps too.
const MAX_STEPS: usize = 1 << 22;

/// The relative error that `~` allows: a few roundings in single precision.
const ROUGHLY: f64 = 1e-6;

type Next<'n, 'a> = &'n mut dyn FnMut(&mut Matcher<'a>) -> bool;

/// Offers each match at `root` to `accept`, until that makes something of one.
pub(crate) fn search<'a, T>(
    pattern: &'a Pattern,
    graph: &'a Graph,
    root: NodeId,
    mut accept: impl FnMut(&mut Bindings<'a>) -> Result<T, NoMatch>,
) -> Result<T, NoMatch> {
    let bindings = Bindings { graph, overrides: &|_, _| None, names: Vec::new(), nodes: Vec::new(), held: 0 };
    let mut matcher = Matcher { bindings, furthest: (0, NoMatch::Pattern(pattern.text.clone())), steps: 0 };
    let mut found = None;
    matcher.root(pattern, root, &mut |matcher| {
        let bound = matcher.bindings.names.len();
        match accept(&mut matcher.bindings) {
            Ok(result) => found = Some(result),
            Err(reason @ (NoMatch::Guard(_) | NoMatch::Unknown(_))) => _ = matcher.fail(reason),
            Err(reason) => matcher.furthest = (usize::MAX, reason),
        }
        matcher.bindings.names.truncate(bound);
        matcher.bindings.held = 0;
        found.is_some()
    });
    found.ok_or(if matcher.steps > MAX_STEPS { NoMatch::Budget } else { matcher.furthest.1 })
}

struct Matcher<'a> {
    bindings: Bindings<'a>,
    /// The failure with the most bound before it.
    furthest: (usize, NoMatch),
    steps: usize,
}

impl<'a> Matcher<'a> {
    fn fail(&mut self, reason: NoMatch) -> bool {
        let progress = 1 + self.bindings.names.len() + self.bindings.nodes.len() + self.bindings.held;
        if progress > self.furthest.0 {
            self.furthest = (progress, reason);
        }
        false
    }

    fn mismatch(&mut self, pattern: &Pattern) -> bool {
        self.fail(NoMatch::Pattern(pattern.text.clone()))
    }

    fn root(&mut self, pattern: &'a Pattern, root: NodeId, next: Next<'_, 'a>) -> bool {
        match &pattern.kind {
            PatternKind::Either(choices) => choices.iter().any(|choice| self.root(choice, root, next)),
            PatternKind::Op(op) => {
                let result = self.bindings.graph[root].outputs.get(op.result).copied();
                self.operand(pattern, result, next)
            }
            _ => false,
        }
    }

    fn operand(&mut self, pattern: &'a Pattern, value: Option<ValueId>, next: Next<'_, 'a>) -> bool {
        self.steps += 1;
        let graph = self.bindings.graph;
        match (&pattern.kind, value) {
            _ if self.steps > MAX_STEPS => true,
            (PatternKind::Either(choices), _) => choices.iter().any(|choice| self.operand(choice, value, next)),
            (PatternKind::Operand(_, Arity::Constant), _) if !value.is_some_and(|id| graph.is_constant(id)) => {
                self.mismatch(pattern)
            }
            (PatternKind::Operand(name, count), _) if value.is_some() || *count == Arity::Optional => {
                self.bind(pattern, name, value.into(), next)
            }
            (PatternKind::Absent, None) => next(self),
            (&PatternKind::Number { value: number, roughly }, Some(id))
                if holds(graph[id].tensor(), number, roughly) =>
            {
                next(self)
            }
            (PatternKind::Op(op), Some(id)) => {
                let node = graph.producer(id).filter(|&node| graph[node].outputs.get(op.result) == Some(&id));
                match node.and_then(|node| Some((node, op.ops.iter().find(|known| known.op == graph[node].op)?))) {
                    Some((node, known)) => self.node(pattern, op, known, node, next),
                    None => self.mismatch(pattern),
                }
            }
            _ => self.mismatch(pattern),
        }
    }

    /// A name that is bound already must stand for the same again.
    fn bind(&mut self, pattern: &Pattern, name: &'a Name, value: Value, next: Next<'_, 'a>) -> bool {
        match self.bindings.value(name) {
            Some(earlier) if earlier == value => next(self),
            Some(_) => self.mismatch(pattern),
            None => {
                self.bindings.names.push((name, Bound::Value(value)));
                let over = next(self);
                self.bindings.names.pop();
                over
            }
        }
    }

    fn node(&mut self, whole: &'a Pattern, op: &'a OpPattern, known: &KnownOp, id: NodeId, next: Next<'_, 'a>) -> bool {
        let (node, defaults) = (&self.bindings.graph[id], &known.schema.attrs);
        let bound = self.bindings.names.len();
        self.bindings.nodes.push((id, op));
        let result = Value::Tensor(node.outputs[op.result]);
        self.bindings.names.extend(op.name.iter().map(|name| (name, Bound::Node(id, result.clone()))));

        let mut attrs = node.attrs.iter().chain(defaults.iter().filter(|(name, _)| node.attrs.get(name).is_none()));
        let over = if !is_pure(self.bindings.graph, node) {
            self.fail(NoMatch::Effects(node.op.clone()))
        } else if let Some((name, _)) = attrs.find(|(name, value)| !op.allows(name, value, defaults)) {
            self.fail(NoMatch::Attribute { op: node.op.clone(), name: name.clone() })
        } else {
            self.operands(whole, &op.operands, &node.inputs, next)
                || match &node.inputs[..] {
                    [a, b, rest @ ..] if known.schema.commutative && a != b => {
                        self.operands(whole, &op.operands, &[&[*b, *a], rest].concat(), next)
                    }
                    _ => false,
                }
        };
        self.bindings.names.truncate(bound);
        self.bindings.nodes.pop();
        over
    }

    /// Operands beyond the end of a node's list are absent.
    fn operands(
        &mut self,
        whole: &'a Pattern,
        patterns: &'a [Pattern],
        values: &[Option<ValueId>],
        next: Next<'_, 'a>,
    ) -> bool {
        let Some((first, rest)) = patterns.split_first() else {
            return if values.iter().all(Option::is_none) { next(self) } else { self.mismatch(whole) };
        };
        let PatternKind::Operand(name, Arity::Any) = &first.kind else {
            let (value, others) = values.split_first().unwrap_or((&None, &[]));
            return self.operand(first, *value, &mut |matcher| matcher.operands(whole, rest, others, next));
        };
        let shortest = if rest.is_empty() { values.len() } else { 0 };
        (shortest..=values.len()).any(|length| {
            let (taken, others) = values.split_at(length);
            self.steps += 1 + length;
            let taken = taken.iter().copied().collect();
            self.steps > MAX_STEPS || self.bind(first, name, taken, &mut |m| m.operands(whole, rest, others, next))
        })
    }
}

/// What a node reads from state depends on when it runs, so it can be neither moved nor bypassed.
pub(crate) fn is_pure(graph: &Graph, node: &Node) -> bool {
    let reads_state = node.reads().any(|id| matches!(graph[id].def, Def::State));
    !(node.has_effects || reads_state) && node.regions.is_empty() && node.implicit_inputs == 0
}

/// Whether a constant is `number` everywhere. A float type holds a number if it holds its nearest value.
fn holds(constant: Option<Tensor>, number: f64, roughly: bool) -> bool {
    let Some((found, tensor)) = constant.and_then(|tensor| Some((tensor.uniform_value()?, tensor))) else {
        return false;
    };
    if roughly {
        return (found - number).abs() <= ROUGHLY * number.abs();
    }
    let nearest = || Tensor::filled(tensor.dtype(), Vec::new(), number).uniform_value();
    found == number || (tensor.dtype().is_float() && found != 0.0 && found.is_finite() && nearest() == Some(found))
}
