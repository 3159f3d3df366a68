use std::path::Path;

use inseam_ir::did_you_mean;
use inseam_ops::Dialect;
use inseam_rewrite::BUILT_IN_REWRITES;
use inseam_rules::{Rule, RuleSet};
use rayon::prelude::*;
use serde::Serialize;

use crate::format::FORMATS;
use crate::{Error, Result, files};

/// The name and the text of each file in `rules/`.
const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/rules.rs"));

/// The same for `rules/devices/`: files that count only for a target that names them.
const FOR_DEVICES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/rules-devices.rs"));

/// The built-in rewrite rules, with any that the user adds.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Rules {
    /// The name and the text of each added file.
    added: Vec<(String, String)>,
}

/// A rule, as it is listed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RuleSummary {
    /// Its name, which is unique within its format.
    pub name: String,
    /// One line on what it does.
    pub description: String,
    /// The format whose ops it rewrites.
    pub format: &'static str,
    /// When it is used.
    pub role: &'static str,
    /// How far it may move a result: `exact`, `rounding` or `approximate`. For a built-in rewrite it `varies`.
    pub exactness: &'static str,
    /// Its file and line.
    pub place: String,
}

/// How a rule did on generated graphs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RuleCheck {
    /// The name of the rule.
    pub name: String,
    /// On how many graphs it fired.
    pub fired: usize,
    /// On how many it declined.
    pub declined: usize,
    /// On how many both sides were evaluated and compared.
    pub compared: usize,
    /// What is wrong with it. It passes if this is empty.
    pub problems: Vec<String>,
}

impl Rules {
    /// The built-in rules alone.
    pub fn new() -> Rules {
        Rules::default()
    }

    /// Adds the rules in a file. Faults in it are reported when the rules are used.
    pub fn file(self, path: impl AsRef<Path>) -> Result<Rules> {
        Ok(self.text(path.as_ref().to_string_lossy(), files::read_text(path.as_ref())?))
    }

    /// Adds the rules in `text`. `name` stands for its file in messages.
    pub fn text(mut self, name: impl Into<String>, text: impl Into<String>) -> Rules {
        self.added.push((name.into(), text.into()));
        self
    }

    /// Every rule, in the order in which they are tried.
    pub fn list(&self) -> Result<Vec<RuleSummary>> {
        let mut summaries = Vec::from_iter(BUILT_IN_REWRITES.iter().map(|&(name, description)| RuleSummary {
            name: name.into(),
            description: description.into(),
            format: "any",
            role: "built-in",
            exactness: "varies",
            place: String::new(),
        }));
        for format in FORMATS {
            summaries.extend(self.load(&[], format.dialect())?.iter().map(|rule| RuleSummary {
                name: rule.name().into(),
                description: rule.doc().into(),
                format: format.name(),
                role: rule.role().name(),
                exactness: rule.exactness().name(),
                place: rule.place(),
            }));
        }
        Ok(summaries)
    }

    /// Tests the rules with these names on generated shapes and values.
    ///
    /// With no names it tests the added rules, or all rules if none was added. An added file takes the place of a
    /// built-in one of the same name here, so that an edited copy can be tested.
    pub fn check(&self, names: &[impl AsRef<str> + Sync]) -> Result<Vec<RuleCheck>> {
        let is_replaced =
            |stem: &str| self.added.iter().any(|(path, _)| Path::new(path).file_stem() == Some(stem.as_ref()));
        let (mut checks, mut known) = (Vec::new(), Vec::new());
        for format in FORMATS {
            let (set, built_in) = self.load_without(format.dialect(), is_replaced)?;
            known.extend(set.iter().map(|rule| rule.name().to_string()));
            let is_chosen = |(position, rule): &(usize, &Rule)| match names {
                [] => self.added.is_empty() || *position >= built_in,
                _ => names.iter().any(|name| name.as_ref() == rule.name()),
            };
            let chosen: Vec<(usize, &Rule)> = set.iter().enumerate().filter(is_chosen).collect();
            checks.par_extend(chosen.par_iter().map(|(_, rule)| {
                let report = inseam_rules::check(rule, &set, format.dialect());
                let problems = report.problems.iter().map(ToString::to_string).collect();
                let (fired, declined, compared) = (report.fired, report.declined, report.compared);
                RuleCheck { name: rule.name().into(), fired, declined, compared, problems }
            }));
        }
        check_rule_names(names.iter().map(AsRef::as_ref), &Vec::from_iter(known.iter().map(String::as_str)))?;
        Ok(checks)
    }

