//! Which findings have one cause, and so share a line in the terminal and a row in the report.

use std::collections::{BTreeMap, BTreeSet};

use super::OpFinding;

/// If more kinds of op than this have one reason, or more reasons end in one demand, they are one cause.
const MAX_KINDS: usize = 4;

/// Divides what an op has from what the device demands.
pub(super) const BEFORE_DEMAND: &str = "; ";

/// Numbers the causes. Ops that only suffer from others come last.
pub(super) fn number(mut findings: Vec<&mut OpFinding>) {
    let all = Vec::from_iter(findings.iter().map(|finding| &**finding));
    let reasons = gathered(all.iter().map(|finding| (demand(finding), &*finding.reason)));
    let gist = |finding| if reasons[demand(finding)].len() > MAX_KINDS { demand(finding) } else { &*finding.reason };
    let ops = gathered(all.iter().map(|finding| (gist(finding), &*finding.op)));
    let keys = Vec::from_iter(all.iter().map(|finding| {
        let is_stranded = finding.kind == "partition";
        // That the device lacks an op says nothing without the op.
        let is_common = finding.kind != "op" && ops[gist(finding)].len() > MAX_KINDS;
        (is_stranded, if is_stranded || is_common { "" } else { &*finding.op }, gist(finding))
    }));
    let numbers = BTreeMap::from_iter(BTreeSet::from_iter(&keys).into_iter().zip(0..));
    let causes = Vec::from_iter(keys.iter().map(|key| numbers[key]));
    findings.iter_mut().zip(causes).for_each(|(finding, cause)| finding.cause = cause);
}

fn demand(finding: &OpFinding) -> &str {
    finding.reason.split_once(BEFORE_DEMAND).map_or(&finding.reason, |(_, demand)| demand)
}

fn gathered<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> BTreeMap<&'a str, BTreeSet<&'a str>> {
    let mut gathered = BTreeMap::<_, BTreeSet<_>>::new();
    pairs.for_each(|(key, value)| _ = gathered.entry(key).or_default().insert(value));
    gathered
}
