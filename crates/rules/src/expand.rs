//! Applies a rule on one core op within a program, as the legalizer's search needs it.

use std::collections::HashMap;

use inseam_ir::{Graph, NodeId, TensorType, ValueId};
use inseam_ops::{Op, Program, Val};

use crate::NoMatch;
use crate::core::{node_for, op_of};

/// One op of a program, as a graph for the matcher.
pub(crate) struct SingleOp {
    pub graph: Graph,
    pub node: NodeId,
    /// The program's value for each input of the graph, in order of first use.
    inputs: Vec<Val>,
}

impl SingleOp {
    pub fn of(program: &Program, op: &Op, operands: &[Val], result: &TensorType) -> Option<SingleOp> {
        let (mut graph, mut inputs, mut values) = (Graph::default(), Vec::new(), HashMap::new());
        let value_for = |&val: &Val| {
            *values.entry(val).or_insert_with(|| match program.tensor(val) {
                Some(tensor) => graph.add_constant(tensor),
                None => {
                    inputs.push(val);
                    graph.add_input("", program.ty(val).clone())
                }
            })
        };
        let node = node_for(op, operands.iter().map(value_for).collect())?;
        let result = graph.add_op(node, [result.clone()])[0];
        Some(SingleOp { node: graph.producer(result)?, graph, inputs })
    }

    /// Appends a replacement for the op to its program, and returns the result.
    pub fn append(&self, body: &Graph, program: &mut Program) -> Result<Val, NoMatch> {
        let mut vals: HashMap<ValueId, Val> = body.inputs().iter().copied().zip(self.inputs.iter().copied()).collect();
        vals.extend(body.values().filter_map(|(id, value)| Some((id, program.constant(value.tensor()?)))));
        for node in body.order().into_iter().map(|id| &body[id]) {
            let op = op_of(node).ok_or_else(|| NoMatch::NotCore(node.op.clone()))?;
            let operands = Vec::from_iter(node.reads().map(|value| vals[&value]));
            let result = program.emit_as(op, &operands, body[node.outputs[0]].ty.element.clone());
            vals.insert(node.outputs[0], result.map_err(NoMatch::undefined(&node.op))?);
        }
        match body.outputs() {
            [result] => Ok(vals[result]),
            _ => Err(NoMatch::Build("an expansion has one result".into())),
        }
    }
}
