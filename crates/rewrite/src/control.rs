//! Control flow turned into straight-line ops.

use std::collections::BTreeMap;

use inseam_ir::{Def, Dim, Exactness, Graph, GraphId, Module, Node, NodeId, Patch, Region, Value, ValueId};
use inseam_ops::{Binary, Dialect, Op, Unary, add_selected, lower_node};

use crate::core::{finish_body, pure_meaning};
use crate::inline::Inliner;
use crate::{Rewriter, Settings, simplify};

pub(crate) const INLINE_BRANCH: &str = "inline-branch";
pub(crate) const FLATTEN_BRANCH: &str = "flatten-branch";
pub(crate) const INLINE_CALL: &str = "inline-call";
pub(crate) const UNROLL_LOOP: &str = "unroll-loop";

/// The most ops that one loop may become.
const MAX_UNROLLED_OPS: usize = 20_000;

pub(crate) fn control_op(dialect: &dyn Dialect, module: &Module, id: GraphId, node: NodeId) -> Option<Op> {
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

fn unroll(rewriter: &mut Rewriter<'_>, module: &Module, id: GraphId, node: NodeId) -> Option<Patch> {
    let dialect = rewriter.settings.dialect;
    let Op::While { condition, body } = control_op(dialect, module, id, node)? else { return None };
    inlining(UNROLL_LOOP, dialect, module, (id, node), |inliner, state| {
        let ops = trips(dialect, module, (id, node), [condition, body])?.saturating_mul(module[body].node_count());
        let results = if ops > MAX_UNROLLED_OPS { None } else { iterate(inliner, condition, body, state)?.1 };
        if results.is_none() {
            let place = &module[id][node].location;
            let note = format!("{place} stays a loop: unrolled, it would exceed {MAX_UNROLLED_OPS} ops");
            rewriter.journal.notes.push(note);
        }
        results
    })
}

/// How often a loop runs, if that is known in advance. Only the ops on which its condition depends are followed.
fn trips(
    dialect: &dyn Dialect,
    module: &Module,
    (id, node): (GraphId, NodeId),
    [condition, body]: [GraphId; 2],
) -> Option<usize> {
    let (whole, test) = (&module[body], &module[condition]);
    (whole.inputs().len() == whole.outputs().len()).then_some(())?;
    let read = |graph: &Graph| Vec::from_iter(graph.inputs().iter().map(|&input| graph.users(input).next().is_some()));
    let tested = test.inputs().iter().map(|&input| test.use_count(input) > 0);
    let (mut counter, mut is_needed) = (module.clone(), Vec::from_iter(tested));
    loop {
        let mut part = whole.clone();
        let ends = whole.inputs().iter().zip(whole.outputs()).zip(&is_needed);
        part.set_outputs(ends.map(|((&input, &output), &is_needed)| if is_needed { output } else { input }).collect());
        part.remove_dead_nodes();
        let passed_on = |position: usize| {
            let mut outputs = whole.outputs().iter().zip(&is_needed);
            outputs.any(|(&output, &is_needed)| is_needed && output == whole.inputs()[position])
        };
        let all = read(&part).into_iter().zip(&is_needed).enumerate();
        let grown = Vec::from_iter(all.map(|(position, (is_read, &was))| is_read || was || passed_on(position)));
        if std::mem::replace(&mut is_needed, grown) == is_needed {
            counter[body] = part;
            break;
        }
    }
    let (mut inliner, state) = Inliner::replacing(dialect, &counter, &module[id], &Region::of(&module[id], vec![node]));
    Some(iterate(&mut inliner, condition, body, state)?.0)
}

/// Copies a loop for as long as its condition is known to hold. Gives the trips, and the results unless it gave up.
fn iterate(
    inliner: &mut Inliner<'_>,
    condition: GraphId,
    body: GraphId,
    mut state: Vec<ValueId>,
) -> Option<(usize, Option<Vec<ValueId>>)> {
    let mut trips = 0;
    while trips.max(inliner.body.node_count()) <= MAX_UNROLLED_OPS {
        let verdict = *inliner.inline(condition, &state)?.first()?;
        if !inliner.truth(verdict)? {
            return Some((trips, Some(state)));
        }
        (trips, state) = (trips + 1, inliner.inline(body, &state)?);
    }
    Some((trips, None))
}

/// How often each graph runs in one call of each entry graph.
#[derive(Default)]
pub struct Runs(BTreeMap<GraphId, f64>);

impl Runs {
    pub fn of(&self, graph: GraphId) -> f64 {
        self.0.get(&graph).copied().unwrap_or(1.0)
    }
}

/// A side of a branch runs every other time, and a loop without a known count once.
pub fn expected_runs(dialect: &dyn Dialect, module: &Module) -> Runs {
    runs(dialect, module, 0.5)
}

/// The same, but no side of a branch runs. An application may well take the cheaper one every time.
pub fn runs_outside_branches(dialect: &dyn Dialect, module: &Module) -> Runs {
    runs(dialect, module, 0.0)
}

fn runs(dialect: &dyn Dialect, module: &Module, per_side: f64) -> Runs {
    let (mut runs, mut pending) = (BTreeMap::new(), Vec::from_iter(module.entries().into_iter().map(|id| (id, 1.0))));
    while let Some((id, often)) = pending.pop() {
        *runs.entry(id).or_insert(0.0) += often;
        for (node, contents) in module[id].nodes().filter(|(_, node)| !node.regions.is_empty()) {
            let factor = match control_op(dialect, module, id, node) {
                Some(Op::If { .. }) => per_side,
                Some(Op::CallOnce(_)) => 0.0,
                Some(Op::While { condition, body }) => {
                    trips(dialect, module, (id, node), [condition, body]).map_or(1.0, |trips| trips as f64)
                }
                _ => 1.0,
            };
            pending.extend(contents.regions.iter().map(|&region| (region, often * factor)));
        }
    }
    Runs(runs)
}

/// Unrolls each loop whose count is known, within a budget. Returns whether there was one.
pub fn unroll_loops(rewriter: &mut Rewriter<'_>, module: &mut Module) -> bool {
    let changed = dissolve(rewriter, module, unroll);
    // Simplifying the copies may show the count of another loop.
    let mut again = changed;
    while again {
        simplify(rewriter, module);
        crate::replace_lists(rewriter, module, false);
        again = dissolve(rewriter, module, unroll);
    }
    changed
}

/// Computes both sides of each branch and selects between the results. Returns whether there was such a branch.
pub fn flatten_branches(rewriter: &mut Rewriter<'_>, module: &mut Module) -> bool {
    dissolve(rewriter, module, |rewriter, module, id, node| flatten(rewriter.settings.dialect, module, id, node))
}

fn flatten(dialect: &dyn Dialect, module: &Module, id: GraphId, node: NodeId) -> Option<Patch> {
    let Op::If { then_branch, else_branch } = control_op(dialect, module, id, node)? else { return None };
    inlining(FLATTEN_BRANCH, dialect, module, (id, node), |inliner, arguments| {
        let (&condition, arguments) = arguments.split_first()?;
        let sides = inliner.inline(then_branch, arguments)?.into_iter().zip(inliner.inline(else_branch, arguments)?);
        let body = &mut inliner.body;
        body.nodes().all(|(node, _)| cannot_fail(dialect, body, node)).then_some(())?;
        let mut add = |op: Op, operands: &[ValueId], like: ValueId, dims: Option<Vec<Dim>>| {
            let ty = dims.map_or_else(|| body[like].ty.clone(), |dims| body[like].ty.with_dims(dims));
            let same_types = operands[1..].iter().all(|&side| body[side].ty == ty);
            let result = same_types.then(|| body.add_value(Value::new("", ty, Def::Unbound)))?;
            add_selected(dialect, body, &op, operands, Node { outputs: vec![result], ..Node::default() })
                .ok()
                .map(|_| result)
        };
        let condition = add(Op::Reshape(Vec::new()), &[condition], condition, Some(Vec::new()))?;
        sides.map(|(yes, no)| add(Op::Select, &[condition, yes, no], yes, None)).collect()
    })
}

/// A branch may be there to keep an index in range or a divisor from zero.
fn cannot_fail(dialect: &dyn Dialect, graph: &Graph, node: NodeId) -> bool {
    pure_meaning(dialect, graph, node).is_some_and(|program| {
        program.instrs().iter().all(|instr| match instr.op {
            Op::Gather { .. } | Op::GatherNd | Op::ScatterNd { .. } => program.tensor(instr.operands[1]).is_some(),
            Op::Binary(Binary::Div | Binary::FloorDiv | Binary::FloorMod | Binary::Pow)
            | Op::Unary(Unary::Rsqrt | Unary::Sqrt | Unary::Log) => program.ty(instr.results[0]).dtype().is_float(),
            Op::Routine(_) => false,
            _ => true,
        })
    })
}

/// Commits the patch that `replace` gives for each node. Returns whether there was any.
fn dissolve(
    rewriter: &mut Rewriter<'_>,
    module: &mut Module,
    mut replace: impl FnMut(&mut Rewriter<'_>, &Module, GraphId, NodeId) -> Option<Patch>,
) -> bool {
    let mut changed = false;
    dropping_unused_bodies(rewriter, module, |rewriter, module| {
        // Bodies follow the graphs that run them, so this takes the inner ones first.
        for id in module.graph_ids().rev() {
            for node in module[id].order() {
                let patch = module[id].has_node(node).then(|| replace(rewriter, module, id, node)).flatten();
                changed |= patch.and_then(|patch| rewriter.commit(module, id, &patch)).is_some();
            }
        }
    });
    changed
}

/// Replaces each call of another graph, such as a composite op, with that graph. Returns whether there was one.
pub fn inline_calls(rewriter: &mut Rewriter<'_>, module: &mut Module) -> bool {
    dissolve(rewriter, module, |rewriter, module, id, node| {
        let Settings { dialect, targets, .. } = rewriter.settings;
        let Op::Call(callee) = control_op(dialect, module, id, node)? else { return None };
        // A device that knows the composite by name runs it better than its parts.
        let is_known = (targets.iter())
            .any(|target| target.is_cpu_call(&module[id][node]) || target.check(dialect, &module[id], node).is_good());
        (!is_known).then(|| {
            inlining(INLINE_CALL, dialect, module, (id, node), |inliner, arguments| inliner.inline(callee, &arguments))
        })?
    })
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
    rewriter.forget_analyses();
}
