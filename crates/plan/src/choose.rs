//! Chooses among the alternatives of one graph.

use std::collections::BTreeSet;

use crate::outline::Outline;
use crate::simulate::Score;
use crate::{Objective, Placer, Planner, problem};

/// Bounds the ops that are simulated in all, so that huge graphs take near-linear time.
const SIMULATION_BUDGET: usize = 5_000_000;
const MAX_PASSES: usize = 4;

impl Planner<'_> {
    /// Alternatives that do not overlap and that together beat the graph as it is. Empty if there are none.
    pub(crate) fn choose(&self, outline: &Outline) -> Vec<usize> {
        let score = |chosen: &[usize]| {
            let variant = outline.variant(chosen);
            self.score(&variant, &self.seat(&variant))
        };
        let proposals = [Vec::new(), problem::proposal(self, outline), every_cure(outline)];
        let scored = proposals.map(|chosen| (score(&chosen), chosen));
        let best =
            |best: (Score, Vec<usize>), other: (Score, Vec<usize>)| if other.0.beats(best.0) { other } else { best };
        let [unchanged, solved, cured] = scored;
        match self.placer {
            Placer::Planner(_) => best(best(unchanged, solved), cured).1,
            // A policy such as "the largest partition alone" is beyond the solver, so its neighbours are tried too.
            Placer::Runtime => best(unchanged, improve(outline, self.objective, best(solved, cured), score)).1,
        }
    }
}

/// Takes the alternatives that cure most, as long as they do not overlap.
fn every_cure(outline: &Outline) -> Vec<usize> {
    let mut order: Vec<usize> =
        (0..outline.alternatives.len()).filter(|&index| outline.alternatives[index].cured > 0).collect();
    order.sort_by_key(|&index| {
        (std::cmp::Reverse(outline.alternatives[index].cured), outline.alternatives[index].ops.len())
    });
    let mut taken = vec![false; outline.ops.len()];
    order.retain(|&index| {
        let replaces = &outline.alternatives[index].replaces;
        let is_free = replaces.iter().all(|&position| !taken[position]);
        replaces.iter().for_each(|&position| taken[position] |= is_free);
        is_free
    });
    order
}

/// Switches single alternatives on and off while that lowers the score. One that gains nothing is switched off.
fn improve(
    outline: &Outline,
    objective: Objective,
    (mut best, chosen): (Score, Vec<usize>),
    score: impl Fn(&[usize]) -> Score,
) -> (Score, Vec<usize>) {
    let (mut selection, mut trials) = (Selection::of(outline, chosen), SIMULATION_BUDGET / outline.ops.len().max(1));
    for _ in 0..MAX_PASSES {
        let mut changed = false;
        for index in 0..outline.alternatives.len() {
            let displaced = selection.in_the_way_of(index);
            let added = (!displaced.contains(&index)).then_some(index);
            let cured = |&index: &usize| outline.alternatives[index].cured;
            let lost = displaced.iter().map(cured).sum::<isize>() - added.iter().map(cured).sum::<isize>();
            // The ops that no device takes are a floor to those on the CPU.
            let is_hopeless = objective == Objective::Placement
                && best.faults == 0
                && lost > 0
                && selection.unwelcome + lost > best.cpu_ops as isize;
            if is_hopeless || trials == 0 {
                continue;
            }
            trials -= 1;
            let kept = selection.chosen.iter().copied().filter(|other| displaced.binary_search(other).is_err());
            let trial = Vec::from_iter(kept.chain(added));
            let found = score(&trial);
            if found.beats(best) || (added.is_none() && !best.beats(found)) {
                (best, selection, changed) = (found, Selection::of(outline, trial), true);
            }
        }
        if !changed {
            break;
        }
    }
    (best, selection.chosen)
}

/// Alternatives that do not overlap.
struct Selection<'a> {
    outline: &'a Outline,
    chosen: Vec<usize>,
    /// For each op, the one that replaces it.
    owners: Vec<Option<usize>>,
    /// How many ops are left that no device takes.
    unwelcome: isize,
}

impl<'a> Selection<'a> {
    fn of(outline: &'a Outline, chosen: Vec<usize>) -> Selection<'a> {
        let mut owners = vec![None; outline.ops.len()];
        let mut unwelcome = outline.ops.iter().filter(|op| !op.is_welcome()).count() as isize;
        for &index in &chosen {
            outline.alternatives[index].replaces.iter().for_each(|&position| owners[position] = Some(index));
            unwelcome -= outline.alternatives[index].cured;
        }
        Selection { outline, chosen, owners, unwelcome }
    }

    /// The chosen ones that overlap an alternative, sorted.
    fn in_the_way_of(&self, index: usize) -> Vec<usize> {
        let replaces = self.outline.alternatives[index].replaces.iter();
        replaces.filter_map(|&position| self.owners[position]).collect::<BTreeSet<_>>().into_iter().collect()
    }
}
