//! The files in `targets/`.

use std::path::{Path, PathBuf};

use inseam_ir::DType::{F16, F32, I8, I32};
use inseam_ir::{Attrs, Element, Graph, Module, Node, Tensor, TensorType};
use inseam_onnx::Onnx;
use inseam_ops::Dialect;
use inseam_targets::{Target, Verdict};
use inseam_tflite::Tflite;

use crate::toy::{Given, add_op, constant, input, one_op, op};

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../targets")
}

pub fn load(name: &str) -> Target {
    let read =
        |place: &str, name: &str| std::fs::read_to_string(folder().join(place).join(format!("{name}.toml"))).ok();
    Target::load(name, &|name| read("", name).or_else(|| read("bases", name))).unwrap()
}

#[test]
fn every_file_loads_validates_and_says_what_it_describes() {
    let paths = std::fs::read_dir(folder()).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = paths.filter(|path| path.is_file()).collect();
    assert!(!files.is_empty());
    for file in files {
        let target = load(file.file_stem().unwrap().to_str().unwrap());
        let dialect: &dyn Dialect = if target.dialect() == "onnx" { Onnx::of(&Module::default()) } else { &Tflite };
        target.validate(dialect).unwrap();
        let facts = [target.description(), target.runtime(), target.runtime_version()];
        assert!(facts.iter().all(|fact| !fact.is_empty()), "{}", target.name());
    }
}

fn outcome(target: &Target, node: Node, operands: &[Given], shape: &[usize]) -> &'static str {
    let element = match &operands[0] {
        Given::Input(ty) => ty.element.clone(),
        Given::Constant(tensor) => tensor.element().clone(),
    };
    let (graph, node) = one_op(node, operands, Some(TensorType::new(element, shape.iter().copied())));
    match target.check(&Tflite, &graph, node) {
        Verdict::Accepted | Verdict::Absorbed => "right",
        Verdict::Refused(_) => "refused",
        Verdict::Miscomputed(_) => "wrong",
        Verdict::Fatal(_) => "fatal",
    }
}

fn ints(shape: &[usize], values: &[i64]) -> Given {
    Given::Constant(Tensor::from_ints(I32, shape.to_vec(), values))
}

/// Each outcome is what LiteRT 2.3.0 did with that op.
#[test]
fn the_gpu_file_agrees_with_the_runtime_on_broadcasts() {
    let gpu = load("litert-gpu");
    let (x, c) = (|shape: &[usize]| input(F32, shape), |shape: &[usize]| constant(F32, shape));
    for (operands, shape, expected) in [
        ([x(&[2, 3, 5]), x(&[5])], &[2, 3, 5][..], "right"),
        ([x(&[2, 3, 5]), c(&[5])], &[2, 3, 5], "right"),
        ([x(&[2, 3, 4, 5]), c(&[2, 3, 4, 5])], &[2, 3, 4, 5], "right"),
        ([x(&[2, 3, 5]), c(&[2, 3, 5])], &[2, 3, 5], "wrong"),
        ([x(&[5]), c(&[5])], &[5], "wrong"),
        ([x(&[1, 3, 4, 5]), c(&[2, 1, 1, 1])], &[2, 3, 4, 5], "wrong"),
        ([x(&[5]), x(&[])], &[5], "refused"),
        ([input(I32, &[2, 3, 5]), constant(I32, &[2, 3, 5])], &[2, 3, 5], "right"),
        ([constant(I32, &[2, 3, 5]), input(I32, &[2, 3, 5])], &[2, 3, 5], "wrong"),
        ([input(I32, &[2, 3, 5]), constant(I32, &[5])], &[2, 3, 5], "wrong"),
    ] {
        assert_eq!(outcome(&gpu, op("SUB"), &operands, shape), expected, "{shape:?}");
    }
}

#[test]
fn the_gpu_file_agrees_with_the_runtime_on_other_ops() {
    let gpu = load("litert-gpu");
    let pad = |batch| {
        let operands = [input(F32, &[batch, 3, 5]), ints(&[3, 2], &[0, 0, 1, 2, 0, 0])];
        outcome(&gpu, op("PAD"), &operands, &[batch, 6, 5])
    };
    assert_eq!([pad(1), pad(2)], ["right", "wrong"]);
    let transpose = |order| outcome(&gpu, op("TRANSPOSE"), &[input(F32, &[2, 3]), ints(&[2], order)], &[3, 2]);
    assert_eq!([transpose(&[1, 0]), transpose(&[-1, -2])], ["right", "fatal"]);
    let pointwise = |element: Element, stride: i64| {
        let strides = Attrs::new().with("stride_w", stride).with("stride_h", stride);
        let (operands, side) =
            ([input(element.clone(), &[1, 6, 6, 3]), constant(element, &[4, 1, 1, 3])], 6 / stride as usize);
        outcome(&gpu, op("CONV_2D").with_attrs(strides), &operands, &[1, side, side, 4])
    };
    let int8 = || Element::quantized(I8, 0.5, 0);
    assert_eq!([pointwise(F32.into(), 2), pointwise(int8(), 1), pointwise(int8(), 2)], ["right", "right", "wrong"]);
}

