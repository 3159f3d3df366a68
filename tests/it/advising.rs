//! Each piece of advice is given where it is true, and only there.

use inseam::{Advice, FitOptions, Inputs, Model, Objective, RewriteClass, RewriteOptions, Rules, State, Step};
use inseam_ir::DType::{F32, I8, I32, I64, U8};
use inseam_ir::{Attrs, Def, Dim, Element, GraphId, Node, Tensor, TensorType, Value};

use crate::example::patch_attention;
use crate::fitting::{GPU, looping, on, recurrent};
use crate::listing;
use crate::sketch::Sketch;

fn with(rewrite: RewriteOptions) -> FitOptions {
    on(GPU).rewrite(rewrite)
}

fn advice_on(model: &Model, options: &FitOptions, op: &str) -> Advice {
    let placement = inseam::explain(model, options).unwrap().placement;
    let mut findings = placement.on_cpu.iter().chain(&placement.miscomputed);
    findings.find(|finding| finding.op == op).unwrap_or_else(|| panic!("{placement}")).advice.clone().unwrap()
}

/// `fit` leaves ops under `options` and advises `text`. With `advised`, which follows that, a verified fit is whole.
#[track_caller]
fn assert_cure(model: &Model, options: FitOptions, text: &str, advised: FitOptions) {
    let fitted = inseam::fit(model, &options).unwrap();
    assert!(fitted.after.cpu_ops > 0);
    for advice in fitted.after.on_cpu.iter().map(|finding| finding.advice.as_ref().unwrap()) {
        assert!(advice.step == Step::Flags && advice.text.starts_with(text), "{fitted}");
    }
    assert!(inseam::fit(model, &advised).unwrap().after.is_whole());
}

fn one_op(op: &str, attrs: Attrs) -> Model {
    let mut s = Sketch::default();
    let x = s.input("x", F32, &[1, 8]);
    let y = s.op_with(op, &[x], attrs);
    s.into_model(&y)
}

#[test]
fn plain_fit_is_advised_where_it_suffices_and_only_on_request() {
    let explained = |options| inseam::explain(&patch_attention(), &options).unwrap().placement.on_cpu;
    let findings = explained(on(GPU));
    assert!(findings.len() > 5 && findings.iter().all(|finding| finding.advice.as_ref().unwrap().step == Step::Fit));
    assert!(explained(on(GPU).advice(false)).iter().all(|finding| finding.advice.is_none()));
}

#[test]
fn a_limit_that_the_user_set_is_named_only_for_the_ops_that_it_holds_back() {
    let (model, kept) = (patch_attention(), with(RewriteOptions::new().keep("STRIDED_SLICE").skip_rule("split-op")));
    assert_eq!(advice_on(&model, &kept, "UNPACK").step, Step::Fit);
    assert_cure(&model, kept, "`inseam fit` without --keep cures", on(GPU));
}

fn scaled_ids(name: &str, factor: f64) -> Model {
    let mut s = Sketch::default();
    let ids = s.input(name, I32, &[1, 4]);
    let operands = [s.op_as("CAST", &[ids], I64), s.constant(I64, &[], &[factor])];
    let scaled = s.op("MUL", &operands);
    let y = s.op_as("CAST", &[scaled], I32);
    s.into_model(&[y])
}

#[test]
fn a_range_is_advised_only_if_one_would_do() {
    let within = |high| with(RewriteOptions::new().inputs(Inputs::new().range("ids", 0.0, high)));
    assert_cure(&scaled_ids("ids", 1e3), on(GPU), "`inseam fit --range ids=0:65535`", within(65535.0));
    assert_cure(&scaled_ids("ids", 1e6), on(GPU), "`inseam fit --range ids=0:255`", within(255.0));
    assert_eq!(advice_on(&scaled_ids("ids", 1e12), &on(GPU), "MUL").step, Step::Source);
}

#[test]
fn a_name_in_a_flag_is_quoted_for_the_shell() {
    let advice = advice_on(&scaled_ids("it's $(x)", 1e3), &on(GPU), "MUL");
    assert_eq!(advice.flags, ["--range", "it's $(x)=0:65535"]);
    assert!(advice.text.contains(r"--range 'it'\''s $(x)=0:65535'"), "{}", advice.text);
}

