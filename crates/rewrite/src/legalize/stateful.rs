use std::collections::HashMap;

use inseam_ir::{Def, Graph, NodeId, Region};
use inseam_ops::{Op, Program, lower_node, rebuild};

use super::search::{Carriers, Search};
use crate::core::Selector;
use crate::{Interval, Settings};

/// An op that keeps state in its operands, such as a fused LSTM, unrolled into plain ops.
///
/// The graph's inputs are those of the node's region. Its outputs are the node's, then the new value of each state.
pub fn expand_stateful(settings: &Settings<'_>, graph: &Graph, id: NodeId) -> Option<Graph> {
    let (node, region) = (&graph[id], Region::of(graph, vec![id]));
    let lowered = lower_node(settings.dialect, graph, node).ok()?;
    let mut whole = Program::new();
    let inputs: HashMap<_, _> =
        region.inputs.iter().map(|&value| (value, whole.input(graph[value].ty.clone()))).collect();
    let arguments = lowered.operands.iter().map(|&position| inputs.get(&node.input(position)?).copied());
    whole.outputs = whole.inline(&lowered.program, &arguments.collect::<Option<Vec<_>>>()?).ok()?;
    for state in
        region.inputs.iter().filter(|&&value| matches!(graph[value].def, Def::State)).map(|value| inputs[value])
    {
        let store = whole.instrs().iter().rfind(|instr| instr.op == Op::Store && instr.operands[0] == state);
        whole.outputs.push(store.map_or(state, |store| store.operands[1]));
    }
    let pure = rebuild(&whole, |out, instr, operands| match instr.op {
        Op::Store => Ok(Vec::new()),
        _ => out.emit_copy(&whole, instr, operands),
    });
    let pure = pure.ok().filter(|pure| pure.vals().all(|val| pure.ty(val).is_static()))?;

    let search = Search::new(Selector::new(*settings, None), Carriers::Integers);
    let bounds: Vec<_> = pure.inputs().iter().map(|&val| Interval::of_element(&pure.element(val))).collect();
    let mut body = Graph::default();
    for &value in &region.inputs {
        body.add_input(graph[value].name.clone(), graph[value].ty.clone());
    }
    let outputs = search.selector.emit_into(&search.legalize(&pure, &bounds)?.program, &mut body)?;
    body.set_outputs(outputs);
    Some(body)
}
