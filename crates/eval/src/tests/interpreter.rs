//! Plans, control flow and state, in a small dialect whose ops are core ops.

use std::collections::BTreeSet;

use inseam_ir::{Def, Graph, GraphId, Module, Node, TensorType, Value, ValueId};
use inseam_ops::{Activations, Binary, Dialect, Lowering, OpSchema, Operand, Selection, Unary, Val, unsupported};

use super::*;
use crate::{Arithmetic, ArithmeticMap, ErrorKind, Interpreter};

/// The ops that it lists are named by their positions.
pub struct Toy(pub Vec<Op>);

static TOY: Toy = Toy(Vec::new());

impl Dialect for Toy {
    fn name(&self) -> &'static str {
        "toy"
    }

    fn ops(&self) -> Vec<&str> {
        Vec::new()
    }

    fn schema(&self, _: &str) -> Option<OpSchema> {
        None
    }

    fn define(&self, cx: &mut Lowering<'_>) -> inseam_ops::Result<Vec<Val>> {
        let (x, regions, declared) = (cx.operands()?, &cx.node.regions, cx.declared().to_vec());
        let (op, operands) = match &*cx.node.op {
            "add" => (Op::Binary(Binary::Add), &x[..]),
            "div" => (Op::Binary(Binary::Div), &x[..]),
            "less" => (Op::Binary(Binary::Less), &x[..]),
            "relu" => (Op::Unary(Unary::Clamp { low: 0.0, high: f32::INFINITY }), &x[..]),
            "matmul" => (super::contractions::matmul(false, false, Activations::AsGiven), &x[..]),
            "concat" => (Op::Concat { axis: 0 }, &x[..]),
            "shape" => (Op::Dims(cx.dims(x[0])), &[][..]),
            "reshape" => (Op::Reshape(cx.operand_dims(1)?), &x[..1]),
            "if" => (Op::If { then_branch: regions[0], else_branch: regions[1] }, &x[..]),
            "while" => (Op::While { condition: regions[0], body: regions[1] }, &x[..]),
            "call" => (Op::Call(regions[0]), &x[..]),
            "once" => (Op::CallOnce(regions[0]), &x[..]),
            "variable" => (Op::Variable("v".into()), &x[..]),
            "read" => (Op::Read, &x[..]),
            "assign" => (Op::Assign, &x[..]),
            "store" => (Op::Store, &x[..]),
            other if let Ok(position) = other.parse::<usize>() => (self.0[position].clone(), &x[..]),
            other => unsupported!("the op {other}"),
        };
        match op {
            _ if op.needs_module() => Ok(cx.emit_declared(op, operands, declared)),
            Op::MatMul { .. } | Op::Cast => Ok(vec![cx.emit_as(op, operands, declared[0].element.clone())?]),
            _ => cx.emit_all(op, operands),
        }
    }

    fn select(&self, _: &Op, _: &[Operand<'_>], _: &[&TensorType]) -> Vec<Selection> {
        Vec::new()
    }

    fn required_version(&self, _: &Graph, _: &Node) -> u32 {
        1
    }

    fn first_release(&self, _: &str, _: u32) -> Option<[u32; 3]> {
        None
    }
}

/// Declared shapes are all wrong, since the interpreter must not go by them.
pub fn node(graph: &mut Graph, op: &str, inputs: &[ValueId], regions: &[GraphId], results: &[DType]) -> Vec<ValueId> {
    let node = Node { regions: regions.to_vec(), has_effects: true, ..Node::new(op, inputs.iter().copied()) };
    graph.add_op(node, results.iter().map(|&dtype| TensorType::scalar(dtype)))
}

/// With one result, of the type of its first input.
fn simple(graph: &mut Graph, op: &str, inputs: &[ValueId]) -> ValueId {
    let dtype = graph[inputs[0]].ty.dtype();
    node(graph, op, inputs, &[], &[dtype])[0]
}

pub fn graph(inputs: &[DType], build: impl FnOnce(&mut Graph, &[ValueId]) -> Vec<ValueId>) -> Graph {
    let mut graph = Graph::new("");
    let inputs: Vec<_> = inputs.iter().map(|&dtype| graph.add_input("x", TensorType::scalar(dtype))).collect();
    let outputs = build(&mut graph, &inputs);
    graph.set_outputs(outputs);
    graph
}

