//! What a rewritten model is compared with.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use inseam_ir::{Module, Name, Tensor, ValueId};
use inseam_ops::Dialect;
use inseam_rewrite::Journal;
use inseam_verify::{Baseline, Comparison, Settings, Unchecked};

use super::blind_spot::BlindSpot;
use crate::{Model, Result, Stage};

/// A quantization step that a model amplifies shows on some inputs only, so such rewrites face this many more calls.
const EXTRA_CALLS: usize = 21;

/// Where floats are quantized on the way, any other kernel or processor moves some by a step. Up to this share of an
/// output, that is the model's own noise.
const STEP_NOISE: f64 = 0.05;

/// Larger models are compared as they are in memory, not as they come back from their bytes.
const MAX_REREAD_BYTES: usize = 1 << 29;

/// For a larger model, calls that are made only in the hope of better outputs would take minutes.
const MAX_EXPLORED_BYTES: usize = 1 << 27;

pub(super) struct Reference<'a> {
    original: &'a Model,
    settings: Settings,
    /// The first values of the inputs that carry state, if the rewritten model has such.
    explicit_state: Option<BTreeMap<Name, Tensor>>,
    /// Where the outputs held no numbers. Each model is then compared with that covered.
    pub blind_spot: Option<BlindSpot>,
    usual: Baseline,
    /// Recorded when it is first needed.
    thorough: OnceCell<Option<Baseline>>,
}

impl<'a> Reference<'a> {
    pub fn record(
        original: &'a Model,
        settings: &Settings,
        explicit_state: Option<BTreeMap<Name, Tensor>>,
    ) -> Result<Reference<'a>, Unchecked> {
        Stage::Running.begin();
        let first = Settings { stops_if_blind: is_large(&original.module), ..settings.clone() };
        let mut usual = Baseline::record(&original.module, original.dialect(), &first)?;
        let blind_spot = BlindSpot::find(&usual, original);
        if let Some(spot) = &blind_spot {
            usual = Baseline::record(&spot.covered(original).module, original.dialect(), settings)?;
        }
        let (settings, thorough) = (settings.clone(), OnceCell::new());
        Ok(Reference { original, settings, explicit_state, blind_spot, usual, thorough })
    }

    /// The calls that a model must pass after these rewrites.
    pub fn calls_for(&self, journal: &Journal) -> &Baseline {
        if !journal.applied.iter().any(|record| record.rounds_steps) {
            return &self.usual;
        }
        let settings = Settings { extra_calls: EXTRA_CALLS, ..self.settings.clone() };
        let record = || Baseline::record(&self.covered(self.original).module, self.original.dialect(), &settings).ok();
        self.thorough.get_or_init(record).as_ref().unwrap_or(&self.usual)
    }

    /// The call that shows whether rounding matters.
    pub fn first_call(&self) -> Baseline {
        self.usual.first_calls(quantizes_floats(&self.original.module).then_some(STEP_NOISE))
    }

    pub fn covered(&self, model: &Model) -> Model {
        self.blind_spot.as_ref().map_or_else(|| model.clone(), |spot| spot.covered(model))
    }

    /// The model as it is compared last, so that the writer is checked too.
    pub fn as_written(&self, model: &Model) -> Result<Model> {
        let model = self.covered(model);
        if model.module.constant_bytes() <= MAX_REREAD_BYTES { Model::from_bytes(model.to_bytes()?) } else { Ok(model) }
    }

    pub fn compare(&self, calls: &Baseline, candidate: &Module, dialect: &dyn Dialect) -> Comparison {
        Stage::Checking.begin();
        match &self.explicit_state {
            Some(initial) => calls.compare_with_explicit_state(candidate, dialect, initial),
            None => calls.compare(candidate, dialect),
        }
    }
}

/// Gives a large model's inputs of one float a range. Each may be a speed, which near zero makes the work boundless.
pub(super) fn bound_controls(module: &Module, settings: &mut Settings) {
    if !is_large(module) {
        return;
    }
    for input in module.entries().into_iter().flat_map(|id| inseam_verify::entry_inputs(module, id)) {
        if input.ty.dtype().is_float() && input.ty.element_count() == Some(1) {
            settings.ranges.entry(input.label().into()).or_insert((1.0, 2.0));
        }
    }
}

fn quantizes_floats(module: &Module) -> bool {
    module.graphs().any(|(_, graph)| {
        let is_computed_float = |value: ValueId| graph[value].ty.dtype().is_float() && !graph.is_constant(value);
        let is_narrow = |&value: &ValueId| graph[value].ty.dtype().is_integer() && graph[value].ty.dtype().bits() <= 16;
        graph.nodes().any(|(_, node)| node.reads().any(is_computed_float) && node.outputs.iter().any(is_narrow))
    })
}

fn is_large(module: &Module) -> bool {
    module.constant_bytes() > MAX_EXPLORED_BYTES
}
