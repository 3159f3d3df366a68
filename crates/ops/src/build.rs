use inseam_ir::{Element, Graph, Node, TensorType, ValueId};

use crate::{Dialect, Fact, OpSchema, Result, Undefined, lower, require};

/// Appends a new native node, with defaults for the attributes that it leaves out and result types from its meaning.
///
/// `elements` gives the results' element types where they do not follow from the operands, and is otherwise empty.
pub fn add_inferred(
    dialect: &dyn Dialect,
    graph: &mut Graph,
    node: Node,
    elements: &[Element],
) -> Result<Vec<ValueId>> {
    let schema = dialect.schema(&node.op).ok_or_else(|| Undefined::Unsupported(format!("the op {}", node.op)))?;
    let node = schema.complete(node)?;
    let facts: Vec<_> = node.inputs.iter().map(|input| input.map(|id| Fact::from(&graph[id]))).collect();
    let declared: Vec<_> = elements.iter().cloned().map(TensorType::unranked).collect();
    let program = lower(dialect, &node, &facts, &declared)?.program;
    Ok(graph.add_op(node, program.outputs.iter().map(|&val| program.ty(val).clone())))
}

impl OpSchema {
    /// Checks a new node's form, and fills in what it leaves to the schema.
    pub fn complete(self, node: Node) -> Result<Node> {
        let (mut attrs, count) = (self.attrs, node.operands().len());
        require!(self.operands.contains(&count), "{} cannot take {count} operands", node.op);
        for (name, value) in node.attrs.iter() {
            require!(attrs.get(name).is_some(), "{} has no attribute `{name}`", node.op);
            attrs.set(name.clone(), value.clone());
        }
        Ok(Node { attrs, has_effects: self.has_effects, ..node })
    }
}
