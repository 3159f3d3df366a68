//! Gathers the alternatives for one graph on one target.

use inseam_ir::{Exactness, Graph, IdSet, Node, NodeId, Patch, Region, RegionKey, ValueId};
use inseam_ops::{Dialect, Program};
use inseam_targets::{Precision, RefusalKind, Target, Verdict};

use super::barriers::Shielded;
use super::search::{Carriers, Search};
use super::tables::Room;
use super::{FLOAT_STRETCH, RESPELL, floating, regions, restated_version, steps, tables, weights};
use crate::core::{Selector, folding_exactness, lift, tidy_keeping_weights};
use crate::decisive::Decisive;
use crate::memo::{MAX_REMEMBERED_BYTES, has_large_weights, new_bytes};
use crate::ranges::Ranges;
use crate::{Findings, Interval, Rewriter, Settings, Survey, kernels, repair, trace};

/// What gains less as floats takes little memory, and is left to the planner.
const MIN_WEIGHT_GAIN: usize = 1 << 16;

pub(super) struct Legalizer<'a> {
    pub rewriter: &'a Rewriter<'a>,
    target: &'a Target,
    usual: Searches<'a>,
    exact: Searches<'a>,
    /// Whether the refused ops that multiply or dequantize bytes, all together, may get their weights as floats.
    pub may_widen: bool,
    pub findings: Findings,
}

struct Searches<'a> {
    in_integers: Search<'a>,
    in_floats: Search<'a>,
}

/// A graph, with what is known of its values.
struct Analysed<'a> {
    graph: &'a Graph,
    survey: &'a Survey<'a>,
    ranges: &'a Ranges,
    decisive: &'a Decisive,
    dialect: &'a dyn Dialect,
}

impl Analysed<'_> {
    fn is_decisive(&self, region: &Region) -> bool {
        !region.inputs.is_empty() && self.decisive.binds(self.dialect, self.graph, &region.nodes)
    }

    fn is_faulty(&self, node: NodeId) -> bool {
        matches!(self.survey.verdicts()[node], Verdict::Miscomputed(_) | Verdict::Fatal(_))
    }

    fn bounds(&self, region: &Region) -> Vec<Interval> {
        region.inputs.iter().map(|&input| self.ranges.get(self.graph, input)).collect()
    }
}

