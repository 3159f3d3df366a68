use inseam_ir::DType;
use inseam_ops::Binary;

use super::curves::Long;
use super::fixed::{Grid, Multiplier, high_product};
use crate::error::{Result, fail};
use crate::kernels::binary::{holds, plain};
use crate::kernels::parallel::{ELEMENT_COST, split};
use crate::kernels::simd::vectorized;
use crate::kernels::{Kernel, Site, kernel};

/// A kernel for operands of one shape.
pub fn binary(op: Binary, site: &Site<'_>) -> Option<Result<Kernel>> {
    let (a, b) = (Grid::of(&site.operands[0])?, Grid::of(&site.operands[1])?);
    if op.is_comparison() {
        let level = |grid: Grid, x: i128| Multiplier::new(grid.scale.into()).apply((x as i32 - grid.zero_point) << 8);
        return Some(plain(a.dtype, DType::Bool, move |x, y| Ok(holds(op, level(a, x), level(b, y)).into())));
    }
    let grids @ [_, _, to] = [a, b, Grid::of(site.result)?];
    let common = 2.0 * f64::from(a.scale.max(b.scale));
    let [first, second] = [a, b].map(|grid| Multiplier::new(f64::from(grid.scale) / common));
    let product = Multiplier::new((a.scale * b.scale / to.scale).into());
    Some(match op {
        Binary::Add | Binary::Sub => {
            let (shift, sign) = (if a.is_byte() { 20 } else { 15 }, if op == Binary::Add { 1 } else { -1 });
            let last = Multiplier::new(common / f64::from((1 << shift) as f32 * to.scale));
            pointwise(
                grids,
                #[inline(always)]
                move |x, y| {
                    last.apply(first.apply(x << shift).wrapping_add(second.apply(y << shift).wrapping_mul(sign)))
                },
            )
        }
        Binary::SquaredDifference => {
            let shift = if a.is_byte() { 7 } else { 0 };
            let last = Multiplier::new(common * common / f64::from((1 << (2 * shift)) as f32 * to.scale));
            pointwise(
                grids,
                #[inline(always)]
                move |x, y| {
                    let difference = first.apply(x << shift).wrapping_sub(second.apply(y << shift));
                    last.apply(difference.wrapping_mul(difference))
                },
            )
        }
        Binary::Mul => pointwise(
            grids,
            #[inline(always)]
            move |x, y| product.apply(x.wrapping_mul(y)),
        ),
        Binary::Prelu => {
            let rescale = Multiplier::new((a.scale / to.scale).into());
            pointwise(
                grids,
                #[inline(always)]
                move |x, y| if x >= 0 { rescale.apply(x) } else { product.apply(x.wrapping_mul(y)) },
            )
        }
        Binary::Div => {
            let scale = Multiplier::new((a.scale / (b.scale * to.scale)).into());
            plain(a.dtype, to.dtype, move |x: i128, y| {
                Ok(to.store(quotient(x as i32 - a.zero_point, y as i32 - b.zero_point, scale)?).into())
            })
        }
        _ => return None,
    })
}

fn quotient(x: i32, y: i32, scale: Multiplier) -> Result<i32> {
    if y == 0 {
        fail!(BadData, "a quantized number is divided by zero");
    }
    let (x, y) = (x * y.signum(), y.unsigned_abs());
    let inverse = Long::reciprocal(((y << y.leading_zeros()) - (1 << 31)) as i32);
    let headroom = if x < 0 { !x } else { x }.leading_zeros() - 1;
    let exponent = scale.exponent() - y.ilog2() as i32 - headroom as i32;
    let scale = if exponent < -31 { Multiplier::default() } else { Multiplier::from_parts(scale.mantissa, exponent) };
    Ok(scale.apply(high_product(x << headroom, inverse)))
}

/// `f` takes and gives steps from zero. Numbers are widened a block at a time.
fn pointwise([a, b, to]: [Grid; 3], f: impl Fn(i32, i32) -> i32 + Copy + Send + Sync + 'static) -> Result<Kernel> {
    const BLOCK: usize = 256;
    let (from_size, to_size) = (a.dtype.size(), to.dtype.size());
    kernel(move |inputs, out| {
        split(out, to_size, 4 * ELEMENT_COST, &|start, out| {
            let (mut xs, mut ys) = ([0; BLOCK], [0; BLOCK]);
            vectorized!(for (block, out) in out.chunks_mut(BLOCK * to_size).enumerate() {
                let (at, xs) = ((start + block * BLOCK) * from_size, &mut xs[..out.len() / to_size]);
                a.read(&inputs[0][at..], xs);
                b.read(&inputs[1][at..], &mut ys);
                for (x, y) in xs.iter_mut().zip(&ys) {
                    *x = to.store(f(x.wrapping_sub(a.zero_point), y.wrapping_sub(b.zero_point)));
                }
                to.write(xs, out);
            });
            Ok(())
        })
    })
}
