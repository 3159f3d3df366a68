use inseam_ir::{DType, Element, Tensor};
use inseam_ops::{Activations, Binary, Op, Program, Rescaling, Unary, Val};

use super::{floats, numbers};
use crate::{Arithmetic, evaluate};

const GPU: Arithmetic = Arithmetic { dequantizes_weights: true, dequantizes_activations: true, ..Arithmetic::FLOAT16 };

fn computed(arithmetic: Arithmetic, inputs: &[Tensor], meaning: impl Fn(&mut Program, &[Val]) -> Val) -> Tensor {
    let mut program = Program::new();
    let vals = Vec::from_iter(inputs.iter().map(|input| program.input(input.ty())));
    program.outputs = vec![meaning(&mut program, &vals)];
    evaluate(&arithmetic.apply(&program, |_| false).unwrap(), inputs).unwrap().remove(0)
}

#[test]
fn float16_overflows_loses_digits_and_has_subnormals() {
    let x = [floats(&[4], &[256.0, 2049.0, 2e-4, 1e-4])];
    let same = computed(Arithmetic::FLOAT16, &x, |p, x| p.unary(Unary::Abs, x[0]).unwrap());
    assert_eq!(numbers(&same)[1], 2048.0);
    let squares = computed(Arithmetic::FLOAT16, &x, |p, x| p.unary(Unary::Square, x[0]).unwrap());
    assert_eq!(numbers(&squares), [f64::INFINITY, f64::INFINITY, 2f64.powi(-24), 0.0]);
}

#[test]
fn the_steps_within_one_op_are_not_rounded() {
    let norm = |p: &mut Program, x: &[Val]| p.unary(Unary::Square, x[0]).and_then(|y| p.unary(Unary::Sqrt, y)).unwrap();
    assert_eq!(numbers(&computed(Arithmetic::FLOAT16, &[floats(&[1], &[-1024.0])], norm)), [1024.0]);
}

#[test]
fn a_gpu_computes_quantized_ops_in_float16() {
    let element = Element::quantized(DType::I16, 1.0, 0);
    let x = [2049, 0].map(|value| Tensor::from_ints(element.clone(), vec![1], &[value]));
    let add = |p: &mut Program, x: &[Val]| p.binary(Binary::Add, x[0], x[1]).unwrap();
    let sums = [Arithmetic::FLOAT16, GPU].map(|arithmetic| computed(arithmetic, &x, add).to_ints().unwrap()[0]);
    assert_eq!(sums, [2049, 2048]);
}

#[test]
fn a_gpu_does_not_round_the_activations_of_a_dynamic_range_op() {
    let product = |p: &mut Program, x: &[Val]| {
        let weights = p.constant(Tensor::from_ints(Element::quantized(DType::I8, 1.0, 0), vec![1, 2], &[0, 1]));
        let (activations, rescaling) = (Activations::DynamicSymmetric, Rescaling::default());
        p.emit(Op::MatMul { transpose_lhs: false, transpose_rhs: true, activations, rescaling }, &[x[0], weights])
            .unwrap()
    };
    let x = [floats(&[1, 2], &[127.0, 0.25])];
    assert_eq!(
        [Arithmetic::DECLARED, GPU].map(|arithmetic| numbers(&computed(arithmetic, &x, product))[0]),
        [0.0, 0.25]
    );
}

#[test]
fn a_microcontroller_rounds_the_halves_of_a_product_away_from_zero() {
    let steps = |scale| Element::quantized(DType::I8, scale, 0);
    let product = |p: &mut Program, x: &[Val]| {
        let weights = p.constant(Tensor::from_ints(steps(1.0), vec![1, 1], &[1]));
        let (activations, rescaling) = (Activations::AsGiven, Rescaling::HalvesUp);
        let op = Op::MatMul { transpose_lhs: false, transpose_rhs: true, activations, rescaling };
        p.emit_as(op, &[x[0], weights], steps(4.0)).unwrap()
    };
    let x = [Tensor::from_ints(steps(1.0), vec![2, 1], &[-6, 6])];
    let micro = Arithmetic { rounds_halves_away: true, ..Arithmetic::DECLARED };
    let found = [Arithmetic::DECLARED, micro].map(|arithmetic| computed(arithmetic, &x, product).to_ints().unwrap());
    assert_eq!(found, [[-1, 2], [-2, 2]]);
}

#[test]
fn what_an_op_only_picks_is_rounded_whichever_side_is_smaller() {
    let x = [floats(&[2], &[2049.0, 1e5]), super::ints(&[1], &[0])];
    let fewer = computed(Arithmetic::FLOAT16, &x, |p, x| p.emit(Op::Gather { axis: 0, batch_dims: 0 }, x).unwrap());
    let more = computed(Arithmetic::FLOAT16, &x[..1], |p, x| p.emit(Op::Tile(vec![2]), x).unwrap());
    assert_eq!(numbers(&fewer), [2048.0]);
    assert_eq!(numbers(&more), [2048.0, f64::INFINITY, 2048.0, f64::INFINITY]);
}

#[test]
fn every_set_of_instructions_converts_float16_alike() {
    let halves = Tensor::from_vec(DType::F16, vec![1 << 16], Vec::from_iter(0..=u16::MAX));
    let wide = numbers(&super::run_as(Op::Cast, &[&halves], DType::F32));
    let between = Vec::from_iter(wide.windows(2).map(|pair| f64::midpoint(pair[0], pair[1])));
    let rounded = super::run_as(Op::Cast, &[&floats(&[between.len()], &between)], DType::F16);
    assert_eq!(numbers(&rounded)[..3], [0.0, 2f64.powi(-23), 2f64.powi(-23)]);
}
