//! Every expansion is tried on every sample. Whatever fires must compute what the sample does, as closely as it claims.

mod accuracy;
mod declining;
mod nudged;

use std::collections::{BTreeSet, HashMap};

use inseam_ir::{DType, DType::*, Element, Exactness, Granularity, Quantization, Tensor, TensorType};
use inseam_ops::{
    Activations, Binary::*, Coordinates, Op, PadMode, Pooling, Program, Reduction, Sampling, SliceAxis, Unary,
    WindowAxis,
};

use super::{Declined, Expansion, IsolatedOp, Limits, expansions};
use crate::core::{evaluate, units};
use crate::ranges::{self, Interval};

/// An operand: its type, the range of its stored values, and whether it is a constant.
#[derive(Clone)]
struct Arg(TensorType, (f64, f64), bool);

fn arg(element: impl Into<Element>, shape: &[usize], low: f64, high: f64) -> Arg {
    Arg(TensorType::new(element, shape.iter().copied()), (low, high), false)
}

fn float(shape: &[usize]) -> Arg {
    arg(F32, shape, -4.0, 4.0)
}

fn int(dtype: DType, shape: &[usize], low: i64, high: i64) -> Arg {
    arg(dtype, shape, low as f64, high as f64)
}

fn flag(shape: &[usize]) -> Arg {
    int(Bool, shape, 0, 1)
}

fn q8(scale: f64, zero_point: i64) -> Element {
    Element::quantized(I8, scale, zero_point)
}

fn byte(shape: &[usize]) -> Arg {
    arg(q8(0.0625, -7), shape, -128.0, 127.0)
}

fn fixed(arg: Arg) -> Arg {
    Arg(arg.0, arg.1, true)
}

fn number(value: f64) -> Arg {
    fixed(arg(F32, &[], value, value))
}

fn filter(shape: &[usize]) -> Arg {
    let scales = (0..shape[0]).map(|channel| 0.001 * (1 + channel % 3) as f64).collect();
    let quantization = Quantization { scales, zero_points: vec![0; shape[0]], granularity: Granularity::Axis(0) };
    fixed(arg(Element::with_quantization(I8, quantization), shape, -127.0, 127.0))
}

fn draw(rng: &mut fastrand::Rng, Arg(ty, (low, high), _): &Arg) -> Tensor {
    let one = |_| {
        if ty.dtype().is_float() { low + (high - low) * rng.f64() } else { rng.i64(*low as i64..=*high as i64) as f64 }
    };
    Tensor::from_floats(
        ty.element.clone(),
        ty.shape().unwrap(),
        &(0..ty.element_count().unwrap()).map(one).collect::<Vec<_>>(),
    )
}

#[derive(Clone)]
struct Sample {
    op: Op,
    args: Vec<Arg>,
    element: Option<Element>,
    clamp: Option<Unary>,
}

fn sample<const N: usize>(op: Op, args: [Arg; N]) -> Sample {
    Sample { op, args: args.into(), element: None, clamp: None }
}

impl Sample {
    fn giving(self, element: impl Into<Element>) -> Sample {
        Sample { element: Some(element.into()), ..self }
    }

    fn isolated(&self) -> IsolatedOp {
        self.try_isolating().unwrap()
    }

    fn try_isolating(&self) -> inseam_ops::Result<IsolatedOp> {
        let (mut program, mut rng, mut bounds) = (Program::new(), fastrand::Rng::with_seed(1), Vec::new());
        let operand = |arg: &Arg| match arg.2 {
            true => program.constant(draw(&mut rng, arg)),
            false => {
                bounds.push(if arg.0.element.is_quantized() {
                    Interval::of_element(&arg.0.element)
                } else {
                    Interval::new(arg.1.0, arg.1.1)
                });
                program.input(arg.0.clone())
            }
        };
        let operands: Vec<_> = self.args.iter().map(operand).collect();
        program.outputs = match &self.element {
            Some(element) => vec![program.emit_as(self.op.clone(), &operands, element.clone())?],
            None => program.emit_all(self.op.clone(), &operands)?,
        };
        if let Some(clamp) = self.clamp {
            program.outputs = vec![program.unary(clamp, program.outputs[0]).unwrap()];
        }
        let limits = Limits {
            max_rank: 4,
            is_single_precision: true,
            exact_in_float: Some(2048.0),
            split: inseam_targets::Split { above: Some(2048), max_part: None },
            table_room: crate::legalize::tables::Room::ANY,
        };
        Ok(IsolatedOp::of(&program, &units(&program)[0], &ranges::of_program(&program, &bounds), limits))
    }

