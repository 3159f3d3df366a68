//! Keeps a rewritten model honest in a runtime that lets an app resize any input, static or not.
//!
//! Rewrites rely on static lengths, and nothing in the file says so. So both models are tried on resized inputs. Where
//! the rewritten one would run and give something else, its input goes through ops that fail on another shape.

use std::collections::BTreeMap;

use inseam_eval::{Interpreter, side_by_side};
use inseam_ir::{DType, Def, Dim, Exactness, Graph, GraphId, IdSet, Module, Node, Tensor, TensorType, Value, ValueId};
use inseam_ops::{Dialect, Op, Operand, SliceAxis, Undefined, add_selected, lower_node};
use inseam_targets::Precision;

use crate::Rewriter;
use crate::shapes::Facts;

pub(crate) const GUARD_SHAPES: &str = "guard-shapes";

/// Ends the names of a guard's tensors, so that a later run leaves the guard in place.
const GUARD_SUFFIX: &str = "/shape_guard";
/// How far outputs may differ and still count as equal: a share of their peak, or steps if they are quantized.
const TOLERANCE: f64 = 1e-3;
const TOLERANCE_IN_STEPS: f64 = 2.5;
/// Kernels share out the work on larger tensors, so two runs at once would only take more memory.
const MAX_PAIRED_BYTES: usize = 4 << 20;

/// Runs `rewrite` on `module`, and then guards each input that it has made unsafe to resize.
///
/// `unpinned` is the model before any of its dynamic inputs was given a shape.
pub fn with_shape_guards<'a>(
    rewriter: &mut Rewriter<'a>,
    unpinned: &Module,
    module: &mut Module,
    rewrite: impl FnOnce(&mut Rewriter<'a>, &mut Module),
) {
    let settings = rewriter.settings;
    // Integer accelerators take a model that is compiled ahead of time, for its stored shapes.
    let is_compiled = settings.targets.first().is_some_and(|target| target.precision() == Precision::Integer);
    if is_compiled || !settings.dialect.resizes_static_inputs() || !settings.allows(GUARD_SHAPES, Exactness::Exact) {
        return rewrite(rewriter, module);
    }
    let original = module.clone();
    protect_guards(module, true);
    rewrite(rewriter, module);
    protect_guards(module, false);
    if rewriter.journal.applied.is_empty() {
        return;
    }
    let entries = original.entries().into_iter().zip(module.entries()).zip(unpinned.entries());
    for ((old, new), stored) in entries {
        let Some(before) = Resizable::new(settings.dialect, &original, old) else { continue };
        rewriter.journal.notes.extend(guard_entry(&before, &unpinned[stored], module, new));
    }
}

/// An op with effects is never dropped or merged.
fn protect_guards(module: &mut Module, is_protected: bool) {
    for id in module.entries() {
        let graph = &mut module[id];
        let guarded = graph.values().filter(|(_, value)| value.name.ends_with(GUARD_SUFFIX));
        for node in Vec::from_iter(guarded.filter_map(|(value, _)| graph.producer(value))) {
            graph.edit_node(node, |node| node.has_effects = is_protected);
        }
    }
}

/// One axis of the input at a position.
type Axis = (usize, usize);

/// New lengths for some axes.
type Resize = Vec<(Axis, usize)>;

/// An entry graph whose dynamic inputs have their stored shapes.
struct Resizable<'a> {
    dialect: &'a dyn Dialect,
    module: &'a Module,
    id: GraphId,
    graph: Graph,
    facts: Facts,
}

/// The graph with the shapes that follow from a resize.
struct Resized {
    graph: Graph,
    /// How many ops read the shape, but not the data, of a tensor that has changed.
    shape_reads: usize,
}

