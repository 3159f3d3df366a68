mod check;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use inseam_ir::{Applied, Exactness, Graph, GraphId, Location, Module, NodeId, Patch};
use inseam_ops::is_quantized;
use inseam_targets::Verdict;

use crate::decisive::Decisive;
use crate::journal::{Census, Edit, Start};
use crate::legalize::removes_barrier;
use crate::memo::Memo;
use crate::ranges::Ranges;
use crate::{Check, Dropped, Journal, Record, RewriteKey, Settings, harm, kernels, trace};

/// The one gate through which edits reach a model.
#[derive(Clone)]
pub struct Rewriter<'a> {
    pub settings: Settings<'a>,
    pub journal: Journal,
    refuted: BTreeSet<RewriteKey>,
    /// Of the graph that was patched last. Patches keep what values hold, so the entries stay true.
    ranges: Option<(GraphId, Ranges)>,
    decisive: Option<BTreeMap<GraphId, Decisive>>,
    /// The module may have been changed in a way that no record shows.
    needs_checkpoint: bool,
    /// How many bytes folding has added to the model's constants, or has saved if negative.
    pub(crate) growth: isize,
    /// The cheaper form of each chain of data movement met so far, if it has one.
    pub(crate) compositions: Memo<Option<Graph>>,
}

impl<'a> Rewriter<'a> {
    pub fn new(settings: Settings<'a>) -> Rewriter<'a> {
        Rewriter {
            settings,
            journal: Journal::default(),
            refuted: settings.banned.iter().cloned().collect(),
            ranges: None,
            decisive: None,
            needs_checkpoint: true,
            growth: 0,
            compositions: Memo::default(),
        }
    }

    /// For work on the body of a patch, which is checked as a whole when it is applied.
    pub(crate) fn for_drafts(&self) -> Rewriter<'a> {
        let settings = Settings { check_each: false, records_edits: false, banned: &[], ranges: &[], ..self.settings };
        Rewriter { compositions: self.compositions.clone(), ..Rewriter::new(settings) }
    }

    /// Whether the settings let the patch in, and it fits the graph.
    pub fn admits(&self, graph: &Graph, patch: &Patch) -> bool {
        self.objection(graph, patch).inspect(|reason| trace::outcome(graph, patch, reason)).is_none()
    }

