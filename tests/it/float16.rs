//! `fit` on devices that compute in float16: what it repairs, what it leaves on the CPU, and what it reports.

use inseam::{FitOptions, Fitted, Inputs, Model, RewriteClass, RewriteOptions, SimplifyOptions, Step, Target};
use inseam_ir::DType::{F32, I32};
use inseam_ir::{Attrs, GraphId, TensorType};

use crate::fitting::{GPU, on};
use crate::sketch::Sketch;
use crate::{assert_sound, listing, ops};

/// A device that takes every ONNX op but these.
fn device(refused: &str) -> FitOptions {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("half.toml");
    let rates = "macs_per_us = 1000, arithmetic_per_us = 1000, bytes_per_us = 1000";
    let text = format!(
        "format = 1\ndescription = 'test'\ndialect = 'onnx'\nprecision = 'fp16'\nobjective = 'placement'\nany_op = true\n\
         [[refuse]]\nops = ['{refused}']\nreason = 'it is refused'\nkind = 'op'\n\
         [cost]\nbasis = 'estimates'\ndevice = [{{ overhead = 1, {rates} }}]\nhost = [{{ overhead = 10, {rates} }}]"
    );
    std::fs::write(&path, text).unwrap();
    FitOptions::new(Target::open(path.to_str().unwrap()).unwrap())
}

fn onnx(text: &str) -> Model {
    listing::model(17, &text.replace(';', "\n"))
}

fn within(low: f64, high: f64) -> RewriteOptions {
    RewriteOptions::new().inputs(Inputs::new().range("x", low, high))
}

fn uses(fitted: &Fitted, rewrite: &str) -> bool {
    fitted.changes.rewrites.iter().any(|used| used.name == rewrite)
}

/// The original has a hazard on inputs within the range. The fitted model has none, by way of this rewrite.
#[track_caller]
fn assert_repaired(text: &str, (low, high): (f64, f64), rewrite: &str) -> Fitted {
    let (model, options) = (onnx(text), device("Tan").rewrite(within(low, high)));
    let hazards = |model: &Model| inseam::explain(model, &options).unwrap().placement.hazards.len();
    assert!(hazards(&model) > 0, "the original is right");
    let fitted = inseam::fit(&model, &options).unwrap();
    assert_sound(&fitted.changes);
    assert!(uses(&fitted, rewrite) && fitted.after.is_whole() && hazards(&fitted.model) == 0, "{fitted}");
    assert!(fitted.changes.device.as_ref().is_some_and(|device| device.largest_deviation < 0.01), "{fitted}");
    fitted
}

#[track_caller]
fn assert_left_alone(text: &str, (low, high): (f64, f64)) {
    let fitted = inseam::fit(&onnx(text), &device("Tan").rewrite(within(low, high))).unwrap();
    let repairs = ["scale-norm", "shift-exponents", "sum-as-mean", "bound-mask", "carry-scale"];
    assert!(!repairs.iter().any(|repair| uses(&fitted, repair)), "{fitted}");
    assert!(fitted.after.is_whole() && fitted.changes.warnings.is_empty(), "{fitted}");
}

const RMS_NORM: &str =
    "x : 4,64; s = Mul x x; m = ReduceMean s axes=[1]; e = Add m 1e-3; r = Sqrt e; y = Div x r; return y";

#[test]
fn norms_and_distances_are_scaled_before_they_square() {
    for text in [
        RMS_NORM,
        "x : n,64; s = Pow x 2.0; m = ReduceMean s axes=[1]; e = Add m 1e-6; r = Sqrt e; i = Reciprocal r; y = Mul x i; return y",
        "x : 4,64; d = Sub x w64; s = Mul d d; t = ReduceSum s [1] keepdims=0; y = Sqrt t; return y",
        "x : 4,64; z = Relu x; a = Mul x x; b = Mul z z; s = Add a b; y = Sqrt s; return y",
        "x : 4,64; s = Mul x x; r = Reshape s [16,16]; m = ReduceMean r axes=[1]; y = Sqrt m; return y",
        // The variance as a difference of two means.
        "x : 4,64; m = ReduceMean x axes=[1]; s = Mul x x; q = ReduceMean s axes=[1]; n = Mul m m; v = Sub q n; e = Add v 1e-3;\
         r = Sqrt e; c = Sub x m; y = Div c r; return y",
    ] {
        assert_repaired(text, (-1000.0, 1000.0), "scale-norm");
    }
    assert_left_alone(RMS_NORM, (-8.0, 8.0));
}

