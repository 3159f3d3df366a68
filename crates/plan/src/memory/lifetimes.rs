//! When each tensor of a model is live.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use inseam_ir::{Def, Graph, GraphId, Module, NodeId, ValueId};
use inseam_ops::{Dialect, Op, Work, lower_node};
use inseam_targets::Target;

use super::Footprint;
use super::layout::Buffer;

/// No tensor counts for more, so that sums cannot overflow.
const MAX_BYTES: f64 = (1u64 << 40) as f64;

/// Step 0 is the start of a call. Each op has a step, and the ops of its bodies follow it.
pub(super) struct Lifetimes {
    pub buffers: Vec<Buffer>,
    steps: Vec<Option<(GraphId, NodeId)>>,
    shares: bool,
}

pub(super) fn bytes_of(target: &Target, graph: &Graph, value: ValueId) -> usize {
    target.memory().aligned(Work::bytes_of(&graph[value].type_as_run()).clamp(0.0, MAX_BYTES) as usize)
}

/// Whether the value takes room in the arena. A runtime with memory to spare prepares its weights while it loads.
pub(super) fn is_planned(target: &Target, graph: &Graph, value: ValueId) -> bool {
    match graph[value].def {
        Def::Input => true,
        Def::Result(..) => target.memory().is_scarce || !graph.is_weight(value),
        _ => false,
    }
}

/// The operands whose place the node's result may take, if nothing reads them later.
pub(super) fn overwritable<'a>(target: &Target, graph: &'a Graph, id: NodeId) -> impl Iterator<Item = ValueId> + 'a {
    let node = &graph[id];
    let size = |value: ValueId| graph[value].ty.element_count().zip(graph[value].ty.byte_size());
    let result = node.outputs.first().filter(|_| node.outputs.len() == 1 && target.memory().is_in_place(&node.op));
    let result = result.and_then(|&result| size(result));
    node.reads().filter(move |&value| result.is_some() && size(value) == result)
}

impl Lifetimes {
    /// With `shares`, results count as taking the place of their operands where they may.
    pub fn of(target: &Target, dialect: &dyn Dialect, module: &Module, entry: GraphId, shares: bool) -> Lifetimes {
        let lifetimes = Lifetimes { buffers: Vec::new(), steps: vec![None], shares };
        let mut walk = Walk { target, dialect, module, lifetimes, spans: HashMap::new(), open: Vec::new() };
        walk.graph(entry);
        let Walk { mut lifetimes, spans, .. } = walk;
        let scratch = std::mem::take(&mut lifetimes.buffers);
        let mut positions = HashMap::new();
        for (id, graph) in module.graphs() {
            for (value, _) in graph.values().filter(|&(value, _)| is_planned(target, graph, value)) {
                let (Some(&(first, last)), bytes) = (spans.get(&(id, value)), bytes_of(target, graph, value)) else {
                    continue;
                };
                positions.insert((id, value), lifetimes.buffers.len());
                lifetimes.buffers.push(Buffer { bytes, first, last, value: Some((id, value)), follows: None });
            }
        }
        for (step, (id, node)) in lifetimes.steps.iter().enumerate().filter_map(|(step, op)| Some((step, (*op)?))) {
            let (graph, buffers) = (&module[id], &mut lifetimes.buffers);
            let operands = overwritable(target, graph, node).filter(|&value| !graph.is_output(value));
            let ending = operands.filter_map(|value| positions.get(&(id, value))).find(|&&it| buffers[it].last == step);
            if let Some((&operand, &result)) =
                ending.and_then(|it| Some((it, positions.get(&(id, graph[node].outputs[0]))?)))
            {
                buffers[result].follows = Some(operand);
            }
        }
        lifetimes.buffers.extend(scratch);
        lifetimes
    }

    /// With no gaps between the tensors.
    pub fn footprint(&self) -> Footprint {
        let span =
            |buffer: &Buffer| buffer.first + usize::from(self.shares && buffer.follows.is_some())..buffer.last + 1;
        let mut changes = vec![0isize; self.steps.len() + 1];
        for buffer in &self.buffers {
            changes[span(buffer).start] += buffer.bytes as isize;
            changes[span(buffer).end] -= buffer.bytes as isize;
        }
        let live = changes.iter().scan(0, |sum, change| {
            *sum += change;
            Some(*sum as usize)
        });
        let live = Vec::from_iter(live.take(self.steps.len()));
        let peak = (0..live.len()).rev().max_by_key(|&step| live[step]).unwrap_or(0);
        let at_peak = self.buffers.iter().filter(|buffer| span(buffer).contains(&peak));
        let in_main = |(op, &bytes): (&Option<(GraphId, NodeId)>, &usize)| {
            op.filter(|(graph, _)| *graph == GraphId::MAIN).map(|(_, node)| (node, bytes))
        };
        Footprint {
            tensors: live[peak],
            overhead: 0,
            peak: self.steps[peak..].iter().find_map(|op| *op),
            live: at_peak
                .filter_map(|buffer| buffer.value.map(|(graph, value)| (graph, value, buffer.bytes)))
                .collect(),
            needs: self.steps.iter().zip(&live).filter_map(in_main).collect(),
        }
    }
}

