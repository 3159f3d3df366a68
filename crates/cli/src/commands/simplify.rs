use std::path::PathBuf;

use inseam::{Model, Result, RoundTrips, SimplifyOptions, check_destination};

use crate::flags::RewriteFlags;
use crate::report::Report;

const EXAMPLES: &str = "\
Examples:
  inseam simplify model.tflite -o simple.tflite
  inseam simplify model.tflite --shape image=1x224x224x3 --keep-signature encode -o simple.tflite";

/// Clean a model up for no target in particular, and check that the outputs are the same
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The model to simplify, which is never changed
    model: PathBuf,

    /// Where to write the simplified model
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// Remove each quantize that is dequantized at once, which changes values
    #[arg(long, value_name = "WHICH")]
    remove_qdq: Option<Pairs>,

    /// Keep this signature and drop those that are not named
    #[arg(long = "keep-signature", value_name = "KEY", value_delimiter = ',')]
    signatures: Vec<String>,

    #[command(flatten)]
    rewrite: RewriteFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Pairs {
    /// All but those at the model's inputs and outputs
    Inner,
    /// Every pair
    All,
}

pub fn run(args: Args) -> Result<Report> {
    check_destination(&args.output, args.rewrite.files().chain([args.model.as_path()]))?;
    let options = args.signatures.into_iter().fold(SimplifyOptions::new(), SimplifyOptions::keep_signature);
    let options = match args.remove_qdq {
        Some(Pairs::Inner) => options.remove_round_trips(RoundTrips::Inner),
        Some(Pairs::All) => options.remove_round_trips(RoundTrips::All),
        None => options,
    };
    let simplified = inseam::simplify(&Model::open(&args.model)?, &options.rewrite(args.rewrite.load()?))?;
    simplified.model.save(&args.output)?;
    Ok(Report::new(format!("{simplified}\n\nWrote {}", args.output.display()), &simplified))
}
