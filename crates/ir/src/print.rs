//! A listing for people who debug. It is not a stored format.

use std::fmt;

use crate::{Graph, Module, ValueId};

impl Graph {
    fn show(&self, values: impl IntoIterator<Item = Option<ValueId>>, with_types: bool) -> String {
        let show = |id: ValueId| match self[id].constant().and_then(|_| self[id].tensor()) {
            Some(tensor) => format!("{tensor:?}"),
            None if with_types => format!("{id}: {}", self[id].ty),
            None => id.to_string(),
        };
        values.into_iter().map(|id| id.map_or("none".into(), show)).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let present = |values: &[ValueId]| values.iter().copied().map(Some).collect::<Vec<_>>();
        writeln!(f, "graph {}({})", self.name, self.show(present(self.inputs()), true))?;
        for id in self.order() {
            let node = &self[id];
            let (results, operands) = (self.show(present(&node.outputs), true), self.show(node.inputs.clone(), false));
            write!(f, "  {results} = {}({operands})", node.op)?;
            if !node.attrs.is_empty() {
                write!(f, " {}", node.attrs)?;
            }
            node.regions.iter().try_for_each(|region| write!(f, " {region}"))?;
            writeln!(f)?;
        }
        writeln!(f, "  return {}", self.show(present(self.outputs()), false))
    }
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.graphs().try_for_each(|(_, graph)| write!(f, "{graph}"))
    }
}
