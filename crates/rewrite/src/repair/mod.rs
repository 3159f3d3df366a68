//! Rewrites that keep a model's values within the range and the digits of float16.
//!
//! Each is made only once some op was measured to go wrong, and all are equal to the original over the real numbers
//! for any operands that float16 can hold.

mod by_rule;
mod factor;
mod masks;
mod regions;
mod scaling;
mod spectra;
mod stretch;
mod sums;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use inseam_ir::{Exactness, Graph, GraphId, Module, NodeId, Origin, Patch};
use inseam_ops::{Dialect, Program, lower_node};
use inseam_verify::{Peaks, Place};

use self::stretch::Kind;
use crate::Rewriter;
use crate::core::{Selector, lift, tidy};

pub(crate) const SCALE_NORM: &str = "scale-norm";
pub(crate) const SCALE_SPECTRUM: &str = "scale-spectrum";
pub(crate) const SHIFT_EXPONENTS: &str = "shift-exponents";
pub(crate) const SUM_AS_MEAN: &str = "sum-as-mean";
pub(crate) const BOUND_MASK: &str = "bound-mask";
pub(crate) const CARRY_SCALE: &str = "carry-scale";
pub(crate) const ALL: [&str; 6] = [SCALE_NORM, SCALE_SPECTRUM, SHIFT_EXPONENTS, SUM_AS_MEAN, BOUND_MASK, CARRY_SCALE];

/// Whether the rewrite of this name gives numbers for operands on which the original overflows even in float32.
pub fn widens_range(rewrite: &str) -> bool {
    [SCALE_NORM, SCALE_SPECTRUM, SHIFT_EXPONENTS, BOUND_MASK].contains(&rewrite)
}

/// The part of an operand's bounds in which a rewrite can be compared with ops that overflow float32 beyond it.
pub(crate) fn comparable(rewrite: &str, bounds: Option<(f64, f64)>) -> Option<(f64, f64)> {
    const EXPONENT: f64 = 64.0;
    let reach = if rewrite == SHIFT_EXPONENTS { EXPONENT } else { f64::INFINITY };
    bounds.map(|(low, high)| (low.clamp(-reach, reach), high.clamp(-reach, reach)))
}

/// Gives the suspects forms that hold at any scale. Returns whether there was one to give.
pub fn stabilize(rewriter: &mut Rewriter<'_>, module: &mut Module, suspects: &[Place]) -> bool {
    let before = rewriter.journal.applied.len();
    for (id, suspects) in by_graph(module, suspects) {
        for node in module[id].order() {
            let patch = module[id].has_node(node).then(|| spectra::normalized(rewriter, &module[id], node, &suspects));
            patch.flatten().and_then(|patch| rewriter.commit(module, id, &patch));
        }
        for region in regions::find(&rewriter.settings, &module[id]) {
            if region.nodes.iter().any(|node| suspects.contains(node))
                && region.nodes.iter().all(|&node| module[id].has_node(node))
            {
                let patch = factored(rewriter, &module[id], region);
                patch.and_then(|patch| rewriter.commit(module, id, &patch));
            }
        }
        for &node in &suspects {
            let patch = module[id].has_node(node).then(|| sums::as_mean(rewriter, &module[id], node)).flatten();
            patch.and_then(|patch| rewriter.commit(module, id, &patch));
        }
        masks::bound(rewriter, module, id, &suspects);
        by_rule::apply(rewriter, module, id, &suspects);
    }
    rewriter.journal.applied.len() > before
}

/// Those of the ops that [`stabilize`] could do something about, if they were suspects.
pub fn stabilizable(rewriter: &Rewriter<'_>, module: &Module, ops: &[Place]) -> Vec<Place> {
    let mut unchecked = rewriter.clone();
    unchecked.settings.check_each = false;
    stabilize(&mut unchecked, &mut module.clone(), ops);
    let records = &unchecked.journal.applied[rewriter.journal.applied.len()..];
    let origins = HashSet::<&(u32, u32)>::from_iter(records.iter().flat_map(|record| &*record.origins));
    let is_among = |origin: &Origin| origins.contains(&(origin.graph, origin.index));
    let is_touched = |&(id, node): &Place| {
        let own = module[id].has_node(node).then(|| module[id][node].location.origins());
        !records.is_empty() && own.is_some_and(|own| own.is_empty() || own.iter().any(is_among))
    };
    ops.iter().copied().filter(is_touched).collect()
}

