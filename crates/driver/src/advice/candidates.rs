//! Picks the remedies that are worth a rehearsal. A wrong guess costs only time.

use std::collections::{BTreeSet, HashSet};

use inseam_ir::{Dim, Exactness, Graph, NodeId, TensorType, Value, ValueId};
use inseam_ops::{Undefined, lower_node};
use inseam_plan::PlacedOp;
use inseam_rewrite::{Rewriter, Settings, alternatives};
use inseam_targets::{Objective, Precision, RefusalKind, Target};
use inseam_verify::{Input, entry_inputs};

use super::remedy::Remedy;
use crate::checked::{Constraints, Job};
use crate::interface::Guide;
use crate::prepare::stored_shape;
use crate::{FitOptions, Interface, Model, Placement, RewriteClass, State};

/// For a dynamic axis that is no batch and has no stored length. The first that the model takes is used.
const EXAMPLE_LENGTHS: [usize; 4] = [64, 224, 1, 16_000];
/// Beyond this, growth is no advice.
const MAX_GROWTH: f64 = 100.0;
/// Fits int32 and float32 with room for some arithmetic.
const WIDE_RANGE: u32 = 65_535;
/// Likewise for float16 and int16.
const NARROW_RANGE: u32 = 255;
/// A larger input is data, not a setting.
const MAX_SETTING_ELEMENTS: usize = 8;

/// Those that the options, the interface and the refusals suggest.
pub(super) fn evident(model: &Model, options: &FitOptions, fitted: &Placement) -> Vec<Remedy> {
    let (rewrite, placed_module) = (&options.rewrite, &fitted.placed_module);
    let has_refused_state = inseam_edit::has_state(&placed_module.module)
        && refused(fitted).any(|placed| placed_module.node((placed.graph, placed.node)).has_effects);
    let [wide, narrow] = ranges(options, fitted);
    let mut refusals = refused(fitted).flat_map(|placed| &placed.verdicts).filter_map(|verdict| verdict.refusal());
    let has_wrong_version = refusals.any(|refusal| refusal.kind == RefusalKind::Version);
    let has_more_ops = options.targets.iter().any(|target| target.takes_more_than(model.dialect()));
    let higher = model.format.richer_opset(&model.module).filter(|_| has_wrong_version || has_more_ops);
    let lower = model.format.poorer_opsets(&model.module).into_iter().filter(|_| has_wrong_version);
    let opsets = higher.into_iter().chain(lower).filter(|_| rewrite.opset.is_none());
    let freely = [
        (!rewrite.kept.is_empty()).then_some(Remedy::KeepNothing),
        (!rewrite.skipped.is_empty()).then_some(Remedy::SkipNothing),
        (rewrite.class == RewriteClass::Exact).then_some(Remedy::AllowRounding),
    ];
    let at_a_price = [
        shapes(model, options, fitted),
        io_types(model, options),
        (has_refused_state && [State::Kept, State::Variables].contains(&rewrite.state))
            .then_some(Remedy::ExplicitState),
        wide,
        narrow,
        values(model, fitted),
    ];
    freely.into_iter().flatten().chain(opsets.map(Remedy::Opset)).chain(at_a_price.into_iter().flatten()).collect()
}

/// Those that would let in a rewrite which the options hold back. `known` is what the checks of the fit have ruled out.
pub(super) fn lenient(
    model: &Model,
    options: &FitOptions,
    fitted: &Placement,
    known: Option<&Constraints>,
) -> Vec<Remedy> {
    let offer = |settings: Settings<'_>| {
        rayon::join(|| growths(settings, model, options, fitted), || unused_rewrites(settings, fitted))
    };
    let ([least_growth, most_growth], offered) = as_in_the_fit(model, options, known, offer).unwrap_or_default();
    let is_timed = options.planner(model).is_ok_and(|planner| planner.objective == Objective::Latency);
    let all = [
        (is_timed && !offered.is_empty()).then_some(Remedy::PlacementFirst),
        least_growth,
        most_growth,
        (offered.contains(&Exactness::Approximate) && options.rewrite.class == RewriteClass::Rounding)
            .then_some(Remedy::Approximate),
    ];
    all.into_iter().flatten().collect()
}

