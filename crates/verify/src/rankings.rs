//! The ops that pick by rank, such as the position of a maximum. Scores that all but tie may swap there.

use std::collections::{BTreeMap, BTreeSet};

use inseam_ir::{Graph, Module, Node, NodeId, Origin};
use inseam_ops::{Dialect, Op, Reduction, lower_for_ops};

use crate::Place;

/// What a node does of a ranking.
#[derive(Clone, Copy)]
pub(crate) struct Part {
    pub reads_scores: bool,
    pub gives_positions: bool,
}

/// The original ops of a module that are rankings.
pub fn ranking_origins(module: &Module, dialect: &dyn Dialect) -> BTreeSet<Origin> {
    let nodes = module.graphs().flat_map(|(_, graph)| graph.nodes().map(move |(_, node)| (graph, node)));
    let rankings = nodes.filter(|(graph, node)| is_ranking(dialect, graph, node));
    rankings.flat_map(|(_, node)| node.location.origins()).cloned().collect()
}

/// A ranking that was expanded is two reductions: one finds the extreme score, and a later one its first position.
pub(crate) fn find(module: &Module, dialect: &dyn Dialect, origins: &BTreeSet<Origin>) -> BTreeMap<Place, Part> {
    let mut parts = BTreeMap::new();
    for (id, graph) in module.graphs() {
        // The nodes of expansions between the two reductions.
        let mut between = BTreeSet::<NodeId>::new();
        for place in graph.order() {
            let node = &graph[place];
            if is_ranking(dialect, graph, node) {
                parts.insert((id, place), Part { reads_scores: true, gives_positions: true });
            } else if node.location.origins().iter().any(|origin| origins.contains(origin)) {
                let follows = node.reads().filter_map(|value| graph.producer(value)).any(|own| between.contains(&own));
                let is_extreme = |op: &Op| matches!(op, Op::Reduce { kind: Reduction::Min | Reduction::Max, .. });
                let reduces = has(dialect, graph, node, is_extreme);
                parts.extend(
                    reduces.then_some(((id, place), Part { reads_scores: !follows, gives_positions: follows })),
                );
                between.extend((reduces != follows).then_some(place));
            }
        }
    }
    parts
}

fn is_ranking(dialect: &dyn Dialect, graph: &Graph, node: &Node) -> bool {
    let mut elements = node.outputs.iter().map(|&value| &graph[value].ty.element);
    elements.any(|element| element.dtype.is_integer() && !element.is_quantized())
        && has(dialect, graph, node, |op| matches!(op, Op::ArgExtreme { .. } | Op::TopK { .. } | Op::Routine(_)))
}

fn has(dialect: &dyn Dialect, graph: &Graph, node: &Node, test: impl Fn(&Op) -> bool) -> bool {
    lower_for_ops(dialect, graph, node)
        .is_some_and(|lowered| lowered.program.instrs().iter().any(|instr| test(&instr.op)))
}
