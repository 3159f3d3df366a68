//! `fit` and `explain` on small models, with the shipped targets. Every result is verified.
//!
//! A test that only needs a graph and what becomes of it is a file in `crates/cli/tests/files`.

use inseam::{FitOptions, Fitted, Model, Objective, RewriteClass, RewriteOptions, State, Target};
use inseam_ir::{
    Attrs,
    DType::{F32, I8, I32},
    Def, Element, Node, TensorType, Value, ValueId,
};
use inseam_ops::Dialect;
use inseam_tflite::Tflite;

use crate::example::patch_attention;
use crate::sketch::Sketch;
use crate::{assert_sound, ops};

pub const GPU: &str = "litert-gpu";

pub fn on(target: &str) -> FitOptions {
    FitOptions::new(Target::open(target).unwrap())
}

fn fit_with(model: &Model, options: FitOptions) -> Fitted {
    let fitted = inseam::fit(model, &options).unwrap();
    assert_sound(&fitted.changes);
    fitted
}

fn fit(model: &Model, target: &str, rewrite: RewriteOptions) -> Fitted {
    fit_with(model, on(target).rewrite(rewrite))
}

#[test]
fn the_example_is_current_and_becomes_whole() {
    let model = patch_attention();
    let stored = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/patch_attention.tflite")).unwrap();
    assert!(stored == model.to_bytes().unwrap(), "run `cargo run -p inseam --example make_example`");
    let fitted = fit(&model, GPU, RewriteOptions::new().class(RewriteClass::Exact));
    assert!(fitted.before.cpu_ops > 5 && fitted.after.is_whole(), "{fitted}");
    assert_eq!(inseam::explain(&fitted.model, &on(GPU)).unwrap().placement.cpu_ops, 0);
}

#[test]
fn fitting_is_deterministic_and_settles() {
    let bytes = |model: &Model| fit(model, GPU, RewriteOptions::new()).model.to_bytes().unwrap();
    let once = bytes(&patch_attention());
    assert!(once == bytes(&patch_attention()) && once == bytes(&Model::from_bytes(once.clone()).unwrap()));
}

#[test]
fn kept_ops_and_skipped_rewrites_stay() {
    let kept = fit(&patch_attention(), GPU, RewriteOptions::new().keep("unpack"));
    assert!(ops(&kept.model).contains("UNPACK") && !kept.after.is_whole());
    let skipped = fit(&patch_attention(), GPU, RewriteOptions::new().skip_rule("reduce-rank"));
    assert!(skipped.changes.rewrites.iter().all(|rewrite| rewrite.name != "reduce-rank"));
}

#[test]
fn explain_gives_reasons_and_a_bound() {
    let explanation = inseam::explain(&patch_attention(), &on(GPU)).unwrap();
    let kind_of = |op: &str| &explanation.placement.on_cpu.iter().find(|finding| finding.op == op).unwrap().kind;
    assert_eq!(
        [kind_of("UNPACK"), kind_of("STRIDED_SLICE"), kind_of("FULLY_CONNECTED")],
        ["rank", "attribute", "partition"]
    );
    let fitted = fit_with(&patch_attention(), on(GPU).objective(Objective::Latency));
    assert!(
        0.0 < explanation.lower_bound_microseconds
            && explanation.lower_bound_microseconds <= fitted.after.estimated_microseconds
    );
    assert!(fitted.after.estimated_microseconds <= fitted.before.estimated_microseconds);
}

#[test]
fn a_second_device_takes_what_the_first_leaves() {
    let placement =
        inseam::explain(&patch_attention(), &on(GPU).then(Target::open("xnnpack").unwrap())).unwrap().placement;
    assert!(placement.devices.iter().all(|device| device.ops > 0));
    assert_eq!(
        placement.devices.iter().map(|device| device.ops).sum::<usize>() + placement.cpu_ops,
        patch_attention().op_count()
    );
}

