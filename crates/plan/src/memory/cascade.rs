//! The memory of a model under a compiler that runs chains of ops in stripes, through rolling buffers of a few rows.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use inseam_ir::{Def, Graph, GraphId, Module, NodeId, ValueId};
use inseam_ops::{Dialect, Op, WindowAxis, lower_node};
use inseam_targets::{Compiler, Target};

use super::Footprint;
use super::lifetimes::{bytes_of, kept};

/// Bounds the search, which is quadratic in this.
const MAX_CASCADE: usize = 256;

pub(super) fn footprint(target: &Target, compiler: &Compiler, dialect: &dyn Dialect, module: &Module) -> Footprint {
    let mut compiled = Compiled::new(target, compiler, dialect, module.main());
    compiled.assign_buffers();
    let on_cpu = |(id, node): (GraphId, NodeId)| id != GraphId::MAIN || !compiled.on_device.contains(&node);
    Footprint { overhead: kept(target.cpu_runtime(), dialect, module, on_cpu), ..compiled.least_peak() }
}

struct Compiled<'a> {
    target: &'a Target,
    compiler: &'a Compiler,
    dialect: &'a dyn Dialect,
    graph: &'a Graph,
    on_device: HashSet<NodeId>,
    /// The tensors that lie in another's buffer.
    parents: HashMap<ValueId, ValueId>,
    /// The buffers that are not in bricks.
    linear: HashSet<ValueId>,
    /// The ops that do work, in the compiler's order.
    steps: Vec<NodeId>,
    /// The steps that touch each buffer.
    uses: BTreeMap<ValueId, BTreeSet<usize>>,
    spans: BTreeMap<ValueId, (usize, usize)>,
}

