use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use inseam_ir::RegionKey;

/// A model in which nothing repeats fills it with no gain.
const MAX_ENTRIES: usize = 4096;

/// What was worked out for regions, to serve for those like them. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Memo<T>(Rc<RefCell<HashMap<RegionKey, T>>>);

impl<T: Clone> Memo<T> {
    /// What `work_out` gives must depend on nothing that the key leaves out.
    pub fn recall(&self, key: Option<RegionKey>, work_out: impl FnOnce() -> T) -> T {
        let Some(key) = key else { return work_out() };
        if let Some(known) = self.0.borrow().get(&key) {
            return known.clone();
        }
        let (found, mut entries) = (work_out(), self.0.borrow_mut());
        if entries.len() == MAX_ENTRIES {
            entries.clear();
        }
        entries.insert(key, found.clone());
        found
    }
}
