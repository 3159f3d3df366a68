//! Turns a module into a file.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};

use inseam_ir::{Attrs, EntitySet, Graph, GraphId, IdSet, Module, Name, Node, NodeId, TensorType, Value, ValueId};
use inseam_ops::{Undefined, lower_node};

use crate::domain::{is_standard, op_name};
use crate::error::{Error, Result};
use crate::external::DataSink;
use crate::functions::{is_call, write_after_inlining};
use crate::names::Names;
use crate::ops::OVERRIDABLE;
use crate::opset::ir_version;
use crate::repeats::repeated_constants;
use crate::schema::{IR_VERSIONS, SEPARATE_INITIALIZERS, attribute, entry, graph, key, model, node, opset, value_info};
use crate::tensor::{self, Storage};
use crate::{Onnx, attribute as attributes, fingerprint, types};
use inseam_protobuf::{Encoded, Message};

/// Protobuf's limit on one message.
const MAX_MODEL_BYTES: usize = i32::MAX as usize;
/// For a module that no file gave one.
const MICROSOFT: &str = "com.microsoft";
const DEFAULT_IR_VERSION: i64 = 10;

/// What a model is written as.
pub struct Files {
    pub model: Encoded,
    /// The external data, if there is any.
    pub data: Option<Encoded>,
}

/// Encodes a module without copying its weights.
///
/// A model that had external data, or that is too large without, refers to it as `data_location`. If that is `None`,
/// all the data goes into the model.
pub fn encode(module: &Module, data_location: Option<&str>) -> Result<Files> {
    let is_untouched = fingerprint::is_as_read(module);
    let had_data = module.extra.get(key::EXTERNAL).is_some();
    let wants_all = module.extra.get(key::ALL_EXTERNAL).is_some();
    for moves_all in [wants_all, true] {
        let location = data_location.filter(|_| had_data || moves_all);
        let storage =
            Storage { sink: location.map(|location| DataSink { location, contents: Encoded::default() }), moves_all };
        let mut writer = Writer { module, dialect: Onnx::of(module), is_untouched, storage };
        let model = writer.model()?;
        if model.size() <= MAX_MODEL_BYTES {
            return Ok(Files { model, data: writer.storage.sink.map(|sink| sink.contents) });
        }
    }
    Err(Error::Unsupported("a model of over 2 GB must be saved to a file, with its data beside it".into()))
}

fn origin(extra: &Attrs) -> Result<Message> {
    Ok(extra.bytes(key::PROTO).map_or(Ok(Message::default()), Message::parse)?)
}

struct Writer<'a> {
    module: &'a Module,
    dialect: &'static Onnx,
    is_untouched: bool,
    storage: Storage<'a>,
}

/// A graph that is being written.
struct Scope<'a> {
    graph: &'a Graph,
    names: Names<'a>,
    /// The message that it was read from.
    old: Message,
    /// Its inputs, without the captured values.
    inputs: &'a [ValueId],
    /// Constants that are written as an equal one.
    copies: HashMap<ValueId, ValueId>,
}

