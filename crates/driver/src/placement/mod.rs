mod causes;
mod text;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use inseam_ir::{GraphId, Module, Node, NodeId};
use inseam_plan::{Assessment, Device, Overhead, PlacedOp, Planner};
use inseam_report::{duration, size};
use inseam_rewrite::{Settings, shared_outputs};
use inseam_targets::{RefusalKind, Target, Verdict};
use serde::Serialize;

use crate::{Advice, Hazard, Memory};

/// Where the ops of a model run. Its `Display` lists what stays on the CPU, why, and what to do. With `{:#}` each
/// op has a line of its own.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Placement {
    /// How many ops run on the CPU.
    pub cpu_ops: usize,
    /// How many partitions run on the targets.
    pub partitions: usize,
    /// How many tensors are copied between the ops of different devices.
    pub copies: usize,
    /// Each target, in order.
    pub devices: Vec<DeviceShare>,
    /// The time of one call, estimated from the targets' costs. A loop without a known count runs once.
    pub estimated_microseconds: f64,
    /// The memory that the model takes.
    pub memory: Memory,
    /// Why the model does not load on the targets, if it does not.
    pub load_failure: Option<String>,
    /// For the ops on the CPU that the plain runtime has no kernel for: what an application must add to load them.
    pub missing_kernels: Vec<String>,
    /// The ops on the CPU.
    pub on_cpu: Vec<OpFinding>,
    /// The ops that a target takes and computes wrongly.
    pub miscomputed: Vec<OpFinding>,
    /// The ops in forms that were reported to fail on some devices.
    pub risky: Vec<OpFinding>,
    /// The ops at which the outputs were measured to go wrong in a device's arithmetic, such as float16.
    pub hazards: Vec<Hazard>,
    #[serde(skip)]
    pub(crate) placed_module: Arc<PlacedModule>,
}

/// What one target runs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DeviceShare {
    /// The target's name.
    pub name: String,
    /// How many ops it runs.
    pub ops: usize,
    /// In how many partitions.
    pub partitions: usize,
    /// The options that an application must give the runtime for this to hold.
    pub runtime_options: BTreeMap<String, String>,
}

/// Something about one op.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct OpFinding {
    /// Its type.
    pub op: String,
    /// The name of the original op that it is, or that it was made from.
    pub name: String,
    /// That op's place in the user's file.
    pub location: String,
    /// One word for the reason: `op`, `type`, `rank`, `shape`, `attribute`, `not-constant`, `version`, `partition` or
    /// `other`.
    pub kind: String,
    /// The reason in full.
    pub reason: String,
    /// The op's estimated time.
    pub estimated_microseconds: f64,
    /// The next step. `None` for a risky op, or if advice was not asked for.
    pub advice: Option<Advice>,
    #[serde(skip)]
    pub(crate) node_place: NodePlace,
    /// Findings with one cause have the same number.
    #[serde(skip)]
    pub(crate) cause: usize,
}

pub(crate) type NodePlace = (GraphId, NodeId);

/// The model that was placed, op by op.
pub(crate) struct PlacedModule {
    /// As the runtime has it after loading, which is what `ops` are of.
    pub module: Module,
    /// As it is in its file.
    pub stored: Module,
    pub targets: Vec<Target>,
    pub ops: Vec<PlacedOp>,
    pub overheads: Vec<Overhead>,
    positions: HashMap<NodePlace, usize>,
}

impl PlacedModule {
    fn new(
        [stored, module]: [&Module; 2],
        targets: &[Target],
        Assessment { ops, overheads, .. }: Assessment,
    ) -> PlacedModule {
        let positions = ops.iter().map(|placed| (placed.graph, placed.node)).zip(0..).collect();
        PlacedModule {
            module: module.clone(),
            stored: stored.clone(),
            targets: targets.into(),
            ops,
            overheads,
            positions,
        }
    }

    pub fn node(&self, (graph, node): NodePlace) -> &Node {
        &self.module[graph][node]
    }

    pub fn placed(&self, node_place: NodePlace) -> &PlacedOp {
        &self.ops[self.positions[&node_place]]
    }

    pub fn name_of(&self, device: Device) -> &str {
        device.map_or("CPU", |device| self.targets[device].name())
    }
}

impl fmt::Debug for PlacedModule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PlacedModule").finish_non_exhaustive()
    }
}

