//! A graph and its alternatives, reduced to what placement and cost depend on, so that many variants can be scored.

use inseam_ir::{Few, Graph, IdTable, Node, NodeId, Patch, ValueId};
use inseam_rewrite::{Settings, Survey};
use inseam_targets::{Refusal, RefusalKind, Target, Traits, Verdict};

use crate::arithmetic::is_inexact;
use crate::{Device, Objective, Placer, Planner};

#[derive(Debug)]
pub(crate) struct Op {
    /// Positions among the cost graph's tensors. Constants are left out.
    pub reads: Few<usize>,
    /// Those of `reads` that a target's kernel reads in the CPU's memory, each with that target.
    pub host_reads: Few<(usize, usize)>,
    pub writes: Few<usize>,
    pub has_effects: bool,
    /// Nothing read its results to begin with, and a runtime runs it all the same.
    pub is_unread: bool,
    pub is_unloadable: bool,
    /// For each target.
    pub verdicts: Few<Verdict>,
    pub traits: Few<Traits>,
    pub device_costs: Few<f64>,
    pub host_cost: f64,
    pub work: f64,
    pub pin: Option<Device>,
}

impl Op {
    pub fn cost_on(&self, device: Device) -> f64 {
        match device {
            Some(target) if self.verdicts[target] == Verdict::Absorbed => 0.0,
            Some(target) => self.device_costs[target],
            None => self.host_cost,
        }
    }

    fn is_faulty(&self) -> bool {
        self.is_unloadable || self.verdicts.iter().any(|it| matches!(it, Verdict::Miscomputed(_) | Verdict::Fatal(_)))
    }

    pub fn is_accepted(&self) -> bool {
        self.verdicts.iter().any(Verdict::is_good)
    }
}

pub(crate) struct Tensor {
    /// In the graph, or in the body of an alternative.
    pub value: ValueId,
    /// The cost of moving it between the host and each target.
    pub crossings: Few<f64>,
}

pub(crate) struct Alternative {
    pub patch: Patch,
    /// The positions of the ops that it stands for, in order. No two chosen alternatives share one.
    pub replaces: Vec<usize>,
    pub ops: Vec<Op>,
    /// How many fewer ops it leaves that no device takes.
    pub legalized: isize,
    /// It replaces an op that keeps the model from loading, or that a device gets wrong.
    pub mends: bool,
    /// What takes the place of each replaced tensor. `None` is a constant.
    pub results: Vec<(usize, Option<usize>)>,
}

pub(crate) struct CostGraph {
    /// In the order in which they run, as are `ops`.
    pub nodes: Vec<NodeId>,
    pub ops: Vec<Op>,
    pub tensors: Vec<Tensor>,
    /// The positions of the tensors that the graph returns.
    pub outputs: Vec<usize>,
    pub alternatives: Vec<Alternative>,
    /// The graph is run by an op of another.
    is_body: bool,
}

/// Estimates are commonly off by this factor, so where time is all that counts, new ops are priced that much higher.
const ESTIMATE_ERROR: f64 = 1.1;

const IN_BODY: &str = "it is inside a branch or a loop, which the device does not enter";

const HAZARDOUS: &str = "the outputs go wrong in the device's arithmetic";

type Numbering = IdTable<ValueId, usize>;

/// A graph, with what each target makes of it.
struct Judged<'a> {
    graph: &'a Graph,
    surveys: Vec<Survey<'a>>,
}

