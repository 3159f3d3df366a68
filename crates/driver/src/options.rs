use std::collections::BTreeMap;

use inseam_ir::{Def, Exactness, Module, Name, Node, did_you_mean};
use inseam_model::is_named_by;
use inseam_ops::Dialect;
use inseam_rewrite::{BUILT_IN_REWRITES, Findings, Interval, Settings};
use inseam_rules::{Rule, RuleSet};
use inseam_verify::entry_inputs;

use crate::rules::check_rule_names;
use crate::{Error, Inputs, Interface, Result, Rules, VerifyOptions, format};

/// What may be done to a model, and how the result is checked.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RewriteOptions {
    pub(crate) inputs: Inputs,
    pub(crate) interface: Interface,
    pub(crate) max_growth: Option<f64>,
    pub(crate) class: RewriteClass,
    tolerance: Option<f64>,
    pub(crate) unverified: bool,
    /// The result will be compared with a float model, so only each rewrite is checked now.
    pub(crate) is_measured_later: bool,
    /// The model comes from another format, so no application has run it on the device.
    pub(crate) was_converted: bool,
    rules: Rules,
    /// Those that each target brings along.
    pub(crate) device_rules: Vec<Rules>,
    pub(crate) skipped: Vec<String>,
    pub(crate) kept: Vec<String>,
    newest_runtime: Option<String>,
    pub(crate) opset: Option<u32>,
    pub(crate) inlines_functions: bool,
    pub(crate) only_folds: bool,
    max_constant_bytes: Option<usize>,
    test_inputs: Inputs,
    extra_calls: usize,
    pub(crate) state: State,
    pub(crate) precision: Precision,
    pub(crate) printed: Vec<Phase>,
    pub(crate) stop_after: Option<usize>,
    /// Set for the time of one command, whose jobs then share it.
    pub(crate) findings: Option<Findings>,
}

/// The floats of the model that is written. Its inputs and outputs keep their types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// As they are.
    #[default]
    Kept,
    /// A .tflite model stores its weights as float16. An ONNX model also computes in float16, with repairs, except
    /// for the ops that would spoil its outputs.
    Float16,
}

/// A stage of rewriting. They come in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Phase {
    /// Pins shapes and values, and converts state.
    Prepare,
    /// Makes the rewrites that help on any device.
    Simplify,
    /// Rewrites what the targets refuse.
    Legalize,
    /// Rewrites what float16 would spoil.
    Repair,
}

impl Phase {
    pub(crate) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// How far a rewrite may move a result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RewriteClass {
    /// Not at all.
    Exact,
    /// By float rounding, or by one quantization step.
    #[default]
    Rounding,
    /// By using a different function that is close.
    Approximate,
}

/// What becomes of the state that a model keeps from call to call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// It stays inside the model.
    #[default]
    Kept,
    /// Each variable becomes a further input and output, and the application carries it from call to call.
    Explicit,
    /// Every call starts from the initial state.
    Reset,
    /// Fused recurrent ops are unrolled, and their state moves to resource variables. The interface stays as it is,
    /// but the runtime's call to reset variable tensors no longer clears that state.
    Variables,
}

/// What approximate rewrites may change, unless the user says otherwise.
const APPROXIMATE_TOLERANCE: f64 = 1e-2;

/// Five steps of a byte.
pub(crate) const UNROLLED_INTEGER_TOLERANCE: f64 = 2e-2;

/// Whether the treatment of state replaces a fused integer op, whose rounding no other ops have.
pub(crate) fn unrolls_integer_state(module: &Module, state: State) -> bool {
    let mut values = module.graphs().flat_map(|(_, graph)| graph.values());
    state != State::Kept && values.any(|(_, value)| matches!(value.def, Def::State) && value.ty.element.is_quantized())
}

/// Whether an op keeps state in a tensor of its own, as LSTMs do.
pub(crate) fn has_fused_state(module: &Module) -> bool {
    module.graphs().flat_map(|(_, graph)| graph.values()).any(|(_, value)| matches!(value.def, Def::State))
}

const RESET_WARNING: &str = "the state of fused recurrent ops is now in resource variables, which the runtime's call \
                             to reset variable tensors does not clear; load the model anew to reset it";

impl RewriteOptions {
    /// The built-in rules that are exact up to rounding, with verification.
    pub fn new() -> RewriteOptions {
        RewriteOptions::default()
    }

    /// Shapes and values are pinned in the model, ranges are relied on, and data is used for verification.
    pub fn inputs(self, inputs: Inputs) -> RewriteOptions {
        RewriteOptions { inputs, ..self }
    }

    /// Changes the types, layouts or lengths of inputs and outputs first. Verification converts across the change.
    pub fn interface(self, interface: Interface) -> RewriteOptions {
        RewriteOptions { interface, ..self }
    }

