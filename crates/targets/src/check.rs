//! What a target does with each node, and where the nodes of a graph end up.

use std::collections::HashMap;

use inseam_ir::{Graph, NodeId, Patch, Value, ValueId};
use inseam_ops::Dialect;

use crate::partition::Keep;
use crate::special::Effect;
use crate::subject::{Subject, stand_in};
use crate::{Context, KnownUnits, Refusal, RefusalKind, Step, Target, Traits, Verdict};

/// The longest chain of ops that prepare one constant.
pub(crate) const MAX_ABSORBED: usize = 4;

const UNPLANNED: &str = "it needs scratch memory, which the runtime plans only for the graphs that the first one \
                         calls; keep one signature, with `inseam simplify --keep-signature`";

/// Where the ops of one graph run.
#[derive(Clone, Debug)]
pub struct Placement {
    /// In file order.
    pub ops: Vec<Placed>,
    /// The first op that keeps the model from loading.
    pub fatal: Option<NodeId>,
}

#[derive(Clone, Debug)]
pub struct Placed {
    pub node: NodeId,
    pub verdict: Verdict,
    /// `None` is the CPU. An accepted op can be left there by the partition policy.
    pub partition: Option<u32>,
}

impl Placement {
    pub fn cpu_ops(&self) -> usize {
        self.ops.iter().filter(|op| op.partition.is_none()).count()
    }

    pub fn partitions(&self) -> usize {
        self.ops.iter().filter_map(|op| op.partition).max().map_or(0, |last| last as usize + 1)
    }
}

impl Target {
    pub fn check(&self, dialect: &dyn Dialect, graph: &Graph, node: NodeId) -> Verdict {
        self.check_with(dialect, graph, node, &KnownUnits::default())
    }

    /// For many nodes of one graph.
    pub fn check_with(&self, dialect: &dyn Dialect, graph: &Graph, node: NodeId, units: &KnownUnits) -> Verdict {
        if self.context == Context::Unseen {
            return Verdict::Refused(RefusalKind::Other.because("it is in a call that the compiler leaves to the CPU"));
        }
        let subject = Subject { dialect, graph, id: node };
        let unplanned = || self.lacks_scratch_for(dialect, graph, node).then(|| RefusalKind::Other.because(UNPLANNED));
        let unloadable = self.findings(subject, Effect::Unloadable).next().or_else(unplanned);
        let verdict = unloadable.map_or_else(|| self.on_device(subject, units), Verdict::Fatal);
        let Verdict::Refused(mut refusal) = verdict else { return verdict };
        if let Some(on_host) = self.host_refusal(dialect, graph, node) {
            refusal.message = format!("{refusal}; and {on_host}");
        }
        Verdict::Refused(refusal)
    }

    /// Why the op keeps the model from loading, given that its graph is a branch or a loop.
    pub fn failure_in_body(&self, dialect: &dyn Dialect, graph: &Graph, id: NodeId) -> Option<Refusal> {
        self.findings(Subject { dialect, graph, id }, Effect::UnloadableInBody).next()
    }

    /// The verdict of the device, given that the model loads.
    pub(crate) fn on_device(&self, subject: Subject<'_>, units: &KnownUnits) -> Verdict {
        self.once_rewritten(subject).unwrap_or_else(|| self.in_context(subject, units))
    }

    /// Whether no rewrite may make this change, since the model might then no longer load.
    pub fn forbids(&self, dialect: &dyn Dialect, graph: &Graph, patch: &Patch) -> bool {
        self.units.is_cut_by(graph, patch) || self.needs_missing_kernel(dialect, graph, patch)
    }

    pub(crate) fn alone(&self, subject: Subject<'_>) -> Verdict {
        self.with_view(subject, |subject| self.verdict(subject))
    }

