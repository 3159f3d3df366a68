//! Chooses layouts and quantized kernels for a whole program, in one pass.
//!
//! A transpose or a dequantization is not made where it stands, but owed. Ops that can work in any layout, or on the
//! steps, pass the debt on, and it is paid only where an op cannot.

use std::collections::HashMap;

use inseam_ir::{DType, Dim, Element, Granularity, Quantization, Tensor};
use inseam_ops::{Instr, Op, Program, Result, Unary, Val};

use super::{Draft, Obstacle, weights};
use crate::Interval;
use crate::core::{Tidier, inverse, permuted, units};
use crate::legalize::Search;

/// A value of the source: `val` transposed by `layout`, and with `is_real` also dequantized.
#[derive(Clone)]
struct Held {
    val: Val,
    layout: Vec<usize>,
    is_real: bool,
}

struct Arranger<'a, 's> {
    search: &'a Search<'s>,
    source: &'a Program,
    out: Program,
    tidier: Tidier,
    held: HashMap<Val, Held>,
    /// For floats that are only moved and then quantized: the type that they end in.
    ends: HashMap<Val, Element>,
}

pub(super) fn arrange(
    search: &Search<'_>,
    Draft { program: source, origins }: &Draft,
) -> std::result::Result<Draft, Obstacle> {
    let (reads, mut result) = (needed_reads(source), Draft::default());
    let ends = quantized_ends(source, &reads);
    let mut arranger =
        Arranger { search, source, out: Program::new(), tidier: Tidier::keeping_weights(), held: HashMap::new(), ends };
    for &input in source.inputs() {
        let val = arranger.out.input(source.ty(input).clone());
        arranger.held.insert(input, arranger.plain(val));
    }
    let failed = |location: &inseam_ir::Location, why: inseam_ops::Undefined| Obstacle {
        location: location.clone(),
        reason: why.to_string(),
        is_dynamic: false,
    };
    let mut last = Default::default();
    for (instr, origin) in
        source.instrs().iter().zip(origins).filter(|(it, _)| it.results.iter().any(|val| reads.contains_key(val)))
    {
        let results = arranger.instr(instr).map_err(|why| failed(origin, why))?;
        arranger.held.extend(instr.results.iter().copied().zip(results));
        result.origins.resize(arranger.out.instrs().len(), origin.clone());
        last = origin.clone();
    }
    let outputs = source.outputs.iter().map(|&val| arranger.paid(val)).collect::<Result<_>>();
    result.program = arranger.out;
    result.program.outputs = outputs.map_err(|why| failed(&last, why))?;
    result.attribute(&last);
    Ok(result)
}

/// How often each value is read on the way to an output.
pub(super) fn needed_reads(program: &Program) -> HashMap<Val, usize> {
    let mut reads = HashMap::new();
    program.outputs.iter().for_each(|&val| *reads.entry(val).or_default() += 1);
    for instr in program.instrs().iter().rev() {
        if instr.results.iter().any(|val| reads.contains_key(val)) {
            instr.operands.iter().for_each(|&val| *reads.entry(val).or_default() += 1);
        }
    }
    reads
}

fn quantized_ends(program: &Program, reads: &HashMap<Val, usize>) -> HashMap<Val, Element> {
    let mut ends = HashMap::new();
    for Instr { op, operands, results } in program.instrs().iter().rev().filter(|instr| instr.results.len() == 1) {
        let end = match op {
            Op::Convert => Some(program.element(results[0])).filter(Element::is_quantized),
            Op::Transpose(_) | Op::Reshape(_) | Op::Unary(Unary::Clamp { .. }) => ends.get(&results[0]).cloned(),
            _ => None,
        };
        let is_only_reader =
            reads.contains_key(&results[0]) && operands.first().is_some_and(|x| reads.get(x) == Some(&1));
        ends.extend(end.filter(|_| is_only_reader).map(|element| (operands[0], element)));
    }
    ends
}

impl Arranger<'_, '_> {
    fn plain(&self, val: Val) -> Held {
        Held { val, layout: (0..self.out.rank(val)).collect(), is_real: false }
    }

