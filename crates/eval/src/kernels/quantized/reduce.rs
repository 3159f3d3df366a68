use inseam_ops::Reduction;

use super::fixed::{Grid, Multiplier};
use crate::kernels::Site;

/// Makes a sum or a mean of a total of stored numbers.
#[derive(Clone, Copy)]
pub struct Total {
    pub from: Grid,
    pub to: Grid,
    method: Method,
}

#[derive(Clone, Copy)]
enum Method {
    Sum { scale: f32, bias: f32 },
    Mean { before: i32, multiplier: Multiplier, after: i32 },
}

impl Total {
    pub fn new(kind: Reduction, axes: &[usize], site: &Site<'_>) -> Option<Total> {
        let (x, result) = (&site.operands[0], site.result);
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
                Method::Mean { before: 0, multiplier, after: (offset + 0.5f32.copysign(offset)) as i32 }
            }
            Reduction::Mean => {
                let scale = Multiplier::new(f64::from(from.scale) / f64::from(to.scale));
                let shift = (count.ilog2() as i32).min(31 + scale.exponent());
                let mantissa = ((i64::from(scale.mantissa) << shift) / count as i64) as i32;
                let multiplier = Multiplier::from_parts(mantissa, scale.exponent() - shift);
                Method::Mean { before: from.zero_point.wrapping_mul(count as i32), multiplier, after: 0 }
            }
            _ => return None,
        };
        Some(Total { from, to, method })
    }

    #[inline(always)]
    pub fn finish(self, total: i32) -> i32 {
        match self.method {
            Method::Sum { scale, bias } => self.to.nearest_steps((total as f32 * scale + bias).round()),
            Method::Mean { before, multiplier, after } => {
                self.to.store(multiplier.apply(total.wrapping_sub(before)).wrapping_sub(after))
            }
        }
    }
}
