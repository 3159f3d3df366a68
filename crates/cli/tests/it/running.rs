//! `run` and `convert`, and what all commands share.

use inseam::{Array, Arrays};
use inseam_ir::GraphId;

use crate::desk::{Desk, affine, floats};

fn outputs(desk: &Desk, arguments: &str) -> Arrays {
    desk.output(&format!("run {arguments} -o out.npz"), 0);
    Arrays::open(desk.path("out.npz")).unwrap()
}

#[test]
fn arrays_go_to_inputs_by_tensor_name_signature_name_or_position() {
    let desk = Desk::new();
    let (image, offset) = (floats([2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), floats([1, 3], &[0.5, 0.0, -1.0]));
    let expected = Arrays::from_iter([("sum", floats([2, 3], &[2.5, 4.0, 5.0, 8.5, 10.0, 11.0]))]);
    for (first, second) in [("image:0", "offset"), ("pixels", "offset"), ("arr_0", "arr_1")] {
        desk.put_arrays("in.npz", [(second, offset.clone()), (first, image.clone())]);
        assert_eq!(outputs(&desk, "model.tflite --inputs in.npz --signature serve --repeat 2"), expected);
    }
}

#[test]
fn wider_numbers_and_values_are_taken() {
    let desk = Desk::new();
    let doubles = Array::new("float64", [1, 3], [1f64, 2.0, 3.0].map(f64::to_le_bytes).concat()).unwrap();
    desk.put_arrays("in.npz", [("pixels", doubles)]);
    let found = outputs(&desk, "model.tflite --inputs in.npz --shape offset=1x3 --value offset=[1,0,-1]");
    assert_eq!(found.get("sum"), Some(&floats([1, 3], &[3.0, 4.0, 5.0])));
}

#[test]
fn seeded_inputs_follow_the_flags_and_never_change() {
    let desk = Desk::new();
    let arguments = "model.tflite --shape=image:0=40x3 --range pixels=10:20 --value offset=0";
    let sum = &desk.json(&format!("run {arguments}"), 0)["outputs"][0];
    assert_eq!(sum["shape"], serde_json::json!([40, 3]));
    assert!(
        (20.0..21.0).contains(&sum["min"].as_f64().unwrap()) && (39.0..=40.0).contains(&sum["max"].as_f64().unwrap())
    );
    assert_eq!(
        outputs(&desk, &format!("{arguments} --threads 1")),
        outputs(&desk, &format!("{arguments} --threads 3"))
    );
}

#[test]
fn outputs_keep_their_order_whatever_their_names() {
    let (desk, mut module) = (Desk::new(), affine(2.0));
    let graph = &mut module[GraphId::MAIN];
    let (sum, scaled) = (graph.outputs()[0], graph.nodes().next().unwrap().1.outputs[0]);
    graph.value_mut(scaled).name = "sum".into();
    graph.set_outputs(vec![sum, scaled, sum]);
    desk.put_model("模型.bin", &module);
    let found = outputs(&desk, "模型.bin --value pixels=1 --value offset=5");
    let found: Vec<(&str, f64)> = found.iter().map(|(name, array)| (name, array.to_f64().unwrap()[0])).collect();
    assert_eq!(found, [("sum", 7.0), ("sum_1", 2.0), ("sum_2", 7.0)]);
}

#[test]
fn convert_knows_a_model_by_its_contents_and_loses_nothing() {
    let desk = Desk::new();
    desk.put("download.onnx", desk.get("model.tflite"));
    desk.put("copy.tflite", "an older file");
    assert_eq!(desk.json("convert download.onnx -o copy.tflite", 0)["ops"], 2);
    assert_eq!(desk.get("copy.tflite"), desk.get("model.tflite"));
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let desk = Desk::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_inseam"));
    let output = command.arg("run").arg(desk.path("model.tflite")).stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[test]
fn errors_come_as_json_too() {
    let outcome = Desk::new().command("run missing.tflite --json").assert().code(4);
    let error: serde_json::Value = serde_json::from_slice(&outcome.get_output().stdout).unwrap();
    assert_eq!(error["kind"], "io");
    assert!(error["error"].as_str().unwrap().starts_with("cannot read missing.tflite"));
}
