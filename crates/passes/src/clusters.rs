//! Groups of ops that can run as one, and how such a group becomes the body of a single op.

use std::collections::{BTreeMap, HashMap};

use inseam_ir::{Def, Graph, GraphId, Location, Module, Node, NodeId, Region, ValueId, stable_topological_order};
use inseam_mlir::{typed_like, written_operands};

pub struct Cluster<K> {
    pub key: K,
    pub nodes: Vec<NodeId>,
}

/// For each key, by its number, the last of its clusters that something waits for.
type Waits = BTreeMap<usize, usize>;

/// A cluster, or an op that belongs to none.
struct Unit {
    key: Option<usize>,
    /// In the order of the graph.
    positions: Vec<usize>,
    /// As far as was known when its ops were seen: clusters that were open then may have come to wait for more.
    waits: Waits,
    earlier: Vec<usize>,
}

#[derive(Default)]
struct Scan {
    units: Vec<Unit>,
    /// The last cluster of each key.
    open: HashMap<usize, usize>,
}

impl Scan {
    /// Adds an op that must follow the units in `earlier`, and any effect at the position `last_effect`.
    fn add(&mut self, position: usize, key: Option<usize>, earlier: Vec<usize>, last_effect: Option<usize>) -> usize {
        let open = key.and_then(|key| self.open.get(&key).copied());
        let outside = self.waits_of(earlier.iter().copied().filter(|&unit| Some(unit) != open));
        let joins = |&open: &usize| {
            let is_overtaken = last_effect > self.units[open].positions.last().copied();
            !is_overtaken && key.and_then(|key| outside.get(&key)) != Some(&open)
        };
        let number = open.filter(joins).unwrap_or_else(|| {
            // A new cluster follows the one before it, so that waiting for it says all about that one too.
            let waits = self.waits_of(open.into_iter());
            self.units.push(Unit { key, positions: Vec::new(), waits, earlier: Vec::new() });
            self.units.len() - 1
        });
        self.open.extend(key.map(|key| (key, number)));
        let unit = &mut self.units[number];
        outside.into_iter().for_each(|(key, cluster)| _ = raise(&mut unit.waits, key, cluster));
        unit.positions.push(position);
        unit.earlier.extend(earlier.into_iter().filter(|&other| other != number));
        number
    }

    /// The clusters that these units are or wait for.
    fn waits_of(&self, units: impl Iterator<Item = usize>) -> Waits {
        let (mut waits, mut pending) = (Waits::new(), Vec::from_iter(units));
        while let Some(number) = pending.pop() {
            let unit = &self.units[number];
            unit.key.into_iter().for_each(|key| _ = raise(&mut waits, key, number));
            let news = unit.waits.iter().filter(|&(&key, &cluster)| raise(&mut waits, key, cluster));
            pending.extend(news.map(|(_, &cluster)| cluster));
        }
        waits
    }
}

/// Returns whether that was news.
fn raise(waits: &mut Waits, key: usize, cluster: usize) -> bool {
    let is_news = waits.get(&key).is_none_or(|&known| known < cluster);
    waits.extend(is_news.then_some((key, cluster)));
    is_news
}

/// Lets each op join the last cluster of its key, unless that would close a cycle or move it past an effect.
///
/// Each cluster's ops are then listed together where its last one was, and what needs them comes after. The clusters
/// are returned in the order of their first ops.
pub fn gather<K: Ord + Clone>(graph: &mut Graph, key_of: impl Fn(&Graph, NodeId) -> Option<K>) -> Vec<Cluster<K>> {
    let order = graph.order();
    if order.len() != graph.node_count() {
        return Vec::new();
    }
    let (mut scan, mut unit_of, mut numbers, mut keys) = (Scan::default(), HashMap::new(), BTreeMap::new(), Vec::new());
    let mut last_effect = None;
    for (position, &id) in order.iter().enumerate() {
        let key = key_of(graph, id).map(|key| {
            *numbers.entry(key).or_insert_with_key(|key: &K| {
                keys.push(key.clone());
                keys.len() - 1
            })
        });
        let effect = if graph[id].has_effects { last_effect.replace(position) } else { None };
        let producers = graph[id].reads().filter_map(|value| graph.producer(value));
        let earlier = producers.chain(effect.map(|position| order[position])).map(|node| unit_of[&node]).collect();
        unit_of.insert(id, scan.add(position, key, earlier, effect));
    }
    let nodes = |unit: &Unit| Vec::from_iter(unit.positions.iter().map(|&position| order[position]));
    graph.reorder(&Vec::from_iter(schedule(&scan.units).into_iter().flat_map(|unit| nodes(&scan.units[unit]))));
    scan.units.iter().filter_map(|unit| Some(Cluster { key: keys[unit.key?].clone(), nodes: nodes(unit) })).collect()
}