    /// How many times larger a rewrite for a device may make the weights or the work of a graph. The default is 2.
    pub fn max_growth(self, factor: f64) -> RewriteOptions {
        RewriteOptions { max_growth: Some(factor), ..self }
    }

    /// The loosest class of rewrite that is allowed.
    pub fn class(self, class: RewriteClass) -> RewriteOptions {
        RewriteOptions { class, ..self }
    }

    /// As [`VerifyOptions::tolerance`]. With approximate rewrites the default is 0.01.
    pub fn tolerance(self, share: f64) -> RewriteOptions {
        RewriteOptions { tolerance: Some(share), ..self }
    }

    /// Whether to compare the outputs before and after.
    pub fn verify(self, verify: bool) -> RewriteOptions {
        RewriteOptions { unverified: !verify, ..self }
    }

    /// The rules to use.
    pub fn rules(self, rules: Rules) -> RewriteOptions {
        RewriteOptions { rules, ..self }
    }

    /// Switches off a rule or a built-in rewrite. `*` and `?` are wildcards.
    pub fn skip_rule(mut self, name: impl Into<String>) -> RewriteOptions {
        self.skipped.push(name.into());
        self
    }

    /// Leaves the ops whose type or name matches as they are. `*` and `?` are wildcards.
    pub fn keep(mut self, pattern: impl Into<String>) -> RewriteOptions {
        self.kept.push(pattern.into());
        self
    }

    /// Uses only op versions that this release of the runtime has, such as `2.13` or `2.13.1`.
    pub fn max_runtime_version(self, version: impl Into<String>) -> RewriteOptions {
        RewriteOptions { newest_runtime: Some(version.into()), ..self }
    }

    /// Gives an ONNX model this opset first, be it later or earlier. Local functions are inlined for that.
    pub fn opset(self, opset: u32) -> RewriteOptions {
        RewriteOptions { opset: Some(opset), ..self }
    }

    /// Inlines an ONNX model's local functions even where that saves nothing.
    pub fn inline_functions(self) -> RewriteOptions {
        RewriteOptions { inlines_functions: true, ..self }
    }

    /// Switches off every rewrite but the folding of constants and shapes.
    pub fn only_fold(self) -> RewriteOptions {
        RewriteOptions { only_folds: true, ..self }
    }

    /// No rewrite makes a constant of more bytes, except from constants that are as large.
    pub fn max_constant_bytes(self, bytes: usize) -> RewriteOptions {
        RewriteOptions { max_constant_bytes: Some(bytes), ..self }
    }

    /// Verifies with this shape for a dynamic input, which stays dynamic.
    pub fn test_shape(mut self, name: impl Into<String>, shape: impl Into<Vec<usize>>) -> RewriteOptions {
        self.test_inputs = self.test_inputs.shape(name, shape);
        self
    }

    /// Verifies on these arrays, in place of any that the [inputs](RewriteOptions::inputs) have.
    pub fn test_data(self, arrays: inseam_model::Arrays) -> RewriteOptions {
        RewriteOptions { inputs: self.inputs.data(arrays), ..self }
    }

    /// Verifies with this many more calls.
    pub fn extra_calls(self, count: usize) -> RewriteOptions {
        RewriteOptions { extra_calls: count, ..self }
    }

    /// What counts while a model is converted. The rest is for the result.
    pub(crate) fn for_conversion(&self) -> RewriteOptions {
        let RewriteOptions { inputs, class, tolerance, unverified, opset, test_inputs, extra_calls, .. } = self.clone();
        let interface = self.interface.split_dims().0;
        RewriteOptions {
            inputs,
            interface,
            class,
            tolerance,
            unverified,
            opset,
            test_inputs,
            extra_calls,
            ..RewriteOptions::new()
        }
    }

    pub(crate) fn after_conversion(&self) -> RewriteOptions {
        let inputs = Inputs { values: Vec::new(), shapes: Vec::new(), ..self.inputs.clone() };
        RewriteOptions {
            inputs,
            interface: self.interface.split_dims().1,
            opset: None,
            was_converted: true,
            ..self.clone()
        }
    }

    /// `None` if no shape, length or value is pinned.
    pub(crate) fn only_pins(&self) -> Option<RewriteOptions> {
        let (interface, Inputs { shapes, values, .. }) = (self.interface.split_dims().0, self.inputs.clone());
        let pins = !shapes.is_empty() || !values.is_empty() || interface != Interface::new();
        pins.then(|| RewriteOptions::new().interface(interface).inputs(Inputs { shapes, values, ..Inputs::new() }))
    }