/// With other settings, the legalizer would search again for what it has found.
fn as_in_the_fit<T>(
    model: &Model,
    options: &FitOptions,
    known: Option<&Constraints>,
    work: impl FnOnce(Settings<'_>) -> T,
) -> Option<T> {
    let job = Job::new(model, &options.rewrite.clone().verify(false), &options.targets).ok()?;
    Some(job.with_constraints(known.unwrap_or(&Constraints::default()), work))
}

fn refused(placement: &Placement) -> impl Iterator<Item = &PlacedOp> {
    placement.placed_module.ops.iter().filter(|placed| !placed.verdicts.iter().any(|verdict| verdict.is_good()))
}

fn inputs(placement: &Placement) -> Vec<Input> {
    let module = &placement.placed_module.module;
    module.entries().into_iter().flat_map(|graph| entry_inputs(module, graph)).collect()
}

/// Shapes for the inputs that are still dynamic.
pub(super) fn shapes(model: &Model, options: &FitOptions, placement: &Placement) -> Option<Remedy> {
    let mut dynamic = inputs(placement);
    dynamic.retain(|input| !input.ty.is_static());
    let batches: Vec<&Dim> =
        dynamic.iter().filter(|input| input.ty.rank() > 1).map(|input| &input.ty.dims()[0]).collect();
    let example = |ty: &TensorType, length: usize| {
        // A recurrent state has its layers before its batch.
        let place = usize::from(ty.rank() > 2 && ty.dims()[0].fixed() > Some(1));
        let is_batch =
            |axis, dim: &Dim| (axis == place && ty.rank() > 1) || batches.iter().any(|b| b.has_same_label(dim));
        let guess = |(axis, dim): (usize, &Dim)| {
            dim.fixed().map_or(if is_batch(axis, dim) { 1 } else { length }, |fixed| fixed as usize)
        };
        ty.dims().iter().enumerate().map(guess).collect()
    };
    let remedy = |length| {
        let shape = |input: &Input| {
            let stored = stored_shape(&placement.placed_module.module, input);
            (input.label().into(), stored.unwrap_or_else(|| example(&input.ty, length)))
        };
        Remedy::Shapes(dynamic.iter().filter(|input| input.ty.is_ranked()).map(shape).collect())
    };
    let is_taken = |remedy: &Remedy| {
        let rewrite = remedy.apply(options.clone()).rewrite;
        // Inference does not see through control flow or shapes that are computed from data, so the model is also run.
        Job::new(model, &rewrite.verify(false), &options.targets).is_ok_and(|job| job.runs())
    };
    dynamic.iter().any(|input| input.ty.is_ranked()).then_some(())?;
    // A decoder's mask is as long as its past and its new tokens together.
    let formula = |length: usize| {
        let labels = dynamic.iter().flat_map(|input| input.ty.dims()).filter(|dim| matches!(dim, Dim::Symbolic(_)));
        let mut dims = Vec::from_iter(BTreeSet::from_iter(labels.map(Dim::to_string)));
        dims.retain(|label| label.chars().all(|c| c.is_alphanumeric() || c == '_'));
        let is_batch = |label: &String| batches.iter().any(|batch| batch.to_string() == *label);
        let named = Vec::from_iter(dims.iter().map(|label| (label.clone(), if is_batch(label) { 1 } else { length })));
        let left_to_follow = (0..named.len()).map(|at| [&named[..at], &named[at + 1..]].concat()).collect::<Vec<_>>();
        [named].into_iter().chain(left_to_follow).filter(|dims| !dims.is_empty()).map(Remedy::Dims).collect::<Vec<_>>()
    };
    let [first, others @ ..] = EXAMPLE_LENGTHS.map(remedy);
    [first].into_iter().chain(formula(EXAMPLE_LENGTHS[0])).chain(others).find(is_taken)
}

fn io_types(model: &Model, options: &FitOptions) -> Option<Remedy> {
    let (interface, guide) = (&options.rewrite.interface, Guide::Targets(&options.targets));
    let count = |interface: &Interface| Some(interface.apply(model, &options.rewrite.inputs, guide).ok()?.ports.len());
    (!interface.has_auto_types() && count(&interface.clone().auto_types()) > count(interface))
        .then_some(Remedy::IoTypes)
}

/// The least limit on growth that lets in one more rewrite, and the one that lets in all.
fn growths(settings: Settings<'_>, model: &Model, options: &FitOptions, fitted: &Placement) -> [Option<Remedy>; 2] {
    let Ok(planner) = options.planner(model) else { return [None, None] };
    let held_back = planner.growths_held_back(&Rewriter::new(settings), &fitted.placed_module.stored);
    let mut factors = Vec::from_iter(held_back.into_iter().map(f64::ceil).filter(|&factor| factor <= MAX_GROWTH));
    factors.dedup();
    [factors.first(), factors.last().filter(|_| factors.len() > 1)].map(|factor| factor.copied().map(Remedy::MaxGrowth))
}

/// Bounds for the integer inputs from which refused ops get their integers.
fn ranges(options: &FitOptions, fitted: &Placement) -> [Option<Remedy>; 2] {
    let is_plain = |value: &Value| !value.ty.dtype().is_float() && !value.ty.element.is_quantized();
    let declared = &options.rewrite.inputs.ranges;
    let mut sources = sources(fitted, refused(fitted), is_plain);
    sources.retain(|input| {
        let is_declared = declared.iter().any(|(name, _)| name.is_empty() || input.answers_to(name));
        input.ty.dtype().is_integer() && input.ty.dtype().bits() >= 32 && !is_declared
    });
    let remedy = |high| (!sources.is_empty()).then(|| Remedy::Ranges(labels(&sources), high));
    let is_narrow = options.targets.iter().any(|target| target.precision() != Precision::Fp32);
    [remedy(WIDE_RANGE), remedy(NARROW_RANGE).filter(|_| is_narrow)]
}

/// Values for the small inputs that steer control flow, or that feed an operand which should be constant.
fn values(model: &Model, fitted: &Placement) -> Option<Remedy> {
    let module = &fitted.placed_module.module;
    let wants_constant = |placed: &&PlacedOp| {
        let (graph, node) = (&module[placed.graph], &module[placed.graph][placed.node]);
        let mut refusals = placed.verdicts.iter().filter_map(|verdict| verdict.refusal());
        !node.regions.is_empty()
            || refusals.any(|refusal| refusal.kind == RefusalKind::NotConstant)
            || matches!(lower_node(model.dialect_of(module), graph, node), Err(Undefined::NeedsValue(_)))
    };
    let is_small = |value: &Value| value.ty.element_count().is_some_and(|count| count <= MAX_SETTING_ELEMENTS);
    let mut sources = sources(fitted, refused(fitted).filter(wants_constant), is_small);
    // Integers and booleans are the likelier settings, and a model with every input pinned computes nothing.
    if sources.iter().any(|input| !input.ty.dtype().is_float()) {
        sources.retain(|input| !input.ty.dtype().is_float());
    }
    (1..inputs(fitted).len()).contains(&sources.len()).then(|| Remedy::Values(labels(&sources)))
}

fn labels(inputs: &[Input]) -> Vec<String> {
    BTreeSet::from_iter(inputs.iter().map(|input| input.label().to_string())).into_iter().collect()
}

/// The inputs of the model that reach `ops` through values of one sort.
fn sources<'a>(
    placement: &Placement,
    ops: impl Iterator<Item = &'a PlacedOp>,
    is_of_sort: impl Fn(&Value) -> bool,
) -> Vec<Input> {
    let module = &placement.placed_module.module;
    let mut pending: Vec<_> = ops.map(|placed| (placed.graph, placed.node)).collect();
    let mut reached = HashSet::<(_, ValueId)>::new();
    while let Some((id, node)) = pending.pop() {
        let graph = &module[id];
        let fresh = graph[node].reads().filter(|&value| is_of_sort(&graph[value]) && reached.insert((id, value)));
        pending.extend(fresh.filter_map(|value| Some((id, graph.producer(value)?))));
    }
    inputs(placement).into_iter().filter(|input| reached.contains(&(input.graph, input.value))).collect()
}

/// The classes of the rewrites, approximate ones included, that would leave fewer ops refused.
fn unused_rewrites(settings: Settings<'_>, fitted: &Placement) -> BTreeSet<Exactness> {
    let (module, graphs) =
        (&fitted.placed_module.stored, BTreeSet::from_iter(refused(fitted).map(|placed| placed.graph)));
    let rewriter = Rewriter::new(Settings { exactness: Exactness::Approximate, ..settings });
    let count = |target: &Target, graph: &Graph, nodes: &[NodeId]| {
        nodes.iter().filter(|&&node| !target.check(settings.dialect, graph, node).is_good()).count()
    };
    let helping = |(id, target)| {
        let mut patches = alternatives(&rewriter, module, id, target);
        patches.retain(|patch| {
            count(target, &patch.body, &patch.body.order()) < count(target, &module[id], &patch.region.nodes)
        });
        patches.into_iter().map(|patch| patch.exactness)
    };
    graphs.iter().flat_map(|&id| settings.targets.iter().map(move |target| (id, target))).flat_map(helping).collect()
}
