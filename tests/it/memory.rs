//! Fitting into the memory of a microcontroller.

use inseam::{FitOptions, Fitted, Model, Objective, RewriteClass, RewriteOptions, VerifyOptions};
use inseam_ir::DType::{F32, I8, I32, U8};
use inseam_ir::{Attrs, Element, ValueId};

use crate::fitting::on;
use crate::sketch::Sketch;
use crate::{assert_sound, ops};

const MICRO: &str = "tflite-micro";

fn window(stride: i64) -> Attrs {
    Attrs::new().with("padding", "SAME").with("stride_h", stride).with("stride_w", stride)
}

fn convolved(s: &mut Sketch, x: ValueId, [from, to]: [usize; 2], size: usize, stride: i64) -> ValueId {
    let (filter, bias) = (s.weights(&[to, size, size, from]), s.weights(&[to]));
    s.op_with("CONV_2D", &[x, filter, bias], window(stride))[0]
}

/// Its first result takes 128 KB, and all else little.
fn bottleneck() -> Model {
    let mut s = Sketch::default();
    let x = s.input("x", F32, &[1, 32, 32, 2]);
    let wide = convolved(&mut s, x, [2, 32], 1, 1);
    let y = convolved(&mut s, wide, [32, 4], 3, 2);
    s.into_model(&[y])
}

#[track_caller]
fn fitted(model: &Model, options: FitOptions) -> Fitted {
    let fitted = inseam::fit(model, &options).unwrap();
    assert_sound(&fitted.changes);
    assert!(fitted.after.is_whole(), "{fitted}");
    fitted
}

#[test]
fn strips_lower_the_peak_and_keep_every_bit() {
    let lean = fitted(&bottleneck(), on(MICRO).objective(Objective::Memory));
    assert!(lean.after.memory.peak_bytes * 2 < lean.before.memory.peak_bytes, "{lean}");
    assert!(ops(&lean.model).contains("CONCATENATION") && lean.changes.new_ops.contains(&"CONCATENATION".into()));
    assert!(inseam::verify(&bottleneck(), &lean.model, &VerifyOptions::new().exact(true)).unwrap().same);
}

#[test]
fn there_are_no_strips_unless_memory_is_short() {
    for options in [on(MICRO), on(MICRO).max_memory(1 << 20)] {
        assert_eq!(ops(&fitted(&bottleneck(), options).model), "CONV_2D CONV_2D");
    }
}

#[test]
fn a_limit_is_met_with_the_fewest_strips_or_reported() {
    let [loose, tight, hopeless] =
        [100, 50, 4].map(|kilobytes| fitted(&bottleneck(), on(MICRO).max_memory(kilobytes << 10)));
    assert!(loose.after.memory.fits() && tight.after.memory.fits(), "{loose}\n{tight}");
    assert!(loose.model.op_count() < tight.model.op_count());
    assert!(!hopeless.after.memory.fits() && hopeless.changes.warnings.concat().contains("the least that was reached"));
}

#[test]
fn the_resolver_lists_each_kind_of_op_once() {
    let header = fitted(&bottleneck(), on(MICRO)).after.op_resolver("my model */").unwrap().to_string();
    assert!(header.contains("MicroMutableOpResolver<1>") && header.matches("AddConv2D").count() == 1, "{header}");
    assert!(!header.contains("my model */"), "{header}");
}

#[test]
fn unsigned_convolutions_become_signed_and_the_interface_stays() {
    let mut s = Sketch::default();
    let x = s.input("x", Element::quantized(U8, 0.02, 120), &[1, 4, 4, 2]);
    let filter = s.constant(Element::quantized(U8, 0.01, 128), &[2, 1, 1, 2], &[100.0, 170.0, 30.0, 200.0]);
    let bias = s.constant(Element::quantized(I32, 0.0002, 0), &[2], &[50.0, -900.0]);
    let node = inseam_ir::Node::new("CONV_2D", [x, filter, bias]).with_attrs(window(1));
    let y = inseam_ops::add_inferred(&inseam_tflite::Tflite, &mut s.graph, node, &[Element::quantized(U8, 0.03, 110)]);
    let signed = fitted(&s.into_model(&y.unwrap()), on(MICRO));
    assert_eq!((signed.before.is_whole(), &*ops(&signed.model)), (false, "QUANTIZE CONV_2D QUANTIZE"));
}

