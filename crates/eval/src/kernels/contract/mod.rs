//! Matrix products and convolutions.

mod blocks;
mod hybrid;
mod in_place;
mod integer;
mod layout;
mod plain;
mod rounding;
mod scatter;
mod tiles;
mod words;

use inseam_ir::DType;
use inseam_ops::Op;

use self::layout::Layout;
use self::rounding::Scaling;
use super::{Arg, Bounds, Kernel, KernelSpec, kernel, through};
use crate::error::Result;

/// The kernel holds constant weights itself, in whatever form it needs, and ignores what it is given in their place.
pub fn prepare(op: &Op, spec: &KernelSpec<'_>) -> Result<Kernel> {
    let dtype = spec.result.dtype();
    if spec.operands[0].dtype().is_float() && spec.operands[1].is_quantized() {
        return holding_weights(spec, hybrid::prepare(op, spec)?);
    }
    let is_mixed = spec.operands.iter().any(|operand| operand.dtype() != dtype);
    if dtype.is_float() && (is_mixed || dtype.size() < size_of::<f32>()) {
        return holding_weights(spec, through(if dtype == DType::F64 { dtype } else { DType::F32 }, op, spec)?);
    }
    if let (DType::F32, Op::ConvTranspose { window, groups: 1, .. }) = (dtype, op)
        && scatter::pays(window, spec)
    {
        return scatter::prepare(window, spec);
    }
    let (layout, bounds) = (Layout::new(op, spec)?, spec.bounds);
    match dtype {
        DType::I32 if integer::gives_sums(spec) => match layout.depth() > 0 && bounds == Bounds::NONE {
            true => holding_weights(spec, integer::prepare_sums(layout, spec)?),
            false => holding_weights(spec, plain::prepare::<i128>(layout, spec)?),
        },
        _ if spec.is_quantized() => match Scaling::of(op, spec, &layout) {
            Some(scaling) => holding_weights(spec, integer::prepare(scaling, layout, spec)?),
            None => holding_weights(spec, through(DType::F32, op, spec)?),
        },
        DType::F32 if layout.depth() > 0 => {
            words::prepare(layout, spec, move |sum: f32, bias| bounds.apply(sum + bias))
        }
        DType::I32 if layout.depth() > 0 && !is_mixed && bounds == Bounds::NONE => {
            words::prepare(layout, spec, i32::wrapping_add)
        }
        DType::F32 | DType::F64 => holding_weights(spec, plain::prepare::<f64>(layout, spec)?),
        _ => holding_weights(spec, plain::prepare::<i128>(layout, spec)?),
    }
}

/// Whether the kernel takes its weights as a file has them: unaligned, and a filter with its taps last.
pub fn packs_any_weights<'a>(op: &Op, mut args: impl Iterator<Item = &'a Arg>) -> bool {
    matches!(op, Op::MatMul { .. } | Op::Conv { .. })
        && args.all(|arg| arg.element == DType::F32.into() && arg.count() > 0)
}

/// For a kernel that may read its weights in each run.
fn holding_weights(spec: &KernelSpec<'_>, inner: Kernel) -> Result<Kernel> {
    let Some(weights) = spec.operands[1].constant.clone() else { return Ok(inner) };
    kernel(move |inputs, out| {
        let operands = [inputs[0], weights.bytes(), inputs.get(2).copied().unwrap_or_default()];
        inner(&operands[..inputs.len()], out)
    })
}

/// Something made from one operand: once if that is constant or absent, else in each run.
struct Derived<T> {
    position: usize,
    ready: Option<T>,
    make: Box<Make<T>>,
}

type Make<T> = dyn Fn(&Layout, &[u8]) -> Result<T> + Send + Sync;

impl<T> Derived<T> {
    fn new(spec: &KernelSpec<'_>, position: usize, layout: &Layout, make: Box<Make<T>>) -> Result<Derived<T>> {
        let bytes = spec.operands.get(position).map_or(Some(&[][..]), |arg| Some(arg.constant.as_ref()?.bytes()));
        Ok(Derived { position, ready: bytes.map(|bytes| make(layout, bytes)).transpose()?, make })
    }

    fn get<'a>(&'a self, layout: &Layout, inputs: &[&[u8]], place: &'a mut Option<T>) -> Result<&'a T> {
        match &self.ready {
            Some(ready) => Ok(ready),
            None => Ok(place.insert((self.make)(layout, inputs[self.position])?)),
        }
    }
}
