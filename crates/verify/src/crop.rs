//! Smaller inputs for patches that treat every position alike, such as a factor folded into a convolution.

use inseam_ir::Graph;
use inseam_ops::{Dialect, Instr, Op, Program, lower_node};

/// A cropped axis keeps this length or up to three more, so that it leaves the same remainder under the usual strides.
const LEAST_LENGTH: usize = 5;
/// Where remainders do not matter, an axis keeps this length, or one more to tell it from its neighbours.
const TINY_LENGTH: usize = 2;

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
    let keeping = |channels: fn(usize) -> usize, is_tiny: bool| {
        let crop = |shape: &Vec<usize>| {
            let length = |(axis, &whole): (usize, &usize)| match whole.checked_sub(LEAST_LENGTH) {
                Some(rest) if axis != channels(shape.len()) => {
                    if is_tiny {
                        TINY_LENGTH + (shape.len() - axis) % 2
                    } else {
                        LEAST_LENGTH + rest % 4
                    }
                }
                _ => whole,
            };
            Vec::from_iter(shape.iter().enumerate().map(length))
        };
        Vec::from_iter(shapes.iter().map(crop))
    };
    let count = |shapes: &[Vec<usize>]| shapes.iter().map(|shape| shape.iter().product::<usize>()).sum::<usize>();
    let both = |is_tiny| [keeping(|rank| rank.saturating_sub(1), is_tiny), keeping(|_| 1, is_tiny)];
    let mut all = Vec::from_iter(moves_alike.then(|| both(true)).into_iter().flatten().chain(both(false)));
    all.dedup();
    all.retain(|smaller| 2 * count(smaller) <= count(shapes));
    all
}
