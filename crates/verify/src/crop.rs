//! Smaller inputs for patches that treat every position alike, such as a factor folded into a convolution.

use inseam_ir::Graph;
use inseam_ops::{Dialect, Instr, Op, Program, lower_node};

/// A cropped axis keeps one of these lengths or up to three more, so that it leaves the same remainder under the usual
/// strides.
const LENGTHS: [usize; 4] = [5, 21, 85, 1025];
/// Where remainders do not matter, an axis keeps this length, or one more to tell it from its neighbours.
const TINY_LENGTH: usize = 2;
/// A fault that shows on one value in a hundred is all but sure to meet one among so many.
const LEAST_ELEMENTS: usize = 1024;

/// Whether no result depends on how long an axis is, unless the weights fix that length.
pub(crate) fn is_local(graph: &Graph, dialect: &dyn Dialect) -> bool {
    let is_local = |program: &Program, instr: &Instr| match instr.op {
        Op::MatMul { .. } | Op::Conv { .. } | Op::ConvTranspose { .. } => is_weight(program, instr.operands[1]),
        Op::Transpose(_) | Op::Reshape(_) | Op::Pad { .. } => true,
        ref op => op.is_elementwise(),
    };
    graph.nodes().all(|(_, node)| {
        let lowered = lower_node(dialect, graph, node).ok().filter(|_| !node.has_effects);
        lowered.is_some_and(|it| it.program.instrs().iter().all(|instr| is_local(&it.program, instr)))
    })
}

/// Whether two local graphs take each position through the same windows and moves, at their declared shapes.
pub(crate) fn move_alike(a: &Graph, b: &Graph, dialect: &dyn Dialect) -> bool {
    let moves = |graph: &Graph| {
        let mut moves = Vec::new();
        for id in graph.order() {
            let program = lower_node(dialect, graph, &graph[id]).ok()?.program;
            program.vals().all(|val| program.ty(val).is_static()).then_some(())?;
            for instr in
                program.instrs().iter().filter(|it| !it.op.is_elementwise() && !is_weight(&program, it.results[0]))
            {
                moves.push((instr.op.clone(), program.dims(instr.operands[0]), program.dims(instr.results[0])));
            }
        }
        Some((moves, Vec::from_iter(graph.outputs().iter().map(|&output| graph[output].ty.clone()))))
    };
    moves(a).is_some_and(|own| moves(b) == Some(own))
}

fn is_weight(program: &Program, val: inseam_ops::Val) -> bool {
    let is_prepared = |instr: &Instr| instr.operands.iter().all(|&operand| is_weight(program, operand));
    program.tensor(val).is_some() || program.producer(val).is_some_and(is_prepared)
}

/// The shapes with all axes cropped but that of the channels, which is the last or the second. The smallest come first.
pub(crate) fn cropped(shapes: &[Vec<usize>], moves_alike: bool) -> Vec<Vec<Vec<usize>>> {
    let count = |shapes: &[Vec<usize>]| shapes.iter().map(|shape| shape.iter().product::<usize>()).sum::<usize>();
    let crop = |channels: fn(usize) -> usize, least: usize| {
        let lengths = |shape: &Vec<usize>| {
            let length = |(axis, &whole): (usize, &usize)| match least {
                _ if axis == channels(shape.len()) || whole < least.max(LENGTHS[0]) => whole,
                TINY_LENGTH => least + (shape.len() - axis) % 2,
                _ => least + (whole - least) % 4,
            };
            Vec::from_iter(shape.iter().enumerate().map(length))
        };
        let smaller = Vec::from_iter(shapes.iter().map(lengths));
        (LEAST_ELEMENTS..=count(shapes) / 2).contains(&count(&smaller)).then_some(smaller)
    };
    let sides: [fn(usize) -> usize; 2] = [|rank| rank.saturating_sub(1), |_| 1];
    let tiny = sides.into_iter().filter(|_| moves_alike).filter_map(|channels| crop(channels, TINY_LENGTH));
    let usual = sides.into_iter().filter_map(|channels| LENGTHS.into_iter().find_map(|least| crop(channels, least)));
    let mut all = Vec::from_iter(tiny.chain(usual));
    all.dedup();
    all
}
