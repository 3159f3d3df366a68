//! `split`, and `run` on what it writes.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use inseam::{Array, Arrays};
use inseam_ir::{Attrs, DType, Graph, GraphId, Module, Node, Tensor, TensorType, ValueId};
use inseam_ops::Dialect;
use inseam_tflite::Tflite;
use serde_json::{Value, json};

use crate::desk::{Desk, floats};

/// A device that takes one op, and is always worth using.
fn target(op: &str) -> String {
    let rates = "macs_per_us = inf\narithmetic_per_us = inf\nbytes_per_us = inf";
    let costs = "basis = 'invented'\nlaunch = 0\ntransfer = 0\ntransfer_bytes_per_us = inf";
    let sides = format!("[[cost.device]]\noverhead = 1\n{rates}\n[[cost.host]]\noverhead = 100\n{rates}");
    format!("format = 1\ndialect = 'tflite'\n[[accept]]\nops = ['{op}']\n[cost]\n{costs}\n{sides}\n")
}

fn add(graph: &mut Graph, op: &str, inputs: &[ValueId], name: &str) -> ValueId {
    let node = Tflite.schema(op).unwrap().complete(Node::new(op, inputs.iter().copied())).unwrap();
    let result = graph.add_op(node, [TensorType::new(DType::F32, [2])])[0];
    graph.value_mut(result).name = name.into();
    result
}

fn handle(graph: &mut Graph) -> ValueId {
    let node = Node::new("VAR_HANDLE", [None; 0]).with_attrs(Attrs::new().with("shared_name", "total"));
    graph.add_op(node, [TensorType::scalar(DType::Resource)])[0]
}

fn effect(op: &str, inputs: &[ValueId]) -> Node {
    Node { has_effects: true, ..Node::new(op, inputs.iter().copied()) }
}

/// `y = |total += x| + x`, where `total` starts as `[1, -10]`.
fn counter() -> Module {
    let mut initialiser = Graph::new("init");
    let first = initialiser.add_constant(&Tensor::from_floats(DType::F32, vec![2], &[1.0, -10.0]));
    let total = handle(&mut initialiser);
    initialiser.add_node(effect("ASSIGN_VARIABLE", &[total, first]));
    let mut module = Module::new(Graph::new("main"));
    let regions = vec![module.add_graph(initialiser)];
    let graph = &mut module[GraphId::MAIN];
    let x = graph.add_input("x", TensorType::new(DType::F32, [2]));
    graph.add_node(Node { regions, ..effect("CALL_ONCE", &[]) });
    let total = handle(graph);
    let old = add(graph, "READ_VARIABLE", &[total], "old");
    let sum = add(graph, "ADD", &[old, x], "sum");
    graph.add_node(effect("ASSIGN_VARIABLE", &[total, sum]));
    let size = add(graph, "ABS", &[sum], "size");
    let y = add(graph, "ADD", &[size, x], "y");
    graph.set_outputs(vec![y]);
    module
}

fn desk() -> Desk {
    let desk = Desk::new();
    desk.put_model("counter.tflite", &counter());
    desk.put("adder.toml", target("ADD"));
    desk.put("scaler.toml", target("MUL"));
    desk.put_arrays("x.npz", [("x", floats([2], &[1.0, 2.0]))]);
    desk
}

fn contents(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())).collect()
}

fn listing(desk: &Desk) -> String {
    Vec::from_iter(contents(&desk.path("parts")).into_keys()).join(" ")
}

fn manifest(desk: &Desk) -> Value {
    serde_json::from_slice(&desk.get("parts/manifest.json")).unwrap()
}

fn output(desk: &Desk, arguments: &str) -> Array {
    desk.output(&format!("run {arguments} -o out.npz"), 0);
    Arrays::open(desk.path("out.npz")).unwrap().iter().next().unwrap().1.clone()
}

/// The folder `parts`, as version 1 of the manifest was first written for [`counter`].
pub fn desk_with_old_parts() -> Desk {
    let desk = desk();
    fs::create_dir(desk.path("parts")).unwrap();
    for (name, bytes) in contents(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/split-v1")) {
        desk.put(&format!("parts/{name}"), bytes);
    }
    desk
}

#[test]
fn the_parts_run_as_the_model_does() {
    let desk = desk();
    let report = desk.json("split model.tflite --target adder.toml,scaler.toml -o parts", 0);
    assert_eq!((&report["verification"]["same"], &report["manifest"]), (&json!(true), &manifest(&desk)));
    let parts = json!([
        { "file": "part-0-scaler.tflite", "device": "scaler", "inputs": ["image:0"], "outputs": ["scaled"] },
        { "file": "part-1-adder.tflite", "device": "adder", "inputs": ["offset", "scaled"], "outputs": ["sum"] },
    ]);
    assert_eq!(manifest(&desk)["parts"], parts);
    assert_eq!(manifest(&desk)["tensors"]["scaled"], json!({ "dtype": "float32", "shape": [null, 3] }));
    let flags = "--shape pixels=4x3 --value offset=1 --signature serve";
    assert_eq!(output(&desk, &format!("parts {flags}")), output(&desk, &format!("model.tflite {flags}")));
}

#[test]
fn state_lasts_from_call_to_call() {
    for (target, is_carried) in [("adder.toml", true), ("scaler.toml", false)] {
        let desk = desk();
        desk.output(&format!("split counter.tflite --target {target} -o parts"), 0);
        assert_eq!(manifest(&desk).get("state").is_some(), is_carried);
        assert_eq!(output(&desk, "parts --inputs x.npz --repeat 2"), floats([2], &[4.0, 8.0]));
    }
}

