//! Quantization to 16 bits and back, in floats that also hold in float16.
//!
//! The converted model may run on any device. As its ops state it, such quantization counts up to 65535, which is
//! infinity in float16, and often divides by a subnormal scale. So floats count steps from the zero point, and in bundles
//! where needed. A bundle is a power of two, so float32 gives the same bits.

use inseam_eval::{FLOAT16_MAX, FLOAT16_MIN_NORMAL};
use inseam_ir::{DType, Element};
use inseam_ops::{Binary, Program, Result, Unary, Val};

/// Float16 holds each integer up to this, and one over it as a normal number.
const BUNDLE: f64 = 1024.0;

#[derive(Clone, Copy)]
pub(super) struct WideSteps {
    dtype: DType,
    scale: f64,
    zero: f64,
    /// The first and the last step, from the zero point.
    ends: [f64; 2],
    /// How many steps count as one.
    unit: f64,
}

/// Floats that hold whole units, and the steps that are left if a unit has several.
#[derive(Clone, Copy)]
pub(super) struct Count {
    units: Val,
    rest: Option<Val>,
}

impl WideSteps {
    pub fn of(element: &Element) -> Option<WideSteps> {
        let ((scale, zero), (low, high)) = (element.per_tensor()?, element.dtype.bounds()?);
        let ends = [low, high].map(|end| (end - zero) as f64);
        let unit = if ends[1].max(-ends[0]) <= FLOAT16_MAX && scale >= FLOAT16_MIN_NORMAL { 1.0 } else { BUNDLE };
        (element.dtype.bits() == 16).then_some(WideSteps { dtype: element.dtype, scale, zero: zero as f64, ends, unit })
    }

    pub fn count_reals(self, out: &mut Program, x: Val) -> Result<Count> {
        let [low, high] = self.ends.map(|end| (end * self.scale) as f32);
        let clamped = out.unary(Unary::Clamp { low, high }, x)?;
        let exact = with(out, Binary::Div, clamped, self.scale * self.unit)?;
        let units = out.unary(Unary::Round, exact)?;
        // A bundle is an even number of steps, so ties go the same way.
        let rest = (self.unit > 1.0).then(|| {
            let steps = out.binary(Binary::Sub, exact, units).and_then(|it| with(out, Binary::Mul, it, self.unit))?;
            out.unary(Unary::Round, steps)
        });
        Ok(Count { units, rest: rest.transpose()? })
    }

    pub fn count_integers(self, out: &mut Program, x: Val) -> Result<Count> {
        let steps = out.cast(x, DType::I32).and_then(|x| with(out, Binary::Add, x, -self.zero))?;
        let units = with(out, Binary::Div, steps, self.unit)?;
        let rest = (self.unit > 1.0).then(|| {
            let rest = with(out, Binary::Mul, units, self.unit).and_then(|it| out.binary(Binary::Sub, steps, it))?;
            out.cast(rest, DType::F32)
        });
        Ok(Count { rest: rest.transpose()?, units: out.cast(units, DType::F32)? })
    }

    pub fn reals(self, out: &mut Program, Count { mut units, rest }: Count) -> Result<Val> {
        if let Some(rest) = rest {
            units = with(out, Binary::Mul, rest, 1.0 / self.unit).and_then(|it| out.binary(Binary::Add, units, it))?;
        }
        with(out, Binary::Mul, units, self.scale * self.unit)
    }

    pub fn integers(self, out: &mut Program, Count { units, rest }: Count) -> Result<Val> {
        let mut steps = out.cast(units, DType::I32).and_then(|units| with(out, Binary::Mul, units, self.unit))?;
        if let Some(rest) = rest {
            steps = out.cast(rest, DType::I32).and_then(|rest| out.binary(Binary::Add, steps, rest))?;
        }
        // Float16 may round an end outwards, and the cast would wrap.
        steps = with(out, Binary::Max, steps, self.ends[0]).and_then(|it| with(out, Binary::Min, it, self.ends[1]))?;
        with(out, Binary::Add, steps, self.zero).and_then(|steps| out.cast(steps, self.dtype))
    }
}

fn with(out: &mut Program, op: Binary, x: Val, number: f64) -> Result<Val> {
    match (op, number) {
        (Binary::Add, 0.0) | (Binary::Mul | Binary::Div, 1.0) => Ok(x),
        _ => out.scalar_like(x, number).and_then(|number| out.binary(op, x, number)),
    }
}
