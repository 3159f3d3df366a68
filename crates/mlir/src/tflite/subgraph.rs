//! Turns one function or inline region of the text into a subgraph.

use std::collections::{HashMap, HashSet};

use inseam_ir::{Attr, Attrs, Def, Graph, GraphId, Location, Name, Node, NodeId, Origin, Value, ValueId};

use super::from_model::IS_VARIABLE;
use super::operators::{self, INTERMEDIATES, LSTM_INTERMEDIATES};
use super::tensors::{self, COMPANIONS, LABEL, SAME_AS, STORED, TYPE};
use super::worklist::{Job, Work, inlined, only_callee};
use super::{OPERATOR, SUBGRAPH, TENSOR_ORDER, TENSORS, UNUSED_TENSORS, interface, numbering, sparse};
use crate::annotations::{Annotated, location_names};
use crate::conventions::{self, dict_at, dicts, merged};
use crate::error::{Result, error};
use crate::{constant, function, ops, types};

/// Ops that hand their operand on, and at most say something about it.
const TRANSPARENT: [&str; 3] = ["tf.Identity", "quantfork.stats", "quant.stats"];

pub struct Builder<'a, 'b> {
    work: &'b mut Work<'a>,
    job: Job,
    graph: Graph,
    labels: HashMap<i64, ValueId>,
    /// The labels of the companions of each tensor that has some.
    companions: Vec<(ValueId, Vec<i64>)>,
    /// Tensors whose names are repeated on purpose.
    fixed_names: HashSet<ValueId>,
    /// Constants that the text reads. They go if the subgraph turns out not to.
    expendable: HashSet<ValueId>,
}

/// A function or region whose ops are being added.
struct Frame<'a> {
    source: &'a Graph,
    pending: std::vec::IntoIter<NodeId>,
    /// `None` stands for an absent operand.
    values: HashMap<ValueId, Option<ValueId>>,
    declarations: HashMap<ValueId, &'a Node>,
    /// The node that the ops stand for.
    call: Option<&'a Node>,
}

impl<'a> Frame<'a> {
    fn new(source: &'a Graph, inputs: Vec<Option<ValueId>>, call: Option<&'a Node>) -> Result<Frame<'a>> {
        let order = source.order();
        if !function::has_body(source) || order.len() != source.node_count() {
            return Err(error!("a function or a region has no body, or its ops form a cycle"));
        }
        if inputs.len() != source.inputs().len() {
            return Err(error!("@{} takes {} arguments, not {}", source.name, source.inputs().len(), inputs.len()));
        }
        let declarations = source.nodes().filter_map(|(_, node)| Some((constant::declared(node)?, node))).collect();
        let values = source.inputs().iter().copied().zip(inputs).collect();
        Ok(Frame { source, pending: order.into_iter(), values, declarations, call })
    }
}

impl<'a, 'b> Builder<'a, 'b> {
    pub fn new(work: &'b mut Work<'a>, job: Job) -> Builder<'a, 'b> {
        let (graph, labels, companions) = (Graph::new(job.name.clone()), HashMap::new(), Vec::new());
        Builder { work, job, graph, labels, companions, fixed_names: HashSet::new(), expendable: HashSet::new() }
    }

    /// The subgraph, and its tensors by label.
    pub fn build(mut self) -> Result<(Graph, HashMap<i64, ValueId>)> {
        let source = &self.work.text[self.job.source];
        let arguments = self.arguments(source)?;
        let outputs = self.body(Frame::new(source, arguments, None)?)?.into_iter().collect::<Option<Vec<_>>>();
        let mut outputs = outputs.ok_or_else(|| error!("a subgraph cannot return `none`"))?;
        if self.job.returns_captures {
            let passed = self.job.captures.iter().filter(|copy| copy.is_none()).count();
            outputs.extend(&self.graph.inputs()[self.graph.inputs().len() - passed..]);
        }
        self.graph.set_outputs(outputs);
        let mut fields = dict_at(source, SUBGRAPH);
        for description in dicts(fields.remove(UNUSED_TENSORS).as_ref()) {
            self.tensor(&tensors::of_type(description.get(TYPE))?, "", description)?;
        }
        self.link_companions()?;
        self.settle_names(source)?;
        let indices = if let Some(Attr::Ints(indices)) = fields.remove(TENSOR_ORDER) { indices } else { Vec::new() };
        self.graph.extra = merged(fields, &conventions::passed_on(source, &interface::CONSUMED));
        let is_needed = |id| self.graph.use_count(id) > 0 || !self.expendable.contains(&id);
        let (graph, copies) = numbering::renumbered(&self.graph, &indices, is_needed);
        Ok((graph, self.labels.iter().filter_map(|(&label, id)| Some((label, *copies.get(id)?))).collect()))
    }

