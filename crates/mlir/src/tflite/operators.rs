//! Where an op of the text and the operator in a file differ in more than their names.

use inseam_ir::{
    Attr, Attrs, DType, Def, Element, Granularity, Graph, GraphId, Module, Node, Quantization, Tensor, Value,
    did_you_mean,
};
use inseam_ops::Dialect;
use inseam_tflite::Tflite;

use super::{header, stablehlo, tensors};
use crate::annotations::Annotated;
use crate::conventions::{self, merged};
use crate::error::{Result, error};
use crate::read::FLAW;
use crate::{attribute, function, ops};

// The entries of `inseam.operator` that are no fields of the operator's table.
/// How many operands the file lists, where the dialect wants more.
const OPERAND_COUNT: &str = "operand_count";
/// A description of each tensor that only holds a type.
pub const INTERMEDIATES: &str = "intermediates";
/// On a call: it stays a call in the file.
pub const BUILTIN: &str = "builtin";

/// The attributes that hold the types of an LSTM's intermediates.
pub const LSTM_INTERMEDIATES: [&str; 5] = [
    "input_to_input_intermediate",
    "input_to_forget_intermediate",
    "input_to_cell_intermediate",
    "input_to_output_intermediate",
    "effective_hidden_scale_intermediate",
];

/// Ops of which the dialect lists all the operands, with `none` for an absent one, and whether their kernels would
/// rather have a last absent one left out.
const PADDED: [(&str, bool); 8] = [
    ("CONV_2D", false),
    ("CONV_3D", false),
    ("CONV_3D_TRANSPOSE", false),
    ("DEPTHWISE_CONV_2D", true),
    ("FULLY_CONNECTED", false),
    ("LSTM", false),
    ("TRANSPOSE_CONV", true),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", false),
];

/// Ops of other dialects that are an operator of the file, with the attributes that name its subgraphs.
const ALIASES: [(&str, &str, &[&str]); 6] = [
    ("tf.If", "IF", &["then_branch", "else_branch"]),
    ("tf.IfRegion", "IF", &[]),
    ("tfl.if", "IF", &[]),
    ("tf.While", "WHILE", &["cond", "body"]),
    ("tf.WhileRegion", "WHILE", &[]),
    (BASIC_LSTM, "LSTM", &[]),
];
const BASIC_LSTM: &str = "tfl.basic_lstm";

/// Attributes that say nothing about what an op computes.
const HINTS: [&str; 9] = [
    "volatile",
    "device",
    "qtype",
    "is_stateless",
    "parallel_iterations",
    "shape_invariant",
    "per_device_costs",
    "decomposition",
    "called_computations",
];

/// Numbers that the dialect lets the text leave out.
const OPTIONAL_NUMBERS: [&str; 5] = ["batch_dims", "cell_clip", "proj_clip", "seed", "seed2"];

/// The operands in which an op keeps its state.
pub fn state_operands(op: &str) -> &'static [usize] {
    match op {
        "LSTM" | "UNIDIRECTIONAL_SEQUENCE_LSTM" => &[18, 19],
        "BIDIRECTIONAL_SEQUENCE_LSTM" => &[35, 36, 37, 38],
        "RNN" | "UNIDIRECTIONAL_SEQUENCE_RNN" | "SVDF" => &[4],
        "BIDIRECTIONAL_SEQUENCE_RNN" => &[4, 8],
        _ => &[],
    }
}

fn is_basic_lstm(node: &Node) -> bool {
    &*node.op == "LSTM" && node.attrs.str("kernel_type") == Some("BASIC")
}

/// How many operands the dialect lists, and how many of those a file has unless it says otherwise.
fn operand_counts(node: &Node) -> Option<(usize, usize)> {
    let (_, trims) = PADDED.iter().find(|(op, _)| **op == *node.op).filter(|_| !is_basic_lstm(node))?;
    let most = *Tflite.schema(&node.op)?.operands.end();
    Some((most, most - usize::from(*trims && node.input(most - 1).is_none())))
}

/// Gives a node of a model, which has only its operands as inputs, the form that the text has.
pub fn write(function: &mut Graph, node: &mut Node, fields: &mut Attrs) {
    if let Some((listed, usual)) = operand_counts(node) {
        if node.inputs.len() != usual || lacks_bias(node) {
            fields.set(OPERAND_COUNT, node.inputs.len() as i64);
        }
        node.inputs.resize(listed.max(node.inputs.len()), None);
    }
    match &*node.op {
        "RESHAPE" if node.inputs.len() == 1 => {
            let shape = Tensor::int32s(node.attrs.ints("new_shape").unwrap_or_default());
            node.attrs.remove("new_shape");
            node.inputs.push(Some(function.add_constant(&shape)));
            fields.set(OPERAND_COUNT, 1);
        }
        "CAST" if header::is_bare(&node.extra) => node.attrs = Attrs::new(),
        "CALL" => fields.set(BUILTIN, true),
        "IF" => {
            (node.op, node.attrs) = ("tf.If".into(), node.attrs.clone().with("is_stateless", false));
            ops::set_callee_keys(&mut node.extra, ALIASES[0].2.iter().copied());
        }
        "LSTM" if is_basic_lstm(node) => {
            let mut op = inseam_mlir_text::Operation::new(BASIC_LSTM);
            ops::write(function, node, &mut op);
            (node.op, node.attrs) = (op.name, attribute::read_all(op.properties.iter().chain(op.attributes.iter())));
        }
        op if let Some(name) = op.strip_prefix(stablehlo::NATIVE_PREFIX) => {
            if op == stablehlo::COMPOSITE {
                ops::set_callee_keys(&mut node.extra, ["decomposition"]);
            }
            (node.attrs, node.op) =
                (stablehlo::write(node, fields), format!("{}{}", stablehlo::PREFIX, name.to_lowercase()).into());
        }
        _ => {}
    }
}