    fn fires(&self, name: &str) -> bool {
        let (isolated, expansion) = (self.isolated(), named(name));
        (0..expansion.variants).any(|variant| isolated.expanded(expansion, variant).is_ok())
    }
}

fn named(name: &str) -> &'static Expansion<'static> {
    expansions().iter().find(|expansion| expansion.name == name).unwrap()
}

fn ways() -> impl Iterator<Item = (&'static Expansion<'static>, usize)> {
    expansions().iter().flat_map(|expansion| (0..expansion.variants).map(move |variant| (expansion, variant)))
}

fn un(op: Unary, x: Arg) -> Sample {
    sample(Op::Unary(op), [x])
}

fn bin(op: inseam_ops::Binary, a: Arg, b: Arg) -> Sample {
    sample(Op::Binary(op), [a, b])
}

fn reduce(kind: Reduction, axes: &[usize], x: Arg) -> Sample {
    sample(Op::Reduce { kind, axes: axes.into(), keep_dims: false }, [x])
}

fn slice(ranges: &[(i64, i64, i64)], x: Arg) -> Sample {
    let range =
        |&(start, length, step): &(i64, i64, i64)| SliceAxis { start: start.into(), length: length.into(), step };
    sample(Op::Slice(ranges.iter().map(range).collect()), [x])
}

fn dims(shape: &[usize]) -> Vec<inseam_ir::Dim> {
    shape.iter().map(|&length| length.into()).collect()
}

fn gather(axis: usize, batch_dims: usize, data: Arg, indices: Arg) -> Sample {
    sample(Op::Gather { axis, batch_dims }, [data, indices])
}

fn scatter(combine: Option<inseam_ops::Binary>, indices: Arg) -> Sample {
    let updates = float(&[indices.0.shape().unwrap()[0], 2]);
    sample(Op::ScatterNd { combine }, [float(&[30, 30, 2]), indices, updates])
}

fn fourier(inverse: bool, bins: usize, shape: &[usize]) -> Sample {
    sample(Op::Fourier { inverse, bins }, [float(shape)])
}

fn product(transpose_lhs: bool, transpose_rhs: bool) -> Op {
    Op::MatMul { transpose_lhs, transpose_rhs, activations: Activations::AsGiven, rescaling: Default::default() }
}

/// Size, stride, dilation and padding for each axis.
fn window(axes: &[[i64; 5]]) -> Vec<WindowAxis> {
    axes.iter()
        .map(|&[size, stride, dilation, before, after]| WindowAxis { size, stride, dilation, before, after })
        .collect()
}

fn conv(axes: &[[i64; 5]], groups: usize) -> Op {
    Op::Conv { window: window(axes), groups, activations: Activations::AsGiven }
}

fn resize(size: [usize; 2], sampling: Sampling, coordinates: Coordinates) -> Sample {
    sample(Op::Resize { size: dims(&size), sampling, coordinates }, [float(&[1, 3, 4, 2])])
}

const RELU: Unary = Unary::Clamp { low: 0.0, high: f32::INFINITY };
const POINT: [i64; 5] = [1, 1, 1, 0, 0];