/// Those of the ops that [`rescale`] could do something about, if they were suspects.
pub fn rescalable(rewriter: &Rewriter<'_>, module: &Module, ops: &[Place], peaks: &Peaks) -> Vec<Place> {
    let graphs =
        by_graph(module, ops).into_iter().filter(|_| rewriter.settings.allows(CARRY_SCALE, Exactness::Rounding));
    let in_graph = |(id, ops): (GraphId, BTreeSet<NodeId>)| {
        let near = scaling::near_unfit_classes(&rewriter.settings, &module[id], &|value| peaks.get(&(id, value)));
        (&near & &ops).into_iter().map(move |node| (id, node))
    };
    graphs.flat_map(in_graph).collect()
}

/// Whether the peaks of some stretch are too far apart for [`rescale`] to serve all their rungs.
pub fn strain_any_factor(rewriter: &Rewriter<'_>, module: &Module, peaks: &Peaks) -> bool {
    module.graphs().any(|(id, graph)| scaling::is_strained(&rewriter.settings, graph, &|value| peaks.get(&(id, value))))
}

/// Multiplies the stretches around the suspects by powers of two that bring their `peaks` into range.
pub fn rescale(rewriter: &mut Rewriter<'_>, module: &mut Module, suspects: &[Place], peaks: &Peaks) -> bool {
    let settings = rewriter.settings;
    rewriter.restructure(module, (CARRY_SCALE, Exactness::Rounding), |module| {
        let rescaled = by_graph(module, suspects).into_iter().filter_map(|(id, suspects)| {
            let (graph, ops) = scaling::rescaled(&settings, &module[id], &suspects, &|value| peaks.get(&(id, value)))?;
            module[id] = graph;
            Some(ops)
        });
        Some(Vec::from_iter(rescaled.flatten())).filter(|ops| !ops.is_empty())
    })
}

/// Whether the op's result is the square of an operand.
pub fn is_square(dialect: &dyn Dialect, graph: &Graph, node: NodeId) -> bool {
    lift(dialect, graph, &inseam_ir::Region::of(graph, vec![node])).is_some_and(|program| {
        let mut last = program.outputs.iter().filter_map(|&result| program.producer(result));
        last.any(|instr| stretch::leaf_kind(&program, instr) == Some(Kind::Squares))
    })
}

/// Whether one op both squares and takes a root.
pub(crate) fn is_fused_norm(dialect: &dyn Dialect, graph: &Graph, node: NodeId) -> bool {
    let stretches = lower_node(dialect, graph, &graph[node]).map(|lowered| stretch::find(&lowered.program));
    stretches.is_ok_and(|stretches| stretches.iter().any(|stretch| stretch.kind == Kind::Squares))
}

/// The program with each of its norms scaled before it squares. `None` if it has none.
pub(crate) fn scale_norms(program: &Program) -> Option<Program> {
    let program = tidy(program).ok()?;
    let mut stretches = stretch::find(&program);
    stretches.retain(|stretch| stretch.kind == Kind::Squares);
    factor::factor_out(&program, stretches)
}

fn factored(rewriter: &Rewriter<'_>, graph: &Graph, region: inseam_ir::Region) -> Option<Patch> {
    let program = tidy(&lift(rewriter.settings.dialect, graph, &region)?).ok()?;
    let stretches = stretch::find(&program);
    let name = if stretches.first()?.kind == Kind::Exponentials { SHIFT_EXPONENTS } else { SCALE_NORM };
    let body = selector(rewriter).emit(&factor::factor_out(&program, stretches)?, graph, &region)?;
    Some(Patch { name: name.into(), exactness: Exactness::Rounding, region, body })
}

fn selector<'a>(rewriter: &Rewriter<'a>) -> Selector<'a> {
    Selector::new(rewriter.settings, rewriter.settings.targets.first())
}

fn by_graph(module: &Module, places: &[Place]) -> BTreeMap<GraphId, BTreeSet<NodeId>> {
    let mut graphs = BTreeMap::<_, BTreeSet<_>>::new();
    for &(id, node) in places.iter().filter(|&&(id, node)| module[id].has_node(node)) {
        graphs.entry(id).or_default().insert(node);
    }
    graphs
}
