//! Runs of ops with the same `device` become the bodies of `tf_device.launch` ops.

use inseam_ir::{Attr, Attrs, Graph, GraphId, Module, Name, NodeId};
use inseam_mlir::{Annotated, declared, functions, has_body, set_terminator};

use crate::clusters::{Cluster, cost_graph, gather};
use crate::context::{Context, Result};
use crate::editing::{blocks, inline_regions, is_op, new_op};
use crate::options::Options;

const DEVICE: &str = "device";
const LAUNCH: &str = "tf_device.launch";

pub fn form_launches(module: &mut Module, _: &mut Context<'_>, _: &Options) -> Result {
    let nodes = blocks(module).into_iter().flat_map(|id| module[id].nodes());
    let islands = nodes.filter(|(_, node)| is_op(node, "tf_executor.island"));
    let bodies = islands.flat_map(|(_, node)| inline_regions(module, node));
    for id in Vec::from_iter(functions(module).into_iter().chain(bodies).filter(|&id| has_body(&module[id]))) {
        for cluster in gather(&mut module[id], device_of) {
            launch(module, id, cluster);
        }
    }
    Ok(())
}

/// A constant stays outside, where every launch can read it.
fn device_of(graph: &Graph, id: NodeId) -> Option<Name> {
    let node = Some(&graph[id]).filter(|node| declared(node).is_none() && !is_op(node, LAUNCH))?;
    node.annotation_str(DEVICE).filter(|device| !device.is_empty()).map(Name::from)
}

fn launch(module: &mut Module, id: GraphId, Cluster { key, nodes }: Cluster<Name>) {
    for &node in &nodes {
        module[id].edit_node(node, |node| node.remove_annotation(DEVICE));
    }
    let mut body = Graph::default();
    set_terminator(&mut body, "tf_device.return");
    cost_graph(module, id, &nodes, body, new_op(LAUNCH, []).with_attrs(Attrs::new().with(DEVICE, Attr::Str(key))));
}
