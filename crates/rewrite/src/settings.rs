use inseam_ir::{Exactness, Graph, Name, Node};
use inseam_ops::Dialect;
use inseam_rules::RuleSet;
use inseam_targets::{Precision, Target};

use crate::{Findings, Interval, RewriteKey};

/// What may be rewritten, and how.
#[derive(Clone, Copy)]
pub struct Settings<'a> {
    pub dialect: &'a dyn Dialect,
    pub rules: &'a RuleSet,
    /// No simplification makes an op less acceptable to these.
    pub targets: &'a [Target],
    /// No simplification may move data more slowly on the first of them.
    pub minimises_time: bool,
    /// The loosest class of rewrite that is allowed.
    pub exactness: Exactness,
    /// Rules and built-in rewrites that are switched off.
    pub skipped: &'a [Name],
    /// Rewrites that are allowed only where they are exact.
    pub exact_only: &'a [Name],
    /// Single rewrites that an earlier attempt found to change the outputs.
    pub banned: &'a [RewriteKey],
    /// Ops that must stay as they are.
    pub keep: &'a (dyn Fn(&Node) -> bool + Sync),
    /// Ops whose results must keep every bit, in a runtime too.
    pub fragile: &'a (dyn Fn(&Node) -> bool + Sync),
    /// Ops that were measured to go wrong in a device's arithmetic.
    pub hazardous: &'a (dyn Fn(&Node) -> bool + Sync),
    /// What the user declared of the inputs with these names.
    pub ranges: &'a [(Name, Interval)],
    /// No new op may need a later release of the runtime.
    pub newest_runtime: Option<[u32; 3]>,
    /// The release that the model says it needs. Only a gain on a target is worth a later one.
    pub stated_runtime: Option<[u32; 3]>,
    /// No rewrite may make a larger constant, except from constants that are as large.
    pub max_constant_bytes: Option<usize>,
    /// No rewrite for a device may multiply the weights or the work of a graph by more.
    pub max_growth: f64,
    /// Where searches are remembered beyond one pass.
    pub findings: Option<&'a Findings>,
    /// Called for each rewrite that is applied although its two sides were seen to round differently.
    pub on_rounding: &'a (dyn Fn() + Sync),
    /// Run both sides of each patch before applying it.
    pub check_each: bool,
    /// Keep each edit, for [`crate::Journal::replay`], and the module after each stage.
    pub records_edits: bool,
}

impl<'a> Settings<'a> {
    pub const DEFAULT_GROWTH: f64 = 2.0;

    /// Every rewrite short of the approximate ones, checked, for no target in particular.
    pub fn new(dialect: &'a dyn Dialect, rules: &'a RuleSet) -> Settings<'a> {
        Settings {
            dialect,
            rules,
            targets: &[],
            minimises_time: false,
            exactness: Exactness::Rounding,
            skipped: &[],
            exact_only: &[],
            banned: &[],
            keep: &|_| false,
            fragile: &|_| false,
            hazardous: &|_| false,
            ranges: &[],
            newest_runtime: None,
            stated_runtime: None,
            max_constant_bytes: None,
            max_growth: Settings::DEFAULT_GROWTH,
            findings: None,
            on_rounding: &|| (),
            check_each: true,
            records_edits: false,
        }
    }

    pub fn allows(&self, name: &str, exactness: Exactness) -> bool {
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
        self.newest_runtime.is_none_or(|newest| self.is_in_release(graph, node, newest))
    }

    pub(crate) fn is_in_release(&self, graph: &Graph, node: &Node, release: [u32; 3]) -> bool {
        let first = self.dialect.first_release(&node.op, self.dialect.version(graph, node));
        first.map_or(node.version.is_some(), |first| first <= release)
    }

    pub(crate) fn targets_float16(&self) -> bool {
        self.targets.iter().any(|target| target.precision() == Precision::Fp16)
    }
}
