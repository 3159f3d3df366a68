//! Ops that work on whole lines along one axis.

use std::cmp::Ordering;

use bytemuck::Pod;
use inseam_ir::DType;
use inseam_ops::Op;

use super::numbers::{WIDENED_AT_ONCE, Wide, greater, read, widened, write};
use super::parallel::{ELEMENT_COST, split};
use super::simd::{fold_lanes, vectorized, widely};
use super::{Arg, Kernel, KernelSpec, kernel, math, movement, quantized, then, through};
use crate::buffer::{view, view_mut, zeroed};
use crate::error::{Result, fail};

/// A plain kernel in which `f` makes each line of the result from the same line of the operand.
fn by_line<W: Wide>(
    axis: usize,
    spec: &KernelSpec<'_>,
    f: impl Fn(&[W], &mut [W]) + Send + Sync + 'static,
) -> Result<Kernel> {
    let ([outer, length, inner], count) = (spec.operands[0].around(axis), spec.result.count());
    let (from, to, made) = (spec.operands[0].dtype(), spec.result.dtype(), count / (outer * inner));
    let blocks = WIDENED_AT_ONCE.div_ceil((length * inner).max(1));
    let some_blocks = move |bytes: &[u8], out: &mut [u8]| {
        let (values, mut results) = (read::<W>(from, bytes)?, zeroed::<W>(out.len() / to.size())?);
        let (mut line, mut result, outer) = (zeroed(length)?, zeroed(made)?, results.len() / (made * inner));
        for (block, offset) in (0..outer).flat_map(|block| (0..inner).map(move |offset| (block, offset))) {
            line.iter_mut().enumerate().for_each(|(i, x)| *x = values[(block * length + i) * inner + offset]);
            f(&line, &mut result);
            result.iter().enumerate().for_each(|(i, &x)| results[(block * made + i) * inner + offset] = x);
        }
        write(to, &results, out);
        Ok(())
    };
    let [read_bytes, written_bytes] = [length * inner * from.size(), made * inner * to.size()];
    kernel(move |inputs, out| {
        split(out, written_bytes, ELEMENT_COST * length * inner, &|first, out| {
            let operands =
                inputs[0][first * read_bytes..][..out.len() / written_bytes * read_bytes].chunks(blocks * read_bytes);
            operands.zip(out.chunks_mut(blocks * written_bytes)).try_for_each(|(bytes, out)| some_blocks(bytes, out))
        })
    })
}

fn require_one_scale(spec: &KernelSpec<'_>) -> Result<DType> {
    let x = &spec.operands[0];
    if x.is_quantized() && x.element.per_tensor().is_none() {
        fail!(Unsupported, "ordering numbers of different scales");
    }
    Ok(x.dtype())
}

pub fn arg_extreme(greatest: bool, axis: usize, spec: &KernelSpec<'_>) -> Result<Kernel> {
    fn plain<W: Wide>(greatest: bool, axis: usize, spec: &KernelSpec<'_>) -> Result<Kernel> {
        by_line(axis, spec, move |line: &[W], out| out[0] = W::from_int(first_extreme(line, greatest) as i128))
    }
    /// Along the last axis, as for the class of each pixel, lines are read where they lie.
    fn rows<T: Pod + PartialOrd>(greatest: bool, length: usize, result: DType) -> Result<Kernel> {
        kernel(move |inputs, out| {
            split(out, result.size(), ELEMENT_COST * length, &|first, out| {
                let mut lines = view::<T>(inputs[0])[first * length..].chunks_exact(length);
                for out in out.chunks_mut(WIDENED_AT_ONCE * result.size()) {
                    let lines = lines.by_ref().take(out.len() / result.size());
                    write(result, &Vec::from_iter(lines.map(|line| first_extreme(line, greatest) as i128)), out);
                }
                Ok(())
            })
        })
    }
    let ([_, length, inner], result) = (spec.operands[0].around(axis), spec.result.dtype());
    if length == 0 {
        fail!(Invalid, "an empty axis has no extreme");
    }
    match (require_one_scale(spec)?, inner) {
        (DType::F32, 1) => rows::<f32>(greatest, length, result),
        (DType::I8, 1) => rows::<i8>(greatest, length, result),
        (DType::U8, 1) => rows::<u8>(greatest, length, result),
        (dtype, _) => widened!(dtype, plain(greatest, axis, spec)),
    }
}

fn first_extreme<T: Copy + PartialOrd>(line: &[T], greatest: bool) -> usize {
    let step = |best: (usize, T), (at, &x): (usize, &T)| {
        std::hint::select_unpredictable(if greatest { x > best.1 } else { x < best.1 }, (at, x), best)
    };
    line.iter().enumerate().fold((0, line[0]), step).0
}

