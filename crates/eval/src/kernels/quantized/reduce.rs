use inseam_ops::Reduction;

use super::fixed::{Grid, Multiplier};
use crate::kernels::KernelSpec;

/// Makes a sum or a mean of a total of stored numbers.
#[derive(Clone, Copy)]
pub struct Total {
    pub from: Grid,
    pub to: Grid,
    method: Method,
}

#[derive(Clone, Copy)]
enum Method {
    Sum {
        scale: f32,
        bias: f32,
    },
    Mean {
        multiplier: Multiplier,
        offset: i32,
    },
    /// Over the height and width of an image. Whole groups of 16 channels round their halves up.
    ImageMean {
        multiplier: Multiplier,
        offset: i32,
        channels: usize,
    },
}

impl Total {
    pub fn new(kind: Reduction, axes: &[usize], spec: &KernelSpec<'_>) -> Option<Total> {
        let (x, result) = (&spec.operands[0], spec.result);
        let (from, to, count) = (Grid::of(x)?, Grid::of(result)?, x.count() / result.count());
        let is_image = from.is_byte() && axes == [1, 2] && x.shape.len() == 4 && result.shape.len() == 4;
        let method = match kind {
            _ if count == 0 => return None,
            Reduction::Sum => {
                let scale = from.scale / to.scale;
                Method::Sum { scale, bias: -from.zero_point as f32 * scale * count as f32 }
            }
            Reduction::Mean if is_image => {
                let offset = from.zero_point as f32 * from.scale / to.scale;
                let multiplier = Multiplier::new((from.scale / (count as f32 * to.scale)).into());
                Method::ImageMean {
                    multiplier,
                    offset: (offset + 0.5f32.copysign(offset)) as i32,
                    channels: x.shape[3],
                }
            }
            Reduction::Mean => {
                let scale = Multiplier::new(f64::from(from.scale) / f64::from(to.scale));
                let shift = (count.ilog2() as i32).min(31 + scale.exponent());
                let mantissa = ((i64::from(scale.mantissa) << shift) / count as i64) as i32;
                let multiplier = Multiplier::from_parts(mantissa, scale.exponent() - shift);
                Method::Mean { multiplier, offset: from.zero_point.wrapping_mul(count as i32) }
            }
            _ => return None,
        };
        Some(Total { from, to, method })
    }

    /// The stored number at a position of the result.
    #[inline(always)]
    pub fn finish(self, position: usize, total: i32) -> i32 {
        match self.method {
            Method::Sum { scale, bias } => self.to.nearest_steps((total as f32 * scale + bias).round()),
            Method::Mean { multiplier, offset } => self.to.store(multiplier.apply(total.wrapping_sub(offset))),
            Method::ImageMean { multiplier, offset, channels } => {
                let is_grouped = position % channels < channels - channels % 16;
                let mean = if is_grouped { multiplier.apply_upward(total) } else { multiplier.apply(total) };
                self.to.store(mean.wrapping_sub(offset))
            }
        }
    }
}
