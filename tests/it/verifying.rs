//! The verifier against rules that are wrong on purpose, and against models that amplify rounding.

use inseam::{Changes, Model, RewriteOptions, Rules, SimplifyOptions, VerifyOptions};
use inseam_ir::{DType::F32, Tensor, ValueId};

use crate::fitting::{GPU, on};
use crate::listing;
use crate::sketch::Sketch;

const RULE: &str = "broken";

fn with_rule(model: &Model, role: &str, rule: &str) -> RewriteOptions {
    let text = format!("format 1\ndialect {}\n{role} rounding {RULE} \"Wrong.\"\n{rule}", model.format());
    RewriteOptions::new().rules(Rules::new().text("broken.rules", text))
}

fn fit(model: &Model, target: &str, options: RewriteOptions) -> (Model, Changes) {
    let fitted = inseam::fit(model, &on(target).advice(false).rewrite(options)).unwrap();
    (fitted.model, fitted.changes)
}

/// Returns the reason given.
#[track_caller]
fn assert_dropped(original: &Model, (result, changes): (Model, Changes)) -> String {
    assert!(!changes.dropped.is_empty() && changes.dropped.iter().all(|rule| rule.name == RULE), "{changes}");
    assert!(changes.to_string().contains(RULE) && changes.rewrites.iter().all(|rule| rule.name != RULE), "{changes}");
    let written = Model::from_bytes(result.to_bytes().unwrap()).unwrap();
    assert!(inseam::verify(original, &written, &VerifyOptions::new()).unwrap().same);
    changes.dropped[0].reason.clone()
}

/// Both `simplify` and `fit` name the rule, for this reason, and give a model with the same outputs.
#[track_caller]
fn assert_caught(model: &Model, rule: &str, reason: &str) {
    let options = with_rule(model, "simplify", rule);
    let simplified = inseam::simplify(model, &SimplifyOptions::new().rewrite(options.clone())).unwrap();
    let fitted = fit(model, if model.format() == "onnx" { "ort-webgpu" } else { GPU }, options);
    for outcome in [(simplified.model, simplified.changes), fitted] {
        let given = assert_dropped(model, outcome);
        assert!(given.contains(reason), "{given}");
    }
}

const ALONE: &str = "on its own it changes a result";

/// A model of two square matrices.
fn tflite(build: impl FnOnce(&mut Sketch, ValueId, ValueId) -> ValueId) -> Model {
    let mut s = Sketch::default();
    let (a, b) = (s.input("a", F32, &[4, 4]), s.input("b", F32, &[4, 4]));
    let y = build(&mut s, a, b);
    s.into_model(&[y])
}

fn onnx(ops: &str) -> Model {
    listing::model(17, &format!("a : 4,4\nb : 4,4\n{}", ops.replace(';', "\n")))
}

fn times(s: &mut Sketch, x: ValueId, factor: f64) -> ValueId {
    let factor = s.constant(F32, &[], &[factor]);
    s.op("MUL", &[x, factor])
}

fn tanh_of_double(s: &mut Sketch, x: ValueId) -> ValueId {
    let doubled = times(s, x, 2.0);
    s.op("TANH", &[doubled])
}

const TFLITE_SCALE: &str = "match TANH(MUL(x, 2)) into TANH(MUL(x, 2.02))";
const ONNX_SCALE: &str = "match Tanh(Mul(x, 2)) into Tanh(Mul(x, 2.02))";

#[test]
fn a_wrong_axis_is_caught() {
    let model = tflite(|s, a, _| s.listed("SUM", a, &[0]));
    assert_caught(&model, "match SUM(x, axes) when uniform(axes) == 0 into SUM(x, [1])", ALONE);
    assert_caught(
        &onnx("y = Softmax a axis=0; return y"),
        "match Softmax(x){axis = 0} into Softmax(x){axis = 1}",
        ALONE,
    );
}