impl Placement {
    pub(crate) fn of(planner: &Planner<'_>, settings: &Settings<'_>, stored: &Module) -> Placement {
        let module = &*planner.as_loaded(settings, stored);
        let (assessment, targets) = (planner.assess(settings, module), planner.targets);
        let finding = |placed: &PlacedOp, kind: &str, reason: String| {
            let node = &module[placed.graph][placed.node];
            let name = node.location.origins().first().map_or_else(String::new, |origin| origin.name.to_string());
            OpFinding {
                op: node.op.to_string(),
                name,
                location: node.location.to_string(),
                kind: kind.into(),
                reason,
                estimated_microseconds: placed.microseconds,
                advice: None,
                node_place: (placed.graph, placed.node),
                cause: 0,
            }
        };
        let (mut on_cpu, mut miscomputed, mut risky) = (Vec::new(), Vec::new(), Vec::new());
        for placed in &assessment.ops {
            let Some(device) = placed.device else {
                let (kind, reason) = why_on_cpu(targets, &placed.verdicts);
                // The compiler puts the ops of such a call in its place.
                let is_call = targets.iter().any(|target| target.is_cpu_call(&module[placed.graph][placed.node]));
                on_cpu.extend((!is_call).then(|| finding(placed, kind, reason)));
                continue;
            };
            if let Verdict::Miscomputed(refusal) = &placed.verdicts[device] {
                miscomputed.push(finding(placed, refusal.kind.name(), refusal.message.clone()));
            }
            let warnings = targets[device].warnings(settings.dialect, &module[placed.graph], placed.node);
            risky.extend(warnings.into_iter().map(|warning| finding(placed, warning.kind.name(), warning.message)));
        }
        for graph in module.entries() {
            let is_strict = |placed: &&PlacedOp| {
                placed.graph == graph && placed.device.is_some_and(|device| targets[device].needs_distinct_outputs())
            };
            let Some(first) = assessment.ops.iter().find(is_strict) else { continue };
            for position in shared_outputs(&module[graph]) {
                let output = module[graph].outputs()[position];
                let near = module[graph].producer(output).or(module[graph].users(output).next());
                let near = assessment.ops.iter().filter(is_strict).find(|placed| Some(placed.node) == near);
                let name = &module[graph][output].name;
                let reason = format!("the device gives zeros for `{name}`, which is an input or an output twice");
                miscomputed.push(finding(near.unwrap_or(first), RefusalKind::Other.name(), reason));
            }
        }
        let load_failure = assessment.ops.iter().find(|placed| placed.is_fatal).and_then(|placed| {
            let fatal = placed.verdicts.iter().filter(|verdict| matches!(verdict, Verdict::Fatal(_)));
            let cause = fatal.chain(&placed.verdicts).find_map(Verdict::refusal)?;
            Some(format!("{}: {}", module[placed.graph][placed.node].location, cause.message))
        });
        let on_cpu_nodes =
            Vec::from_iter(on_cpu.iter().map(|finding| &module[finding.node_place.0][finding.node_place.1]));
        let mut missing_kernels = crate::format::named(settings.dialect.name()).missing_kernels(&on_cpu_nodes);
        let has_no_host = |finding: &&OpFinding| {
            let (graph, node) = finding.node_place;
            targets[0].host_refusal(settings.dialect, &module[graph], node).is_some()
        };
        let hostless = Vec::from_iter(BTreeSet::from_iter(on_cpu.iter().filter(has_no_host).map(|it| &*it.op)));
        missing_kernels.extend((!hostless.is_empty()).then(|| {
            format!("the runtime on the CPU beside the device needs further kernels, for {}", hostless.join(", "))
        }));
        let share = |(index, target): (usize, &Target)| DeviceShare {
            name: target.name().into(),
            ops: assessment.ops.iter().filter(|placed| placed.device == Some(index)).count(),
            partitions: assessment.partitions[index],
            runtime_options: target.runtime_options().clone(),
        };
        causes::number(on_cpu.iter_mut().chain(&mut miscomputed).chain(&mut risky).collect());
        Placement {
            cpu_ops: on_cpu.len(),
            partitions: assessment.partitions.iter().sum(),
            copies: assessment.copies,
            devices: targets.iter().enumerate().map(share).collect(),
            estimated_microseconds: assessment.microseconds,
            memory: Memory::of(planner, settings, module),
            load_failure,
            missing_kernels,
            on_cpu,
            miscomputed,
            risky,
            hazards: Vec::new(),
            placed_module: Arc::new(PlacedModule::new([stored, module], targets, assessment)),
        }
    }

