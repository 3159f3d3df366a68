//! Bounds on the values that tensors can hold: proven from the graph or declared, never sampled.

use inseam_ir::{DType, Element, Graph, GraphId, IdMap, IdTable, Module, Tensor, ValueId};
use inseam_ops::{Binary, Instr, Op, Program, Reduction, Unary, Val, lower_node};

use crate::Settings;

/// Closed bounds on real values. They say nothing of NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

/// Larger constants are weights, whose bounds no rewrite needs.
const MAX_SCANNED_ELEMENTS: usize = 1 << 12;

/// Covers the rounding of a float op, at half precision too.
const FLOAT_SLACK: f64 = 1e-3;

impl Interval {
    pub const fn new(low: f64, high: f64) -> Interval {
        Interval { low, high }
    }

    pub(crate) fn of_element(element: &Element) -> Interval {
        let (scale, zero_point) = element.per_tensor().unwrap_or((1.0, 0));
        match element.dtype.bounds() {
            Some((low, high)) if element.per_tensor().is_some() || !element.is_quantized() => {
                let high = if element.dtype == DType::U64 { u64::MAX as f64 } else { high as f64 };
                Interval::around([low as f64, high].map(|stored| scale * (stored - zero_point as f64)))
            }
            _ => Interval::new(f64::NEG_INFINITY, f64::INFINITY),
        }
    }

    pub(crate) fn of_tensor(tensor: &Tensor) -> Interval {
        let scanned = !tensor.element().is_quantized() && (1..=MAX_SCANNED_ELEMENTS).contains(&tensor.element_count());
        scanned.then(|| tensor.to_floats()).flatten().map_or(Interval::of_element(tensor.element()), Interval::around)
    }

    pub(crate) fn within(self, other: Interval) -> bool {
        other.low <= self.low && self.high <= other.high
    }

    pub(crate) fn magnitude(self) -> f64 {
        self.low.abs().max(self.high.abs())
    }

    fn around(points: impl IntoIterator<Item = f64>) -> Interval {
        let (mut low, mut high, mut has_nan) = (f64::INFINITY, f64::NEG_INFINITY, false);
        for point in points {
            (low, high) = (if point < low { point } else { low }, if point > high { point } else { high });
            has_nan |= point.is_nan();
        }
        if has_nan { Interval::new(f64::NEG_INFINITY, f64::INFINITY) } else { Interval::new(low, high) }
    }

    fn hull(self, other: Interval) -> Interval {
        Interval::around([self.low, self.high, other.low, other.high])
    }

    /// For a function that is monotonic in each argument.
    fn corners(self, other: Interval, f: impl Fn(f64, f64) -> f64) -> Interval {
        Interval::around([
            f(self.low, other.low),
            f(self.low, other.high),
            f(self.high, other.low),
            f(self.high, other.high),
        ])
    }

    fn map(self, monotonic: impl Fn(f64) -> f64) -> Interval {
        Interval::around([monotonic(self.low), monotonic(self.high)])
    }
}

/// The bounds of each value of a program.
pub(crate) fn of_program(program: &Program, inputs: &[Interval]) -> IdMap<Val, Interval> {
    let mut known: IdMap<Val, Interval> = program.inputs().iter().copied().zip(inputs.iter().copied()).collect();
    known.extend(program.vals().filter_map(|val| Some((val, Interval::of_tensor(program.tensor(val)?)))));
    for instr in program.instrs() {
        let operands: Vec<Interval> = instr.operands.iter().map(|val| known[val]).collect();
        for (position, &result) in instr.results.iter().enumerate() {
            let (element, computed) = (program.element(result), transfer(program, instr, position, &operands));
            let all = Interval::of_element(&element);
            let bounds = match computed {
                Some(bounds) if element.dtype.is_float() => bounds
                    .hull(bounds.map(|end| end * (1.0 + FLOAT_SLACK)))
                    .hull(bounds.map(|end| end * (1.0 - FLOAT_SLACK))),
                // An integer result that leaves its type wraps to anywhere.
                Some(bounds) if !element.is_quantized() && bounds.within(all) => bounds,
                _ => all,
            };
            known.insert(result, bounds);
        }
    }
    known
}

fn transfer(program: &Program, instr: &Instr, result: usize, operands: &[Interval]) -> Option<Interval> {
    let x = *operands.first()?;
    let (from, to) = (program.ty(instr.operands[0]), program.ty(instr.results[result]));
    let length = |axis: usize| from.dims()[axis].fixed().map(|length| length as f64);
    match &instr.op {
        Op::Unary(op) if to.dtype() != DType::Bool => unary(*op, x),
        Op::Binary(op) if to.dtype() != DType::Bool => binary(*op, x, operands[1], to.dtype().is_float()),
        Op::Select => Some(operands[1].hull(operands[2])),
        Op::Cast if from.element.is_quantized() || to.dtype() == DType::Bool => None,
        Op::Cast | Op::Convert => Some(if to.dtype().is_float() { x } else { x.map(f64::trunc) }),
        Op::ArgExtreme { axis, .. } => Some(Interval::new(0.0, length(*axis)? - 1.0)),
        Op::TopK { .. } if result == 1 => Some(Interval::new(0.0, length(from.rank() - 1)? - 1.0)),
        Op::Softmax { .. } => Some(Interval::new(0.0, 1.0)),
        Op::Reduce { kind: Reduction::Max | Reduction::Min, .. } if from.element_count()? > 0 => Some(x),
        Op::Reduce { kind: Reduction::Sum, axes, .. } if to.dtype().is_integer() => {
            let count: f64 = axes.iter().map(|&axis| length(axis)).product::<Option<f64>>()?;
            Some(x.map(|end| end * count))
        }
        Op::CumSum { axis, .. } if to.dtype().is_integer() => {
            Some(x.corners(Interval::new(0.0, length(*axis)?), |a, b| a * b))
        }
        Op::Gather { .. } | Op::GatherNd | Op::TopK { .. } => Some(x),
        op if op.is_movement() => operands.iter().copied().reduce(Interval::hull),
        _ => None,
    }
}

