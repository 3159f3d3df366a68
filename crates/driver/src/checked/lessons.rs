//! What the failed attempts at a model have taught.

use inseam_ir::{Exactness, Name};
use inseam_rewrite::{Check, Dropped, Record, RewriteKey, Settings};
use inseam_verify::Mismatch;

use super::fragile::Fragile;

/// After this many guilty rewrites, only exact ones are tried; after twice as many, none.
const MAX_GUILTY: usize = 8;

#[derive(Clone, Default)]
pub(super) struct Lessons {
    pub fragile: Fragile,
    /// Why ops are fragile, if a comparison showed it.
    pub amplification: Option<String>,
    pub dropped: Vec<Dropped>,
    banned: Vec<RewriteKey>,
    exact_only: Vec<Name>,
}

impl Lessons {
    pub fn applied_to<T>(&self, settings: Settings<'_>, work: impl FnOnce(Settings<'_>) -> T) -> T {
        work(Settings {
            fragile: &|node| self.fragile.has_node(node),
            banned: &self.banned,
            exact_only: &self.exact_only,
            exactness: if self.dropped.len() < MAX_GUILTY { settings.exactness } else { Exactness::Exact },
            fuel: self.allow_nothing().then_some(0),
            ..settings
        })
    }

    pub fn allow_nothing(&self) -> bool {
        self.dropped.len() >= 2 * MAX_GUILTY
    }

    /// `guilty` is the first rewrite with which the outputs differ.
    pub fn convict(&mut self, guilty: Record, mismatch: &Mismatch) {
        // One that is sound on its own has a step amplified. Those like it would only pass by luck.
        let reason = if guilty.exactness > Exactness::Exact && guilty.check == Check::Passed {
            self.exact_only.push(guilty.key.name.clone());
            format!(
                "it passes its own check, so the model probably amplifies its rounding. Only its exact uses were kept: {mismatch}"
            )
        } else {
            format!("with it, {mismatch}")
        };
        self.dropped.push(Dropped { name: guilty.key.name.clone(), location: guilty.location, reason });
        self.banned.push(guilty.key);
    }
}
