//! Quantized contractions. Factors are widened less their zero points, so no product saturates and padding is zero.

use inseam_ir::{DType, Element};
use inseam_ops::Rescaling;

use super::blocks::{self, Input, repeated};
use super::layout::Layout;
use super::rounding::Scaling;
use super::tiles::{Factor, Rows, pack};
use super::{Derived, in_place, plain};
use crate::buffer::{Buffer, Scratch, view, view_mut};
use crate::error::Result;
use crate::kernels::convert::Scales;
use crate::kernels::math::nearest_int;
use crate::kernels::numbers::{read, write};
use crate::kernels::quantized::{Grid, Rescaler};
use crate::kernels::simd::{Isa, LANES, map_inline, vectorized, zip_inline};
use crate::kernels::{Arg, Kernel, KernelSpec, kernel};

/// Depthwise sums of bytes are taken in float32. With up to this many taps they stay under 2²².
const MAX_FLOAT_TAPS: usize = 64;
/// With up to this many terms, sums of products of bytes fit 32 bits.
const MAX_EXACT_DEPTH: usize = 1 << 15;

pub fn prepare(scaling: Scaling, layout: Layout, spec: &KernelSpec<'_>) -> Result<Kernel> {
    let most = match layout.is_depthwise() {
        true => MAX_FLOAT_TAPS,
        false if scaling.is_narrow() => usize::MAX,
        false => MAX_EXACT_DEPTH,
    };
    if spec.operands[1].dtype().size() > 1 || !(1..=most).contains(&layout.depth()) {
        let args = spec.operands.to_vec();
        return kernel(move |inputs, out| {
            let mut sums = plain::sums::<i128>(&layout, &args, inputs)?;
            for (sum, column) in sums.iter_mut().zip(scaling.columns.iter().cycle()) {
                *sum = scaling.finish(column, *sum as i64).into();
            }
            write(scaling.to.dtype, &sums, out);
            Ok(())
        });
    }
    if layout.is_depthwise() { tiled::<f32>(scaling, layout, spec) } else { tiled::<i16>(scaling, layout, spec) }
}

/// Whether int16 meets bytes, all with a scale of 1, and the result is their sums as they are.
pub fn gives_sums(spec: &KernelSpec<'_>) -> bool {
    let [x, weights] = spec.operands else { return false };
    let has_unit_scales = weights.element.quantization.as_ref().is_some_and(|it| it.scales.iter().all(|&it| it == 1.0));
    x.element == Element::quantized(DType::I16, 1.0, 0)
        && weights.dtype().is_integer()
        && weights.dtype().size() == 1
        && has_unit_scales
        && spec.result.element == DType::I32.into()
}

/// For the forms that [`gives_sums`] names. The sums wrap.
pub fn prepare_sums(layout: Layout, spec: &KernelSpec<'_>) -> Result<Kernel> {
    fn with<T: Factor>(layout: Layout, spec: &KernelSpec<'_>) -> Result<Kernel> {
        let weights = packed_weights::<T>(&layout, spec)?;
        kernel(move |inputs, out| {
            let (mut packed, widen) = (None, |x: i16| T::from_int(x.into()));
            let stage = |_, start, out: &mut [T]| {
                vectorized!(layout.staging.run(view(inputs[0]), start, out, T::zeroed(), widen))
            };
            let (input, packed) =
                (Input::Staged { planes: 1, stage: &stage }, weights.get(&layout, inputs, &mut packed)?);
            blocks::for_each(&layout, input, packed, out, &|rows, out| {
                rows[0].multiply(out);
                Ok(())
            })
        })
    }
    let (zero_points, span) = Scales::of(&spec.operands[1])?.zero_points();
    let is_by_column = zero_points.len() == 1 || (span == 1 && zero_points.len() == layout.columns);
    if is_by_column && spec.operands[1].constant.is_none() && in_place::pays_for_bytes(&layout) {
        let zero_points = zero_points.repeat(layout.columns / zero_points.len());
        let centring = Centring::of(&spec.operands[1]);
        return kernel(move |inputs, out| {
            let weights = in_place::Bytes { stored: inputs[1], zero_points: &zero_points, centring };
            in_place::multiply_bytes(&layout, view(inputs[0]), weights, out)
        });
    }
    if layout.is_depthwise() { with::<i32>(layout, spec) } else { with::<i16>(layout, spec) }
}

/// Reads weights that are bytes. It holds their sign bit, if they have one.
#[derive(Clone, Copy)]
pub struct Centring(i16);

impl Centring {
    fn of(weights: &Arg) -> Centring {
        Centring(i16::from(weights.dtype().is_signed_integer()) << 7)
    }

    #[inline(always)]
    pub fn steps(self, byte: u8, zero_point: i16) -> i16 {
        (i16::from(byte) ^ self.0) - self.0 - zero_point
    }
}