#[test]
fn plans_follow_the_shapes_and_values_of_each_call() {
    let module = Module::new(graph(&[DType::I32; 2], |g, x| {
        let (doubled, shape) = (simple(g, "add", &[x[0], x[0]]), simple(g, "shape", &[x[0]]));
        let reshaped = simple(g, "reshape", &[doubled, x[1]]);
        let back = simple(g, "reshape", &[reshaped, shape]);
        vec![reshaped, simple(g, "add", &[back, x[0]]), reshaped]
    }));
    let mut interpreter = Interpreter::new(&module, &TOY);
    for (from, to) in [([1, 2], [2, 1]), ([1, 2], [1, 2]), ([2, 1], [1, 2]), ([1, 2], [2, 1])] {
        let outputs = interpreter.run(GraphId::MAIN, &[ints(&from, &[1, 2]), Tensor::int32s(&to.map(|n| n as i64))]);
        assert_eq!(outputs.unwrap(), [ints(&to, &[2, 4]), ints(&from, &[3, 6]), ints(&to, &[2, 4])]);
    }
}

#[test]
fn inputs_results_and_folded_values_outlast_the_plans_of_a_long_graph() {
    let length = 2 * crate::block::MAX_NODES + 5;
    let module = Module::new(graph(&[DType::I32], |g, x| {
        let one = g.add_constant(&ints(&[1], &[1]));
        let (two, doubled) = (simple(g, "add", &[one, one]), simple(g, "add", &[x[0], x[0]]));
        let counted = (0..length).fold(x[0], |sum, _| simple(g, "add", &[sum, two]));
        vec![simple(g, "add", &[counted, doubled]), simple(g, "add", &[x[0], two]), doubled]
    }));
    let mut interpreter = Interpreter::new(&module, &TOY);
    for x in [7, -3] {
        let expected = [3 * x + 2 * length as i64, x + 2, 2 * x].map(|number| ints(&[1], &[number]));
        assert_eq!(interpreter.run(GraphId::MAIN, &[ints(&[1], &[x])]).unwrap(), expected);
    }
}

#[test]
fn fusion_and_shared_buffers_change_no_result() {
    let rng = &mut Rng::with_seed(9);
    for _ in 0..30 {
        let weights = [(); 2].map(|()| random(rng, DType::F32, &[3, 3]));
        let module = Module::new(graph(&[DType::F32], |g, x| {
            let (mut values, weights) = (x.to_vec(), weights.each_ref().map(|tensor| g.add_constant(tensor)));
            let shape = g.add_constant(&Tensor::int32s(&[3, 3]));
            for _ in 0..20 {
                let (last, other) = (values[values.len() - 1], values[rng.usize(..values.len())]);
                values.push(match rng.usize(..5) {
                    0 | 1 => simple(g, "matmul", &[last, weights[rng.usize(..2)]]),
                    2 => simple(g, "relu", &[last]),
                    3 => simple(g, "reshape", &[last, shape]),
                    _ => simple(g, "add", &[last, other]),
                });
            }
            vec![values[20], values[rng.usize(..20)]]
        }));
        let (mut interpreter, inputs, mut seen) =
            (Interpreter::new(&module, &TOY), [random(rng, DType::F32, &[3, 3])], 0);
        let one_by_one = interpreter.trace(GraphId::MAIN, &inputs, &mut |_| seen += 1).unwrap();
        assert_eq!(seen, 20);
        for _ in 0..2 {
            assert_eq!(interpreter.run(GraphId::MAIN, &inputs).unwrap(), one_by_one);
        }
    }
}

