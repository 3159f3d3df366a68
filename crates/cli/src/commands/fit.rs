use std::path::PathBuf;

use inseam::{Bundle, FitOptions, Model, Result, check_destinations};

use crate::flags::{OutputFlags, RewriteFlags, TargetFlags, fitting, needs_one_model, passes};
use crate::quantize_flags::QuantizeFlags;
use crate::report::Report;

const EXAMPLES: &str = "\
Examples:
  inseam fit model.tflite --target litert-gpu -o fitted.tflite
  inseam fit model.tflite --target litert-gpu --shape image=1x224x224x3 --require-whole -o fitted.tflite
  inseam fit model.tflite --target xnnpack -o fitted.tflite --report report.html
  inseam fit model.tflite --target tflite-micro --max-memory 256K --op-resolver ops.h -o fitted.tflite
  inseam fit model.onnx --target ort-qnn --quantize int8 --calibration data.npz -o fitted.onnx
  inseam fit keyword.tflite --target ethos-u55 --explicit-state --exact -o fitted.tflite";

/// Rewrite what a device refuses into what it accepts, and check that the outputs are the same
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The model or MediaPipe .task bundle to fit, which is never changed
    model: PathBuf,

    /// Where to write the fitted model
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// Also write an HTML page with the graph before and after
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,

    /// Also write a C++ header with the op resolver and the arena's size for TensorFlow Lite Micro
    #[arg(long, value_name = "FILE.h")]
    op_resolver: Option<PathBuf>,

    /// Exit with 1 if an op stays on the CPU or is spoiled by float16. The model is written all the same
    #[arg(long)]
    require_whole: bool,

    #[command(flatten)]
    targets: TargetFlags,

    #[command(flatten)]
    quantization: QuantizeFlags,

    #[command(flatten)]
    rewrite: RewriteFlags,

    #[command(flatten)]
    written: OutputFlags,
}

pub fn run(args: Args) -> Result<Report> {
    if let Some(bundle) = Bundle::open(&args.model)? {
        return fit_bundle(&bundle, &args);
    }
    let model = Model::open(&args.model)?;
    let (options, mut inputs) = fitting(&model, &args.targets, &args.rewrite, |options| args.written.apply(options))?;
    let options = args.quantization.load(&mut inputs)?.into_iter().fold(options, FitOptions::quantize);
    let outputs =
        Vec::from_iter([&*args.output].into_iter().chain(args.report.as_deref()).chain(args.op_resolver.as_deref()));
    check_destinations(&outputs, inputs)?;
    args.op_resolver.iter().try_for_each(|_| options.check_has_resolver())?;
    let fitted = inseam::fit(&model.bound_for(&args.output), &options)?;
    let mut written = fitted.model.save_files(&args.output)?;
    args.report.iter().try_for_each(|page| super::report::save(&fitted, &args.model, page))?;
    if let Some(header) = &args.op_resolver {
        fitted.after.op_resolver(&header.file_stem().unwrap_or_default().to_string_lossy())?.save(header)?;
    }
    written.extend(args.report.into_iter().chain(args.op_resolver));
    Ok(Report::with_files(&fitted, &fitted, written)
        .after(&fitted.changes.printed)
        .passed(passes(&fitted.after, args.require_whole)))
}

fn fit_bundle(bundle: &Bundle, args: &Args) -> Result<Report> {
    needs_one_model("--op-resolver", args.op_resolver.is_some())?;
    needs_one_model("quantization", args.quantization.is_given())?;
    needs_one_model("--report", args.report.is_some())?;
    let (options, mut inputs) = args.targets.load()?;
    inputs.extend(args.rewrite.files().chain([&*args.model]).map(PathBuf::from));
    check_destinations(&[&*args.output], inputs)?;
    let (fitted, results) = bundle.fit(&options.rewrite(args.written.apply(args.rewrite.load()?)))?;
    fitted.save(&args.output)?;
    let each = || results.models.iter().map(|member| &member.result);
    Ok(Report::with_files(&results, &results, [&args.output])
        .after(&Vec::from_iter(each().flat_map(|fitted| fitted.changes.printed.clone())))
        .passed(each().all(|fitted| passes(&fitted.after, args.require_whole))))
}
