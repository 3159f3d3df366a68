use std::collections::HashMap;

use inseam_ir::{GraphId, Module, Node, NodeId, did_you_mean};
use inseam_plan::{Device, Placer, Planner};
use inseam_verify::{Baseline, Settings, Unchecked};

use crate::checked::{Job, Outcome};
use crate::options::OpPattern;
use crate::prepared::Prepared;
use crate::{Chain, Changes, Error, FitOptions, Model, Result, Verification};
use inseam_model::Runner;
use inseam_model::cannot_run;

/// The device after the last target, which runs what no target does.
const HOST: &str = "cpu";

/// How `Model::split` divides a model.
#[derive(Clone, Debug)]
#[must_use]
pub struct SplitOptions {
    fit: FitOptions,
    signature: Option<String>,
    pins: Vec<(String, String)>,
}

impl SplitOptions {
    /// Fits the model as these options say, but with the planner free to put each op on any device that accepts it.
    pub fn new(fit: FitOptions) -> SplitOptions {
        SplitOptions { fit, signature: None, pins: Vec::new() }
    }

    /// Splits the graph of this signature, and leaves out the others. A model with several needs it.
    pub fn signature(self, key: impl Into<String>) -> SplitOptions {
        SplitOptions { signature: Some(key.into()), ..self }
    }

    /// Puts the ops whose type or name matches on a target, or on `cpu`. Of several pins that match, the last counts.
    pub fn pin(mut self, pattern: impl Into<String>, device: impl Into<String>) -> SplitOptions {
        self.pins.push((pattern.into(), device.into()));
        self
    }

    /// Like [`SplitOptions::pin`], from `PATTERN=DEVICE`.
    pub fn parse_pin(self, text: &str) -> Result<SplitOptions> {
        let parts = text
            .rsplit_once('=')
            .ok_or_else(|| Error::argument(format!("`{text}` is not a pin; write it like CONV_2D=cpu")));
        parts.map(|(pattern, device)| self.pin(pattern, device.trim()))
    }

    fn resolve_pins(&self, module: &Module, names: &[&str]) -> Result<Vec<(OpPattern, Device)>> {
        let resolve = |(pattern, device): &(String, String)| {
            let Some(position) = names.iter().position(|name| name.eq_ignore_ascii_case(device)) else {
                let suggestion = did_you_mean(device, names.iter().copied());
                return Err(Error::argument(format!(
                    "`{device}` is not among the devices, {}{suggestion}",
                    names.join(", ")
                )));
            };
            Ok((OpPattern::new(pattern, module)?, (position + 1 < names.len()).then_some(position)))
        };
        self.pins.iter().map(resolve).collect()
    }
}

/// The parts of a model, and how they were checked.
pub struct Split {
    pub chain: Chain,
    pub cpu_ops: usize,
    pub changes: Changes,
    pub verification: Option<Verification>,
    /// Why there was no check, if one was wanted.
    pub unchecked: Option<String>,
}

/// Makes one model of each partition. Parts that do not give the model's outputs are an error.
pub fn split(model: &Model, options: &SplitOptions) -> Result<Split> {
    let prepared = Prepared::new(&model.with_only_signature(options.signature.as_deref())?, &options.fit)?;
    let (whole, options) = (prepared.model.clone(), &SplitOptions { fit: prepared.options.clone(), ..options.clone() });
    let model = &if whole.format() == model.format() { model.clone() } else { whole.clone() };
    let planner = options.fit.planner(&whole)?;
    let names: Vec<&str> = planner.targets.iter().map(|target| target.name()).chain([HOST]).collect();
    let pins = options.resolve_pins(&whole.module, &names)?;
    let pin_of = |node: &Node| pins.iter().rfind(|(pattern, _)| pattern.matches(node)).map(|(_, device)| *device);
    let planner = Planner { placer: Placer::Planner(&pin_of), ..planner };

    if options.fit.rewrite.precision != crate::Precision::Kept {
        return Err(Error::argument("a split model keeps its precision; narrow the model with `simplify` first"));
    }
    let job = Job::new(&whole, &options.fit.rewrite, planner.targets)?;
    let Outcome { model: whole, mut changes, hazards, constraints } = job.fit(&planner)?;
    let on_cpu = constraints.hazardous;
    prepared.tell(&whole, &mut changes)?;
    changes.warnings.extend(hazards.iter().map(|hazard| format!("{}: {}", hazard.location, hazard.reason)));
    let devices = job.with_settings(|settings| {
        let hazardous = &|node: &Node| node.location.origins().iter().any(|op| on_cpu.contains(op));
        assign_devices(&planner, &inseam_rewrite::Settings { hazardous, ..settings }, &whole.module, pin_of)
    })?;
    let cpu_ops = devices.values().filter(|&&device| names[device] == HOST).count();
    let parts = inseam_edit::split(&whole.module, whole.dialect(), &devices).map_err(Error::unsupported)?;
    for warning in parts.parts.iter().flat_map(|part| model.format.warnings(&model.module, &part.module)) {
        changes.warnings.extend((!changes.warnings.contains(&warning)).then_some(warning));
    }
    let chain = Chain::new(&whole, parts, &names)?;
    let settings =
        (!options.fit.rewrite.unverified).then(|| Settings { stateless: false, ..job.resolved.checking.clone() });
    match settings.map(|settings| check(&whole, &chain, &settings)).transpose() {
        Ok(Some(Verification { mismatch: Some(mismatch), .. })) => {
            Err(Error::unsupported(format!("the parts do not compute what the model does: {mismatch}")))
        }
        Ok(verification) => Ok(Split { chain, cpu_ops, changes, verification, unchecked: None }),
        Err(Unchecked::Unsupported(reason)) => {
            Ok(Split { chain, cpu_ops, changes, verification: None, unchecked: Some(reason) })
        }
        Err(reason) => Err(cannot_run("the model", reason)),
    }
}

/// For each node of the main graph, a position among the targets. One past them is the host.
fn assign_devices(
    planner: &Planner<'_>,
    settings: &inseam_rewrite::Settings<'_>,
    module: &Module,
    pin_of: impl Fn(&Node) -> Option<Device>,
) -> Result<HashMap<NodeId, usize>> {
    let placed = planner.assess(settings, module).ops.into_iter().filter(|placed| placed.graph == GraphId::MAIN);
    let device = |placed: inseam_plan::PlacedOp| {
        let node = &module.main()[placed.node];
        if let Some(Some(target)) = pin_of(node)
            && let Some(refusal) = placed.verdicts[target].refusal()
        {
            return Err(Error::argument(format!(
                "{} cannot be pinned to {}: {}",
                node.location,
                planner.targets[target].name(),
                refusal.message
            )));
        }
        Ok((placed.node, placed.device.unwrap_or(planner.targets.len())))
    };
    placed.map(device).collect()
}

fn check(whole: &Model, chain: &Chain, settings: &Settings) -> Result<Verification, Unchecked> {
    let baseline = Baseline::record(&whole.module, whole.dialect(), settings)?;
    let mut runner = Runner::new(chain);
    let mut comparison = baseline.compare_calls(|inputs| runner.call(inputs));
    // The parts number their graphs anew, so what was not reached is told in the model's terms.
    comparison.graphs_run = baseline.graphs_run().clone();
    Ok(Verification::new(&baseline, &comparison, &whole.module))
}
