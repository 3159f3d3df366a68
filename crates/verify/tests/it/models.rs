//! Whole models against a baseline.

use std::collections::BTreeMap;

use inseam_ir::{
    Attrs, DType, Def, Dim, Graph, GraphId, Module, Node, Port, Signature, Tensor, TensorType, Value, ValueId,
};
use inseam_ops::Binary::*;
use inseam_ops::{Op, Unary};
use inseam_verify::{Baseline, Comparison, Mismatch, Settings, Unchecked, Weakness, first_inputs, output_labels};

use crate::toy::{Builder, Toy, floats, graph};

fn model(inputs: &[TensorType], body: impl FnOnce(&mut Builder, &[ValueId]) -> ValueId) -> Module {
    Module::new(graph(inputs, body))
}

fn scaled(ty: TensorType, factor: f64) -> Module {
    model(&[ty], |b, x| b.with(Mul, x[0], factor))
}

fn record(module: &Module) -> Baseline {
    Baseline::record(module, &Toy, &Settings::default()).unwrap()
}

fn compare(original: &Module, candidate: &Module, settings: &Settings) -> Comparison {
    Baseline::record(original, &Toy, settings).unwrap().compare(candidate, &Toy)
}

fn complaint(baseline: &Baseline, candidate: &Module) -> String {
    baseline.compare(candidate, &Toy).mismatch.expect("a mismatch").to_string()
}

fn setting<T>(name: &str, value: T) -> BTreeMap<String, T> {
    BTreeMap::from([(name.into(), value)])
}

fn sign(module: &mut Module, key: &str, graph: GraphId) {
    let port = |name: &str, value: ValueId| vec![Port { name: name.into(), value }];
    let (inputs, outputs) = (port("in", module[graph].inputs()[0]), port("out", module[graph].outputs()[0]));
    module.signatures.push(Signature { key: key.into(), graph, inputs, outputs, extra: Attrs::new() });
}

#[test]
fn the_tolerance_decides() {
    let [original, close, far] = [1.0, 1.00001, 1.01].map(|factor| scaled(floats(&[64]), factor));
    let comparison = compare(&original, &close, &Settings::default());
    assert!(comparison.is_same() && (0.9e-5..1.1e-5).contains(&comparison.difference.share));
    assert_eq!(comparison.output.as_deref(), Some("y"));
    assert_eq!(complaint(&record(&original), &far), "output `y` differs in call 1: 1.0e-2 of the peak");
    assert!(compare(&original, &far, &Settings { tolerance: Some(0.02), ..Settings::default() }).is_same());
    let exact = Settings { exact: true, ..Settings::default() };
    assert!(!compare(&original, &close, &exact).is_same() && compare(&original, &original, &exact).is_same());
}

#[test]
fn a_function_is_judged_like_a_model() {
    let baseline = record(&scaled(floats(&[64]), 1.0));
    assert!(baseline.compare_calls(|inputs| Ok(inputs.to_vec())).is_same());
    let mut first = None;
    let stuck = baseline.compare_calls(|inputs| Ok(first.get_or_insert_with(|| inputs.to_vec()).clone()));
    assert!(matches!(stuck.mismatch, Some(Mismatch::Output { call: 2, .. })));
}

#[test]
fn measuring_allows_any_difference_that_has_a_size() {
    let baseline = record(&scaled(floats(&[64]), 1.0));
    let far = baseline.measure(&scaled(floats(&[64]), 3.0), &Toy);
    assert!(far.is_same() && (far.difference.share - 2.0).abs() < 1e-6);
    assert!(!baseline.measure(&scaled(floats(&[64]), f64::NAN), &Toy).is_same());
}

