use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::{EntitySet, Few, Graph, IdTable, NodeId};

impl Graph {
    /// The order in which the nodes run and are written: as listed, except that a node waits for its inputs and for
    /// earlier effects. Nodes on a cycle are left out.
    pub fn order(&self) -> Vec<NodeId> {
        let listed: Vec<NodeId> = self.nodes().map(|(id, _)| id).collect();
        let mut seen = EntitySet::new();
        let precedes_readers = |&id: &NodeId| {
            seen.insert(id);
            !self[id].outputs.iter().flat_map(|&value| self.users(value)).any(|reader| seen.contains(reader))
        };
        if listed.iter().all(precedes_readers) {
            return listed;
        }
        let position = IdTable::from_iter(listed.iter().copied().zip(0..));
        let mut successors = vec![Few::new(); listed.len()];
        let mut last_effect = None;
        for (index, &id) in listed.iter().enumerate() {
            let producers = self[id].reads().filter_map(|value| self.producer(value)).map(|node| position[node]);
            let effect = if self[id].has_effects { last_effect.replace(index) } else { None };
            producers.chain(effect).for_each(|earlier| successors[earlier].push(index));
        }
        stable_topological_order(&successors).into_iter().map(|index| listed[index]).collect()
    }
}

/// Orders `0..successors.len()`, always taking the lowest index that is ready. Indices on a cycle are left out.
pub fn stable_topological_order(successors: &[impl AsRef<[usize]>]) -> Vec<usize> {
    let mut waiting = vec![0usize; successors.len()];
    successors.iter().flat_map(AsRef::as_ref).for_each(|&later| waiting[later] += 1);
    // Most indices are ready when their turn comes. Only those that it has passed go through the heap.
    let (mut order, mut overdue) = (Vec::with_capacity(waiting.len()), BinaryHeap::new());
    for turn in 0..waiting.len() {
        let mut next = (waiting[turn] == 0).then_some(turn);
        while let Some(index) = next {
            order.push(index);
            for &later in successors[index].as_ref() {
                waiting[later] -= 1;
                if waiting[later] == 0 && later <= turn {
                    overdue.push(Reverse(later));
                }
            }
            next = overdue.pop().map(|Reverse(index)| index);
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_that_had_to_wait_goes_as_soon_as_it_can() {
        let order = |successors: &[&[usize]]| stable_topological_order(successors);
        assert_eq!(order(&[&[], &[0], &[], &[2, 1, 5], &[], &[]]), [3, 1, 0, 2, 4, 5]);
        assert_eq!(order(&[&[1], &[0, 3], &[], &[], &[4]]), [2]);
    }
}