#[test]
fn an_island_without_a_quantized_op_becomes_an_exact_table() {
    let mut s = Sketch::default();
    let x = s.input("x", Element::quantized(I8, 0.05, -128), &[1, 4, 4, 8]);
    let real = s.op_as("DEQUANTIZE", &[x], F32);
    let real = s.op("SQRT", &[real]);
    let y = s.op_as("QUANTIZE", &[real], Element::quantized(I8, 0.015, -128));
    let (model, options) =
        (s.into_model(&[y]), on("ethos-u55").rewrite(RewriteOptions::new().class(RewriteClass::Exact)));
    let lean = inseam::fit(&model, &options).unwrap();
    assert!(lean.after.memory.peak_bytes <= lean.before.memory.peak_bytes, "{lean}");
    let root = inseam::fit(&model, &options.max_memory(1 << 20)).unwrap();
    assert_sound(&root.changes);
    assert!(root.after.is_whole() && ops(&root.model).contains("CONV_2D"), "{root}");
}

/// Applies `tanh` as often as `count` says, which is a constant or an input.
pub fn looping(count: impl FnOnce(&mut Sketch) -> ValueId) -> Model {
    let (mut s, mut condition, mut body) = (Sketch::default(), Sketch::default(), Sketch::default());
    let [[left, _], [body_left, body_x]] =
        [&mut condition, &mut body].map(|sketch| [sketch.input("left", I32, &[]), sketch.input("x", F32, &[1, 4])]);
    let (zero, one) = (condition.constant(I32, &[], &[0.0]), body.constant(I32, &[], &[1.0]));
    let (goes_on, next) =
        (condition.op("GREATER", &[left, zero]), [body.op("SUB", &[body_left, one]), body.op("TANH", &[body_x])]);
    let state = [count(&mut s), s.input("x", F32, &[1, 4])];
    let results = s.control("WHILE", &state, [condition.into_graph(&[goes_on]), body.into_graph(&next)], &state);
    s.into_model(&results[1..])
}

pub fn recurrent() -> Model {
    let mut s = Sketch::default();
    let state = s.graph.add_value(Value::new("hidden", TensorType::new(F32, [1, 4]), Def::State));
    let operands = [s.input("x", F32, &[1, 3, 4]), s.weights(&[4, 4]), s.weights(&[4, 4]), s.weights(&[4]), state];
    let node = Node::new("UNIDIRECTIONAL_SEQUENCE_RNN", operands)
        .with_attrs(Attrs::new().with("fused_activation_function", "TANH"));
    let node = Node { has_effects: true, ..Tflite.schema(&node.op).unwrap().complete(node).unwrap() };
    let y = s.graph.add_op(node, [TensorType::new(F32, [1, 3, 4])]);
    s.into_model(&y)
}

#[test]
fn state_survives_unless_a_flag_says_otherwise() {
    let explanation = inseam::explain(&recurrent(), &on(GPU)).unwrap();
    assert!(explanation.placement.load_failure.is_some() && explanation.suggestions[0].contains("--explicit-state"));
    let kept = fit(&recurrent(), GPU, RewriteOptions::new());
    assert!(kept.after.load_failure.is_some() && ops(&kept.model) == "UNIDIRECTIONAL_SEQUENCE_RNN", "{kept}");
    let moved = fit(&recurrent(), GPU, RewriteOptions::new().state(State::Variables));
    assert!(moved.after.load_failure.is_none() && ops(&moved.model).contains("ASSIGN_VARIABLE"), "{moved}");
    let exact = fit(&recurrent(), GPU, RewriteOptions::new().class(RewriteClass::Exact));
    assert_eq!(ops(&exact.model), "UNIDIRECTIONAL_SEQUENCE_RNN");
    for state in [State::Explicit, State::Reset] {
        assert!(fit(&recurrent(), GPU, RewriteOptions::new().state(state)).after.is_whole());
    }
    assert_eq!(ops(&fit(&recurrent(), "xnnpack", RewriteOptions::new()).model), "UNIDIRECTIONAL_SEQUENCE_RNN");
}

#[test]
fn values_past_half_precision_are_a_hazard() {
    let hazards = |factor: f64, target: &str| {
        let mut s = Sketch::default();
        let operands = [s.input("x", F32, &[1, 8]), s.constant(F32, &[], &[factor])];
        let y = s.op("MUL", &operands);
        fit(&s.into_model(&[y]), target, RewriteOptions::new()).after.hazards.len()
    };
    assert_eq!([hazards(1e6, GPU), hazards(2.0, GPU), hazards(1e6, "xnnpack")], [1, 0, 0]);
}

#[test]
fn the_estimate_counts_the_trips_of_a_loop() {
    let [few, many] = [10.0, 100.0].map(|count| {
        let explained = inseam::explain(&looping(|s| s.constant(I32, &[], &[count])), &on("xnnpack").advice(false));
        explained.unwrap().placement.estimated_microseconds
    });
    assert!((8.0..10.0).contains(&(many / few)), "{few} and {many}");
}

