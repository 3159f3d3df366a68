//! Each step of canonicalization, where it applies and where it must not.

use inseam_ir::Tensor;
use inseam_ops::{Binary, Op, SliceAxis, Unary};

use super::*;
use crate::core::{canonicalize, evaluate};

/// The kinds of the ops of the canonical form, which must compute the same.
fn canonical(mut program: Program, outputs: &[Val]) -> String {
    program.outputs = outputs.to_vec();
    let (result, ty) = (canonicalize(&program).unwrap(), program.ty(program.inputs()[0]));
    let positions = Vec::from_iter(0..ty.element_count().unwrap() as i64);
    let inputs = [Tensor::from_ints(DType::F32, ty.shape().unwrap(), &positions)];
    assert_eq!(evaluate(&result, &inputs).unwrap(), evaluate(&program, &inputs).unwrap());
    kinds(&result)
}

#[test]
fn evenly_spaced_indices_are_a_slice() {
    let gathered = |indices: &[i64]| {
        let (mut p, x) = starting_with(&[8, 2]);
        let indices = p.constant(Tensor::int32s(indices));
        let rows = p.emit(Op::Gather { axis: 0, batch_dims: 0 }, &[x, indices]).unwrap();
        canonical(p, &[rows])
    };
    assert_eq!([&[1, 3, 5], &[1, 3, 6], &[5, 3, 1]].map(|indices| gathered(indices)), ["Slice", "Gather", "Gather"]);
}

#[test]
fn a_slice_of_a_join_reads_the_parts_if_it_cuts_one_at_most() {
    let sliced = |start: i64, length: i64| {
        let (mut p, x) = starting_with(&[4]);
        let parts = [Unary::Neg, Unary::Square].map(|op| p.unary(op, x).unwrap());
        let joined = p.emit(Op::Concat { axis: 0 }, &parts).unwrap();
        let part = p.slice_axis(joined, 0, SliceAxis::range(start, length)).unwrap();
        canonical(p, &[part])
    };
    assert_eq!([sliced(4, 4), sliced(1, 2), sliced(2, 4)], ["Unary", "Unary Slice", "Unary Unary Concat Slice"]);
}

#[test]
fn a_broadcast_goes_only_if_another_operand_gives_the_shape() {
    let summed = |is_other_whole: bool| {
        let (mut p, x) = starting_with(&[3, 2]);
        let row = p.slice_axis(x, 0, SliceAxis::range(1, 1)).and_then(|row| p.unary(Unary::Neg, row)).unwrap();
        let wide = p.emit(Op::Broadcast(p.dims(x)), &[row]).unwrap();
        let sum = p.binary(Binary::Add, wide, if is_other_whole { x } else { row }).unwrap();
        canonical(p, &[sum])
    };
    assert_eq!([summed(true), summed(false)], ["Slice Unary Binary", "Slice Unary Broadcast Binary"]);
}

#[test]
fn equal_instructions_are_computed_once_and_constant_ones_not_at_all() {
    let (mut p, x) = starting_with(&[2]);
    let factor = p.scalar_like(x, 3.0).and_then(|three| p.unary(Unary::Neg, three)).unwrap();
    let products = [(); 2].map(|()| p.binary(Binary::Mul, x, factor).unwrap());
    assert_eq!(canonical(p, &products), "Binary");
}
