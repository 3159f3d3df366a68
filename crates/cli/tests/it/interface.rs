//! Released flags and JSON fields stay. New ones need no change here.
//!
//! In `fixtures/interface.txt`, each paragraph is a command line and what it must offer. Before a release,
//! `UPDATE_INTERFACE=1 cargo test -p inseam-cli interface` adds what is new. It removes nothing.

use std::collections::BTreeSet;
use std::process::Output;

use serde_json::Value;

use crate::desk::Desk;
use crate::fitting::desk;

const SNAPSHOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/interface.txt");

/// The flags in a help text, or the fields of a result with their types.
fn offered(desk: &Desk, arguments: &str) -> BTreeSet<String> {
    let Output { stdout, stderr, .. } = desk.command(arguments).output().unwrap();
    // A command whose product may go to standard output reports on standard error.
    let text = String::from_utf8(if stdout.is_empty() { stderr } else { stdout }).unwrap();
    if arguments.ends_with(" -h") || arguments == "-h" {
        let lines = text.lines().map(|line| line.split_whitespace().take_while(|word| word.starts_with('-')));
        return lines.flatten().map(|flag| flag.trim_end_matches(',').into()).collect();
    }
    let mut found = BTreeSet::new();
    fields(&serde_json::from_str(&text).unwrap_or_default(), "", &mut found);
    found
}

fn fields(value: &Value, path: &str, found: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Object(members) => {
            return members.iter().for_each(|(key, inner)| fields(inner, &format!("{path}.{key}"), found));
        }
        Value::Array(items) => {
            items.iter().for_each(|item| fields(item, &format!("{path}[]"), found));
            ":array"
        }
        Value::Null => "",
        Value::Bool(_) => ":boolean",
        Value::Number(_) => ":number",
        Value::String(_) => ":string",
    };
    found.insert(format!("{path}{kind}"));
}

/// A field that was null may have any type.
fn is_among(item: &str, offered: &BTreeSet<String>) -> bool {
    offered.iter().any(|own| own.strip_prefix(item).is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '.'])))
}

#[test]
fn no_flag_or_json_field_has_disappeared() {
    let desk = desk();
    desk.put_model("other.tflite", &crate::desk::affine(3.0));
    desk.put(
        "own.rules",
        "format 1\ndialect tflite\nsimplify exact twice \"A test.\"\n  match NEG(NEG(x))\n  into x\n",
    );
    let (mut missing, mut updated) = (Vec::new(), Vec::new());
    for paragraph in std::fs::read_to_string(SNAPSHOT).unwrap().replace('\r', "").trim().split("\n\n") {
        let (arguments, released) = paragraph.split_once('\n').unwrap_or((paragraph, ""));
        let mut all = offered(&desk, arguments);
        assert!(!all.is_empty(), "`inseam {arguments}` gives nothing");
        let gone = released.split_whitespace().filter(|item| !is_among(item, &all));
        missing.extend(gone.map(|item| format!("{arguments}: {item}")));
        all.extend(released.split_whitespace().map(String::from));
        updated.push(format!("{arguments}\n{}", wrapped(&all)));
    }
    assert_eq!(missing, [""; 0]);
    if std::env::var_os("UPDATE_INTERFACE").is_some() {
        std::fs::write(SNAPSHOT, updated.join("\n")).unwrap();
    }
}

#[test]
fn every_command_is_in_the_snapshot() {
    let (help, snapshot) = (Desk::new().output("-h", 0), std::fs::read_to_string(SNAPSHOT).unwrap());
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).map_while(|line| line.split_whitespace().next());
    let names = Vec::from_iter(listed.filter(|name| *name != "help"));
    assert!(names.contains(&"fit"), "{help}");
    for name in names {
        let lines = || snapshot.lines().filter(|line| line.split(' ').next() == Some(name));
        assert!(lines().any(|line| line.ends_with(" -h")), "the snapshot needs a line `{name} -h`");
    }
}

fn wrapped(items: &BTreeSet<String>) -> String {
    let mut lines = vec![String::from(" ")];
    for item in items {
        if lines[lines.len() - 1].len() + item.len() >= 120 {
            lines.push(" ".into());
        }
        lines.last_mut().unwrap().extend([" ", item]);
    }
    lines.join("\n") + "\n"
}

#[test]
fn a_renamed_or_retyped_field_counts_as_gone() {
    let mut found = BTreeSet::new();
    fields(&serde_json::json!({ "ops": [{ "names": "a" }], "count": "1" }), "", &mut found);
    assert!(is_among(".ops[].names:string", &found) && is_among(".count", &found));
    assert!(!is_among(".ops[].name", &found) && !is_among(".count:number", &found));
}
