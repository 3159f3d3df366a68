//! Ops that copy elements by position. They see bytes, whatever the type.

use bytemuck::cast;
use inseam_ops::{PadMode, SliceAxis};

use super::parallel::{ELEMENT_COST, is_worth_splitting, split};
use super::simd::{Isa, LANES, vectorized};
use super::walk::{Walk, broadcast_strides, dense_strides};
use super::{Arg, Kernel, KernelSpec, index, kernel};
use crate::error::{Result, fail};

/// Copies between two strided arrays.
pub struct Transfer {
    /// Over `(source, destination)`, in units of `unit` bytes.
    walk: Walk<2>,
    unit: usize,
}

impl Transfer {
    /// Strides and starts count elements of `size` bytes.
    pub fn new(size: usize, shape: &[usize], strides: [&[isize]; 2], starts: [usize; 2]) -> Transfer {
        let Transfer { mut walk, unit } = Transfer::in_order(size, shape, strides, starts);
        // Each plane then uses whole cache lines on both sides.
        walk.choose_rows(|axis| axis.strides[0] == 1);
        Transfer { walk, unit }
    }

    fn in_order(size: usize, shape: &[usize], strides: [&[isize]; 2], starts: [usize; 2]) -> Transfer {
        // Short dense runs move as single units, if every offset is a multiple of them.
        let walk = Walk::new(shape, strides, starts);
        let group = walk.run.length;
        let Some(inner) = (0..=shape.len()).find(|&axis| shape[axis..].iter().product::<usize>() == group) else {
            return Transfer { walk, unit: size };
        };
        let groups = walk.run.strides == [1, 1]
            && matches!(group * size, 2 | 4 | 8 | 16 | 32)
            && starts.iter().all(|start| start % group == 0)
            && strides.iter().all(|strides| strides[..inner].iter().all(|stride| stride % group as isize == 0));
        if !groups {
            return Transfer { walk, unit: size };
        }
        let [from, to] = strides.map(|strides| strides[..inner].iter().map(|s| s / group as isize).collect::<Vec<_>>());
        Transfer {
            walk: Walk::new(&shape[..inner], [&from, &to], starts.map(|start| start / group)),
            unit: group * size,
        }
    }

    pub fn run(&self, source: &[u8], destination: &mut [u8]) {
        let (rows, run) = (self.walk.rows, self.walk.run);
        match self.unit {
            4 if let ([1, to @ (1..)], [from @ (2..), 1]) = (rows.strides, run.strides)
                && run.length >= LANES =>
            {
                for [source_start, start] in (0..self.walk.planes()).map(|plane| self.walk.plane_start(plane)) {
                    let source = (&source.as_chunks().0[source_start as usize..], from as usize);
                    let destination = (&mut destination.as_chunks_mut().0[start as usize..], to as usize);
                    transpose_words([run.length, rows.length], source, destination);
                }
            }
            1 => self.run_sized::<1>(source, destination),
            2 => self.run_sized::<2>(source, destination),
            4 => self.run_sized::<4>(source, destination),
            8 => self.run_sized::<8>(source, destination),
            16 => self.run_sized::<16>(source, destination),
            _ => self.run_sized::<32>(source, destination),
        }
    }

    fn run_sized<const UNIT: usize>(&self, source: &[u8], destination: &mut [u8]) {
        let (source, destination) = (source.as_chunks::<UNIT>().0, destination.as_chunks_mut::<UNIT>().0);
        let (walk, all) = (&self.walk, 0..self.walk.count());
        match walk.run.strides {
            [1, 1] if walk.run.length * UNIT >= 16 => {
                walk.runs(all, |[from, to], length| {
                    destination[to..][..length].copy_from_slice(&source[from..][..length])
                });
            }
            [0, 1] if walk.run.length >= 8 => {
                walk.runs(all, |[from, to], length| destination[to..][..length].fill(source[from]))
            }
            _ => (0..walk.planes()).for_each(|plane| self.copy_plane(walk.plane_start(plane), source, destination)),
        }
    }

