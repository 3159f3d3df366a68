//! The changes to a model's interface that the options ask for. They come before any rewriting.

use std::collections::{BTreeMap, BTreeSet};

use inseam_ir::{DType, Def, Dim, Graph, Module, Name, Tensor};
use inseam_rewrite::{Settings, can_dequantize, expand_stateful, infer_shapes};
use inseam_targets::{Precision, Target};
use inseam_verify::{Input, entry_inputs};

use crate::options::{Resolved, has_fused_state};
use crate::{Error, Model, Result, RewriteClass, RewriteCount, RewriteOptions, State};

pub(crate) const APPENDED_WEIGHTS: &str = "the target does not read weights that come after the flatbuffer";

/// On a device with no CPU behind it, the dynamic-range ops that it lacks compute in floats, as they do on a GPU.
/// Returns the model that rewrites are then held to, with a warning if that is another.
pub(crate) fn without_dynamic_range(
    model: &Model,
    options: &RewriteOptions,
    targets: &[Target],
) -> (Model, Option<String>) {
    let (mut module, dialect) = (model.module.clone(), model.dialect());
    let Some(target) = targets.iter().find(|target| target.is_alone() && options.class != RewriteClass::Exact) else {
        return (model.clone(), None);
    };
    let is_lacking = |graph: &Graph, node| !targets.iter().any(|target| target.check(dialect, graph, node).is_good());
    let count: usize =
        module.graph_ids().map(|id| inseam_edit::dequantize_weights(&mut module[id], dialect, is_lacking)).sum();
    let warning = format!(
        "{} has no dynamic-range kernels, so {count} ops now hold their weights as floats and no longer round their \
         inputs. The outputs were compared with the original's in that arithmetic",
        target.name()
    );
    if count == 0 { (model.clone(), None) } else { (model.with_module(module), Some(warning)) }
}

/// Gives each dynamic input that has no shape yet that of its data, or else the stored one, with a warning for each.
pub(crate) fn adopt_default_shapes(module: &Module, resolved: &mut Resolved, targets: &[Target]) -> Result<()> {
    let Some(target) = targets.iter().find(|target| target.needs_static_shapes()).map(Target::name) else {
        return Ok(());
    };
    if let Some(request) = ask_for_shapes(module, resolved, target) {
        return Err(Error::argument(request));
    }
    for input in module.entries().into_iter().flat_map(|id| entry_inputs(module, id)) {
        let (label, checking) = (input.label(), &mut resolved.checking);
        if input.ty.is_static() || checking.shapes.contains_key(label) || checking.values.contains_key(label) {
            continue;
        }
        let given = checking.inputs.get(label).map(|data| (data.shape().to_vec(), "the shape of its data"));
        let stored = stored_shape(module, &input).map(|shape| (shape, "its stored shape"));
        let Some((shape, source)) = given.or(stored) else { continue };
        let text = shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x");
        resolved.warnings.push(format!(
            "{target} needs static shapes, so `{label}` is pinned to {source}, {text}; --shape chooses another"
        ));
        checking.shapes.insert(label.into(), shape);
    }
    Ok(())
}

/// The shape that the file stores with a dynamic input, if an application is likely to use it.
pub(crate) fn stored_shape(module: &Module, input: &Input) -> Option<Vec<usize>> {
    let (shape, dims) = (module[input.graph][input.value].default_shape.as_ref()?, input.ty.dims());
    let is_meant = |axis: usize| dims[axis].fixed().is_some() || likely_length(module, input, axis).is_some();
    (0..dims.len()).all(is_meant).then(|| shape.clone())
}

/// For a dynamic axis. Converters store 1 where they know no length, and that suits only a batch.
fn likely_length(module: &Module, input: &Input, axis: usize) -> Option<usize> {
    let stored = module[input.graph][input.value].default_shape.as_ref().and_then(|shape| shape.get(axis).copied());
    let graph = &module[input.graph];
    let mut batches = graph.inputs().iter().map(|&id| &graph[id].ty).filter(|ty| ty.rank() > 1).map(|ty| &ty.dims()[0]);
    let is_batch = (axis == 0 && input.ty.rank() > 1) || batches.any(|it| it.has_same_label(&input.ty.dims()[axis]));
    stored.filter(|&length| length > 1).or(is_batch.then_some(1))
}

/// Names the flags for the dynamic inputs that nothing gives a shape, if there are any.
pub(crate) fn ask_for_shapes(module: &Module, resolved: &Resolved, target: &str) -> Option<String> {
    let given = &resolved.checking;
    let mut open = Vec::from_iter(module.entries().into_iter().flat_map(|id| entry_inputs(module, id)));
    open.retain(|input| {
        let label = input.label();
        let is_given =
            given.shapes.contains_key(label) || given.values.contains_key(label) || given.inputs.contains_key(label);
        !(input.ty.is_static() || is_given || stored_shape(module, input).is_some())
    });
    let first = open.first()?;
    let shapes = Vec::from_iter(open.iter().map(|input| sketched_shape(module, input)));
    let flags = open.iter().zip(&shapes).map(|(input, shape)| format!(" --shape {}={shape}", input.label()));
    let has_blanks = shapes.iter().any(|shape| shape.contains(char::is_uppercase));
    let hint = if has_blanks { ", with your own lengths for the capitals" } else { "" };
    let dims = open.iter().flat_map(|input| input.ty.dims()).filter(|dim| dim.fixed().is_none());
    let labels: Option<BTreeSet<_>> =
        dims.map(|dim| matches!(dim, Dim::Symbolic(_)).then(|| dim.to_string())).collect();
    let by_name = match labels.filter(|labels| labels.len() < open.len()) {
        Some(labels) => format!(", or --dim NAME=LENGTH for `{}`", Vec::from_iter(labels).join("`, `")),
        None => String::new(),
    };
    let (label, ty, flags) = (first.label(), &first.ty, String::from_iter(flags));
    Some(format!("{target} needs static shapes, but `{label}` is {ty}; add{flags}{hint}{by_name}"))
}

