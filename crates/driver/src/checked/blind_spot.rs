//! Checks a model whose outputs hold no numbers in the interpreter.
//!
//! Such a model divides something like 0 by 0, where a real runtime has rounding noise on both sides, so its outputs
//! depend on the last bit of all that leads there. Those ops are fragile. For the comparison, the NaNs are
//! replaced by a number in both models, so that the outputs vouch for the rest again.

use inseam_ir::{DType, Def, Graph, GraphId, Location, Module, Node, NodeId, Tensor, Value, ValueId};
use inseam_ops::{Binary, Dialect, Op, add_selected};
use inseam_rewrite::infer_shapes;
use inseam_verify::{Baseline, Weakness};

use super::fragile::Fragile;
use crate::Model;

/// No function is singular there.
const STAND_IN: f64 = 0.5;

pub(super) struct BlindSpot {
    /// The ops that make NaN out of numbers.
    sources: Vec<Location>,
    /// Those and all that they depend on. If no source was found, any op may matter.
    pub fragile: Fragile,
}

impl BlindSpot {
    pub fn find(baseline: &Baseline, original: &Model) -> Option<BlindSpot> {
        baseline.weak_outputs().iter().find(|weak| weak.weakness == Weakness::NeverFinite)?;
        let (graph, sources) = (original.module.main(), baseline.nan_sources(&original.module, original.dialect()));
        let mut fragile = if sources.is_empty() { Fragile::All } else { Fragile::default() };
        fragile.add_with_sources(&original.module, sources.clone());
        Some(BlindSpot { fragile, sources: sources.into_iter().map(|node| graph[node].location.clone()).collect() })
    }

    /// A source must stay as it is, so that it can be found again.
    pub fn is_source(&self, node: &Node) -> bool {
        self.sources.iter().any(|source| source.origins() == node.location.origins())
    }

    /// The model with a number for each NaN that a source gives.
    pub fn covered(&self, original: &Module, dialect: &dyn Dialect) -> Module {
        let mut module = original.clone();
        let graph = &mut module[GraphId::MAIN];
        // Selection needs ranks. What an op makes of them is for the interpreter to say.
        _ = infer_shapes(dialect, graph, false);
        let sources = graph.nodes().filter(|(_, node)| self.is_source(node)).map(|(id, _)| id);
        for source in Vec::from_iter(sources) {
            // Where the format cannot select this, both models keep their NaNs.
            if (0..graph[source].outputs.len()).any(|at| cover(dialect, graph, source, at).is_none()) {
                return original.clone();
            }
        }
        module
    }

    pub fn warning(&self) -> String {
        match self.sources.first() {
            Some(source) => format!(
                "{source} gives NaN on the inputs tried, and on a real runtime may amplify any rounding. So all that \
                 leads to it got exact rewrites only, and the comparison put {STAND_IN} for those NaNs in both models"
            ),
            None => "an output holds no numbers to compare, so only exact rewrites were made".into(),
        }
    }
}

fn cover(dialect: &dyn Dialect, graph: &mut Graph, source: NodeId, position: usize) -> Option<()> {
    let result = graph[source].outputs[position];
    let ty = graph[result].ty.clone();
    let [raw, is_number] =
        [ty.clone(), ty.with_element(DType::Bool)].map(|ty| graph.add_value(Value::new("", ty, Def::Unbound)));
    let stand_in =
        graph.add_constant(&ty.dtype().is_float().then(|| Tensor::filled(ty.dtype(), Vec::new(), STAND_IN))?);
    graph.edit_node(source, |node| node.outputs[position] = raw);
    let giving = |output: ValueId| Node { outputs: vec![output], ..Node::default() };
    add_selected(dialect, graph, &Op::Binary(Binary::Equal), &[raw, raw], giving(is_number)).ok()?;
    add_selected(dialect, graph, &Op::Select, &[is_number, raw, stand_in], giving(result)).ok().map(drop)
}
