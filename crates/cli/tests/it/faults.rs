//! Whatever goes wrong around a command, the files that were there stay whole.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Command, Stdio};

use crate::desk::Desk;
use crate::saved_files::{commands, desk_with_external_data};

const BINARY: &str = env!("CARGO_BIN_EXE_inseam");

fn writing_commands(model: &str) -> impl Iterator<Item = String> {
    commands(model).filter(|command| command.contains(" -o "))
}

#[test]
fn a_full_disk_leaves_the_old_files() {
    let desk = Desk::new();
    writing_commands("model.tflite").for_each(|command| _ = desk.command(&command).assert().success());
    let desk = desk.in_shell("ulimit -f 0");
    writing_commands("model.tflite").for_each(|command| desk.refuses(&command, 4, "file too large"));
}

#[test]
fn a_model_and_its_data_are_replaced_together_or_not_at_all() {
    // There is room for the model, but not for its data.
    let desk = desk_with_external_data().in_shell("ulimit -f 4");
    ["new.onnx", "new.onnx.data"].iter().for_each(|name| desk.put(name, "old"));
    desk.refuses("convert outer.onnx -o new.onnx", 4, ".data: file too large");
}

#[test]
fn a_read_only_folder_is_refused_before_the_work() {
    let desk = Desk::new();
    fs::create_dir(desk.path("locked")).unwrap();
    fs::set_permissions(desk.path("locked"), Permissions::from_mode(0o555)).unwrap();
    // Permissions do not bind the superuser, but nobody can add a file to /proc.
    let folder = if fs::write(desk.path("locked/trial"), "").is_ok() { "/proc" } else { "locked" };
    for command in writing_commands("model.tflite") {
        desk.refuses(&command.replace("-o ", &format!("-o {folder}/")), 4, &format!("cannot write {folder}/"));
    }
}

#[test]
fn a_kill_in_mid_write_leaves_the_old_file() {
    let desk = Desk::new();
    let text = "func.func @main() -> T {\n%y = arith.constant dense<1> : T\nreturn %y : T\n}";
    desk.put("large.mlir", text.replace('T', "tensor<16000000xi32>"));
    let is_writing = || {
        fs::read_dir(desk.path(""))
            .unwrap()
            .any(|file| file.unwrap().file_name().as_encoded_bytes().starts_with(b".inseam-"))
    };
    for signal in ["TERM", "KILL"] {
        desk.put("out.tflite", "old");
        let mut command = Command::new(BINARY);
        let mut child = command
            .current_dir(desk.path(""))
            .args(["convert", "-q", "large.mlir", "-o", "out.tflite"])
            .spawn()
            .unwrap();
        while !is_writing() {
            if child.try_wait().unwrap().is_some() {
                break;
            }
            std::thread::yield_now();
        }
        if child.try_wait().unwrap().is_none() {
            Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).status().unwrap();
        }
        child.wait().unwrap();
        // The write may win the race, and must then be whole.
        assert!(desk.get("out.tflite") == b"old" || desk.get("out.tflite").len() > 64_000_000, "{signal}");
        assert!(signal == "KILL" || !is_writing(), "{signal}");
    }
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let desk = Desk::new();
    for command in commands("model.tflite").chain(["opt model.tflite", "man", "--help"].map(String::from)) {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut process = Command::new(BINARY);
        process.current_dir(desk.path("")).args(command.split(' ')).arg("-v").stdin(Stdio::null());
        let status = process.stderr(writer.try_clone().unwrap()).stdout(writer).status().unwrap();
        assert!(status.success(), "{command}: {status}");
    }
    desk.output("verify model.tflite out", 0);
}

#[test]
fn no_command_writes_over_what_it_reads() {
    let desk = desk_with_external_data();
    symlink("model.tflite", desk.path("link")).unwrap();
    symlink(".", desk.path("here")).unwrap();
    let onto = |model: &'static str, output: &'static str| {
        let commands = writing_commands(model).filter(|command| !command.starts_with("split"));
        commands.map(move |command| format!("{} -o {output}", command.split_once(" -o ").unwrap().0))
    };
    for (model, output) in [("model.tflite", "link"), ("link", "model.tflite"), ("model.tflite", "here/model.tflite")] {
        onto(model, output).for_each(|command| desk.refuses(&command, 2, "it is an input"));
    }
    for command in onto("outer.onnx", "outer.onnx.data").take(7) {
        desk.refuses(&command.replace("xnnpack", "ort-webgpu"), 2, "it is an input");
    }
    // The data of the output would have the name of the input's.
    fs::rename(desk.path("outer.onnx"), desk.path("renamed.onnx")).unwrap();
    desk.refuses("convert renamed.onnx -o outer.onnx", 2, "outer.onnx.data: it is an input");
}

#[test]
fn a_hard_link_to_the_input_is_replaced_and_not_written_through() {
    let desk = Desk::new();
    let before = desk.get("model.tflite");
    fs::hard_link(desk.path("model.tflite"), desk.path("twin")).unwrap();
    desk.output("extract model.tflite --outputs scaled -o twin", 0);
    assert!(desk.get("model.tflite") == before && desk.get("twin") != before);
}
