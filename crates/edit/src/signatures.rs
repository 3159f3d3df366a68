use inseam_ir::{GraphId, Module, did_you_mean};

use crate::error::{Result, fail};

/// Keeps the signatures with these keys and the graphs that they run. An empty list keeps everything.
///
/// If none of them is the main graph's, the graph of the first becomes the main one.
pub fn keep_signatures(module: &mut Module, keys: &[String]) -> Result<()> {
    let graphs = keys.iter().map(|key| graph_of(module, key)).collect::<Result<Vec<GraphId>>>()?;
    let Some(&first) = graphs.first() else { return Ok(()) };
    module.signatures.retain(|signature| keys.iter().any(|key| *key == *signature.key));
    let main = if graphs.contains(&GraphId::MAIN) { GraphId::MAIN } else { first };
    module.make_main(main);
    module.retain_graphs(module.entries());
    Ok(())
}

fn graph_of(module: &Module, key: &str) -> Result<GraphId> {
    if let Some(signature) = module.signatures.iter().find(|signature| *signature.key == *key) {
        return Ok(signature.graph);
    }
    let known: Vec<&str> = module.signatures.iter().map(|signature| &*signature.key).collect();
    if known.is_empty() {
        fail!("there is no signature `{key}`: the model has none");
    }
    fail!("there is no signature `{key}` among `{}`{}", known.join("`, `"), did_you_mean(key, known.iter().copied()))
}