impl<'a> Resizable<'a> {
    fn new(dialect: &'a dyn Dialect, module: &'a Module, id: GraphId) -> Option<Resizable<'a>> {
        let (mut graph, mut facts) = (module[id].clone(), Facts::default());
        for input in graph.inputs().to_vec() {
            let value = graph.value_mut(input);
            value.ty = value.ty.with_dims(value.ty.shape().or(value.default_shape.clone())?);
        }
        for node in graph.order() {
            let node = graph.shared_node(node);
            _ = facts.visit(dialect, &mut graph, &node, false);
        }
        Some(Resizable { dialect, module, id, graph, facts })
    }

    fn input_shape(&self, position: usize) -> Vec<usize> {
        self.graph[self.graph.inputs()[position]].ty.shape().unwrap_or_default()
    }

    /// Each axis alone, and the axes that may have to agree together. One more changes how strides divide a length,
    /// and twice as much survives them.
    fn resizes(&self) -> Vec<Resize> {
        let mut alike: BTreeMap<_, Vec<Axis>> = BTreeMap::new();
        for (position, &input) in self.graph.inputs().iter().enumerate() {
            let shape = matches!(self.graph[input].def, Def::Input).then(|| self.input_shape(position));
            for (axis, length) in shape.into_iter().flatten().enumerate() {
                alike.entry((length, if length == 1 { axis } else { 0 })).or_default().push((position, axis));
            }
        }
        let mut resizes = Vec::new();
        for ((length, _), axes) in alike {
            for group in axes.chunks(1).chain((axes.len() > 1).then_some(&axes[..])) {
                for new in [length + 1].into_iter().chain((length > 1).then_some(2 * length)) {
                    resizes.push(Vec::from_iter(group.iter().map(|&axis| (axis, new))));
                }
            }
        }
        resizes
    }

    /// `None` if an op refuses the new shapes.
    fn resized(&self, resize: &Resize) -> Option<Resized> {
        let (mut graph, mut facts, mut shape_reads) = (self.graph.clone(), self.facts.clone(), 0);
        let mut changed = IdSet::default();
        for &((position, axis), length) in resize {
            let input = *graph.inputs().get(position)?;
            let mut shape = graph[input].ty.shape()?;
            *shape.get_mut(axis)? = length;
            graph.set_type(input, graph[input].ty.with_dims(shape));
            changed.insert(input);
        }
        for id in graph.order() {
            let node = graph.shared_node(id);
            if !node.reads().any(|value| changed.contains(&value)) {
                continue;
            }
            // Control flow has the shapes that it declares, which no longer hold.
            for &result in node.outputs.iter().filter(|_| !node.regions.is_empty()) {
                let ty = &graph[result].ty;
                graph.set_type(result, ty.with_dims(vec![Dim::Unknown; ty.rank()]));
            }
            let reads_data = node.reads().any(|value| changed.contains(&value) && !facts.has_data(value));
            match facts.visit(self.dialect, &mut graph, &node, true) {
                Err(Undefined::Invalid(_)) => return None,
                Ok(lowered) => shape_reads += usize::from(reads_data && lowered.operands.is_empty()),
                Err(_) => {}
            }
            let differs = |value: &ValueId| facts.has_data(*value) || graph[*value].ty != self.graph[*value].ty;
            changed.extend(node.outputs.iter().copied().filter(differs));
        }
        Some(Resized { graph, shape_reads })
    }

    fn module_with(&self, resized: &Resized) -> (Module, GraphId) {
        let mut module = self.module.clone();
        module[self.id] = resized.graph.clone();
        (module, self.id)
    }
}

