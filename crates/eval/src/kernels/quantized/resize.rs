use inseam_ir::DType;
use inseam_ops::Coordinates;

use super::fixed::{Grid, rounding_shift};
use crate::buffer::{Scratch, view_mut};
use crate::error::Result;
use crate::kernels::resize::Stretch;
use crate::kernels::simd::vectorized;
use crate::kernels::{Kernel, KernelSpec, kernel};

const FRACTION_BITS: u32 = 10;
const ONE: i64 = 1 << FRACTION_BITS;

/// Signed types have weights of ten bits, and uint8 has floats.
pub fn bilinear(coordinates: Coordinates, spec: &KernelSpec<'_>) -> Option<Result<Kernel>> {
    let (x, result) = (&spec.operands[0], spec.result);
    let grid = Grid::of(x).filter(|_| x.element == result.element && x.shape.len() == 4)?;
    let [down, across] = [1, 2].map(|axis| Stretch { from: x.shape[axis], to: result.shape[axis], coordinates });
    let image = Image { grid, down, across, channels: x.shape[3] };
    Some(match grid.dtype {
        DType::U8 => image.kernel(Stretch::neighbours, |[a, b, c, d], y, x| {
            let [a, b, c, d] = [
                a as f32 * ((1.0 - y) * (1.0 - x)),
                b as f32 * ((1.0 - y) * x),
                c as f32 * (y * (1.0 - x)),
                d as f32 * (y * x),
            ];
            (a + b + c + d + 0.5) as i32
        }),
        DType::I8 => image.kernel(fixed_neighbours, |[a, b, c, d], y, x| {
            let mix = |first: i32, second: i32, weight| {
                (first << FRACTION_BITS).wrapping_add(second.wrapping_sub(first).wrapping_mul(weight))
            };
            rounding_shift(mix(mix(a, b, x), mix(c, d, x), y), 2 * FRACTION_BITS)
        }),
        _ => image.kernel(fixed_neighbours, |[a, b, c, d], y, x| {
            let mix = |first: i64, second: i64, weight: i32| first * ONE + (second - first) * i64::from(weight);
            let sum = mix(mix(a.into(), b.into(), x), mix(c.into(), d.into(), x), y);
            ((sum + sum.signum() * ONE * ONE / 2) / (ONE * ONE)) as i32
        }),
    })
}

fn fixed_neighbours(stretch: Stretch, position: usize) -> (usize, usize, i32) {
    let ends = i64::from(stretch.coordinates == Coordinates::AlignCorners && stretch.to > 1);
    let (from, to) = (stretch.from as i64 - ends, stretch.to as i64 - ends);
    let scale = (from * ONE + to / 2) / to;
    let offset = if stretch.coordinates == Coordinates::HalfPixel { scale / 2 - ONE / 2 } else { 0 };
    let at = (position as i64 * scale + offset).clamp(0, (stretch.from as i64 - 1) * ONE);
    ((at / ONE) as usize, ((at + ONE - 1) / ONE) as usize, (at % ONE) as i32)
}

struct Image {
    grid: Grid,
    down: Stretch,
    across: Stretch,
    channels: usize,
}

impl Image {
    /// `mix` takes the four corners in reading order, and the weights of the lower and of the right ones.
    fn kernel<W: Copy + Send + Sync + 'static>(
        self,
        neighbours: fn(Stretch, usize) -> (usize, usize, W),
        mix: impl Fn([i32; 4], W, W) -> i32 + Copy + Send + Sync + 'static,
    ) -> Result<Kernel> {
        let Image { grid, down, across, channels } = self;
        let columns: Vec<_> = (0..across.to).map(|column| neighbours(across, column)).collect();
        kernel(move |inputs, out| {
            let mut source = Scratch::of::<i32>(inputs[0].len() / grid.dtype.size())?;
            let mut line = Scratch::of::<i32>(across.to * channels)?;
            let (source, line) = (view_mut(&mut source), view_mut(&mut line));
            vectorized!({
                grid.read(inputs[0], source);
                for (row, out) in out.chunks_exact_mut(line.len() * grid.dtype.size()).enumerate() {
                    let (top, bottom, y) = neighbours(down, row % down.to);
                    let [top, bottom] = [top, bottom].map(|at| (row / down.to * down.from + at) * across.from);
                    for (&(left, right, x), pixel) in columns.iter().zip(line.chunks_exact_mut(channels)) {
                        let corner = |at: usize| &source[at * channels..][..channels];
                        let (a, b, c, d) =
                            (corner(top + left), corner(top + right), corner(bottom + left), corner(bottom + right));
                        for i in 0..channels {
                            pixel[i] = mix([a[i], b[i], c[i], d[i]], y, x);
                        }
                    }
                    grid.write(line, out);
                }
            });
            Ok(())
        })
    }
}
