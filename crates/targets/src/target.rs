use std::borrow::Cow;
use std::collections::BTreeMap;

use inseam_expr::Scope;
use inseam_ir::{Attrs, DType, GraphId, Module, Node, TensorType};
use inseam_ops::{Dialect, Work};
use serde::Deserialize;

use crate::cost::{Costs, price};
use crate::error::Place;
use crate::limits::Limits;
use crate::partition::{CpuCall, Policy, Side};
use crate::patterns::Patterns;
use crate::special::{Effect, SpecialCase};
use crate::units::Units;
use crate::validate::Mention;
use crate::{Memory, Optimiser, Scheme, Step};

/// A device behind a runtime: what it takes, what that costs, and how the runtime partitions a graph for it.
#[derive(Clone, Debug)]
pub struct Target {
    name: String,
    pub(crate) description: String,
    pub(crate) dialect: String,
    pub(crate) dialect_place: Place,
    pub(crate) runtime: String,
    pub(crate) runtime_version: String,
    pub(crate) overview: bool,
    pub(crate) measured: bool,
    pub(crate) precision: Precision,
    pub(crate) quantized_in_floats: bool,
    pub(crate) rounds_halves_away: bool,
    pub(crate) widen_constant_outputs: bool,
    pub(crate) objective: Objective,
    pub(crate) static_shapes: bool,
    /// How many leading axes the runtime fixes at their stored length.
    pub(crate) pinned_axes: usize,
    pub(crate) distinct_outputs: bool,
    pub(crate) runtime_options: BTreeMap<String, String>,
    /// Ops that no table lists are taken too, within the general limits.
    pub(crate) any_op: bool,
    /// The kernels of the CPU beside the device, if it lacks some.
    pub(crate) host: Option<Box<Target>>,
    /// There is no CPU beside the device, so an op that it refuses cannot run.
    pub(crate) is_alone: bool,
    pub(crate) context: Context,
    pub(crate) partition_op: Option<String>,
    pub(crate) registration: BTreeMap<String, String>,
    pub(crate) memory: Memory,
    pub(crate) scheme: Scheme,
    pub(crate) rule_files: Vec<String>,
    pub(crate) policy: Policy,
    pub(crate) split: Split,
    pub(crate) optimiser: Optimiser,
    pub(crate) patterns: Patterns,
    pub(crate) units: Units,
    pub(crate) general: Limits,
    pub(crate) ops: BTreeMap<String, Limits>,
    pub(crate) definitions: Scope,
    pub(crate) cases: Vec<SpecialCase>,
    /// Positions in `cases`, for each op that one of them names, and for all other ops.
    cases_by_op: BTreeMap<String, Vec<usize>>,
    general_cases: Vec<usize>,
    pub(crate) mentions: Vec<Mention>,
    pub(crate) costs: Costs,
}

/// The narrowest arithmetic that a device may use for real numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    #[default]
    Fp32,
    Fp16,
    Integer,
}

/// What a plan minimises, once the model loads and computes rightly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Objective {
    /// The estimated time of one call.
    #[default]
    Latency,
    /// The number of ops on the CPU, and then the time.
    Placement,
}

/// What kind of graph a target judges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Context {
    Usual,
    /// One for which no scratch memory is planned.
    WithoutScratch,
    /// The body of a [CPU call](Target::cpu_call).
    Unseen,
}

/// When and how finely a refused op may be cut along an axis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Split {
    /// Only a longer axis is cut. `None` if no length troubles the device.
    pub above: Option<usize>,
    /// The longest part. Without one, the axis is halved.
    pub max_part: Option<usize>,
}

impl Precision {
    /// As target files spell it.
    pub fn name(self) -> &'static str {
        match self {
            Precision::Fp32 => "fp32",
            Precision::Fp16 => "fp16",
            Precision::Integer => "integer",
        }
    }
}