impl<'a> Legalizer<'a> {
    pub fn new(rewriter: &'a Rewriter<'a>, target: &'a Target, graph: &Graph) -> Legalizer<'a> {
        let settings = &rewriter.settings;
        let survey = Survey::new(settings, target, graph);
        // What keeps a model from loading is replaced, whatever that takes.
        let is_fatal =
            |id: NodeId| matches!(survey.verdicts()[id], Verdict::Fatal(_)) || !settings.runtime_has(graph, &graph[id]);
        let fatal = Vec::from_iter(graph.nodes().map(|(id, _)| id).filter(|&id| is_fatal(id)));
        let table_room = match () {
            _ if target.is_alone() || has_large_weights(graph, &fatal) => Room::ANY,
            _ if !fatal.is_empty() => Room::for_any_number(settings.max_growth),
            _ => Room::of(graph, settings.max_growth),
        };
        let searches = |exactness| {
            let selector = Selector::new(Settings { exactness, ..rewriter.settings }, Some(target));
            Searches {
                in_integers: Search::new(selector, Carriers::Integers).with_table_room(table_room),
                in_floats: Search::new(selector, Carriers::Floats).with_table_room(table_room),
            }
        };
        let is_refused = |&node: &NodeId| matches!(survey.verdicts()[node], Verdict::Refused(_));
        let refused = graph.nodes().map(|(id, _)| id).filter(is_refused);
        let widening = refused
            .map(|node| &graph[node])
            .map(|node| tables::widening(settings.dialect, graph, node) + tables::dequantized_gain(graph, node))
            .sum::<usize>();
        Legalizer {
            rewriter,
            target,
            usual: searches(rewriter.settings.exactness),
            exact: searches(Exactness::Exact),
            may_widen: widening <= table_room.bytes,
            findings: rewriter.settings.findings.cloned().unwrap_or_default(),
        }
    }

    pub fn alternatives(&self, graph: &Graph, ranges: &Ranges, decisive: &Decisive, depth: usize) -> Vec<Patch> {
        let settings = &self.rewriter.settings;
        let survey = &self.survey(graph);
        let analysed = Analysed { graph, survey, ranges, decisive, dialect: settings.dialect };
        let mut refused = survey.refused();
        let faulty = Vec::from_iter(refused.iter().copied().filter(|&node| analysed.is_faulty(node)));
        // Left out of the regions, so that they do not hold up their neighbours.
        let must_keep_kernel =
            |node| (settings.fragile)(node) && kernels::depends_on_kernel(settings.dialect, graph, node);
        refused.retain(|&node| !(settings.keep)(&graph[node]) && !must_keep_kernel(&graph[node]));
        // An op that gives no elements costs nothing where it is, and runtimes cope badly with such ops in new places.
        let is_empty = |value: &ValueId| graph[*value].ty.element_count() == Some(0);
        refused.retain(|&node| graph[node].outputs.is_empty() || !graph[node].outputs.iter().all(is_empty));

        let mut patches: Vec<Patch> =
            refused.iter().filter_map(|&node| restated_version(settings, graph, node)).collect();
        let (quantized, open): (Vec<_>, Vec<_>) =
            refused.iter().partition(|&&node| !analysed.is_faulty(node) && self.stays_quantized(graph, &graph[node]));
        for node in quantized {
            trace::declined(graph, &[node], RESPELL, &format_args!("declined: {}", tables::UNDOES_QUANTIZATION));
        }
        patches.extend(self.by_search(&analysed, &open));
        patches.extend(refused.iter().filter_map(|&node| self.widened_on_loading(&analysed, node)));
        patches.extend(self.in_floats_throughout(&analysed, &open));
        // No other body would save one that cuts a group.
        let deepened = |patch: Patch| if survey.is_group_cut_by(&patch) { patch } else { self.deepen(patch, depth) };
        patches.extend(survey.offers().into_iter().map(deepened));
        // The planner prices a body by itself, where any other form of such an op would seem to be right too.
        let barriers = self.behind_barriers(graph, faulty.clone(), Shielded::OPERANDS, &|_| Vec::new());
        let shielded = IdSet::from_iter(barriers.iter().map(|patch| patch.region.nodes[0]));
        patches.retain(|patch| !patch.region.nodes.iter().any(|node| shielded.contains(node)));
        patches.extend(barriers);
        let may_flip_a_choice = |patch: &Patch| {
            matches!(patch.exactness, Exactness::Rounding | Exactness::Accumulating)
                && analysed.is_decisive(&patch.region)
        };
        let is_on_offer = |patch: &Patch, guards_choices: bool| {
            let objection = match () {
                _ if guards_choices && may_flip_a_choice(patch) => Some(crate::FEEDS_A_CHOICE),
                _ if self.is_float16() && steps::saturate_past_float16(graph, patch) => Some(steps::PAST_FLOAT16),
                _ if survey.is_group_cut_by(patch) => Some("it would cut a group of ops that the target runs as one"),
                _ => None,
            };
            objection.inspect(|reason| trace::outcome(graph, patch, reason)).is_none()
                && self.rewriter.admits(graph, patch)
        };
        patches.retain(|patch| is_on_offer(patch, true));

        // A tie that falls the other way is better than an op that is wrong outright.
        let is_held_back = |node: &NodeId| {
            let cures = |patch: &Patch| patch.region.nodes.contains(node) && self.takes_alone(patch.body.clone());
            decisive.binds(settings.dialect, graph, &[*node]) && open.contains(node) && !patches.iter().any(cures)
        };
        let unguarded = Analysed { decisive: &Decisive::default(), ..analysed };
        let held_back = Vec::from_iter(faulty.into_iter().filter(is_held_back));
        let cures = held_back.into_iter().flat_map(|node| self.by_search(&unguarded, &[node]));
        patches.extend(cures.filter(|patch| is_on_offer(patch, false)));
        patches
    }

    /// What the rules offer for the members of groups that the target refuses.
    pub fn for_refused_groups(&self, graph: &Graph) -> Vec<Patch> {
        let survey = self.survey(graph);
        let is_member = |&node: &NodeId| survey.groups(node).iter().any(|group| !group.verdict.is_good());
        let members = IdSet::from_iter(survey.refused().into_iter().filter(is_member));
        let mut patches = if members.is_empty() { Vec::new() } else { survey.offers() };
        patches.retain(|patch| {
            patch.region.nodes.iter().any(|node| members.contains(node))
                && !survey.is_group_cut_by(patch)
                && self.rewriter.admits(graph, patch)
        });
        patches
    }

    pub fn survey<'s>(&'s self, graph: &'s Graph) -> Survey<'s> {
        Survey::new(&self.rewriter.settings, self.target, graph)
    }

    /// The search for ops on which no discrete choice depends.
    pub fn usual_search(&self) -> &Search<'a> {
        &self.usual.in_integers
    }