#[test]
fn a_tiny_epsilon_is_scaled_with_what_it_guards() {
    assert_repaired("x : 64; s = Mul x x; e = Add s 1e-10; y = Log e; return y", (0.0, 1e-4), "scale-norm");
    let spectrum = "x : 4,16; s = Mul x x; a = Abs w16x8; p = MatMul s a; e = Add p 1e-9; y = Log e; return y";
    assert_repaired(spectrum, (-1e-4, 1e-4), "scale-norm");
    assert_repaired("x : 64; r = Relu x; e = Add r 1e-10; y = Log e; return y", (-1.0, 1.0), "scale-norm");
    assert_left_alone("x : 64; r = Relu x; e = Add r 1e-2; y = Log e; return y", (-1.0, 1.0));
}

#[test]
fn sums_of_exponentials_lose_their_maximum_first() {
    let log_sum = "x : 4,16; e = Exp x; s = ReduceSum e [1] keepdims=0; y = Log s; return y";
    for text in [
        log_sum,
        "x : 64; e = Exp x; s = Add e 2.0; y = Log s; return y",
        "x : 4,16; e = Exp x; a = Abs w16; m = Mul e a; s = ReduceSum m [1]; y = Div m s; return y",
        "x : 64; n = Neg x; a = Exp x; b = Exp n; d = Sub a b; s = Add a b; y = Div d s; return y",
    ] {
        assert_repaired(text, (-30.0, 30.0), "shift-exponents");
    }
    assert_left_alone(log_sum, (-3.0, 3.0));
}

#[test]
fn a_long_sum_becomes_a_mean() {
    let text = "x : 2,8192; s = ReduceSum x [1]; y = Div s 4096.0; return y";
    assert_repaired(text, (0.0, 255.0), "sum-as-mean");
    assert_left_alone(text, (0.0, 1.0));
}

#[test]
fn a_mask_is_brought_into_range_only_ahead_of_a_softmax() {
    let masked = "x : 8,8; k : bool 8,8; f = Cast k to=1; m = Mul f -1e9; s = Add x m";
    assert_repaired(&format!("{masked}; y = Softmax s; return y"), (-4.0, 4.0), "bound-mask");
    let rounded = "x : 8,8; k : 1,8; a = Mul k 1.5; f = Floor a; m = Mul f -3e38; s = Add x m; y = Softmax s; return y";
    assert!(inseam::fit(&onnx(rounded), &device("Tan")).unwrap().after.is_whole());
    let fitted = inseam::fit(&onnx(&format!("{masked}; y = Sin s; return y")), &device("Tan")).unwrap();
    assert!(!uses(&fitted, "bound-mask") && !fitted.after.hazards.is_empty(), "{fitted}");
    // Infinite as it is in float16, this one does no harm.
    assert_left_alone("x : 8,8; k = Greater w8x8 0.0; s = Where k x -1e9; y = Softmax s; return y", (-4.0, 4.0));
}

#[test]
fn a_mask_is_bounded_ahead_of_an_amplifier_unless_rewrites_must_be_exact() {
    let model = onnx(
        "x : 8,8; k : bool 8,8; c = Mul x 0.3; d = Mul c 0.7; f = Cast k to=1; m = Mul f -1e9; s = Add d m;\
         p = Softmax s; g = Mul p 6e4; w = Sin g; v = Mul w 0.015; y = Add p v; return y",
    );
    let fitted = |class| inseam::fit(&model, &device("Sin").rewrite(within(-4.0, 4.0).class(class))).unwrap();
    let usual = fitted(RewriteClass::Rounding);
    assert_sound(&usual.changes);
    assert!(usual.changes.notes.iter().any(|note| note.contains("amplifies rounding")), "{usual}");
    assert!(uses(&usual, "bound-mask"), "{usual}");
    assert!(!uses(&fitted(RewriteClass::Exact), "bound-mask"));
}

#[test]
fn a_score_that_two_masks_hide_still_loses_in_a_row_that_is_all_hidden() {
    let padding = "x : 8,8; k : bool 8,1; f = Cast k to=1; m = Mul f -1e30; c = Greater w8x8 0.0";
    let selected = format!("{padding}; v = Where c x -1e30; s = Add v m; y = Softmax s; return y");
    let added = format!("{padding}; h = Where c 0.0 -1e30; v = Add x h; s = Add v m; y = Softmax s; return y");
    for text in [selected, added] {
        assert_repaired(&text, (-4.0, 4.0), "bound-mask");
    }
    let single = inseam::fit(&onnx(&format!("{padding}; s = Add x m; y = Softmax s; return y")), &device("Tan"));
    let module = inseam_onnx::read(single.unwrap().model.to_bytes().unwrap().into(), &mut |_| unreachable!());
    assert_eq!(listing::ops(&module.unwrap()), "Cast Mul Add Max Softmax");
}

