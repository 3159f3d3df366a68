//! Runs stretches of ops that treat each row on its own on plain matrices.
//!
//! A format may have a product with a bias only for matrices. Where the leading axes of a whole stretch are merged,
//! such as all of a transformer but its attention, each product takes its bias, and the reshapes that were there
//! anyway do the merging.

use std::collections::{HashMap, HashSet};

use inseam_ir::{
    DType, Def, Dim, Exactness, Graph, Location, Node, NodeId, Patch, Region, Tensor, TensorType, Value, ValueId,
};
use inseam_ops::{Binary, Dialect, Instr, Lowered, Op, Operand, Program, SliceAxis, Val, add_selected, lower_node};

use super::work::{Gate, Work};
use crate::core::{finish_body, in_dependency_order};

pub(crate) const FLATTEN_ROWS: &str = "flatten-rows";

pub(super) fn flatten_rows(work: &mut Work<'_, '_>) {
    // Which shapes suit a device is for the planner to say.
    let settings = work.rewriter.settings;
    if !settings.targets.is_empty()
        || !settings.allows(FLATTEN_ROWS, Exactness::Rounding)
        || has_batched_bias(settings.dialect)
    {
        return;
    }
    let mut seen: HashSet<ValueId> = HashSet::new();
    for node in work.graph().order() {
        let Some(start) = work.graph().has_node(node).then(|| start_at(work, node)).flatten() else { continue };
        if !seen.contains(&start) {
            let stretch = Stretch::around(work, start);
            seen.extend(&stretch.values);
            work.attempt(Gate::Checked, |work| stretch.flattened(work));
        }
    }
}

fn product() -> Op {
    Op::MatMul {
        transpose_lhs: false,
        transpose_rhs: false,
        activations: Default::default(),
        rescaling: Default::default(),
    }
}

fn has_batched_bias(dialect: &dyn Dialect) -> bool {
    let [x, weights, bias] = [vec![2; 3], vec![2; 2], vec![2]].map(|shape| Tensor::filled(DType::F32, shape, 1.0));
    let types = [x.ty(), weights.ty(), bias.ty()];
    let operands =
        [None, Some(&weights), Some(&bias)].into_iter().zip(&types).map(|(constant, ty)| Operand { ty, constant });
    !dialect.select(&product(), &Vec::from_iter(operands), &[&types[0]]).is_empty()
}

/// The operand of a node that is made a matrix, or that may be multiplied by one.
fn start_at(work: &Work<'_, '_>, node: NodeId) -> Option<ValueId> {
    let (graph, x) = (work.graph(), work.graph()[node].input(0)?);
    let is_matrix = |value: ValueId| graph[value].ty.rank() == 2;
    let is_start = match work.only_op(node) {
        Some(op) => matches!(op, Op::Reshape(_)) && is_matrix(graph[node].outputs[0]),
        None => graph[node].input(1).is_some_and(|weights| graph.is_constant(weights) && is_matrix(weights)),
    };
    // A reshape to a constant shape can bring back one dynamic length at most.
    let dynamic = graph[x].ty.dims().iter().filter(|dim| dim.fixed().is_none()).count();
    (is_start && graph[x].ty.rank() > 2 && dynamic < 2 && !graph.is_constant(x)).then_some(x)
}

/// The axes that count rows.
struct Leading(Vec<Dim>);

impl Leading {
    fn fits(&self, ty: &TensorType) -> bool {
        ty.dims().split_last().is_some_and(|(_, leading)| leading == self.0)
    }

    fn merged(&self, ty: &TensorType) -> TensorType {
        ty.with_dims([Dim::product(&self.0), ty.dims()[self.0.len()].clone()])
    }

    /// The op that does to a matrix what `instr` does to each row, if it treats them all alike.
    fn on_matrix(&self, program: &Program, instr: &Instr) -> Option<Op> {
        let (last, fits) = (self.0.len(), |val: &Val| self.fits(program.ty(*val)));
        let is_one_row = |val: &Val| program.ty(*val).dims().iter().rev().skip(1).all(|dim| dim.is(1));
        instr.results.iter().all(fits).then_some(())?;
        match &instr.op {
            op if op.is_elementwise() => {
                instr.operands.iter().all(|val| fits(val) || is_one_row(val)).then(|| op.clone())
            }
            _ if !instr.operands.first().is_some_and(fits) => None,
            op if *op == product() => {
                program.tensor(instr.operands[1]).filter(|it| it.shape().len() == 2).map(|_| product())
            }
            Op::Reduce { kind, axes, .. } if *axes == [last] => {
                Some(Op::Reduce { kind: *kind, axes: vec![1], keep_dims: true })
            }
            &Op::Softmax { axis, beta } if axis == last => Some(Op::Softmax { axis: 1, beta }),
            &Op::Concat { axis } if axis == last => Some(Op::Concat { axis: 1 }),
            Op::Slice(ranges) if ranges.iter().zip(&self.0).all(|(range, length)| range.is_whole(length)) => {
                Some(Op::Slice(vec![SliceAxis::whole(&Dim::product(&self.0)), ranges[last].clone()]))
            }
            _ => None,
        }
    }

