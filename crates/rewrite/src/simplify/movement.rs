use inseam_ir::{Exactness, Graph, IdSet, NodeId, Patch, Region, RegionKey};
use inseam_ops::{Dialect, Instr, Op, lower_node};

use super::stand_ins::recomposed;
use super::timing::loses_time;
use super::work::Work;
use crate::core::in_dependency_order;

pub(crate) const COMPOSE_MOVEMENT: &str = "compose-movement";

/// How many ops are composed at once, and how many in a row. Longer chains shrink a piece at a time.
const MAX_CHAIN: usize = 64;
const MAX_DEPTH: usize = 12;

/// Replaces the data movement that ends in `root` with a cheaper way to move the same data.
pub(super) fn compose(work: &Work<'_, '_>, root: NodeId) -> Option<Patch> {
    let graph = work.graph();
    if !only_moves(work, root) {
        return None;
    }
    // Otherwise each reader of one part of a wide split would take all of it apart.
    let is_narrow = |node: NodeId| graph[node].outputs.len() <= 4 * MAX_CHAIN.max(graph[root].inputs.len());
    let (mut chain, mut depths, mut seen, mut next) = (vec![root], vec![1], IdSet::default(), 0);
    while let Some(&node) = chain.get(next).filter(|_| chain.len() < MAX_CHAIN && depths[next] < MAX_DEPTH) {
        let producers = graph[node].reads().filter_map(|value| graph.producer(value));
        let producers = producers.filter(|&producer| seen.insert(producer) && is_narrow(producer));
        chain.extend(producers.filter(|&producer| only_moves(work, producer)));
        depths.resize(chain.len(), depths[next] + 1);
        next += 1;
    }
    // The whole chain may be dearer in another form while its last link or two are not.
    let mut lengths = vec![chain.len(), chain.len().min(2), 1];
    lengths.dedup();
    lengths.into_iter().find_map(|length| {
        let nodes = in_dependency_order(graph, &chain[..length]);
        let region = Region::with_outputs(graph, nodes, graph[root].outputs.clone());
        let patch =
            |body| Patch { name: COMPOSE_MOVEMENT.into(), exactness: Exactness::Exact, region: region.clone(), body };
        let compose = || {
            let composed = patch(recomposed(&work.selector(), graph, &region, Some)?);
            pays(work.dialect(), graph, &composed).then_some(composed.body)
        };
        let composed = work.rewriter.compositions.recall(RegionKey::of(graph, &region), compose).map(patch);
        composed.filter(|patch| !loses_time(&work.rewriter.settings, graph, patch))
    })
}

fn only_moves(work: &Work<'_, '_>, node: NodeId) -> bool {
    work.whole_meaning(node).is_some_and(|program| {
        let picks =
            |instr: &Instr| matches!(instr.op, Op::Gather { .. }) && program.tensor(instr.operands[1]).is_some();
        program.instrs().iter().all(|instr| instr.op.is_movement() || picks(instr))
    })
}

/// Whether the patch leaves fewer ops and no more work, or as many ops and less work.
pub(super) fn pays(dialect: &dyn Dialect, graph: &Graph, patch: &Patch) -> bool {
    let before: Vec<f64> = replaced_nodes(graph, patch).into_iter().map(|node| effort(dialect, graph, node)).collect();
    let after: Vec<f64> = patch.body.nodes().map(|(node, _)| effort(dialect, &patch.body, node)).collect();
    let (before, after) = [before, after].map(|efforts| (efforts.len(), efforts.iter().sum::<f64>())).into();
    after.0 <= before.0 && after.1 <= before.1 && after != before
}

/// The nodes of the region that nothing needs once the patch is applied.
pub(super) fn replaced_nodes(graph: &Graph, patch: &Patch) -> Vec<NodeId> {
    let mut dying = IdSet::default();
    for &node in patch.region.nodes.iter().rev() {
        let is_unneeded = |value| {
            patch.region.outputs.contains(value)
                || (!graph.is_output(*value) && graph.users(*value).all(|user| dying.contains(&user)))
        };
        if graph[node].outputs.iter().all(is_unneeded) {
            dying.insert(node);
        }
    }
    patch.region.nodes.iter().copied().filter(|node| dying.contains(node)).collect()
}

/// Bytes that are really moved. A reshape moves none, and a transpose is slower than a copy.
fn effort(dialect: &dyn Dialect, graph: &Graph, node: NodeId) -> f64 {
    let Ok(lowered) = lower_node(dialect, graph, &graph[node]) else { return 0.0 };
    let weighted = lowered.program.instrs().iter().map(|instr| match instr.op {
        Op::Reshape(_) => 0.0,
        Op::Transpose(_) => 2.0 * inseam_ops::Work::of_instr(&lowered.program, instr).bytes,
        _ => inseam_ops::Work::of_instr(&lowered.program, instr).bytes,
    });
    weighted.sum()
}
