//! Dense linear algebra on row-major float32, in panels, so that the interpreter's products do nearly all the work.

use std::ops::Range;

use inseam_ir::{DType, Tensor, TensorType};
use inseam_ops::{Binary, Op};

/// How many rows of a triangle are worked on between two products.
const PANEL: usize = 48;
/// How many columns of a covariance one product gives.
const BAND: usize = 128;
/// A longer sum is taken in parts, which keeps the operands in the cache.
const MAX_TERMS: usize = 1024;

/// Some rows and columns of a matrix with rows of this length.
pub(crate) fn part(values: &[f32], length: usize, rows: Range<usize>, columns: Range<usize>) -> Tensor {
    let mut copy = Vec::with_capacity(rows.len() * columns.len());
    rows.clone().for_each(|row| copy.extend_from_slice(&values[row * length..][columns.clone()]));
    Tensor::from_vec(DType::F32, vec![rows.len(), columns.len()], copy)
}

fn apply(op: &Op, operands: &[Tensor]) -> Tensor {
    let results = inseam_eval::evaluate_op(op, operands, &[TensorType::unranked(DType::F32)]);
    results.expect("the matrices fit each other").remove(0)
}

pub(crate) fn transposed(matrix: Tensor) -> Tensor {
    apply(&Op::Transpose(vec![1, 0]), &[matrix])
}

pub(crate) fn product(a: Tensor, b: Tensor) -> Tensor {
    let (activations, rescaling) = Default::default();
    let op = Op::MatMul { transpose_lhs: false, transpose_rhs: false, activations, rescaling };
    let (rows, depth) = (a.shape()[0], a.shape()[1]);
    if depth <= MAX_TERMS {
        return apply(&op, &[a, b]);
    }
    let (values, size) = (a.values::<f32>(), depth.div_ceil(depth.div_ceil(MAX_TERMS)));
    let terms = (0..depth).step_by(size).map(|start| start..depth.min(start + size));
    let terms = terms.map(|own| apply(&op, &[part(&values, depth, 0..rows, own.clone()), rows_of(&b, own)]));
    terms.reduce(|sum, term| apply(&Op::Binary(Binary::Add), &[sum, term])).expect("there are terms")
}

fn rows_of(matrix: &Tensor, rows: Range<usize>) -> Tensor {
    let (length, size) = (matrix.shape()[1], matrix.shape()[1] * size_of::<f32>());
    let bytes = matrix.bytes().slice(rows.start * size..rows.end * size);
    Tensor::from_bytes(DType::F32, vec![rows.len(), length], bytes).expect("it has whole rows")
}

pub(crate) fn scaled(tensor: &Tensor, factors: &Tensor) -> Tensor {
    apply(&Op::Binary(Binary::Mul), &[tensor.clone(), factors.clone()])
}

pub(crate) fn difference(a: Tensor, b: Tensor) -> Tensor {
    apply(&Op::Binary(Binary::Sub), &[a, b])
}

pub(crate) fn add_multiple(sum: &mut [f32], factor: f32, other: &[f32]) {
    sum.iter_mut().zip(other).for_each(|(sum, other)| *sum += factor * other);
}

/// Adds a multiple of a matrix to one with rows of this length, from the start of `sum` on.
fn add_part(sum: &mut [f32], length: usize, factor: f32, part: &Tensor) {
    let values = part.values::<f32>();
    sum.chunks_mut(length).zip(values.chunks(part.shape()[1])).for_each(|(sum, row)| add_multiple(sum, factor, row));
}

/// Adds the upper triangle of `Xᵀ × X`, given `X` and its transpose.
pub(crate) fn add_gram(sum: &mut [f32], x: &Tensor, transposed: &Tensor) {
    let (&[rows, size], values) = (x.shape(), x.values::<f32>()) else { return };
    for start in (0..size).step_by(BAND) {
        let end = size.min(start + BAND);
        let above = rows_of(transposed, 0..end);
        add_part(&mut sum[start..], size, 1.0, &product(above, part(&values, size, 0..rows, start..end)));
    }
}