    fn get(&mut self, val: Val) -> Held {
        if let Some(tensor) = self.source.tensor(val).filter(|_| !self.held.contains_key(&val)) {
            let constant = self.out.constant(tensor.clone());
            self.held.insert(val, self.plain(constant));
        }
        self.held[&val].clone()
    }

    fn emit(&mut self, op: Op, operands: &[Val], element: Element) -> Result<Val> {
        let mut trial = Program::new();
        let inputs = Vec::from_iter(operands.iter().map(|&val| trial.input(self.out.ty(val).clone())));
        let result = trial.emit_as(op.clone(), &inputs, element)?;
        self.tidier.emit(&mut self.out, op, operands, trial.ty(result))
    }

    /// The stored tensor whose transpose by `layout` is the value, which gets unit axes in front up to that rank.
    fn stored_in(&mut self, held: &Held, layout: &[usize]) -> Result<Val> {
        let (added, mut val) = (layout.len().saturating_sub(held.layout.len()), held.val);
        if held.layout.is_empty() || (layout.is_sorted() && held.layout.is_sorted()) {
            return Ok(val);
        }
        if added > 0 {
            val = self.moved(Op::Reshape([vec![Dim::Fixed(1); added], self.out.dims(val)].concat()), val)?;
        }
        let own = Vec::from_iter((0..added).chain(held.layout.iter().map(|axis| axis + added)));
        let permutation = Vec::from_iter(inverse(layout).into_iter().map(|axis| own[axis]));
        if permutation.is_sorted() { Ok(val) } else { self.moved(Op::Transpose(permutation), val) }
    }

    fn moved(&mut self, op: Op, x: Val) -> Result<Val> {
        match self
            .out
            .tensor(x)
            .map(|stored| weights::moved(&op, stored).ok_or_else(|| inseam_eval::real_values(stored)))
        {
            Some(Ok(tensor)) => Ok(self.out.constant(tensor)),
            Some(Err(Some(floats))) => {
                let floats = self.out.constant(floats);
                self.emit(op, &[floats], DType::F32.into())
            }
            _ => self.emit(op, &[x], self.out.element(x)),
        }
    }

    fn real(&mut self, stored: Val, is_real: bool) -> Result<Val> {
        let is_kept_narrow = |it: &&Tensor| it.element_count() >= weights::MIN_NARROW && it.dtype() != DType::I32;
        match self.out.tensor(stored) {
            _ if !is_real || self.out.ty(stored).dtype() == DType::F32 => Ok(stored),
            Some(tensor) if is_kept_narrow(&tensor) => {
                let packed = self.out.constant(weights::packed(tensor));
                self.out.convert(packed, DType::F32)
            }
            Some(tensor) if let Some(floats) = inseam_eval::real_values(tensor) => Ok(self.out.constant(floats)),
            _ => self.emit(Op::Convert, &[stored], DType::F32.into()),
        }
    }

    /// The value as the source has it.
    fn paid(&mut self, val: Val) -> Result<Val> {
        let held = self.get(val);
        let stored = self.stored_in(&held, &Vec::from_iter(0..held.layout.len()))?;
        self.real(stored, held.is_real)
    }

    fn instr(&mut self, instr: &Instr) -> Result<Vec<Held>> {
        let operands = Vec::from_iter(instr.operands.iter().map(|&val| self.get(val)));
        let (&[result], Some(x), false) = (&instr.results[..], operands.first(), instr.op.needs_module()) else {
            let paid = instr.operands.iter().map(|&val| self.paid(val)).collect::<Result<Vec<_>>>()?;
            return Ok(self.out.emit_copy(self.source, instr, &paid)?.into_iter().map(|val| self.plain(val)).collect());
        };
        let (element, stored) = (self.source.element(result), self.out.element(x.val));
        let is_widened = stored.is_quantized() || (stored.dtype == DType::F16 && self.out.tensor(x.val).is_some());
        let is_idle_clamp = |low: f32, high: f32| {
            let range = Interval::of_element(&stored);
            x.is_real
                && stored.per_tensor().is_some_and(|(step, _)| {
                    f64::from(low) < range.low + step / 2.0 && f64::from(high) > range.high - step / 2.0
                })
        };
        Ok(vec![match instr.op {
            Op::Transpose(ref permutation) => {
                Held { layout: permutation.iter().map(|&axis| x.layout[axis]).collect(), ..x.clone() }
            }
            Op::Reshape(ref dims) => self.reshaped(x, dims)?,
            Op::Convert if is_widened && element.dtype == DType::F32 => Held { is_real: true, ..x.clone() },
            Op::Convert if x.is_real && stored == element => Held { is_real: false, ..x.clone() },
            Op::Unary(Unary::Clamp { low, high }) if is_idle_clamp(low, high) => x.clone(),
            _ => self.computed(instr, operands, element)?,
        }])
    }

