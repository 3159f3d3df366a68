use std::path::PathBuf;

use inseam::{Model, Result, RoundTrips, SimplifyOptions, check_destination};

use crate::flags::{OutputFlags, RewriteFlags};
use crate::onnx_flags::OnnxFlags;
use crate::report::Report;

const EXAMPLES: &str = "\
Examples:
  inseam simplify model.tflite -o simple.tflite
  inseam simplify model.tflite --shape image=1x224x224x3 --keep-signature encode -o simple.tflite
  inseam simplify model.onnx simple.onnx --overwrite-input-shape image:1,3,224,224 --opset 17";

/// Clean a model up for no target in particular, and check that the outputs are the same
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The model to simplify, which is never changed
    model: PathBuf,

    /// Where to write the simplified model
    #[arg(short, long, value_name = "FILE", required_unless_present = "destination")]
    output: Option<PathBuf>,

    /// The same as --output
    #[arg(value_name = "OUTPUT", conflicts_with = "output")]
    destination: Option<PathBuf>,

    /// How many calls to add to the verification
    #[arg(value_name = "CHECKS", default_value_t = 0, hide_default_value = true)]
    checks: u16,

    /// Remove each quantize that is dequantized at once, which changes values
    #[arg(long, value_name = "WHICH")]
    remove_qdq: Option<Pairs>,

    /// Keep this signature and drop those that are not named
    #[arg(long = "keep-signature", value_name = "KEY", value_delimiter = ',')]
    signatures: Vec<String>,

    #[command(flatten)]
    rewrite: RewriteFlags,

    #[command(flatten)]
    written: OutputFlags,

    #[command(flatten)]
    onnx: Box<OnnxFlags>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Pairs {
    /// All but those at the model's inputs and outputs
    Inner,
    /// Every pair
    All,
}

pub fn run(args: Args) -> Result<Report> {
    args.onnx.check()?;
    let (model, output) = (Model::open(&args.model)?, args.output.or(args.destination).unwrap_or_default());
    let data = args.onnx.data_files().map(|(_, path)| path);
    check_destination(&output, args.rewrite.files().chain(model.files()).chain(data))?;
    let options = args.signatures.into_iter().fold(SimplifyOptions::new(), SimplifyOptions::keep_signature);
    let options = match args.remove_qdq {
        Some(Pairs::Inner) => options.remove_round_trips(RoundTrips::Inner),
        Some(Pairs::All) => options.remove_round_trips(RoundTrips::All),
        None => options,
    };
    let options = args.onnx.apply(options, args.written.apply(args.rewrite.load()?).extra_calls(args.checks.into()))?;
    let simplified = inseam::simplify(&args.onnx.cut(model)?.bound_for(&output), &options)?;
    Ok(Report::with_files(&simplified, &simplified, args.onnx.finish(&simplified)?.save_files(output)?)
        .after(&simplified.changes.printed))
}
