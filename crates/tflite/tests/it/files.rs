//! Reading and writing. Parts of a file that only a reader can make are put into `extra`, under the schema's names.

use inseam_ir::DType::*;
use inseam_ir::*;
use inseam_ops::{Dialect, lower_node};
use inseam_tflite::{Error, Tflite, is_tflite, read, write};

use crate::support::*;

pub fn first_node(module: &Module) -> &Node {
    module.main().nodes().next().unwrap().1
}

fn first_operand(module: &Module) -> &Value {
    &module.main()[first_node(module).input(0).unwrap()]
}

pub fn refusal(module: &Module) -> std::string::String {
    let mut bytes = Vec::new();
    let message = write(module, &mut bytes).unwrap_err().to_string();
    assert!(bytes.is_empty(), "a part was written");
    message
}

fn sample() -> Module {
    let conv = op("CONV_2D").with("stride_h", 2).with("stride_w", 1).with("fused_activation_function", "RELU");
    let mut module = conv.input(ramp(&[1, 3, 3, 1])).constant(ramp(&[2, 1, 1, 1])).absent(1).inferred().unwrap();
    let port = |name: &str, values: &[ValueId]| vec![Port { name: name.into(), value: values[0] }];
    let (inputs, outputs) = (port("image", module.main().inputs()), port("features", module.main().outputs()));
    module.signatures.push(Signature {
        key: "serve".into(),
        graph: GraphId::MAIN,
        inputs,
        outputs,
        extra: Attrs::new(),
    });
    module
}

/// A model that reads a constant with the given stored bytes and table entries.
fn reading(ty: TensorType, stored: &[u8], encoding: &'static str, extra: Attrs) -> Module {
    #[derive(Debug)]
    struct Verbatim(&'static str);
    impl Decoder for Verbatim {
        fn encoding(&self) -> &'static str {
            self.0
        }
        fn decode(&self, stored: &Bytes, _: &TensorType) -> Result<Bytes, DecodeError> {
            Ok(stored.clone())
        }
    }
    let constant = Constant { bytes: stored.to_vec().into(), decoder: Some(std::sync::Arc::new(Verbatim(encoding))) };
    op("DENSIFY").value(Value { extra, ..Value::new("weights", ty.clone(), Def::Constant(constant)) }).declared([ty])
}

#[test]
fn a_model_survives_a_round_trip() {
    let (original, bytes) = (sample(), Bytes::from(bytes_of(&sample())));
    let module = read(bytes.clone()).unwrap();
    let (before, after) = (first_node(&original), first_node(&module));
    assert_eq!(
        (&before.attrs, &before.inputs, &original.signatures),
        (&after.attrs, &after.inputs, &module.signatures)
    );
    assert_eq!(after.location.to_string(), "CONV_2D #0");
    let names: Vec<&str> = module.main().values().map(|(_, value)| &*value.name).collect();
    assert_eq!(names, ["t0", "t1", "t2"]);
    let filter = module.main()[after.input(1).unwrap()].tensor().unwrap();
    assert_eq!(filter, ramp(&[2, 1, 1, 1]));
    assert!(bytes.as_ptr_range().contains(&filter.bytes().as_ptr()), "the weights were copied");
    assert_eq!((filter.bytes().as_ptr() as usize - bytes.as_ptr() as usize) % 16, 0);
    assert!(is_tflite(&bytes) && bytes_of(&module) == bytes);
}

#[test]
fn every_op_has_its_own_code_and_keeps_its_options() {
    let builtins = (0..=209).filter(|code| ![32, 127].contains(code));
    let mut seen = std::collections::BTreeSet::new();
    for code in builtins {
        let mut module = op(&format!("builtin.{code}")).declared([]);
        let body = module.add_graph(Graph::new("body"));
        // Absent options name subgraph 0, which must not be the one that holds the op.
        let main = std::mem::take(&mut module[GraphId::MAIN]);
        module[body] = main;
        let mut module = reread(&module);
        let mut node = module[body].nodes().next().unwrap().1.clone();
        assert!(Tflite.schema(&node.op).is_some() && seen.insert(node.op.clone()), "code {code} is {}", node.op);
        for ((name, value), number) in node.attrs.clone().iter().zip(2i64..) {
            match value {
                Attr::Int(_) => node.attrs.set(name.clone(), number),
                Attr::Bool(value) => node.attrs.set(name.clone(), !value),
                Attr::Float(_) => node.attrs.set(name.clone(), number as f64),
                Attr::Ints(_) => node.attrs.set(name.clone(), vec![number]),
                _ => {}
            }
        }
        module[body].add_node(node.clone());
        assert_eq!(reread(&module)[body].nodes().last().unwrap().1.attrs, node.attrs, "{}", node.op);
    }
}

#[test]
fn every_cut_is_an_error() {
    let bytes = Bytes::from(bytes_of(&sample()));
    for length in 0..bytes.len() {
        let error = read(bytes.slice(..length)).unwrap_err();
        assert!(matches!((length, &error), (..8, Error::NotTflite) | (8.., Error::Damaged(_))), "{length}: {error}");
    }
}

