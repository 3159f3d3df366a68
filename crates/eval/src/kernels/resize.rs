use inseam_ir::DType;
use inseam_ops::{Coordinates, Op, Sampling};

use super::numbers::{read, write};
use super::simd::{vectorized, zip_inline};
use super::{Kernel, KernelSpec, index, kernel, quantized, through};
use crate::buffer::{Scratch, view, view_mut, zeroed};
use crate::error::{Result, fail};

/// One axis, from `from` elements to `to`. Coordinates are float32, as in the runtimes.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub from: usize,
    pub to: usize,
    pub coordinates: Coordinates,
}

impl Stretch {
    fn scale(self) -> f32 {
        match self.coordinates {
            Coordinates::AlignCorners if self.to > 1 => (self.from - 1) as f32 / (self.to - 1) as f32,
            _ => self.from as f32 / self.to as f32,
        }
    }

    fn offset(self) -> f32 {
        if self.coordinates == Coordinates::HalfPixel { 0.5 } else { 0.0 }
    }

    fn pick(self, sampling: Sampling, position: usize) -> usize {
        let scaled = (position as f32 + self.offset()) * self.scale();
        let picked = match (sampling, self.coordinates) {
            (Sampling::Nearest, Coordinates::HalfPixel) => scaled,
            (Sampling::Nearest, _) => scaled.round(),
            _ => scaled - self.offset(),
        };
        (picked as usize).min(self.from - 1)
    }

    /// The two neighbours, and the weight of the second. At an edge they are one element, and the weight means nothing.
    pub fn neighbours(self, position: usize) -> (usize, usize, f32) {
        let at = (position as f32 + self.offset()) * self.scale() - self.offset();
        let (low, high) = ((at as usize).min(self.from - 1), (at.ceil() as usize).min(self.from - 1));
        (low, high, at - low as f32)
    }
}

pub fn prepare(op: &Op, sampling: Sampling, coordinates: Coordinates, spec: &KernelSpec<'_>) -> Result<Kernel> {
    let (x, result) = (&spec.operands[0], spec.result);
    if x.count() == 0 {
        fail!(Invalid, "an empty tensor cannot be resized");
    }
    let stretch = |axis: usize| Stretch { from: x.shape[axis], to: result.shape[axis], coordinates };
    let is_spatial = |axis: usize| axis > 0 && axis + 1 < x.shape.len();
    if sampling != Sampling::Linear && x.element == result.element {
        return index::resample(
            x,
            &result.shape,
            |axis, i| if is_spatial(axis) { stretch(axis).pick(sampling, i) } else { i },
        );
    }
    if let Some(kernel) = quantized::bilinear(coordinates, spec) {
        return kernel;
    }
    if spec.is_quantized() || !x.dtype().is_float() {
        return through(DType::F32, op, spec);
    }
    let (mut shape, mut passes) = (x.shape.clone(), Vec::new());
    for axis in (0..shape.len()).rev().filter(|&axis| is_spatial(axis)) {
        let (outer, inner) = (shape[..axis].iter().product(), shape[axis + 1..].iter().product());
        shape[axis] = result.shape[axis];
        passes.push(Pass { outer, inner, stretch: stretch(axis) });
    }
    match x.dtype() {
        DType::F32 => {
            kernel(move |inputs, out| vectorized!(interpolate::<f32>(&passes, view(inputs[0]), view_mut(out))))
        }
        dtype => kernel(move |inputs, out| {
            let mut results = zeroed(out.len() / dtype.size())?;
            interpolate::<f64>(&passes, &read(dtype, inputs[0])?, &mut results)?;
            write(dtype, &results, out);
            Ok(())
        }),
    }
}

/// Interpolates along the middle axis of `[outer, length, inner]`.
struct Pass {
    outer: usize,
    inner: usize,
    stretch: Stretch,
}

trait Float: bytemuck::Pod + From<f32> + std::ops::Add<Output = Self> + std::ops::Mul<Output = Self> {}
impl Float for f32 {}
impl Float for f64 {}

#[inline(always)]
fn interpolate<T: Float>(passes: &[Pass], x: &[T], out: &mut [T]) -> Result<()> {
    let mut previous: Option<Scratch> = None;
    for (index, &Pass { outer, inner, stretch }) in passes.iter().enumerate() {
        let is_last = index + 1 == passes.len();
        let mut next = Scratch::of::<T>(if is_last { 0 } else { outer * stretch.to * inner })?;
        let source = previous.as_ref().map_or(x, |scratch| view(scratch));
        let target = if is_last { &mut *out } else { view_mut(&mut next) };
        let neighbours: Vec<_> = (0..stretch.to).map(|position| stretch.neighbours(position)).collect();
        for (source, target) in source.chunks(stretch.from * inner).zip(target.chunks_mut(stretch.to * inner)) {
            for (&(low, high, weight), target) in neighbours.iter().zip(target.chunks_exact_mut(inner)) {
                let weight = if low == high { 0.0 } else { weight };
                let (first, second) = (T::from(1.0 - weight), T::from(weight));
                zip_inline(&source[low * inner..], &source[high * inner..], target, |a, b| a * first + b * second);
            }
        }
        previous = Some(next);
    }
    if passes.is_empty() {
        out.copy_from_slice(x);
    }
    Ok(())
}
