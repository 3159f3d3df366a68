use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use inseam_ir::{Exactness, Graph, IdMap, IdSet, NodeId, Patch, RegionKey};

use crate::Check;
use crate::core::Price;
use crate::decisive::LastDecisive;
use crate::survey::Surveys;

/// A model in which nothing repeats fills it with no gain.
const MAX_ENTRIES: usize = 1 << 13;
/// What is found for larger weights would take too much memory to keep.
pub(crate) const MAX_REMEMBERED_BYTES: usize = 1 << 20;

/// What was worked out for regions, to serve for those like them. Clones share it.
#[derive(Clone)]
pub(crate) struct Memo<T>(Arc<Mutex<IdMap<RegionKey, T>>>);

impl<T> Default for Memo<T> {
    fn default() -> Memo<T> {
        Memo(Arc::default())
    }
}

impl<T: Clone> Memo<T> {
    /// What `work_out` gives must depend on nothing that the key leaves out.
    pub fn recall(&self, key: Option<RegionKey>, work_out: impl FnOnce() -> T) -> T {
        self.recall_if(key, work_out, |_| true)
    }

    /// The same, but it keeps only what passes the test.
    pub fn recall_if(&self, key: Option<RegionKey>, work_out: impl FnOnce() -> T, keeps: impl FnOnce(&T) -> bool) -> T {
        let Some(key) = key else { return work_out() };
        if let Some(known) = self.entries().get(&key) {
            return known.clone();
        }
        let found = work_out();
        if keeps(&found) {
            let mut entries = self.entries();
            if entries.len() >= MAX_ENTRIES {
                entries.clear();
            }
            entries.insert(key, found.clone());
        }
        found
    }

    fn entries(&self) -> MutexGuard<'_, IdMap<RegionKey, T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What the legalizer and the checks have found, for later rounds, attempts and trial fits with the same rules and
/// targets. Clones share it.
#[derive(Clone, Default)]
pub struct Findings {
    pub(crate) legalizable: Memo<bool>,
    /// The core ops on which no expansion improves, which take the longest to search.
    pub(crate) dead_ends: Memo<bool>,
    pub(crate) patches: Memo<Option<Patch>>,
    /// The bodies of rules' patches, with what the target refuses of them rewritten, and the class of that.
    pub(crate) deepened: Memo<(Graph, Exactness)>,
    pub(crate) prices: Memo<Price>,
    pub(crate) checks: Memo<Result<(Check, bool), String>>,
    pub(crate) surveys: Surveys,
    pub(crate) decisive: LastDecisive,
}

impl fmt::Debug for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Findings").finish_non_exhaustive()
    }
}

/// The size of the constants that the patch has made, as against those that it takes over.
pub(crate) fn new_bytes(graph: &Graph, Patch { region, body, .. }: &Patch) -> usize {
    let old = region.nodes.iter().flat_map(|&node| graph[node].reads()).filter_map(|value| graph[value].constant());
    let old = IdSet::from_iter(old.map(|constant| constant.bytes.as_ptr().addr()));
    let new = body.values().filter_map(|(_, value)| Some(&value.constant()?.bytes));
    new.filter(|bytes| !old.contains(&bytes.as_ptr().addr())).map(|bytes| bytes.len()).sum()
}

pub(crate) fn has_large_weights(graph: &Graph, nodes: &[NodeId]) -> bool {
    let read = nodes.iter().flat_map(|&node| graph[node].reads());
    read.filter_map(|value| graph[value].constant()).any(|constant| constant.bytes.len() > MAX_REMEMBERED_BYTES)
}
