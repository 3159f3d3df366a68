use std::collections::HashMap;

use inseam_ir::Name;

/// Hands out names that differ from each other and from those that it started with.
#[derive(Default)]
pub(crate) struct Names {
    /// Each name that is taken, and the last suffix tried after it.
    taken: HashMap<Name, usize>,
}

impl Names {
    pub fn besides(taken: impl IntoIterator<Item = Name>) -> Names {
        Names { taken: taken.into_iter().map(|name| (name, 1)).collect() }
    }

    pub fn fresh(&mut self, wanted: &str) -> Name {
        let mut name = Name::from(wanted);
        while self.taken.contains_key(&name) {
            let suffix = self.taken.entry(wanted.into()).or_default();
            *suffix += 1;
            name = format!("{wanted}_{suffix}").into();
        }
        self.taken.insert(name.clone(), 1);
        name
    }
}

/// The words of a name joined by underscores, since signatures' names serve as keyword arguments.
pub(crate) fn identifier(name: &str, fallback: &str) -> String {
    let words: Vec<&str> = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let starts_well = words.first().is_some_and(|word| word.starts_with(|c: char| c.is_ascii_alphabetic()));
    Vec::from_iter((!starts_well).then_some(fallback).into_iter().chain(words)).join("_")
}
