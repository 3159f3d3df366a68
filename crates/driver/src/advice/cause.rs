//! What to change in the source model, from the cause of a refusal.

use inseam_ir::{DType, Def, Graph, Node, ValueId};
use inseam_ops::{Dialect, Op, Undefined, lower_node};
use inseam_plan::PlacedOp;
use inseam_rewrite::multiplies_bytes;
use inseam_targets::{Precision, RefusalKind};

use super::{Advice, Step};
use crate::{Model, OpFinding, Placement};

pub(super) const QUANTIZE: &str =
    "The device has no floats. Export the model fully quantized, with integer activations as well as weights.";
const UNKNOWN: &str = "inseam does not know what this op computes. Export the model without it and do that step in \
                       your application, or describe it in a rule of your own (--rules).";
const CONTROL: &str = "Export the model without this control flow: give loops a fixed count, and take branches in \
                       your application.";
const DROPPED: &str = "A rewrite that cures this was dropped, as it changed the outputs on the inputs that were tried. If \
                       yours are unlike those, give --range or --inputs. Otherwise change this step of the source model.";
const STATE: &str = "Export the model with its state as inputs and outputs, and without other side effects.";
const SIDE_EFFECT: &str = "This op has a side effect, such as drawing random numbers. Do that in your application, and \
                           pass the result as an input.";
const DYNAMIC_LAYER: &str = "The device does not take dynamically quantized layers. Fit the float model, or one whose \
                             activations are quantized ahead of time.";
const DYNAMIC_INPUTS: &str = "Give the model's inputs fixed shapes, with --shape or on export.";
const DYNAMIC_RESULT: &str = "A shape here is known only at run time. Pad to a fixed size in the source model, and mask \
                              the padding.";

pub(super) fn advice(model: &Model, placement: &Placement, finding: &OpFinding) -> Advice {
    let PlacedOp { device, verdicts, .. } = placement.placed_module.placed(finding.node_place);
    match verdicts[device.unwrap_or(0)].refusal() {
        // One target may refuse an op that the next one would take.
        Some(refusal) if device.is_some() || verdicts.iter().all(|verdict| !verdict.is_good()) => {
            Advice::new(Step::Source, change(model, placement, finding, refusal.kind))
        }
        _ => Advice::new(Step::Neighbours, "The device has nothing against this op. Cure the refused ones."),
    }
}

pub(super) fn after_dropping() -> Advice {
    Advice::new(Step::Source, DROPPED)
}

fn change(model: &Model, placement: &Placement, finding: &OpFinding, kind: RefusalKind) -> String {
    let (module, targets) = (&placement.placed_module.module, &placement.placed_module.targets);
    let (graph, node) = (&module[finding.node_place.0], placement.node(finding));
    let tensors = || node.reads().chain(node.outputs.iter().copied()).map(|value| &graph[value].ty);
    let lowered = lower_node(model.dialect_of(module), graph, node);
    let converts = lowered
        .as_ref()
        .is_ok_and(|lowered| matches!(lowered.program.instrs(), [only] if matches!(only.op, Op::Cast | Op::Convert)));
    let is_entry = module.entries().contains(&finding.node_place.0);
    let has_only_integers = targets.iter().all(|target| target.precision() == Precision::Integer);
    if let Some(text) = (converts && is_entry).then(|| change_port(graph, node, !has_only_integers)).flatten() {
        return text;
    }
    let has_dynamic_inputs =
        || module.entries().into_iter().any(|id| module[id].inputs().iter().any(|&v| !module[id][v].ty.is_static()));
    let text = match kind {
        _ if node.has_effects && !node.regions.is_empty() && node.outputs.is_empty() => STATE,
        _ if !node.regions.is_empty() => CONTROL,
        _ if !is_entry && !targets.iter().any(|target| target.takes_bodies()) => CONTROL,
        _ if matches!(lowered, Err(Undefined::Unsupported(_))) => UNKNOWN,
        _ if node.has_effects && touches_state(graph, node) => STATE,
        _ if node.has_effects => SIDE_EFFECT,
        _ if has_only_integers && tensors().any(|ty| ty.dtype().is_float()) => {
            "The device has no floats. Quantize this part of the source model too, or do it in your application."
        }
        RefusalKind::Shape if tensors().any(|ty| !ty.is_static()) => {
            if has_dynamic_inputs() {
                DYNAMIC_INPUTS
            } else {
                DYNAMIC_RESULT
            }
        }
        RefusalKind::Op | RefusalKind::Type if serves_dynamic_layer(model.dialect_of(module), graph, node) => {
            DYNAMIC_LAYER
        }
        RefusalKind::Op => {
            let names = targets.iter().map(|target| target.name()).collect::<Vec<_>>().join(" or ");
            return format!(
                "Write this step of the source model with ops that {names} has; `inseam targets show` lists them."
            );
        }
        RefusalKind::Type => "Compute this step of the source model in a type that the device takes.",
        RefusalKind::Rank => "Merge or add axes in the source model, until the rank is one that the device takes.",
        RefusalKind::Shape => "Keep the sizes of this step of the source model within the device's limit.",
        RefusalKind::Attribute => "Give this layer of the source model settings that the device takes.",
        RefusalKind::NotConstant => "Make that operand a constant in the source model.",
        RefusalKind::Version => "Export without the feature that needs this version of the op, or use a later runtime.",
        _ => "Change this step of the source model so that it avoids that form.",
    };
    text.into()
}

/// Whether it is a product of bytes whose zero point is known only at run time, the op that works that out, or one
/// that reads the integer sums.
fn serves_dynamic_layer(dialect: &dyn Dialect, graph: &Graph, node: &Node) -> bool {
    let is_zero_point = |&value: &ValueId| !graph.is_constant(value) && graph[value].ty.rank() == 0;
    let is_layer =
        |node: &Node| node.reads().any(|value| is_zero_point(&value)) && multiplies_bytes(dialect, graph, node);
    let readers = node.outputs.iter().copied().filter(is_zero_point).flat_map(|value| graph.users(value));
    let sums = node.reads().filter(|&value| graph[value].ty.dtype() == DType::I32);
    let sources = sums.filter_map(|value| graph.producer(value));
    is_layer(node) || readers.chain(sources).any(|other| is_layer(&graph[other]))
}

fn touches_state(graph: &Graph, node: &Node) -> bool {
    let mut values = node.reads().chain(node.outputs.iter().copied()).map(|value| &graph[value]);
    values.any(|value| matches!(value.def, Def::State) || value.ty.dtype() == DType::Resource)
}

/// A conversion at the model's edge is there only because of the type of that input or output.
fn change_port(graph: &Graph, node: &Node, takes_floats: bool) -> Option<String> {
    let (from, to) = (node.input(0)?, *node.outputs.first()?);
    let text = |end: &str, port: ValueId, inner: ValueId| {
        let (name, dtype) = (&graph[port].name, graph[inner].ty.dtype());
        // Devices take 64 bits even less than they take the conversion.
        ((takes_floats || !dtype.is_float()) && dtype.bits() < 64)
            .then(|| format!("Export the model with {end} `{name}` as {dtype}, or convert it in your application."))
    };
    match (graph.is_input(from), graph.is_output(to)) {
        _ if graph[from].ty.dtype() == graph[to].ty.dtype() => None,
        (true, _) => text("input", from, to),
        (_, true) => text("output", to, from),
        _ => None,
    }
}
