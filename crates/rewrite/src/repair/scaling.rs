//! Stores the values of a stretch, such as a residual stream, times a power of two that keeps them within float16.
//!
//! Values that sums, maxima and moves connect form a class with one exponent. A product changes the exponent for
//! nothing, by way of its constant. Anywhere else a multiplication is inserted. No bit of a float32 result changes.

use std::collections::{BTreeSet, HashMap, HashSet};

use inseam_eval::{FLOAT16_MAX, FLOAT16_MIN_NORMAL, evaluate, peak};
use inseam_ir::{DType, Def, Graph, IdTable, Location, Node, NodeId, Region, Tensor, Value, ValueId};
use inseam_ops::{
    Binary, Dialect, Fact, Known, Op, Program, Reduction, Unary, Undefined, add_selected, lower, lower_node,
};

use super::stretch::number;
use super::{CARRY_SCALE, regions};
use crate::Settings;
use crate::core::{in_dependency_order, lift};

/// The greatest peak is brought down to this, since real inputs may go further than the seeded ones.
const HIGH: f64 = 8192.0;
/// The least peak is brought up to this, so that elements far under it still have all their digits.
const LOW: f64 = 1.0 / 64.0;
/// A class whose peak is under this has most of its elements among the subnormal numbers.
const TINY: f64 = 16.0 * FLOAT16_MIN_NORMAL;
/// A peak that needs more is a mask's. It would take the other values among float32's subnormal numbers, which
/// runtimes flush to zero.
const MAX_EXPONENT: f64 = 32.0;

/// How the result of a node scales with its operands, which are given by position.
#[derive(Clone, Debug, PartialEq)]
enum Scaling {
    /// As each of these does, if all do alike.
    Linear(Vec<usize>),
    /// As the first does times the second to this power. The bias must scale as the result.
    Product {
        factors: [usize; 2],
        power: f64,
        bias: Option<usize>,
    },
    /// As these do, if all do alike, to this power.
    Power(Vec<usize>, f64),
    Opaque,
}

/// The peak of a value on each rung.
type PeaksOf<'a, 'p> = &'a dyn Fn(ValueId) -> Option<&'p Vec<f64>>;

/// How factors pass through a graph.
struct Analysis {
    order: Vec<NodeId>,
    scalings: IdTable<NodeId, Scaling>,
    /// Norms and softmaxes have stable forms of their own, and pass on whatever exponent they are given.
    passive: HashSet<ValueId>,
    /// The classes that need an exponent, each with that.
    unfit: Vec<(Vec<ValueId>, f64)>,
    /// Some class has peaks that are too far apart for any exponent.
    is_strained: bool,
}

impl Analysis {
    fn of(settings: &Settings<'_>, graph: &Graph, peaks: PeaksOf<'_, '_>) -> Analysis {
        let order = graph.order();
        let scaling = |&node: &NodeId| {
            let is_free = !(settings.keep)(&graph[node]) && !settings.is_fragile(&graph[node]);
            (
                node,
                is_free.then(|| scaling_of(settings.dialect, graph, &graph[node])).flatten().unwrap_or(Scaling::Opaque),
            )
        };
        let scalings: IdTable<NodeId, Scaling> = order.iter().map(scaling).collect();
        let mut passive = HashSet::<ValueId>::new();
        for region in regions::find(settings, graph)
            .into_iter()
            .filter(|region| region.nodes.iter().any(|&node| squares(&scalings[node])))
        {
            let results = region.nodes.iter().flat_map(|&node| &graph[node].outputs);
            passive.extend(results.filter(|value| !region.outputs.contains(value)));
        }
        let with_ends = |class: Vec<ValueId>| {
            extreme_peaks(&Vec::from_iter(class.iter().filter_map(|&value| peaks(value)))).map(|ends| (class, ends))
        };
        let classes = Vec::from_iter(classes(graph, &order, &scalings, &passive).into_iter().filter_map(with_ends));
        let is_strained = classes.iter().any(|(_, [least, greatest])| greatest / least > HIGH / TINY);
        let unfit = classes.into_iter().filter_map(|(class, ends)| Some((class, exponent_for(ends)?))).collect();
        Analysis { order, scalings, passive, unfit, is_strained }
    }
}

