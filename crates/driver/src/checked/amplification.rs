//! Asks whether a model amplifies the rounding of the ops that were rewritten, which are then fragile.

use std::cell::RefCell;
use std::collections::BTreeSet;

use inseam_ir::{Exactness, Module, Origin};
use inseam_ops::Dialect;
use inseam_rewrite::{Journal, Record};
use inseam_verify::Mismatch;

use super::constraints::Constraints;
use super::reference::Reference;
use crate::perturbed::{Perturbation, Perturbed};

pub(super) struct NoiseTest<'a> {
    reference: &'a Reference,
    dialect: &'a dyn Dialect,
    /// The model before any rewrite.
    start: &'a Module,
    /// The last suspects that passed.
    harmless: RefCell<Vec<Origin>>,
}

/// Ops, in order, and what noise on them all does to the outputs.
pub(super) struct Amplified(Vec<Origin>, Mismatch);

impl<'a> NoiseTest<'a> {
    pub fn new(reference: &'a Reference, dialect: &'a dyn Dialect, start: &'a Module) -> Self {
        NoiseTest { reference, dialect, start, harmless: RefCell::default() }
    }

    /// Unless the outputs are known to differ, only the ops whose kernels were replaced are in doubt.
    pub fn run(&self, journal: &Journal, outputs_differ: bool, constraints: &Constraints) -> Option<Amplified> {
        let rounds = |record: &&Record| outputs_differ && record.exactness > Exactness::Exact && !record.rounds_steps;
        let rounded = journal.applied.iter().filter(rounds).flat_map(|record| record.location.origins());
        let origins = journal.applied.iter().flat_map(|record| &record.unseen_kernels).chain(rounded);
        let suspects = Vec::from_iter(BTreeSet::from_iter(origins.filter(|op| !constraints.fragile.has(op)).cloned()));
        (!suspects.is_empty() && *self.harmless.borrow() != suspects).then_some(())?;
        let Some(mismatch) = self.with_noise_on(&suspects) else {
            self.harmless.replace(suspects);
            return None;
        };
        Some(Amplified(suspects, mismatch))
    }

    /// Makes those of the ops fragile that matter.
    pub fn constrain(&self, Amplified(suspects, mismatch): Amplified, constraints: &mut Constraints) {
        constraints.fragile.add_amplified(self.start, &suspects, |places| self.with_noise_on(places).is_none());
        constraints.amplification.get_or_insert(format!(
            "the model amplifies rounding: with noise in the last bits of the ops that would be rewritten, {mismatch}. \
             So those that matter, and all before them, got only exact rewrites that keep their kernels"
        ));
    }

    fn with_noise_on(&self, places: &[Origin]) -> Option<Mismatch> {
        let NoiseTest { reference, dialect, start, .. } = *self;
        let (call, start) = (reference.first_call(), reference.covered(start, dialect));
        reference.compare(&call, &start, &Perturbed { dialect, places, perturbation: Perturbation::Rounding }).mismatch
    }
}