#[test]
fn swapped_operands_are_caught() {
    let model = tflite(|s, a, b| {
        let bounded = s.op("TANH", &[a]);
        s.op("SUB", &[bounded, b])
    });
    assert_caught(&model, "match SUB(TANH(x), y) into SUB(y, TANH(x))", ALONE);
    assert_caught(&onnx("t = Tanh a; y = Sub t b; return y"), "match Sub(Tanh(x), y) into Sub(y, Tanh(x))", ALONE);
}

#[test]
fn a_dropped_bias_is_caught() {
    let model = tflite(|s, a, _| {
        let operands = [a, s.weights(&[4, 4]), s.constant(F32, &[4], &[0.0, 0.0, 1e-4, 0.0])];
        s.op("FULLY_CONNECTED", &operands)
    });
    assert_caught(&model, "match FULLY_CONNECTED(x, w, bias) into FULLY_CONNECTED(x, w, none)", ALONE);
    assert_caught(&onnx("y = Gemm a w4x4 w4; return y"), "match Gemm(x, w, bias) into Gemm(x, w)", ALONE);
}

#[test]
fn a_scale_that_is_off_by_one_percent_is_caught() {
    assert_caught(&tflite(|s, a, _| tanh_of_double(s, a)), TFLITE_SCALE, ALONE);
    assert_caught(&onnx("m = Mul a 2.0; y = Tanh m; return y"), ONNX_SCALE, ALONE);
}

#[test]
fn a_fault_in_a_branch_that_no_call_takes_is_caught() {
    let model = tflite(|s, a, b| {
        let [mut rare, mut usual] = [(); 2].map(|()| Sketch::default());
        let [x, y] = [&mut rare, &mut usual].map(|side| side.input("x", F32, &[4, 4]));
        let [x, y] = [tanh_of_double(&mut rare, x), usual.op("ABS", &[y])];
        let sides = [s.listed("SUM", b, &[0, 1]), s.constant(F32, &[], &[1e6])];
        let is_rare = s.op("GREATER", &sides);
        s.control("IF", &[is_rare, a], [rare.into_graph(&[x]), usual.into_graph(&[y])], &[a])[0]
    });
    assert_caught(&model, TFLITE_SCALE, ALONE);
    let text = r#"func.func @main(%a: !T loc("a")) -> !T {
      %two = "onnx.Initializer"() {value = dense<2.0> : !S} : () -> !S loc("two")
      %far = "onnx.Initializer"() {value = dense<1.0e6> : !S} : () -> !S loc("far")
      %sine = "onnx.Sin"(%a) : (!T) -> !T loc("sine")
      %sum = "onnx.ReduceSum"(%sine) {keepdims = 0} : (!T) -> !S loc("sum")
      %rare = "onnx.Greater"(%sum, %far) : (!S, !S) -> tensor<i1> loc("rare")
      %y = "onnx.If"(%rare) ({
        %m = "onnx.Mul"(%a, %two) : (!T, !S) -> !T loc("m")
        %t = "onnx.Tanh"(%m) : (!T) -> !T loc("t")
        "onnx.Yield"(%t) : (!T) -> ()
      }, {
        %u = "onnx.Abs"(%a) : (!T) -> !T loc("u")
        "onnx.Yield"(%u) : (!T) -> ()
      }) : (tensor<i1>) -> !T loc("y")
      return %y : !T
    }"#;
    let text = text.replace("!T", "tensor<4x4xf32>").replace("!S", "tensor<f32>");
    let model = Model::from_bytes(text).unwrap();
    assert_caught(&model, ONNX_SCALE, ALONE);
}

#[test]
fn a_fault_on_inputs_that_only_the_model_gives_is_found_by_bisection() {
    let model = tflite(|s, a, _| {
        let large = times(s, a, 1e6);
        s.op("COS", &[large])
    });
    assert_caught(&model, "match COS(x) when producer(x) == \"MUL\" into COS(MINIMUM(x, 6e4))", "differs in call 1");
    let rule = "match Sin(x) when producer(x) == \"Mul\" into Sin(Clip(x, -6e4, 6e4))";
    assert_caught(&onnx("m = Mul a 1e6; y = Sin m; return y"), rule, "differs in call 1");
}

