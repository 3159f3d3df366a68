use super::problem::{Devices, Problem};

/// The choices, priced by what they cost beyond the least that their sites must cost anyway. A partial plan that has
/// paid for later sites in advance can then be compared with one that has not.
pub(super) struct Prices {
    /// The sum of those least costs.
    pub floor: f64,
    /// By site and choice.
    pub offers: Vec<Vec<Offer>>,
    /// For each site, the devices of the choices that cover it.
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
        let mut least = vec![f64::INFINITY; problem.sites.len()];
        let mut covered_on = vec![0; problem.sites.len()];
        let mut offers: Vec<Vec<Offer>> = problem.sites.iter().map(|_| Vec::new()).collect();
        for (site, offered) in offers.iter_mut().enumerate() {
            for choice in &problem.sites[site].choices {
                let mut covers = choice.covers.clone();
                covers.sort_unstable();
                covers.dedup();
                let share = choice.cost / (covers.len() + 1) as f64;
                covers.iter().chain([&site]).for_each(|&computed| least[computed] = least[computed].min(share));
                covers.iter().for_each(|&covered| covered_on[covered] |= 1 << choice.device);
                offered.push(Offer { device: choice.device, excess: choice.cost, covers });
            }
        }
        for (site, offered) in offers.iter_mut().enumerate() {
            for offer in offered {
                offer.excess -= offer.covers.iter().chain([&site]).map(|&computed| least[computed]).sum::<f64>();
            }
        }
        Prices { floor: least.iter().sum(), offers, covered_on }
    }

    /// Every device on which some plan may put the site.
    pub fn devices(&self, site: usize) -> Devices {
        self.offers[site].iter().fold(self.covered_on[site], |set, offer| set | 1 << offer.device)
    }
}
