//! Which values are known before a model is called.

use crate::{Few, Graph, NodeId, ValueId};

/// Weights are unpacked, dequantized, transposed and reshaped by a few ops. The limit keeps the question cheap.
const MAX_PREPARING_OPS: usize = 8;

impl Graph {
    /// Whether the value is a constant, or is made from constants alone by a few ops.
    pub fn is_weight(&self, value: ValueId) -> bool {
        self.weight_preparation(value).is_some()
    }

    /// The ops that make a [weight](Graph::is_weight), its own producer first. `None` for any other value.
    pub fn weight_preparation(&self, value: ValueId) -> Option<Few<NodeId>> {
        let mut nodes = Few::new();
        self.add_preparation(value, &mut nodes).map(|()| nodes)
    }

    fn add_preparation(&self, value: ValueId, nodes: &mut Few<NodeId>) -> Option<()> {
        if self.is_constant(value) {
            return Some(());
        }
        let id = self.producer(value)?;
        if nodes.contains(&id) {
            return Some(());
        }
        (nodes.len() < MAX_PREPARING_OPS && !self[id].has_effects).then(|| nodes.push(id))?;
        self[id].reads().try_for_each(|operand| self.add_preparation(operand, nodes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, Node, Tensor, TensorType};

    fn scalar() -> TensorType {
        TensorType::new(DType::F32, [1])
    }

    fn graph_with_constant() -> (Graph, ValueId) {
        let mut graph = Graph::default();
        let constant = graph.add_constant(&Tensor::from_floats(DType::F32, vec![1], &[1.0]));
        (graph, constant)
    }

    #[test]
    fn an_op_that_is_reached_twice_is_listed_once() {
        let (mut graph, constant) = graph_with_constant();
        let wide = graph.add_op(Node::new("Cast", [constant]), [scalar()])[0];
        let square = graph.add_op(Node::new("Mul", [wide, wide]), [scalar()])[0];
        let makers = [square, wide].map(|value| graph.producer(value).unwrap());
        assert_eq!(graph.weight_preparation(square), Some(makers.into()));
        assert_eq!(graph.weight_preparation(constant), Some(Few::new()));
    }

    #[test]
    fn an_input_an_effect_or_a_long_chain_makes_no_weight() {
        let (mut graph, constant) = graph_with_constant();
        let input = graph.add_input("x", scalar());
        let sum = graph.add_op(Node::new("Add", [constant, input]), [scalar()])[0];
        let noise = graph.add_op(Node { has_effects: true, ..Node::new("Random", [constant]) }, [scalar()])[0];
        let last = (0..MAX_PREPARING_OPS).fold(constant, |it, _| graph.add_op(Node::new("Neg", [it]), [scalar()])[0]);
        let past = graph.add_op(Node::new("Neg", [last]), [scalar()])[0];
        assert_eq!([input, sum, noise, last, past].map(|it| graph.is_weight(it)), [false, false, false, true, false]);
    }
}
