//! Cancels the reshapes and casts that expansions wrap around ops. It never undoes an expansion.

use inseam_ir::{DType, Element, IdMap, Tensor, TensorType};
use inseam_ops::{Instr, Op, Program, Result, Unary, Val, is_pruned, prune, rebuild};

use super::folds;

/// A fold may make constants this many times larger, which covers widening int8 to float32.
const MAX_GROWTH_FACTOR: usize = 4;
const FREE_BYTES: usize = 4096;

/// A `Convert` between unquantized types keeps every value: files only widen floats with it, and the legalizers use
/// it only where a range proves that nothing is lost.
pub(crate) fn is_lossless(program: &Program, instr: &Instr) -> bool {
    instr.op == Op::Convert
        && [instr.operands[0], instr.results[0]].iter().all(|&val| !program.ty(val).element.is_quantized())
}

/// The int8 element that stands for the same numbers as a quantized uint8 one.
pub(crate) fn signed(element: &Element) -> Option<Element> {
    let (scale, zero_point) = element.per_tensor().filter(|_| element.dtype == DType::U8)?;
    Some(Element::quantized(DType::I8, scale, zero_point - 128))
}

/// Whether the instruction only turns uint8 into the int8 of the same numbers, or back.
fn changes_sign(program: &Program, instr: &Instr) -> bool {
    instr.op == Op::Convert && {
        let [from, to] = [instr.operands[0], instr.results[0]].map(|val| program.element(val));
        signed(&from).as_ref() == Some(&to) || signed(&to) == Some(from)
    }
}

pub(crate) fn tidy(program: &Program) -> Result<Program> {
    tidy_with(Tidier::default(), program)
}

/// Like [`tidy`], but weights stay as narrow as they are stored, for a runtime that widens them while it loads.
pub(crate) fn tidy_keeping_weights(program: &Program) -> Result<Program> {
    tidy_with(Tidier::keeping_weights(), program)
}

fn tidy_with(mut tidier: Tidier, program: &Program) -> Result<Program> {
    let tidied = rebuild(program, |out, instr, operands| match instr.results[..] {
        [result] => Ok(vec![tidier.emit(out, instr.op.clone(), operands, program.ty(result))?]),
        _ => out.emit_copy(program, instr, operands),
    })?;
    if is_pruned(&tidied) { Ok(tidied) } else { prune(&tidied) }
}

#[derive(Default)]
pub(crate) struct Tidier {
    /// What has been computed from each list of operands.
    computed: IdMap<Vec<Val>, Vec<(Op, Val)>>,
    keeps_weights: bool,
}

impl Tidier {
    pub fn keeping_weights() -> Tidier {
        Tidier { keeps_weights: true, ..Tidier::default() }
    }

    /// Appends an op with one result of type `ty`, or finds a simpler way to that result.
    pub fn emit(&mut self, out: &mut Program, op: Op, operands: &[Val], ty: &TensorType) -> Result<Val> {
        if let Some(simpler) = self.simplify(out, &op, operands, ty)? {
            return Ok(simpler);
        }
        if let Some(constant) = self.fold(out, &op, operands, ty) {
            return Ok(out.constant(constant));
        }
        let earlier = self.computed.entry(operands.to_vec()).or_default();
        if let Some(&(_, result)) = earlier.iter().find(|(other, result)| *other == op && out.ty(*result) == ty) {
            return Ok(result);
        }
        let result = out.emit_as(op.clone(), operands, ty.element.clone())?;
        earlier.push((op, result));
        Ok(result)
    }

    fn fold(&self, out: &Program, op: &Op, operands: &[Val], ty: &TensorType) -> Option<Tensor> {
        let tensors: Vec<Tensor> = operands.iter().map(|&val| out.tensor(val).cloned()).collect::<Option<_>>()?;
        let size: usize = tensors.iter().map(|tensor| tensor.bytes().len()).sum();
        let growth = if self.keeps_weights { 1 } else { MAX_GROWTH_FACTOR };
        if ty.byte_size()? > growth * size + FREE_BYTES {
            return None;
        }
        let is_plain = !ty.element.is_quantized() && tensors.iter().all(|tensor| !tensor.element().is_quantized());
        let op = if *op == Op::Convert && is_plain { &Op::Cast } else { op };
        folds::result(op, &tensors, ty)
    }