/// Appends to a list until a counter reaches the input.
fn counting_loop() -> Module {
    let mut module = Module::new(Graph::new(""));
    let condition = module.add_graph(graph(&[DType::I32; 3], |g, x| node(g, "less", &x[..2], &[], &[DType::Bool])));
    let body = module.add_graph(graph(&[DType::I32; 3], |g, x| {
        let one = g.add_constant(&ints(&[1], &[1]));
        vec![simple(g, "add", &[x[0], one]), x[1], simple(g, "concat", &[x[2], x[0]])]
    }));
    module[GraphId::MAIN] = graph(&[DType::I32], |g, x| {
        let (zero, empty) = (g.add_constant(&ints(&[1], &[0])), g.add_constant(&ints(&[0], &[])));
        let list = node(g, "while", &[zero, x[0], empty], &[condition, body], &[DType::I32; 3])[2];
        vec![simple(g, "add", &[list, list])]
    });
    module
}

#[test]
fn loops_change_shapes_and_stop_at_the_limit() {
    let module = counting_loop();
    let mut interpreter = Interpreter::new(&module, &TOY).with_loop_limit(3);
    let mut count_to = |n| interpreter.run(GraphId::MAIN, &[ints(&[], &[n])]);
    assert_eq!(count_to(0).unwrap(), [ints(&[0], &[])]);
    assert_eq!(count_to(4).unwrap_err().kind, ErrorKind::Limit);
    assert_eq!(count_to(3).unwrap(), [ints(&[3], &[0, 2, 4])]);
}

#[test]
fn only_the_chosen_branch_runs_and_its_node_gets_the_blame() {
    let mut module = Module::new(Graph::new(""));
    let branches =
        ["add", "div"].map(|op| module.add_graph(graph(&[DType::I32], |g, x| vec![simple(g, op, &[x[0], x[0]])])));
    module[GraphId::MAIN] = graph(&[DType::Bool, DType::I32], |g, x| node(g, "if", x, &branches, &[DType::I32]));
    let inputs = |condition, x| [Tensor::from_ints(DType::Bool, vec![], &[condition]), ints(&[], &[x])];
    let mut interpreter = Interpreter::new(&module, &TOY);
    assert_eq!(interpreter.run(GraphId::MAIN, &inputs(1, 4)).unwrap(), [ints(&[], &[8])]);
    assert_eq!(interpreter.graphs_run(), BTreeSet::from([GraphId::MAIN, branches[0]]));
    let error = interpreter.run(GraphId::MAIN, &inputs(0, 0)).unwrap_err();
    assert_eq!((error.kind, error.to_string().as_str()), (ErrorKind::BadData, "div: an integer is divided by zero"));
}

#[test]
fn variables_and_state_last_from_call_to_call_until_a_reset() {
    let handle = |g: &mut Graph| node(g, "variable", &[], &[], &[DType::Resource])[0];
    let mut module = Module::new(Graph::new(""));
    let initializer = module.add_graph(graph(&[], |g, _| {
        let inputs = [handle(g), g.add_constant(&ints(&[], &[100]))];
        node(g, "assign", &inputs, &[], &[])
    }));
    module[GraphId::MAIN] = graph(&[DType::I32], |g, x| {
        node(g, "once", &[], &[initializer], &[]);
        let (variable, state) = (handle(g), g.add_value(Value::new("", TensorType::scalar(DType::I32), Def::State)));
        let old = node(g, "read", &[variable], &[], &[DType::I32])[0];
        let [new, stored] = [old, state].map(|total| simple(g, "add", &[total, x[0]]));
        node(g, "assign", &[variable, new], &[], &[]);
        node(g, "store", &[state, stored], &[], &[]);
        vec![new, simple(g, "add", &[state, state])]
    });
    let mut interpreter = Interpreter::new(&module, &TOY);
    for total in [3, 6, 3, 6] {
        if total == 3 {
            interpreter.reset().unwrap();
        }
        let outputs = interpreter.run(GraphId::MAIN, &[ints(&[], &[3])]).unwrap();
        assert_eq!(outputs, [ints(&[], &[100 + total]), ints(&[], &[2 * total])]);
    }
}

#[test]
fn bad_calls_are_errors() {
    let failure = |op: &str, input: Tensor| {
        let module = Module::new(graph(&[DType::I32], |g, x| node(g, op, x, &[GraphId::MAIN], &[DType::I32])));
        Interpreter::new(&module, &TOY).run(GraphId::MAIN, &[input]).unwrap_err().kind
    };
    assert_eq!(failure("call", ints(&[], &[0])), ErrorKind::Limit);
    assert_eq!(failure("mystery", ints(&[], &[0])), ErrorKind::Unsupported);
    assert_eq!(failure("relu", floats(&[], &[0.0])), ErrorKind::Invalid);
}

