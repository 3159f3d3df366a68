mod calibrate;
mod completions;
mod convert;
mod explain;
pub mod extract;
mod fit;
mod man;
mod opt;
mod probe;
mod quantize;
mod report;
mod rules;
mod run;
pub mod simplify;
mod split;
mod tac_translate;
mod targets;
pub mod verify;

pub use opt::PASS;

use crate::report::Report;

#[derive(clap::Subcommand)]
pub enum Command {
    Fit(fit::Args),
    Explain(explain::Args),
    Report(report::Args),
    Simplify(simplify::Args),
    Verify(verify::Args),
    Run(run::Args),
    Extract(extract::Args),
    Split(split::Args),
    Quantize(quantize::Args),
    Convert(convert::Args),
    Opt(opt::Args),
    TacTranslate(tac_translate::Args),
    Targets(targets::Args),
    Rules(rules::Args),
    Probe(probe::Args),
    Calibrate(calibrate::Args),
    Completions(completions::Args),
    Man(man::Args),
}

impl Command {
    pub fn run(self) -> inseam::Result<Report> {
        match self {
            Command::Fit(args) => fit::run(args),
            Command::Explain(args) => explain::run(args),
            Command::Report(args) => report::run(args),
            Command::Simplify(args) => simplify::run(args),
            Command::Verify(args) => verify::run(args),
            Command::Run(args) => run::run(args),
            Command::Extract(args) => extract::run(args),
            Command::Split(args) => split::run(args),
            Command::Quantize(args) => quantize::run(args),
            Command::Convert(args) => convert::run(args),
            Command::Opt(args) => opt::run(args),
            Command::TacTranslate(args) => tac_translate::run(args),
            Command::Targets(args) => targets::run(args),
            Command::Rules(args) => rules::run(args),
            Command::Probe(args) => probe::run(args),
            Command::Calibrate(args) => calibrate::run(args),
            Command::Completions(args) => completions::run(args),
            Command::Man(args) => man::run(args),
        }
    }
}
