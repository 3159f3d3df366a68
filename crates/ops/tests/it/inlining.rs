//! `Program::inline`.

use inseam_ir::{DType, Dim, Element, Name, TensorType};
use inseam_ops::{Binary, Op, Program, Unary};

use crate::floats;

/// `(a − b) × 2`, and `b` again.
fn doubled_difference(ty: TensorType) -> Program {
    let mut program = Program::new();
    let [a, b] = [(); 2].map(|()| program.input(ty.clone()));
    let (difference, two) = (program.binary(Binary::Sub, a, b).unwrap(), program.scalar_like(a, 2.0).unwrap());
    program.outputs = vec![program.binary(Binary::Mul, difference, two).unwrap(), b];
    program
}

#[test]
fn arguments_take_the_place_of_inputs() {
    let mut outer = Program::new();
    let x = outer.input(floats([3]));
    let y = outer.unary(Unary::Exp, x).unwrap();
    let results = outer.inline(&doubled_difference(floats([3])), &[y, x]).unwrap();
    let [_, difference, product] = outer.instrs() else { panic!("{outer}") };
    assert_eq!((&difference.operands[..], &results[..]), (&[y, x][..], &[product.results[0], x][..]));
    assert_eq!(product.operands[0], difference.results[0]);
    assert_eq!(outer.tensor(product.operands[1]).unwrap().uniform_value(), Some(2.0));
    assert_eq!(outer.inputs(), [x]);
}

#[test]
fn shapes_are_inferred_again_from_the_arguments() {
    let (inner, mut outer) = (doubled_difference(floats([Dim::Unknown])), Program::new());
    let [five, six] = [5, 6].map(|length| outer.input(floats([length])));
    let results = outer.inline(&inner, &[five, five]).unwrap();
    assert_eq!(*outer.ty(results[0]), floats([5]));
    assert!(outer.inline(&inner, &[five, six]).is_err());
}

#[test]
fn results_keep_their_quantization() {
    let [input, output] = [0.5, 0.25].map(|scale| Element::quantized(DType::I8, scale, 0));
    let (mut inner, mut outer) = (Program::new(), Program::new());
    let [own, x] = [&mut inner, &mut outer].map(|program| program.input(TensorType::new(input.clone(), [2])));
    inner.outputs = vec![inner.emit_as(Op::Unary(Unary::Tanh), &[own], output.clone()).unwrap()];
    let results = outer.inline(&inner, &[x]).unwrap();
    assert_eq!(outer.element(results[0]), output);
}

#[test]
fn ops_with_several_results_or_none_are_copied_in_order() {
    let (mut inner, mut outer) = (Program::new(), Program::new());
    let [own, x] = [&mut inner, &mut outer].map(|program| program.input(floats([4])));
    let handle = inner.emit_declared(Op::Variable(Name::from("v")), &[], vec![floats([1])])[0];
    inner.emit_declared(Op::Assign, &[handle, own], Vec::new());
    let top = inner.emit_all(Op::TopK { k: 2 }, &[own]).unwrap();
    inner.emit_declared(Op::Assign, &[handle, top[0]], Vec::new());
    inner.outputs = vec![top[1]];
    outer.outputs = outer.inline(&inner, &[x]).unwrap();
    assert_eq!(outer.to_string(), inner.to_string());
}