#[test]
fn a_folder_of_version_1_still_runs() {
    assert_eq!(output(&desk_with_old_parts(), "parts --inputs x.npz --repeat 3"), floats([2], &[5.0, 6.0]));
}

#[test]
fn writing_again_removes_stale_parts_and_nothing_else() {
    let desk = desk_with_old_parts();
    desk.put("parts/notes.txt", "mine");
    desk.put("parts/part-0-cpu.tflite", "mine too");
    desk.output("split model.tflite --target adder.toml -o parts --preserve *.npz", 0);
    let expected = "manifest.json notes.txt part-0-cpu.2.tflite part-0-cpu.tflite part-1-adder.tflite state.npz";
    assert_eq!((&*listing(&desk), &*desk.get("parts/part-0-cpu.tflite")), (expected, &b"mine too"[..]));
    assert_eq!(output(&desk, "parts --value pixels=1 --value offset=1"), floats([1, 3], &[3.0; 3]));

    let before = contents(&desk.path("parts"));
    desk.put("parts/part-1-adder.tflite", "damaged");
    desk.output("split model.tflite --target adder.toml -o parts --preserve *", 0);
    assert!(contents(&desk.path("parts")) == before);
}

#[test]
fn a_pin_overrides_the_planner_if_the_device_takes_the_op() {
    let desk = desk();
    let split = "split model.tflite --target adder.toml,scaler.toml -o parts";
    desk.output(&format!("{split} --pin scal*=cpu --require-whole"), 1);
    assert_eq!(listing(&desk), "manifest.json part-0-cpu.tflite part-1-adder.tflite");
    desk.refuses(&format!("{split} --pin MUL=adder"), 2, "cannot be pinned to adder");
    desk.refuses(&format!("{split} --pin MUL=scalar"), 2, "did you mean `scaler`");
}

#[test]
fn a_refused_split_leaves_the_folder_as_it_was() {
    let desk = desk_with_old_parts();
    let before = contents(&desk.path("parts"));
    desk.refuses("split parts/part-1-cpu.tflite --target adder.toml -o parts", 2, "it is an input");
    desk.refuses("run parts -o parts/state.npz", 2, "it is an input");
    desk.refuses("split model.tflite --target adder.toml -o parts --preserve [", 2, "glob");
    desk.refuses("split model.tflite --target adder.toml,nothing -o parts", 2, "no target `nothing`");
    assert!(contents(&desk.path("parts")) == before);
    desk.refuses("split model.tflite --target adder.toml -o new --signature other", 2, "no signature `other`");
    desk.refuses("split model.tflite --target adder.toml -o x.npz", 2, "it is not a folder");
    desk.refuses("split model.tflite --target adder.toml -o no/such", 2, "there is no folder no");
}

#[test]
fn a_bad_manifest_is_neither_run_nor_acted_on() {
    let faults = [
        ("/kind", json!("app"), "not the manifest of a split model"),
        ("/version", json!(2), "has version 2"),
        ("/parts/0/file", json!("../model.tflite"), "not the name of a file beside"),
        ("/parts/0/file", json!("..\\model.tflite"), "not the name of a file beside"),
        ("/state/initial", json!(".."), "not the name of a file beside"),
        ("/parts/0/inputs/0", json!("y"), "`y` is needed before anything gives it"),
        ("/parts/1/outputs/0", json!("x"), "`x` is given twice"),
        ("/tensors", json!({}), "is not described"),
        ("/parts", json!(3), "expected a sequence"),
    ];
    for (place, value, message) in faults {
        let desk = desk_with_old_parts();
        let mut manifest = manifest(&desk);
        *manifest.pointer_mut(place).unwrap() = value;
        desk.put("parts/manifest.json", manifest.to_string());
        let before = contents(&desk.path("parts"));
        desk.refuses("run parts", 2, message);
        desk.refuses("split counter.tflite --target adder.toml -o parts", 2, message);
        assert!(contents(&desk.path("parts")) == before);
    }
}

#[test]
fn files_that_do_not_match_the_manifest_are_refused() {
    let desk = desk_with_old_parts();
    desk.put_arrays("parts/state.npz", [("total_in", floats([3], &[0.0; 3]))]);
    desk.refuses("run parts", 2, "no initial value that fits `total_in`");
    desk.put("parts/part-1-cpu.tflite", desk.get("model.tflite"));
    desk.refuses("run parts", 2, "part-1-cpu.tflite lacks the inputs and outputs");
    fs::remove_file(desk.path("parts/part-0-adder.tflite")).unwrap();
    desk.refuses("run parts", 4, "part-0-adder.tflite");
}

#[test]
fn a_model_that_cannot_be_evaluated_is_split_with_a_warning() {
    let (desk, mut module) = (desk(), counter());
    let graph = &mut module[GraphId::MAIN];
    let result = graph.add_op(effect("custom.Mystery", &[graph.outputs()[0]]), [TensorType::new(DType::F32, [2])]);
    graph.set_outputs(result);
    desk.put_model("custom.tflite", &module);
    let summary = desk.output("split custom.tflite --target adder.toml -o parts", 0);
    assert!(summary.contains("Warning: the parts were not verified") && summary.contains("Mystery"), "{summary}");
}