impl Writer<'_> {
    fn model(&mut self) -> Result<Encoded> {
        let old = origin(&self.module.extra)?;
        if old.has(model::TRAINING_INFO) && !self.is_untouched {
            return Err(Error::Unsupported("changing a model with training_info, which refers to its tensors".into()));
        }
        let has = |mark| self.module.extra.get(mark).is_some();
        let (has_new_opset, is_inlined) = (has(key::NEW_OPSET), has(key::INLINED));
        let least = match self.is_untouched {
            true => 0,
            false => SEPARATE_INITIALIZERS.max(if has_new_opset { ir_version(self.dialect.opset()) } else { 0 }),
        };
        let mut out = Encoded::default();
        let version = old.int(model::IR_VERSION).unwrap_or(DEFAULT_IR_VERSION).max(least);
        if !IR_VERSIONS.contains(&version) {
            return Err(Error::Unsupported(format!("the IR version {version}")));
        }
        out.int(model::IR_VERSION, version);
        out.child(model::GRAPH, &self.graph(GraphId::MAIN, &[], None)?);
        self.imports(&old, has_new_opset, &mut out)?;
        out.extend(&old.without(&[
            model::IR_VERSION,
            model::GRAPH,
            model::OPSET_IMPORT,
            model::METADATA,
            model::FUNCTIONS,
        ]));
        // With the old key, ONNX Runtime's Core ML provider would run what it compiled from the old model.
        let is_cache_key = |proto| {
            Message::parse(proto).is_ok_and(|pair| pair.text(entry::KEY).is_ok_and(|key| key == "COREML_CACHE_KEY"))
        };
        for proto in old.all(model::METADATA).filter(|&proto| self.is_untouched || !is_cache_key(proto)) {
            out.bytes(model::METADATA, proto);
        }
        if has_new_opset || is_inlined {
            write_after_inlining(self.module, &old, &mut out)?;
        } else {
            old.all(model::FUNCTIONS).for_each(|proto| _ = out.bytes(model::FUNCTIONS, proto));
        }
        Ok(out)
    }

    fn imports(&self, old: &Message, has_new_opset: bool, out: &mut Encoded) -> Result<()> {
        let ops = || self.module.graphs().flat_map(|(_, graph)| graph.nodes()).map(|(_, node)| &node.op);
        let mut lacks_standard = !self.is_untouched;
        let mut lacks_microsoft =
            !self.is_untouched && ops().any(|op| op.rsplit_once('.').is_some_and(|(domain, _)| domain == MICROSOFT));
        for proto in old.all(model::OPSET_IMPORT) {
            let import = Message::parse(proto)?;
            let is_standard = is_standard(import.text(opset::DOMAIN)?);
            lacks_standard &= !is_standard;
            lacks_microsoft &= import.text(opset::DOMAIN)? != MICROSOFT;
            match is_standard && has_new_opset {
                true => out.child(
                    model::OPSET_IMPORT,
                    import.without(&[opset::VERSION]).int(opset::VERSION, self.dialect.opset()),
                ),
                false => out.bytes(model::OPSET_IMPORT, proto),
            };
        }
        // A model of other domains alone may have gained standard ops, from a function or a rewrite.
        let has_standard_ops = || ops().any(|op| !op.contains('.'));
        if !old.has(model::OPSET_IMPORT) || (lacks_standard && has_standard_ops()) {
            out.child(model::OPSET_IMPORT, Encoded::default().int(opset::VERSION, self.dialect.opset()));
        }
        if lacks_microsoft {
            let mut import = Encoded::default();
            out.child(model::OPSET_IMPORT, import.text(opset::DOMAIN, MICROSOFT).int(opset::VERSION, 1));
        }
        Ok(())
    }

    fn graph(&mut self, id: GraphId, captured: &[Name], outer: Option<&Names<'_>>) -> Result<Encoded> {
        use graph::*;
        let graph = &self.module[id];
        let (mut names, old) =
            (Names::of(graph, captured, outer.filter(|_| !self.is_untouched)), origin(&graph.extra)?);
        // Annotations refer to scales by name.
        let copies = if self.is_untouched || old.has(ANNOTATION) { HashMap::new() } else { repeated_constants(graph) };
        copies.iter().for_each(|(&copy, &first)| names.share(copy, first));
        let inputs = &graph.inputs()[..graph.inputs().len().saturating_sub(captured.len())];
        let scope = Scope { graph, names, old, inputs, copies };
        let mut out = scope.old.without(&[NODE, NAME, INITIALIZER, SPARSE, INPUT, OUTPUT, VALUE_INFO, ANNOTATION]);
        if scope.old.has(NAME) || !self.is_untouched {
            out.text(NAME, if graph.name.is_empty() && !self.is_untouched { "graph" } else { &graph.name });
        }
        self.nodes(&scope, &mut out)?;
        self.initializers(&scope, &mut out)?;
        if self.is_untouched {
            for field in [INPUT, OUTPUT, VALUE_INFO, ANNOTATION] {
                for proto in scope.old.all(field) {
                    out.bytes(field, proto);
                }
            }
        } else {
            declarations(&scope, self.dialect, id == GraphId::MAIN, &mut out)?;
        }
        Ok(out)
    }

    fn nodes(&mut self, scope: &Scope<'_>, out: &mut Encoded) -> Result<()> {
        let graph = scope.graph;
        let order: Vec<NodeId> =
            if self.is_untouched { graph.nodes().map(|(id, _)| id).collect() } else { graph.order() };
        let mut nodes = order.into_iter().map(|id| &graph[id]).filter(|node| &*node.op != OVERRIDABLE);
        let constants: HashMap<i64, ValueId> =
            graph.values().filter_map(|(id, value)| Some((self.node_position(value)?, id))).collect();
        let mut node_names = Names::default();
        for position in 0.. {
            let encoded = match constants.get(&position) {
                Some(&constant) => self.constant_node(&graph[constant])?,
                None if let Some(node) = nodes.next() => self.node(scope, node, &mut node_names)?,
                None => break,
            };
            out.child(graph::NODE, &encoded);
        }
        Ok(())
    }

    /// Where a constant is written as a node. In a changed model they are all initializers.
    fn node_position(&self, value: &Value) -> Option<i64> {
        value.extra.int(key::POSITION).filter(|_| self.is_untouched)
    }

    fn constant_node(&mut self, value: &Value) -> Result<Encoded> {
        let old = Message::parse(&value.extra.bytes(key::NODE).cloned().unwrap_or_default())?;
        let old_attribute = old.child(node::ATTRIBUTE)?;
        if !old_attribute.has(attribute::TENSOR) {
            return Ok(old.without(&[]));
        }
        let (mut out, data) = (old.without(&[node::ATTRIBUTE]), tensor::encode(value, None, &mut self.storage)?.0);
        out.child(node::ATTRIBUTE, old_attribute.without(&[attribute::TENSOR]).child(attribute::TENSOR, &data));
        Ok(out)
    }

    fn initializers(&mut self, scope: &Scope<'_>, out: &mut Encoded) -> Result<()> {
        let graph = scope.graph;
        for (id, value) in
            graph.values().filter(|(id, value)| value.constant().is_some() && !scope.copies.contains_key(id))
        {
            if self.node_position(value).is_some() || (graph.use_count(id) == 0 && !self.is_untouched) {
                continue;
            }
            let overrider = graph.users(id).map(|user| &graph[user]).find(|node| &*node.op == OVERRIDABLE);
            let name = scope.names.get(overrider.map_or(id, |node| node.outputs[0]));
            let (data, is_sparse) = tensor::encode(value, Some(name), &mut self.storage)?;
            out.child(if is_sparse { graph::SPARSE } else { graph::INITIALIZER }, &data);
        }
        Ok(())
    }

    fn node(&mut self, scope: &Scope<'_>, node: &Node, node_names: &mut Names<'_>) -> Result<Encoded> {
        use node::*;
        let (graph, old) = (scope.graph, origin(&node.extra)?);
        let old = if op_name(&old)? == node.op { old } else { Message::default() };
        let stale: &[u32] = if self.is_untouched { &[] } else { &[NAME, DEVICES] };
        let mut out = old.without(&[&[INPUT, OUTPUT, ATTRIBUTE], stale].concat());
        if !old.has(OP_TYPE) {
            match node.op.rsplit_once('.') {
                Some((domain, op)) => out.text(OP_TYPE, op).text(DOMAIN, domain),
                None => out.text(OP_TYPE, &node.op),
            };
        }
        if !self.is_untouched && !old.text(NAME)?.is_empty() {
            out.text(NAME, &node_names.unique(&old.text(NAME)?.into()));
        }
        let present = node.operands().iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        for input in &node.operands()[..if old.has(OP_TYPE) { node.operands().len() } else { present }] {
            out.text(INPUT, input.map_or("", |value| scope.names.get(value)));
        }
        let mut was_absent: Vec<bool> = old.all(OUTPUT).map(|name| name.is_empty()).collect();
        if !self.is_untouched && !is_call(node) {
            was_absent.truncate(node.outputs.len());
        }
        for position in 0..node.outputs.len().max(was_absent.len()) {
            let is_needed = |&&value: &&ValueId| was_absent.get(position) != Some(&true) || graph.use_count(value) > 0;
            out.text(OUTPUT, node.outputs.get(position).filter(is_needed).map_or("", |&value| scope.names.get(value)));
        }
        self.attributes(scope, node, &old, &mut out)?;
        Ok(out)
    }

    fn attributes(&mut self, scope: &Scope<'_>, node: &Node, old: &Message, out: &mut Encoded) -> Result<()> {
        if is_call(node) {
            old.all(node::ATTRIBUTE).for_each(|proto| _ = out.bytes(node::ATTRIBUTE, proto));
            return Ok(());
        }
        let captured = node.inputs[node.operands().len()..].iter().flatten();
        let captured: Vec<Name> = captured.map(|&value| scope.names.get(value).clone()).collect();
        let (mut regions, mut left) = (node.regions.iter(), node.attrs.clone());
        for proto in old.all(node::ATTRIBUTE) {
            let message = Message::parse(proto)?;
            let name = message.text(attribute::NAME)?;
            if message.has(attribute::GRAPH) || message.has(attribute::GRAPHS) {
                let mut encoded = message.without(&[attribute::GRAPH, attribute::GRAPHS]);
                let single = message.has(attribute::GRAPH).then_some(attribute::GRAPH);
                let fields = single.into_iter().chain(message.all(attribute::GRAPHS).map(|_| attribute::GRAPHS));
                for (field, &region) in fields.zip(regions.by_ref()) {
                    encoded.child(field, &self.graph(region, &captured, Some(&scope.names))?);
                }
                out.child(node::ATTRIBUTE, &encoded);
            } else if let Some(value) = left.remove(name) {
                match value == attributes::decode(proto)? {
                    true => out.bytes(node::ATTRIBUTE, proto),
                    false => out.child(node::ATTRIBUTE, &attributes::encode(name, &value)?),
                };
            }
        }
        if regions.next().is_some() {
            return Err(Error::Unsupported(format!("a new {} with subgraphs", node.op)));
        }
        let def = self.dialect.def(&node.op);
        for (name, value) in
            left.iter().filter(|(name, value)| def.is_none_or(|def| def.defaults.get(name) != Some(value)))
        {
            out.child(node::ATTRIBUTE, &attributes::encode(name, value)?);
        }
        Ok(())
    }
}

