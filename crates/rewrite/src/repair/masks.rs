//! Masks such as −10⁹, which hide scores from a softmax or a maximum. In float16 they are infinite, and 0 × ∞ is NaN.

use std::collections::{BTreeMap, BTreeSet};

use inseam_eval::{FLOAT16_MAX, peak};
use inseam_ir::{DType, Def, Exactness, Graph, GraphId, Location, Module, Node, NodeId, Tensor, Value, ValueId};
use inseam_ops::{Binary, Dialect, Instr, Op, Pooling, Reduction, Unary, add_selected, lower_for_ops};

use super::BOUND_MASK;
use super::scaling::insert_binary;
use crate::{Rewriter, Settings};

/// Scores are raised to this before a softmax. Hidden ones then all tie, as they do where the mask swallows their digits.
const HIDDEN: f64 = -32768.0;
/// The bound of masks that are added to each other. The sum of two still fits float16.
const STACKED_BOUND: f64 = 24576.0;

/// An op with constants past the end of float16, whose results only ever meet ops to which very low is as good as lower.
struct Mask {
    node: NodeId,
    constants: Vec<(usize, Tensor)>,
    reach: Reach,
}

#[derive(Default)]
struct Reach {
    /// The ops whose results still hold the mask.
    carriers: Vec<NodeId>,
    softmaxes: Vec<NodeId>,
}

/// Bounds the constants of those suspects that are masks, and of the masks that are added to them.
pub(super) fn bound(rewriter: &mut Rewriter<'_>, module: &mut Module, id: GraphId, suspects: &BTreeSet<NodeId>) {
    let Settings { dialect, keep, .. } = rewriter.settings;
    rewriter.restructure(module, (BOUND_MASK, Exactness::Rounding), |module| {
        let mut graph = module[id].clone();
        // Fragile ops may be changed, since a score that is not hidden keeps every bit.
        let is_free = |node: &NodeId| !keep(&module[id][*node]);
        let masks_among = |nodes: Vec<NodeId>| {
            Vec::from_iter(nodes.into_iter().filter(is_free).filter_map(|node| Mask::at(dialect, &module[id], node)))
        };
        let suspected = masks_among(suspects.iter().copied().filter(|&node| graph.has_node(node)).collect());
        (!suspected.is_empty()).then_some(())?;
        let scoring = sources(dialect, &graph, &softmaxes_of(&suspected));
        let related = masks_among(Vec::from_iter(&scoring | &suspected.iter().map(|mask| mask.node).collect()));
        let is_stacked = are_added(dialect, &graph, &related);
        let (masks, bound) = if is_stacked { (related, STACKED_BOUND) } else { (suspected, FLOAT16_MAX) };
        for mask in &masks {
            for (position, tensor) in &mask.constants {
                let bounded = graph.add_constant(&clamped(tensor, bound as f32));
                graph.edit_node(mask.node, |node| node.inputs[*position] = Some(bounded));
            }
        }
        for softmax in softmaxes_of(&masks).into_iter().filter(is_free) {
            level_scores(dialect, &mut graph, softmax, is_stacked)?;
        }
        let ops = masks.iter().map(|mask| graph[mask.node].location.clone()).collect();
        graph.remove_orphans();
        module[id] = graph;
        Some(ops)
    });
}

impl Mask {
    fn at(dialect: &dyn Dialect, graph: &Graph, node: NodeId) -> Option<Mask> {
        let huge = |(position, value): (usize, &Option<ValueId>)| {
            let tensor = graph[(*value)?].tensor().filter(|tensor| tensor.dtype() == DType::F32)?;
            (peak(&tensor) > FLOAT16_MAX).then_some((position, tensor))
        };
        let constants = Vec::from_iter(graph[node].inputs.iter().enumerate().filter_map(huge));
        (!constants.is_empty()).then_some(())?;
        Some(Mask { node, constants, reach: reach(dialect, graph, node)? })
    }
}

fn softmaxes_of(masks: &[Mask]) -> BTreeSet<NodeId> {
    masks.iter().flat_map(|mask| &mask.reach.softmaxes).copied().collect()
}

/// The ops through which a mask could reach these softmaxes.
fn sources(dialect: &dyn Dialect, graph: &Graph, softmaxes: &BTreeSet<NodeId>) -> BTreeSet<NodeId> {
    let (mut pending, mut sources) = (Vec::from_iter(softmaxes.iter().copied()), BTreeSet::new());
    while let Some(node) = pending.pop() {
        let carries = |&other: &NodeId| effect(dialect, graph, other) == Some(Effect::Carries);
        let producers = graph[node].reads().filter_map(|value| graph.producer(value));
        pending.extend(producers.filter(|other| carries(other) && sources.insert(*other)));
    }
    sources
}

