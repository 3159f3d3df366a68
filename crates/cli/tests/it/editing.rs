//! `extract` and `quantize`.

use inseam::Arrays;
use inseam_ir::{DType, Graph, Module, Node, Tensor, TensorType};
use inseam_ops::add_inferred;
use inseam_tflite::Tflite;
use serde_json::json;

use crate::desk::{Desk, floats};

#[test]
fn the_two_sides_of_a_cut_compute_the_whole() {
    let desk = Desk::new();
    let front = desk.json("extract model.tflite --outputs scaled -o front.tflite", 0);
    assert_eq!((&front["ops"], &front["inputs"]), (&json!(1), &json!([["image:0", "float32[?, 3]"]])));
    assert!(
        desk.output("extract model.tflite --inputs #0 --signature serve -o back.tflite", 0).starts_with("Kept 1 of 2")
    );

    desk.put_arrays("in.npz", [("pixels", floats([1, 3], &[1.0, 2.0, 3.0]))]);
    desk.output("run front.tflite --inputs in.npz -o middle.npz", 0);
    desk.output("run back.tflite --inputs middle.npz --value offset=0.5 -o out.npz", 0);
    assert_eq!(Arrays::open(desk.path("out.npz")).unwrap().get("sum"), Some(&floats([1, 3], &[2.5, 4.5, 6.5])));
}

#[test]
fn a_bad_cut_is_refused() {
    let desk = Desk::new();
    desk.refuses("extract model.tflite --outputs scale -o part.tflite", 2, "did you mean `scaled`?");
    desk.refuses("extract model.tflite --control-outputs #2 -o part.tflite", 2, "the model has 2 ops");
    desk.refuses("extract model.tflite --signature other -o part.tflite", 2, "no signature `other`");
    desk.refuses("extract model.tflite -o model.tflite", 2, "it is an input");
}

/// A layer of 64 × 64 weights, and the ranking of its results.
fn classifier() -> Module {
    let mut graph = Graph::new("main");
    let x = graph.add_input("x", TensorType::new(DType::F32, [8, 64]));
    let weights: Vec<f64> = (0..64 * 64).map(|index| f64::from(index * index).sin()).collect();
    let weights = graph.add_constant(&Tensor::from_floats(DType::F32, vec![64, 64], &weights));
    let scores = add_inferred(&Tflite, &mut graph, Node::new("FULLY_CONNECTED", [x, weights]), &[]).unwrap()[0];
    let count = graph.add_constant(&Tensor::from_ints(DType::I32, vec![], &[64]));
    let ranking = add_inferred(&Tflite, &mut graph, Node::new("TOPK_V2", [scores, count]), &[]).unwrap()[1];
    graph.set_outputs(vec![scores, ranking]);
    Module::new(graph)
}

#[test]
fn quantizing_shrinks_the_file_and_reports_the_difference_over_all_calls() {
    let desk = Desk::new();
    desk.put_model("large.tflite", &classifier());
    let mut files = Vec::new();
    for flags in ["--min-elements 4096", "--per-tensor", "--weight-only"] {
        let report = desk.json(&format!("quantize large.tflite -o small.tflite {flags}"), 0);
        let (drift, file) = (&report["drift"], desk.get("small.tflite"));
        assert!(report["bytes"] == file.len() && 2 * file.len() < desk.get("large.tflite").len(), "{report}");
        assert!((1e-4..0.03).contains(&drift["largest_share"].as_f64().unwrap()), "{report}");
        assert!(drift["largest_steps"].as_u64() > Some(0) && drift["calls"].as_u64() > Some(1), "{report}");
        assert!(!files.contains(&file), "{flags} has no effect");
        files.push(file);
    }
    assert_eq!(
        desk.json("quantize large.tflite -o small.tflite --per-tensor-dense --no-verify", 0)["drift"],
        json!(null)
    );
    assert_eq!(desk.get("small.tflite"), files[1]);
}

#[test]
fn quantizing_says_what_it_leaves() {
    let desk = Desk::new();
    desk.put_model("large.tflite", &classifier());
    let summary = desk.output("quantize large.tflite -o same.tflite --min-elements 4097", 0);
    assert!(summary.starts_with("There are no weights") && summary.contains("fewer than 4097"), "{summary}");
    desk.output("verify large.tflite same.tflite --exact", 0);
    desk.refuses("quantize large.tflite -o small.tflite --range z=0:1", 2, "`z`");
}
