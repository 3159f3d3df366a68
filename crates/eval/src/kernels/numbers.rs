//! The two wide types in which plain kernels compute: `f64` for floats, and `i128` for integers and booleans.

use bytemuck::Pod;
use half::{bf16, f16};
use inseam_ir::DType;

use crate::buffer::{view, view_mut, zeroed};
use crate::error::Result;

/// A wide number takes up to 16 times the memory of a stored one, so large tensors are read in pieces of about so many.
pub const WIDENED_AT_ONCE: usize = 1 << 12;

pub trait Wide: Pod + PartialOrd + Send + Sync {
    const ZERO: Self;
    const ONE: Self;

    fn from_float(value: f64) -> Self;
    fn from_int(value: i128) -> Self;
    fn to_float(self) -> f64;
    /// What a cast to an integer type makes of it, before that wraps.
    fn to_int(self, dtype: DType) -> i128;
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    /// Integers round towards zero.
    fn over(self, count: usize) -> Self;

    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
}

impl Wide for f64 {
    const ZERO: f64 = 0.0;
    const ONE: f64 = 1.0;

    fn from_float(value: f64) -> f64 {
        value
    }

    fn from_int(value: i128) -> f64 {
        value as f64
    }

    fn to_float(self) -> f64 {
        self
    }

    /// C leaves numbers out of range open. Common CPUs wrap the narrow types; the wide ones saturate here.
    fn to_int(self, dtype: DType) -> i128 {
        match dtype {
            DType::I64 => (self as i64).into(),
            DType::U32 | DType::U64 => self as i128,
            _ => (self as i32).into(),
        }
    }

    fn plus(self, other: f64) -> f64 {
        self + other
    }

    fn times(self, other: f64) -> f64 {
        self * other
    }

    fn over(self, count: usize) -> f64 {
        self / count as f64
    }
}

impl Wide for i128 {
    const ZERO: i128 = 0;
    const ONE: i128 = 1;

    fn from_float(value: f64) -> i128 {
        value as i128
    }

    fn from_int(value: i128) -> i128 {
        value
    }

    fn to_float(self) -> f64 {
        i64::try_from(self).map_or_else(|_| self as f64, |narrow| narrow as f64)
    }

    fn to_int(self, _: DType) -> i128 {
        self
    }

    fn plus(self, other: i128) -> i128 {
        self.wrapping_add(other)
    }

    fn times(self, other: i128) -> i128 {
        self.wrapping_mul(other)
    }

    fn over(self, count: usize) -> i128 {
        self / count.max(1) as i128
    }
}

/// Calls a generic function with the wide type of a `DType`.
macro_rules! widened {
    ($dtype:expr, $function:ident($($argument:expr),*)) => {
        if $dtype.is_float() { $function::<f64>($($argument),*) } else { $function::<i128>($($argument),*) }
    };
}
pub(super) use widened;

/// The stored numbers of a numeric type.
pub fn read<W: Wide>(dtype: DType, bytes: &[u8]) -> Result<Vec<W>> {
    fn each<T: Pod, W>(bytes: &[u8], out: &mut [W], f: impl Fn(T) -> W) {
        out.iter_mut().zip(view::<T>(bytes)).for_each(|(out, &x)| *out = f(x));
    }
    let mut values = zeroed(bytes.len() / dtype.size())?;
    let out = &mut values[..];
    match dtype {
        DType::F16 => each(bytes, out, |x: f16| W::from_float(x.to_f64())),
        DType::BF16 => each(bytes, out, |x: bf16| W::from_float(x.to_f64())),
        DType::F32 => each(bytes, out, |x: f32| W::from_float(x.into())),
        DType::F64 => each(bytes, out, W::from_float),
        DType::I2 | DType::I4 | DType::I8 => each(bytes, out, |x: i8| W::from_int(x.into())),
        DType::I16 => each(bytes, out, |x: i16| W::from_int(x.into())),
        DType::I32 => each(bytes, out, |x: i32| W::from_int(x.into())),
        DType::I64 => each(bytes, out, |x: i64| W::from_int(x.into())),
        DType::U16 => each(bytes, out, |x: u16| W::from_int(x.into())),
        DType::U32 => each(bytes, out, |x: u32| W::from_int(x.into())),
        DType::U64 => each(bytes, out, |x: u64| W::from_int(x.into())),
        DType::Bool => each(bytes, out, |x: u8| W::from_int((x != 0).into())),
        _ => each(bytes, out, |x: u8| W::from_int(x.into())),
    }
    Ok(values)
}

/// Stores numbers as a cast does.
pub fn write<W: Wide>(dtype: DType, values: &[W], bytes: &mut [u8]) {
    fn each<T: Pod, W: Copy>(values: &[W], bytes: &mut [u8], f: impl Fn(W) -> T) {
        view_mut::<T>(bytes).iter_mut().zip(values).for_each(|(out, &x)| *out = f(x));
    }
    let spare_bits = 8usize.saturating_sub(dtype.bits());
    match (dtype, dtype.size()) {
        (DType::F16, _) => each(values, bytes, |x| f16::from_f64(x.to_float())),
        (DType::BF16, _) => each(values, bytes, |x| bf16::from_f64(x.to_float())),
        (DType::F32, _) => each(values, bytes, |x| x.to_float() as f32),
        (DType::F64, _) => each(values, bytes, W::to_float),
        (DType::Bool, _) => each(values, bytes, |x| u8::from(x != W::ZERO)),
        (DType::U4, _) => each(values, bytes, |x| x.to_int(dtype) as u8 & 0xf),
        (_, 1) => each(values, bytes, |x| (x.to_int(dtype) as i8) << spare_bits >> spare_bits),
        (_, 2) => each(values, bytes, |x| x.to_int(dtype) as u16),
        (_, 4) => each(values, bytes, |x| x.to_int(dtype) as u32),
        _ => each(values, bytes, |x| x.to_int(dtype) as u64),
    }
}

/// The least and the greatest number of a type.
pub fn limits<W: Wide>(dtype: DType) -> (W, W) {
    match dtype.bounds() {
        Some(_) if dtype == DType::U64 => (W::ZERO, W::from_int(u64::MAX.into())),
        Some((low, high)) => (W::from_int(low.into()), W::from_int(high.into())),
        None => (W::from_float(f64::NEG_INFINITY), W::from_float(f64::INFINITY)),
    }
}

/// NaN wins, here and in [`lesser`].
#[inline(always)]
#[allow(clippy::eq_op)]
pub fn greater<T: PartialOrd>(a: T, b: T) -> T {
    if (a > b) | (a != a) { a } else { b }
}

#[inline(always)]
#[allow(clippy::eq_op)]
pub fn lesser<T: PartialOrd>(a: T, b: T) -> T {
    if (a < b) | (a != a) { a } else { b }
}
