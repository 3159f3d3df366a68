//! The discrete Fourier transform, in double precision.

use std::f64::consts::TAU;

use inseam_ir::Tensor;

type Complex = [f64; 2];

/// Of a signal that has passed the type rule of [`inseam_ops::Op::Fourier`].
pub(crate) fn transform(signal: &Tensor, inverse: bool, bins: usize) -> Tensor {
    let (leading, &[length, parts]) = signal.shape().split_last_chunk().expect("the type rule asks for two axes");
    let (sign, scale) = if inverse { (1.0, 1.0 / length as f64) } else { (-1.0, 1.0) };
    let roots = Vec::from_iter((0..length).map(|turn| unit_root(turn, length, sign)));
    let (mut spectra, mut spectrum) = (Vec::new(), vec![[0.0; 2]; length]);
    for row in signal.to_floats().unwrap_or_default().chunks(length * parts) {
        let row = Vec::from_iter(row.chunks(parts).map(|number| [number[0], number.get(1).map_or(0.0, |&part| part)]));
        decimate(&row, 1, &roots, &mut spectrum);
        spectra.extend(spectrum[..bins].as_flattened().iter().map(|part| part * scale));
    }
    Tensor::from_floats(signal.dtype(), [leading, &[bins, 2]].concat(), &spectra)
}

/// Exact at the quarters, so that parts which are zero in theory are so here.
fn unit_root(turn: usize, length: usize, sign: f64) -> Complex {
    let angle = sign * TAU * turn as f64 / length as f64;
    [libm::cos(angle), libm::sin(angle)].map(|part| if (4 * turn).is_multiple_of(length) { part.round() } else { part })
}

/// Transforms every `stride`th sample, from the transforms of as many interleaved parts as its least prime factor.
fn decimate(samples: &[Complex], stride: usize, roots: &[Complex], out: &mut [Complex]) {
    let length = out.len();
    let Some(radix) = (2..=length).find(|&factor| length.is_multiple_of(factor)) else { return out[0] = samples[0] };
    let part = length / radix;
    for (first, stretch) in out.chunks_mut(part).enumerate() {
        decimate(&samples[first * stride..], stride * radix, roots, stretch);
    }
    if radix == 2 {
        let (even, odd) = out.split_at_mut(part);
        for ((even, odd), [c, d]) in even.iter_mut().zip(odd).zip(roots.iter().step_by(stride)) {
            let ([re, im], [a, b]) = (*even, *odd);
            let turned = [a * c - b * d, a * d + b * c];
            (*even, *odd) = ([re + turned[0], im + turned[1]], [re - turned[0], im - turned[1]]);
        }
        return;
    }
    let mut column = vec![[0.0; 2]; radix];
    for bin in 0..part {
        column.iter_mut().zip(out[bin..].iter().step_by(part)).for_each(|(own, found)| *own = *found);
        for frequency in (bin..length).step_by(part) {
            let terms = column.iter().enumerate().map(|(at, term)| (term, roots[at * frequency % length * stride]));
            out[frequency] =
                terms.fold([0.0; 2], |[re, im], ([a, b], [c, d])| [re + a * c - b * d, im + a * d + b * c]);
        }
    }
}

#[cfg(test)]
mod tests {
    use inseam_ir::DType;

    use super::*;

    #[test]
    fn any_length_agrees_with_the_definition() {
        for length in [1, 2, 7, 12, 16, 45] {
            let samples = Vec::from_iter((0..length).map(|at| (at as f64).sqrt() - 2.0));
            let spectrum = transform(&Tensor::from_floats(DType::F64, vec![length, 1], &samples), false, length);
            for (bin, found) in spectrum.to_floats().unwrap().chunks(2).enumerate() {
                let angle = |at: usize| -TAU * (at * bin) as f64 / length as f64;
                let sum = |part: fn(f64) -> f64| (0..length).map(|at| samples[at] * part(angle(at))).sum::<f64>();
                assert!(
                    (found[0] - sum(f64::cos)).abs() + (found[1] - sum(f64::sin)).abs() < 1e-9,
                    "{bin} of {length}"
                );
            }
            let back = transform(&spectrum, true, length).to_floats().unwrap();
            assert!(back.chunks(2).zip(&samples).all(|(found, sample)| (found[0] - sample).abs() < 1e-9));
        }
    }
}