impl Target {
    pub(crate) fn empty(name: &str, start: Place) -> Target {
        Target {
            name: name.to_owned(),
            description: String::new(),
            dialect: String::new(),
            dialect_place: start,
            runtime: String::new(),
            runtime_version: String::new(),
            overview: true,
            measured: false,
            precision: Precision::default(),
            quantized_in_floats: false,
            rounds_halves_away: false,
            widen_constant_outputs: true,
            objective: Objective::default(),
            static_shapes: false,
            pinned_axes: usize::MAX,
            distinct_outputs: false,
            runtime_options: BTreeMap::new(),
            any_op: false,
            host: None,
            is_alone: false,
            context: Context::Usual,
            partition_op: None,
            registration: BTreeMap::new(),
            memory: Memory::default(),
            scheme: Scheme::default(),
            rule_files: Vec::new(),
            policy: Policy::default(),
            split: Split::default(),
            optimiser: Optimiser::default(),
            patterns: Patterns::default(),
            units: Units::default(),
            general: Limits::default(),
            ops: BTreeMap::new(),
            definitions: Scope::default(),
            cases: Vec::new(),
            cases_by_op: BTreeMap::new(),
            general_cases: Vec::new(),
            mentions: Vec::new(),
            costs: Costs::default(),
        }
    }

    pub(crate) fn index_cases(&mut self) {
        let positions = |wanted: &dyn Fn(&SpecialCase) -> bool| {
            (0..self.cases.len()).filter(|&at| wanted(&self.cases[at])).collect()
        };
        let named = self.cases.iter().flat_map(|case| case.ops.iter().flatten());
        self.cases_by_op = named.map(|op| (op.clone(), positions(&|case| case.covers(op)))).collect();
        self.general_cases = positions(&|case| case.ops.is_none());
    }

