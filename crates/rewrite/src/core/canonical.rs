//! Brings a program into its plainest form, with no regard for any target.

use std::collections::{HashMap, HashSet};

use inseam_ir::{Dim, TensorType};
use inseam_ops::{Instr, Op, Program, Result, SliceAxis, Val, broadcast_dims, prune, rebuild};

use super::tidy;
use super::tidy::Tidier;
use super::view::View;

/// Composes chains of data movement, looks through joins, and leaves broadcasting to the ops that can do it.
pub(crate) fn canonicalize(program: &Program) -> Result<Program> {
    if !program.vals().all(|val| program.ty(val).is_static()) {
        return tidy(program);
    }
    let is_view = |instr: &&Instr| instr.op.is_movement() || matches!(instr.op, Op::Gather { .. });
    let computed_on = program.instrs().iter().filter(|instr| !is_view(instr)).flat_map(|instr| &instr.operands);
    let needed: HashSet<Val> = computed_on.chain(&program.outputs).copied().collect();
    let mut composer = Composer::default();
    let composed = rebuild(program, |out, instr, operands| {
        let [result] = instr.results[..] else { return out.emit_copy(program, instr, operands) };
        // What is moved for another reader anyway is the cheapest place to start from.
        for (original, copy) in instr.operands.iter().zip(operands) {
            if needed.contains(original)
                && composer.views.get(copy).is_some_and(|(source, view)| !is_whole(out, *source, view))
            {
                composer.views.remove(copy);
            }
        }
        Ok(vec![composer.emit(out, &instr.op, operands, program.ty(result))?])
    })?;
    tidy(&prune(&composed)?)
}

fn is_whole(out: &Program, source: Val, view: &View) -> bool {
    out.ty(source).element_count().is_some_and(|count| *view == View::whole(count))
}

#[derive(Default)]
struct Composer {
    tidier: Tidier,
    /// Values that are a view of an earlier one.
    views: HashMap<Val, (Val, View)>,
}

impl Composer {
    fn emit(&mut self, out: &mut Program, op: &Op, operands: &[Val], ty: &TensorType) -> Result<Val> {
        let simpler = match op {
            _ if ty.element_count() == Some(0) => None,
            Op::Gather { axis, batch_dims: 0 } => self.gather_as_slice(out, *axis, operands, ty)?,
            Op::Concat { axis } => Some(self.join(out, *axis, operands, ty)?),
            Op::Slice(ranges)
                if out.producer(operands[0]).is_some_and(|instr| matches!(instr.op, Op::Concat { .. })) =>
            {
                self.slice_parts(out, ranges, operands[0], ty)?
            }
            Op::Binary(_) | Op::Select => return self.elementwise(out, op, operands, ty),
            _ => None,
        };
        match simpler {
            Some(result) => Ok(result),
            None if op.is_movement() && ty.element_count() != Some(0) => self.movement(out, op, operands, ty),
            None => self.tidier.emit(out, op.clone(), operands, ty),
        }
    }

    fn view_of(&self, out: &Program, x: Val) -> Result<(Val, View)> {
        Ok(self.views.get(&x).cloned().unwrap_or((x, View::whole(out.shape(x)?.iter().product()))))
    }

    fn movement(&mut self, out: &mut Program, op: &Op, operands: &[Val], ty: &TensorType) -> Result<Val> {
        let (x, result) = (operands[0], ty.shape().unwrap_or_default());
        let shape = out.shape(x)?;
        let has_one_scale = !ty.element.is_quantized() || ty.element.per_tensor().is_some();
        if has_one_scale && !shape.contains(&0) {
            let (source, view) = self.view_of(out, x)?;
            if source != x
                && let Some(composed) = view.then(op, &shape, &result)
                && let Some(val) = self.realize(out, source, composed, ty)?
            {
                return Ok(val);
            }
        }
        let val = self.tidier.emit(out, op.clone(), operands, ty)?;
        if has_one_scale && val != x && !shape.contains(&0) && out.tensor(val).is_none() {
            self.views
                .extend(View::whole(shape.iter().product()).then(op, &shape, &result).map(|view| (val, (x, view))));
        }
        Ok(val)
    }

