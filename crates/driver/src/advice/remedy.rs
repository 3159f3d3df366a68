//! The changes to the options of `fit` that advice can name.

use std::mem::discriminant;

use super::{Advice, Step};
use crate::{FitOptions, Objective, RewriteClass, State};

/// In the order in which they are preferred: those that ask least of the user come first.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Remedy {
    KeepNothing,
    SkipNothing,
    AllowRounding,
    Opset(u32),
    Shapes(Vec<(String, Vec<usize>)>),
    Dims(Vec<(String, usize)>),
    IoTypes,
    ExplicitState,
    /// The inputs, and the greatest value of each. The least is zero.
    Ranges(Vec<String>, u32),
    /// The inputs, each of which is pinned to [`VALUE`].
    Values(Vec<String>),
    PlacementFirst,
    MaxGrowth(f64),
    Approximate,
}

/// Sound as a length, a count, a scale and a condition.
const VALUE: f64 = 1.0;

impl Remedy {
    pub fn apply(&self, mut options: FitOptions) -> FitOptions {
        let rewrite = &mut options.rewrite;
        match self {
            Remedy::KeepNothing => rewrite.kept.clear(),
            Remedy::SkipNothing => rewrite.skipped.clear(),
            Remedy::AllowRounding => rewrite.class = RewriteClass::Rounding,
            Remedy::Opset(opset) => rewrite.opset = Some(*opset),
            Remedy::Shapes(shapes) => {
                rewrite.inputs =
                    shapes.iter().fold(rewrite.inputs.clone(), |inputs, (name, shape)| inputs.shape(name, &**shape));
            }
            Remedy::Dims(dims) => {
                rewrite.interface =
                    dims.iter().fold(rewrite.interface.clone(), |all, (name, length)| all.dim(name, *length));
            }
            Remedy::IoTypes => rewrite.interface = rewrite.interface.clone().auto_types(),
            Remedy::MaxGrowth(factor) => rewrite.max_growth = Some(*factor),
            Remedy::ExplicitState => rewrite.state = State::Explicit,
            Remedy::Ranges(names, high) => {
                rewrite.inputs.ranges.extend(names.iter().map(|name| (name.clone(), (0.0, f64::from(*high)))));
            }
            Remedy::Values(names) => rewrite.inputs.values.extend(names.iter().map(|name| (name.clone(), vec![VALUE]))),
            Remedy::PlacementFirst => return options.objective(Objective::Placement),
            Remedy::Approximate => rewrite.class = RewriteClass::Approximate,
        }
        options
    }

    pub fn changes_inputs(&self) -> bool {
        matches!(self, Remedy::Shapes(_) | Remedy::Dims(_) | Remedy::Ranges(..) | Remedy::Values(_))
    }

    /// Whether `all`, which is what [`compatible`] made of this remedy and others, goes at least as far.
    pub fn is_implied_by(&self, all: &[Remedy]) -> bool {
        !matches!(self, Remedy::Opset(_)) || all.contains(self)
    }

    fn flags(&self) -> Vec<String> {
        let each =
            |flag: &str, settings: Vec<String>| settings.into_iter().flat_map(|one| [flag.into(), one]).collect();
        let lengths = |shape: &[usize]| shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x");
        match self {
            Remedy::KeepNothing | Remedy::SkipNothing | Remedy::AllowRounding => Vec::new(),
            Remedy::Shapes(shapes) => {
                each("--shape", shapes.iter().map(|(name, shape)| format!("{name}={}", lengths(shape))).collect())
            }
            Remedy::Opset(opset) => vec!["--opset".into(), opset.to_string()],
            Remedy::Dims(dims) => each("--dim", dims.iter().map(|(name, length)| format!("{name}={length}")).collect()),
            Remedy::IoTypes => vec!["--io-type".into(), "auto".into()],
            Remedy::MaxGrowth(factor) => vec!["--max-growth".into(), factor.to_string()],
            Remedy::ExplicitState => vec!["--explicit-state".into()],
            Remedy::Ranges(names, high) => {
                each("--range", names.iter().map(|name| format!("{name}=0:{high}")).collect())
            }
            Remedy::Values(names) => each("--value", names.iter().map(|name| format!("{name}={VALUE}")).collect()),
            Remedy::PlacementFirst => vec!["--objective".into(), "placement".into()],
            Remedy::Approximate => vec!["--approximate".into()],
        }
    }

    fn dropped_flag(&self) -> Option<&'static str> {
        match self {
            Remedy::KeepNothing => Some("--keep"),
            Remedy::SkipNothing => Some("--skip-rule"),
            Remedy::AllowRounding => Some("--exact"),
            _ => None,
        }
    }

    fn drawback(&self) -> &'static str {
        match self {
            Remedy::KeepNothing | Remedy::SkipNothing | Remedy::AllowRounding => "",
            Remedy::Opset(_) => " Your runtime must know that opset.",
            Remedy::Shapes(_) | Remedy::Dims(_) => " The shapes are examples: give those that your application uses.",
            Remedy::IoTypes => " Your application then passes or gets other types, which the summary lists.",
            Remedy::MaxGrowth(_) => " The model then grows, in size or in work, by up to that factor.",
            Remedy::ExplicitState => " Your application then carries the state from call to call.",
            Remedy::Ranges(..) => " The bounds are examples: give ones that your inputs never leave.",
            Remedy::Values(_) => " The values are examples: give those that your application always passes.",
            Remedy::PlacementFirst => " By the estimate, that saves no time.",
            Remedy::Approximate => " The outputs then change a little.",
        }
    }
}

/// Of remedies that set the same option, the last, which goes furthest.
pub(super) fn compatible(mut remedies: Vec<Remedy>) -> Vec<Remedy> {
    remedies.reverse();
    remedies.dedup_by_key(|remedy| discriminant(remedy));
    remedies.reverse();
    remedies
}

/// For an op that `fit` moves to the device with these remedies.
pub(super) fn advice(remedies: &[Remedy]) -> Advice {
    let flags: Vec<String> = remedies.iter().flat_map(Remedy::flags).collect();
    let arguments: String = flags.iter().map(|flag| format!(" {}", quoted(flag))).collect();
    let dropped: Vec<&str> = remedies.iter().filter_map(Remedy::dropped_flag).collect();
    let without = if dropped.is_empty() { String::new() } else { format!(" without {}", dropped.join(" or ")) };
    let drawbacks: String = remedies.iter().map(Remedy::drawback).collect();
    let step = if remedies.is_empty() { Step::Fit } else { Step::Flags };
    Advice { step, flags, text: format!("`inseam fit{arguments}`{without} cures this.{drawbacks}") }
}

/// Names come from the model, and the text may be pasted into a shell.
pub(super) fn quoted(argument: &str) -> String {
    match argument.chars().all(|c| c.is_ascii_alphanumeric() || "-_=:./".contains(c)) {
        true => argument.into(),
        false => format!("'{}'", argument.replace('\'', r"'\''")),
    }
}
