/// Ops in the order in which they run, and the tensors between them. Devices are indices into `launch`.
#[derive(Clone, Debug, Default)]
pub struct Problem {
    pub decisions: Vec<Decision>,
    pub links: Vec<Link>,
    /// For each device, the cost of starting a partition: paid at the first decision, and wherever the device changes.
    pub launch: Vec<f64>,
    /// The device that holds the model's inputs, and through which every transfer goes.
    pub host: usize,
}

/// An op. Either one of its choices is taken, or exactly one choice of an earlier decision covers it.
#[derive(Clone, Debug, Default)]
pub struct Decision {
    pub choices: Vec<Choice>,
}

/// An alternative on a device.
#[derive(Clone, Debug, PartialEq)]
pub struct Choice {
    pub device: usize,
    pub cost: f64,
    /// Later decisions that this alternative also computes. They take its device, at no cost of their own.
    pub covers: Vec<usize>,
}

/// A tensor. It is paid for once on its way to the host, and once for each other device that it must reach.
#[derive(Clone, Debug)]
pub struct Link {
    /// `None` is an input of the model, which starts on the host.
    pub producer: Option<usize>,
    pub consumers: Vec<usize>,
    /// The tensor is an output of the model.
    pub to_host: bool,
    /// For each device, the cost of moving the tensor between it and the host. Zero for the host.
    pub crossing: Vec<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Solution {
    /// For each decision, the index of its choice, or `None` if it is covered.
    pub choices: Vec<Option<usize>>,
    pub devices: Vec<usize>,
    pub cost: f64,
    /// No plan costs less.
    pub lower_bound: f64,
    pub is_optimal: bool,
}

/// A set of devices, one bit for each.
pub(super) type Devices = u64;

pub(super) fn members(mut set: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(lowest)
    })
}

impl Link {
    /// Adds `wanted` to the devices that hold the tensor, and returns what that costs.
    pub(super) fn bring(&self, held: &mut Devices, wanted: Devices, host: usize) -> f64 {
        let missing = wanted & !*held;
        if missing == 0 {
            return 0.0;
        }
        let upload = members(*held).map(|device| self.crossing[device]).fold(f64::INFINITY, f64::min);
        *held |= missing | 1 << host;
        upload + members(missing).map(|device| self.crossing[device]).sum::<f64>()
    }
}

impl Problem {
    /// There are at most 64 devices, indices are in range and point forwards, costs are finite, and neither a launch
    /// nor a crossing is negative.
    pub fn is_well_formed(&self) -> bool {
        let devices = self.launch.len();
        let are_prices = |costs: &[f64]| costs.iter().all(|cost| cost.is_finite() && *cost >= 0.0);
        let follow = |decisions: &[usize], first: Option<usize>| {
            first.is_none_or(|first| first < self.decisions.len())
                && decisions.iter().all(|&decision| Some(decision) > first && decision < self.decisions.len())
        };
        let is_choice = |decision, choice: &Choice| {
            choice.device < devices && choice.cost.is_finite() && follow(&choice.covers, Some(decision))
        };
        let is_link = |link: &Link| {
            let is_priced = link.crossing.len() == devices && are_prices(&link.crossing);
            is_priced && link.crossing[self.host] == 0.0 && follow(&link.consumers, link.producer)
        };
        (self.host < devices && devices <= Devices::BITS as usize && are_prices(&self.launch))
            && self
                .decisions
                .iter()
                .enumerate()
                .all(|(index, decision)| decision.choices.iter().all(|c| is_choice(index, c)))
            && self.links.iter().all(is_link)
    }

    /// The cost of a plan for a well-formed problem. `None` unless each decision is chosen or covered exactly once.
    pub fn cost_of(&self, choices: &[Option<usize>]) -> Option<f64> {
        Some(self.cost_on(choices, &self.devices_of(choices)?))
    }

    pub(super) fn solution(&self, choices: Vec<Option<usize>>, lower_bound: f64) -> Option<Solution> {
        let devices = self.devices_of(&choices)?;
        let cost = self.cost_on(&choices, &devices);
        // The two are summed in different orders.
        let is_optimal = (cost - lower_bound).abs() <= 1e-10 * cost.abs();
        Some(Solution { choices, devices, cost, lower_bound: if is_optimal { cost } else { lower_bound }, is_optimal })
    }

    pub(super) fn launch_cost(&self, previous: Option<usize>, device: usize) -> f64 {
        if previous == Some(device) { 0.0 } else { self.launch[device] }
    }

    pub(super) fn devices_of(&self, choices: &[Option<usize>]) -> Option<Vec<usize>> {
        if choices.len() != self.decisions.len() {
            return None;
        }
        let mut owners = vec![None; choices.len()];
        for (decision, index) in choices.iter().enumerate().filter_map(|(decision, index)| Some((decision, (*index)?)))
        {
            let choice = self.decisions[decision].choices.get(index)?;
            for &computed in choice.covers.iter().chain([&decision]) {
                if owners[computed].replace((decision, choice.device)).is_some_and(|(other, _)| other != decision) {
                    return None;
                }
            }
        }
        owners.into_iter().map(|owner| owner.map(|(_, device)| device)).collect()
    }

    fn cost_on(&self, choices: &[Option<usize>], devices: &[usize]) -> f64 {
        let compute =
            self.decisions.iter().zip(choices).filter_map(|(decision, index)| Some(decision.choices[(*index)?].cost));
        let previous = [None].into_iter().chain(devices.iter().copied().map(Some));
        let launches = previous.zip(devices).map(|(previous, &device)| self.launch_cost(previous, device));
        let transfers = self.links.iter().map(|link| {
            let output = Devices::from(link.to_host) << self.host;
            let wanted = link.consumers.iter().fold(output, |set, &decision| set | 1 << devices[decision]);
            link.bring(&mut (1 << link.producer.map_or(self.host, |decision| devices[decision])), wanted, self.host)
        });
        compute.chain(launches).chain(transfers).sum()
    }
}