    fn objection(&self, graph: &Graph, patch: &Patch) -> Option<&'static str> {
        let (settings, body) = (&self.settings, &patch.body);
        Some(match () {
            _ if !settings.allows(&patch.name, patch.exactness) => "the options rule out this rewrite or its class",
            _ if patch.check(graph).is_err() => "its result does not fit the graph",
            _ if patch.region.nodes.iter().any(|&node| (settings.keep)(&graph[node])) => "an op must stay as it is",
            _ if removes_barrier(settings.dialect, graph, patch) => {
                "an op keeps apart two that the target gets wrong together"
            }
            _ if settings.targets.iter().any(|target| target.forbids(settings.dialect, graph, patch)) => {
                "the model might then no longer load on the target"
            }
            _ if disturbs_fragile_ops(settings, graph, patch) => "an op must keep every bit, and its kernel",
            _ if !body.nodes().all(|(_, node)| node.version.is_some() || settings.runtime_has(body, node)) => {
                "it needs a later runtime than the one that was named"
            }
            _ if settings.max_constant_bytes.is_some_and(|limit| makes_large_constant(graph, patch, limit)) => {
                "it makes a constant over the limit"
            }
            _ if !self.refuted.is_empty() && self.refuted.contains(&describe(graph, patch).0) => {
                "it was found to change a result"
            }
            _ => return None,
        })
    }

    /// Applies the patch if it is admitted and passes its check.
    pub fn commit(&mut self, module: &mut Module, id: GraphId, patch: &Patch) -> Option<Applied> {
        if !self.admits(&module[id], patch) {
            return None;
        }
        let (dialect, graph) = (self.settings.dialect, &module[id]);
        if patch.exactness != Exactness::Exact && self.feeds_a_choice(module, id, patch) {
            trace::outcome(graph, patch, crate::FEEDS_A_CHOICE);
            return None;
        }
        let (key, location) = describe(graph, patch);
        let (check, shows_rounding) = match self.settings.check_each.then(|| self.check(module, id, patch)) {
            None => (Check::NotAsked, true),
            Some(Ok(outcome)) => outcome,
            Some(Err(reason)) => {
                trace::outcome(graph, patch, &reason);
                self.journal.dropped.push(Dropped { name: patch.name.clone(), location, reason });
                self.refuted.insert(key);
                return None;
            }
        };
        let mut results = patch.region.nodes.iter().flat_map(|&node| &graph[node].outputs);
        let rounds_steps =
            patch.exactness > Exactness::Exact && results.any(|&value| is_quantized(dialect, graph, value));
        let replaced = (!shows_rounding).then(|| kernels::replaced(dialect, graph, &patch.region, &patch.body));
        let unseen_kernels =
            replaced.into_iter().flatten().flat_map(|node| graph[node].location.origins()).cloned().collect();
        let old = patch.region.nodes.iter().map(|&node| &graph[node]);
        let origins = positions(old.chain(patch.body.nodes().map(|(_, node)| node)).map(|node| &node.location));
        trace::outcome(graph, patch, "applied");
        let shows_rounding = shows_rounding && check == Check::Passed;
        if shows_rounding {
            (self.settings.on_rounding)();
        }

        let start = self.settings.records_edits.then(|| self.start(module));
        let applied = module[id].apply(patch).ok()?;
        if let Some(decisive) = self.decisive.as_mut().and_then(|graphs| graphs.get_mut(&id)) {
            decisive.inherit(&module[id], &patch.region.outputs, &applied.added);
        }
        let edit = start.map(|start| self.edit(start, Some((id, patch.clone())), module));
        self.journal.applied.push(Record {
            key,
            exactness: patch.exactness,
            rounds_steps,
            shows_rounding,
            unseen_kernels,
            location,
            origins,
            check,
            edit,
        });
        Some(applied)
    }

    /// Commits a patch whose sides agree only in their context.
    pub(crate) fn commit_unchecked(&mut self, module: &mut Module, id: GraphId, patch: &Patch) -> Option<Applied> {
        let check_each = std::mem::take(&mut self.settings.check_each);
        let applied = self.commit(module, id, patch);
        self.settings.check_each = check_each;
        applied
    }

    /// Makes an edit that is no patch, since it spans a graph. `edit` returns the ops that it is about, if it did anything.
    ///
    /// Only a comparison of the whole model can check it.
    pub fn restructure(
        &mut self,
        module: &mut Module,
        (name, exactness): (&str, Exactness),
        edit: impl FnOnce(&mut Module) -> Option<Vec<Location>>,
    ) -> bool {
        let key = RewriteKey { name: name.into(), origins: Vec::new() };
        let is_allowed = self.settings.allows(name, exactness) && !self.refuted.contains(&key);
        let Some(ops) = is_allowed.then(|| edit(module)).flatten() else { return false };
        trace::restructured(name, &ops);
        self.forget_analyses();
        let location = Location::derived(name.into(), &ops);
        let edit = self.settings.records_edits.then(|| self.edit(Start::Checkpoint(module.clone()), None, module));
        let (check, unseen_kernels) = (Check::NotAsked, Vec::new());
        self.journal.applied.push(Record {
            key,
            exactness,
            rounds_steps: false,
            shows_rounding: false,
            unseen_kernels,
            location,
            origins: positions(&ops),
            check,
            edit,
        });
        true
    }

    /// Notes that a stage of the work is over, for those who want to see its result.
    pub fn end_stage(&mut self, stage: &'static str, module: &Module) {
        self.journal.stages.retain(|(earlier, _)| *earlier != stage);
        self.journal.stages.extend(self.settings.records_edits.then(|| (stage, module.clone())));
    }

    /// Whether a simplification leaves the model as well off on a device as it is.
    pub(crate) fn is_harmless(&self, graph: &Graph, patch: &Patch) -> bool {
        harm::of_patch(&self.settings, graph, patch).inspect(|reason| trace::outcome(graph, patch, reason)).is_none()
    }

    /// Call after changing the module in any other way than through this rewriter.
    pub fn forget_analyses(&mut self) {
        (self.ranges, self.decisive, self.needs_checkpoint) = (None, None, true);
    }

    /// A patch may have brought a rounding to whole numbers, as the float form of a quantization does.
    pub(crate) fn look_for_new_choices(&mut self) {
        self.decisive = None;
    }

    fn start(&self, module: &Module) -> Start {
        let added =
            self.journal.last_result().filter(|_| !self.needs_checkpoint).and_then(|it| it.added_graphs(module));
        added.map_or_else(|| Start::Checkpoint(module.clone()), Start::Continued)
    }

    fn edit(&mut self, start: Start, patch: Option<(GraphId, Patch)>, result: &Module) -> Arc<Edit> {
        self.needs_checkpoint = false;
        Arc::new(Edit { start, patch, result: Census::of(result) })
    }

    /// Constants are exempt, since a runtime folds them in its own way too. So are an approximation that was asked for,
    /// and an op that a target gets wrong.
    fn feeds_a_choice(&mut self, module: &Module, id: GraphId, patch: &Patch) -> bool {
        let dialect = self.settings.dialect;
        if patch.exactness == Exactness::Approximate || patch.region.inputs.is_empty() {
            return false;
        }
        self.decisive.take_if(|graphs| !graphs.contains_key(&id));
        let graphs = self.decisive.get_or_insert_with(|| Decisive::of_module(dialect, module));
        let is_faulty = |&node: &NodeId| {
            let mut verdicts = self.settings.targets.iter().map(|target| target.check(dialect, &module[id], node));
            verdicts.any(|verdict| matches!(verdict, Verdict::Miscomputed(_) | Verdict::Fatal(_)))
        };
        graphs[&id].binds(dialect, &module[id], &patch.region.nodes) && !patch.region.nodes.iter().any(is_faulty)
    }
}