#[test]
fn a_mask_is_repaired_although_a_smaller_error_remains() {
    let text = "x : 8,8; k : bool 8,8; f = Cast k to=1; m = Mul f -1e9; s = Add x m; y = Softmax s;\
                a = Mul x 400.0; z = Sin a; return y z";
    let fitted = inseam::fit(&onnx(text), &device("Tan").rewrite(within(0.5, 1.0))).unwrap();
    assert!(uses(&fitted, "bound-mask") && !fitted.after.hazards.is_empty(), "{fitted}");
    assert!(fitted.after.hazards.iter().all(|hazard| hazard.kind != "overflow"), "{fitted}");
}

#[test]
fn a_mask_is_recognised_in_a_file_without_inner_types() {
    let flags = "x : 1,1,8,8; k : int64 1,8; u = Unsqueeze k [1]; v = Unsqueeze u [2]; f = Cast v to=1";
    // The rank of a reshape to a computed shape does not follow from one op.
    for flags in [flags, &flags.replace("u = Unsqueeze k", "n = Shape k; r = Reshape k n; u = Unsqueeze r")] {
        let text = format!("{flags}; h = Sub 1.0 f; m = Mul h -1e4; s = Add x m; y = Softmax s; return y");
        let (mut module, mut bytes) = (listing::module(17, &text.replace(';', "\n")), Vec::new());
        let graph = &mut module[GraphId::MAIN];
        for value in Vec::from_iter(graph.nodes().flat_map(|(_, node)| node.outputs.clone())) {
            let unranked = TensorType::unranked(graph[value].ty.element.clone());
            graph.value_mut(value).ty =
                if graph.is_output(value) { TensorType::new(F32, [1, 1, 8, 8]) } else { unranked };
        }
        inseam_onnx::encode(&module, None).unwrap().model.write_to(&mut bytes).unwrap();
        let explanation =
            inseam::explain(&Model::from_bytes(bytes).unwrap(), &device("Tan").rewrite(within(-4.0, 4.0)));
        assert!(explanation.unwrap().placement.hazards.is_empty(), "{flags}");
    }
}

#[test]
fn a_rung_is_left_out_if_its_values_multiply_the_work() {
    let greatest_scale = |text: &str| {
        let (module, dialect) = (listing::module(17, &text.replace(';', "\n")), inseam_onnx::Onnx::at(17));
        let settings = inseam_verify::Settings::default();
        let baseline = inseam_verify::Baseline::record(&module, dialect, &settings).unwrap();
        let (rungs, arithmetic) = (baseline.ladder(&module, dialect, &settings), Default::default());
        let simulation = inseam_verify::Simulation::new(
            &baseline,
            &rungs,
            (&module, dialect),
            &arithmetic,
            None,
            &Default::default(),
        );
        let deviations = simulation.deviations(&Vec::from_iter(0..rungs.len()));
        rungs.iter().zip(deviations).filter(|(_, it)| it.is_some()).map(|(rung, _)| rung.scale).fold(0.0, f64::max)
    };
    let sum = "x : 512; a = Abs x; s = ReduceSum a; m = Mul s 500.0";
    let ramp = "n = Cast m to=7; r = Reshape n [1]; e = Expand s r; z = Mul e e; y = ReduceMax z";
    assert_eq!(greatest_scale(&format!("{sum}; {ramp}; return y")), 255.0);
    assert_eq!(greatest_scale(&format!("{sum}; return m")), 32768.0);
}

#[test]
fn a_power_of_two_is_carried_through_a_residual_stream() {
    let text = "x : 4,16; u = MatMul x w16x16; r = Relu u; w = Mul w16x16 3e4; b = MatMul r w; h = Add x b;\
                s = Mul h h; m = ReduceMean s axes=[1]; e = Add m 1e-3; q = Sqrt e; n = Div h q; y = MatMul n w16x4; return y";
    assert_repaired(text, (-8.0, 8.0), "carry-scale");
    let quiet =
        "x : 4,16; a = Mul w16x16 1e-3; u = MatMul x a; r = Relu u; b = Mul w16x4 1e4; y = MatMul r b; return y";
    assert_repaired(quiet, (-1e-4, 1e-4), "carry-scale");
    assert_left_alone(&quiet.replace("1e-3", "1.0").replace("1e4", "1.0"), (-8.0, 8.0));
}

