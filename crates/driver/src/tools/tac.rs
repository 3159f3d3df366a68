use std::cell::RefCell;
use std::fmt;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use inseam_ir::{Exactness, Module};
use inseam_mlir::Locations;
use inseam_mlir::tflite::{from_model, to_model};
use inseam_mlir_text::Source;
use inseam_passes::tac::{Floats, Picked, Settings, placed_model, translate};
use inseam_passes::{Context, Message};
use inseam_rewrite::Rewriter;
use inseam_rules::RuleSet;
use inseam_tflite::{RuntimeMetadata, Tflite};
use serde::Serialize;

use super::{Files, Input, is_standard, read, write};
use crate::checked::{Job, OnMismatch};
use crate::text::{self, refusal};
use crate::{Changes, Error, Model, Result, RewriteClass, RewriteOptions};

/// How far float variants may move an output, as a share of its peak.
const MAX_DRIFT: f64 = 0.05;

/// The devices that [`tac_translate`] chooses from, and what it writes.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TacOptions {
    devices: Vec<String>,
    filters: Option<PathBuf>,
    writes_mlir: bool,
    keeps_subgraphs: bool,
    writes_metadata: bool,
}

impl TacOptions {
    /// Each device is one of TAC's, such as `GPU`, a built-in target, or the path of a target file. The most preferred
    /// comes first, and the CPU is always among them.
    pub fn new(devices: impl IntoIterator<Item = impl Into<String>>) -> TacOptions {
        TacOptions { devices: devices.into_iter().map(Into::into).collect(), ..TacOptions::default() }
    }

    /// A file of TAC's filters, in protobuf's text form. The ops that they match stay as they are, on the CPU.
    pub fn filters(self, path: impl Into<PathBuf>) -> TacOptions {
        TacOptions { filters: Some(path.into()), ..self }
    }

    /// Writes MLIR text. An output that ends in `.mlir` gets that anyway.
    pub fn output_mlir(self, on: bool) -> TacOptions {
        TacOptions { writes_mlir: on, ..self }
    }

    /// With `false`, MLIR text keeps every variant of every subgraph as a function.
    pub fn inline_subgraphs(self, on: bool) -> TacOptions {
        TacOptions { keeps_subgraphs: !on, ..self }
    }

    /// Also writes the device of each op to a file beside the output, with the extension `.rtmeta`.
    pub fn runtime_metadata(self, on: bool) -> TacOptions {
        TacOptions { writes_metadata: on, ..self }
    }
}

/// What [`tac_translate`] did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TacSummary {
    /// Each device with its number of ops, in order of first use. Empty if the text is no model.
    pub devices: Vec<(String, usize)>,
    /// The rewrites, the check of the result, and warnings that results may change.
    pub changes: Changes,
    /// The files that were written.
    pub written: Vec<String>,
}

impl fmt::Display for TacSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shares = Vec::from_iter(self.devices.iter().map(|(device, ops)| format!("{ops} on {device}")));
        writeln!(f, "Ops: {}\n", shares.join(", "))?;
        self.changes.fmt(f)?;
        writeln!(f)?;
        self.written.iter().try_for_each(|path| write!(f, "\nWrote {path}"))
    }
}

/// Gives each op of a .tflite model or of MLIR text a device, and rewrites it for that device, as TensorFlow Lite's
/// Target Aware Conversion does. The path `-` is standard input or output.
///
/// A model is checked against the original before it is written. Where quantized ops move to floats, the summary warns.
pub fn tac_translate(input: impl AsRef<Path>, output: impl AsRef<Path>, options: &TacOptions) -> Result<TacSummary> {
    let (input, output) = (input.as_ref(), output.as_ref());
    let writes_mlir = options.writes_mlir || text::is_asked_for(output);
    let metadata_path = options.writes_metadata.then(|| output.with_extension("rtmeta"));
    check_streams(output, metadata_path.as_deref(), writes_mlir)?;
    let outputs = Vec::from_iter([output].into_iter().chain(metadata_path.as_deref()));
    let files = Files { read: Vec::from_iter(options.filters.clone()).into() };
    files.check_outputs(&outputs, input)?;
    let (name, contents) = read(input)?;
    let translation = Translation::new(&name, &contents, options, &files, writes_mlir)?;
    let Attempt { text, model, places, changes, .. } = translation.best()?;
    let written = files.check_outputs(&outputs, input)?;

    let metadata = metadata_path.map(|path| places.to_bytes().map(|bytes| (path, bytes)));
    let metadata = metadata.transpose().map_err(Error::unsupported)?;
    match model.filter(|_| !writes_mlir) {
        Some(model) if is_standard(output) => write(output, &model.to_bytes()?)?,
        Some(model) => _ = model.save(output)?,
        None => write(output, inseam_mlir::print(&text, translation.locations()).as_bytes())?,
    }
    metadata.map(|(path, bytes)| write(&path, &bytes)).transpose()?;
    let count = |device| places.graphs.iter().flatten().filter(|op| op.device == device).count();
    let devices = places.devices.iter().enumerate().map(|(device, name)| (name.to_string(), count(device)));
    Ok(TacSummary { devices: devices.collect(), changes, written })
}

