//! Float ops between dequantization and quantization, which a device runs as one quantized op.

use std::collections::BTreeMap;

use inseam_ir::{Def, Graph, NodeId, Patch, Value, ValueId};

use crate::special::Snippet;
use crate::subject::Subject;

#[derive(Clone, Debug, Default)]
pub struct Units {
    pub quantization: Option<Quantization>,
    pub by_op: BTreeMap<String, Unit>,
}

/// How a format spells quantization in ops.
#[derive(Clone, Debug)]
pub struct Quantization {
    pub dequantize: Vec<String>,
    pub quantize: Vec<String>,
    /// The quantized type that either op states.
    pub element: Snippet,
    /// These may stand between an op and the quantization of its result, if that clamps as much: if they are `idle`.
    pub clamps: Vec<String>,
    pub idle: Option<Snippet>,
    /// The other ops that state the scales of their integer operands and results.
    pub integer_ops: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Unit {
    /// The positions of the float operands that need not be dequantized.
    pub plain: Vec<usize>,
    pub when: Option<Snippet>,
}

/// A unit in a graph.
pub struct MatchedUnit {
    pub nodes: Vec<NodeId>,
    /// The op alone, on the quantized tensors.
    pub graph: Graph,
    pub op: NodeId,
}

fn is_one_of(ops: &[String], subject: Subject<'_>) -> bool {
    ops.iter().any(|op| *op == *subject.node().op)
}

impl Units {
    pub fn snippets(&self) -> impl Iterator<Item = (&[String], &Snippet)> {
        let general = self.quantization.iter().flat_map(|own| {
            [(&own.dequantize[..], &own.element)].into_iter().chain(own.idle.iter().map(|idle| (&own.clamps[..], idle)))
        });
        general.chain(self.by_op.iter().filter_map(|(op, unit)| Some((std::slice::from_ref(op), unit.when.as_ref()?))))
    }

    pub fn dequantizes(&self, subject: Subject<'_>) -> bool {
        self.quantization.as_ref().is_some_and(|own| is_one_of(&own.dequantize, subject))
    }

    /// Whether the patch makes plain integers of a quantized tensor at its boundary. A device that forms units gives a
    /// tensor one type, so the ops on both sides must agree that it has a scale.
    pub fn is_cut_by(&self, graph: &Graph, Patch { region, body, .. }: &Patch) -> bool {
        let Some(own) = self.quantization.as_ref().filter(|_| !self.by_op.is_empty()) else { return false };
        let is_stored = |graph: &Graph, value: ValueId| graph[value].ty.dtype().is_integer();
        let is_made = |graph: &Graph, value| graph.producer(value).is_some_and(|id| own.states_scales(graph, id));
        let inputs = || region.inputs.iter().copied().zip(body.inputs().iter().copied());
        let is_read_plainly = inputs().any(|(old, new)| {
            let mut old_readers = graph.users(old).filter(|user| region.nodes.contains(user));
            is_stored(graph, old)
                && is_made(graph, old)
                && body.users(new).any(|user| !own.states_scales(body, user))
                && old_readers.all(|user| own.states_scales(graph, user))
        });
        let is_made_plainly = region.outputs.iter().zip(body.outputs()).any(|(&old, &new)| {
            let mut outer_readers = graph.users(old).filter(|user| !region.nodes.contains(user));
            let (source_graph, source) =
                inputs().find(|pair| pair.1 == new).map_or((body, new), |pair| (graph, pair.0));
            is_stored(graph, old)
                && is_made(graph, old)
                && source_graph.producer(source).is_some_and(|id| !own.states_scales(source_graph, id))
                && outer_readers.any(|user| own.states_scales(graph, user))
        });
        is_read_plainly || is_made_plainly
    }

    /// The ops of the units in which the node may be: itself, and those whose result it clamps or quantizes.
    pub fn possible_centres<'a>(&self, subject: Subject<'a>) -> impl Iterator<Item = Subject<'a>> {
        let follows = |later: Subject<'_>| {
            self.quantization
                .as_ref()
                .is_some_and(|own| is_one_of(&own.quantize, later) || is_one_of(&own.clamps, later))
        };
        std::iter::successors(Some(subject), move |&later| later.source(0).filter(|_| follows(later))).take(3)
    }

    pub fn centred_on(&self, subject: Subject<'_>) -> Option<MatchedUnit> {
        let (own, unit) = (self.quantization.as_ref()?, self.by_op.get(&*subject.node().op)?);
        let (mut nodes, mut stand_ins) = (Vec::new(), BTreeMap::new());
        for port in subject.operands().filter(|port| port.value.ty.dtype().is_float()) {
            match subject.source(port.position).filter(|&source| is_one_of(&own.dequantize, source)) {
                Some(source) => {
                    let stored = &subject.graph[source.node().input(0)?];
                    let def = stored.constant().cloned().map_or(Def::Unbound, Def::Constant);
                    stand_ins.insert(subject.node().input(port.position)?, own.retyped(source, port.value, def)?);
                    nodes.push(source.id);
                }
                None if unit.plain.contains(&port.position) => {}
                None => return None,
            }
        }
        (!nodes.is_empty()).then(|| nodes.push(subject.id))?;
        for &result in subject.node().outputs.iter().filter(|&&result| subject.graph[result].ty.dtype().is_float()) {
            stand_ins.insert(result, own.follow(subject, result, &mut nodes)?);
        }
        let (graph, op) = subject.excerpt(stand_ins.into_iter().collect());
        let is_wanted = |when: &Snippet| when.holds(Subject { graph: &graph, id: op, ..subject });
        unit.when.as_ref().is_none_or(is_wanted).then_some(MatchedUnit { nodes, graph, op })
    }
}

impl Quantization {
    fn states_scales(&self, graph: &Graph, id: NodeId) -> bool {
        [&self.quantize, &self.dequantize, &self.integer_ops].into_iter().flatten().any(|op| *op == *graph[id].op)
    }

    /// `value` with the type that the op `stating` gives it.
    fn retyped(&self, stating: Subject<'_>, value: &Value, def: Def) -> Option<Value> {
        let element = self.element.value(stating).element()?.clone();
        Some(Value::new(value.name.clone(), value.ty.with_element(element), def))
    }

    /// A result as it is quantized, if that is all that happens to it. Adds the ops on the way to `nodes`.
    fn follow(&self, op: Subject<'_>, result: ValueId, nodes: &mut Vec<NodeId>) -> Option<Value> {
        let only_reader = |value: ValueId| {
            let (id, position) = op.graph.uses(value).next()?;
            (position == 0 && op.graph.use_count(value) == 1).then_some(Subject { id, ..op })
        };
        let next = only_reader(result)?;
        let clamp = is_one_of(&self.clamps, next).then_some(next);
        let last = clamp.map_or(Some(next), |clamp| only_reader(*clamp.node().outputs.first()?))?;
        is_one_of(&self.quantize, last).then_some(())?;
        let quantized = self.retyped(last, &op.graph[result], Def::Unbound)?;
        if let (Some(clamp), Some(idle)) = (clamp, &self.idle) {
            let (graph, id) = clamp.excerpt(vec![(clamp.node().outputs[0], quantized.clone())]);
            idle.holds(Subject { graph: &graph, id, ..op }).then_some(())?;
        }
        nodes.extend(clamp.into_iter().chain([last]).map(|member| member.id));
        Some(quantized)
    }
}
