//! One-op models. They come from a dialect's selections of core ops, and from a search among its other ops.

mod catalogue;
mod search;
mod sketch;
mod typing;

use inseam_ir::{Attr, Attrs, Element, Graph, Name, Node, Tensor, TensorType, ValueId};
use inseam_ops::{Dialect, Fact, Lowered, lower};

pub(crate) use catalogue::Catalogue;
pub(crate) use sketch::{Role, Sketch};
pub(crate) use typing::{Typing, patterned};

/// Longer constants are shown by their type.
const MAX_SHOWN: usize = 16;

/// One native op with its operands.
#[derive(Clone, Debug)]
pub(crate) struct Case {
    pub op: Name,
    /// All that the op has.
    pub attrs: Attrs,
    pub operands: Vec<Slot>,
    pub results: Vec<TensorType>,
}

#[derive(Clone, Debug)]
pub(crate) enum Slot {
    Absent,
    Input(TensorType),
    Constant(Tensor),
}

impl Slot {
    pub fn ty(&self) -> Option<TensorType> {
        match self {
            Slot::Absent => None,
            Slot::Input(ty) => Some(ty.clone()),
            Slot::Constant(tensor) => Some(tensor.ty()),
        }
    }

    /// A constant keeps its bytes if only its quantization changes.
    pub fn with_element(&self, element: Element) -> Slot {
        match self {
            Slot::Absent => Slot::Absent,
            Slot::Input(ty) => Slot::Input(ty.with_element(element)),
            Slot::Constant(tensor) => {
                let (shape, is_stored_alike) = (tensor.shape().to_vec(), tensor.dtype() == element.dtype);
                let kept = tensor.reinterpreted(element.clone(), shape.clone()).filter(|_| is_stored_alike);
                Slot::Constant(kept.unwrap_or_else(|| patterned(element, shape)))
            }
        }
    }

    pub fn add_to(&self, graph: &mut Graph) -> Option<ValueId> {
        match self {
            Slot::Absent => None,
            Slot::Input(ty) => Some(graph.add_input(format!("input{}", graph.inputs().len()), ty.clone())),
            Slot::Constant(tensor) => Some(graph.add_constant(tensor)),
        }
    }
}

impl Case {
    /// The op's meaning. `declared` has a type for each result, or is empty.
    pub fn lowered(&self, dialect: &dyn Dialect, declared: &[TensorType]) -> inseam_ops::Result<Lowered> {
        let fact = |slot: &Slot| match slot {
            Slot::Constant(tensor) => Some(Fact::from(tensor)),
            other => other.ty().map(|ty| Fact { ty, known: inseam_ops::Known::Nothing }),
        };
        let facts: Vec<_> = self.operands.iter().map(fact).collect();
        let node = Node::new(self.op.clone(), vec![None; facts.len()]).with_attrs(self.attrs.clone());
        lower(dialect, &node, &facts, declared)
    }

    /// The case with the results that its meaning gives, if it has one. Their element types stay, where they can.
    pub fn inferred(self, dialect: &dyn Dialect) -> Option<Case> {
        let declared = Vec::from_iter(self.results.iter().map(|ty| TensorType::unranked(ty.element.clone())));
        let mut lowered = self.lowered(dialect, &declared).ok();
        if lowered.is_none() && !declared.is_empty() {
            lowered = self.lowered(dialect, &[]).ok();
        }
        let program = lowered?.program;
        let results: Vec<TensorType> = program.outputs.iter().map(|&val| program.ty(val).clone()).collect();
        let is_whole =
            !results.is_empty() && results.iter().all(|ty| ty.element_count().is_some_and(|count| count > 0));
        is_whole.then_some(Case { results, ..self })
    }

    /// The type of the first operand that is computed at run time.
    pub fn data(&self) -> Option<&TensorType> {
        self.operands.iter().find_map(|slot| if let Slot::Input(ty) = slot { Some(ty) } else { None })
    }

    /// Whether the op can be applied to its own result.
    pub fn is_chainable(&self) -> bool {
        matches!((&self.operands[..], &self.results[..]), ([Slot::Input(ty)], [result]) if ty == result)
    }

    /// Appends the op, and returns its results. `given` may supply the operand at a position.
    pub fn add_to(&self, graph: &mut Graph, given: impl Fn(usize) -> Option<ValueId>) -> Vec<ValueId> {
        let operands = self.operands.iter().enumerate();
        let inputs: Vec<_> = operands.map(|(position, slot)| given(position).or_else(|| slot.add_to(graph))).collect();
        graph.add_op(Node::new(self.op.clone(), inputs).with_attrs(self.attrs.clone()), self.results.iter().cloned())
    }

    pub fn graph(&self) -> Graph {
        assemble(|graph| drop(self.add_to(graph, |_| None)))
    }
}

/// A graph whose outputs are the results that nothing reads.
pub(crate) fn assemble(fill: impl FnOnce(&mut Graph)) -> Graph {
    let mut graph = Graph::new("main");
    fill(&mut graph);
    let results = graph.nodes().flat_map(|(_, node)| node.outputs.clone());
    let outputs: Vec<ValueId> = results.filter(|&value| graph.use_count(value) == 0).collect();
    for (position, &output) in outputs.iter().enumerate() {
        graph.value_mut(output).name = format!("output{position}").into();
    }
    graph.set_outputs(outputs);
    graph
}

/// Appends ops that each read the result of the one before as their first operand.
pub(crate) fn add_chain<'a>(graph: &mut Graph, cases: impl IntoIterator<Item = &'a Case>) {
    let mut last = None;
    for case in cases {
        last = case.add_to(graph, |position| last.filter(|_| position == 0)).first().copied();
    }
}

/// The ops of a small graph on one line, with all that sets them apart.
pub fn describe(dialect: &dyn Dialect, graph: &Graph) -> String {
    let operand = |id: &Option<ValueId>| {
        let Some(value) = id.map(|id| &graph[id]) else { return "none".to_owned() };
        let is_list = !value.ty.element.is_quantized() && value.ty.element_count().is_some_and(|n| n <= MAX_SHOWN);
        match value.constant().filter(|_| is_list).and_then(|_| value.tensor()?.to_ints()) {
            Some(numbers) => format!("{} {numbers:?}", value.ty),
            None if value.constant().is_some() => format!("const {}", value.ty),
            None => value.ty.to_string(),
        }
    };
    let node = |(_, node): (_, &Node)| {
        let defaults = dialect.schema(&node.op).map(|schema| schema.attrs).unwrap_or_default();
        let is_stated = |(name, value): &(&Name, &Attr)| defaults.get(name) != Some(value);
        let attrs = node.attrs.iter().filter(is_stated).map(|(name, value)| format!("{name} = {value}"));
        let arguments: Vec<String> = node.operands().iter().map(operand).chain(attrs).collect();
        let results: Vec<String> = node.outputs.iter().map(|&id| graph[id].ty.to_string()).collect();
        format!("{}({}) -> {}", node.op, arguments.join(", "), results.join(", "))
    };
    graph.nodes().map(node).collect::<Vec<_>>().join("; ")
}
