//! Ops that copy elements by computed indices.

use inseam_ir::row_major_strides;
use inseam_ops::{Binary, Op};

use super::numbers::read;
use super::{Arg, Kernel, KernelSpec, kernel, movement, prepare};
use crate::buffer::{Scratch, zeroed};
use crate::error::{Result, fail};

/// Fills `out` with the pieces of `source` at these positions. A piece has `size` bytes.
fn take(source: &[u8], positions: &[usize], size: usize, out: &mut [u8]) {
    fn sized<const SIZE: usize>(source: &[u8], positions: &[usize], out: &mut [u8]) {
        let source = source.as_chunks::<SIZE>().0;
        out.as_chunks_mut().0.iter_mut().zip(positions).for_each(|(out, &at)| *out = source[at]);
    }
    match size {
        1 => sized::<1>(source, positions, out),
        4 => sized::<4>(source, positions, out),
        _ => {
            out.chunks_mut(size).zip(positions).for_each(|(out, at)| out.copy_from_slice(&source[at * size..][..size]))
        }
    }
}

/// Along each axis, result position `i` copies the operand's position `source(axis, i)`.
pub fn resample(x: &Arg, shape: &[usize], source: impl Fn(usize, usize) -> usize) -> Result<Kernel> {
    let is_kept = |axis: usize| shape[axis] == x.shape[axis] && (0..shape[axis]).all(|i| source(axis, i) == i);
    let moved = (0..shape.len()).rposition(|axis| !is_kept(axis)).map_or(0, |axis| axis + 1);
    let mut positions = vec![0];
    for (axis, &length) in shape[..moved].iter().enumerate() {
        let mut next = zeroed(positions.len() * length)?;
        for (row, outer) in next.chunks_mut(length).zip(positions) {
            row.iter_mut().enumerate().for_each(|(i, at)| *at = outer * x.shape[axis] + source(axis, i));
        }
        positions = next;
    }
    let size = shape[moved..].iter().product::<usize>() * x.dtype().size();
    kernel(move |inputs, out| {
        take(inputs[0], &positions, size, out);
        Ok(())
    })
}

/// Turns tuples of coordinates in leading axes into row-major positions.
struct Locator {
    indices: Arg,
    lengths: Vec<usize>,
    count: usize,
}

impl Locator {
    fn for_coordinates(data: &Arg, indices: &Arg) -> Locator {
        let (leading, depth) = indices.shape.split_at(indices.shape.len() - 1);
        Locator { indices: indices.clone(), lengths: data.shape[..depth[0]].to_vec(), count: leading.iter().product() }
    }

    fn locate(&self, bytes: &[u8]) -> Result<Vec<usize>> {
        let (coordinates, strides) = (read::<i128>(self.indices.dtype(), bytes)?, row_major_strides(&self.lengths));
        let mut positions = zeroed(self.count)?;
        for (position, tuple) in positions.iter_mut().zip(coordinates.chunks(self.lengths.len().max(1))) {
            for ((&index, &length), stride) in tuple.iter().zip(&self.lengths).zip(&strides) {
                if !(0..length as i128).contains(&index) {
                    fail!(BadData, "index {index} is out of range for an axis of length {length}");
                }
                *position += index as usize * stride;
            }
        }
        Ok(positions)
    }

    /// Calls `run` with the positions, which are worked out once if the indices are constant.
    fn kernel(
        self,
        run: impl Fn(&[usize], &[&[u8]], &mut [u8]) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Kernel> {
        let known = self.indices.constant.as_ref().map(|indices| self.locate(indices.bytes())).transpose()?;
        kernel(move |inputs, out| match &known {
            Some(positions) => run(positions, inputs, out),
            None => run(&self.locate(inputs[1])?, inputs, out),
        })
    }
}

pub fn gather(axis: usize, batch_dims: usize, spec: &KernelSpec<'_>) -> Result<Kernel> {
    let (data, indices) = (&spec.operands[0], &spec.operands[1]);
    let ([outer, length, inner], batches) = (data.around(axis), data.shape[..batch_dims].iter().product::<usize>());
    let (size, per_batch) = (inner * data.dtype().size(), indices.count() / batches);
    Locator { indices: indices.clone(), lengths: vec![length], count: indices.count() }.kernel(
        move |positions, inputs, out| {
            for (row, out) in out.chunks_mut(per_batch * size).enumerate() {
                take(&inputs[0][row * length * size..], &positions[row / (outer / batches) * per_batch..], size, out);
            }
            Ok(())
        },
    )
}

pub fn gather_nd(spec: &KernelSpec<'_>) -> Result<Kernel> {
    let locator = Locator::for_coordinates(&spec.operands[0], &spec.operands[1]);
    let size = spec.result.byte_size() / locator.count;
    locator.kernel(move |positions, inputs, out| {
        take(inputs[0], positions, size, out);
        Ok(())
    })
}

pub fn scatter_nd(combine: Option<Binary>, spec: &KernelSpec<'_>) -> Result<Kernel> {
    let data = &spec.operands[0];
    let locator = Locator::for_coordinates(data, &spec.operands[1]);
    let piece = Arg::new(data.element.clone(), data.shape[locator.lengths.len()..].to_vec());
    let pair = KernelSpec { operands: &[piece.clone(), piece.clone()], result: &piece, ..*spec };
    let combine = match combine {
        Some(op) if op.is_comparison() => fail!(Invalid, "{op:?} cannot combine updates"),
        _ => combine.map(|op| prepare(&Op::Binary(op), &pair)).transpose()?,
    };
    let size = piece.byte_size();
    locator.kernel(move |positions, inputs, out| {
        out.copy_from_slice(inputs[0]);
        let mut old = Scratch::of::<u8>(size)?;
        for (at, update) in positions.iter().zip(inputs[2].chunks(size)) {
            let target = &mut out[at * size..][..size];
            old.copy_from_slice(target);
            match &combine {
                Some(combine) => combine(&[&old, update], target)?,
                None => target.copy_from_slice(update),
            }
        }
        Ok(())
    })
}

pub fn update_slice(spec: &KernelSpec<'_>) -> Result<Kernel> {
    let (shape, update, dtype) = (spec.result.shape.clone(), spec.operands[1].clone(), spec.operands[2].dtype());
    kernel(move |inputs, out| {
        let room = shape.iter().zip(&update.shape).map(|(whole, part)| (whole - part) as i128);
        let corner: Vec<_> =
            room.zip(read::<i128>(dtype, inputs[2])?).map(|(room, at)| at.clamp(0, room) as usize).collect();
        out.copy_from_slice(inputs[0]);
        movement::placement(&update, &shape, &corner).run(inputs[1], out);
        Ok(())
    })
}
