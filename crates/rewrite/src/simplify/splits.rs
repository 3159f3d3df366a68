//! Turns slices that share out one axis of a tensor into a single op.

use inseam_ir::{Exactness, NodeId, Patch, Region, ValueId};
use inseam_ops::{Op, lower_node};

use super::work::{Gate, Work};
use crate::core::add_selection;

pub(crate) const JOIN_SLICES: &str = "join-slices";

/// A run of positions on one axis, and the node that takes it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Part {
    axis: usize,
    start: i64,
    length: i64,
    node: NodeId,
}

pub(super) fn join_slices(work: &mut Work<'_, '_>) {
    let shared = work.graph().values().map(|(value, _)| value).filter(|&value| work.graph().use_count(value) > 1);
    for whole in Vec::from_iter(shared) {
        let mut parts = Vec::from_iter(work.graph().users(whole).filter_map(|node| part(work, whole, node)));
        parts.sort_unstable();
        for parts in parts.chunk_by(|a, b| a.axis == b.axis).filter(|parts| parts.len() > 1) {
            work.attempt(Gate::Harmless, |work| split(work, whole, parts));
        }
    }
}

fn part(work: &Work<'_, '_>, whole: ValueId, node: NodeId) -> Option<Part> {
    let (Op::Slice(ranges), [_]) = (work.only_op(node)?, &work.graph()[node].outputs[..]) else { return None };
    let cut = ranges.iter().zip(work.graph()[whole].ty.dims()).enumerate().filter(|(_, (range, n))| !range.is_whole(n));
    let [(axis, (range, _))] = Vec::from_iter(cut)[..] else { return None };
    (range.step == 1).then_some(Part { axis, start: range.start.fixed()?, length: range.length.fixed()?, node })
}

fn split(work: &Work<'_, '_>, whole: ValueId, parts: &[Part]) -> Option<Patch> {
    let (dialect, graph, axis) = (work.dialect(), work.graph(), parts[0].axis);
    let end =
        parts.iter().try_fold(0, |end, part| (part.start == end && part.length > 0).then_some(end + part.length))?;
    graph[whole].ty.dims()[axis].is(end).then_some(())?;
    let selection =
        dialect.select_split(&graph[whole].ty, axis, &Vec::from_iter(parts.iter().map(|part| part.length)))?;
    // A runtime makes one quantized op of each slice with the conversions around it.
    let source = graph.producer(whole).and_then(|node| lower_node(dialect, graph, &graph[node]).ok());
    source.is_none_or(|source| !source.program.dequantizes()).then_some(())?;

    let outputs = Vec::from_iter(parts.iter().map(|part| graph[part.node].outputs[0]));
    let types = outputs.iter().map(|&value| graph[value].ty.clone()).collect();
    let region = Region::with_outputs(graph, parts.iter().map(|part| part.node).collect(), outputs);
    let mut body = region.empty_body(graph);
    let &[input] = body.inputs() else { return None };
    let results = add_selection(dialect, &mut body, &selection, |_, _| input, types)?;
    body.set_outputs(results);
    Some(Patch { name: JOIN_SLICES.into(), exactness: Exactness::Exact, region, body })
}
