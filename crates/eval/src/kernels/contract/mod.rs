//! Matrix products and convolutions.

mod finish;
mod layout;
mod tiles;

use inseam_ir::{DType, Granularity};
use inseam_ops::{Activations, Op};

use self::finish::{FloatFinish, Requantizer, Rounding};
use self::layout::Layout;
use self::tiles::{Factor, Panels, Rows};
use super::convert::Scales;
use super::numbers::{Wide, greater, lesser, read, widened, write};
use super::parallel::split;
use super::quantized::{Grid, Multiplier};
use super::simd::{LANES, vectorized};
use super::{Arg, Bounds, Kernel, Site, kernel, through, with_operand};
use crate::buffer::{Buffer, Scratch, view, view_mut, zeroed};
use crate::error::Result;

/// Depthwise sums of bytes are taken in float32. With up to this many taps they stay under 2²².
const MAX_FLOAT_TAPS: usize = 64;

pub fn prepare(op: &Op, site: &Site<'_>) -> Result<Kernel> {
    let (x, weights) = (&site.operands[0], &site.operands[1]);
    let dtype = site.result.dtype();
    if x.dtype().is_float() && weights.is_quantized() {
        return hybrid(op, site);
    }
    if site.is_quantized() {
        let layout = Layout::new(op, site)?;
        return match Quantized::of(op, site, &layout) {
            Some(quantized) => quantized.prepare(layout, site),
            None => through(DType::F32, op, site),
        };
    }
    if dtype.is_float() && site.operands.iter().any(|operand| operand.dtype() != dtype)
        || dtype.size() == 2 && dtype.is_float()
    {
        return through(if dtype == DType::F64 { dtype } else { DType::F32 }, op, site);
    }
    let layout = Layout::new(op, site)?;
    if dtype == DType::F32 && layout.depth() > 0 { float32(layout, site) } else { widened!(dtype, plain(layout, site)) }
}

/// Something made from one operand: once if that is constant or absent, else in each run.
struct Derived<T> {
    position: usize,
    ready: Option<T>,
    make: Box<Make<T>>,
}

type Make<T> = dyn Fn(&Layout, &[u8]) -> Result<T> + Send + Sync;

impl<T> Derived<T> {
    fn new(site: &Site<'_>, position: usize, layout: &Layout, make: Box<Make<T>>) -> Result<Derived<T>> {
        let bytes = site.operands.get(position).map_or(Some(&[][..]), |arg| Some(arg.constant.as_ref()?.bytes()));
        Ok(Derived { position, ready: bytes.map(|bytes| make(layout, bytes)).transpose()?, make })
    }

    fn get<'a>(&'a self, layout: &Layout, inputs: &[&[u8]], place: &'a mut Option<T>) -> Result<&'a T> {
        match &self.ready {
            Some(ready) => Ok(ready),
            None => Ok(place.insert((self.make)(layout, inputs[self.position])?)),
        }
    }
}

fn pack<T: Factor>(layout: &Layout, weights: &[T]) -> Result<Buffer> {
    let panels = Panels::new::<T>(layout);
    let mut packed = Buffer::zeroed(weights.len() / (layout.columns * layout.depth()) * panels.matrix_size())?;
    panels.pack(layout, weights, &mut packed);
    Ok(packed)
}

type BlockWork<'a, T> = dyn Fn(&Rows<'_, T>, &mut [u8]) -> Result<()> + Sync + 'a;

