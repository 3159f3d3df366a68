//! Prints the planner's cost against the greedy picker's and the lower bound, on seeded problems shaped like networks.

use std::time::{Duration, Instant};

use fastrand::Rng;
use inseam_plan::solver::{Choice, Decision, Link, Problem, greedy, solve};

/// For the host, a GPU and an NPU: speed, the share of ops refused, the launch cost, and the cost of moving a unit.
const DEVICES: [(f64, f64, f64, f64); 3] = [(1.0, 0.0, 0.0, 0.0), (6.0, 0.1, 8.0, 2.0), (15.0, 0.25, 15.0, 3.0)];

/// Tensors are indices of links.
struct Network {
    problem: Problem,
    rng: Rng,
}

impl Network {
    fn generate(block: Block, decisions: usize, seed: u64) -> Problem {
        let problem = Problem { launch: DEVICES.map(|device| device.2).to_vec(), ..Problem::default() };
        let mut network = Network { problem, rng: Rng::with_seed(seed) };
        let mut tensor = network.tensor(None);
        while network.problem.decisions.len() < decisions {
            tensor = block(&mut network, tensor);
        }
        network.problem.links[tensor].to_host = true;
        network.add_regions();
        network.problem
    }

    fn log_uniform(&mut self, low: f64, high: f64) -> f64 {
        low * (high / low).powf(self.rng.f64())
    }

    fn tensor(&mut self, producer: Option<usize>) -> usize {
        let size = self.log_uniform(0.25, 4.0);
        let crossing = DEVICES.map(|device| device.3 * size).to_vec();
        self.problem.links.push(Link { producer, consumers: Vec::new(), to_host: false, crossing });
        self.problem.links.len() - 1
    }

    /// Half of the ops that a device refuses have a rewrite for it, at up to 30 times the work.
    fn op(&mut self, inputs: &[usize]) -> usize {
        let (decision, work) = (self.problem.decisions.len(), self.log_uniform(0.5, 50.0));
        let mut choices = Vec::new();
        for (device, (speed, refused, ..)) in DEVICES.into_iter().enumerate() {
            let is_accepted = self.rng.f64() >= refused;
            let factor = if is_accepted { self.log_uniform(0.5, 2.0) } else { self.log_uniform(2.0, 30.0) };
            if is_accepted || self.rng.bool() {
                choices.push(Choice { device, cost: work * factor / speed, covers: Vec::new() });
            }
        }
        self.problem.decisions.push(Decision { choices });
        inputs.iter().for_each(|&input| self.problem.links[input].consumers.push(decision));
        self.tensor(Some(decision))
    }

    fn ops(&mut self, input: usize, count: usize) -> usize {
        (0..count).fold(input, |tensor, _| self.op(&[tensor]))
    }

    /// One decision in ten starts a rewrite of two to four ops for an accelerator.
    fn add_regions(&mut self) {
        for decision in 0..self.problem.decisions.len().saturating_sub(4) {
            if self.rng.u8(..10) == 0 {
                let (device, end) = (self.rng.usize(1..DEVICES.len()), decision + self.rng.usize(2..=4));
                let work: f64 =
                    self.problem.decisions[decision..end].iter().map(|decision| decision.choices[0].cost).sum();
                let cost = work * self.log_uniform(0.5, 4.0) / DEVICES[device].0;
                self.problem.decisions[decision].choices.push(Choice {
                    device,
                    cost,
                    covers: (decision + 1..end).collect(),
                });
            }
        }
    }
}

type Block = fn(&mut Network, usize) -> usize;

fn chain(network: &mut Network, input: usize) -> usize {
    network.op(&[input])
}

fn residual(network: &mut Network, input: usize) -> usize {
    let branch = network.ops(input, 3);
    network.op(&[input, branch])
}

fn branches<const COUNT: usize>(network: &mut Network, input: usize) -> usize {
    let ends: Vec<usize> = (0..COUNT).map(|branch| network.ops(input, 1 + branch % 3)).collect();
    network.op(&ends)
}

fn attention(network: &mut Network, input: usize) -> usize {
    let normal = network.ops(input, 2);
    let [query, key, value] = [(); 3].map(|()| network.ops(normal, 3));
    let scores = network.op(&[query, key]);
    let weights = network.ops(scores, 2);
    let mixed = network.op(&[weights, value]);
    let sum = network.op(&[input, mixed]);
    residual(network, sum)
}

fn u_net(network: &mut Network, mut tensor: usize) -> usize {
    let mut skips = Vec::new();
    for _ in 0..6 {
        skips.push(tensor);
        tensor = network.ops(tensor, 4);
    }
    skips.into_iter().rfold(tensor, |tensor, skip| {
        let joined = network.op(&[tensor, skip]);
        network.ops(joined, 3)
    })
}

fn dense(network: &mut Network, input: usize) -> usize {
    let mut features = vec![input];
    for _ in 0..16 {
        let joined = network.op(&features);
        features.push(network.ops(joined, 2));
    }
    network.op(&features)
}

fn print_row(name: &str, block: Block, decisions: usize, seeds: u32) {
    let (mut greedy_ratio, mut ratio, mut worst, mut proven, mut time) = (0.0, 0.0, 1.0f64, 0, Duration::ZERO);
    for seed in 0..seeds {
        let problem = Network::generate(block, decisions, seed.into());
        let start = Instant::now();
        let plan = solve(&problem).expect("the host accepts every op");
        time += start.elapsed() / seeds;
        greedy_ratio += greedy(&problem).expect("the host accepts every op").cost / plan.lower_bound / f64::from(seeds);
        ratio += plan.cost / plan.lower_bound / f64::from(seeds);
        worst = worst.max(plan.cost / plan.lower_bound);
        proven += u32::from(plan.is_optimal);
    }
    let time = time.as_secs_f64() * 1e3;
    println!(
        "| {name} | {decisions} | {greedy_ratio:.3} | {ratio:.3} | {worst:.3} | {proven} of {seeds} | {time:.0} ms |"
    );
}

fn main() {
    let families: [(&str, Block); 7] = [
        ("Chain", chain),
        ("Residual", residual),
        ("Attention", attention),
        ("U-Net", u_net),
        ("4 branches", branches::<4>),
        ("32 branches", branches::<32>),
        ("Dense", dense),
    ];
    println!("| Shape | Ops | Greedy | Planner | Planner's worst | Proven optimal | Time |");
    println!("| --- | ---: | ---: | ---: | ---: | ---: | ---: |");
    for (name, block) in families {
        print_row(name, block, 1_000, 10);
    }
    print_row("Attention", attention, 100_000, 1);
    print_row("Dense", dense, 100_000, 1);
    print_row("50,000 branches", branches::<50_000>, 100_000, 1);
}
