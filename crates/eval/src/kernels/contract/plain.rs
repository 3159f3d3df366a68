//! Contractions of any type, one product at a time.

use super::layout::Layout;
use crate::buffer::zeroed;
use crate::error::Result;
use crate::kernels::convert::Scales;
use crate::kernels::numbers::{Wide, greater, lesser, read, write};
use crate::kernels::{Arg, Kernel, KernelSpec, kernel};

pub fn prepare<W: Wide>(layout: Layout, spec: &KernelSpec<'_>) -> Result<Kernel> {
    let (args, dtype) = (spec.operands.to_vec(), spec.result.dtype());
    let [low, high] = [spec.bounds.low, spec.bounds.high].map(|bound| W::from_float(bound.into()));
    kernel(move |inputs, out| {
        let mut sums = sums::<W>(&layout, &args, inputs)?;
        sums.iter_mut().for_each(|sum| *sum = lesser(greater(*sum, low), high));
        write(dtype, &sums, out);
        Ok(())
    })
}

pub fn sums<W: Wide>(layout: &Layout, args: &[Arg], inputs: &[&[u8]]) -> Result<Vec<W>> {
    let [x, weights, bias] = centered::<W>(args, inputs)?;
    let (mut staged, mut sums) = (zeroed(layout.staging.len)?, zeroed(layout.origins.len() * layout.columns)?);
    layout.staging.run(&x, 0, &mut staged, W::ZERO, |x| x);
    let (batch, group_columns) = (layout.origins.len() / layout.matrices.len(), layout.columns / layout.groups);
    for (index, sum) in sums.iter_mut().enumerate() {
        let (row, column) = (index / layout.columns, index % layout.columns);
        let origin = layout.origins[row] + column / group_columns * layout.run;
        let mut at = layout.matrices[row / batch] * layout.columns * layout.depth() + column * layout.column_stride;
        *sum = bias.get(column).copied().unwrap_or(W::ZERO);
        for offset in layout.taps.iter().flat_map(|tap| origin + tap..origin + tap + layout.run) {
            *sum = W::plus(*sum, staged[offset].times(weights[at]));
            at += layout.depth_stride;
        }
    }
    Ok(sums)
}

/// The operands less their zero points. The bias is empty if there is none.
fn centered<W: Wide>(args: &[Arg], inputs: &[&[u8]]) -> Result<[Vec<W>; 3]> {
    let mut operands: [Vec<W>; 3] = Default::default();
    for ((values, arg), bytes) in operands.iter_mut().zip(args).zip(inputs) {
        *values = read(arg.dtype(), bytes)?;
        Scales::of(arg)?.apply(values, |x, _, zero_point| x.plus(W::from_float(-zero_point)));
    }
    Ok(operands)
}
