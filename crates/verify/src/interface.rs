//! What an application sees of a model: its entry points, and their inputs and outputs.

use std::collections::{BTreeMap, HashSet};

use inseam_ir::{Dim, Graph, GraphId, Module, Name, Port, Signature, TensorType, ValueId};

use inseam_ops::{Dialect, is_quantized};

use crate::Settings;

/// An input of a graph that an application can call.
#[derive(Clone, Debug)]
pub struct Input {
    pub graph: GraphId,
    pub value: ValueId,
    pub ty: TensorType,
    /// Its label, then the names that signatures give it.
    pub names: Vec<String>,
}

impl Input {
    /// The tensor's name, made unique within the graph.
    pub fn label(&self) -> &str {
        &self.names[0]
    }

    pub fn answers_to(&self, name: &str) -> bool {
        self.names.iter().any(|own| own == name)
    }

    pub(crate) fn setting<'a, T>(&self, by_name: &'a BTreeMap<String, T>) -> Option<&'a T> {
        self.names.iter().find_map(|name| by_name.get(name))
    }

    /// Entry points may use one name for inputs of different types, so a shape applies only where it fits.
    pub(crate) fn pinned_shape<'a>(&self, settings: &'a Settings) -> Option<&'a Vec<usize>> {
        self.setting(&settings.shapes).filter(|shape| self.ty.shape_may_equal(&self.ty.with_dims(shape.to_vec())))
    }
}

/// The inputs of one entry graph, in order.
pub fn entry_inputs(module: &Module, graph: GraphId) -> Vec<Input> {
    let mut aliases = BTreeMap::<ValueId, Vec<String>>::new();
    for port in module.signatures.iter().filter(|s| s.graph == graph).flat_map(|s| &s.inputs) {
        aliases.entry(port.value).or_default().push(port.name.to_string());
    }
    let labels = input_labels(&module[graph]);
    let taken: HashSet<String> = labels.iter().cloned().collect();
    let input = |(&value, label): (&ValueId, String)| {
        let aliases = aliases.get(&value).into_iter().flatten().filter(|alias| !taken.contains(*alias)).cloned();
        Input { graph, value, ty: module[graph][value].ty.clone(), names: [label].into_iter().chain(aliases).collect() }
    };
    module[graph].inputs().iter().zip(labels).map(input).collect()
}

/// A distinct name for each input: its own, unless that is empty or taken.
pub fn input_labels(graph: &Graph) -> Vec<String> {
    labels(graph, graph.inputs(), "input")
}

/// A distinct name for each output: its own, unless that is empty or taken.
pub fn output_labels(graph: &Graph) -> Vec<String> {
    labels(graph, graph.outputs(), "output")
}

fn labels(graph: &Graph, ports: &[ValueId], nameless: &str) -> Vec<String> {
    let own: HashSet<&str> = ports.iter().map(|&port| &*graph[port].name).collect();
    let mut given = HashSet::new();
    let label = |(position, &port): (usize, &ValueId)| {
        let name = &*graph[port].name;
        if !name.is_empty() && given.insert(name.to_string()) {
            return name.to_string();
        }
        let mut label = format!("{}_{position}", if name.is_empty() { nameless } else { name });
        while own.contains(&*label) || !given.insert(label.clone()) {
            label.push('_');
        }
        label
    };
    ports.iter().enumerate().map(label).collect()
}

#[derive(Clone, Debug)]
struct End {
    name: Name,
    ty: TensorType,
    /// Its names in signatures, each with the signature's key.
    aliases: Vec<(Name, Name)>,
    may_be_pinned: bool,
    is_output: bool,
    may_be_dropped: bool,
    is_quantized: bool,
}

/// The interface of one entry graph.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub graph: GraphId,
    keys: Vec<Name>,
    inputs: Vec<End>,
    outputs: Vec<End>,
    pub output_labels: Vec<String>,
}

/// How to call a candidate in place of an [`Entry`].
pub(crate) struct Binding {
    pub graph: GraphId,
    /// For each input that the two share, its position in the original.
    pub inputs: Vec<usize>,
    /// The candidate's further inputs, which its last outputs feed.
    pub state: Vec<(Name, TensorType)>,
}

