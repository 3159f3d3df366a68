//! Small models, and ways to run them.

use inseam_eval::Interpreter;
use inseam_ir::{
    Attrs, DType, Def, Element, Graph, GraphId, Module, Node, Port, Signature, Tensor, TensorType, Value, ValueId,
};
use inseam_ops::{Dialect, add_inferred};
pub use inseam_tflite::Tflite;

pub fn floats(values: &[f64]) -> Tensor {
    Tensor::from_floats(DType::F32, vec![values.len()], values)
}

pub fn pair() -> TensorType {
    TensorType::new(DType::F32, [2])
}

pub fn random(seed: u64, shape: &[usize]) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    let values: Vec<f64> = (0..shape.iter().product()).map(|_| rng.f64() * 2.0 - 1.0).collect();
    Tensor::from_floats(DType::F32, shape.to_vec(), &values)
}

pub trait Build {
    fn infer(&mut self, name: &str, node: Node, elements: &[Element]) -> ValueId;
    /// Adds a node whose result types cannot be inferred.
    fn declare(&mut self, node: Node, results: &[TensorType]) -> Vec<ValueId>;

    fn op(&mut self, name: &str, op: &str, inputs: &[ValueId]) -> ValueId {
        self.infer(name, Node::new(op, inputs.iter().copied()), &[])
    }

    fn handle(&mut self, variable: &str) -> ValueId {
        let node = Node::new("VAR_HANDLE", [None; 0]).with_attrs(Attrs::new().with("shared_name", variable));
        self.declare(node, &[TensorType::scalar(DType::Resource)])[0]
    }

    fn read(&mut self, variable: &str) -> ValueId {
        let handle = self.handle(variable);
        self.declare(Node::new("READ_VARIABLE", [handle]), &[pair()])[0]
    }

    fn assign(&mut self, variable: &str, value: ValueId) {
        let handle = self.handle(variable);
        self.declare(Node::new("ASSIGN_VARIABLE", [handle, value]), &[]);
    }

    fn call(&mut self, op: &str, regions: &[GraphId], inputs: &[ValueId], results: &[TensorType]) -> Vec<ValueId> {
        self.declare(Node { regions: regions.to_vec(), ..Node::new(op, inputs.iter().copied()) }, results)
    }
}

impl Build for Graph {
    fn infer(&mut self, name: &str, node: Node, elements: &[Element]) -> ValueId {
        let result = add_inferred(&Tflite, self, node, elements).unwrap()[0];
        self.value_mut(result).name = name.into();
        result
    }

    fn declare(&mut self, node: Node, results: &[TensorType]) -> Vec<ValueId> {
        let node = Tflite.schema(&node.op).unwrap().complete(node).unwrap();
        self.add_op(node, results.iter().cloned())
    }
}

/// Gives a graph a signature whose names are the tensors', in upper case.
pub fn sign(module: &mut Module, graph: GraphId, key: &str) {
    let port = |&value: &ValueId| Port { name: module[graph][value].name.to_uppercase().into(), value };
    let [inputs, outputs] = [module[graph].inputs(), module[graph].outputs()].map(|v| v.iter().map(port).collect());
    module.signatures.push(Signature { key: key.into(), graph, inputs, outputs, extra: Attrs::new() });
}

/// A model with the input `x`, and two variables that start as `a = [1, 2]` and `b/c = -[3, 4]`.
pub fn with_variables(body: impl FnOnce(&mut Graph, ValueId) -> Vec<ValueId>) -> Module {
    let mut initialiser = Graph::new("init");
    let [a, b] = [[1.0, 2.0], [3.0, 4.0]].map(|values| initialiser.add_constant(&floats(&values)));
    let negated = initialiser.op("negated", "NEG", &[b]);
    initialiser.assign("a", a);
    initialiser.assign("b/c", negated);
    let mut module = Module::new(Graph::new("main"));
    let initialiser = module.add_graph(initialiser);
    let main = &mut module[GraphId::MAIN];
    let x = main.add_input("x", pair());
    main.call("CALL_ONCE", &[initialiser], &[], &[]);
    let outputs = body(main, x);
    main.set_outputs(outputs);
    sign(&mut module, GraphId::MAIN, "step");
    module
}

