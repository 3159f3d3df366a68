mod convert;
mod rules;
mod run;
mod targets;
mod verify;

use crate::report::Report;

#[derive(clap::Subcommand)]
pub enum Command {
    Verify(verify::Args),
    Run(run::Args),
    Convert(convert::Args),
    Targets(targets::Args),
    Rules(rules::Args),
}

impl Command {
    pub fn run(self) -> inseam::Result<Report> {
        match self {
            Command::Verify(args) => verify::run(args),
            Command::Run(args) => run::run(args),
            Command::Convert(args) => convert::run(args),
            Command::Targets(args) => targets::run(args),
            Command::Rules(args) => rules::run(args),
        }
    }
}
