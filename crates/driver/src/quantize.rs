//! Quantizes a model from samples, and measures what that costs.

use std::cell::RefCell;

use inseam_eval::Interpreter;
use inseam_ir::{Graph, GraphId, Module, NodeId, Tensor};
use inseam_model::{Array, Samples, cannot_run};
use inseam_ops::Work;
use inseam_plan::Planner;
use inseam_quantize::{BLOCK_SIZE, Calibration, Quantized, Signal, Width, in_four_bits, reach};
use inseam_rewrite::simplify;
use inseam_targets::{Precision, Target};
use inseam_verify::{Input, entry_inputs, first_inputs, output_labels};

use crate::accuracy::{Accuracy, OutputAccuracy};
use crate::checked::Job;
use crate::interface::{Changed, Guide};
use crate::{Changes, Error, Inputs, Model, Result, RewriteOptions, Stage, target};

/// Below this many decibels a model is ruined.
const LEAST_SNR: f64 = 10.0;
const MIXED_SNR: f64 = 25.0;
/// The first with 16-bit quantization in standard ops.
const OPSET: u32 = 21;
/// One sample in so many is held back from calibration, up to a limit.
const HELD_SHARE: usize = 8;
const MAX_HELD: usize = 32;
/// Smaller weights are not worth four bits.
const MIN_ELEMENTS: usize = 1024;

/// The integers that a model is to compute with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Integers {
    /// Activations and weights of 8 bits.
    Int8,
    /// Activations of 16 bits, and weights of 8.
    Int16,
    /// 8 bits, and more for the cheapest set of ops that reaches the least ratio of signal to noise.
    Mixed,
    /// Weights of 4 bits in blocks, for matrix products. Activations stay floats.
    Int4Weights,
}

/// How to quantize a float model.
#[derive(Clone, Debug)]
#[must_use]
pub struct Quantization {
    integers: Integers,
    samples: Option<Samples>,
    min_snr: Option<f64>,
}

impl Quantization {
    /// All but [`Integers::Int4Weights`] need [`calibration`](Quantization::calibration) too.
    pub fn new(integers: Integers) -> Quantization {
        Quantization { integers, samples: None, min_snr: None }
    }

    /// Real inputs. One in eight is held back, to measure the result.
    pub fn calibration(self, samples: Samples) -> Quantization {
        Quantization { samples: Some(samples), ..self }
    }

    /// It is an error if an output has a lower ratio of signal to noise. The default is 10 dB, and 25 dB for
    /// [`Integers::Mixed`]. With 0, any result passes.
    pub fn min_snr(self, decibels: f64) -> Quantization {
        Quantization { min_snr: Some(decibels), ..self }
    }

    fn least_snr(&self) -> f64 {
        self.min_snr.unwrap_or(if self.integers == Integers::Mixed { MIXED_SNR } else { LEAST_SNR })
    }

    /// The options with the first sample as their data, unless they have some. It gives dynamic inputs their shapes.
    pub(crate) fn with_first_sample(&self, model: &Model, options: &RewriteOptions) -> Result<RewriteOptions> {
        if let Some(decibels) = self.min_snr.filter(|decibels| !decibels.is_finite()) {
            return Err(Error::argument(format!("a ratio of signal to noise cannot be {decibels}")));
        }
        if options.precision != crate::Precision::Kept {
            return Err(Error::argument("a model cannot be both quantized and narrowed to float16"));
        }
        let Some(samples) = &self.samples else {
            return match self.integers {
                Integers::Int4Weights => Ok(options.clone()),
                _ => Err(Error::argument("quantizing needs samples of real inputs; add --calibration FILE.npz")),
            };
        };
        let mut model = model.clone();
        model.format.freeze_initializers(&mut model.module);
        let (given, mut inputs) = (options.inputs.resolve(&model.module, [GraphId::MAIN])?, main_inputs(&model));
        inputs.retain(|input| !given.values.contains_key(input.label()));
        for input in &mut inputs {
            given.shapes.get(input.label()).into_iter().for_each(|shape| input.ty = input.ty.with_dims(shape.clone()));
        }
        let mut data = options.inputs.data.clone();
        samples.for_each(&inputs, 1, &mut |_, tensors| {
            data.get_or_insert_with(|| inputs.iter().map(Input::label).zip(tensors.into_iter().map(Array)).collect());
            Ok(())
        })?;
        Ok(options.clone().inputs(Inputs { data, ..options.inputs.clone() }))
    }
}