#[test]
fn a_value_is_advised_for_the_count_of_a_loop_and_not_for_its_data() {
    let pinned = with(RewriteOptions::new().inputs(Inputs::new().value("count", [1.0])));
    assert_cure(&looping(|s| s.input("count", I32, &[])), on(GPU), "`inseam fit --value count=1`", pinned);
}

#[test]
fn a_shape_is_advised_where_it_lets_ops_fold() {
    let mut s = Sketch::default();
    let x = s.graph.add_input("x", TensorType::new(F32, [Dim::Unknown, 4.into()]));
    let shape = s.op_with("SHAPE", &[x], Attrs::new().with("out_type", "INT32"))[0];
    let lengths = s.op_as("CAST", &[shape], F32);
    let axis = s.ints(&[0]);
    let total = s.op("SUM", &[lengths, axis]);
    let y = s.op("MUL", &[x, total]);
    let pinned = on("xnnpack").rewrite(RewriteOptions::new().inputs(Inputs::new().shape("x", [1, 4])));
    assert_cure(&s.into_model(&[y]), on("xnnpack"), "`inseam fit --shape x=1x4`", pinned);
}

#[test]
fn explicit_state_is_advised_once() {
    let explicit = with(RewriteOptions::new().state(State::Explicit));
    let in_variables = || with(RewriteOptions::new().state(State::Variables));
    assert_cure(&recurrent(), in_variables(), "`inseam fit --explicit-state`", explicit);
    assert_eq!(inseam::fit(&recurrent(), &in_variables()).unwrap().to_string().matches("--explicit-state").count(), 1);
}

#[test]
fn a_flag_is_advised_for_an_op_that_fit_takes_to_the_device_with_its_state() {
    let mut s = Sketch::default();
    let operands =
        [s.input("x", F32, &[1, 4]), s.graph.add_value(Value::new("h", TensorType::new(F32, [1, 4]), Def::State))];
    let operands = [s.op("ADD", &operands), s.constant(I32, &[], &[0.0])];
    let row = s.op("GATHER", &operands);
    let y = ["TANH", "EXP", "SIN"].iter().fold(row, |x, op| s.op(op, &[x]));
    assert_eq!(advice_on(&s.into_model(&[y]), &on(GPU), "ADD").flags, ["--explicit-state"]);
}

#[test]
fn a_looser_class_is_advised_where_it_has_a_rewrite() {
    let folder = tempfile::tempdir().unwrap();
    let [path, rules] = ["toy.toml", "toy.rules"].map(|name| folder.path().join(name));
    let costs = "{ overhead = 1, macs_per_us = 1, arithmetic_per_us = 1, bytes_per_us = 1 }";
    let accepted = "accept = [{ ops = ['TANH', 'MUL', 'ADD'] }]\nobjective = 'placement'";
    let file = format!("format = 1\ndialect = 'tflite'\n{accepted}\n[cost]\ndevice = [{costs}]\nhost = [{costs}]");
    std::fs::write(&path, file).unwrap();
    let rule = "alternative approximate soft \"A test.\"\n  match ABS(x)\n  into MUL(x, TANH(MUL(x, 1000.0)))";
    std::fs::write(&rules, format!("format 1\ndialect tflite\n{rule}\n")).unwrap();
    let [exact, usual, loose] = [RewriteClass::Exact, RewriteClass::Rounding, RewriteClass::Approximate].map(|class| {
        on(path.to_str().unwrap()).rewrite(RewriteOptions::new().class(class).rules(Rules::new().file(&rules).unwrap()))
    });
    assert_cure(&one_op("ABS", Attrs::new()), usual.clone(), "`inseam fit --approximate`", loose);
    assert_cure(&one_op("GELU", Attrs::new().with("approximate", true)), exact, "`inseam fit` without --exact", usual);
}