    pub(crate) fn cases_of(&self, op: &str, effect: Effect) -> impl Iterator<Item = &SpecialCase> + use<'_> {
        let positions = self.cases_by_op.get(op).unwrap_or(&self.general_cases);
        positions.iter().map(|&at| &self.cases[at]).filter(move |case| case.effect == effect)
    }

    /// The name of its file, without the folder and the extension.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn scheme(&self) -> &Scheme {
        &self.scheme
    }

    pub fn description(&self) -> &str {
        &self.description
    }

    /// The format whose ops it names.
    pub fn dialect(&self) -> &str {
        &self.dialect
    }

    pub fn runtime(&self) -> &str {
        &self.runtime
    }

    pub fn runtime_version(&self) -> &str {
        &self.runtime_version
    }

    /// Whether it belongs in a comparison of the devices that a model could be deployed on.
    pub fn is_in_overview(&self) -> bool {
        self.overview
    }

    /// Whether what it accepts was confirmed on the real runtime.
    pub fn is_measured(&self) -> bool {
        self.measured
    }

    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// Whether the device dequantizes the operands of quantized and dynamic-range ops and computes in floats of its
    /// [precision](Target::precision), where the CPU's kernels compute in integers.
    pub fn computes_quantized_in_floats(&self) -> bool {
        self.quantized_in_floats
    }

    /// Whether its quantized matrix products round halves away from zero, and so differ from the CPU's by a step.
    pub fn rounds_halves_away(&self) -> bool {
        self.rounds_halves_away
    }

    /// Whether an output of the model that only dequantizes a constant must be stored as floats for these targets.
    /// A model for no target in particular must load anywhere.
    pub fn widen_constant_outputs(targets: &[Target]) -> bool {
        targets.is_empty() || targets.iter().any(|target| target.widen_constant_outputs)
    }

    /// What a plan for this target minimises, unless the user says otherwise.
    pub fn objective(&self) -> Objective {
        self.objective
    }

    pub fn needs_static_shapes(&self) -> bool {
        self.static_shapes
    }

    /// Whether the device gets wrong an output that is also an input of the model, or another of its outputs.
    pub fn needs_distinct_outputs(&self) -> bool {
        self.distinct_outputs
    }

    /// What an application must set for the runtime to be as the file describes it.
    pub fn runtime_options(&self) -> &BTreeMap<String, String> {
        &self.runtime_options
    }

    /// The general limit. Single ops may have their own.
    pub fn max_rank(&self) -> Option<usize> {
        self.general.max_rank
    }

    /// The longest axis that the device takes in this op, if its limits state one.
    pub fn max_dim(&self, op: &str) -> Option<usize> {
        self.ops.get(op).unwrap_or(&self.general).max_dim.map(|most| most.max(1) as usize)
    }

    /// How to cut this op: by its `max_dim`, and by the file's `[split]` for the limits that conditions state.
    pub fn split(&self, op: &str) -> Split {
        let max_dim = self.max_dim(op);
        let least = |stated: Option<usize>| stated.into_iter().chain(max_dim).min();
        Split { above: least(self.split.above), max_part: least(self.split.max_part) }
    }

    /// The ops of which it takes some form, sorted.
    pub fn ops(&self) -> impl Iterator<Item = &str> {
        self.ops.keys().map(String::as_str)
    }

    /// Whether it takes an op that a model in this revision of the format cannot have.
    pub fn takes_more_than(&self, dialect: &dyn Dialect) -> bool {
        self.any_op || self.ops().any(|op| !dialect.has(op))
    }

    /// The files with the device's own rewrites: names of built-in ones, and paths.
    pub fn rule_files(&self) -> &[String] {
        &self.rule_files
    }

    /// Whether the runtime leaves all partitions but the largest on the CPU.
    pub fn keeps_one_partition(&self) -> bool {
        self.policy.keep == crate::partition::Keep::Largest
    }

    /// Whether the runtime offers the device the ops inside branches and loops.
    pub fn takes_bodies(&self) -> bool {
        self.policy.bodies != Some(Side::Cpu)
    }

    /// A call without operands, whose ops would stay on the CPU, unseen by the device's compiler.
    pub fn cpu_call(&self, dialect: &dyn Dialect) -> Option<Node> {
        let CpuCall { op, name } = self.policy.cpu_call.as_ref()?;
        let node = Node { op: op.as_str().into(), ..Node::default() };
        dialect.schema(op)?.complete(node.with_attrs(Attrs::new().with("name", name.as_str()))).ok()
    }

    pub fn is_cpu_call(&self, node: &Node) -> bool {
        self.policy
            .cpu_call
            .as_ref()
            .is_some_and(|call| *node.op == call.op && node.attrs.str("name") == Some(&call.name))
    }

    pub fn context(&self) -> Context {
        self.context
    }

    /// The target as it is to this graph of the module.
    pub fn in_graph(&self, module: &Module, id: GraphId) -> Cow<'_, Target> {
        let nodes = || module.graphs().flat_map(|(_, graph)| graph.nodes());
        let is_unseen = || nodes().any(|(_, node)| node.regions.contains(&id) && self.is_cpu_call(node));
        let context = match id {
            GraphId::MAIN => return Cow::Borrowed(self),
            _ if self.policy.cpu_call.is_some() && is_unseen() => Context::Unseen,
            // A runtime that plans its memory ahead does so only for the graphs that the main one calls.
            _ if self.is_alone && !module.reachable_from([GraphId::MAIN]).contains(&id) => Context::WithoutScratch,
            _ => return Cow::Borrowed(self),
        };
        Cow::Owned(Target { context, ..self.clone() })
    }

    /// What the runtime does to a model before it places the ops.
    pub fn optimiser(&self) -> &Optimiser {
        &self.optimiser
    }

    /// Simulates the runtime on one graph's ops in file order, in linear time. Gives each op's partition, numbered
    /// from 0 in the order in which they run, or `None` for the CPU.
    pub fn partition(&self, steps: &[Step]) -> Vec<Option<u32>> {
        self.policy.partition(steps)
    }

    /// Whether partitions are runs of ops that follow each other in the file.
    pub fn cuts_in_file_order(&self) -> bool {
        self.policy.order == crate::partition::Order::File
    }

    /// Whether a partition that computes only from constants keeps the model from loading.
    pub fn fails_without_input(&self) -> bool {
        self.policy.fails_without_input
    }

    /// Microseconds for one op on the device.
    pub fn device_cost(&self, op: &str, dtype: DType, work: Work) -> f64 {
        price(&self.costs.device, op, dtype, work)
    }

    /// Microseconds for one op on the CPU beside the device.
    pub fn host_cost(&self, op: &str, dtype: DType, work: Work) -> f64 {
        price(&self.costs.host, op, dtype, work)
    }

    /// Microseconds to start one partition and wait for it.
    pub fn launch_cost(&self) -> f64 {
        self.costs.launch
    }

    /// Microseconds for one tensor to cross once between the CPU and the device, requantization included.
    pub fn transfer_cost(&self, ty: &TensorType) -> f64 {
        self.costs.crossing(ty)
    }

    /// Microseconds for a launch, and for a transfer: once, for each byte, and for each requantized element.
    pub fn crossing_prices(&self) -> [f64; 4] {
        let costs = &self.costs;
        [costs.launch, costs.transfer, costs.per_transferred_byte, costs.per_requantized_element]
    }
}