/// `sum = a += x`, `y = sum × b`, `b = |y|`.
pub fn accumulator() -> Module {
    with_variables(|graph, x| {
        let a = graph.read("a");
        let sum = graph.op("sum", "ADD", &[a, x]);
        graph.assign("a", sum);
        let b = graph.read("b/c");
        let y = graph.op("y", "MUL", &[sum, b]);
        let size = graph.op("size", "ABS", &[y]);
        graph.assign("b/c", size);
        vec![y]
    })
}

/// A fused RNN with a state tensor `h`.
pub fn fused_rnn(units: usize) -> Module {
    let mut graph = Graph::new("main");
    let ty = TensorType::new(DType::F32, [1, units]);
    let x = graph.add_input("x", ty.clone());
    let [w, r, b] = [(1, &[units, units][..]), (2, &[units, units]), (3, &[units])];
    let [w, r, b] = [w, r, b].map(|(seed, shape)| graph.add_constant(&random(seed, shape)));
    let state = graph.add_value(Value::new("h", ty, Def::State));
    let attrs = Attrs::new().with("fused_activation_function", "TANH");
    let y = graph.infer("y", Node::new("RNN", [x, w, r, b, state]).with_attrs(attrs), &[]);
    graph.set_outputs(vec![y]);
    Module::new(graph)
}

/// Adds `if flag { then(x) } else { x }` to the main graph.
pub fn branch(module: &mut Module, x: ValueId, then: impl FnOnce(&mut Graph, ValueId) -> ValueId) -> ValueId {
    let mut otherwise = Graph::new("else");
    let argument = otherwise.add_input("argument", pair());
    let mut taken = otherwise.clone();
    otherwise.set_outputs(vec![argument]);
    let result = then(&mut taken, argument);
    taken.set_outputs(vec![result]);
    let has_effects = taken.nodes().any(|(_, node)| node.has_effects);
    let regions = vec![module.add_graph(taken), module.add_graph(otherwise)];
    let main = &mut module[GraphId::MAIN];
    let flag = main.add_constant(&Tensor::from_ints(DType::Bool, vec![1], &[1]));
    main.add_op(Node { regions, has_effects, ..Node::new("IF", [flag, x]) }, [pair()])[0]
}

/// The inputs of several calls, shaped like the first input.
pub fn stimuli(module: &Module) -> Vec<Tensor> {
    let main = module.main();
    (10..13).map(|seed| random(seed, &main[main.inputs()[0]].ty.shape().unwrap())).collect()
}

/// The outputs of one call for each of the [`stimuli`].
pub fn calls(module: &Module) -> Vec<Vec<Tensor>> {
    module.validate().unwrap();
    let mut interpreter = Interpreter::new(module, &Tflite);
    stimuli(module).into_iter().map(|input| interpreter.run(GraphId::MAIN, &[input]).unwrap()).collect()
}

pub fn run(module: &Module, inputs: &[Tensor]) -> Vec<Tensor> {
    module.validate().unwrap();
    Interpreter::new(module, &Tflite).run(GraphId::MAIN, inputs).unwrap()
}

/// The largest difference, as a share of the largest expected magnitude.
pub fn error(expected: &Tensor, found: &Tensor) -> f64 {
    let [expected, found] = [expected, found].map(|tensor| tensor.to_floats().unwrap());
    let peak = |values: Vec<f64>| values.into_iter().map(f64::abs).max_by(f64::total_cmp).unwrap();
    peak(expected.iter().zip(found).map(|(a, b)| a - b).collect()) / peak(expected)
}

pub fn ops(graph: &Graph) -> Vec<&str> {
    graph.order().into_iter().map(|id| &*graph[id].op).collect()
}

/// The names of the inputs and of the outputs.
pub fn interface(graph: &Graph) -> [Vec<&str>; 2] {
    [graph.inputs(), graph.outputs()].map(|values| values.iter().map(|&value| &*graph[value].name).collect())
}

pub fn ports(signature: &Signature) -> [Vec<&str>; 2] {
    [&signature.inputs, &signature.outputs].map(|ports| ports.iter().map(|port| &*port.name).collect())
}

pub fn strings(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.into()).collect()
}