fn disturbs_fragile_ops(settings: &Settings<'_>, graph: &Graph, patch: &Patch) -> bool {
    let any_fragile = |nodes: &[NodeId]| nodes.iter().any(|&node| settings.is_fragile(&graph[node]));
    any_fragile(&patch.region.nodes)
        && (patch.exactness > Exactness::Exact
            || any_fragile(&kernels::replaced(settings.dialect, graph, &patch.region, &patch.body)))
}

fn describe(graph: &Graph, patch: &Patch) -> (RewriteKey, Location) {
    let location = Location::derived(patch.name.clone(), patch.region.nodes.iter().map(|&node| &graph[node].location));
    (RewriteKey { name: patch.name.clone(), origins: location.origins().to_vec() }, location)
}

fn positions<'a>(locations: impl IntoIterator<Item = &'a Location>) -> Arc<[(u32, u32)]> {
    let origins = locations.into_iter().flat_map(Location::origins);
    BTreeSet::from_iter(origins.map(|origin| (origin.graph, origin.index))).into_iter().collect()
}

fn makes_large_constant(graph: &Graph, patch: &Patch, limit: usize) -> bool {
    let size = |value: &inseam_ir::Value| value.constant().map_or(0, |constant| constant.bytes.len());
    let read = patch.region.nodes.iter().flat_map(|&node| graph[node].reads());
    let limit = limit.max(read.map(|value| size(&graph[value])).sum());
    patch.body.values().any(|(_, value)| size(value) > limit)
}
