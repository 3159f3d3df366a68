//! Each file that a command writes is named, and costs no other file.

use std::fs;

use serde_json::{Value, json};

use crate::desk::Desk;
use crate::saved_files::{commands, desk_with_external_data};

/// Has `outer.onnx` and `other.onnx`, whose external data differs.
fn desk() -> Desk {
    let desk = desk_with_external_data();
    desk.put("other.mlir", desk.text("outer.mlir").replace("1.5", "2.5"));
    desk.output("simplify other.mlir -o other.onnx --save-as-external-data", 0);
    desk
}

fn convert(desk: &Desk, model: &str) -> Value {
    desk.json(&format!("convert {model}.onnx -o out.onnx"), 0)["written"].clone()
}

#[test]
fn running_again_replaces_the_models_own_data() {
    let desk = desk();
    for model in ["outer", "other", "other", "outer"] {
        assert_eq!(convert(&desk, model), json!(["out.onnx", "out.onnx.data"]));
        desk.output(&format!("verify {model}.onnx out.onnx --exact"), 0);
    }
    fs::remove_file(desk.path("out.onnx")).unwrap();
    assert_eq!(convert(&desk, "outer"), json!(["out.onnx", "out.onnx.data"]));
}

#[test]
fn a_renamed_or_copied_model_keeps_its_data() {
    let ways: [fn(&std::path::Path, &std::path::Path) -> std::io::Result<()>; 3] =
        [|a, b| fs::rename(a, b), |a, b| fs::copy(a, b).map(drop), |a, b| fs::hard_link(a, b)];
    for keep in ways {
        let desk = desk();
        convert(&desk, "outer");
        keep(&desk.path("out.onnx"), &desk.path("backup")).unwrap();
        for model in ["other", "outer", "other"] {
            assert_eq!(convert(&desk, model), json!(["out.onnx", "out.onnx.2.data"]));
            desk.output(&format!("verify {model}.onnx out.onnx --exact"), 0);
        }
        desk.output("verify outer.onnx backup --exact", 0);
    }
}

#[test]
fn a_file_that_no_model_here_names_is_left_alone() {
    let desk = desk();
    desk.put("out.onnx.data", "mine");
    assert!(desk.output("simplify outer.onnx -o out.onnx", 0).ends_with("Wrote out.onnx\nWrote out.onnx.2.data\n"));
    assert_eq!(desk.text("out.onnx.data"), "mine");
}

#[test]
fn no_output_replaces_the_data_of_a_model() {
    let desk = desk();
    desk.refuses("convert outer.onnx -o other.onnx.data", 2, "it holds the weights of other.onnx");
    desk.refuses("run outer.onnx -o other.onnx.data", 2, "it holds the weights of other.onnx");
    desk.refuses("fit outer.onnx -t ort-webgpu -o out.onnx --report ./out.onnx.data", 2, "for the data of out.onnx");
}

#[cfg(unix)]
#[test]
fn a_link_to_a_file_that_is_yet_to_be_written_is_seen_through() {
    let desk = desk();
    for (link, file, complaint) in [("a", "out.onnx", "twice"), ("b", "out.onnx.data", "for the data of out.onnx")] {
        std::os::unix::fs::symlink(file, desk.path(link)).unwrap();
        desk.refuses(&format!("fit outer.onnx -t ort-webgpu -o out.onnx --report {link}"), 2, complaint);
    }
}

#[test]
fn no_output_replaces_a_file_of_a_target() {
    let desk = Desk::new();
    desk.put("own.rules", "format 1\ndialect tflite\n");
    desk.put("base.toml", "format = 1\nextends = 'xnnpack'\nrules = ['own.rules']\n");
    desk.put("own.toml", "format = 1\nextends = 'base.toml'\n");
    desk.put("profile.txt", "");
    for file in ["own.toml", "base.toml", "own.rules"] {
        for command in [
            "fit model.tflite -t own.toml -o",
            "fit model.tflite -t own.toml -o out --report",
            "report model.tflite -t own.toml -o",
            "explain model.tflite -t own.toml --graphviz",
            "probe --runtime xnnpack -t own.toml -o",
            "calibrate -t own.toml --profile profile.txt --model model.tflite -o",
            "tac-translate model.tflite --device-specs own.toml -o",
            "opt model.tflite -tfl-target-annotation=device-specs=own.toml -o",
        ] {
            desk.refuses(&format!("{command} {file}"), 2, "it is an input");
        }
    }
}

#[test]
fn every_command_names_what_it_wrote() {
    let desk = Desk::new();
    for command in commands("model.tflite").filter(|command| command.contains(" -o ")) {
        let printed = desk.command(&format!("{command} --json")).assert().success().get_output().clone();
        let report: Value = serde_json::from_slice(&[printed.stdout, printed.stderr].concat()).unwrap();
        let written = report["written"].as_array().unwrap();
        assert!(!written.is_empty(), "{command}");
        for path in written.iter().map(|path| path.as_str().unwrap()) {
            assert!(desk.path(path).is_file(), "{command}");
            // The text of `opt` is a log that tools compare.
            assert!(command.starts_with("opt") || desk.output(&command, 0).contains(&format!("Wrote {path}\n")));
        }
    }
}

#[test]
fn quiet_commands_still_warn() {
    let desk = Desk::new();
    for command in ["fit", "report", "split"] {
        let done = desk.command(&format!("{command} model.tflite -t litert-gpu -o {command} -q")).assert().stdout("");
        let warnings = String::from_utf8_lossy(&done.get_output().stderr);
        assert!(warnings.contains("Warning: litert-gpu needs static shapes"), "{command}: {warnings}");
    }
}
