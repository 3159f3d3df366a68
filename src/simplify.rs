use std::collections::BTreeMap;
use std::fmt;

use inseam_edit::Preserve;
use inseam_ir::Module;
use inseam_rewrite::{Rewriter, restated_versions};
use serde::Serialize;

use crate::checked::Job;
use crate::table::table;
use crate::{Changes, Error, Model, Result, RewriteOptions};

/// Which pairs of a quantize and a dequantize are removed. Each takes a rounding step with it, so values change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RoundTrips {
    /// All but those at the model's inputs and outputs.
    Inner,
    /// All of them.
    All,
}

/// How a model is cleaned up.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SimplifyOptions {
    rewrite: RewriteOptions,
    round_trips: Option<RoundTrips>,
    signatures: Vec<String>,
}

impl SimplifyOptions {
    /// Keeps the interface and the results.
    pub fn new() -> SimplifyOptions {
        SimplifyOptions::default()
    }

    /// What may be done to the model, and how that is checked.
    pub fn rewrite(self, rewrite: RewriteOptions) -> SimplifyOptions {
        SimplifyOptions { rewrite, ..self }
    }

    /// Removes quantizations that are undone at once. The rest of the work is verified against the model without them.
    pub fn remove_round_trips(self, which: RoundTrips) -> SimplifyOptions {
        SimplifyOptions { round_trips: Some(which), ..self }
    }

    /// Keeps this signature. If any is named, the others are dropped.
    pub fn keep_signature(mut self, key: impl Into<String>) -> SimplifyOptions {
        self.signatures.push(key.into());
        self
    }
}

/// A simplified model, and what changed. Its `Display` is a summary for the user.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Simplified {
    /// The model to save.
    #[serde(skip)]
    pub model: Model,
    /// How many ops of each type the original had.
    pub ops_before: BTreeMap<String, usize>,
    /// How many are left.
    pub ops_after: BTreeMap<String, usize>,
    /// The rewrites and their check.
    #[serde(flatten)]
    pub changes: Changes,
}

/// Cleans a model up for no target in particular, and checks that the outputs are the same.
pub fn simplify(model: &Model, options: &SimplifyOptions) -> Result<Simplified> {
    let mut edited = model.clone();
    if !options.signatures.is_empty() {
        inseam_edit::keep_signatures(&mut edited.module, &options.signatures).map_err(Error::argument)?;
    }
    let removed = options.round_trips.map(|which| {
        let preserve = if which == RoundTrips::All { Preserve::None } else { Preserve::InputsAndOutputs };
        inseam_edit::remove_round_trips(&mut edited.module, model.dialect(), preserve)
    });
    let job = Job::new(&edited, &options.rewrite, &[])?;
    let (simplified, mut changes) = job.run(|rewriter, module| {
        inseam_rewrite::simplify(rewriter, module);
        lower_versions(rewriter, module);
    })?;
    changes.notes.extend(removed.map(|count| {
        format!(
            "{count} quantize and dequantize pairs were removed, which changes values; the comparison starts after that"
        )
    }));
    Ok(Simplified {
        ops_before: count_ops(&model.module),
        ops_after: count_ops(&simplified.module),
        model: simplified,
        changes,
    })
}

/// Only where the stored version is too new for the runtime that was named.
fn lower_versions(rewriter: &mut Rewriter<'_>, module: &mut Module) {
    for id in module.graph_ids() {
        let mut patches = restated_versions(&rewriter.settings, &module[id]);
        patches.retain(|patch| !rewriter.settings.runtime_has(&module[id], &module[id][patch.region.nodes[0]]));
        for patch in patches {
            rewriter.commit(module, id, &patch);
        }
    }
}

fn count_ops(module: &Module) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for (_, node) in module.graphs().flat_map(|(_, graph)| graph.nodes()) {
        *counts.entry(node.op.to_string()).or_default() += 1;
    }
    counts
}

impl fmt::Display for Simplified {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sides = [&self.ops_before, &self.ops_after];
        let ops: std::collections::BTreeSet<&String> = sides.iter().flat_map(|side| side.keys()).collect();
        let counts = ops.into_iter().map(|op| (op.as_str(), sides.map(|side| side.get(op).copied().unwrap_or(0))));
        let changed = counts
            .filter(|(_, [before, after])| before != after)
            .chain([("All ops", sides.map(|side| side.values().sum()))]);
        let rows = changed.map(|(op, [before, after])| [op.into(), before.to_string(), after.to_string()]);
        write!(f, "{}\n\n{}", table([["", "before", "after"].map(String::from)].into_iter().chain(rows)), self.changes)
    }
}
