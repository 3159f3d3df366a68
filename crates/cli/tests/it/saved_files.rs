//! Files and names as people really save and type them.

use std::fs;

use inseam_ir::GraphId;
use serde_json::Value;

use crate::desk::{Desk, affine};
use crate::splitting::desk_with_old_parts;
use crate::stored_formats::desk;

/// The text as various editors would save it.
fn resaved(text: &str) -> [Vec<u8>; 3] {
    let text = text.replace('\r', "");
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let wide = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    [windows.into(), wide, format!("\n \n\t{}", text.trim_end().replace('\n', " \t\n\n  ")).into()]
}

/// However `file` is saved, and with each of the `respellings` in it, `outcome` stays the same.
#[track_caller]
fn assert_same(desk: &Desk, file: &str, respellings: &[(&str, &str)], outcome: impl Fn() -> Value) {
    let (clean, expected) = (desk.text(file), outcome());
    let respelled = respellings.iter().fold(clean.clone(), |text, (usual, typed)| {
        assert!(text.contains(usual), "{usual}");
        text.replace(usual, typed)
    });
    for (position, contents) in resaved(&clean).into_iter().chain([respelled.into()]).enumerate() {
        desk.put(file, contents);
        assert_eq!(outcome(), expected, "variant {position}");
    }
}

#[test]
fn a_target_is_the_same_however_it_was_saved() {
    let respellings = [
        ("format =", "Format ="),
        ("\"onnxruntime\"", "\" ONNXRuntime \""),
        ("\"onnx\"", "\"ONNX\""),
        ("\"fp16\"", "\"FP16\""),
        ("[[accept]]", "[[ ACCEPT ]]"),
        ("max_rank", "Max_Rank"),
        ("\"float32\"", "\"Float32 \""),
        ("\"reals\"", "\"Reals\""),
        ("\"curves\"", "\"CURVES\""),
        ("[\"Cos\"]", "[\" cos\"]"),
        ("transB", "transb"),
        ("\"shape\"", "\"Shape\""),
        ("rank(x) ==", "Rank(x) =="),
        ("match Sqrt(Abs(x))", "MATCH sqrt(ABS(x))"),
    ];
    let desk = desk();
    assert_same(&desk, "v1.target.toml", &respellings, || {
        desk.json("explain v1.curves.mlir -t v1.target.toml --no-advice", 0)
    });
}

#[test]
fn rules_are_the_same_however_they_were_saved() {
    let respellings = [
        ("format 1\ndialect tflite", "FORMAT 1\nDialect\u{a0}TFLite"),
        ("alternative exact", "Alternative EXACT"),
        ("  match", "  Match"),
        ("  when", "  WHEN"),
        (" and not ", " AND NOT "),
        ("  fires", "  Fires"),
        ("float32", "FLOAT32"),
        ("dtype(", "DType("),
        ("SUB(", "Sub("),
        ("ADD(", "add("),
    ];
    let desk = desk();
    desk.put("v1.own.rules", desk.text("v1.own.rules").replace('\r', "").split("alternative rounding").next().unwrap());
    assert_same(&desk, "v1.own.rules", &respellings, || desk.json("rules check v1.own.rules", 0));
}

#[test]
fn text_is_the_same_however_it_was_saved_and_named() {
    let desk = desk();
    desk.put("model.txt", desk.get("v1.tflite.mlir"));
    let written = |command: &str| {
        desk.command(&format!("{command} model.txt -o OUT.MLIR")).assert().success();
        desk.text("OUT.MLIR").into()
    };
    assert_same(&desk, "model.txt", &[("\"RELU\"", "\"relu\""), ("tfl.neg", "TFL.Neg")], || written("convert"));
    desk.put("model.txt", desk.get("v1.tflite.mlir"));
    assert_same(&desk, "model.txt", &[], || written("opt"));
}

#[test]
fn a_manifest_is_the_same_however_it_was_saved() {
    let respellings = [
        ("\"kind\"", "\"Kind\""),
        ("inseam-split", "Inseam-Split"),
        ("\"state\"", "\"STATE \""),
        ("\"file\": \"", "\"File\": \" "),
        ("float32", "Float32"),
        ("\"version\"", "\"comment\": \"from a later release\", \"version\""),
    ];
    let desk = desk_with_old_parts();
    assert_same(&desk, "parts/manifest.json", &respellings, || desk.json("run parts --repeat 2", 0)["outputs"].take());
}

#[test]
fn a_misspelt_key_is_named() {
    let (files, parts) = (desk(), desk_with_old_parts());
    for (desk, file, command, key, typo) in [
        (&files, "v1.target.toml", "targets show v1.target.toml", "max_rank", "max_rnak"),
        (&files, "v1.target.toml", "targets show v1.target.toml", "miscomputed", "miscomptued"),
        (&files, "v1.target.toml", "targets show v1.target.toml", "transB", "tranB"),
        (&files, "v1.own.rules", "rules list v1.own.rules", "when", "wehn"),
        (&files, "v1.tflite.mlir", "explain v1.tflite.mlir", "keep_num_dims", "keep_num_dim"),
        (&files, "v1.tflite.mlir", "explain v1.tflite.mlir", "RELU", "RELUU"),
        (&parts, "parts/manifest.json", "run parts", "version", "verison"),
        (&parts, "parts/manifest.json", "run parts", "carried", "caried"),
        (&parts, "parts/manifest.json", "run parts", "shape", "shpae"),
    ] {
        let clean = desk.text(file);
        desk.put(file, clean.replace(key, typo));
        desk.refuses(command, 2, typo);
        desk.put(file, clean);
    }
}

