//! Ops that a target takes only with constant weights, where other ops prepare them.

use std::collections::HashMap;

use inseam_ir::{Graph, Location, Node, Patch, Region};
use inseam_ops::Dialect;

use super::RESPELL;
use crate::core::{folding_exactness, lift, tidy};

/// The region's last op as it is, with constants for what the others give it. A search would break a fused op up.
pub(super) fn folded(dialect: &dyn Dialect, graph: &Graph, region: &Region) -> Option<Patch> {
    let (&reader, preparation) = region.nodes.split_last()?;
    let results = preparation.iter().flat_map(|&node| &graph[node].outputs).copied();
    let prepared = Vec::from_iter(results.filter(|&value| graph[reader].reads().any(|read| read == value)));
    let weights = Region::with_outputs(graph, preparation.to_vec(), prepared);
    (!preparation.is_empty() && weights.inputs.is_empty()).then_some(())?;
    let program = lift(dialect, graph, &weights)?;
    let (constants, mut body) = (tidy(&program).ok()?, region.empty_body(graph));
    let mut copies = HashMap::from_iter(region.inputs.iter().copied().zip(body.inputs().iter().copied()));
    for (&value, &val) in weights.outputs.iter().zip(&constants.outputs) {
        copies.insert(value, body.add_constant(constants.tensor(val)?));
    }
    // It stands for the ops that made its weights too.
    let node = Node { location: Location::default(), ..body.import_node(graph, reader, &mut copies) };
    body.add_node(node);
    body.set_outputs(region.outputs.iter().map(|output| copies.get(output).copied()).collect::<Option<_>>()?);
    Some(Patch { name: RESPELL.into(), exactness: folding_exactness(&program), region: region.clone(), body })
}