/// The results of whose shapes more is known than ONNX's own inference finds. Providers and checkers need it.
fn news(dialect: &Onnx, graph: &Graph, node: &Node) -> Vec<ValueId> {
    // An op that only maps constants is inferred anywhere, and lowering it would decode them.
    if node.reads().all(|value| graph.is_constant(value)) {
        return Vec::new();
    }
    let fixed_count = |ty: &TensorType| ty.dims().iter().filter(|dim| dim.fixed().is_some()).count();
    let is_late = dialect.opset() < 16 && matches!(&*node.op, "GreaterOrEqual" | "LessOrEqual");
    let has_inference = !is_late && !node.op.contains('.');
    let lowered = LazyCell::new(|| lower_node(dialect, graph, node));
    let is_news = |&(position, &id): &(usize, &ValueId)| {
        let ty = &graph[id].ty;
        let is_inferred = || match &*lowered {
            Ok(lowered) => fixed_count(lowered.program.ty(lowered.program.outputs[position])) >= fixed_count(ty),
            Err(error) => !matches!(error, Undefined::NeedsValue(_) | Undefined::NeedsShape),
        };
        ty.is_ranked() && types::code_of(ty.dtype()).is_some() && !(has_inference && is_inferred())
    };
    node.outputs.iter().enumerate().filter(is_news).map(|(_, &id)| id).collect()
}

