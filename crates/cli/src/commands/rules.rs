use std::path::PathBuf;

use inseam::{Result, RuleCheck, RuleSummary, Rules, table};
use serde_json::json;

use crate::report::Report;

const EXAMPLES: &str = "\
Examples:
  inseam rules list
  inseam rules check my.rules
  inseam rules check my.rules --only my-rule

`check` exits with 1 if a rule is wrong or can never fire.";

/// List rewrite rules, or test them
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the built-in rules, and those in the given files
    List(Files),
    /// Test both sides of each rule on generated shapes and values
    Check {
        #[command(flatten)]
        files: Files,

        /// Test only this rule [default: those in the files, or with no file the built-in ones]
        #[arg(long, value_name = "NAME")]
        only: Vec<String>,
    },
}

#[derive(clap::Args, Default)]
struct Files {
    /// Rule files of your own
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The same, as other commands spell it
    #[arg(long, value_name = "FILE")]
    rules: Vec<PathBuf>,
}

impl Files {
    fn load(&self) -> Result<Rules> {
        self.files.iter().chain(&self.rules).try_fold(Rules::new(), Rules::file)
    }
}

pub fn run(args: Args) -> Result<Report> {
    match args.action.unwrap_or(Action::List(Files::default())) {
        Action::List(files) => Ok(list(&files.load()?.list()?)),
        Action::Check { files, only } => Ok(check(&files.load()?.check(&only)?)),
    }
}

fn list(rules: &[RuleSummary]) -> Report {
    let row =
        |rule: &RuleSummary| [&rule.name, rule.format, rule.role, rule.exactness, &rule.description].map(String::from);
    let heading = ["Rule", "Models", "Role", "Class", "What it does"].map(String::from);
    Report::new(table([heading].into_iter().chain(rules.iter().map(row))), &json!({ "rules": rules }))
}

fn check(checks: &[RuleCheck]) -> Report {
    let row = |check: &RuleCheck| {
        let verdict = if check.problems.is_empty() { "ok" } else { "FAILED" };
        let counts = format!("fired {}, declined {}, compared {}", check.fired, check.declined, check.compared);
        [verdict.into(), check.name.clone(), counts]
    };
    let problems: String =
        checks.iter().flat_map(|check| &check.problems).map(|problem| format!("\n{problem}\n")).collect();
    let failed = checks.iter().filter(|check| !check.problems.is_empty()).count();
    let text =
        format!("{}\n{problems}\n{} passed, {failed} failed", table(checks.iter().map(row)), checks.len() - failed);
    Report::new(text.trim_start(), &json!({ "rules": checks, "failed": failed })).passed(failed == 0)
}
