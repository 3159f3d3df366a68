//! Passes on the constants of StableHLO and MHLO.

use inseam_ir::{Attr, Attrs, DType, Graph, Module, NodeId, Tensor, Value, ValueId};
use inseam_mlir::declared;

use crate::constants::{self, declaring_op, splat};
use crate::context::{Context, Result};
use crate::editing::{attribute, blocks, ends, insert, is_op, new_op, replace, result_like};
use crate::options::Options;
use crate::sweep::sweep_all;

const STABLEHLO_CONSTANT: &str = "stablehlo.constant";
const MHLO_CONSTANT: &str = "mhlo.constant";

pub fn fold_transposes(module: &mut Module, _: &mut Context<'_>, _: &Options) -> Result {
    sweep_all(module, fold_transpose);
    Ok(())
}

fn fold_transpose(graph: &mut Graph, id: NodeId) -> Option<()> {
    let (operand, result) = ends(&graph[id]).filter(|_| is_op(&graph[id], "stablehlo.transpose"))?;
    let value = &graph[operand];
    (declaring_op(graph, operand)? == STABLEHLO_CONSTANT && value.ty.element == DType::F32.into()).then_some(())?;
    let order = permutation(attribute(&graph[id], "permutation")?, value.ty.rank())?;
    (value.ty.with_dims(order.iter().map(|&axis| value.ty.dims()[axis].clone())) == graph[result].ty).then_some(())?;
    let data =
        if splat(value).is_some() { value.constant()?.clone() } else { (&value.tensor()?.transposed(&order)).into() };
    constants::fold_into(graph, id, result, STABLEHLO_CONSTANT, data);
    Some(())
}

fn permutation(written: &Attr, rank: usize) -> Option<Vec<usize>> {
    let axes = match written {
        Attr::Ints(axes) => axes.clone(),
        Attr::Tensor(axes) => axes.to_ints()?,
        _ => return None,
    };
    let is_whole = axes.len() == rank && (0..rank as i64).all(|axis| axes.contains(&axis));
    is_whole.then(|| axes.into_iter().map(|axis| axis as usize).collect())
}

pub fn unfold_splats(module: &mut Module, _: &mut Context<'_>, _: &Options) -> Result {
    for id in blocks(module) {
        let graph = &mut module[id];
        let found = graph.nodes().filter(|(_, node)| is_op(node, MHLO_CONSTANT));
        for (node, value) in Vec::from_iter(found.filter_map(|(id, node)| Some((id, declared(node)?)))) {
            unfold(graph, node, value);
        }
    }
    Ok(())
}

fn unfold(graph: &mut Graph, declaration: NodeId, value: ValueId) -> Option<()> {
    let ty = &graph[value].ty;
    let is_plain = ty.dtype().is_numeric() && !ty.element.is_quantized();
    let element = splat(&graph[value]).filter(|_| is_plain && ty.element_count().is_some_and(|count| count > 1))?;
    let scalar =
        constants::declare(graph, graph.previous(declaration), MHLO_CONSTANT, Value::from_tensor("", &element));
    let no_axes = Attrs::new().with("broadcast_dimensions", Tensor::from_ints(DType::I64, vec![0], &[]));
    let broadcast = new_op("mhlo.broadcast_in_dim", [scalar]).with_attrs(no_axes);
    let result = insert(graph, Some(declaration), broadcast, result_like(&graph[value]));
    replace(graph, value, result);
    graph.remove_node(declaration);
    Some(())
}