/// Each command that takes a model, on the file `model`.
pub fn commands(model: &str) -> impl Iterator<Item = String> {
    let commands = [
        "convert {} -o out.mlir",
        "extract {} --outputs sum -o out",
        "run {} -o out.npz",
        "verify {} {}",
        "simplify {} -o out",
        "quantize {} -o out",
        "explain {} -t xnnpack",
        "fit {} -t xnnpack -o out",
        "report {} -t xnnpack -o out.html",
        "split {} -t xnnpack -o parts",
        "tac-translate {} -device-specs=CPU -o out",
        "opt {} -o out.mlir",
    ];
    commands.into_iter().map(move |command| command.replace("{}", model))
}

#[test]
fn every_command_knows_a_model_by_its_contents_and_takes_any_script() {
    let (desk, mut module) = (Desk::new(), affine(2.0));
    let graph = &mut module[GraphId::MAIN];
    graph.value_mut(graph.inputs()[0]).name = "вход 图 \"1\"".into();
    fs::create_dir(desk.path("мои модели")).unwrap();
    desk.put_model("мои модели/模型 (1).ONNX", &module);
    for command in commands("MODEL") {
        let words = command.split(' ').map(|word| word.replace("MODEL", "мои модели/模型 (1).ONNX"));
        desk.command("-q").args(words).assert().success();
    }
    let run = desk
        .command("run --json")
        .args(["мои модели/模型 (1).ONNX", "--shape", "вход 图 \"1\"=[1, 3]"])
        .assert()
        .success();
    assert_eq!(
        serde_json::from_slice::<Value>(&run.get_output().stdout).unwrap()["inputs"][0]["name"],
        "вход 图 \"1\""
    );
}

#[test]
fn tensors_may_share_a_name_or_have_none() {
    for name in ["", "same"] {
        let (desk, mut module) = (Desk::new(), affine(2.0));
        let graph = &mut module[GraphId::MAIN];
        Vec::from_iter(graph.values().map(|(id, _)| id))
            .into_iter()
            .for_each(|id| graph.value_mut(id).name = name.into());
        desk.put_model("odd.tflite", &module);
        for command in commands("odd.tflite") {
            desk.command(&command.replace("sum", "result")).assert().success();
            if command.ends_with("-o out") && !command.starts_with("extract") {
                desk.output("verify odd.tflite out", 0);
            }
        }
        let outputs = |model: &str| {
            desk.json(&format!("run {model} --value pixels=3 --value offset=1"), 0)["outputs"][0]["max"].take()
        };
        assert_eq!([outputs("odd.tflite"), outputs("out.mlir"), outputs("parts")], [7.0; 3]);
    }
}

#[test]
fn every_command_says_what_another_file_is() {
    let desk = Desk::new();
    desk.put("pointer.mlir", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n");
    desk.put("weights.pt", b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46");
    fs::create_dir(desk.path("saved")).unwrap();
    desk.put("saved/saved_model.pb", "");
    for (file, what) in
        [("pointer.mlir", "git lfs pull"), ("weights.pt", "a PyTorch checkpoint"), ("saved", "SavedModel")]
    {
        commands(file).for_each(|command| desk.refuses(&command, 2, what));
    }
    desk.put("page", "<!DOCTYPE html>\n<html>");
    for command in ["targets show page", "rules list page", "run model.tflite --inputs page"] {
        desk.refuses(command, 2, "page: the file is a web page");
    }
}

#[test]
fn a_compiled_model_can_only_be_looked_at() {
    let desk = Desk::new();
    let text = r#"func.func @main(%x: tensor<4xi8>) -> tensor<4xi8> {
      %y = "tfl.custom"(%x) {custom_code = "ethos-u"} : (tensor<4xi8>) -> tensor<4xi8> loc("sum")
      return %y : tensor<4xi8>
    }"#;
    desk.put("vela.mlir", text);
    desk.output("convert vela.mlir -o vela.tflite", 0);
    for command in commands("vela.tflite").chain(["explain vela.tflite".into()]) {
        match ["convert", "extract", "opt"].iter().any(|name| command.starts_with(name)) {
            true => _ = desk.command(&command).assert().success(),
            false => desk.refuses(&command, 3, "already been compiled by Vela; give inseam the original"),
        }
    }
}

/// Has `outer.onnx`, with its weights in `outer.onnx.data`.
pub fn desk_with_external_data() -> Desk {
    let desk = Desk::new();
    let text = r#"func.func @main(%x: T loc("x")) -> T {
      %w = "onnx.Initializer"() {value = dense<1.5> : T} : () -> T loc("w")
      %y = "onnx.Add"(%x, %w) : (T, T) -> T loc("sum")
      return %y : T
    }"#;
    desk.put("outer.mlir", text.replace('T', "tensor<4096xf32>"));
    desk.output("simplify outer.mlir -o outer.onnx --save-as-external-data", 0);
    desk
}

#[test]
fn external_data_that_is_not_there_is_named() {
    let desk = desk_with_external_data();
    let refuses = |message| commands("outer.onnx").take(10).for_each(|command| desk.refuses(&command, 2, message));
    desk.put("outer.onnx.data", [0; 100]);
    refuses("`outer.onnx.data`: a tensor reaches past the end of the file");
    desk.put("outer.onnx.data", "version https://git-lfs.github.com/spec/v1\n");
    refuses("git lfs pull");
    fs::remove_file(desk.path("outer.onnx.data")).unwrap();
    refuses("`outer.onnx.data`: the file is missing; it holds the model's weights");
}
