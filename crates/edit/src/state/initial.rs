//! What variables hold before the first call.

use std::collections::{BTreeMap, BTreeSet};

use inseam_eval::Interpreter;
use inseam_ir::{Def, Graph, GraphId, Module, Name, NodeId, Tensor, Value, ValueId};
use inseam_ops::{Dialect, Op};

use crate::effects::Access;
use crate::error::{Error, Result, fail};
use crate::names::{Names, identifier};
use crate::rebuild::{like, sole_op};

/// The most that is allocated for a state that the file only describes.
const MAX_ZEROED_BYTES: usize = 1 << 31;

/// A variable or a state tensor, as it will appear among the inputs.
#[derive(Clone)]
pub(super) struct Slot {
    pub name: Name,
    pub input: Value,
    pub initial: Tensor,
}

impl Slot {
    /// `reader` gives the type. Without an initial tensor the state starts as zero.
    pub fn new(original: &str, reader: &Value, initial: Option<Tensor>, names: &mut Names) -> Result<Slot> {
        let ty = &reader.ty;
        let initial = match initial {
            Some(tensor) => {
                let fits = tensor.dtype() == ty.dtype() && tensor.ty().shape_may_equal(ty);
                let retyped = tensor.reinterpreted(ty.element.clone(), tensor.shape().to_vec()).filter(|_| fits);
                retyped.ok_or_else(|| Error(format!("`{original}` starts as {} but is used as {ty}", tensor.ty())))?
            }
            None => zeros(reader).ok_or_else(|| Error(format!("`{original}`, of type {ty}, has no initial value")))?,
        };
        let name = names.fresh(&identifier(original, "state"));
        let mut input = Value { name: format!("{name}_in").into(), ..like(reader, Def::Input) };
        if !ty.is_ranked() {
            input.ty = initial.ty();
        } else if !ty.is_static() {
            input.default_shape = Some(initial.shape().to_vec());
        }
        Ok(Slot { name, input, initial })
    }
}

fn zeros(value: &Value) -> Option<Tensor> {
    let shape = value.ty.shape().or(value.default_shape.clone())?;
    let size = value.ty.with_dims(shape.iter().copied()).byte_size().filter(|&size| size <= MAX_ZEROED_BYTES)?;
    let element = &value.ty.element;
    let zero = element.dtype.is_numeric().then(|| Tensor::filled(element.clone(), Vec::new(), 0.0))?;
    Tensor::from_bytes(element.clone(), shape, zero.bytes().repeat(size / element.dtype.size()).into())
}

/// The variables that entry points touch.
pub(super) struct Variables(pub BTreeMap<Name, Slot>);

impl Variables {
    pub fn of(
        module: &Module,
        dialect: &dyn Dialect,
        initialisers: &BTreeSet<GraphId>,
        names: &mut Names,
    ) -> Result<Variables> {
        let (mut read, mut assigned) = (BTreeMap::new(), BTreeMap::new());
        for graph in module.entries().into_iter().map(|id| &module[id]) {
            for (id, node) in graph.nodes() {
                match Access::of(dialect, graph, id) {
                    Access::Read(name) => _ = read.entry(name).or_insert(&graph[node.outputs[0]]),
                    Access::Assign(name, value) => _ = assigned.entry(name).or_insert(&graph[value]),
                    Access::Unknown if matches!(sole_op(dialect, graph, node), Some(Op::Read | Op::Assign)) => {
                        fail!("the variable that {} uses is known only at run time", node.location)
                    }
                    _ => {}
                }
            }
        }
        let mut initial = BTreeMap::new();
        for &id in initialisers {
            for (name, tensor) in assignments(module, dialect, id)? {
                if initial.insert(name.clone(), tensor.clone()).is_some_and(|other| other != tensor) {
                    fail!("variable `{name}` has two initialisers, which disagree");
                }
            }
        }
        // A read tells the type best, since it is what the rest of the graph sees.
        assigned.extend(read);
        let slot =
            |(name, reader): (Name, _)| Ok((name.clone(), Slot::new(&name, reader, initial.remove(&name), names)?));
        assigned.into_iter().map(slot).collect::<Result<_>>().map(Variables)
    }
}

/// The graphs that entry points run once, before they touch any variable.
pub(super) fn initialisers(module: &Module, dialect: &dyn Dialect) -> Result<BTreeSet<GraphId>> {
    let mut found = BTreeSet::new();
    for graph in module.entries().into_iter().map(|id| &module[id]) {
        let mut touched = BTreeSet::new();
        for id in graph.order() {
            let access = Access::of(dialect, graph, id);
            touched.extend(access.variable().cloned());
            let Access::Initialise(initialiser) = access else { continue };
            if let Some(name) = last_assigned(&module[initialiser], dialect).keys().find(|&n| touched.contains(n)) {
                fail!("variable `{name}` is used before {} initialises it", graph[id].location);
            }
            found.insert(initialiser);
        }
    }
    Ok(found)
}

fn last_assigned(graph: &Graph, dialect: &dyn Dialect) -> BTreeMap<Name, ValueId> {
    let assignment = |id| match Access::of(dialect, graph, id) {
        Access::Assign(name, value) => Some((name, value)),
        _ => None,
    };
    graph.order().into_iter().filter_map(assignment).collect()
}

fn assignments(module: &Module, dialect: &dyn Dialect, id: GraphId) -> Result<Vec<(Name, Tensor)>> {
    let (names, values): (Vec<Name>, Vec<ValueId>) = last_assigned(&module[id], dialect).into_iter().unzip();
    let tensors = match values.iter().map(|&value| module[id][value].tensor()).collect() {
        Some(constants) => constants,
        None => {
            let mut probe = module.clone();
            probe[id].set_outputs(values);
            let computed = Interpreter::new(&probe, dialect).run(id, &[]);
            computed.map_err(|error| Error(format!("the variables' initial values cannot be computed: {error}")))?
        }
    };
    Ok(names.into_iter().zip(tensors).collect())
}

/// Stops an initialiser from setting the variables that are not needed. Returns whether it has anything left to do.
pub(crate) fn prune_initialiser(graph: &mut Graph, dialect: &dyn Dialect, is_needed: impl Fn(&Name) -> bool) -> bool {
    let accesses: Vec<(NodeId, Access)> =
        graph.order().into_iter().map(|id| (id, Access::of(dialect, graph, id))).collect();
    let mut read_later = BTreeSet::new();
    for (id, access) in accesses.into_iter().rev() {
        let is_unused = graph[id].outputs.iter().all(|&value| graph.use_count(value) == 0);
        match access {
            Access::Assign(name, _) if !is_needed(&name) && !read_later.contains(&name) => graph.remove_node(id),
            Access::Pure | Access::Handle(_) | Access::Read(_) if is_unused => graph.remove_node(id),
            Access::Read(name) => _ = read_later.insert(name),
            _ => {}
        }
    }
    graph.node_count() > 0
}