    /// Axes that are merged or split stay together, where the last of them lay.
    fn reshaped(&mut self, x: &Held, to: &[Dim]) -> Result<Held> {
        let from = Vec::from_iter(x.layout.iter().map(|&axis| self.out.ty(x.val).dims()[axis].clone()));
        let mut blocks = blocks(&from, to).unwrap_or_else(|| vec![(0..from.len(), 0..to.len())]);
        let place =
            |axes: std::ops::Range<usize>| axes.filter(|&axis| !from[axis].is(1)).map(|axis| x.layout[axis]).max();
        let mut last = None;
        let mut places = Vec::from_iter(blocks.iter().map(|(axes, _)| {
            last = place(axes.clone()).or(last);
            last
        }))
        .into_iter();
        blocks.sort_by_cached_key(|_| places.next());
        let (old, new): (Vec<_>, Vec<_>) = blocks.into_iter().unzip();
        let [old, new] = [old, new].map(|ranges| Vec::from_iter(ranges.into_iter().flatten()));
        let stored = self.stored_in(x, &inverse(&old))?;
        let val = self.moved(Op::Reshape(new.iter().map(|&axis| to[axis].clone()).collect()), stored)?;
        Ok(Held { val, layout: inverse(&new), is_real: x.is_real })
    }

    /// The layout of the largest operand that is computed, if the op can work in that.
    fn layout_for(&self, instr: &Instr, operands: &[Held]) -> Option<(Op, Vec<usize>, Vec<usize>)> {
        let rank =
            if instr.op.is_elementwise() { self.source.rank(instr.results[0]) } else { operands[0].layout.len() };
        let size = |held: &Held| {
            self.out.ty(held.val).dims().iter().fold(1.0, |size, dim| size * dim.fixed().unwrap_or(64) as f64)
        };
        let computed = operands.iter().filter(|held| held.layout.len() == rank && self.out.tensor(held.val).is_none());
        let leader = computed.max_by_key(|held| (size(held) as u64, !held.layout.is_sorted()))?;
        let layout = Some(leader.layout.clone()).filter(|layout| !layout.is_sorted())?;
        let dropping = |axes: &[usize]| {
            let left = Vec::from_iter((0..rank).filter(|axis| !axes.contains(axis)).map(|axis| layout[axis]));
            Vec::from_iter(left.iter().map(|own| left.iter().filter(|other| *other < own).count()))
        };
        let (op, result) = match instr.op.clone() {
            Op::Reduce { kind, axes, keep_dims } => {
                let mut stored = Vec::from_iter(axes.iter().map(|&axis| layout[axis]));
                stored.sort_unstable();
                (Op::Reduce { kind, axes: stored, keep_dims }, dropping(if keep_dims { &[] } else { &axes }))
            }
            Op::ArgExtreme { greatest, axis } => (Op::ArgExtreme { greatest, axis: layout[axis] }, dropping(&[axis])),
            Op::Softmax { axis, beta } if layout[axis] + 1 == rank => {
                (Op::Softmax { axis: rank - 1, beta }, layout.clone())
            }
            Op::LogSoftmax { axis } if layout[axis] + 1 == rank => (Op::LogSoftmax { axis: rank - 1 }, layout.clone()),
            Op::Gather { axis, batch_dims: 0 } if operands[1].layout.len() == 1 => {
                (Op::Gather { axis: layout[axis], batch_dims: 0 }, layout.clone())
            }
            Op::Tile(counts) => {
                (Op::Tile(inverse(&layout).into_iter().map(|axis| counts[axis]).collect()), layout.clone())
            }
            Op::Broadcast(dims) if dims.len() == rank => {
                (Op::Broadcast(inverse(&layout).into_iter().map(|axis| dims[axis].clone()).collect()), layout.clone())
            }
            op => (permuted(&op, &inverse(&layout))?, layout.clone()),
        };
        Some((op, layout, result))
    }