#[test]
fn a_damaged_byte_gives_an_error_or_a_model_that_can_be_used() {
    let bytes = bytes_of(&sample());
    let mut refused = 0;
    for (at, byte) in (0..bytes.len()).flat_map(|at| [0, 1, 4, 0x7f, 0xff].map(|byte| (at, byte))) {
        let mut damaged = bytes.clone();
        damaged[at] = byte;
        let Ok(module) = read(damaged.into()) else {
            refused += 1;
            continue;
        };
        module.main().nodes().for_each(|(_, node)| drop(lower_node(&Tflite, module.main(), node)));
        let mut again = Vec::new();
        if write(&module, &mut again).is_ok() {
            assert_eq!(read(again.into()).unwrap().node_count(), module.node_count());
        }
    }
    assert!(refused > bytes.len());
}

#[test]
fn unknown_and_custom_ops_pass_through_as_barriers() {
    let options = Bytes::from_static(b"any\0thing");
    let singles = [op("builtin.4000"), op("custom.Mine").with("custom_options", options)];
    for module in singles.map(|single| single.input(ramp(&[1])).declared([ramp(&[1]).ty()])) {
        let again = reread(&module);
        let (before, after) = (first_node(&module), first_node(&again));
        assert_eq!((&before.op, &before.attrs, true), (&after.op, &after.attrs, after.has_effects));
    }
    assert!(refusal(&op("Conv").declared([])).contains("Conv is no TFLite op"));
    assert!(refusal(&op("custom.DISPATCH_OP").declared([])).contains("compiled for an NPU"));
}

fn with_unknown_option(value: &[u8]) -> Module {
    let add = op("ADD").with("unknown_fields", Attrs::new().with("5", Bytes::from(value.to_vec())));
    let mut add = add.input(ramp(&[1])).constant(ramp(&[64]));
    add.graph.add_op(add.node, [ramp(&[64]).ty()]);
    reread(&Module::new(add.graph))
}

#[test]
fn an_unknown_option_is_carried_if_it_is_a_number_and_else_refused() {
    let number = with_unknown_option(&[3]);
    assert_eq!(first_node(&reread(&number)).attrs.dict("unknown_fields").unwrap().bytes("5").unwrap()[0], 3);
    assert!(first_node(&number).has_effects && lower_node(&Tflite, number.main(), first_node(&number)).is_err());
    assert!(refusal(&with_unknown_option(&[8, 0, 0, 0])).contains("builtin_options: field 5 is newer"));
}

#[test]
fn an_unknown_field_of_a_tensor_forbids_changes() {
    let mut module = reread(&sample());
    let (input, unknown) = (module.main().inputs()[0], Attrs::new().with("20", Bytes::from(vec![1])));
    module[GraphId::MAIN].value_mut(input).extra.set("unknown_fields", unknown);
    let mut module = reread(&module);
    assert!(module.main()[input].extra.get("unknown_fields").is_some());
    module[GraphId::MAIN].add_constant(&ramp(&[1]));
    assert!(refusal(&module).contains("tensor `t0` has field 20"));
}

#[test]
fn a_pinned_tensor_loses_its_signature() {
    let dynamic = TensorType::new(F32, [Dim::Unknown, Dim::Fixed(3)]);
    let mut module = op("ABS").typed(dynamic.clone()).inferred().unwrap();
    let input = module.main().inputs()[0];
    module[GraphId::MAIN].value_mut(input).default_shape = Some(vec![5, 3]);
    let mut module = reread(&module);
    assert_eq!(
        (&module.main()[input].ty, module.main()[input].default_shape.as_deref()),
        (&dynamic, Some(&[5, 3][..]))
    );
    module[GraphId::MAIN].value_mut(input).ty = ramp(&[2, 3]).ty();
    let pinned = reread(&module).main()[input].clone();
    assert_eq!((pinned.ty, pinned.default_shape, pinned.extra), (ramp(&[2, 3]).ty(), None, Attrs::new()));
}

#[test]
fn scalars_and_unknown_ranks_stay_apart() {
    let types = [TensorType::scalar(F32), TensorType::unranked(F32)];
    let module = reread(&op("builtin.4000").declared(types.clone()));
    assert!(module.main().values().map(|(_, value)| &value.ty).eq(&types));
}

#[test]
fn calibration_ranges_stay_until_the_quantization_changes() {
    let fields = Attrs::new().with("min", vec![-1.0]).with("scale", vec![0.5]).with("zero_point", vec![3i64]);
    let value = Value::from_tensor("", &tensor(int8(0.5, 3), &[1], &[1]));
    let value = Value { extra: Attrs::new().with("quantization", fields.clone()), ..value };
    let mut module = reread(&op("DEQUANTIZE").value(value).inferred().unwrap());
    assert_eq!(first_operand(&module).extra.dict("quantization"), Some(&fields));
    let id = first_node(&module).input(0).unwrap();
    module[GraphId::MAIN].value_mut(id).ty.element = int8(2.0, 0);
    let changed = first_operand(&reread(&module)).clone();
    assert_eq!((changed.ty.element, changed.extra.dict("quantization").unwrap().get("min")), (int8(2.0, 0), None));
}

