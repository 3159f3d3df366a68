use bytemuck::cast;
use inseam_ir::DType;
use inseam_ops::Binary;

use super::curves::Long;
use super::fixed::{Grid, Multiplier, Rescaler, high_product};
use super::with_tail;
use crate::error::{Result, fail};
use crate::kernels::binary::{broadcast_walk, holds, plain};
use crate::kernels::parallel::{ELEMENT_COST, split};
use crate::kernels::simd::{Isa, LANES, Products, vectorized};
use crate::kernels::{Kernel, KernelSpec, kernel};

/// A kernel for operands of one shape.
pub fn binary(op: Binary, spec: &KernelSpec<'_>) -> Option<Result<Kernel>> {
    let (a, b) = (Grid::of(&spec.operands[0])?, Grid::of(&spec.operands[1])?);
    if op.is_comparison() {
        let level = |grid: Grid, x: i128| Multiplier::new(grid.scale.into()).apply((x as i32 - grid.zero_point) << 8);
        return Some(plain(a.dtype, DType::Bool, move |x, y| Ok(holds(op, level(a, x), level(b, y)).into())));
    }
    let to = Grid::of(spec.result)?;
    let rescaler = |real: f64, shift: u32| {
        let multiplier = Multiplier::new(real);
        Rescaler::new([(Multiplier { left: (multiplier.left + shift).min(31), ..multiplier }, true); LANES])
    };
    // Sums are taken at a common scale, with `shift` more bits.
    let common = 2.0 * f64::from(a.scale.max(b.scale));
    let aligning = |shift: u32, power: u32| {
        let last = common.powi(power as i32) / f64::from((1 << (power * shift)) as f32 * to.scale);
        let [first, second] = [a, b].map(|grid| rescaler(f64::from(grid.scale) / common, shift));
        Arithmetic { op, first, second, last: rescaler(last, 0) }
    };
    Some(match op {
        Binary::Add if a.is_byte() => add_bytes(aligning(20, 1), [a, b, to], spec),
        Binary::Add | Binary::Sub => aligning(if a.is_byte() { 20 } else { 15 }, 1).kernel([a, b, to]),
        Binary::SquaredDifference => aligning(if a.is_byte() { 7 } else { 0 }, 2).kernel([a, b, to]),
        Binary::Mul | Binary::Prelu => {
            let [first, last] = [a.scale, a.scale * b.scale].map(|scale| rescaler((scale / to.scale).into(), 0));
            Arithmetic { op, first, second: first, last }.kernel([a, b, to])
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

/// The runtime adds whole groups of each run of elements with vector instructions, which align the operands a little
/// differently. Of several runs, the last few elements are taken to be in a group too.
fn add_bytes(plain: Arithmetic, grids: [Grid; 3], spec: &KernelSpec<'_>) -> Result<Kernel> {
    let (run, count) = (broadcast_walk::<2>(spec).run, spec.result.count());
    let (group, align): (usize, fn(Rescaler) -> Rescaler) = match (grids[0].dtype, run.strides) {
        (DType::I8, [1, 1]) => (16, Rescaler::shifting_first),
        _ => (8, Rescaler::truncating),
    };
    let grouped = Arithmetic { first: align(plain.first), second: align(plain.second), ..plain };
    match run.length {
        length if length < group => plain.kernel(grids),
        length if length < count || count.is_multiple_of(group) => grouped.kernel(grids),
        _ => with_tail(count, group, grouped.kernel(grids)?, plain.kernel(grids)?),
    }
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

/// An op with the multipliers for its operands and for its result.
struct Arithmetic {
    op: Binary,
    first: Rescaler,
    second: Rescaler,
    last: Rescaler,
}

impl Arithmetic {
    /// Widens a block of numbers at a time.
    fn kernel(self, [a, b, to]: [Grid; 3]) -> Result<Kernel> {
        const BLOCK: usize = 256;
        let (from_size, to_size) = (a.dtype.size(), to.dtype.size());
        kernel(move |inputs, out| {
            split(out, to_size, 4 * ELEMENT_COST, &|start, out| {
                let (mut xs, mut ys) = ([0; BLOCK], [0; BLOCK]);
                vectorized!(isa => for (block, out) in out.chunks_mut(BLOCK * to_size).enumerate() {
                    let (at, count) = ((start + block * BLOCK) * from_size, out.len() / to_size);
                    let xs = &mut xs[..count.next_multiple_of(LANES)];
                    a.read(&inputs[0][at..], xs);
                    b.read(&inputs[1][at..], &mut ys);
                    for (x, y) in xs.as_chunks_mut::<LANES>().0.iter_mut().zip(ys.as_chunks::<LANES>().0) {
                        let first = isa.sub(cast(*x), isa.splat(a.zero_point));
                        let second = isa.sub(cast(*y), isa.splat(b.zero_point));
                        *x = cast(to.store_lanes(isa, self.apply(isa, first, second)));
                    }
                    to.write(xs, out);
                });
                Ok(())
            })
        })
    }

    /// Takes and gives steps from zero.
    #[inline(always)]
    fn apply<I: Isa>(&self, isa: I, x: I::Vector, y: I::Vector) -> I::Vector {
        if self.op == Binary::Mul {
            return self.last.apply(isa, isa.mul(x, y));
        }
        if self.op == Binary::Prelu {
            let (positive, negative) = (isa.max(x, isa.splat(0)), isa.min(x, isa.splat(0)));
            return isa.add(self.first.apply(isa, positive), self.last.apply(isa, isa.mul(negative, y)));
        }
        let (x, y) = (self.first.apply(isa, x), self.second.apply(isa, y));
        let combined = match self.op {
            Binary::Add => isa.add(x, y),
            Binary::Sub => isa.sub(x, y),
            _ => isa.mul(isa.sub(x, y), isa.sub(x, y)),
        };
        self.last.apply(isa, combined)
    }
}
