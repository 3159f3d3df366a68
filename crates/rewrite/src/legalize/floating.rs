//! Stretches of a quantized type that the target cannot read, computed in floats from end to end.

use std::collections::HashSet;

use inseam_ir::{DType, Element, Graph, NodeId, TensorType};
use inseam_ops::{Op, Program, Unary, Val, rebuild};

use crate::Interval;
use crate::core::{Selector, units};

impl Selector<'_> {
    /// Whether the target can turn tensors of this quantized type into floats.
    pub fn can_dequantize(&self, ty: &TensorType) -> bool {
        let mut program = Program::new();
        let x = program.input(TensorType::new(ty.element.clone(), [1, 4]));
        program.convert(x, DType::F32).is_ok()
            && units(&program).iter().all(|unit| self.price(&program, unit).is_accepted())
    }
}

/// Each quantized storage type that refused nodes compute on and that the target cannot read, with all its nodes.
pub(super) fn unreadable_types(
    selector: &Selector<'_>,
    graph: &Graph,
    refused: &[NodeId],
) -> Vec<(DType, Vec<NodeId>)> {
    let types = |node: NodeId| {
        let variable =
            graph[node].reads().filter(|&value| !graph.is_constant(value)).chain(graph[node].outputs.iter().copied());
        variable.map(|value| &graph[value].ty).filter(|ty| ty.element.per_tensor().is_some() && ty.dtype().bits() > 8)
    };
    let mut seen = HashSet::new();
    let unreadable = refused
        .iter()
        .flat_map(|&node| types(node))
        .filter(|ty| seen.insert(ty.dtype()) && !selector.can_dequantize(ty));
    let touching =
        |dtype: DType| graph.order().into_iter().filter(|&node| types(node).any(|ty| ty.dtype() == dtype)).collect();
    unreadable.map(|ty| (ty.dtype(), touching(ty.dtype()))).collect()
}

/// The program with floats for every value of the type `dtype`. They still saturate, but are no longer rounded.
pub(super) fn without_type(program: &Program, dtype: DType) -> Option<Program> {
    let is_replaced = |element: &Element| element.dtype == dtype && element.is_quantized();
    let floated = rebuild(program, |out, instr, operands| {
        let touches = instr.operands.iter().chain(&instr.results).any(|&val| is_replaced(&program.element(val)));
        let (true, &[result]) = (touches, &instr.results[..]) else { return out.emit_copy(program, instr, operands) };
        inseam_ops::require!(!matches!(instr.op, Op::Cast | Op::Bitcast(_)), "it reads stored numbers");
        let real = |&val: &Val| if out.ty(val).element.is_quantized() { out.convert(val, DType::F32) } else { Ok(val) };
        let operands: Vec<Val> = operands.iter().map(real).collect::<Result<_, _>>()?;
        let element = program.element(result);
        let computed = match instr.op {
            Op::Convert => operands[0],
            _ if element.is_quantized() => out.emit(instr.op.clone(), &operands)?,
            _ => return out.emit_copy(program, instr, &operands),
        };
        let Interval { low, high } = Interval::of_element(&element);
        Ok(vec![match instr.op {
            _ if !is_replaced(&element) => out.convert(computed, element)?,
            Op::Unary(Unary::Logistic | Unary::Tanh) if low <= -1.0 && high > 0.999 => computed,
            ref op if op.is_movement() => computed,
            _ => out.unary(Unary::Clamp { low: low as f32, high: high as f32 }, computed)?,
        }])
    });
    let mut floated = floated.ok()?;
    for (position, &original) in program.outputs.iter().enumerate() {
        floated.outputs[position] = floated.convert(floated.outputs[position], program.element(original)).ok()?;
    }
    Some(floated)
}