fn panels(size: usize) -> impl DoubleEndedIterator<Item = Range<usize>> {
    (0..size).step_by(PANEL).map(move |start| start..size.min(start + PANEL))
}

/// The upper triangle `R` of a positive definite matrix `Rᵀ × R`.
pub(crate) struct Triangle {
    size: usize,
    /// What lies below the diagonal means nothing.
    values: Vec<f32>,
}

impl Triangle {
    /// Cholesky's, from the upper triangle of the matrix. `None` if that is not positive definite.
    pub fn of(mut values: Vec<f32>, size: usize) -> Option<Triangle> {
        for panel in panels(size) {
            let Range { start, end } = panel;
            if start > 0 {
                let above = |columns| part(&values, size, 0..start, columns);
                let known = product(transposed(above(panel.clone())), above(start..size));
                add_part(&mut values[start * (size + 1)..], size, -1.0, &known);
            }
            for row in panel {
                let (own, rest) = values[row * size..end * size].split_at_mut(size);
                let pivot = Some(own[row].sqrt()).filter(|pivot| pivot.is_normal())?;
                own[row..].iter_mut().for_each(|entry| *entry /= pivot);
                for (later, other) in (row + 1..).zip(rest.chunks_mut(size)) {
                    add_multiple(&mut other[later..], -own[later], &own[later..]);
                }
            }
        }
        Some(Triangle { size, values })
    }

    fn at(&self, row: usize, column: usize) -> f32 {
        self.values[row * self.size + column]
    }

    /// Solves `Rᵀ × R × X = B` in place, for `B` of so many columns.
    pub fn solve(&self, sides: &mut [f32], width: usize) {
        for panel in panels(self.size) {
            let Range { start, end } = panel;
            if start > 0 {
                let factors = transposed(part(&self.values, self.size, 0..start, panel.clone()));
                let known = product(factors, part(sides, width, 0..start, 0..width));
                add_part(&mut sides[start * width..], width, -1.0, &known);
            }
            for row in panel {
                let (own, rest) = sides[row * width..end * width].split_at_mut(width);
                own.iter_mut().for_each(|entry| *entry /= self.at(row, row));
                (row + 1..)
                    .zip(rest.chunks_mut(width))
                    .for_each(|(at, other)| add_multiple(other, -self.at(row, at), own));
            }
        }
        self.substitute_back(sides, width, |_, _| {});
    }

    /// Solves `R × X = B` in place. `change` may alter each row of `X` before those above it are worked out.
    pub fn substitute_back(&self, sides: &mut [f32], width: usize, mut change: impl FnMut(usize, &mut [f32])) {
        for panel in panels(self.size).rev() {
            let Range { start, end } = panel;
            if end < self.size {
                let factors = part(&self.values, self.size, panel.clone(), end..self.size);
                let known = product(factors, part(sides, width, end..self.size, 0..width));
                add_part(&mut sides[start * width..], width, -1.0, &known);
            }
            for row in panel.rev() {
                let (own, rest) = sides[row * width..end * width].split_at_mut(width);
                (row + 1..).zip(rest.chunks(width)).for_each(|(at, other)| add_multiple(own, -self.at(row, at), other));
                own.iter_mut().for_each(|entry| *entry /= self.at(row, row));
                change(row, own);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_system_of_several_panels_and_bands_is_solved() {
        let (rows, size, width, mut random) = (900, BAND + PANEL + 5, 3, fastrand::Rng::with_seed(1));
        let mut matrix = |rows: usize, columns: usize| {
            let values = Vec::from_iter((0..rows * columns).map(|_| random.f32() - 0.5));
            Tensor::from_vec(DType::F32, vec![rows, columns], values)
        };
        let (x, expected, mut gram) = (matrix(rows, size), matrix(size, width), vec![0.0; size * size]);
        add_gram(&mut gram, &x, &transposed(x.clone()));
        let mut found = product(transposed(x.clone()), product(x, expected.clone())).values::<f32>().into_owned();
        Triangle::of(gram, size).unwrap().solve(&mut found, width);
        assert!(found.iter().zip(expected.values::<f32>().iter()).all(|(a, b)| (a - b).abs() < 1e-4));
    }
}