fn elementwise_samples() -> Vec<Sample> {
    use Unary::*;
    let functions =
        [Abs, Neg, Sign, Ceil, Floor, Square, Tanh, Logistic, HardSwish, Gelu, GeluTanh, RELU, Erf, Sin, Cos, Round];
    let with_parameters = [LeakyRelu { alpha: 1.5 }, Elu { alpha: 0.7 }, Clamp { low: -1.0, high: 2.0 }];
    let mut all: Vec<Sample> =
        functions.into_iter().chain(with_parameters).map(|op| un(op, float(&[2, 1, 3, 2, 5]))).collect();
    all.extend([Abs, Neg, Square, RELU, Tanh].map(|op| un(op, byte(&[3, 90])).giving(q8(0.04, -100))));
    all.extend(
        [Add, Sub, Max, SquaredDifference, Prelu, Less, NotEqual]
            .map(|op| bin(op, float(&[2, 3, 1, 4, 2]), float(&[3, 5, 1, 1]))),
    );
    all.extend([0.5, -0.5, 2.0, 3.0, -1.0].map(|exponent| bin(Pow, arg(F32, &[6], 0.5, 3.0), number(exponent))));
    all.extend(
        [Add, Mul, Min, Less, LessEqual, Greater, GreaterEqual, Equal, NotEqual]
            .map(|op| bin(op, int(I64, &[40], -3, 3), int(I64, &[40], -3, 3))),
    );
    all.extend(
        [Div, FloorDiv, FloorMod]
            .into_iter()
            .flat_map(|op| [0, -200].map(|low| bin(op, int(I32, &[300], low, 200), fixed(int(I32, &[], 7, 7))))),
    );
    all.extend([And, Or, Xor].map(|op| bin(op, flag(&[4, 9]), flag(&[9]))));
    all.extend([
        un(Not, flag(&[9])),
        un(Rsqrt, arg(F32, &[9], 0.1, 9.0)),
        un(Exp, float(&[5000, 2])),
        bin(Max, float(&[9]), number(1.0)),
        bin(Prelu, float(&[2, 9]), fixed(float(&[9]))),
        bin(Div, float(&[9]), number(3.0)),
        bin(FloorDiv, float(&[9]), number(0.5)),
        bin(FloorMod, arg(F32, &[50], -900.0, 900.0), number(std::f64::consts::TAU)),
        bin(FloorMod, float(&[50]), arg(F32, &[50], 1.0, 3.0)),
        bin(Less, int(I32, &[30], -(1 << 30), 1 << 30), fixed(int(I32, &[], 0, 0))),
        bin(SquaredDifference, byte(&[9]), byte(&[9])).giving(q8(1.0, -128)),
        Sample { clamp: Some(Clamp { low: -1.0, high: 0.5 }), ..bin(Add, float(&[1, 2, 1, 3, 4]), float(&[4])) },
        sample(Op::Select, [flag(&[2, 9]), fixed(float(&[9])), number(-1e30)]),
        sample(Op::Convert, [byte(&[300])]).giving(q8(0.1, 20)),
        sample(Op::Cast, [flag(&[9])]).giving(F32),
        sample(Op::Cast, [int(I32, &[9], -1, 1)]).giving(Bool),
        sample(Op::Cast, [int(I64, &[9], -9, 9)]).giving(F32),
        sample(Op::Cast, [int(I64, &[9], 0, 3)]).giving(F32),
        sample(Op::Cast, [float(&[9])]).giving(I64),
    ]);
    all
}

fn movement_samples() -> Vec<Sample> {
    let pad = |amounts: &[(i64, i64)], mode| Op::Pad { amounts: amounts.into(), mode };
    vec![
        sample(Op::Transpose(vec![0, 1, 3, 2, 4, 5]), [byte(&[1, 2, 3, 2, 3, 4])]),
        sample(Op::Transpose(vec![3, 1, 4, 0, 2]), [float(&[2, 3, 4, 2, 3])]),
        slice(&[(0, 2, 1), (1, 1, 1), (0, 3, 2), (1, 2, 1), (0, 3, 1)], float(&[2, 3, 5, 4, 3])),
        slice(&[(0, 2, 1), (1, 3, 3), (0, 2, 1)], byte(&[2, 8, 2])),
        slice(&[(0, 2, 1), (3, 2, 2)], float(&[2, 9])),
        slice(&[(4, 3, -2), (0, 2, 1)], float(&[5, 2])),
        sample(
            pad(&[(0, 0), (1, 2), (0, 0), (0, 0), (2, 0)], PadMode::Constant),
            [float(&[2, 3, 2, 1, 2]), number(7.0)],
        ),
        sample(pad(&[(2, 1), (0, 3)], PadMode::Reflect), [float(&[3, 4])]),
        sample(pad(&[(0, 0), (1, 4), (0, 0)], PadMode::Symmetric), [byte(&[2, 4, 2])]),
        sample(Op::Broadcast(dims(&[2, 3, 4, 5, 2])), [byte(&[3, 1, 1, 2])]),
        sample(Op::Broadcast(dims(&[3000, 2])), [fixed(float(&[2]))]),
        sample(Op::Tile(vec![11, 2]), [float(&[2, 3])]),
        sample(Op::Concat { axis: 2 }, [1, 2, 3, 1, 2, 1].map(|length| float(&[2, 2, length, 3, 2]))),
        sample(Op::Concat { axis: 1 }, [fixed(byte(&[2, 1])), byte(&[2, 3]), fixed(byte(&[2, 2]))]),
        gather(1, 0, float(&[2, 5, 3]), int(I64, &[2, 3], 0, 4)),
        gather(2, 0, byte(&[2, 2, 5, 3, 2]), fixed(int(I32, &[6], 0, 4))),
        gather(2, 1, float(&[2, 3, 5, 2]), int(I32, &[2, 4], 0, 4)),
        gather(0, 0, fixed(float(&[6, 3])), int(I32, &[2, 5], 0, 5)),
        sample(Op::GatherNd, [float(&[3, 3, 3, 2]), int(I32, &[2, 4, 3], 0, 2)]),
        sample(Op::UpdateSlice, [float(&[5, 6]), float(&[2, 3]), fixed(int(I32, &[2], 1, 9))]),
        sample(Op::UpdateSlice, [float(&[2, 3]), float(&[2, 3]), int(I32, &[2], -1, 9)]),
        sample(Op::UpdateSlice, [float(&[2, 2, 5, 3, 2]), float(&[2, 2, 1, 3, 2]), int(I32, &[5], 0, 4)]),
        scatter(None, fixed(int(I32, &[1, 2], 1, 2))),
        scatter(Some(Add), fixed(int(I32, &[1, 2], 0, 1))),
        scatter(None, fixed(int(I32, &[3, 2], 0, 29))),
        sample(Op::Transpose(vec![1, 0]), [flag(&[3, 4])]),
    ]
}

