use inseam_ops::{Binary, Unary};

use super::*;
use crate::ErrorKind;

#[test]
fn float32_functions_follow_the_plain_ones() {
    use Unary::*;
    let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e-20, -1e-20, 1e10, -1e10, 88.7, 88.8, 1e-42, 9e8, 2.5];
    let x = floats(&[4013], &(-2000..=2000).map(|i| f64::from(i).powi(3) / 8e7).chain(special).collect::<Vec<_>>());
    let wide = run_as(Op::Convert, &[&x], DType::F64);
    let shaped = [Clamp { low: -1.0, high: 6.0 }, LeakyRelu { alpha: 0.1 }, HardSwish, Gelu, GeluTanh];
    let plain = [Abs, Neg, Square, Sqrt, Rsqrt, Floor, Ceil, Round];
    for op in [Exp, Log, Tanh, Logistic, Erf, Sin, Cos].into_iter().chain(plain).chain(shaped) {
        let expected = run_as(Op::Convert, &[&run(Op::Unary(op), &[&wide])], DType::F32);
        assert_close(&numbers(&run(Op::Unary(op), &[&x])), &numbers(&expected), 4e-7);
    }
}

#[test]
fn small_results_keep_their_relative_precision() {
    use Unary::*;
    let (near_one, near_pi) = (f64::from(1.000_001f32), f64::from(std::f32::consts::PI));
    for (op, x, expected) in [
        (Exp, -80.0, (-80f64).exp()),
        (Logistic, -40.0, (-40f64).exp()),
        (Tanh, 1e-9, 1e-9),
        (Erf, 1e-9, libm::erf(1e-9)),
        (Log, near_one, near_one.ln()),
        (Sin, 64.0 * near_pi, (64.0 * near_pi).sin()),
        (Cos, near_pi / 2.0, (near_pi / 2.0).cos()),
    ] {
        assert_close(&[numbers(&run(Op::Unary(op), &[&floats(&[], &[x])]))[0] / expected], &[1.0], 3e-7);
    }
}

#[test]
fn operands_broadcast() {
    let rng = &mut Rng::with_seed(4);
    for i in 0..200 {
        let shape = [random_shape(rng, i % 4, 3), vec![rng.usize(1..40)]].concat();
        let element = [DType::F32.into(), DType::I32.into(), Element::quantized(DType::I16, 1.0, 0)][i % 3].clone();
        let [a, b] = [(); 2].map(|()| {
            let own: Vec<usize> =
                shape[rng.usize(..2)..].iter().map(|&length| if rng.bool() { length } else { 1 }).collect();
            Tensor::from_floats(element.clone(), own.clone(), &numbers(&random(rng, DType::I8, &own)))
        });
        let found = run(Op::Binary(Binary::Sub), &[&a, &b]);
        let (x, y) = (numbers(&a), numbers(&b));
        let difference = |at: &Vec<usize>| x[position(a.shape(), at)] - y[position(b.shape(), at)];
        assert_eq!(numbers(&found), indices(found.shape()).iter().map(difference).collect::<Vec<_>>());
    }
}

#[test]
fn float32_arithmetic_follows_the_plain_one() {
    use Binary::*;
    let values = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, 0.5, -2.0, 3.0, -7.0, 9.0];
    let [narrow, wide] = [DType::F32, DType::F64]
        .map(|dtype| [vec![9, 1], vec![9]].map(|shape| Tensor::from_floats(dtype, shape, &values)));
    for op in [Add, Sub, Mul, Div, FloorDiv, Max, Min, SquaredDifference, Prelu] {
        let [found, expected] = [&narrow, &wide].map(|[a, b]| numbers(&run(Op::Binary(op), &[a, b])));
        assert_close(&found, &expected, 1e-7);
    }
    assert!(numbers(&run(Op::Binary(Max), &[&narrow[0], &narrow[1]]))[..10].iter().all(|x| x.is_nan()));
}

#[test]
fn integers_divide_and_wrap_as_defined() {
    let (a, b) = (ints(&[4], &[7, -7, 7, i32::MIN.into()]), ints(&[4], &[2, 2, -2, -1]));
    let result = |op| run(Op::Binary(op), &[&a, &b]).to_ints().unwrap();
    assert_eq!(result(Binary::Div), [3, -3, -3, i32::MIN.into()]);
    assert_eq!(result(Binary::FloorDiv), [3, -4, -4, i32::MIN.into()]);
    assert_eq!(result(Binary::FloorMod), [1, 1, -1, 0]);
    assert_eq!(result(Binary::Add), [9, -5, 5, i32::MAX.into()]);
    assert_eq!(run(Op::Binary(Binary::Pow), &[&ints(&[2], &[-3, 0]), &ints(&[2], &[3, 0])]), ints(&[2], &[-27, 1]));
    let error = try_as(Op::Binary(Binary::Div), &[&a, &ints(&[], &[0])], None).unwrap_err();
    assert_eq!(error.kind, ErrorKind::BadData);
}

