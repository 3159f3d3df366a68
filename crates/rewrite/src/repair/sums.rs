use inseam_ir::{DType, Exactness, Graph, NodeId, Patch, Region, ValueId};
use inseam_ops::{Binary, Op, Reduction, rebuild};

use super::{SUM_AS_MEAN, selector};
use crate::Rewriter;
use crate::core::lift;

/// A sum and the constant factor after it, as a mean and one factor. The sum itself is then never formed.
pub(super) fn as_mean(rewriter: &Rewriter<'_>, graph: &Graph, node: NodeId) -> Option<Patch> {
    let dialect = rewriter.settings.dialect;
    let only_reader = |node: NodeId| match graph[node].outputs[..] {
        [value] if graph.use_count(value) == 1 && graph[value].ty.dtype() == DType::F32 => graph.users(value).next(),
        _ => None,
    };
    let count = |value: ValueId| graph[value].ty.element_count();
    let (before, after) = (count(graph[node].input(0)?), count(*graph[node].outputs.first()?));
    (before.is_none() || before > after).then_some(())?;
    // A reshape may lie between the two.
    let chain = Vec::from_iter(std::iter::successors(Some(node), |&node| only_reader(node)).take(3));
    (2..=chain.len()).find_map(|length| {
        let region = Region::of(graph, chain[..length].to_vec());
        let program = lift(dialect, graph, &region)?;
        let [first, middle @ .., last] = program.instrs() else { return None };
        let Op::Reduce { kind: Reduction::Sum, axes, keep_dims } = &first.op else { return None };
        let terms =
            axes.iter().map(|&axis| program.ty(first.operands[0]).dims()[axis].fixed()).product::<Option<i64>>()?
                as f64;
        let position = last.operands.iter().position(|&val| program.tensor(val).is_some())?;
        let factor = match (&last.op, position) {
            (Op::Binary(Binary::Mul), _) => terms,
            (Op::Binary(Binary::Div), 1) => 1.0 / terms,
            _ => return None,
        };
        (terms > 1.0 && middle.iter().all(|instr| matches!(instr.op, Op::Reshape(_)))).then_some(())?;
        let mean = rebuild(&program, |out, instr, operands| {
            let mut operands = operands.to_vec();
            if instr.results == first.results {
                return out.emit_all(
                    Op::Reduce { kind: Reduction::Mean, axes: axes.clone(), keep_dims: *keep_dims },
                    &operands,
                );
            }
            if instr.results == last.results {
                let constant = program.tensor(instr.operands[position]).expect("it was found as a constant");
                operands[position] = out.constant(super::scaling::times(constant, factor));
            }
            out.emit_copy(&program, instr, &operands)
        });
        let body = selector(rewriter).emit(&mean.ok()?, graph, &region)?;
        Some(Patch { name: SUM_AS_MEAN.into(), exactness: Exactness::Rounding, region, body })
    })
}
