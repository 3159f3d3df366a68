//! The values on which a discrete choice depends.
//!
//! A difference in their last bit, or of one quantization step, can change an output by any amount, and on too few
//! inputs for verification to be sure of seeing it. So they get exact rewrites only.

mod analysis;

use std::collections::{BTreeMap, BTreeSet};

use inseam_ir::{Graph, GraphId, IdTable, Module, Node, NodeId, ValueId};
use inseam_ops::{
    Binary, Dialect, Instr, Op, Program, Unary, Undefined, is_quantized, lower_for_ops, lower_node, quantizes,
};

use self::analysis::Analysed;
pub(crate) use self::analysis::LastDecisive;

/// What depends on a value. Each level reaches further back than the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Choice {
    /// Any choice, from afar or by rank. Floats that all but tie may swap, as they do between a runtime's own kernels,
    /// so this binds only quantized values, among which ties are common.
    Distant,
    /// A threshold, or a rounding to whole numbers, with no weighted sum in between: whole numbers and simple
    /// fractions then land on the very edge.
    Near,
    /// The same, however far away, if it sets the shape of a result.
    OfShape,
}

/// The nodes that must keep every bit.
pub fn decisive_nodes(dialect: &dyn Dialect, module: &Module) -> BTreeSet<(GraphId, NodeId)> {
    let mut nodes = BTreeSet::new();
    for (id, decisive) in Decisive::of_module(dialect, module) {
        let bound = module[id].nodes().filter(|&(node, _)| decisive.binds(dialect, &module[id], &[node]));
        nodes.extend(bound.map(|(node, _)| (id, node)));
    }
    nodes
}

/// For one graph.
#[derive(Clone, Default)]
pub(crate) struct Decisive(IdTable<ValueId, Choice>);

impl Decisive {
    pub fn of_module(dialect: &dyn Dialect, module: &Module) -> BTreeMap<GraphId, Decisive> {
        let analysed = Analysed::of(dialect, module, None);
        module.graph_ids().map(|id| (id, analysed.decisive(id))).collect()
    }

    /// Whether one of the nodes computes a value that must keep every bit.
    pub fn binds(&self, dialect: &dyn Dialect, graph: &Graph, nodes: &[NodeId]) -> bool {
        nodes.iter().flat_map(|&node| &graph[node].outputs).any(|&value| match self.0.get(value) {
            Some(Choice::Distant) => is_quantized(dialect, graph, value),
            Some(_) => graph[value].ty.dtype().is_float() || graph[value].ty.element.is_quantized(),
            None => false,
        })
    }

    /// The results of new nodes count for as much as the values that those were added to compute.
    pub fn inherit(&mut self, graph: &Graph, replaced: &[ValueId], added: &[NodeId]) {
        if let Some(choice) = replaced.iter().filter_map(|&value| self.0.get(value)).max().copied() {
            added.iter().flat_map(|&node| &graph[node].outputs).for_each(|&value| self.raise(value, choice));
        }
    }

    fn raise(&mut self, value: ValueId, choice: Choice) {
        self.0.insert(value, self.0.get(value).map_or(choice, |&known| known.max(choice)));
    }
}

/// What the readers of a value make of it.
#[derive(Clone, Copy, Default, PartialEq)]
struct Demand {
    choice: Option<Choice>,
    sets_a_shape: bool,
}

impl Demand {
    fn or(self, other: Demand) -> Demand {
        Demand { choice: self.choice.max(other.choice), sets_a_shape: self.sets_a_shape || other.sets_a_shape }
    }
}

fn on_operands(dialect: &dyn Dialect, graph: &Graph, node: &Node, on_results: Demand) -> Vec<(ValueId, Demand)> {
    let on_all = |demand: Demand| node.reads().map(|value| (value, demand)).collect();
    if !node.regions.is_empty() {
        return on_all(on_results);
    }
    let lowered = match lower_node(dialect, graph, node) {
        Ok(lowered) => lowered,
        Err(Undefined::NeedsValue(first)) => {
            let demand = |position: usize| on_results.or(Demand { choice: None, sets_a_shape: position >= first });
            return (0..node.inputs.len()).filter_map(|at| Some((node.input(at)?, demand(at)))).collect();
        }
        Err(_) => match lower_for_ops(dialect, graph, node) {
            Some(lowered) => lowered,
            None => return on_all(on_results),
        },
    };
    let (program, mut demand) = (&lowered.program, on_results);
    let has = |test: &dyn Fn(&Instr) -> bool| program.instrs().iter().any(test);
    if demand.choice == Some(Choice::Near) && has(&|instr| is_weighted_sum(&instr.op)) {
        demand.choice = Some(Choice::Distant);
    }
    if has(&|instr| matches!(instr.op, Op::ArgExtreme { .. } | Op::TopK { .. } | Op::Routine(_))) {
        demand = Demand { choice: demand.choice.max(Some(Choice::Distant)), sets_a_shape: false };
    } else if !quantizes(program)
        && has(&|instr| chooses(program, instr))
        && (node.inputs.len() != 2 || node.input(0) != node.input(1))
        && !switches_at_zero(dialect, graph, node, program)
    {
        demand.choice = demand.choice.max(Some(if demand.sets_a_shape { Choice::OfShape } else { Choice::Near }));
    }
    // An op that reads only the shape of an operand does not list it.
    lowered.operands.iter().filter_map(|&position| Some((node.input(position)?, demand))).collect()
}

fn is_weighted_sum(op: &Op) -> bool {
    matches!(op, Op::MatMul { .. } | Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Fourier { .. })
}

/// Whether the op's result jumps where a real operand crosses some value.
fn chooses(program: &Program, instr: &Instr) -> bool {
    let is_real = |val| program.ty(val).dtype().is_float() || program.ty(val).element.is_quantized();
    let is_infinite = |&val: &_| program.tensor(val).is_some_and(|tensor| !tensor.is_finite());
    // An op on integers may be defined by way of floats that hold them exactly.
    program.inputs().iter().any(|&input| is_real(input))
        && instr.operands.first().is_some_and(|&x| is_real(x))
        && match instr.op {
            // No rounding makes or unmakes a NaN or an infinity. What chooses within an op, as an ELU does, is smooth.
            Op::Binary(op) if op.is_comparison() => {
                instr.operands[0] != instr.operands[1]
                    && !instr.operands.iter().any(is_infinite)
                    && program.outputs.iter().any(|&val| !is_real(val))
            }
            Op::Unary(Unary::Floor | Unary::Ceil | Unary::Round) | Op::Binary(Binary::FloorDiv | Binary::FloorMod) => {
                true
            }
            Op::Cast => !is_real(instr.results[0]),
            _ => false,
        }
}

/// Whether the node is the `x > 0` of `x > 0 ? x : f(x)`, which is how activations are written out.
fn switches_at_zero(dialect: &dyn Dialect, graph: &Graph, node: &Node, program: &Program) -> bool {
    let (Some(x), &[condition]) = (node.input(0), &node.outputs[..]) else { return false };
    let is_zero = |val| program.tensor(val).is_some_and(|tensor| tensor.uniform_value() == Some(0.0));
    let passes_x = |user: NodeId| {
        let selects =
            |lowered: inseam_ops::Lowered| lowered.program.instrs().iter().any(|instr| instr.op == Op::Select);
        graph[user].reads().any(|value| value == x) && lower_for_ops(dialect, graph, &graph[user]).is_some_and(selects)
    };
    program.vals().any(is_zero) && !graph.is_output(condition) && graph.users(condition).all(passes_x)
}