#[test]
fn what_cannot_be_repaired_is_told_where_it_starts() {
    let model = onnx("x : 64; t = Tanh x; big = Mul t 3e5; s = Sin big; y = Relu s; return y");
    let fitted = inseam::fit(&model, &device("Tan")).unwrap();
    let [hazard] = &fitted.after.hazards[..] else { panic!("{fitted}") };
    assert_eq!((&*hazard.name, &*hazard.kind), ("big", "overflow"));
    assert!((2e5..=3e5).contains(&hazard.magnitude) && !fitted.after.is_whole(), "{fitted}");
}

#[test]
fn exact_allows_no_repair() {
    let options = device("Tan").rewrite(within(-1000.0, 1000.0).class(RewriteClass::Exact));
    let fitted = inseam::fit(&onnx(RMS_NORM), &options).unwrap();
    assert!(fitted.changes.rewrites.is_empty() && !fitted.after.hazards.is_empty(), "{fitted}");
}

#[test]
fn a_norm_that_is_broken_up_holds_at_every_scale() {
    let fitted =
        inseam::fit(&onnx("x : 4,64; y = LayerNormalization x w64; return y"), &device("LayerNormalization")).unwrap();
    assert_sound(&fitted.changes);
    let device = fitted.changes.device.as_ref().unwrap();
    assert!(fitted.after.is_whole() && device.right_calls == device.calls && device.calls > 4, "{fitted}");
}

#[test]
fn float_token_ids_stay_on_the_cpu_if_float16_would_round_them() {
    let cpu_ops = |rows: usize| {
        let mut s = Sketch::default();
        let floats = s.input("ids", F32, &[1, 8]);
        let (table, ids) = (s.weights(&[rows, 8]), s.op_as("CAST", &[floats], I32));
        let embedded = s.op("GATHER", &[table, ids]);
        let (mean, weights) = (s.listed("MEAN", embedded, &[1]), s.weights(&[4, 8]));
        let y = s.op("FULLY_CONNECTED", &[mean, weights]);
        let y = s.op_with("SOFTMAX", &[y], Attrs::new().with("beta", 8f32))[0];
        let fitted = inseam::fit(&s.into_model(&[y]), &on(GPU).advice(false)).unwrap();
        assert!(fitted.after.hazards.is_empty(), "{fitted}");
        (fitted.after.cpu_ops, fitted.changes.dropped.len())
    };
    assert_eq!([cpu_ops(2000), cpu_ops(20_000)], [(0, 0), (2, 1)]);
}

#[test]
fn a_special_token_that_overflows_a_norm_is_found() {
    const ROWS: usize = 20_000;
    let fitted = |special_row: Option<usize>| {
        let mut s = Sketch::default();
        let value = |at: usize| (at % 7 + 1) as f64 * if Some(at / 8) == special_row { 100.0 } else { 0.1 };
        let table = s.constant(F32, &[ROWS, 8], &Vec::from_iter((0..ROWS * 8).map(value)));
        let ids = s.input("ids", I32, &[1, 8]);
        let embedded = s.op("GATHER", &[table, ids]);
        let squares = s.op("SQUARE", &[embedded]);
        let axis = s.constant(I32, &[1], &[2.0]);
        let mean = s.op_with("MEAN", &[squares, axis], Attrs::new().with("keep_dims", true))[0];
        let factor = s.op("RSQRT", &[mean]);
        let y = s.op("MUL", &[embedded, factor]);
        inseam::fit(&s.into_model(&[y]), &on(GPU).advice(false)).unwrap()
    };
    assert!(!uses(&fitted(None), "scale-norm"));
    for row in [0, ROWS - 1] {
        let repaired = fitted(Some(row));
        assert!(uses(&repaired, "scale-norm") && repaired.after.hazards.is_empty(), "{repaired}");
    }
}