impl Entry {
    pub fn of(module: &Module, graph: GraphId, dialect: &dyn Dialect, settings: &Settings) -> Entry {
        let signatures = || module.signatures.iter().filter(|signature| signature.graph == graph);
        let ends = |values: &[ValueId], ports: fn(&Signature) -> &Vec<Port>| -> Vec<End> {
            let mut aliases = BTreeMap::<ValueId, Vec<(Name, Name)>>::new();
            for (signature, port) in signatures().flat_map(|s| ports(s).iter().map(move |port| (s, port))) {
                aliases.entry(port.value).or_default().push((signature.key.clone(), port.name.clone()));
            }
            let end = |&id: &ValueId| End {
                name: module[graph][id].name.clone(),
                ty: module[graph][id].ty.clone(),
                aliases: aliases.get(&id).cloned().unwrap_or_default(),
                is_output: false,
                may_be_pinned: false,
                may_be_dropped: false,
                is_quantized: is_quantized(dialect, &module[graph], id),
            };
            values.iter().map(end).collect()
        };
        let mut inputs = ends(module[graph].inputs(), |signature| &signature.inputs);
        for (end, input) in inputs.iter_mut().zip(entry_inputs(module, graph)) {
            end.may_be_dropped = input.setting(&settings.values).is_some();
            end.may_be_pinned = end.may_be_dropped || input.pinned_shape(settings).is_some();
        }
        let mut outputs = ends(module[graph].outputs(), |signature| &signature.outputs);
        // The shapes of outputs follow from those of the inputs, and are compared on each call.
        outputs.iter_mut().for_each(|end| (end.is_output, end.may_be_pinned) = (true, true));
        let keys = signatures().map(|signature| signature.key.clone()).collect();
        Entry { graph, keys, inputs, outputs, output_labels: output_labels(&module[graph]) }
    }

    pub fn is_quantized_output(&self, position: usize) -> bool {
        self.outputs[position].is_quantized
    }

    /// The key of its signature, unless it is the main graph.
    pub fn key(&self) -> Option<&Name> {
        self.keys.first().filter(|_| self.graph != GraphId::MAIN)
    }

    /// Finds the same entry point in `candidate`, or says how the interface has changed.
    pub fn bind(&self, candidate: &Module, dialect: &dyn Dialect, explicit_state: bool) -> Result<Binding, String> {
        let graph = match self.key() {
            Some(key) => candidate.signatures.iter().find(|s| s.key == *key).map(|signature| signature.graph),
            None => Some(GraphId::MAIN),
        };
        let other = graph.map(|graph| Entry::of(candidate, graph, dialect, &Settings::default()));
        if let Some(key) = self.keys.iter().find(|key| other.as_ref().is_none_or(|other| !other.keys.contains(key))) {
            return Err(format!("signature `{key}` is missing"));
        }
        let other = other.ok_or("an entry point is missing")?;
        let inputs = match_ends("input", &self.inputs, &other.inputs)?;
        match_ends("output", &self.outputs, &other.outputs)?;
        let (more_inputs, more_outputs) = (&other.inputs[inputs.len()..], &other.outputs[self.outputs.len()..]);
        let is_state = explicit_state && more_inputs.len() == more_outputs.len();
        match more_inputs.iter().map(|end| ("input", end)).chain(more_outputs.iter().map(|end| ("output", end))).next()
        {
            Some((side, end)) if !is_state => Err(format!("there is a new {side} `{}`", end.name)),
            _ => {
                let state = more_inputs.iter().map(|end| (end.name.clone(), end.ty.clone())).collect();
                Ok(Binding { graph: other.graph, inputs, state })
            }
        }
    }
}

/// The positions of those of `ours` that `theirs` starts with.
fn match_ends(side: &str, ours: &[End], theirs: &[End]) -> Result<Vec<usize>, String> {
    let mut shared = Vec::new();
    for (position, end) in ours.iter().enumerate() {
        let name = &end.name;
        match theirs.get(shared.len()) {
            Some(other) if other.name == *name => {
                end.check_kept_by(other).map_err(|change| format!("{side} `{name}` {change}"))?;
                shared.push(position);
            }
            _ if end.may_be_dropped => {}
            Some(other) => return Err(format!("{side} {position} is `{}`, not `{name}`", other.name)),
            None => return Err(format!("{side} `{name}` is missing")),
        }
    }
    Ok(shared)
}

impl End {
    fn check_kept_by(&self, other: &End) -> Result<(), String> {
        let newly_fixed = |(old, new): (&Dim, &Dim)| old.fixed().is_none() && new.fixed().is_some();
        let pinned = self.ty.dims().iter().zip(other.ty.dims()).any(newly_fixed);
        // Old files declare a result whose shape they do not know as a scalar.
        let is_shaped = self.is_output && self.ty.rank() == 0 && self.ty.element == other.ty.element;
        if !(is_shaped || self.ty.may_equal(&other.ty)) || (pinned && !self.may_be_pinned) {
            return Err(format!("is {}, not {}", other.ty, self.ty));
        }
        match self.aliases.iter().find(|alias| !other.aliases.contains(alias)) {
            Some((key, alias)) => Err(format!("is no longer `{alias}` in signature `{key}`")),
            None => Ok(()),
        }
    }
}