fn reduction_samples() -> Vec<Sample> {
    use Reduction::*;
    let position = |greatest, axis, x| sample(Op::ArgExtreme { greatest, axis }, [x]);
    let mut all: Vec<Sample> = [Sum, Mean, Max, Min].map(|kind| reduce(kind, &[1, 2], float(&[2, 3, 4, 2, 2]))).into();
    all.extend([Any, All].map(|kind| reduce(kind, &[1], flag(&[20, 2]))));
    all.extend(
        [(true, false), (false, true), (true, true)]
            .map(|(exclusive, reverse)| sample(Op::CumSum { axis: 1, exclusive, reverse }, [float(&[2, 5, 2])])),
    );
    all.extend(
        [float(&[3, 7, 2]), byte(&[3, 70, 2]), int(I32, &[3, 7, 2], i32::MIN.into(), i64::from(i32::MIN) + 3)]
            .map(|x| position(false, 1, x)),
    );
    all.extend([
        sample(Op::CumSum { axis: 0, exclusive: false, reverse: true }, [float(&[1, 5])]),
        reduce(Min, &[1], byte(&[4, 5])),
        reduce(Sum, &[1], float(&[4, 1])),
        reduce(Sum, &[0], int(I32, &[4, 3], -9, 9)),
        position(true, 1, float(&[4, 7])).giving(I64),
        sample(Op::Softmax { axis: 1, beta: 1.0 }, [float(&[2, 5, 3])]),
        sample(Op::Softmax { axis: 0, beta: 0.5 }, [float(&[5])]),
        sample(Op::LogSoftmax { axis: 1 }, [float(&[3000, 3])]),
        sample(Op::TopK { k: 3 }, [float(&[7])]),
    ]);
    all
}