    /// Goes in tiles, so that neither side leaves a cache line before it has used it.
    fn copy_plane<T: Copy>(&self, start: [isize; 2], source: &[T], destination: &mut [T]) {
        const TILE: usize = 64;
        let (rows, run) = (self.walk.rows, self.walk.run);
        let (outer, inner) = if run.length < 8 && rows.length > run.length { (run, rows) } else { (rows, run) };
        for first in (0..inner.length).step_by(TILE) {
            for line in 0..outer.length {
                let (mut at, length) =
                    (outer.advance(inner.advance(start, first), line), TILE.min(inner.length - first));
                if let [step @ (1..), 1] = inner.strides {
                    let picked = source[at[0] as usize..].chunks(step as usize);
                    destination[at[1] as usize..][..length].iter_mut().zip(picked).for_each(|(to, from)| *to = from[0]);
                    continue;
                }
                for _ in 0..length {
                    destination[at[1] as usize] = source[at[0] as usize];
                    at = inner.advance(at, 1);
                }
            }
        }
    }
}

/// Transposes a matrix of `rows` by `columns` words. Each side comes with the distance between its rows.
pub fn transpose_words(size: [usize; 2], source: (&[[u8; 4]], usize), destination: (&mut [[u8; 4]], usize)) {
    let ([rows, columns], (source, from), (destination, to)) = (size, source, destination);
    // Short rows are read as whole vectors too, if the source goes on after the last.
    if rows >= LANES && (rows - 1) * from + LANES <= source.len() {
        return vectorized!(isa => transpose_squares(isa, size, (source, from), (destination, to)));
    }
    for row in 0..rows {
        (0..columns).for_each(|column| destination[column * to + row] = source[row * from + column]);
    }
}

/// The last squares overlap their neighbours.
#[inline(always)]
fn transpose_squares<I: Isa>(
    isa: I,
    [rows, columns]: [usize; 2],
    (source, from): (&[[u8; 4]], usize),
    (destination, to): (&mut [[u8; 4]], usize),
) {
    const BAND: usize = 4 * LANES;
    for band in (0..rows).step_by(BAND) {
        for column in (0..columns).step_by(LANES).map(|column| column.min(columns.saturating_sub(LANES))) {
            for row in (band..rows.min(band + BAND)).step_by(LANES).map(|row| row.min(rows - LANES)) {
                let mut square = [isa.splat(0); LANES];
                for (i, line) in square.iter_mut().enumerate() {
                    *line = bytemuck::pod_read_unaligned(source[(row + i) * from + column..][..LANES].as_flattened());
                }
                for (i, line) in isa.transpose(square).into_iter().enumerate().take(columns) {
                    let words: [[u8; 4]; LANES] = cast(line);
                    destination[(column + i) * to + row..][..LANES].copy_from_slice(&words);
                }
            }
        }
    }
}

/// Fills a dense result of `shape` from a strided view of the operand.
fn read_view(x: &Arg, shape: &[usize], strides: &[isize], start: usize) -> Result<Kernel> {
    let (size, dense, shape, strides) = (x.dtype().size(), dense_strides(shape), shape.to_vec(), strides.to_vec());
    let whole = Transfer::new(size, &shape, [&strides, &dense], [start, 0]);
    let axis = shape.iter().position(|&length| length > 1).unwrap_or(0);
    kernel(move |inputs, out| {
        if !is_worth_splitting(out.len() / size * ELEMENT_COST) {
            whole.run(inputs[0], out);
            return Ok(());
        }
        let slab = dense[axis] as usize;
        split(out, slab * size, slab * ELEMENT_COST, &|first, out| {
            let part = [&shape[..axis], &[out.len() / (slab * size)], &shape[axis + 1..]].concat();
            let start = start.wrapping_add_signed(first as isize * strides[axis]);
            Transfer::new(size, &part, [&strides, &dense], [start, 0]).run(inputs[0], out);
            Ok(())
        })
    })
}

/// Places all of a dense array in a larger one of shape `whole`, from the position `corner` on.
pub fn placement(part: &Arg, whole: &[usize], corner: &[usize]) -> Transfer {
    let strides = dense_strides(whole);
    let start = corner.iter().zip(&strides).map(|(&at, &stride)| at * stride as usize).sum();
    Transfer::new(part.dtype().size(), &part.shape, [&dense_strides(&part.shape), &strides], [0, start])
}

pub fn copy(spec: &KernelSpec<'_>) -> Result<Kernel> {
    if spec.operands[0].byte_size() != spec.result.byte_size() {
        fail!(Invalid, "{} bytes cannot become {}", spec.operands[0].byte_size(), spec.result.byte_size());
    }
    kernel(|inputs, out| {
        out.copy_from_slice(inputs[0]);
        Ok(())
    })
}

