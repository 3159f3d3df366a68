//! What a rewritten model is compared with.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::{Once, OnceLock};

use inseam_ir::{Module, Name, Tensor};
use inseam_ops::{Dialect, has_steps};
use inseam_rewrite::{Journal, repair};
use inseam_verify::{Baseline, Comparison, Deferred, Rung, Settings, Unchecked};

use super::blind_spot::BlindSpot;
use crate::interface::Changed;
use crate::{Error, Model, Stage};

/// A quantization step that a model amplifies shows on some inputs only, so such rewrites face this many more calls.
const EXTRA_CALLS: usize = 21;

/// Where floats are quantized on the way, any other kernel or processor moves some by a step. Up to this share of an
/// output, that is the model's own noise.
pub(crate) const STEP_NOISE: f64 = 0.05;

pub(super) struct Reference {
    original: Model,
    settings: Settings,
    /// The first values of the inputs that carry state, if the rewritten model has such.
    pub explicit_state: Option<BTreeMap<Name, Tensor>>,
    /// Where the outputs held no numbers. Each model is then compared with that covered.
    pub blind_spot: Option<BlindSpot>,
    /// The usual calls, or only the first if the others are deferred.
    pub first: Baseline,
    deferred: Option<Deferred>,
    /// These two are recorded when they are first needed.
    completed: OnceLock<Option<Baseline>>,
    thorough: OnceCell<Option<Baseline>>,
}

impl Reference {
    pub fn record(
        original: &Model,
        settings: &Settings,
        explicit_state: Option<BTreeMap<Name, Tensor>>,
    ) -> Result<Reference, Unchecked> {
        Stage::Running.begin();
        let settings = Settings { cuts_at_unknown_ops: true, ..settings.clone() };
        let (mut first, deferred) = Baseline::record_lazily(&original.module, original.dialect(), &settings)?;
        let blind_spot = BlindSpot::find(&first, original);
        if let Some(spot) = &blind_spot {
            first =
                Baseline::record(&spot.covered(&original.module, original.dialect()), original.dialect(), &settings)?;
        }
        Ok(Reference {
            original: original.clone(),
            settings,
            explicit_state,
            blind_spot,
            first,
            deferred,
            completed: OnceLock::new(),
            thorough: OnceCell::new(),
        })
    }

    pub fn usual(&self) -> &Baseline {
        // Not within `get_or_init`: a thread that waits for its kernels may take up another job, which sets this.
        if self.completed.get().is_none() {
            _ = self.completed.set(self.completion()());
        }
        self.completed.get().and_then(Option::as_ref).unwrap_or(&self.first)
    }

    /// Gives `rewrite` a function to call once no proof can hold. The deferred calls are then made beside it.
    pub fn while_rewriting<T>(&self, rewrite: impl FnOnce(&(dyn Fn() + Sync)) -> T) -> T {
        if self.deferred.is_none() || self.completed.get().is_some() {
            return rewrite(&|| ());
        }
        let (completed, complete, begun) = (&self.completed, &self.completion(), Once::new());
        rayon::in_place_scope(|scope| rewrite(&|| begun.call_once(|| scope.spawn(|_| _ = completed.set(complete())))))
    }

    fn completion(&self) -> impl Fn() -> Option<Baseline> + Sync {
        let Reference { original, deferred, first, settings, .. } = self;
        let (module, dialect) = (&original.module, original.dialect());
        move || deferred.as_ref()?.record(first, module, dialect, settings).ok()
    }

    /// Holds the result of these rewrites to the original: by proof where that pays, and else by the calls that it returns.
    pub fn check(
        &self,
        journal: &Journal,
        candidate: &Module,
        dialect: &dyn Dialect,
    ) -> (Cow<'_, Baseline>, Comparison) {
        Stage::Checking.begin();
        let original = (&self.original.module, self.original.dialect());
        let provable = self.deferred.as_ref().filter(|_| !journal.shows_rounding());
        if let Some(proven) = provable.and_then(|it| it.prove(&self.first, original, (candidate, dialect))) {
            return (Cow::Borrowed(&self.first), proven);
        }
        // A model that amplifies a step mostly shows it at once, and the extra calls then need not be recorded.
        if rounds_steps(journal) && self.thorough.get().is_none() {
            let call = self.first_call_for(journal);
            let comparison = self.compare(&call, candidate, dialect);
            if !comparison.is_same() {
                return (Cow::Owned(call), comparison);
            }
        }
        let calls = as_strict_as(journal, self.enough_calls_for(journal));
        let comparison = self.compare(&calls, candidate, dialect);
        (calls, comparison)
    }

    /// Holds the model that was recorded to the user's own, from which it differs in its interface.
    pub fn check_interface(&self, unchanged: &Model, changed: &Changed) -> crate::Result<()> {
        let (module, dialect) = (&unchanged.module, unchanged.dialect());
        let across = |graph, is_output, tensors| changed.across(module, graph, is_output, tensors);
        match self.usual().compare_converted(&self.covered(module, dialect), dialect, across).mismatch {
            Some(mismatch) => {
                Err(Error::unsupported(format!("the new interface would change the outputs: {mismatch}")))
            }
            None => Ok(()),
        }
    }

    /// The first of the calls that a model must pass after these rewrites.
    pub fn first_call_for(&self, journal: &Journal) -> Baseline {
        as_strict_as(journal, self.usual()).only(1)
    }

    fn enough_calls_for(&self, journal: &Journal) -> &Baseline {
        if !rounds_steps(journal) {
            return self.usual();
        }
        let (settings, dialect) =
            (Settings { extra_calls: EXTRA_CALLS, ..self.settings.clone() }, self.original.dialect());
        let record = || Baseline::record(&self.covered(&self.original.module, dialect), dialect, &settings).ok();
        self.thorough.get_or_init(record).as_ref().unwrap_or_else(|| self.usual())
    }

    /// The call that shows whether rounding matters.
    pub fn first_call(&self) -> Baseline {
        self.first.first_calls(has_steps(self.original.dialect(), &self.original.module).then_some(STEP_NOISE))
    }

    pub fn ladder(&self) -> Vec<Rung> {
        self.usual().ladder(&self.original.module, self.original.dialect(), &self.settings)
    }

    pub fn covered(&self, module: &Module, dialect: &dyn Dialect) -> Module {
        self.blind_spot.as_ref().map_or_else(|| module.clone(), |spot| spot.covered(module, dialect))
    }

    pub fn error_of(&self, candidate: &Module, dialect: &dyn Dialect) -> f64 {
        self.usual().error_of(candidate, dialect, self.explicit_state.as_ref())
    }

    pub fn compare(&self, calls: &Baseline, candidate: &Module, dialect: &dyn Dialect) -> Comparison {
        Stage::Checking.begin();
        match &self.explicit_state {
            Some(initial) => calls.compare_with_explicit_state(candidate, dialect, initial),
            None => calls.compare(candidate, dialect),
        }
    }
}

fn rounds_steps(journal: &Journal) -> bool {
    journal.applied.iter().any(|record| record.rounds_steps)
}

fn as_strict_as<'a>(journal: &Journal, calls: &'a Baseline) -> Cow<'a, Baseline> {
    match journal.applied.iter().any(|record| repair::widens_range(&record.key.name)) {
        true => Cow::Owned(calls.forgiving_overflow()),
        false => Cow::Borrowed(calls),
    }
}