fn linear_samples() -> Vec<Sample> {
    let quantized = |op, x, weights| sample(op, [byte(x), filter(weights)]).giving(q8(0.05, 3));
    let pool = |kind, axes: &[[i64; 5]], x| sample(Op::Pool { kind, window: window(axes) }, [x]);
    let spreading = |axes: &[[i64; 5]], x, weights| {
        let op = Op::ConvTranspose { window: window(axes), groups: 1, activations: Activations::AsGiven };
        sample(op, [float(x), fixed(float(weights)), fixed(float(&[3]))])
    };
    let transposed =
        Op::ConvTranspose { window: window(&[POINT, [3, 2, 1, 1, 0]]), groups: 1, activations: Activations::AsGiven };
    vec![
        sample(product(true, true), [float(&[2, 1, 3, 4, 2]), float(&[2, 2, 1, 5, 4])]),
        sample(product(false, false), [float(&[2, 2, 3, 2, 4]), fixed(float(&[4, 3])), fixed(float(&[3]))]),
        sample(product(false, false), [float(&[3, 2, 4]), fixed(float(&[3, 4, 2]))]),
        sample(product(false, true), [fixed(float(&[2, 4])), float(&[3, 5, 4])]),
        sample(product(false, false), [float(&[2, 2100]), fixed(float(&[2100, 3])), fixed(float(&[3]))]),
        sample(product(false, false), [float(&[2, 3]), fixed(float(&[3, 2100])), fixed(float(&[2100]))]),
        sample(product(true, true), [float(&[2100, 2]), float(&[3, 2100])]),
        sample(conv(&[[3, 2, 1, 1, 1], POINT, POINT], 2), [float(&[2, 5, 2, 3, 4]), fixed(float(&[6, 3, 1, 1, 2]))]),
        quantized(conv(&[POINT, POINT, [2, 1, 2, 0, 1]], 1), &[1, 2, 3, 5, 2], &[3, 1, 1, 2, 2]),
        sample(conv(&[POINT], 1), [float(&[1, 2, 2100]), fixed(float(&[2, 1, 2100]))]),
        sample(product(false, true), [float(&[2, 4]), filter(&[3, 4])]),
        quantized(product(false, true), &[2, 3], &[2100, 3]),
        quantized(conv(&[[3, 4, 1, 1, 1], [5, 2, 1, 0, 2]], 1), &[1, 9, 8, 2], &[3, 3, 5, 2]),
        quantized(conv(&[[2, 1, 3, 0, 0], [7, 1, 2, 6, 6]], 1), &[1, 6, 9, 2], &[2, 2, 7, 2]),
        quantized(conv(&[[1, 2, 1, 0, 0], [1, 3, 1, 0, 0]], 2), &[1, 4, 7, 4], &[6, 1, 1, 2]),
        quantized(conv(&[POINT, [2, 1, 1, 0, 1]], 2), &[2, 3, 4, 4], &[6, 1, 2, 2]),
        sample(conv(&[[3, 2, 1, 1, 1]], 1), [float(&[1, 4200, 1]), fixed(float(&[2, 3, 1]))]),
        spreading(&[[2, 2, 1, 0, 0], [2, 2, 1, 0, 0]], &[2, 3, 4, 2], &[3, 2, 2, 2]),
        spreading(&[[4, 2, 1, 1, 1], [5, 3, 1, 4, -2]], &[1, 3, 4, 2], &[3, 4, 5, 2]),
        spreading(&[[1, 2, 1, 2, 3]], &[1, 7, 2], &[3, 1, 2]),
        sample(transposed.clone(), [byte(&[1, 3, 4, 2]), filter(&[3, 1, 3, 2])]).giving(q8(0.05, 3)),
        sample(conv(&[[3, 2, 1, 1, 1]], 3), [float(&[2, 5, 12]), fixed(float(&[15, 3, 4])), fixed(float(&[15]))]),
        sample(transposed, [float(&[1, 3, 4, 2]), fixed(float(&[3, 1, 3, 2]))]),
        pool(Pooling::Max, &[[9, 1, 1, 4, 4], [2, 6, 1, 0, 0]], byte(&[1, 11, 14, 2])),
        pool(Pooling::Average { count_padding: true }, &[[3, 1, 1, 1, 1], POINT], float(&[1, 4, 2, 2])),
        pool(Pooling::Average { count_padding: false }, &[[4, 1, 1, 0, 0], [2, 2, 1, 0, 0]], float(&[2, 4, 2, 3])),
        pool(Pooling::Max, &[[2, 2, 1, 0, 1], [3, 1, 1, 1, 1], [2, 2, 1, 0, 0]], float(&[2, 5, 4, 4, 2])),
        pool(Pooling::Average { count_padding: false }, &[[3, 2, 1, 1, 1]; 3], float(&[1, 4, 5, 4, 2])),
        pool(Pooling::Average { count_padding: false }, &[[3, 2, 1, 1, 1], [2, 1, 1, 0, 1]], float(&[1, 5, 4, 3])),
        sample(
            conv(&[[3, 2, 1, 1, 1], [2, 1, 1, 0, 1], POINT], 2),
            [float(&[2, 5, 3, 2, 4]), fixed(float(&[6, 3, 2, 1, 2]))],
        ),
        fourier(false, 9, &[3, 16, 1]),
        fourier(true, 67, &[2, 67, 2]),
        fourier(false, 65, &[2, 2, 128, 1]),
        fourier(true, 100, &[3, 100, 2]),
        sample(
            Op::Resize { size: dims(&[33, 17]), sampling: Sampling::Linear, coordinates: Coordinates::AlignCorners },
            [arg(Element::quantized(U8, 0.2, 34), &[1, 3, 3, 5], 0.0, 255.0)],
        ),
        resize([48, 64], Sampling::Floor, Coordinates::Asymmetric),
        resize([33, 49], Sampling::Linear, Coordinates::AlignCorners),
        resize([6, 12], Sampling::Floor, Coordinates::Asymmetric),
        resize([5, 7], Sampling::Nearest, Coordinates::HalfPixel),
        resize([5, 9], Sampling::Linear, Coordinates::AlignCorners),
        resize([7, 3], Sampling::Linear, Coordinates::HalfPixel),
    ]
}

