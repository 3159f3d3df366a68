//! Control flow that is decided in advance.

use std::collections::BTreeMap;

use inseam_ir::{Exactness, GraphId, Module, NodeId, Patch, Region, ValueId};
use inseam_ops::{Dialect, Op, lower_node};

use crate::Rewriter;
use crate::core::finish_body;
use crate::inline::Inliner;

pub(crate) const INLINE_BRANCH: &str = "inline-branch";
pub(crate) const UNROLL_LOOP: &str = "unroll-loop";

/// The most ops that one loop may become.
const MAX_UNROLLED_OPS: usize = 20_000;

fn control_op(dialect: &dyn Dialect, module: &Module, id: GraphId, node: NodeId) -> Option<Op> {
    let graph = &module[id];
    let lowered = (!graph[node].regions.is_empty()).then(|| lower_node(dialect, graph, &graph[node]).ok())??;
    match lowered.program.instrs() {
        [only] => Some(only.op.clone()),
        _ => None,
    }
}

/// The patch that `build` makes for a control-flow node: given the node's inputs, it returns all of its results.
fn inlining(
    name: &str,
    dialect: &dyn Dialect,
    module: &Module,
    (id, node): (GraphId, NodeId),
    build: impl FnOnce(&mut Inliner<'_>, Vec<ValueId>) -> Option<Vec<ValueId>>,
) -> Option<Patch> {
    let host = &module[id];
    let region = Region::of(host, vec![node]);
    let (mut inliner, arguments) = Inliner::replacing(dialect, module, host, &region);
    let results = build(&mut inliner, arguments).filter(|results| results.len() == host[node].outputs.len())?;
    let needed = host[node].outputs.iter().zip(results).filter(|(output, _)| region.outputs.contains(output));
    let body = finish_body(dialect, inliner.body, needed.map(|(_, result)| result).collect(), host, &region)?;
    Some(Patch { name: name.into(), exactness: Exactness::Exact, region, body })
}

pub(crate) fn inline_branch(dialect: &dyn Dialect, module: &Module, id: GraphId, node: NodeId) -> Option<Patch> {
    let Op::If { then_branch, else_branch } = control_op(dialect, module, id, node)? else { return None };
    inlining(INLINE_BRANCH, dialect, module, (id, node), |inliner, arguments| {
        let (&condition, arguments) = arguments.split_first()?;
        inliner.inline(if inliner.truth(condition)? { then_branch } else { else_branch }, arguments)
    })
}

fn unroll(rewriter: &mut Rewriter<'_>, module: &Module, id: GraphId, node: NodeId, runs: &mut Runs) -> Option<Patch> {
    let dialect = rewriter.settings.dialect;
    let Op::While { condition, body } = control_op(dialect, module, id, node)? else { return None };
    inlining(UNROLL_LOOP, dialect, module, (id, node), |inliner, mut state| {
        for trips in 0..MAX_UNROLLED_OPS {
            let verdict = *inliner.inline(condition, &state)?.first()?;
            if !inliner.truth(verdict)? {
                runs.extend([(condition, trips + 1), (body, trips)]);
                return Some(state);
            }
            state = inliner.inline(body, &state)?;
            if inliner.body.node_count() > MAX_UNROLLED_OPS {
                break;
            }
        }
        let place = &module[id][node].location;
        rewriter.journal.notes.push(format!("{place} stays a loop: unrolled, it would exceed {MAX_UNROLLED_OPS} ops"));
        None
    })
}

/// How often each graph of a loop runs, by the id that it had before unrolling.
pub type Runs = BTreeMap<GraphId, usize>;

/// Unrolls each loop whose count is known, within a budget. `None` if there was none.
pub fn unroll_loops(rewriter: &mut Rewriter<'_>, module: &mut Module) -> Option<Runs> {
    let (mut changed, mut runs) = (false, Runs::new());
    dropping_unused_bodies(rewriter, module, |rewriter, module| {
        // Bodies follow the graphs that run them, so this takes inner loops first.
        for id in module.graph_ids().rev() {
            for node in module[id].order() {
                let patch = module[id].has_node(node).then(|| unroll(rewriter, module, id, node, &mut runs)).flatten();
                changed |= patch.and_then(|patch| rewriter.commit(module, id, &patch)).is_some();
            }
        }
    });
    changed.then_some(runs)
}

/// Runs `edit`, then removes the graphs that ops ran before it and that none runs now.
pub(crate) fn dropping_unused_bodies<'a>(
    rewriter: &mut Rewriter<'a>,
    module: &mut Module,
    edit: impl FnOnce(&mut Rewriter<'a>, &mut Module),
) {
    let (entries, bodies) = (module.entries(), module.reachable_from(module.entries()));
    // A graph that no op is known to run may still be used, by a custom op or a tool.
    let roots: Vec<GraphId> = module.graph_ids().filter(|id| entries.contains(id) || !bodies.contains(id)).collect();
    edit(rewriter, module);
    let needed = module.reachable_from(roots.iter().copied());
    if roots.len() == entries.len() {
        module.retain_graphs(roots);
    } else {
        // Whatever uses such a graph knows it by its number, so the others are emptied where they stand.
        module.graph_ids().filter(|id| !needed.contains(id)).for_each(|id| module[id] = Default::default());
    }
    rewriter.forget_ranges();
}
