use inseam_edit::{QuantizeOptions, Quantized, Skip, quantize};
use inseam_ir::{Attrs, DType, Graph, Module, Node, Tensor, TensorType};

use crate::models::*;

fn layer(op: &str, input: &[usize], weights: &Tensor, outputs: usize) -> Module {
    let mut graph = Graph::new("main");
    let x = graph.add_input("x", TensorType::new(DType::F32, input.iter().copied()));
    let operands = [x, graph.add_constant(weights), graph.add_constant(&random(2, &[outputs]))];
    let strides = Attrs::new().with("stride_w", 1).with("stride_h", 1);
    let attrs = if op.ends_with("CONV_2D") { strides } else { Attrs::new() };
    let y = graph.infer("y", Node::new(op, operands).with_attrs(attrs), &[]);
    graph.set_outputs(vec![y]);
    Module::new(graph)
}

fn dense(weights: &[f64]) -> Module {
    layer(
        "FULLY_CONNECTED",
        &[1, 2],
        &Tensor::from_floats(DType::F32, vec![weights.len() / 2, 2], weights),
        weights.len() / 2,
    )
}

fn any_size() -> QuantizeOptions {
    QuantizeOptions { min_elements: 0, ..QuantizeOptions::default() }
}

fn quantized(original: &Module, options: QuantizeOptions) -> (Module, Quantized) {
    let mut module = original.clone();
    let done = quantize(&mut module, &Tflite, options).unwrap();
    module.validate().unwrap();
    (module, done)
}

fn int8_weights(module: &Module) -> Vec<Tensor> {
    module.main().values().filter_map(|(_, value)| value.tensor()).filter(|t| t.dtype() == DType::I8).collect()
}

fn scales(module: &Module) -> Vec<f64> {
    int8_weights(module)[0].element().quantization.as_ref().unwrap().scales.clone()
}

#[test]
fn scales_reach_the_peak_and_ties_round_away_from_zero() {
    let original = dense(&[127.0, 2.5, -0.5, -127.0, 3.0, 3.0, 0.0, 0.0]);
    let (module, _) = quantized(&original, any_size());
    assert_eq!(scales(&module), [1.0, 1.0, 0.023622047244094488, 3.937007874015748e-9]);
    assert_eq!(int8_weights(&module)[0].to_ints().unwrap(), [127, 3, -1, -127, 127, 127, 0, 0]);
    assert_eq!(module.main().nodes().next().unwrap().1.attrs.bool("asymmetric_quantize_inputs"), Some(true));
    assert_eq!(scales(&quantized(&original, QuantizeOptions { per_channel_dense: false, ..any_size() }).0), [1.0]);
}

#[test]
fn results_move_a_little_under_every_option() {
    let models = [
        layer("FULLY_CONNECTED", &[2, 32], &random(1, &[40, 32]), 40),
        layer("CONV_2D", &[1, 4, 4, 16], &random(1, &[8, 3, 3, 16]), 8),
        layer("DEPTHWISE_CONV_2D", &[1, 4, 4, 128], &random(1, &[1, 3, 3, 128]), 128),
        fused_rnn(32),
    ];
    for original in models {
        for (per_channel, weight_only) in [(true, false), (false, false), (true, true), (false, true)] {
            let (module, done) =
                quantized(&original, QuantizeOptions { per_channel, weight_only, ..Default::default() });
            assert_eq!((done.ops, ops(module.main()).contains(&"DEQUANTIZE")), (1, weight_only));
            let moved = error(&calls(&original)[0][0], &calls(&module)[0][0]);
            assert!(0.0 < moved && moved < 0.04, "{:?} moved by {moved}", ops(module.main()));
        }
    }
}

#[test]
fn a_convolution_that_reads_int8_has_a_scale_for_each_channel_even_if_they_are_equal() {
    let weights = Tensor::from_floats(DType::F32, vec![1, 1, 2, 2], &[127.0, 254.0, 1.0, 1.0]);
    let original = layer("DEPTHWISE_CONV_2D", &[1, 2, 2, 2], &weights, 2);
    assert_eq!(scales(&quantized(&original, any_size()).0), [1.0, 2.0]);
    assert_eq!(scales(&quantized(&original, QuantizeOptions { per_channel: false, ..any_size() }).0), [2.0, 2.0]);
}

#[test]
fn users_of_one_type_share_a_weight_and_others_keep_the_floats() {
    let mut graph = Graph::new("main");
    let (x, w) = (graph.add_input("x", TensorType::new(DType::F32, [4, 4])), graph.add_constant(&random(1, &[4, 4])));
    let rows = graph.add_constant(&Tensor::int32s(&[3, 0, 1, 1]));
    let y =
        ["FULLY_CONNECTED", "FULLY_CONNECTED", "ADD"].into_iter().fold(x, |value, op| graph.op("", op, &[value, w]));
    let gathered = graph.op("", "GATHER", &[w, rows]);
    graph.set_outputs(vec![y, gathered]);
    let (module, done) = quantized(&Module::new(graph), any_size());
    assert_eq!((done.weights, done.ops, int8_weights(&module).len()), (2, 3, 2));
    assert_eq!(ops(module.main()), ["FULLY_CONNECTED", "FULLY_CONNECTED", "ADD", "DEQUANTIZE", "GATHER"]);
    assert!(module.main().values().any(|(_, value)| value.tensor() == Some(random(1, &[4, 4]))));
}

#[test]
fn small_and_infinite_weights_stay_float() {
    let cases = [(1.0, QuantizeOptions::default(), Skip::TooSmall), (f64::INFINITY, any_size(), Skip::NotFinite)];
    for (weight, options, reason) in cases {
        let (module, done) = quantized(&dense(&[weight, 1.0]), options);
        assert_eq!(
            (done, int8_weights(&module)),
            (Quantized { skipped: [(reason, 1)].into(), ..Default::default() }, vec![])
        );
    }
}

#[test]
fn prepared_weights_are_counted_as_left_but_activations_are_not() {
    let mut graph = Graph::new("main");
    let x = graph.add_input("x", TensorType::new(DType::F32, [2, 2]));
    let halves = graph.add_constant(&Tensor::filled(DType::F16, vec![2, 2], 1.0));
    let weights = graph.op("", "DEQUANTIZE", &[halves]);
    let products = [weights, x].map(|right| graph.op("", "BATCH_MATMUL", &[x, right]));
    graph.set_outputs(products.into());
    assert_eq!(quantized(&Module::new(graph), any_size()).1.skipped, [(Skip::NotStored, 1)].into());
}

#[test]
fn quantizing_twice_changes_nothing_more() {
    let (once, _) = quantized(&dense(&[1.0, 2.0]), any_size());
    assert_eq!(quantized(&once, any_size()).1, Quantized::default());
}