    /// The interface changes only once there are integers for it.
    pub(crate) fn before_quantization(&self) -> RewriteOptions {
        let interface = self.interface.split_dims().0;
        RewriteOptions { interface, printed: Vec::new(), stop_after: None, ..self.clone() }.inline_functions()
    }

    pub(crate) fn after_quantization(&self) -> RewriteOptions {
        let mut options = RewriteOptions { state: State::Kept, kept: Vec::new(), ..self.after_conversion() };
        options.inputs.ranges.retain(|(name, _)| self.inputs.values.iter().all(|(pinned, _)| pinned != name));
        options
    }

    /// Tells the names of the rewrites that are switched off.
    pub(crate) fn skips(&self) -> impl Fn(&str) -> bool {
        let patterns = Vec::from_iter(self.skipped.iter().map(|pattern| is_named_by(pattern)));
        move |rule| {
            let is_folding = ["fold-constants", "fold-shapes"].contains(&rule);
            (self.only_folds && !is_folding) || patterns.iter().any(|is_named| is_named(rule))
        }
    }

    /// The shapes that are only for verification.
    pub(crate) fn test_shapes(&self, module: &Module) -> Result<BTreeMap<String, Vec<usize>>> {
        Ok(self.test_inputs.resolve(module, module.entries())?.shapes)
    }

    /// What becomes of the model's state.
    pub fn state(self, state: State) -> RewriteOptions {
        RewriteOptions { state, ..self }
    }

    /// The floats of the model that is written.
    pub fn precision(self, precision: Precision) -> RewriteOptions {
        RewriteOptions { precision, inlines_functions: self.inlines_functions || precision != Precision::Kept, ..self }
    }

    /// Keeps the model's MLIR text as a stage leaves it, in [`Changes::printed`](crate::Changes::printed).
    pub fn print_after(mut self, stage: Phase) -> RewriteOptions {
        self.printed.push(stage);
        self
    }

    /// Gives the model as it is after this many of its rewrites, which helps to find one that a device gets wrong.
    pub fn stop_after(self, rewrites: usize) -> RewriteOptions {
        RewriteOptions { stop_after: Some(rewrites), ..self }
    }

    /// Checks every name and number against the model.
    pub(crate) fn resolve(&self, module: &Module, dialect: &'static dyn Dialect) -> Result<Resolved> {
        let default_tolerance = match (self.class, unrolls_integer_state(module, self.state)) {
            (RewriteClass::Exact, true) => {
                return Err(Error::unsupported(
                    "the state of a fused integer op cannot be changed exactly: no other ops round as it does",
                ));
            }
            (_, true) => Some(UNROLLED_INTEGER_TOLERANCE),
            (class, false) => (class == RewriteClass::Approximate).then_some(APPROXIMATE_TOLERANCE),
        };
        let verify = VerifyOptions::new().inputs(self.inputs.clone()).stateless(self.state == State::Reset);
        let verify = verify.exact(self.class == RewriteClass::Exact && self.tolerance.is_none());
        let mut checking =
            self.tolerance.or(default_tolerance).into_iter().fold(verify, VerifyOptions::tolerance).settings(module)?;
        checking.extra_calls += self.extra_calls;

        let max_growth = self.max_growth.unwrap_or(Settings::DEFAULT_GROWTH);
        if !(1.0..=f64::INFINITY).contains(&max_growth) {
            return Err(Error::argument(format!("growth is a factor of at least 1, and cannot be {max_growth}")));
        }
        let rules = self.rules.load(&self.device_rules, dialect)?;
        let names: Vec<&str> =
            rules.iter().flat_map(Rule::names).chain(BUILT_IN_REWRITES.iter().map(|(name, _)| *name)).collect();
        let skips = self.skips();
        let by_alias = rules.iter().filter(|rule| rule.names().any(&skips)).map(Rule::name);
        let skipped = names.iter().copied().filter(|name| skips(name)).chain(by_alias).map(Name::from).collect();
        let is_idle = |pattern: &&String| !names.iter().copied().any(is_named_by(pattern));
        // A wildcard may match nothing in this format or opset.
        let typed = self.skipped.iter().filter(is_idle).filter(|pattern| !pattern.contains('*'));
        check_rule_names(typed.map(String::as_str), &names)?;
        let inputs: Vec<_> = module.entries().into_iter().flat_map(|id| entry_inputs(module, id)).collect();
        let name_of = |input: &inseam_verify::Input| module[input.graph][input.value].name.clone();
        let range_of = |input: &inseam_verify::Input| checking.ranges.get(input.label()).copied();
        // Rewrites know an input by its tensor's name, so a range must hold for all that share one.
        let is_unambiguous = |input: &&inseam_verify::Input| {
            inputs.iter().all(|other| name_of(other) != name_of(input) || range_of(other) == range_of(input))
        };
        let ranges = inputs
            .iter()
            .filter(|input| range_of(input).is_some())
            .filter(is_unambiguous)
            .filter_map(|input| range_of(input).map(|(low, high)| (name_of(input), Interval::new(low, high))));
        Ok(Resolved {
            dialect,
            exactness: match self.class {
                RewriteClass::Exact => Exactness::Exact,
                RewriteClass::Rounding => Exactness::Accumulating,
                RewriteClass::Approximate => Exactness::Approximate,
            },
            skipped,
            max_constant_bytes: self.max_constant_bytes,
            max_growth,
            kept: self.kept.iter().map(|pattern| OpPattern::new(pattern, module)).collect::<Result<_>>()?,
            ranges: ranges.collect(),
            newest_runtime: self.newest_runtime.as_deref().map(parse_release).transpose()?,
            findings: self.findings.clone().unwrap_or_default(),
            check_each: !self.unverified,
            warnings: Vec::from_iter(
                (self.state == State::Variables && has_fused_state(module)).then(|| RESET_WARNING.into()),
            ),
            rules,
            checking,
        })
    }
}

