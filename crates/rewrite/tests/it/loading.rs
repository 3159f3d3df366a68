//! No rewrite keeps a model from loading.

use inseam_ir::DType::{F32, U8};
use inseam_ir::{Exactness, Node, Patch, Region, ValueId};
use inseam_targets::Verdict;
use inseam_tflite::Tflite;

use crate::net::{Net, shipped};

/// Whether the target lets one float op be replaced with another.
fn may_replace(target: &str, old: &str, new: &str) -> bool {
    let mut net = Net::of(&Tflite);
    let x = net.input(F32, &[1, 4]);
    net.op(old, &[x], F32, &[1, 4]);
    let region = Region::of(&net.graph, net.graph.order());
    let mut body = region.empty_body(&net.graph);
    let results = body.add_op(Node::new(new, body.inputs().to_vec()), [net.graph[x].ty.clone()]);
    body.set_outputs(results);
    let patch = Patch { name: "swap".into(), exactness: Exactness::Exact, region, body };
    net.with_rewriter(&shipped(target), |rewriter| rewriter.admits(&net.graph, &patch))
}

#[test]
fn no_patch_brings_in_an_op_that_neither_device_nor_host_has() {
    assert!(!may_replace("ethos-u55", "RELU", "RELU_0_TO_1"));
    assert!(may_replace("ethos-u55", "RELU", "RELU6"));
    assert!(may_replace("ethos-u55", "RELU_0_TO_1", "RELU_0_TO_1"));
    assert!(may_replace("xnnpack", "RELU", "RELU_0_TO_1"));
}

#[test]
fn an_op_that_the_host_lacks_is_replaced_with_ops_that_it_has() {
    let (mut net, ethos) = (Net::of(&Tflite), shipped("ethos-u55"));
    let x = net.input(F32, &[1, 4]);
    net.op("RELU_0_TO_1", &[x], F32, &[1, 4]);
    assert!(ethos.place(&Tflite, &net.graph).fatal.is_some());
    let offers = net.offers(&ethos);
    assert!(offers.iter().any(|patch| ethos.place(&Tflite, &patch.body).fatal.is_none()));
}

const IMAGE: [usize; 4] = [1, 2, 4, 4];

fn converted(net: &mut Net, op: &str, x: ValueId) -> ValueId {
    let operands = [x, net.filled(F32, &[], 0.05), net.filled(U8, &[], 128.0)];
    net.op(op, &operands, if op == "QuantizeLinear" { U8 } else { F32 }, &IMAGE)
}

/// A float model around one quantized op. `first` makes the integers of the input.
fn around(op: &str, first: impl FnOnce(&mut Net, ValueId) -> ValueId) -> Net {
    let mut net = Net::onnx();
    let x = net.input(F32, &IMAGE);
    let stored = first(&mut net, x);
    let real = converted(&mut net, "DequantizeLinear", stored);
    let result = net.op(op, &[real], F32, &IMAGE);
    let stored = converted(&mut net, "QuantizeLinear", result);
    converted(&mut net, "DequantizeLinear", stored);
    net
}

#[test]
fn the_conversions_at_the_ends_of_a_quantized_model_stay() {
    let (net, qnn) = (around("Sigmoid", |net, x| converted(net, "QuantizeLinear", x)), shipped("ort-qnn"));
    assert_eq!(qnn.place(net.dialect, &net.graph).cpu_ops(), 2);
    let is_conversion = |node: &Node| node.op.ends_with("izeLinear");
    assert!(net.offers(&qnn).iter().all(|patch| patch.body.nodes().any(|(_, node)| is_conversion(node))));
}

#[test]
fn a_unit_that_reads_plain_integers_is_refused_or_fatal() {
    let verdict = |op| {
        let net = around(op, |net, x| net.op("Cast", &[x], U8, &IMAGE));
        shipped("ort-qnn").check(net.dialect, &net.graph, net.graph.order()[2])
    };
    assert!(matches!(verdict("Sigmoid"), Verdict::Refused(_)));
    assert!(matches!(verdict("LRN"), Verdict::Fatal(_)));
}
