//! Follows an op from one version of a model to another.

use std::collections::{HashMap, HashSet};

use inseam_ir::{Name, Node};

use crate::Placement;
use crate::placement::NodePlace;

/// A location that lists this many original ops may stand for more.
const LISTED_ORIGINS: usize = 16;

/// The graph of an original op, and its position there.
type Place = (u32, u32);

/// The ops of a fitted model that are on the CPU, wrong or fatal, by the original ops that they stand for.
#[derive(Default)]
pub(super) struct ProblemOps {
    by_origin: HashMap<Place, NodePlace>,
    /// Those that stand for no original op, by their type.
    by_type: HashMap<Name, NodePlace>,
    /// The earliest place after which an original op may be hidden in one of them.
    unlisted: Option<(Place, NodePlace)>,
    listed: HashSet<Place>,
}

impl ProblemOps {
    pub fn of(placement: &Placement) -> ProblemOps {
        let (mut problems, placed_module) = (ProblemOps::default(), &placement.placed_module);
        let mut found = Vec::new();
        for placed in &placed_module.ops {
            let node_place = (placed.graph, placed.node);
            problems.listed.extend(places(placed_module.node(node_place)));
            let is_refused = placed.verdicts.iter().all(|verdict| !verdict.is_good());
            if placed.is_fatal || placed.device.is_none_or(|device| !placed.verdicts[device].is_good()) {
                found.push((is_refused, node_place));
            }
        }
        // Of several ops with one origin, the last counts, and that should be a refused one.
        found.sort_by_key(|&(is_refused, _)| is_refused);
        found.into_iter().for_each(|(_, node_place)| problems.add(placed_module.node(node_place), node_place));
        problems
    }

    fn add(&mut self, node: &Node, node_place: NodePlace) {
        self.by_origin.extend(places(node).map(|place| (place, node_place)));
        self.by_type.extend(places(node).next().is_none().then(|| (node.op.clone(), node_place)));
        let last = places(node).nth(LISTED_ORIGINS - 1).map(|place| (place, node_place));
        self.unlisted = self.unlisted.into_iter().chain(last).min();
    }

    pub fn is_empty(&self) -> bool {
        self.by_origin.is_empty() && self.by_type.is_empty()
    }

    /// One of these ops that does some of the work of `node`, which is from another version of the model.
    pub fn derived_from(&self, node: &Node) -> Option<NodePlace> {
        if node.location.origins().is_empty() {
            return self.by_type.get(&node.op).copied();
        }
        let hiding = |place| self.unlisted.filter(|&(last, _)| last < place && !self.listed.contains(&place));
        places(node)
            .find_map(|place| self.by_origin.get(&place).copied().or(hiding(place).map(|(_, node_place)| node_place)))
    }
}

fn places(node: &Node) -> impl Iterator<Item = Place> {
    node.location.origins().iter().map(|origin| (origin.graph, origin.index))
}