fn main_inputs(model: &Model) -> Vec<Input> {
    entry_inputs(&model.module, GraphId::MAIN)
}

/// The samples that calibrate.
struct Feed<'a> {
    samples: Option<&'a Samples>,
    inputs: Vec<Input>,
    count: usize,
    /// Why reading them stopped.
    failure: RefCell<Option<Error>>,
}

impl Feed<'_> {
    fn held(&self) -> usize {
        if self.count < 2 { 0 } else { self.count.div_ceil(HELD_SHARE).min(MAX_HELD) }
    }

    /// They are spread evenly, since samples are often sorted by class.
    fn is_held(&self, index: usize) -> bool {
        (index + 1) * self.held() / self.count > index * self.held() / self.count
    }

    fn error(&self, error: inseam_quantize::Error) -> Error {
        self.failure.take().unwrap_or(match error {
            inseam_quantize::Error::Data(why) => Error::argument(why),
            inseam_quantize::Error::Unsupported(why) => Error::unsupported(why),
        })
    }
}

impl inseam_quantize::Samples for Feed<'_> {
    fn count(&self) -> usize {
        self.count - self.held()
    }

    fn for_each(
        &self,
        work: &'static str,
        visit: &mut dyn FnMut(&str, Vec<Tensor>) -> inseam_quantize::Result<()>,
    ) -> inseam_quantize::Result<()> {
        let (Some(samples), mut index) = (self.samples, 0) else { return Ok(()) };
        let read = samples.for_each(&self.inputs, self.count, &mut |name, inputs| {
            self.progress(work, index, self.count);
            index += 1;
            if self.is_held(index - 1) { Ok(()) } else { visit(name, inputs).map_err(|error| self.error(error)) }
        });
        read.map_err(|error| {
            let message = error.to_string();
            self.failure.replace(Some(error));
            inseam_quantize::Error::Data(message)
        })
    }

    fn progress(&self, work: &'static str, done: usize, all: usize) {
        Stage::Counted { work, done, all }.begin();
    }
}

/// The samples that were held back, each with the outputs of the float model.
struct Trials {
    calls: Vec<[Vec<Tensor>; 2]>,
    labels: Vec<String>,
}

impl Trials {
    fn record(float: &Model, feed: &Feed<'_>, options: &RewriteOptions) -> Result<Trials> {
        let (mut all, mut index) = (Vec::new(), 0);
        match feed.samples {
            Some(samples) => samples.for_each(&feed.inputs, feed.count, &mut |_, inputs| {
                all.extend((feed.count == 1 || feed.is_held(index)).then_some(inputs));
                index += 1;
                Ok(())
            })?,
            None => {
                let settings = options.inputs.resolve(&float.module, [GraphId::MAIN])?;
                let seeded = first_inputs(&float.module, GraphId::MAIN, float.dialect(), &settings);
                all.push(seeded.map_err(|why| cannot_run("the model", why))?);
            }
        }
        let mut interpreter = Interpreter::new(&float.module, float.dialect());
        let call = |inputs: Vec<Tensor>| {
            let outputs = interpreter.run(GraphId::MAIN, &inputs).map_err(|why| cannot_run("the model", why))?;
            Ok([inputs, outputs])
        };
        Ok(Trials {
            calls: all.into_iter().map(call).collect::<Result<_>>()?,
            labels: output_labels(float.module.main()),
        })
    }

