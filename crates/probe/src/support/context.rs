//! Questions that take more than one op: state, prepared weights, and the way in which the runtime partitions.

use inseam_ir::{DType, Def, Dim, Graph, Node, NodeId, TensorType, Value};
use inseam_ops::{Dialect, Op, add_selected};

use super::survey::Surveyor;
use super::{Outcome, Topic};
use crate::Result;
use crate::cases::{Case, Catalogue, Slot, Typing, add_chain, assemble, patterned};

/// Whether a node computes from constants alone.
pub fn prepares_weights(graph: &Graph, id: NodeId) -> bool {
    let is_fixed =
        |value| graph.is_constant(value) || graph.producer(value).is_some_and(|it| prepares_weights(graph, it));
    !graph[id].has_effects && graph[id].reads().next().is_some() && graph[id].reads().all(is_fixed)
}

impl Surveyor<'_> {
    pub(super) fn try_context(&mut self, catalogue: &Catalogue<'_>, seeds: &[Graph]) -> Result<()> {
        let typings = [Typing::FLOAT, Typing::INT8, Typing::UINT8, Typing::INT16, Typing::plain(DType::I32)];
        let states = typings.iter().filter_map(|&typing| state(self.dialect, typing));
        let graphs = Vec::from_iter(states.chain(self.prepared_weights()).chain(seeds.iter().cloned()));
        let mut prepared = None;
        for graph in graphs.into_iter().filter(|graph| graph.nodes().any(|(_, node)| catalogue.has(&node.op))) {
            let has_weights = graph.nodes().any(|(id, _)| prepares_weights(&graph, id));
            let outcome = self.ask_about(graph.clone(), if has_weights { Topic::Weights } else { Topic::Ops })?;
            prepared = prepared.or((has_weights && outcome == Some(Outcome::TAKEN)).then_some(graph));
        }
        self.try_policy(prepared)
    }

    /// An op that the device takes, with its float weights stored in narrower types.
    fn prepared_weights(&self) -> Vec<Graph> {
        let is_weights =
            |slot: &Slot| matches!(slot, Slot::Constant(t) if t.dtype() == DType::F32 && t.shape().len() > 1);
        let reader = self.taken().find_map(|(_, case)| Some((case, case.operands.iter().position(is_weights)?)));
        let Some((case, position, ty)) = reader.and_then(|(case, at)| Some((case, at, case.operands[at].ty()?))) else {
            return Vec::new();
        };
        let stored = [Typing::plain(DType::F16), Typing::INT8, Typing::UINT8].into_iter();
        let graphs = stored.map(|typing| {
            assemble(|graph| {
                let stored = graph.add_constant(&patterned(typing.element(), ty.shape().unwrap_or_default()));
                if let Some(weights) = add_core(self.dialect, graph, &Op::Convert, &[stored], Some(ty.clone())) {
                    case.add_to(graph, |at| weights.first().copied().filter(|_| at == position));
                }
            })
        });
        graphs.filter(|graph| graph.node_count() == 2).collect()
    }

    fn try_policy(&mut self, prepared: Option<Graph>) -> Result<()> {
        let favourite = self.favourite_typing();
        let link = |wanted: Outcome| {
            let links = self.plainest.iter().filter(|(typing, case, _)| *typing == favourite && case.is_chainable());
            links.filter(|(.., outcome)| *outcome == wanted).map(|(_, case, _)| case.clone()).next()
        };
        let (Some(taken), refused) = (link(Outcome::TAKEN), link(Outcome::Loads(1))) else { return Ok(()) };
        let dynamic = self.ask_about(with_open_batch(&taken), Topic::Policy)?;
        self.survey.needs_static_shapes = dynamic.is_some_and(|outcome| outcome != Outcome::TAKEN);
        let Some(refused) = refused else { return Ok(()) };
        let cut = assemble(|graph| add_chain(graph, [&taken, &refused, &taken, &taken]));
        self.survey.keeps_largest = self.ask_about(cut, Topic::Policy)? == Some(Outcome::Loads(2));
        if let Some(prepared) = prepared {
            let mixed = assemble(|graph| {
                *graph = prepared;
                graph.set_outputs(Vec::new());
                add_chain(graph, [&refused]);
            });
            self.survey.absorbs_if_whole = matches!(self.ask_about(mixed, Topic::Policy)?, Some(Outcome::Loads(2..)));
        }
        Ok(())
    }
}

fn with_open_batch(case: &Case) -> Graph {
    let mut graph = case.graph();
    for id in [graph.inputs(), graph.outputs()].concat() {
        let value = graph.value_mut(id);
        let dims = [Dim::symbol("batch")].into_iter().chain(value.ty.dims().iter().skip(1).cloned());
        (value.default_shape, value.ty) = (value.ty.shape(), value.ty.with_dims(dims));
    }
    graph
}

/// A variable that is read and then assigned, if the format has such.
fn state(dialect: &dyn Dialect, typing: Typing) -> Option<Graph> {
    let ty = TensorType::new(typing.element(), Catalogue::SHAPE.to_vec());
    let fill = |graph: &mut Graph| {
        let handle =
            add_core(dialect, graph, &Op::Variable("state".into()), &[], Some(TensorType::scalar(DType::Resource)))?;
        add_core(dialect, graph, &Op::Read, &handle, Some(ty.clone()))?;
        let next = Slot::Input(ty.clone()).add_to(graph)?;
        add_core(dialect, graph, &Op::Assign, &[handle[0], next], None)
    };
    Some(assemble(|graph| drop(fill(graph)))).filter(|graph| graph.node_count() == 3)
}

fn add_core(
    dialect: &dyn Dialect,
    graph: &mut Graph,
    op: &Op,
    operands: &[inseam_ir::ValueId],
    result: Option<TensorType>,
) -> Option<Vec<inseam_ir::ValueId>> {
    let outputs = Vec::from_iter(result.map(|ty| graph.add_value(Value::new("", ty, Def::Unbound))));
    add_selected(dialect, graph, op, operands, Node { outputs: outputs.clone(), ..Node::default() })
        .ok()
        .map(|_| outputs)
}