#[test]
fn a_move_that_saves_no_time_is_called_that() {
    let mut s = Sketch::default();
    let x = s.input("x", F32, &[16, 4]);
    let rows = s.op_with("UNPACK", &[x], Attrs::new().with("num", 16));
    let (model, options) = (s.into_model(&rows), on("xnnpack"));
    let text = "`inseam fit --objective placement` cures this. By the estimate, that saves no time.";
    assert_cure(&model, options.clone(), text, options.objective(Objective::Placement));
}

#[test]
fn what_no_flag_cures_gets_a_change_that_follows_from_its_cause() {
    let source = |model: &Model, target: &str, op: &str, text: &str| {
        let advice = advice_on(model, &on(target), op);
        assert!(advice.step == Step::Source && advice.flags.is_empty() && advice.text.contains(text), "{advice:?}");
    };
    source(&patch_attention(), "ethos-u55", "SOFTMAX", "fully quantized");

    let mut s = Sketch::default();
    let x = s.input("pixels", F32, &[1, 8]);
    let y = s.op_as("QUANTIZE", &[x], Element::quantized(I8, 0.1, 0));
    let coarse = s.op_as("QUANTIZE", &[x], Element::quantized(I8, 0.3, 0));
    source(&s.into_model(&[y, coarse]), "ethos-u55", "QUANTIZE", "input `pixels` as int8");

    let mut s = Sketch::default();
    let x = s.input("x", F32, &[1, 8]);
    let x = s.op("TANH", &[x]);
    let x = s.op("ABS", &[x]);
    let custom = Node { has_effects: true, ..Node::new("custom.Mystery", [x]) };
    let x = s.graph.add_op(custom, [TensorType::new(F32, [1, 8])]);
    let y = s.op("LOGISTIC", &x);
    let model = s.into_model(&[y]);
    source(&model, GPU, "custom.Mystery", "does not know what this op computes");
    assert_eq!(advice_on(&model, &on(GPU), "LOGISTIC").step, Step::Neighbours);
}

#[test]
fn the_overview_has_the_deployable_targets_of_the_format() {
    let overview = inseam::overview(&patch_attention(), &RewriteOptions::new()).unwrap();
    let row = |name: &str| overview.targets.iter().find(|row| row.target == name);
    let explained = inseam::explain(&patch_attention(), &on(GPU)).unwrap().placement;
    assert_eq!(row(GPU).unwrap().placement.cpu_ops, explained.cpu_ops);
    assert!(row("xnnpack").is_some() && row("ort-qnn").is_none() && row("tac-gpu").is_none(), "{overview}");
}

#[test]
fn a_device_without_floats_is_never_advised_float_inputs() {
    let mut s = Sketch::default();
    let x = s.input("pixels", Element::quantized(I8, 0.1, 0), &[1, 8]);
    let x = s.op_as("DEQUANTIZE", &[x], F32);
    let y = s.op_with("SOFTMAX", &[x], Attrs::new().with("beta", 1.0));
    let advice = advice_on(&s.into_model(&y), &on("ethos-u55"), "DEQUANTIZE");
    assert!(!advice.text.contains("as float32"), "{advice:?}");
}

#[test]
fn random_numbers_are_not_taken_for_state() {
    let model = listing::model(17, "x : 1,8\nr = RandomNormalLike x\ny = Add x r\nreturn y");
    assert!(advice_on(&model, &on("ort-nnapi"), "RandomNormalLike").text.contains("drawing random numbers"));
}

#[test]
fn many_reasons_that_end_in_one_demand_share_a_line() {
    let lines = |count: usize| {
        let inputs = String::from_iter((0..count).map(|n| format!("x{n} : n,{}\n", n + 2)));
        let ops = String::from_iter((0..count).map(|n| format!("y{n} = Tanh x{n}\n")));
        let outputs = String::from_iter((0..count).map(|n| format!(" y{n}")));
        let model = listing::model(17, &format!("{inputs}{ops}return{outputs}"));
        let text = inseam::explain(&model, &on("ort-qnn").advice(false)).unwrap().to_string();
        Vec::from_iter(
            text.lines().filter(|line| line.contains("; the device takes static")).map(|line| line.trim().to_string()),
        )
    };
    assert_eq!(lines(3).len(), 3);
    assert_eq!(lines(6), ["6 × Tanh  operand 0 is float32[n, 2], or the like; the device takes static shapes"]);
}