fn all_samples() -> Vec<Sample> {
    [elementwise_samples(), movement_samples(), reduction_samples(), linear_samples(), nudged::samples()].concat()
}

/// The largest difference: in steps for integers, and as a share of the peak for floats.
fn distance(expected: &Tensor, found: &Tensor) -> f64 {
    assert_eq!(expected.ty(), found.ty());
    let (a, b) = (expected.to_floats().unwrap(), found.to_floats().unwrap());
    let peak = if expected.dtype().is_float() { a.iter().fold(1e-6, |peak, value| value.abs().max(peak)) } else { 1.0 };
    a.iter()
        .zip(b)
        .map(|(a, b)| (a - b).abs() / peak)
        .fold(0.0, |worst, gap| if gap.is_nan() { f64::INFINITY } else { gap.max(worst) })
}

#[test]
fn every_expansion_fires_and_keeps_its_promise() {
    let (mut rng, mut fired) = (fastrand::Rng::with_seed(2), BTreeSet::new());
    for sample in all_samples() {
        let isolated = sample.isolated();
        let inputs: Vec<Tensor> = sample.args.iter().filter(|arg| !arg.2).map(|arg| draw(&mut rng, arg)).collect();
        let expected = evaluate(&isolated.unchanged().unwrap(), &inputs).unwrap();
        for (expansion, variant) in ways() {
            let (program, class) = match isolated.expanded(expansion, variant) {
                Ok(expanded) => expanded,
                Err(Declined::IllTyped(why)) => panic!("{} on {:?}: {why}", expansion.name, sample.op),
                Err(_) => continue,
            };
            fired.insert(expansion.name);
            let context = format!("{} on {:?} gave\n{program}", expansion.name, sample.op);
            for (expected, found) in expected.iter().zip(evaluate(&program, &inputs).expect(&context)) {
                let allowed = match (class, expected.dtype().is_float()) {
                    (Exactness::Exact, _) => 0.0,
                    (Exactness::Rounding, true) => 1e-5,
                    (Exactness::Accumulating | Exactness::Approximate, true) => 1e-3,
                    (_, false) => f64::from(expected.element().is_quantized()),
                };
                assert!(distance(expected, &found) <= allowed, "{} off: {context}", distance(expected, &found));
            }
        }
    }
    // Routines belong to formats, and are tested with them. The other needs one tensor as both operands.
    let idle: Vec<&str> =
        expansions().iter().map(|expansion| expansion.name).filter(|name| !fired.contains(name)).collect();
    assert_eq!(idle, ["nan-by-comparing", "open_routine"]);
}

#[test]
fn every_expansion_leaves_a_foreign_op_alone() {
    let scatter = sample(Op::ScatterNd { combine: None }, [float(&[4]), int(I32, &[2, 1], 0, 3), float(&[2])]);
    assert!(expansions().iter().all(|expansion| !scatter.fires(expansion.name)));
}

