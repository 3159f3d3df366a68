//! What a pass knows of most nodes or values of a graph.

use std::marker::PhantomData;
use std::ops::Index;

use cranelift_entity::EntityRef;

/// A map with a place for every id up to the highest. Neighbours in the graph are neighbours in memory, where a hash
/// map of a large graph misses the cache on each step.
#[derive(Clone, Debug)]
pub struct IdTable<K, V> {
    entries: Vec<Option<V>>,
    keys: PhantomData<K>,
}

impl<K: EntityRef, V> IdTable<K, V> {
    pub fn get(&self, id: K) -> Option<&V> {
        self.entries.get(id.index())?.as_ref()
    }

    pub fn contains(&self, id: K) -> bool {
        self.get(id).is_some()
    }

    /// Returns what the id had before.
    pub fn insert(&mut self, id: K, entry: V) -> Option<V> {
        if self.entries.len() <= id.index() {
            self.entries.resize_with(id.index() + 1, || None);
        }
        self.entries[id.index()].replace(entry)
    }

    pub fn remove(&mut self, id: K) -> Option<V> {
        self.entries.get_mut(id.index())?.take()
    }
}

impl<K, V> Default for IdTable<K, V> {
    fn default() -> Self {
        IdTable { entries: Vec::new(), keys: PhantomData }
    }
}

impl<K: EntityRef, V> Index<K> for IdTable<K, V> {
    type Output = V;

    fn index(&self, id: K) -> &V {
        self.get(id).expect("the id is in the table")
    }
}

impl<K: EntityRef, V> Extend<(K, V)> for IdTable<K, V> {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        entries.into_iter().for_each(|(id, entry)| _ = self.insert(id, entry));
    }
}

impl<K: EntityRef, V> FromIterator<(K, V)> for IdTable<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut table = IdTable::default();
        table.extend(entries);
        table
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::NodeId;

    #[test]
    fn ids_below_and_above_an_entry_are_absent() {
        let [below, id, above] = [2, 5, 9].map(NodeId::from_u32);
        let mut table = IdTable::from_iter([(id, 'a')]);
        assert_eq!([below, id, above].map(|id| table.get(id)), [None, Some(&'a'), None]);
        assert_eq!((table.insert(id, 'b'), table.remove(above), table.remove(id)), (Some('a'), None, Some('b')));
        assert!(!table.contains(id));
    }
}
