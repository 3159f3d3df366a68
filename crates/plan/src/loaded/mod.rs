//! A model as a runtime has it when it places the ops: after its own optimiser.
//!
//! The result has the right ops and types, but not the right weights. It is only ever placed and priced.

mod fold;
mod merge;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeSet;

use inseam_ir::{Def, Graph, GraphId, Module};
use inseam_ops::Dialect;
use inseam_rewrite::{Settings, Survey};
use inseam_targets::Target;

use crate::{Placer, Planner};

/// Runtimes stop too, whether or not their rewrites have settled.
const MAX_ROUNDS: usize = 10;

impl Planner<'_> {
    /// The model whose ops the targets' runtimes place. Graphs keep their ids, and so do the nodes that survive.
    pub fn as_loaded<'m>(&self, settings: &Settings<'_>, module: &'m Module) -> Cow<'m, Module> {
        let loaders = self.loaders(settings, module);
        if loaders.is_empty() {
            return Cow::Borrowed(module);
        }
        let (mut loaded, mut pending, mut reached) =
            (module.clone(), Vec::from_iter(module.entries()), BTreeSet::new());
        while let Some(id) = pending.pop() {
            if reached.insert(id) {
                loaders.iter().for_each(|loader| loaded[id] = loader.loaded(settings, &loaded[id]));
                pending.extend(share_with_bodies(&mut loaded, id));
            }
        }
        module.graph_ids().filter(|id| !reached.contains(id)).for_each(|id| loaded[id] = Graph::default());
        Cow::Owned(loaded)
    }

    /// Like [`Planner::as_loaded`], for one graph without what its surroundings tell.
    pub(crate) fn graph_as_loaded<'m>(
        &self,
        settings: &Settings<'_>,
        module: &'m Module,
        id: GraphId,
    ) -> Cow<'m, Graph> {
        let mut graph = Cow::Borrowed(&module[id]);
        for loader in self.loaders(settings, module) {
            graph = Cow::Owned(loader.loaded(settings, &graph));
        }
        graph
    }

    fn loaders<'a>(&'a self, settings: &Settings<'a>, module: &'a Module) -> Vec<Loader<'a>> {
        let optimising =
            self.targets.iter().filter(|target| matches!(self.placer, Placer::Runtime) && target.optimises());
        optimising.map(|target| Loader { target, dialect: settings.dialect, module }).collect()
    }
}

struct Loader<'a> {
    target: &'a Target,
    dialect: &'a dyn Dialect,
    /// Has the bodies of control flow.
    module: &'a Module,
}

impl Loader<'_> {
    fn loaded(&self, settings: &Settings<'_>, graph: &Graph) -> Graph {
        let load = || {
            let mut loaded = graph.clone();
            self.optimise(&mut loaded);
            loaded
        };
        let has_bodies = graph.nodes().any(|(_, node)| !node.regions.is_empty());
        if has_bodies { load() } else { Survey::new(settings, self.target, graph).loaded(load) }
    }

    fn optimise(&self, graph: &mut Graph) {
        let optimiser = self.target.optimiser();
        fold::name_lengths(graph);
        merge::share_constants(graph, optimiser.shared_elements);
        for _ in 0..MAX_ROUNDS {
            let merged = optimiser.merges && merge::merge_duplicates(graph, optimiser);
            let (folded, rewritten) = (self.infer_and_fold(graph), self.rewrite(graph));
            if !(merged || folded || rewritten) {
                break;
            }
        }
        merge::copy_for_readers(graph, optimiser);
    }

    fn rewrite(&self, graph: &mut Graph) -> bool {
        let mut changed = false;
        for id in graph.order() {
            if let Some(patch) = graph.has_node(id).then(|| self.target.rewrite_at(self.dialect, graph, id)).flatten() {
                changed |= graph.apply(&patch).is_ok();
            }
        }
        changed
    }
}

/// Tells the bodies in a graph the types and the constants that they capture. Returns the bodies.
fn share_with_bodies(module: &mut Module, id: GraphId) -> Vec<GraphId> {
    let owners = module[id].nodes().map(|(_, node)| node).filter(|node| !node.regions.is_empty()).cloned();
    let owners = Vec::from_iter(owners);
    for (owner, &body) in owners.iter().flat_map(|owner| owner.regions.iter().map(move |body| (owner, body))) {
        let inputs = module[body].inputs().to_vec();
        for (outer, &inner) in owner.inputs.iter().rev().take(owner.implicit_inputs).zip(inputs.iter().rev()) {
            let Some(outer) = outer.map(|outer| module[id][outer].clone()) else { continue };
            let inner = module[body].value_mut(inner);
            inner.ty = outer.ty;
            if matches!(outer.def, Def::Constant(_)) {
                inner.def = outer.def;
            }
        }
    }
    owners.into_iter().flat_map(|owner| owner.regions).collect()
}