pub(super) fn is_strained(settings: &Settings<'_>, graph: &Graph, peaks: PeaksOf<'_, '_>) -> bool {
    Analysis::of(settings, graph, peaks).is_strained
}

fn touching(graph: &Graph, class: &[ValueId]) -> impl Iterator<Item = NodeId> {
    class.iter().flat_map(|&value| graph.producer(value).into_iter().chain(graph.users(value)))
}

/// The ops that compute or read a class that needs an exponent.
pub(super) fn near_unfit_classes(settings: &Settings<'_>, graph: &Graph, peaks: PeaksOf<'_, '_>) -> BTreeSet<NodeId> {
    Analysis::of(settings, graph, peaks).unfit.iter().flat_map(|(class, _)| touching(graph, class)).collect()
}

/// The graph with new exponents, and the suspects that they are for. `None` if no class needs one.
pub(super) fn rescaled(
    settings: &Settings<'_>,
    graph: &Graph,
    suspects: &BTreeSet<NodeId>,
    peaks: PeaksOf<'_, '_>,
) -> Option<(Graph, Vec<Location>)> {
    let Analysis { order, scalings, passive, unfit, .. } = Analysis::of(settings, graph, peaks);
    let (mut exponents, mut ops) = (HashMap::new(), Vec::new());
    for (class, exponent) in unfit {
        let suspect = touching(graph, &class).filter(|node| suspects.contains(node)).min();
        if let Some(suspect) = suspect {
            exponents.extend(class.into_iter().map(|value| (value, exponent)));
            ops.push(graph[suspect].location.clone());
        }
    }
    (!ops.is_empty()).then_some(())?;
    let mut editor = Editor {
        dialect: settings.dialect,
        source: graph,
        graph: graph.clone(),
        held: HashMap::new(),
        copies: HashMap::new(),
    };
    for node in order {
        let wanted = graph[node]
            .outputs
            .first()
            .and_then(|value| (!passive.contains(value)).then(|| exponents.get(value).copied().unwrap_or(0.0)));
        editor.rescale(node, &scalings[node], wanted)?;
    }
    editor.graph.remove_dead_nodes();
    editor.graph.remove_orphans();
    let order = editor.graph.order();
    editor.graph.reorder(&order);
    Some((editor.graph, ops))
}

fn squares(scaling: &Scaling) -> bool {
    matches!(scaling, Scaling::Power(_, 2.0))
}

/// The least and the greatest peak of a class that is not zero. `peaks` has each value's on each rung.
fn extreme_peaks(peaks: &[&Vec<f64>]) -> Option<[f64; 2]> {
    let on_rung = |rung: usize| peaks.iter().map(|peaks| peaks[rung]).fold(0.0, f64::max);
    let by_rung = Vec::from_iter((0..peaks.first()?.len()).map(on_rung).filter(|&peak| peak > 0.0));
    Some([by_rung.iter().copied().reduce(f64::min)?, by_rung.iter().copied().reduce(f64::max)?])
}

/// `None` if such peaks are fine, or past help.
fn exponent_for([least, greatest]: [f64; 2]) -> Option<f64> {
    let highest = (HIGH / greatest).log2().floor();
    let exponent = match () {
        _ if greatest > FLOAT16_MAX / 2.0 => Some(highest),
        _ if least < TINY => Some((LOW / least).log2().ceil().min(highest)).filter(|&exponent| exponent > 0.0),
        _ => None,
    };
    exponent.filter(|exponent| exponent.abs() <= MAX_EXPONENT)
}

/// The computed floats, grouped by the linear ops between them.
fn classes(
    graph: &Graph,
    order: &[NodeId],
    scalings: &IdTable<NodeId, Scaling>,
    passive: &HashSet<ValueId>,
) -> Vec<Vec<ValueId>> {
    let linked = |node: NodeId| match &scalings[node] {
        Scaling::Linear(positions) if !graph[node].outputs.iter().any(|value| passive.contains(value)) => positions
            .iter()
            .filter_map(|&position| graph[node].input(position))
            .chain(graph[node].outputs.iter().copied())
            .collect(),
        _ => Vec::new(),
    };
    let (mut classes, mut seen) = (Vec::new(), passive.clone());
    for &seed in
        order.iter().flat_map(|&node| &graph[node].outputs).filter(|&&value| graph[value].ty.dtype() == DType::F32)
    {
        let (mut class, mut pending) = (Vec::new(), vec![seed]);
        while let Some(value) = pending.pop() {
            if !graph.is_weight(value) && seen.insert(value) {
                class.push(value);
                let groups = graph.producer(value).into_iter().chain(graph.users(value)).map(linked);
                pending.extend(groups.filter(|group| group.contains(&value)).flatten());
            }
        }
        classes.extend((!class.is_empty()).then_some(class));
    }
    classes
}

