use std::path::PathBuf;

use inseam::{Model, Result, check_destinations};

use crate::flags::{OutputFlags, RewriteFlags, TargetFlags, fitting};
use crate::report::Report;

const EXAMPLES: &str = "\
Examples:
  inseam fit model.tflite --target litert-gpu -o fitted.tflite
  inseam fit model.tflite --target litert-gpu --shape image=1x224x224x3 --require-whole -o fitted.tflite
  inseam fit model.tflite --target xnnpack -o fitted.tflite --report report.html
  inseam fit keyword.tflite --target ethos-u55 --explicit-state --exact -o fitted.tflite";

/// Rewrite what a device refuses into what it accepts, and check that the outputs are the same
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The model to fit, which is never changed
    model: PathBuf,

    /// Where to write the fitted model
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// Also write an HTML page with the graph before and after
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,

    /// Exit with 1 if an op stays on the CPU or is spoiled by float16. The model is written all the same
    #[arg(long)]
    require_whole: bool,

    #[command(flatten)]
    targets: TargetFlags,

    #[command(flatten)]
    rewrite: RewriteFlags,

    #[command(flatten)]
    written: OutputFlags,
}

pub fn run(args: Args) -> Result<Report> {
    let model = Model::open(&args.model)?;
    let (options, inputs) = fitting(&model, &args.targets, &args.rewrite, |options| args.written.apply(options))?;
    let outputs = Vec::from_iter([&*args.output].into_iter().chain(args.report.as_deref()));
    check_destinations(&outputs, inputs)?;
    let fitted = inseam::fit(&model, &options)?;
    let mut written = fitted.model.save_files(&args.output)?;
    args.report.iter().try_for_each(|page| super::report::save(&fitted, &args.model, page))?;
    written.extend(args.report);
    Ok(Report::with_files(&fitted, &fitted, written)
        .after(&fitted.changes.printed)
        .passed(!args.require_whole || fitted.after.is_whole()))
}