#[test]
fn floats_have_both_signs_unless_that_gives_nan() {
    let absolute = model(&[floats(&[8])], |b, x| b.unary(Unary::Abs, x[0]));
    assert!(!record(&absolute).compare(&scaled(floats(&[8]), 1.0), &Toy).is_same());
    let logarithms = |factor: f64| {
        model(&[floats(&[64])], |b, x| {
            let logarithms = b.unary(Unary::Log, x[0]);
            let sum = b.sum(logarithms, 0);
            b.with(Mul, sum, factor)
        })
    };
    let baseline = record(&logarithms(1.0));
    assert!(baseline.weak_outputs().is_empty());
    assert!(complaint(&baseline, &logarithms(1.01)).starts_with("output `y` differs in call 1"));
}

#[test]
fn outputs_that_say_little_are_reported() {
    for (factor, weakness) in [(f64::NAN, Weakness::NeverFinite), (0.0, Weakness::Constant)] {
        let module = model(&[floats(&[4])], |b, x| {
            let product = b.with(Mul, x[0], factor);
            b.with(Add, product, 1.0)
        });
        assert_eq!(Vec::from_iter(record(&module).weak_outputs().iter().map(|weak| weak.weakness)), [weakness]);
    }
}

#[test]
fn indices_cover_the_table_that_they_reach() {
    let module = model(&[TensorType::new(DType::I64, [2, 100])], |b, x| {
        let (table, flat) = (b.weights(&[1000, 2], 1.0), b.op(Op::Reshape(vec![200.into()]), x));
        let indices = b.op_as(Op::Cast, &[flat], DType::I32);
        b.op(Op::Gather { axis: 0, batch_dims: 0 }, &[table, indices])
    });
    let indices = first_inputs(&module, GraphId::MAIN, &Toy, &Settings::default()).unwrap()[0].to_ints().unwrap();
    assert!(indices.iter().all(|index| (0..1000).contains(index)) && indices.iter().any(|&index| index > 900));
}

#[test]
fn a_fault_in_either_branch_is_caught() {
    let branching = |factors: [f64; 2]| {
        let mut module = Module::new(Graph::default());
        let branch = |factor| module.add_graph(graph(&[floats(&[4])], |b, x| b.with(Mul, x[0], factor)));
        let [then_branch, else_branch] = factors.map(branch);
        module[GraphId::MAIN] = graph(&[TensorType::scalar(DType::I32), floats(&[4])], |b, x| {
            let condition = b.with(Equal, x[0], 16000.0);
            b.declared(Op::If { then_branch, else_branch }, &[condition, x[1]], &[floats(&[4])])[0]
        });
        module
    };
    let baseline = record(&branching([2.0, 3.0]));
    assert_eq!(baseline.compare(&branching([2.0, 3.0]), &Toy).graphs_run.len(), 3);
    assert!(!baseline.compare(&branching([2.02, 3.0]), &Toy).is_same());
    assert!(!baseline.compare(&branching([2.0, 3.03]), &Toy).is_same());
}

#[test]
fn dynamic_inputs_take_several_shapes_and_stay_dynamic() {
    let dynamic = || TensorType::new(DType::F32, [Dim::Unknown, 3.into()]);
    let original = model(&[dynamic()], |b, x| b.sum(x[0], 0));
    let first_row_only = model(&[dynamic()], |b, x| {
        let first = b.0.add_constant(&Tensor::from_ints(DType::I32, vec![], &[0]));
        b.op(Op::Gather { axis: 0, batch_dims: 0 }, &[x[0], first])
    });
    assert!(complaint(&record(&original), &first_row_only).starts_with("output `y` differs in call 3"));
    let pinned = model(&[floats(&[5, 3])], |b, x| b.sum(x[0], 0));
    assert_eq!(
        complaint(&record(&original), &pinned),
        "the interface differs: input `x0` is float32[5, 3], not float32[?, 3]"
    );
    assert!(
        compare(&original, &pinned, &Settings { shapes: setting("x0", vec![5, 3]), ..Settings::default() }).is_same()
    );
}

