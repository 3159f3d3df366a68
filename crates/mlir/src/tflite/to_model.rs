//! Turns a module in text form into that of a `.tflite` file: which functions and regions become subgraphs.

use std::collections::{HashMap, HashSet, VecDeque};

use inseam_ir::{Graph, GraphId, Module, stable_topological_order};

use super::header::{self, Habits};
use super::subgraph::Builder;
use super::worklist::{Work, inlined, only_callee};
use super::{MAIN, interface};
use crate::annotations::Annotated;
use crate::error::{Error, Result, error};
use crate::{attribute, conventions, function};

/// The model that a module in text form describes. Calls are inlined, since the runtime has no kernel for them.
pub fn to_model(text: &Module) -> Result<Module> {
    let version = text.annotation(conventions::VERSION_KEY).map(attribute::write);
    conventions::check_version(version.as_ref()).map_err(|error| error.at(text.span()))?;
    interface::check_functions(text)?;
    check_recursion(text)?;
    text.extent().check_ops().map_err(Error::new)?;
    let mut model = Module::default();
    model.extra = header::read(text)?;
    let habits = Habits::of_text(text);
    let mut work =
        Work { text, model, habits, subgraphs: HashMap::new(), jobs: VecDeque::new(), splats: Default::default() };
    for function in kept_functions(text)? {
        work.subgraph_of(function);
    }
    let mut signatures = Vec::new();
    while let Some(job) = work.jobs.pop_front() {
        let (source, id) = (&text[job.source], job.target);
        let located = |error: Error| error.at(source.span());
        let (graph, labels) = Builder::new(&mut work, job).build().map_err(located)?;
        if function::is_function(source) {
            signatures.extend(interface::read_signatures(text, source, (id, &graph), &labels).map_err(located)?);
        }
        work.model[id] = graph;
    }
    let mut model = work.model;
    signatures.sort_by_key(|(position, _)| *position);
    model.signatures = signatures.into_iter().map(|(_, signature)| signature).collect();
    function::spread_effects(&mut model);
    model.validate().map_err(Error::new)?;
    Ok(model)
}

/// The main function, and then the others that do more than wait to be inlined.
fn kept_functions(text: &Module) -> Result<Vec<GraphId>> {
    let mut functions = function::functions(text);
    functions.retain(|&id| function::has_body(&text[id]));
    let rank =
        |id: &GraphId| (&*text[*id].name != MAIN, !interface::is_entry(&text[*id]), function::is_private(&text[*id]));
    let main = functions.iter().copied().min_by_key(rank).ok_or_else(|| error!("the text has no function"))?;
    let callers = text.graphs().filter(|(_, graph)| only_callee(graph).is_none());
    let called: HashSet<GraphId> =
        callers.flat_map(|(_, graph)| graph.nodes()).filter_map(|(_, node)| inlined(node)).collect();
    functions.retain(|id| *id != main && (interface::is_entry(&text[*id]) || !called.contains(id)));
    Ok([main].into_iter().chain(functions).collect())
}

fn check_recursion(text: &Module) -> Result<()> {
    let runs =
        |graph: &Graph| Vec::from_iter(graph.nodes().flat_map(|(_, node)| &node.regions).map(|id| id.position()));
    let mut callers = vec![Vec::new(); text.graph_count()];
    for (id, graph) in text.graphs() {
        runs(graph).into_iter().for_each(|callee| callers[callee].push(id.position()));
    }
    let finite = HashSet::<usize>::from_iter(stable_topological_order(&callers));
    match text.graphs().find(|(id, _)| !finite.contains(&id.position())) {
        Some((_, graph)) => {
            Err(error!("@{} leads to a recursion, which a model cannot have", graph.name).at(graph.span()))
        }
        None => Ok(()),
    }
}