    /// Whether the op multiplies or dequantizes weights that may not become floats.
    fn stays_quantized(&self, graph: &Graph, node: &Node) -> bool {
        !self.may_widen
            && (tables::dequantized_gain(graph, node) > MIN_WEIGHT_GAIN
                || tables::widening(self.rewriter.settings.dialect, graph, node) > 0)
    }

    /// A search folds the ops that prepare weights. Weights that it may not fold are like any other operand, and only
    /// a fault is worth folding those that should stay quantized.
    fn region(&self, analysed: &Analysed<'_>, nodes: &[NodeId]) -> Region {
        let (graph, is_faulty) = (analysed.graph, nodes.iter().any(|&node| analysed.is_faulty(node)));
        regions::around(&self.rewriter.settings, graph, nodes, |maker| {
            (is_faulty || !self.stays_quantized(graph, maker))
                && self.usual_search().limits.table_room.holds_results(graph, maker)
        })
    }

    fn is_float16(&self) -> bool {
        self.target.precision() == Precision::Fp16
    }

    pub fn accepts(&self, graph: &Graph, node: NodeId) -> bool {
        let settings = &self.rewriter.settings;
        settings.runtime_has(graph, &graph[node]) && self.target.check(settings.dialect, graph, node).is_good()
    }

    fn lift(&self, analysed: &Analysed<'_>, region: &Region) -> Option<Program> {
        let settings = &self.rewriter.settings;
        let program = lift(settings.dialect, analysed.graph, region)?;
        // A norm's kernel squares in a wider type. Broken up, it would do so in float16.
        let is_fused_norm = |&node: &NodeId| repair::is_fused_norm(settings.dialect, analysed.graph, node);
        let needs_scaling = self.is_float16() && region.nodes.iter().any(is_fused_norm);
        Some(needs_scaling.then(|| repair::scale_norms(&program)).flatten().unwrap_or(program))
    }

    fn lift_for_search(&self, analysed: &Analysed<'_>, region: &Region) -> Option<Program> {
        let program = self.lift(analysed, region)?;
        let would_overflow = |bounds: Vec<Interval>| {
            steps::pass_float16(&program, &bounds)
                || (region.nodes.len() == 1 && steps::are_wide_sums(&program, &bounds))
        };
        if self.is_float16() && would_overflow(analysed.bounds(region)) {
            trace::declined(analysed.graph, &region.nodes, RESPELL, &format_args!("declined: {}", steps::PAST_FLOAT16));
            return None;
        }
        self.usual_search().limits.table_room.holds(&program).then_some(program)
    }

