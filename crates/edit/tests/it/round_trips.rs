use inseam_edit::{Preserve, remove_round_trips};
use inseam_ir::{DType, Element, Graph, Module, Node};

use crate::models::*;

/// A chain of ops, where each `QUANTIZE` rounds to whole numbers.
fn chain(ops: &[&str]) -> Module {
    let mut graph = Graph::new("main");
    let x = graph.add_input("x", pair());
    let y = ops.iter().zip(0..).fold(x, |value, (&op, index)| match op {
        "QUANTIZE" => graph.infer("", Node::new(op, [value]), &[Element::quantized(DType::I8, 1.0, index)]),
        _ => graph.op("", op, &[value]),
    });
    graph.value_mut(y).name = "y".into();
    graph.set_outputs(vec![y]);
    Module::new(graph)
}

fn cleaned(before: &[&str], preserve: Preserve) -> Module {
    let mut module = chain(before);
    remove_round_trips(&mut module, &Tflite, preserve);
    assert_eq!(interface(module.main()), [["x"], ["y"]]);
    module
}

const Q: &str = "QUANTIZE";
const DQ: &str = "DEQUANTIZE";

#[test]
fn pairs_at_the_ends_go_only_if_nothing_is_preserved() {
    let before = [Q, DQ, "NEG", Q, DQ, "NEG", Q, DQ];
    assert_eq!(ops(cleaned(&before, Preserve::InputsAndOutputs).main()), [Q, DQ, "NEG", "NEG", Q, DQ]);
    let (module, input) = (cleaned(&before, Preserve::None), [floats(&[0.25, 1.75])]);
    assert_eq!(ops(module.main()), ["NEG", "NEG"]);
    assert_eq!((run(&module, &input), run(&chain(&before), &input)), (input.to_vec(), vec![floats(&[0.0, 2.0])]));
}

#[test]
fn a_requantization_is_bypassed() {
    assert_eq!(ops(cleaned(&[Q, Q, DQ, "NEG"], Preserve::InputsAndOutputs).main()), [Q, DQ, "NEG"]);
    assert_eq!(ops(cleaned(&[Q, Q, DQ, "NEG"], Preserve::None).main()), ["NEG"]);
}

#[test]
fn an_output_stays_apart_from_the_input() {
    assert_eq!(ops(cleaned(&[Q, DQ], Preserve::None).main()), ["RESHAPE"]);
}

#[test]
fn quantized_computation_stays() {
    let mut module = chain(&[Q, "RELU", DQ, Q]);
    assert_eq!((remove_round_trips(&mut module, &Tflite, Preserve::None), module.node_count()), (0, 4));
}
