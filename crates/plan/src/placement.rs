//! Places the ops of a graph for a caller that has its own candidates and prices, as TAC has for its subgraphs.

use std::collections::BTreeMap;

use inseam_ir::{Graph, NodeId, TensorType, ValueId};

use crate::solver::{Choice, Decision, Link, Problem, solve_briefly};

/// One way to run an op. `D` is whatever tells the caller's devices apart.
#[derive(Clone, Debug)]
pub struct Candidate<D> {
    pub device: D,
    pub cost: f64,
}

/// What a plan costs besides its ops.
pub trait Overheads<D> {
    /// For starting a partition.
    fn launch(&mut self, device: &D) -> f64;

    /// For moving a tensor between the host and the device.
    fn crossing(&mut self, device: &D, ty: &TensorType) -> f64;
}

/// The position of the candidate that each op takes in the cheapest plan found. Earlier candidates win ties.
///
/// `ops` are in the order in which they run, and values that none of them computes move for free. Those of the graph's
/// inputs and outputs that are among `on_host` start or end there. `None` if there are too many devices.
pub fn place<D: PartialEq>(
    graph: &Graph,
    ops: &[(NodeId, Vec<Candidate<D>>)],
    (host, on_host): (&D, impl Fn(ValueId) -> bool),
    overheads: &mut impl Overheads<D>,
) -> Option<Vec<usize>> {
    let (mut devices, mut decisions, mut links) = (vec![host], Vec::new(), BTreeMap::new());
    let link = |producer| Link { producer, consumers: Vec::new(), to_host: false, crossing: Vec::new() };
    links.extend(graph.inputs().iter().filter(|&&input| on_host(input)).map(|&input| (input, link(None))));
    for (position, (node, candidates)) in ops.iter().enumerate() {
        let mut choices = Vec::new();
        for Candidate { device, cost } in candidates {
            let number = devices.iter().position(|known| *known == device).unwrap_or(devices.len());
            devices.extend((number == devices.len()).then_some(device));
            choices.push(Choice { device: number, cost: *cost, covers: Vec::new() });
        }
        decisions.push(Decision { choices });
        graph[*node].reads().for_each(|value| _ = links.entry(value).and_modify(|link| link.consumers.push(position)));
        links.extend(graph[*node].outputs.iter().map(|&result| (result, link(Some(position)))));
    }
    let launch = devices.iter().map(|device| overheads.launch(device)).collect();
    let priced = |(value, link): (ValueId, Link)| {
        let crossing = devices.iter().map(|device| overheads.crossing(device, &graph[value].ty)).collect();
        Link { to_host: graph.is_output(value) && on_host(value), crossing, ..link }
    };
    let problem = Problem { decisions, links: links.into_iter().map(priced).collect(), launch, host: 0 };
    solve_briefly(&problem)?.choices.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use inseam_ir::{DType, Node};

    use super::*;

    /// The price of each crossing to the one device.
    struct Bus(f64);

    impl Overheads<bool> for Bus {
        fn launch(&mut self, _: &bool) -> f64 {
            0.0
        }

        fn crossing(&mut self, is_device: &bool, _: &TensorType) -> f64 {
            f64::from(*is_device) * self.0
        }
    }

    #[test]
    fn an_op_moves_to_the_device_only_if_that_pays_for_its_tensors() {
        let (mut graph, ty) = (Graph::default(), TensorType::scalar(DType::F32));
        let x = graph.add_input("x", ty.clone());
        let results = graph.add_op(Node::new("any", [x]), [ty]);
        let candidates = vec![Candidate { device: false, cost: 5.0 }, Candidate { device: true, cost: 2.0 }];
        let ops = [(graph.producer(results[0]).unwrap(), candidates)];
        graph.set_outputs(results);
        let chosen = |price, ports_on_host| place(&graph, &ops, (&false, |_| ports_on_host), &mut Bus(price)).unwrap();
        assert_eq!([chosen(1.0, true), chosen(2.0, true), chosen(2.0, false)], [[1], [0], [1]]);
    }
}