    fn arguments(&mut self, source: &Graph) -> Result<Vec<Option<ValueId>>> {
        let own = source.inputs().len().saturating_sub(self.job.captures.len());
        let copies = std::iter::repeat_n(None, own).chain(self.job.captures.clone());
        let mut descriptions = dicts(source.annotation(TENSORS)).into_iter();
        let (mut inputs, mut arguments) = (Vec::new(), Vec::new());
        for (written, copy) in source.inputs().iter().map(|&id| &source[id]).zip(copies) {
            let description = descriptions.next().unwrap_or_default();
            let earlier = description.int(SAME_AS).and_then(|position| inputs.get(position as usize).copied());
            arguments.push(match (copy, earlier) {
                (Some(_), _) if types::is_none(written) => None,
                (Some(copy), _) => {
                    let id = self.graph.add_value(copy);
                    self.expendable.insert(id);
                    Some(id)
                }
                (None, earlier) => {
                    let name = written.location_name().unwrap_or_default();
                    inputs.push(earlier.map_or_else(|| self.tensor(written, name, description), Ok)?);
                    inputs.last().copied()
                }
            });
        }
        self.graph.set_inputs(inputs);
        Ok(arguments)
    }

    /// Adds the ops of a frame and of all that it calls, and returns its outputs.
    fn body(&mut self, mut frame: Frame<'a>) -> Result<Vec<Option<ValueId>>> {
        let mut callers: Vec<Frame<'a>> = Vec::new();
        loop {
            let source = frame.source;
            if let Some(node) = frame.pending.next().map(|id| &source[id]) {
                let callee = self.step(&mut frame, node).map_err(|error| error.at(node.span()))?;
                callers.extend(callee.map(|callee| std::mem::replace(&mut frame, callee)));
                continue;
            }
            let outputs = self.values(&mut frame, source.outputs().iter().copied().map(Some))?;
            let Some((call, caller)) = frame.call.zip(callers.pop()) else { return Ok(outputs) };
            // The last result of a control node is its token.
            if outputs.len() + usize::from(&*call.op == "tfl.control_node") != call.outputs.len() {
                return Err(
                    error!("the call has {} results, not {}", outputs.len(), call.outputs.len()).at(call.span())
                );
            }
            frame = caller;
            frame.values.extend(call.outputs.iter().copied().zip(outputs.into_iter().chain([None])));
        }
    }

