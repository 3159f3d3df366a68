//! What a rule offers may itself have ops that the target refuses.

use inseam_ir::{Exactness, Graph, GraphId, Module, Patch, Region, RegionKey};

use super::offers::Legalizer;
use crate::decisive::Decisive;
use crate::memo::MAX_REMEMBERED_BYTES;
use crate::ranges::Ranges;
use crate::{Settings, simplify};

impl Legalizer<'_> {
    /// Rewrites what the target refuses of a patch's own body.
    pub fn deepen(&self, patch: Patch, depth: usize) -> Patch {
        if depth == 0 || patch.body.nodes().any(|(_, node)| !node.regions.is_empty()) {
            return patch;
        }
        let (body, exactness) = self.findings.deepened.recall_if(
            self.body_key(&patch.body, depth),
            || self.legalize_body(&patch.body, depth),
            |(body, _)| body.constant_bytes() <= MAX_REMEMBERED_BYTES,
        );
        Patch { body, exactness: exactness.max(patch.exactness), ..patch }
    }

    /// All that [`Legalizer::legalize_body`] goes by.
    fn body_key(&self, body: &Graph, depth: usize) -> Option<RegionKey> {
        let Settings { skipped, exact_only, keep, fragile, max_constant_bytes, minimises_time, .. } =
            self.rewriter.settings;
        let key =
            self.usual_search().keyed(RegionKey::with_weights(body, &Region::whole(body), MAX_REMEMBERED_BYTES)?)?;
        let key = body.nodes().fold(key, |key, (_, node)| key.with((&node.location, keep(node), fragile(node))));
        let key = body.values().fold(key, |key, (_, value)| key.with(&value.name));
        let room = (max_constant_bytes, self.usual_search().limits.table_room, self.may_widen);
        Some(key.with((depth, skipped, exact_only, room, minimises_time)))
    }

    fn legalize_body(&self, body: &Graph, depth: usize) -> (Graph, Exactness) {
        if self.survey(body).refused().is_empty() {
            return (body.clone(), Exactness::Exact);
        }
        let (mut draft, mut drafter) = (Module::new(body.clone()), self.rewriter.for_drafts());
        simplify(&mut drafter, &mut draft);
        let ranges = Ranges::of_graph(&draft, GraphId::MAIN, &drafter.settings);
        for inner in self.alternatives(draft.main(), &ranges, &Decisive::default(), depth - 1) {
            let before = inner
                .region
                .nodes
                .iter()
                .filter(|&&node| draft.main().has_node(node) && !self.accepts(draft.main(), node));
            if self.survey(&inner.body).refused().len() < before.count() {
                drafter.commit(&mut draft, GraphId::MAIN, &inner);
            }
        }
        let classes = drafter.journal.applied.iter().map(|record| record.exactness);
        (draft.main().clone(), classes.fold(Exactness::Exact, Ord::max))
    }
}
