//! Runs both sides of a patch before it is applied.

use inseam_ir::{Graph, GraphId, Module, Patch, Region, RegionKey, ValueId};
use inseam_ops::{Dialect, is_quantized};
use inseam_verify::{PatchCheck, check_patch, check_patch_in_float16};

use super::Rewriter;
use crate::memo::{MAX_REMEMBERED_BYTES, new_bytes};
use crate::ranges::Ranges;
use crate::{Check, Settings, repair};

impl Rewriter<'_> {
    /// Such ops never ran in float16, so only the whole model, with its real operands, shows what their move costs.
    fn replaces_refused_ops(&self, graph: &Graph, patch: &Patch) -> bool {
        let Settings { targets, dialect, .. } = self.settings;
        patch
            .region
            .nodes
            .iter()
            .any(|&node| !targets.iter().any(|target| target.check(dialect, graph, node).is_good()))
    }

    /// Also says whether the two sides were seen to round differently. Fails with what the patch changes.
    pub(super) fn check(&mut self, module: &Module, id: GraphId, patch: &Patch) -> Result<(Check, bool), String> {
        self.ranges.take_if(|(cached, _)| *cached != id);
        let (_, ranges) = self.ranges.get_or_insert_with(|| (id, Ranges::of_graph(module, id, &self.settings)));
        let sampled = |&input: &ValueId| repair::comparable(&patch.name, ranges.for_sampling(&module[id], input));
        let bounds: Vec<_> = patch.region.inputs.iter().map(sampled).collect();
        let (Settings { dialect, findings, .. }, graph) = (self.settings, &module[id]);
        let is_for_float16 = self.settings.targets_float16() && !self.replaces_refused_ops(graph, patch);
        let check = || match check_patch(module, id, patch, dialect, &bounds) {
            PatchCheck::Unchecked(why) => Ok((Check::Impossible(why), false)),
            PatchCheck::Differs(difference) => Err(format!("on its own it changes a result: {difference}")),
            PatchCheck::Same(seen) => {
                if is_for_float16 {
                    check_patch_in_float16(module, id, patch, dialect, &bounds)?;
                }
                Ok((Check::Passed, seen.share > 0.0))
            }
        };
        let Some(findings) = findings else { return check() };
        findings.checks.recall(check_key(dialect, graph, patch, &bounds).map(|key| key.with(is_for_float16)), check)
    }
}

/// All that the check of a patch goes by. Each layer of a model, and each attempt at it, brings the same patches.
fn check_key(dialect: &dyn Dialect, graph: &Graph, patch: &Patch, bounds: &[Option<(f64, f64)>]) -> Option<RegionKey> {
    let Patch { region, body, exactness, .. } = patch;
    (new_bytes(graph, patch) <= MAX_REMEMBERED_BYTES).then_some(())?;
    let key = |graph, region: &Region| RegionKey::with_weights(graph, region, MAX_REMEMBERED_BYTES);
    let sides = key(graph, region)?.joined(key(body, &Region::whole(body))?);
    let in_steps = Vec::from_iter(region.outputs.iter().map(|&output| is_quantized(dialect, graph, output)));
    let bounds = Vec::from_iter(bounds.iter().map(|ends| ends.map(|(low, high)| [low, high].map(f64::to_bits))));
    Some(sides.with((dialect.name(), dialect.revision(), *exactness as u8, in_steps, bounds)))
}