impl RewriteClass {
    pub(crate) fn of(exactness: Exactness) -> RewriteClass {
        match exactness {
            Exactness::Exact => RewriteClass::Exact,
            Exactness::Rounding | Exactness::Accumulating => RewriteClass::Rounding,
            Exactness::Approximate => RewriteClass::Approximate,
        }
    }
}

/// Options in the engine's terms.
pub(crate) struct Resolved {
    pub dialect: &'static dyn Dialect,
    pub checking: inseam_verify::Settings,
    /// How the model that these options make differs from what an application may expect.
    pub warnings: Vec<String>,
    rules: RuleSet,
    exactness: Exactness,
    skipped: Vec<Name>,
    kept: Vec<OpPattern>,
    ranges: Vec<(Name, Interval)>,
    newest_runtime: Option<[u32; 3]>,
    max_constant_bytes: Option<usize>,
    max_growth: f64,
    findings: Findings,
    check_each: bool,
}

impl Resolved {
    pub fn with_settings<T>(&self, targets: &[inseam_targets::Target], work: impl FnOnce(Settings<'_>) -> T) -> T {
        let format = format::named(self.dialect.name());
        work(Settings {
            targets,
            exactness: self.exactness,
            skipped: &self.skipped,
            keep: &|node| format.is_sealed(node) || self.kept.iter().any(|pattern| pattern.matches(node)),
            ranges: &self.ranges,
            newest_runtime: self.newest_runtime,
            max_constant_bytes: self.max_constant_bytes,
            max_growth: self.max_growth,
            findings: Some(&self.findings),
            check_each: self.check_each,
            ..Settings::new(self.dialect, &self.rules)
        })
    }
}

/// Selects ops by their type or by their name in the user's file.
pub(crate) struct OpPattern {
    text: String,
    is_named: Box<dyn Fn(&str) -> bool + Send + Sync>,
}

impl OpPattern {
    /// A pattern that matches nothing is taken for a mistake.
    pub fn new(text: &str, module: &Module) -> Result<OpPattern> {
        let pattern = OpPattern { text: text.into(), is_named: Box::new(is_named_by(text)) };
        let nodes = || module.graphs().flat_map(|(_, graph)| graph.nodes()).map(|(_, node)| node);
        if nodes().any(|node| pattern.matches(node)) {
            return Ok(pattern);
        }
        let suggestion = did_you_mean(text, nodes().flat_map(names_of));
        Err(Error::argument(format!("no op has a type or a name that matches `{text}`{suggestion}")))
    }

    /// A node that a rewrite made answers to the ops that it was made from.
    pub fn matches(&self, node: &Node) -> bool {
        names_of(node).any(|name| name.eq_ignore_ascii_case(&self.text) || (self.is_named)(name))
    }
}

fn names_of(node: &Node) -> impl Iterator<Item = &str> {
    node.location.origins().iter().flat_map(|origin| [&*origin.op, &*origin.name])
}

/// A release without a patch number includes its patches.
fn parse_release(text: &str) -> Result<[u32; 3]> {
    let numbers: Option<Vec<u32>> =
        text.trim().trim_start_matches('v').split('.').map(|number| number.parse().ok()).collect();
    match numbers.as_deref() {
        Some(&[major, minor]) => Ok([major, minor, u32::MAX]),
        Some(&[major, minor, patch]) => Ok([major, minor, patch]),
        _ => Err(Error::argument(format!("`{text}` is not a runtime version; write it like 2.13 or 2.13.1"))),
    }
}
