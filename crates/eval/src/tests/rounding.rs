//! Quantized ops against checksums of what the builtin kernels of LiteRT 2.3 give for the same operands on x86-64.

use inseam_ops::{Activations, Binary, Coordinates, Reduction, Rescaling, Sampling, Unary, WindowAxis};

use super::*;

const LINE: &[usize] = &[1, 4099];
const IMAGE: &[usize] = &[2, 4, 4, 19];

fn int8(scale: f32, zero_point: i64) -> Element {
    Element::quantized(DType::I8, scale.into(), zero_point)
}

fn int16(scale: f32) -> Element {
    Element::quantized(DType::I16, scale.into(), 0)
}

/// Numbers that wrap around their type many times.
fn ramp(element: Element, shape: &[usize], operand: i64) -> Tensor {
    let value = |i: i64| if operand == 0 { i * 40503 } else { i * 9973 + i / 256 };
    Tensor::from_ints(
        element,
        shape.to_vec(),
        &(0..shape.iter().product::<usize>() as i64).map(value).collect::<Vec<_>>(),
    )
}

#[track_caller]
fn check(op: Op, operands: &[&Tensor], result: Element, expected: u32) {
    let values = run_as(op.clone(), operands, result).to_ints().unwrap();
    assert_eq!(values.iter().fold(0u32, |sum, &x| sum.wrapping_mul(31).wrapping_add(x as u32)), expected, "{op:?}");
}

#[test]
fn functions_of_bytes() {
    let on = |op, zero_point, expected| {
        check(Op::Unary(op), &[&ramp(int8(0.047, zero_point), LINE, 0)], int8(0.062, 3), expected)
    };
    on(Unary::Abs, -9, 1_038_785_427);
    on(Unary::Clamp { low: 0.0, high: 6.0 }, -9, 1_867_993_363);
    on(Unary::HardSwish, -9, 599_663_552);
    on(Unary::Elu { alpha: 1.0 }, -9, 2_444_082_243);
    on(Unary::Gelu, -9, 1_933_331_778);
    on(Unary::LeakyRelu { alpha: -0.3 }, -9, 2_008_132_019);
    on(Unary::Rsqrt, -128, 648_819_066);
}

#[test]
fn functions_of_int16() {
    let on = |op, from, to, expected| check(Op::Unary(op), &[&ramp(int16(from), LINE, 0)], int16(to), expected);
    on(Unary::Logistic, 0.0003, 1.0 / 32768.0, 307_767_718);
    on(Unary::Tanh, 0.0003, 1.0 / 32768.0, 1_467_001_781);
    on(Unary::Logistic, 1.0 / 4096.0, 1.0 / 32768.0, 2_904_677_360);
    on(Unary::Tanh, 1.0 / 4096.0, 1.0 / 32768.0, 3_937_257_318);
    on(Unary::Exp, 0.0003, 0.01, 3_972_624_145);
}

#[test]
fn conversions() {
    check(Op::Convert, &[&ramp(int8(0.25, -9), LINE, 0)], int8(1.0, 3), 2_216_794_356);
    let real = run_as(Op::Convert, &[&ramp(int16(1.0 / 256.0), LINE, 0)], DType::F32);
    check(Op::Convert, &[&real], int16(1.0 / 128.0), 2_594_639_515);
}

#[test]
fn arithmetic() {
    let (a, b) = (ramp(int8(0.047, -9), LINE, 0), ramp(int8(0.031, 20), LINE, 1));
    let on = |op, expected| check(Op::Binary(op), &[&a, &b], int8(0.062, 3), expected);
    on(Binary::Add, 2_147_431_031);
    on(Binary::Sub, 1_939_558_457);
    on(Binary::Mul, 152_202_710);
    on(Binary::SquaredDifference, 99_681_755);
    on(Binary::Prelu, 2_758_245_974);
}

#[test]
fn ops_along_axes() {
    let (x, softmax) = (ramp(int8(0.25, -9), IMAGE, 0), || Op::Softmax { axis: 3, beta: 1.0 });
    check(softmax(), &[&x], int8(1.0 / 256.0, -128), 2_790_810_022);
    check(softmax(), &[&ramp(int16(0.0003), IMAGE, 0)], int16(1.0 / 32768.0), 253_592_632);
    let reduce = |kind, keep_dims| Op::Reduce { kind, axes: vec![1, 2], keep_dims };
    check(reduce(Reduction::Mean, true), &[&x], int8(0.125, 3), 3_072_969_120);
    check(reduce(Reduction::Mean, false), &[&x], int8(0.125, 3), 3_072_969_120);
    check(reduce(Reduction::Sum, true), &[&x], int8(0.125, 3), 3_784_408_499);
    let resize =
        Op::Resize { size: vec![7.into(), 5.into()], sampling: Sampling::Linear, coordinates: Coordinates::HalfPixel };
    check(resize, &[&x], int8(0.25, -9), 1_676_680_974);
}

/// Scales that are powers of two make many halves.
#[test]
fn contractions() {
    let on = |op, shape: &[usize], expected| {
        let stored = ramp(DType::I8.into(), shape, 1).to_ints().unwrap();
        let small: Vec<i64> = stored.iter().map(|x| x.rem_euclid(5) - 2).collect();
        let weights = Tensor::from_ints(int8(1.0 / 128.0, 0), shape.to_vec(), &small);
        check(op, &[&ramp(int8(0.25, -9), IMAGE, 0), &weights], int8(1.0 / 64.0, 3), expected);
    };
    let (activations, point) =
        (Activations::AsGiven, WindowAxis { size: 1, stride: 1, dilation: 1, before: 0, after: 0 });
    let product = |rescaling| Op::MatMul { transpose_lhs: false, transpose_rhs: true, activations, rescaling };
    on(product(Rescaling::HalvesUp), &[19, 19], 1_882_067_319);
    on(product(Rescaling::HalvesAway), &[19, 19], 4_044_203_245);
    on(Op::Conv { window: vec![point; 2], groups: 1, activations }, &[19, 1, 1, 19], 1_882_067_319);
    on(Op::Conv { window: vec![point; 2], groups: 19, activations }, &[19, 1, 1, 1], 2_438_063_357);
}