impl<'a> Compiled<'a> {
    fn new(target: &'a Target, compiler: &'a Compiler, dialect: &'a dyn Dialect, graph: &'a Graph) -> Compiled<'a> {
        let placed = target.place(dialect, graph).ops.into_iter();
        let on_device = placed.filter(|op| op.partition.is_some()).map(|op| op.node).collect();
        let (parents, linear, steps, uses, spans) = Default::default();
        Compiled { target, compiler, dialect, graph, on_device, parents, linear, steps, uses, spans }
    }

    fn is(&self, node: NodeId, ops: &[String]) -> bool {
        self.on_device.contains(&node) && ops.iter().any(|op| *op == *self.graph[node].op)
    }

    fn operands(&self, node: NodeId) -> impl Iterator<Item = ValueId> + use<'a> {
        let graph = self.graph;
        graph[node].reads().filter(|&value| !matches!(graph[value].def, Def::Constant(_) | Def::Unbound))
    }

    /// The first operand that is not constant, and the first result.
    fn ends(&self, node: NodeId) -> Option<(ValueId, ValueId)> {
        Some((self.operands(node).next()?, *self.graph[node].outputs.first()?))
    }

    /// Height, width and depth.
    fn extent(&self, value: ValueId) -> [usize; 3] {
        let shape = self.graph[value].type_as_run().shape().unwrap_or_default();
        [3, 2, 1].map(|from_end| shape.len().checked_sub(from_end).map_or(1, |axis| shape[axis]))
    }

    fn lasts(&self, value: ValueId) -> (bool, bool) {
        let is_state = matches!(self.graph[value].def, Def::State);
        (is_state || self.graph.is_input(value), is_state || self.graph.is_output(value))
    }

    /// Whether anything but the device sees it.
    fn is_exposed(&self, value: ValueId) -> bool {
        let mut ops = self.graph.producer(value).into_iter().chain(self.graph.users(value));
        self.lasts(value) != (false, false) || ops.any(|node| !self.on_device.contains(&node))
    }

    fn has_one_reader(&self, value: ValueId) -> bool {
        let mut readers = self.graph.users(value);
        readers.next().is_some_and(|first| readers.all(|other| other == first))
    }

    fn is_private(&self, value: ValueId) -> bool {
        self.has_one_reader(value) && !self.is_exposed(value) && !self.parents.contains_key(&value)
    }

    fn home(&self, value: ValueId) -> ValueId {
        std::iter::successors(Some(value), |value| self.parents.get(value).copied()).last().unwrap_or(value)
    }

    fn size(&self, buffer: ValueId) -> usize {
        let (bytes, depth) = (bytes_of(self.target, self.graph, buffer), self.extent(buffer)[2].max(1));
        let rows = self.graph[buffer].type_as_run().byte_size().unwrap_or(0).min(bytes) / depth;
        if self.linear.contains(&buffer) { bytes } else { rows * depth.next_multiple_of(self.compiler.brick) }
    }

    fn core_ops(&self, node: NodeId) -> Vec<Op> {
        let lowered = lower_node(self.dialect, self.graph, &self.graph[node]);
        lowered.iter().flat_map(|it| it.program.instrs()).map(|instr| instr.op.clone()).collect()
    }

    fn window(&self, node: NodeId) -> Vec<WindowAxis> {
        let window = |op| if let Op::Conv { window, .. } | Op::Pool { window, .. } = op { Some(window) } else { None };
        self.core_ops(node).into_iter().find_map(window).unwrap_or_default()
    }

    /// Whether the op does nothing, since its readers read its operand.
    fn is_view(&self, node: NodeId, (x, result): (ValueId, ValueId)) -> bool {
        let (graph, compiler) = (self.graph, self.compiler);
        if self.is(node, &compiler.reshapes) {
            (self.has_one_reader(x) || graph[x].ty == graph[result].ty)
                && !(self.is_exposed(x) && self.is_exposed(result))
        } else if self.is(node, &compiler.pads) {
            let is_spatial =
                |op: &Op| matches!(op, Op::Pad { amounts, .. } if matches!(amounts[..], [(0, 0), _, _, (0, 0)]));
            let pads_itself = |reader| self.window(reader).iter().any(|axis| (axis.before, axis.after) != (0, 0));
            !self.is_exposed(result)
                && self.core_ops(node).iter().any(is_spatial)
                && graph.users(result).all(|reader| self.is(reader, &compiler.pad_readers) && !pads_itself(reader))
        } else {
            let needs_copy =
                |&part: &ValueId| self.is_exposed(part) || graph.users(part).any(|it| self.is(it, &compiler.linear));
            self.is(node, &compiler.slices) && !graph[node].outputs.iter().any(needs_copy)
        }
    }

    /// Depth first from the last output, and from the last operand. Ops on the CPU go to the ends where they can.
    fn order(&self) -> Vec<NodeId> {
        let graph = self.graph;
        let effects = graph.nodes().filter(|(_, node)| node.outputs.is_empty()).map(|(id, _)| id);
        let roots = effects.chain(graph.outputs().iter().filter_map(|&output| graph.producer(output)));
        let (mut pending, mut seen, mut order) =
            (Vec::from_iter(roots.map(|id| (id, false))), HashSet::new(), Vec::new());
        let sources = |node| self.operands(node).filter_map(|value| graph.producer(value));
        while let Some((node, is_ready)) = pending.pop() {
            if is_ready {
                order.push(node);
            } else if seen.insert(node) {
                pending.extend([(node, true)].into_iter().chain(sources(node).map(|source| (source, false))));
            }
        }
        let mut early = HashSet::new();
        for &node in order.iter().filter(|node| !self.on_device.contains(node)) {
            if sources(node).all(|source| early.contains(&source)) {
                early.insert(node);
            }
        }
        let is_final = |&value: &ValueId| graph.users(value).next().is_none();
        let is_late = |node: NodeId| !self.on_device.contains(&node) && graph[node].outputs.iter().all(is_final);
        order.sort_by_key(|node| (!early.contains(node), is_late(*node)));
        order
    }

    fn assign_buffers(&mut self) {
        let order = self.order();
        let linear = Vec::from_iter(order.iter().flat_map(|&node| self.admit(node)));
        for (step, &node) in self.steps.iter().enumerate() {
            for buffer in
                Vec::from_iter(self.operands(node).chain(self.graph[node].outputs.clone()).map(|it| self.home(it)))
            {
                self.uses.entry(buffer).or_default().insert(step);
                self.spans.entry(buffer).or_insert((step, step)).1 = step;
            }
        }
        let exposed =
            Vec::from_iter(self.graph.values().map(|(value, _)| value).filter(|&value| self.is_exposed(value)));
        for value in exposed.into_iter().chain(linear) {
            let (buffer, (from_start, to_end)) = (self.home(value), self.lasts(value));
            self.linear.insert(buffer);
            if let Some((first, last)) = self.spans.get_mut(&buffer) {
                (*first, *last) = (if from_start { 0 } else { *first }, if to_end { self.steps.len() } else { *last });
            }
        }
    }

    /// Makes the op a view, a part of the step before it, or a step. Returns the tensors that it keeps out of bricks.
    fn admit(&mut self, node: NodeId) -> Vec<ValueId> {
        let (graph, compiler) = (self.graph, self.compiler);
        let Some((x, result)) = self.ends(node) else {
            self.steps.push(node);
            return Vec::new();
        };
        let (from, to, is_ragged) =
            (self.extent(x), self.extent(result), |depth: usize| !depth.is_multiple_of(compiler.brick));
        if self.is_view(node, (x, result)) {
            self.parents.extend(graph[node].outputs.iter().map(|&part| (part, x)));
            let cuts_bricks = self.is(node, &compiler.slices) && from[2] != to[2] && is_ragged(to[2]);
            return Vec::from_iter(
                (cuts_bricks || self.is(node, &compiler.reshapes) && from[1..] != to[1..]).then_some(x),
            );
        }
        let is_plain = |&last: &NodeId| graph.producer(x) == Some(last) && !self.is(last, &compiler.activations);
        if self.is(node, &compiler.activations) && self.is_private(x) && self.steps.last().is_some_and(is_plain) {
            self.parents.insert(x, result);
            return Vec::new();
        }
        self.steps.push(node);
        let operands = Vec::from_iter(self.operands(node));
        if self.is(node, &compiler.joins) {
            let moves = [&compiler.reshapes, &compiler.slices, &compiler.joins, &compiler.pads, &compiler.linear];
            let is_written_there = |&part: &ValueId| {
                let computes = graph.producer(part).is_some_and(|source| !moves.iter().any(|ops| self.is(source, ops)));
                computes && self.is_private(part) && graph[part].ty.element == graph[result].ty.element
            };
            let parts = Vec::from_iter(operands.iter().copied().filter(is_written_there));
            self.parents.extend(parts.into_iter().map(|part| (part, result)));
            let cuts_bricks =
                from[2] != to[2] && operands.iter().rev().skip(1).any(|&it| is_ragged(self.extent(it)[2]));
            return Vec::from_iter(cuts_bricks.then_some(result));
        }
        if self.is(node, &compiler.linear) { [operands, graph[node].outputs.clone()].concat() } else { Vec::new() }
    }

    /// What a step needs if it is in no cascade.
    fn alone(&self, step: usize, live: usize) -> usize {
        let node = self.steps[step];
        let may_share = self.is(node, &self.target.memory().in_place) || self.is(node, &self.compiler.reshapes);
        let result = self.graph[node]
            .outputs
            .first()
            .map(|&it| self.home(it))
            .filter(|it| may_share && self.spans[it].0 == step);
        let takes_place_of = |result: ValueId, old: ValueId| {
            let form = |buffer: ValueId| (self.size(buffer), self.graph[buffer].ty.dtype().bits());
            let has_no_other_reader = self.uses[&old].len() == 1 + usize::from(self.graph.producer(old).is_some());
            has_no_other_reader && self.spans[&old].1 == step && form(old) == form(result)
        };
        let shared = result.filter(|&result| self.operands(node).any(|old| takes_place_of(result, self.home(old))));
        let scratch = self.target.op_memory(self.dialect, self.graph, node).scratch;
        live + scratch * usize::from(self.on_device.contains(&node)) - shared.map_or(0, |result| self.size(result))
    }

    /// If a step can run in stripes with the one before: the buffer between them, and the bytes of it that then remain.
    fn rolling(&self, step: usize) -> Option<(ValueId, usize)> {
        let (before, node) = (self.steps[step.checked_sub(1)?], self.steps[step]);
        let ((_, written), (read, result)) = (self.ends(before)?, self.ends(node)?);
        let (buffer, has_rows) = (self.home(written), |value| self.extent(value)[0] > 1);
        let cascade = [before, node].iter().all(|&it| self.is(it, &self.compiler.cascades));
        let is_theirs = buffer == self.home(read) && self.uses[&buffer].len() == 2 && !self.linear.contains(&buffer);
        (cascade && is_theirs && has_rows(written) && has_rows(result)).then_some(())?;
        let vertical =
            |node: NodeId| self.window(node).first().map_or((1, 1), |it| (it.extent() as usize, it.stride as usize));
        let ((extent, stride), stripe) = (vertical(node), self.steps.get(step + 1).map_or(1, |&next| vertical(next).1));
        let height = self.extent(buffer)[0];
        let needed = ((stripe - 1) * stride + extent).min(height);
        Some((buffer, self.size(buffer) / height * (stride + needed).next_multiple_of(needed)))
    }

    /// Cuts the steps into the cascades that need least.
    fn least_peak(&self) -> Footprint {
        let mut live = vec![0isize; self.steps.len() + 2];
        for (&buffer, &(first, last)) in &self.spans {
            live[first] += self.size(buffer) as isize;
            live[last + 1] -= self.size(buffer) as isize;
        }
        (1..live.len()).for_each(|step| live[step] += live[step - 1]);
        let links = Vec::from_iter((0..self.steps.len()).map(|step| self.rolling(step)));
        // For the steps before each: their peak, and the start and the need of the last cascade.
        let mut best = vec![(0, 0, 0)];
        for last in 0..self.steps.len() {
            let (alone, mut need) = (self.alone(last, live[last] as usize), live[last] as usize);
            let mut least = (best[last].0.max(alone), last, alone);
            for first in (0..last).rev().take(MAX_CASCADE) {
                let Some((buffer, rolling)) = links[first + 1] else { break };
                let read = BTreeSet::from_iter(self.operands(self.steps[first]).map(|value| self.home(value)));
                let ending: usize =
                    read.into_iter().filter(|it| self.spans[it].1 == first).map(|it| self.size(it)).sum();
                need = (need + ending + rolling).saturating_sub(self.size(buffer));
                least = least.min((best[first].0.max(need), first, need));
            }
            best.push(least);
        }
        let (mut footprint, mut end) =
            (Footprint { tensors: best[self.steps.len()].0, ..Footprint::default() }, self.steps.len());
        while end > 0 {
            let (_, first, need) = best[end];
            footprint.needs.extend(self.steps[first..end].iter().map(|&node| (node, need)));
            if need == footprint.tensors {
                let rolls = |buffer: ValueId| links[first + 1..end].iter().flatten().find(|link| link.0 == buffer);
                let held = self.spans.iter().filter(|(_, span)| span.0 < end && span.1 >= first);
                let held = held.map(|(&it, _)| (GraphId::MAIN, it, rolls(it).map_or(self.size(it), |link| link.1)));
                (footprint.peak, footprint.live) = (Some((GraphId::MAIN, self.steps[first])), held.collect());
            }
            end = first;
        }
        footprint
    }
}