    /// The meaning of a node that treats all rows alike.
    fn row_wise(&self, dialect: &dyn Dialect, graph: &Graph, node: &Node) -> Option<Lowered> {
        let is_operand =
            |value: ValueId| graph.is_constant(value) || graph[value].ty.rank() < 2 || self.fits(&graph[value].ty);
        let gives_floats = |&value: &ValueId| self.fits(&graph[value].ty) && graph[value].ty.dtype().is_float();
        (!node.has_effects && node.reads().all(is_operand) && node.outputs.iter().all(gives_floats)).then_some(())?;
        let lowered = lower_node(dialect, graph, node).ok()?;
        let program = &lowered.program;
        (!program.dequantizes() && program.instrs().iter().all(|instr| self.on_matrix(program, instr).is_some()))
            .then_some(lowered)
    }
}

struct Stretch {
    leading: Leading,
    /// Those that have the leading axes.
    values: HashSet<ValueId>,
    /// The nodes at its ends.
    reshapes: HashSet<NodeId>,
    meanings: HashMap<NodeId, Lowered>,
}

impl Stretch {
    fn around(work: &Work<'_, '_>, start: ValueId) -> Stretch {
        let (graph, dims) = (work.graph(), work.graph()[start].ty.dims());
        let (leading, (reshapes, meanings)) = (Leading(dims[..dims.len() - 1].to_vec()), Default::default());
        let mut stretch = Stretch { leading, values: HashSet::from([start]), reshapes, meanings };
        let (mut pending, mut seen) = (vec![start], HashSet::new());
        while let Some(value) = pending.pop() {
            for node in graph.users(value).chain(graph.producer(value)).filter(|&node| seen.insert(node)) {
                if matches!(work.only_op(node), Some(Op::Reshape(_))) {
                    stretch.reshapes.insert(node);
                } else if let Some(meaning) = stretch.leading.row_wise(work.dialect(), graph, &graph[node]) {
                    stretch.meanings.insert(node, meaning);
                    let ends = graph[node].reads().chain(graph[node].outputs.iter().copied());
                    let ends = ends.filter(|&end| !graph.is_constant(end) && stretch.leading.fits(&graph[end].ty));
                    pending.extend(ends.filter(|&end| stretch.values.insert(end)));
                }
            }
        }
        stretch
    }

    fn flattened(&self, work: &Work<'_, '_>) -> Option<Patch> {
        let (dialect, graph) = (work.dialect(), work.graph());
        let nodes = Vec::from_iter(self.reshapes.iter().chain(self.meanings.keys()).copied());
        let region = Region::of(graph, in_dependency_order(graph, &nodes));
        // A reshape must not come between a dequantization and its op.
        let mut sources = region.inputs.iter().filter_map(|&input| work.meaning(graph.producer(input)?));
        sources.all(|source| !source.program.dequantizes()).then_some(())?;

        let body = region.empty_body(graph);
        let originals = region.inputs.iter().copied().zip(body.inputs().iter().copied()).collect();
        let mut builder = Builder { dialect, graph, stretch: self, body, originals, matrices: HashMap::new() };
        region.nodes.iter().try_for_each(|&node| builder.add(node))?;
        let outputs = region.outputs.iter().map(|&output| builder.original(output)).collect::<Option<_>>()?;
        let body = finish_body(dialect, builder.body, outputs, graph, &region)?;
        let pays = body.node_count() < region.nodes.len();
        pays.then(|| Patch { name: FLATTEN_ROWS.into(), exactness: Exactness::Rounding, region, body })
    }
}

struct Builder<'a> {
    dialect: &'a dyn Dialect,
    graph: &'a Graph,
    stretch: &'a Stretch,
    body: Graph,
    /// The body's values that are the graph's, as they were and as matrices.
    originals: HashMap<ValueId, ValueId>,
    matrices: HashMap<ValueId, ValueId>,
}