fn unary(op: Unary, x: Interval) -> Option<Interval> {
    Some(match op {
        Unary::Neg => x.map(|end| -end),
        Unary::Abs => Interval::new(0.0, x.magnitude()),
        Unary::Square => Interval::new(0.0, x.magnitude().powi(2)),
        Unary::Floor | Unary::Ceil | Unary::Round => Interval::new(x.low.floor(), x.high.ceil()),
        Unary::Clamp { low, high } => x.map(|end| end.max(low.into()).min(high.into())),
        Unary::Sign | Unary::Tanh | Unary::Sin | Unary::Cos | Unary::Erf => Interval::new(-1.0, 1.0),
        Unary::Logistic => Interval::new(0.0, 1.0),
        _ => return None,
    })
}

fn binary(op: Binary, a: Interval, b: Interval, is_float: bool) -> Option<Interval> {
    let divides = b.low > 0.0 || b.high < 0.0;
    Some(match op {
        Binary::Add => a.corners(b, |a, b| a + b),
        Binary::Sub => a.corners(b, |a, b| a - b),
        Binary::Mul => a.corners(b, |a, b| a * b),
        Binary::Max => a.corners(b, f64::max),
        Binary::Min => a.corners(b, f64::min),
        Binary::Div if divides => a.corners(b, |a, b| if is_float { a / b } else { (a / b).trunc() }),
        Binary::FloorDiv if divides && !is_float => a.corners(b, |a, b| (a / b).floor()),
        Binary::FloorMod if b.low > 0.0 => Interval::new(0.0, b.high - f64::from(!is_float)),
        _ => return None,
    })
}

/// What the graph and the declared ranges of its inputs prove of a value.
pub fn proven_bounds(settings: &Settings<'_>, module: &Module, id: GraphId, value: ValueId) -> Interval {
    Ranges::of_graph(module, id, settings).get(&module[id], value)
}

/// The bounds of a graph's values.
#[derive(Clone, Default)]
pub(crate) struct Ranges(IdTable<ValueId, Interval>);

impl Ranges {
    pub fn of_graph(module: &Module, id: GraphId, settings: &Settings<'_>) -> Ranges {
        let (graph, mut ranges) = (&module[id], Ranges::default());
        if module.entries().contains(&id) {
            for &input in graph.inputs().iter().filter(|&&input| !graph[input].ty.element.is_quantized()) {
                let declared = settings.ranges.iter().find(|(name, _)| *name == graph[input].name);
                ranges.0.extend(declared.map(|&(_, bounds)| (input, bounds)));
            }
        }
        for node in graph.order().into_iter().map(|node| &graph[node]) {
            let Ok(lowered) = lower_node(settings.dialect, graph, node) else { continue };
            let operands = lowered.operands.iter().filter_map(|&position| node.input(position));
            let known =
                of_program(&lowered.program, &operands.map(|value| ranges.get(graph, value)).collect::<Vec<_>>());
            ranges.0.extend(node.outputs.iter().zip(&lowered.program.outputs).map(|(&value, val)| (value, known[val])));
        }
        ranges
    }

    pub fn get(&self, graph: &Graph, value: ValueId) -> Interval {
        self.0.get(value).copied().unwrap_or_else(|| Interval::of_element(&graph[value].ty.element))
    }

    /// Bounds that say more than the type does, and are narrow enough to draw test values from.
    pub fn for_sampling(&self, graph: &Graph, value: ValueId) -> Option<(f64, f64)> {
        let (bounds, element) = (self.get(graph, value), &graph[value].ty.element);
        let telling = match element.dtype.is_float() {
            true => bounds.magnitude() <= 1e4,
            false => bounds != Interval::of_element(element),
        };
        let is_finite = element.dtype.is_float() && bounds.magnitude().is_finite();
        telling.then_some((bounds.low, bounds.high)).or(is_finite.then_some((f32::MIN.into(), f32::MAX.into())))
    }
}

#[cfg(test)]
mod tests {
    use inseam_ir::TensorType;

    use super::*;

    fn bounds_of_product(factor: i64) -> Interval {
        let mut program = Program::new();
        let scores = program.input(TensorType::new(DType::F32, [100]));
        let best = program.emit(Op::ArgExtreme { greatest: true, axis: 0 }, &[scores]).unwrap();
        let factor = program.constant(Tensor::from_ints(DType::I32, vec![], &[factor]));
        let product = program.binary(Binary::Mul, best, factor).unwrap();
        of_program(&program, &[Interval::of_element(&DType::F32.into())])[&product]
    }

    #[test]
    fn positions_bound_the_arithmetic_on_them() {
        assert_eq!(bounds_of_product(-3), Interval::new(-297.0, 0.0));
    }

    #[test]
    fn a_result_that_may_wrap_is_unbounded() {
        assert_eq!(bounds_of_product(1 << 30), Interval::of_element(&DType::I32.into()));
    }
}
