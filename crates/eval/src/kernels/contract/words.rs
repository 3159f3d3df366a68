//! Contractions of float32 or int32, whose sums have the type of their factors.

use super::Derived;
use super::blocks::{self, Input, repeated};
use super::in_place;
use super::layout::Layout;
use super::tiles::{Factor, pack_words};
use crate::buffer::{view, view_mut};
use crate::error::Result;
use crate::kernels::simd::{update_inline, vectorized};
use crate::kernels::{Bounds, Kernel, KernelSpec, kernel};

/// `finish` makes a result of a sum and its bias.
pub fn prepare<T: Factor>(
    layout: Layout,
    spec: &KernelSpec<'_>,
    finish: impl Fn(T, T) -> T + Copy + Send + Sync + 'static,
) -> Result<Kernel> {
    let has_finish = spec.operands.len() > 2 || spec.bounds != Bounds::NONE;
    let weights = Derived::new(spec, 1, &layout, Box::new(pack_words::<T>))?;
    let biases =
        |_: &Layout, bytes: &[u8]| Ok(if bytes.is_empty() { repeated(&[T::zeroed()]) } else { repeated(view(bytes)) });
    let bias = Derived::new(spec, 2, &layout, Box::new(biases))?;
    let is_ready =
        layout.staging.is_identity() && (!layout.is_depthwise() || layout.columns.is_multiple_of(layout.lanes));
    let is_in_place = spec.operands[1].constant.is_none() && in_place::pays(&layout);
    kernel(move |inputs, out| {
        let (mut packed, mut made, x) = (None, None, view::<T>(inputs[0]));
        let bias = bias.get(&layout, inputs, &mut made)?;
        let stage = |_, start, out: &mut [T]| vectorized!(layout.staging.run(x, start, out, T::zeroed(), |x| x));
        let finish = |out: &mut [u8]| {
            if has_finish {
                vectorized!(for sums in view_mut(out).chunks_mut(bias.len()) {
                    update_inline(sums, bias, finish);
                });
            }
        };
        if is_in_place {
            return in_place::multiply(&layout, x, inputs[1], out).map(|()| finish(out));
        }
        let input = if is_ready { Input::Ready(x) } else { Input::Staged { planes: 1, stage: &stage } };
        blocks::for_each(&layout, input, weights.get(&layout, inputs, &mut packed)?, out, &|rows, out| {
            rows[0].multiply(out);
            finish(out);
            Ok(())
        })
    })
}