#[test]
fn near_ties_in_a_ranking_may_swap() {
    let text = "x : 256,512; s = Softplus x; y = ArgMax s axis=1; return y";
    let fitted = inseam::fit(&onnx(text), &device("Tan")).unwrap();
    assert!(fitted.after.is_whole(), "{fitted}");
    // The GPU lacks this op, so it is expanded.
    let mut s = Sketch::default();
    let x = s.input("x", F32, &[1024, 16]);
    let (scores, axis) = (s.op("TANH", &[x]), s.constant(I32, &[], &[1.0]));
    let y = s.op_with("ARG_MIN", &[scores, axis], Attrs::new().with("output_type", "INT32"))[0];
    let expanded = inseam::fit(&s.into_model(&[y]), &on(GPU).rewrite(within(-6.0, 6.0))).unwrap();
    assert!(expanded.after.is_whole() && uses(&expanded, "narrow-types"), "{expanded}");
    // Scores that differ by less than float16 resolves are no near-ties: they are lost.
    let lost = inseam::fit(&onnx("x : 8,64; s = Add x 4000.0; y = ArgMax s axis=1; return y"), &device("Tan")).unwrap();
    assert!(!lost.after.hazards.is_empty(), "{lost}");
}

#[test]
fn factors_are_merged_only_into_a_normal_float16() {
    let merged = |divisors: [f64; 2], target: Option<&str>| {
        let mut s = Sketch::default();
        let x = s.input("x", F32, &[1, 64]);
        let y = divisors.into_iter().fold(x, |x, divisor| {
            let divisor = s.constant(F32, &[], &[divisor]);
            s.op("DIV", &[x, divisor])
        });
        let model = s.into_model(&[y]);
        let result = match target {
            Some(target) => inseam::fit(&model, &on(target)).unwrap().model,
            None => inseam::simplify(&model, &SimplifyOptions::new()).unwrap().model,
        };
        !ops(&result).contains(' ')
    };
    let (usual, extreme) = ([8.0, 3.0], [4096.0, 3000.0]);
    assert!(merged(usual, Some(GPU)) && merged(usual, None) && merged(extreme, Some("xnnpack")));
    assert!(!merged(extreme, Some(GPU)) && !merged(extreme, None));
}

#[test]
fn a_rule_that_loses_range_in_float16_is_dropped_there_alone() {
    let rule = "format 1\ndialect onnx\nsimplify rounding late \"Scales last.\"\n\
                match Abs(Mul(Tanh(x), x)) into Abs(Div(Mul(Mul(x, 512), Tanh(x)), 512))";
    let options = RewriteOptions::new().rules(inseam::Rules::new().text("late.rules", rule));
    let model = onnx("x : 64; t = Tanh x; m = Mul t x; y = Abs m; return y");
    let dropped = |target: FitOptions| inseam::fit(&model, &target.rewrite(options.clone())).unwrap().changes.dropped;
    assert!(dropped(device("Tan")).iter().any(|rewrite| rewrite.name == "late" && rewrite.reason.contains("float16")));
    assert!(dropped(on("ort-webgpu")).is_empty());
}

#[test]
fn a_stable_form_may_give_numbers_where_float32_overflows_too() {
    let text = "x : 4,16; b = Mul x 100.0; e = Exp b; s = ReduceSum e [1] keepdims=0; y = Log s; return y";
    assert_repaired(text, (-1.0, 1.0), "shift-exponents");
}

