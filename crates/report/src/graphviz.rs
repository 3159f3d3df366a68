use std::collections::BTreeSet;

use super::sheet::{Op, Sheet, duration};

/// Graphviz limits the length of a string, and a label should be short in any case.
const MAX_LINE_CHARS: usize = 200;

/// The graphs in Graphviz's DOT language.
pub fn dot(sheets: &[Sheet<'_>]) -> String {
    let mut lines = vec![
        "digraph model {".to_string(),
        "  graph [fontname=Helvetica, compound=true]; edge [fontname=Helvetica, fontsize=10]".into(),
        "  node [fontname=Helvetica, fontsize=11, shape=box, style=\"rounded,filled\", fillcolor=white]".into(),
    ];
    for (number, sheet) in sheets.iter().enumerate() {
        lines.push(format!("  subgraph cluster_{number} {{\n    label={}", quoted(&[&sheet.name])));
        lines.extend(statements(sheet, number).into_iter().map(|line| format!("    {line}")));
        lines.push("  }".into());
    }
    for (number, sheet) in sheets.iter().enumerate() {
        for (position, op) in sheet.ops.iter().enumerate() {
            let bodies = op.bodies.iter().filter(|&&body| sheets.get(body).is_some_and(|body| !body.ops.is_empty()));
            lines.extend(
                bodies
                    .map(|body| format!("  op{number}_{position} -> op{body}_0 [style=dotted, lhead=cluster_{body}]")),
            );
        }
    }
    lines.join("\n") + "\n}\n"
}

/// The nodes and edges of one graph. Constants are left out.
fn statements(sheet: &Sheet<'_>, number: usize) -> Vec<String> {
    let mut lines = Vec::new();
    let mut sources = vec![None; sheet.tensors.len()];
    let port = |id: &str, at: usize| {
        format!("{id} [shape=ellipse, label={}]", quoted(&[sheet.tensors[at].name, &sheet.tensors[at].ty]))
    };
    let edge = |sources: &[Option<(String, _)>], at: usize, to: &str, device| {
        let (from, home) = sources[at].as_ref()?;
        let seam = sheet.tensors[at].seam.filter(|_| *home != device);
        let style =
            seam.map(|cost| format!(" [color=\"#d1342a\", style=\"bold,dashed\", label=\" {}\"]", duration(cost)));
        Some(format!("{from} -> {to}{}", style.unwrap_or_default()))
    };
    for (position, &at) in sheet.inputs.iter().enumerate() {
        let id = format!("input{number}_{position}");
        lines.push(port(&id, at));
        sources[at] = Some((id, None));
    }
    for (position, op) in sheet.ops.iter().enumerate() {
        let id = format!("op{number}_{position}");
        lines.push(node(&id, op));
        lines.extend(BTreeSet::from_iter(&op.reads).into_iter().filter_map(|&at| edge(&sources, at, &id, op.device)));
        op.writes.iter().for_each(|&at| sources[at] = Some((id.clone(), op.device)));
    }
    for (position, &at) in sheet.outputs.iter().enumerate() {
        let id = format!("output{number}_{position}");
        lines.push(port(&id, at));
        lines.extend(edge(&sources, at, &id, None));
    }
    lines
}

fn node(id: &str, op: &Op<'_>) -> String {
    let title = op.origins.first().map_or_else(|| op.op.into(), |(_, position)| format!("{} #{position}", op.op));
    let label: Vec<&str> = [&*title, op.device_name].into_iter().chain(op.reason).collect();
    let tooltip: Vec<&str> = [op.name].into_iter().chain(op.advice).collect();
    format!("{id} [label={}, tooltip={}, fillcolor=\"{}\"]", quoted(&label), quoted(&tooltip), op.colour())
}

/// Graphviz reads both backslash escapes and HTML entities in a quoted string.
fn quoted(lines: &[&str]) -> String {
    let escape = |line: &&str| {
        let line: String = line.chars().take(MAX_LINE_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect();
        line.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
    };
    format!("\"{}\"", lines.iter().map(escape).collect::<Vec<_>>().join("\\n"))
}
