//! Fourier transforms and complex numbers.

use std::f64::consts::PI;

use super::convert::complex_part;
use super::meaning::MAX_GENERATED;
use super::prelude::*;
use super::routine::expandable_routine;

pub fn ops() -> Vec<OpDef> {
    let part = |cx: &mut Lowering<'_>, part| cx.operand(0).and_then(|x| complex_part(cx, x, part));
    vec![
        op(131, "RFFT2D", 2..=2, "2.5").tag(105).means_all(real_fft),
        op(134, "REAL", 1..=1, "2.5").means(move |cx| part(cx, 0)),
        op(133, "IMAG", 1..=1, "2.5").means(move |cx| part(cx, 1)),
        op(135, "COMPLEX_ABS", 1..=1, "2.5").means(move |cx| {
            let (real, imaginary) = (part(cx, 0)?, part(cx, 1)?);
            let (real, imaginary) = (cx.unary(Unary::Square, real)?, cx.unary(Unary::Square, imaginary)?);
            cx.binary(Binary::Add, real, imaginary).and_then(|sum| cx.unary(Unary::Sqrt, sum))
        }),
    ]
}

/// The last two axes are cut or padded to the given lengths. Of the last, only the non-negative frequencies are kept.
fn real_fft(cx: &mut Lowering<'_>) -> Result<Vec<Val>> {
    let (x, lengths) = (cx.operand(0)?, cx.operand_ints(1)?);
    let (height, width) = match lengths[..] {
        [height, width] if lengths.iter().all(|&length| length > 0 && length.count_ones() == 1) => {
            (height as usize, width as usize)
        }
        _ => return Err(Undefined::Invalid(format!("{lengths:?} are not two powers of two"))),
    };
    let types = move |operands: &[&TensorType]| {
        let x = operands[0];
        require!(x.rank() >= 2 && x.dtype() == F32, "it takes matrices of floats, not {x}");
        let leading = &x.dims()[..x.rank() - 2];
        let count = Dim::product(leading).fixed().unwrap_or(1).max(1) as usize;
        if count.saturating_mul(height).saturating_mul(width) > MAX_GENERATED {
            unsupported!("{count} transforms of {height} by {width}");
        }
        Ok(vec![TensorType::new(C64, [leading, &[height.into(), (width / 2 + 1).into()]].concat())])
    };
    expandable_routine(cx, &[x], types, move |operands| Ok(vec![spectra(&operands[0], height, width)]), as_product)
}

/// Past this, the matrix of a transform is over 4 MB.
const MAX_PRODUCT_WIDTH: usize = 1024;

/// A transform of single rows is their product with a matrix of cosines and sines.
fn as_product(program: &mut inseam_ops::Program, operands: &[Val], result: &TensorType) -> Option<Val> {
    let (&[.., 1, samples], &[.., 1, kept]) = (&program.shape(operands[0]).ok()?[..], &result.shape()?[..]) else {
        return None;
    };
    let width = Some(2 * (kept - 1)).filter(|width| (samples.max(2)..=MAX_PRODUCT_WIDTH).contains(width))?;
    let entry = |at: usize| {
        let (frequency, is_imaginary, sample) = (at / samples / 2, at / samples % 2 == 1, at % samples);
        let angle = -2.0 * PI * (frequency * sample % width) as f64 / width as f64;
        (if is_imaginary { angle.sin() } else { angle.cos() }) as f32
    };
    let matrix =
        program.constant(Tensor::from_vec(F32, vec![2 * kept, samples], (0..2 * kept * samples).map(entry).collect()));
    let rows = program.reshape(operands[0], [result.element_count()? / kept, samples]).ok()?;
    let product = Op::MatMul {
        transpose_lhs: false,
        transpose_rhs: true,
        activations: Default::default(),
        rescaling: Default::default(),
    };
    let pairs = program.emit(product, &[rows, matrix]).ok()?;
    program.emit_as(Op::Bitcast(result.dims().to_vec()), &[pairs], C64).ok()
}

fn spectra(x: &Tensor, height: usize, width: usize) -> Tensor {
    let (leading, matrix) = x.shape().split_at(x.shape().len() - 2);
    let (values, kept) = (x.values::<f32>(), width / 2 + 1);
    let mut result = Vec::new();
    for index in 0..leading.iter().product() {
        let sample = |row: usize, column: usize| match row < matrix[0] && column < matrix[1] {
            true => f64::from(values[(index * matrix[0] + row) * matrix[1] + column]),
            false => 0.0,
        };
        let rows: Vec<_> = (0..height).map(|row| fft((0..width).map(|at| [sample(row, at), 0.0]).collect())).collect();
        let columns: Vec<_> = (0..kept).map(|at| fft(rows.iter().map(|row| row[at]).collect())).collect();
        result
            .extend((0..height).flat_map(|row| columns.iter().map(move |column| column[row].map(|part| part as f32))));
    }
    Tensor::from_vec(C64, [leading, &[height, kept]].concat(), result)
}

/// Of complex numbers, as many as a power of two.
fn fft(mut values: Vec<[f64; 2]>) -> Vec<[f64; 2]> {
    let half = values.len() / 2;
    if half == 0 {
        return values;
    }
    let [even, odd] = [0, 1].map(|first| fft(values[first..].iter().step_by(2).copied().collect()));
    for (k, (even, odd)) in even.into_iter().zip(odd).enumerate() {
        let (sin, cos) = (-PI * k as f64 / half as f64).sin_cos();
        let turned = [odd[0] * cos - odd[1] * sin, odd[0] * sin + odd[1] * cos];
        values[k] = [even[0] + turned[0], even[1] + turned[1]];
        values[k + half] = [even[0] - turned[0], even[1] - turned[1]];
    }
    values
}