#[test]
fn the_users_ranges_values_and_data_are_used() {
    let identity = scaled(floats(&[8]), 1.0);
    let absolute = model(&[floats(&[8])], |b, x| b.unary(Unary::Abs, x[0]));
    let positive = Tensor::filled(DType::F32, vec![8], 3.0);
    assert!(
        compare(&identity, &absolute, &Settings { ranges: setting("x0", (0.0, 9.0)), ..Settings::default() }).is_same()
    );
    assert!(
        compare(&identity, &absolute, &Settings { inputs: setting("x0", positive.clone()), ..Settings::default() })
            .is_same()
    );
    let product = model(&[floats(&[8]), floats(&[8])], |b, x| b.binary(Mul, x[0], x[1]));
    let pinned = Settings { values: setting("x1", positive), ..Settings::default() };
    assert!(compare(&product, &scaled(floats(&[8]), 3.0), &pinned).is_same());
    assert_eq!(complaint(&record(&product), &identity), "the interface differs: input `x1` is missing");
}

/// `y = x + state`, after which the state is `factor × y`.
fn accumulator(factor: f64) -> Module {
    model(&[floats(&[4])], |b, x| {
        let state = b.0.add_value(Value::new("state", floats(&[4]), Def::State));
        let sum = b.binary(Add, x[0], state);
        let next = b.with(Mul, sum, factor);
        b.declared(Op::Store, &[state, next], &[]);
        sum
    })
}

#[test]
fn state_counts_from_call_to_call() {
    let baseline = record(&accumulator(0.5));
    assert!(baseline.call_count() >= 3 && baseline.compare(&accumulator(0.5), &Toy).is_same());
    assert!(complaint(&baseline, &accumulator(0.6)).starts_with("output `y` differs in call 2"));
    let stateless = Settings { stateless: true, ..Settings::default() };
    assert!(compare(&accumulator(0.5), &scaled(floats(&[4]), 1.0), &stateless).is_same());
    assert!(!compare(&accumulator(0.5), &accumulator(0.5), &stateless).is_same());
}

#[test]
fn a_call_is_made_alone_unless_it_depends_on_state() {
    let plain = [1.0, 2.0].map(|factor| scaled(floats(&[64]), factor));
    let failing = |baseline: Baseline, candidate| baseline.compare(candidate, &Toy).mismatch.map(|it| it.call());
    assert_eq!(failing(record(&plain[0]).only(3), &plain[1]), Some(3));
    assert_eq!(failing(record(&plain[0]).only(3), &plain[0]), None);
    let stateful = accumulator(1.0);
    assert_eq!(failing(record(&stateful).only(3), &stateful), None);
}

#[test]
fn explicit_state_is_fed_back() {
    let explicit = |factor: f64| {
        let mut builder = Builder(graph(&[floats(&[4]), floats(&[4])], |b, x| b.binary(Add, x[0], x[1])));
        let sum = builder.0.outputs()[0];
        let next = builder.with(Mul, sum, factor);
        builder.0.set_outputs(vec![sum, next]);
        Module::new(builder.0)
    };
    let (baseline, zero) = (record(&accumulator(0.5)), BTreeMap::new());
    assert!(baseline.compare_with_explicit_state(&explicit(0.5), &Toy, &zero).is_same());
    assert!(!baseline.compare_with_explicit_state(&explicit(0.6), &Toy, &zero).is_same());
    let ones = BTreeMap::from([("x1".into(), Tensor::filled(DType::F32, vec![4], 1.0))]);
    assert!(!baseline.compare_with_explicit_state(&explicit(0.5), &Toy, &ones).is_same());
    assert_eq!(complaint(&baseline, &explicit(0.5)), "the interface differs: there is a new input `x1`");
}

#[test]
fn every_signature_is_called_and_must_stay() {
    let with_second = |factor: f64, key: &str| {
        let mut module = scaled(floats(&[4]), 1.0);
        let second = module.add_graph(scaled(floats(&[2]), factor).main().clone());
        sign(&mut module, key, second);
        module
    };
    let baseline = record(&with_second(2.0, "decode"));
    assert!(baseline.compare(&with_second(2.0, "decode"), &Toy).is_same());
    assert!(!baseline.compare(&with_second(2.1, "decode"), &Toy).is_same());
    assert_eq!(
        complaint(&baseline, &with_second(2.0, "other")),
        "the interface differs: signature `decode` is missing"
    );
    let mut renamed = with_second(2.0, "decode");
    renamed.signatures[0].outputs[0].name = "result".into();
    assert!(complaint(&baseline, &renamed).ends_with("output `y` is no longer `out` in signature `decode`"));
}