/// Each of its layers adds a product with one of two matrices.
fn layers(rng: &mut Rng, count: usize) -> (Module, Tensor) {
    let module = Module::new(graph(&[DType::F32], |g, x| {
        let small = |rng: &mut Rng| Vec::from_iter(numbers(&noise(rng, &[128, 128])).iter().map(|x| (x - 0.2) / 64.0));
        let weights = [(); 2].map(|()| g.add_constant(&floats(&[128, 128], &small(rng))));
        let layer = |x, number: usize| {
            let product = simple(g, "matmul", &[x, weights[number % 2]]);
            simple(g, "add", &[x, product])
        };
        vec![(0..count).fold(x[0], layer)]
    }));
    (module, noise(rng, &[4, 128]))
}

fn in_float16(nodes: &[inseam_ir::NodeId]) -> ArithmeticMap {
    nodes.iter().map(|&node| ((GraphId::MAIN, node), Arithmetic::FLOAT16)).collect()
}

#[test]
fn a_resumed_run_gives_what_a_fresh_one_does_and_skips_what_comes_before_the_change() {
    let mut rng = Rng::with_seed(1);
    let (module, x) = layers(&mut rng, 40);
    let (nodes, mut resumable) = (module.main().order(), Interpreter::new(&module, &TOY).resumable());
    let mut work_with = |arithmetic: ArithmeticMap, x: &Tensor| {
        let (inputs, before) = (std::slice::from_ref(x), resumable.work());
        let fresh = Interpreter::new(&module, &TOY).with_arithmetic(&arithmetic).run(GraphId::MAIN, inputs).unwrap();
        resumable.set_arithmetic(arithmetic);
        assert_eq!(resumable.run(GraphId::MAIN, inputs).unwrap(), fresh);
        resumable.work() - before
    };
    let whole = work_with(in_float16(&nodes), &x);
    assert_eq!(work_with(in_float16(&nodes), &x), 0);
    assert!(work_with(in_float16(&nodes[..70]), &x) < whole / 4);
    // The first node of a block must round an operand that is no longer float16.
    for first in [15, 16, 17, 16, 48, 47, 0] {
        work_with(in_float16(&nodes[first..]), &x);
    }
    assert_eq!(work_with(in_float16(&nodes), &noise(&mut rng, &[4, 128])), whole);
}

#[test]
fn shared_weights_are_rounded_only_for_the_ops_in_float16() {
    let (module, x) = layers(&mut Rng::with_seed(2), 6);
    let (arithmetic, inputs) = (in_float16(&module.main().order()[3..8]), [x]);
    let interpreter = || Interpreter::new(&module, &TOY).with_arithmetic(&arithmetic);
    // Traced nodes are compiled one by one, and so share nothing.
    let alone = interpreter().trace(GraphId::MAIN, &inputs, &mut |_| ()).unwrap();
    assert_eq!(interpreter().run(GraphId::MAIN, &inputs).unwrap(), alone);
    assert_ne!(Interpreter::new(&module, &TOY).run(GraphId::MAIN, &inputs).unwrap(), alone);
}

#[test]
fn a_watcher_sees_its_nodes_as_a_tracer_does() {
    let (module, x) = layers(&mut Rng::with_seed(3), 5);
    let (nodes, inputs, mut traced, mut watched) = (module.main().order(), [x], Vec::new(), Vec::new());
    let chosen = [0, 4, 5, 9];
    let mut interpreter = Interpreter::new(&module, &TOY).with_watched(chosen.map(|at| (GraphId::MAIN, nodes[at])));
    let seen = |step: crate::Step<'_>| (step.node, step.operands, step.results.to_vec());
    let outputs = interpreter.watch(GraphId::MAIN, &inputs, &mut |step| watched.push(seen(step))).unwrap();
    assert_eq!(interpreter.trace(GraphId::MAIN, &inputs, &mut |step| traced.push(seen(step))).unwrap(), outputs);
    assert_eq!(watched, chosen.map(|at| traced[at].clone()));
}
