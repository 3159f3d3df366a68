use std::collections::BTreeSet;

use inseam_ir::{Applied, Exactness, Graph, GraphId, Location, Module, Name, Node, NodeId, Origin, Patch};
use inseam_ops::Dialect;
use inseam_rules::RuleSet;
use inseam_targets::{Target, Verdict};
use inseam_verify::{PatchCheck, check_patch};

use crate::kernels;
use crate::memo::Memo;
use crate::ranges::{Interval, Ranges};

/// What may be rewritten, and how.
#[derive(Clone, Copy)]
pub struct Settings<'a> {
    pub dialect: &'a dyn Dialect,
    pub rules: &'a RuleSet,
    /// No simplification makes an op less acceptable to these.
    pub targets: &'a [Target],
    /// The loosest class of rewrite that is allowed.
    pub exactness: Exactness,
    /// Rules and built-in rewrites that are switched off.
    pub skipped: &'a [Name],
    /// Rewrites that are allowed only where they are exact.
    pub exact_only: &'a [Name],
    /// Single rewrites that an earlier attempt found guilty.
    pub banned: &'a [RewriteKey],
    /// Ops that must stay as they are.
    pub keep: &'a dyn Fn(&Node) -> bool,
    /// Ops whose results must keep every bit, in a runtime too.
    pub fragile: &'a dyn Fn(&Node) -> bool,
    /// What the user declared of the inputs with these names.
    pub ranges: &'a [(Name, Interval)],
    /// No new op may need a later release of the runtime.
    pub newest_runtime: Option<[u32; 3]>,
    /// No rewrite may make a larger constant, except from constants that are as large.
    pub max_constant_bytes: Option<usize>,
    /// Run both sides of each patch before applying it.
    pub check_each: bool,
    /// Stop after this many rewrites, in order to find a guilty one by bisection.
    pub fuel: Option<usize>,
}

/// Tells one rewrite from the others, from one attempt to the next.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RewriteKey {
    pub name: Name,
    origins: Vec<Origin>,
}

/// What was done to a model.
#[derive(Clone, Debug, Default)]
pub struct Journal {
    pub applied: Vec<Record>,
    pub dropped: Vec<Dropped>,
    /// Budgets that ran out.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Record {
    pub key: RewriteKey,
    pub exactness: Exactness,
    /// It is inexact, and computes quantized values.
    pub rounds_steps: bool,
    /// The ops that a runtime will compute with other kernels, although the check saw no difference in any bit.
    pub unseen_kernels: Vec<Origin>,
    pub location: Location,
    pub check: Check,
}

/// Whether both sides of a rewrite were run on their own.
#[derive(Clone, Debug, PartialEq)]
pub enum Check {
    Passed,
    NotAsked,
    Impossible(String),
}

/// A rewrite that was not applied because it changed a result.
#[derive(Clone, Debug)]
pub struct Dropped {
    pub name: Name,
    pub location: Location,
    pub reason: String,
}

/// The one gate through which patches reach a model.
#[derive(Clone)]
pub struct Rewriter<'a> {
    pub settings: Settings<'a>,
    pub journal: Journal,
    refuted: BTreeSet<RewriteKey>,
    /// Of the graph that was patched last. Patches keep what values hold, so the entries stay true.
    ranges: Option<(GraphId, Ranges)>,
    /// How many bytes folding has added to the model's constants, or has saved if negative.
    pub(crate) growth: isize,
    /// The cheaper form of each chain of data movement met so far, if it has one.
    pub(crate) compositions: Memo<Option<Graph>>,
}

impl<'a> Settings<'a> {
    /// Every rewrite short of the approximate ones, checked, for no target in particular.
    pub fn new(dialect: &'a dyn Dialect, rules: &'a RuleSet) -> Settings<'a> {
        Settings {
            dialect,
            rules,
            targets: &[],
            exactness: Exactness::Rounding,
            skipped: &[],
            exact_only: &[],
            banned: &[],
            keep: &|_| false,
            fragile: &|_| false,
            ranges: &[],
            newest_runtime: None,
            max_constant_bytes: None,
            check_each: true,
            fuel: None,
        }
    }

    pub(crate) fn allows(&self, name: &str, exactness: Exactness) -> bool {
        let is_among = |names: &[Name]| names.iter().any(|other| &**other == name);
        let loosest = if is_among(self.exact_only) { Exactness::Exact } else { self.exactness };
        exactness <= loosest && !is_among(self.skipped)
    }

    /// Whether the node must keep its kernel and get exact rewrites only.
    pub fn is_fragile(&self, node: &Node) -> bool {
        self.exactness == Exactness::Exact || (self.fragile)(node)
    }

    /// Whether the oldest runtime that must load the model has the node's op in the version that it is written with.
    pub fn runtime_has(&self, graph: &Graph, node: &Node) -> bool {
        self.newest_runtime.is_none_or(|newest| {
            let release = self.dialect.first_release(&node.op, self.dialect.version(graph, node));
            release.map_or(node.version.is_some(), |release| release <= newest)
        })
    }
}

impl<'a> Rewriter<'a> {
    pub fn new(settings: Settings<'a>) -> Rewriter<'a> {
        Rewriter {
            settings,
            journal: Journal::default(),
            refuted: settings.banned.iter().cloned().collect(),
            ranges: None,
            growth: 0,
            compositions: Memo::default(),
        }
    }

    /// For work on the body of a patch, which is checked as a whole when it is applied.
    pub(crate) fn for_drafts(&self) -> Rewriter<'a> {
        let settings = Settings { check_each: false, fuel: None, banned: &[], ranges: &[], ..self.settings };
        Rewriter { compositions: self.compositions.clone(), ..Rewriter::new(settings) }
    }

