use std::path::PathBuf;

use inseam::{Model, Result, check_destination};

use crate::flags::{RewriteFlags, TargetFlags};
use crate::report::Report;

const EXAMPLES: &str = "\
Examples:
  inseam fit model.tflite --target litert-gpu -o fitted.tflite
  inseam fit model.tflite --target litert-gpu --shape image=1x224x224x3 --require-whole -o fitted.tflite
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

    /// Exit with 1 if an op stays on the CPU. The model is written all the same
    #[arg(long)]
    require_whole: bool,

    #[command(flatten)]
    targets: TargetFlags,

    #[command(flatten)]
    rewrite: RewriteFlags,
}

pub fn run(args: Args) -> Result<Report> {
    check_destination(&args.output, args.rewrite.files().chain([args.model.as_path()]))?;
    let options = args.targets.load()?.rewrite(args.rewrite.load()?);
    let fitted = inseam::fit(&Model::open(&args.model)?, &options)?;
    fitted.model.save(&args.output)?;
    let text = format!("{fitted}\n\nWrote {}", args.output.display());
    Ok(Report::new(text, &fitted).passed(!args.require_whole || fitted.after.is_whole()))
}