#[test]
fn near_misses_are_declined() {
    let seven = || fixed(int(I32, &[], 7, 7));
    let hybrid =
        Op::Conv { window: window(&[POINT, [3, 2, 1, 0, 0]]), groups: 1, activations: Activations::DynamicAsymmetric };
    let padded_pool =
        |kind| sample(Op::Pool { kind, window: window(&[[3, 1, 1, 1, 1], POINT]) }, [float(&[1, 3, 1, 2])]);
    let cases = [
        ("in_int32", bin(Mul, int(I64, &[2], 0, 1 << 20), int(I64, &[2], 0, 1 << 20))),
        ("in_floats", bin(Add, int(I32, &[2], 0, 2048), seven())),
        ("floor_div_in_floats", bin(Div, int(I32, &[2], -9, 9), seven())),
        ("integer_division", bin(FloorDiv, int(I32, &[2], -9, 9), seven())),
        ("compare_in_floats", bin(Equal, int(I32, &[2], 0, 5000), int(I32, &[2], 0, 5000))),
        ("negated-comparison", bin(Less, float(&[2]), float(&[2]))),
        ("select_in_floats", sample(Op::Select, [flag(&[2]), float(&[2]), number(0.0)])),
        ("cast_in_two_steps", sample(Op::Cast, [int(I64, &[2], 0, 1 << 40)]).giving(F32)),
        ("cast_by_looking_up", sample(Op::Cast, [int(I64, &[2], -1, 1)]).giving(F32)),
        ("swap_operands", bin(Sub, float(&[2]), float(&[2]))),
        ("divide_by_constant", bin(Div, int(I32, &[2], 0, 9), seven())),
        ("power", bin(Pow, float(&[2]), number(2.5))),
        ("gather_as_product", gather(0, 0, float(&[4, 2]), int(I32, &[2], 0, 3))),
        ("by_axis", reduce(Reduction::Mean, &[0, 1], byte(&[3, 3]))),
        ("reduce_as_pool", reduce(Reduction::Max, &[0, 2], float(&[2, 2, 2]))),
        ("over_unit_axes", reduce(Reduction::Sum, &[1], float(&[4, 2]))),
        ("explicit_padding", padded_pool(Pooling::Average { count_padding: false })),
        ("whole_pool_as_reduce", padded_pool(Pooling::Max)),
        ("rows_as_batch", sample(hybrid.clone(), [float(&[1, 2, 5, 1]), filter(&[2, 1, 3, 1])])),
        ("stride_into_channels", sample(hybrid, [float(&[1, 2, 5, 1]), filter(&[2, 1, 3, 1])])),
        ("resize_by_repeating", resize([6, 8], Sampling::Linear, Coordinates::HalfPixel)),
        ("resize_by_repeating", resize([9, 12], Sampling::Floor, Coordinates::AlignCorners)),
        ("elementwise_in_parts", un(Unary::Exp, float(&[100]))),
        ("depth_in_parts", sample(product(false, true), [byte(&[2, 2100]), filter(&[3, 2100])])),
        ("erf-by-tanh", un(Unary::Erf, arg(F64, &[2], 0.0, 1.0))),
        ("round_by_adding", un(Unary::Round, arg(F32, &[2], 0.0, 1e7))),
        ("round-by-floor", un(Unary::Round, byte(&[2]))),
        ("mirrored-extreme", bin(Min, int(I32, &[2], i32::MIN.into(), 0), seven())),
        ("sum_as_mean", reduce(Reduction::Sum, &[0], int(I32, &[3], 0, 9))),
        ("scan_of_one", sample(Op::CumSum { axis: 0, exclusive: true, reverse: false }, [float(&[1, 5])])),
        ("remainder_in_steps", bin(FloorMod, int(I32, &[2], 0, 9), seven())),
        ("flags_as_bytes", sample(Op::Transpose(vec![1, 0]), [float(&[3, 4])])),
        ("update_by_parts", sample(Op::UpdateSlice, [float(&[4]), float(&[2]), int(I32, &[1], 0, 2)])),
        ("scatter_into_box", scatter(None, fixed(int(I32, &[3, 2], 0, 29)))),
        ("scatter_as_gather", scatter(None, fixed(int(I32, &[2, 2], 1, 1)))),
        ("transform_as_product", fourier(false, 65, &[2, 128, 1])),
        ("transform_as_two_products", fourier(false, 67, &[2, 67, 2])),
        ("resize_in_factors", resize([48, 64], Sampling::Linear, Coordinates::HalfPixel)),
        ("resize_by_phases", resize([33, 49], Sampling::Linear, Coordinates::AlignCorners)),
        ("pool_by_planes", padded_pool(Pooling::Max)),
        ("average_as_convolution", padded_pool(Pooling::Max)),
        ("depth_into_channels", sample(conv(&[POINT], 1), [float(&[1, 2, 3]), fixed(float(&[2, 1, 3]))])),
        (
            "merge_idle_axes",
            sample(
                conv(&[POINT, [2, 1, 1, 0, 0], POINT], 1),
                [float(&[1, 2, 3, 2, 1]), fixed(float(&[2, 1, 2, 1, 1]))],
            ),
        ),
        ("widen_groups", sample(conv(&[POINT], 2), [float(&[1, 2, 8]), fixed(float(&[8, 1, 4]))])),
        (
            "transposed_then_cropped",
            sample(
                Op::ConvTranspose { window: window(&[[3, 2, 1, 0, 0]]), groups: 1, activations: Activations::AsGiven },
                [float(&[1, 3, 2]), fixed(float(&[3, 3, 2]))],
            ),
        ),
        ("by_table", bin(Add, byte(&[2]), byte(&[2]))),
    ];
    for (name, sample) in cases {
        assert!(!sample.fires(name), "{name} fires on {:?}", sample.op);
    }
}

