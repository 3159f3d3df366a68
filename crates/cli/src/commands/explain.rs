use std::path::PathBuf;

use inseam::{Model, Result};

use crate::flags::{RewriteFlags, TargetFlags};
use crate::report::Report;

const EXAMPLES: &str = "\
Examples:
  inseam explain model.tflite --target litert-gpu
  inseam explain model.tflite --target ethos-u85,xnnpack --json";

/// Say which ops a device runs, why it refuses the others, and at what estimated cost
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The model to look at
    model: PathBuf,

    /// Exit with 1 if an op is on the CPU
    #[arg(long)]
    require_whole: bool,

    #[command(flatten)]
    targets: TargetFlags,

    #[command(flatten)]
    rewrite: RewriteFlags,
}

pub fn run(args: Args) -> Result<Report> {
    let options = args.targets.load()?.rewrite(args.rewrite.load()?);
    let explanation = inseam::explain(&Model::open(args.model)?, &options)?;
    Ok(Report::new(&explanation, &explanation).passed(!args.require_whole || explanation.placement.is_whole()))
}