    /// Reads and checks the files that a target names.
    pub(crate) fn of_device(target: &inseam_targets::Target, dialect: &dyn Dialect) -> Result<Rules> {
        let add =
            |rules: Rules, file: &String| match FOR_DEVICES.iter().find(|(stem, _)| stem.eq_ignore_ascii_case(file)) {
                Some((stem, text)) => Ok(rules.text(format!("rules/devices/{stem}.rules"), *text)),
                None if file.to_lowercase().ends_with(".rules") => rules.file(file),
                None => {
                    let hint = did_you_mean(file, FOR_DEVICES.iter().map(|(stem, _)| *stem));
                    Err(Error::file(format!("{}: there are no built-in rules named `{file}`{hint}", target.name())))
                }
            };
        let rules = target.rule_files().iter().try_fold(Rules::new(), add)?;
        rules.load_added(dialect).map(|_| rules)
    }

    /// The added rules alone.
    pub(crate) fn load_added(&self, dialect: &dyn Dialect) -> Result<RuleSet> {
        let mut set = RuleSet::default();
        self.added.iter().try_for_each(|(name, text)| set.add_file(name, text, dialect)).map_err(Error::file)?;
        Ok(set)
    }

    /// The built-in rules for a dialect, the added ones, and those of each device. A device's rule takes the place of
    /// an earlier one of its name, so that devices can share a file.
    pub(crate) fn load(&self, devices: &[Rules], dialect: &dyn Dialect) -> Result<RuleSet> {
        let mut set = self.load_without(dialect, |_| false)?.0;
        for device in devices {
            set.overlay(device.load_added(dialect)?);
        }
        Ok(set)
    }

    /// Also says how many of the rules are built in.
    fn load_without(&self, dialect: &dyn Dialect, is_left_out: impl Fn(&str) -> bool) -> Result<(RuleSet, usize)> {
        let mut set = RuleSet::default();
        for (stem, text) in BUILT_IN.iter().filter(|(stem, _)| !is_left_out(stem)) {
            add_file(&mut set, &format!("rules/{stem}.rules"), text, dialect)?;
        }
        let built_in = set.iter().count();
        self.added.iter().try_for_each(|(name, text)| add_file(&mut set, name, text, dialect))?;
        Ok((set, built_in))
    }
}

/// Passes over a file for another format. One for no known format is read, and so refused.
fn add_file(set: &mut RuleSet, name: &str, text: &str, dialect: &dyn Dialect) -> Result<()> {
    let is_foreign = |own: String| own != dialect.name() && FORMATS.iter().any(|format| format.dialect().name() == own);
    if RuleSet::dialect_of(text).is_some_and(is_foreign) {
        Ok(())
    } else {
        set.add_file(name, text, dialect).map_err(Error::file)
    }
}

/// Fails on the first of `typed` that is not `known`.
pub(crate) fn check_rule_names<'a>(typed: impl IntoIterator<Item = &'a str>, known: &[&str]) -> Result<()> {
    match typed.into_iter().find(|name| !known.contains(name)) {
        Some(name) => {
            Err(Error::argument(format!("there is no rule `{name}`{}", did_you_mean(name, known.iter().copied()))))
        }
        None => Ok(()),
    }
}
