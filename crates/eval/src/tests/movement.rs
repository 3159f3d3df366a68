use inseam_ir::Dim;
use inseam_ops::{Binary, PadMode, SliceAxis};

use super::*;
use crate::ErrorKind;

/// `source` gives the index in `x` of each element of the result, or `None` for a zero.
fn check(op: Op, operands: &[&Tensor], source: impl Fn(&[usize]) -> Option<Vec<usize>>) {
    let (found, x) = (run(op.clone(), operands), numbers(operands[0]));
    let element = |at: &Vec<usize>| source(at).map_or(0.0, |from| x[position(operands[0].shape(), &from)]);
    assert_eq!(
        numbers(&found),
        indices(found.shape()).iter().map(element).collect::<Vec<_>>(),
        "{op:?} of {:?}",
        operands[0]
    );
}

#[test]
fn index_maps_follow_their_definitions() {
    let rng = &mut Rng::with_seed(5);
    for i in 0..300 {
        let (dtype, rank) = ([DType::I8, DType::I16, DType::F32, DType::I64][i % 4], 1 + i % 5);
        let shape = random_shape(rng, rank, [70, 70, 9, 4, 3][rank - 1]);
        let x = random(rng, dtype, &shape);
        let each =
            |at: &[usize], f: &dyn Fn(usize, usize) -> Option<usize>| (0..rank).map(|axis| f(axis, at[axis])).collect();

        let mut order: Vec<usize> = (0..rank).collect();
        rng.shuffle(&mut order);
        assert_eq!(run(Op::Transpose(order.clone()), &[&x]), x.transposed(&order));

        let range = |&length: &usize| {
            let (start, step) = (if rng.bool() { 0 } else { rng.usize(..length) }, [1, 1, 2, -1][rng.usize(..4)]);
            (start, step, if step < 0 { start + 1 } else { (length - start).div_ceil(step as usize) })
        };
        let ranges: Vec<(usize, i64, usize)> = shape.iter().map(range).collect();
        let axes =
            ranges.iter().map(|&(start, step, length)| SliceAxis { start: start.into(), step, length: length.into() });
        check(Op::Slice(axes.collect()), &[&x], |at| {
            each(at, &|axis, i| Some((ranges[axis].0 as i64 + i as i64 * ranges[axis].1) as usize))
        });

        let amounts: Vec<(i64, i64)> = (0..rank).map(|_| (rng.i64(0..2), rng.i64(0..2))).collect();
        let inside = |axis: usize, i: usize| i.checked_sub(amounts[axis].0 as usize).filter(|&i| i < shape[axis]);
        let zero = Tensor::filled(dtype, vec![], 0.0);
        check(Op::Pad { amounts: amounts.clone(), mode: PadMode::Constant }, &[&x, &zero], |at| each(at, &inside));

        check(Op::Tile(random_shape(rng, rank, 2)), &[&x], |at| Some(at.to_vec()));
        check(Op::Concat { axis: rng.usize(..rank) }, &[&x, &x], |at| Some(at.to_vec()));
    }
}

#[test]
fn short_rows_are_transposed_up_to_the_end_of_their_source() {
    let rng = &mut Rng::with_seed(6);
    for (planes, rows, columns) in (2..=9).flat_map(|columns| [(1, 8, columns), (3, 9, columns), (2, 67, columns)]) {
        let x = noise(rng, &[planes, rows, columns]);
        assert_eq!(run(Op::Transpose(vec![0, 2, 1]), &[&x]), x.transposed(&[0, 2, 1]));
    }
}

#[test]
fn mirrors_differ_at_the_edge() {
    let pad = |mode| run(Op::Pad { amounts: vec![(2, 1)], mode }, &[&ints(&[3], &[1, 2, 3])]);
    assert_eq!(pad(PadMode::Reflect), ints(&[6], &[3, 2, 1, 2, 3, 2]));
    assert_eq!(pad(PadMode::Symmetric), ints(&[6], &[2, 1, 1, 2, 3, 3]));
}

#[test]
fn empty_parts_add_nothing() {
    let (empty, x) = (ints(&[2, 0], &[]), ints(&[2, 1], &[1, 2]));
    assert_eq!(run(Op::Concat { axis: 1 }, &[&empty, &x, &empty]), x);
    let pad = Op::Pad { amounts: vec![(0, 0), (1, 0)], mode: PadMode::Constant };
    assert_eq!(run(pad, &[&empty, &ints(&[], &[7])]), ints(&[2, 1], &[7, 7]));
}

#[test]
fn indices_pick_and_update() {
    let x = ints(&[2, 3], &[0, 1, 2, 3, 4, 5]);
    let picks = ints(&[2, 1], &[2, 0]);
    assert_eq!(run(Op::Gather { axis: 1, batch_dims: 0 }, &[&x, &picks]), ints(&[2, 2, 1], &[2, 0, 5, 3]));
    assert_eq!(run(Op::Gather { axis: 1, batch_dims: 1 }, &[&x, &picks]), ints(&[2, 1], &[2, 3]));
    let (twice, updates) = (ints(&[2, 2], &[1, 2, 1, 2]), ints(&[2], &[10, 20]));
    assert_eq!(run(Op::GatherNd, &[&x, &twice]), ints(&[2], &[5, 5]));
    let scatter = |combine| run(Op::ScatterNd { combine }, &[&x, &twice, &updates]);
    assert_eq!(scatter(None), ints(&[2, 3], &[0, 1, 2, 3, 4, 20]));
    assert_eq!(scatter(Some(Binary::Add)), ints(&[2, 3], &[0, 1, 2, 3, 4, 35]));
    let updated = run(Op::UpdateSlice, &[&x, &ints(&[1, 2], &[8, 9]), &ints(&[2], &[-4, 9])]);
    assert_eq!(updated, ints(&[2, 3], &[0, 8, 9, 3, 4, 5]));
}

#[test]
fn errors_have_their_kinds() {
    let x = ints(&[2], &[0, 1]);
    for index in [-1, 2] {
        let error = try_as(Op::Gather { axis: 0, batch_dims: 0 }, &[&x, &ints(&[], &[index])], None).unwrap_err();
        assert_eq!(error.kind, ErrorKind::BadData);
    }
    let huge = Op::Broadcast(vec![Dim::Fixed(1 << 40), Dim::Fixed(2)]);
    assert_eq!(try_as(huge, &[&x], None).unwrap_err().kind, ErrorKind::Limit);
    let error = crate::evaluate_op(&Op::Transpose(vec![1, 0]), std::slice::from_ref(&x), &[x.ty()]).unwrap_err();
    assert_eq!(error.kind, ErrorKind::Invalid);
    assert_eq!(try_as(Op::Unary(inseam_ops::Unary::Sin), &[&x], None).unwrap_err().kind, ErrorKind::Unsupported);
}
