use fastrand::Rng;
use good_lp::{Expression, ProblemVariables, Solution as _, SolverModel, Variable, microlp, variable};

use super::*;

/// Costs are small whole numbers, so that sums are exact and ties are common.
fn random_problem(seed: u64, decisions: usize, reach: usize) -> Problem {
    let mut rng = Rng::with_seed(seed);
    let devices = rng.usize(2..=3);
    let host = rng.usize(..devices);
    let later = |rng: &mut Rng, first: usize, count: usize| -> Vec<usize> {
        (0..count).map(|_| first + rng.usize(..reach)).filter(|&decision| decision < decisions).collect()
    };
    let mut problem =
        Problem { launch: (0..devices).map(|_| rng.u8(..6).into()).collect(), host, ..Problem::default() };
    for decision in 0..decisions {
        let mut choices = Vec::new();
        for device in 0..devices {
            if rng.u8(..4) > 0 {
                choices.push(on(device, rng.u8(..20).into(), &[]));
            }
        }
        if choices.is_empty() && rng.u8(..8) > 0 {
            choices.push(on(host, rng.u8(..20).into(), &[]));
        }
        while rng.u8(..3) == 0 {
            choices.push(on(rng.usize(..devices), rng.u8(..30).into(), &later(&mut rng, decision + 1, 2)));
        }
        problem.decisions.push(Decision { choices });
        for _ in 0..rng.usize(1..=2) {
            let (producer, count) = ((rng.u8(..6) > 0).then_some(decision), rng.usize(..=3));
            let crossing = (0..devices).map(|device| if device == host { 0.0 } else { rng.u8(..9).into() }).collect();
            let consumers = later(&mut rng, decision + usize::from(producer.is_some()), count);
            problem.links.push(Link { producer, consumers, to_host: rng.u8(..6) == 0, crossing });
        }
    }
    problem
}

fn on(device: usize, cost: f64, covers: &[usize]) -> Choice {
    Choice { device, cost, covers: covers.to_vec() }
}

/// Decisions in a row between an input and an output. Device 0 is the host.
fn chain(decisions: Vec<Vec<Choice>>, crossing: f64, launch: f64) -> Problem {
    let count = decisions.len();
    let link = |next: usize| Link {
        producer: next.checked_sub(1),
        consumers: Vec::from_iter((next < count).then_some(next)),
        to_host: next == count,
        crossing: vec![0.0, crossing],
    };
    let decisions = decisions.into_iter().map(|choices| Decision { choices }).collect();
    Problem { decisions, links: (0..=count).map(link).collect(), launch: vec![0.0, launch], host: 0 }
}

fn exhaustive(problem: &Problem, choices: &mut Vec<Option<usize>>) -> Option<f64> {
    let decision = choices.len();
    if decision == problem.decisions.len() {
        return problem.cost_of(choices);
    }
    let is_covered = (choices.iter().zip(&problem.decisions))
        .any(|(index, earlier)| index.is_some_and(|index| earlier.choices[index].covers.contains(&decision)));
    let options =
        if is_covered { vec![None] } else { (0..problem.decisions[decision].choices.len()).map(Some).collect() };
    let costs = options.into_iter().filter_map(|option| {
        choices.push(option);
        let cost = exhaustive(problem, choices);
        choices.pop();
        cost
    });
    costs.min_by(f64::total_cmp)
}

/// States the costs afresh, sharing no code with the solver.
fn integer_program(problem: &Problem) -> Option<f64> {
    let devices = problem.launch.len();
    let mut variables = ProblemVariables::new();
    let mut objective = Expression::from(0);
    let mut constraints = Vec::new();
    let mut runs_on = vec![vec![Expression::from(0); devices]; problem.decisions.len()];
    for (decision, choice) in
        problem.decisions.iter().enumerate().flat_map(|(i, s)| s.choices.iter().map(move |c| (i, c)))
    {
        let taken = variables.add(variable().binary());
        objective += choice.cost * taken;
        let computed = std::collections::BTreeSet::from_iter(choice.covers.iter().copied().chain([decision]));
        computed.into_iter().for_each(|decision| runs_on[decision][choice.device] += taken);
    }
    let mut pay_if_any = |cost: f64, conditions: Vec<Expression>| {
        let paid: Variable = variables.add(variable().min(0));
        objective += cost * paid;
        constraints.extend(conditions.into_iter().map(|condition| condition.leq(paid)));
    };
    for (device, &launch) in problem.launch.iter().enumerate() {
        let at = |decision: Option<usize>| {
            decision.map_or(Expression::from(0), |decision| runs_on[decision][device].clone())
        };
        for decision in 0..problem.decisions.len() {
            pay_if_any(launch, vec![at(Some(decision)) - at(decision.checked_sub(1))]);
        }
        for link in &problem.links {
            let arrives = link.consumers.iter().map(|&decision| at(Some(decision)) - at(link.producer));
            let readers = link.consumers.iter().copied().map(Some).chain(link.to_host.then_some(None));
            let leaves = readers.map(|reader| at(link.producer) - at(reader));
            pay_if_any(link.crossing[device], arrives.chain(leaves).collect());
        }
    }
    constraints.extend(runs_on.iter().map(|decision| decision.iter().sum::<Expression>().eq(1)));
    let solution = variables.minimise(&objective).using(microlp).with_all(constraints).solve().ok()?;
    Some(solution.eval(objective).round())
}

