//! Each built-in simplification where it fires and where it must not. Every result is verified.

use inseam::{Inputs, Model, RewriteOptions, Simplified, SimplifyOptions};
use inseam_ir::{
    Attrs,
    DType::{Bool, F16, F32, I8},
    Dim, Element, TensorType,
};

use crate::sketch::Sketch;
use crate::{assert_sound, ops};

fn simplify_with(model: &Model, options: RewriteOptions) -> Simplified {
    let simplified = inseam::simplify(model, &SimplifyOptions::new().rewrite(options)).unwrap();
    assert_sound(&simplified.changes);
    simplified
}

fn simplified(model: Model) -> String {
    ops(&simplify_with(&model, RewriteOptions::new()).model)
}

fn with_constant(shape: &[usize], make: impl FnOnce(&mut Sketch) -> inseam_ir::ValueId) -> String {
    let mut s = Sketch::default();
    let (x, constant) = (s.input("x", F32, shape), make(&mut s));
    let y = s.op("MAXIMUM", &[x, constant]);
    simplified(s.into_model(&[y]))
}

#[test]
fn constants_fold_unless_that_swells_the_file_or_hides_a_fault() {
    let transposed = |s: &mut Sketch| {
        let weights = s.weights(&[64, 64]);
        s.listed("TRANSPOSE", weights, &[1, 0])
    };
    assert_eq!(with_constant(&[64, 64], transposed), "MAXIMUM");
    let tiled = |s: &mut Sketch| {
        let row = s.weights(&[1, 64]);
        s.listed("TILE", row, &[64, 1])
    };
    assert_eq!(with_constant(&[64, 64], tiled), "TILE MAXIMUM");
    let widened = |s: &mut Sketch| {
        let half = s.constant(F16, &[2], &[1.0, 2.0]);
        s.op_as("DEQUANTIZE", &[half], F32)
    };
    assert_eq!(with_constant(&[2], widened), "DEQUANTIZE MAXIMUM");
    let infinite = |s: &mut Sketch| {
        let values = s.constant(F32, &[2], &[0.0, 2.0]);
        s.op("LOG", &[values])
    };
    assert_eq!(with_constant(&[2], infinite), "LOG MAXIMUM");
}

/// Flattens `[?, 2, 3]` with a shape that is computed as converters compute it.
fn flatten_dynamic_batch() -> Model {
    let mut s = Sketch::default();
    let x = s.graph.add_input("x", TensorType::new(F32, [Dim::Unknown, 2.into(), 3.into()]));
    let operands = [s.op_with("SHAPE", &[x], Attrs::new().with("out_type", "INT32"))[0], s.ints(&[0]), s.ints(&[1])];
    let lengths = [s.op("SLICE", &operands), s.ints(&[6])];
    let shape = s.op("CONCATENATION", &lengths);
    let flat =
        s.graph.add_op(inseam_ir::Node::new("RESHAPE", [x, shape]), [TensorType::new(F32, [Dim::Unknown, 6.into()])]);
    s.into_model(&flat)
}

#[test]
fn shape_arithmetic_folds_while_the_batch_stays_dynamic() {
    let result = simplify_with(&flatten_dynamic_batch(), RewriteOptions::new());
    assert_eq!(ops(&result.model), "RESHAPE");
    let at_five = inseam::VerifyOptions::new().inputs(Inputs::new().shape("x", [5, 2, 3])).exact(true);
    assert!(inseam::verify(&flatten_dynamic_batch(), &result.model, &at_five).unwrap().same);
    let skipped = simplify_with(&flatten_dynamic_batch(), RewriteOptions::new().skip_rule("fold-shapes"));
    assert!(ops(&skipped.model).starts_with("SHAPE"));
}

#[test]
fn equal_ops_merge_but_outputs_keep_their_own() {
    let twice = |alphas: [f64; 2], as_outputs: bool| {
        let mut s = Sketch::default();
        let x = s.input("x", F32, &[4]);
        let both = alphas.map(|alpha| s.op_with("LEAKY_RELU", &[x], Attrs::new().with("alpha", alpha))[0]);
        let outputs = if as_outputs { both.into() } else { vec![s.op("ADD", &both)] };
        simplified(s.into_model(&outputs))
    };
    assert_eq!(twice([0.5, 0.5], false), "LEAKY_RELU ADD");
    assert_eq!(twice([0.5, 0.25], false), "LEAKY_RELU LEAKY_RELU ADD");
    assert_eq!(twice([0.5, 0.5], true), "LEAKY_RELU LEAKY_RELU");
}

