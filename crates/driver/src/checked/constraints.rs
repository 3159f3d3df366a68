//! What the failed attempts at a model rule out for the next one.

use std::collections::BTreeSet;

use inseam_ir::{Exactness, Module, Name, Node, Origin};
use inseam_rewrite::{Check, Dropped, Record, RewriteKey, Settings};
use inseam_verify::Mismatch;

use super::fragile::Fragile;

/// After this many faulty rewrites, only exact ones are tried; after twice as many, none.
const MAX_FAULTY: usize = 8;

#[derive(Clone, Default)]
pub(crate) struct Constraints {
    pub(super) fragile: Fragile,
    /// Why ops are fragile, if a comparison showed it.
    pub amplification: Option<String>,
    pub dropped: Vec<Dropped>,
    /// Ops that went wrong on a device once they were rewritten or moved, and that now stay as they are.
    pub kept: BTreeSet<Origin>,
    /// Those of them that must also stay off the device.
    pub hazardous: BTreeSet<Origin>,
    /// How many results were worse than the original on a device.
    pub attempts: usize,
    /// Those of the last such attempt, on each rung.
    pub deviations: Vec<Option<f64>>,
    /// The last resort, after which the model is the original.
    pub keeps_everything: bool,
    /// The result of an attempt from before any rewrite was ruled out, if there was one.
    pub unconstrained: Option<Module>,
    banned: Vec<RewriteKey>,
    exact_only: Vec<Name>,
}

impl Constraints {
    /// Whether any rewrite is ruled out.
    pub fn bind(&self) -> bool {
        let has_fragile = !matches!(&self.fragile, Fragile::These(ops) if ops.is_empty());
        has_fragile || self.keeps_everything || !self.kept.is_empty() || !self.banned.is_empty()
    }

    pub fn applied_to<T>(&self, settings: Settings<'_>, work: impl FnOnce(Settings<'_>) -> T) -> T {
        let is_among = |node: &Node, ops: &BTreeSet<Origin>| node.location.origins().iter().any(|op| ops.contains(op));
        work(Settings {
            keep: &|node| self.keeps_everything || (settings.keep)(node) || is_among(node, &self.kept),
            fragile: &|node| self.fragile.has_node(node),
            hazardous: &|node| is_among(node, &self.hazardous),
            banned: &self.banned,
            exact_only: &self.exact_only,
            exactness: if self.banned.len() < MAX_FAULTY { settings.exactness } else { Exactness::Exact },
            ..settings
        })
    }

    /// `faulty` is the first rewrite with which the outputs differ.
    pub fn ban(&mut self, faulty: Record, mismatch: &Mismatch) {
        // The rewrite passed its own check, so the model must amplify its rounding. Ban its inexact uses everywhere.
        let reason = if faulty.exactness > Exactness::Exact && faulty.check == Check::Passed {
            self.exact_only.push(faulty.key.name.clone());
            format!(
                "it passes its own check, so the model probably amplifies its rounding. Only its exact uses were kept: {mismatch}"
            )
        } else {
            format!("with it, {mismatch}")
        };
        self.dropped.push(Dropped { name: faulty.key.name.clone(), location: faulty.location, reason });
        self.banned.push(faulty.key);
        self.keeps_everything |= self.banned.len() >= 2 * MAX_FAULTY;
    }
}