/// The inputs, the outputs and what else is declared of the values of a changed graph.
fn declarations(scope: &Scope<'_>, dialect: &Onnx, is_main: bool, out: &mut Encoded) -> Result<()> {
    use graph::{ANNOTATION, INPUT, OUTPUT, VALUE_INFO};
    let Scope { graph, names, old, .. } = scope;
    let mut infos = HashMap::new();
    for info in [VALUE_INFO, OUTPUT, INPUT].into_iter().flat_map(|field| old.all(field)) {
        let info = Message::parse(info)?;
        infos.insert(Name::from(info.text(value_info::NAME)?), info);
    }
    let overridable = graph.nodes().filter(|(_, node)| &*node.op == OVERRIDABLE).map(|(_, node)| node.outputs[0]);
    let inputs = scope.inputs.iter().copied().chain(overridable).map(|id| (INPUT, id));
    let is_described = |id: &ValueId| graph.producer(*id).is_some() && !graph.is_output(*id);
    let described = graph.values().map(|(id, _)| id).filter(is_described).map(|id| (VALUE_INFO, id));
    let (mut declared, nothing) = (EntitySet::new(), Message::default());
    let is_undeclared = |node: &&Node| node.outputs.iter().any(|&id| !infos.contains_key(names.get(id)));
    let undeclared = graph.nodes().map(|(_, node)| node).filter(is_undeclared);
    let news = IdSet::from_iter(undeclared.flat_map(|node| news(dialect, graph, node)));
    for (field, id) in inputs.chain(graph.outputs().iter().map(|&id| (OUTPUT, id))).chain(described) {
        let (name, ty, is_new) = (names.get(id), &graph[id].ty, declared.insert(id));
        let info = match infos.get(name) {
            _ if field == VALUE_INFO && !(is_new && (infos.contains_key(name) || news.contains(&id))) => {
                continue;
            }
            // What a caller may pass in place of a default is not narrowed to the default's own shape.
            Some(info) if field == INPUT && graph.producer(id).is_some() => info.without(&[]),
            None if !is_main && types::code_of(ty.dtype()).is_none() => {
                std::mem::take(Encoded::default().text(value_info::NAME, name))
            }
            None if is_main && !ty.is_ranked() => {
                return Err(Error::Unsupported(format!("the rank of `{name}` is not known, so it cannot be declared")));
            }
            info => types::restated(info.unwrap_or(&nothing), name, ty)?,
        };
        out.child(field, &info);
    }
    let alive = LazyCell::new(|| HashSet::<&str>::from_iter(graph.values().map(|(id, _)| &**names.get(id))));
    for annotation in old.all(ANNOTATION) {
        if alive.contains(Message::parse(annotation)?.text(value_info::NAME)?) {
            out.bytes(ANNOTATION, annotation);
        }
    }
    Ok(())
}