fn check_streams(output: &Path, metadata: Option<&Path>, writes_mlir: bool) -> Result<()> {
    if metadata.is_some_and(|metadata| is_standard(output) || metadata == output) {
        return Err(Error::argument(
            "runtime metadata goes beside the output, so name that with -o, as in `-o out.tflite`",
        ));
    }
    if is_standard(output) && !writes_mlir && std::io::stdout().is_terminal() {
        return Err(Error::argument("a .tflite model cannot be shown in a terminal; add `-o FILE` or `-output-mlir`"));
    }
    Ok(())
}

struct Translation<'a> {
    /// Without text if the input is a .tflite file.
    source: Source<'a>,
    start: Module,
    /// Absent if only text is wanted of a text that is no model.
    original: Option<Model>,
    options: &'a TacOptions,
    files: &'a Files,
    inlines: bool,
}

struct Attempt {
    text: Module,
    model: Option<Model>,
    places: RuntimeMetadata,
    changes: Changes,
    /// Whether it has a warning that results may change.
    is_lossy: bool,
}

impl<'a> Translation<'a> {
    fn new(
        name: &'a str,
        input: &'a Input,
        options: &'a TacOptions,
        files: &'a Files,
        writes_mlir: bool,
    ) -> Result<Translation<'a>> {
        let inlines = !(writes_mlir && options.keeps_subgraphs);
        let in_file = |error: Error| error.in_file(name.as_ref());
        let source = match input {
            Input::Text(bytes) => Source::from_utf8(name, bytes).map_err(refusal)?,
            Input::Model(model) => {
                let start = from_model(&model.module).map_err(|error| in_file(Error::unsupported(error)))?;
                let (source, original) = (Source::new(name, ""), Some(model.clone()));
                return Ok(Translation { source, start, original, options, files, inlines });
            }
        };
        let start = inseam_mlir::parse(&source).map_err(refusal)?;
        let original = match to_model(&start) {
            Err(error) if !writes_mlir || options.writes_metadata => {
                return Err(refusal(error.diagnostic(&source)));
            }
            model => model.ok().map(|module| Model::of_tflite(module).within_limits()).transpose().map_err(in_file)?,
        };
        Ok(Translation { source, start, original, options, files, inlines })
    }

    fn is_from_model(&self) -> bool {
        self.source.text.is_empty()
    }

    /// The names of a model's tensors are in its locations.
    fn locations(&self) -> Locations {
        if self.is_from_model() { Locations::Show } else { Locations::Omit }
    }

    /// The freest use of floats that keeps the outputs close. A model that cannot be run keeps its rounding.
    fn best(&self) -> Result<Attempt> {
        let Some(original) = &self.original else { return self.unchecked() };
        let mut values = original.module.graphs().flat_map(|(_, graph)| graph.values());
        let is_quantized = values.any(|(_, value)| value.ty.element.is_quantized() && value.constant().is_none());
        let (loose, mut drifts) = (RewriteOptions::new().class(RewriteClass::Approximate).tolerance(MAX_DRIFT), false);
        for floats in [Floats::Throughout, Floats::Rounded].into_iter().filter(|_| is_quantized) {
            let attempt = self.checked(original, &loose, floats);
            drifts = attempt.is_err();
            match attempt {
                Ok(attempt) if !attempt.is_lossy => break,
                Ok(attempt) if attempt.changes.verification.is_some() || floats == Floats::Rounded => {
                    return Ok(attempt);
                }
                _ => {}
            }
        }
        let mut attempt = self.checked(original, &RewriteOptions::new(), Floats::Never)?;
        let note = format!("no op moved to floats, since an output would change by over {}%", MAX_DRIFT * 100.0);
        attempt.changes.notes.extend(drifts.then_some(note));
        Ok(attempt)
    }

    fn checked(&self, original: &Model, options: &RewriteOptions, floats: Floats) -> Result<Attempt> {
        let last = RefCell::new(None);
        // Drift in floats is no one rewrite's fault, and the next attempt removes it.
        let mut job = Job::new(original, options, &[])?;
        job.on_mismatch = if floats == Floats::Never { OnMismatch::DropLoosest } else { OnMismatch::Fail };
        let outcome = job.run(|rewriter, module| {
            let translated = self.translate(rewriter, floats).and_then(|(text, picked)| {
                let places;
                (*module, places) = placed_model(&text).map_err(|message| self.located(message))?;
                Ok((text, places, picked))
            });
            last.replace(Some(translated));
        });
        let (text, places, picked) = last.into_inner().expect("a job makes an attempt")?;
        let (model, mut changes) = outcome?;
        let is_lossy = describe(&mut changes, &picked, floats);
        Ok(Attempt { text, model: Some(model), places, changes, is_lossy })
    }

    fn unchecked(&self) -> Result<Attempt> {
        let rules = RuleSet::default();
        let mut rewriter = Rewriter::new(inseam_rewrite::Settings::new(&Tflite, &rules));
        rewriter.settings.exactness = Exactness::Approximate;
        let (text, picked) = self.translate(&mut rewriter, Floats::Throughout)?;
        let mut changes = Changes::new(&rewriter.journal, None);
        let is_lossy = describe(&mut changes, &picked, Floats::Throughout);
        Ok(Attempt { text, model: None, places: RuntimeMetadata::default(), changes, is_lossy })
    }

    fn translate(&self, rewriter: &mut Rewriter<'_>, floats: Floats) -> Result<(Module, Picked)> {
        let devices =
            Vec::from_iter(self.options.devices.iter().map(|device| device.trim()).filter(|it| !it.is_empty()));
        let filters = self.options.filters.as_ref().map(|path| path.to_string_lossy());
        let settings = Settings {
            devices: &devices,
            filters: filters.as_deref(),
            floats,
            is_model: self.is_from_model(),
            inlines: self.inlines,
            prices_ops: self.options.writes_metadata,
        };
        let mut module = self.start.clone();
        let picked = translate(&mut module, &mut Context::new(self.files), rewriter, settings);
        Ok((module, picked.map_err(|message| self.located(message))?))
    }

    fn located(&self, message: Message) -> Error {
        match message.span.filter(|span| span.line > 0) {
            Some(_) => refusal(message.diagnostic(&self.source)),
            None => Error::argument(message.text),
        }
    }
}

/// Counts only the rewrites of the variants that were picked. Returns whether it had to warn that results may change.
fn describe(changes: &mut Changes, picked: &Picked, floats: Floats) -> bool {
    changes
        .rewrites
        .retain_mut(|rewrite| picked.rewrites.get(&*rewrite.name).map(|&count| rewrite.count = count).is_some());
    let rounding = if floats == Floats::Rounded { ", with each result rounded to its type" } else { "" };
    let floated = match picked.floated {
        0 => None,
        1 => Some(format!("1 quantized op now computes in floats{rounding}")),
        count => Some(format!("{count} quantized ops now compute in floats{rounding}")),
    };
    let approximate = changes.rewrites.iter().filter(|rewrite| rewrite.class == RewriteClass::Approximate);
    let causes = Vec::from_iter(floated.into_iter().chain(approximate.map(|it| format!("{} is approximate", it.name))));
    changes.warnings.extend(causes.iter().map(|cause| format!("results may change: {cause}")));
    if !causes.is_empty() && changes.verification.is_some() {
        changes.notes.push(format!("outputs counted as the same within {}% of their peak", MAX_DRIFT * 100.0));
    }
    !causes.is_empty()
}
