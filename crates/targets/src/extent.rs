//! The sizes on which the time of an op depends, in terms that hold for every format and layout.

use inseam_ir::{Dim, TensorType, ValueId};
use inseam_ops::{Instr, Op, Program, Work, lower_node};

use crate::subject::Subject;

/// Lengths that are not fixed count as 1.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent {
    work: Work,
    results: f64,
    elements: f64,
    runs: f64,
    /// For a transpose, the lengths of the last axes of its operand and of its result.
    last_axes: [f64; 2],
    product: Product,
}

/// A convolution or a matrix product, as `matrices` products of `rows × (taps × depth)` by `(taps × depth) × columns`.
#[derive(Clone, Copy, Debug, Default)]
struct Product {
    matrices: f64,
    rows: f64,
    columns: f64,
    depth: f64,
    taps: f64,
}

type Getter = fn(&Extent) -> f64;

const FIGURES: [(&str, Getter); 13] = [
    ("work.macs", |extent| extent.work.macs),
    ("work.arithmetic", |extent| extent.work.arithmetic),
    ("work.bytes", |extent| extent.work.bytes),
    ("work.results", |extent| extent.results),
    ("work.elements", |extent| extent.elements),
    ("work.runs", |extent| extent.runs),
    ("work.last_read", |extent| extent.last_axes[0]),
    ("work.last_written", |extent| extent.last_axes[1]),
    ("work.matrices", |extent| extent.product.matrices),
    ("work.rows", |extent| extent.product.rows),
    ("work.columns", |extent| extent.product.columns),
    ("work.depth", |extent| extent.product.depth),
    ("work.taps", |extent| extent.product.taps),
];

impl Extent {
    pub fn names() -> impl Iterator<Item = &'static str> {
        FIGURES.iter().map(|(name, _)| *name)
    }

    pub fn getter(name: &str) -> Option<Getter> {
        FIGURES.iter().find(|(own, _)| *own == name).map(|(_, get)| *get)
    }

    pub fn of(subject: Subject<'_>, work: Work) -> Extent {
        let (graph, node) = (subject.graph, subject.node());
        let count = |id: ValueId| match &graph[id].default_shape {
            Some(shape) => shape.iter().map(|&length| length as f64).product(),
            None => size(&lengths(&graph[id].ty)),
        };
        let mut extent = Extent {
            work,
            results: node.outputs.iter().copied().map(count).sum(),
            elements: node.reads().filter(|&id| !graph.is_constant(id)).map(count).fold(0.0, f64::max),
            ..Extent::default()
        };
        if let Ok(lowered) = lower_node(subject.dialect, graph, node) {
            let program = &lowered.program;
            extent.product = program.instrs().iter().find_map(|instr| product(program, instr)).unwrap_or_default();
            // Transposes beside a product only state its layout.
            let counts = |instr: &&Instr| extent.product.rows == 0.0 || !instr.op.is_movement();
            extent.runs = program.instrs().iter().filter(counts).filter_map(|instr| runs(program, instr)).sum();
            extent.last_axes = program.instrs().iter().find_map(|instr| last_axes(program, instr)).unwrap_or_default();
        }
        extent
    }
}

fn lengths(ty: &TensorType) -> Vec<f64> {
    ty.dims().iter().map(|dim| Dim::fixed(dim).unwrap_or(1) as f64).collect()
}

fn size(lengths: &[f64]) -> f64 {
    lengths.iter().product()
}

fn product(program: &Program, instr: &Instr) -> Option<Product> {
    let [x, y] = [instr.operands.first()?, instr.operands.get(1)?].map(|&val| lengths(program.ty(val)));
    let out = lengths(program.ty(*instr.results.first()?));
    let (channels, positions) = out.split_last()?;
    let convolution = |groups: usize, rows: f64| {
        let (depth, kernel) = y.get(1..)?.split_last()?;
        let matrices = groups as f64;
        Some(Product { matrices, rows, columns: channels / matrices, depth: *depth, taps: size(kernel) })
    };
    match instr.op {
        Op::Conv { groups, .. } => convolution(groups, size(positions)),
        Op::ConvTranspose { groups, .. } => convolution(groups, size(x.split_last()?.1)),
        Op::MatMul { transpose_lhs, .. } => {
            let matrices = size(&y[..y.len().checked_sub(2)?]).max(1.0);
            let depth = *x.iter().nth_back(usize::from(transpose_lhs))?;
            Some(Product { matrices, rows: size(positions) / matrices, columns: *channels, depth, taps: 1.0 })
        }
        _ => None,
    }
}

