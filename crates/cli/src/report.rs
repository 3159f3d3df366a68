//! What a command prints, and how the process ends.

use std::fmt::Display;
use std::io::{self, ErrorKind::BrokenPipe, Write};
use std::process::ExitCode;

use inseam::{ErrorKind, Result};
use serde::Serialize;
use serde_json::json;

/// A command's result, in words and as JSON. Commands print nothing themselves.
pub struct Report {
    text: String,
    json: String,
    passed: bool,
}

impl Report {
    pub fn new(text: impl Display, json: &impl Serialize) -> Report {
        let json = serde_json::to_string_pretty(json).expect("reports have only strings as keys");
        Report { text: text.to_string(), json, passed: true }
    }

    /// The process exits with 1 unless the check has passed.
    pub fn passed(self, passed: bool) -> Report {
        Report { passed, ..self }
    }
}

pub fn finish(outcome: Result<Report>, as_json: bool) -> ExitCode {
    let (output, code) = match outcome {
        Ok(report) => (if as_json { report.json } else { report.text }, u8::from(!report.passed)),
        Err(error) => {
            complain(&error);
            let json = json!({ "error": error.to_string(), "kind": error.kind() });
            (if as_json { format!("{json:#}") } else { String::new() }, exit_code(error.kind()))
        }
    };
    match print(&mut io::stdout().lock(), &output) {
        // A reader such as `head` may stop early, which is no failure.
        Err(error) if error.kind() != BrokenPipe => {
            complain(format!("cannot print the result: {error}"));
            exit_code(ErrorKind::Io).into()
        }
        _ => code.into(),
    }
}

fn exit_code(kind: ErrorKind) -> u8 {
    match kind {
        ErrorKind::Unsupported => 3,
        ErrorKind::Io => 4,
        _ => 2,
    }
}

fn complain(message: impl Display) {
    // There is nowhere left to report a failure to write this.
    print(&mut io::stderr().lock(), &format!("error: {message}")).ok();
}

/// Names come from files, and must not be able to drive the terminal.
fn print(out: &mut impl Write, text: &str) -> io::Result<()> {
    let text = text.trim_end().replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}");
    if text.is_empty() { Ok(()) } else { writeln!(out, "{text}").and_then(|()| out.flush()) }
}
