use inseam_ir::DType::{F32, I8, I32};
use inseam_ir::{Attrs, Element, Graph, Tensor};
use inseam_onnx::Onnx;
use inseam_ops::Dialect;
use inseam_probe::{Outcome, Survey, describe};
use inseam_targets::Target;
use inseam_tflite::Tflite;

use crate::fake::{Fake, Operand, constant, input, model, names, strides, target};

const DEVICE: &str = r#"
    [partition]
    keep = "largest"
    absorb = "if-whole"

    [all_ops]
    types = ["float32", "qint8"]
    max_rank = 4

    [[accept]]
    ops = ["ADD", "TANH", "CONCATENATION", "UNPACK", "STRIDED_SLICE"]

    [[accept]]
    ops = ["CONV_2D"]
    constant = [1, 2]
    attrs = { dilation_h_factor = [1], dilation_w_factor = [1] }

    [[absorb]]
    ops = ["DEQUANTIZE"]
    when = "dtype(x) == float16"

    [[refuse]]
    ops = ["ADD"]
    when = "scale(x) / scale(out) >= 64"
    reason = "scales"

    [[refuse]]
    ops = ["CONCATENATION"]
    when = "len(inputs) > 4"
    reason = "too many"

    [[refuse]]
    ops = ["CONV_2D"]
    when = "is_quantized(x) and stride_w > 2"
    reason = "stride"

    [[refuse]]
    ops = ["STRIDED_SLICE"]
    when = "shrink_axis_mask != 0"
    reason = "shrinks"

    [[fatal]]
    ops = ["CONCATENATION"]
    when = "not all(same_element(t, out) for t in inputs)"
    reason = "requantizes""#;

fn outcome(dialect: &dyn Dialect, target: &Target, graph: &Graph) -> Outcome {
    let placement = target.place(dialect, graph);
    if placement.fatal.is_some() { Outcome::Fails } else { Outcome::Loads(placement.cpu_ops()) }
}

/// The target that is learnt, which must explain every answer.
fn learn(dialect: &dyn Dialect, truth: &Target, ops: &str) -> Target {
    let survey = Survey::take(dialect, &mut Fake::new(dialect, truth), &names(ops), &[]).unwrap();
    let text = survey.to_toml(dialect);
    let learnt = target(dialect, &text, "");
    for finding in &survey.findings {
        let model = describe(dialect, &finding.graph);
        assert_eq!(outcome(dialect, &learnt, &finding.graph), finding.outcome, "{model}\n{text}");
    }
    learnt
}

#[test]
fn a_hidden_target_is_recovered() {
    let truth = target(&Tflite, DEVICE, "");
    let learnt = learn(&Tflite, &truth, "ADD SIN TANH CONCATENATION UNPACK STRIDED_SLICE CONV_2D DEQUANTIZE");
    assert!(learnt.ops().eq(truth.ops()) && learnt.keeps_one_partition() && !learnt.needs_static_shapes());

    let (int8, plain) = (|scale| Element::quantized(I8, scale, 0), Attrs::new);
    let one = |op, attrs, operands: &[Operand], results: &[Element]| model(&Tflite, op, attrs, operands, results);
    let sum = |scale| one("ADD", plain(), &[input(int8(scale), &[7]), input(int8(0.3), &[7])], &[int8(0.1)]);
    let joined = |count, scale| {
        one("CONCATENATION", plain(), &Vec::from_iter((0..count).map(|_| input(int8(0.1), &[2, 3]))), &[int8(scale)])
    };
    let convolution = |element: Element, sums: Element, attrs| {
        let operands =
            [input(element.clone(), &[1, 20, 20, 3]), constant(element, &[5, 3, 3, 3]), constant(sums, &[5])];
        one("CONV_2D", attrs, &operands, &[])
    };
    let slice = |mask: i64| {
        let [begin, end, steps] = [[1, 0], [2, 5], [1, 1]].map(|list| Operand::Constant(Tensor::int32s(&list)));
        one("STRIDED_SLICE", plain().with("shrink_axis_mask", mask), &[input(F32, &[3, 5]), begin, end, steps], &[])
    };
    let (taken, refused, sums) = (Outcome::Loads(0), Outcome::Loads(1), Element::quantized(I32, 0.25, 0));
    for (graph, expected) in [
        (one("TANH", plain(), &[input(F32, &[3, 5, 7])], &[]), taken),
        (one("TANH", plain(), &[input(F32, &[3, 5, 7, 2, 2])], &[]), refused),
        (one("ADD", plain(), &[input(I32, &[3]), input(I32, &[3])], &[]), refused),
        (one("UNPACK", plain().with("num", 3), &[input(F32, &[3, 5])], &[]), taken),
        (sum(6.3), taken),
        (sum(6.5), refused),
        (joined(4, 0.1), taken),
        (joined(7, 0.1), refused),
        (joined(3, 0.7), Outcome::Fails),
        (convolution(F32.into(), F32.into(), strides(3)), taken),
        (convolution(F32.into(), F32.into(), strides(1).with("dilation_w_factor", 3)), refused),
        (convolution(int8(0.5), sums.clone(), strides(2)), taken),
        (convolution(int8(0.5), sums, strides(3)), refused),
        (slice(0), taken),
        (slice(1), refused),
    ] {
        let found = [&truth, &learnt].map(|target| outcome(&Tflite, target, &graph));
        assert_eq!(found, [expected; 2], "{}", describe(&Tflite, &graph));
    }
}

#[test]
fn another_format_needs_nothing_of_its_own() {
    let (onnx, ops) = (Onnx::at(20), "Conv HardSigmoid LayerNormalization Erf");
    let tables = "static_shapes = true
        pinned_axes = 0
        [[accept]]
        ops = ['Conv', 'HardSigmoid', 'LayerNormalization']
        types = ['float16', 'float32']";
    let learnt = learn(onnx, &target(onnx, tables, ""), ops);
    assert_eq!(Vec::from_iter(learnt.ops()), ["Conv", "HardSigmoid", "LayerNormalization"]);
    assert!(learnt.needs_static_shapes());
}
