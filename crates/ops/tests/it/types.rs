//! The type rule of each family of core ops.

use inseam_ir::{DType, Dim, Element, Granularity, Quantization, TensorType};
use inseam_ops::{
    Activations, Binary, Op, PadMode, Program, Reduction, Result, SliceAxis, Undefined, WindowAxis, broadcast_dims,
    normalize_axis,
};

use crate::floats;

fn result(op: Op, operands: &[TensorType]) -> Result<TensorType> {
    let mut program = Program::new();
    let operands = Vec::from_iter(operands.iter().map(|ty| program.input(ty.clone())));
    program.emit(op, &operands).map(|val| program.ty(val).clone())
}

fn product(transpose_rhs: bool) -> Op {
    Op::MatMul { transpose_lhs: false, transpose_rhs, activations: Activations::AsGiven, rescaling: Default::default() }
}

fn convolution(stride: i64, groups: usize) -> Op {
    let window = vec![WindowAxis { size: 3, stride, dilation: 1, before: 1, after: 0 }];
    Op::Conv { window, groups, activations: Activations::AsGiven }
}

fn indices(shape: &[usize]) -> TensorType {
    TensorType::new(DType::I32, shape.iter().copied())
}

#[test]
fn results_have_the_shapes_of_their_ops() {
    let mean = |keep_dims| Op::Reduce { kind: Reduction::Mean, axes: vec![0, 2], keep_dims };
    let backwards = SliceAxis { start: 4.into(), step: -2, length: 3.into() };
    let cases = [
        (Op::Binary(Binary::Add), vec![floats([2, 1, 3]), floats([4, 1])], floats([2, 4, 3])),
        (mean(true), vec![floats([2, 3, 4])], floats([1, 3, 1])),
        (mean(false), vec![floats([2, 3, 4])], floats([3])),
        (product(true), vec![floats([5, 1, 2, 3]), floats([6, 4, 3]), floats([4])], floats([5, 6, 2, 4])),
        (convolution(2, 2), vec![floats([1, 9, 4]), floats([6, 3, 2])], floats([1, 4, 6])),
        (Op::Transpose(vec![2, 0, 1]), vec![floats([2, 3, 4])], floats([4, 2, 3])),
        (Op::Slice(vec![backwards]), vec![floats([5])], floats([3])),
        (Op::Concat { axis: 1 }, vec![floats([2, 3]), floats([2, 4])], floats([2, 7])),
        (Op::Gather { axis: 1, batch_dims: 1 }, vec![floats([2, 9, 3]), indices(&[2, 4, 5])], floats([2, 4, 5, 3])),
        (Op::GatherNd, vec![floats([7, 8, 3]), indices(&[4, 2])], floats([4, 3])),
    ];
    for (op, operands, expected) in cases {
        assert_eq!(result(op.clone(), &operands), Ok(expected), "{op:?}");
    }
}

#[test]
fn operands_that_no_runtime_could_take_are_invalid() {
    let cases = [
        (Op::Binary(Binary::Add), vec![floats([2]), floats([3])], "do not broadcast"),
        (Op::Binary(Binary::Add), vec![floats([2]), indices(&[2])], "cannot combine"),
        (Op::Binary(Binary::Add), vec![floats([2])], "cannot take 1 operands"),
        (Op::Select, vec![floats([2]); 3], "must be boolean"),
        (product(false), vec![floats([2, 3]), floats([4, 3])], "cannot multiply"),
        (product(true), vec![floats([2, 3]), floats([4, 3]), floats([3])], "the bias"),
        (convolution(1, 2), vec![floats([1, 9, 4]), floats([5, 3, 2])], "in 2 groups"),
        (convolution(0, 1), vec![floats([1, 9, 2]), floats([6, 3, 2])], "must be positive"),
        (Op::Reshape(vec![5.into()]), vec![floats([2, 3])], "cannot reshape"),
        (Op::Transpose(vec![0, 0]), vec![floats([2, 3])], "no permutation"),
        (Op::Slice(vec![SliceAxis::range(3, 3)]), vec![floats([5])], "reaches outside"),
        (Op::Pad { amounts: vec![(3, 0)], mode: PadMode::Reflect }, vec![floats([3])], "cannot pad"),
        (Op::Concat { axis: 0 }, vec![floats([2, 3]), floats([2, 4])], "cannot join"),
        (Op::Gather { axis: 0, batch_dims: 0 }, vec![floats([2]), floats([2])], "indices cannot be"),
    ];
    for (op, operands, message) in cases {
        let outcome = result(op.clone(), &operands);
        assert!(matches!(&outcome, Err(Undefined::Invalid(why)) if why.contains(message)), "{op:?}: {outcome:?}");
    }
}

#[test]
fn dynamic_lengths_keep_their_names() {
    let n = Dim::symbol("n");
    let joined = result(Op::Concat { axis: 0 }, &[floats([n.clone()]), floats([n.clone()]), floats([3])]);
    assert_eq!(joined, Ok(floats([n.clone() * 2 + 3])));
    assert_eq!(broadcast_dims(&[n.clone(), n.clone()], &[1.into(), 4.into()]), Ok(vec![n, 4.into()]));
}

#[test]
fn only_a_conversion_chooses_its_element_type() {
    let mut program = Program::new();
    let x = program.input(floats([2]));
    let less = program.binary(Binary::Less, x, x).unwrap();
    assert_eq!(program.ty(less).dtype(), DType::Bool);
    assert!(program.emit_as(Op::Cast, &[x], DType::I32).is_ok());
    assert!(program.emit_as(Op::Binary(Binary::Add), &[x, x], DType::I32).is_err());
    assert!(program.emit_as(Op::Transpose(vec![0]), &[x], DType::F16).is_err());
}

#[test]
fn scales_follow_their_axis_and_are_never_cut() {
    let along = |axis| {
        let granularity = Granularity::Axis(axis);
        Element::with_quantization(
            DType::I8,
            Quantization { scales: vec![0.5, 2.0], zero_points: vec![0; 2], granularity },
        )
    };
    let weights = [TensorType::new(along(0), [2, 3])];
    assert_eq!(result(Op::Transpose(vec![1, 0]), &weights), Ok(TensorType::new(along(1), [3, 2])));
    assert!(matches!(result(Op::Reshape(vec![6.into()]), &weights), Err(Undefined::Unsupported(_))));
}

#[test]
fn axes_count_from_either_end() {
    assert_eq!([-4, -3, -1, 2, 3].map(|axis| normalize_axis(axis, 3).ok()), [None, Some(0), Some(2), Some(2), None]);
}
