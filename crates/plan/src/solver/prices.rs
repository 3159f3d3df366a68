use super::problem::{Devices, Problem};

/// The choices, priced by what they cost beyond the least that their decisions must cost anyway. A partial plan that has
/// paid for later decisions in advance can then be compared with one that has not.
pub(super) struct Prices {
    /// The sum of those least costs.
    pub floor: f64,
    /// By decision and choice.
    pub offers: Vec<Vec<Offer>>,
    /// For each decision, the devices of the choices that cover it.
    pub covered_on: Vec<Devices>,
}

pub(super) struct Offer {
    pub device: usize,
    pub excess: f64,
    /// Ascending and distinct.
    pub covers: Vec<usize>,
}

impl Prices {
    pub fn of(problem: &Problem) -> Prices {
        let mut least = vec![f64::INFINITY; problem.decisions.len()];
        let mut covered_on = vec![0; problem.decisions.len()];
        let mut offers: Vec<Vec<Offer>> = problem.decisions.iter().map(|_| Vec::new()).collect();
        for (decision, offered) in offers.iter_mut().enumerate() {
            for choice in &problem.decisions[decision].choices {
                let mut covers = choice.covers.clone();
                covers.sort_unstable();
                covers.dedup();
                let share = choice.cost / (covers.len() + 1) as f64;
                covers.iter().chain([&decision]).for_each(|&computed| least[computed] = least[computed].min(share));
                covers.iter().for_each(|&covered| covered_on[covered] |= 1 << choice.device);
                offered.push(Offer { device: choice.device, excess: choice.cost, covers });
            }
        }
        for (decision, offered) in offers.iter_mut().enumerate() {
            for offer in offered {
                offer.excess -= offer.covers.iter().chain([&decision]).map(|&computed| least[computed]).sum::<f64>();
            }
        }
        Prices { floor: least.iter().sum(), offers, covered_on }
    }

    /// Every device on which some plan may put the decision.
    pub fn devices(&self, decision: usize) -> Devices {
        self.offers[decision].iter().fold(self.covered_on[decision], |set, offer| set | 1 << offer.device)
    }
}
