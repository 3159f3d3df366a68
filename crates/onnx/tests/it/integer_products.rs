//! The interpreter sums products of bytes in integers. Their meanings, evaluated op by op, say what it must give.

use fastrand::Rng;
use inseam_eval::evaluate;
use inseam_ops::lower_node;

use super::*;

fn bytes(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Tensor {
    let (low, high) = dtype.bounds().unwrap();
    let draw = |_| [low, high, rng.i64(low..=high)][rng.usize(..3)];
    Tensor::from_ints(dtype, shape.to_vec(), &Vec::from_iter((0..shape.iter().product::<usize>()).map(draw)))
}

/// Returns the bytes that the kernels wrote while the weights were streamed.
fn check(op: &str, attrs: Attrs, x: Tensor, constants: &[Tensor]) -> u64 {
    let (module, dialect, inputs) = (model(13, op, attrs, x.ty(), constants), Onnx::at(13), [x]);
    let (_, node) = module.main().nodes().next().unwrap();
    let expected = evaluate(&lower_node(dialect, module.main(), node).unwrap().program, &inputs).unwrap();
    let mut streaming = Interpreter::new(&module, dialect).with_streamed_weights();
    for interpreter in [&mut Interpreter::new(&module, dialect), &mut streaming] {
        assert!(interpreter.run(GraphId::MAIN, &inputs).unwrap() == expected, "{op} of {inputs:?} and {constants:?}");
    }
    streaming.work()
}

fn dtypes(rng: &mut Rng) -> [DType; 2] {
    [(); 2].map(|()| if rng.bool() { DType::U8 } else { DType::I8 })
}

#[test]
fn products_are_exact_at_any_depth_and_with_any_zero_points() {
    let rng = &mut Rng::with_seed(0);
    for depth in [1, 7, 256, 257, 512, 1031].repeat(6) {
        let ([a, b], rows, columns) = (dtypes(rng), rng.usize(1..9), rng.usize(1..70));
        let shape = [vec![rows, depth], vec![2, rows, depth], vec![depth]][rng.usize(..3)].clone();
        let of_rows = if shape.len() == 2 && rng.bool() { vec![rows] } else { Vec::new() };
        let of_columns = if rng.bool() { vec![columns] } else { Vec::new() };
        let constants = [bytes(rng, b, &[depth, columns]), bytes(rng, a, &of_rows), bytes(rng, b, &of_columns)];
        check("MatMulInteger", Attrs::new(), bytes(rng, a, &shape), &constants[..rng.usize(1..=3)]);
    }
}

#[test]
fn convolutions_are_exact_in_any_groups() {
    let rng = &mut Rng::with_seed(1);
    for (groups, channels) in [(1, 3), (1, 40), (2, 3), (6, 1)].repeat(4) {
        let ([a, b], columns, size) = (dtypes(rng), 6 * rng.usize(1..4), rng.usize(1..=3));
        let attrs = Attrs::new().with("group", groups as i64).with("pads", vec![1i64, 0, 1, 1]);
        let of_columns = if rng.bool() { vec![columns] } else { Vec::new() };
        let [x, zero] = [&[1, groups * channels, 5, 4][..], &[]].map(|shape| bytes(rng, a, shape));
        let [filter, zeros] = [&[columns, channels, size, size][..], &of_columns].map(|shape| bytes(rng, b, shape));
        check("ConvInteger", attrs.clone(), x.clone(), &[filter.clone(), zero.clone(), zeros.clone()]);

        let ([one, step], bias) = ([1.0, 2000.0].map(|it| floats(&[], &[it])), bytes(rng, DType::I16, &[columns]));
        let bias = Tensor::from_ints(DType::I32, vec![columns], &bias.to_ints().unwrap());
        check("QLinearConv", attrs, x, &[one.clone(), zero.clone(), filter, one, zeros, step, zero, bias]);
    }
}

#[test]
fn streamed_weights_are_never_widened() {
    let rng = &mut Rng::with_seed(2);
    let cases: [(_, &[usize], &[usize]); 2] =
        [("MatMulInteger", &[2, 1000], &[1000, 100]), ("ConvInteger", &[1, 1000, 1, 2], &[100, 1000, 1, 1])];
    for (op, input, weights) in cases {
        let [x, constants @ ..] = [input, weights, &[], &[100]].map(|shape| bytes(rng, DType::U8, shape));
        let written = check(op, Attrs::new(), x, &constants);
        assert!(written < 2 * 100_000, "{op} wrote {written} bytes");
    }
}
