//! Finds the remedies that help in few trials, since each is a whole fit.

use rayon::prelude::*;

use super::problem_ops::ProblemOps;
use super::remedy::{self, Remedy};

/// Remedies that help, with the problems that they leave.
pub(super) type Improvement = (Vec<Remedy>, ProblemOps);

/// What some remedies do to a fit.
pub(super) enum Effect {
    /// Fewer problems are left: these.
    Helps(ProblemOps),
    /// The same problems are left.
    Nothing,
    /// The fit fails, or has new problems and no fewer.
    Harms,
}

/// Those that help alone, in order, and then all at once unless one cures everything.
pub(super) fn improvements(remedies: Vec<Remedy>, effect_of: impl Fn(&[Remedy]) -> Effect + Sync) -> Vec<Improvement> {
    let together = Some(remedy::compatible(remedies.clone())).filter(|all| all.len() > 1);
    let trials = Vec::from_iter(together.iter().cloned().chain(remedies.into_iter().map(|remedy| vec![remedy])));
    let run = |trials: &[Vec<Remedy>]| Vec::from_par_iter(trials.par_iter().map(|it| (it.clone(), effect_of(it))));
    // Often none helps, which the trial of all together shows. The other threads start on the rest meanwhile.
    let (first, rest) = trials.split_at(rayon::current_num_threads().min(trials.len()));
    let mut tried = run(first);
    let vain = together.as_ref().filter(|_| matches!(tried[0].1, Effect::Nothing));
    let may_help = |trial: &Vec<Remedy>| vain.is_none_or(|all| !trial[0].is_implied_by(all));
    tried.extend(run(&Vec::from_iter(rest.iter().filter(|trial| may_help(trial)).cloned())));
    tried.rotate_left(usize::from(together.is_some()));

    let helping = tried.into_iter().filter_map(|(trial, effect)| match effect {
        Effect::Helps(left) if may_help(&trial) => Some((trial, left)),
        _ => None,
    });
    let mut helping = Vec::from_iter(helping);
    if helping.iter().any(|(trial, left)| trial.len() == 1 && left.is_empty()) {
        helping.retain(|(trial, _)| trial.len() == 1);
    }
    helping
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::Remedy::{Approximate, IoTypes, MaxGrowth, Opset};
    use super::*;

    /// The trials that are made on so many threads, and those that help.
    fn outcome(threads: usize, remedies: &[Remedy], effect_of: fn(&[Remedy]) -> Effect) -> [Vec<Vec<Remedy>>; 2] {
        let (pool, made) =
            (rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap(), Mutex::new(Vec::new()));
        let noting = |trial: &[Remedy]| {
            made.lock().unwrap().push(trial.to_vec());
            effect_of(trial)
        };
        let helping = pool.install(|| improvements(remedies.to_vec(), noting));
        [made.into_inner().unwrap(), helping.into_iter().map(|(trial, _)| trial).collect()]
    }

    fn cure() -> Effect {
        Effect::Helps(ProblemOps::default())
    }

    #[test]
    fn remedies_that_do_nothing_together_are_not_tried_alone() {
        let [made, helping] = outcome(1, &[IoTypes, MaxGrowth(3.0), MaxGrowth(9.0), Approximate], |_| Effect::Nothing);
        assert_eq!((made, helping), (vec![vec![IoTypes, MaxGrowth(9.0), Approximate]], Vec::new()));
    }

    #[test]
    fn one_remedy_that_harms_does_not_hide_another() {
        let effect_of = |trial: &[Remedy]| if trial.contains(&Opset(21)) { Effect::Harms } else { cure() };
        assert_eq!(outcome(1, &[Opset(21), IoTypes], effect_of)[1], [[IoTypes]]);
    }

    #[test]
    fn one_opset_does_not_stand_for_another() {
        let effect_of = |trial: &[Remedy]| if trial == [Opset(21)] { cure() } else { Effect::Nothing };
        assert_eq!(outcome(1, &[Opset(21), Opset(12), IoTypes], effect_of)[1], [[Opset(21)]]);
    }

    #[test]
    fn remedies_that_help_only_together_are_found() {
        let effect_of = |trial: &[Remedy]| if trial.len() == 2 { cure() } else { Effect::Nothing };
        assert_eq!(outcome(1, &[IoTypes, Approximate], effect_of)[1], [[IoTypes, Approximate]]);
    }

    #[test]
    fn the_number_of_threads_does_not_change_the_advice() {
        let effect_of = |trial: &[Remedy]| if trial.len() == 1 { cure() } else { Effect::Nothing };
        let [alone, with_others] = [1, 3].map(|threads| outcome(threads, &[IoTypes, Approximate], effect_of));
        assert_eq!((alone[0].len(), with_others[0].len()), (1, 3));
        assert_eq!(alone[1], with_others[1]);
    }
}
