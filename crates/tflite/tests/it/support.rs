use inseam_eval::Interpreter;
use inseam_ir::{Attr, DType, Def, Element, Graph, GraphId, Module, Node, Tensor, TensorType, Value};
use inseam_ops::{Dialect, Undefined, add_inferred};
use inseam_tflite::{Tflite, read, write};

pub fn tensor(element: impl Into<Element>, shape: &[usize], values: &[impl Copy + Into<f64>]) -> Tensor {
    Tensor::from_floats(element, shape.to_vec(), &values.iter().map(|&value| value.into()).collect::<Vec<_>>())
}

pub fn floats(shape: &[usize], values: &[impl Copy + Into<f64>]) -> Tensor {
    tensor(DType::F32, shape, values)
}

pub fn ints(shape: &[usize], values: &[i32]) -> Tensor {
    tensor(DType::I32, shape, values)
}

/// Floats that count from 0.
pub fn ramp(shape: &[usize]) -> Tensor {
    floats(shape, &Vec::from_iter(0..shape.iter().product::<usize>() as i32))
}

pub fn int8(scale: f64, zero_point: i64) -> Element {
    Element::quantized(DType::I8, scale, zero_point)
}

pub fn bytes_of(module: &Module) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(module, &mut bytes).unwrap();
    bytes
}

pub fn reread(module: &Module) -> Module {
    read(bytes_of(module).into()).unwrap()
}

/// A model of one op, under construction.
#[derive(Clone)]
pub struct Single {
    pub graph: Graph,
    pub node: Node,
    pub inputs: Vec<Tensor>,
    results: Vec<Element>,
}

pub fn op(name: &str) -> Single {
    let node = Node { op: name.into(), ..Node::default() };
    Single { graph: Graph::new("main"), node, inputs: Vec::new(), results: Vec::new() }
}

impl Single {
    pub fn with(mut self, name: &str, value: impl Into<Attr>) -> Single {
        self.node.attrs.set(name, value);
        self
    }

    pub fn input(mut self, tensor: Tensor) -> Single {
        self.inputs.push(tensor.clone());
        self.typed(tensor.ty())
    }

    /// An input for which there is no data.
    pub fn typed(mut self, ty: TensorType) -> Single {
        self.node.inputs.push(Some(self.graph.add_input("", ty)));
        self
    }

    pub fn value(mut self, value: Value) -> Single {
        self.node.inputs.push(Some(self.graph.add_value(value)));
        self
    }

    pub fn constant(self, tensor: Tensor) -> Single {
        self.value(Value::from_tensor("", &tensor))
    }

    pub fn list(self, values: &[i32]) -> Single {
        self.constant(ints(&[values.len()], values))
    }

    pub fn scalar(self, value: i32) -> Single {
        self.constant(ints(&[], &[value]))
    }

    pub fn state(self, element: impl Into<Element>, shape: &[usize]) -> Single {
        self.value(Value::new("", TensorType::new(element, shape.iter().copied()), Def::State))
    }

    pub fn absent(mut self, count: usize) -> Single {
        self.node.inputs.extend(vec![None; count]);
        self
    }

    pub fn result(mut self, element: impl Into<Element>) -> Single {
        self.results.push(element.into());
        self
    }

    /// The model, with the result types that the op's meaning gives.
    pub fn inferred(mut self) -> Result<Module, Undefined> {
        let outputs = add_inferred(&Tflite, &mut self.graph, self.node, &self.results)?;
        self.graph.set_outputs(outputs);
        Ok(Module::new(self.graph))
    }

    pub fn declared(mut self, results: impl IntoIterator<Item = TensorType>) -> Module {
        let node = match Tflite.schema(&self.node.op) {
            Some(schema) => schema.complete(self.node).unwrap(),
            None => self.node,
        };
        let outputs = self.graph.add_op(node, results);
        self.graph.set_outputs(outputs);
        Module::new(self.graph)
    }

    #[track_caller]
    pub fn gives(self, expected: Tensor) {
        self.gives_all(&[expected]);
    }

    #[track_caller]
    pub fn gives_all(self, expected: &[Tensor]) {
        self.gives_in_turn(&[expected]);
    }

    /// Writes the model, reads it, and calls it once for each list of results.
    #[track_caller]
    pub fn gives_in_turn(self, calls: &[&[Tensor]]) {
        let (inputs, module) = (self.inputs.clone(), reread(&self.inferred().unwrap()));
        let mut interpreter = Interpreter::new(&module, &Tflite);
        for expected in calls {
            let results = interpreter.run(GraphId::MAIN, &inputs).unwrap();
            let agree = results.len() == expected.len() && results.iter().zip(*expected).all(|(a, b)| is_close(a, b));
            assert!(agree, "{results:?} is not {expected:?}");
        }
    }
}

pub fn is_close(a: &Tensor, b: &Tensor) -> bool {
    let numbers = |tensor: &Tensor| match tensor.dtype() {
        DType::C64 => tensor.values::<f32>().iter().map(|&part| part.into()).collect(),
        _ => tensor.to_floats().unwrap(),
    };
    a.ty() == b.ty()
        && numbers(a).iter().zip(numbers(b)).all(|(a, b)| *a == b || (a - b).abs() <= 1e-5 * b.abs().max(1.0))
}
