//! Shape propagation. Dynamic lengths are followed as symbols, so that arithmetic on shapes can be seen through.

use std::collections::HashMap;

use inseam_ir::{Def, Dim, Graph, Node, TensorType, ValueId};
use inseam_ops::{Dialect, Fact, Known, Lowered, Program, Undefined, Val, estimate, lower};

/// An op cannot take the shapes that reach it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{op} cannot take its operands: {reason}")]
pub struct ShapeError {
    op: String,
    reason: String,
}

/// Results up to this size are evaluated on the way, since shapes and conditions may depend on them.
const MAX_FOLLOWED_ELEMENTS: usize = 64;

/// What is known of the values of a graph, beyond what their types say.
#[derive(Default)]
pub(crate) struct Facts(HashMap<ValueId, Fact>);

impl Facts {
    pub fn get(&self, graph: &Graph, value: ValueId) -> Fact {
        self.0.get(&value).cloned().unwrap_or_else(|| Fact::from(&graph[value]))
    }

    pub fn lower(&self, dialect: &dyn Dialect, graph: &Graph, node: &Node) -> Result<Lowered, Undefined> {
        let declared: Vec<_> = node.outputs.iter().map(|&value| graph[value].ty.clone()).collect();
        lower(dialect, node, &self.of_inputs(graph, node), &declared)
    }

    fn of_inputs(&self, graph: &Graph, node: &Node) -> Vec<Option<Fact>> {
        node.inputs.iter().map(|input| input.map(|value| self.get(graph, value))).collect()
    }

    /// Learns what it can of a node's results, and writes their fixed lengths into the graph.
    ///
    /// With `distrust`, declared lengths are taken to be stale, as they are after an input has been resized.
    pub fn visit(
        &mut self,
        dialect: &dyn Dialect,
        graph: &mut Graph,
        node: &Node,
        distrust: bool,
    ) -> Result<(), Undefined> {
        let lowered = self.lower(dialect, graph, node);
        let facts = lowered.as_ref().map(|lowered| result_facts(&lowered.program, node.has_effects));
        for (position, &value) in node.outputs.iter().enumerate() {
            let declared = &graph[value].ty;
            let declared = if distrust && declared.is_ranked() {
                declared.with_dims(declared.dims().iter().map(|_| Dim::Unknown))
            } else {
                declared.clone()
            };
            let fact = match &facts {
                Ok(facts) => Fact { ty: merged(&facts[position].ty, &declared), known: facts[position].known.clone() },
                Err(Undefined::NeedsValue(_) | Undefined::NeedsShape)
                    if position == 0
                        && let Some(dims) = estimate(dialect, node, &self.of_inputs(graph, node)) =>
                {
                    Fact { ty: merged(&declared.with_dims(dims), &declared), known: Known::Nothing }
                }
                Err(_) => Fact { ty: declared, known: Known::Nothing },
            };
            self.record(graph, value, fact);
        }
        lowered.map(drop)
    }

    fn record(&mut self, graph: &mut Graph, value: ValueId, Fact { ty, known }: Fact) {
        if !ty.is_ranked() {
            return;
        }
        let stored = graph.value_mut(value);
        // Symbols made here stay out of the graph, whose own names for lengths are kept.
        let own = |axis: usize| stored.ty.dims().get(axis).filter(|dim| dim.fixed().is_none()).cloned();
        let dims = ty.dims().iter().enumerate().map(|(axis, dim)| dim.fixed().map(Dim::Fixed).or_else(|| own(axis)));
        stored.ty = ty.with_dims(dims.map(|dim| dim.unwrap_or(Dim::Unknown)).collect::<Vec<_>>());
        let fits =
            |shape: &Vec<usize>| !stored.ty.is_static() && stored.ty.shape_may_equal(&ty.with_dims(shape.clone()));
        stored.default_shape = stored.default_shape.clone().filter(fits);

        let named = |(axis, dim): (usize, &Dim)| dim.refined_by(&Dim::symbol(format!("{value}.{axis}")));
        let ty = ty.with_dims(ty.dims().iter().enumerate().map(named).collect::<Vec<_>>());
        self.0.insert(value, Fact { ty, known });
    }
}

/// Inferred lengths win, as they do in a runtime. Declared ones fill the gaps.
fn merged(inferred: &TensorType, declared: &TensorType) -> TensorType {
    if !declared.is_ranked() || declared.rank() != inferred.rank() {
        return inferred.clone();
    }
    inferred.with_dims(inferred.dims().iter().zip(declared.dims()).map(|(own, other)| own.refined_by(other)))
}

fn result_facts(program: &Program, has_effects: bool) -> Vec<Fact> {
    let is_small = |val: Val| program.ty(val).element_count().is_some_and(|count| count <= MAX_FOLLOWED_ELEMENTS);
    let evaluable = !has_effects && program.inputs().is_empty() && program.outputs.iter().all(|&val| is_small(val));
    if let Some(tensors) = evaluable.then(|| inseam_eval::evaluate(program, &[]).ok()).flatten() {
        return tensors.iter().map(Fact::from).collect();
    }
    let fact = |&val: &Val| Fact {
        ty: program.ty(val).clone(),
        known: program.contents(val).map_or(Known::Nothing, Known::Dims),
    };
    program.outputs.iter().map(fact).collect()
}

/// Also returns the first op that cannot take its operands.
pub(crate) fn propagate(dialect: &dyn Dialect, graph: &mut Graph, resized: bool) -> (Facts, Option<ShapeError>) {
    let (mut facts, mut error) = (Facts::default(), None);
    for input in graph.inputs().to_vec() {
        if matches!(graph[input].def, Def::Input) {
            facts.record(graph, input, Fact::from(&graph[input]));
        }
    }
    for id in graph.order() {
        let node = graph[id].clone();
        if let Err(Undefined::Invalid(reason)) = facts.visit(dialect, graph, &node, resized) {
            error.get_or_insert(ShapeError { op: node.location.to_string(), reason });
        }
    }
    (facts, error)
}

/// Works out the shapes of all results from those of the inputs.
///
/// `resized` says that an input now contradicts the shape with which the graph was stored.
pub fn infer_shapes(dialect: &dyn Dialect, graph: &mut Graph, resized: bool) -> Result<(), ShapeError> {
    propagate(dialect, graph, resized).1.map_or(Ok(()), Err)
}
