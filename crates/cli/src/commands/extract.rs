use std::path::PathBuf;

use inseam::{ExtractOptions, Model, Result, check_destination};

use crate::report::Report;

const EXAMPLES: &str = "\
Examples:
  inseam extract model.tflite --outputs features -o backbone.tflite
  inseam extract model.tflite --inputs features --outputs boxes,scores -o head.tflite
  inseam extract model.tflite --outputs '#40:1' --control-outputs '#52' -o part.tflite

A tensor is given by its name, by its name in the signature, or as OP:INDEX.
An op is given by the name of one of its results, or by its position, as in #12.";

/// Cut out the part of a model between given inputs and outputs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The model to cut
    model: PathBuf,

    /// Where to write the part
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// The tensors that become inputs. The model's own follow, as far as they are still needed
    #[arg(long, value_name = "TENSORS", value_delimiter = ',')]
    inputs: Vec<String>,

    /// The tensors that become outputs [default: the model's own]
    #[arg(long, value_name = "TENSORS", value_delimiter = ',')]
    outputs: Vec<String>,

    /// Ops that must run although no output needs them, such as assignments
    #[arg(long, value_name = "OPS", value_delimiter = ',')]
    control_outputs: Vec<String>,

    /// Cut this signature in place of the main graph
    #[arg(long, value_name = "KEY")]
    signature: Option<String>,
}

pub fn run(args: Args) -> Result<Report> {
    let model = Model::open(args.model)?;
    check_destination(&args.output, model.files())?;
    let options = args.inputs.into_iter().fold(ExtractOptions::new(), ExtractOptions::input);
    let options = args.outputs.into_iter().fold(options, ExtractOptions::output);
    let options = args.control_outputs.into_iter().fold(options, ExtractOptions::control_output);
    let extracted = model.extract(&args.signature.into_iter().fold(options, ExtractOptions::signature))?;
    Ok(Report::with_files(&extracted, &extracted, extracted.model.save_files(args.output)?))
}