struct Walk<'a> {
    target: &'a Target,
    dialect: &'a dyn Dialect,
    module: &'a Module,
    lifetimes: Lifetimes,
    spans: HashMap<(GraphId, ValueId), (usize, usize)>,
    /// The graphs that have been entered. One that several ops run is walked once, and is live from then on.
    open: Vec<GraphId>,
}

impl Walk<'_> {
    fn touch(&mut self, graph: GraphId, values: impl IntoIterator<Item = ValueId>) {
        let now = self.lifetimes.steps.len() - 1;
        values.into_iter().for_each(|value| self.spans.entry((graph, value)).or_insert((now, now)).1 = now);
    }

    fn graph(&mut self, id: GraphId) {
        let graph = &self.module[id];
        if self.open.contains(&id) {
            return self.touch(id, graph.values().map(|(value, _)| value));
        }
        self.open.push(id);
        self.touch(id, graph.inputs().iter().copied());
        for node in graph.order() {
            let first = self.lifetimes.steps.len();
            self.lifetimes.steps.push(Some((id, node)));
            self.touch(id, graph[node].outputs.iter().copied());
            for &body in &graph[node].regions {
                self.lifetimes.steps.push(None);
                self.graph(body);
            }
            self.touch(id, graph[node].reads().chain(graph[node].outputs.iter().copied()));
            let bytes = self.target.memory().aligned(self.target.op_memory(self.dialect, graph, node).scratch);
            let scratch = Buffer { bytes, first, last: self.lifetimes.steps.len() - 1, value: None, follows: None };
            self.lifetimes.buffers.extend((bytes > 0).then_some(scratch));
        }
        self.touch(id, graph.outputs().iter().copied());
        if !self.target.memory().is_scarce {
            self.touch(id, graph.inputs().iter().copied());
        }
    }
}

/// The tensors of the graphs that the first one never runs. TensorFlow Lite Micro knows no lifetimes for them, so
/// it gives each a place of its own, which only the first graph's tensors may share.
pub(super) fn uncalled(target: &Target, module: &Module) -> Footprint {
    let (called, mut live) = (module.reachable_from([GraphId::MAIN]), Vec::new());
    for (id, graph) in module.graphs().filter(|(id, _)| !called.contains(id)) {
        let planned = graph.values().filter(|&(value, _)| is_planned(target, graph, value));
        live.extend(planned.map(|(value, _)| (id, value, bytes_of(target, graph, value))));
    }
    Footprint { tensors: live.iter().map(|(.., bytes)| bytes).sum(), live, ..Footprint::default() }
}

/// What a runtime keeps for as long as the model is loaded, if it runs these ops.
pub(super) fn kept(
    runtime: &Target,
    dialect: &dyn Dialect,
    module: &Module,
    runs: impl Fn((GraphId, NodeId)) -> bool,
) -> usize {
    let (memory, mut variables) = (runtime.memory(), BTreeMap::new());
    let mut bytes = memory.fixed;
    for (id, graph) in module.graphs() {
        let nodes = Vec::from_iter(graph.nodes().map(|(node, _)| node).filter(|&node| runs((id, node))));
        let ends = nodes.iter().flat_map(|&node| graph[node].reads().chain(graph[node].outputs.iter().copied()));
        let tensors = BTreeSet::from_iter(ends.chain(graph.inputs().iter().chain(graph.outputs()).copied()));
        let state = tensors.iter().filter(|&&value| matches!(graph[value].def, Def::State));
        bytes += memory.per_graph + memory.per_tensor * tensors.len();
        bytes += state.map(|&value| bytes_of(runtime, graph, value)).sum::<usize>();
        bytes += nodes.iter().map(|&node| runtime.op_memory(dialect, graph, node).persistent).sum::<usize>();
        let only_op =
            |node: NodeId| Some(lower_node(dialect, graph, &graph[node]).ok()?.program.instrs().first()?.op.clone());
        let assigned = |node: NodeId| {
            (graph[node].has_effects && only_op(node)? == Op::Assign).then_some(())?;
            let Op::Variable(name) = only_op(graph.producer(graph[node].input(0)?)?)? else { return None };
            Some((name, bytes_of(runtime, graph, graph[node].input(1)?) + 2 * memory.per_tensor))
        };
        variables.extend(graph.nodes().filter_map(|(node, _)| assigned(node)));
    }
    bytes + variables.values().sum::<usize>()
}