/// The terminator of an op's inline regions, if the text has those in place of its subgraphs.
pub fn inline_terminator(op: &str) -> Option<&'static str> {
    match op {
        "WHILE" => Some("tfl.yield"),
        stablehlo::COMPOSITE => None,
        _ => op.starts_with(stablehlo::NATIVE_PREFIX).then_some("stablehlo.return"),
    }
}

fn lacks_bias(node: &Node) -> bool {
    &*node.op == "CONV_2D" && node.input(2).is_none()
}

/// The op, options and regions of the operator for a node of the text. An op of another dialect stays what it is.
pub fn read(text: &Module, written: &Node, fields: &mut Attrs) -> Result<Node> {
    let mut left = conventions::passed_on(written, &LSTM_INTERMEDIATES).annotations().cloned().unwrap_or_default();
    let (op, attrs, regions) = if ops::is_native(&written.op) {
        check_required(written)?;
        (written.op.clone(), written.attrs.clone(), written.regions.clone())
    } else if let Some((op, keys)) = native_name(written)? {
        left = merged(left, &written.attrs);
        keys.iter().for_each(|key| drop(left.remove(key)));
        let attrs = foreign_options(&op, &mut left, fields)?;
        (op.into(), attrs, regions_in_order(text, written, keys)?)
    } else {
        let extra = conventions::passed_on(written, &[]);
        return Ok(Node {
            op: written.op.clone(),
            attrs: written.attrs.clone(),
            has_effects: true,
            extra,
            ..Node::default()
        });
    };
    let schema = Tflite.schema(&op);
    let is_stray = |name: &str| !name.contains('.') && !name.starts_with('_') && !HINTS.contains(&name);
    if let Some((name, _)) = left.iter().find(|(name, _)| is_stray(name)) {
        let hint = did_you_mean(name, attrs.iter().map(|(known, _)| &**known));
        return Err(error!("{} has no attribute `{name}`{hint}", ops::op_name(written)));
    }
    inseam_tflite::check_enumerations(&op, &attrs).map_err(|fault| error!("{fault}"))?;
    let mut node = Node { op, regions, ..Node::default() };
    node.has_effects = schema.is_none_or(|schema| schema.has_effects)
        || attrs.get(ops::UNKNOWN_FIELDS).or(fields.get(ops::UNKNOWN_FIELDS)).is_some();
    left.iter()
        .filter(|(name, _)| name.contains('.'))
        .for_each(|(name, value)| node.annotate(name.clone(), value.clone()));
    Ok(node.with_attrs(attrs))
}

/// A number or a padding that is left out would silently be the file's default.
fn check_required(node: &Node) -> Result<()> {
    let is_required = |key: &str, value: &Attr| match value {
        Attr::Int(_) | Attr::Float(_) => !OPTIONAL_NUMBERS.contains(&key),
        _ => matches!(key, "padding" | "mode" | "key_dtype" | "value_dtype" | "boundaries"),
    };
    match node.attrs.iter().find(|(key, value)| ops::is_omitted(node, key) && is_required(key, value)) {
        Some((key, _)) => Err(error!("{} needs the attribute `{key}`", ops::op_name(node))),
        None => Ok(()),
    }
}

fn native_name(written: &Node) -> Result<Option<(String, &'static [&'static str])>> {
    let op = &*written.op;
    if let Some((_, native, keys)) = ALIASES.iter().find(|(alias, ..)| *alias == op) {
        return Ok(Some((native.to_string(), keys)));
    }
    let native =
        op.strip_prefix(stablehlo::PREFIX).map(|name| [stablehlo::NATIVE_PREFIX, &name.to_uppercase()].concat());
    if let Some(native) = native.filter(|native| Tflite.schema(native).is_some()) {
        return Ok(Some((native, if op == "stablehlo.composite" { &["decomposition"] } else { &[] })));
    }
    match written.extra.str(FLAW) {
        Some(flaw) => Err(error!("{flaw}")),
        None if op == "func.call" => Err(error!("the function that is called is missing")),
        None if op.starts_with("tfl.") => {
            let known = Vec::from_iter(Tflite.ops().into_iter().map(|op| format!("tfl.{}", op.to_lowercase())));
            let hint = did_you_mean(op, known.iter().map(String::as_str).filter(|known| *known != op));
            Err(error!("a .tflite model has no such {op}{hint}"))
        }
        None if !written.regions.is_empty() => Err(error!("a .tflite model has no {op}")),
        None => Ok(None),
    }
}

