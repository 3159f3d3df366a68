use std::path::PathBuf;

use inseam::{Model, Result};
use serde_json::json;

use crate::report::Report;

const EXAMPLES: &str = "\
Examples:
  inseam convert model.tflite -o model.mlir
  inseam convert edited.mlir -o edited.tflite
  inseam convert model.onnx -o model.mlir";

/// Turn a model into MLIR text that you can read and edit, or back, losing nothing
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The model, which is known by its contents
    model: PathBuf,

    /// Where to write it. The extension chooses between text (.mlir) and the model's own format
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub fn run(args: Args) -> Result<Report> {
    let model = Model::open(&args.model)?;
    let written = model.save_files(&args.output)?;
    let (output, ops) = (args.output.to_string_lossy(), model.op_count());
    Ok(Report::with_files("", &json!({ "output": output, "ops": ops }), written))
}
