//! No model goes unchecked by accident, and no rewrite assumes what the check could not see.

use inseam::{Array, Arrays, Changes, ErrorKind, Inputs, Model, RewriteOptions, Rules, SimplifyOptions};

use crate::{assert_sound, listing};

fn onnx(text: &str) -> Model {
    listing::model(17, &text.replace(';', "\n"))
}

fn simplify(text: &str, options: RewriteOptions) -> inseam::Result<(usize, Changes)> {
    inseam::simplify(&onnx(text), &SimplifyOptions::new().rewrite(options))
        .map(|done| (done.model.op_count(), done.changes))
}

fn with_rule(class: &str, rule: &str) -> RewriteOptions {
    let text = format!("format 1\ndialect onnx\nsimplify {class} own \"A test.\"\n{rule}");
    RewriteOptions::new().rules(Rules::new().text("own.rules", text))
}

/// Whether the two factors at the start of these ops become one.
fn merges_ahead_of(ops: &str) -> bool {
    let (_, changes) =
        simplify(&format!("x : 4,8; a = Mul x 0.01; b = Mul a 10.0; {ops}; return y"), RewriteOptions::new()).unwrap();
    changes.rewrites.iter().any(|rewrite| rewrite.class == inseam::RewriteClass::Rounding)
}

#[test]
fn no_rounding_rewrite_feeds_a_discrete_choice() {
    for choice in ["y = Floor b", "y = Cast b to=7", "y = Greater b 0.5", "r = Relu b; t = Transpose r; y = Round t"] {
        assert!(!merges_ahead_of(choice), "{choice}");
    }
    let quantized = "q = QuantizeLinear b 0.01; d = DequantizeLinear q 0.01; y = ArgMax d";
    assert!(!merges_ahead_of(quantized));
    for smooth in ["y = Tanh b", "y = ArgMax b", "t = Tanh b; m = MatMul t w8x8; y = Floor m"] {
        assert!(merges_ahead_of(smooth), "{smooth}");
    }
}

#[test]
fn nor_does_one_feed_the_rounding_that_a_quantization_has_become() {
    let merges = |ops: &str| {
        let model = onnx(&format!("x : 4,8; m = Mul x 0.7; n = Mul m 0.9; a = Tanh n; b = Mul a 0.3; {ops}; return y"));
        let fitted = inseam::fit(&model, &crate::fitting::on("ort-coreml").advice(false)).unwrap();
        assert_sound(&fitted.changes);
        assert!(fitted.after.is_whole(), "{fitted}");
        fitted.changes.rewrites.iter().find(|rewrite| rewrite.name == "merge-factors").unwrap().count
    };
    let quantized = "z = Cast 128 to=2; q = QuantizeLinear b 0.01 z; y = DequantizeLinear q 0.01 z";
    assert_eq!([quantized, "y = Div b 0.01"].map(merges), [1, 2]);
}

#[test]
fn a_length_that_is_computed_binds_all_that_it_comes_from() {
    let length = "t = Tanh b; m = MatMul t w8x8; p = Abs m; s = ReduceSum p keepdims=0; c = Ceil s; n = Cast c to=7";
    assert!(!merges_ahead_of(&format!("{length}; y = Range 0 n 1")));
    assert!(merges_ahead_of(&format!("{length}; y = Neg n")));
}

#[test]
fn the_stretches_around_an_unknown_op_are_compared() {
    let text = "x : 1,3,3; m = Mul x 200.0; s = Sin m; d = BatchNormalization s w3 w3 w3 w3 training_mode=1; r = Reshape d [9]; e = Mul r 3.0; y = Mul e 5.0; return y";
    let (ops, changes) = simplify(text, RewriteOptions::new()).unwrap();
    assert_sound(&changes);
    assert!(ops == 5 && changes.warnings[0].contains("BatchNormalization"), "{changes}");
    // Right for what its own check tries, and wrong for what the model gives it.
    let wrong = with_rule("approximate", "match Sin(x) into Cos(Sub(Sub(x, Relu(Sub(x, 100))), 1.5707964))");
    let (_, changes) = simplify(text, wrong.class(inseam::RewriteClass::Approximate)).unwrap();
    assert!(changes.dropped[0].reason.contains("operand of BatchNormalization"), "{changes}");
}

#[test]
fn a_model_that_cannot_be_run_gets_exact_rewrites_only() {
    let text = "x : n; r = Reshape x [7,11]; a = Mul r 0.3; b = Mul a 0.7; n = Neg b; y = Neg n; return y";
    let (ops, changes) = simplify(text, RewriteOptions::new()).unwrap();
    assert!(ops == 3 && changes.verification.is_none() && changes.warnings[0].contains("only exact"), "{changes}");
    assert_eq!(simplify(text, RewriteOptions::new().test_shape("x", [77])).unwrap().0, 2);
}

#[test]
fn data_on_which_the_original_fails_is_an_error() {
    let with_ids = |id: i64| {
        let data = Arrays::from_iter([("ids", Array::new("int64", [1], id.to_le_bytes()).unwrap())]);
        simplify(
            "ids : int64 1; y = Gather w10x4 ids; return y",
            RewriteOptions::new().inputs(Inputs::new().data(data)),
        )
    };
    assert!(with_ids(9).is_ok());
    assert_eq!(with_ids(10).unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[test]
fn a_mask_as_long_as_the_cache_and_the_tokens_is_found() {
    let text = "tokens : b,new,4; cache : b,past,4; mask : b,all,4; keys = Concat cache tokens axis=1;\
                both = Concat keys mask axis=2; y = Tanh both; return y";
    assert_sound(&simplify(text, RewriteOptions::new()).unwrap().1);
}

#[test]
fn a_speed_is_kept_away_from_zero_in_a_model_of_any_size() {
    let text = "speed : 1; d = Div 1e3 speed; p = Mul d d; s = ReduceSum p keepdims=0; y = Range 0.0 s 1.0; return y";
    let (_, changes) = simplify(text, RewriteOptions::new()).unwrap();
    assert!(changes.verification.is_some_and(|check| check.same && check.calls >= 3));
}

#[test]
fn unequal_lengths_of_one_name_and_empty_axes_are_tried() {
    let differs =
        |first: &str, second: &str| !inseam::verify(&onnx(first), &onnx(second), &Default::default()).unwrap().same;
    let length_of = |input: &str| format!("a : 1,n; b : 1,n; s = Shape {input}; y = Cast s to=1; return y");
    assert!(differs(&length_of("a"), &length_of("b")) && !differs(&length_of("a"), &length_of("a")));
    let at_least = |least: &str| format!("a : n,2; s = Shape a; y = Max s {least}; return y");
    assert!(differs(&at_least("0"), &at_least("1")));
}
