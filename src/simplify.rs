use std::collections::BTreeMap;
use std::fmt;

use inseam_driver::count_ops;
use serde::Serialize;

use crate::{Changes, Model, Result, SimplifyOptions, table};

/// A simplified model, and what changed. Its `Display` is a summary for the user.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Simplified {
    /// The model to save.
    #[serde(skip)]
    pub model: Model,
    /// How many ops of each type the original had.
    pub ops_before: BTreeMap<String, usize>,
    /// How many are left.
    pub ops_after: BTreeMap<String, usize>,
    /// The size of the original, with its external data.
    pub bytes_before: usize,
    /// The size of the new model.
    pub bytes: usize,
    /// The rewrites and their check.
    #[serde(flatten)]
    pub changes: Changes,
}

/// Cleans a model up for no target in particular, and checks that the outputs are the same.
///
/// ```
/// let model = inseam::Model::from_bytes(
///     r#"func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
///       %0 = "tfl.neg"(%x) : (tensor<4xf32>) -> tensor<4xf32>
///       %1 = "tfl.neg"(%0) : (tensor<4xf32>) -> tensor<4xf32>
///       %2 = "tfl.exp"(%1) : (tensor<4xf32>) -> tensor<4xf32>
///       return %2 : tensor<4xf32>
///     }"#,
/// )?;
/// let simplified = inseam::simplify(&model, &inseam::SimplifyOptions::new())?;
/// assert_eq!(Vec::from_iter(simplified.ops_after.keys()), ["EXP"]);
/// # Ok::<(), inseam::Error>(())
/// ```
pub fn simplify(model: &Model, options: &SimplifyOptions) -> Result<Simplified> {
    let mut bytes_before = Ok(0);
    let (simplified, changes) = rayon::in_place_scope(|scope| {
        scope.spawn(|_| bytes_before = model.0.byte_size());
        inseam_driver::simplify(&model.0, options)
    })?;
    Ok(Simplified {
        ops_before: count_ops(&model.0),
        ops_after: count_ops(&simplified),
        bytes_before: bytes_before?,
        bytes: simplified.byte_size()?,
        model: Model(simplified),
        changes,
    })
}

impl fmt::Display for Simplified {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sides = [&self.ops_before, &self.ops_after];
        let ops: std::collections::BTreeSet<&String> = sides.iter().flat_map(|side| side.keys()).collect();
        let counts = ops.into_iter().map(|op| (op.as_str(), sides.map(|side| side.get(op).copied().unwrap_or(0))));
        let counts = counts.chain([("All ops", sides.map(|side| side.values().sum()))]);
        let rows = counts.map(|(op, [before, after])| {
            let change = if before == after { String::new() } else { format!("{:+}", after as i64 - before as i64) };
            [op.into(), before.to_string(), after.to_string(), change]
        });
        let size = ["Size".into(), size_text(self.bytes_before), size_text(self.bytes), String::new()];
        let heading = ["", "before", "after", ""].map(String::from);
        write!(f, "{}\n\n{}", table([heading].into_iter().chain(rows).chain([size])), self.changes)
    }
}

fn size_text(bytes: usize) -> String {
    match [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter().find(|(shift, _)| bytes >> shift > 0) {
        Some((shift, unit)) => format!("{:.1} {unit}", bytes as f64 / f64::from(1u32 << shift)),
        None => format!("{bytes} B"),
    }
}