/// Calls `work` on blocks of rows that stay in the cache, with their part of `out`.
fn for_blocks<T: Factor>(
    layout: &Layout,
    staged: &[T],
    packed: &[u8],
    out: &mut [u8],
    work: &BlockWork<'_, T>,
) -> Result<()> {
    let (panels, row_size) = (Panels::new::<T>(layout), out.len() / layout.origins.len());
    let batch = layout.origins.len() / layout.matrices.len();
    let least = if layout.is_depthwise() { 12 } else { 48 };
    let block = (2048 / layout.columns).next_multiple_of(12).max(least);
    split(out, row_size, layout.columns * layout.depth(), &|mut row, mut out| {
        while !out.is_empty() {
            let count = block.min(batch - row % batch).min(out.len() / row_size);
            let packed = &packed[layout.matrices[row / batch] * panels.matrix_size()..];
            let (part, rest) = out.split_at_mut(count * row_size);
            work(&Rows { layout, panels, staged, packed, origins: &layout.origins[row..][..count] }, part)?;
            (row, out) = (row + count, rest);
        }
        Ok(())
    })
}

fn float32(layout: Layout, site: &Site<'_>) -> Result<Kernel> {
    let (bounds, has_finish) = (site.bounds, site.operands.len() > 2 || site.bounds != Bounds::NONE);
    let weights = Derived::new(site, 1, &layout, Box::new(|layout, bytes| pack::<f32>(layout, view(bytes))))?;
    let finish = Derived::new(site, 2, &layout, Box::new(move |_, bytes| Ok(FloatFinish::new(view(bytes), bounds))))?;
    let reads_in_place =
        layout.staging.is_identity() && (!layout.is_depthwise() || layout.columns.is_multiple_of(LANES));
    kernel(move |inputs, out| {
        let (mut packed, mut made, mut scratch) = (None, None, None);
        let (packed, finish) = (weights.get(&layout, inputs, &mut packed)?, finish.get(&layout, inputs, &mut made)?);
        let mut staged = view::<f32>(inputs[0]);
        if !reads_in_place {
            let padded = view_mut(scratch.insert(Scratch::of::<f32>(layout.staging.len + LANES)?));
            vectorized!(layout.staging.run(staged, padded, 0.0, |x| x));
            staged = padded;
        }
        for_blocks(&layout, staged, packed, out, &|rows, out| {
            rows.multiply(out);
            if has_finish {
                finish.apply(out);
            }
            Ok(())
        })
    })
}

/// Float activations with quantized weights.
fn hybrid(op: &Op, site: &Site<'_>) -> Result<Kernel> {
    let (x, inner) = (&site.operands[0], through(DType::F32, op, site)?);
    let (activations, rank) = match *op {
        Op::MatMul { activations, transpose_lhs, .. } => (activations, x.shape.len() - 1 - usize::from(transpose_lhs)),
        Op::Conv { activations, .. } | Op::ConvTranspose { activations, .. } => (activations, 0),
        _ => (Activations::AsGiven, 0),
    };
    if activations == Activations::AsGiven || x.count() == 0 {
        return Ok(inner);
    }
    let [_, length, stride] =
        if matches!(op, Op::MatMul { .. }) { x.around(rank) } else { [0, x.count() / x.shape[0], 1] };
    let dtype = x.dtype();
    let round = kernel(move |inputs, out| {
        let mut values = read::<f64>(dtype, inputs[0])?;
        for block in values.chunks_mut(length * stride) {
            (0..stride).for_each(|first| round_dynamically(&mut block[first..], stride, activations));
        }
        write(dtype, &values, out);
        Ok(())
    })?;
    with_operand(0, round, Arg::new(dtype, x.shape.clone()), inner)
}

/// Rounds every `stride`th value to an int8 grid that spans them all.
fn round_dynamically(values: &mut [f64], stride: usize, activations: Activations) {
    let (low, high) = values.iter().step_by(stride).fold((0.0f64, 0.0f64), |(low, high), &x| (low.min(x), high.max(x)));
    if low == high {
        return;
    }
    let (scale, inverse, zero_point, least) = if activations == Activations::DynamicSymmetric {
        let range = high.max(-low) as f32;
        (range / 127.0, 127.0 / range, 0.0, -127.0)
    } else {
        let scale = (high - low) / 255.0;
        let zero_point =
            if 128.0 - low / scale < 127.0 + high / scale { -128.0 - low / scale } else { 127.0 - high / scale };
        (scale as f32, 1.0 / scale as f32, zero_point.round().clamp(-128.0, 127.0) as f32, -128.0)
    };
    for x in values.iter_mut().step_by(stride) {
        *x = f64::from(((zero_point + *x as f32 * inverse).round().clamp(least, 127.0) - zero_point) * scale);
    }
}

