//! Dynamic-range quantization in MLIR's two steps: a pair of ops after each weight, and then stored int8 weights.

use std::collections::HashMap;

use inseam_edit::int8_weights;
use inseam_ir::{Attr, DType, Graph, Module, Node, NodeId, Tensor, Value, ValueId};
use inseam_mlir::{Annotated, declared, op_name, set_storage_range, storage_range};
use inseam_mlir_text::Severity;
use inseam_ops::{Dialect, WeightScales, Weights};
use inseam_tflite::Tflite;

use super::custom_code;
use crate::constants::{self, ARITH, PLAIN, QUANTIZED, TF, data, declaration_of};
use crate::context::{Context, Message, Result};
use crate::editing::*;
use crate::options::{Options, as_flag};
use crate::sweep::{sweep_all, tidy};

const PER_CHANNEL: &str = "enable-dynamic-range-per-channel-quantization";
const PER_CHANNEL_DENSE: &str = "enable-dynamic-range-per-channel-quantization-for-dense-layers";
const LARGEST_FLOAT16: f64 = 65504.0;

/// Puts a quantization and its reverse after weights, once for each layout of scales.
struct Pairs<'a> {
    graph: &'a mut Graph,
    ops: [&'static str; 2],
    made: HashMap<(ValueId, Option<usize>), ValueId>,
}

impl<'a> Pairs<'a> {
    fn new(graph: &'a mut Graph, ops: [&'static str; 2]) -> Pairs<'a> {
        Pairs { graph, ops, made: HashMap::new() }
    }

    /// The operand, if it is a finite float32 constant that is not empty.
    fn weight(&self, id: NodeId, position: usize) -> Option<Tensor> {
        let tensor = data(self.graph, self.graph[id].input(position)?)?;
        (tensor.dtype() == DType::F32 && tensor.element_count() > 0 && tensor.is_finite()).then_some(tensor)
    }

    fn add(&mut self, id: NodeId, position: usize, tensor: &Tensor, axis: Option<usize>) {
        let (graph, axis) = (&mut *self.graph, axis.filter(|&axis| axis < tensor.shape().len()));
        let Some(weight) = graph[id].input(position) else { return };
        let wide = *self.made.entry((weight, axis)).or_insert_with(|| {
            let mut result = result_of_type(int8_weights(tensor, axis).ty());
            set_storage_range(&mut result, -127, 127);
            let narrow = insert(graph, declaration_of(graph, weight), new_op(self.ops[0], [weight]), result);
            insert(graph, graph.producer(narrow), new_op(self.ops[1], [narrow]), result_of_type(tensor.ty()))
        });
        set_operand(graph, id, position, wide);
    }
}

pub fn prepare_weights(module: &mut Module, cx: &mut Context<'_>, options: &Options) -> Result {
    let mut positions = options.list("enable-custom-op-quantization").into_iter();
    if let Some(entry) = positions.find(|entry| entry.split_once('=').and_then(|(_, list)| listed(list)).is_none()) {
        return Err(Message::error(module, format!("`{entry}` must name an op and its weights, as in `MyOp=1-3`")));
    }
    for id in blocks(module) {
        let graph = &mut module[id];
        remove_statistics(graph);
        constants::redeclare(graph, PLAIN, ARITH);
        if options.flag("enable-float16-quantization") {
            halve_constants(graph);
        } else {
            let mut pairs = Pairs::new(graph, [QUANTIZE, DEQUANTIZE]);
            ops(pairs.graph).into_iter().for_each(|node| prepare_op(&mut pairs, node, cx, options));
        }
        tidy(graph);
    }
    Ok(())
}

fn listed(positions: &str) -> Option<Vec<usize>> {
    positions.split('-').map(|position| position.parse().ok()).collect()
}

fn remove_statistics(graph: &mut Graph) {
    for id in ops(graph) {
        if let Some((operand, result)) = ends(&graph[id]).filter(|_| graph[id].op.ends_with(".stats")) {
            replace(graph, result, operand);
            graph.remove_node(id);
        }
    }
}

fn prepare_op(pairs: &mut Pairs<'_>, id: NodeId, cx: &mut Context<'_>, options: &Options) {
    let (node, least) = (pairs.graph[id].clone(), options.number("min-elements-for-weights"));
    let mut large = |pairs: &Pairs<'_>, position| {
        let tensor = pairs.weight(id, position)?;
        if tensor.element_count() < least {
            let remark = format!(
                "Quantization is skipped because the op has {} elements which is fewer than the threshold({least} elements).",
                tensor.element_count()
            );
            cx.say(Severity::Remark, &node, remark);
        }
        (tensor.element_count() >= least).then_some((position, tensor))
    };
    if let Some(code) = custom_code(&node) {
        for position in options.entry("enable-custom-op-quantization", code).and_then(listed).unwrap_or_default() {
            large(pairs, position).into_iter().for_each(|(position, tensor)| pairs.add(id, position, &tensor, None));
        }
    }
    let Some(weights) = Tflite.weights(&node) else { return };
    // An op's kernel takes all its weights in one type.
    let present = weights.operands.iter().filter(|&&position| node.input(position).is_some());
    let Some(found) = present.map(|&position| large(pairs, position)).collect::<Option<Vec<_>>>() else { return };
    let axis = match weights.scales {
        WeightScales::Channels(axis) => options.flag(PER_CHANNEL).then_some(axis),
        WeightScales::Dense(axis) => (options.flag(PER_CHANNEL) && options.flag(PER_CHANNEL_DENSE)).then_some(axis),
        WeightScales::Tensor => None,
    };
    for (position, tensor) in found {
        pairs.add(id, position, &tensor, axis);
        let attrs = weights.int8_attrs.iter().flat_map(|attrs| attrs.iter());
        pairs.graph.edit_node(id, |node| attrs.for_each(|(name, value)| node.attrs.set(name.clone(), value.clone())));
    }
}

