//! Model Explorer's custom node data: for each graph's name, `results` by node.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};

use super::sheet::{Op, Sheet};

pub fn node_data(sheets: &[Sheet<'_>]) -> String {
    let mut graphs = BTreeMap::new();
    for sheet in sheets {
        let results = results(sheet);
        // Of graphs with one name, the viewer can tell only one.
        graphs.entry(&sheet.name).or_insert_with(|| json!({ "results": results }));
    }
    format!("{:#}\n", json!(graphs))
}

/// The viewer looks a key up among the names of results, and else takes it for the op's position.
fn results(sheet: &Sheet<'_>) -> BTreeMap<String, Value> {
    let mut counts = HashMap::<&str, usize>::new();
    sheet.tensors.iter().for_each(|tensor| *counts.entry(tensor.name).or_default() += 1);
    let entry = |op: &Op<'_>| {
        let name =
            op.writes.iter().map(|&at| sheet.tensors[at].name).find(|name| !name.is_empty() && counts[name] == 1);
        let key = name.map(String::from).or_else(|| Some(op.origins.first()?.1.to_string()))?;
        let device = op.device_name;
        let value = op.reason.map_or_else(|| device.into(), |reason| format!("{device}: {reason}"));
        Some((key, json!({ "value": value, "bgColor": op.colour() })))
    };
    sheet.ops.iter().filter_map(entry).collect()
}
