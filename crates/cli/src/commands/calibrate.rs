use std::path::PathBuf;

use inseam::{CalibrateOptions, Inputs, Model, Result, Target, check_destination};

use crate::report::Report;
use crate::runtime_flags::RuntimeFlags;

const EXAMPLES: &str = "\
Examples:
  inseam calibrate --target xnnpack --runtime xnnpack -o laptop.toml
  inseam calibrate --target litert-gpu --profile benchmark.txt --model model.tflite -o phone.toml
  inseam calibrate --target ort-qnn --profile trace.json --model model.onnx --shape image=1x3x224x224 -o phone.toml";

/// Fit a target's costs to an installed runtime, or to a profile from your device
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = clap::ArgGroup::new("timings").args(["runtime", "profile"]).required(true))]
pub struct Args {
    /// The built-in target or target file to extend
    #[arg(short, long)]
    target: String,

    /// Where to write the target file with the new costs
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// Time only these ops
    #[arg(long, value_name = "OP,…", value_delimiter = ',', conflicts_with = "profile")]
    ops: Vec<String>,

    /// The op profile that LiteRT's benchmark_model printed, or a JSON trace of ONNX Runtime
    #[arg(long, value_name = "FILE", requires = "model", help_heading = "Profile")]
    profile: Option<PathBuf>,

    /// The model that was profiled
    #[arg(long, value_name = "FILE", conflicts_with = "runtime", help_heading = "Profile")]
    model: Option<PathBuf>,

    /// The shape that a dynamic input had: NAME=1x3x224x224
    #[arg(long = "shape", value_name = "NAME=SHAPE", conflicts_with = "runtime", help_heading = "Profile")]
    shapes: Vec<String>,

    #[command(flatten)]
    runtime: RuntimeFlags,
}

pub fn run(args: Args) -> Result<Report> {
    let target = Target::open(&args.target)?;
    let read = [args.profile.as_deref(), args.model.as_deref()];
    check_destination(&args.output, target.files().chain(read.into_iter().flatten()))?;
    let options = match args.profile.zip(args.model) {
        Some((profile, model)) => {
            let inputs = args.shapes.iter().try_fold(Inputs::new(), |inputs, text| inputs.parse_shape(text))?;
            CalibrateOptions::from_profile(profile, Model::open(model)?).inputs(inputs)
        }
        None => CalibrateOptions::on(args.runtime.load()?.expect("one of the flags is required")).ops(args.ops),
    };
    let calibrated = inseam::calibrate(&args.target, &options)?;
    calibrated.save(&args.output)?;
    Ok(Report::with_files(&calibrated, &calibrated, [args.output]))
}
