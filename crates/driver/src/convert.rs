//! Converts a model to another format, and verifies the result against it.

use std::collections::BTreeSet;

use inseam_ir::{Exactness, Module, Node, Origin};
use inseam_model::format::Format;
use inseam_ops::quantizes_floats;
use inseam_rewrite::{Obstacle, Rewriter, Rounding, Settings, simplify};
use inseam_targets::Target;
use inseam_verify::{Baseline, Unchecked};

use crate::checked::{Job, STEP_NOISE, first_true};
use crate::perturbed::{Perturbation, Perturbed};
use crate::{Error, Inputs, Interface, Model, Precision, Result, RewriteOptions, Stage, Verification};

/// From this opset on, GELU and the norms are single ops, which convert better than their parts.
const FUSED_OPSET: u32 = 20;
const MAX_LISTED: usize = 20;
/// What float16 arithmetic in the original accounts for, if its outputs are float16 too.
const FLOAT16_NOISE: f64 = 1e-2;

/// A model in another format, with the same inputs and outputs.
pub struct Converted {
    pub model: Model,
    /// The comparison with the original. `None` if it was switched off or could not be made.
    pub verification: Option<Verification>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

/// Converts for no target, and then makes the changes to the interface and the precision that the options ask for.
pub fn convert_alone(original: &Model, format: &'static dyn Format, options: &RewriteOptions) -> Result<Converted> {
    let (mut converted, rest) = (convert(original, format, options, &[])?, options.after_conversion());
    if rest.interface != Interface::new() || rest.precision != Precision::Kept {
        let (model, changes) = Job::new(&converted.model, &rest, &[])?.simplify(simplify)?;
        converted.notes.extend(
            changes.interface.iter().map(ToString::to_string).chain(changes.float16.iter().map(ToString::to_string)),
        );
        converted.warnings.extend(changes.warnings);
        converted.model = model;
    }
    Ok(converted)
}

/// Converts with the shapes and values of the options pinned, and with those that the targets need.
pub(crate) fn convert(
    original: &Model,
    format: &'static dyn Format,
    options: &RewriteOptions,
    targets: &[Target],
) -> Result<Converted> {
    if !original.format.converts_to(format) {
        return Err(Error::unsupported(format!(
            "a .{} model cannot be converted to .{}",
            original.format(),
            format.name()
        )));
    }
    let mut source = original.clone();
    // A .tflite file has no input with a default.
    source.format.freeze_initializers(&mut source.module);
    let pinning = options.for_conversion();
    let source = pinning.interface.apply(&source, &pinning.inputs, crate::interface::Guide::Targets(&[]))?;
    let (notes, source, pinning) =
        (source.notes, source.model, pinning.interface(Interface::new()).inputs(source.inputs));
    let raised = source
        .format
        .richer_opset(&source.module)
        .and_then(|_| job_for(&source, &pinning.clone().opset(FUSED_OPSET), targets).ok());
    let job = raised.map_or_else(|| job_for(&source, &pinning, targets), Ok)?;

    Stage::Running.begin();
    let checking = checking(&source, &job);
    let baseline = (!options.unverified).then(|| Baseline::record(&source.module, source.dialect(), &checking));
    let (mut warnings, mut mismatch) = (job.warnings().to_vec(), None);
    let baseline = match baseline.transpose() {
        Err(Unchecked::Fails(reason)) if !checking.shapes.is_empty() || !checking.inputs.is_empty() => {
            return Err(Error::argument(format!("the model fails on the given inputs or shapes: {reason}")));
        }
        Err(reason) => {
            warnings.push(format!("the model could not be run ({reason}), so its conversion is not verified"));
            None
        }
        Ok(baseline) => baseline,
    };
    baseline.iter().try_for_each(|baseline| check_no_nan_is_quantized(&source, baseline))?;
    // Rewrites that round are not worth a mismatch, nor a result that cannot be compared.
    let may_round = baseline.is_some() || options.unverified;
    let attempts = [(Exactness::Rounding, Rounding::InKernels), (Exactness::Exact, Rounding::InKernels)];
    let last_resort = has_fixed_steps(&source).then_some((Exactness::Exact, Rounding::InFloats));
    for (exactness, rounding) in attempts.into_iter().skip(usize::from(!may_round)).chain(last_resort) {
        Stage::Rewriting.begin();
        let module = match translated(&job, format, options, exactness, rounding) {
            Err(_) if rounding == Rounding::InFloats => break,
            module => module?,
        };
        let model = Model { module, format, sources: original.sources.clone() }.within_limits()?;
        let Some(baseline) = &baseline else { return Ok(Converted { model, verification: None, notes, warnings }) };
        Stage::Checking.begin();
        let comparison = baseline.compare(&model.reread()?.module, model.dialect());
        if comparison.is_same() {
            warnings.extend(mismatch.filter(|_| rounding == Rounding::InFloats).as_deref().map(in_floats_warning));
            let verification = Verification::new(baseline, &comparison, &model.module);
            return Ok(Converted { model, verification: Some(verification), notes, warnings });
        }
        mismatch = comparison.mismatch.map(|mismatch| mismatch.to_string());
    }
    Err(Error::unsupported(format!(
        "the converted model would give other outputs, so nothing was written: {}. If the model amplifies \
         rounding, or computes in float16, convert its float32 form, or allow the difference with --tolerance",
        mismatch.unwrap_or_default()
    )))
}

/// The targets have a say only in which shapes are pinned.
fn job_for<'a>(source: &Model, options: &RewriteOptions, targets: &'a [Target]) -> Result<Job<'a>> {
    Job::new(source, &options.clone().verify(false).inline_functions(), targets)
}

