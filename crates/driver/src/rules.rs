use std::path::{Path, PathBuf};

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
    /// Those of them that were read from disk.
    pub(crate) files: Vec<PathBuf>,
}

/// A rule, as it is listed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RuleSummary {
    /// Its name, which is unique within its format.
    pub name: String,
    /// One line on what it does.
    pub description: String,
    /// The format whose ops it rewrites, or `any`.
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

impl RuleCheck {
    fn add(&mut self, report: &inseam_rules::Report) {
        self.fired += report.fired;
        self.declined += report.declined;
        self.compared += report.compared;
        for problem in report.problems.iter().map(ToString::to_string) {
            if !self.problems.contains(&problem) {
                self.problems.push(problem);
            }
        }
    }
}

impl Rules {
    /// The built-in rules alone.
    pub fn new() -> Rules {
        Rules::default()
    }

    /// Adds the rules in a file. Faults in it are reported when the rules are used.
    pub fn file(mut self, path: impl AsRef<Path>) -> Result<Rules> {
        self.files.push(path.as_ref().into());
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
            for rule in self.load(&[], format.dialect())?.iter() {
                let (name, role, place) = (rule.name(), rule.role().name(), rule.place());
                match summaries.iter_mut().find(|it| (&*it.name, it.role, &it.place) == (name, role, &place)) {
                    Some(for_another_format) => for_another_format.format = "any",
                    None => summaries.push(RuleSummary {
                        name: name.into(),
                        description: rule.doc().into(),
                        format: format.name(),
                        role,
                        exactness: rule.exactness().name(),
                        place,
                    }),
                }
            }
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
        let (mut checks, mut known) = (Vec::<(String, RuleCheck)>::new(), Vec::new());
        for dialect in FORMATS.iter().map(|format| format.dialect()) {
            let (set, added) = (self.load_without(dialect, is_replaced)?, self.load_without(dialect, |_| true)?);
            known.extend(set.iter().flat_map(Rule::names).map(String::from));
            let is_chosen = |rule: &&Rule| match names {
                [] => self.added.is_empty() || added.get(rule.name()).is_some(),
                _ => rule.names().any(|own| names.iter().any(|name| name.as_ref() == own)),
            };
            let chosen = Vec::from_iter(set.iter().filter(is_chosen));
            let reports: Vec<_> = chosen.par_iter().map(|rule| inseam_rules::check(rule, &set, dialect)).collect();
            for (rule, report) in chosen.into_iter().zip(reports) {
                // A rule on core ops is checked for each format, and reported once.
                let position = checks.iter().position(|(place, it)| *place == rule.place() && it.name == rule.name());
                let position = position.unwrap_or_else(|| {
                    let (name, problems) = (rule.name().into(), Vec::new());
                    checks.push((rule.place(), RuleCheck { name, fired: 0, declined: 0, compared: 0, problems }));
                    checks.len() - 1
                });
                checks[position].1.add(&report);
            }
        }
        check_rule_names(names.iter().map(AsRef::as_ref), &Vec::from_iter(known.iter().map(String::as_str)))?;
        Ok(checks.into_iter().map(|(_, check)| check).collect())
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
        let mut set = self.load_without(dialect, |_| false)?;
        for device in devices {
            set.overlay(device.load_added(dialect)?);
        }
        Ok(set)
    }

    fn load_without(&self, dialect: &dyn Dialect, is_left_out: impl Fn(&str) -> bool) -> Result<RuleSet> {
        let mut set = RuleSet::default();
        for (stem, text) in BUILT_IN.iter().filter(|(stem, _)| !is_left_out(stem)) {
            add_file(&mut set, &format!("rules/{stem}.rules"), text, dialect)?;
        }
        self.added.iter().try_for_each(|(name, text)| add_file(&mut set, name, text, dialect))?;
        Ok(set)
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
