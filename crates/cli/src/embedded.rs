//! The commands as functions from models to results, for the Python package. They take the command's own flags, so
//! that each option is defined once.

use std::ffi::OsString;
use std::num::NonZeroUsize;

use clap::{Args, FromArgMatches};
use inseam::{Arrays, Error, ErrorKind, Explanation, Extracted, Fitted, Model, Result, Simplified, Verification};

use crate::commands::{extract, simplify, verify};
use crate::flags::{RewriteFlags, TargetFlags};
pub use crate::onnx_flags::foreign_rewrite_names;

/// The options of one call.
pub struct Call {
    /// Each is `--name` or `--name=value`. A comma does not part values.
    pub flags: Vec<OsString>,
    /// In place of the file that `--inputs` names.
    pub arrays: Option<Arrays>,
}

#[derive(Args)]
struct Line<F: Args> {
    #[command(flatten)]
    flags: F,

    #[arg(long)]
    threads: Option<NonZeroUsize>,
}

#[derive(Args)]
struct Fitting {
    #[command(flatten)]
    targets: TargetFlags,

    #[command(flatten)]
    rewrite: RewriteFlags,
}

#[derive(Args)]
struct Simplifying {
    #[arg(long, default_value_t = 0)]
    checks: u16,

    #[command(flatten)]
    flags: simplify::Flags,
}

impl Call {
    pub fn fit(self, model: &Model) -> Result<Fitted> {
        self.run(|flags: Fitting, arrays| inseam::fit(model, &flags.load(arrays)?))
    }

    pub fn explain(self, model: &Model) -> Result<Explanation> {
        self.run(|flags: Fitting, arrays| inseam::explain(model, &flags.load(arrays)?))
    }

    pub fn simplify(self, model: &Model) -> Result<Simplified> {
        self.run(|Simplifying { checks, mut flags }, arrays| {
            flags.rewrite.inputs.arrays = arrays;
            flags.apply(model.clone(), checks)
        })
    }

    pub fn verify(self, original: &Model, candidate: &Model) -> Result<Verification> {
        self.run(|mut flags: verify::Flags, arrays| {
            flags.inputs.arrays = arrays;
            flags.apply(original, candidate)
        })
    }

    pub fn extract(self, model: &Model) -> Result<Extracted> {
        self.run(|flags: extract::Flags, _| flags.apply(model))
    }

    fn run<F: Args + Send, T: Send>(self, work: impl FnOnce(F, Option<Arrays>) -> Result<T> + Send) -> Result<T> {
        let command = Line::<F>::augment_args(clap::Command::new("inseam").no_binary_name(true));
        let matches = command.mut_args(|flag| flag.value_delimiter(None)).try_get_matches_from(self.flags);
        let line = matches.and_then(|matches| Line::<F>::from_arg_matches(&matches));
        let line = line.map_err(|error| Error::new(ErrorKind::InvalidArgument, crate::report::gist(&error)))?;
        crate::with_threads(line.threads, || work(line.flags, self.arrays))
    }
}

impl Fitting {
    fn load(mut self, arrays: Option<Arrays>) -> Result<inseam::FitOptions> {
        self.rewrite.inputs.arrays = arrays;
        Ok(self.targets.load()?.rewrite(self.rewrite.load()?))
    }
}
