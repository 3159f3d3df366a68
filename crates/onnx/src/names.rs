//! Gives each value of a graph a name that nothing else in its scope has.

use std::collections::HashSet;

use inseam_ir::{Graph, IdTable, Name, ValueId};

#[derive(Default)]
pub struct Names<'a> {
    outer: Option<&'a Names<'a>>,
    taken: HashSet<Name>,
    given: IdTable<ValueId, Name>,
    counter: usize,
}

impl<'a> Names<'a> {
    /// `captured` names the graph's last inputs. No other name is one that `outer` has given.
    pub fn of(graph: &Graph, captured: &[Name], outer: Option<&'a Names<'a>>) -> Names<'a> {
        let given = graph.inputs().iter().rev().copied().zip(captured.iter().rev().cloned()).collect();
        let mut names = Names { outer, taken: captured.iter().cloned().collect(), given, counter: 0 };
        let ports = graph.inputs().iter().chain(graph.outputs()).copied();
        let values: Vec<ValueId> = ports.chain(graph.values().map(|(id, _)| id)).collect();
        names.taken.reserve(values.len());
        // Whatever can keep its name does so before any is made up.
        for &id in &values {
            if !names.given.contains(id) && names.claim(&graph[id].name) {
                names.given.insert(id, graph[id].name.clone());
            }
        }
        for id in values {
            if !names.given.contains(id) {
                let name = names.unique(&graph[id].name);
                names.given.insert(id, name);
            }
        }
        names
    }

    pub fn get(&self, value: ValueId) -> &Name {
        &self.given[value]
    }

    /// Lets a value go by the name of another.
    pub fn share(&mut self, value: ValueId, other: ValueId) {
        self.given.insert(value, self.get(other).clone());
    }

    /// `wanted` itself if it is free.
    pub fn unique(&mut self, wanted: &Name) -> Name {
        let mut name = wanted.clone();
        while !self.claim(&name) {
            self.counter += 1;
            name = format!("{wanted}_{}", self.counter).into();
        }
        name
    }

    fn claim(&mut self, name: &Name) -> bool {
        let is_outer = std::iter::successors(self.outer, |names| names.outer).any(|names| names.taken.contains(name));
        !name.is_empty() && !is_outer && self.taken.insert(name.clone())
    }
}