    fn computed(&mut self, instr: &Instr, mut operands: Vec<Held>, element: Element) -> Result<Held> {
        // Float16 is only stored, and no op moves it.
        let chosen = self.layout_for(instr, &operands).filter(|_| element.dtype != DType::F16);
        let mut op = chosen.as_ref().map_or(&instr.op, |(op, ..)| op).clone();
        if let Op::MatMul { transpose_rhs, .. } = &mut op
            && let (matrix, Some(_)) = (operands[1].layout.clone(), self.out.tensor(operands[1].val))
            && matrix.len() == 2
        {
            // Weights have a row for each output.
            operands[1].layout =
                if std::mem::replace(transpose_rhs, true) { matrix } else { vec![matrix[1], matrix[0]] };
        }
        let mut stored = Vec::new();
        for (position, held) in operands.iter().enumerate() {
            let follows = position == 0 || !matches!(op, Op::Gather { .. });
            let layout = chosen.as_ref().filter(|_| follows).map(|(_, layout, _)| layout.clone());
            stored.push(self.stored_in(held, &layout.unwrap_or_else(|| (0..held.layout.len()).collect()))?);
        }
        self.flatten_into_weights(&op, &mut stored)?;
        let (val, is_real) = match self.on_steps(instr, &op, &operands, &stored)? {
            Some(val) => (val, true),
            None => {
                // Kernels want these filters in an order of their own, and only constants can be put in that.
                let reorders = matches!(&op, Op::Conv { groups, window, .. } if *groups > 1 || window.len() > 2);
                if let Some(floats) =
                    stored.get(1).filter(|_| reorders).and_then(|&it| inseam_eval::real_values(self.out.tensor(it)?))
                {
                    stored[1] = self.out.constant(floats);
                }
                let reals = stored.into_iter().zip(&operands).map(|(val, held)| self.real(val, held.is_real));
                let reals = reals.collect::<Result<Vec<_>>>()?;
                (self.emit(op, &reals, element)?, false)
            }
        };
        Ok(chosen.map_or(Held { is_real, ..self.plain(val) }, |(.., layout)| Held { val, layout, is_real }))
    }

    /// An image that is flattened for a product need not be transposed: the weights' columns can be.
    fn flatten_into_weights(&mut self, op: &Op, operands: &mut [Val]) -> Result<()> {
        let producer = |val: Val| self.out.producer(val).cloned();
        let Op::MatMul { transpose_lhs: false, transpose_rhs: true, .. } = op else { return Ok(()) };
        let Some(Instr { op: Op::Reshape(flat), operands: image, .. }) = producer(operands[0]) else { return Ok(()) };
        let Some(Instr { op: Op::Transpose(order), operands: source, .. }) = producer(image[0]) else { return Ok(()) };
        let (dims, matrix) = (self.out.dims(image[0]), self.out.dims(operands[1]));
        if flat.len() == 2
            && matrix.len() == 2
            && order[0] == 0
            && flat[0] == dims[0]
            && self.out.tensor(operands[1]).is_some()
        {
            let split = self.moved(Op::Reshape([&matrix[..1], &dims[1..]].concat()), operands[1])?;
            let reordered = self.moved(Op::Transpose(inverse(&order)), split)?;
            operands[1] = self.moved(Op::Reshape(matrix), reordered)?;
            operands[0] = self.moved(Op::Reshape(flat), source[0])?;
        }
        Ok(())
    }

