//! How the integer sums of each column become results.

use inseam_ir::{DType, Granularity};
use inseam_ops::{Op, Rescaling};

use super::layout::Layout;
use crate::kernels::KernelSpec;
use crate::kernels::quantized::{Grid, Multiplier};

/// The runtime's depthwise and transposed convolutions round this many channels at a time, and the rest one by one.
const CHANNEL_GROUP: usize = 8;

/// The bias is taken to have the scale of the products.
#[derive(Clone)]
pub struct Scaling {
    pub from: Grid,
    /// Cut to the bounds of a fused clamp.
    pub to: Grid,
    pub columns: Vec<Column>,
}

#[derive(Clone, Copy)]
pub struct Column {
    factor: f64,
    pub multiplier: Multiplier,
    pub rescaling: Rescaling,
}

impl Scaling {
    /// `None` if the operands are not quantized in a way that lets sums be taken in integers.
    pub fn of(op: &Op, spec: &KernelSpec<'_>, layout: &Layout) -> Option<Scaling> {
        let (from, to, weights) = (Grid::of(&spec.operands[0])?, Grid::of(spec.result)?, &spec.operands[1]);
        let quantization = weights.element.quantization.as_ref()?;
        let (scales, is_single) = (&quantization.scales, quantization.scales.len() == 1);
        let (low, high) = weights.dtype().bounds().filter(|_| weights.dtype().size() <= 2)?;
        let by_column = quantization.granularity == Granularity::Axis(layout.column_axis);
        let fits = (is_single || by_column && scales.len() == layout.columns)
            && quantization.zero_points.iter().all(|zero_point| (low..=high).contains(zero_point))
            && spec.operands.get(2).is_none_or(|bias| bias.dtype().is_integer());
        let has_float32_product = is_single && (matches!(op, Op::MatMul { .. }) || from.dtype == DType::U8);
        let column = |index: usize| {
            let product = f64::from(from.scale) * scales[index % scales.len()];
            let multiplied = if has_float32_product { f64::from(product as f32) } else { product };
            let [factor, multiplied] = [product, multiplied].map(|product| product / f64::from(to.scale));
            Column { factor, multiplier: Multiplier::new(multiplied), rescaling: rescaling(op, spec, layout, index) }
        };
        fits.then(|| Scaling { from, to: to.within(spec.bounds), columns: (0..layout.columns).map(column).collect() })
    }

    /// Whether sums wrap at 32 bits.
    pub fn is_narrow(&self) -> bool {
        matches!(self.columns[0].rescaling, Rescaling::HalvesUp | Rescaling::HalvesAway)
    }

    /// The stored number for a sum with its bias.
    pub fn finish(&self, column: &Column, sum: i64) -> i32 {
        match column.rescaling {
            Rescaling::HalvesUp => self.to.store(column.multiplier.apply_upward(sum as i32)),
            Rescaling::HalvesAway => self.to.store(column.multiplier.apply(sum as i32)),
            Rescaling::Short => self.to.store(column.multiplier.apply_short(sum)),
            Rescaling::Nearest => self.to.nearest_steps((sum as f64 * column.factor).round() as f32),
        }
    }
}

/// A convolution rounds as the kernel does that the runtime picks for its form.
fn rescaling(op: &Op, spec: &KernelSpec<'_>, layout: &Layout, column: usize) -> Rescaling {
    let dtype = spec.operands[0].dtype();
    let is_grouped = column < layout.columns - layout.columns % CHANNEL_GROUP;
    let goes_up = match op {
        Op::MatMul { rescaling, .. } => return *rescaling,
        _ if dtype == DType::I16 => {
            let has_narrow_bias = spec.operands.get(2).is_some_and(|bias| bias.dtype() == DType::I32);
            if !has_narrow_bias || layout.is_depthwise() {
                return Rescaling::Short;
            }
            layout.groups == 1 && (is_grouped || matches!(op, Op::Conv { .. }))
        }
        Op::ConvTranspose { .. } => dtype == DType::U8 || is_grouped,
        _ if layout.is_depthwise() => dtype == DType::I8 && is_grouped,
        _ => layout.groups == 1,
    };
    if goes_up { Rescaling::HalvesUp } else { Rescaling::HalvesAway }
}