/// Stores each float32 constant that an op reads as float16, clamped to that type's range.
fn halve_constants(graph: &mut Graph) {
    for (id, value) in Vec::from_iter(graph.nodes().filter_map(|(id, node)| Some((id, declared(node)?)))) {
        let is_read = readers(graph, value).next().is_some() && graph[value].ty.dtype() == DType::F32;
        let Some((numbers, tensor)) = data(graph, value).filter(|_| is_read).and_then(|it| Some((it.to_floats()?, it)))
        else {
            continue;
        };
        let clamp = |n: f64| if n.is_finite() { n.clamp(-LARGEST_FLOAT16, LARGEST_FLOAT16) } else { n };
        let half =
            Tensor::from_floats(DType::F16, tensor.shape().to_vec(), &Vec::from_iter(numbers.into_iter().map(clamp)));
        let narrow = constants::declare(graph, graph.previous(id), ARITH, Value::from_tensor("", &half));
        let wide = insert(graph, Some(id), new_op(DEQUANTIZE, [narrow]), result_of_type(tensor.ty()));
        replace(graph, value, wide);
    }
}

pub fn store_weights(module: &mut Module, _: &mut Context<'_>, options: &Options) -> Result {
    if !options.flag("enable-dynamic-range-quantization") {
        let complaint = "only weights can be quantized: set `enable-dynamic-range-quantization=true`";
        return Err(Message::error(module, complaint));
    }
    sweep_all(module, |graph, id| store(graph, id).or_else(|| read_directly(graph, id, options)));
    Ok(())
}

fn store(graph: &mut Graph, id: NodeId) -> Option<()> {
    let (weight, result) = ends(&graph[id]).filter(|_| is_op(&graph[id], QUANTIZE))?;
    let mut narrow = constants::converted(data(graph, weight)?, graph[result].ty.element.clone())?;
    if let Some((low, high)) = storage_range(&graph[result]) {
        let clamped: Vec<i64> = narrow.to_ints()?.into_iter().map(|number| number.max(low).min(high)).collect();
        narrow = Tensor::from_ints(narrow.element().clone(), narrow.shape().to_vec(), &clamped);
    }
    (narrow.ty() == graph[result].ty).then(|| constants::fold_into(graph, id, result, QUANTIZED, (&narrow).into()))
}

/// Gives an op that has a kernel for int8 weights those, in place of their dequantized form.
fn read_directly(graph: &mut Graph, id: NodeId, options: &Options) -> Option<()> {
    let node = Some(&graph[id]).filter(|node| !is_blocked(node, options))?;
    let is_weight_only = options.flag("enable-weight-only-quantization");
    let stored = |position| {
        let narrow = made_by(graph, node.input(position)?, DEQUANTIZE)?.input(0)?;
        (graph.is_constant(narrow) && graph[narrow].ty.dtype() == DType::I8).then_some((position, narrow))
    };
    let found: Vec<(usize, ValueId)> = match custom_code(node) {
        Some(code) => {
            (as_flag(options.entry("enable-custom-op-weight-only", code)?) == Some(false) && !is_weight_only)
                .then_some(())?;
            (0..node.operands().len()).filter_map(stored).collect()
        }
        None => {
            // LiteRT's converter lets a transposed convolution read them whatever it is asked for.
            let is_direct = |weights: &Weights| weights.int8_attrs.is_some() && !is_weight_only;
            let weights = Tflite.weights(node).filter(|weights| is_direct(weights) || is_op(node, "TRANSPOSE_CONV"))?;
            weights.operands.into_iter().filter(|&at| node.input(at).is_some()).map(stored).collect::<Option<_>>()?
        }
    };
    found.iter().for_each(|&(position, narrow)| set_operand(graph, id, position, narrow));
    (!found.is_empty()).then_some(())
}

fn is_blocked(node: &Node, options: &Options) -> bool {
    options.list("ops-blocklist").contains(&&*op_name(node))
        || node.location_name().is_some_and(|name| options.list("locs-blocklist").contains(&name))
}

/// TensorFlow's quantizer has wrapped each op in a function, whose name says which op it is.
pub fn prepare_composites(module: &mut Module, _: &mut Context<'_>, options: &Options) -> Result {
    let weight_position = |module: &Module, call: &Node| {
        (attribute(call, "_tfl_quant_trait") == Some(&Attr::from("fully_quantizable"))).then_some(())?;
        let name = module[*call.regions.first()?].name.strip_prefix("composite_")?;
        [("gather", 0), ("matmul", 1), ("conv", 1)].into_iter().find(|(op, _)| name.contains(op)).map(|(_, at)| at)
    };
    for id in blocks(module) {
        let calls = module[id].nodes().filter_map(|(node, call)| Some((node, weight_position(module, call)?)));
        let calls: Vec<(NodeId, usize)> = calls.collect();
        let mut pairs = Pairs::new(&mut module[id], ["quantfork.qcast", "quantfork.dcast"]);
        for (call, position) in calls {
            let is_large = |tensor: &Tensor| tensor.element_count() >= options.number("min-num-elements-for-weights");
            pairs.weight(call, position).filter(is_large).iter().for_each(|it| pairs.add(call, position, it, None));
        }
        constants::redeclare(&mut module[id], TF, ARITH);
        tidy(&mut module[id]);
    }
    Ok(())
}