/// Axes that stay neighbours count as one.
fn last_axes(program: &Program, instr: &Instr) -> Option<[f64; 2]> {
    let Op::Transpose(order) = &instr.op else { return None };
    let x = lengths(program.ty(instr.operands[0]));
    let is_long = |axis: &usize| x[*axis] != 1.0;
    let [read, written] =
        [Vec::from_iter((0..x.len()).filter(is_long)), order.iter().copied().filter(is_long).collect()];
    let last_of = |own: &[usize], other: &[usize]| {
        let together = own.iter().rev().zip(other.iter().rev().skip_while(|&axis| Some(axis) != own.last()));
        together.take_while(|(own, other)| own == other).map(|(&axis, _)| x[axis]).product()
    };
    Some([last_of(&read, &written), last_of(&written, &read)])
}

/// How many stretches of neighbouring elements the op works through.
fn runs(program: &Program, instr: &Instr) -> Option<f64> {
    let operands: Vec<Vec<f64>> = instr.operands.iter().map(|&val| lengths(program.ty(val))).collect();
    let (x, out) = (operands.first()?, lengths(program.ty(*instr.results.first()?)));
    // The axes from the last one that changes lie together.
    let before_change = || (0..x.len().min(out.len())).rfind(|&axis| x[axis] != out[axis]).unwrap_or(0);
    Some(match &instr.op {
        Op::Binary(_) | Op::Select | Op::Broadcast(_) => outer(&out, |axis| {
            let is_spread = |own: &Vec<f64>| own.iter().nth_back(out.len() - 1 - axis).is_none_or(|&n| n == 1.0);
            Vec::from_iter(operands.iter().map(is_spread))
        }),
        Op::Reduce { axes, .. } => outer(x, |axis| axes.contains(&axis)),
        Op::ArgExtreme { axis, .. } | Op::CumSum { axis, .. } | Op::Softmax { axis, .. } | Op::LogSoftmax { axis } => {
            outer(x, |own| own == *axis)
        }
        Op::Transpose(order) => {
            let moved: Vec<usize> = order.iter().copied().filter(|&axis| x[axis] != 1.0).collect();
            let in_place = moved.iter().rev().zip((0..x.len()).rev().filter(|&axis| x[axis] != 1.0));
            size(x) / in_place.take_while(|(own, axis)| *own == axis).map(|(_, axis)| x[axis]).product::<f64>().max(1.0)
        }
        Op::Slice(ranges) => {
            let is_stepped = |axis: usize| ranges[axis].step != 1 && out[axis] > 1.0;
            let last = (0..out.len()).rfind(|&axis| x[axis] != out[axis] || is_stepped(axis));
            size(&out[..last.map_or(0, |axis| axis + usize::from(is_stepped(axis)))])
        }
        Op::Pad { .. } | Op::Tile(_) => size(&out[..before_change()]),
        Op::Concat { axis } => size(&out[..*axis]) * operands.len() as f64,
        Op::Gather { axis, .. } => size(&out) / size(&x[axis + 1..]).max(1.0),
        Op::GatherNd => size(operands.get(1)?.split_last()?.1),
        Op::Pool { .. } | Op::Resize { .. } | Op::TopK { .. } => size(out.split_last()?.1),
        _ => return None,
    })
}

/// The number of positions outside the last axes that all play one role. Axes of length 1 play any.
fn outer<Role: PartialEq>(lengths: &[f64], role: impl Fn(usize) -> Role) -> f64 {
    let mut axes = (0..lengths.len()).rev().filter(|&axis| lengths[axis] != 1.0).peekable();
    let innermost = axes.peek().map(|&axis| role(axis));
    axes.skip_while(|&axis| Some(role(axis)) == innermost).map(|axis| lengths[axis]).product()
}
