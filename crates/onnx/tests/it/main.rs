//! The `onnx` package's node tests and ONNX Runtime check the rest, from `tests/conformance`.

mod integer_products;

use inseam_eval::Interpreter;
use inseam_ir::{Attrs, Bytes, DType, Dim, Graph, GraphId, Module, Node, Tensor, TensorType};
use inseam_onnx::{Error, Onnx, encode, locate_data, raise_opset, read};
use inseam_ops::add_inferred;

/// One op on an input and constants.
fn model(opset: i64, op: &str, attrs: Attrs, x: TensorType, constants: &[Tensor]) -> Module {
    let mut graph = Graph::new("test");
    let mut operands = vec![graph.add_input("x", x)];
    operands.extend(constants.iter().map(|tensor| graph.add_constant(tensor)));
    let results = add_inferred(Onnx::at(opset), &mut graph, Node::new(op, operands).with_attrs(attrs), &[]).unwrap();
    graph.set_outputs(results);
    let mut module = Module::new(graph);
    Onnx::at(opset).adopt(&mut module);
    module
}

fn file(module: &Module) -> Bytes {
    let mut bytes = Vec::new();
    encode(module, None).unwrap().model.write_to(&mut bytes).unwrap();
    bytes.into()
}

fn load(bytes: Bytes) -> Result<Module, Error> {
    read(bytes, &mut |location| Err(Error::Unsupported(location.into())))
}

/// Runs the op as a file holds it.
fn run(opset: i64, op: &str, attrs: Attrs, x: Tensor, constants: &[Tensor]) -> Vec<f64> {
    let module = load(file(&model(opset, op, attrs, x.ty(), constants))).unwrap();
    Interpreter::new(&module, Onnx::of(&module)).run(GraphId::MAIN, &[x]).unwrap()[0].to_floats().unwrap()
}

fn floats(shape: &[usize], values: &[f64]) -> Tensor {
    Tensor::from_floats(DType::F32, shape.to_vec(), values)
}

fn ints(values: &[i64]) -> Tensor {
    Tensor::from_ints(DType::I64, vec![values.len()], values)
}

#[test]
fn the_opset_decides_what_softmax_normalizes() {
    let at = |opset| run(opset, "Softmax", Attrs::new().with("axis", 1), floats(&[1, 2, 2], &[0.0; 4]), &[]);
    assert_eq!((at(12), at(13)), (vec![0.25; 4], vec![0.5; 4]));
}

#[test]
fn quantizing_rounds_halves_to_even_and_saturates() {
    let x = floats(&[4], &[1.0, 3.0, -1.0, 600.0]);
    let parameters = [floats(&[], &[2.0]), Tensor::from_ints(DType::U8, Vec::new(), &[1])];
    assert_eq!(run(13, "QuantizeLinear", Attrs::new(), x, &parameters), [1.0, 3.0, 1.0, 255.0]);
}

#[test]
fn packed_weights_survive_a_file() {
    let weights = Tensor::from_ints(DType::I4, vec![3], &[-8, 7, -1]);
    let mut changed = Module::new(Graph::new("test"));
    let constant = changed[GraphId::MAIN].add_constant(&weights);
    changed[GraphId::MAIN].set_outputs(vec![constant]);
    let reread = load(file(&changed)).unwrap();
    let stored = &reread.main()[reread.main().outputs()[0]];
    assert_eq!((stored.constant().unwrap().bytes.len(), stored.tensor()), (2, Some(weights)));
}

#[test]
fn a_slice_of_a_dynamic_axis_claims_only_what_is_certain() {
    let length = |start, end| {
        let x = TensorType::new(DType::F32, [Dim::symbol("n")]);
        let module = model(13, "Slice", Attrs::new(), x, &[ints(&[start]), ints(&[end])]);
        module.main()[module.main().outputs()[0]].ty.dims()[0].clone()
    };
    assert_eq!(length(0, i64::MAX), Dim::symbol("n"));
    // The axis may be shorter than the bounds assume, so each of these has a length of its own.
    for cut in [length(0, 5), length(1, i64::MAX), length(-2, i64::MAX)] {
        assert_eq!((cut.fixed(), cut.as_line_in(&Dim::symbol("n"))), (None, None));
    }
    assert!(length(0, 5).provably_equals(&length(0, 5)) && !length(0, 5).provably_equals(&length(1, 6)));
}

#[test]
fn a_damaged_file_is_an_error_and_never_a_panic() {
    let whole = file(&model(13, "Add", Attrs::new(), ints(&[0, 0]).ty(), &[ints(&[1, 2])]));
    for at in 0..whole.len() {
        assert!(load(whole.slice(..at)).is_err(), "{at} bytes");
        for byte in [0, 1, 0x7f, 0xff] {
            let mut changed = whole.to_vec();
            changed[at] = byte;
            if let Ok(module) = load(changed.into()) {
                module.validate().unwrap();
            }
        }
    }
}

#[test]
fn an_unnamed_constant_is_not_the_default_of_an_unnamed_input() {
    let field = |number: u8, payload: &[u8]| [&[number << 3 | 2, payload.len() as u8], payload].concat();
    let empty_floats = field(5, &[0x08, 0, 0x10, 1]);
    let graph = [empty_floats, field(11, &[])].concat();
    let module = load([vec![0x08, 8], field(7, &graph), field(8, &[0x10, 16])].concat().into()).unwrap();
    assert_eq!((module.node_count(), module.main().inputs().len()), (0, 1));
    assert_eq!(load(file(&module)).unwrap().node_count(), 0);
}

#[test]
fn external_data_must_lie_in_the_folder_of_the_model() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("model");
    std::fs::create_dir(&folder).unwrap();
    let [model, inside, outside] = [folder.join("m.onnx"), folder.join("data"), root.path().join("data")];
    [&model, &inside, &outside].into_iter().for_each(|path| std::fs::write(path, "").unwrap());
    assert_eq!(locate_data(&model, "./data").unwrap(), inside.canonicalize().unwrap());
    for location in ["../data", outside.to_str().unwrap(), "missing", ""] {
        assert!(matches!(locate_data(&model, location), Err(Error::External { .. })), "{location}");
    }
}

#[test]
fn a_raised_opset_keeps_what_an_op_meant() {
    let x = floats(&[1, 2, 2], &[-1.0, 0.0, 0.5, 2.0]);
    let cases = [
        ("Softmax", Attrs::new()),
        ("Clip", Attrs::new().with("max", 1.0)),
        ("Pad", Attrs::new().with("pads", vec![0i64, 0, 1, 0, 1, 0]).with("value", 3.0)),
        ("Slice", Attrs::new().with("starts", vec![1i64]).with("ends", vec![2i64]).with("axes", vec![-1i64])),
        ("ReduceMean", Attrs::new().with("axes", vec![1i64])),
    ];
    for (op, attrs) in cases {
        let mut module = load(file(&model(9, op, attrs.clone(), x.ty(), &[]))).unwrap();
        raise_opset(&mut module, 21).unwrap();
        assert!(matches!(raise_opset(&mut module.clone(), 20), Err(Error::Opset(_))));
        let raised = load(file(&module)).unwrap();
        let found = Interpreter::new(&raised, Onnx::at(21)).run(GraphId::MAIN, std::slice::from_ref(&x)).unwrap();
        assert_eq!((Onnx::of(&raised).opset(), found[0].to_floats().unwrap()), (21, run(9, op, attrs, x.clone(), &[])));
    }
}
