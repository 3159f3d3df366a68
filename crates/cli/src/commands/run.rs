use std::num::NonZeroUsize;
use std::path::PathBuf;

use inseam::{Array, Chain, Model, Result, RunOptions, check_destination, table};
use serde::Serialize;

use crate::flags::InputFlags;
use crate::report::Report;

const EXAMPLES: &str = "\
Examples:
  inseam run model.tflite
  inseam run parts --repeat 3
  inseam run model.tflite --inputs sample.npz -o outputs.npz
  inseam run model.tflite --shape image=1x224x224x3 --repeat 20 --threads 1";

/// Evaluate a model in the built-in interpreter
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The model to run, or a folder that `split` wrote
    model: PathBuf,

    /// Write the outputs of the last call as NumPy arrays, in the model's order
    #[arg(short, long, value_name = "FILE.npz")]
    output: Option<PathBuf>,

    /// Call this signature in place of the main graph
    #[arg(long, value_name = "KEY")]
    signature: Option<String>,

    /// Call the model this many times. State carries over from call to call
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: NonZeroUsize,

    #[command(flatten)]
    inputs: InputFlags,
}

#[derive(Serialize)]
struct Summary<'a> {
    inputs: Vec<Statistics<'a>>,
    outputs: Vec<Statistics<'a>>,
    calls: usize,
    fastest_call_seconds: f64,
}

/// The extremes are those of the finite elements.
#[derive(Serialize)]
struct Statistics<'a> {
    name: &'a str,
    dtype: &'a str,
    shape: &'a [usize],
    min: Option<f64>,
    max: Option<f64>,
    not_finite: usize,
}

pub fn run(args: Args) -> Result<Report> {
    let check_output = |mut read: Vec<PathBuf>| {
        read.extend(args.inputs.file().map(PathBuf::from));
        args.output.iter().try_for_each(|output| check_destination(output, &read))
    };
    let options = RunOptions::new().inputs(args.inputs.load()?).repeat(args.repeat.get());
    let options = args.signature.iter().fold(options, RunOptions::signature);
    let run = if Chain::is_at(&args.model) {
        let chain = Chain::open(&args.model)?;
        let parts = chain.parts().flat_map(|(part, _)| part.files()).map(PathBuf::from);
        check_output(chain.files().map(|name| args.model.join(name)).chain(parts).collect())?;
        chain.run(&options)?
    } else {
        let model = Model::open(&args.model)?;
        check_output(model.files().map(PathBuf::from).collect())?;
        model.run(&options)?
    };
    if let Some(output) = &args.output {
        run.outputs.save(output)?;
    }
    let summary = Summary {
        inputs: run.inputs.iter().map(Statistics::of).collect(),
        outputs: run.outputs.iter().map(Statistics::of).collect(),
        calls: args.repeat.get(),
        fastest_call_seconds: run.fastest_call.as_secs_f64(),
    };
    let source = if args.inputs.file().is_some() { "input" } else { "seeded input" };
    let rows =
        summary.inputs.iter().map(|input| input.row(source)).chain(summary.outputs.iter().map(|o| o.row("output")));
    let timed = if summary.calls == 1 { "One call".into() } else { format!("The fastest of {} calls", summary.calls) };
    Ok(Report::with_files(format!("{}\n{timed} took {:.2?}", table(rows), run.fastest_call), &summary, &args.output))
}

impl<'a> Statistics<'a> {
    fn of((name, array): (&'a str, &'a Array)) -> Statistics<'a> {
        let values = array.to_f64().unwrap_or_default();
        let finite = || values.iter().copied().filter(|value| value.is_finite());
        let (min, max, not_finite) =
            (finite().reduce(f64::min), finite().reduce(f64::max), values.len() - finite().count());
        Statistics { name, dtype: array.dtype(), shape: array.shape(), min, max, not_finite }
    }

    fn row(&self, side: &str) -> [String; 5] {
        let number = |value: f64| {
            if value.fract() == 0.0 && value.abs() < 1e18 { value.to_string() } else { format!("{:?}", value as f32) }
        };
        let extremes = self.min.zip(self.max).map(|(min, max)| format!("{} to {}", number(min), number(max)));
        let lost = (self.not_finite > 0).then(|| format!("{} NaN or infinite", self.not_finite));
        let ty = format!("{}{:?}", self.dtype, self.shape);
        [side.into(), self.name.into(), ty, extremes.unwrap_or_default(), lost.unwrap_or_default()]
    }
}