impl<'a> Judged<'a> {
    fn new(planner: &Planner<'a>, settings: &Settings<'a>, graph: &'a Graph) -> Judged<'a> {
        Judged { graph, surveys: planner.targets.iter().map(|target| Survey::new(settings, target, graph)).collect() }
    }
}

impl CostGraph {
    pub fn new(
        planner: &Planner<'_>,
        settings: &Settings<'_>,
        graph: &Graph,
        is_body: bool,
        patches: Vec<Patch>,
    ) -> CostGraph {
        let nodes = graph.order();
        let mut cost_graph = CostGraph {
            nodes: nodes.clone(),
            ops: Vec::new(),
            tensors: Vec::new(),
            outputs: Vec::new(),
            alternatives: Vec::new(),
            is_body,
        };
        let mut numbers = Numbering::default();
        let judged = Judged::new(planner, settings, graph);
        cost_graph.ops =
            nodes.iter().map(|&node| cost_graph.describe(planner, settings, &judged, node, &mut numbers)).collect();
        cost_graph.outputs = graph.outputs().iter().filter_map(|&output| numbers.get(output).copied()).collect();
        let positions: IdTable<NodeId, usize> = nodes.into_iter().zip(0..).collect();
        for patch in patches {
            let mut replaces: Vec<usize> = owned_nodes(graph, &patch).map(|node| positions[node]).collect();
            replaces.sort_unstable();
            let alternative = cost_graph.alternative(planner, settings, graph, patch, replaces, &numbers);
            cost_graph.alternatives.extend(alternative);
        }
        cost_graph
    }

    fn alternative(
        &mut self,
        planner: &Planner<'_>,
        settings: &Settings<'_>,
        graph: &Graph,
        patch: Patch,
        replaces: Vec<usize>,
        numbers: &Numbering,
    ) -> Option<Alternative> {
        let (region, body) = (&patch.region, &patch.body);
        // A target must see as ports only those that the real graph has, and weights as the constants that they are to it.
        let mut placed = body.clone();
        let ports = |own: &[ValueId], outer: &[ValueId], is_port: &dyn Fn(ValueId) -> bool| {
            own.iter().zip(outer).filter(|(_, outer)| is_port(**outer)).map(|(own, _)| *own).collect()
        };
        placed.set_inputs(ports(body.inputs(), &region.inputs, &|value| graph.is_input(value)));
        placed.set_outputs(ports(body.outputs(), &region.outputs, &|value| graph.is_output(value)));
        for (&own, &outer) in body.inputs().iter().zip(&region.inputs) {
            let stored = graph.producer(outer).and_then(|node| graph[graph[node].input(0)?].constant());
            if let Some(stored) = stored
                .filter(|_| planner.targets.iter().any(|target| target.is_constant(settings.dialect, graph, outer)))
            {
                placed.value_mut(own).def = inseam_ir::Def::Constant(stored.clone());
            }
        }
        let mut own: Numbering = body
            .inputs()
            .iter()
            .zip(&region.inputs)
            .map(|(&own, &outer)| Some((own, *numbers.get(outer)?)))
            .collect::<Option<_>>()?;
        let pin = replaces.iter().find_map(|&position| self.ops[position].pin);
        let placed = Judged::new(planner, settings, &placed);
        let describe = |node| Op { is_unread: false, pin, ..self.describe(planner, settings, &placed, node, &mut own) };
        let mut ops: Vec<Op> = body.order().into_iter().map(describe).collect();
        for op in ops.iter_mut().filter(|_| planner.objective == Objective::Latency) {
            op.device_costs.iter_mut().chain([&mut op.host_cost]).for_each(|cost| *cost *= ESTIMATE_ERROR);
        }
        let legalized = replaces.iter().filter(|&&position| !self.ops[position].is_accepted()).count() as isize
            - ops.iter().filter(|op| !op.is_accepted()).count() as isize;
        let results = region
            .outputs
            .iter()
            .zip(body.outputs())
            .map(|(&old, &new)| (numbers[old], own.get(new).copied()))
            .collect();
        let mends = replaces.iter().any(|&position| self.ops[position].is_faulty());
        (!replaces.is_empty()).then_some(Alternative { patch, replaces, ops, legalized, mends, results })
    }