#[test]
fn a_deep_graph_needs_no_deep_stack() {
    let mut s = Sketch::default();
    let x = s.input("x", F32, &[1, 4]);
    let y = ["SIN", "NEG", "NEG"].iter().cycle().take(6000).fold(x, |x, op| s.op(op, &[x]));
    let (model, options) = (s.into_model(&[y]), on(GPU).advice(false));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).stack_size(512 << 10).build().unwrap();
    assert_eq!(pool.install(|| inseam::fit(&model, &options)).unwrap().model.op_count(), 2000);
}

#[test]
fn a_branch_is_flattened_for_latency_only_if_every_call_gains() {
    let (mut s, mut costly, mut cheap) = (Sketch::default(), Sketch::default(), Sketch::default());
    let operands = [costly.input("x", F32, &[1, 64]), costly.weights(&[64, 64])];
    let (product, same) = (costly.op("FULLY_CONNECTED", &operands), cheap.input("x", F32, &[1, 64]));
    let negated = cheap.op("NEG", &[same]);
    let operands = [s.input("choice", inseam_ir::DType::Bool, &[1]), s.input("x", F32, &[1, 64])];
    let y = s.control("IF", &operands, [costly.into_graph(&[product]), cheap.into_graph(&[negated])], &operands[1..]);
    let model = s.into_model(&y);
    let keeps_branch = |target| ops(&fit(&model, target, RewriteOptions::new()).model).starts_with("IF");
    assert!(keeps_branch("xnnpack") && !keeps_branch(GPU));
}

#[test]
fn a_rewrite_for_latency_must_save_more_than_the_error_of_the_estimate() {
    let folder = tempfile::tempdir().unwrap();
    let [path, rules] = ["toy.toml", "toy.rules"].map(|name| folder.path().join(name));
    let rule = "alternative exact mirror \"A test.\"\n  match ABS(x)\n  into MAXIMUM(x, NEG(x))";
    std::fs::write(&rules, format!("format 1\ndialect tflite\n{rule}\n")).unwrap();
    let mut s = Sketch::default();
    let x = s.input("x", F32, &[1, 8]);
    let y = s.op("ABS", &[x]);
    let model = s.into_model(&[y]);
    let fitted = |overhead: u32| {
        let rates = "macs_per_us = 1e9, arithmetic_per_us = 1e9, bytes_per_us = 1e9";
        let costs = format!("[{{ overhead = 10, {rates} }}, {{ ops = ['ABS'], overhead = {overhead} }}]");
        let head = "format = 1\ndialect = 'tflite'\nany_op = true\nobjective = 'latency'";
        std::fs::write(&path, format!("{head}\n[cost]\ndevice = {costs}\nhost = {costs}")).unwrap();
        let rewrite = RewriteOptions::new().rules(inseam::Rules::new().file(&rules).unwrap());
        ops(&inseam::fit(&model, &on(path.to_str().unwrap()).rewrite(rewrite)).unwrap().model)
    };
    assert_eq!([fitted(21), fitted(23)], ["ABS", "NEG MAXIMUM"]);
}

#[test]
fn a_model_that_is_made_whole_at_a_high_price_gets_a_warning() {
    let folder = tempfile::tempdir().unwrap();
    let (path, model) = (folder.path().join("toy.toml"), crate::listing::model(17, "x : 4\ny = Ceil x\nreturn y"));
    let is_warned = |overhead: u32, objective| {
        let rates = "macs_per_us = 1e9, arithmetic_per_us = 1e9, bytes_per_us = 1e9";
        let costs = format!("device = [{{ overhead = {overhead}, {rates} }}]\nhost = [{{ overhead = 100, {rates} }}]");
        let accepted = "[[accept]]\nops = ['Floor', 'Neg']";
        std::fs::write(&path, format!("format = 1\ndialect = 'onnx'\n{accepted}\n[cost]\n{costs}")).unwrap();
        let warnings = fit_with(&model, on(path.to_str().unwrap()).objective(objective)).changes.warnings;
        warnings.iter().any(|warning| warning.contains("--objective latency"))
    };
    assert!(is_warned(100, Objective::Placement));
    assert!(!is_warned(50, Objective::Placement) && !is_warned(100, Objective::Latency));
}