    /// `interface` holds the changes from `[0]`, which has the ports of the float model, to `model`.
    fn measure(&self, model: &Model, interface: Option<(&Module, &Changed)>) -> Result<Vec<OutputAccuracy>> {
        let mut interpreter = Interpreter::new(&model.module, model.dialect());
        let mut signals = vec![Signal::default(); self.labels.len()];
        let across = |is_output, tensors: Vec<Tensor>| match interface {
            Some((original, changed)) => changed
                .for_original(original, is_output, tensors)
                .ok_or_else(|| Error::argument("the samples do not fit the changed inputs and outputs")),
            None => Ok(tensors),
        };
        for (done, [inputs, expected]) in self.calls.iter().enumerate() {
            Stage::Counted { work: "Measuring the accuracy", done, all: self.calls.len() }.begin();
            let found = interpreter.run(GraphId::MAIN, &across(false, inputs.clone())?);
            let found = across(true, found.map_err(|why| cannot_run("the quantized model", why))?)?;
            signals
                .iter_mut()
                .zip(expected.iter().zip(&found))
                .for_each(|(it, (own, found))| it.add_output(own, found));
        }
        Ok(self.labels.iter().zip(signals).map(|(name, signal)| OutputAccuracy::new(name, signal)).collect())
    }
}

/// A model that has been quantized, and is yet to be judged.
pub(crate) struct Candidate {
    pub model: Model,
    /// What was done to the float model before.
    pub changes: Changes,
    /// What is left of the options.
    pub options: RewriteOptions,
    accuracy: Accuracy,
    trials: Trials,
    least_snr: f64,
}

impl Candidate {
    /// `options` come from [`Quantization::with_first_sample`].
    pub fn new(
        model: &Model,
        quantization: &Quantization,
        options: &RewriteOptions,
        planner: Option<&Planner<'_>>,
    ) -> Result<Candidate> {
        let (integers, targets) = (quantization.integers, planner.map_or(&[][..], |planner| planner.targets));
        let (float, mut changes) = in_floats(model, integers, options, planner)?;
        let (samples, inputs) = (quantization.samples.as_ref(), main_inputs(&float));
        let count = samples.map_or(Ok(0), |samples| samples.count(&inputs))?;
        let feed = Feed { samples, inputs, count, failure: RefCell::default() };
        let mut options = options.after_quantization();
        let trials = Trials::record(&float, &feed, &options)?;
        let (quantized, outputs) = match integers {
            Integers::Int4Weights => {
                let blocked = in_four_bits(&float.module, float.dialect(), &feed, MIN_ELEMENTS);
                let (quantized, twin) = blocked.map_err(|error| feed.error(error))?;
                if quantized.widths.is_empty() {
                    return Err(Error::unsupported(format!(
                        "the model has no matrix product with at least {MIN_ELEMENTS} float32 weights in rows of a \
                         multiple of {BLOCK_SIZE}, so there is nothing to store in 4 bits"
                    )));
                }
                (quantized, trials.measure(&float.with_module(twin), None)?)
            }
            _ => {
                options.is_measured_later = true;
                let quantized = calibrated(&float, quantization, &feed, &trials, targets.first());
                (quantized.map_err(|error| feed.error(error))?, Vec::new())
            }
        };
        changes.warnings.extend(caveats(&float, count));
        let held = (count > 1).then_some(trials.calls.len());
        let accuracy = Accuracy::new(integers, &quantized, outputs, count - feed.held(), held.unwrap_or(0));
        let mut module = quantized.module;
        float.finish(&mut module);
        module.validate().map_err(|why| Error::unsupported(format!("the quantized model is malformed: {why}")))?;
        let mut model = float.with_module(module).reread()?;
        model.infer_shapes();
        Ok(Candidate { model, changes, options, accuracy, trials, least_snr: quantization.least_snr() })
    }