    /// Adds one node, or returns the frame of the ops that take its place.
    fn step(&mut self, frame: &mut Frame<'a>, node: &'a Node) -> Result<Option<Frame<'a>>> {
        if let Some(callee) = inlined(node).map(|callee| &self.work.text[callee]) {
            let given = &node.inputs[if function::is_function(callee) { 0 } else { node.operands().len() }..];
            return Frame::new(callee, self.values(frame, given.iter().copied())?, Some(node)).map(Some);
        }
        match (constant::declared(node), &node.outputs[..]) {
            (Some(constant), _) => _ = self.value(frame, constant)?,
            (_, &[result]) if &*node.op == sparse::OP => {
                let mut description = dicts(node.annotation(TENSORS)).pop().unwrap_or_default();
                let stored = sparse::read(node, &mut description)?;
                let name = node.location_name().unwrap_or_default();
                frame
                    .values
                    .insert(result, Some(self.tensor(&frame.source[result], name, description.with(STORED, stored))?));
            }
            (_, &[result]) if TRANSPARENT.contains(&&*node.op) && node.inputs.len() == 1 => {
                let operand = self.values(frame, [node.input(0)])?[0];
                operand.into_iter().for_each(|operand| keep_statistics(node, self.graph.value_mut(operand)));
                frame.values.insert(result, operand);
            }
            _ => self.operator(frame, node)?,
        }
        Ok(None)
    }

    fn values(
        &mut self,
        frame: &mut Frame<'_>,
        written: impl IntoIterator<Item = Option<ValueId>>,
    ) -> Result<Vec<Option<ValueId>>> {
        written.into_iter().map(|id| id.map_or(Ok(None), |id| self.value(frame, id))).collect()
    }

    /// A constant is added here if it has not been yet.
    fn value(&mut self, frame: &mut Frame<'_>, id: ValueId) -> Result<Option<ValueId>> {
        if let Some(&known) = frame.values.get(&id) {
            return Ok(known);
        }
        let mut written = frame.source[id].clone();
        if types::is_none(&written) {
            return Ok(None);
        }
        let declaration = frame.declarations.get(&id).map_or_else(Attrs::new, |node| node.extra.clone());
        let is_read = frame.source.use_count(id) > usize::from(frame.declarations.contains_key(&id));
        let mut readers = frame.source.uses(id).filter(|&(node, _)| constant::declared(&frame.source[node]).is_none());
        let is_state =
            |(node, position): (NodeId, usize)| operators::state_operands(&frame.source[node].op).contains(&position);
        if declaration.annotation(IS_VARIABLE).is_some()
            || (readers.next().is_some_and(is_state) && readers.next().is_none())
        {
            written.def = Def::State;
        }
        let description = dicts(declaration.annotation(TENSORS)).pop().unwrap_or_default();
        let tensor = self.tensor(&written, declaration.location_name().unwrap_or_default(), description);
        let tensor = tensor.map_err(|error| error.at(declaration.span()))?;
        self.expendable.extend(is_read.then_some(tensor));
        frame.values.insert(id, Some(tensor));
        Ok(Some(tensor))
    }

    fn tensor(&mut self, written: &Value, name: &str, description: Attrs) -> Result<ValueId> {
        let (label, companions) = (description.int(LABEL), description.ints(COMPANIONS).map(<[i64]>::to_vec));
        self.work.splats.spend(written)?;
        let is_named = description.get("name").is_some();
        let id = self.graph.add_value(tensors::restore(
            written,
            name.into(),
            description,
            &self.work.habits,
            &self.work.model,
        )?);
        self.labels.extend(label.map(|label| (label, id)));
        self.companions.extend(companions.map(|labels| (id, labels)));
        self.fixed_names.extend(is_named.then_some(id));
        Ok(id)
    }

    fn operator(&mut self, frame: &mut Frame<'_>, written: &Node) -> Result<()> {
        let mut fields = dict_at(written, OPERATOR);
        let intermediates = dicts(fields.remove(INTERMEDIATES).as_ref());
        let mut node = operators::read(self.work.text, written, &mut fields)?;
        node.extra = merged(fields, &node.extra);
        node.inputs = self.values(frame, written.operands().iter().copied())?;
        let (mut names, mut descriptions) =
            (location_names(&written.extra).into_iter(), dicts(written.annotation(TENSORS)).into_iter());
        for &result in &written.outputs {
            let (name, description) =
                (names.next().flatten().unwrap_or_default(), descriptions.next().unwrap_or_default());
            node.outputs.push(self.tensor(&frame.source[result], name, description)?);
            frame.values.insert(result, node.outputs.last().copied());
        }
        self.regions(frame, written, &mut node)?;
        operators::read_operands(&mut self.graph, &mut node)?;
        if self.work.text.annotation(conventions::VERSION_KEY).is_none() {
            operators::widen_bias(&mut self.graph, &mut node);
        }
        self.separate_state(&mut node);
        self.intermediates(written, intermediates, &mut node)?;
        self.work.habits.fill_in(&self.graph, &mut node);
        operators::forget_implied_options(&mut node);
        let name = node.outputs.first().map_or("".into(), |&result| self.graph[result].name.clone());
        let (graph, index) = (self.job.target.as_u32(), self.graph.node_count() as u32);
        node.location = Location::original(Origin { graph, index, op: node.op.clone(), name });
        self.graph.add_node(node);
        Ok(())
    }

    /// A constant that several operands share gives each that holds state a state of its own.
    fn separate_state(&mut self, node: &mut Node) {
        for &position in operators::state_operands(&node.op) {
            if let Some(shared) = node.input(position).filter(|&value| self.graph.is_constant(value)) {
                node.inputs[position] = Some(self.graph.add_value(types::typed_like(&self.graph[shared], Def::State)));
            }
        }
        let reads_state = node.reads().any(|value| matches!(self.graph[value].def, Def::State));
        node.has_effects |= reads_state;
    }

    fn intermediates(&mut self, written: &Node, mut descriptions: Vec<Attrs>, node: &mut Node) -> Result<()> {
        for (position, ty) in LSTM_INTERMEDIATES.iter().filter_map(|key| written.annotation(key)).enumerate() {
            descriptions.resize(descriptions.len().max(position + 1), Attrs::new());
            descriptions[position].set(TYPE, ty.clone());
        }
        for description in descriptions {
            node.inputs.push(Some(self.tensor(&tensors::of_type(description.get(TYPE))?, "", description)?));
            node.implicit_inputs += 1;
        }
        Ok(())
    }

    /// Subgraphs see only their inputs, so captured constants are copied, and other captured values passed in.
    fn regions(&mut self, frame: &mut Frame<'_>, written: &Node, node: &mut Node) -> Result<()> {
        let implicit = if node.regions.is_empty() { &[] } else { &written.inputs[written.operands().len()..] };
        let captured = self.values(frame, implicit.iter().copied())?;
        let copy = |value: &Option<ValueId>| match value.map(|value| &self.graph[value]) {
            Some(value) => value.constant().map(|_| value.clone()),
            None => Some(constant::no_value()),
        };
        let copies = Vec::from_iter(captured.iter().map(copy));
        let is_loop = node.op.ends_with("WHILE");
        for value in captured.into_iter().zip(&copies).filter_map(|(value, copy)| value.filter(|_| copy.is_none())) {
            if !is_loop && !matches!(&*node.op, "IF" | "STABLEHLO_CASE") {
                return Err(error!("in a model, the region of {} can capture only constants", ops::op_name(written)));
            }
            node.inputs.push(Some(value));
            node.outputs
                .extend(is_loop.then(|| self.graph.add_value(types::typed_like(&self.graph[value], Def::Unbound))));
        }
        for (position, region) in node.regions.iter_mut().enumerate() {
            *region = self.subgraph(*region, &copies, is_loop && position == 1);
        }
        Ok(())
    }

    fn subgraph(&mut self, region: GraphId, captures: &[Option<Value>], returns_captures: bool) -> GraphId {
        let written = &self.work.text[region];
        match only_callee(written).filter(|_| captures.is_empty()) {
            _ if function::is_function(written) => self.work.subgraph_of(region),
            Some(callee) => self.work.subgraph_of(callee),
            None => {
                let name = format!("region_{}", self.work.model.graph_count()).into();
                self.work.schedule(region, name, captures.to_vec(), returns_captures)
            }
        }
    }

    fn link_companions(&mut self) -> Result<()> {
        for (id, labels) in std::mem::take(&mut self.companions) {
            let companions = labels.iter().map(|label| self.labels.get(label).copied()).collect::<Option<Vec<_>>>();
            let missing = || error!("the tensors that hold the scales of `{}` are missing", self.graph[id].name);
            let companions = companions.ok_or_else(missing)?;
            companions.iter().for_each(|companion| _ = self.expendable.remove(companion));
            self.graph.value_mut(id).companions = companions;
        }
        Ok(())
    }

    /// Gives the inputs and outputs their names, and takes from other tensors a name that is already in use.
    fn settle_names(&mut self, source: &Graph) -> Result<()> {
        let ports = [self.graph.inputs().to_vec(), self.graph.outputs().to_vec()];
        let mut stated = HashSet::new();
        for (id, name) in
            ports.iter().zip(interface::read_names(source)?).flat_map(|(ids, names)| ids.iter().zip(names))
        {
            if stated.insert(*id) {
                self.graph.value_mut(*id).name = name;
            }
        }
        let all = Vec::from_iter(ports.iter().flatten().copied().chain(self.graph.values().map(|(id, _)| id)));
        let (mut seen, mut taken) = (HashSet::new(), HashSet::<Name>::new());
        for id in all.into_iter().filter(|&id| seen.insert(id)) {
            let name = &mut self.graph.value_mut(id).name;
            if !taken.insert(name.clone()) && !self.fixed_names.contains(&id) {
                *name = "".into();
            }
        }
        for (prefix, ids) in ["input", "output"]
            .into_iter()
            .zip(ports)
            .filter(|_| self.job.target == GraphId::MAIN || interface::is_entry(source))
        {
            let mut fresh =
                (0..).map(|number| Name::from(format!("{prefix}{number}"))).filter(|name| !taken.contains(name));
            for id in ids.into_iter().filter(|id| !self.fixed_names.contains(id)) {
                let name = &mut self.graph.value_mut(id).name;
                *name = if name.is_empty() { fresh.next().unwrap_or_default() } else { name.clone() };
            }
        }
        Ok(())
    }
}

/// The least and the greatest value that calibration found are fields of a tensor.
fn keep_statistics(node: &Node, tensor: &mut Value) {
    if let Some(Attr::Tensor(range)) = node.attrs.get("layerStats").or(node.annotation("layerStats"))
        && let Some(&[low, high]) = range.to_floats().as_deref().filter(|_| !tensor.ty.element.is_quantized())
    {
        tensor.extra.set("quantization", Attrs::new().with("min", vec![low]).with("max", vec![high]));
    }
}
