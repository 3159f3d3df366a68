//! ONNX models that become .tflite ones.

use inseam::{Inputs, Interface, Model, RewriteOptions, VerifyOptions};

use crate::fitting::{GPU, on};
use crate::{listing, ops};

const NET: &str = "x : n,3,8,8; c = Conv x w4x3x3x3 w4; r = Relu c; p = MaxPool r kernel_shape=[2,2];
    y = Conv p w2x4x1x1 w2; return y";

fn onnx(text: &str) -> Model {
    listing::model(17, &text.replace(';', "\n"))
}

#[track_caller]
fn converted(model: &Model, options: RewriteOptions) -> Model {
    let converted = model.to_tflite(&options).unwrap();
    assert!(converted.verification.as_ref().is_some_and(|it| it.same), "{converted}");
    converted.model
}

#[test]
fn a_convolutional_network_is_transposed_only_at_its_ends_and_keeps_its_batch() {
    let result = converted(&onnx(NET), RewriteOptions::new());
    assert_eq!(ops(&result), "TRANSPOSE CONV_2D MAX_POOL_2D CONV_2D TRANSPOSE");
    let three = VerifyOptions::new().inputs(Inputs::new().shape("x", [3, 3, 8, 8]));
    assert!(inseam::verify(&onnx(NET), &result, &three).unwrap().same);
}

#[test]
fn with_channels_last_no_transpose_is_left() {
    let result = converted(&onnx(NET), RewriteOptions::new().interface(Interface::new().channels_last("*")));
    assert_eq!(ops(&result), "CONV_2D MAX_POOL_2D CONV_2D");
}

#[test]
fn a_resize_stays_one_op_where_the_format_has_its_sampling() {
    let resized = |mode: &str| {
        let text = format!("x : 1,2,3,4; y = Resize x _ _ [1,2,6,8] mode={mode}; return y");
        ops(&converted(&onnx(&text), RewriteOptions::new()))
    };
    assert_eq!(resized("linear"), "TRANSPOSE RESIZE_BILINEAR TRANSPOSE");
    assert_eq!(resized("nearest"), "TRANSPOSE RESIZE_NEAREST_NEIGHBOR TRANSPOSE");
    assert!(!resized("cubic").contains("RESIZE"));
}

#[test]
fn an_op_without_a_builtin_is_folded_if_it_depends_on_no_input() {
    let scattered = |table: &str| {
        onnx(&format!(
            "x : 300,300; t = Add w300x1 {table}; i = Cast t to=7; at = Reshape [1,2,3,4] [2,2];
             s = ScatterND i at [7,8]; f = Cast s to=1; y = Mul x f; return y"
        ))
    };
    assert_eq!(ops(&converted(&scattered("w1x300"), RewriteOptions::new())), "MUL");
    let error = scattered("x").to_tflite(&RewriteOptions::new()).unwrap_err().to_string();
    assert!(error.contains("no builtin ops compute ScatterNd"), "{error}");
}

#[test]
fn fit_converts_for_a_tflite_target_and_verifies_both_steps() {
    let rewrite = RewriteOptions::new().interface(Interface::new().dim("n", 1));
    let fitted = inseam::fit(&onnx(NET), &on(GPU).rewrite(rewrite)).unwrap();
    assert!(fitted.model.format() == "tflite" && fitted.after.is_whole(), "{fitted}");
    assert!(fitted.changes.conversion.as_ref().is_some_and(|it| it.same));
}

#[test]
fn all_that_cannot_be_converted_is_named_with_the_command_that_cuts_it_off() {
    let model = onnx(
        "x : 4,4; r = Relu x; a = Unique r axis=0; n = Neg r; b = Unique n axis=0; y = Reshape a [-1]; z = Reshape b [-1]; return y z",
    );
    let error = model.to_tflite(&RewriteOptions::new()).unwrap_err().to_string();
    assert!(error.matches("Unique").count() == 2 && error.contains("inseam extract"), "{error}");
}

#[test]
fn before_and_after_have_the_same_shapes() {
    let model = converted(&onnx(NET), RewriteOptions::new());
    let options = on("xnnpack").rewrite(RewriteOptions::new().inputs(Inputs::new().shape("x", [64, 3, 8, 8])));
    let (fitted, explained) = (inseam::fit(&model, &options).unwrap(), inseam::explain(&model, &options).unwrap());
    assert_eq!(fitted.before.estimated_microseconds, explained.placement.estimated_microseconds);
    assert!(fitted.to_string().starts_with("The whole model runs on xnnpack.\n"), "{fitted}");
}

#[test]
fn a_length_that_depends_on_the_data_is_computed_as_the_model_runs() {
    let model = onnx("x : 9; c = Greater x 0.5; n = NonZero c; t = Transpose n; y = GatherND x t; return y");
    assert!(ops(&converted(&model, RewriteOptions::new())).starts_with("GREATER WHERE"));
}

#[test]
fn float16_arithmetic_behind_float32_outputs_needs_a_tolerance() {
    let model = onnx("x : 64; h = Cast x to=10; t = Tanh h; y = Cast t to=1; return y");
    let error = model.to_tflite(&RewriteOptions::new()).unwrap_err().to_string();
    assert!(error.contains("float16") && error.contains("--tolerance"), "{error}");
    converted(&model, RewriteOptions::new().tolerance(0.01));
}