    /// What the partition policy needs to know of a node, besides its verdict.
    pub fn traits(&self, dialect: &dyn Dialect, graph: &Graph, id: NodeId, units: &KnownUnits) -> Traits {
        let (node, policy, subject) = (&graph[id], &self.policy, Subject { dialect, graph, id });
        let is_among = |ops: &[String]| ops.iter().any(|op| *op == *node.op);
        let is_computed = |&position: &usize| node.input(position).and_then(|value| graph.producer(value)).is_some();
        let wants_it_there = || self.host_operands(&node.op).iter().any(is_computed);
        Traits {
            joins_reader: self.leads_into_unit(subject, units),
            is_never_alone: is_among(&policy.never_alone),
            stops: is_among(&policy.stops),
            reads_input: node.reads().any(|value| graph.is_input(value)),
            has_host_results: is_among(&policy.host_results),
            follows_host: policy.follows.as_ref().is_some_and(|follows| follows.holds(subject) && !wants_it_there()),
        }
    }

    /// The positions of the operands that the device's kernel for this op reads in the CPU's memory.
    pub fn host_operands(&self, op: &str) -> &[usize] {
        self.ops.get(op).and_then(|limits| limits.host_operands.as_deref()).unwrap_or_default()
    }

    /// Why the policy leaves on the CPU an op that the device would take.
    pub fn why_left_out(&self) -> &'static str {
        match &self.policy {
            policy if policy.keep == Keep::Largest => "accepted, but outside the one partition that is delegated",
            policy if policy.follows.is_some() => "accepted, but it computes with shapes, which stay on the CPU",
            policy if !policy.stops.is_empty() => {
                "accepted, but it comes after an op at which the device stops, or its partition is too slight"
            }
            policy if policy.needs_input || !policy.never_alone.is_empty() => {
                "accepted, but the runtime drops its partition as too slight"
            }
            _ => "accepted, but placed on the CPU",
        }
    }

    /// Troubles with the node that were reported on some devices. They play no part in its verdict.
    pub fn warnings(&self, dialect: &dyn Dialect, graph: &Graph, node: NodeId) -> Vec<Refusal> {
        self.with_view(Subject { dialect, graph, id: node }, |subject| self.findings(subject, Effect::Warn).collect())
    }

    /// Whether the node keeps the model from loading even if it stays on the CPU. Other fatal ops do so only in a
    /// partition.
    pub fn is_unloadable(&self, dialect: &dyn Dialect, graph: &Graph, node: NodeId) -> bool {
        let subject = Subject { dialect, graph, id: node };
        (self.context != Context::Unseen && self.findings(subject, Effect::Unloadable).next().is_some())
            || self.has_no_kernel(dialect, graph, node)
            || self.lacks_scratch_for(dialect, graph, node)
    }

    /// Whether the device sees a constant: the value is one, or absorbed ops make it from one.
    pub fn is_constant(&self, dialect: &dyn Dialect, graph: &Graph, value: ValueId) -> bool {
        self.weights(dialect, graph, value, MAX_ABSORBED).is_some()
    }

    /// Checks each node, and partitions the graph as the runtime would.
    pub fn place(&self, dialect: &dyn Dialect, graph: &Graph) -> Placement {
        let (order, units) = (graph.order(), KnownUnits::default());
        let positions: HashMap<NodeId, usize> = order.iter().copied().zip(0..).collect();
        let verdicts: Vec<Verdict> = order.iter().map(|&node| self.check_with(dialect, graph, node, &units)).collect();
        let step = |(&node, verdict): (&NodeId, &Verdict)| Step {
            taken: verdict.taken(),
            producers: graph[node]
                .reads()
                .filter_map(|value| positions.get(&graph.producer(value)?))
                .copied()
                .collect(),
            has_effects: graph[node].has_effects,
            traits: self.traits(dialect, graph, node, &units),
        };
        let partitions = self.partition(&order.iter().zip(&verdicts).map(step).collect::<Vec<_>>());
        let placed = order.into_iter().zip(verdicts).zip(partitions);
        let ops: Vec<Placed> = placed.map(|((node, verdict), partition)| Placed { node, verdict, partition }).collect();
        let fatal = ops.iter().find(|op| match op.partition {
            Some(_) => matches!(op.verdict, Verdict::Fatal(_)),
            None => self.is_unloadable(dialect, graph, op.node) || self.host_refusal(dialect, graph, op.node).is_some(),
        });

        Placement { fatal: fatal.map(|op| op.node), ops }
    }

    fn verdict(&self, subject: Subject<'_>) -> Verdict {
        let first = |effect| self.findings(subject, effect).next();
        if self.is_absorbed(subject) {
            return Verdict::Absorbed;
        }
        if let Err(refusal) = self.admit(subject) {
            return Verdict::Refused(refusal);
        }
        let fault =
            first(Effect::Fatal).map(Verdict::Fatal).or_else(|| first(Effect::Miscomputed).map(Verdict::Miscomputed));
        fault.unwrap_or(Verdict::Accepted)
    }

    /// The version comes last, since it is usually raised by something that says more.
    fn admit(&self, subject: Subject<'_>) -> Result<(), Refusal> {
        let refused = || self.findings(subject, Effect::Refuse).next();
        let Some(limits) = self.ops.get(&*subject.node().op).or(self.any_op.then_some(&self.general)) else {
            return Err(RefusalKind::Op.because("the device does not have this op"));
        };
        limits.check(subject, self.static_shapes)?;
        refused().map_or_else(|| limits.check_version(subject), Err)
    }

    fn findings<'a>(&'a self, subject: Subject<'a>, effect: Effect) -> impl Iterator<Item = Refusal> + 'a {
        let cases = self.cases_of(&subject.node().op, effect);
        cases.filter(move |case| case.matches(subject)).map(move |case| case.refusal(subject))
    }

    fn is_absorbed(&self, subject: Subject<'_>) -> bool {
        let is_constant = || subject.operands().all(|port| port.is_constant());
        let mut cases = self.cases_of(&subject.node().op, Effect::Absorb);
        cases.any(|case| (case.any_operands || is_constant()) && case.matches(subject))
    }

    /// The stored constant that a value is, or that at most `depth` absorbed ops make it from.
    fn weights<'a>(&self, dialect: &dyn Dialect, graph: &'a Graph, value: ValueId, depth: usize) -> Option<&'a Value> {
        let Some(id) = graph.producer(value) else { return graph.is_constant(value).then(|| &graph[value]) };
        let subject = Subject { dialect, graph, id };
        self.cases_of(&graph[id].op, Effect::Absorb).next()?;
        let mut operands = graph[id].reads();
        let weights = self.weights(dialect, graph, operands.next()?, depth.checked_sub(1)?)?;
        let is_absorbed = operands.all(|other| graph.is_constant(other))
            && self.with_view_within(subject, depth - 1, |subject| self.is_absorbed(subject));
        is_absorbed.then_some(weights)
    }

    fn with_view<T>(&self, subject: Subject<'_>, look: impl FnOnce(Subject<'_>) -> T) -> T {
        self.with_view_within(subject, MAX_ABSORBED, look)
    }

    /// Looks at the node as the runtime does: past absorbed ops, and at the shapes that it will compile for.
    fn with_view_within<T>(&self, subject: Subject<'_>, depth: usize, look: impl FnOnce(Subject<'_>) -> T) -> T {
        let stand_ins = self.stand_ins(subject, depth);
        if stand_ins.is_empty() {
            return look(subject);
        }
        let (graph, id) = subject.excerpt(stand_ins);
        look(Subject { graph: &graph, id, ..subject })
    }

    pub(crate) fn stand_ins(&self, subject: Subject<'_>, depth: usize) -> Vec<(ValueId, Value)> {
        let Subject { dialect, graph, .. } = subject;
        let pinned_axes = if self.static_shapes { self.pinned_axes } else { 0 };
        let prepared = |id| graph.producer(id).and_then(|_| self.weights(dialect, graph, id, depth));
        let operands = subject.node().reads().map(|id| (id, prepared(id)));
        (operands.chain(subject.node().outputs.iter().map(|&id| (id, None))))
            .filter_map(|(id, weights)| Some((id, stand_in(&graph[id], weights, pinned_axes)?)))
            .collect()
    }
}
