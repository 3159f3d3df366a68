//! A chain of reshapes, transposes, slices and broadcasts as one index map, and that map as the fewest ops.

use inseam_ir::{Dim, row_major_strides};
use inseam_ops::{Op, SliceAxis};

/// The elements of a flat buffer at `offset + Σ index × stride`, in the order of the axes. It has no shape of its
/// own, so a reshape changes nothing.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct View {
    offset: usize,
    /// None has length 1, and no two neighbours could be merged.
    axes: Vec<Axis>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Axis {
    length: usize,
    /// Zero repeats an element.
    stride: usize,
}

impl View {
    pub fn whole(count: usize) -> View {
        View::new(0, [Axis { length: count, stride: 1 }])
    }

    fn new(offset: usize, all: impl IntoIterator<Item = Axis>) -> View {
        let mut axes: Vec<Axis> = Vec::new();
        for axis in all.into_iter().filter(|axis| axis.length != 1) {
            match axes.last_mut() {
                Some(outer) if outer.stride == axis.stride * axis.length => {
                    *outer = Axis { length: outer.length * axis.length, ..axis }
                }
                _ => axes.push(axis),
            }
        }
        View { offset, axes }
    }

    /// The view after `op`, which sees this one with the given shape. `None` if that is no longer a view.
    pub fn then(&self, op: &Op, shape: &[usize], result: &[usize]) -> Option<View> {
        if let Op::Reshape(_) = op {
            return Some(self.clone());
        }
        let (groups, mut offset) = (self.grouped(shape)?, self.offset);
        let repeated = |times: usize, group: &[Axis]| [&[Axis { length: times, stride: 0 }], group].concat();
        let groups: Vec<Vec<Axis>> = match op {
            Op::Transpose(permutation) => permutation.iter().map(|&axis| groups[axis].clone()).collect(),
            Op::Tile(repeats) => repeats.iter().zip(&groups).map(|(&times, group)| repeated(times, group)).collect(),
            Op::Broadcast(_) => {
                let (added, own) = result.split_at(result.len() - shape.len());
                let own = own.iter().zip(shape).zip(&groups).map(|((to, from), group)| repeated(to / from, group));
                added.iter().map(|&length| repeated(length, &[])).chain(own).collect()
            }
            Op::Slice(ranges) => ranges
                .iter()
                .zip(groups)
                .map(|(range, group)| sliced(group, range, &mut offset))
                .collect::<Option<_>>()?,
            _ => return None,
        };
        Some(View::new(offset, groups.concat()))
    }

    /// Views of one shape that lie at even distances, joined along an axis.
    pub fn joined(parts: &[&View], shape: &[usize], axis: usize) -> Option<View> {
        let (first, stride) = (parts[0], parts.get(1)?.offset.checked_sub(parts[0].offset)?);
        if parts.iter().enumerate().any(|(i, part)| part.axes != first.axes || part.offset != first.offset + i * stride)
        {
            return None;
        }
        let mut groups = first.grouped(&[shape[..axis].iter().product(), shape[axis..].iter().product()])?;
        groups[1].insert(0, Axis { length: parts.len(), stride });
        Some(View::new(first.offset, groups.concat()))
    }

    /// Splits the axes so that each axis of `shape` is a run of them.
    fn grouped(&self, shape: &[usize]) -> Option<Vec<Vec<Axis>>> {
        let mut pending: Vec<Axis> = self.axes.iter().rev().copied().collect();
        let group = |&length: &usize| {
            let (mut group, mut missing) = (Vec::new(), length);
            while missing > 1 {
                let axis = pending.pop()?;
                if missing.is_multiple_of(axis.length) {
                    missing /= axis.length;
                    group.push(axis);
                } else if axis.length.is_multiple_of(missing) {
                    let inner = axis.length / missing;
                    group.push(Axis { length: std::mem::replace(&mut missing, 1), stride: axis.stride * inner });
                    pending.push(Axis { length: inner, ..axis });
                } else {
                    return None;
                }
            }
            Some(group)
        };
        shape.iter().map(group).collect()
    }