/// Returns how many of the narrow searches could not prove their plan the best.
fn check_against(problem: &Problem, optimum: Option<f64>, seed: u64) -> usize {
    let best = solve(problem);
    assert_eq!(best.as_ref().map(|best| (best.cost, best.is_optimal)), optimum.map(|cost| (cost, true)), "seed {seed}");
    let narrow = [(1, MAX_SLOTS), (2, MAX_SLOTS), (MAX_WIDTH, 2), (1, 3)];
    let narrow = narrow.map(|(width, slots)| solve_within(problem, width, slots));
    let Some(optimum) = optimum else {
        assert!(narrow.iter().all(Option::is_none) && greedy(problem).is_none(), "seed {seed}");
        return 0;
    };
    let baseline = greedy(problem);
    let narrow = narrow.map(Option::unwrap);
    for plan in narrow.iter().chain(&best).chain(&baseline) {
        assert_eq!(problem.cost_of(&plan.choices), Some(plan.cost), "seed {seed}");
        assert!(plan.lower_bound <= optimum + 1e-9 && optimum <= plan.cost, "seed {seed}: {plan:?}, not {optimum}");
        assert!(!plan.is_optimal || plan.cost == optimum, "seed {seed}");
        assert!(baseline.as_ref().is_none_or(|baseline| plan.cost <= baseline.cost), "seed {seed}");
    }
    narrow.iter().filter(|plan| !plan.is_optimal).count()
}

#[test]
fn agrees_with_exhaustive_search() {
    let (mut unproven, mut infeasible) = (0, 0);
    for seed in 0..400 {
        let problem = random_problem(seed, seed as usize % 9, 4);
        let optimum = exhaustive(&problem, &mut Vec::new());
        infeasible += usize::from(optimum.is_none());
        unproven += check_against(&problem, optimum, seed);
    }
    assert!(unproven > 100 && infeasible > 0, "the hard cases are too rare: {unproven}, {infeasible}");
}

#[test]
fn agrees_with_an_integer_program() {
    let problems = (0..20).map(|seed| (seed, random_problem(seed, 30, 5)));
    let unproven: usize =
        problems.map(|(seed, problem)| check_against(&problem, integer_program(&problem), seed)).sum();
    assert!(unproven > 20, "the hard cases are too rare: {unproven}");
}

#[test]
fn a_tensor_goes_through_the_host_once_for_each_device() {
    let decisions = [1, 2, 2, 0].map(|device| Decision { choices: vec![on(device, 0.5, &[])] }).to_vec();
    let link = Link { producer: Some(0), consumers: vec![1, 2, 3], to_host: true, crossing: vec![0.0, 10.0, 20.0] };
    let problem = Problem { decisions, links: vec![link], launch: vec![100.0, 200.0, 400.0], host: 0 };
    assert_eq!(problem.cost_of(&[Some(0); 4]), Some(2.0 + 30.0 + 700.0));
}

#[test]
fn a_dearer_rewrite_is_taken_only_if_it_saves_more_in_transfers() {
    let fast = || vec![on(0, 50.0, &[]), on(1, 1.0, &[])];
    let problem = |rewrite| chain(vec![fast(), vec![on(0, 1.0, &[]), on(1, rewrite, &[])], fast()], 5.0, 2.0);
    assert_eq!(solve(&problem(12.0)).unwrap().devices, [1, 1, 1]);
    assert_eq!(solve(&problem(14.0)).unwrap().devices, [1, 0, 1]);
}

#[test]
fn a_region_takes_its_decisions_along_and_each_decision_counts_once() {
    let slow = || on(0, 10.0, &[]);
    let problem =
        chain(vec![vec![slow(), on(1, 3.0, &[1, 2])], vec![slow(), on(1, 1.0, &[2])], vec![slow()]], 1.0, 1.0);
    let plan = solve(&problem).unwrap();
    assert_eq!((plan.choices, plan.devices, plan.cost), (vec![Some(1), None, None], vec![1, 1, 1], 6.0));
    assert_eq!(problem.cost_of(&[Some(1), Some(1), None]), None);
    assert_eq!(problem.cost_of(&[Some(0), None, Some(0)]), None);
}

#[test]
fn greedy_moves_whole_clusters_but_does_not_look_ahead() {
    let problem = |crossing| chain(vec![vec![on(0, 5.0, &[]), on(1, 1.0, &[])]; 2], crossing, 0.0);
    assert_eq!(greedy(&problem(9.0)).unwrap().devices, [0, 0]);
    assert_eq!(greedy(&problem(7.0)).unwrap().devices, [1, 1]);
    assert_eq!(solve(&problem(7.0)).unwrap().devices, [0, 0]);
}

#[test]
fn malformed_problems_have_no_plan() {
    let faults: [fn(&mut Problem); 6] = [
        |problem| problem.host = 2,
        |problem| problem.decisions[0].choices[0].device = 2,
        |problem| problem.decisions[0].choices[0].cost = f64::NAN,
        |problem| problem.decisions[1].choices[0].covers = vec![0],
        |problem| problem.links[1].consumers = vec![0],
        |problem| problem.links[1].crossing = vec![0.0],
    ];
    for fault in faults {
        let mut problem = chain(vec![vec![on(0, 1.0, &[])]; 2], 1.0, 1.0);
        assert!(solve(&problem).is_some());
        fault(&mut problem);
        assert_eq!((solve(&problem), greedy(&problem)), (None, None));
    }
}
