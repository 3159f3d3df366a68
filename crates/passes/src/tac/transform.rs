//! Applies the rules of a device.

use inseam_ir::{Attr, Attrs, DType, Graph, GraphId, Module, Name, Node, NodeId, Patch, Tensor, Value};
use inseam_mlir::tflite::inherit_result;
use inseam_rewrite::Rewriter;
use inseam_rules::{Anchor, Role, Rule};
use inseam_tflite::Tflite;

use super::devices::Device;
use crate::constants::{self, ARITH, PLAIN, TF, reads_special};
use crate::context::{Message, Result};
use crate::editing::{blocks_of, has_only_nones_aside, is_op, set_operand};
use crate::sweep::{MAX_SWEEPS, sweep};

/// In the `extra` of a function: the name of the rule, for each rewrite in it.
pub const REWRITES: &str = "tac.rewrites";

/// TAC's text has some new constants in other dialects: by the op that was replaced, and the new op that reads them.
const CONSTANT_OPS: [(&str, &str, &str); 2] = [("SUB", "MUL", ARITH), ("SLICE", "SLICE", TF)];
/// Its passes on their own also leave some new ops to a later legalization from `tf`, listed in the same way.
const TF_OPS: [(&str, &str, &str); 2] =
    [("SQUARED_DIFFERENCE", "SUB", "tf.Sub"), ("SQUARED_DIFFERENCE", "MUL", "tf.Mul")];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Every rule fires, and the result is written as TAC writes it.
    Display,
    /// No op that the device takes becomes one that it refuses.
    Running,
}

pub fn transform(
    module: &mut Module,
    function: GraphId,
    device: &Device,
    rewriter: &mut Rewriter<'_>,
    purpose: Purpose,
) -> Result {
    let mut applied = Vec::new();
    for block in blocks_of(module, function) {
        let mut transformer = Transformer { block, device, rewriter, purpose };
        let rewrite = |module: &mut Module, node| {
            transformer.rewrite(module, node).map(|rule| applied.push(Attr::Str(rule))).is_some()
        };
        if !sweep(module, block, rewrite) {
            let complaint = format!("the rules of {} still fire after {MAX_SWEEPS} rounds", device.name);
            return Err(Message::error(&module[function], complaint));
        }
    }
    module[function].extra.set(REWRITES, applied);
    Ok(())
}

struct Transformer<'a, 'r> {
    block: GraphId,
    device: &'a Device,
    rewriter: &'a mut Rewriter<'r>,
    purpose: Purpose,
}

impl Transformer<'_, '_> {
    /// Returns the rule that fired.
    fn rewrite(&mut self, module: &mut Module, id: NodeId) -> Option<Name> {
        let graph = &mut module[self.block];
        let is_plain = !reads_special(graph, &graph[id]) && has_only_nones_aside(graph, &graph[id]);
        self.rules(&Anchor::new(&Tflite, graph, id)).first().filter(|_| is_plain)?;
        state_split_axis(graph, id);
        let old = graph[id].clone();
        // Rules know absent operands, but not the values that stand for them in the text.
        graph.edit_node(id, |node| (node.inputs, node.implicit_inputs) = (old.operands().to_vec(), 0));
        for patch in self.patches(graph, id) {
            if let Some(applied) = self.rewriter.commit(module, self.block, &patch) {
                applied.added.into_iter().for_each(|node| self.annotate(&mut module[self.block], node, &old));
                return Some(patch.name);
            }
        }
        module[self.block].edit_node(id, |node| *node = old);
        None
    }

    fn rules(&self, anchor: &Anchor<'_>) -> Vec<&Rule> {
        self.device.rules.candidates(anchor, &[Role::Simplify, Role::Alternative])
    }

    fn patches(&self, graph: &Graph, id: NodeId) -> Vec<Patch> {
        let must_be_taken = self.purpose == Purpose::Running && self.device.takes(graph, id);
        let is_taken = |body: &Graph| body.nodes().all(|(node, _)| self.device.takes(body, node));
        let anchor = Anchor::new(&Tflite, graph, id);
        let patches = self.rules(&anchor).into_iter().filter_map(|rule| rule.patch(&anchor).ok());
        patches.filter(|patch| !must_be_taken || is_taken(&patch.body)).collect()
    }

    /// Gives a node that was made from `old` what the text says beyond its meaning.
    fn annotate(&self, graph: &mut Graph, id: NodeId, old: &Node) {
        let [constant, op] = [CONSTANT_OPS, TF_OPS]
            .map(|table| table.into_iter().find(|row| (row.0, row.1) == (&*old.op, &*graph[id].op)).map(|row| row.2));
        constants::declare_operands(graph, id, &Vec::from_iter(old.reads()), constant.unwrap_or(PLAIN));
        graph.edit_node(id, |node| {
            if let Some(position) = old.outputs.iter().position(|&result| node.outputs == [result]) {
                inherit_result(old, position, node);
            }
            if let Some(op) = op.filter(|_| self.purpose == Purpose::Display) {
                (node.op, node.attrs) = (op.into(), Attrs::new());
            }
        });
    }
}

/// The shapes of a split's parts tell its axis, even if that is computed.
fn state_split_axis(graph: &mut Graph, id: NodeId) -> Option<()> {
    let node = Some(&graph[id])
        .filter(|node| is_op(node, "SPLIT") && node.input(0).is_some_and(|axis| !graph.is_constant(axis)))?;
    let (whole, part) = (graph[node.input(1)?].ty.shape()?, graph[*node.outputs.first()?].ty.shape()?);
    let axis = whole.iter().zip(&part).position(|(whole, part)| whole != part)?;
    let axis = Tensor::from_ints(DType::I32, Vec::new(), &[axis as i64]);
    let axis = constants::declare(graph, graph.previous(id), PLAIN, Value::from_tensor("", &axis));
    set_operand(graph, id, 0, axis);
    Some(())
}