/// Returns a note for each input that needed a guard.
fn guard_entry(before: &Resizable<'_>, unpinned: &Graph, module: &mut Module, id: GraphId) -> Vec<String> {
    let accepted = before.resizes().into_iter().filter_map(|resize| Some((before.resized(&resize)?, resize)));
    let accepted = Vec::from_iter(accepted);
    if accepted.is_empty() {
        return Vec::new();
    }
    let open_reshapes = Vec::from_iter(before.graph.nodes().map(|(_, node)| node).filter(|node| {
        let is_open = |shape| before.facts.open_position(&before.graph, shape).is_some();
        (node.input(1).is_some_and(is_open) || node.attrs.ints("new_shape").is_some_and(|shape| shape.contains(&-1)))
            && reshaped_dims(before.dialect, &before.graph, node).is_some()
    }));
    let is_reopened = reopen_reshapes(before, &open_reshapes, &accepted, &mut module[id]);
    let rewritten = module.clone();
    let Some(after) = Resizable::new(before.dialect, &rewritten, id) else { return Vec::new() };

    let mut notes = Vec::new();
    for (position, &input) in after.graph.inputs().iter().enumerate().take(before.graph.inputs().len()) {
        let own = Vec::from_iter(accepted.iter().filter(|(_, resize)| resize[0].0.0 == position));
        let stored =
            unpinned.inputs().iter().map(|&other| &unpinned[other]).find(|it| it.name == after.graph[input].name);
        let was_dynamic = stored.is_some_and(|stored| !stored.ty.is_static());
        let is_wrong = |old: &Resized, resize: &Resize| {
            let Some(new) = after.resized(resize) else { return false };
            let has_folded_shapes = new.shape_reads < old.shape_reads;
            (has_folded_shapes && !is_reopened)
                || differ(before, old, &after, &new).unwrap_or(was_dynamic || has_folded_shapes)
        };
        let mut wrong = own.iter().filter(|(old, resize)| is_wrong(old, resize)).map(|(_, resize)| resize[0].0.1);
        let first_wrong = wrong.next();

        // A plain reshape lets through any shape with as many elements.
        let is_meant_to_vary = was_dynamic || own.iter().any(|(old, _)| old.shape_reads > 0);
        let alone = own.iter().filter(|(_, resize)| is_meant_to_vary && resize.len() == 1);
        let trades = trades(&before.input_shape(position), position, alone.map(|(_, resize)| resize[0].0.1));
        let is_wrong_after_trade =
            || trades.iter().any(|trade| before.resized(trade).is_some_and(|old| is_wrong(&old, trade)));
        if first_wrong.is_none() && !is_wrong_after_trade() {
            continue;
        }
        let mut dims = module[id][input].ty.dims().to_vec();
        let keeps_batch = !open_reshapes.is_empty()
            && dims.len() > 1
            && module[id][input].ty.is_static()
            && own.iter().any(|(_, resize)| resize[0].0.1 == 0)
            && !first_wrong.into_iter().chain(wrong).any(|axis| axis == 0);
        if keeps_batch {
            dims[0] = Dim::Unknown;
        }
        let (name, is_strict) = (&after.graph[input].name, !trades.is_empty() || dims.contains(&Dim::Unknown));
        notes.push(match guarded(before.dialect, &module[id], input, &dims, is_strict) {
            Some(graph) => {
                module[id] = graph;
                format!("the rewrites rely on the shape of `{name}`, so the model now fails if that is resized")
            }
            None => format!("the rewrites rely on the static lengths of `{name}`, which must not be resized"),
        });
    }
    notes
}

/// Resizes that keep the number of elements: a factor of one axis moves to another.
fn trades(shape: &[usize], position: usize, axes: impl Iterator<Item = usize> + Clone) -> Vec<Resize> {
    let pairs = axes.clone().flat_map(|from| axes.clone().map(move |to| (from, to)));
    let pairs = std::collections::BTreeSet::from_iter(pairs.filter(|(from, to)| from != to));
    let trade = |(from, to): (usize, usize)| {
        let factor = (2..=shape[from]).find(|&factor| shape[from].is_multiple_of(factor))?;
        Some(vec![((position, from), shape[from] / factor), ((position, to), shape[to] * factor)])
    };
    pairs.into_iter().filter_map(trade).collect()
}

/// The lengths that a node gives its first operand, if that is all it does.
fn reshaped_dims(dialect: &dyn Dialect, graph: &Graph, node: &Node) -> Option<Vec<Dim>> {
    let (&[result], Some(_)) = (&node.outputs[..], node.input(0)) else { return None };
    let only_reshapes = match lower_node(dialect, graph, node) {
        Ok(lowered) => lowered.program.instrs().iter().all(|instr| matches!(instr.op, Op::Reshape(_))),
        Err(_) => false,
    };
    (only_reshapes && graph[node.input(0)?].ty.element_count() == graph[result].ty.element_count())
        .then(|| graph[result].ty.dims().to_vec())
}