#[test]
fn the_gpu_file_follows_infinite_padding_through_arithmetic() {
    let gpu = load("litert-gpu");
    let is_right = |channels: usize, chain: &[&str]| {
        let (mut graph, ty) = (Graph::default(), TensorType::new(F32, [1, 3, channels]));
        let mut x = graph.add_input("", ty.clone());
        for &name in chain {
            let other = (name == "MUL").then(|| graph.add_input("", ty.clone()));
            x = add_op(&mut graph, name, &[x].into_iter().chain(other).collect::<Vec<_>>(), ty.clone()).1;
        }
        let axes = graph.add_constant(&Tensor::from_ints(I32, vec![1], &[-1]));
        let (sum, _) = add_op(&mut graph, "SUM", &[x, axes], TensorType::new(F32, [1, 3]));
        gpu.check(&Tflite, &graph, sum).is_good()
    };
    for chain in [&["LOG", "MUL"][..], &["LOG", "MUL", "MUL"], &["LOG", "NEG"], &["RSQRT", "EXP"]] {
        assert!(!is_right(5, chain) && is_right(8, chain), "{chain:?}");
    }
    assert!(is_right(5, &["LOG", "EXP"]) && is_right(5, &["LOG", "TANH"]));
}

#[test]
fn the_gpu_file_knows_that_the_attention_composite_crashes() {
    let composite = |name: &str| {
        let node = op("STABLEHLO_COMPOSITE").with_attrs(Attrs::new().with("name", name));
        outcome(&load("litert-gpu"), node, &vec![input(F32, &[1, 32, 1, 128]); 3], &[1, 32, 1, 128])
    };
    assert_eq!(["odml.scaled_dot_product_attention", "other.op"].map(composite), ["fatal", "refused"]);
}

#[test]
fn the_gpu_file_knows_that_a_half_constant_is_lost_as_an_output() {
    let verdict = |operand: Given, is_output: bool| {
        let (mut graph, node) = one_op(op("DEQUANTIZE"), &[operand], Some(TensorType::new(F32, [3, 4])));
        graph.set_outputs(if is_output { graph.outputs().to_vec() } else { Vec::new() });
        load("litert-gpu").check(&Tflite, &graph, node)
    };
    assert!(matches!(verdict(constant(F16, &[3, 4]), false), Verdict::Absorbed));
    assert!(matches!(verdict(constant(F16, &[3, 4]), true), Verdict::Miscomputed(_)));
    assert!(matches!(verdict(input(F16, &[3, 4]), false), Verdict::Refused(_)));
}

#[test]
fn the_older_gpu_delegate_takes_no_integer_arithmetic() {
    let add = |name| outcome(&load(name), op("ADD"), &[input(I32, &[4]), input(I32, &[4])], &[4]);
    assert_eq!([add("litert-gpu"), add("tflite-gpu")], ["right", "refused"]);
}

/// The outcomes on XNNPACK in LiteRT 2.3.0, and on the Ethos-U55 and U85 in Vela 5.2.0.
fn cpu_and_npu_outcomes(node: &Node, operands: &[Given], shape: &[usize]) -> [&'static str; 3] {
    ["xnnpack", "ethos-u55", "ethos-u85"].map(|name| outcome(&load(name), node.clone(), operands, shape))
}

fn int8(shape: &[usize]) -> Given {
    input(Element::quantized(I8, 0.5, 0), shape)
}

#[test]
fn the_cpu_and_npu_files_agree_with_the_runtimes_on_arithmetic() {
    let add = |operands: [Given; 2], shape| cpu_and_npu_outcomes(&op("ADD"), &operands, shape);
    assert_eq!(add([input(F32, &[4]), input(F32, &[4])], &[4]), ["right", "refused", "refused"]);
    assert_eq!(add([input(I32, &[4]), input(I32, &[4])], &[4]), ["refused", "right", "right"]);
    assert_eq!(add([int8(&[4]), int8(&[])], &[4]), ["right", "refused", "refused"]);
    assert_eq!(add([int8(&[4]), constant(Element::quantized(I8, 1e-6, 0), &[])], &[4]), ["refused", "right", "right"]);
    let mean = |shape: &[usize], result| cpu_and_npu_outcomes(&op("MEAN"), &[int8(shape), ints(&[1], &[-1])], result);
    assert_eq!(mean(&[1, 4, 4, 8], &[1, 4, 4]), ["right", "refused", "refused"]);
    assert_eq!(mean(&[1, 16, 8], &[1, 16]), ["right"; 3]);
}

#[test]
fn the_cpu_and_npu_files_agree_with_the_runtimes_on_data_movement() {
    let concatenation = |count| cpu_and_npu_outcomes(&op("CONCATENATION"), &vec![int8(&[1, 8]); count], &[count, 8]);
    assert_eq!([concatenation(5), concatenation(6)], [["right"; 3], ["refused", "right", "right"]]);
    let unpack = |shape: &[usize]| cpu_and_npu_outcomes(&op("UNPACK"), &[int8(shape)], &shape[1..]);
    assert_eq!(unpack(&[3, 2, 3, 4, 4]), ["refused", "fatal", "right"]);
    assert_eq!(unpack(&[3, 1, 3, 4, 4]), ["refused", "right", "right"]);
    let step = |strides, shape| {
        let operands = [int8(&[4, 8]), ints(&[2], &[0, 0]), ints(&[2], &[4, 8]), ints(&[2], strides)];
        cpu_and_npu_outcomes(&op("STRIDED_SLICE"), &operands, shape)
    };
    assert_eq!(step(&[1, 1], &[4, 8]), ["right"; 3]);
    assert_eq!(step(&[2, 1], &[2, 8]), ["refused", "right", "right"]);
    assert_eq!(step(&[1, 2], &[4, 4]), ["refused"; 3]);
}
