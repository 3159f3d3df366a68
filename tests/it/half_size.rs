//! Models that are written in float16.

use inseam::{Inputs, Model, Precision, RewriteOptions, Simplified, SimplifyOptions, VerifyOptions};
use inseam_ir::DType::F32;

use crate::fitting::{GPU, on};
use crate::sketch::Sketch;
use crate::{listing, ops};

fn half() -> RewriteOptions {
    RewriteOptions::new().precision(Precision::Float16)
}

/// The interface is kept, and the outputs are within 1% on these inputs.
#[track_caller]
fn narrowed(model: &Model, inputs: Inputs) -> Simplified {
    let simplified = inseam::simplify(model, &SimplifyOptions::new().rewrite(half().inputs(inputs.clone()))).unwrap();
    let error = simplified.changes.float16.as_ref().unwrap().error.unwrap();
    assert!(error < 0.01 && simplified.changes.dropped.is_empty(), "{simplified}");
    let options = VerifyOptions::new().inputs(inputs).tolerance(0.01);
    let verification = inseam::verify(model, &simplified.model, &options).unwrap();
    assert!(verification.same, "{verification}");
    simplified
}

fn onnx(text: &str) -> Model {
    listing::model(17, &text.replace(';', "\n"))
}

fn uses(simplified: &Simplified, rewrite: &str) -> bool {
    simplified.changes.rewrites.iter().any(|used| used.name == rewrite)
}

fn dense(weights: impl FnOnce(&mut Sketch) -> inseam_ir::ValueId) -> Model {
    let mut s = Sketch::default();
    let (x, weights) = (s.input("x", F32, &[1, 64]), weights(&mut s));
    let y = s.op("FULLY_CONNECTED", &[x, weights]);
    s.into_model(&[y])
}

#[test]
fn an_onnx_model_computes_in_float16_between_casts_at_its_ends() {
    let simplified =
        narrowed(&onnx("x : n,64; u = MatMul x w64x64; r = Relu u; y = MatMul r w64x32; return y"), Inputs::new());
    assert_eq!((simplified.ops_after["Cast"], simplified.changes.float16.as_ref().unwrap().ops), (2, 3));
    assert!(simplified.bytes * 100 < simplified.bytes_before * 55, "{simplified}");
}

#[test]
fn what_would_overflow_is_repaired_or_stays_float32() {
    let norm = "x : 4,64; s = Mul x x; m = ReduceMean s axes=[1]; e = Add m 1e-3; r = Sqrt e; y = Div x r; return y";
    let repaired = narrowed(&onnx(norm), Inputs::new().range("x", -1000.0, 1000.0));
    assert!(uses(&repaired, "scale-norm") && repaired.changes.float16.unwrap().float32_ops.is_empty());

    let text = "x : 64; e = Exp x; b = Mul e 4096.0; c = Add b 1e6; d = Log c; f = Sub d 13.8; y = Mul f x; return y";
    let partly = narrowed(&onnx(text), Inputs::new().range("x", -1.0, 1.0));
    assert!(!partly.changes.float16.as_ref().unwrap().float32_ops.is_empty(), "{partly}");
}

#[test]
fn a_mask_of_integers_is_bounded_on_dynamic_shapes() {
    let text = "x : n,8; k : int64 n,8; f = Cast k to=1; h = Sub 1.0 f; m = Mul h -3e38; d = Shape x; r = Reshape m d;\
                s = Add x r; y = Softmax s; return y";
    let simplified = narrowed(&onnx(text), Inputs::new());
    assert!(uses(&simplified, "bound-mask") && simplified.changes.float16.unwrap().float32_ops.is_empty());
}

#[test]
fn positions_stay_float32_up_to_their_sine() {
    let text = "p : int64 n,1; x : n,8; f = Cast p to=1; a = Mul f w8; s = Sin a; y = Mul x s; return y";
    assert_eq!(narrowed(&onnx(text), Inputs::new()).changes.float16.unwrap().ops, 1);
}

#[test]
fn a_model_of_tokens_gets_room_above_what_was_measured() {
    let scaled = |gain: &str| {
        let text = format!(
            "t : int64 8; e = Gather w32x16 t; w = Mul w16x16 {gain}; u = MatMul e w; r = Relu u; v = Mul w16x4 1e-2;\
             y = MatMul r v; return y"
        );
        uses(&narrowed(&onnx(&text), Inputs::new()), "carry-scale")
    };
    assert!(scaled("8000.0") && !scaled("10.0"));
}

#[test]
fn a_norm_of_tokens_gets_room_too_even_beside_a_cache() {
    let norm = "s = Mul e e; m = ReduceMean s axes=[1]; p = Add m 1e-3; r = Sqrt p; n = Div e r";
    let scaled = |source: &str, rest: &str| {
        uses(&narrowed(&onnx(&format!("{source}; {norm}; {rest}")), Inputs::new()), "scale-norm")
    };
    let tokens = |gain: f64| format!("t : int64 8; w = Mul w32x16 {gain:?}; e = Gather w t");
    assert!(scaled(&tokens(40.0), "return n") && !scaled(&tokens(0.5), "return n"));
    assert!(scaled(&format!("c : 8,16; {}", tokens(40.0)), "y = Max n c; return y"));
    assert!(!scaled("x : 8,16; u = Tanh x; e = Mul u 40.0", "return n"));
}

#[test]
fn a_mask_that_is_added_to_a_bias_is_not_scaled_as_a_layer_is() {
    let text = "t : int64 8; k : int64 8; f = Cast k to=1; h = Sub 1.0 f; m = Mul h -3e38; b = Add w8x8 m;\
                e = Gather w32x8 t; s = Add e b; y = Softmax s; return y";
    let simplified = narrowed(&onnx(text), Inputs::new());
    assert!(uses(&simplified, "bound-mask") && !uses(&simplified, "carry-scale"), "{simplified}");
}

#[test]
fn an_onnx_model_that_is_not_run_is_refused() {
    let options = SimplifyOptions::new().rewrite(half().verify(false));
    let error = inseam::simplify(&onnx("x : 4; y = Exp x; return y"), &options).unwrap_err();
    assert!(error.to_string().contains("takes a run of the model"), "{error}");
}

#[test]
fn a_tflite_model_stores_its_weights_as_float16() {
    let model = dense(|s| s.weights(&[64, 64]));
    let simplified = narrowed(&model, Inputs::new());
    assert_eq!(ops(&simplified.model), "DEQUANTIZE FULLY_CONNECTED");
    assert!(simplified.bytes * 100 < simplified.bytes_before * 55, "{simplified}");
    let fitted = inseam::fit(&model, &on(GPU).rewrite(half())).unwrap();
    assert!(fitted.after.is_whole() && fitted.changes.float16.unwrap().weights == 1);
}

#[test]
fn weights_that_float16_does_not_hold_stay_as_they_are() {
    for step in [1e-9, 3000.5, 7.0] {
        let values = Vec::from_iter((0..4096).map(|position| f64::from(position) * step));
        assert_eq!(
            ops(&narrowed(&dense(|s| s.constant(F32, &[64, 64], &values)), Inputs::new()).model),
            "FULLY_CONNECTED"
        );
    }
}
