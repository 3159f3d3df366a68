//! Threads. Each computes whole result elements, so their number never changes a result.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use bytemuck::Pod;
use rayon::prelude::*;

use super::{Kernel, kernel};
use crate::buffer::{view, view_mut};
use crate::error::Result;

/// Roughly the multiply-adds that are worth waking a thread for.
const TASK_COST: usize = 1 << 18;

/// The cost of one element of a simple elementwise op, in multiply-adds.
pub const ELEMENT_COST: usize = 8;

/// How long a thread waits awake. Waking one takes about as long as the average op.
const PATIENCE: Duration = Duration::from_micros(500);

type Work<'a> = dyn Fn(usize, &mut [u8]) -> Result<()> + Sync + 'a;

/// How many jobs of [`side_by_side`] have yet to end.
static OPEN_JOBS: AtomicUsize = AtomicUsize::new(0);

pub fn is_worth_splitting(cost: usize) -> bool {
    cost >= 2 * TASK_COST && rayon::current_num_threads() > OPEN_JOBS.load(Ordering::Relaxed).max(1)
}

/// Does the jobs in parallel. While they keep all threads busy, their kernels ask for no help.
pub fn side_by_side<T: Send, U: Send>(jobs: Vec<T>, work: impl Fn(T) -> U + Sync) -> Vec<U> {
    OPEN_JOBS.fetch_add(jobs.len(), Ordering::Relaxed);
    let job = |own: T| {
        let result = work(own);
        OPEN_JOBS.fetch_sub(1, Ordering::Relaxed);
        result
    };
    jobs.into_par_iter().with_max_len(1).map(job).collect()
}

/// Calls `work` on parts of `out` that hold whole units of `unit` bytes, each with the index of its first unit.
#[inline]
pub fn split(out: &mut [u8], unit: usize, unit_cost: usize, work: &Work<'_>) -> Result<()> {
    let units = out.len().div_ceil(unit);
    let cost = units.saturating_mul(unit_cost);
    if units < 2 || !is_worth_splitting(cost) {
        return work(0, out);
    }
    // Each thread gets as many parts as the others, and more than one so that a late one does not hold up the rest.
    let (threads, parts) = (rayon::current_num_threads(), cost / TASK_COST);
    let parts = if parts < threads { parts } else { threads * (parts.min(units / 4) / threads).clamp(1, 4) };
    in_parts(out, unit, units.div_ceil(parts), work)
}

/// Each thread starts on the same stretch from op to op, which it has in its cache, and then helps from the end.
fn in_parts(out: &mut [u8], unit: usize, share: usize, work: &Work<'_>) -> Result<()> {
    let parts = Vec::from_iter(out.chunks_mut(share * unit).map(|part| Mutex::new((Some(part), Ok(())))));
    let (threads, open) = (rayon::current_num_threads().min(parts.len()), AtomicUsize::new(parts.len()));
    let take_parts = &|thread: usize| {
        let own = thread * parts.len() / threads..(thread + 1) * parts.len() / threads;
        for index in own.chain((0..parts.len()).rev()) {
            if let Ok(mut slot) = parts[index].try_lock()
                && let Some(part) = slot.0.take()
            {
                slot.1 = work(index * share, part);
                open.fetch_sub(1, Ordering::Relaxed);
            }
        }
    };
    keep_awake(threads - 1);
    rayon::in_place_scope(|scope| {
        (1..threads).for_each(|thread| scope.spawn(move |_| take_parts(thread)));
        take_parts(0);
        let since = Instant::now();
        while open.load(Ordering::Relaxed) > 0 && since.elapsed() < PATIENCE {
            std::thread::yield_now();
        }
    });
    parts.into_iter().try_for_each(|slot| slot.into_inner().unwrap_or_else(PoisonError::into_inner).1)
}

/// Has this many other threads look for work until none has come for a while.
fn keep_awake(count: usize) {
    static AWAKE: AtomicUsize = AtomicUsize::new(0);
    let caller = std::thread::current().id();
    for _ in AWAKE.load(Ordering::Relaxed)..count {
        AWAKE.fetch_add(1, Ordering::Relaxed);
        rayon::spawn(move || {
            let (is_other, mut since) = (std::thread::current().id() != caller, Instant::now());
            while is_other && since.elapsed() < PATIENCE {
                match rayon::yield_now() {
                    Some(rayon::Yield::Executed) => since = Instant::now(),
                    _ => std::thread::yield_now(),
                }
            }
            AWAKE.fetch_sub(1, Ordering::Relaxed);
        });
    }
}

/// A kernel that makes each result element from the operand's element at the same position.
pub fn elementwise<T: Pod + Sync, U: Pod>(f: impl Fn(T) -> U + Copy + Send + Sync + 'static) -> Result<Kernel> {
    piecewise(ELEMENT_COST, move |x, out| super::simd::map(x, out, f))
}

/// The same, with a function that takes any number of elements, each at this cost.
pub fn piecewise<T: Pod + Sync, U: Pod>(
    cost: usize,
    f: impl Fn(&[T], &mut [U]) + Send + Sync + 'static,
) -> Result<Kernel> {
    kernel(move |inputs, out| {
        split(out, size_of::<U>(), cost, &|start, out| {
            let out = view_mut(out);
            f(&view(inputs[0])[start..][..out.len()], out);
            Ok(())
        })
    })
}
