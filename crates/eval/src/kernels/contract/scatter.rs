//! Transposed convolutions with strides. Windows over the input with its gaps would multiply mostly zeros, so each
//! input position is multiplied by the whole filter, and the products are added up where they land.

use inseam_ir::DType;
use inseam_ops::{Op, WindowAxis};

use crate::buffer::{Scratch, view, view_mut, zeroed};
use crate::error::Result;
use crate::kernels::parallel::{ELEMENT_COST, split};
use crate::kernels::simd::{update_inline, vectorized};
use crate::kernels::{Arg, Bounds, Kernel, KernelSpec, folded, kernel, movement, with_operand};

/// The products of a larger convolution are not held all at once.
const MAX_PRODUCTS: usize = 1 << 26;

/// For ungrouped float32 operands.
pub fn pays(window: &[WindowAxis], spec: &KernelSpec<'_>) -> bool {
    let (x, filter) = (&spec.operands[0], &spec.operands[1]);
    let channels = x.shape[x.shape.len() - 1];
    let fits = x.count() > 0 && (x.count() / channels).saturating_mul(filter.count() / channels) <= MAX_PRODUCTS;
    fits && spec.result.count() <= MAX_PRODUCTS && window.iter().any(|axis| axis.stride > 1)
}

pub fn prepare(window: &[WindowAxis], spec: &KernelSpec<'_>) -> Result<Kernel> {
    let (x, filter) = (&spec.operands[0], &spec.operands[1]);
    let (columns, channels) = (filter.shape[0], x.shape[x.shape.len() - 1]);
    let (rows, taps) = (x.count() / channels, filter.count() / columns / channels);
    let by_tap = movement::transpose(&Arg::new(DType::F32, vec![columns, taps, channels]), &[1, 0, 2])?;
    let weights = folded(&by_tap, filter, Arg::new(DType::F32, vec![taps * columns, channels]))?;
    let (operands, products) = (
        [Arg::new(DType::F32, vec![rows, channels]), weights.clone()],
        Arg::new(DType::F32, vec![rows, taps * columns]),
    );
    let (activations, rescaling) = Default::default();
    let product = Op::MatMul { transpose_lhs: false, transpose_rhs: true, activations, rescaling };
    let multiply = super::prepare(
        &product,
        &KernelSpec { operands: &operands, result: &products, bounds: Bounds::NONE, which: 0 },
    )?;
    let multiply = if weights.constant.is_some() { multiply } else { with_operand(1, by_tap, weights, multiply)? };
    let (landings, bounds) = (Landings::new(window, &x.shape, &spec.result.shape)?, spec.bounds);
    let cost = ELEMENT_COST * columns.max(products.count() / (landings.starts.len() - 1));
    kernel(move |inputs, out| {
        let mut scratch = Scratch::of::<u8>(products.byte_size())?;
        multiply(&inputs[..2], &mut scratch)?;
        let (products, bias) = (view::<f32>(&scratch), inputs.get(2).map(|bias| view::<f32>(bias)));
        split(out, columns * size_of::<f32>(), cost, &|first, out| {
            vectorized!(for (position, sums) in (first..).zip(view_mut::<f32>(out).chunks_exact_mut(columns)) {
                sums.fill(0.0);
                for &source in landings.at(position) {
                    update_inline(sums, &products[source as usize * columns..], |sum, product| sum + product);
                }
                if let Some(bias) = bias {
                    update_inline(sums, bias, |sum, bias| sum + bias);
                }
                sums.iter_mut().for_each(|sum| *sum = bounds.apply(*sum));
            });
            Ok(())
        })
    })
}

/// For each position of the result, the products that land on it. Those are numbered by input position and tap.
struct Landings {
    starts: Vec<u32>,
    sources: Vec<u32>,
}

impl Landings {
    fn new(window: &[WindowAxis], input: &[usize], result: &[usize]) -> Result<Landings> {
        // Each input position and tap that lands inside the result, with where.
        let mut pairs: Vec<[u32; 3]> = (0..input[0] as u32).map(|batch| [batch, 0, batch]).collect();
        for ((axis, &from), &to) in window.iter().zip(&input[1..]).zip(&result[1..]) {
            let own = (0..from as i64).flat_map(|i| (0..axis.size).map(move |tap| (i, tap))).filter_map(|(i, tap)| {
                let at = u32::try_from(i * axis.stride + tap * axis.dilation - axis.before).ok()?;
                (at < to as u32).then_some([i as u32, tap as u32, at])
            });
            let (own, lengths) = (Vec::from_iter(own), [from as u32, axis.size as u32, to as u32]);
            let nested = |outer: [u32; 3]| own.iter().map(move |own| [0, 1, 2].map(|i| outer[i] * lengths[i] + own[i]));
            pairs = pairs.into_iter().flat_map(nested).collect();
        }
        let taps: u32 = window.iter().map(|axis| axis.size as u32).product();
        let mut starts = zeroed::<u32>(result[..result.len() - 1].iter().product::<usize>() + 1)?;
        pairs.iter().for_each(|&[.., at]| starts[at as usize] += 1);
        (1..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
        let mut sources = zeroed(pairs.len())?;
        for &[position, tap, at] in pairs.iter().rev() {
            starts[at as usize] -= 1;
            sources[starts[at as usize] as usize] = position * taps + tap;
        }
        Ok(Landings { starts, sources })
    }

    fn at(&self, position: usize) -> &[u32] {
        &self.sources[self.starts[position] as usize..self.starts[position + 1] as usize]
    }
}