/// Whether a score can be hidden twice over. It then loses even in a row that is all hidden.
fn are_added(dialect: &dyn Dialect, graph: &Graph, masks: &[Mask]) -> bool {
    let carriers = BTreeSet::from_iter(masks.iter().flat_map(|mask| &mask.reach.carriers).copied());
    let constants = BTreeMap::from_iter(masks.iter().map(|mask| (mask.node, mask.constants.len())));
    carriers.iter().any(|node| {
        let is_masked = |value: &ValueId| graph.producer(*value).is_some_and(|other| carriers.contains(&other));
        let adds = |instr: &Instr| matches!(instr.op, Op::Binary(Binary::Add | Binary::Sub));
        graph[*node].reads().filter(is_masked).count() + constants.get(node).unwrap_or(&0) > 1
            && lower_for_ops(dialect, graph, &graph[*node]).is_some_and(|it| it.program.instrs().iter().any(adds))
    })
}

/// Makes the hidden scores of a softmax equal. Under stacked masks, those that are hidden twice get a lower level.
fn level_scores(dialect: &dyn Dialect, graph: &mut Graph, softmax: NodeId, is_stacked: bool) -> Option<()> {
    let (scores, location) = (graph[softmax].input(0)?, graph[softmax].location.clone());
    let insert = |graph: &mut Graph, binary| insert_binary(dialect, graph, binary, (BOUND_MASK, &location), None);
    let levelled = if is_stacked {
        let once = -STACKED_BOUND * 2.0 / 3.0;
        let raised = insert(graph, (Binary::Max, scores, once))?;
        // This is below `once` only for scores that are nearer to two masks than to one.
        let lifted = insert(graph, (Binary::Add, scores, once + 1.5 * STACKED_BOUND))?;
        let least = graph.add_value(Value::new("", graph[scores].ty.clone(), Def::Unbound));
        let location = Location::derived(BOUND_MASK.into(), [&location]);
        let frame = Node { outputs: vec![least], location, ..Node::default() };
        add_selected(dialect, graph, &Op::Binary(Binary::Min), &[raised, lifted], frame).ok()?;
        insert(graph, (Binary::Max, least, -STACKED_BOUND))?
    } else {
        insert(graph, (Binary::Max, scores, HIDDEN))?
    };
    graph.edit_node(softmax, |node| node.inputs[0] = Some(levelled));
    Some(())
}

fn clamped(tensor: &Tensor, bound: f32) -> Tensor {
    let values = tensor
        .values::<f32>()
        .iter()
        .map(|&x| if x.is_finite() { x.clamp(-bound, bound) } else { x })
        .collect::<Vec<_>>();
    Tensor::from_vec(DType::F32, tensor.shape().to_vec(), values)
}

/// Where a masking node's results go. `None` if they reach any op that would show their size.
fn reach(dialect: &dyn Dialect, graph: &Graph, start: NodeId) -> Option<Reach> {
    let (mut pending, mut seen, mut reach) = (vec![start], BTreeSet::from([start]), Reach::default());
    while let Some(node) = pending.pop() {
        let reads_only_shape = lower_for_ops(dialect, graph, &graph[node])?.operands.is_empty();
        if reads_only_shape && node != start {
            continue;
        }
        match effect(dialect, graph, node)? {
            Effect::Carries => {}
            _ if node == start => return None,
            Effect::Normalizes => {
                reach.softmaxes.push(node);
                continue;
            }
            Effect::Saturates => continue,
        }
        reach.carriers.push(node);
        let results = &graph[node].outputs;
        (!results.iter().any(|&value| graph.is_output(value))).then_some(())?;
        pending.extend(results.iter().flat_map(|&value| graph.users(value)).filter(|&user| seen.insert(user)));
    }
    Some(reach)
}

/// What an op does with a masked operand.
#[derive(PartialEq)]
enum Effect {
    Carries,
    /// It is a softmax.
    Normalizes,
    Saturates,
}

/// `None` if the op's results would show the size of the mask.
fn effect(dialect: &dyn Dialect, graph: &Graph, node: NodeId) -> Option<Effect> {
    let lowered = lower_for_ops(dialect, graph, &graph[node])?;
    let ops = Vec::from_iter(lowered.program.instrs().iter().map(|instr| &instr.op).filter(|op| !op.is_movement()));
    Some(match ops[..] {
        [Op::Softmax { .. }] => Effect::Normalizes,
        [
            Op::Reduce { kind: Reduction::Max, .. }
            | Op::Pool { kind: Pooling::Max, .. }
            | Op::ArgExtreme { greatest: true, .. }
            | Op::Unary(Unary::Exp | Unary::Logistic | Unary::Tanh),
        ] => Effect::Saturates,
        [Op::Unary(Unary::Clamp { low, .. })] if f64::from(*low) > -STACKED_BOUND / 2.0 => Effect::Saturates,
        []
        | [
            Op::Select
            | Op::Gather { .. }
            | Op::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Min | Binary::Max),
        ] => Effect::Carries,
        [Op::Binary(Binary::Div)] if graph.is_constant(graph[node].input(1)?) => Effect::Carries,
        _ => return None,
    })
}