    /// Whether the settings let the patch in, and it fits the graph.
    pub fn admits(&self, graph: &Graph, patch: &Patch) -> bool {
        let (settings, body) = (&self.settings, &patch.body);
        settings.allows(&patch.name, patch.exactness)
            && patch.check(graph).is_ok()
            && !patch.region.nodes.iter().any(|&node| (settings.keep)(&graph[node]))
            && !disturbs_fragile_ops(settings, graph, patch)
            && body.nodes().all(|(_, node)| node.version.is_some() || settings.runtime_has(body, node))
            && settings.max_constant_bytes.is_none_or(|limit| !makes_large_constant(graph, patch, limit))
            && (self.refuted.is_empty() || !self.refuted.contains(&describe(graph, patch).0))
    }

    /// Applies the patch if it is admitted and passes its check.
    pub fn commit(&mut self, module: &mut Module, id: GraphId, patch: &Patch) -> Option<Applied> {
        if self.settings.fuel.is_some_and(|fuel| self.journal.applied.len() >= fuel) || !self.admits(&module[id], patch)
        {
            return None;
        }
        let (key, location) = describe(&module[id], patch);
        let outcome = self.settings.check_each.then(|| self.check(module, id, patch));
        let may_hide_rounding =
            self.settings.check_each && !matches!(&outcome, Some(PatchCheck::Same(seen)) if seen.share > 0.0);
        let check = match outcome {
            None => Check::NotAsked,
            Some(PatchCheck::Same(_)) => Check::Passed,
            Some(PatchCheck::Unchecked(why)) => Check::Impossible(why),
            Some(PatchCheck::Differs(difference)) => {
                let reason = format!("on its own it changes a result: {difference}");
                self.journal.dropped.push(Dropped { name: patch.name.clone(), location, reason });
                self.refuted.insert(key);
                return None;
            }
        };
        let graph = &module[id];
        let rounds_steps = patch.exactness > Exactness::Exact
            && patch
                .region
                .nodes
                .iter()
                .flat_map(|&node| &graph[node].outputs)
                .any(|&value| graph[value].ty.element.is_quantized());
        let replaced =
            may_hide_rounding.then(|| kernels::replaced(self.settings.dialect, graph, &patch.region, &patch.body));
        let unseen_kernels =
            replaced.into_iter().flatten().flat_map(|node| graph[node].location.origins()).cloned().collect();
        let applied = module[id].apply(patch).ok()?;
        self.journal.applied.push(Record {
            key,
            exactness: patch.exactness,
            rounds_steps,
            unseen_kernels,
            location,
            check,
        });
        Some(applied)
    }

    /// Whether a simplification costs the model no ops on a target, and leaves whole what a target runs as one.
    pub(crate) fn is_harmless(&self, graph: &Graph, patch: &Patch) -> bool {
        let Settings { targets, dialect, .. } = self.settings;
        if targets.iter().any(|target| target.breaks_group(dialect, graph, &patch.region.nodes)) {
            return false;
        }
        let before = self.unwelcome(graph, patch.region.nodes.iter().copied());
        self.unwelcome(&patch.body, patch.body.nodes().map(|(node, _)| node)) <= before
    }

    /// Commits a patch whose sides agree only in their context.
    pub(crate) fn commit_unchecked(&mut self, module: &mut Module, id: GraphId, patch: &Patch) -> Option<Applied> {
        let check_each = std::mem::take(&mut self.settings.check_each);
        let applied = self.commit(module, id, patch);
        self.settings.check_each = check_each;
        applied
    }

    /// Call after renumbering graphs or adding many nodes.
    pub fn forget_ranges(&mut self) {
        self.ranges = None;
    }

    /// How many of the nodes no target runs correctly.
    fn unwelcome(&self, graph: &Graph, nodes: impl Iterator<Item = NodeId>) -> usize {
        let Settings { targets, dialect, .. } = self.settings;
        let runs =
            |target: &Target, node| matches!(target.check(dialect, graph, node), Verdict::Accepted | Verdict::Absorbed);
        nodes.filter(|&node| !targets.is_empty() && !targets.iter().any(|target| runs(target, node))).count()
    }

    fn check(&mut self, module: &Module, id: GraphId, patch: &Patch) -> PatchCheck {
        self.ranges.take_if(|(cached, _)| *cached != id);
        let (_, ranges) = self.ranges.get_or_insert_with(|| (id, Ranges::of_graph(module, id, &self.settings)));
        let bounds: Vec<_> = patch.region.inputs.iter().map(|&input| ranges.for_sampling(&module[id], input)).collect();
        check_patch(module, id, patch, self.settings.dialect, &bounds)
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

fn makes_large_constant(graph: &Graph, patch: &Patch, limit: usize) -> bool {
    let size = |value: &inseam_ir::Value| value.constant().map_or(0, |constant| constant.bytes.len());
    let read = patch.region.nodes.iter().flat_map(|&node| graph[node].reads());
    let limit = limit.max(read.map(|value| size(&graph[value])).sum());
    patch.body.values().any(|(_, value)| size(value) > limit)
}