#[test]
fn a_skipped_rule_is_named_although_the_trial_fit_meets_the_same_long_graph() {
    let mut s = Sketch::default();
    let (x, update, start) = (s.input("x", F32, &[1, 8, 4]), s.input("row", F32, &[1, 1, 4]), s.input("at", I32, &[3]));
    let y = s.op("DYNAMIC_UPDATE_SLICE", &[x, update, start]);
    let y = (0..40).fold(y, |y, _| s.op("TANH", &[y]));
    let skipping = on("litert-qualcomm").rewrite(RewriteOptions::new().skip_rule("update-as-select"));
    assert_cure(&s.into_model(&[y]), skipping, "`inseam fit` without --skip-rule cures", on("litert-qualcomm"));
}

/// The listing, with constants in place of its first inputs that are bytes.
pub fn with_weights(text: &str) -> Model {
    let mut module = listing::module(17, &text.replace(';', "\n"));
    let graph = &mut module[GraphId::MAIN];
    let mut weights = graph.inputs().to_vec();
    graph.set_inputs(weights.split_off(weights.partition_point(|&input| graph[input].ty.dtype() == U8)));
    for weights in weights {
        let shape = graph[weights].ty.shape().unwrap();
        let count = shape.iter().product::<usize>();
        let mut bytes = Vec::from_iter(0..251u8).repeat(count.div_ceil(251));
        bytes.truncate(count);
        graph.value_mut(weights).def = Def::Constant((&Tensor::from_vec(U8, shape, bytes)).into());
    }
    listing::model_of(17, module)
}

#[test]
fn a_large_table_is_widened_only_with_the_growth_that_is_advised() {
    let model =
        with_weights("table : uint8 6000,1000; ids : int32 4; rows = Gather table ids; y = Cast rows to=1; return y");
    let roomy = on("ort-qnn").rewrite(RewriteOptions::new().max_growth(5.0));
    assert_cure(&model, on("ort-qnn"), "`inseam fit --max-growth ", roomy);
}

fn extending(target: &str, tables: &str) -> FitOptions {
    let file = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
    std::fs::write(&file, format!("format = 1\ndescription = 'test'\nextends = '{target}'\n{tables}")).unwrap();
    on(file.path().to_str().unwrap())
}

#[test]
fn a_tied_table_is_stored_once() {
    let text =
        "table : 9000,1000; ids : int64 1,4; rows = Gather table ids; t = Transpose table; y = MatMul rows t; return y";
    let mut module = listing::module(17, &text.replace(';', "\n"));
    let graph = &mut module[GraphId::MAIN];
    let [table, ids] = graph.inputs()[..] else { unreachable!() };
    graph.set_inputs(vec![ids]);
    graph.value_mut(table).def =
        Def::Constant((&Tensor::from_vec(F32, vec![9000, 1000], vec![0.5f32; 9_000_000])).into());
    let model = listing::model_of(17, module);
    let fitted = inseam::fit(&model, &on("ort-nnapi").rewrite(RewriteOptions::new().verify(false))).unwrap();
    assert!(fitted.after.cpu_ops < fitted.before.cpu_ops, "{fitted}");
    assert_eq!(fitted.model.to_bytes().unwrap().len() / 1_000_000, 36);
}

#[test]
fn a_huge_table_is_not_widened_for_being_a_small_share_of_the_model() {
    let model = with_weights(
        "table : uint8 12000,1000; w : uint8 1000,30000; ids : int32 4; x : 1,1000; rows = Gather table ids;\
         y = Cast rows to=1; q s z = DynamicQuantizeLinear x; m = MatMulInteger q w z; t = Cos x; return y m t",
    );
    let megabytes = |(growth, finding): (f64, &str)| {
        let options = extending("ort-qnn", finding).rewrite(RewriteOptions::new().max_growth(growth).verify(false));
        inseam::fit(&model, &options.advice(false)).unwrap().model.to_bytes().unwrap().len() / 1_000_000
    };
    // Nor because some other op keeps the model from loading.
    let fatal = "[[fatal]]\nops = ['Cos']\nkind = 'op'\nreason = 'it fails'";
    assert_eq!([(2.0, ""), (2.0, fatal), (4.0, "")].map(megabytes), [42, 42, 78]);
}

