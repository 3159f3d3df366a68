//! Elementwise ops on quantized numbers. `None` stands for an op that computes in floats and rounds once.

use inseam_ops::{Binary, Unary};

use super::fixed::{Grid, Multiplier};
use super::parallel::{ELEMENT_COST, split};
use super::simd::{vectorized, zip_inline};
use super::{Bounds, Kernel, Site, binary, kernel, numbers, unary};
use crate::error::Result;

/// A kernel that maps stored numbers. For bytes it looks them up.
fn tabulate(from: Grid, to: Grid, f: &(impl Fn(i32) -> i32 + Send + Sync + Clone + 'static)) -> Result<Kernel> {
    if from.is_byte() && to.is_byte() {
        return look_up(std::array::from_fn(|byte| f(from.load(byte as u8)) as u8));
    }
    let f = f.clone();
    kernel(move |inputs, out| {
        let mut values = numbers::read::<i128>(from.dtype, inputs[0])?;
        values.iter_mut().for_each(|x| *x = f(*x as i32).into());
        numbers::write(to.dtype, &values, out);
        Ok(())
    })
}

fn look_up(table: [u8; 256]) -> Result<Kernel> {
    kernel(move |inputs, out| {
        out.iter_mut().zip(inputs[0]).for_each(|(out, &byte)| *out = table[usize::from(byte)]);
        Ok(())
    })
}

pub fn requantize(from: Grid, to: Grid) -> Result<Kernel> {
    let multiplier = Multiplier::new(f64::from(from.scale) / f64::from(to.scale));
    tabulate(from, to, &move |x| to.store(multiplier.apply(x - from.zero_point)))
}

pub fn unary(op: Unary, site: &Site<'_>) -> Option<Result<Kernel>> {
    let (from, to) = (Grid::of(&site.operands[0])?, Grid::of(site.result)?);
    Some(match op {
        Unary::Clamp { low, high } => {
            let (multiplier, to) = (Multiplier::new((from.scale / to.scale).into()), to.within(Bounds { low, high }));
            tabulate(from, to, &move |x| to.store(multiplier.apply(x - from.zero_point)))
        }
        _ => tabulate(from, to, &move |x| to.nearest(unary::real(op, from.real(x).into()) as f32)),
    })
}

/// A kernel for operands of one shape. `f` takes and gives steps from zero.
fn pointwise([a, b, to]: [Grid; 3], f: impl Fn(i32, i32) -> i32 + Copy + Send + Sync + 'static) -> Result<Kernel> {
    let stored = move |x: i32, y: i32| to.store(f(x - a.zero_point, y - b.zero_point));
    if !(a.is_byte() && to.is_byte()) {
        return binary::plain(a.dtype, to.dtype, move |x: i128, y| Ok(stored(x as i32, y as i32).into()));
    }
    kernel(move |inputs, out| {
        split(out, 1, ELEMENT_COST, &|start, out| {
            let (x, y) = (&inputs[0][start..], &inputs[1][start..]);
            vectorized!(zip_inline(
                x,
                y,
                out,
                #[inline(always)]
                move |x, y| stored(a.load(x), b.load(y)) as u8
            ));
            Ok(())
        })
    })
}

/// A kernel for operands of one shape.
pub fn binary(op: Binary, site: &Site<'_>) -> Option<Result<Kernel>> {
    let grids @ [a, b, to] = [Grid::of(&site.operands[0])?, Grid::of(&site.operands[1])?, Grid::of(site.result)?];
    let common = 2.0 * f64::from(a.scale.max(b.scale));
    let [first, second] = [a, b].map(|grid| Multiplier::new(f64::from(grid.scale) / common));
    Some(match op {
        Binary::Add | Binary::Sub => {
            let (shift, sign) = (if a.is_byte() { 20 } else { 15 }, if op == Binary::Add { 1 } else { -1 });
            let last = Multiplier::new(common / f64::from((1 << shift) as f32 * to.scale));
            pointwise(
                grids,
                #[inline(always)]
                move |x, y| last.apply(first.apply(x << shift).wrapping_add(sign * second.apply(y << shift))),
            )
        }
        Binary::Mul => {
            let multiplier = Multiplier::new((a.scale * b.scale / to.scale).into());
            pointwise(
                grids,
                #[inline(always)]
                move |x, y| multiplier.apply(x.wrapping_mul(y)),
            )
        }
        Binary::SquaredDifference => {
            let shift = if a.is_byte() { 7 } else { 0 };
            let last = Multiplier::new(common * common / f64::from((1 << (2 * shift)) as f32 * to.scale));
            pointwise(
                grids,
                #[inline(always)]
                move |x, y| {
                    let difference = first.apply(x << shift) - second.apply(y << shift);
                    last.apply(difference.wrapping_mul(difference))
                },
            )
        }
        _ => return None,
    })
}