pub fn top_k(k: usize, spec: &KernelSpec<'_>) -> Result<Kernel> {
    fn plain<W: Wide>(k: usize, spec: &KernelSpec<'_>) -> Result<Kernel> {
        let gives_values = spec.which == 0;
        by_line(spec.result.shape.len() - 1, spec, move |line: &[W], out| {
            // NaN counts as the greatest, which makes the order total.
            let falling = |a: W, b: W| b.partial_cmp(&a).unwrap_or_else(|| b.is_nan().cmp(&a.is_nan()));
            let order = |a: &usize, b: &usize| -> Ordering { falling(line[*a], line[*b]).then(a.cmp(b)) };
            let mut positions: Vec<usize> = (0..line.len()).collect();
            positions.select_nth_unstable_by(k - 1, order);
            positions[..k].sort_by(order);
            for (out, &at) in out.iter_mut().zip(&positions) {
                *out = if gives_values { line[at] } else { W::from_int(at as i128) };
            }
        })
    }
    widened!(require_one_scale(spec)?, plain(k, spec))
}

pub fn cumulative_sum(op: &Op, axis: usize, exclusive: bool, reverse: bool, spec: &KernelSpec<'_>) -> Result<Kernel> {
    fn plain<W: Wide>(axis: usize, exclusive: bool, reverse: bool, spec: &KernelSpec<'_>) -> Result<Kernel> {
        by_line(axis, spec, move |line: &[W], out| {
            let mut total = W::ZERO;
            for i in (0..line.len()).map(|i| if reverse { line.len() - 1 - i } else { i }) {
                out[i] = if exclusive { total } else { total.plus(line[i]) };
                total = total.plus(line[i]);
            }
        })
    }
    if spec.is_quantized() {
        return through(DType::F32, op, spec);
    }
    widened!(spec.result.dtype(), plain(axis, exclusive, reverse, spec))
}

pub fn softmax(op: &Op, axis: usize, beta: f32, spec: &KernelSpec<'_>) -> Result<Kernel> {
    let ([outer, length, inner], is_log) = (spec.result.around(axis), matches!(op, Op::LogSoftmax { .. }));
    match spec.result.dtype() {
        _ if spec.is_quantized() => {
            quantized::softmax(axis, (!is_log).then_some(beta), spec).unwrap_or_else(|| through(DType::F32, op, spec))
        }
        DType::F32 if inner == 1 && !is_log && beta > 0.0 => kernel(move |inputs, out| {
            split(out, length * size_of::<f32>(), 4 * ELEMENT_COST * length, &|row, out| {
                widely!(softmax_rows(&view(inputs[0])[row * length..], view_mut(out), length, beta));
                Ok(())
            })
        }),
        DType::F32 if !is_log && beta > 0.0 => {
            let [apart, rows] =
                [[outer, length, inner], [outer, inner, length]].map(|shape| Arg::new(DType::F32, shape.to_vec()));
            let by_row =
                softmax(op, 2, beta, &KernelSpec { operands: std::slice::from_ref(&rows), result: &rows, ..*spec })?;
            let back = then(by_row, rows.byte_size(), movement::transpose(&rows, &[0, 2, 1])?)?;
            then(movement::transpose(&apart, &[0, 2, 1])?, rows.byte_size(), back)
        }
        dtype if dtype.is_float() => by_line(axis, spec, move |line: &[f64], out| {
            out.iter_mut().zip(line).for_each(|(out, x)| *out = x * f64::from(beta));
            let peak = out.iter().copied().fold(f64::NEG_INFINITY, greater);
            let log_total = libm::log(out.iter().map(|x| libm::exp(x - peak)).sum());
            out.iter_mut()
                .for_each(|x| *x = if is_log { *x - peak - log_total } else { libm::exp(*x - peak - log_total) });
        }),
        dtype => fail!(Unsupported, "a softmax of {dtype}"),
    }
}

/// The exponentials of many rows are taken in one loop, since rows may be shorter than a vector.
#[inline(always)]
fn softmax_rows(x: &[f32], out: &mut [f32], length: usize, beta: f32) {
    let block = length * 2048usize.div_ceil(length);
    for (x, out) in x.chunks(block).zip(out.chunks_mut(block)) {
        for (x, out) in x.chunks_exact(length).zip(out.chunks_exact_mut(length)) {
            let peak = fold_lanes(x, f32::NEG_INFINITY, |a, b| if a > b { a } else { b });
            super::simd::map_inline(x, out, |x| x - peak);
        }
        for x in out.iter_mut() {
            *x = math::exp(*x * beta);
        }
        for out in out.chunks_exact_mut(length) {
            let scale = 1.0 / fold_lanes(out, 0.0, |a, b| a + b);
            out.iter_mut().for_each(|x| *x *= scale);
        }
    }
}
