use inseam_ops::{Coordinates, Pooling, Reduction, Sampling, WindowAxis};

use super::*;

#[test]
fn reductions_follow_their_definitions() {
    let rng = &mut Rng::with_seed(6);
    for i in 0..200 {
        let shape = random_shape(rng, i % 5, [1, 70, 20, 9, 4][i % 5]);
        let axes: Vec<usize> = (0..shape.len()).filter(|_| rng.bool()).collect();
        let dtype = [DType::F32, DType::F64][i % 2];
        let x = random(rng, dtype, &shape);
        for kind in [Reduction::Sum, Reduction::Mean, Reduction::Max, Reduction::Min] {
            let found = run(Op::Reduce { kind, axes: axes.clone(), keep_dims: true }, &[&x]);
            let mut groups = vec![Vec::new(); found.element_count()];
            indices(&shape).iter().zip(numbers(&x)).for_each(|(at, x)| groups[position(found.shape(), at)].push(x));
            assert_close(&numbers(&found), &groups.iter().map(|group| reduced(kind, group)).collect::<Vec<_>>(), 1e-7);
        }
    }
}

fn reduced(kind: Reduction, values: &[f64]) -> f64 {
    match kind {
        Reduction::Sum => values.iter().sum(),
        Reduction::Mean => values.iter().sum::<f64>() / values.len() as f64,
        Reduction::Max => values.iter().copied().fold(f64::MIN, f64::max),
        _ => values.iter().copied().fold(f64::MAX, f64::min),
    }
}

#[test]
fn nothing_reduces_to_the_identity() {
    let reduce = |kind, dtype| {
        numbers(&run(
            Op::Reduce { kind, axes: vec![1], keep_dims: false },
            &[&Tensor::from_ints(dtype, vec![1, 0], &[])],
        ))[0]
    };
    assert_eq!([reduce(Reduction::Sum, DType::F32), reduce(Reduction::Max, DType::F32)], [0.0, f64::NEG_INFINITY]);
    assert_eq!([reduce(Reduction::Prod, DType::I32), reduce(Reduction::Min, DType::I8)], [1.0, 127.0]);
    assert_eq!([reduce(Reduction::Any, DType::Bool), reduce(Reduction::All, DType::Bool)], [0.0, 1.0]);
}

#[test]
fn pools_leave_out_padding() {
    let rng = &mut Rng::with_seed(7);
    for i in 0..60 {
        let element =
            [DType::F32.into(), Element::quantized(DType::I8, 0.5, 3), Element::quantized(DType::I16, 0.5, 0)][i % 3]
                .clone();
        let shape = [2, 4, 5, rng.usize(1..40)];
        let window = [(); 2].map(|()| WindowAxis {
            size: rng.i64(2..4),
            stride: rng.i64(1..3),
            dilation: 1,
            before: rng.i64(0..2),
            after: 1,
        });
        let x = random(rng, element.clone(), &shape);
        let (values, pixels) = (numbers(&x), indices(&shape[1..3]));
        for (kind, reduction) in
            [(Pooling::Max, Reduction::Max), (Pooling::Average { count_padding: false }, Reduction::Mean)]
        {
            let found = run(Op::Pool { kind, window: window.to_vec() }, &[&x]);
            let pooled = |at: &Vec<usize>| {
                let offset =
                    |axis: usize, i: usize| i as i64 + window[axis].before - at[axis + 1] as i64 * window[axis].stride;
                let covered = pixels
                    .iter()
                    .filter(|pixel| (0..2).all(|axis| (0..window[axis].size).contains(&offset(axis, pixel[axis]))));
                let exact = reduced(
                    reduction,
                    &covered
                        .map(|pixel| values[position(&shape, &[at[0], pixel[0], pixel[1], at[3]])])
                        .collect::<Vec<_>>(),
                );
                if element.is_quantized() { exact.round() } else { exact }
            };
            assert_close(&numbers(&found), &indices(found.shape()).iter().map(pooled).collect::<Vec<_>>(), 1e-7);
        }
    }
}

#[test]
fn a_long_pool_is_right_in_every_band() {
    let (length, channels) = (3000, 40);
    let x = noise(&mut Rng::with_seed(8), &[1, length, channels]);
    let window = vec![WindowAxis { size: 2, stride: 1, dilation: 1, before: 0, after: 0 }];
    let (found, x) = (numbers(&run(Op::Pool { kind: Pooling::Max, window }, &[&x])), numbers(&x));
    assert!(found.into_iter().eq(x.iter().zip(&x[channels..]).map(|(a, b)| a.max(*b))));
}

#[test]
fn softmax_follows_the_plain_one() {
    let x = floats(&[1, 2], &[1000.0, 1000.0 + 3f64.ln()]);
    assert_close(&numbers(&run(Op::LogSoftmax { axis: 1 }, &[&x])), &[0.25f64.ln(), 0.75f64.ln()], 1e-4);
    for length in [1, 7, 50] {
        let x = random(&mut Rng::with_seed(8), DType::F32, &[100, length]);
        let expected = run(Op::Softmax { axis: 0, beta: 3.0 }, &[&x.transposed(&[1, 0])]).transposed(&[1, 0]);
        assert_close(&numbers(&run(Op::Softmax { axis: 1, beta: 3.0 }, &[&x])), &numbers(&expected), 3e-7);
    }
}

