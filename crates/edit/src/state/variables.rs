use std::collections::BTreeMap;

use inseam_ir::{DType, Def, Graph, GraphId, Module, Name, Node, Tensor, TensorType, Value, ValueId};
use inseam_ops::{Dialect, Op, add_selected};

use super::{Expand, make_state_explicit, remove_ports};
use crate::error::{Error, Result};
use crate::gather_effects;

/// Keeps all state in named variables, which plain ops read and assign. Calls and the interface behave as before, but
/// a runtime's call to reset its state tensors no longer reaches that state.
pub fn move_state_to_variables(module: &mut Module, dialect: &dyn Dialect, expand: Expand) -> Result<()> {
    let mut edited = module.clone();
    let ports = make_state_explicit(&mut edited, dialect, expand)?;
    let mut initialiser = Graph::new("initial_state");
    for (name, initial) in ports.iter().map(|port| (&port.name, &port.initial)).collect::<BTreeMap<&Name, &Tensor>>() {
        let (handle, value) = (handle(dialect, &mut initialiser, name)?, initialiser.add_constant(initial));
        add(dialect, &mut initialiser, &Op::Assign, &[handle, value], Vec::new(), &[])?;
    }
    let initialiser = edited.add_graph(initialiser);

    for (id, own) in remove_ports(&mut edited, &ports) {
        let graph = &mut edited[id];
        let computation = graph.order();
        add(dialect, graph, &Op::CallOnce(initialiser), &[], Vec::new(), &[initialiser])?;
        let handles: Vec<ValueId> = own.iter().map(|port| handle(dialect, graph, &port.name)).collect::<Result<_>>()?;
        for (port, &handle) in own.iter().zip(&handles) {
            add(dialect, graph, &Op::Read, &[handle], vec![port.input], &[])?;
        }
        graph.reorder(&computation);
        for (port, &handle) in own.iter().zip(&handles) {
            add(dialect, graph, &Op::Assign, &[handle, port.output], Vec::new(), &[])?;
        }
        gather_effects(graph, dialect);
    }
    *module = edited;
    Ok(())
}

fn handle(dialect: &dyn Dialect, graph: &mut Graph, name: &Name) -> Result<ValueId> {
    let handle = graph.add_value(Value::new(name.clone(), TensorType::scalar(DType::Resource), Def::Unbound));
    add(dialect, graph, &Op::Variable(name.clone()), &[], vec![handle], &[]).map(|()| handle)
}

fn add(
    dialect: &dyn Dialect,
    graph: &mut Graph,
    op: &Op,
    operands: &[ValueId],
    outputs: Vec<ValueId>,
    regions: &[GraphId],
) -> Result<()> {
    let node = Node { outputs, regions: regions.to_vec(), ..Node::default() };
    add_selected(dialect, graph, op, operands, node).map(drop).map_err(|undefined| Error(undefined.to_string()))
}
