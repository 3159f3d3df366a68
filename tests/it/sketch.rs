//! Small .tflite models, written op by op.

use inseam::Model;
use inseam_ir::{Attrs, DType, Element, Graph, GraphId, Module, Node, Tensor, TensorType, ValueId};
use inseam_ops::{Dialect, add_inferred};
use inseam_tflite::Tflite;

#[derive(Default)]
pub struct Sketch {
    pub graph: Graph,
    bodies: Vec<Graph>,
    seed: u32,
}

impl Sketch {
    pub fn input(&mut self, name: &str, element: impl Into<Element>, shape: &[usize]) -> ValueId {
        self.graph.add_input(name, TensorType::new(element, shape.iter().copied()))
    }

    pub fn constant(&mut self, element: impl Into<Element>, shape: &[usize], stored: &[f64]) -> ValueId {
        self.graph.add_constant(&Tensor::from_floats(element, shape.into(), stored))
    }

    pub fn ints(&mut self, values: &[i64]) -> ValueId {
        self.graph.add_constant(&Tensor::int32s(values))
    }

    /// Floats between -0.25 and 0.25 that are the same on every machine.
    pub fn weights(&mut self, shape: &[usize]) -> ValueId {
        let mut next = || {
            self.seed = self.seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            f64::from(self.seed >> 24) / 512.0 - 0.25
        };
        let values: Vec<f64> = (0..shape.iter().product()).map(|_| next()).collect();
        self.constant(DType::F32, shape, &values)
    }

    pub fn op(&mut self, op: &str, inputs: &[ValueId]) -> ValueId {
        self.op_with(op, inputs, Attrs::new())[0]
    }

    pub fn op_with(&mut self, op: &str, inputs: &[ValueId], attrs: Attrs) -> Vec<ValueId> {
        add_inferred(&Tflite, &mut self.graph, Node::new(op, inputs.iter().copied()).with_attrs(attrs), &[]).unwrap()
    }

    pub fn op_as(&mut self, op: &str, inputs: &[ValueId], element: impl Into<Element>) -> ValueId {
        add_inferred(&Tflite, &mut self.graph, Node::new(op, inputs.iter().copied()), &[element.into()]).unwrap()[0]
    }

    /// An op whose second operand is a constant list, such as `RESHAPE` or `TRANSPOSE`.
    pub fn listed(&mut self, op: &str, x: ValueId, list: &[i64]) -> ValueId {
        let list = self.ints(list);
        self.op(op, &[x, list])
    }

    /// Control flow whose results have the types of `like`.
    pub fn control<const N: usize>(
        &mut self,
        op: &str,
        inputs: &[ValueId],
        bodies: [Graph; N],
        like: &[ValueId],
    ) -> Vec<ValueId> {
        let first = self.bodies.len() as u32 + 1;
        self.bodies.extend(bodies);
        let node = Tflite.schema(op).unwrap().complete(Node::new(op, inputs.iter().copied())).unwrap();
        let types: Vec<TensorType> = like.iter().map(|&value| self.graph[value].ty.clone()).collect();
        self.graph.add_op(Node { regions: (first..).take(N).map(GraphId::from_u32).collect(), ..node }, types)
    }

    pub fn into_graph(mut self, outputs: &[ValueId]) -> Graph {
        for (position, &output) in
            outputs.iter().enumerate().filter(|(_, output)| self.graph[**output].name.is_empty()).collect::<Vec<_>>()
        {
            self.graph.value_mut(output).name = format!("out{position}").into();
        }
        self.graph.set_outputs(outputs.into());
        self.graph
    }

    pub fn into_model(mut self, outputs: &[ValueId]) -> Model {
        let bodies = std::mem::take(&mut self.bodies);
        let mut module = Module::new(self.into_graph(outputs));
        for body in bodies {
            module.add_graph(body);
        }
        let mut bytes = Vec::new();
        inseam_tflite::write(&module, &mut bytes).unwrap();
        Model::from_bytes(bytes).unwrap()
    }
}