    /// The model loads, no op is on the CPU, none is computed wrongly, and there is no hazard.
    pub fn is_whole(&self) -> bool {
        self.cpu_ops == 0 && self.load_failure.is_none() && self.miscomputed.is_empty() && self.hazards.is_empty()
    }

    /// Ops that are wrong or fatal, then those on the CPU. Lower is better.
    pub(crate) fn badness(&self) -> (usize, usize) {
        (self.miscomputed.len() + self.placed_module.ops.iter().filter(|placed| placed.is_fatal).count(), self.cpu_ops)
    }

    /// Those that call for advice.
    pub(crate) fn findings(&self) -> impl Iterator<Item = &OpFinding> {
        self.on_cpu.iter().chain(&self.miscomputed)
    }

    pub(crate) fn findings_by_node_place(&self) -> HashMap<NodePlace, &OpFinding> {
        self.findings().map(|finding| (finding.node_place, finding)).collect()
    }

    pub(crate) fn node(&self, finding: &OpFinding) -> &Node {
        self.placed_module.node(finding.node_place)
    }

    fn has_cpu(&self) -> bool {
        !self.placed_module.targets.iter().any(Target::is_alone)
    }

    pub(crate) fn loads(&self) -> &'static str {
        match (&self.load_failure, &self.missing_kernels[..]) {
            (Some(_), _) => "no",
            (None, []) => "yes",
            (None, _) => "with more kernels",
        }
    }

    /// The outcome in one sentence.
    #[doc(hidden)]
    pub fn verdict(&self) -> String {
        let devices = Vec::from_iter(self.devices.iter().map(|device| &*device.name)).join(" and ");
        let ops = |count: usize| format!("{count} op{}", if count == 1 { "" } else { "s" });
        match self.miscomputed.len() + self.hazards.len() {
            _ if self.load_failure.is_some() => format!("The model does not load on {devices}."),
            wrong @ 1.. => format!("The model is wrong on {devices}, at {}.", ops(wrong)),
            0 if !self.memory.fits() => "The model does not fit in the memory that was given.".into(),
            0 if self.cpu_ops == 0 => format!("The whole model runs on {devices}."),
            0 if self.partitions == 0 => format!("No part of the model runs on {devices}."),
            0 if !self.missing_kernels.is_empty() => {
                format!(
                    "The model leaves {} to the CPU beside {devices}, which needs further kernels.",
                    ops(self.cpu_ops)
                )
            }
            0 => format!("The model runs on {devices}, with {} on the CPU.", ops(self.cpu_ops)),
        }
    }

    /// The headline figures, each with its label.
    #[doc(hidden)]
    pub fn figures(&self) -> Vec<(String, String)> {
        let mut figures: Vec<_> =
            self.devices.iter().map(|device| (format!("Ops on {}", device.name), device.ops.to_string())).collect();
        figures.extend([
            (if self.has_cpu() { "Ops on the CPU" } else { "Ops without a kernel" }.into(), self.cpu_ops.to_string()),
            ("Partitions".into(), self.partitions.to_string()),
            ("Computed wrongly".into(), self.miscomputed.len().to_string()),
            ("Loads".into(), self.loads().into()),
            ("Estimated time".into(), duration(self.estimated_microseconds)),
            ("Peak memory".into(), size(self.memory.peak_bytes)),
        ]);
        figures
    }
}

fn why_on_cpu(targets: &[Target], verdicts: &[Verdict]) -> (&'static str, String) {
    let reason = |(target, verdict): (&Target, &Verdict)| {
        let reason = match verdict {
            Verdict::Absorbed => "it prepares weights, which the device does only for ops that it runs",
            other => other.refusal().map_or(target.why_left_out(), |refusal| &refusal.message),
        };
        if targets.len() > 1 { format!("{}: {reason}", target.name()) } else { reason.into() }
    };
    let kind = verdicts.iter().find_map(Verdict::refusal).map_or("partition", |refusal| refusal.kind.name());
    (kind, targets.iter().zip(verdicts).map(reason).collect::<Vec<_>>().join("; "))
}