#[test]
fn masked_candidates_keep_their_order() {
    let low = f64::NEG_INFINITY;
    let rows = [Tensor::from_floats(F32, vec![3, 3], &[low, low, low, 1.0, low, low, 0.0, -low, -low])];
    for op in
        [Op::TopK { k: 2 }, Op::ArgExtreme { greatest: true, axis: 1 }, Op::ArgExtreme { greatest: false, axis: 1 }]
    {
        let isolated = sample(op, [arg(F32, &[3, 3], low, -low)]).isolated();
        let expected = evaluate(&isolated.unchanged().unwrap(), &rows);
        for (name, (program, _)) in
            expansions().iter().filter_map(|way| Some((way.name, isolated.expanded(way, 0).ok()?)))
        {
            assert_eq!(evaluate(&program, &rows), expected, "{name}");
        }
    }
}

/// The results of an op on the given numbers, and those of one of its expansions.
fn both_sides(name: &str, op: Op, operands: &[&[f64]]) -> [Vec<f64>; 2] {
    let args = operands.iter().map(|values| arg(F32, &[values.len()], f64::NEG_INFINITY, f64::INFINITY)).collect();
    let isolated = Sample { op, args, element: None, clamp: None }.isolated();
    let inputs: Vec<_> = operands.iter().map(|values| Tensor::from_floats(F32, vec![values.len()], values)).collect();
    let (program, _) = isolated.expanded(named(name), 0).unwrap();
    [isolated.unchanged().unwrap(), program].map(|side| evaluate(&side, &inputs).unwrap()[0].to_floats().unwrap())
}

#[test]
fn functions_hold_on_the_edges() {
    let (infinity, nan) = (f64::INFINITY, f64::NAN);
    let edges = [0.0, 1e-30, 0.49999997, 0.5, 0.50000006, 1.4999999, 1.5, 2.5, 3.9, 4.1, 8388607.5, 16777215.0, 1e30];
    let edges = edges.into_iter().chain([infinity, nan]).chain((0..500).map(|step| f64::from(step) / 97.0));
    let x: Vec<f64> = edges.flat_map(|edge| [edge, -edge]).collect();
    let cases = [
        (0.0, both_sides("round-by-floor", Op::Unary(Unary::Round), &[&x])),
        (3e-7, both_sides("erf-by-tanh", Op::Unary(Unary::Erf), &[&x])),
    ];
    for (allowed, [expected, found]) in cases {
        for ((x, a), b) in x.iter().zip(expected).zip(found) {
            assert!(a == b || (a - b).abs() <= allowed || (a.is_nan() && b.is_nan()), "{x} gives {b}, not {a}");
        }
    }
    let [_, found] = both_sides("extreme-as-choice", Op::Binary(Max), &[&[nan, 1.0], &[1.0, nan]]);
    assert!(found.iter().all(|value| value.is_nan()));
}

#[test]
fn only_expansions_that_need_no_length_take_dynamic_shapes() {
    let rows = || Arg(TensorType::new(F32, [inseam_ir::Dim::Unknown, 3.into()]), (-4.0, 4.0), false);
    assert!(bin(Sub, rows(), float(&[3])).fires("difference-by-sum"));
    assert!(!bin(Sub, rows(), float(&[3])).fires("broadcast_operand"));
}