    fn realize(&mut self, out: &mut Program, source: Val, view: View, ty: &TensorType) -> Result<Option<Val>> {
        let Some(ops) = view.to_ops(&out.shape(source)?, &ty.shape().unwrap_or_default()) else { return Ok(None) };
        let val = ops.into_iter().try_fold(source, |val, op| out.emit(op, &[val]))?;
        let val = if is_whole(out, source, &view) && out.ty(source) == ty { source } else { val };
        if val != source {
            self.views.insert(val, (source, view));
        }
        Ok(Some(val))
    }

    /// Constant indices at even distances are a slice.
    fn gather_as_slice(
        &mut self,
        out: &mut Program,
        axis: usize,
        operands: &[Val],
        ty: &TensorType,
    ) -> Result<Option<Val>> {
        let Some(indices) = out.tensor(operands[1]).and_then(|tensor| tensor.to_ints()) else { return Ok(None) };
        let step = indices.get(1).map_or(1, |second| second.saturating_sub(indices[0]));
        let mut dims = out.dims(operands[0]);
        let is_inside = |index: &i64| dims[axis].fixed().is_some_and(|length| (0..length).contains(index));
        if step <= 0 || !indices.iter().all(is_inside) || indices.windows(2).any(|pair| pair[1] - pair[0] != step) {
            return Ok(None);
        }
        let mut ranges: Vec<SliceAxis> = dims.iter().map(SliceAxis::whole).collect();
        dims[axis] = indices.len().into();
        ranges[axis] = SliceAxis { start: indices[0].into(), step, length: dims[axis].clone() };
        let part = self.emit(out, &Op::Slice(ranges), &operands[..1], &ty.with_dims(dims))?;
        self.emit(out, &Op::Reshape(ty.dims().to_vec()), &[part], ty).map(Some)
    }

    fn join(&mut self, out: &mut Program, axis: usize, operands: &[Val], ty: &TensorType) -> Result<Val> {
        let parts: Vec<Val> =
            operands.iter().copied().filter(|&part| out.ty(part).element_count() != Some(0)).collect();
        let views: Vec<(Val, View)> = parts.iter().map(|&part| self.view_of(out, part)).collect::<Result<_>>()?;
        let (source, shape) = (views[0].0, out.shape(parts[0])?);
        if views.iter().all(|(other, _)| *other == source)
            && parts.iter().all(|&part| out.ty(part) == out.ty(parts[0]))
            && parts.iter().any(|&part| part != parts[0])
            && let Some(view) = View::joined(&views.iter().map(|(_, view)| view).collect::<Vec<_>>(), &shape, axis)
            && let Some(val) = self.realize(out, source, view, ty)?
        {
            return Ok(val);
        }
        self.tidier.emit(out, Op::Concat { axis }, &parts, ty)
    }

    /// Takes a slice of a join from the parts, if it cuts at most one of them.
    fn slice_parts(
        &mut self,
        out: &mut Program,
        ranges: &[SliceAxis],
        joined: Val,
        ty: &TensorType,
    ) -> Result<Option<Val>> {
        let Some(Instr { op: Op::Concat { axis }, operands: parts, .. }) = out.producer(joined).cloned() else {
            return Ok(None);
        };
        let (Some(start), Some(length), 1) =
            (ranges[axis].start.fixed(), ranges[axis].length.fixed(), ranges[axis].step)
        else {
            return Ok(None);
        };
        let (mut cuts, mut position) = (Vec::new(), 0);
        for part in parts {
            let size = out.shape(part)?[axis] as i64;
            let (from, to) = (start.max(position), (start + length).min(position + size));
            if from < to {
                let mut ranges = ranges.to_vec();
                ranges[axis] = SliceAxis::range(from - position, to - from);
                cuts.push((part, ranges));
            }
            position += size;
        }
        let is_cut = |(part, ranges): &&(Val, Vec<SliceAxis>)| {
            out.tensor(*part).is_none()
                && !ranges.iter().zip(out.ty(*part).dims()).all(|(range, length)| range.is_whole(length))
        };
        if cuts.iter().filter(is_cut).count() > 1 {
            return Ok(None);
        }
        let mut pieces = Vec::new();
        for (part, ranges) in cuts {
            let piece = ty.with_dims(ranges.iter().map(|range| range.length.clone()));
            pieces.push(self.emit(out, &Op::Slice(ranges), &[part], &piece)?);
        }
        self.join(out, axis, &pieces, ty).map(Some)
    }

