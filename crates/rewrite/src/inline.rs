use std::collections::HashMap;

use inseam_ir::{Def, Graph, GraphId, Module, Region, Tensor, ValueId};
use inseam_ops::{Dialect, Known, Undefined};

use crate::shapes::Facts;

/// Builds the body of a patch out of copies of other graphs, following constants as it goes.
pub(crate) struct Inliner<'a> {
    dialect: &'a dyn Dialect,
    module: &'a Module,
    pub body: Graph,
    facts: Facts,
    /// Each graph's constants are copied once, however often it is inlined.
    constants: HashMap<GraphId, HashMap<ValueId, ValueId>>,
}

impl<'a> Inliner<'a> {
    /// Also returns the inputs of the region's only node, as values of the body.
    pub fn replacing(
        dialect: &'a dyn Dialect,
        module: &'a Module,
        host: &Graph,
        region: &Region,
    ) -> (Inliner<'a>, Vec<ValueId>) {
        let mut body = region.empty_body(host);
        let mut copies = region.inputs.iter().copied().zip(body.inputs().iter().copied()).collect();
        let arguments =
            host[region.nodes[0]].reads().map(|value| body.import_value(host, value, &mut copies)).collect();
        (Inliner { dialect, module, body, facts: Facts::default(), constants: HashMap::new() }, arguments)
    }

    /// Appends a copy of a graph and returns its outputs. `None` if copies of it would not behave as it does.
    pub fn inline(&mut self, id: GraphId, arguments: &[ValueId]) -> Option<Vec<ValueId>> {
        let source = &self.module[id];
        if arguments.len() != source.inputs().len() || source.values().any(|(_, value)| matches!(value.def, Def::State))
        {
            return None;
        }
        let mut copies = self.constants.remove(&id).unwrap_or_default();
        copies.extend(source.inputs().iter().copied().zip(arguments.iter().copied()));
        for original in source.order() {
            let node = self.body.import_node(source, original, &mut copies);
            for &output in &node.outputs {
                self.body.value_mut(output).name = "".into();
            }
            self.body.add_node(node.clone());
            if let Err(Undefined::Invalid(_)) = self.facts.visit(self.dialect, &mut self.body, &node, false) {
                return None;
            }
        }
        let outputs =
            source.outputs().iter().map(|&value| self.body.import_value(source, value, &mut copies)).collect();
        copies.retain(|&value, _| source.is_constant(value));
        self.constants.insert(id, copies);
        Some(outputs)
    }

    /// The truth of a condition, if it is known in advance.
    pub fn truth(&self, value: ValueId) -> Option<bool> {
        let fact = self.facts.get(&self.body, value);
        let Known::Constant(constant) = &fact.known else { return None };
        match constant.to_tensor(&fact.ty).ok().as_ref().and_then(Tensor::to_ints)?[..] {
            [only] => Some(only != 0),
            _ => None,
        }
    }
}
