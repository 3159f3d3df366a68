use std::path::Path;

use inseam_mlir::Locations;
use inseam_mlir_text::Source;
use inseam_passes::{Driver, PASSES, Pipeline};
use serde::Serialize;

use super::{Files, Input, is_standard, read, write};
use crate::{Error, Result};

/// The passes that [`opt`] runs, and how it reads and prints.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct OptOptions(Driver);

/// A pass, as it is listed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PassSummary {
    /// Its flag, without the dash.
    pub name: &'static str,
    /// One line on what it does.
    pub description: &'static str,
    /// Each option with its default.
    pub options: &'static [(&'static str, &'static str)],
}

/// How [`opt`] went.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct OptOutcome {
    /// Whether there was no error, or with `verify_diagnostics` no surprise.
    pub passed: bool,
    /// Messages with their places, dumps and times.
    pub log: String,
    /// The output, if it is a file and was written.
    pub written: Vec<String>,
}

macro_rules! switches {
    ($($(#[$doc:meta])+ $name:ident => $($field:ident).+;)*) => {
        $($(#[$doc])+
        pub fn $name(mut self, on: bool) -> OptOptions {
            self.0.$($field).+ = on;
            self
        })*
    };
}

impl OptOptions {
    /// No pass, so that the text is only read and printed.
    pub fn new() -> OptOptions {
        OptOptions::default()
    }

    /// Every pass.
    pub fn passes() -> Vec<PassSummary> {
        PASSES
            .iter()
            .map(|pass| PassSummary { name: pass.name, description: pass.summary, options: pass.options })
            .collect()
    }

    /// The names that [`OptOptions::pass`] takes: those of the passes, and a few that stand for passes.
    pub fn flags() -> impl Iterator<Item = &'static str> {
        Pipeline::flags()
    }

    /// Appends a pass, written as its flag without the dash: `cse`, or `tfl-target-annotation=device-specs=GPU`.
    pub fn pass(mut self, flag: &str) -> Result<OptOptions> {
        self.0.pipeline.add(flag).map_err(Error::argument)?;
        Ok(self)
    }

    switches! {
        /// Takes each piece between lines of `// -----` as a module of its own.
        split_input_file => split;
        /// Holds the messages against the text's `expected-…` comments.
        verify_diagnostics => verify_diagnostics;
        /// Logs the module before each pass.
        print_before_all => print_before;
        /// Logs the module after each pass.
        print_after_all => print_after;
        /// Logs the time of each pass.
        timing => timing;
        /// Prints locations.
        locations => printing.locations;
        /// Prints every op in the generic form.
        generic => printing.generic;
    }
}

/// Runs passes on MLIR text or a .tflite model, and writes the text. The path `-` is standard input or output.
///
/// Faults in the text are part of the outcome. An output file is written only if that has passed.
pub fn opt(input: impl AsRef<Path>, output: impl AsRef<Path>, options: &OptOptions) -> Result<OptOutcome> {
    let (input, output) = (input.as_ref(), output.as_ref());
    let files = Files::default();
    files.check_outputs(&[output], input)?;
    let (name, contents) = read(input)?;
    let bytes = match contents {
        Input::Text(bytes) => bytes,
        Input::Model(model) => {
            let module = inseam_mlir::tflite::from_model(&model.module);
            inseam_mlir::print(&module.map_err(|error| Error::unsupported(error).in_file(input))?, Locations::Show)
                .into()
        }
    };
    let outcome = options.0.run(Source::from_utf8(&name, &bytes).map_err(crate::text::refusal)?, &files);
    let mut written = Vec::new();
    if !outcome.failed || is_standard(output) {
        written = files.check_outputs(&[output], input)?;
        write(output, outcome.output.as_bytes())?;
    }
    Ok(OptOutcome { passed: !outcome.failed, log: outcome.log, written })
}