#[test]
fn ties_go_to_the_first() {
    let x = floats(&[4], &[1.0, 3.0, 1.0, 3.0]);
    assert_eq!(run(Op::ArgExtreme { greatest: true, axis: 0 }, &[&x]), ints(&[], &[1]));
    assert_eq!(run(Op::ArgExtreme { greatest: false, axis: 0 }, &[&x]), ints(&[], &[0]));
    let expected = [floats(&[3], &[3.0, 3.0, 1.0]), ints(&[3], &[1, 3, 0])];
    assert_eq!(crate::evaluate_op(&Op::TopK { k: 3 }, &[x], &expected.each_ref().map(Tensor::ty)).unwrap(), expected);
}

#[test]
fn an_extreme_along_the_last_axis_is_that_along_any_other() {
    let rng = &mut Rng::with_seed(7);
    for (dtype, greatest) in [(DType::F32, true), (DType::F32, false), (DType::I8, true), (DType::U8, false)] {
        let x = random(rng, dtype, &[5000, 21]);
        let expected = run(Op::ArgExtreme { greatest, axis: 0 }, &[&x.transposed(&[1, 0])]);
        assert_eq!(run(Op::ArgExtreme { greatest, axis: 1 }, &[&x]), expected);
    }
}

#[test]
fn cumulative_sums_run_either_way() {
    let sums =
        |exclusive, reverse| numbers(&run(Op::CumSum { axis: 0, exclusive, reverse }, &[&ints(&[3], &[1, 2, 4])]));
    assert_eq!(sums(false, false), [1.0, 3.0, 7.0]);
    assert_eq!(sums(true, true), [6.0, 4.0, 0.0]);
}

#[test]
fn resizing_follows_the_coordinates() {
    let resize = |sampling, coordinates| {
        let op = Op::Resize { size: vec![1.into(), 4.into()], sampling, coordinates };
        numbers(&run(op, &[&floats(&[1, 1, 2, 1], &[0.0, 12.0])]))
    };
    assert_eq!(resize(Sampling::Linear, Coordinates::Asymmetric), [0.0, 6.0, 12.0, 12.0]);
    assert_eq!(resize(Sampling::Linear, Coordinates::HalfPixel), [0.0, 3.0, 9.0, 12.0]);
    assert_eq!(resize(Sampling::Linear, Coordinates::AlignCorners), [0.0, 4.0, 8.0, 12.0]);
    assert_eq!(resize(Sampling::Floor, Coordinates::HalfPixel), [0.0, 0.0, 0.0, 12.0]);
    assert_eq!(resize(Sampling::Nearest, Coordinates::HalfPixel), [0.0, 0.0, 12.0, 12.0]);
    assert_eq!(resize(Sampling::Nearest, Coordinates::Asymmetric), [0.0, 12.0, 12.0, 12.0]);
}

#[test]
fn the_peak_of_a_large_tensor_is_found_wherever_it_lies() {
    for at in [0, 16_384, 150_000, 300_000] {
        let mut values = vec![0.5; 300_001];
        (values[7], values[at]) = (f64::INFINITY, -3.0);
        assert_eq!(crate::peak(&floats(&[values.len()], &values)), 3.0);
    }
}

#[test]
fn a_peak_reaches_the_ends_of_the_finite_numbers_and_no_further() {
    let peak = |value: f32| crate::peak(&floats(&[3], &[f64::NAN, value.into(), f64::NEG_INFINITY]));
    let ends = [f32::MAX, f32::from_bits(1), 0.0];
    assert_eq!(ends.map(|end| peak(-end)), ends.map(f64::from));
}

#[test]
fn the_extremes_of_long_rows_are_those_of_columns_to_the_bit() {
    let rng = &mut Rng::with_seed(20);
    let pools: [&[f64]; 7] = [
        &[-3.0, -1e-40, 2.5, 7.0],
        &[0.0, -0.0, 1.0],
        &[0.0, -0.0, -1.0],
        &[0.0, 2.0],
        &[-0.0, -2.0],
        &[f64::NEG_INFINITY, f64::INFINITY],
        &[1.0, f64::NAN, -f64::NAN],
    ];
    let rows =
        pools.repeat(4).into_iter().flat_map(|pool| Vec::from_iter((0..301).map(|_| pool[rng.usize(..pool.len())])));
    let rows = floats(&[28, 301], &Vec::from_iter(rows));
    let columns = run(Op::Transpose(vec![1, 0]), &[&rows]);
    for kind in [Reduction::Max, Reduction::Min] {
        let along = |axis, x| bits(&run(Op::Reduce { kind, axes: vec![axis], keep_dims: false }, &[x]));
        assert_eq!(along(1, &rows), along(0, &columns));
    }
}