fn in_floats_warning(mismatch: &str) -> String {
    format!(
        "the model amplifies single quantization steps: with integer kernels, {mismatch}. So its quantized ops compute \
         in floats. Another runtime or processor still moves a step on some inputs, in the original too, and the \
         outputs may then differ as much. For integer kernels, convert its float form with --quantize"
    )
}

/// With a scale that is computed at run time, no two runtimes need even be close, so such ops do not count.
fn fixed_quantizers(source: &Model) -> impl Iterator<Item = &Node> {
    source.module.graphs().flat_map(move |(_, graph)| {
        let nodes = graph.nodes().map(|(_, node)| node);
        nodes.filter(move |node| quantizes_floats(source.dialect(), graph, node) && node.outputs.len() == 1)
    })
}

fn has_fixed_steps(source: &Model) -> bool {
    fixed_quantizers(source).next().is_some()
}

/// No format says which step a NaN becomes, and kernels differ. The interpreter gives the same on both sides, so no
/// comparison would show it.
fn check_no_nan_is_quantized(source: &Model, baseline: &Baseline) -> Result<()> {
    let origins = fixed_quantizers(source).flat_map(|node| node.location.origins());
    let places = Vec::from_iter(BTreeSet::from_iter(origins.cloned()));
    let mismatch = |places: &[Origin]| {
        let perturbed = Perturbed { dialect: source.dialect(), places, perturbation: Perturbation::QuantizedNan };
        baseline.compare(&source.module, &perturbed).mismatch
    };
    let Some(difference) = (!places.is_empty()).then(|| mismatch(&places)).flatten() else { return Ok(()) };
    let first = &places[first_true(places.len(), |count| mismatch(&places[..count]).is_some()) - 1];
    Err(Error::unsupported(format!(
        "{first} is given NaN, which each runtime quantizes in its own way, so nothing was written: with another step \
         for it, {difference}. A divisor that is quantized to 0 is the usual cause. Convert the model's float form, or \
         give --inputs if yours are unlike those that were tried"
    )))
}

/// No two runtimes round quantized or float16 values alike, so those count as the model's own noise.
fn checking(source: &Model, job: &Job<'_>) -> inseam_verify::Settings {
    let graph = source.module.main();
    let mut outputs = graph.outputs().iter().map(|&output| graph[output].ty.dtype());
    let gives_halves = outputs.any(|dtype| dtype.is_float() && dtype.bits() == 16);
    let noise = has_fixed_steps(source).then_some(STEP_NOISE).or(gives_halves.then_some(FLOAT16_NOISE));
    let checking = job.resolved.checking.clone();
    inseam_verify::Settings { tolerance: checking.tolerance.or(noise), ..checking }
}

