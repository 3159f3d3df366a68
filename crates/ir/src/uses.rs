//! The readers of one value.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::{Few, NodeId};

/// A reader, with the position at which it reads.
pub(crate) type Use = (NodeId, u32);

/// Past this many, shifting a sorted list costs more than a tree does.
const MAX_LISTED: usize = 32;

/// A sorted set. Nearly every value has one or two readers, which take no allocation.
#[derive(Clone, Debug)]
pub(crate) enum Uses {
    List(Few<Use>),
    Tree(Arc<BTreeSet<Use>>),
}

impl Default for Uses {
    fn default() -> Uses {
        Uses::List(Few::new())
    }
}

impl Uses {
    pub fn len(&self) -> usize {
        match self {
            Uses::List(list) => list.len(),
            Uses::Tree(tree) => tree.len(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Use> + '_ {
        let (list, tree) = match self {
            Uses::List(list) => (&list[..], None),
            Uses::Tree(tree) => (&[][..], Some(&**tree)),
        };
        list.iter().chain(tree.into_iter().flatten()).copied()
    }

    pub fn insert(&mut self, new: Use) {
        match self {
            Uses::List(list) if list.len() < MAX_LISTED => {
                if let Err(position) = list.binary_search(&new) {
                    list.insert(position, new);
                }
            }
            Uses::List(list) => *self = Uses::Tree(Arc::new(list.iter().copied().chain([new]).collect())),
            Uses::Tree(tree) => _ = Arc::make_mut(tree).insert(new),
        }
    }

    pub fn remove(&mut self, old: Use) {
        match self {
            Uses::List(list) => list.retain(|other| *other != old),
            Uses::Tree(tree) => _ = Arc::make_mut(tree).remove(&old),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_a_sorted_set_at_any_size() {
        let (mut uses, mut expected) = (Uses::default(), BTreeSet::new());
        for step in 0..400 {
            let (entry, copy) = ((NodeId::from_u32(step * 7 % 61), step % 2), (uses.clone(), expected.clone()));
            if step % 5 == 4 {
                let first = expected.pop_first().unwrap();
                uses.remove(first);
            } else {
                uses.insert(entry);
                expected.insert(entry);
            }
            assert!(uses.iter().eq(expected.iter().copied()) && uses.len() == expected.len(), "step {step}");
            assert!(copy.0.iter().eq(copy.1), "a copy changed in step {step}");
        }
        assert!(matches!(uses, Uses::Tree(_)));
    }
}
