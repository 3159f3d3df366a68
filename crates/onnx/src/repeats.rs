//! Finds constants that a graph holds more than once.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use inseam_ir::{Contents, Graph, ValueId};

use crate::ops::OVERRIDABLE;

/// How many constants with equal ends each is compared with.
const MAX_COMPARED: usize = 8;

/// For each constant that repeats an earlier one, that one.
pub fn repeated_constants(graph: &Graph) -> HashMap<ValueId, ValueId> {
    let (mut similar, mut copies) = (HashMap::<u64, Vec<(ValueId, Contents<'_>)>>::new(), HashMap::new());
    for (id, value) in graph.values() {
        let is_port = || graph.is_output(id) || graph.users(id).any(|user| &*graph[user].op == OVERRIDABLE);
        let plain = value.constant().filter(|data| data.decoder.is_none() && value.ty.dtype().is_numeric());
        let Some(data) = plain.filter(|_| graph.use_count(id) > 0 && !is_port()).map(|data| Contents(&data.bytes))
        else {
            continue;
        };
        let earlier =
            similar.entry(BuildHasherDefault::<DefaultHasher>::new().hash_one((&value.ty, data))).or_default();
        match earlier.iter().take(MAX_COMPARED).find(|&&(other, held)| graph[other].ty == value.ty && held == data) {
            Some(&(first, _)) => _ = copies.insert(id, first),
            None => earlier.push((id, data)),
        }
    }
    copies
}
