use inseam_edit::gather_effects;
use inseam_ir::{GraphId, Module, Node};

use crate::models::*;

/// The ops after gathering, without the handles.
fn gathered(module: &mut Module) -> String {
    gather_effects(&mut module[GraphId::MAIN], &Tflite);
    assert!(!gather_effects(&mut module[GraphId::MAIN], &Tflite));
    let ops = ops(module.main()).into_iter().filter(|&op| op != "VAR_HANDLE");
    ops.map(|op| op.trim_end_matches("_VARIABLE")).collect::<Vec<_>>().join(" ")
}

#[test]
fn reads_come_first_and_assignments_last() {
    let mut module = accumulator();
    assert!(gather_effects(&mut module[GraphId::MAIN], &Tflite));
    assert_eq!(gathered(&mut module), "CALL_ONCE READ READ ADD MUL ABS ASSIGN ASSIGN");
    assert_eq!(calls(&module), calls(&accumulator()));
}

#[test]
fn accesses_to_one_variable_keep_their_order() {
    let original = with_variables(|graph, x| {
        let (old, negated) = (graph.read("a"), graph.op("", "NEG", &[x]));
        graph.assign("a", negated);
        let new = graph.read("a");
        vec![graph.op("y", "SUB", &[new, old])]
    });
    let mut module = original.clone();
    assert_eq!(gathered(&mut module), "CALL_ONCE READ NEG ASSIGN READ SUB");
    assert_eq!(calls(&module), calls(&original));
}

#[test]
fn no_access_passes_an_unknown_effect() {
    let mut module = with_variables(|graph, x| {
        graph.assign("a", x);
        graph.add_node(Node { has_effects: true, ..Node::new("Mystery", [x]) });
        vec![graph.read("b/c")]
    });
    assert_eq!(gathered(&mut module), "CALL_ONCE ASSIGN Mystery READ");
}
