//! Threads. Each computes whole result elements, so their number never changes a result.

use rayon::prelude::*;

use crate::buffer::{view, view_mut};
use crate::error::Result;

/// Roughly the multiply-adds that are worth waking a thread for.
const TASK_COST: usize = 1 << 20;

/// The cost of one element of a simple elementwise op, in multiply-adds.
pub const ELEMENT_COST: usize = 8;

type Work<'a> = dyn Fn(usize, &mut [u8]) -> Result<()> + Sync + 'a;

/// Calls `work` on parts of `out` that hold whole units of `unit` bytes, each with the index of its first unit.
pub fn split(out: &mut [u8], unit: usize, unit_cost: usize, work: &Work<'_>) -> Result<()> {
    let units = out.len().div_ceil(unit);
    let worthwhile = units.saturating_mul(unit_cost) / TASK_COST;
    if worthwhile < 2 || rayon::current_num_threads() == 1 {
        return work(0, out);
    }
    let share = units.div_ceil(worthwhile.min(4 * rayon::current_num_threads()));
    out.par_chunks_mut(share * unit).enumerate().try_for_each(|(index, part)| work(index * share, part))
}

/// A kernel that makes each result element from the operand's element at the same position.
pub fn elementwise<T: bytemuck::Pod + Sync, U: bytemuck::Pod>(
    f: impl Fn(T) -> U + Copy + Send + Sync + 'static,
) -> Result<super::Kernel> {
    super::kernel(move |inputs, out| {
        let x = view::<T>(inputs[0]);
        split(out, size_of::<U>(), ELEMENT_COST, &|start, out| {
            super::simd::map(&x[start..], view_mut(out), f);
            Ok(())
        })
    })
}
