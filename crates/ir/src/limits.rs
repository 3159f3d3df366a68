//! How large a model may be. A few bytes can describe any size, so whatever reads a file refuses what goes past these.

use crate::{Graph, Module, Value, stable_topological_order};

/// The ops of a subgraph or a function count once for each op that runs it.
pub const MAX_OPS: usize = 2_000_000;
/// Of subgraphs and functions that run each other.
pub const MAX_NESTING: usize = 32;
pub const MAX_RANK: usize = 64;
/// What constants that are stored sparsely, or as one repeated value, may stand for in all.
pub const MAX_EXPANDED_BYTES: usize = 1 << 31;
/// Weights that are merely pruned expand by less than this, and do not count against [`MAX_EXPANDED_BYTES`].
const PRUNING_RATIO: usize = 100;

/// The limit that a model goes past.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Exceeded {
    #[error("the model has more than {MAX_OPS} ops, counting those of a function once for each call")]
    Ops,
    #[error("subgraphs or functions nest more than {MAX_NESTING} deep")]
    Nesting,
    #[error("tensor `{name}` has {rank} axes, and the limit is {MAX_RANK}")]
    Rank { name: String, rank: usize },
    #[error("sparse constants stand for more than {} GiB", MAX_EXPANDED_BYTES >> 30)]
    Expansion,
}

/// A graph or a function: its own ops, and the position of each cost graph that one of them runs.
#[derive(Clone, Debug, Default)]
pub struct CostGraph {
    pub ops: usize,
    pub callees: Vec<usize>,
}

/// What cost graphs come to with every call inlined.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Extent {
    ops: usize,
    nesting: usize,
}

impl Extent {
    /// Takes linear time, however much the calls multiply. What leads to a recursion is left out.
    pub fn of(cost_graphs: &[CostGraph]) -> Extent {
        let mut callers = vec![Vec::new(); cost_graphs.len()];
        for (caller, cost_graph) in cost_graphs.iter().enumerate() {
            cost_graph.callees.iter().for_each(|&callee| callers[callee].push(caller));
        }
        let (mut extents, mut total) = (vec![Extent::default(); cost_graphs.len()], Extent::default());
        for position in stable_topological_order(&callers) {
            let CostGraph { ops, callees } = &cost_graphs[position];
            let inner =
                callees.iter().map(|&callee| Extent { nesting: extents[callee].nesting + 1, ..extents[callee] });
            extents[position] = inner.fold(Extent { ops: *ops, nesting: 0 }, Extent::beside);
            if callers[position].is_empty() {
                total = total.beside(extents[position]);
            }
        }
        total
    }

    fn beside(self, other: Extent) -> Extent {
        Extent { ops: self.ops.saturating_add(other.ops), nesting: self.nesting.max(other.nesting) }
    }

    pub fn check_ops(self) -> Result<(), Exceeded> {
        if self.ops > MAX_OPS { Err(Exceeded::Ops) } else { Ok(()) }
    }
}

impl Module {
    pub fn extent(&self) -> Extent {
        let cost_graph = |(_, graph): (_, &Graph)| CostGraph {
            ops: graph.node_count(),
            callees: graph.nodes().flat_map(|(_, node)| &node.regions).map(|region| region.position()).collect(),
        };
        Extent::of(&Vec::from_iter(self.graphs().map(cost_graph)))
    }

    /// The module must be valid.
    pub fn check_limits(&self) -> Result<(), Exceeded> {
        let extent = self.extent();
        extent.check_ops()?;
        if extent.nesting > MAX_NESTING {
            return Err(Exceeded::Nesting);
        }
        let mut room = MAX_EXPANDED_BYTES;
        for (_, value) in self.graphs().flat_map(|(_, graph)| graph.values()) {
            if value.ty.is_ranked() && value.ty.rank() > MAX_RANK {
                return Err(Exceeded::Rank { name: value.name.to_string(), rank: value.ty.rank() });
            }
            room = room.checked_sub(expansion(value).unwrap_or(0)).ok_or(Exceeded::Expansion)?;
        }
        Ok(())
    }
}

fn expansion(value: &Value) -> Option<usize> {
    let constant = value.constant()?;
    constant.decoder.as_ref().filter(|decoder| decoder.encoding() == "sparse")?;
    value.ty.byte_size()?.checked_sub(constant.bytes.len().saturating_mul(PRUNING_RATIO))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn extent<const N: usize>(cost_graphs: [(usize, &[usize]); N]) -> Extent {
        Extent::of(&cost_graphs.map(|(ops, callees)| CostGraph { ops, callees: callees.into() }))
    }

    #[test]
    fn a_callee_counts_once_for_each_call() {
        assert_eq!(extent([(2, &[1, 1]), (3, &[2]), (10, &[]), (100, &[])]), Extent { ops: 128, nesting: 2 });
    }

    #[test]
    fn the_limit_itself_is_allowed() {
        assert_eq!(extent([(0, &[1, 1]), (MAX_OPS / 2, &[])]).check_ops(), Ok(()));
        assert_eq!(extent([(1, &[1, 1]), (MAX_OPS / 2, &[])]).check_ops(), Err(Exceeded::Ops));
        assert_eq!(extent([(1, &[1, 1]), (usize::MAX, &[])]).check_ops(), Err(Exceeded::Ops));
    }
}
