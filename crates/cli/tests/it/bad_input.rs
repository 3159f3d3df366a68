//! Each bad input gets one clear message, a non-zero exit and no output file.

use std::io::{Cursor, Write};

use inseam::Array;
use inseam_ir::{DType, GraphId, Node, TensorType};

use crate::desk::{Desk, affine, floats};

fn zip_with(name: &str) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(b"contents").unwrap();
    archive.finish().unwrap().into_inner()
}

#[test]
fn a_file_that_is_no_model_is_called_what_it_is() {
    let desk = Desk::new();
    let bundle = [vec![0, 0], zip_with("detector.tflite")].concat();
    let files: [(&[u8], i32, &str); 11] = [
        (b"", 2, "bad.tflite: the file is empty"),
        (b"\x1c\0\0", 2, "may be truncated"),
        (b"just some words of text", 2, "not a model in a format that inseam reads (.tflite"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", 2, "git lfs pull"),
        (b"\n\n<!DOCTYPE html>\n<html lang=\"en\">", 2, "a web page"),
        (
            &bundle,
            2,
            "a bundle, which only explain, fit and a program's `Bundle` take; unzip it and pass `detector.tflite`",
        ),
        (&zip_with("archive/data.pkl"), 2, "a PyTorch checkpoint"),
        (&zip_with("x.npy"), 2, "pass it with `--inputs`"),
        (b"\x08\x01\x12\xc5\x01\x0a\x20", 2, "SavedModel"),
        (b"\x89HDF\r\n\x1a\n", 2, "a Keras model"),
        (b"\x08\x08\x12\x07pytorch", 2, "the ONNX model is damaged: it has no graph"),
    ];
    for (contents, code, message) in files {
        desk.put("bad.tflite", contents);
        desk.refuses("convert bad.tflite -o out.tflite", code, message);
    }
    desk.refuses("run . -o out.npz", 2, "a folder, not a model");
    desk.put("saved_model.pb", "");
    desk.refuses("run . -o out.npz", 2, "SavedModel");
    desk.refuses("verify model.tflite missing.tflite", 4, "cannot read missing.tflite");
}

#[test]
fn a_truncated_model_is_refused() {
    let desk = Desk::new();
    let whole = desk.get("model.tflite");
    for length in [8, 24, whole.len() / 2, whole.len() * 3 / 4] {
        desk.put("cut.tflite", &whole[..length]);
        desk.refuses("convert cut.tflite -o out.tflite", 2, "may be cut short");
    }
}

#[test]
fn a_destination_that_will_not_do_is_refused() {
    let desk = Desk::new();
    desk.put_arrays("in.npz", [("pixels", floats([1, 3], &[0.0; 3]))]);
    desk.refuses("convert model.tflite -o ./model.tflite", 2, "it is an input");
    desk.refuses("run model.tflite -o model.tflite", 2, "it is an input");
    desk.refuses("run model.tflite --inputs in.npz -o in.npz", 2, "it is an input");
    desk.refuses("convert model.tflite -o nowhere/out.tflite", 2, "there is no folder nowhere");
    desk.refuses("convert model.tflite -o .", 2, "it is a folder");
    desk.refuses("convert model.tflite -o out.onnx", 3, "cannot be written as .onnx");
}

#[test]
fn flags_that_do_not_suit_the_model_are_refused() {
    let desk = Desk::new();
    for (flags, message) in [
        ("--shape pixel=1x3", "no input `pixel` (it has `image:0` or `pixels`, `offset`); did you mean `pixels`?"),
        ("--shape 1x3", "say which input"),
        ("--shape pixels=1x4", "input `image:0` is float32[?, 3], and cannot take the shape [1, 4]"),
        ("--shape pixels=3", "cannot take the shape [3]"),
        ("--shape pixels=1*3", "`pixels=1*3` is not a shape"),
        ("--shape pixels=1x3 --shape image:0=2x3", "more than one shape"),
        ("--shape pixels=2x3 --shape offset=5x3", "fails on these inputs: ADD #1"),
        ("--range pixels=5:1", "has no value from 5 to 1"),
        ("--range pixels=nan:1", "has no value from NaN to 1"),
        ("--value offset=1,2", "takes 1 number or 3, not 2"),
        ("--value offset=yes", "is not a value"),
        ("--signature serv", "did you mean `serve`?"),
    ] {
        desk.refuses(&format!("run model.tflite -o out.npz {flags}"), 2, message);
    }
    desk.refuses("run model.tflite -o out.npz --shape pixels=4000000000x3", 3, "too large");
    desk.refuses("verify model.tflite model.tflite --tolerance -1", 2, "cannot be -1");
}

#[test]
fn data_that_does_not_suit_the_model_is_refused() {
    let desk = Desk::new();
    let command = "run model.tflite -o out.npz --inputs in.npz";
    for (name, array, message) in [
        ("pixels", floats([1, 3], &[0.0; 3]), "there is no array for input `offset`"),
        ("picture", floats([1, 3], &[0.0; 3]), "no input `picture`"),
        ("pixels", floats([2], &[0.0; 2]), "its array has the shape [2]"),
        ("pixels", floats([2, 2], &[0.0; 4]), "its array has the shape [2, 2]"),
        ("pixels", Array::new("complex64", [1, 3], [0; 24]).unwrap(), "its array is complex64"),
    ] {
        desk.put_arrays("in.npz", [(name, array)]);
        desk.refuses(command, 2, message);
    }
    desk.put("in.npz", &desk.get("in.npz")[..100]);
    desk.refuses(command, 2, "in.npz: the .npz file is truncated");
    desk.put("in.npz", "1, 2, 3");
    desk.refuses(command, 2, "write it with `numpy.savez`");
}

#[test]
fn an_op_that_cannot_be_evaluated_is_named_and_is_no_difference() {
    let (desk, mut module) = (Desk::new(), affine(2.0));
    let graph = &mut module[GraphId::MAIN];
    let node = Node::new("SKIP_GRAM", [graph.inputs()[0]]);
    let extra = graph.add_op(Node { has_effects: true, ..node }, [TensorType::new(DType::String, [1])]);
    graph.value_mut(extra[0]).name = "words".into();
    desk.put_model("text.tflite", &module);
    desk.refuses("run text.tflite -o out.npz", 3, "cannot evaluate the model: SKIP_GRAM #2");
    desk.refuses("verify text.tflite model.tflite", 3, "cannot evaluate the first model");
    desk.refuses("verify model.tflite text.tflite", 3, "cannot evaluate the second model");
}

#[test]
fn an_onnx_model_that_would_not_open_again_is_refused() {
    let desk = Desk::new();
    let function = "func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> { return %x : tensor<2xf32> }";
    desk.put(
        "old.mlir",
        format!("module attributes {{onnx.model = {{ir_version = 0}}, onnx.opset = 20}} {{ {function} }}"),
    );
    desk.refuses("convert old.mlir -o old.onnx", 3, "the IR version 0");
    // The field for opsets holds a number.
    desk.put("odd.onnx", b"\x08\x08\x3a\x00\x40\x01");
    desk.refuses("convert odd.onnx -o out.onnx", 2, "imports no opset");
}