fn foreign_options(op: &str, written: &mut Attrs, fields: &mut Attrs) -> Result<Attrs> {
    let mut defaults = Tflite.schema(op).map(|schema| schema.attrs).unwrap_or_default();
    if op == "LSTM" {
        defaults = defaults.with("kernel_type", "BASIC").with("fused_activation_function", "TANH");
    }
    stablehlo::read(op, &defaults, written, fields)
}

/// The functions that `keys` name, in that order, and then the inline regions.
fn regions_in_order(text: &Module, written: &Node, keys: &[&str]) -> Result<Vec<GraphId>> {
    let named = Vec::from_iter(ops::callee_keys(written).into_iter().zip(written.regions.iter().copied()));
    let callee = |key: &&str| {
        let found = named.iter().find(|(own, _)| own == key).map(|&(_, region)| region);
        found.ok_or_else(|| error!("`{key}` must name a function of the module"))
    };
    let inline = written.regions.iter().copied().filter(|&region| !function::is_function(&text[region]));
    keys.iter().map(callee).chain(inline.map(Ok)).collect()
}

/// Undoes what [`write`] did to the operands of `node`, which has the operator's fields in `extra`.
pub fn read_operands(graph: &mut Graph, node: &mut Node) -> Result<()> {
    node.extra.remove(BUILTIN);
    let stated =
        node.extra.remove(OPERAND_COUNT).and_then(|count| usize::try_from(attribute::write(&count).as_int()?).ok());
    if &*node.op == "RESHAPE"
        && stated == Some(1)
        && let Some(shape) = node.input(1).and_then(|shape| graph[shape].tensor()?.to_ints())
    {
        node.attrs.set("new_shape", shape);
        node.inputs.truncate(1);
    }
    if let Some(count) = stated.or(operand_counts(node).map(|(_, usual)| usual)) {
        let present = node.inputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        node.inputs.truncate(count.max(present));
    }
    if stated.is_none()
        && lacks_bias(node)
        && let Some(bias) = zero_bias(graph, node)
    {
        node.inputs.truncate(2);
        node.inputs.push(Some(graph.add_value(bias)));
    }
    let count = node.inputs.len();
    match Tflite.schema(&node.op) {
        Some(schema) if !schema.operands.contains(&count) => {
            Err(error!("{} cannot take {count} operands", ops::op_name(node)))
        }
        _ => Ok(()),
    }
}

/// LiteRT's converter shows an int64 bias in fewer bits, which most of the runtime's kernels for int16 do not take.
pub fn widen_bias(graph: &mut Graph, node: &mut Node) {
    let position = match &*node.op {
        "CONV_2D" | "DEPTHWISE_CONV_2D" | "FULLY_CONNECTED" => 2,
        "TRANSPOSE_CONV" => 3,
        _ => return,
    };
    let is_wide = node.outputs.first().is_some_and(|&result| graph[result].ty.dtype() == DType::I16)
        && node.reads().any(|operand| graph[operand].ty.dtype() == DType::I16)
        && node.attrs.str("quantized_bias_type") != Some("INT32");
    if let Some(bias) = node.input(position).filter(|_| is_wide).and_then(|bias| tensors::widened(&graph[bias])) {
        node.inputs[position] = Some(graph.add_value(bias));
    }
}

/// A cast without an options table has no types to state.
pub fn forget_implied_options(node: &mut Node) {
    if let Some(schema) = Tflite.schema(&node.op).filter(|_| &*node.op == "CAST" && header::is_bare(&node.extra)) {
        node.attrs = schema.attrs;
    }
}

/// The runtime's convolution insists on a bias.
fn zero_bias(graph: &Graph, node: &Node) -> Option<Value> {
    const MAX_CHANNELS: i64 = 1 << 24;
    let (input, filter) = (&graph[node.input(0)?].ty, &graph[node.input(1)?].ty);
    let channels = filter.dims().first()?.fixed().filter(|&channels| channels <= MAX_CHANNELS)?;
    let element = match input.element.per_tensor().zip(filter.element.quantization.as_ref()) {
        Some(((scale, _), weights)) => {
            let scales = Vec::from_iter(weights.scales.iter().map(|own| f64::from((own * scale) as f32)));
            let granularity = if scales.len() == 1 { Granularity::Tensor } else { Granularity::Axis(0) };
            Element::with_quantization(
                DType::I32,
                Quantization { zero_points: vec![0; scales.len()], scales, granularity },
            )
        }
        None => Some(input.dtype()).filter(|dtype| dtype.is_float())?.into(),
    };
    let zeros = Tensor::from_ints(element, vec![channels as usize], &vec![0; channels as usize]);
    Some(Value::new("", zeros.ty(), Def::Constant((&zeros).into())))
}
