use std::path::PathBuf;

use inseam::{Chain, Model, Preserve, Result, SplitOptions, Target, VerifyOptions};

use crate::flags::InputFlags;
use crate::report::Report;

const EXAMPLES: &str = "\
Examples:
  inseam split model.tflite --target litert-gpu -o parts
  inseam split model.tflite --target my-npu.toml,litert-gpu -o parts --preserve '*-cpu.tflite'
  inseam run parts";

/// Write one model for each partition, and a manifest of how they fit together
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The model to split
    model: PathBuf,

    /// The devices, by name or by file. The CPU runs what none of them does
    #[arg(long, value_name = "TARGETS", value_delimiter = ',', required = true)]
    target: Vec<String>,

    /// The folder to write. The parts of an earlier split are removed, and other files stay
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,

    /// Keep the earlier parts whose names match, unless new ones have those names
    #[arg(long, value_name = "GLOB")]
    preserve: Vec<String>,

    /// Split this signature, and leave out the others
    #[arg(long, value_name = "KEY")]
    signature: Option<String>,

    /// The largest difference allowed, as a share of an output's peak [default: 1e-4]
    #[arg(long, value_name = "SHARE", allow_negative_numbers = true)]
    tolerance: Option<f64>,

    /// Do not check the parts against the model
    #[arg(long, conflicts_with = "tolerance")]
    no_verify: bool,

    #[command(flatten)]
    inputs: InputFlags,
}

pub fn run(args: Args) -> Result<Report> {
    Chain::check_folder(&args.output, [&*args.model].into_iter().chain(args.inputs.file()))?;
    let preserve = Preserve::new(args.preserve)?;
    let targets = args.target.iter().map(|name| Target::open(name)).collect::<Result<Vec<_>>>()?;
    let verify =
        args.tolerance.into_iter().fold(VerifyOptions::new().inputs(args.inputs.load()?), VerifyOptions::tolerance);
    let options = SplitOptions::new(targets).verify((!args.no_verify).then_some(verify));
    let options = args.signature.into_iter().fold(options, SplitOptions::signature);
    let mut split = Model::open(args.model)?.split(&options)?;
    split.chain.save(args.output, &preserve)?;
    Ok(Report::new(&split, &split))
}
