use inseam_ir::DType::*;
use inseam_ir::{Graph, Module, Node};
use inseam_ops::{Dialect, add_inferred};
use inseam_tflite::Tflite;

use crate::support::*;

fn versions(module: &Module) -> Vec<u32> {
    reread(module).main().nodes().filter_map(|(_, node)| node.version).collect()
}

#[test]
fn a_new_node_gets_the_lowest_version_that_will_do() {
    let quantized = |shape: &[usize]| inseam_ir::Tensor::filled(int8(2.0, 0), shape.to_vec(), 0.0);
    let dense = |x, weights| op("FULLY_CONNECTED").input(x).constant(weights).absent(1);
    let cases = [
        (op("TRANSPOSE").input(ramp(&[1, 2])).list(&[1, 0]), 1),
        (op("TRANSPOSE").input(quantized(&[1, 2])).list(&[1, 0]), 2),
        (op("TRANSPOSE").input(quantized(&[1; 5])).list(&[4, 3, 2, 1, 0]), 4),
        (op("BROADCAST_TO").input(ramp(&[1])).list(&[3]), 2),
        (op("MUL").input(quantized(&[1])).input(quantized(&[1])).result(int8(8.0, 0)), 2),
        (op("MUL").input(quantized(&[1])).input(quantized(&[1])), 3),
        (op("CAST").input(ints(&[1], &[1])).result(F16), 5),
        (dense(ramp(&[1, 2]), ramp(&[2, 2])), 1),
        (dense(ramp(&[1, 2]), quantized(&[2, 2])), 3),
        (dense(quantized(&[1, 2]), quantized(&[2, 2])), 4),
        (dense(ramp(&[1, 2]), ramp(&[2, 2])).with("keep_num_dims", true), 5),
    ];
    for (single, version) in cases {
        let name = single.node.op.clone();
        assert_eq!(versions(&single.inferred().unwrap()), [version], "{name}");
    }
}

#[test]
fn each_node_keeps_its_own_version() {
    let mut graph = Graph::new("");
    let x = graph.add_input("x", ramp(&[2]).ty());
    let old = add_inferred(&Tflite, &mut graph, Node { version: Some(3), ..Node::new("ABS", [x]) }, &[]).unwrap();
    let new = add_inferred(&Tflite, &mut graph, Node::new("ABS", old), &[]).unwrap();
    graph.set_outputs(new);
    assert_eq!(versions(&Module::new(graph)), [3, 1]);
}

#[test]
fn a_version_from_the_future_has_no_meaning() {
    let mut single = op("ABS").input(ramp(&[1]));
    single.node.version = Some(99);
    assert!(single.inferred().unwrap_err().to_string().contains("newer"));
}

#[test]
fn versions_have_their_releases() {
    assert_eq!(Tflite.first_release("TILE", 1), Some([1, 10, 1]));
    assert_eq!(Tflite.first_release("CONV_2D", 6), Some([2, 9, 0]));
    assert_eq!([Tflite.first_release("BROADCAST_TO", 1), Tflite.first_release("ADD", 99)], [None, None]);
}
