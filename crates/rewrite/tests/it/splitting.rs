//! Axes are split by the target's own limits.

use inseam_ir::DType::F32;

use crate::net::{Net, device, ops};

const MOVES: &str = "[[accept]]\nops = ['Slice', 'Concat']";

#[test]
fn an_axis_past_max_dim_is_cut_into_parts_that_fit() {
    let target = device(&["Exp"], &format!("max_dim = 1024\n{MOVES}"));
    let parts = |length| ops(&Net::unary("Exp", &[2, length]).legalized(&target).unwrap());
    assert_eq!(parts(1025), "Slice Exp Slice Exp Concat");
    assert_eq!(parts(3000).matches("Exp").count(), 3);
    assert!(Net::unary("Exp", &[2, 1024]).offers(&target).is_empty());
}

#[test]
fn a_long_tensor_between_two_products_is_never_joined() {
    let mut net = Net::onnx();
    let (x, up, down) = (net.input(F32, &[2, 8]), net.filled(F32, &[8, 1536], 0.25), net.filled(F32, &[1536, 4], 0.5));
    let wide = net.op("MatMul", &[x, up], F32, &[2, 1536]);
    let gated = net.op("Tanh", &[wide], F32, &[2, 1536]);
    net.op("MatMul", &[gated, down], F32, &[2, 4]);
    let target = device(&["MatMul", "Tanh", "Add", "Slice", "Concat"], "[all_ops]\nmax_dim = 1024");
    let graph = net.legalized(&target).unwrap();
    assert_eq!(["MatMul", "Tanh", "Add", "Concat"].map(|op| ops(&graph).matches(op).count()), [4, 2, 1, 0]);
}

#[test]
fn a_limit_in_a_condition_needs_a_split_table() {
    let limit = format!("{MOVES}\n[[refuse]]\nops = ['Exp']\nwhen = 'max(shape(x)) > 100'\nreason = 'too long'");
    let net = Net::unary("Exp", &[307]);
    assert!(net.legalized(&device(&["Exp"], &limit)).is_none());
    let target = device(&["Exp"], &format!("{limit}\n[split]\nabove = 100\nmax_part = 100"));
    assert_eq!(ops(&net.legalized(&target).unwrap()).matches("Exp").count(), 4);
}

#[test]
fn a_join_of_too_many_operands_becomes_a_tree_however_wide_it_is() {
    let target = device(&["Concat"], "[[refuse]]\nwhen = 'len(inputs) > 5'\nreason = 'too many'");
    let joins = |count: usize| {
        let mut net = Net::onnx();
        let parts = Vec::from_iter((0..count).map(|_| net.input(F32, &[1, 2])));
        let joined = net.op("Concat", &parts, F32, &[count, 2]);
        net.graph.edit_node(net.graph.producer(joined).unwrap(), |node| node.attrs.set("axis", 0));
        net.legalized(&target).map(|graph| graph.node_count())
    };
    assert_eq!([5, 20, 64, 4096].map(joins), [None, Some(5), Some(21), Some(1365)]);
}