    /// Narrows each operand that another one broadcasts anyway.
    fn elementwise(&mut self, out: &mut Program, op: &Op, operands: &[Val], ty: &TensorType) -> Result<Val> {
        let mut operands = operands.to_vec();
        for position in 0..operands.len() {
            let x = operands[position];
            let narrow = match (out.producer(x), out.tensor(x)) {
                (Some(Instr { op: Op::Broadcast(_), operands, .. }), _) => operands[0],
                (_, Some(tensor)) if tensor.element_count() > 1 => {
                    tensor.uniform().map_or(x, |scalar| out.constant(scalar))
                }
                _ => continue,
            };
            operands[position] = narrow;
            let dims =
                operands.iter().try_fold(Vec::<Dim>::new(), |dims, &val| broadcast_dims(&dims, out.ty(val).dims()))?;
            if dims != ty.dims() {
                operands[position] = x;
            }
        }
        self.tidier.emit(out, op.clone(), &operands, ty)
    }
}

#[cfg(test)]
mod tests {
    use inseam_ir::{DType, Tensor};

    use super::*;
    use crate::core::evaluate;

    fn random_move(rng: &mut fastrand::Rng, program: &mut Program, x: Val) -> Val {
        let shape = program.shape(x).unwrap();
        let axis = rng.usize(..shape.len());
        match rng.usize(..7) {
            0 | 1 => {
                let (mut left, mut lengths) = (shape.iter().product::<usize>(), Vec::new());
                for factor in (0..rng.usize(..6)).map(|_| rng.usize(1..5)) {
                    lengths.extend(left.is_multiple_of(factor).then(|| (left /= factor, factor).1));
                }
                lengths.insert(rng.usize(..=lengths.len()), left);
                program.reshape(x, lengths)
            }
            2 | 3 => {
                let mut permutation: Vec<usize> = (0..shape.len()).collect();
                rng.shuffle(&mut permutation);
                program.transpose(x, &permutation)
            }
            4 => {
                let (start, step) = (rng.usize(..shape[axis]), rng.usize(1..4));
                let length = rng.usize(1..=(shape[axis] - start).div_ceil(step));
                program.slice_axis(x, axis, SliceAxis { start: start.into(), step: step as i64, length: length.into() })
            }
            5 => program.emit(
                Op::Broadcast(
                    shape.iter().map(|&length| if length == 1 { rng.usize(1..3) } else { length }.into()).collect(),
                ),
                &[x],
            ),
            _ => {
                let parts: Vec<Val> = (0..shape[axis].min(3))
                    .map(|at| program.slice_axis(x, axis, SliceAxis::range(at, 1)).unwrap())
                    .collect();
                program.emit(Op::Concat { axis: rng.usize(..shape.len()) }, &parts)
            }
        }
        .unwrap()
    }

    /// Data movement is the same function if it gives the same result on a tensor of positions.
    #[test]
    fn composed_movement_moves_the_same_elements() {
        let positions = Tensor::from_ints(DType::I32, vec![4, 6, 6], &Vec::from_iter(0..144));
        let (mut rng, mut before, mut after) = (fastrand::Rng::with_seed(3), 0, 0);
        for _ in 0..3000 {
            let mut program = Program::new();
            let x = program.input(positions.ty());
            program.outputs = vec![(0..rng.usize(1..7)).fold(x, |x, _| random_move(&mut rng, &mut program, x))];
            let composed = canonicalize(&program).unwrap();
            let [expected, found] =
                [&program, &composed].map(|program| evaluate(program, std::slice::from_ref(&positions)).unwrap());
            assert_eq!(expected, found, "{program}became\n{composed}");
            (before, after) = (before + program.instrs().len(), after + composed.instrs().len());
        }
        assert!(after * 4 < before * 3, "{before} ops became {after}");
    }
}