/// Each has its zero point and scale. Their steps pass the end of float16, or else their scales are subnormal there.
const WIDE_STEPS: [&str; 5] =
    ["0.001 uint16:0", "0.001 uint16:32768", "0.000015 uint16:0", "0.00003 uint16:31001", "0.001 int16:-32768"];

fn with_wide_steps(steps: &str) -> [Model; 4] {
    let (quantize, dtype) =
        (format!("x : 1,64\nq = QuantizeLinear x {steps}"), steps.split([' ', ':']).nth(1).unwrap());
    let texts = [
        format!("{quantize}\ny = DequantizeLinear q {steps}\nreturn y"),
        format!("{quantize}\nr = Reshape q [8,8]\ny = DequantizeLinear r {steps}\nreturn y"),
        format!("{quantize}\nreturn q"),
        format!("x : {dtype} 1,64\ny = DequantizeLinear x {steps}\nreturn y"),
    ];
    texts.map(|text| listing::model(21, &text))
}

#[test]
fn wide_steps_keep_their_bits_and_hold_in_float16() {
    let saturating = || RewriteOptions::new().inputs(Inputs::new().range("x", -100.0, 100.0));
    for steps in WIDE_STEPS {
        let options = [saturating(), saturating(), saturating(), RewriteOptions::new()];
        for (model, options) in with_wide_steps(steps).into_iter().zip(options) {
            let fitted = inseam::fit(&model, &on(GPU).advice(false).rewrite(options)).unwrap();
            let conversion = fitted.changes.conversion.as_ref().unwrap();
            assert!(fitted.after.is_whole(), "{steps}: {fitted}");
            assert_eq!((conversion.largest_share, conversion.largest_steps), (0.0, 0), "{steps}: {fitted}");
        }
    }
}

#[test]
fn steps_that_float16_holds_are_not_bundled() {
    let roundings = |steps| {
        let model = converted(&with_wide_steps(steps)[0], RewriteOptions::new());
        ops(&model).matches("ROUND").count()
    };
    assert_eq!(["0.001 uint16:0", "0.001 uint16:32768", "0.001 int16:0"].map(roundings), [2, 1, 0]);
}

#[test]
fn a_model_whose_outputs_depend_on_how_nan_is_quantized_is_refused() {
    let quotient = |divisor: &str, end: &str| {
        onnx(&format!(
            "x : 1,64; p = QuantizeLinear x 0.01; r = DequantizeLinear p 0.01; d = Add r {divisor}; e = Div r d; \
             q = QuantizeLinear e 0.01; z = DequantizeLinear q 0.01; {end}; return y"
        ))
    };
    let refusal = quotient("r", "y = Neg z").to_tflite(&RewriteOptions::new()).err().unwrap().to_string();
    assert!(refusal.starts_with("QuantizeLinear #4 is given NaN"), "{refusal}");
    converted(&quotient("1.0", "y = Neg z"), RewriteOptions::new());
    converted(&quotient("r", "y = Mul z r"), RewriteOptions::new());
}

#[test]
fn a_model_that_amplifies_a_step_computes_in_floats_and_is_told_of_its_noise() {
    let conversion = |gain: &str| {
        let text = format!(
            "x : 1,4096; big = Mul x 8.0; p = QuantizeLinear big 0.0627 int8:9; r = DequantizeLinear p 0.0627 int8:9; \
             h = HardSwish r; q = QuantizeLinear h 0.030535 int8:-117; z = DequantizeLinear q 0.030535 int8:-117; \
             g = Mul z {gain}; y = Sin g; return y"
        );
        onnx(&text).to_tflite(&RewriteOptions::new()).unwrap()
    };
    let (calm, chaotic) = (conversion("0.1"), conversion("50.0"));
    assert!(calm.warnings.is_empty() && !ops(&calm.model).contains("ROUND"), "{calm}");
    assert!(chaotic.warnings.concat().contains("with integer kernels, output `y` differs"), "{chaotic}");
    assert!(ops(&chaotic.model).contains("ROUND"));
}

#[test]
fn a_quantized_bias_keeps_its_scale_however_few_bits_its_steps_need() {
    for steps in ["[5,-90]", "[3000,-900]", "[70000,-900]"] {
        let model = onnx(&format!(
            "x : 1,4; p = QuantizeLinear x 0.01 int8:0; r = DequantizeLinear p 0.01 int8:0; \
             flat = DequantizeLinear int8:[9,-70,3,100,-20,45,7,-128] 0.002 int8:0; w = Reshape flat [4,2]; \
             b = DequantizeLinear i32{steps} 0.00002; s = Gemm r w b; q = QuantizeLinear s 0.02 int8:0; \
             y = DequantizeLinear q 0.02 int8:0; return y"
        ));
        let result = converted(&model, RewriteOptions::new());
        assert_eq!(ops(&result), "QUANTIZE FULLY_CONNECTED DEQUANTIZE", "{steps}");
    }
}
