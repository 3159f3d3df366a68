use inseam_ir::{DType, Dim, Granularity};

use super::numbers::{WIDENED_AT_ONCE, Wide, limits, read, widened, write};
use super::parallel::{ELEMENT_COST, elementwise, piecewise};
use super::quantized::Grid;
use super::simd::{Isa, truncate, vectorized};
use super::{Arg, Kernel, KernelSpec, kernel, quantized};
use crate::error::{Result, fail};

pub fn cast(spec: &KernelSpec<'_>) -> Result<Kernel> {
    cast_between(spec.operands[0].dtype(), spec.result.dtype())
}

fn cast_between(from: DType, to: DType) -> Result<Kernel> {
    fn plain<W: Wide>(from: DType, to: DType) -> Result<Kernel> {
        kernel(move |inputs, out| {
            let mut pieces =
                inputs[0].chunks(WIDENED_AT_ONCE * from.size()).zip(out.chunks_mut(WIDENED_AT_ONCE * to.size()));
            pieces.try_for_each(|(bytes, out)| read::<W>(from, bytes).map(|values| write(to, &values, out)))
        })
    }
    match (from, to) {
        (DType::U8, DType::F32) => elementwise(|x: u8| f32::from(x)),
        (DType::I8, DType::F32) => elementwise(|x: i8| f32::from(x)),
        (DType::Bool, DType::F32) => elementwise(|x: u8| f32::from(u8::from(x != 0))),
        (DType::F32, DType::I8 | DType::U8) => elementwise(|x: f32| truncate(x) as u8),
        (DType::F32, DType::I32) => elementwise(truncate),
        (DType::U8, DType::I32) => elementwise(|x: u8| i32::from(x)),
        (DType::I8, DType::I32) => elementwise(|x: i8| i32::from(x)),
        (DType::I32, DType::I8 | DType::U8) => elementwise(|x: i32| x as u8),
        (DType::U16, DType::F32) => elementwise(|x: u16| f32::from(x)),
        (DType::I16, DType::F32) => elementwise(|x: i16| f32::from(x)),
        (DType::F32, DType::I16 | DType::U16) => elementwise(|x: f32| truncate(x) as u16),
        (DType::I32, DType::F32) => elementwise(|x: i32| x as f32),
        (DType::I64, DType::F32) => elementwise(|x: i64| x as f32),
        (DType::F16, DType::F32) => piecewise(ELEMENT_COST, |x, out| vectorized!(isa => isa.widen_floats(x, out))),
        (DType::F32, DType::F16) => piecewise(ELEMENT_COST, |x, out| vectorized!(isa => isa.narrow_floats(x, out))),
        _ => widened!(from, plain(from, to)),
    }
}

pub fn convert(from: &Arg, to: &Arg) -> Result<Kernel> {
    let is_plain = |arg: &Arg| !arg.is_quantized();
    match (Grid::of(from), Grid::of(to)) {
        _ if is_plain(from) && is_plain(to) => cast_between(from.dtype(), to.dtype()),
        (Some(source), Some(target)) => quantized::requantize(source, target, to.count()),
        (Some(grid), None) if grid.is_byte() && to.is_f32() => elementwise(move |x| grid.real(grid.load(x))),
        (None, Some(grid)) if from.is_f32() => quantized::quantize(grid, to.count()),
        _ => {
            let (source, target) = (Scales::of(from)?, Scales::of(to)?);
            let (from, to) = (from.dtype(), to.dtype());
            kernel(move |inputs, out| {
                let mut values = read::<f64>(from, inputs[0])?;
                source.apply(&mut values, |x, scale, zero_point| (x - zero_point) * scale);
                let (low, high) = limits::<f64>(to);
                // The quotient has the precision of the operand.
                let narrow = |x: f64| if from == DType::F32 { f64::from(x as f32) } else { x };
                target.apply(&mut values, |x, scale, zero_point| {
                    (narrow(x / scale).round() + zero_point).clamp(low, high)
                });
                write(to, &values, out);
                Ok(())
            })
        }
    }
}

/// Scales and zero points that take turns, each for `span` elements. Empty without quantization.
pub struct Scales {
    pairs: Vec<(f64, f64)>,
    span: usize,
}

impl Scales {
    pub fn of(arg: &Arg) -> Result<Scales> {
        let Some(quantization) = arg.element.quantization.as_ref().filter(|_| arg.is_quantized()) else {
            return Ok(Scales { pairs: Vec::new(), span: 1 });
        };
        let pairs: Vec<_> =
            quantization.scales.iter().zip(&quantization.zero_points).map(|(&s, &z)| (s, z as f64)).collect();
        let span = match quantization.granularity {
            Granularity::Tensor | Granularity::Axis(_) if pairs.len() == 1 => arg.count(),
            Granularity::Axis(axis) if arg.shape.get(axis) == Some(&pairs.len()) => arg.around(axis)[2],
            _ => fail!(Unsupported, "{} scales for a tensor of shape {:?}", pairs.len(), arg.shape),
        };
        Ok(Scales { pairs, span: span.max(1) })
    }

    /// The zero points of bytes, and for how many elements each holds.
    pub fn zero_points(&self) -> (Vec<i16>, usize) {
        match self.pairs[..] {
            [] => (vec![0], usize::MAX),
            _ => (self.pairs.iter().map(|&(_, zero_point)| zero_point as i16).collect(), self.span),
        }
    }

    /// Replaces each value by `f(value, scale, zero point)`.
    pub fn apply<T: Copy>(&self, values: &mut [T], f: impl Fn(T, f64, f64) -> T) {
        for (part, &(scale, zero_point)) in values.chunks_mut(self.span).zip(self.pairs.iter().cycle()) {
            part.iter_mut().for_each(|x| *x = f(*x, scale, zero_point));
        }
    }
}

pub fn dims(dims: &[Dim], spec: &KernelSpec<'_>) -> Result<Kernel> {
    let Some(lengths) = dims.iter().map(|dim| dim.fixed().map(i128::from)).collect::<Option<Vec<_>>>() else {
        fail!(Unsupported, "lengths that are not known");
    };
    let dtype = spec.result.dtype();
    kernel(move |_, out| {
        write(dtype, &lengths, out);
        Ok(())
    })
}
