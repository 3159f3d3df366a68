//! Picks a variant for each call, with the planner.
//!
//! To the planner, a device that computes quantized ops in floats is another device than the same one on integers. A
//! quantized tensor is converted on its way there.

use std::collections::HashMap;

use inseam_ir::{Graph, GraphId, Module, Name, Node, NodeId, TensorType};
use inseam_mlir::{Annotated, declared, functions, is_none};
use inseam_plan::{Candidate, Overheads, place};

use super::Devices;
use super::marks::{self, COST, CPU, INTERFACE, InferenceType, stamp};
use crate::constants::prepares_weights;
use crate::context::{Message, Result};
use crate::editing::{blocks, callee};

struct Variant {
    function: GraphId,
    device: Name,
    inference_type: InferenceType,
    cost: f64,
}

/// A device, and whether quantized tensors are floats on it.
type Place = (Name, bool);

impl Overheads<Place> for Devices<'_> {
    fn launch(&mut self, (device, _): &Place) -> f64 {
        self.launch_cost(device)
    }

    fn crossing(&mut self, (device, in_floats): &Place, ty: &TensorType) -> f64 {
        let conversion = if *in_floats && ty.element.is_quantized() { self.conversion_cost(ty) } else { 0.0 };
        self.transfer_cost(device, ty) + conversion
    }
}

/// With `moves_ports`, the arguments and results of a function lie on the CPU. TAC lets them move for free.
pub fn pick(module: &mut Module, devices: &mut Devices<'_>, moves_ports: bool) -> Result {
    let interfaces = interfaces(module)?;
    for block in blocks(module) {
        if module[block].nodes().all(|(_, node)| interface_of(node).is_none()) {
            continue;
        }
        let chosen = choose(&module[block], &interfaces, devices, moves_ports)?;
        for (call, &Variant { function, ref device, inference_type, .. }) in chosen {
            let has_effects = module[function].nodes().any(|(_, node)| node.has_effects);
            module[block].edit_node(call, |call| {
                if std::mem::replace(&mut call.regions[0], function) != function {
                    call.has_effects |= has_effects;
                    stamp(call, device, inference_type);
                }
            });
        }
    }
    Ok(())
}

fn interface_of(node: &Node) -> Option<&str> {
    callee(node).and(node.annotation_str(INTERFACE))
}

fn interfaces(module: &Module) -> Result<HashMap<Name, Vec<Variant>>> {
    let mut interfaces = HashMap::<_, Vec<_>>::new();
    for (id, function) in functions(module).into_iter().map(|id| (id, &module[id])) {
        let Some(interface) = function.annotation_str(INTERFACE) else { continue };
        let lacks =
            |what| Message::error(function, format!("`{}` has an interface name, but no {what}", function.name));
        let cost = function.annotations().and_then(|all| all.float(COST)).filter(|cost| cost.is_finite());
        interfaces.entry(interface.into()).or_default().push(Variant {
            function: id,
            device: marks::device(function).ok_or_else(|| lacks("device"))?,
            inference_type: marks::inference_type(function).ok_or_else(|| lacks("inference type"))?,
            cost: cost.ok_or_else(|| lacks("finite cost"))?,
        });
    }
    Ok(interfaces)
}

fn choose<'a>(
    graph: &Graph,
    interfaces: &'a HashMap<Name, Vec<Variant>>,
    devices: &mut Devices<'_>,
    moves_ports: bool,
) -> Result<Vec<(NodeId, &'a Variant)>> {
    let (host, mut ops, mut offers) = ((Name::from(CPU), false), Vec::new(), Vec::new());
    let floats_somewhere = interfaces.values().flatten().any(|variant| variant.inference_type.is_quantized());
    for id in
        graph.order().into_iter().filter(|&id| declared(&graph[id]).is_none() && !prepares_weights(graph, &graph[id]))
    {
        let (variants, mut candidates): (Vec<_>, Vec<_>) =
            candidates(&graph[id], interfaces, floats_somewhere)?.into_iter().unzip();
        // An op that is in no subgraph runs on the CPU.
        candidates.extend(variants.is_empty().then(|| Candidate { device: host.clone(), cost: 0.0 }));
        ops.push((id, candidates));
        offers.push(variants);
    }
    let chosen = place(graph, &ops, (&host, |port| moves_ports && !is_none(&graph[port])), devices);
    let chosen = chosen.ok_or_else(|| Message::error(graph, "there are too many devices to pick from"))?;
    let picked = ops.iter().zip(offers).zip(chosen);
    Ok(picked.filter_map(|(((call, _), variants), choice)| Some((*call, *variants.get(choice)?))).collect())
}

/// A call's present variant comes first, and so wins a tie.
fn candidates<'a>(
    node: &Node,
    interfaces: &'a HashMap<Name, Vec<Variant>>,
    floats_somewhere: bool,
) -> Result<Vec<(&'a Variant, Candidate<Place>)>> {
    let Some(interface) = interface_of(node) else { return Ok(Vec::new()) };
    let missing = || Message::error(node, format!("no function has the interface name `{interface}`"));
    let mut variants = Vec::from_iter(interfaces.get(interface).ok_or_else(missing)?);
    variants.sort_by_key(|variant| Some(variant.function) != callee(node));
    let was_quantized = variants.iter().any(|variant| variant.inference_type.is_quantized());
    let places = |variant: &'a Variant| {
        // What was float from the start suits both kinds of neighbour.
        let in_floats: &[bool] = match variant.inference_type.is_quantized() {
            false if was_quantized => &[true],
            false if floats_somewhere => &[false, true],
            _ => &[false],
        };
        in_floats
            .iter()
            .map(move |&it| (variant, Candidate { device: (variant.device.clone(), it), cost: variant.cost }))
    };
    Ok(variants.into_iter().flat_map(places).collect())
}
