//! Shape propagation. Dynamic lengths are followed as symbols, so that arithmetic on shapes can be seen through.

use inseam_ir::{Def, Dim, Graph, IdMap, IdTable, Node, Tensor, TensorType, ValueId};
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
pub(crate) struct Facts {
    facts: IdTable<ValueId, Fact>,
    /// While the graph's types carry the symbols: the types that had names of their own before.
    own_names: Option<IdMap<ValueId, TensorType>>,
}

impl Facts {
    /// For work on the graph itself. Until [`Facts::withdraw`], each dynamic length of a visited value has a name in
    /// its type, so that rules and rewrites see which are equal. Nothing is evaluated, since folding does that.
    pub fn shared_with(graph: &mut Graph) -> Facts {
        let is_named = |ty: &TensorType| ty.dims().iter().any(|dim| matches!(dim, Dim::Symbolic(_)));
        let named = graph.values().filter(|(_, value)| is_named(&value.ty)).map(|(id, value)| (id, value.ty.clone()));
        let mut facts = Facts { facts: IdTable::default(), own_names: Some(named.collect()) };
        facts.record_inputs(graph);
        facts
    }

    /// Leaves the graph with its fixed lengths, and with the names that it had.
    pub fn withdraw(self, graph: &mut Graph) {
        let own_names = self.own_names.unwrap_or_default();
        for id in Vec::from_iter(graph.values().filter(|(_, value)| !value.ty.is_static()).map(|(id, _)| id)) {
            graph.set_type(id, without_symbols(&graph[id].ty, own_names.get(&id)));
        }
    }

    /// Lets the readers of a value see its data, although it is no constant in the graph.
    pub fn learn(&mut self, value: ValueId, data: &Tensor) {
        self.facts.insert(value, data.into());
    }

    /// The elements of a small integer tensor, in terms of lengths.
    pub fn contents(&self, value: ValueId) -> Option<&[Dim]> {
        if let Known::Dims(dims) = &self.facts.get(value)?.known { Some(dims) } else { None }
    }

    pub fn get(&self, graph: &Graph, value: ValueId) -> Fact {
        self.facts.get(value).cloned().unwrap_or_else(|| Fact::from(&graph[value]))
    }

    pub fn lower(&self, dialect: &dyn Dialect, graph: &Graph, node: &Node) -> Result<Lowered, Undefined> {
        let declared: Vec<_> = node.outputs.iter().map(|&value| graph[value].ty.clone()).collect();
        lower(dialect, node, &self.of_inputs(graph, node), &declared)
    }

    pub fn of_inputs(&self, graph: &Graph, node: &Node) -> Vec<Option<Fact>> {
        node.inputs.iter().map(|input| input.map(|value| self.get(graph, value))).collect()
    }

    /// Learns what it can of a node's results, and writes their fixed lengths into the graph. Returns its meaning.
    ///
    /// With `distrust`, declared lengths are taken to be stale, as they are after an input has been resized.
    pub fn visit(
        &mut self,
        dialect: &dyn Dialect,
        graph: &mut Graph,
        node: &Node,
        distrust: bool,
    ) -> Result<Lowered, Undefined> {
        let lowered = self.lower(dialect, graph, node);
        let evaluates = !node.has_effects && self.own_names.is_none();
        let facts = lowered.as_ref().map(|lowered| result_facts(&lowered.program, evaluates));
        let is_opaque = |position: usize| node.input(position).is_some_and(|value| self.contents(value).is_none());
        let depends_on_data = matches!(lowered, Err(Undefined::NeedsValue(position)) if is_opaque(position));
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
            self.record(graph, value, fact, depends_on_data);
        }
        lowered
    }

    fn record_inputs(&mut self, graph: &mut Graph) {
        for input in graph.inputs().to_vec() {
            if matches!(graph[input].def, Def::Input) {
                self.record(graph, input, Fact::from(&graph[input]), false);
            }
        }
    }

    fn record(&mut self, graph: &mut Graph, value: ValueId, Fact { ty, known }: Fact, depends_on_data: bool) {
        if !ty.is_ranked() {
            return;
        }
        // A patch's body is followed with facts of its own, while its inputs carry the symbols of the graph.
        let scope = if self.own_names.is_some() { "" } else { "'" };
        let named = |(axis, dim): (usize, &Dim)| match (dim, || format!("{value}.{axis}{scope}")) {
            (Dim::Unknown, name) if depends_on_data => Dim::counted(&name()),
            (Dim::Unknown, name) => Dim::symbol(name()),
            _ => dim.clone(),
        };
        let ty =
            if ty.dims().contains(&Dim::Unknown) { ty.with_dims(ty.dims().iter().enumerate().map(named)) } else { ty };
        let is_shared = self.own_names.is_some();
        graph.set_type(value, if is_shared { ty.clone() } else { without_symbols(&ty, Some(&graph[value].ty)) });
        let fits = |shape: &Vec<usize>| !ty.is_static() && ty.shape_may_equal(&ty.with_dims(shape.clone()));
        if !graph[value].default_shape.as_ref().is_none_or(fits) {
            graph.value_mut(value).default_shape = None;
        }
        self.facts.insert(value, Fact { ty, known });
    }
}

/// The type with its fixed lengths, and with the names that `own` has for the others.
pub(crate) fn without_symbols(ty: &TensorType, own: Option<&TensorType>) -> TensorType {
    let name = |axis: usize| own?.dims().get(axis).filter(|dim| dim.fixed().is_none()).cloned();
    let dims = ty.dims().iter().enumerate().map(|(axis, dim)| dim.fixed().map(Dim::Fixed).or_else(|| name(axis)));
    if ty.is_ranked() { ty.with_dims(dims.map(|dim| dim.unwrap_or(Dim::Unknown))) } else { ty.clone() }
}

/// Inferred lengths win, as they do in a runtime. Declared ones fill the gaps.
pub(crate) fn merged(inferred: &TensorType, declared: &TensorType) -> TensorType {
    if !declared.is_ranked() || declared.rank() != inferred.rank() || inferred.is_static() {
        return inferred.clone();
    }
    inferred.with_dims(inferred.dims().iter().zip(declared.dims()).map(|(own, other)| own.refined_by(other)))
}

fn result_facts(program: &Program, evaluates: bool) -> Vec<Fact> {
    let is_small = |val: Val| program.ty(val).element_count().is_some_and(|count| count <= MAX_FOLLOWED_ELEMENTS);
    let evaluable = evaluates && program.inputs().is_empty() && program.outputs.iter().all(|&val| is_small(val));
    if let Some(tensors) = evaluable.then(|| inseam_eval::evaluate(program, &[]).ok()).flatten() {
        return tensors.iter().map(Fact::from).collect();
    }
    let fact = |&val: &Val| Fact {
        ty: program.ty(val).clone(),
        known: program.contents(val).map_or(Known::Nothing, Known::Dims),
    };
    program.outputs.iter().map(fact).collect()
}

/// Works out the shapes of all results from those of the inputs.
///
/// `resized` says that an input now contradicts the shape with which the graph was stored.
pub fn infer_shapes(dialect: &dyn Dialect, graph: &mut Graph, resized: bool) -> Result<(), ShapeError> {
    let (mut facts, mut error) = (Facts::default(), None);
    facts.record_inputs(graph);
    for id in graph.order() {
        let node = graph.shared_node(id);
        if let Err(Undefined::Invalid(reason)) = facts.visit(dialect, graph, &node, resized) {
            error.get_or_insert(ShapeError { op: node.location.to_string(), reason });
        }
    }
    error.map_or(Ok(()), Err)
}