#[test]
fn the_report_draws_a_hazard() {
    let model = onnx("x : 64; t = Tanh x; big = Mul t 3e5; s = Sin big; y = Relu s; return y");
    let page = inseam::fit(&model, &device("Tan")).unwrap().report("hazard").to_string();
    assert!(page.contains(r#""status":"faulty""#) && page.contains("float16 ends at 65504"));
}

const LOG_SPECTRUM: &str = "x : 4,64; a = MatMul x w64x9; b = MatMul x w64x9; p = Mul a a; q = Mul b b; s = Add p q; \
                            r = Sqrt s; e = Add r 0.001; y = Log e; return y";

#[test]
fn a_loud_signal_is_brought_down_before_its_spectrum_is_taken() {
    assert_repaired(LOG_SPECTRUM, (-60_000.0, 60_000.0), "scale-spectrum");
    assert!(!uses(
        &inseam::fit(&onnx(LOG_SPECTRUM), &device("Tan").rewrite(within(-1.0, 1.0))).unwrap(),
        "scale-spectrum"
    ));
}

#[test]
fn so_it_is_in_a_format_without_clamps_and_past_a_magnitude_that_is_scaled_already() {
    let text = "x : 4,64; a = MatMul x w64x9; b = MatMul x w64x9; c = Abs a; m = Max c 0.001; n = Min m 60000.0; \
                u = Div a n; v = Div b n; p = Mul u u; q = Mul v v; s = Add p q; r = Sqrt s; h = Mul r n; \
                e = Add h 0.001; y = Log e; return y";
    let model = onnx(text).to_tflite(&RewriteOptions::new()).unwrap().model;
    let fitted = inseam::fit(&model, &on("litert-gpu").rewrite(within(-60_000.0, 60_000.0))).unwrap();
    assert!(uses(&fitted, "scale-spectrum") && fitted.after.is_whole(), "{fitted}");
}

#[test]
fn outputs_past_float16_keep_a_layer_off_the_device_only_for_declared_inputs() {
    let model = onnx("x : 2,256; y = Sum x x x x; return y");
    let undeclared = inseam::fit(&model, &device("Sum")).unwrap();
    assert!(undeclared.after.cpu_ops == 0 && undeclared.changes.warnings[0].contains("±32768"), "{undeclared}");
    assert_eq!(inseam::fit(&model, &device("Sum").rewrite(within(-32_768.0, 32_768.0))).unwrap().after.cpu_ops, 1);
}

#[test]
fn the_bias_of_a_quantized_group_is_no_hazard() {
    let model = onnx("x : 1,2; b = DequantizeLinear i32[100000,400000] 1e-5; y = Add x b; return y");
    assert!(inseam::explain(&model, &device("Tan")).unwrap().placement.hazards.is_empty());
}

#[test]
fn an_op_is_not_quantized_because_another_reader_quantizes_its_operand() {
    let is_quantized = |operand: &str| {
        let text = format!(
            "x : 4; q = QuantizeLinear x 0.5; d = DequantizeLinear q 0.5; s = Add {operand} d;\
             y = QuantizeLinear s 0.5; return y"
        );
        let module = listing::module(17, &text.replace(';', "\n"));
        let (graph, dialect) = (module.main(), inseam_onnx::Onnx::at(17));
        Vec::from_iter(graph.nodes().map(|(_, node)| inseam_ops::is_quantized_op(dialect, graph, node)))
    };
    assert_eq!(is_quantized("d"), [true; 4]);
    assert_eq!(is_quantized("x"), [true, true, false, true]);
}

#[test]
fn steps_are_counted_in_floats_only_where_float16_holds_them() {
    let cpu_ops = |domain: &str, zero: &str, target: &str| {
        let pair = format!("q = {domain}QuantizeLinear x 0.001 {zero}\ny = {domain}DequantizeLinear q 0.001 {zero}");
        let model = listing::model(21, &format!("x : 1,64\n{pair}\nreturn y"));
        // No input of this range saturates, so no run would show an overflow.
        let options = on(target).advice(false).rewrite(within(-30.0, 30.0));
        let fitted = inseam::fit(&model, &options).unwrap();
        assert_sound(&fitted.changes);
        fitted.after.cpu_ops
    };
    assert_eq!(
        ["uint16:0", "uint16:32768", "int16:0", "uint8:0"].map(|zero| cpu_ops("", zero, "ort-coreml")),
        [2, 0, 0, 0]
    );
    let without_a_rule = |zero, target| cpu_ops("com.microsoft.", zero, target);
    assert_eq!([without_a_rule("uint16:32768", "ort-coreml"), without_a_rule("uint8:0", "ort-coreml")], [2, 0]);
    assert_eq!([cpu_ops("", "uint16:0", "ort-webgpu"), without_a_rule("uint16:0", "ort-webgpu")], [0, 0]);
}

#[test]
fn given_steps_are_declined_only_if_their_range_passes_float16() {
    let model = listing::model(21, "x : uint16 64\ny = DequantizeLinear x 0.001\nreturn y");
    let is_declined = |rewrite| {
        let attempts = inseam::explain(&model, &on("ort-coreml").rewrite(rewrite).why("#0")).unwrap().attempts;
        attempts.iter().flatten().any(|attempt| attempt.outcome.contains("pass the end of float16"))
    };
    assert_eq!([RewriteOptions::new(), within(0.0, 4095.0)].map(is_declined), [true, false]);
}

#[test]
fn a_norm_that_only_wants_constant_weights_stays_one_op() {
    let fitted = |steps: &str, rewrite: RewriteOptions| {
        let text =
            format!("x : 2,4; k : uint8 4; s = DequantizeLinear {steps} 0.1; y = LayerNormalization x s; return y");
        let fitted = inseam::fit(&onnx(&text), &on("ort-coreml").advice(false).rewrite(rewrite)).unwrap();
        assert_sound(&fitted.changes);
        (fitted.model.op_count() == 1, fitted.after.is_whole())
    };
    assert_eq!(fitted("uint8:[3,9,5,7]", RewriteOptions::new()), (true, true));
    assert!(!fitted("uint8:[3,9,5,7]", RewriteOptions::new().keep("DequantizeLinear")).0);
    assert!(!fitted("k", RewriteOptions::new()).0);
}

#[test]
fn the_last_values_of_a_wide_integer_are_tried() {
    let hazards = |dtype: &str, rewrite| {
        let model = onnx(&format!("x : {dtype} 4; f = Cast x to=1; y = Mul f 0.001; return y"));
        inseam::explain(&model, &device("Tan").rewrite(rewrite)).unwrap().placement.hazards.len()
    };
    assert_eq!(["uint16", "int16"].map(|dtype| hazards(dtype, RewriteOptions::new())), [1, 0]);
    assert_eq!([4095.0, 65530.0].map(|high| hazards("int32", within(0.0, high))), [0, 1]);
}

/// A layer as dynamic quantization writes it, whose integer sums pass 65504.
const DYNAMIC_LAYER: &str = "x : 2,64; q s z = DynamicQuantizeLinear x; w = Expand uint8:[90,120,7,255] [64,4];\
                             m = MatMulInteger q w z; c = Cast m to=1; f = Mul s 0.01; y = Mul c f; return y";

#[test]
fn integer_sums_are_scaled_before_they_reach_a_float16_device() {
    let (model, within) = (onnx(DYNAMIC_LAYER), || within(0.0, 1.0));
    for target in ["ort-nnapi", "ort-coreml"] {
        let hazards = inseam::explain(&model, &on(target).rewrite(within())).unwrap().placement.hazards;
        assert_eq!(Vec::from_iter(hazards.iter().map(|it| &*it.kind)), ["overflow"], "{target}");
        let fitted = inseam::fit(&model, &on(target).rewrite(within())).unwrap();
        assert_sound(&fitted.changes);
        assert!(uses(&fitted, "scale-integer-product") && fitted.after.hazards.is_empty(), "{fitted}");
        let mut advice = fitted.after.on_cpu.iter().flat_map(|op| &op.advice);
        assert!(
            fitted.after.cpu_ops > 0 && advice.all(|it| it.step != Step::Source || it.text.contains("float model")),
            "{fitted}"
        );
    }
}

#[test]
fn integer_sums_are_scaled_ahead_of_an_amplifier_too() {
    // The two factors ahead of the layer would merge, so the model is tried for amplification.
    let layer =
        DYNAMIC_LAYER.replace("x : 2,64;", "x : 2,64; a = Mul x 0.3; b = Mul a 0.7;").replace("Linear x", "Linear b");
    let model = onnx(&layer.replace("return y", "g = Mul y 1e6; o = Sin g; return o"));
    let fitted = inseam::fit(&model, &on("ort-nnapi").advice(false).rewrite(within(0.0, 1.0))).unwrap();
    assert!(fitted.changes.notes.iter().any(|note| note.contains("amplifies rounding")), "{fitted}");
    assert!(uses(&fitted, "scale-integer-product"), "{fitted}");
}

/// The same with a convolution, for which ONNX Runtime has no op that scales its own sums.
const DYNAMIC_CONV: &str = "x : 1,16,4,4; q s z = DynamicQuantizeLinear x; w = Expand uint8:[90,120,255] [2,16,3,3];\
                            m = ConvInteger q w z; c = Cast m to=1; f = Mul s 0.01; y = Mul c f; return y";

#[test]
fn the_sums_of_an_integer_convolution_are_shrunk_on_the_cpu() {
    for target in ["ort-nnapi", "ort-coreml"] {
        let (model, options) = (onnx(DYNAMIC_CONV), on(target).rewrite(within(0.0, 1.0)));
        assert_eq!(inseam::explain(&model, &options).unwrap().placement.hazards.len(), 1, "{target}");
        let fitted = inseam::fit(&model, &options).unwrap();
        assert_sound(&fitted.changes);
        assert!(uses(&fitted, "shrink-integer-sums") && fitted.after.hazards.is_empty(), "{fitted}");
        assert!(fitted.changes.device.as_ref().is_some_and(|device| device.largest_deviation < 0.01), "{fitted}");
        assert!(fitted.after.on_cpu.iter().all(|op| op.advice.as_ref().unwrap().text.contains("Fit the float model")));

        let again = inseam::fit(&fitted.model, &options).unwrap();
        assert!(again.changes.rewrites.is_empty() && again.changes.dropped.is_empty(), "{again}");
    }
}

#[test]
fn once_one_layer_overflows_all_are_shrunk_but_those_of_a_fused_kernel() {
    let shrunk = |target: &str, second: &str| {
        let first = "x : 1,16,8; q s z = DynamicQuantizeLinear x; w = Expand uint8:[90,120,255] [2,16,3];\
                     m = ConvInteger q w z; c = Cast m to=1; f = Mul s 0.01; y = Mul c f";
        let text = format!(
            "{first}; u : {second}; p t o = DynamicQuantizeLinear u; v = Expand uint8:1 [2,{}];\
             n = ConvInteger p v o; d = Cast n to=1; g = Mul t 0.01; r = Mul d g; return y r",
            &second[2..]
        );
        let fitted = inseam::fit(&onnx(&text), &on(target).rewrite(within(0.0, 1.0))).unwrap();
        assert!(fitted.after.hazards.is_empty(), "{fitted}");
        fitted.changes.rewrites.iter().find(|used| used.name == "shrink-integer-sums").map(|used| used.count)
    };
    // QNN fuses such a layer only in two dimensions.
    assert_eq!([shrunk("ort-coreml", "1,2,2,2"), shrunk("ort-qnn", "1,2,2")], [Some(2); 2]);
    assert_eq!(shrunk("ort-qnn", "1,2,2,2"), Some(1));
}

#[test]
fn integer_sums_that_float16_holds_are_not_shrunk() {
    let model = onnx(&DYNAMIC_CONV.replace("90,120,255", "0,1,2"));
    let fitted = inseam::fit(&model, &on("ort-coreml").rewrite(within(0.0, 1.0))).unwrap();
    assert!(!uses(&fitted, "shrink-integer-sums") && fitted.after.hazards.is_empty(), "{fitted}");
}

#[test]
fn a_norm_that_may_not_be_repaired_ahead_of_a_quantization_asks_for_the_float_model() {
    let layer = "q t z = DynamicQuantizeLinear y; o = DequantizeLinear q t z; return o";
    let model = onnx(&RMS_NORM.replace("return y", layer));
    let fitted = inseam::fit(&model, &device("DynamicQuantizeLinear").rewrite(within(0.0, 3000.0))).unwrap();
    let [hazard] = &fitted.after.hazards[..] else { panic!("{fitted}") };
    assert!(hazard.name == "s" && hazard.advice.starts_with("Fit the float model"), "{hazard:?}");
}

#[test]
fn what_a_fused_kernel_never_forms_cannot_overflow() {
    let hazards = |text: &str| {
        let placement = inseam::explain(&onnx(text), &on("ort-qnn").rewrite(within(0.0, 1.0))).unwrap().placement;
        (placement.cpu_ops, Vec::from_iter(placement.hazards.into_iter().map(|it| (it.name, it.kind))))
    };
    assert_eq!(hazards(DYNAMIC_LAYER), (0, vec![]));
    // The kernel's own result is float16.
    assert_eq!(hazards(&DYNAMIC_LAYER.replace("0.01", "100.0")), (0, vec![("y".into(), "overflow".into())]));
}

#[test]
fn an_op_that_causes_little_of_the_error_is_not_blamed_for_it() {
    // Each step multiplies an error by up to 5. The last sum, which cancels, is far off by itself but adds less.
    let steps = (0..12).map(|at| format!("m{at} = Mul x{at} 5.0; x{} = Sin m{at};", at + 1));
    let text = format!(
        "x : 64; x0 = Reshape x [8,8]; {} a = Add x12 64.0; y = Sub a 64.0; return y",
        String::from_iter(steps)
    );
    let hazards = inseam::explain(&onnx(&text), &device("Tan")).unwrap().placement.hazards;
    let [hazard] = &hazards[..] else { panic!("{hazards:?}") };
    assert_eq!((&*hazard.name, &*hazard.kind), ("m0", "amplification"), "{hazard:?}");
    assert!(!hazard.advice.contains("--pin"), "{}", hazard.advice);
}

#[test]
fn an_overflow_in_a_widened_table_is_found_however_large_that_is() {
    let hazard = |rows: usize| {
        let model = crate::advising::with_weights(&format!(
            "table : uint8 {rows},1000; ids : int32 4; wide = Cast table to=1; large = Mul wide 1000.0;\
             found = Gather large ids; y = Sin found; return y"
        ));
        inseam::explain(&model, &device("Cos")).unwrap().placement.hazards.remove(0).op
    };
    assert_eq!([100, 9000].map(hazard), ["Mul", "Mul"]);
}