impl Builder<'_> {
    fn add(&mut self, id: NodeId) -> Option<()> {
        let node = &self.graph[id];
        if self.stretch.reshapes.contains(&id) {
            let (source, result) = (node.reads().find(|&value| !self.graph.is_constant(value))?, node.outputs[0]);
            let (ty, is_inside) = (&self.graph[result].ty, self.stretch.values.contains(&result));
            let reshaped =
                self.reshaped(source, if is_inside { self.stretch.leading.merged(ty) } else { ty.clone() })?;
            if is_inside { &mut self.matrices } else { &mut self.originals }.insert(result, reshaped);
            return Some(());
        }
        let results = self.with_bias(id).or_else(|| self.as_it_is(id)).or_else(|| self.selected_anew(id))?;
        self.matrices.extend(node.outputs.iter().copied().zip(results));
        Some(())
    }

    fn emit(&mut self, op: &Op, operands: &[ValueId], ty: TensorType, frame: Node) -> Option<ValueId> {
        let result = self.body.add_value(Value::new("", ty, Def::Unbound));
        add_selected(self.dialect, &mut self.body, op, operands, Node { outputs: vec![result], ..frame })
            .ok()
            .map(|_| result)
    }

    fn reshaped(&mut self, value: ValueId, ty: TensorType) -> Option<ValueId> {
        let x = *self.matrices.get(&value).or(self.originals.get(&value))?;
        if self.body[x].ty == ty {
            Some(x)
        } else {
            self.emit(&Op::Reshape(ty.dims().to_vec()), &[x], ty, Node::default())
        }
    }

    fn original(&mut self, value: ValueId) -> Option<ValueId> {
        self.originals.get(&value).copied().or_else(|| self.reshaped(value, self.graph[value].ty.clone()))
    }

    /// An operand with at most two axes.
    fn matrix(&mut self, value: ValueId) -> Option<ValueId> {
        let graph = self.graph;
        match graph[value].ty.rank() {
            _ if self.matrices.contains_key(&value) => {}
            ..3 => return Some(self.body.import_value(graph, value, &mut self.originals)),
            _ if graph.is_constant(value) => return Some(self.constant(&graph[value].tensor()?)),
            _ => {
                let matrix = self.reshaped(value, self.stretch.leading.merged(&graph[value].ty))?;
                self.matrices.insert(value, matrix);
            }
        }
        Some(self.matrices[&value])
    }

    fn constant(&mut self, tensor: &Tensor) -> ValueId {
        let merged = tensor.shape().split_last().filter(|(_, leading)| leading.len() > 1);
        let merged = merged.and_then(|(&last, leading)| {
            tensor.reinterpreted(tensor.element().clone(), vec![leading.iter().product(), last])
        });
        self.body.add_constant(merged.as_ref().unwrap_or(tensor))
    }

    fn only_op(&self, node: NodeId) -> Option<&Op> {
        if let [only] = self.stretch.meanings.get(&node)?.program.instrs() { Some(&only.op) } else { None }
    }

    /// The sum of a product and a constant row, as one op.
    fn with_bias(&mut self, sum: NodeId) -> Option<Vec<ValueId>> {
        let graph = self.graph;
        let (Op::Binary(Binary::Add), &[Some(a), Some(b)]) = (self.only_op(sum)?, &graph[sum].inputs[..]) else {
            return None;
        };
        let (term, bias) = if graph.is_constant(a) { (b, a) } else { (a, b) };
        let inner = graph
            .producer(term)
            .filter(|&inner| graph.use_count(term) == 1 && self.only_op(inner) == Some(&product()))?;
        let (bias, columns) = (graph[bias].tensor()?, graph[term].ty.dims().last()?.fixed()? as usize);
        let bias = bias
            .reinterpreted(bias.element().clone(), vec![columns])
            .filter(|_| bias.shape().last() == Some(&columns))?;
        let operands =
            [self.matrix(graph[inner].input(0)?)?, self.matrix(graph[inner].input(1)?)?, self.body.add_constant(&bias)];
        let location = Location::derived(FLATTEN_ROWS.into(), [&graph[inner].location, &graph[sum].location]);
        Some(vec![self.emit(
            &product(),
            &operands,
            self.stretch.leading.merged(&graph[term].ty),
            Node { location, ..Node::default() },
        )?])
    }

    /// The node itself, if it names no axis by its distance from the first.
    fn as_it_is(&mut self, id: NodeId) -> Option<Vec<ValueId>> {
        let (graph, leading) = (self.graph, &self.stretch.leading);
        let inputs =
            graph[id].inputs.iter().map(|input| input.map_or(Some(None), |value| self.matrix(value).map(Some)));
        let inputs = inputs.collect::<Option<_>>()?;
        let types = graph[id].outputs.iter().map(|&output| leading.merged(&graph[output].ty));
        let outputs = Vec::from_iter(types.map(|ty| self.body.add_value(Value::new("", ty, Def::Unbound))));
        let node = Node { inputs, outputs: outputs.clone(), ..graph[id].clone() };
        let program = Leading(vec![Dim::product(&leading.0)]).row_wise(self.dialect, &self.body, &node)?.program;
        program
            .outputs
            .iter()
            .zip(&outputs)
            .all(|(&val, &output)| *program.ty(val) == self.body[output].ty)
            .then_some(())?;
        self.body.add_node(node);
        Some(outputs)
    }

    fn selected_anew(&mut self, id: NodeId) -> Option<Vec<ValueId>> {
        let (node, stretch) = (&self.graph[id], self.stretch);
        let Lowered { program, operands } = &stretch.meanings[&id];
        let mut values = HashMap::new();
        for (&val, &position) in program.inputs().iter().zip(operands) {
            values.insert(val, self.matrix(node.input(position)?)?);
        }
        for instr in program.instrs() {
            let operand = |val: &Val| values.get(val).copied().or_else(|| Some(self.constant(program.tensor(*val)?)));
            let operands = instr.operands.iter().map(operand).collect::<Option<Vec<_>>>()?;
            let (op, ty) =
                (stretch.leading.on_matrix(program, instr)?, stretch.leading.merged(program.ty(instr.results[0])));
            let frame = Node { location: node.location.clone(), ..Node::default() };
            values.insert(instr.results[0], self.emit(&op, &operands, ty, frame)?);
        }
        program.outputs.iter().map(|val| values.get(val).copied()).collect()
    }
}
