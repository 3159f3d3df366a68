//! `targets` and `rules`.

use crate::desk::Desk;

const TARGET: &str = "format = 1\nextends = \"litert-gpu\"\ndescription = \"Our kiosk\"\n";

fn rule_file(replacement: &str) -> String {
    let rule = "alternative exact my-sum \"A difference from a negation is a sum.\"\n  match SUB(x, NEG(y))";
    format!("format 1\ndialect tflite\n\n{rule}\n  when dtype(x) == float32\n  into {replacement}\n")
}

#[test]
fn every_built_in_target_is_listed_and_can_be_shown() {
    let desk = Desk::new();
    let listed = desk.json("targets list", 0);
    let names: Vec<&str> = listed["targets"].as_array().unwrap().iter().map(|t| t["name"].as_str().unwrap()).collect();
    assert!(names.contains(&"litert-gpu"), "{names:?}");
    for name in names {
        assert!(desk.output(&format!("targets show {}", name.to_uppercase()), 0).starts_with(&format!("{name}: ")));
    }
}

#[test]
fn a_bad_target_is_refused() {
    let desk = Desk::new();
    desk.refuses("targets show litert_gpu", 2, "did you mean `litert-gpu`?");
    desk.refuses("targets show missing.toml", 4, "cannot read missing.toml");
    desk.refuses("targets show model.tflite", 2, "model.tflite: the file is not UTF-8 text");
    desk.put("typo.toml", format!("{TARGET}[[accept]]\nops = [\"SOFTMAXX\"]\n"));
    desk.refuses("targets show typo.toml", 2, "typo.toml:5");
}

const DEVICE: &str = include_str!("../../../../examples/my-npu.toml");
const DEVICE_RULES: &str = include_str!("../../../../examples/my-npu.rules");

/// The device's files lie in a folder of their own, since its rule file counts from there.
fn desk_with_device() -> Desk {
    let desk = crate::fitting::desk();
    std::fs::create_dir(desk.path("npu")).unwrap();
    desk.put("npu/my-npu.toml", DEVICE);
    desk.put("npu/my-npu.rules", DEVICE_RULES);
    desk
}

#[test]
fn a_target_brings_its_rules_along() {
    let desk = desk_with_device();
    desk.put("heir.toml", "format = 1\nextends = \"npu/my-npu.toml\"\n");
    let left =
        |flags: &str| desk.json(&format!("fit example.tflite -o out.tflite {flags}"), 0)["after"]["cpu_ops"].clone();
    assert_eq!(left("--target npu/my-npu.toml"), 0);
    assert_eq!(left("--target npu/my-npu.toml --skip-rule add-as-sum"), 1);
    assert_eq!(left("--target heir.toml,npu/my-npu.toml --rules npu/my-npu.rules"), 0);

    let explained = desk.json("explain example.tflite --target heir.toml", 0);
    let sum = explained["on_cpu"].as_array().unwrap().iter().find(|finding| finding["op"] == "ADD").unwrap();
    assert_eq!(sum["advice"]["step"], "fit");
    desk.output("split example.tflite --target heir.toml --require-whole -o parts", 0);
}

#[test]
fn a_fault_in_the_rules_of_a_target_shows_when_that_is_opened() {
    let desk = desk_with_device();
    desk.put("npu/my-npu.rules", DEVICE_RULES.replace("dialect tflite", "dialect onnx"));
    desk.refuses("targets show npu/my-npu.toml", 2, "these rules are for `onnx`");
    desk.put("moved.toml", DEVICE);
    desk.refuses("fit example.tflite --target moved.toml -o out.tflite", 4, "cannot read my-npu.rules");
    desk.put("typo.toml", DEVICE.replace("my-npu.rules", "slice"));
    desk.refuses("explain example.tflite --target typo.toml", 2, "did you mean `slices`?");
}

#[test]
fn a_rule_of_the_users_is_listed_and_checked() {
    let desk = Desk::new();
    desk.put("my.rules", rule_file("ADD(x, y)"));
    let listed = desk.json("rules list my.rules", 0);
    assert_eq!(listed["rules"].as_array().unwrap().iter().filter(|rule| rule["place"] == "my.rules:4").count(), 1);
    assert!(desk.output("rules check my.rules", 0).ends_with("1 passed, 0 failed\n"));
    desk.put("my.rules", rule_file("SUB(x, y)"));
    assert!(desk.output("rules check my.rules", 1).ends_with("0 passed, 1 failed\n"));
}

#[test]
fn a_bad_rule_file_or_name_is_refused() {
    let desk = Desk::new();
    desk.put("my.rules", rule_file("ADD(x, y)"));
    desk.refuses("rules check my.rules --only my-sun", 2, "did you mean `my-sum`?");
    desk.put("my.rules", rule_file("ADD(x, z)"));
    desk.refuses("rules check my.rules", 2, "my.rules:7:15");
    desk.put("my.rules", rule_file("ADD(x, y)").replace("tflite", "tflight"));
    desk.refuses("rules list my.rules", 2, "these rules are for `tflight`");
}
