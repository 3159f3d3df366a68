//! Expansions hold over their op's whole domain, in float32 and on a device that rounds every step to float16.

use super::*;

fn rounded(dtype: DType, tensor: &Tensor) -> Tensor {
    let narrow = Tensor::from_floats(dtype, tensor.shape().to_vec(), &tensor.to_floats().unwrap());
    Tensor::from_floats(F32, tensor.shape().to_vec(), &narrow.to_floats().unwrap())
}

/// Runs a float32 program with each constant and result rounded to `dtype`. Also tells whether a step overflowed.
fn run_in(dtype: DType, program: &Program, inputs: &[Tensor]) -> (Vec<f64>, bool) {
    let round = |tensor: &Tensor| if tensor.dtype() == F32 { rounded(dtype, tensor) } else { tensor.clone() };
    let mut values: HashMap<_, _> = program.inputs().iter().copied().zip(inputs.iter().map(round)).collect();
    values.extend(program.vals().filter_map(|val| Some((val, round(program.tensor(val)?)))));
    for instr in program.instrs() {
        let operands: Vec<Tensor> = instr.operands.iter().map(|val| values[val].clone()).collect();
        let op = if instr.op == Op::Convert { &Op::Cast } else { &instr.op };
        let results = inseam_eval::evaluate_op(op, &operands, &[program.ty(instr.results[0]).clone()]).unwrap();
        values.insert(instr.results[0], round(&results[0]));
    }
    let overflows = values.values().any(|tensor| tensor.to_floats().unwrap().iter().any(|value| !value.is_finite()));
    (values[&program.outputs[0]].to_floats().unwrap(), overflows)
}

/// The op's own results, those of its expansion in `dtype`, and whether a step of that overflowed.
fn compare(name: &str, sample: Sample, dtype: DType, inputs: &[Tensor]) -> (Vec<f64>, Vec<f64>, bool) {
    let mut isolated = sample.isolated();
    isolated.limits.is_single_precision = dtype == F32;
    let (program, _) = isolated.expanded(named(name), 0).unwrap();
    let (found, overflows) = run_in(dtype, &program, inputs);
    (run_in(F32, &isolated.unchanged().unwrap(), inputs).0, found, overflows)
}

fn unbounded(shape: &[usize]) -> Arg {
    arg(F32, shape, f64::NEG_INFINITY, f64::INFINITY)
}

/// Every finite float16. For float32, some of those with their neighbours, and multiples up to 1e38.
fn domain(dtype: DType) -> Tensor {
    let halves = (0..0x7c00).map(|bits: i32| match bits >> 10 {
        0 => f64::from(bits) * 2f64.powi(-24),
        exponent => f64::from(1024 + (bits & 1023)) * 2f64.powi(exponent - 25),
    });
    let near =
        |x: f64| [x, (x as f32).next_up().into(), (x as f32).next_down().into(), x * 8191.0, x * 1e33, x * 1e-20];
    let sizes: Vec<f64> = if dtype == F16 { halves.collect() } else { halves.step_by(16).flat_map(near).collect() };
    let all: Vec<f64> = sizes.into_iter().flat_map(|size| [size, -size]).collect();
    Tensor::from_floats(F32, vec![all.len()], &all)
}

/// Errors are in units of the precision's epsilon: of the result, plus of 1 for a function that has only that accuracy.
fn assert_holds(name: &str, op: Unary, relative: f64, absolute: f64) {
    for (dtype, epsilon, least) in [(F32, 2f64.powi(-23), 1e-37), (F16, 2f64.powi(-10), 2f64.powi(-21))] {
        let x = domain(dtype);
        let (expected, found, overflows) = compare(name, un(op, unbounded(x.shape())), dtype, std::slice::from_ref(&x));
        assert!(dtype == F32 || !overflows, "a step of {op:?} overflows float16");
        for ((x, expected), found) in x.to_floats().unwrap().into_iter().zip(expected).zip(found) {
            let allowed = epsilon * (relative * expected.abs() + absolute) + least;
            assert!((expected - found).abs() <= allowed, "{op:?} of {x} in {dtype} is {expected}, not {found}");
        }
    }
}

#[test]
fn round_is_exact() {
    assert_holds("round-by-floor", Unary::Round, 0.0, 0.0);
}

#[test]
fn cosine_holds_for_far_angles() {
    assert_holds("cosine-by-sine", Unary::Cos, 0.0, 2.0);
}

