//! How a runtime groups the ops that its device takes.

use inseam_ir::Few;
use serde::Deserialize;

use crate::special::Snippet;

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
    pub producers: Few<usize>,
    pub has_effects: bool,
    pub traits: Traits,
}

/// What some policies ask about an op.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    /// It is the start of a group, and goes where the rest of that goes.
    pub joins_reader: bool,
    /// A partition of this op alone is dropped.
    pub is_never_alone: bool,
    /// It reads an input of the graph.
    pub reads_input: bool,
    /// Its results lie in the CPU's memory even if it runs on the device.
    pub has_host_results: bool,
    /// It stays on the CPU if all that it reads from other ops comes from such results.
    pub follows_host: bool,
    /// Neither it nor anything that depends on it goes to the device.
    pub stops: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Side {
    Cpu,
    Device,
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
    /// Whatever reads its result.
    Always,
}

/// Which ops can share a partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    /// Those that no op of the other side must run between.
    #[default]
    Ready,
    /// Those that follow each other in the file.
    File,
}

/// A call whose ops stay on the CPU, unseen by the device's compiler.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CpuCall {
    pub op: String,
    /// Its attribute `name`.
    pub name: String,
}

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub cpu_call: Option<CpuCall>,
    pub keep: Keep,
    pub absorb: Absorb,
    pub order: Order,
    /// The side of the first group. By default, that of the first op.
    pub first: Option<Side>,
    pub bodies: Option<Side>,
    pub never_alone: Vec<String>,
    /// A partition that computes only from constants is dropped.
    pub needs_input: bool,
    /// Such a partition keeps the model from loading.
    pub fails_without_input: bool,
    pub host_results: Vec<String>,
    pub follows: Option<Snippet>,
    pub stops: Vec<String>,
}

impl Policy {
    /// Each step's partition, numbered from 0 in the order in which they run, or `None` for the CPU.
    pub fn partition(&self, steps: &[Step]) -> Vec<Option<u32>> {
        let mut offered = self.offered(steps);
        if self.follows.is_some() {
            leave_followers(steps, &mut offered);
        }
        if !self.stops.is_empty() {
            leave_stopped(steps, &mut offered);
        }
        let mut partitions = group(steps, &offered, self.first, self.order);
        if self.needs_input || steps.iter().any(|step| step.traits.joins_reader || step.traits.is_never_alone) {
            join_readers(steps, &mut partitions);
            self.drop_slight(steps, &mut partitions);
        }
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

    /// Gives the CPU the partitions that the runtime thinks not worth starting, and numbers the rest anew.
    fn drop_slight(&self, steps: &[Step], partitions: &mut [Option<u32>]) {
        let count = partitions.iter().flatten().max().map_or(0, |&last| last as usize + 1);
        // For each partition, whether it has enough ops, once it has any, and whether it is fed.
        let mut found = vec![(None, !self.needs_input); count];
        for (step, own) in steps.iter().zip(&*partitions).filter_map(|(step, own)| Some((step, (*own)?))) {
            let (has_enough, is_fed) = &mut found[own as usize];
            *has_enough = Some(has_enough.is_some() || !step.traits.is_never_alone);
            *is_fed =
                *is_fed || step.traits.reads_input || step.producers.iter().any(|&at| partitions[at] != Some(own));
        }
        let mut free = 0..;
        let numbers = Vec::from_iter(found.into_iter().map(|it| (it == (Some(true), true)).then(|| free.next())?));
        partitions.iter_mut().for_each(|partition| *partition = partition.and_then(|old| numbers[old as usize]));
    }

    /// Which steps the device asks for.
    fn offered(&self, steps: &[Step]) -> Vec<bool> {
        if self.absorb == Absorb::IfWhole {
            let whole = steps.iter().all(|step| step.taken != Taken::No);
            return steps.iter().map(|step| whole || step.taken == Taken::Yes).collect();
        }
        let mut offered: Vec<bool> = steps.iter().map(|step| step.taken != Taken::No).collect();
        for (position, step) in steps.iter().enumerate().rev() {
            if !offered[position] && self.absorb == Absorb::WithReaders {
                for &producer in step.producers.iter().filter(|&&producer| steps[producer].taken == Taken::Absorbed) {
                    offered[producer] = false;
                }
            }
        }
        offered
    }
}

/// Starting from results that lie in the CPU's memory, the runtime leaves there what it can compute without a copy.
fn leave_followers(steps: &[Step], offered: &mut [bool]) {
    let mut is_on_host = vec![false; steps.len()];
    for (position, Step { producers, traits, .. }) in steps.iter().enumerate() {
        let near = producers.iter().filter(|&&producer| is_on_host[producer]).count();
        let is_source = offered[position] && traits.has_host_results;
        offered[position] &= !(traits.follows_host && near > 0 && near == producers.len());
        is_on_host[position] = is_source || (near > 0 && !offered[position]);
    }
}

fn leave_stopped(steps: &[Step], offered: &mut [bool]) {
    let mut is_stopped = vec![false; steps.len()];
    for (position, step) in steps.iter().enumerate() {
        is_stopped[position] = step.traits.stops || step.producers.iter().any(|&producer| is_stopped[producer]);
        offered[position] &= !is_stopped[position];
    }
}

/// Moves the start of each group into the first partition that reads it.
fn join_readers(steps: &[Step], partitions: &mut [Option<u32>]) {
    let mut first_reader: Vec<Option<u32>> = vec![None; steps.len()];
    for (position, step) in steps.iter().enumerate().rev() {
        if step.traits.joins_reader && partitions[position].is_some() {
            partitions[position] = first_reader[position].or(partitions[position]);
        }
        for &producer in &step.producers {
            first_reader[producer] = first_reader[producer].into_iter().chain(partitions[position]).min();
        }
    }
}

/// The runtime fills one group with all that becomes ready on one side, then one for the other side, and so on,
/// starting with `first`. So an op lands in the first group of its side that no producer of it comes after.
fn group(steps: &[Step], offered: &[bool], first: Option<Side>, order: Order) -> Vec<Option<u32>> {
    let device_is_first = first.map_or(offered.first() == Some(&true), |side| side == Side::Device);
    let mut groups = vec![0u32; steps.len()];
    let mut last_in_order = 0;
    for (position, step) in steps.iter().enumerate() {
        let keeps_order = step.has_effects || order == Order::File;
        let floor = if keeps_order { last_in_order } else { 0 };
        let ready = step.producers.iter().map(|&producer| groups[producer]).fold(floor, u32::max);
        let side = u32::from(offered[position] != device_is_first);
        groups[position] = ready + (ready + side) % 2;
        if keeps_order {
            last_in_order = groups[position];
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