/// Gives the -1 back to each new reshape that stands for one that had it. Returns whether there was any.
fn reopen_reshapes(before: &Resizable<'_>, open: &[&Node], accepted: &[(Resized, Resize)], graph: &mut Graph) -> bool {
    let origins = std::collections::HashSet::<_>::from_iter(open.iter().flat_map(|node| node.location.origins()));
    let reopen = |graph: &mut Graph, id| {
        let node = graph.shared_node(id);
        (!before.graph.has_node(id) && node.location.origins().iter().any(|it| origins.contains(it))).then_some(())?;
        let (mut dims, x, result) = (reshaped_dims(before.dialect, graph, &node)?, node.input(0)?, node.outputs[0]);
        (before.graph.has_value(result) && graph[result].ty.is_static()).then_some(())?;
        let only_change = |(resized, _): &(Resized, Resize)| {
            let pairs = resized.graph[result].ty.dims().iter().zip(&dims).enumerate();
            let [axis] = Vec::from_iter(pairs.filter(|(_, (a, b))| a != b).map(|(axis, _)| axis))[..] else {
                return None;
            };
            Some(axis)
        };
        let axis = accepted.iter().find_map(only_change)?;
        dims[axis] = Dim::Unknown;
        let (operand, ty) = (Operand { ty: &graph[x].ty, constant: None }, graph[result].ty.with_dims(dims.clone()));
        let selection = before.dialect.select(&Op::Reshape(dims), &[operand], &[&ty]).into_iter().next()?;
        let Node { op, attrs, inputs, .. } = selection.to_node(before.dialect, graph, |_, _| x).ok()?;
        graph.edit_node(id, |node| (node.op, node.attrs, node.inputs) = (op, attrs, inputs));
        Some(())
    };
    let count = graph.order().into_iter().filter_map(|id| reopen(graph, id)).count();
    graph.remove_orphans();
    count > 0
}

/// `None` if the two cannot be compared.
fn differ(before: &Resizable<'_>, old: &Resized, after: &Resizable<'_>, new: &Resized) -> Option<bool> {
    let mut ends = old.graph.outputs().iter().zip(new.graph.outputs());
    if ends.any(|(&a, &b)| !old.graph[a].ty.shape_may_equal(&new.graph[b].ty)) {
        return Some(true);
    }
    let (dialect, sides) = (before.dialect, [before.module_with(old), after.module_with(new)]);
    let is_large = |value: &Value| value.constant().is_none() && value.ty.byte_size() > Some(MAX_PAIRED_BYTES);
    let at_once = if old.graph.values().any(|(_, value)| is_large(value)) { 1 } else { 2 };
    let finite = |is_signed| {
        let run = |(module, id): &(Module, GraphId)| run(dialect, module, *id, is_signed);
        let mut results =
            Vec::from_iter(sides.chunks(at_once).flat_map(|some| side_by_side(some.iter().collect(), run)));
        let (found, expected) = (results.pop()?, results.pop()??);
        expected.iter().all(Tensor::is_finite).then_some((expected, found))
    };
    let (expected, found) = finite(true).or_else(|| finite(false))?;
    Some(expected.iter().zip(&found?).any(|(a, b)| !is_close(a, b)))
}

fn run(dialect: &dyn Dialect, module: &Module, id: GraphId, is_signed: bool) -> Option<Vec<Tensor>> {
    let graph = &module[id];
    let inputs = graph.inputs().iter().zip(0..).map(|(&input, seed)| sample(&graph[input].ty, seed, is_signed));
    Interpreter::new(module, dialect).with_streamed_weights().run(id, &inputs.collect::<Option<Vec<_>>>()?).ok()
}

fn is_close(expected: &Tensor, found: &Tensor) -> bool {
    let Some((a, b)) = expected.to_floats().zip(found.to_floats()) else { return expected == found };
    let limit = match expected.element().per_tensor() {
        Some((scale, _)) => scale * TOLERANCE_IN_STEPS,
        None if expected.dtype().is_float() => a.iter().fold(0.0, |peak, x| x.abs().max(peak)) * TOLERANCE,
        None => 0.0,
    };
    expected.shape() == found.shape() && a.iter().zip(&b).all(|(a, b)| (a - b).abs() <= limit)
}

/// Plain integers are 0 or 1, which serve as indices too.
fn sample(ty: &TensorType, seed: u64, is_signed: bool) -> Option<Tensor> {
    ty.dtype().is_numeric().then_some(())?;
    let (shape, mut state) = (ty.shape()?, seed + 1);
    let units = std::iter::repeat_with(|| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 40) as f64 / f64::from(1 << 24)
    });
    let units = units.take(ty.element_count()?);
    if ty.dtype().is_float() {
        let values = units.map(|unit| if is_signed { 2.0 * unit - 1.0 } else { unit + 0.25 });
        return Some(Tensor::from_floats(ty.element.clone(), shape, &Vec::from_iter(values)));
    }
    let (low, high) = if ty.element.is_quantized() { ty.dtype().bounds()? } else { (0, 1) };
    let values = units.map(|unit| low + (unit * (high - low + 1) as f64) as i64);
    Some(Tensor::from_ints(ty.element.clone(), shape, &Vec::from_iter(values)))
}