#[test]
fn small_results_keep_their_relative_accuracy() {
    for alpha in [1.0, 1.673] {
        assert_holds("elu-by-sides", Unary::Elu { alpha }, 6.0, 0.0);
    }
    assert_holds("logistic-by-exp", Unary::Logistic, 6.0, 0.0);
    assert_holds("tanh_by_logistic", Unary::Tanh, 6.0, 0.0);
    assert_holds("erf-by-tanh", Unary::Erf, 8.0, 0.0);
}

#[test]
fn gates_do_not_overflow() {
    assert_holds("gelu-by-erf", Unary::Gelu, 4.0, 4.0);
    assert_holds("gelu_by_tanh", Unary::GeluTanh, 4.0, 4.0);
    assert_holds("hard-swish-by-clamp", Unary::HardSwish, 4.0, 4.0);
}

#[test]
fn long_reductions_hold_in_half_precision() {
    // 70,001 is a prime, so its stages are filled up with zeros.
    for (shape, axes) in [(vec![2, 70_001], vec![1]), (vec![300, 2, 400], vec![0, 2])] {
        let cases =
            [(Reduction::Mean, 0.01), (Reduction::Mean, 60_000.0), (Reduction::Sum, 0.001), (Reduction::Sum, 0.5)];
        for (kind, value) in cases {
            let name = if kind == Reduction::Mean { "mean_as_sum" } else { "sum_as_mean" };
            let x = rounded(F16, &draw(&mut fastrand::Rng::with_seed(3), &arg(F32, &shape, value / 2.0, value)));
            let (expected, found, overflows) = compare(name, reduce(kind, &axes, unbounded(&shape)), F16, &[x]);
            assert!(!overflows);
            assert!((found[1] / expected[1] - 1.0).abs() < 3e-3, "{name} gives {found:?} for {expected:?}");
        }
    }
}

#[test]
fn large_operands_give_no_infinity_in_half_precision() {
    let extremes = |shape: &[usize]| {
        let values = (0..shape.iter().product()).map(|at| if at % 3 == 0 { 60_000.0 } else { -60_000.0 });
        [Tensor::from_floats(F32, shape.to_vec(), &Vec::from_iter(values))]
    };
    let softmax = sample(Op::Softmax { axis: 0, beta: 4.0 }, [unbounded(&[5])]);
    for (name, sample, inputs) in [
        ("softmax_without_beta", softmax, extremes(&[5])),
        ("resize_by_gathering", resize([5, 7], Sampling::Linear, Coordinates::AlignCorners), extremes(&[1, 3, 4, 2])),
    ] {
        let (expected, found, _) = compare(name, sample, F16, &inputs);
        let peak = expected.iter().fold(0.0, |peak, value| value.abs().max(peak));
        assert!(expected.iter().zip(&found).all(|(a, b)| (a - b).abs() <= 2e-3 * peak), "{name} gives {found:?}");
    }
}

#[test]
fn a_huge_mask_constant_leaves_the_other_side_alone() {
    let mask = sample(Op::Select, [flag(&[2]), number(3.0), number(f32::MIN.into())]);
    let flags = [Tensor::from_ints(Bool, vec![2], &[1, 0])];
    assert_eq!(compare("select_in_floats", mask, F16, &flags).1, [3.0, f64::NEG_INFINITY]);
}

#[test]
fn constants_that_half_precision_cannot_hold_are_declined() {
    let table = fixed(arg(F32, &[4, 2], 1e5, 1e6));
    for (name, sample) in [
        ("divide_by_constant", bin(Div, float(&[2]), number(32_768.0))),
        ("round_by_adding", un(Unary::Round, float(&[2]))),
        ("gather_as_product", gather(0, 0, table.clone(), int(I32, &[2], 0, 3))),
        ("select_in_floats", super::sample(Op::Select, [flag(&[2]), table, number(0.0)])),
        ("softmax_by_parts", super::sample(Op::LogSoftmax { axis: 0 }, [float(&[70_000])])),
    ] {
        let mut isolated = sample.isolated();
        assert!(isolated.expanded(named(name), 0).is_ok(), "{name}");
        isolated.limits.is_single_precision = false;
        assert!(matches!(isolated.expanded(named(name), 0), Err(Declined::Needs(_))), "{name}");
    }
}