fn scaling_of(dialect: &dyn Dialect, graph: &Graph, node: &Node) -> Option<Scaling> {
    let is_float = |value: &ValueId| graph[*value].ty.dtype() == DType::F32;
    (node.regions.is_empty() && !node.has_effects && node.outputs.iter().all(is_float)).then_some(())?;
    // Float constants are shown as data, except for those that the meaning turns out to depend on.
    let hidden = |value: ValueId| {
        if is_float(&value) {
            Fact { ty: graph[value].ty.clone(), known: Known::Nothing }
        } else {
            Fact::from(&graph[value])
        }
    };
    let mut facts = Vec::from_iter(node.inputs.iter().map(|input| input.map(hidden)));
    let declared = Vec::from_iter(node.outputs.iter().map(|&value| graph[value].ty.clone()));
    let known = lower_node(dialect, graph, node).ok().map(|lowered| lowered.program);
    let lowered = loop {
        match lower(dialect, node, &facts, &declared) {
            Ok(lowered) => break lowered,
            Err(Undefined::NeedsValue(at))
                if matches!(facts[at].as_ref()?.known, Known::Nothing) && graph.is_constant(node.input(at)?) =>
            {
                facts[at] = Some(Fact::from(&graph[node.input(at)?]));
            }
            // A reshape to a computed shape, for one, moves its first operand and reads only lengths from the others.
            Err(_) => return moves_only(dialect, graph, node).then(|| Scaling::Linear(vec![0])),
        }
    };
    let position = |program: &Program, mut val| loop {
        match program.producer(val) {
            Some(instr) if passes_scale(&instr.op) && instr.operands.len() == 1 => val = instr.operands[0],
            Some(_) => return None,
            None => return Some(lowered.operands[program.inputs().iter().position(|&input| input == val)?]),
        }
    };
    let program = &lowered.program;
    let floats =
        Vec::from_iter(lowered.operands.iter().copied().filter(|&at| node.input(at).as_ref().is_some_and(is_float)));
    let has_own_numbers = program
        .vals()
        .any(|val| program.tensor(val).is_some_and(|own| own.dtype().is_float() && own.uniform_value() != Some(0.0)));
    // A constant exponent or bound makes a simpler meaning.
    if let Some(known) = known.filter(|known| known.inputs().len() == 1 && floats.first() == Some(&0)) {
        match known.instrs() {
            [only] if only.op == Op::Binary(Binary::Pow) => {
                return Some(Scaling::Power(vec![0], number(&known, only.operands[1])?));
            }
            [only] if matches!(only.op, Op::Unary(_)) && passes_scale(&only.op) => {
                return Some(Scaling::Linear(vec![0]));
            }
            _ => {}
        }
    }
    let others = Vec::from_iter(program.instrs().iter().filter(|instr| !passes_scale(&instr.op)));
    let [main] = others[..] else {
        return (others.is_empty() && !has_own_numbers && !floats.is_empty()).then_some(Scaling::Linear(floats));
    };
    let at = |operand: usize| position(program, *main.operands.get(operand)?);
    match main.op {
        Op::Binary(Binary::Div) if at(0).is_none() && floats.len() == 1 => Some(Scaling::Power(floats, -1.0)),
        _ if has_own_numbers => None,
        Op::Binary(Binary::Mul) if node.input(at(0)?) == node.input(at(1)?) => Some(Scaling::Power(floats, 2.0)),
        Op::Unary(Unary::Square) | Op::Binary(Binary::SquaredDifference) => Some(Scaling::Power(floats, 2.0)),
        Op::Unary(Unary::Sqrt) => Some(Scaling::Power(floats, 0.5)),
        Op::Unary(Unary::Rsqrt) => Some(Scaling::Power(floats, -0.5)),
        Op::Binary(Binary::Prelu) => Some(Scaling::Linear(vec![at(0)?])),
        Op::Binary(Binary::Mul | Binary::Div) | Op::MatMul { .. } | Op::Conv { .. } | Op::ConvTranspose { .. } => {
            let factors = [at(0)?, at(1)?];
            let mut rest = floats.iter().copied().filter(|position| !factors.contains(position));
            let (bias, power) = (rest.next(), if main.op == Op::Binary(Binary::Div) { -1.0 } else { 1.0 });
            (rest.next().is_none() && factors.iter().all(|position| floats.contains(position)))
                .then_some(Scaling::Product { factors, power, bias })
        }
        _ => None,
    }
}