    fn describe(
        &mut self,
        planner: &Planner<'_>,
        settings: &Settings<'_>,
        judged: &Judged<'_>,
        id: NodeId,
        numbers: &mut Numbering,
    ) -> Op {
        let (graph, dialect, is_body) = (judged.graph, settings.dialect, self.is_body);
        let node = &graph[id];
        let mut number = |value: ValueId| {
            if !numbers.contains(value) && !graph.is_constant(value) {
                let ty = graph[value].type_as_run();
                let crossings = planner.targets.iter().map(|target| target.transfer_cost(&ty)).collect();
                numbers.insert(value, self.tensors.len());
                self.tensors.push(Tensor { value, crossings });
            }
            numbers.get(value).copied()
        };
        let charges = Few::from_iter(judged.surveys.iter().map(|survey| &survey.charges()[id]));
        let work = charges[0].work;
        let failure_in_body = |target: &Target| is_body.then(|| target.failure_in_body(dialect, graph, id)).flatten();
        let failures = Few::from_iter(planner.targets.iter().map(failure_in_body));
        let verdict = |(index, target): (usize, &Target)| match judged.surveys[index].verdicts()[id].clone() {
            _ if let Some(failure) = &failures[index] => Verdict::Fatal(failure.clone()),
            _ if is_body && !target.takes_bodies() && !target.is_unloadable(dialect, graph, id) => {
                Verdict::Refused(Refusal { kind: RefusalKind::Other, message: IN_BODY.into() })
            }
            Verdict::Accepted if is_inexact(target) && (settings.hazardous)(node) => {
                Verdict::Miscomputed(Refusal { kind: RefusalKind::Other, message: HAZARDOUS.into() })
            }
            verdict => verdict,
        };
        let verdicts: Few<Verdict> = match settings.runtime_has(graph, node) {
            true => planner.targets.iter().enumerate().map(verdict).collect(),
            false => Few::from_elem(Verdict::Fatal(too_new(settings, graph, id)), planner.targets.len()),
        };
        let has_nowhere_to_run =
            |target: usize| planner.targets[target].is_alone() && !verdicts.iter().any(Verdict::is_good);
        let is_fatal = |&target: &usize| matches!(verdicts[target], Verdict::Fatal(_)) || has_nowhere_to_run(target);
        Op {
            reads: node.reads().filter_map(&mut number).collect(),
            host_reads: (planner.targets.iter().enumerate())
                .flat_map(|(index, target)| {
                    target.host_operands(&node.op).iter().map(move |&position| (position, index))
                })
                .filter_map(|(position, target)| Some((number(node.input(position)?)?, target)))
                .collect(),
            writes: node.outputs.iter().copied().filter_map(&mut number).collect(),
            has_effects: node.has_effects,
            is_unread: node.outputs.iter().all(|&value| graph.use_count(value) == 0),
            is_unloadable: !settings.runtime_has(graph, node)
                || failures.iter().any(Option::is_some)
                || (0..verdicts.len())
                    .filter(is_fatal)
                    .any(|target| planner.targets[target].is_unloadable(dialect, graph, id)),
            traits: charges.iter().map(|charge| charge.traits).collect(),
            device_costs: charges.iter().map(|charge| charge.cost.device).collect(),
            host_cost: charges[0].cost.host,
            work: work.macs + work.arithmetic + work.bytes,
            pin: if let Placer::Planner(pins) = planner.placer { pins(node) } else { None },
            verdicts,
        }
    }
}

/// The nodes of a patch's region, short of those that only prepare weights for it.
fn owned_nodes<'a>(graph: &'a Graph, patch: &'a Patch) -> impl Iterator<Item = NodeId> + 'a {
    let is_inner_weight = |value: &ValueId| !patch.region.outputs.contains(value) && graph.is_weight(*value);
    let prepares = move |node: &Node| !node.has_effects && node.outputs.iter().all(is_inner_weight);
    patch.region.nodes.iter().copied().filter(move |&id| !prepares(&graph[id]))
}

fn too_new(settings: &Settings<'_>, graph: &Graph, id: NodeId) -> Refusal {
    let version = settings.dialect.version(graph, &graph[id]);
    let release = settings.dialect.first_release(&graph[id].op, version);
    let release =
        release.map_or("a newer runtime".into(), |[major, minor, patch]| format!("runtime {major}.{minor}.{patch}"));
    Refusal { kind: RefusalKind::Version, message: format!("its version {version} needs {release}") }
}