#[test]
fn blockwise_scales_are_renumbered() {
    let mut graph = Graph::new("");
    graph.add_constant(&ramp(&[7]));
    let scales = graph.add_constant(&ramp(&[2]));
    let details = Attrs::new().with("scales", 1).with("zero_points", -1).with("block_size", 2);
    let extra = Attrs::new().with("quantization", Attrs::new().with("details_type", 2).with("details", details));
    let other = Quantization { scales: Vec::new(), zero_points: Vec::new(), granularity: Granularity::Other };
    let weights = Value::from_tensor("", &tensor(Element::with_quantization(I4, other), &[4], &[1; 4]));
    let weights = graph.add_value(Value { companions: vec![scales], extra, ..weights });
    graph.set_outputs(vec![weights]);
    let mut module = reread(&Module::new(graph));
    module[GraphId::MAIN].remove_orphans();
    let graph = reread(&module).main().clone();
    assert_eq!(
        (graph.values().count(), graph[graph[graph.outputs()[0]].companions[0]].tensor()),
        (2, Some(ramp(&[2])))
    );
}

#[test]
fn narrow_types_are_packed_from_the_low_bits() {
    for (dtype, values, stored) in
        [(I4, [-8, 7, -1], &[0x78, 0x0f][..]), (U4, [15, 0, 9], &[0x0f, 9]), (I2, [-2, 1, -1], &[0x36])]
    {
        let module = reread(&reread(&op("DENSIFY").constant(tensor(dtype, &[3], &values)).inferred().unwrap()));
        assert_eq!(first_operand(&module).constant().unwrap().bytes, stored);
        assert_eq!(first_operand(&module).tensor(), Some(tensor(dtype, &[3], &values)));
    }
}

#[test]
fn sparse_blocks_are_expanded() {
    let sparse = |column: i64| {
        let dense = |size: i64| Attr::Dict(Attrs::new().with("dense_size", size));
        let rows =
            Attrs::new().with("format", "SPARSE_CSR").with("array_segments_type", 1).with("array_indices_type", 3);
        let vector = |values: Vec<i64>| Attrs::new().with("values", values);
        let rows = rows.with("array_segments", vector(vec![0, 1, 2])).with("array_indices", vector(vec![column, 0]));
        let sparsity = Attrs::new().with("traversal_order", vec![0i64, 1, 2]).with("block_map", vec![1i64]);
        let sparsity = sparsity.with("dim_metadata", vec![dense(2), rows.into(), dense(2)]);
        let module =
            reading(TensorType::new(I8, [2, 4]), &[1, 2, 3, 4], "sparse", Attrs::new().with("sparsity", sparsity));
        first_operand(&reread(&reread(&module))).tensor()
    };
    assert_eq!(sparse(1), Some(tensor(I8, &[2, 4], &[0, 0, 1, 2, 3, 4, 0, 0])));
    assert_eq!(sparse(2), None);
}

#[test]
fn external_and_compressed_constants_stay_as_they_are() {
    let external = reading(TensorType::new(I8, [8]), &[], "external", Attrs::new().with("external_buffer", 4));
    let lookup = Attrs::new().with("index_bitwidth", 1).with("table", Bytes::from(vec![5, 6]));
    let mut compressed = reading(TensorType::new(I8, [8]), &[0x0f], "compressed", Attrs::new().with("lookup", lookup));
    compressed.extra.set("metadata", vec![Attr::Dict(Attrs::new().with("name", "COMPRESSION_METADATA"))]);
    for module in [external, compressed] {
        let (before, after) = (first_operand(&module), first_operand(&reread(&reread(&module))).clone());
        let stored =
            |value: &Value| value.constant().map(|c| (c.bytes.clone(), c.decoder.as_ref().unwrap().encoding()));
        assert_eq!((stored(&after), after.tensor(), &after.extra), (stored(before), None, &before.extra));
    }
}

#[test]
fn equal_constants_share_a_buffer() {
    let size = |last: [i32; 3]| {
        let constants = last.map(|last| ints(&[1000], &[vec![0; 999], vec![last]].concat()));
        bytes_of(&constants.into_iter().fold(op("ADD_N"), Single::constant).inferred().unwrap()).len() / 4000
    };
    assert_eq!([size([1, 1, 1]), size([1, 2, 2]), size([1, 2, 3])], [1, 2, 3]);
}

#[test]
fn a_call_has_effects_only_if_what_it_runs_has() {
    for (innermost, expected) in [("ABS", false), ("RANDOM_UNIFORM", true)] {
        let mut module = Module::new(Graph::new("main"));
        let middle = module.add_graph(Graph::new("middle"));
        let inner = module.add_graph(op(innermost).list(&[1]).declared([ramp(&[1]).ty()]).main().clone());
        for (caller, callee) in [(GraphId::MAIN, middle), (middle, inner)] {
            module[caller].add_node(Node {
                op: "STABLEHLO_COMPOSITE".into(),
                regions: vec![callee],
                ..Node::default()
            });
        }
        let module = reread(&module);
        assert_eq!((first_node(&module).has_effects, &first_node(&module).regions[..]), (expected, &[middle][..]));
    }
}