    /// The op on quantized operands, if that is what it stands for and the format has it.
    fn on_steps(&mut self, instr: &Instr, op: &Op, operands: &[Held], stored: &[Val]) -> Result<Option<Val>> {
        let has_weights = matches!(op, Op::Conv { .. } | Op::ConvTranspose { .. } | Op::MatMul { .. });
        let is_steps =
            |position: usize| operands[position].is_real && self.out.element(stored[position]).is_quantized();
        let is_bias = |position: usize| has_weights && position == 2 && self.out.tensor(stored[2]).is_some();
        let is_index = |position: usize| self.source.ty(instr.operands[position]).dtype().is_integer();
        let is_fill = |position: usize| {
            matches!(op, Op::Pad { .. })
                && self.out.tensor(stored[position]).and_then(Tensor::uniform_value) == Some(0.0)
        };
        let own = self.out.element(stored[0]);
        let picks = op.is_movement() || matches!(op, Op::Gather { .. });
        let element = if picks { Some(own.clone()) } else { self.ends.get(&instr.results[0]).cloned() };
        let is_quantized =
            is_steps(0) && (1..stored.len()).all(|at| is_steps(at) || is_bias(at) || is_index(at) || is_fill(at));
        let Some(element) = element.filter(|_| is_quantized && own.per_tensor().is_some() && *op != Op::Convert) else {
            return Ok(None);
        };
        let mut stored = stored.to_vec();
        if matches!(op, Op::Pad { .. }) && stored.len() > 1 && !is_steps(1) {
            stored[1] = self.out.scalar_like(stored[0], 0.0)?;
        }
        if has_weights && stored.len() > 2 {
            let Some(bias) = self.bias(&own, &stored) else { return Ok(None) };
            stored[2] = self.out.constant(bias);
        }
        let mut trial = Program::new();
        let copy = |&val: &Val| match self.out.tensor(val) {
            Some(tensor) => trial.constant(tensor.clone()),
            None => trial.input(self.out.ty(val).clone()),
        };
        let copies = Vec::from_iter(stored.iter().map(copy));
        let Ok(result) = trial.emit_as(op.clone(), &copies, element.clone()) else { return Ok(None) };
        trial.outputs = vec![result];
        let has_window = matches!(op, Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Pool { .. });
        let bounds = Vec::from_iter(trial.inputs().iter().map(|&val| Interval::of_element(&trial.element(val))));
        let has_kernel = units(&trial).iter().all(|unit| self.search.selector.price(&trial, unit).is_accepted())
            || (has_window && self.search.can_legalize(&trial, &bounds));
        has_kernel.then(|| self.emit(op.clone(), &stored, element)).transpose()
    }

    /// In the steps of the sums that it is added to.
    fn bias(&self, x: &Element, operands: &[Val]) -> Option<Tensor> {
        let ((input, _), weights) = (x.per_tensor()?, self.out.element(operands[1]).quantization?);
        let scales = Vec::from_iter(weights.scales.iter().map(|weight| f64::from((input * weight) as f32)));
        let granularity = if scales.len() == 1 { Granularity::Tensor } else { Granularity::Axis(0) };
        let quantization = Quantization { zero_points: vec![0; scales.len()], scales: scales.clone(), granularity };
        let (bias, dtype) =
            (self.out.tensor(operands[2])?, if x.dtype == DType::I16 { DType::I64 } else { DType::I32 });
        let reals = inseam_eval::real_values(bias)?.to_floats()?;
        let steps = reals.into_iter().zip(scales.iter().cycle()).map(|(real, scale)| (real / scale).round() as i64);
        let steps =
            Some(Vec::from_iter(steps)).filter(|steps| steps.iter().all(|&step| i32::try_from(step).is_ok()))?;
        Some(Tensor::from_ints(Element::with_quantization(dtype, quantization), bias.shape().to_vec(), &steps))
    }
}

type Axes = std::ops::Range<usize>;

/// The shortest runs of axes, before and after a reshape, that hold the same elements. A unit axis is a run by itself.
fn blocks(from: &[Dim], to: &[Dim]) -> Option<Vec<(Axes, Axes)>> {
    let (mut blocks, mut old, mut new) = (Vec::new(), 0, 0);
    while old < from.len() || new < to.len() {
        let ends =
            (old..=from.len()).flat_map(|a| (new..=to.len()).map(move |b| (a, b))).filter(|&end| end != (old, new));
        let is_block =
            |&(a, b): &(usize, usize)| Dim::product(&from[old..a]).provably_equals(&Dim::product(&to[new..b]));
        let (a, b) = ends.filter(is_block).min_by_key(|(a, b)| a + b)?;
        blocks.push((old..a, new..b));
        (old, new) = (a, b);
    }
    Some(blocks).filter(|_| !from.iter().any(|dim| dim.is(0)))
}
