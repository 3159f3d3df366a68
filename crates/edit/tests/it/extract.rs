use inseam_edit::{Cut, Error, extract};
use inseam_ir::{Attr, Attrs, Bytes, DType, Graph, GraphId, Module, Node, Tensor, TensorType};

use crate::models::*;

fn cut(module: &Module, inputs: &[&str], outputs: &[&str], controls: &[&str]) -> Result<Module, Error> {
    extract(
        module,
        &Tflite,
        &Cut { inputs: strings(inputs), outputs: strings(outputs), control_outputs: strings(controls) },
    )
}

/// `y = |-x| + z × k`, with a constant `k`.
fn tree() -> Module {
    let mut graph = Graph::new("main");
    let (x, z, k) =
        (graph.add_input("x", pair()), graph.add_input("z", pair()), graph.add_constant(&floats(&[2.0, 3.0])));
    graph.value_mut(k).name = "k".into();
    let negated = graph.op("neg", "NEG", &[x]);
    let terms = [graph.op("abs/1", "ABS", &[negated]), graph.op("neg:1", "MUL", &[z, k])];
    let y = graph.op("y", "ADD", &terms);
    graph.set_outputs(vec![y]);
    let mut module = Module::new(graph);
    sign(&mut module, GraphId::MAIN, "serve");
    module
}

#[test]
fn keeps_only_what_lies_between_the_ends() {
    let part = cut(&tree(), &["neg"], &["abs/1", "neg"], &[]).unwrap();
    assert_eq!((ops(part.main()), interface(part.main())), (vec!["ABS"], [vec!["neg"], vec!["abs/1", "neg"]]));
    assert_eq!(ports(&part.signatures[0]), [vec!["neg"], vec!["abs_1", "neg"]]);
    assert_eq!(run(&part, &[floats(&[-1.0, 2.0])]), [floats(&[1.0, 2.0]), floats(&[-1.0, 2.0])]);
}

#[test]
fn inputs_that_are_still_needed_follow_the_given_ones() {
    let part = cut(&tree(), &["k", "#1"], &[], &[]).unwrap();
    assert_eq!(ports(&part.signatures[0]), [vec!["k", "abs_1", "Z"], vec!["Y"]]);
    assert_eq!(run(&part, &[floats(&[5.0, 6.0]), floats(&[1.0, 1.0]), floats(&[2.0, 3.0])]), [floats(&[11.0, 19.0])]);
}

#[test]
fn an_exact_name_comes_before_an_index() {
    assert_eq!(ops(cut(&tree(), &["Z"], &["neg:1"], &[]).unwrap().main()), ["MUL"]);
    assert_eq!(ops(cut(&tree(), &["x:0"], &["neg:0"], &[]).unwrap().main()), ["NEG"]);
}

#[test]
fn a_fed_op_stays_for_its_other_results() {
    let mut graph = Graph::new("main");
    let x = graph.add_input("x", TensorType::new(DType::F32, [4]));
    let axis = graph.add_constant(&Tensor::from_ints(DType::I32, vec![], &[0]));
    let first =
        graph.infer("halves", Node::new("SPLIT", [axis, x]).with_attrs(Attrs::new().with("num_splits", 2)), &[]);
    let halves = graph[graph.producer(first).unwrap()].outputs.clone();
    let y = graph.op("y", "SUB", &halves);
    graph.set_outputs(vec![y]);
    let module = Module::new(graph);
    let part = cut(&module, &["halves:1"], &[], &[]).unwrap();
    assert_eq!(run(&part, &[floats(&[1.0, 1.0]), floats(&[5.0, 6.0, 7.0, 8.0])]), [floats(&[4.0, 5.0])]);
    assert_eq!(ops(cut(&module, &["halves:1", "halves"], &[], &[]).unwrap().main()), ["SUB"]);
}

#[test]
fn state_that_is_read_is_still_written_and_initialised() {
    let part = cut(&accumulator(), &[], &["sum"], &[]).unwrap();
    assert_eq!(ops(part.main()), ["CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ADD", "VAR_HANDLE", "ASSIGN_VARIABLE"]);
    assert_eq!(part.node_count(), 6 + 2);
    let mut reference = accumulator();
    let sum = reference.main().values().find(|(_, value)| &*value.name == "sum").unwrap().0;
    reference[GraphId::MAIN].set_outputs(vec![sum]);
    assert_eq!(calls(&part), calls(&reference));
}

#[test]
fn a_write_that_nothing_reads_stays_only_as_a_control_output() {
    let module = with_variables(|graph, x| {
        graph.assign("a", x);
        vec![graph.op("y", "NEG", &[x])]
    });
    let part = cut(&module, &[], &["y"], &[]).unwrap();
    assert_eq!((ops(part.main()), part.graph_count()), (vec!["NEG"], 1));
    assert_eq!(ops(cut(&module, &[], &[], &["#2"]).unwrap().main()), ["VAR_HANDLE", "ASSIGN_VARIABLE"]);
}

#[test]
fn a_part_loses_the_metadata_of_the_whole_interface() {
    let mut module = tree();
    let entry = |name: &str| Attr::Dict(Attrs::new().with("name", name).with("data", Bytes::from("1")));
    module.extra.set("metadata", vec![entry("TFLITE_METADATA"), entry("licence")]);
    module.extra.set("trailer", Bytes::from("labels"));
    let part = cut(&module, &[], &["neg"], &[]).unwrap();
    assert_eq!(part.extra, Attrs::new().with("metadata", vec![entry("licence")]));
}

#[test]
fn bad_names_are_explained() {
    let message = |inputs: &[&str], controls: &[&str]| cut(&tree(), inputs, &[], controls).unwrap_err().to_string();
    assert_eq!(message(&["abs/2"], &[]), "there is no tensor `abs/2`; did you mean `abs/1`?");
    assert_eq!(message(&["neg:2"], &[]), "`neg:2` is out of range: that NEG has 1 results");
    assert_eq!(message(&["x", "X"], &[]), "`X` is given twice");
    assert!(message(&["#4"], &[]).contains("the model has 4 ops"));
    assert!(message(&[], &["y:0"]).contains("takes no index"));
    assert!(message(&[], &["x"]).contains("no op computes it"));
    assert!(cut(&accumulator(), &[], &["#1"], &[]).unwrap_err().0.contains("holds no data"));

    let mut twins = tree();
    let x = twins.main().inputs()[0];
    twins[GraphId::MAIN].op("neg", "NEG", &[x]);
    assert!(cut(&twins, &["neg"], &[], &[]).unwrap_err().0.contains("2 tensors are named `neg`"));
}
