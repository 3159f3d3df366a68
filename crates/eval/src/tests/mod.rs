mod arithmetic;
mod contractions;
mod elementwise;
mod interpreter;
mod movement;
mod plans;
mod reductions;
mod rounding;
mod weights;

use fastrand::Rng;
use inseam_ir::{DType, Element, Tensor};
use inseam_ops::{Op, Program};

use crate::kernels::simd::{CHOICE, Choice};
use crate::{Error, evaluate};

/// Runs the op with each set of instructions that is at hand, and all must agree bit for bit.
fn try_as(op: Op, operands: &[&Tensor], element: Option<Element>) -> Result<Tensor, Error> {
    let mut program = Program::new();
    let vals: Vec<_> = operands.iter().map(|tensor| program.input(tensor.ty())).collect();
    program.outputs = match element {
        Some(element) => vec![program.emit_as(op, &vals, element)?],
        None => program.emit_all(op, &vals)?,
    };
    let inputs: Vec<Tensor> = operands.iter().copied().cloned().collect();
    let best = evaluate(&program, &inputs)?.remove(0);
    for choice in [Choice::Narrow, Choice::Portable, Choice::PortableWide] {
        CHOICE.set(choice);
        let other = evaluate(&program, &inputs);
        CHOICE.set(Choice::Best);
        assert!(bits(&best) == bits(&other?[0]), "{choice:?} differs on {program}");
    }
    Ok(best)
}

/// All NaNs count as one, since CPUs differ in which they give.
fn bits(tensor: &Tensor) -> Vec<u64> {
    let canonical = |x: f64| if x.is_nan() { f64::NAN } else { x }.to_bits();
    tensor.to_floats().unwrap_or_default().into_iter().map(canonical).collect()
}

fn run(op: Op, operands: &[&Tensor]) -> Tensor {
    try_as(op, operands, None).unwrap()
}

fn run_as(op: Op, operands: &[&Tensor], element: impl Into<Element>) -> Tensor {
    try_as(op, operands, Some(element.into())).unwrap()
}

fn floats(shape: &[usize], values: &[f64]) -> Tensor {
    Tensor::from_floats(DType::F32, shape.to_vec(), values)
}

fn ints(shape: &[usize], values: &[i64]) -> Tensor {
    Tensor::from_ints(DType::I32, shape.to_vec(), values)
}

fn numbers(tensor: &Tensor) -> Vec<f64> {
    tensor.to_floats().unwrap()
}

/// Floats are multiples of 1/4 up to 2, so that their sums and products are exact. Integers span up to 16 bits.
fn random(rng: &mut Rng, element: impl Into<Element>, shape: &[usize]) -> Tensor {
    let element = element.into();
    let draw = |_| match element.dtype.bounds() {
        Some((low, high)) => rng.i64(low.max(-32768)..=high.min(32767)) as f64,
        None => f64::from(rng.i32(-8..=8)) / 4.0,
    };
    let values: Vec<f64> = (0..shape.iter().product::<usize>()).map(draw).collect();
    Tensor::from_floats(element, shape.to_vec(), &values)
}

/// Floats whose sums depend on the order of their terms.
fn noise(rng: &mut Rng, shape: &[usize]) -> Tensor {
    floats(shape, &(0..shape.iter().product()).map(|_: usize| rng.f64() - 0.3).collect::<Vec<_>>())
}

fn random_shape(rng: &mut Rng, rank: usize, longest: usize) -> Vec<usize> {
    (0..rank).map(|_| rng.usize(1..=longest)).collect()
}

/// Every index of a shape, in row-major order.
fn indices(shape: &[usize]) -> Vec<Vec<usize>> {
    let longer = |all: Vec<Vec<usize>>, &length: &usize| {
        all.iter().flat_map(|index| (0..length).map(move |i| [index, &[i][..]].concat())).collect()
    };
    shape.iter().fold(vec![Vec::new()], longer)
}

/// The row-major position of an index, which may be one of a shape to which `shape` broadcasts.
fn position(shape: &[usize], index: &[usize]) -> usize {
    shape.iter().zip(&index[index.len() - shape.len()..]).fold(0, |at, (length, i)| at * length + i % length)
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    for (i, (a, b)) in found.iter().zip(expected).enumerate() {
        let is_close =
            a == b || (a.is_nan() && b.is_nan()) || (b.is_finite() && (a - b).abs() <= tolerance * b.abs().max(1.0));
        assert!(is_close, "element {i} is {a}, not {b}");
    }
}