    /// At most one slice, one transpose and one broadcast, with reshapes between, that turn `source` into this view
    /// with the shape `result`. Each uses the shapes at hand where it can. Some may change nothing.
    pub fn to_ops(&self, source: &[usize], result: &[usize]) -> Option<Vec<Op>> {
        let mut in_memory: Vec<usize> = (0..self.axes.len()).filter(|&i| self.axes[i].stride > 0).collect();
        in_memory.sort_by_key(|&i| std::cmp::Reverse(self.axes[i].stride));
        let taken = View::new(self.offset, in_memory.iter().map(|&i| self.axes[i]));

        let mut ops = Vec::new();
        let mut shape = source.to_vec();
        if taken != View::whole(source.iter().product()) {
            let (seen_as, ranges) =
                taken.as_slice_of(source.to_vec()).or_else(|| taken.as_slice_of(taken.rows(source)))?;
            shape = ranges.iter().map(|range| range.1).collect();
            let ranges = ranges.into_iter().map(|(start, length, step)| SliceAxis {
                start: start.into(),
                step: step as i64,
                length: length.into(),
            });
            ops.extend([reshape(&seen_as), Op::Slice(ranges.collect())]);
        }
        if !in_memory.is_sorted() {
            let lengths: Vec<usize> = in_memory.iter().map(|&i| self.axes[i].length).collect();
            let (seen_as, permutation) = transposition(&lengths, &in_memory, &shape, result);
            shape = permutation.iter().map(|&axis| seen_as[axis]).collect();
            ops.extend([reshape(&seen_as), Op::Transpose(permutation)]);
        }
        if in_memory.len() < self.axes.len() {
            ops.extend(self.broadcast(&shape, result));
        }
        ops.push(reshape(result));
        Some(ops)
    }

    /// The start, length and step along each axis of `shape` that select this view, whose strides must fall.
    #[expect(clippy::type_complexity)]
    fn as_slice_of(&self, shape: Vec<usize>) -> Option<(Vec<usize>, Vec<(usize, usize, usize)>)> {
        let (mut pending, mut ranges) = (self.axes.clone(), Vec::new());
        for (&size, stride) in shape.iter().zip(row_major_strides(&shape)).rev() {
            let start = self.offset / stride % size;
            let Some(axis) = pending.pop_if(|axis| axis.stride < stride * size) else {
                ranges.push((start, 1, 1));
                continue;
            };
            let step = axis.stride.is_multiple_of(stride).then_some(axis.stride / stride)?;
            if start + (axis.length - 1) * step < size {
                ranges.push((start, axis.length, step));
            } else if start < step && size.is_multiple_of(step) && axis.length.is_multiple_of(size / step) {
                ranges.push((start, size / step, step));
                pending.push(Axis { length: axis.length / (size / step), stride: stride * size });
            } else {
                return None;
            }
        }
        ranges.reverse();
        pending.is_empty().then_some((shape, ranges))
    }

    /// A shape for the buffer in which each of the view's axes steps over whole rows.
    fn rows(&self, source: &[usize]) -> Vec<usize> {
        let (mut block, mut shape) = (source.iter().product::<usize>(), Vec::new());
        for axis in &self.axes {
            let row = gcd(block, axis.stride);
            shape.push(block / row);
            block = row;
        }
        shape.extend((block > 1).then_some(block));
        shape
    }

    fn broadcast(&self, shape: &[usize], result: &[usize]) -> [Op; 2] {
        let is_repeat = |axis: &Axis| axis.stride == 0;
        let unmixed = |groups: &Vec<Vec<Axis>>| {
            groups.iter().all(|group| group.iter().all(is_repeat) || !group.iter().any(is_repeat))
        };
        let groups = self
            .grouped(result)
            .filter(unmixed)
            .unwrap_or_else(|| self.axes.chunk_by(|a, b| is_repeat(a) == is_repeat(b)).map(<[Axis]>::to_vec).collect());
        let length = |group: &Vec<Axis>| group.iter().map(|axis| axis.length).product::<usize>();
        let narrow: Vec<usize> =
            groups.iter().map(|group| if group.iter().any(is_repeat) { 1 } else { length(group) }).collect();
        let aligned = narrow.strip_suffix(shape).is_some_and(|leading| leading.iter().all(|&length| length == 1));
        [
            reshape(if aligned { shape } else { &narrow }),
            Op::Broadcast(groups.iter().map(|group| length(group).into()).collect()),
        ]
    }
}