/// Int16 inputs whose sums may outgrow their type are split into two planes: the low bytes and the high ones.
fn tiled<T: Factor>(scaling: Scaling, layout: Layout, spec: &KernelSpec<'_>) -> Result<Kernel> {
    let from = scaling.from;
    let fits = from.is_byte() || (scaling.is_narrow() && !layout.is_depthwise() && from.zero_point == 0);
    let planes = if fits { 1 } else { 2 };
    let weights = packed_weights::<T>(&layout, spec)?;
    let bias_type = spec.operands.get(2).map_or(DType::I32, Arg::dtype);
    let finish = move |_: &Layout, bytes: &[u8]| Ok(Finish::new(scaling.clone(), &read(bias_type, bytes)?, fits));
    let finish = Derived::new(spec, 2, &layout, Box::new(finish))?;
    kernel(move |inputs, out| {
        let (mut packed, mut made) = (None, None);
        let (packed, finish) = (weights.get(&layout, inputs, &mut packed)?, finish.get(&layout, inputs, &mut made)?);
        let stage = |plane, start, out: &mut [T]| {
            let (shift, mask) = if planes == 2 && plane == 0 { (0, 0xff) } else { (8 * plane, -1) };
            let byte = move |x: u8| T::from_int(from.load(x) - from.zero_point);
            let short = move |x: i16| T::from_int(((i32::from(x) - from.zero_point) >> shift) & mask);
            match from.is_byte() {
                true => vectorized!(layout.staging.run(inputs[0], start, out, T::zeroed(), byte)),
                false => vectorized!(layout.staging.run(view(inputs[0]), start, out, T::zeroed(), short)),
            }
        };
        blocks::for_each(&layout, Input::Staged { planes, stage: &stage }, packed, out, &|rows, out| {
            finish.run(rows, out)
        })
    })
}

fn packed_weights<T: Factor>(layout: &Layout, spec: &KernelSpec<'_>) -> Result<Derived<Buffer>> {
    let ((zero_points, span), centring) =
        (Scales::of(&spec.operands[1])?.zero_points(), Centring::of(&spec.operands[1]));
    let make = move |layout: &Layout, bytes: &[u8]| {
        let mut scratch = Scratch::of::<i16>(bytes.len())?;
        let steps = view_mut::<i16>(&mut scratch);
        let centred = move |byte, zero_point| centring.steps(byte, zero_point);
        vectorized!(match span {
            1 =>
                for (bytes, steps) in bytes.chunks(zero_points.len()).zip(steps.chunks_mut(zero_points.len())) {
                    zip_inline(bytes, &zero_points, steps, centred);
                },
            _ =>
                for ((bytes, steps), &zero_point) in
                    bytes.chunks(span).zip(steps.chunks_mut(span)).zip(zero_points.iter().cycle())
                {
                    map_inline(bytes, steps, |byte| centred(byte, zero_point));
                },
        });
        match bytemuck::try_cast_slice(steps) {
            Ok(steps) if T::PER_WORD == 2 => pack::<T>(layout, steps),
            _ => pack(layout, &Vec::from_iter(steps.iter().map(|&steps| T::from_int(steps.into())))),
        }
    };
    Derived::new(spec, 1, layout, Box::new(make))
}

/// Adds the bias to sums and brings them to the result's grid.
enum Finish {
    /// For each vector of sums in a few rows.
    Vectors(Vec<([i32; LANES], Rescaler)>, Grid),
    Scalars(Vec<i64>, Scaling),
}

impl Finish {
    fn new(scaling: Scaling, bias: &[i128], has_one_plane: bool) -> Finish {
        let bias: Vec<i64> = (0..scaling.columns.len()).map(|i| bias.get(i).map_or(0, |&bias| bias as i64)).collect();
        if !(has_one_plane && scaling.is_narrow()) {
            return Finish::Scalars(bias, scaling);
        }
        let (bias, columns) = (repeated(&bias), repeated(&scaling.columns));
        let vectors = bias.as_chunks::<LANES>().0.iter().zip(columns.as_chunks::<LANES>().0).map(|(bias, columns)| {
            let lanes = columns.map(|column| (column.multiplier, column.rescaling == Rescaling::HalvesAway));
            (bias.map(|bias| bias as i32), Rescaler::new(lanes))
        });
        Finish::Vectors(vectors.collect(), scaling.to)
    }

    fn run<T: Factor>(&self, planes: &[Rows<'_, T>], out: &mut [u8]) -> Result<()> {
        let count = planes[0].range.len() * planes[0].layout.columns;
        let padded = count.next_multiple_of(LANES);
        let mut scratch = Scratch::of::<i32>(planes.len() * padded)?;
        for (rows, sums) in planes.iter().zip(scratch.chunks_mut(padded * size_of::<i32>())) {
            rows.multiply(sums);
            if rows.layout.is_depthwise() {
                vectorized!(view_mut::<i32>(sums).iter_mut().for_each(|sum| *sum = nearest_int(bytemuck::cast(*sum))));
            }
        }
        let (sums, high) = view_mut::<i32>(&mut scratch).split_at_mut(padded);
        match self {
            Finish::Vectors(vectors, to) => vectorized!(isa => {
                rescale(isa, sums.as_chunks_mut().0, vectors, *to);
                to.write(sums, out);
            }),
            Finish::Scalars(bias, scaling) => {
                for (i, (sum, (bias, column))) in
                    sums.iter_mut().zip(bias.iter().zip(&scaling.columns).cycle()).enumerate()
                {
                    let whole = i64::from(*sum) + high.get(i).map_or(0, |&high| i64::from(high) << 8);
                    *sum = scaling.finish(column, whole.wrapping_add(*bias));
                }
                scaling.to.write(sums, out);
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn rescale<I: Isa>(isa: I, sums: &mut [[i32; LANES]], vectors: &[([i32; LANES], Rescaler)], to: Grid) {
    for part in sums.chunks_mut(vectors.len()) {
        for (sum, (bias, rescaler)) in part.iter_mut().zip(vectors) {
            let steps = rescaler.apply(isa, isa.add(bytemuck::cast(*sum), bytemuck::cast(*bias)));
            *sum = bytemuck::cast(to.store_lanes(isa, steps));
        }
    }
}
