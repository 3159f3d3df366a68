//! What a command prints, and how the process ends.

use std::fmt::Display;
use std::io::{self, ErrorKind::BrokenPipe, Write};
use std::path::Path;

use inseam::{ErrorKind, Printed, Result};
use serde::Serialize;
use serde_json::json;

use crate::paint;

/// What is printed.
#[derive(Clone, Copy, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Style {
    /// Print the result, or the error, as JSON
    #[arg(long, global = true, help_heading = "General")]
    json: bool,

    /// Print no summary and no progress, only warnings and errors
    #[arg(short, long, global = true, help_heading = "General")]
    pub quiet: bool,

    /// Log each stage with its time, and list ops one by one
    #[arg(short, long, global = true, conflicts_with = "quiet", help_heading = "General")]
    pub verbose: bool,
}

/// A command's result, in words and as JSON. Commands print nothing themselves.
pub struct Report {
    text: String,
    /// The alternate form of the text, for `--verbose`.
    detail: String,
    json: String,
    /// Goes to standard error first.
    stages: String,
    passed: bool,
    is_verbatim: bool,
    is_aside: bool,
}

impl Report {
    pub fn new(text: impl Display, json: &impl Serialize) -> Report {
        let json = serde_json::to_string_pretty(json).expect("reports have only strings as keys");
        Report {
            text: text.to_string(),
            detail: format!("{text:#}"),
            json,
            stages: String::new(),
            passed: true,
            is_verbatim: false,
            is_aside: false,
        }
    }

    /// Names the files after the text, and as `written` in the JSON.
    pub fn with_files(
        text: impl Display,
        result: &impl Serialize,
        files: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Report {
        let written = Vec::from_iter(files.into_iter().map(|path| path.as_ref().display().to_string()));
        let lines = String::from_iter(written.iter().map(|path| format!("\nWrote {path}")));
        let report = Report::new(text, &Written { result, written });
        let [text, detail] = [&report.text, &report.detail].map(|text| match text.is_empty() {
            true => lines.trim_start().into(),
            false => format!("{text}\n{lines}"),
        });
        Report { text, detail, ..report }
    }

    /// With the model as the stages left it.
    pub fn after(self, stages: &[Printed]) -> Report {
        Report { stages: stages.iter().map(|stage| &*stage.text).collect(), ..self }
    }

    /// The process exits with 1 unless the check has passed.
    pub fn passed(self, passed: bool) -> Report {
        Report { passed, ..self }
    }

    /// The text is the command's product, not a summary: it has no colour, and `--quiet` does not hide it.
    pub fn verbatim(self) -> Report {
        Report { is_verbatim: true, ..self }
    }

    /// The command has written its product to standard output, or may have, so this goes to standard error.
    pub fn aside(self) -> Report {
        Report { is_aside: true, ..self }
    }

    fn print(&self, style: Style) -> io::Result<()> {
        print_line(io::stderr(), &paint::harmless(self.stages.trim_end()))?;
        match self {
            _ if self.is_aside => {
                print_line(io::stderr(), &paint::harmless(if style.json { &self.json } else { &self.text }))
            }
            _ if style.json => print_plain(&self.json),
            _ if self.is_verbatim => print_plain(&self.text),
            _ if style.quiet => print_coloured(anstream::stderr(), &warnings(&self.text)),
            _ if style.verbose => print_coloured(anstream::stdout(), &self.detail),
            _ => print_coloured(anstream::stdout(), &self.text),
        }
    }
}

/// A result, and the files that were written.
#[derive(Serialize)]
struct Written<'a, T> {
    #[serde(flatten)]
    result: &'a T,
    written: Vec<String>,
}

pub fn finish(outcome: Result<Report>, style: Style) -> u8 {
    match outcome {
        Ok(report) => exit(report.print(style), u8::from(!report.passed)),
        Err(error) => {
            complain(&error);
            fail(&error.to_string(), error.kind(), style.json)
        }
    }
}

/// For a command line that is wrong, or that asks for help or the version.
pub fn finish_early(error: &clap::Error, as_json: bool) -> u8 {
    let printed = error.print();
    if !error.use_stderr() {
        return exit(printed, 0);
    }
    fail(&gist(error), ErrorKind::InvalidArgument, as_json)
}

/// What is wrong with a command line, without the usage.
fn gist(error: &clap::Error) -> String {
    error.to_string().trim_start_matches("error: ").split("\n\n").next().unwrap_or_default().trim_end().into()
}

fn fail(message: &str, kind: ErrorKind, as_json: bool) -> u8 {
    let json = json!({ "error": message, "kind": kind });
    exit(if as_json { print_plain(&format!("{json:#}")) } else { Ok(()) }, exit_code(kind))
}

fn exit(printed: io::Result<()>, code: u8) -> u8 {
    match printed {
        // A reader such as `head` may stop early, which is no failure.
        Err(error) if error.kind() != BrokenPipe => {
            complain(format!("cannot print the result: {error}"));
            exit_code(ErrorKind::Io)
        }
        _ => code,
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
    print_coloured(anstream::stderr(), &format!("error: {message}")).ok();
}

/// Each warning of a summary, with the indented lines below it.
fn warnings(text: &str) -> String {
    let mut is_inside = false;
    let lines = text.split_inclusive('\n').filter(|line| {
        is_inside = line.starts_with(paint::WARNING) || (is_inside && line.starts_with(' '));
        is_inside
    });
    lines.collect()
}

fn print_plain(text: &str) -> io::Result<()> {
    print_line(io::stdout(), &paint::harmless(text))
}

/// The stream drops the colours unless it is a terminal that wants them.
fn print_coloured(stream: impl Write, text: &str) -> io::Result<()> {
    print_line(stream, &paint::coloured(&paint::harmless(text)))
}

fn print_line(mut out: impl Write, text: &str) -> io::Result<()> {
    if text.is_empty() { Ok(()) } else { writeln!(out, "{text}").and_then(|()| out.flush()) }
}