/// The sums of a [`Layout`], one by one.
fn plain_sums<W: Wide>(layout: &Layout, x: &[W], weights: &[W], bias: &[W]) -> Result<Vec<W>> {
    let (mut staged, mut sums) = (zeroed(layout.staging.len)?, zeroed(layout.origins.len() * layout.columns)?);
    layout.staging.run(x, &mut staged, W::ZERO, |x| x);
    let (batch, group_columns) = (layout.origins.len() / layout.matrices.len(), layout.columns / layout.groups);
    for (index, sum) in sums.iter_mut().enumerate() {
        let (row, column) = (index / layout.columns, index % layout.columns);
        let origin = layout.origins[row] + column / group_columns * layout.run;
        let mut at = layout.matrices[row / batch] * layout.columns * layout.depth() + column * layout.column_stride;
        *sum = bias.get(column).copied().unwrap_or(W::ZERO);
        for offset in layout.taps.iter().flat_map(|tap| origin + tap..origin + tap + layout.run) {
            *sum = W::plus(*sum, staged[offset].times(weights[at]));
            at += layout.depth_stride;
        }
    }
    Ok(sums)
}

/// The operands less their zero points. The bias is empty if there is none.
fn centered<W: Wide>(args: &[Arg], inputs: &[&[u8]]) -> Result<[Vec<W>; 3]> {
    let mut operands: [Vec<W>; 3] = Default::default();
    for ((values, arg), bytes) in operands.iter_mut().zip(args).zip(inputs) {
        *values = read(arg.dtype(), bytes)?;
        Scales::of(arg)?.apply(values, |x, _, zero_point| x.plus(W::from_float(-zero_point)));
    }
    Ok(operands)
}

fn plain<W: Wide>(layout: Layout, site: &Site<'_>) -> Result<Kernel> {
    let (args, dtype) = (site.operands.to_vec(), site.result.dtype());
    let [low, high] = [site.bounds.low, site.bounds.high].map(|bound| W::from_float(bound.into()));
    kernel(move |inputs, out| {
        let [x, weights, bias] = centered::<W>(&args, inputs)?;
        let mut sums = plain_sums(&layout, &x, &weights, &bias)?;
        sums.iter_mut().for_each(|sum| *sum = lesser(greater(*sum, low), high));
        write(dtype, &sums, out);
        Ok(())
    })
}

/// A contraction of integers, whose bias has the scale of the products.
struct Quantized {
    from: Grid,
    to: Grid,
    /// One for each column.
    multipliers: Vec<Multiplier>,
    rounding: Rounding,
}

impl Quantized {
    fn of(op: &Op, site: &Site<'_>, layout: &Layout) -> Option<Quantized> {
        let (from, to, weights) = (Grid::of(&site.operands[0])?, Grid::of(site.result)?, &site.operands[1]);
        let quantization = weights.element.quantization.as_ref()?;
        let (low, high) = weights.dtype().bounds().filter(|_| weights.dtype().size() <= 2)?;
        let by_column = quantization.granularity == Granularity::Axis(layout.column_axis);
        let fits = (quantization.scales.len() == 1 || by_column && quantization.scales.len() == layout.columns)
            && quantization.zero_points.iter().all(|zero_point| (low..=high).contains(zero_point))
            && site.operands.get(2).is_none_or(|bias| bias.dtype().is_integer());
        let multiplier = |&scale: &f64| Multiplier::new(f64::from(from.scale) * scale / f64::from(to.scale));
        let multipliers = quantization.scales.iter().map(multiplier).cycle().take(layout.columns).collect();
        let rounding = match op {
            Op::MatMul { .. } => Rounding::Once,
            _ if layout.is_depthwise() => Rounding::TwiceAway,
            _ => Rounding::TwiceUp,
        };
        fits.then_some(Quantized { from, to: to.within(site.bounds), multipliers, rounding })
    }

