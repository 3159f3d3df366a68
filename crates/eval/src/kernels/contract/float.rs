use super::Derived;
use super::blocks::{self, Input, repeated};
use super::layout::Layout;
use super::tiles::pack;
use crate::buffer::{view, view_mut};
use crate::error::Result;
use crate::kernels::simd::{LANES, vectorized};
use crate::kernels::{Bounds, Kernel, Site, kernel};

pub fn prepare(layout: Layout, site: &Site<'_>) -> Result<Kernel> {
    let (bounds, has_finish) = (site.bounds, site.operands.len() > 2 || site.bounds != Bounds::NONE);
    let weights = Derived::new(site, 1, &layout, Box::new(|layout, bytes| pack(layout, view::<f32>(bytes), |x| x)))?;
    let biases = |_: &Layout, bytes: &[u8]| Ok(repeated(if bytes.is_empty() { &[0.0f32] } else { view(bytes) }));
    let bias = Derived::new(site, 2, &layout, Box::new(biases))?;
    let is_ready = layout.staging.is_identity() && (!layout.is_depthwise() || layout.columns.is_multiple_of(LANES));
    kernel(move |inputs, out| {
        let (mut packed, mut made, x) = (None, None, view::<f32>(inputs[0]));
        let (packed, bias) = (weights.get(&layout, inputs, &mut packed)?, bias.get(&layout, inputs, &mut made)?);
        let stage = |_, start, out: &mut [f32]| vectorized!(layout.staging.run(x, start, out, 0.0, |x| x));
        let input = if is_ready { Input::Ready(x) } else { Input::Staged { planes: 1, stage: &stage } };
        blocks::for_each(&layout, input, packed, out, &|rows, out| {
            rows[0].multiply(out);
            if has_finish {
                vectorized!(finish(view_mut(out), bias, bounds));
            }
            Ok(())
        })
    })
}

#[inline(always)]
fn finish(sums: &mut [f32], bias: &[f32], bounds: Bounds) {
    for part in sums.chunks_mut(bias.len()) {
        for (sum, bias) in part.iter_mut().zip(bias) {
            *sum = bounds.apply(*sum + bias);
        }
    }
}