    /// All that a search for the region goes by.
    fn region_key(&self, analysed: &Analysed<'_>, region: &Region) -> Option<RegionKey> {
        let search = &self.searches(analysed, region).in_integers;
        let mut region_key = search.keyed(RegionKey::with_weights(analysed.graph, region, usize::MAX)?)?;
        if has_large_weights(analysed.graph, &region.nodes) {
            region_key = region_key.with(search.limits.table_room);
        }
        let bits = |bounds: Interval| [bounds.low, bounds.high].map(f64::to_bits);
        Some(analysed.bounds(region).into_iter().map(bits).fold(region_key, RegionKey::with))
    }

    fn searches(&self, analysed: &Analysed<'_>, region: &Region) -> &Searches<'a> {
        if analysed.is_decisive(region) { &self.exact } else { &self.usual }
    }

    fn by_search(&self, analysed: &Analysed<'_>, refused: &[NodeId]) -> Vec<Patch> {
        let (settings, graph) = (&self.rewriter.settings, analysed.graph);
        let is_legalizable = |node| {
            let (region, _about) = (self.region(analysed, &[node]), trace::about(graph, &[node]));
            self.findings.legalizable.recall(self.region_key(analysed, &region), || {
                let search = &self.searches(analysed, &region).in_integers;
                self.lift_for_search(analysed, &region)
                    .is_some_and(|program| search.can_legalize(&program, &analysed.bounds(&region)))
            })
        };
        let legalize_region = |(region, carriers): (Region, Carriers)| {
            let _about = trace::about(graph, &region.nodes);
            let is_grouped = region.nodes.iter().any(|&node| !analysed.survey.groups(node).is_empty());
            let key = self.region_key(analysed, &region).map(|region_key| region_key.with((carriers, is_grouped)));
            let search = || self.legalize_region(analysed, &region, carriers, is_grouped);
            let is_light = |patch: &Patch| {
                !has_large_weights(graph, &region.nodes) || new_bytes(graph, patch) <= MAX_REMEMBERED_BYTES
            };
            let patch = self.findings.patches.recall_if(key, search, |patch| patch.as_ref().is_none_or(is_light));
            let is_broken_up = patch.as_ref().is_none_or(|patch| patch.body.node_count() > 1);
            let patch = is_broken_up.then(|| self.with_folded_weights(analysed, &region)).flatten().or(patch)?;
            Some(Patch { region, ..patch }).filter(|patch| !self.only_respells_on_the_cpu(analysed, patch))
        };
        let mut patches: Vec<Patch> = Vec::new();
        for (nodes, carriers) in regions::candidates(settings, graph, refused, is_legalizable) {
            let region = self.region(analysed, &nodes);
            // Floats stand in only where integers will not do.
            let is_solved = |last: &Patch| last.region.nodes == region.nodes && self.takes_alone(last.body.clone());
            if carriers == Carriers::Integers || !patches.last().is_some_and(is_solved) {
                patches.extend(legalize_region((region, carriers)));
            }
        }
        patches
    }

    fn with_folded_weights(&self, analysed: &Analysed<'_>, region: &Region) -> Option<Patch> {
        let refusal = analysed.survey.verdicts()[*region.nodes.last()?].refusal()?;
        (refusal.kind == RefusalKind::NotConstant).then_some(())?;
        let patch = weights::folded(analysed.dialect, analysed.graph, region)?;
        let settings = &self.searches(analysed, region).in_integers.selector.settings;
        (settings.allows(&patch.name, patch.exactness) && self.takes_alone(patch.body.clone())).then_some(patch)
    }

    /// Spellings are ranked by the device's prices, which say nothing of ops that stay on the CPU either way.
    fn only_respells_on_the_cpu(&self, &Analysed { graph, survey, .. }: &Analysed<'_>, patch: &Patch) -> bool {
        let (settings, nodes) = (&self.rewriter.settings, &patch.region.nodes);
        let is_only_refused = |&node: &NodeId| {
            matches!(survey.verdicts()[node], Verdict::Refused(_))
                && settings.runtime_has(graph, &graph[node])
                && !self.target.is_unloadable(settings.dialect, graph, node)
        };
        &*patch.name == RESPELL
            && patch.body.node_count() >= nodes.len()
            && !patch.body.nodes().any(|(node, _)| self.accepts(&patch.body, node))
            && nodes.iter().all(is_only_refused)
    }

    fn legalize_region(
        &self,
        analysed: &Analysed<'_>,
        region: &Region,
        carriers: Carriers,
        is_grouped: bool,
    ) -> Option<Patch> {
        let (dialect, graph) = (self.rewriter.settings.dialect, analysed.graph);
        let search = match carriers {
            Carriers::Integers => &self.searches(analysed, region).in_integers,
            Carriers::Floats => &self.searches(analysed, region).in_floats,
        };
        let (program, bounds) = (self.lift_for_search(analysed, region)?, analysed.bounds(region));
        // If so, the trouble lies in how the device merges the region's ops with their neighbours.
        let is_fine_alone = self.takes_alone(region.to_graph(graph));
        let outcome = match is_fine_alone && !is_grouped {
            true => search.in_another_shape(&program, &bounds)?,
            false => search.legalize(&program, &bounds)?,
        };
        let body = search.selector.emit(&outcome.program, graph, region)?;
        // The same ops in the same place would look legal on their own, and be refused again.
        let ops = region.nodes.iter().map(|&node| &graph[node].op);
        (!is_fine_alone || !body.nodes().map(|(_, node)| &node.op).eq(ops)).then_some(())?;
        let exactness = outcome.exactness.max(kernels::exactness(dialect, graph, region, &body));
        Some(Patch { name: outcome.mechanism.into(), exactness, region: region.clone(), body })
    }

    /// An op that only prepares weights, as ops that the runtime folds. Folding it here would make the file larger.
    fn widened_on_loading(&self, analysed: &Analysed<'_>, node: NodeId) -> Option<Patch> {
        let region = Region::of(analysed.graph, vec![node]);
        let program = region.inputs.is_empty().then(|| tidy_keeping_weights(&self.lift(analysed, &region)?).ok())??;
        let body = self.usual_search().selector.emit(&program, analysed.graph, &region)?;
        let is_folded = |(id, _)| self.target.check(self.rewriter.settings.dialect, &body, id) == Verdict::Absorbed;
        (body.node_count() > 0 && body.nodes().all(is_folded)).then(|| Patch {
            name: RESPELL.into(),
            exactness: folding_exactness(&program),
            region,
            body,
        })
    }

    /// Whether the target takes all the ops, if none of them reads or gives a port.
    fn takes_alone(&self, mut alone: Graph) -> bool {
        alone.set_inputs(Vec::new());
        alone.set_outputs(Vec::new());
        alone.nodes().all(|(node, _)| self.accepts(&alone, node))
    }

    fn in_floats_throughout(&self, analysed: &Analysed<'_>, refused: &[NodeId]) -> Vec<Patch> {
        let (graph, search) = (analysed.graph, self.usual_search());
        let in_floats = |dtype, nodes: &[NodeId]| {
            let region = self.region(analysed, nodes);
            let outcome = search
                .legalize(&floating::without_type(&self.lift(analysed, &region)?, dtype)?, &analysed.bounds(&region))?;
            let body = search.selector.emit(&outcome.program, graph, &region)?;
            Some(Patch {
                name: FLOAT_STRETCH.into(),
                exactness: outcome.exactness.max(Exactness::Accumulating),
                region,
                body,
            })
        };
        let mut patches = Vec::new();
        for (dtype, nodes) in floating::unreadable_types(&search.selector, graph, refused) {
            patches.extend(
                regions::connected(graph, &nodes, |_| false).iter().filter_map(|stretch| in_floats(dtype, stretch)),
            );
        }
        patches
    }
}