#[test]
fn what_cannot_run_is_unchecked_or_a_mismatch() {
    let custom = model(&[floats(&[2])], |b, x| b.0.add_op(Node::new("custom", [x[0]]), [floats(&[2])])[0]);
    assert!(matches!(Baseline::record(&custom, &Toy, &Settings::default()), Err(Unchecked::Unsupported(_))));
    let mut partly = scaled(floats(&[2]), 1.0);
    assert!(matches!(record(&partly).compare(&custom, &Toy).mismatch, Some(Mismatch::Fails { call: 1, .. })));
    let second = partly.add_graph(custom.main().clone());
    sign(&mut partly, "custom", second);
    assert_eq!(Vec::from_iter(record(&partly).skipped_entries().iter().map(|(graph, _)| *graph)), [second]);
    let huge = Baseline::record(&scaled(floats(&[1 << 20, 1 << 20]), 1.0), &Toy, &Settings::default());
    assert!(huge.unwrap_err().to_string().ends_with("is too large for seeded data"));
}

fn chain(factors: [f64; 3]) -> Module {
    let step = |b: &mut Builder, x: ValueId, (name, factor)| {
        let product = b.with(Mul, x, factor);
        b.named(name, product)
    };
    model(&[floats(&[32])], |b, x| ["a", "b", "c"].into_iter().zip(factors).fold(x[0], |x, next| step(b, x, next)))
}

#[test]
fn the_first_tensor_that_differs_is_named() {
    let original = chain([2.0, 3.0, 4.0]);
    let first = |candidate: &Module| record(&original).first_difference((&original, &Toy), (candidate, &Toy));
    assert_eq!(&*first(&chain([2.0, 3.1, 4.0])).unwrap().tensor, "b");
    assert_eq!(first(&original), None);
}

#[test]
fn what_both_models_compute_is_computed_once() {
    let projecting = |moves: bool, scale: f64| {
        Module::new(graph(&[floats(&[4, 300])], |b, x| {
            let flip = |x, _| b.op(Op::Transpose(vec![1, 0]), &[x]);
            let (x, weights) = ((0..2 * usize::from(moves)).fold(x[0], flip), b.weights(&[300, 300], scale));
            let (activations, rescaling) = Default::default();
            b.op(Op::MatMul { transpose_lhs: false, transpose_rhs: false, activations, rescaling }, &[x, weights])
        }))
    };
    let settings = Settings::default();
    let baseline = Baseline::record(&projecting(false, 1.0), &Toy, &settings).unwrap();
    assert!(!baseline.compare(&projecting(false, 1.01), &Toy).is_same());
    assert_eq!(settings.memo.recalled(), 0);
    assert!(baseline.compare(&projecting(true, 1.0), &Toy).is_same());
    assert_eq!(settings.memo.recalled(), baseline.call_count());
}

#[test]
fn empty_and_repeated_names_get_distinct_labels() {
    let mut graph = Graph::default();
    let values = ["a", "a", "", "a_1"].map(|name| graph.add_input(name, floats(&[1])));
    graph.set_outputs(values.to_vec());
    assert_eq!(output_labels(&graph), ["a", "a_1_", "output_2", "a_1"]);
}

#[test]
fn an_output_that_was_declared_without_a_shape_may_gain_its_own() {
    let declared = |ty: TensorType| {
        let mut module = scaled(floats(&[2, 3]), 2.0);
        let output = module.main().outputs()[0];
        module[GraphId::MAIN].value_mut(output).ty = ty;
        record(&module)
    };
    let shaped = scaled(floats(&[2, 3]), 2.0);
    assert!(declared(floats(&[])).compare(&shaped, &Toy).is_same());
    assert!(complaint(&declared(floats(&[6])), &shaped).starts_with("the interface differs"));
}
