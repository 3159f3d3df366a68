//! Shapes and constants as a runtime works them out: op by op, with no arithmetic on lengths.

use std::sync::{Mutex, PoisonError};

use inseam_eval::{FoldPolicy, NotFolded};
use inseam_ir::{Bytes, Constant, Def, Dim, Graph, GraphId, NodeId, TensorType, Value, ValueId};
use inseam_ops::{Fact, Op, Program, Undefined, estimate, lower_node};
use inseam_rewrite::{inline_in_place, replace_value};
use memmap2::MmapMut;

use super::Loader;

/// No shape depends on the numbers in a result this large, so they are not computed.
const MAX_EVALUATED_BYTES: usize = 256 << 10;
const MAX_FOLDED_BYTES: usize = 1 << 30;

/// Gives each dynamic length a name, so that ops can be lowered whatever their lengths are.
pub(super) fn name_lengths(graph: &mut Graph) {
    for id in Vec::from_iter(graph.values().map(|(id, _)| id)) {
        learn(graph, id, None);
    }
}

/// Adds inferred lengths to the declared ones. A length that is computed from others becomes one of its own.
fn learn(graph: &mut Graph, id: ValueId, inferred: Option<&TensorType>) {
    let declared = &graph[id].ty;
    let agrees = |ty: &&TensorType| ty.is_ranked() && (!declared.is_ranked() || ty.rank() == declared.rank());
    let Some(ty) = inferred.filter(agrees).or(Some(declared).filter(agrees)) else { return };
    let length = |(axis, dim): (usize, &Dim)| match declared.dims().get(axis) {
        Some(known @ Dim::Fixed(_)) => known.clone(),
        _ if dim.fixed().is_some() => dim.clone(),
        // Messages and advice go by the model's names.
        known => match known.into_iter().chain([dim]).find_map(Dim::label) {
            Some(label) => Dim::labelled(label, format_args!("{id}.{axis}")),
            None => Dim::symbol(format!("{id}.{axis}")),
        },
    };
    graph.set_type(id, declared.with_dims(ty.dims().iter().enumerate().map(length)));
}

impl Loader<'_> {
    /// Returns whether an op was folded.
    pub(super) fn infer_and_fold(&self, graph: &mut Graph) -> bool {
        let (mut changed, mut pending) = (false, graph.order());
        pending.reverse();
        while let Some(id) = pending.pop() {
            let Some(program) = self.infer(graph, id) else { continue };
            let optimiser = self.target.optimiser();
            if !optimiser.folds || optimiser.is_per_reader(&graph[id]) {
                continue;
            }
            if let Some(added) = taken_branch(&program).and_then(|branch| self.inline(graph, id, branch)) {
                pending.extend(added.into_iter().rev());
                changed = true;
            } else {
                changed |= fold(graph, id, &program).is_some();
            }
        }
        if changed {
            graph.remove_dead_nodes();
        }
        changed
    }

    fn infer(&self, graph: &mut Graph, id: NodeId) -> Option<Program> {
        let node = graph.shared_node(id);
        match lower_node(self.dialect, graph, &node) {
            Ok(lowered) => {
                let program = lowered.program;
                if self.target.optimiser().infers(self.dialect, graph, id) {
                    for (&result, &val) in node.outputs.iter().zip(&program.outputs) {
                        learn(graph, result, Some(program.ty(val)));
                    }
                }
                return Some(program);
            }
            Err(Undefined::NeedsValue(_) | Undefined::NeedsShape) => {
                let facts = Vec::from_iter(node.inputs.iter().map(|input| input.map(|id| Fact::from(&graph[id]))));
                for (position, &result) in node.outputs.iter().enumerate() {
                    let dims = estimate(self.dialect, &node, &facts, position)?;
                    learn(graph, result, Some(&graph[result].ty.with_dims(dims)));
                }
            }
            Err(_) => {}
        }
        None
    }

    /// Puts the nodes of a branch in place of the op that would run it, and returns them in order.
    fn inline(&self, graph: &mut Graph, id: NodeId, branch: GraphId) -> Option<Vec<NodeId>> {
        let arguments = Vec::from_iter(graph[id].reads().skip(1));
        let added = inline_in_place(graph, id, &self.module[branch], &arguments)?;
        for result in Vec::from_iter(added.iter().flat_map(|&node| graph[node].outputs.clone())) {
            learn(graph, result, None);
        }
        Some(added)
    }
}

fn taken_branch(program: &Program) -> Option<GraphId> {
    let [only] = program.instrs() else { return None };
    let Op::If { then_branch, else_branch } = only.op else { return None };
    Some(if program.tensor(*only.operands.first()?)?.uniform_value()? != 0.0 { then_branch } else { else_branch })
}

/// Replaces a node whose results depend on no data with constants.
fn fold(graph: &mut Graph, id: NodeId, program: &Program) -> Option<()> {
    let node = &graph[id];
    // Of a tensor that is computed, a runtime can use the shape, and only if all of that is known.
    let is_known = |value: ValueId| graph[value].ty.is_static();
    (!node.has_effects && node.regions.is_empty() && node.reads().all(is_known)).then_some(())?;
    let results: Vec<Value> = match (FoldPolicy { max_bytes: MAX_EVALUATED_BYTES, ..FoldPolicy::ANY }).fold(program) {
        Ok(tensors) => tensors.iter().map(|tensor| Value::from_tensor("", tensor)).collect(),
        Err(NotFolded::TooLarge) => program.outputs.iter().map(|&val| zeros(program.ty(val))).collect::<Option<_>>()?,
        Err(_) => return None,
    };
    for (old, new) in node.outputs.clone().into_iter().zip(results) {
        let new = graph.add_value(new);
        replace_value(graph, old, new);
    }
    Some(())
}

/// All share one mapping, whose pages take no memory since none is written.
fn zeros(ty: &TensorType) -> Option<Value> {
    static ZEROS: Mutex<Bytes> = Mutex::new(Bytes::new());
    let size = ty.byte_size().filter(|&size| size <= MAX_FOLDED_BYTES)?;
    let mut zeros = ZEROS.lock().unwrap_or_else(PoisonError::into_inner);
    if zeros.len() < size {
        *zeros = Bytes::from_owner(MmapMut::map_anon(size).ok()?);
    }
    Some(Value::new("", ty.clone(), Def::Constant(Constant { bytes: zeros.slice(..size), decoder: None })))
}
