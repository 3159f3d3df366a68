//! Other ways to compute what a target refuses. The planner decides which of them pay.

mod decisive;
mod expand;
mod floating;
mod islands;
mod regions;
mod search;
mod stateful;

use inseam_ir::{Exactness, Graph, GraphId, Module, NodeId, Patch, Region};
use inseam_ops::Op;
use inseam_rules::Role;
use inseam_targets::{Target, Verdict};

use self::search::{Carriers, Search};
pub use self::stateful::expand_stateful;
use crate::core::{Selector, lift};
use crate::ranges::Ranges;
use crate::{Rewriter, Settings, simplify};

pub(crate) const RESTATE_VERSION: &str = "restate-version";
pub(crate) const RESPELL: &str = "respell";
pub(crate) const MOVE_DATA: &str = "synthesize-movement";
pub(crate) const REDUCE_RANK: &str = "reduce-rank";
pub(crate) const NARROW_TYPES: &str = "narrow-types";
pub(crate) const EXPAND: &str = "expand-op";
pub(crate) const SPLIT: &str = "split-op";
pub(crate) const CLOSE_ISLAND: &str = "close-float-island";
/// Rounding steps add up along such a stretch, so only a comparison of the whole model can vouch for it.
pub const FLOAT_STRETCH: &str = "compute-stretch-in-float";
pub(crate) const DEQUANTIZE: &str = "compute-in-float";

/// How many times the result of a rewrite is itself rewritten by rules and legalizers.
const MAX_DEPTH: usize = 2;

/// Patches that may lower the cost of a graph on the target. They may overlap, and some will not pay.
pub fn alternatives(rewriter: &Rewriter<'_>, module: &Module, id: GraphId, target: &Target) -> Vec<Patch> {
    let ranges = Ranges::of_graph(module, id, &rewriter.settings);
    let (usual, exact) = (rewriter.settings, Settings { exactness: Exactness::Exact, ..rewriter.settings });
    let kinds = [
        (usual, Carriers::Integers),
        (usual, Carriers::Floats),
        (exact, Carriers::Integers),
        (exact, Carriers::Floats),
    ];
    let searches = kinds.map(|(settings, carriers)| Search::new(Selector::new(settings, Some(target)), carriers));
    Legalizer { rewriter, target, searches: &searches }.alternatives(&module[id], &ranges, MAX_DEPTH)
}

/// Whether the target can turn tensors of this quantized type into floats.
pub fn can_dequantize(settings: &Settings<'_>, target: &Target, ty: &inseam_ir::TensorType) -> bool {
    Selector::new(*settings, Some(target)).can_dequantize(ty)
}

/// A patch for each op that is stored with a higher version than it needs.
pub fn restated_versions(settings: &Settings<'_>, graph: &Graph) -> Vec<Patch> {
    graph.nodes().filter_map(|(node, _)| restated_version(settings, graph, node)).collect()
}

fn restated_version(settings: &Settings<'_>, graph: &Graph, id: NodeId) -> Option<Patch> {
    let node = &graph[id];
    if node.version? <= settings.dialect.required_version(graph, node) {
        return None;
    }
    let region = Region::with_outputs(graph, vec![id], node.outputs.clone());
    let mut body = region.empty_body(graph);
    let mut copies = region.inputs.iter().copied().zip(body.inputs().iter().copied()).collect();
    let copy = inseam_ir::Node { version: None, ..body.import_node(graph, id, &mut copies) };
    body.set_outputs(copy.outputs.clone());
    body.add_node(copy);
    Some(Patch { name: RESTATE_VERSION.into(), exactness: Exactness::Exact, region, body })
}

struct Legalizer<'a> {
    rewriter: &'a Rewriter<'a>,
    target: &'a Target,
    /// With integer and with float carriers; then the same two with exact rewrites only.
    searches: &'a [Search<'a>; 4],
}