fn moves_only(dialect: &dyn Dialect, graph: &Graph, node: &Node) -> bool {
    let Some(x) = node.input(0).filter(|_| node.outputs.len() == 1 && node.inputs.len() == 2) else { return false };
    let lengths = Tensor::from_ints(node.input(1).map_or(DType::I64, |value| graph[value].ty.dtype()), vec![1], &[-1]);
    let facts = [Fact { ty: graph[x].ty.with_dims([2, 3]), known: Known::Nothing }, Fact::from(&lengths)].map(Some);
    let reshapes = |program: &Program| matches!(program.instrs(), [only] if matches!(only.op, Op::Reshape(_)));
    lengths.dtype().is_integer() && lower(dialect, node, &facts, &[]).is_ok_and(|lowered| reshapes(&lowered.program))
}

/// Whether scaling all its float operands by one positive number scales its result by that.
fn passes_scale(op: &Op) -> bool {
    match op {
        Op::Binary(Binary::Add | Binary::Sub | Binary::Max | Binary::Min) | Op::Select => true,
        Op::Unary(Unary::Neg | Unary::Abs | Unary::LeakyRelu { .. }) => true,
        Op::Unary(Unary::Clamp { low, high }) => {
            [low, high].iter().all(|bound| **bound == 0.0 || bound.abs() >= f32::MAX)
        }
        Op::Reduce { kind, .. } => matches!(kind, Reduction::Sum | Reduction::Mean | Reduction::Max | Reduction::Min),
        Op::Pool { .. } | Op::Resize { .. } | Op::CumSum { .. } | Op::Gather { .. } | Op::GatherNd => true,
        op => op.is_movement(),
    }
}

struct Editor<'a> {
    dialect: &'a dyn Dialect,
    source: &'a Graph,
    graph: Graph,
    /// For each value of the source that is now stored scaled: where, and with what exponent.
    held: HashMap<ValueId, (ValueId, f64)>,
    /// What has been made of a value for readers that need some exponent, by its bits.
    copies: HashMap<(ValueId, u64), ValueId>,
}

