//! A placement as the terminal shows it.

use std::collections::BTreeMap;
use std::fmt;

use inseam_model::table;

use super::causes::BEFORE_DEMAND;
use super::{DeviceShare, OpFinding, Placement};
use crate::{Advice, Hazard};

/// Groups of ops that the text lists before it refers to `-v`.
const MAX_LISTED: usize = 40;

/// Each piece of advice follows the ops that it is for.
fn list(f: &mut fmt::Formatter<'_>, heading: &str, findings: &[OpFinding]) -> fmt::Result {
    let mut by_advice: BTreeMap<Option<&Advice>, Vec<&OpFinding>> = BTreeMap::new();
    findings.iter().for_each(|finding| by_advice.entry(finding.advice.as_ref()).or_default().push(finding));
    if !findings.is_empty() {
        write!(f, "\n\n{heading}")?;
    }
    let mut room = if f.alternate() { usize::MAX } else { MAX_LISTED };
    let share = (room / by_advice.len().max(1)).max(1);
    let mut is_cut = false;
    for (advice, members) in by_advice {
        let mut rows =
            if f.alternate() { members.into_iter().map(|one| row(&[one])).collect() } else { rows(&members) };
        is_cut |= rows.len() > share.min(room);
        rows.truncate(share.min(room));
        room -= rows.len();
        if !rows.is_empty() {
            write!(f, "\n{}", table(rows))?;
            advice.iter().try_for_each(|advice| write!(f, "\n    → {}", advice.text))?;
        }
    }
    if is_cut { write!(f, "\n  and more; -v or --json lists each op") } else { Ok(()) }
}

/// Ops with one cause share a line.
fn rows(findings: &[&OpFinding]) -> Vec<[String; 2]> {
    let mut groups: BTreeMap<usize, Vec<&OpFinding>> = BTreeMap::new();
    findings.iter().for_each(|finding| groups.entry(finding.cause).or_default().push(finding));
    groups.values().map(|members| row(members)).collect()
}

fn row(members: &[&OpFinding]) -> [String; 2] {
    let first = members[0];
    let ops = match members.len() {
        1 if first.location.starts_with(&first.op) => first.location.clone(),
        1 => format!("{} from {}", first.op, first.location),
        count if first.kind == "partition" => format!("{count} × others"),
        count if members.iter().any(|other| other.op != first.op) => format!("{count} × {} and others", first.op),
        count => format!("{count} × {}", first.op),
    };
    let reason = match members.iter().all(|other| other.reason == first.reason) {
        true => first.reason.clone(),
        false => first.reason.replacen(BEFORE_DEMAND, &format!(", or the like{BEFORE_DEMAND}"), 1),
    };
    [format!("  {ops}"), reason]
}

/// Hazards of one kind share the line of the first.
fn list_hazards(f: &mut fmt::Formatter<'_>, hazards: &[Hazard]) -> fmt::Result {
    let mut groups = Vec::<(&Hazard, usize)>::new();
    for hazard in hazards {
        match groups
            .iter_mut()
            .find(|(first, _)| !f.alternate() && (&first.kind, &first.advice) == (&hazard.kind, &hazard.advice))
        {
            Some((_, others)) => *others += 1,
            None => groups.push((hazard, 0)),
        }
    }
    if !groups.is_empty() {
        write!(f, "\n\nWarning: the device's arithmetic spoils these")?;
    }
    groups.sort_by_key(|(first, _)| &first.advice);
    for alike in groups.chunk_by(|(a, _), (b, _)| a.advice == b.advice) {
        let rows = alike.iter().map(|&(first, others)| match others {
            0 => [format!("  {}", first.location), first.reason.clone()],
            _ => [format!("  {}, and {others} more", first.location), first.reason.clone()],
        });
        write!(f, "\n{}\n    → {}", table(rows), alike[0].0.advice)?;
    }
    Ok(())
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_tight = self.memory.max_bytes.is_some() || self.placed_module.targets[0].memory().is_scarce;
        if is_tight || f.alternate() {
            self.memory.fmt(f)?;
        }
        list(f, if self.has_cpu() { "On the CPU" } else { "Without a kernel" }, &self.on_cpu)?;
        list(f, "Warning: the device takes these and computes them wrongly", &self.miscomputed)?;
        list_hazards(f, &self.hazards)?;
        list(f, "Warning: these were reported to fail on some devices", &self.risky)?;
        for DeviceShare { name, runtime_options, .. } in self.devices.iter().filter(|it| !it.runtime_options.is_empty())
        {
            let options = Vec::from_iter(runtime_options.iter().map(|(option, value)| format!("{option}={value}")));
            write!(f, "\n\nNote: run {name} with the options {}", options.join(", "))?;
        }
        self.missing_kernels.iter().try_for_each(|need| write!(f, "\n\nWarning: {need}"))?;
        self.load_failure
            .iter()
            .try_for_each(|failure| write!(f, "\n\nWarning: the model does not load there. {failure}"))
    }
}