#[test]
fn a_lost_nan_or_infinity_is_caught() {
    for (model, rule, reason) in [
        (tflite(|s, a, _| times(s, a, 0.0)), "match MUL(x, 0) into ZEROS_LIKE(x)", "0 where NaN is expected"),
        (onnx("y = Tanh a; return y"), "match Tanh(x) into Div(Sinh(x), Cosh(x))", "NaN where"),
    ] {
        let options = SimplifyOptions::new().rewrite(with_rule(&model, "simplify", rule));
        let simplified = inseam::simplify(&model, &options).unwrap();
        assert!(assert_dropped(&model, (simplified.model, simplified.changes)).contains(reason));
    }
}

#[test]
fn a_check_that_passed_serves_no_patch_with_other_constants_or_bounds() {
    for (ops, rule) in [
        ("p = Mul a 2.0; q = Mul b 3.0", "match Mul(x, const k) into Add(x, x)"),
        ("s = Sigmoid a; p = Sqrt s; t = Tanh b; q = Sqrt t", "match Sqrt(x) into Pow(Mul(x, x), 0.25)"),
    ] {
        let model = onnx(&format!("{ops}; y = Concat p q axis=0; return y"));
        let (_, changes) = fit(&model, "ort-webgpu", with_rule(&model, "simplify", rule));
        let applied = changes.rewrites.iter().find(|rewrite| rewrite.name == RULE).map(|rewrite| rewrite.count);
        assert!(applied == Some(1) && changes.dropped[0].reason.contains(ALONE), "{changes}");
    }
}

#[test]
fn a_check_that_passed_serves_no_patch_with_other_weights() {
    let factors = |middle: &str| format!("int32:[{0}{middle},{0}2]", "2,".repeat(499));
    let text = format!(
        "a : int32 1000\nb : int32 1000\np = Mul a {}\nq = Mul b {}\ny = Concat p q axis=0\nreturn y",
        factors("2"),
        factors("3")
    );
    let model = listing::model(17, &text);
    let (_, changes) = fit(&model, "ort-webgpu", with_rule(&model, "simplify", "match Mul(x, const k) into Add(x, x)"));
    let applied = changes.rewrites.iter().find(|rewrite| rewrite.name == RULE).map(|rewrite| rewrite.count);
    assert!(applied == Some(1) && changes.dropped[0].reason.contains(ALONE), "{changes}");
}

#[test]
fn a_wrong_alternative_is_caught() {
    let model = tflite(|s, a, b| s.op("ATAN2", &[a, b]));
    assert_dropped(&model, fit(&model, GPU, with_rule(&model, "alternative", "match ATAN2(y, x) into DIV(y, x)")));
    let model = onnx("y = Atan a; return y");
    assert_dropped(&model, fit(&model, "ort-nnapi", with_rule(&model, "alternative", "match Atan(x) into Sin(x)")));
}

#[test]
fn what_leads_to_an_amplifier_is_not_rounded_anew() {
    let simplified = |gain: &str| {
        let ops = format!("c = Mul a 0.3; d = Mul c 0.7; t = Tanh d; m = Mul t {gain}; s = Sin m");
        let model = onnx(&format!("{ops}; e = Mul s 0.3; y = Mul e 0.7; return y"));
        let result = inseam::simplify(&model, &SimplifyOptions::new()).unwrap();
        crate::assert_sound(&result.changes);
        (result.model.op_count(), result.changes.notes.iter().any(|note| note.contains("amplifies rounding")))
    };
    assert_eq!([simplified("1e6"), simplified("2.0")], [(6, true), (5, false)]);
}

#[test]
fn what_leads_to_an_amplifier_keeps_its_kernel() {
    let convolutions_on_cpu = |gain: &str| {
        let text =
            format!("x : 1,2,8\nbefore = Conv x w2x2x3\nm = Mul before {gain}\ns = Sin m\ny = Conv s w2x2x3\nreturn y");
        let options = on("ort-nnapi")
            .advice(false)
            .rewrite(RewriteOptions::new().keep("Mul").inputs(inseam::Inputs::new().range("x", -4.0, 4.0)));
        let fitted = inseam::fit(&listing::model(17, &text), &options).unwrap();
        crate::assert_sound(&fitted.changes);
        Vec::from_iter(fitted.after.on_cpu.into_iter().filter(|op| op.op == "Conv").map(|op| op.name))
    };
    assert_eq!(convolutions_on_cpu("1e6"), ["before"]);
    assert!(convolutions_on_cpu("2.0").is_empty());
}

