//! Gives each value of a graph a name that nothing else in its scope has.

use std::borrow::Cow;
use std::collections::HashSet;

use inseam_ir::{Graph, IdTable, Name, ValueId};

#[derive(Default)]
pub struct Names<'a> {
    outer: Option<&'a Names<'a>>,
    taken: HashSet<Cow<'a, Name>>,
    given: IdTable<ValueId, Cow<'a, Name>>,
    counter: usize,
}

impl<'a> Names<'a> {
    /// `captured` names the graph's last inputs. No other name is one that `outer` has given.
    pub fn of(graph: &'a Graph, captured: &'a [Name], outer: Option<&'a Names<'a>>) -> Names<'a> {
        let given = graph.inputs().iter().rev().copied().zip(captured.iter().rev().map(Cow::Borrowed)).collect();
        let mut names = Names { outer, taken: captured.iter().map(Cow::Borrowed).collect(), given, counter: 0 };
        let ports = graph.inputs().iter().chain(graph.outputs()).copied();
        let values: Vec<ValueId> = ports.chain(graph.values().map(|(id, _)| id)).collect();
        names.taken.reserve(values.len());
        // Whatever can keep its name does so before any is made up.
        for &id in &values {
            let name = Cow::Borrowed(&graph[id].name);
            if !names.given.contains(id) && names.claim(name.clone()) {
                names.given.insert(id, name);
            }
        }
        for id in values {
            if !names.given.contains(id) {
                let name = names.unique(&graph[id].name);
                names.given.insert(id, Cow::Owned(name));
            }
        }
        names
    }

    pub fn get(&self, value: ValueId) -> &Name {
        &self.given[value]
    }

    /// Lets a value go by the name of another.
    pub fn share(&mut self, value: ValueId, other: ValueId) {
        self.given.insert(value, self.given[other].clone());
    }

    /// `wanted` itself if it is free.
    pub fn unique(&mut self, wanted: &Name) -> Name {
        let mut name = wanted.clone();
        while !self.claim(Cow::Owned(name.clone())) {
            self.counter += 1;
            name = format!("{wanted}_{}", self.counter).into();
        }
        name
    }

    fn claim(&mut self, name: Cow<'a, Name>) -> bool {
        let is_outer = std::iter::successors(self.outer, |names| names.outer).any(|names| names.taken.contains(&name));
        !name.is_empty() && !is_outer && self.taken.insert(name)
    }
}
