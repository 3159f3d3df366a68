//! Calls become copies of the functions that they name.

use std::collections::HashMap;

use inseam_ir::limits::{Exceeded, MAX_OPS};
use inseam_ir::{GraphId, Module, NodeId, stable_topological_order};
use inseam_mlir::{functions, has_body};
use inseam_rewrite::inline_in_place;

use super::{canonicalize_all, remove_unreferenced};
use crate::context::{Context, Message, Result};
use crate::editing::{blocks_of, callee, deep_copy, ops};
use crate::options::Options;

pub fn inline(module: &mut Module, _: &mut Context<'_>, options: &Options) -> Result {
    inline_calls(module, |_| true)?;
    remove_unreferenced(module);
    match options.text("default-pipeline") {
        "" => {}
        "canonicalize" => canonicalize_all(module),
        other => {
            return Err(Message::error(
                module,
                format!("`default-pipeline` is `canonicalize` or empty, not `{other}`"),
            ));
        }
    }
    Ok(())
}

/// Inlines the functions that are wanted. Leaves the calls of external functions, and of those that reach a recursion.
pub fn inline_calls(module: &mut Module, is_wanted: impl Fn(GraphId) -> bool) -> Result {
    module.extent().check_ops().map_err(|limit| Message::error(&*module, limit.to_string()))?;
    let calls = |module: &Module, function| -> Vec<(GraphId, NodeId, GraphId)> {
        let nodes =
            blocks_of(module, function).into_iter().flat_map(|id| ops(&module[id]).into_iter().map(move |n| (id, n)));
        nodes.filter_map(|(id, node)| Some((id, node, callee(&module[id][node])?))).collect()
    };
    let (all, mut callers) = (functions(module), vec![Vec::new(); module.graph_count()]);
    for &function in &all {
        calls(module, function).iter().for_each(|call| callers[call.2.position()].push(function.position()));
    }
    let rank: HashMap<usize, usize> = stable_topological_order(&callers).into_iter().zip(0..).collect();
    let mut callees_first = all;
    callees_first.sort_by_key(|function| rank.get(&function.position()).copied().unwrap_or(usize::MAX));
    let mut copied = 0;
    for function in callees_first {
        for (block, call, callee) in calls(module, function) {
            if is_wanted(callee) && rank.contains_key(&callee.position()) && has_body(&module[callee]) {
                copied += blocks_of(module, callee).iter().map(|&id| module[id].node_count()).sum::<usize>();
                if copied > MAX_OPS {
                    return Err(Message::error(&module[block][call], Exceeded::Ops.to_string()));
                }
                inline_call(module, block, call, callee)?;
            }
        }
    }
    Ok(())
}

fn inline_call(module: &mut Module, block: GraphId, call: NodeId, callee: GraphId) -> Result {
    let body = deep_copy(module, callee);
    let arguments = Vec::from_iter(module[block][call].reads());
    inline_in_place(&mut module[block], call, &body, &arguments).map(drop).ok_or_else(|| {
        Message::error(&module[block][call], format!("the call does not fit the signature of `{}`", body.name))
    })
}