pub fn transpose(x: &Arg, permutation: &[usize]) -> Result<Kernel> {
    let dense = dense_strides(&x.shape);
    let (shape, strides): (Vec<_>, Vec<_>) = permutation.iter().map(|&axis| (x.shape[axis], dense[axis])).unzip();
    read_view(x, &shape, &strides, 0)
}

pub fn slice(ranges: &[SliceAxis], spec: &KernelSpec<'_>) -> Result<Kernel> {
    let (x, mut start) = (&spec.operands[0], 0);
    let mut strides = dense_strides(&x.shape);
    for ((range, stride), &length) in ranges.iter().zip(&mut strides).zip(&spec.result.shape) {
        let Some(first) = range.start.fixed() else { fail!(Unsupported, "a slice whose start is not known") };
        start += first as usize * *stride as usize;
        *stride *= if length > 1 { range.step as isize } else { 1 };
    }
    read_view(x, &spec.result.shape, &strides, start)
}

pub fn broadcast(x: &Arg, shape: &[usize]) -> Result<Kernel> {
    read_view(x, shape, &broadcast_strides(&x.shape, shape.len()), 0)
}

pub fn tile(x: &Arg, repeats: &[usize]) -> Result<Kernel> {
    let shape: Vec<usize> = repeats.iter().zip(&x.shape).flat_map(|(&times, &length)| [times, length]).collect();
    read_view(x, &shape, &dense_strides(&x.shape).into_iter().flat_map(|stride| [0, stride]).collect::<Vec<_>>(), 0)
}

pub fn concat(axis: usize, spec: &KernelSpec<'_>) -> Result<Kernel> {
    let (mut corner, mut parts) = (vec![0; spec.result.shape.len()], Vec::new());
    for part in spec.operands {
        parts.push((Arg::new(part.dtype(), part.shape.clone()), corner.clone()));
        corner[axis] += part.shape[axis];
    }
    assemble(parts, spec.result.shape.to_vec())
}

/// Places each of the first operands, given as its type and its corner, in a result of `shape`.
fn assemble(parts: Vec<(Arg, Vec<usize>)>, shape: Vec<usize>) -> Result<Kernel> {
    let transfers: Vec<Transfer> = parts.iter().map(|(part, corner)| placement(part, &shape, corner)).collect();
    let (size, axis) = (parts[0].0.dtype().size(), shape.iter().position(|&length| length > 1).unwrap_or(0));
    kernel(move |inputs, out| {
        if !is_worth_splitting(out.len() / size * ELEMENT_COST) {
            transfers.iter().zip(inputs).for_each(|(transfer, part)| transfer.run(part, out));
            return Ok(());
        }
        let slab = out.len() / shape[axis];
        split(out, slab, slab / size * ELEMENT_COST, &|first, out| {
            for ((part, corner), bytes) in parts.iter().zip(inputs) {
                let (start, end) =
                    (first.max(corner[axis]), (first + out.len() / slab).min(corner[axis] + part.shape[axis]));
                if start < end {
                    let (mut piece, mut at) = (part.clone(), corner.clone());
                    (piece.shape[axis], at[axis]) = (end - start, start - first);
                    placement(&piece, &shape, &at)
                        .run(&bytes[(start - corner[axis]) * (bytes.len() / part.shape[axis])..], out);
                }
            }
            Ok(())
        })
    })
}

pub fn pad(amounts: &[(i64, i64)], mode: PadMode, spec: &KernelSpec<'_>) -> Result<Kernel> {
    let (x, shape) = (&spec.operands[0], &spec.result.shape);
    if mode != PadMode::Constant {
        let edge = i64::from(mode == PadMode::Symmetric);
        return index::resample(x, shape, |axis, position| {
            let (at, last) = (position as i64 - amounts[axis].0, x.shape[axis] as i64 - 1);
            (if at < 0 { -at - edge } else { at.min(2 * last + edge - at) }) as usize
        });
    }
    let background = read_view(x, &[spec.result.count()], &[0], 0)?;
    let corner = amounts.iter().map(|amount| amount.0 as usize).collect();
    let foreground = assemble(vec![(Arg::new(x.dtype(), x.shape.clone()), corner)], shape.to_vec())?;
    kernel(move |inputs, out| {
        background(&inputs[1..], out)?;
        foreground(inputs, out)
    })
}