/// The graph with a guard on `input`, which lets only the lengths `dims` through.
///
/// A reshape fails on another number of elements. A strict guard also joins the input with its reshaped self, which
/// fails unless their other axes agree, and takes the first half again.
fn guarded(dialect: &dyn Dialect, graph: &Graph, input: ValueId, dims: &[Dim], is_strict: bool) -> Option<Graph> {
    if dims.iter().filter(|dim| dim.fixed().is_none()).count() > 1 {
        return guarded_by_axis(dialect, graph, input);
    }
    let (mut graph, stored) = (graph.clone(), graph[input].clone());
    let readers = Vec::from_iter(graph.uses(input));
    let named = |(axis, dim): (usize, &Dim)| dim.refined_by(&Dim::symbol(format!("axis {axis}")));
    let dims = Vec::from_iter(dims.iter().enumerate().map(named));
    graph.set_type(input, stored.ty.with_dims(dims.clone()));
    let mut added = Vec::new();
    let mut add = |op: Op, operands: &[ValueId], dims: Vec<Dim>| {
        let ty = if op == Op::Convert { TensorType::new(DType::F32, dims) } else { stored.ty.with_dims(dims) };
        let name = format!("{}/{}{GUARD_SUFFIX}", stored.name, added.len());
        let result = graph.add_value(Value::new(name, ty, Def::Unbound));
        added.push(result);
        add_selected(dialect, &mut graph, &op, operands, Node { outputs: vec![result], ..Node::default() }).ok()?;
        Some(result)
    };
    let mut checked = add(Op::Reshape(dims.clone()), &[input], dims.clone())?;
    if is_strict {
        // An outer axis is joined in the fewest pieces, but devices often refuse to join along the batch.
        let axis = (1..dims.len()).chain(0..dims.len().min(1)).find(|&axis| dims[axis].fixed().is_some())?;
        let mut doubled = dims.clone();
        doubled[axis] = dims[axis].clone() * 2;
        let joined = add(Op::Concat { axis }, &[input, checked], doubled)?;
        checked = add(Op::Slice(dims.iter().map(SliceAxis::whole).collect()), &[joined], dims.clone())?;
    }
    // LiteRT's GPU crashes on a quantized result that nothing reads.
    if readers.is_empty() && stored.ty.element.is_quantized() {
        add(Op::Convert, &[checked], dims.clone())?;
    }
    for value in added.into_iter().chain([input]) {
        let own = graph[value].ty.dims().iter().zip(stored.ty.dims());
        let dims = Vec::from_iter(own.map(|(own, stored)| own.fixed().map_or(stored.clone(), Dim::Fixed)));
        graph.set_type(value, graph[value].ty.with_dims(dims));
    }
    for (node, position) in readers {
        graph.edit_node(node, |node| node.inputs[position] = Some(checked));
    }
    Some(graph)
}

/// A reshape can leave only one length open, so each static axis of such an input gets a check of its own.
fn guarded_by_axis(dialect: &dyn Dialect, graph: &Graph, input: ValueId) -> Option<Graph> {
    let (mut graph, stored, mut checked) = (graph.clone(), graph[input].clone(), input);
    let readers = Vec::from_iter(graph.uses(input));
    for axis in (0..stored.ty.rank()).filter(|&axis| stored.ty.dims()[axis].fixed().is_some()) {
        let node = dialect.select_length_check(&stored.ty, axis)?.to_node(dialect, &mut graph, |_, _| checked).ok()?;
        checked = graph.add_op(node, [stored.ty.clone()])[0];
        graph.value_mut(checked).name = format!("{}/{axis}{GUARD_SUFFIX}", stored.name).into();
    }
    for (node, position) in readers {
        graph.edit_node(node, |node| node.inputs[position] = Some(checked));
    }
    Some(graph)
}
