//! How a runtime groups the ops that its device takes.

use serde::Deserialize;

/// Whether the device takes an op, seen alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Taken {
    Yes,
    No,
    /// The op only prepares a constant. The policy decides where it counts.
    Absorbed,
}

/// One op of a graph, as far as partitioning is concerned.
#[derive(Clone, Debug)]
pub struct Step {
    pub taken: Taken,
    /// The positions of the earlier steps whose results it reads.
    pub producers: Vec<usize>,
    pub has_effects: bool,
}

/// Which of the possible partitions go to the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Keep {
    #[default]
    All,
    /// The one with most ops.
    Largest,
}

/// When an op that prepares a constant goes to the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Absorb {
    /// Unless an op that the device refuses reads its result.
    #[default]
    WithReaders,
    /// Only if the device takes every other op of the graph.
    IfWhole,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    pub keep: Keep,
    pub absorb: Absorb,
}

impl Policy {
    /// Each step's partition, numbered from 0 in the order in which they run, or `None` for the CPU.
    pub fn partition(self, steps: &[Step]) -> Vec<Option<u32>> {
        let partitions = group(steps, &self.offered(steps));
        match self.keep {
            Keep::All => partitions,
            Keep::Largest => {
                let largest = largest(&partitions);
                partitions
                    .into_iter()
                    .map(|partition| partition.filter(|&at| Some(at) == largest).and(Some(0)))
                    .collect()
            }
        }
    }

    /// Which steps the device asks for.
    fn offered(self, steps: &[Step]) -> Vec<bool> {
        if self.absorb == Absorb::IfWhole {
            let whole = steps.iter().all(|step| step.taken != Taken::No);
            return steps.iter().map(|step| whole || step.taken == Taken::Yes).collect();
        }
        let mut offered: Vec<bool> = steps.iter().map(|step| step.taken != Taken::No).collect();
        for (position, step) in steps.iter().enumerate().rev() {
            if !offered[position] {
                for &producer in step.producers.iter().filter(|&&producer| steps[producer].taken == Taken::Absorbed) {
                    offered[producer] = false;
                }
            }
        }
        offered
    }
}

/// The runtime fills one group with all that becomes ready on one side, then one for the other side, and so on,
/// starting with the first op's. So an op lands in the first group of its side that no producer of it comes after.
fn group(steps: &[Step], offered: &[bool]) -> Vec<Option<u32>> {
    let mut groups = vec![0u32; steps.len()];
    let mut last_effect = 0;
    for (position, step) in steps.iter().enumerate() {
        let floor = if step.has_effects { last_effect } else { 0 };
        let ready = step.producers.iter().map(|&producer| groups[producer]).fold(floor, u32::max);
        let side = u32::from(offered[position] != offered[0]);
        groups[position] = ready + (ready + side) % 2;
        if step.has_effects {
            last_effect = groups[position];
        }
    }
    groups.into_iter().zip(offered).map(|(group, offered)| offered.then_some(group / 2)).collect()
}

/// The first of those with most ops.
fn largest(partitions: &[Option<u32>]) -> Option<u32> {
    let last = *partitions.iter().flatten().max()?;
    let mut sizes = vec![0usize; last as usize + 1];
    partitions.iter().flatten().for_each(|&partition| sizes[partition as usize] += 1);
    (0..=last).rev().max_by_key(|&partition| sizes[partition as usize])
}