#[test]
fn dequantized_weights_are_folded_only_if_they_could_be_taken() {
    let is_declined = |columns: usize| {
        let text = format!(
            "w : uint8 128,{columns}; x : 1,128; f = DequantizeLinear w 0.5;\
             y = MatMul x f; return y"
        );
        let options = on("ort-coreml").why("DequantizeLinear").advice(false);
        format!("{:?}", inseam::explain(&with_weights(&text), &options).unwrap().attempts)
            .contains("declined: with those")
    };
    assert_eq!([8 << 10, 48 << 10].map(is_declined), [false, true]);
}

#[test]
fn a_layer_is_rewritten_around_weights_that_must_stay_quantized() {
    let model =
        with_weights("w : uint8 128,49152; x : 2,3,128; f = DequantizeLinear w 0.00001; y = MatMul x f; return y");
    let options =
        extending("ort-nnapi", "[[refuse]]\nops = ['DequantizeLinear']\nkind = 'type'\nreason = 'it is refused'");
    let fitted = inseam::fit(&model, &options.advice(false)).unwrap();
    assert!(fitted.before.cpu_ops > 0 && fitted.after.is_whole(), "{fitted}");
    assert!(fitted.model.to_bytes().unwrap().len() < 7_000_000);
}

#[test]
fn wider_weights_for_integer_layers_are_made_only_if_they_could_be_taken() {
    let explained = |columns: usize| {
        let text = format!(
            "w : uint8 128,{columns}; x : 1,128; q s z = DynamicQuantizeLinear x; m = MatMulInteger q w z;\
                            y = Cast m to=1; return y"
        );
        let explained = inseam::explain(&with_weights(&text), &on("ort-webgpu").why("#1")).unwrap();
        let is_declined = format!("{:?}", explained.attempts).contains("declined: with those like it");
        let layer = explained.placement.on_cpu.into_iter().find(|finding| finding.op == "MatMulInteger");
        (layer.unwrap().advice.unwrap(), is_declined)
    };
    let [(few, is_few_declined), (many, is_many_declined)] = [8 << 10, 96 << 10].map(explained);
    assert!(few.flags.iter().any(|flag| flag.contains("--max-growth")) && !is_few_declined, "{few:?}");
    assert!(many.step == Step::Source && many.text.contains("Fit the float model") && is_many_declined, "{many:?}");
}

#[test]
fn a_later_opset_is_advised_for_a_form_or_an_op_that_only_that_has() {
    let file = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
    let rates = |overhead| {
        format!("[{{ overhead = {overhead}, macs_per_us = 99, arithmetic_per_us = 99, bytes_per_us = 99 }}]")
    };
    let cost = format!("[cost]\ndevice = {}\nhost = {}", rates(1), rates(9));
    std::fs::write(
        &file,
        format!("format = 1\ndialect = 'onnx'\nobjective = 'placement'\n[[accept]]\nops = ['Gelu']\n{cost}"),
    )
    .unwrap();
    let gelu = "x : 1,8; d = Div x 1.4142135; e = Erf d; a = Add e 1.0; m = Mul x a; y = Mul m 0.5; return y";
    let shuffle = "x : n,4,h,w; y = DepthToSpace x blocksize=2; return y";
    for (opset, text, target) in [(10, shuffle, "ort-webgpu"), (17, gelu, file.path().to_str().unwrap())] {
        let raised = on(target).rewrite(RewriteOptions::new().opset(21));
        assert_cure(
            &listing::model(opset, &text.replace(';', "\n")),
            on(target),
            "`inseam fit --opset 21` cures",
            raised,
        );
    }
}