#[test]
fn noise_that_only_moves_steps_of_a_quantized_tensor_holds_up_nothing() {
    let ops = "c = Conv x w2x2x3\nt = Tanh c\nq = QuantizeLinear t 0.01\ny = DequantizeLinear q 0.01\nreturn y";
    let fitted = inseam::fit(&listing::model(17, &format!("x : 1,2,8192\n{ops}")), &on("ort-nnapi").advice(false));
    assert!(fitted.unwrap().after.on_cpu.iter().all(|op| op.op != "Conv"));
}

#[test]
fn every_sample_of_a_stack_is_compared() {
    let model = |op: &str| crate::listing::model(17, &format!("x : 1,2\ny = {op} x\nreturn y"));
    let same = |numbers: &[f32]| {
        let data = [("x", inseam::Array::from_f32([numbers.len() / 2, 2], numbers).unwrap())].into_iter().collect();
        let options = inseam::VerifyOptions::new().inputs(inseam::Inputs::new().data(data));
        inseam::verify(&model("Relu"), &model("Abs"), &options).unwrap().same
    };
    assert!(same(&[1.0, 2.0, 3.0, 4.0]) && !same(&[1.0, 2.0, 3.0, 4.0, 5.0, -6.0]));
}

#[test]
fn weights_that_are_streamed_still_show_a_fault() {
    let weights = Tensor::filled(F32, vec![3000, 3000], 1e-3);
    let [model, other] = [1.0, 1.01].map(|factor| {
        let mut s = Sketch::default();
        let operands = [s.input("x", F32, &[1, 3000]), s.graph.add_constant(&weights)];
        let operands = [s.op("FULLY_CONNECTED", &operands), s.constant(F32, &[], &[factor])];
        let y = s.op("MUL", &operands);
        s.into_model(&[y])
    });
    let simplified = inseam::simplify(&model, &SimplifyOptions::new()).unwrap();
    crate::assert_sound(&simplified.changes);
    assert_eq!(crate::ops(&simplified.model), "FULLY_CONNECTED");
    assert!(!inseam::verify(&model, &other, &VerifyOptions::new()).unwrap().same);
}

#[test]
fn a_failure_behind_a_guessed_shape_is_not_blamed_on_the_given_shapes() {
    let text = "x : n,2,2,3
        t = ConvTranspose x w2x3x1x2 strides=[2,2] auto_pad=SAME_UPPER
        c = Conv t w2x3x1x1
        y = Reshape c [-1]
        return y";
    let pinned = RewriteOptions::new().inputs(inseam::Inputs::new().shape("x", [1, 2, 2, 3]));
    let simplified = inseam::simplify(&listing::model(17, text), &SimplifyOptions::new().rewrite(pinned)).unwrap();
    assert!(simplified.changes.warnings.iter().any(|warning| warning.contains("could not be run")));
}

#[test]
fn a_slow_model_is_proven_equal_unless_a_rewrite_rounds_anew() {
    let verified = |front: &str| {
        let text =
            format!("x : 4200,1\nrow : 4200\n{front}\nall = Mul column row\ny = ReduceMax all axes=[0]\nreturn y");
        let changes = inseam::simplify(&listing::model(17, &text), &SimplifyOptions::new()).unwrap().changes;
        assert!(!changes.rewrites.is_empty() && changes.warnings.is_empty(), "{changes}");
        let verification = changes.verification.unwrap();
        (verification.proven, verification.calls, verification.to_string().contains("by proof"))
    };
    assert_eq!(verified("c = Add 1.0 2.0\ncolumn = Mul x c"), (true, 1, true));
    assert_eq!(verified("third = Mul x 0.3\ncolumn = Mul third 7.0"), (false, 3, false));
}