/// The units by their last ops, except that each waits for what it needs.
fn schedule(units: &[Unit]) -> Vec<usize> {
    let mut by_end = Vec::from_iter(0..units.len());
    by_end.sort_by_key(|&unit| units[unit].positions.last());
    let mut rank = vec![0; units.len()];
    by_end.iter().enumerate().for_each(|(position, &unit)| rank[unit] = position);
    let mut successors = vec![Vec::new(); units.len()];
    for (number, unit) in units.iter().enumerate() {
        unit.earlier.iter().for_each(|&earlier| successors[rank[earlier]].push(rank[number]));
    }
    stable_topological_order(&successors).into_iter().map(|position| by_end[position]).collect()
}

/// Moves nodes that are listed together into `body`, and puts `frame` in their place, with that body as its region.
///
/// The body's inputs are all that the nodes read from outside, in order of first use. Returns the frame and the body.
pub fn cost_graph(
    module: &mut Module,
    id: GraphId,
    nodes: &[NodeId],
    mut body: Graph,
    frame: Node,
) -> (NodeId, GraphId) {
    let graph = &module[id];
    let (mut copies, mut outer, mut inputs) = (HashMap::new(), Vec::new(), Vec::new());
    for &node in nodes {
        for value in written_operands(graph, &graph[node]).into_iter().flatten().chain(graph[node].reads()) {
            copies.entry(value).or_insert_with(|| {
                outer.push(Some(value));
                inputs.push(body.add_value(typed_like(&graph[value], Def::Input)));
                inputs[inputs.len() - 1]
            });
        }
        let copy = body.import_node(graph, node, &mut copies);
        body.add_node(copy);
    }
    let results: Vec<ValueId> = Region::of(graph, nodes.to_vec()).outputs;
    body.set_inputs(inputs);
    body.set_outputs(results.iter().map(|result| copies[result]).collect());

    let has_effects = nodes.iter().any(|&node| graph[node].has_effects);
    let location = Location::derived(frame.op.clone(), nodes.iter().map(|&node| &graph[node].location));
    let implicit_inputs = if inseam_mlir::is_function(&body) { 0 } else { outer.len() };
    let region = module.add_graph(body);
    let frame = Node { inputs: outer, implicit_inputs, regions: vec![region], has_effects, location, ..frame };
    let graph = &mut module[id];
    let frame = graph.insert_node(nodes.last().copied(), frame);
    nodes.iter().rev().for_each(|&node| graph.remove_node(node));
    graph.edit_node(frame, |frame| frame.outputs = results);
    (frame, region)
}

#[cfg(test)]
mod tests {
    use inseam_ir::{DType, TensorType};

    use super::*;

    /// A small generator is enough, and keeps the graphs the same everywhere.
    fn random_graph(mut seed: u64) -> Graph {
        let mut below = |bound: usize| {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (seed >> 33) as usize % bound
        };
        let mut graph = Graph::default();
        let mut values = vec![graph.add_input("x", TensorType::scalar(DType::F32))];
        for _ in 0..24 {
            let operands: Vec<ValueId> = (0..below(3)).map(|_| values[below(values.len())]).collect();
            let node = Node { has_effects: below(8) == 0, ..Node::new(["a", "b", "c", "d", ""][below(5)], operands) };
            values.extend(graph.add_op(node, [TensorType::scalar(DType::F32)]));
        }
        graph
    }

    #[test]
    fn clusters_never_form_a_cycle_or_reorder_effects() {
        let effects = |graph: &Graph| Vec::from_iter(graph.nodes().filter(|(_, n)| n.has_effects).map(|(id, _)| id));
        let mut largest = 0;
        for seed in 0..500 {
            let mut graph = random_graph(seed);
            let before = effects(&graph);
            let clusters = gather(&mut graph, |graph, id| Some(graph[id].op.clone()).filter(|op| !op.is_empty()));
            let listed: Vec<NodeId> = graph.nodes().map(|(id, _)| id).collect();
            assert_eq!((&listed, effects(&graph)), (&graph.order(), before), "seed {seed}");
            for Cluster { nodes, .. } in clusters {
                assert!(listed.windows(nodes.len()).any(|run| run == nodes), "seed {seed}");
                largest = largest.max(nodes.len());
            }
        }
        assert!(largest > 6);
    }
}
