use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use inseam_ir::{IdMap, Patch, RegionKey};

use crate::core::Price;
use crate::survey::Surveys;

/// A model in which nothing repeats fills it with no gain.
const MAX_ENTRIES: usize = 1 << 13;
/// What is found for larger weights would take too much memory to keep.
pub(crate) const MAX_REMEMBERED_BYTES: usize = 1 << 20;

/// What was worked out for regions, to serve for those like them. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Memo<T>(Arc<Mutex<IdMap<RegionKey, T>>>);

impl<T: Clone> Memo<T> {
    /// What `work_out` gives must depend on nothing that the key leaves out.
    pub fn recall(&self, key: Option<RegionKey>, work_out: impl FnOnce() -> T) -> T {
        let Some(key) = key else { return work_out() };
        if let Some(known) = self.entries().get(&key) {
            return known.clone();
        }
        let (found, mut entries) = (work_out(), self.entries());
        if entries.len() >= MAX_ENTRIES {
            entries.clear();
        }
        entries.insert(key, found.clone());
        found
    }

    fn entries(&self) -> MutexGuard<'_, IdMap<RegionKey, T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What the legalizer has found, for later rounds, attempts and trial fits with the same rules and targets. Clones share it.
#[derive(Clone, Default)]
pub struct Findings {
    pub(crate) legalizable: Memo<bool>,
    pub(crate) patches: Memo<Option<Patch>>,
    pub(crate) prices: Memo<Price>,
    pub(crate) surveys: Surveys,
}

impl fmt::Debug for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Findings").finish_non_exhaustive()
    }
}