#[test]
fn movement_is_compared_by_element_order_and_not_by_shape() {
    let rejoined = |axis: i64| {
        let mut s = Sketch::default();
        let x = s.input("x", F32, &[2, 2, 1]);
        let parts = s.op_with("UNPACK", &[x], Attrs::new().with("num", 2));
        let joined = s.op_with("CONCATENATION", &parts, Attrs::new().with("axis", axis));
        simplified(s.into_model(&joined))
    };
    assert_eq!(rejoined(0), "RESHAPE");
    assert_eq!(rejoined(-1), "UNPACK CONCATENATION");
}

#[test]
fn transposes_cancel_across_elementwise_ops_only_where_that_saves_some() {
    let between = |last: &[i64], other_is_input: bool| {
        let mut s = Sketch::default();
        let x = s.input("x", F32, &[2, 3, 4]);
        let moved = s.listed("TRANSPOSE", x, &[2, 0, 1]);
        let other = if other_is_input { s.input("y", F32, &[4, 2, 3]) } else { s.weights(&[4, 1, 3]) };
        let sum = s.op("ADD", &[moved, other]);
        let active = s.op("RELU", &[sum]);
        let result = s.listed("TRANSPOSE", active, last);
        simplified(s.into_model(&[result]))
    };
    assert_eq!(between(&[1, 2, 0], false), "ADD");
    assert_eq!(between(&[1, 2, 0], true), "TRANSPOSE ADD");
    assert_eq!(between(&[1, 0, 2], true), "TRANSPOSE ADD TRANSPOSE");
}

#[test]
fn a_quantized_op_goes_only_if_no_input_changes() {
    let adding = |scale: f64| {
        let (mut s, element) = (Sketch::default(), Element::quantized(I8, 0.1, 3));
        let operands =
            [s.input("x", element.clone(), &[8]), s.constant(Element::quantized(I8, scale, -128), &[], &[127.0])];
        let sum = s.op_as("ADD", &operands, element.clone());
        let y = s.op_as("ABS", &[sum], element);
        simplified(s.into_model(&[y]))
    };
    assert_eq!(adding(1e-6), "ABS");
    assert_eq!(adding(1e-3), "ADD ABS");
}

/// `if flag { first(x) } else { -x }`.
pub fn branching(first: impl FnOnce(&mut Sketch, inseam_ir::ValueId) -> inseam_ir::ValueId) -> Model {
    let (mut s, mut yes, mut no) = (Sketch::default(), Sketch::default(), Sketch::default());
    let [x, yes_x, no_x] = [&mut s, &mut yes, &mut no].map(|sketch| sketch.input("x", F32, &[1, 4]));
    let (flag, yes_y, no_y) = (s.input("flag", Bool, &[]), first(&mut yes, yes_x), no.op("NEG", &[no_x]));
    let y = s.control("IF", &[flag, x], [yes.into_graph(&[yes_y]), no.into_graph(&[no_y])], &[x]);
    s.into_model(&y)
}

#[test]
fn a_branch_is_inlined_once_its_condition_is_known() {
    let model = branching(|s, x| s.op("ABS", &[x]));
    let pinned =
        |flag| ops(&simplify_with(&model, RewriteOptions::new().inputs(Inputs::new().value("flag", [flag]))).model);
    assert_eq!((pinned(1.0), pinned(0.0)), ("ABS".into(), "NEG".into()));
    assert_eq!(simplified(model), "IF ABS NEG");
}

#[test]
fn a_round_trip_through_integers_goes_only_on_request() {
    let mut s = Sketch::default();
    let mut x = s.input("x", F32, &[8]);
    for op in ["ABS", "NEG"] {
        let quantized = s.op_as("QUANTIZE", &[x], Element::quantized(I8, 0.1, 0));
        let real = s.op_as("DEQUANTIZE", &[quantized], F32);
        x = s.op(op, &[real]);
    }
    let model = s.into_model(&[x]);
    let without =
        |which| ops(&inseam::simplify(&model, &SimplifyOptions::new().remove_round_trips(which)).unwrap().model);
    assert_eq!(without(inseam::RoundTrips::All), "ABS NEG");
    assert_eq!(without(inseam::RoundTrips::Inner), "QUANTIZE DEQUANTIZE ABS NEG");
    assert_eq!(simplified(model).matches("DEQUANTIZE").count(), 2);
}
