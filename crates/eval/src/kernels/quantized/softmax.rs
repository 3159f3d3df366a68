use super::curves::{Pieces, Short};
use super::fixed::{Grid, Multiplier};
use crate::buffer::{Scratch, view_mut};
use crate::error::Result;
use crate::kernels::simd::{fold_lanes, map_inline, vectorized};
use crate::kernels::{Kernel, KernelSpec, kernel};

/// Along the last axis. `beta` is `None` for the logarithm of a softmax.
pub fn softmax(axis: usize, beta: Option<f32>, spec: &KernelSpec<'_>) -> Option<Result<Kernel>> {
    let (from, to) = (Grid::of(&spec.operands[0])?, Grid::of(spec.result)?);
    let [_, length, 1] = spec.result.around(axis) else { return None };
    match beta {
        _ if from.is_byte() => Some(of_bytes(from, to, length, beta)),
        Some(beta) if !to.is_byte() && to.zero_point == 0 && (to.scale * 32768.0 - 1.0).abs() < 1e-3 && beta > 0.0 => {
            Some(of_shorts(from, to, length, beta))
        }
        _ => None,
    }
}

/// `f` replaces a row of stored numbers, given their maximum and room for as many floats.
fn by_row(
    from: Grid,
    to: Grid,
    length: usize,
    f: impl Fn(&mut [i32], i32, &mut [f32]) + Send + Sync + 'static,
) -> Result<Kernel> {
    kernel(move |inputs, out| {
        let (mut values, mut room) = (Scratch::of::<i32>(out.len() / to.dtype.size())?, Scratch::of::<f32>(length)?);
        let values = view_mut(&mut values);
        vectorized!({
            from.read(inputs[0], values);
            for row in values.chunks_exact_mut(length) {
                f(row, fold_lanes(row, i32::MIN, i32::max), view_mut(&mut room));
            }
            to.write(values, out);
        });
        Ok(())
    })
}

fn of_bytes(from: Grid, to: Grid, length: usize, beta: Option<f32>) -> Result<Kernel> {
    let slope = -from.scale * beta.unwrap_or(1.0);
    let exponentials: [f32; 256] = std::array::from_fn(|below| libm::exp((slope * below as f32).into()) as f32);
    by_row(
        from,
        to,
        length,
        #[inline(always)]
        move |row, peak, weights| {
            let mut total = 0.0;
            for (weight, x) in weights.iter_mut().zip(&*row) {
                *weight = exponentials[usize::from((peak - x) as u8)];
                total += *weight;
            }
            if beta.is_some() {
                let scale = 1.0 / (total * to.scale);
                map_inline(weights, row, |weight| to.nearest_steps((weight * scale).round()));
            } else {
                let offset = (from.scale * peak as f32 + libm::log(total.into()) as f32) / to.scale;
                row.iter_mut().for_each(|x| *x = to.nearest_steps(from.scale / to.scale * *x as f32 - offset));
            }
        },
    )
}

fn of_shorts(from: Grid, to: Grid, length: usize, beta: f32) -> Result<Kernel> {
    let exp = Pieces::new(-10.0, 0.0, 2.0, libm::exp);
    let reciprocal = Pieces::new(0.0, 1.0, 2.0, |x: f64| 1.0 / (1.0 + x));
    let scale = Multiplier::new(f64::from(from.scale * beta) / (10.0 / 65535.0));
    by_row(from, to, length, move |row, peak, _| {
        row.iter_mut().for_each(|x| *x = exp.at(Short::saturate(i64::from(scale.apply(*x - peak)) + 32767)));
        let total = row.iter().map(|&x| i64::from(x)).sum::<i64>().max(2);
        let bits = total.ilog2();
        let inverse = reciprocal.at(Short::saturate((((total << 30 >> bits) + (1 << 13)) >> 14) - (3 << 15)));
        let share = |x: i32| (i64::from(x) * i64::from(inverse) + (1 << (bits - 1))) >> bits;
        row.iter_mut().for_each(|x| *x = share(*x).clamp(0, 32767) as i32);
    })
}
