//! Each `.mlir` file under this folder is a test, such as `simplify::round_trips`. The `.out` file beside it has the
//! expected output.
//!
//! A file starts with a command, such as `// inseam simplify`, to which the file and `-o` are added. Several such
//! lines run one after another, and a line of `// -----` starts a further case. Wherever both can run, the result must
//! compute what the case does, unless the case has the line `// Values change.`
//!
//! `UPDATE_EXPECTED=1` writes the `.out` files instead.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Output};

use assert_cmd::cargo::cargo_bin_cmd;
use libtest_mimic::{Arguments, Failed, Trial};
use serde_json::Value;

const COMMAND: &str = "// inseam ";
const SEPARATOR: &str = "// -----\n";
const VALUES_CHANGE: &str = "// Values change.";
const HINT: &str = "UPDATE_EXPECTED=1 accepts the new output";
/// The flags of a command that the comparison needs too.
const SHARED_FLAGS: [&str; 5] = ["--shape=", "--value=", "--range=", "--explicit-state", "--stateless"];

fn cases_in(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    paths.sort();
    let within = |path: PathBuf| if path.is_dir() { cases_in(&path) } else { vec![path] };
    paths.into_iter().flat_map(within).filter(|path| path.extension().is_some_and(|it| it == "mlir")).collect()
}

/// What the cases of a file give. A case without a command has those of the one before.
fn outcome(text: &str) -> Result<String, String> {
    let splits_itself = text.lines().next().is_some_and(|line| line.contains("-split-input-file"));
    let cases = if splits_itself { vec![text] } else { text.split(SEPARATOR).collect() };
    let (mut commands, mut outputs) = (Vec::new(), Vec::new());
    for case in cases {
        let own = Vec::from_iter(case.lines().filter_map(|line| line.strip_prefix(COMMAND)));
        commands = if own.is_empty() { commands } else { own };
        if commands.is_empty() {
            return Err(format!("the first line must be a command, such as `{COMMAND}simplify`"));
        }
        for command in &commands {
            outputs.push(format!("{COMMAND}{command}\n{}\n", run(command, case)?.trim_end()));
        }
    }
    Ok(outputs.join(&format!("\n{SEPARATOR}\n")))
}

/// The arguments are split at spaces.
fn inseam(folder: &Path, arguments: &str) -> Output {
    cargo_bin_cmd!("inseam").current_dir(folder).args(arguments.split(' ')).output().unwrap()
}

fn run(command: &str, case: &str) -> Result<String, String> {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path();
    fs::write(folder.join("in.mlir"), case).unwrap();
    let has_report = ["fit", "simplify"].iter().any(|name| command.starts_with(name));
    let json = if has_report { " --json" } else { "" };
    let done = inseam(folder, &format!("{command} in.mlir -o out.mlir{json}"));
    let report: Value = serde_json::from_slice(&done.stdout).unwrap_or_default();
    let mut remarks = Vec::from_iter(String::from_utf8_lossy(&done.stderr).lines().map(String::from));
    if report["dropped"].as_array().is_some_and(|dropped| !dropped.is_empty()) {
        return Err(format!("`{command}` had to drop a wrong rewrite: {}", report["dropped"]));
    }
    let written = fs::read_to_string(folder.join("out.mlir")).ok().filter(|_| done.status.success());
    if written.is_none() {
        remarks.extend(report["error"].as_str().filter(|_| done.stderr.is_empty()).map(String::from));
        remarks.push(format!("It fails with {}.", done.status.code().unwrap_or(-1)));
    } else if !case.contains(VALUES_CHANGE) {
        remarks.extend(compare(folder, command)?);
    }
    if report["after"]["cpu_ops"].is_number() {
        remarks.push(format!("Before: {}. After: {}.", placement(&report["before"]), placement(&report["after"])));
    }
    Ok(remarks.iter().map(|line| format!("// {line}\n")).chain(written).collect())
}

/// A remark if the two cannot be compared, so that the expectation shows it.
fn compare(folder: &Path, command: &str) -> Result<Option<String>, String> {
    let shared = command.split(' ').filter(|word| SHARED_FLAGS.iter().any(|flag| word.starts_with(flag)));
    let arguments = Vec::from_iter(["verify in.mlir out.mlir"].into_iter().chain(shared)).join(" ");
    let done = inseam(folder, &arguments);
    match done.status.code() {
        Some(0) => Ok(None),
        Some(1) => Err(format!("`{command}` changes the outputs: {}", String::from_utf8_lossy(&done.stdout))),
        _ => Ok(Some("Not compared by value.".into())),
    }
}

fn placement(placement: &Value) -> String {
    let wrong = placement["miscomputed"].as_array().map_or(0, Vec::len);
    match (placement["cpu_ops"].as_u64(), wrong, placement["load_failure"].is_string()) {
        (.., true) => "does not load".into(),
        (Some(0), 0, _) => "whole".into(),
        (_, 0, _) => format!("{} on the CPU", placement["cpu_ops"]),
        _ => format!("{} on the CPU, {wrong} computed wrongly", placement["cpu_ops"]),
    }
}

fn check(path: &Path, updates: bool) -> Result<(), String> {
    let read = |path: &Path| fs::read_to_string(path).unwrap_or_default().replace("\r\n", "\n");
    let (found, expectation) = (outcome(&read(path))?, path.with_extension("out"));
    match read(&expectation) {
        expected if expected == found => Ok(()),
        _ if updates => fs::write(expectation, found).map_err(|error| error.to_string()),
        expected => {
            let line = expected.lines().zip(found.lines()).take_while(|(a, b)| a == b).count();
            let [expected, found] = [&expected, &found].map(|text| text.lines().nth(line).unwrap_or("(the end)"));
            Err(format!("line {} of the output differs\n  expected: {expected}\n  found:    {found}\n{HINT}", line + 1))
        }
    }
}

fn a_change_of_values_fails_a_case_that_does_not_expect_it() -> Result<(), Failed> {
    let case = include_str!("simplify/round_trips.mlir").replace(VALUES_CHANGE, "");
    assert!(outcome(&case).unwrap_err().contains("changes the outputs"));
    Ok(())
}

fn main() -> ExitCode {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/files");
    let updates = std::env::var_os("UPDATE_EXPECTED").is_some();
    let trial = |path: PathBuf| {
        let stem = path.strip_prefix(&root).unwrap().with_extension("");
        let name = Vec::from_iter(stem.iter().map(|part| part.to_string_lossy())).join("::");
        Trial::test(name, move || check(&path, updates).map_err(|why| format!("{}: {why}", path.display()).into()))
    };
    let mut trials = Vec::from_iter(cases_in(&root).into_iter().map(trial));
    assert!(!trials.is_empty(), "there is no case in {}", root.display());
    trials.push(Trial::test("runner::notices_changed_values", a_change_of_values_fails_a_case_that_does_not_expect_it));
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
