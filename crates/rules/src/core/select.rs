//! Selects a native op for each node of a graph of core ops.

use std::collections::HashMap;

use inseam_ir::{Graph, Node, NodeId, ValueId};
use inseam_ops::{Dialect, Fact, Op, Operand, Source, Unary, lower};

use super::dialect::op_of;
use crate::NoMatch;

/// The same graph in a format's ops.
pub(crate) fn select_graph(dialect: &dyn Dialect, core: &Graph) -> Result<Graph, NoMatch> {
    let mut graph = Graph::default();
    let inputs =
        Vec::from_iter(core.inputs().iter().map(|&id| graph.add_input(core[id].name.clone(), core[id].ty.clone())));
    select_ops(dialect, core, &mut graph, &inputs, (core, &[]))?;
    Ok(graph)
}

/// Appends the format's usual op for each node of `core` to `body`, and sets the outputs.
///
/// `replaced` has the native nodes that the body stands for. One of them serves where the format selects no op.
pub(crate) fn select_ops(
    dialect: &dyn Dialect,
    core: &Graph,
    body: &mut Graph,
    inputs: &[ValueId],
    replaced: (&Graph, &[NodeId]),
) -> Result<(), NoMatch> {
    let mut copies: HashMap<_, _> = core.inputs().iter().copied().zip(inputs.iter().copied()).collect();
    for id in core.order() {
        let node = &core[id];
        let Some(op) = op_of(node) else {
            let node = body.import_node(core, id, &mut copies);
            body.add_node(node);
            continue;
        };
        let (mut result, operands) = (node.outputs[0], Vec::from_iter(node.reads()));
        if copies.contains_key(&result) {
            continue;
        }
        let constants = Vec::from_iter(operands.iter().map(|&value| core[value].tensor()));
        let described = operands.iter().zip(&constants);
        let described =
            Vec::from_iter(described.map(|(&id, data)| Operand { ty: &core[id].ty, constant: data.as_ref() }));
        let mut given = |body: &mut Graph, position: usize| body.import_value(core, operands[position], &mut copies);
        let selected = dialect.select(&op, &described, &[&core[result].ty]).into_iter().find(|it| it.layout.is_none());
        let native = match selected {
            Some(mut selected) => {
                if let Some((clamped, low, high)) = only_clamp(core, result).filter(|_| matches!(op, Op::Binary(_)))
                    && let Some(fused) = dialect.fuse_clamp(&selected, low, high)
                {
                    (selected, result) = (fused, clamped);
                }
                selected.to_node(dialect, body, given).map_err(NoMatch::undefined(&node.op))?
            }
            None => {
                let like = replaced.1.iter().map(|&id| &replaced.0[id]);
                let mut like = like.filter(|like| computes(dialect, (replaced.0, like), (core, node), &op));
                let like =
                    like.next().ok_or_else(|| NoMatch::NoNativeOp { dialect: dialect.name(), op: node.op.clone() })?;
                let operands = Vec::from_iter((0..operands.len()).map(|position| given(body, position)));
                Node::new(like.op.clone(), operands).with_attrs(like.attrs.clone())
            }
        };
        copies.insert(result, body.add_op(native, [core[result].ty.clone()])[0]);
    }
    let outputs = core.outputs().iter().map(|&value| body.import_value(core, value, &mut copies)).collect();
    body.set_outputs(outputs);
    Ok(())
}

/// The result and the bounds of a clamp that alone reads `value`.
fn only_clamp(core: &Graph, value: ValueId) -> Option<(ValueId, f32, f32)> {
    let reader = &core[core.users(value).next().filter(|_| core.use_count(value) == 1)?];
    let Op::Unary(Unary::Clamp { low, high }) = op_of(reader)? else { return None };
    (core[reader.outputs[0]].ty.element == core[value].ty.element).then_some((reader.outputs[0], low, high))
}

/// Whether a native node computes just `op` when it gets the operands of a core node.
///
/// Formats select only the types that all their runtimes have, while a model shows that its own runtime has more.
fn computes(dialect: &dyn Dialect, (host, native): (&Graph, &Node), (core, node): (&Graph, &Node), op: &Op) -> bool {
    let keeps_shapes = native.reads().map(|id| host[id].ty.dims()).eq(node.reads().map(|id| core[id].ty.dims()));
    let facts = Vec::from_iter(
        node.reads().map(|id| Some(Fact { ty: core[id].ty.clone(), known: inseam_ops::Known::Nothing })),
    );
    let lowered = lower(dialect, native, &facts, &[core[node.outputs[0]].ty.clone()]);
    keeps_shapes
        && lowered.is_ok_and(|lowered| {
            let position = |&val| match *lowered.program.source(val) {
                Source::Input(input) => Some(lowered.operands[input]),
                _ => None,
            };
            matches!(lowered.program.instrs(), [only]
                if only.op == *op && only.operands.iter().map(position).eq((0..facts.len()).map(Some)))
        })
}