#[test]
fn a_second_signature_loads_only_without_scratch_memory() {
    let twice = |op: &str| {
        let [first, second] = [0, 1].map(|_| {
            let mut s = Sketch::default();
            let x = s.input("x", F32, &[2, 3]);
            let y = s.listed(op, x, if op == "SUM" { &[1] } else { &[6] });
            s.into_graph(&[y])
        });
        let (mut module, mut bytes) = (inseam_ir::Module::new(first), Vec::new());
        module.add_graph(second);
        inseam_tflite::write(&module, &mut bytes).unwrap();
        Model::from_bytes(bytes).unwrap()
    };
    let failure = |op| inseam::explain(&twice(op), &on(MICRO)).unwrap().placement.load_failure;
    assert!(failure("SUM").is_some_and(|why| why.contains("--keep-signature")) && failure("RESHAPE").is_none());
    assert_eq!(ops(&fitted(&twice("SUM"), on(MICRO)).model).matches("SUM").count(), 1);
}

#[test]
fn a_model_that_would_be_wrong_on_a_microcontroller_is_made_to_load_only_on_request() {
    let amplifying = |gain: f64| {
        let (mut s, steps) = (Sketch::default(), |scale| Element::quantized(I8, scale, 0));
        let operands = [s.input("x", steps(1.0), &[64, 1]), s.constant(steps(1.0), &[1, 1], &[1.0])];
        let product = s.op_as("FULLY_CONNECTED", &operands, steps(4.0));
        let operands = [s.op_as("DEQUANTIZE", &[product], F32), s.constant(F32, &[], &[gain])];
        let angle = s.op("MUL", &operands);
        let sine = s.op("SIN", &[angle]);
        let y = s.op("RELU_0_TO_1", &[sine]);
        s.into_model(&[y])
    };
    let fit =
        |gain, class| inseam::fit(&amplifying(gain), &on(MICRO).rewrite(RewriteOptions::new().class(class))).unwrap();
    assert!(fit(0.005, RewriteClass::Rounding).after.is_whole());
    let withheld = fit(1.0, RewriteClass::Rounding);
    assert!(withheld.after.load_failure.is_some() && withheld.to_string().contains("--approximate"), "{withheld}");
    let forced = fit(1.0, RewriteClass::Approximate);
    assert!(forced.after.load_failure.is_none() && !forced.after.hazards.is_empty(), "{forced}");
}

#[test]
fn dynamic_range_weights_become_the_floats_that_they_stand_for() {
    let mut s = Sketch::default();
    let weights = s.constant(Element::quantized(I8, 0.01, 0), &[2, 3], &[-44.0, -81.0, 60.0, 82.0, 59.0, 127.0]);
    let x = s.input("x", F32, &[4, 3]);
    let y = s.op_as("FULLY_CONNECTED", &[x, weights], F32);
    let model = s.into_model(&[y]);
    let result = fitted(&model, on(MICRO));
    assert!(result.before.load_failure.is_some() && result.changes.warnings[0].contains("dynamic-range"));
    assert!(inseam::verify(&model, &result.model, &VerifyOptions::new().tolerance(0.02)).unwrap().same);
}

#[test]
fn every_tensor_of_a_graph_that_is_never_called_takes_room_of_its_own() {
    let memory = |lengths: &[usize]| {
        let function = |(name, length): (&&str, &usize)| {
            let ty = format!("tensor<{length}xf32>");
            let op = |n: usize| format!("%v{} = \"tfl.tanh\"(%v{n}) : ({ty}) -> {ty}\n", n + 1);
            format!("func.func @{name}(%v0: {ty}) -> {ty} {{\n{} return %v3 : {ty}\n}}\n", [0, 1, 2].map(op).concat())
        };
        let model = Model::from_bytes(String::from_iter(["main", "other"].iter().zip(lengths).map(function))).unwrap();
        inseam::explain(&model, &on(MICRO)).unwrap().placement.memory
    };
    let all = [memory(&[256]), memory(&[256, 64]), memory(&[256, 256])];
    assert_eq!(all.each_ref().map(|it| it.tensor_bytes), [2048, 2048, 4096]);
    assert_eq!(all.map(|it| it.to_string().contains("graphs that the first never runs")), [false, false, true]);
}