    fn prepare(self, layout: Layout, site: &Site<'_>) -> Result<Kernel> {
        let is_narrow = self.from.is_byte() && site.operands[1].dtype().size() == 1 && layout.depth() > 0;
        match layout.is_depthwise() {
            false if is_narrow => self.bytes::<i16>(layout, site, |steps| steps as i16),
            true if is_narrow && layout.taps.len() <= MAX_FLOAT_TAPS => {
                self.bytes::<f32>(layout, site, |steps| steps as f32)
            }
            _ => self.plain(layout, site),
        }
    }

    fn plain(self, layout: Layout, site: &Site<'_>) -> Result<Kernel> {
        let args = site.operands.to_vec();
        kernel(move |inputs, out| {
            let [x, weights, bias] = centered::<i128>(&args, inputs)?;
            let mut sums = plain_sums(&layout, &x, &weights, &bias)?;
            for (sum, multiplier) in sums.iter_mut().zip(self.multipliers.iter().cycle()) {
                let steps = if self.from.is_byte() {
                    multiplier.apply(*sum as i32)
                } else {
                    multiplier.apply_wide(*sum as i64)
                };
                *sum = self.to.store(steps).into();
            }
            write(self.to.dtype, &sums, out);
            Ok(())
        })
    }

    /// Widens bytes to `T`, less their zero points, so that no product saturates and padding is zero.
    fn bytes<T: Factor>(
        self,
        layout: Layout,
        site: &Site<'_>,
        widen: impl Fn(i32) -> T + Copy + Send + Sync + 'static,
    ) -> Result<Kernel> {
        let Quantized { from, to, multipliers, rounding } = self;
        let (scales, is_signed) = (Scales::of(&site.operands[1])?, site.operands[1].dtype().is_signed_integer());
        let pack_weights = move |layout: &Layout, bytes: &[u8]| {
            let mut steps: Vec<i16> =
                bytes.iter().map(|&byte| if is_signed { (byte as i8).into() } else { byte.into() }).collect();
            scales.apply(&mut steps, |x, _, zero_point| x - zero_point as i16);
            pack(layout, &steps.into_iter().map(|steps| widen(steps.into())).collect::<Vec<T>>())
        };
        let bias_type = site.operands.get(2).map_or(DType::I32, Arg::dtype);
        let requantizer = move |layout: &Layout, bytes: &[u8]| {
            let mut bias: Vec<i32> = read::<i128>(bias_type, bytes)?.into_iter().map(|bias| bias as i32).collect();
            bias.resize(layout.columns, 0);
            Ok(Requantizer::new(&bias, &multipliers, rounding, to))
        };
        let weights = Derived::new(site, 1, &layout, Box::new(pack_weights))?;
        let requantizer = Derived::new(site, 2, &layout, Box::new(requantizer))?;
        kernel(move |inputs, out| {
            let (mut packed, mut made, mut scratch) = (None, None, Scratch::of::<T>(layout.staging.len + LANES)?);
            let (packed, finish) =
                (weights.get(&layout, inputs, &mut packed)?, requantizer.get(&layout, inputs, &mut made)?);
            let staged = view_mut::<T>(&mut scratch);
            vectorized!(
                layout.staging.run(inputs[0], staged, T::zeroed(), move |x| widen(from.load(x) - from.zero_point))
            );
            for_blocks(&layout, staged, packed, out, &|rows, out| {
                let mut sums = Scratch::of::<i32>(rows.origins.len() * layout.columns)?;
                rows.multiply(&mut sums);
                if layout.is_depthwise() {
                    finish::to_integers(&mut sums);
                }
                finish.apply(&mut sums, out);
                Ok(())
            })
        })
    }
}
