use std::path::PathBuf;

use inseam::{ProbeOptions, Result, Target, check_destination};

use crate::report::Report;
use crate::runtime_flags::RuntimeFlags;

const EXAMPLES: &str = "\
Examples:
  inseam probe --runtime xnnpack -o mine.toml
  inseam probe --runtime litert-gpu --target litert-gpu --ops CONV_2D,SOFTMAX
  inseam probe --runtime ort-qnn --runtime-option soc_model=69 --python .venv/bin/python -o phone.toml

With --target, exits with 1 if that target disagrees with the runtime.";

/// Ask an installed runtime what its device accepts, and write a target file or check one
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("runtime", |flag| flag.required(true)))]
pub struct Args {
    /// Where to write the target file that is learnt
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// List where this built-in target or target file disagrees with the runtime
    #[arg(short, long)]
    target: Option<String>,

    /// Ask only about these ops
    #[arg(long, value_name = "OP,…", value_delimiter = ',')]
    ops: Vec<String>,

    #[command(flatten)]
    runtime: RuntimeFlags,
}

pub fn run(args: Args) -> Result<Report> {
    let target = args.target.as_deref().map(Target::open).transpose()?;
    args.output.iter().try_for_each(|output| check_destination(output, target.iter().flat_map(Target::files)))?;
    let options = target.into_iter().fold(ProbeOptions::new().ops(args.ops), ProbeOptions::check);
    let probed = inseam::probe(&args.runtime.load()?.expect("the flag is required"), &options)?;
    args.output.iter().try_for_each(|output| probed.save(output))?;
    Ok(Report::with_files(&probed, &probed, &args.output)
        .passed(args.target.is_none() || probed.disagreements.is_empty()))
}