#[test]
fn wide_integers_keep_every_bit() {
    let [a, b] = [-1, -2].map(|bits| Tensor::from_ints(DType::U64, vec![], &[bits]));
    assert_eq!(run(Op::Binary(Binary::Greater), &[&a, &b]).to_ints(), Some(vec![1]));
    assert_eq!(run(Op::Binary(Binary::Div), &[&a, &b]).to_ints(), Some(vec![1]));
    assert_eq!(run(Op::Binary(Binary::Mul), &[&a, &b]).to_ints(), Some(vec![2]));
}

#[test]
fn casts_truncate_and_conversions_round() {
    let x = floats(&[4], &[-1.75, 0.0, 0.25, 300.0]);
    assert_eq!(numbers(&run_as(Op::Cast, &[&x], DType::I8)), [-1.0, 0.0, 0.0, 44.0]);
    assert_eq!(numbers(&run_as(Op::Cast, &[&x], DType::Bool)), [1.0, 0.0, 1.0, 1.0]);
    let quantized = run_as(Op::Convert, &[&x], Element::quantized(DType::I8, 0.5, 10));
    assert_eq!(numbers(&quantized), [6.0, 10.0, 11.0, 127.0]);
    assert_eq!(numbers(&run_as(Op::Convert, &[&quantized], DType::F16)), [-2.0, 0.0, 0.5, 58.5]);
}

#[test]
fn casts_of_float32_follow_the_plain_ones() {
    let x =
        floats(&[9], &[f64::NAN, f64::INFINITY, -1e30, 2147483648.0, 2147483520.0, -2147483648.0, -0.9, 255.5, -129.0]);
    let wide = run_as(Op::Convert, &[&x], DType::F64);
    for dtype in [DType::I8, DType::U8, DType::I32] {
        assert_eq!(run_as(Op::Cast, &[&x], dtype), run_as(Op::Cast, &[&wide], dtype));
    }
}

#[test]
fn a_power_has_the_same_bits_whether_its_exponent_is_uniform_or_not() {
    let x = noise(&mut Rng::with_seed(1), &[100]);
    let both = numbers(&run(Op::Binary(Binary::Pow), &[&x, &floats(&[2, 1], &[2.0, 3.0])]));
    for (exponent, expected) in [2.0, 3.0].into_iter().zip(both.chunks(100)) {
        assert_eq!(numbers(&run(Op::Binary(Binary::Pow), &[&x, &floats(&[], &[exponent])])), expected);
        assert_close(expected, &numbers(&x).iter().map(|x| x.powf(exponent)).collect::<Vec<_>>(), 1e-7);
    }
}

#[test]
fn select_broadcasts_its_condition() {
    let condition = Tensor::from_ints(DType::Bool, vec![2, 1], &[1, 0]);
    assert_eq!(run(Op::Select, &[&condition, &ints(&[2], &[1, 2]), &ints(&[], &[9])]), ints(&[2, 2], &[1, 2, 9, 9]));
}

#[test]
fn a_condition_for_long_runs_selects_as_it_does_when_it_is_broadcast() {
    let (rng, shape) = (&mut Rng::with_seed(5), [3, 4, 20]);
    let spread = |x: &Tensor| run(Op::Broadcast(shape.map(Into::into).to_vec()), &[x]);
    for condition in [&[3, 1, 1][..], &[4, 1], &[]] {
        for sides in [[&shape[..], &[4, 20]], [&[], &shape], [&[3, 4, 1], &shape], [&shape, &[3, 1, 20]]] {
            let (condition, [yes, no]) = (random(rng, DType::Bool, condition), sides.map(|shape| noise(rng, shape)));
            let operands = [&condition, &yes, &no];
            assert_eq!(run(Op::Select, &operands), run(Op::Select, &operands.map(spread).each_ref()));
        }
    }
}

#[test]
fn misaligned_and_empty_operands_work() {
    let padded = Tensor::from_ints(DType::U8, vec![5], &[0, 0, 0, 128, 63]);
    let one = Tensor::from_bytes(DType::F32, vec![1], padded.bytes().slice(1..)).unwrap();
    assert_eq!(run(Op::Unary(Unary::Neg), &[&one]), floats(&[1], &[-1.0]));
    assert_eq!(run(Op::Binary(Binary::Add), &[&floats(&[3, 0], &[]), &one]).shape(), [3, 0]);
}
