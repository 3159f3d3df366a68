//! The work that ops ask of a device.

use inseam_ir::{DType, Dim, Graph, Node, Tensor, TensorType};
use inseam_ops::{Activations, Binary, Op, Program, Unary, WindowAxis, Work, working_dtype};

use crate::floats;

fn work(op: Op, operands: &[TensorType]) -> Work {
    let mut program = Program::new();
    let operands = Vec::from_iter(operands.iter().map(|ty| program.input(ty.clone())));
    program.outputs = vec![program.emit(op, &operands).unwrap()];
    Work::of_program(&program)
}

#[test]
fn products_count_their_multiplications() {
    let activations = Activations::AsGiven;
    let product = Op::MatMul { transpose_lhs: true, transpose_rhs: false, activations, rescaling: Default::default() };
    assert_eq!(work(product, &[floats([5, 2]), floats([5, 3])]).macs, 2.0 * 3.0 * 5.0);

    let window = vec![WindowAxis { size: 3, stride: 1, dilation: 1, before: 0, after: 0 }];
    let grouped = Op::Conv { window, groups: 2, activations };
    assert_eq!(work(grouped, &[floats([1, 9, 4]), floats([6, 3, 2])]).macs, 7.0 * 6.0 * 3.0 * 2.0);
}

#[test]
fn a_transcendental_function_costs_more_than_a_negation() {
    let [plain, exponential] = [Unary::Neg, Unary::Exp].map(|op| work(Op::Unary(op), &[floats([10])]));
    assert_eq!(plain, Work { macs: 0.0, arithmetic: 10.0, bytes: 80.0 });
    assert!(exponential.arithmetic > plain.arithmetic && exponential.bytes == plain.bytes);
}

#[test]
fn the_steps_of_one_op_cause_no_traffic_between_them() {
    let mut program = Program::new();
    let x = program.input(floats([10]));
    let sum = program.binary(Binary::Add, x, x).unwrap();
    program.outputs = vec![program.unary(Unary::Abs, sum).unwrap()];
    assert_eq!(Work::of_program(&program), Work { macs: 0.0, arithmetic: 20.0, bytes: 80.0 });
}

#[test]
fn a_lookup_does_not_read_its_whole_table() {
    let lookup =
        |rows| work(Op::Gather { axis: 0, batch_dims: 0 }, &[floats([rows, 4]), TensorType::new(DType::I32, [2])]);
    assert_eq!([10, 10_000].map(|rows| lookup(rows).bytes), [64.0; 2]);
}

#[test]
fn a_dynamic_length_counts_as_one() {
    assert_eq!(Work::bytes_of(&floats([Dim::Unknown, 3.into()])), 12.0);
}

#[test]
fn an_op_is_priced_by_its_largest_computed_tensor() {
    let mut graph = Graph::default();
    let x = graph.add_input("x", TensorType::new(DType::F16, [8]));
    let weights = graph.add_constant(&Tensor::filled(DType::I8, vec![100], 1.0));
    let result = graph.add_op(Node::new("any", [x, weights]), [TensorType::new(DType::I32, [1])])[0];
    assert_eq!(working_dtype(&graph, &graph[graph.producer(result).unwrap()]), DType::F16);
}