/// A shape as `--shape` takes it. The lengths that only the user knows are named in capitals.
fn sketched_shape(module: &Module, input: &Input) -> String {
    let ty = &input.ty;
    let length = |(axis, dim): (usize, &Dim)| match (dim.fixed(), dim.to_string()) {
        (Some(length), _) => length.to_string(),
        _ if let Some(length) = likely_length(module, input, axis) => length.to_string(),
        (_, name) if name.chars().all(|letter| letter.is_ascii_alphabetic() || letter == '_') => name.to_uppercase(),
        _ => "N".into(),
    };
    if ty.is_ranked() { Vec::from_iter(ty.dims().iter().enumerate().map(length)).join("x") } else { "LENGTHS".into() }
}

/// Writes the given shapes and values into the model. An input with a value is no longer an input.
pub(crate) fn pin_inputs(module: &mut Module, resolved: &Resolved) -> Result<()> {
    if resolved.checking.values.is_empty() && resolved.checking.shapes.is_empty() {
        return Ok(());
    }
    for id in module.entries() {
        let (mut pinned, mut resized) = (Vec::new(), false);
        let was_sound = infer_shapes(resolved.dialect, &mut module[id].clone(), false).is_ok();
        for input in entry_inputs(module, id) {
            let (label, graph) = (input.label(), &mut module[id]);
            let constant = resolved.checking.values.get(label);
            let Some(shape) =
                constant.map(|tensor| tensor.shape()).or(resolved.checking.shapes.get(label).map(Vec::as_slice))
            else {
                continue;
            };
            let value = graph.value_mut(input.value);
            (value.ty, value.default_shape) = (input.ty.with_dims(shape.iter().copied()), None);
            resized |= !value.ty.shape_may_equal(&input.ty);
            pinned.push(format!("`{label}` as {}", value.ty));
            if let Some(tensor) = constant {
                value.def = Def::Constant(tensor.into());
                graph.set_inputs(graph.inputs().iter().copied().filter(|&other| other != input.value).collect());
                for signature in module.signatures.iter_mut().filter(|signature| signature.graph == id) {
                    signature.inputs.retain(|port| port.value != input.value);
                }
            }
        }
        if !pinned.is_empty()
            && let Err(error) = infer_shapes(resolved.dialect, &mut module[id], resized)
            && was_sound
        {
            return Err(Error::argument(format!("the model cannot take {}: {error}", pinned.join(" and "))));
        }
    }
    Ok(())
}

/// What [`convert_state`] will do to the model, as a rewrite.
pub(crate) fn change_of_state(module: &Module, state: State) -> Option<RewriteCount> {
    let is_fused = has_fused_state(module);
    let name = match state {
        State::Variables if is_fused => "state-in-variables",
        State::Kept | State::Variables => return None,
        State::Explicit => "explicit-state",
        State::Reset => "stateless",
    };
    let nodes = module.graphs().flat_map(|(_, graph)| graph.nodes().map(move |(_, node)| (graph, node)));
    let stateful = nodes.filter(|(graph, node)| {
        node.has_effects || node.outputs.iter().any(|&value| graph[value].ty.dtype() == DType::Resource)
    });
    let origins = stateful.flat_map(|(_, node)| node.location.origins()).map(|it| (it.graph, it.index)).collect();
    let class = if is_fused { RewriteClass::Rounding } else { RewriteClass::Exact };
    inseam_edit::has_state(module).then(|| RewriteCount { name: name.into(), class, count: 1, origins })
}

/// Returns the first value of each input that now carries state.
pub(crate) fn convert_state(
    module: &mut Module,
    settings: &Settings<'_>,
    state: State,
) -> Result<BTreeMap<Name, Tensor>> {
    let expand = |graph: &Graph, node| expand_stateful(settings, graph, node);
    let ports = match state {
        State::Variables if has_fused_state(module) => {
            inseam_edit::move_state_to_variables(module, settings.dialect, &expand).map(|()| Vec::new())
        }
        State::Kept | State::Variables => Ok(Vec::new()),
        State::Explicit => inseam_edit::make_state_explicit(module, settings.dialect, &expand),
        State::Reset => inseam_edit::make_stateless(module, settings.dialect, &expand).map(|()| Vec::new()),
    };
    let mut ports = ports.map_err(Error::unsupported)?;
    for port in ports.iter_mut().filter(|port| port.initial.element().per_tensor().is_some()) {
        let is_lacking = |target: &Target| {
            target.precision() != Precision::Integer && !can_dequantize(settings, target, &port.initial.ty())
        };
        if settings.targets.first().is_some_and(is_lacking) {
            inseam_edit::carry_state_as_floats(module, settings.dialect, port).map_err(Error::unsupported)?;
        }
    }
    Ok(ports.into_iter().map(|port| (module[port.graph][port.input].name.clone(), port.initial)).collect())
}
