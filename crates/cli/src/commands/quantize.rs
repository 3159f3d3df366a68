use std::path::PathBuf;

use inseam::{Model, QuantizeOptions, Result, check_destination};

use crate::flags::InputFlags;
use crate::report::Report;

const EXAMPLES: &str = "\
Examples:
  inseam quantize model.tflite -o small.tflite
  inseam quantize model.tflite -o small.tflite --weight-only --inputs sample.npz";

/// Store large weights as int8, and report how far that moves the outputs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A model with float32 weights
    model: PathBuf,

    /// Where to write the quantized model
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// Leave weights with fewer elements as they are [default: 1024]
    #[arg(long, value_name = "N")]
    min_elements: Option<usize>,

    /// Use one scale for each weight, not one for each output channel
    #[arg(long)]
    per_tensor: bool,

    /// The same, for fully connected layers alone
    #[arg(long)]
    per_tensor_dense: bool,

    /// Dequantize the weights in the model, so that every op still computes in float
    #[arg(long)]
    weight_only: bool,

    /// Do not run the models to measure the difference
    #[arg(long)]
    no_verify: bool,

    #[command(flatten)]
    inputs: InputFlags,
}

pub fn run(args: Args) -> Result<Report> {
    let model = Model::open(&args.model)?;
    check_destination(&args.output, model.files().chain(args.inputs.file()))?;
    let options = QuantizeOptions::new().per_channel(!args.per_tensor).per_channel_dense(!args.per_tensor_dense);
    let options = options.weight_only(args.weight_only).measure(!args.no_verify).inputs(args.inputs.load()?);
    let options = args.min_elements.into_iter().fold(options, QuantizeOptions::min_elements);
    let quantized = model.quantize(&options)?;
    let written = quantized.model.save_files(args.output)?;
    Ok(Report::with_files(&quantized, &quantized, written))
}
