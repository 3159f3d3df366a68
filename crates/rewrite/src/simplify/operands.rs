//! Lets an op read the source of a reshape or a broadcast that it does not need, whatever computes their shapes.

use inseam_ir::{Dim, Exactness, Graph, Node, NodeId, Patch, Region, ValueId};
use inseam_ops::{Binary, Instr, Op, Program, Source, Val, lower};

use super::work::Work;

pub(crate) const SKIP_RESHAPING: &str = "skip-reshaping";

pub(super) fn skip_reshaping(work: &Work<'_, '_>, id: NodeId) -> Option<Patch> {
    let (graph, meaning) = (work.graph(), work.meaning(id)?);
    let [instr] = meaning.program.instrs() else { return None };
    let can_skip = matches!(instr.op, Op::Binary(_) | Op::Select | Op::Reshape(_) | Op::Broadcast(_));
    (can_skip && instr.results[..] == meaning.program.outputs).then_some(())?;
    instr.operands.iter().enumerate().find_map(|(position, &operand)| {
        let Source::Input(input) = *meaning.program.source(operand) else { return None };
        let value = graph[id].input(meaning.operands[input])?;
        let inner = graph.producer(value).filter(|_| graph.use_count(value) == 1)?;
        let (op, source) = reshaping(work, inner)?;
        let region = Region::with_outputs(graph, vec![inner, id], graph[id].outputs.clone());
        let is_implied = matches!(op, Op::Broadcast(_)) || adds_leading_axes(graph, source, value);
        let body = match (&instr.op, op) {
            (Op::Binary(Binary::Prelu), _) => None,
            // Static chains of these are composed whole, and a static graph may be shaped for a device on purpose.
            (_, Op::Reshape(_)) if graph[value].ty.is_static() => None,
            (Op::Binary(_) | Op::Select, _) if is_implied => broadcasting(work, &region, position, source),
            (Op::Reshape(_), Op::Reshape(_)) => reading(work, &region, meaning.operands[input], source),
            (Op::Broadcast(_), _) if is_implied => reading(work, &region, meaning.operands[input], source),
            _ => None,
        }?;
        Some(Patch { name: SKIP_RESHAPING.into(), exactness: Exactness::Exact, region, body })
    })
}

/// The op and the operand of a node that only reshapes or broadcasts that.
fn reshaping<'a>(work: &'a Work<'_, '_>, node: NodeId) -> Option<(&'a Op, ValueId)> {
    let (graph, program) = (work.graph(), &work.meaning(node)?.program);
    let [Instr { op: op @ (Op::Reshape(_) | Op::Broadcast(_)), operands, results }] = program.instrs() else {
        return None;
    };
    let source = match program.source(operands[0]) {
        Source::Input(input) => graph[node].input(work.meaning(node)?.operands[*input]),
        _ => graph[node].reads().find(|&value| graph[value].tensor().as_ref() == program.tensor(operands[0])),
    };
    (results[..] == program.outputs).then_some((op, source?))
}

fn adds_leading_axes(graph: &Graph, from: ValueId, to: ValueId) -> bool {
    graph[to].ty.dims().strip_suffix(graph[from].ty.dims()).is_some_and(|added| added.iter().all(|dim| dim.is(1)))
}

fn keeps_type(program: &Program, result: Val, graph: &Graph, region: &Region) -> bool {
    *program.ty(result) == graph[region.outputs[0]].ty && !program.ty(result).dims().contains(&Dim::Unknown)
}

/// The region's elementwise op with `source` for one operand, selected anew since not every native op broadcasts.
fn broadcasting(work: &Work<'_, '_>, region: &Region, position: usize, source: ValueId) -> Option<Graph> {
    let (graph, root) = (work.graph(), region.nodes[1]);
    let (meaning, mut program) = (work.meaning(root)?, Program::new());
    let inputs = Vec::from_iter(region.inputs.iter().map(|&value| program.input(graph[value].ty.clone())));
    let instr = &meaning.program.instrs()[0];
    let mut operands = Vec::new();
    for (at, &operand) in instr.operands.iter().enumerate() {
        let value = match meaning.program.source(operand) {
            _ if at == position => source,
            Source::Input(input) => graph[root].input(meaning.operands[*input])?,
            _ => {
                operands.push(program.constant(meaning.program.tensor(operand)?.clone()));
                continue;
            }
        };
        let input = region.inputs.iter().position(|&input| input == value).map(|at| inputs[at]);
        operands.push(input.or_else(|| Some(program.constant(graph[value].tensor()?)))?);
    }
    let result = program.emit_copy(&meaning.program, instr, &operands).ok()?[0];
    program.outputs = vec![result];
    keeps_type(&program, result, graph, region).then(|| work.selector().emit(&program, graph, region))?
}

/// The region's last node as it is, with `source` for one operand.
fn reading(work: &Work<'_, '_>, region: &Region, position: usize, source: ValueId) -> Option<Graph> {
    let graph = work.graph();
    let mut node: Node = graph[region.nodes[1]].clone();
    node.inputs[position] = Some(source);
    let facts = Vec::from_iter(node.inputs.iter().map(|input| input.map(|value| work.facts.get(graph, value))));
    let program = lower(work.dialect(), &node, &facts, &[]).ok()?.program;
    keeps_type(&program, program.outputs[0], graph, region).then(|| body_of(graph, region, node))
}

/// The body of a patch that is one node, given in terms of the graph's own values.
pub(super) fn body_of(graph: &Graph, region: &Region, mut node: Node) -> Graph {
    let mut body = region.empty_body(graph);
    let mut copies = region.inputs.iter().copied().zip(body.inputs().iter().copied()).collect();
    for value in node.inputs.iter_mut().flatten().chain(&mut node.outputs) {
        *value = body.import_value(graph, *value, &mut copies);
    }
    body.set_outputs(node.outputs.clone());
    body.add_node(node);
    body
}