fn translated(
    job: &Job<'_>,
    format: &'static dyn Format,
    options: &RewriteOptions,
    exactness: Exactness,
    rounding: Rounding,
) -> Result<Module> {
    let simplified = |settings: Settings<'_>, module: &mut Module| {
        let settings =
            Settings { exactness: settings.exactness.min(exactness), targets: &[], check_each: false, ..settings };
        simplify(&mut Rewriter::new(settings), module);
    };
    let mut source = job.start().clone();
    job.with_settings(|settings| simplified(settings, &mut source));
    let resolved = options.for_conversion().inputs(Inputs::new()).resolve(&source, format.dialect())?;
    resolved.with_settings(&[], |settings| {
        let expanding = Settings { exactness: settings.exactness.max(Exactness::Rounding), skipped: &[], ..settings };
        let converted = inseam_rewrite::convert(job.resolved.dialect, &source, &expanding, rounding);
        let mut module = converted.map_err(|obstacles| refusal(&obstacles, job.start(), format))?;
        module
            .validate()
            .map_err(|invalid| Error::unsupported(format!("the converted model is malformed: {invalid}")))?;
        simplified(settings, &mut module);
        Ok(module)
    })
}

fn refusal(obstacles: &[Obstacle], source: &Module, format: &dyn Format) -> Error {
    let mut seen = BTreeSet::new();
    let lines = obstacles.iter().map(|it| match it.location.origins() {
        [] => format!("\n  {}", it.reason),
        _ => format!("\n  {}: {}", it.location, it.reason),
    });
    let lines = Vec::from_iter(lines.filter(|line| seen.insert(line.clone())));
    let (listed, more) = lines.split_at(lines.len().min(MAX_LISTED));
    let more = if more.is_empty() { String::new() } else { format!("\n  and {} more", more.len()) };
    let shapes = match obstacles.iter().any(|it| it.is_dynamic)
        && source.main().inputs().iter().any(|&it| !source.main()[it].ty.is_static())
    {
        true => "\nFixed shapes may be enough: add --shape NAME=SHAPE or --dim NAME=LENGTH",
        false => "",
    };
    let origins = BTreeSet::from_iter(obstacles.iter().flat_map(|it| it.location.origins()));
    let cut = cut_before(&origins, source)
        .map_or(String::new(), |command| format!("\nThe part before them converts by itself: {command}"));
    Error::unsupported(format!(
        "the model cannot be converted to .{}, so nothing was written{}{more}{shapes}{cut}",
        format.name(),
        listed.concat()
    ))
}

/// The command that extracts all that does not depend on these ops.
fn cut_before(origins: &BTreeSet<&Origin>, source: &Module) -> Option<String> {
    let (graph, mut after) = (source.main(), BTreeSet::new());
    for id in graph.order() {
        let bodies = source.reachable_from(graph[id].regions.iter().copied());
        let mut nodes = bodies.iter().flat_map(|&body| source[body].nodes()).map(|(_, node)| node).chain([&graph[id]]);
        let is_obstacle = nodes.any(|node| node.location.origins().iter().any(|origin| origins.contains(origin)));
        if is_obstacle || graph[id].reads().any(|value| graph.producer(value).is_some_and(|it| after.contains(&it))) {
            after.insert(id);
        }
    }
    let is_end = |value| graph.is_output(value) || graph.users(value).any(|user| after.contains(&user));
    let before = graph.order().into_iter().filter(|node| !after.contains(node));
    let ends = before
        .flat_map(|node| graph[node].outputs.clone())
        .filter(|&value| is_end(value) && !graph[value].name.is_empty());
    let names = Vec::from_iter(ends.map(|value| &*graph[value].name));
    (!names.is_empty()).then(|| crate::advice::extract_command(&names.join(",")))
}