fn reshape(shape: &[usize]) -> Op {
    Op::Reshape(shape.iter().map(|&length| Dim::from(length)).collect())
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// Slices an axis that is a run of the view's axes, and moves `offset` to its start.
fn sliced(group: Vec<Axis>, range: &SliceAxis, offset: &mut usize) -> Option<Vec<Axis>> {
    let (mut start, mut length) = (range.start.fixed()? as usize, range.length.fixed()? as usize);
    let step = if length == 1 { 1 } else { usize::try_from(range.step).ok()? };
    let mut inner: usize = group.iter().map(|axis| axis.length).product();
    let mut result = Vec::new();
    for axis in group {
        inner /= axis.length;
        *offset += start / inner * axis.stride;
        start %= inner;
        if start + (length - 1) * step < inner {
            continue;
        }
        // The range crosses this axis: it must keep to one position, or take all positions, of the inner ones.
        if step.is_multiple_of(inner) {
            result.push(Axis { length: std::mem::replace(&mut length, 1), stride: axis.stride * (step / inner) });
        } else if start < step && inner.is_multiple_of(step) && length.is_multiple_of(inner / step) {
            result.push(Axis { length: length / (inner / step), ..axis });
            length = inner / step;
        } else {
            return None;
        }
    }
    Some(result)
}

/// A shape and a permutation that put runs of the given lengths in order of `places`.
fn transposition(lengths: &[usize], places: &[usize], operand: &[usize], result: &[usize]) -> (Vec<usize>, Vec<usize>) {
    let sorted = |keys: Vec<Option<usize>>| {
        let mut order: Vec<usize> = (0..keys.len()).collect();
        order.sort_by_key(|&axis| keys[axis]);
        order
    };
    if let Some(runs) = runs_of_axes(operand, lengths) {
        let permutation = sorted(runs.iter().map(|run| run.map(|run| places[run])).collect());
        return (operand.to_vec(), with_units_placed(permutation, operand, result));
    }
    let order = sorted(places.iter().copied().map(Some).collect());
    if let Some(runs) = runs_of_axes(result, &order.iter().map(|&run| lengths[run]).collect::<Vec<_>>()) {
        let back = sorted(runs.iter().map(|run| run.map(|run| order[run])).collect());
        return (back.iter().map(|&axis| result[axis]).collect(), super::inverse(&back));
    }
    (lengths.to_vec(), order)
}

/// For each axis of `shape`, the run in which it lies, if no axis straddles two. Leading unit axes lie in none.
fn runs_of_axes(shape: &[usize], lengths: &[usize]) -> Option<Vec<Option<usize>>> {
    let (mut run, mut left) = (None::<usize>, 1);
    let place = |&length: &usize| {
        if left == 1 && length > 1 {
            let next = run.map_or(0, |run| run + 1);
            (run, left) = (Some(next), *lengths.get(next)?);
        }
        left = left.is_multiple_of(length).then(|| left / length)?;
        Some(run)
    };
    shape.iter().map(place).collect::<Option<_>>().filter(|_| left == 1 && run == lengths.len().checked_sub(1))
}

/// Moves the unit axes within a permutation so that it gives the shape `result`, if that is all it takes.
fn with_units_placed(permutation: Vec<usize>, operand: &[usize], result: &[usize]) -> Vec<usize> {
    let mut units = (0..operand.len()).filter(|&axis| operand[axis] == 1);
    let mut others = permutation.iter().copied().filter(|&axis| operand[axis] != 1);
    let place = |&length: &usize| {
        if length == 1 { units.next() } else { others.next().filter(|&axis| operand[axis] == length) }
    };
    let placed: Option<Vec<usize>> = result.iter().map(place).collect();
    placed.filter(|placed| placed.len() == operand.len()).unwrap_or(permutation)
}
