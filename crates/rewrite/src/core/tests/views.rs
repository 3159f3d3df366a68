//! Composing data movement into a view, and factoring that into ops again.

use inseam_ops::{Op, SliceAxis};

use super::*;
use crate::core::tidy;
use crate::core::view::View;

fn reshape(shape: &[usize]) -> Op {
    Op::Reshape(shape.iter().map(|&length| length.into()).collect())
}

/// A start, a length and a step for each axis.
fn slice(ranges: &[(i64, i64, i64)]) -> Op {
    let range =
        |&(start, length, step): &(i64, i64, i64)| SliceAxis { start: start.into(), length: length.into(), step };
    Op::Slice(ranges.iter().map(range).collect())
}

/// The view that a chain of ops makes, and its shape.
fn view(source: &[usize], chain: &[Op]) -> Option<(View, Vec<usize>)> {
    let ((mut program, mut x), mut view) = (starting_with(source), View::whole(source.iter().product()));
    for op in chain {
        let result = program.emit(op.clone(), &[x]).unwrap();
        view = view.then(op, &program.shape(x).unwrap(), &program.shape(result).unwrap())?;
        x = result;
    }
    Some((view, program.shape(x).unwrap()))
}

/// The kinds of the ops into which the chain's view is factored. They must make the same view.
fn factored(source: &[usize], chain: &[Op]) -> String {
    let (composed, shape) = view(source, chain).unwrap();
    let ops = composed.to_ops(source, &shape).unwrap();
    assert_eq!(view(source, &ops), Some((composed, shape)));
    let (mut program, x) = starting_with(source);
    program.outputs = vec![ops.into_iter().fold(x, |x, op| program.emit(op, &[x]).unwrap())];
    kinds(&tidy(&program).unwrap())
}

#[test]
fn a_chain_that_moves_nothing_is_the_whole_view() {
    let chain = [Op::Transpose(vec![2, 0, 1]), reshape(&[4, 6]), Op::Transpose(vec![1, 0])];
    assert_eq!(view(&[2, 3, 4], &chain).unwrap().0, View::whole(24));
    assert_eq!(factored(&[2, 3, 4], &chain), "Reshape");
}

#[test]
fn any_chain_factors_into_one_slice_one_transpose_and_one_broadcast() {
    let (flip, cut) = (Op::Transpose(vec![1, 0]), slice(&[(1, 3, 2), (0, 4, 1)]));
    assert_eq!(factored(&[8, 4], &[cut.clone(), slice(&[(1, 2, 1), (1, 2, 2)])]), "Slice");
    assert_eq!(factored(&[4, 8], &[flip.clone(), cut.clone(), flip.clone()]), "Slice");
    let wider = Op::Broadcast([5, 3, 4].map(|length: usize| length.into()).into());
    assert_eq!(factored(&[4, 8], &[flip, cut, wider]), "Slice Transpose Broadcast");
}

#[test]
fn what_has_no_strides_is_no_view() {
    let flip = || Op::Transpose(vec![1, 0]);
    assert_eq!(view(&[2, 3], &[flip(), reshape(&[2, 3]), flip()]), None);
    assert_eq!(view(&[4], &[slice(&[(3, 4, -1)])]), None);
    assert_eq!(view(&[3, 4], &[flip(), reshape(&[12]), slice(&[(1, 4, 1)])]), None);
}

#[test]
fn parts_join_into_a_view_only_at_even_distances() {
    let row = |at| view(&[6, 2], &[slice(&[(at, 1, 1), (0, 2, 1)])]).unwrap().0;
    let every_other = view(&[6, 2], &[slice(&[(0, 3, 2), (0, 2, 1)])]).unwrap().0;
    assert_eq!(View::joined(&[&row(0), &row(2), &row(4)], &[1, 2], 0), Some(every_other));
    assert_eq!(View::joined(&[&row(0), &row(2), &row(3)], &[1, 2], 0), None);
}
