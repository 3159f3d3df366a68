//! Groups ops into as few runs on one device as their dependencies allow.

use std::collections::{BTreeMap, BTreeSet};

/// Partitions in the order in which they run, each an ascending list of ops. An op's successors come after it.
///
/// Once a device has its turn, taking every op that is or becomes ready there is never wrong, so only the order of the
/// turns matters. With two devices they alternate, and trying each first gives the fewest. With more the problem is
/// NP-hard, and the result is the best of two heuristics, never worse than the given order.
pub(super) fn partitions(devices: &[usize], successors: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let mut changes_ahead = vec![0; devices.len()];
    for op in (0..devices.len()).rev() {
        let via = |&next: &usize| changes_ahead[next] + usize::from(devices[next] != devices[op]);
        changes_ahead[op] = successors[op].iter().map(via).max().unwrap_or(0);
    }
    let earliest: Vec<usize> = (0..devices.len()).rev().collect();
    let firsts = BTreeSet::from_iter(devices.iter().copied());
    let attempts =
        [&earliest, &changes_ahead].into_iter().flat_map(|urgency| firsts.iter().map(move |&d| (d, urgency)));
    attempts
        .map(|(first, urgency)| take_turns(devices, successors, first, urgency))
        .min_by_key(Vec::len)
        .unwrap_or_default()
}

/// After `first`, the turn goes to the device of the most urgent op that is ready.
fn take_turns(devices: &[usize], successors: &[Vec<usize>], first: usize, urgency: &[usize]) -> Vec<Vec<usize>> {
    let mut waiting = vec![0usize; devices.len()];
    successors.iter().flatten().for_each(|&later| waiting[later] += 1);
    let mut ready: BTreeMap<usize, BTreeSet<(usize, usize)>> = BTreeMap::new();
    let mut released: Vec<usize> = (0..devices.len()).filter(|&op| waiting[op] == 0).collect();
    let (mut partitions, mut turn) = (Vec::new(), Some(first));
    while let Some(device) = turn {
        let mut partition = Vec::new();
        loop {
            released.drain(..).for_each(|op| _ = ready.entry(devices[op]).or_default().insert((urgency[op], op)));
            let Some((_, op)) = ready.get_mut(&device).and_then(BTreeSet::pop_last) else { break };
            partition.push(op);
            for &later in &successors[op] {
                waiting[later] -= 1;
                released.extend((waiting[later] == 0).then_some(later));
            }
        }
        partition.sort_unstable();
        partitions.extend((!partition.is_empty()).then_some(partition));
        turn = ready.values().filter_map(BTreeSet::last).max().map(|&(_, op)| devices[op]);
    }
    partitions
}
