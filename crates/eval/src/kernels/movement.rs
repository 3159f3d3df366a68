//! Ops that copy elements by position. They see bytes, whatever the type.

use inseam_ops::{PadMode, SliceAxis};

use super::walk::{Walk, broadcast_strides, dense_strides};
use super::{Arg, Kernel, Site, index, kernel};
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
        match self.unit {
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
                let mut at = outer.advance(inner.advance(start, first), line);
                for _ in 0..TILE.min(inner.length - first) {
                    destination[at[1] as usize] = source[at[0] as usize];
                    at = inner.advance(at, 1);
                }
            }
        }
    }
}

/// Fills a dense result of `shape` from a strided view of the operand.
fn read_view(x: &Arg, shape: &[usize], strides: &[isize], start: usize) -> Result<Kernel> {
    let transfer = Transfer::new(x.dtype().size(), shape, [strides, &dense_strides(shape)], [start, 0]);
    kernel(move |inputs, out| {
        transfer.run(inputs[0], out);
        Ok(())
    })
}

/// Places all of a dense array in a larger one of shape `whole`, from the position `corner` on.
pub fn placement(part: &Arg, whole: &[usize], corner: &[usize]) -> Transfer {
    let strides = dense_strides(whole);
    let start = corner.iter().zip(&strides).map(|(&at, &stride)| at * stride as usize).sum();
    Transfer::new(part.dtype().size(), &part.shape, [&dense_strides(&part.shape), &strides], [0, start])
}

pub fn copy(site: &Site<'_>) -> Result<Kernel> {
    if site.operands[0].byte_size() != site.result.byte_size() {
        fail!(Invalid, "{} bytes cannot become {}", site.operands[0].byte_size(), site.result.byte_size());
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

pub fn slice(ranges: &[SliceAxis], site: &Site<'_>) -> Result<Kernel> {
    let (x, mut start) = (&site.operands[0], 0);
    let mut strides = dense_strides(&x.shape);
    for ((range, stride), &length) in ranges.iter().zip(&mut strides).zip(&site.result.shape) {
        let Some(first) = range.start.fixed() else { fail!(Unsupported, "a slice whose start is not known") };
        start += first as usize * *stride as usize;
        *stride *= if length > 1 { range.step as isize } else { 1 };
    }
    read_view(x, &site.result.shape, &strides, start)
}

pub fn broadcast(x: &Arg, shape: &[usize]) -> Result<Kernel> {
    read_view(x, shape, &broadcast_strides(&x.shape, shape.len()), 0)
}

pub fn tile(x: &Arg, repeats: &[usize]) -> Result<Kernel> {
    let shape: Vec<usize> = repeats.iter().zip(&x.shape).flat_map(|(&times, &length)| [times, length]).collect();
    read_view(x, &shape, &dense_strides(&x.shape).into_iter().flat_map(|stride| [0, stride]).collect::<Vec<_>>(), 0)
}

pub fn concat(axis: usize, site: &Site<'_>) -> Result<Kernel> {
    let (mut corner, mut transfers) = (vec![0; site.result.shape.len()], Vec::new());
    for part in site.operands {
        transfers.push(placement(part, &site.result.shape, &corner));
        corner[axis] += part.shape[axis];
    }
    kernel(move |inputs, out| {
        transfers.iter().zip(inputs).for_each(|(transfer, part)| transfer.run(part, out));
        Ok(())
    })
}

pub fn pad(amounts: &[(i64, i64)], mode: PadMode, site: &Site<'_>) -> Result<Kernel> {
    let (x, shape) = (&site.operands[0], &site.result.shape);
    if mode != PadMode::Constant {
        let edge = i64::from(mode == PadMode::Symmetric);
        return index::resample(x, shape, |axis, position| {
            let (at, last) = (position as i64 - amounts[axis].0, x.shape[axis] as i64 - 1);
            (if at < 0 { -at - edge } else { at.min(2 * last + edge - at) }) as usize
        });
    }
    let background = read_view(x, &[site.result.count()], &[0], 0)?;
    let transfer = placement(x, shape, &amounts.iter().map(|amount| amount.0 as usize).collect::<Vec<_>>());
    kernel(move |inputs, out| {
        background(&inputs[1..], out)?;
        transfer.run(inputs[0], out);
        Ok(())
    })
}
