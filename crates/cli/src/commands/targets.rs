use inseam::{Result, Target, TargetSummary, table};
use serde_json::json;

use crate::report::Report;

const EXAMPLES: &str = "\
Examples:
  inseam targets list
  inseam targets show litert-gpu
  inseam targets show my-device.toml";

/// List the built-in targets, or describe one
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the built-in targets
    List,
    /// Say what a target accepts. For a file of your own, this also checks it
    Show {
        /// A built-in target, or the path of a target file
        target: String,
    },
}

pub fn run(args: Args) -> Result<Report> {
    match args.action.unwrap_or(Action::List) {
        Action::List => list(),
        Action::Show { target } => {
            let target = Target::open(&target)?;
            Ok(Report::new(&target, &json!({ "target": target.summary(), "text": target.to_string() })))
        }
    }
}

fn list() -> Result<Report> {
    let targets: Vec<TargetSummary> =
        Target::names().map(|name| Ok(Target::open(name)?.summary())).collect::<Result<_>>()?;
    let row = |target: &TargetSummary| {
        let evidence = if target.measured { "" } else { " (not measured)" };
        let runtime = format!("{} {}{evidence}", target.runtime, target.runtime_version);
        [target.name.clone(), target.format.clone(), runtime, target.description.clone()]
    };
    let heading = ["Target", "Models", "Runtime", "Device"].map(String::from);
    Ok(Report::new(table([heading].into_iter().chain(targets.iter().map(row))), &json!({ "targets": targets })))
}