impl Legalizer<'_> {
    fn accepts(&self, graph: &Graph, node: NodeId) -> bool {
        let settings = &self.rewriter.settings;
        settings.runtime_has(graph, &graph[node])
            && matches!(self.target.check(settings.dialect, graph, node), Verdict::Accepted | Verdict::Absorbed)
    }

    fn refused(&self, graph: &Graph) -> Vec<NodeId> {
        graph.order().into_iter().filter(|&node| !self.accepts(graph, node)).collect()
    }

    fn alternatives(&self, graph: &Graph, ranges: &Ranges, depth: usize) -> Vec<Patch> {
        let settings = &self.rewriter.settings;
        let mut refused = self.refused(graph);
        refused.retain(|&node| !(settings.keep)(&graph[node]));
        let mut patches: Vec<Patch> =
            refused.iter().filter_map(|&node| restated_version(settings, graph, node)).collect();

        let decisive = decisive::values(settings.dialect, graph);
        let is_decisive = |region: &Region| {
            let mut results = region.nodes.iter().flat_map(|&node| &graph[node].outputs);
            results.any(|value| decisive.contains(value) && graph[*value].ty.element.is_quantized())
        };
        let may_flip_a_choice = |patch: &Patch| patch.exactness == Exactness::Rounding && is_decisive(&patch.region);

        let [plain, ..] = self.searches;
        let is_curable = |node| {
            self.lifted(graph, &regions::around(settings, graph, &[node]), ranges)
                .is_some_and(|(program, bounds)| plain.cures(&program, &bounds))
        };
        for (region, carriers) in regions::candidates(settings, graph, &refused, is_curable) {
            let search =
                &self.searches[2 * usize::from(is_decisive(&region)) + usize::from(carriers == Carriers::Floats)];
            patches.extend(self.legalize(search, graph, region, ranges));
        }
        for (dtype, nodes) in floating::unreadable_types(&plain.selector, graph, &refused) {
            let stretches = regions::connected(graph, &nodes, |_| false)
                .into_iter()
                .map(|nodes| regions::around(settings, graph, &nodes));
            let in_floats = stretches.filter_map(|region| {
                let (program, bounds) = self.lifted(graph, &region, ranges)?;
                let outcome = plain.legalize(&floating::without_type(&program, dtype)?, &bounds)?;
                let body = plain.selector.emit(&outcome.program, graph, &region)?;
                Some(Patch {
                    name: FLOAT_STRETCH.into(),
                    exactness: outcome.exactness.max(Exactness::Rounding),
                    region,
                    body,
                })
            });
            patches.extend(in_floats);
        }
        for (id, node) in graph.nodes() {
            let offered = settings.rules.rooted_at(&node.op).filter(|rule| rule.role() == Role::Alternative);
            let allowed = offered.filter(|rule| settings.allows(rule.name(), rule.exactness()));
            patches.extend(
                allowed
                    .filter_map(|rule| rule.patch_at(settings.dialect, graph, id).ok())
                    .map(|patch| self.deepen(patch, depth)),
            );
        }
        patches.retain(|patch| self.rewriter.admits(graph, patch) && !may_flip_a_choice(patch));
        patches
    }

    fn lifted(
        &self,
        graph: &Graph,
        region: &Region,
        ranges: &Ranges,
    ) -> Option<(inseam_ops::Program, Vec<crate::Interval>)> {
        let program = lift(self.rewriter.settings.dialect, graph, region)?;
        Some((program, region.inputs.iter().map(|&input| ranges.get(graph, input)).collect()))
    }

    fn legalize(&self, search: &Search<'_>, graph: &Graph, region: Region, ranges: &Ranges) -> Option<Patch> {
        let (program, bounds) = self.lifted(graph, &region, ranges)?;
        let outcome = search.legalize(&program, &bounds)?;
        let body = search.selector.emit(&outcome.program, graph, &region)?;
        // Two ops of one meaning may still add up their products in different orders.
        let sums_products = program
            .instrs()
            .iter()
            .any(|instr| matches!(instr.op, Op::MatMul { .. } | Op::Conv { .. } | Op::ConvTranspose { .. }));
        let keeps_ops = || {
            region
                .nodes
                .iter()
                .filter(|&&old| multiplies(&self.rewriter.settings, graph, old))
                .all(|&old| body.nodes().any(|(_, new)| new.op == graph[old].op))
        };
        let exactness =
            if sums_products && !keeps_ops() { outcome.exactness.max(Exactness::Rounding) } else { outcome.exactness };
        Some(Patch { name: outcome.mechanism.into(), exactness, region, body })
    }

    /// Rewrites what the target refuses of a patch's own body.
    fn deepen(&self, mut patch: Patch, depth: usize) -> Patch {
        if depth == 0
            || self.refused(&patch.body).is_empty()
            || patch.body.nodes().any(|(_, node)| !node.regions.is_empty())
        {
            return patch;
        }
        let (mut draft, mut drafter) = (Module::new(patch.body.clone()), self.rewriter.for_drafts());
        simplify(&mut drafter, &mut draft);
        let ranges = Ranges::of_graph(&draft, GraphId::MAIN, &drafter.settings);
        for inner in self.alternatives(draft.main(), &ranges, depth - 1) {
            let before = inner
                .region
                .nodes
                .iter()
                .filter(|&&node| draft.main().has_node(node) && !self.accepts(draft.main(), node));
            if self.refused(&inner.body).len() < before.count() {
                drafter.commit(&mut draft, GraphId::MAIN, &inner);
            }
        }
        patch.exactness = drafter.journal.applied.iter().map(|record| record.exactness).fold(patch.exactness, Ord::max);
        patch.body = draft.main().clone();
        patch
    }
}

fn multiplies(settings: &Settings<'_>, graph: &Graph, node: NodeId) -> bool {
    let lowered = inseam_ops::lower_node(settings.dialect, graph, &graph[node]);
    lowered.is_ok_and(|lowered| inseam_ops::Work::of_program(&lowered.program).macs > 0.0)
}