    fn simplify(&mut self, out: &mut Program, op: &Op, operands: &[Val], ty: &TensorType) -> Result<Option<Val>> {
        let Some(&x) = operands.first() else { return Ok(None) };
        if out.ty(x) == ty && is_identity(out, op, operands) {
            return Ok(Some(x));
        }
        if let Op::Transpose(permutation) = op
            && ty.is_static()
            && permutation.iter().filter(|&&axis| !out.ty(x).dims()[axis].is(1)).is_sorted()
        {
            return self.emit(out, Op::Reshape(ty.dims().to_vec()), &[x], ty).map(Some);
        }
        let Some(inner) = out.producer(x).cloned() else { return Ok(None) };
        match (op, &inner.op) {
            (Op::Reshape(_), Op::Reshape(_)) => self.emit(out, op.clone(), &inner.operands, ty).map(Some),
            (Op::Convert | Op::Cast, Op::Convert)
                if is_lossless(out, &inner) && can_skip(op, out.ty(inner.operands[0]), out.ty(x), ty) =>
            {
                self.emit(out, op.clone(), &inner.operands, ty).map(Some)
            }
            (Op::Convert, Op::Convert) if changes_sign(out, &inner) && out.ty(inner.operands[0]) == ty => {
                Ok(Some(inner.operands[0]))
            }
            // These go where the data is int8.
            (Op::Reshape(_) | Op::Unary(Unary::Clamp { .. }), Op::Convert)
                if changes_sign(out, &inner) && ty.dtype() == DType::U8 && ty.element == out.element(x) =>
            {
                let above =
                    self.emit(out, op.clone(), &inner.operands, &ty.with_element(out.element(inner.operands[0])))?;
                self.emit(out, Op::Convert, &[above], ty).map(Some)
            }
            (Op::Bitcast(_), Op::Reshape(_) | Op::Bitcast(_)) => {
                let is_undone = out.ty(inner.operands[0]).element == ty.element;
                let op = if is_undone { Op::Reshape(ty.dims().to_vec()) } else { op.clone() };
                self.emit(out, op, &inner.operands, ty).map(Some)
            }
            (Op::Reshape(_), Op::Convert)
                if is_lossless(out, &inner) && leaves_carrier(out.ty(inner.operands[0]), ty) =>
            {
                let reshaped =
                    self.emit(out, op.clone(), &inner.operands, &ty.with_element(out.element(inner.operands[0])))?;
                self.emit(out, Op::Convert, &[reshaped], ty).map(Some)
            }
            (_, Op::Reshape(_)) if goes_above_reshape(out, op, inner.operands[0], ty) => {
                let above = out.ty(inner.operands[0]).with_element(ty.element.clone());
                let result = self.emit(out, op.clone(), &inner.operands, &above)?;
                self.emit(out, inner.op, &[result], ty).map(Some)
            }
            _ => Ok(None),
        }
    }
}

/// Whether a lossless conversion goes from the type that stands in to the one that it stands for.
fn leaves_carrier(from: &TensorType, to: &TensorType) -> bool {
    from.dtype() == DType::F32 || (from.dtype() == DType::I32 && to.dtype() != DType::F32) || to.dtype() == DType::Bool
}

/// A clamp goes to the op that can fuse it, and a conversion to a carrier leaves the reshape to that.
fn goes_above_reshape(out: &Program, op: &Op, source: Val, ty: &TensorType) -> bool {
    let from = out.ty(source);
    match op {
        Op::Unary(Unary::Clamp { .. }) => out.producer(source).is_some(),
        Op::Convert => !from.element.is_quantized() && !ty.element.is_quantized() && !leaves_carrier(from, ty),
        _ => false,
    }
}

/// Whether a conversion gives the same straight from `source` as by way of `middle`, which holds the same values.
fn can_skip(op: &Op, source: &TensorType, middle: &TensorType, result: &TensorType) -> bool {
    match op {
        // An integer wraps in a narrower type, and a float does not.
        Op::Cast => !(source.dtype().is_float() && middle.dtype().is_integer() && result.dtype().is_integer()),
        _ => !result.element.is_quantized() || source.dtype() == DType::F32,
    }
}

/// Given that the result has the type of the first operand.
fn is_identity(out: &Program, op: &Op, operands: &[Val]) -> bool {
    match op {
        Op::Reshape(_) | Op::Broadcast(_) | Op::Tile(_) | Op::Pad { .. } | Op::Cast | Op::Convert => true,
        Op::Concat { .. } => operands.len() == 1,
        Op::Slice(ranges) => {
            ranges.iter().zip(out.ty(operands[0]).dims()).all(|(range, length)| range.is_whole(length))
        }
        Op::Unary(Unary::Clamp { low, high }) => *low == f32::NEG_INFINITY && *high == f32::INFINITY,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cast_skips_the_carried_type_unless_it_wraps() {
        let steps = |result: DType| {
            let mut program = Program::new();
            let carried = program.input(TensorType::new(DType::F32, [4]));
            let integers = program.convert(carried, DType::I32).unwrap();
            program.outputs = vec![program.cast(integers, result).unwrap()];
            tidy(&program).unwrap().instrs().len()
        };
        assert_eq!([DType::F32, DType::Bool, DType::U8].map(steps), [0, 1, 2]);
    }
}
