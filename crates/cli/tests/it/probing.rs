//! What needs no runtime. `tests/runtimes` has the rest.

use crate::desk::Desk;

const PROFILE: &str = "== Run Order ==
node type, first, avg_ms, %, cdf%, mem KB, times called, name
TfLiteGpuDelegateV2, 9, 7, 100%, 100%, 0, 1, [y]:2
";

#[test]
fn a_missing_python_gets_what_to_install() {
    let desk = Desk::new();
    for (command, package) in [
        ("probe --runtime ethos-u55 -o own.toml", "ethos-u-vela"),
        ("calibrate --runtime ort-qnn -t ort-qnn -o own.toml", "onnxruntime onnxruntime-qnn"),
        ("verify model.tflite model.tflite --runtime xnnpack", "ai-edge-litert"),
    ] {
        desk.refuses(&format!("{command} --python ./nowhere"), 3, &format!("`pip install {package}`"));
    }
}

#[test]
fn requests_that_make_no_sense_fail_before_a_runtime_starts() {
    let desk = Desk::new();
    for (command, code, cause) in [
        ("probe --runtime litert_gpu", 2, "did you mean `litert-gpu`?"),
        ("probe --runtime xnnpack --ops CONV2D", 2, "did you mean `CONV_2D`?"),
        ("probe --runtime ort-cpu", 2, "has no device"),
        ("probe --runtime xnnpack -t ort-qnn", 2, "xnnpack runs tflite models"),
        ("calibrate --runtime ethos-u55 -t ethos-u55 -o own.toml", 3, "cannot run them"),
        ("verify model.tflite model.tflite --runtime ort-cpu", 2, "ort-cpu runs onnx models"),
    ] {
        desk.refuses(&format!("{command} --python ./nowhere"), code, cause);
    }
}

#[test]
fn a_profile_gives_a_file_that_extends_the_target_and_meets_the_profile() {
    let desk = Desk::new();
    desk.put("profile.csv", PROFILE);
    desk.put("own.toml", "format = 1\nextends = 'litert-gpu'");
    std::fs::create_dir(desk.path("inner")).unwrap();
    for (base, output) in [("litert-gpu", "a.toml"), ("own.toml", "b.toml"), ("own.toml", "inner/c.toml")] {
        desk.json(&format!("calibrate -t {base} --profile profile.csv --model model.tflite -o {output}"), 0);
        let estimate = desk.json(&format!("explain model.tflite -t {output}"), 0)["estimated_microseconds"].as_f64();
        assert!((estimate.unwrap() / 7000.0 - 1.0).abs() < 0.01, "{estimate:?}");
    }
    assert!(String::from_utf8(desk.get("b.toml")).unwrap().contains("extends = \"own.toml\""));
    desk.refuses("calibrate -t own.toml --profile profile.csv --model model.tflite -o own.toml", 2, "it is an input");
}
