//! Runs a model with some ops as another runtime might compute them, to see whether its outputs depend on that.

use inseam_ir::{DType, Dim, Graph, Node, Origin, TensorType};
use inseam_ops::{Binary, Dialect, Lowering, Op, OpSchema, Operand, Result, Selection, Val};
use inseam_rewrite::rounds_floats;

/// A format whose ops at some places give other results.
pub(crate) struct Perturbed<'a> {
    pub dialect: &'a dyn Dialect,
    /// Sorted.
    pub places: &'a [Origin],
    pub perturbation: Perturbation,
}

#[derive(Clone, Copy)]
pub(crate) enum Perturbation {
    /// Floats are a few units in the last place off.
    Rounding,
    /// A NaN is quantized to the last step, and not to the first.
    QuantizedNan,
}

/// 9x − 8x keeps the rounding error of 9x. It leaves small whole numbers alone, as any kernel would.
fn with_noise(cx: &mut Lowering<'_>, x: Val) -> Result<Val> {
    // Kernels for narrower floats compute in float32, and so round alike.
    if !matches!(cx.ty(x).dtype(), DType::F32 | DType::F64) {
        return Ok(x);
    }
    let mut times = |factor| cx.scalar_like(x, factor).and_then(|factor| cx.binary(Binary::Mul, x, factor));
    let (nine, eight) = (times(9.0)?, times(8.0)?);
    let perturbed = cx.binary(Binary::Sub, nine, eight)?;
    unless_nan(cx, perturbed, perturbed, x)
}

fn with_nan_last(cx: &mut Lowering<'_>, steps: Val) -> Result<Val> {
    let (real, dtype) = (cx.operand(0)?, cx.ty(steps).dtype());
    let Some((_, last)) = dtype.bounds().filter(|_| dtype.bits() >= 8 && cx.dims(real) == cx.dims(steps)) else {
        return Ok(steps);
    };
    let last = cx.scalar_like(steps, last as f64)?;
    unless_nan(cx, real, steps, last)
}

fn unless_nan(cx: &mut Lowering<'_>, tested: Val, usual: Val, otherwise: Val) -> Result<Val> {
    let is_number = cx.binary(Binary::Equal, tested, tested)?;
    cx.emit(Op::Select, &[is_number, usual, otherwise])
}

impl Dialect for Perturbed<'_> {
    fn define(&self, cx: &mut Lowering<'_>) -> Result<Vec<Val>> {
        let results = self.dialect.define(cx)?;
        let is_named = cx.node.location.origins().iter().any(|origin| self.places.binary_search(origin).is_ok());
        let perturb = match self.perturbation {
            Perturbation::Rounding if is_named && rounds_floats(cx) => with_noise,
            Perturbation::QuantizedNan if is_named => with_nan_last,
            _ => return Ok(results),
        };
        results.into_iter().map(|result| perturb(cx, result)).collect()
    }

    fn name(&self) -> &'static str {
        self.dialect.name()
    }

    fn ops(&self) -> Vec<&str> {
        self.dialect.ops()
    }

    fn schema(&self, op: &str) -> Option<OpSchema> {
        self.dialect.schema(op)
    }

    fn estimate(&self, cx: &Lowering<'_>, result: usize) -> Option<Vec<Dim>> {
        self.dialect.estimate(cx, result)
    }

    fn select(&self, op: &Op, operands: &[Operand<'_>], results: &[&TensorType]) -> Vec<Selection> {
        self.dialect.select(op, operands, results)
    }

    fn required_version(&self, graph: &Graph, node: &Node) -> u32 {
        self.dialect.required_version(graph, node)
    }

    fn first_release(&self, op: &str, version: u32) -> Option<[u32; 3]> {
        self.dialect.first_release(op, version)
    }
}
