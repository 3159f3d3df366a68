//! Gives static shapes to loops that stay loops.
//!
//! Converters write "set element `i` of a list" as the part before `i`, the element and the part after it, joined. The
//! lengths of those parts change with each trip, and one such tensor keeps a runtime from delegating anything.

use inseam_ir::{DType, Dim, Exactness, Graph, GraphId, Module, NodeId, Patch, Region, Tensor, ValueId};
use inseam_ops::{Binary, Op, Program, SliceAxis};

use crate::core::Selector;
use crate::shapes::Facts;
use crate::{Rewriter, Settings};

pub(crate) const UPDATE_IN_PLACE: &str = "update-in-place";

/// Returns whether there was anything to change.
pub fn update_in_place(rewriter: &mut Rewriter<'_>, module: &mut Module) -> bool {
    let mut changed = false;
    for id in module.graph_ids().filter(|&id| id != GraphId::MAIN) {
        let (mut graph, mut facts) = (module[id].clone(), Facts::default());
        let counters = facts.name_counters(&mut graph);
        for node in graph.order() {
            let node = graph.shared_node(node);
            _ = facts.visit(rewriter.settings.dialect, &mut graph, &node, false);
        }
        let body = Body { settings: rewriter.settings, graph: &graph, facts: &facts, counters: &counters };
        let patches = Vec::from_iter(graph.order().into_iter().rev().filter_map(|node| body.update(node)));
        for patch in patches {
            changed |= rewriter.commit_unchecked(module, id, &patch).is_some();
        }
    }
    changed
}

struct Body<'a> {
    settings: Settings<'a>,
    graph: &'a Graph,
    facts: &'a Facts,
    /// The inputs that hold one integer, each with the symbol for it.
    counters: &'a [(ValueId, Dim)],
}

impl Body<'_> {
    /// The node's one core op, if it has no other, and the operands that are data to it.
    fn only_op(&self, id: NodeId) -> Option<(Op, Vec<ValueId>)> {
        let node = &self.graph[id];
        let lowered = self.facts.lower(self.settings.dialect, self.graph, node).ok()?;
        let [only] = lowered.program.instrs() else { return None };
        let operands = lowered.operands.iter().map(|&position| node.input(position)).collect::<Option<Vec<_>>>()?;
        (only.operands[..] == *lowered.program.inputs()).then(|| (only.op.clone(), operands))
    }

    /// The node that cuts `part` out of one axis of a tensor, that tensor, and the range.
    fn cut(&self, part: ValueId, axis: usize) -> Option<(NodeId, ValueId, SliceAxis)> {
        let node = self.graph.producer(part)?;
        let (Op::Slice(mut ranges), whole) = self.only_op(node)? else { return None };
        let (own, ty) = (ranges.remove(axis), self.facts.get(self.graph, whole[0]).ty);
        let others = ty.dims().iter().enumerate().filter(|(other, _)| *other != axis);
        (own.step == 1 && ranges.iter().zip(others).all(|(range, (_, length))| range.is_whole(length)))
            .then_some((node, whole[0], own))
    }

    fn update(&self, join: NodeId) -> Option<Patch> {
        let (Op::Concat { axis }, parts) = self.only_op(join)? else { return None };
        let [head, item, tail] = parts[..] else { return None };
        let ((first, list, before), (second, same_list, after)) = (self.cut(head, axis)?, self.cut(tail, axis)?);
        let length = |value: ValueId| self.facts.get(self.graph, value).ty.dims()[axis].clone();
        let leaves_room = before.start.is(0)
            && after.start.provably_equals(&(before.length.clone() + length(item)))
            && length(list).provably_equals(&(after.start + after.length));
        (list == same_list && leaves_room).then_some(())?;
        let offset_from =
            |(counter, symbol): &(ValueId, Dim)| Some((*counter, (before.length.clone() - symbol.clone()).fixed()?));
        let (counter, offset) = self.counters.iter().find_map(offset_from)?;

        let mut region = Region::with_outputs(self.graph, vec![first, second, join], self.graph[join].outputs.clone());
        region.inputs.extend((!region.inputs.contains(&counter)).then_some(counter));
        let mut program = Program::new();
        let inputs = Vec::from_iter(region.inputs.iter().map(|&value| program.input(self.graph[value].ty.clone())));
        let [list, item, counter] =
            [list, item, counter].map(|value| Some(inputs[region.inputs.iter().position(|&own| own == value)?]));
        let start = start_vector(&mut program, counter?, offset, axis, self.graph[head].ty.rank()).ok()?;
        program.outputs = vec![program.emit(Op::UpdateSlice, &[list?, item?, start]).ok()?];
        let body = Selector::new(self.settings, None).emit(&program, self.graph, &region)?;
        Some(Patch { name: UPDATE_IN_PLACE.into(), exactness: Exactness::Exact, region, body })
    }
}

/// `counter + offset` on one axis, and zero on the others.
fn start_vector(
    program: &mut Program,
    counter: inseam_ops::Val,
    offset: i64,
    axis: usize,
    rank: usize,
) -> inseam_ops::Result<inseam_ops::Val> {
    let on_axis =
        |number: i64| Tensor::int32s(&Vec::from_iter((0..rank).map(|own| if own == axis { number } else { 0 })));
    let counter = program.cast(counter, DType::I32).and_then(|counter| program.reshape(counter, [1]))?;
    let unit = program.constant(on_axis(1));
    let start = program.binary(Binary::Mul, counter, unit)?;
    if offset == 0 {
        return Ok(start);
    }
    let offset = program.constant(on_axis(offset));
    program.binary(Binary::Add, start, offset)
}