    /// Measures the model that was made from this one, and fails if it is not accurate enough.
    pub fn judge(self, made: &Model, targets: &[Target], changes: &mut Changes) -> Result<()> {
        let Candidate { model, options, mut accuracy, .. } = self;
        if options.is_measured_later {
            let changed = options.interface.apply(&model, &options.inputs, Guide::Targets(targets))?;
            accuracy.outputs = self.trials.measure(&made.reread()?, Some((&model.module, &changed)))?;
        }
        accuracy.require(self.least_snr)?;
        changes.follow(self.changes);
        changes.accuracy = Some(accuracy);
        Ok(())
    }
}

/// Simplified, and legalized for a device that takes floats too. One that does not has no say until it sees integers.
fn in_floats(
    model: &Model,
    integers: Integers,
    options: &RewriteOptions,
    planner: Option<&Planner<'_>>,
) -> Result<(Model, Changes)> {
    let (mut model, mut options) = (model.clone(), options.before_quantization());
    model.format.freeze_initializers(&mut model.module);
    let is_old =
        model.format.richer_opset(&model.module).is_some() || model.dialect().revision() == i64::from(OPSET - 1);
    options.opset = options.opset.or((is_old && integers != Integers::Int4Weights).then_some(OPSET));
    let job = Job::new(&model, &options, planner.map_or(&[], |planner| planner.targets))?;
    job.run(|rewriter, module| match planner.filter(|it| it.targets[0].precision() != Precision::Integer) {
        Some(planner) => planner.fit(rewriter, module),
        None => {
            let targets = std::mem::take(&mut rewriter.settings.targets);
            simplify(rewriter, module);
            rewriter.settings.targets = targets;
        }
    })
}

fn calibrated(
    float: &Model,
    quantization: &Quantization,
    feed: &Feed<'_>,
    trials: &Trials,
    target: Option<&Target>,
) -> inseam_quantize::Result<Quantized> {
    let (dialect, scheme) = (float.dialect(), target::scheme(float.format, target));
    let calibration = Calibration::new(&float.module, dialect, &scheme, feed)?;
    match quantization.integers {
        Integers::Int16 => calibration.quantize(Width::Sixteen),
        Integers::Mixed => {
            let has_floats = target.is_none_or(|target| target.precision() != Precision::Integer);
            let cost = |graph: &Graph, node: NodeId| {
                let work = Work::of_node(dialect, graph, node);
                target.map_or(work.macs + work.bytes, |target| target.op_cost(dialect, graph, node, work).device)
            };
            let measure = |quantized: &Quantized| {
                let outputs = trials.measure(&float.with_module(quantized.module.clone()), None);
                let outputs = outputs.map_err(|error| inseam_quantize::Error::Unsupported(error.to_string()))?;
                Ok(outputs.iter().map(|output| output.snr).fold(f64::INFINITY, f64::min))
            };
            let widest = if has_floats { Width::Float } else { Width::Sixteen };
            reach(&calibration, quantization.least_snr(), widest, &cost, &measure)
        }
        _ => calibration.quantize(Width::Eight),
    }
}

fn caveats(float: &Model, samples: usize) -> impl Iterator<Item = String> {
    let measured = match samples {
        0 => {
            Some("with no --calibration, each weight went to its nearest step, and the accuracy is that on seeded data")
        }
        1 => Some("with only one sample, the accuracy is that on the sample that calibrated, and too high for others"),
        _ => None,
    };
    let bodies = (float.module.graph_count() > 1)
        .then_some("only the main graph is quantized: loops, branches and other signatures still compute in floats");
    measured.into_iter().chain(bodies).map(String::from)
}

/// Quantizes for no target.
pub fn quantize_alone(
    model: &Model,
    quantization: &Quantization,
    options: &RewriteOptions,
) -> Result<(Model, Changes)> {
    let candidate = Candidate::new(model, quantization, &quantization.with_first_sample(model, options)?, None)?;
    let (made, mut changes) = match candidate.options.is_measured_later {
        true => Job::new(&candidate.model, &candidate.options, &[])?.run(simplify)?,
        false => Job::new(&candidate.model, &candidate.options.clone().verify(false), &[])?.run(|_, _| {})?,
    };
    candidate.judge(&made, &[], &mut changes)?;
    Ok((made, changes))
}
