use std::convert::identity;
use std::path::PathBuf;

use inseam::{Chain, Model, Preserve, Result, SplitOptions};

use crate::flags::{RewriteFlags, TargetFlags, fitting};
use crate::report::Report;

const EXAMPLES: &str = "\
Examples:
  inseam split model.tflite --target litert-gpu -o parts
  inseam split model.tflite --target my-npu.toml,litert-gpu -o parts --preserve '*-cpu.tflite'
  inseam split model.tflite --target litert-gpu --pin SOFTMAX=cpu -o parts
  inseam run parts";

/// Write one model for each partition, and a manifest of how they fit together
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("no_advice", |flag| flag.hide(true)))]
pub struct Args {
    /// The model to split
    model: PathBuf,

    /// The folder to write. The parts of an earlier split are removed, and other files stay
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,

    /// Keep the earlier parts whose names match, unless new ones have those names
    #[arg(long, value_name = "GLOB")]
    preserve: Vec<String>,

    /// Split this signature, and leave out the others
    #[arg(long, value_name = "KEY")]
    signature: Option<String>,

    /// Put the ops of this type or name on a target, or on cpu; * and ? are wildcards
    #[arg(long = "pin", value_name = "PATTERN=DEVICE")]
    pins: Vec<String>,

    /// Exit with 1 if a part runs on the CPU. The parts are written all the same
    #[arg(long)]
    require_whole: bool,

    #[command(flatten)]
    targets: TargetFlags,

    #[command(flatten)]
    rewrite: RewriteFlags,
}

pub fn run(args: Args) -> Result<Report> {
    let model = Model::open(&args.model)?;
    let (options, inputs) = fitting(&model, &args.targets, &args.rewrite, identity)?;
    Chain::check_folder(&args.output, inputs)?;
    let preserve = Preserve::new(args.preserve)?;
    let options = SplitOptions::new(options);
    let options = args.pins.iter().try_fold(options, |options, pin| options.parse_pin(pin))?;
    let options = args.signature.into_iter().fold(options, SplitOptions::signature);
    let mut split = model.split(&options)?;
    split.chain.save(&args.output, &preserve)?;
    let written = split.chain.files().map(|name| args.output.join(name));
    Ok(Report::with_files(&split, &split, written).passed(!args.require_whole || split.cpu_ops == 0))
}
