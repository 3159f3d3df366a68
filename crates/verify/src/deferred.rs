//! Puts off all calls but the first of a model that is slow to run, since a proof may make them needless.

use inseam_ir::{GraphId, Module, Tensor};
use inseam_ops::Dialect;

use crate::feed::{Length, Shapes};
use crate::record::{CALLS_PER_VARIATION, Caller, Recorder};
use crate::{Baseline, Comparison, Settings, Unchecked, proof};

/// If the kernels of a call write less than this for each node, a proof saves too little beside its own cost.
const MIN_WORK_PER_NODE: u64 = 1 << 17;
/// A smaller model counts as having so many nodes, since its calls are quick anyway.
const MIN_NODES: usize = 512;
/// Tried in turn for the second shapes. Short ones come first, since constants of such lengths are folded.
const LENGTHS: [Length; 5] = [3, 8, 32, 64, 224];

/// What it takes to make the further calls of a baseline that has only its first.
pub struct Deferred(Caller);

impl Baseline {
    /// Like [`Baseline::record`], but it stops after the first call if a proof could pay.
    pub fn record_lazily(
        module: &Module,
        dialect: &dyn Dialect,
        settings: &Settings,
    ) -> Result<(Baseline, Option<Deferred>), Unchecked> {
        let (recorder, mut callers) = Recorder::begin(module, dialect, settings)?;
        // The order of a sum may depend on the shapes, so the proof does not cover every bit.
        let wants_calls =
            settings.exact || settings.extra_calls > 0 || settings.later_inputs.values().any(|it| !it.is_empty());
        let first = &recorder.baseline.calls[0];
        let is_plain = module.graph_count() == 1
            && !recorder.baseline.carries_state
            && first.cuts.is_empty()
            && first.outputs.iter().all(Tensor::is_finite);
        if is_plain && !wants_calls && first.work > MIN_WORK_PER_NODE * module.node_count().max(MIN_NODES) as u64 {
            return Ok((recorder.baseline, callers.pop().map(Deferred)));
        }
        Ok((recorder.finish(callers)?, None))
    }
}

impl Deferred {
    /// `first` with its further calls.
    pub fn record(
        &self,
        first: &Baseline,
        original: &Module,
        dialect: &dyn Dialect,
        settings: &Settings,
    ) -> Result<Baseline, Unchecked> {
        Recorder::resume(original, dialect, settings, first.clone()).finish(vec![self.0.clone()])
    }

    /// Proves that the candidate does the original's arithmetic on any inputs of the shapes that calls would vary.
    pub fn prove(
        &self,
        first: &Baseline,
        (original, dialect): (&Module, &dyn Dialect),
        (candidate, candidate_dialect): (&Module, &dyn Dialect),
    ) -> Option<Comparison> {
        let (Deferred(caller), inputs) = (self, &first.calls[0].inputs);
        let binding = first.entries[0].bind(candidate, candidate_dialect, false).ok()?;
        (binding.inputs.len() == inputs.len()).then_some(())?;
        let is_equal = |shapes: &Shapes| {
            let types = inputs.iter().zip(shapes).map(|(input, shape)| input.ty().with_dims(shape.iter().copied()));
            proof::compare((original.main(), dialect), (candidate.main(), candidate_dialect), &Vec::from_iter(types))
        };
        (is_equal(&caller.shapes) == Some(true)).then_some(())?;
        let others = caller.shapes_at(LENGTHS).into_iter().filter(|shapes| *shapes != caller.shapes);
        let second = others.filter_map(|shapes| Some((is_equal(&shapes)?, shapes))).next();
        let (holds, second) = second.unwrap_or_else(|| (true, caller.shapes.clone()));
        let holds_on = |varied: &Vec<Shapes>| varied.iter().filter_map(is_equal).take(CALLS_PER_VARIATION).all(|it| it);
        let variations = [caller.feed.with_one_axis_apart(&second), caller.feed.with_empty_axes(&second)];
        (holds && variations.iter().all(holds_on)).then(|| Comparison {
            is_proven: true,
            graphs_run: [GraphId::MAIN].into(),
            ..Comparison::default()
        })
    }
}
