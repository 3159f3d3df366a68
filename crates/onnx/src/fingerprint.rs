//! Tells whether a module is still as it was read.
//!
//! The writer keeps some things only then: the places of `Constant` nodes, stale declarations, and names that are
//! unique only because of the order of the nodes.

use std::hash::{DefaultHasher, Hash, Hasher};

use inseam_ir::Module;

use crate::schema::key;

/// Records the module as it is now.
pub fn seal(module: &mut Module) {
    let fingerprint = vec![module.node_count() as i64, digest(module)];
    module.extra.set(key::FINGERPRINT, fingerprint);
}

pub fn is_as_read(module: &Module) -> bool {
    let Some(&[nodes, sealed]) = module.extra.ints(key::FINGERPRINT) else { return false };
    nodes == module.node_count() as i64 && sealed == digest(module)
}

fn digest(module: &Module) -> i64 {
    let mut hasher = DefaultHasher::new();
    module.extra.int(key::OPSET).hash(&mut hasher);
    for (_, graph) in module.graphs() {
        (graph.inputs(), graph.outputs()).hash(&mut hasher);
        for (id, node) in graph.nodes() {
            (id, &node.op, &node.inputs, &node.outputs, &node.regions).hash(&mut hasher);
        }
        for (id, value) in graph.values() {
            (id, &value.name, &value.ty, value.constant().map(|constant| constant.bytes.as_ptr())).hash(&mut hasher);
        }
    }
    hasher.finish() as i64
}
