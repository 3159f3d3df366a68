use std::fmt;

use rayon::prelude::*;
use serde::Serialize;

use crate::explain::place;
use crate::{Error, FitOptions, Model, Placement, Result, RewriteOptions, Target};
use inseam_model::table;
use inseam_report::duration;

/// What each built-in target makes of a model as it stands. Its `Display` is a table with a row for each.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Overview {
    /// In order of name.
    pub targets: Vec<TargetPlacement>,
}

/// Where the ops of a model run with one target.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TargetPlacement {
    /// The target's name.
    pub target: String,
    /// It has reasons, but no advice.
    #[serde(flatten)]
    pub placement: Placement,
}

/// Like [`explain`](crate::explain), in brief, for each built-in target that runs models of this format.
pub fn overview(model: &Model, options: &RewriteOptions) -> Result<Overview> {
    let row = |name: &str| {
        let options = FitOptions::new(Target::open(name)?).rewrite(options.clone());
        let suits = options.targets[0].is_in_overview() && options.planner(model).is_ok();
        let placement = suits.then(|| place(model, &options)).transpose()?;
        Ok(placement.map(|(placement, ..)| TargetPlacement { target: name.into(), placement }))
    };
    let rows: Vec<Result<_>> = Vec::from_iter(Target::names()).into_par_iter().map(row).collect();
    let targets = rows.into_iter().filter_map(Result::transpose).collect::<Result<Vec<_>>>()?;
    if targets.is_empty() {
        return Err(Error::unsupported(format!("no built-in target runs {} models; name one", model.format())));
    }
    Ok(Overview { targets })
}

impl fmt::Display for Overview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |TargetPlacement { target, placement }: &TargetPlacement| {
            [
                target.clone(),
                placement.devices[0].ops.to_string(),
                placement.cpu_ops.to_string(),
                placement.partitions.to_string(),
                placement.miscomputed.len().to_string(),
                placement.loads().into(),
                duration(placement.estimated_microseconds),
            ]
        };
        let heading = ["Target", "Ops on it", "On the CPU", "Partitions", "Wrong", "Loads", "Estimated time"];
        let rows = table([heading.map(String::from)].into_iter().chain(self.targets.iter().map(row)));
        write!(
            f,
            "{rows}\n\nNote: --target NAME gives the reasons, and what to do. Times do not compare between targets."
        )
    }
}
