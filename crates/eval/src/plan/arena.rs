//! The memory in which a plan keeps its inner values. It is lent for one run, so plans that take turns share it.

use std::ops::{Deref, DerefMut, Range};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::buffer::{Buffer, CACHE_LINE};
use crate::error::Result;

/// The most that is kept for later runs.
const MAX_IDLE_BYTES: usize = 1 << 28;

/// Gives each value its place, as values come and go.
#[derive(Default)]
pub struct Offsets {
    /// In rising order, and never side by side.
    holes: Vec<Range<usize>>,
    pub size: usize,
}

impl Offsets {
    /// The start of the smallest hole that fits, or else of the room at the end.
    pub fn take(&mut self, len: usize) -> usize {
        let len = len.next_multiple_of(CACHE_LINE);
        let fitting = (0..self.holes.len()).filter(|&at| self.holes[at].len() >= len);
        let Some(at) = fitting.min_by_key(|&at| self.holes[at].len()) else {
            let start = self.holes.pop_if(|last| last.end == self.size).map_or(self.size, |last| last.start);
            self.size = start + len;
            return start;
        };
        let start = self.holes[at].start;
        self.holes[at].start += len;
        if self.holes[at].is_empty() {
            self.holes.remove(at);
        }
        start
    }

    pub fn free(&mut self, start: usize, len: usize) {
        let mut freed = start..start + len.next_multiple_of(CACHE_LINE);
        if freed.is_empty() {
            return;
        }
        let first = self.holes.partition_point(|hole| hole.end < freed.start);
        let end = self.holes.partition_point(|hole| hole.start <= freed.end);
        for hole in self.holes.drain(first..end) {
            freed = hole.start.min(freed.start)..hole.end.max(freed.end);
        }
        self.holes.insert(first, freed);
    }
}

/// Bytes with arbitrary contents, which go back to a pool.
pub struct Arena(Buffer);

/// By rising size.
fn idle() -> MutexGuard<'static, Vec<Buffer>> {
    static IDLE: Mutex<Vec<Buffer>> = Mutex::new(Vec::new());
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Arena {
    pub fn of(size: usize) -> Result<Arena> {
        if size == 0 {
            return Ok(Arena(Buffer::default()));
        }
        let mut idle = idle();
        if let Some(at) = idle.iter().position(|buffer| buffer.len() >= size) {
            return Ok(Arena(idle.remove(at)));
        }
        // The largest gives way, so that there are no more than ever ran at once.
        idle.pop();
        drop(idle);
        Buffer::of_any_size(size).map(Arena)
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        let (mut idle, size) = (idle(), self.0.len());
        if size > 0 && idle.iter().map(|buffer| buffer.len()).sum::<usize>() + size <= MAX_IDLE_BYTES {
            let at = idle.partition_point(|buffer| buffer.len() < size);
            idle.insert(at, std::mem::take(&mut self.0));
        }
    }
}

impl Deref for Arena {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Arena {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn live_values_never_overlap_and_freed_room_is_joined() {
        let (mut offsets, mut live, mut rng) = (Offsets::default(), Vec::new(), fastrand::Rng::with_seed(0));
        for _ in 0..2000 {
            if live.len() > rng.usize(..12) {
                let (start, len) = live.swap_remove(rng.usize(..live.len()));
                offsets.free(start, len);
                continue;
            }
            let len = rng.usize(..4) * rng.usize(..1000);
            let start = offsets.take(len);
            assert!(start % CACHE_LINE == 0 && start + len <= offsets.size);
            assert!(len == 0 || live.iter().all(|&(at, own)| own == 0 || at + own <= start || start + len <= at));
            live.push((start, len));
        }
        live.into_iter().for_each(|(start, len)| offsets.free(start, len));
        let size = offsets.size;
        assert!(size < 12 * 3000, "{size}");
        assert_eq!((offsets.take(size), offsets.size), (0, size));
    }
}