impl Editor<'_> {
    /// Gives the node's results the exponent that is `wanted`, or else the one that its operands bring.
    fn rescale(&mut self, id: NodeId, scaling: &Scaling, wanted: Option<f64>) -> Option<()> {
        let node = &self.source[id];
        let own =
            |position: usize| node.input(position).and_then(|value| self.held.get(&value)).map_or(0.0, |held| held.1);
        let is_fixed = |position: usize| node.input(position).is_some_and(|value| self.source.is_weight(value));
        let brought = |positions: &[usize]| {
            positions.iter().find(|&&position| !is_fixed(position)).map_or(0.0, |&position| own(position))
        };
        let mut needs = vec![0.0; node.inputs.len()];
        let mut need =
            |positions: &[usize], exponent: f64| positions.iter().for_each(|&position| needs[position] = exponent);
        let result = match *scaling {
            Scaling::Opaque => 0.0,
            Scaling::Linear(ref positions) => {
                let exponent = wanted.unwrap_or_else(|| brought(positions));
                need(positions, exponent);
                exponent
            }
            Scaling::Power(ref positions, power) => {
                let exponent =
                    wanted.filter(|_| power.abs() >= 1.0).map_or_else(|| brought(positions), |wanted| wanted / power);
                need(positions, exponent);
                exponent * power
            }
            Scaling::Product { factors: [a, b], power, bias } => {
                let (mut first, mut second) = (own(a), own(b));
                let missing = wanted.map_or(0.0, |wanted| wanted - first - power * second);
                match self.can_absorb(node.input(b)?, missing / power) {
                    true => second += missing / power,
                    false => first += missing,
                }
                need(&[a], first);
                need(&[b], second);
                need(bias.as_slice(), first + power * second);
                first + power * second
            }
        };
        for (position, exponent) in needs.into_iter().enumerate() {
            if let Some(value) = node.input(position) {
                let supplied = self.supply(value, exponent, &node.location)?;
                (supplied != value).then(|| self.graph.edit_node(id, |node| node.inputs[position] = Some(supplied)));
            }
        }
        for (position, &value) in node.outputs.iter().enumerate().filter(|_| result != 0.0) {
            // The value keeps its name and its meaning, for the graph's outputs and for any reader that needs it plain.
            let scaled = self.graph.add_value(Value::new("", self.source[value].ty.clone(), Def::Unbound));
            self.graph.edit_node(id, |node| node.outputs[position] = scaled);
            insert_binary(
                self.dialect,
                &mut self.graph,
                (Binary::Mul, scaled, (-result).exp2()),
                (CARRY_SCALE, &node.location),
                Some(value),
            )?;
            self.held.insert(value, (scaled, result));
        }
        Some(())
    }

    /// Whether the value is a weight that stays in range with this exponent.
    fn can_absorb(&self, value: ValueId, exponent: f64) -> bool {
        let fits = |weights: Tensor| (TINY..=HIGH).contains(&(peak(&weights) * exponent.exp2()));
        exponent != 0.0 && self.weights(value).is_some_and(fits)
    }

    fn weights(&self, value: ValueId) -> Option<Tensor> {
        let graph = self.source;
        let prepared = || {
            let nodes = in_dependency_order(graph, &graph.weight_preparation(value)?);
            let program = lift(self.dialect, graph, &Region::with_outputs(graph, nodes, vec![value]))?;
            evaluate(&program, &[]).ok()?.pop()
        };
        graph[value].tensor().or_else(prepared).filter(|tensor| tensor.dtype() == DType::F32)
    }

    /// A value times a power of two.
    fn supply(&mut self, value: ValueId, exponent: f64, reader: &Location) -> Option<ValueId> {
        let (stored, own) = self.held.get(&value).copied().unwrap_or((value, 0.0));
        match exponent {
            _ if exponent == own => return Some(stored),
            0.0 => return Some(value),
            _ if let Some(&copy) = self.copies.get(&(value, exponent.to_bits())) => return Some(copy),
            _ => {}
        }
        let copy = match self.weights(value) {
            Some(weights) => self.graph.add_constant(&times(&weights, exponent.exp2())),
            None => insert_binary(
                self.dialect,
                &mut self.graph,
                (Binary::Mul, stored, (exponent - own).exp2()),
                (CARRY_SCALE, reader),
                None,
            )?,
        };
        self.copies.insert((value, exponent.to_bits()), copy);
        Some(copy)
    }
}

pub(super) fn times(tensor: &Tensor, factor: f64) -> Tensor {
    let values = Vec::from_iter(tensor.values::<f32>().iter().map(|&x| (f64::from(x) * factor) as f32));
    Tensor::from_vec(DType::F32, tensor.shape().to_vec(), values)
}

/// Adds a node for `x op constant`, which a rewrite makes for the op at a location. Its result is a new value, or `result`.
pub(super) fn insert_binary(
    dialect: &dyn Dialect,
    graph: &mut Graph,
    (op, x, constant): (Binary, ValueId, f64),
    (rewrite, location): (&str, &Location),
    result: Option<ValueId>,
) -> Option<ValueId> {
    let result = result.unwrap_or_else(|| graph.add_value(Value::new("", graph[x].ty.clone(), Def::Unbound)));
    let constant = graph.add_constant(&Tensor::filled(DType::F32, Vec::new(), constant));
    let frame =
        Node { outputs: vec![result], location: Location::derived(rewrite.into(), [location]), ..Node::default() };
    add_selected(dialect, graph, &Op::Binary(op), &[x, constant], frame).ok().map(|_| result)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_exponent_takes_values_near_the_ends_of_float32() {
        let exponents = [1.0, 1e6, 1e-6, f32::MAX.into(), 1e-30].map(|peak| exponent_for([peak; 2]));
        assert_eq!(exponents, [None, Some(-7.0), Some(14.0), None, None]);
    }
}
