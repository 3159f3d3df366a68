//! Carries demands back through the graphs of a module, and again only through those that a change reaches.

use std::sync::{Arc, Mutex, PoisonError};

use inseam_ir::{Few, GraphId, IdTable, Module, ValueId};
use inseam_ops::Dialect;

use super::{Choice, Decisive, Demand, on_operands};
use crate::infer_shapes;

/// The analysis of the last module with bodies. Those are rewritten one by one, and each needs its callers' demands.
#[derive(Clone, Default)]
pub(crate) struct LastDecisive(Arc<Mutex<Option<Analysed>>>);

impl LastDecisive {
    pub fn of_graph(&self, dialect: &dyn Dialect, module: &Module, id: GraphId) -> Decisive {
        let last = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let earlier = last().take().filter(|earlier| earlier.revision == dialect.revision());
        let analysed = Analysed::of(dialect, module, earlier.as_ref());
        let decisive = analysed.decisive(id);
        *last() = Some(analysed).filter(|_| module.graph_count() > 1);
        decisive
    }
}

pub(super) struct Analysed {
    revision: i64,
    module: Module,
    /// For each graph.
    visits: Vec<Few<Arc<Visit>>>,
}

impl Analysed {
    pub fn of(dialect: &dyn Dialect, module: &Module, earlier: Option<&Analysed>) -> Analysed {
        let visits = vec![Few::new(); module.graph_count()];
        let mut analysis = Analysis { dialect, module, earlier, visits, open: Vec::new() };
        for id in module.graph_ids() {
            if analysis.visits[id.position()].is_empty() {
                analysis.visit(id, Demand::default());
            }
        }
        Analysed { revision: dialect.revision(), module: module.clone(), visits: analysis.visits }
    }

    pub fn decisive(&self, id: GraphId) -> Decisive {
        let (mut decisive, visits) = (Decisive::default(), &self.visits[id.position()]);
        visits.iter().flat_map(|visit| &visit.choices).for_each(|&(value, choice)| decisive.raise(value, choice));
        decisive
    }
}

/// One pass through a graph, from its outputs back.
#[derive(Default)]
struct Visit {
    on_outputs: Demand,
    /// The graphs that it runs, each with the demands on its outputs and on its inputs.
    calls: Vec<(GraphId, Demand, Demand)>,
    choices: Vec<(ValueId, Choice)>,
    on_inputs: Demand,
}

struct Analysis<'a> {
    dialect: &'a dyn Dialect,
    module: &'a Module,
    earlier: Option<&'a Analysed>,
    visits: Vec<Few<Arc<Visit>>>,
    /// The graphs that are being visited, so that one that calls itself ends.
    open: Vec<GraphId>,
}

impl Analysis<'_> {
    /// Returns the strongest demand on an input, given that on each output.
    fn visit(&mut self, id: GraphId, on_outputs: Demand) -> Demand {
        if self.open.contains(&id) {
            return on_outputs;
        }
        self.open.push(id);
        let visit = self.earlier_visit(id, on_outputs).unwrap_or_else(|| Arc::new(self.new_visit(id, on_outputs)));
        self.open.pop();
        self.visits[id.position()].push(visit.clone());
        visit.on_inputs
    }

    /// It holds if the graph is the same, and those that it runs give the same answers.
    fn earlier_visit(&mut self, id: GraphId, on_outputs: Demand) -> Option<Arc<Visit>> {
        let earlier = self.earlier.filter(|earlier| earlier.module.shares_graph_with(self.module, id))?;
        let visit = earlier.visits[id.position()].iter().find(|visit| visit.on_outputs == on_outputs)?;
        let holds = |&(called, on_outputs, on_inputs): &_| self.visit(called, on_outputs) == on_inputs;
        visit.calls.iter().all(holds).then(|| visit.clone())
    }

    fn new_visit(&mut self, id: GraphId, on_outputs: Demand) -> Visit {
        // An op's meaning may wait for the shapes of its operands.
        let mut graph = self.module[id].clone();
        if graph.values().any(|(_, value)| !value.ty.is_ranked()) {
            _ = infer_shapes(self.dialect, &mut graph, false);
        }
        let mut demands: IdTable<ValueId, Demand> = graph.outputs().iter().map(|&value| (value, on_outputs)).collect();
        let mut visit = Visit { on_outputs, ..Visit::default() };
        for node in graph.order().into_iter().rev().map(|node| &graph[node]) {
            let on_results = strongest(&demands, &node.outputs);
            visit.choices.extend(node.outputs.iter().filter_map(|&value| Some((value, on_results.choice?))));
            let mut on_all = on_results;
            for &region in &node.regions {
                let on_inputs = self.visit(region, on_results);
                visit.calls.push((region, on_results, on_inputs));
                on_all = on_all.or(on_inputs);
            }
            for (value, demand) in on_operands(self.dialect, &graph, node, on_all) {
                demands.insert(value, demands.get(value).map_or(demand, |known| known.or(demand)));
            }
        }
        Visit { on_inputs: strongest(&demands, graph.inputs()), ..visit }
    }
}

fn strongest(demands: &IdTable<ValueId, Demand>, values: &[ValueId]) -> Demand {
    values.iter().filter_map(|&value| demands.get(value)).fold(Demand::default(), |a, b| a.or(*b))
}
