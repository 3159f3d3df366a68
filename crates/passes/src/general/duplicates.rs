//! Common subexpressions.

use inseam_ir::{Graph, Module, Node};
use inseam_mlir::{Annotated, declared};
use inseam_rewrite::CsePolicy;

use crate::constants;
use crate::context::{Context, Result};
use crate::editing::{blocks, has_pinned_result, same_type};
use crate::options::Options;
use crate::sweep::remove_unused;

pub fn cse(module: &mut Module, _: &mut Context<'_>, _: &Options) -> Result {
    merge_duplicates(module);
    Ok(())
}

pub fn merge_duplicates(module: &mut Module) {
    for id in blocks(module) {
        let graph = &mut module[id];
        constants::merge(graph, |_| true);
        CsePolicy { by_meaning: None, considers: &is_mergeable, may_replace: &are_written_alike }.merge_all(graph);
        remove_unused(graph);
    }
}

fn is_mergeable(graph: &Graph, node: &Node) -> bool {
    let reads_state = node.reads().any(|value| graph.is_constant(value) && !constants::is_fixed(graph, value));
    !reads_state && declared(node).is_none() && !has_pinned_result(graph, node)
}

fn are_written_alike(graph: &Graph, a: &Node, b: &Node) -> bool {
    a.annotations() == b.annotations()
        && a.outputs.iter().zip(&b.outputs).all(|(&a, &b)| same_type(&graph[a], &graph[b]))
}
