//! The contents of small integer tensors, in terms of dynamic lengths.

use inseam_ir::{DType, Dim, Tensor, TensorType};
use inseam_ops::{Binary, Op, Program, Reduction, Val};

fn shape_of(program: &mut Program, dims: &[Dim]) -> Val {
    program.emit(Op::Dims(dims.to_vec()), &[]).unwrap()
}

fn ints(program: &mut Program, values: &[i64]) -> Val {
    program.constant(Tensor::int32s(values))
}

#[test]
fn shape_arithmetic_is_followed() {
    let (n, mut program) = (Dim::symbol("n"), Program::new());
    let (shape, last, two) =
        (shape_of(&mut program, &[6.into(), n.clone()]), ints(&mut program, &[1]), ints(&mut program, &[2]));
    let length = program.emit(Op::Gather { axis: 0, batch_dims: 0 }, &[shape, last]).unwrap();
    let count = program.emit(Op::Reduce { kind: Reduction::Prod, axes: vec![0], keep_dims: true }, &[shape]).unwrap();
    let half = program.binary(Binary::Div, count, two).unwrap();
    let joined = program.emit(Op::Concat { axis: 0 }, &[length, half, two]).unwrap();
    assert_eq!(program.contents(joined), Some(vec![n.clone(), n * 3, 2.into()]));
}

#[test]
fn an_unknown_element_leaves_the_others_known() {
    let mut program = Program::new();
    let (known, other) = (ints(&mut program, &[4]), program.input(TensorType::new(DType::I32, [1])));
    let joined = program.emit(Op::Concat { axis: 0 }, &[known, other]).unwrap();
    assert_eq!(program.contents(joined), Some(vec![4.into(), Dim::Unknown]));
}

#[test]
fn what_a_runtime_would_wrap_or_refuse_is_not_followed() {
    let mut program = Program::new();
    let (large, outside) = (ints(&mut program, &[i32::MAX.into()]), ints(&mut program, &[1]));
    let sum = program.binary(Binary::Add, large, large).unwrap();
    let picked = program.emit(Op::Gather { axis: 0, batch_dims: 0 }, &[large, outside]).unwrap();
    assert_eq!([sum, picked].map(|val| program.contents(val)), [None, None]);
}

#[test]
fn floats_and_long_lists_are_not_followed() {
    let mut program = Program::new();
    let (shape, long) = (shape_of(&mut program, &[3.into()]), ints(&mut program, &[1; 1000]));
    let float = program.cast(shape, DType::F32).unwrap();
    assert_eq!([float, long].map(|val| program.contents(val)), [None, None]);
}
