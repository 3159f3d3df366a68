//! Chooses the native op for each core op.

use std::ops::Add;

use inseam_ir::{Contents, Def, Few, Graph, IdMap, IdSet, Node, NodeId, Region, RegionKey, TensorType, Value, ValueId};
use inseam_ops::{Binary, Dialect, Op, Operand, Program, Result, Selection, Unary, Val, Work, lower_node};
use inseam_targets::{RefusalKind, Split, Target, Verdict};

use super::{inverse, is_lossless};
use crate::Settings;
use crate::memo::MAX_REMEMBERED_BYTES;

const MIN_WEIGHT_BYTES: usize = 1 << 12;

/// What becomes one native op: a core op, with the clamp after it if the format may fuse that.
#[derive(Clone, Debug)]
pub(crate) struct Unit {
    pub op: Op,
    pub operands: Few<Val>,
    pub results: Few<Val>,
    pub clamp: Option<(f32, f32)>,
    /// A reshape, a bitcast or a lossless cast, which a neighbour's may cancel.
    pub is_glue: bool,
}

impl Unit {
    /// Appends this unit of `source` to another program, and returns its results.
    pub fn emit_copy(&self, source: &Program, out: &mut Program, operands: &[Val]) -> Result<Vec<Val>> {
        let producer = |val: Val| source.producer(val).expect("instructions compute the results of a unit");
        let last = producer(self.results[0]);
        if self.clamp.is_none() {
            return out.emit_copy(source, last, operands);
        }
        let unclamped = out.emit_copy(source, producer(last.operands[0]), operands)?;
        out.emit_copy(source, last, &unclamped)
    }

    /// The op's name without its attributes, and the type of its first operand.
    pub fn describe(&self, program: &Program) -> String {
        let op = match &self.op {
            Op::Unary(op) => format!("{op:?}"),
            Op::Binary(op) => format!("{op:?}"),
            Op::Reduce { kind, .. } => format!("Reduce{kind:?}"),
            op => format!("{op:?}"),
        };
        let name = op.split([' ', '(']).next().unwrap_or_default();
        format!("{name} of {}", program.ty(*self.operands.first().unwrap_or(&self.results[0])).as_shown())
    }
}

/// Compared field by field.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub(crate) struct Price {
    /// Ops that cannot be written, or that the target would get wrong.
    pub faults: usize,
    pub refused: usize,
    pub microseconds: f64,
    /// The target lacks an op or its type, which no change of shape will mend.
    pub is_absent: bool,
    /// An op is refused for its shape, and the target limits its lengths.
    pub is_too_long: bool,
}

impl Price {
    const IMPOSSIBLE: Price = Price { faults: 1, refused: 1, microseconds: 0.0, is_absent: false, is_too_long: false };

    pub fn is_accepted(self) -> bool {
        self.faults == 0 && self.refused == 0
    }
}

impl Add for Price {
    type Output = Price;

    fn add(self, other: Price) -> Price {
        let microseconds = self.microseconds + other.microseconds;
        Price {
            faults: self.faults + other.faults,
            refused: self.refused + other.refused,
            microseconds,
            is_absent: self.is_absent || other.is_absent,
            is_too_long: self.is_too_long || other.is_too_long,
        }
    }
}

pub(crate) fn units(program: &Program) -> Vec<Unit> {
    let mut reads: IdMap<Val, usize> = IdMap::default();
    for &val in program.instrs().iter().flat_map(|instr| &instr.operands).chain(&program.outputs) {
        *reads.entry(val).or_default() += 1;
    }
    let (mut units, mut open): (Vec<Unit>, IdMap<Val, usize>) = Default::default();
    for instr in program.instrs() {
        if let Op::Unary(Unary::Clamp { low, high }) = instr.op
            && program.ty(instr.operands[0]) == program.ty(instr.results[0])
            && let Some(producer) = open.remove(&instr.operands[0])
        {
            (units[producer].clamp, units[producer].results) = (Some((low, high)), instr.results.clone());
            continue;
        }
        let can_fuse = matches!(
            instr.op,
            Op::Conv { .. }
                | Op::ConvTranspose { .. }
                | Op::MatMul { .. }
                | Op::Pool { .. }
                | Op::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div)
        );
        if can_fuse && reads.get(&instr.results[0]) == Some(&1) {
            open.insert(instr.results[0], units.len());
        }
        let is_glue = matches!(instr.op, Op::Reshape(_) | Op::Bitcast(_)) || is_lossless(program, instr);
        units.push(Unit {
            op: instr.op.clone(),
            operands: instr.operands.clone(),
            results: instr.results.clone(),
            clamp: None,
            is_glue,
        });
    }
    units
}

#[derive(Clone, Copy)]
pub(crate) struct Selector<'a> {
    pub settings: Settings<'a>,
    /// Without one, the most usual selection is taken.
    pub target: Option<&'a Target>,
}

impl<'a> Selector<'a> {
    pub fn new(settings: Settings<'a>, target: Option<&'a Target>) -> Selector<'a> {
        Selector { settings, target }
    }

    pub fn price(&self, program: &Program, unit: &Unit) -> Price {
        let price = || self.choose(program, unit).map_or(Price::IMPOSSIBLE, |(price, _)| price);
        match self.settings.findings {
            Some(findings) => findings.prices.recall(self.price_key(program, unit), price),
            None => price(),
        }
    }

    /// All that the price of a unit depends on, as it is shown to the target on its own.
    fn price_key(&self, program: &Program, unit: &Unit) -> Option<RegionKey> {
        let target = self.target?;
        let mut key = RegionKey::default()
            .with((target.name(), target.context(), self.settings.dialect.revision(), self.settings.newest_runtime))
            .with((format!("{:?}", (&unit.op, unit.clamp)), unit.is_glue, unit.operands.len()));
        let mut first_positions = IdMap::default();
        for (position, &val) in unit.operands.iter().chain(&unit.results).enumerate() {
            let data = program.tensor(val).map(|tensor| tensor.bytes());
            key = key.with((program.ty(val), *first_positions.entry(val).or_insert(position), data.is_some()));
            if let Some(data) = data {
                key = (data.len() <= MAX_REMEMBERED_BYTES).then(|| key.with_data(data))?;
            }
        }
        Some(key)
    }

    /// How the target lets the unit's native op be split.
    pub fn split(&self, program: &Program, unit: &Unit) -> Split {
        let chosen = self.target.zip(self.choose(program, unit));
        chosen.map_or_else(Split::default, |(target, (_, selections))| target.split(&selections[0].op))
    }

    /// What keeps a unit off the target, in words.
    pub fn why_refused(&self, program: &Program, unit: &Unit) -> String {
        let objection = self.target.zip(self.choose(program, unit)).and_then(|(target, (_, selections))| {
            let graph = self.on_its_own(program, unit, &selections)?;
            own_nodes(&graph, &selections).find_map(|(id, node)| {
                Some(format!("{}: {}", node.op, target.check(self.settings.dialect, &graph, id).refusal()?))
            })
        });
        objection.unwrap_or_else(|| format!("no op that the runtime has computes {}", unit.describe(program)))
    }

    /// The program as the body of a patch for `region`.
    pub fn emit(&self, program: &Program, host: &Graph, region: &Region) -> Option<Graph> {
        let mut body = region.empty_body(host);
        let outputs = self.emit_into(program, &mut body)?;
        share_weights(&mut body, host, region);
        finish_body(self.settings.dialect, body, outputs, host, region)
    }

    /// Appends the program to a graph that has its inputs, and returns its outputs.
    pub fn emit_into(&self, program: &Program, body: &mut Graph) -> Option<Vec<ValueId>> {
        let inputs = body.inputs().to_vec();
        self.emit_on(program, body, &inputs)
    }

    /// Appends the program to a graph, with these values for its inputs, and returns its outputs.
    pub fn emit_on(&self, program: &Program, body: &mut Graph, inputs: &[ValueId]) -> Option<Vec<ValueId>> {
        let mut values: IdMap<Val, ValueId> = program.inputs().iter().copied().zip(inputs.iter().copied()).collect();
        // The steps of an unrolled op each bring their own view of the same weights.
        let mut weights = IdMap::default();
        for (val, tensor) in program.vals().filter_map(|val| Some((val, program.tensor(val)?))) {
            let place = (tensor.bytes().as_ptr(), tensor.shape());
            let (first, value) = *weights.entry(place).or_insert_with(|| (val, body.add_constant(tensor)));
            values.extend((program.ty(first) == program.ty(val)).then_some((val, value)));
        }
        for unit in units(program) {
            let results = self.emit_unit(program, &unit, body, &mut values)?;
            values.extend(unit.results.iter().copied().zip(results));
        }
        Some(program.outputs.iter().map(|&val| value_for(program, val, body, &mut values)).collect())
    }

    /// Appends one unit, which reads the `values` of its operands, and returns its results.
    pub fn emit_unit(
        &self,
        program: &Program,
        unit: &Unit,
        body: &mut Graph,
        values: &mut IdMap<Val, ValueId>,
    ) -> Option<Vec<ValueId>> {
        let selections = match self.candidates(program, unit) {
            // With nothing to choose or to rule out, the target need not be asked.
            mut all if all.len() == 1 && self.settings.newest_runtime.is_none() => all.pop()?,
            all => self.cheapest(program, unit, all)?.1,
        };
        self.add_unit(program, unit, &selections, body, values)
    }

    fn choose(&self, program: &Program, unit: &Unit) -> Option<(Price, Vec<Selection>)> {
        self.cheapest(program, unit, self.candidates(program, unit))
    }

    /// The ways to write a unit: one op, or one followed by its clamp.
    fn candidates(&self, program: &Program, unit: &Unit) -> Vec<Vec<Selection>> {
        let dialect = self.settings.dialect;
        let operands: Vec<_> =
            unit.operands.iter().map(|&val| Operand { ty: program.ty(val), constant: program.tensor(val) }).collect();
        let results: Vec<_> = unit.results.iter().map(|&val| program.ty(val)).collect();
        let op = if unit.is_glue && unit.op == Op::Convert { &Op::Cast } else { &unit.op };
        let plain = dialect.select(op, &operands, &results);
        match unit.clamp {
            None => plain.into_iter().map(|selection| vec![selection]).collect(),
            Some((low, high)) => {
                let clamps = dialect.select(
                    &Op::Unary(Unary::Clamp { low, high }),
                    &[Operand { ty: results[0], constant: None }],
                    &results,
                );
                let ways = |selection: Selection| match dialect.fuse_clamp(&selection, low, high) {
                    Some(fused) => Some(vec![fused]),
                    None => Some(vec![selection, clamps.first()?.clone()]),
                };
                plain.into_iter().filter_map(ways).collect()
            }
        }
    }

    fn cheapest(
        &self,
        program: &Program,
        unit: &Unit,
        candidates: Vec<Vec<Selection>>,
    ) -> Option<(Price, Vec<Selection>)> {
        let priced =
            candidates.into_iter().filter_map(|selections| Some((self.probe(program, unit, &selections)?, selections)));
        priced.reduce(|best, other| if other.0 < best.0 { other } else { best })
    }

    /// Shows the target the ops on their own.
    fn probe(&self, program: &Program, unit: &Unit, selections: &[Selection]) -> Option<Price> {
        let graph = self.on_its_own(program, unit, selections)?;
        let instr =
            inseam_ops::Instr { op: unit.op.clone(), operands: unit.operands.clone(), results: unit.results.clone() };
        let work = Work::of_instr(program, &instr);
        own_nodes(&graph, selections).try_fold(Price::default(), |total, (id, node)| {
            self.settings.runtime_has(&graph, node).then(|| total + self.price_node(&graph, id, work))
        })
    }

    fn on_its_own(&self, program: &Program, unit: &Unit, selections: &[Selection]) -> Option<Graph> {
        let mut graph = Graph::default();
        self.add_unit(program, unit, selections, &mut graph, &mut IdMap::default())?;
        graph.set_inputs(Vec::new());
        Some(graph)
    }

    fn price_node(&self, graph: &Graph, id: NodeId, work: Work) -> Price {
        let Some(target) = self.target else { return Price { microseconds: 1.0, ..Price::default() } };
        let (op, dtype) = (&graph[id].op, inseam_ops::working_dtype(graph, &graph[id]));
        let on_host = target.host_refusal(self.settings.dialect, graph, id).map(|refusal| refusal.kind);
        match target.check(self.settings.dialect, graph, id) {
            verdict if on_host.is_some_and(|kind| kind == RefusalKind::Op || !verdict.is_good()) => Price::IMPOSSIBLE,
            Verdict::Accepted | Verdict::Absorbed => {
                Price { microseconds: target.device_cost(op, dtype, work), ..Price::default() }
            }
            Verdict::Refused(refusal) => Price {
                faults: 0,
                refused: 1,
                microseconds: target.host_cost(op, dtype, work),
                is_absent: matches!(refusal.kind, RefusalKind::Op | RefusalKind::Type),
                is_too_long: refusal.kind == RefusalKind::Shape && target.max_dim(op).is_some(),
            },
            Verdict::Miscomputed(_) | Verdict::Fatal(_) => Price::IMPOSSIBLE,
        }
    }

    fn add_unit(
        &self,
        program: &Program,
        unit: &Unit,
        selections: &[Selection],
        graph: &mut Graph,
        values: &mut IdMap<Val, ValueId>,
    ) -> Option<Vec<ValueId>> {
        let dialect = self.settings.dialect;
        let mut types: Vec<TensorType> = unit.results.iter().map(|&val| program.ty(val).clone()).collect();
        let mut first = None;
        if let Some(layout) = &selections[0].layout {
            let x = value_for(program, unit.operands[0], graph, values);
            first = Some(add_transpose(dialect, graph, x, layout)?);
            types[0] = permuted(&types[0], layout);
        } else if let Op::Transpose(permutation) = &unit.op
            && let Some(source) = values.get(&unit.operands[0]).and_then(|&x| undone(dialect, graph, x, permutation))
        {
            return Some(vec![source]);
        }
        let operand = |graph: &mut Graph, position: usize| {
            first
                .filter(|_| position == 0)
                .unwrap_or_else(|| value_for(program, unit.operands[position], graph, values))
        };
        let mut results = add_selection(dialect, graph, &selections[0], operand, types.clone())?;
        if let Some(clamp) = selections.get(1) {
            results = add_selection(dialect, graph, clamp, |_, _| results[0], types)?;
        }
        if let Some(layout) = &selections[0].layout {
            results[0] = add_transpose(dialect, graph, results[0], &inverse(layout))?;
        }
        Some(results)
    }
}

/// Weights that went to the core ops' layout and back need no copy.
fn share_weights(body: &mut Graph, host: &Graph, region: &Region) {
    let large = |value: &Value| Some(value.constant()?.bytes.clone()).filter(|bytes| bytes.len() >= MIN_WEIGHT_BYTES);
    let old = region.nodes.iter().flat_map(|&node| host[node].reads()).filter_map(|value| large(&host[value]));
    let old = Vec::from_iter(old);
    let old = IdMap::from_iter(old.iter().map(|bytes| (Contents(bytes), bytes)));
    for (id, bytes) in Vec::from_iter(body.values().filter_map(|(id, value)| Some((id, large(value)?)))) {
        if let Some(&same) = old.get(&Contents(&bytes))
            && let Def::Constant(constant) = &mut body.value_mut(id).def
        {
            constant.bytes = same.clone();
        }
    }
}

/// Leaves out the transposes around an op of another layout, which mostly cancel against those of its neighbours.
fn own_nodes<'a>(graph: &'a Graph, selections: &'a [Selection]) -> impl Iterator<Item = (NodeId, &'a Node)> {
    graph.nodes().filter(|(_, node)| selections.iter().any(|selection| selection.op == node.op))
}

fn permuted(ty: &TensorType, permutation: &[usize]) -> TensorType {
    ty.with_dims(permutation.iter().map(|&axis| ty.dims()[axis].clone()))
}

/// What `x` was transposed from, if `permutation` would bring that back.
fn undone(dialect: &dyn Dialect, graph: &Graph, x: ValueId, permutation: &[usize]) -> Option<ValueId> {
    let node = &graph[graph.producer(x)?];
    let source = node.input(0).filter(|&source| graph[source].ty.rank() == permutation.len())?;
    let program = lower_node(dialect, graph, node).ok()?.program;
    matches!(program.instrs(), [only] if only.op == Op::Transpose(inverse(permutation))).then_some(source)
}

fn add_transpose(dialect: &dyn Dialect, graph: &mut Graph, x: ValueId, permutation: &[usize]) -> Option<ValueId> {
    undone(dialect, graph, x, permutation).or_else(|| {
        let (operand, ty) = (Operand { ty: &graph[x].ty, constant: None }, permuted(&graph[x].ty, permutation));
        let selections = dialect.select(&Op::Transpose(permutation.to_vec()), &[operand], &[&ty]);
        Some(add_selection(dialect, graph, selections.first()?, |_, _| x, vec![ty])?[0])
    })
}

/// A value that the graph does not have yet is a constant, or else becomes an input.
fn value_for(program: &Program, val: Val, graph: &mut Graph, values: &mut IdMap<Val, ValueId>) -> ValueId {
    *values.entry(val).or_insert_with(|| match program.tensor(val) {
        Some(tensor) => graph.add_constant(tensor),
        None => graph.add_input("", program.ty(val).clone()),
    })
}

pub(crate) fn add_selection(
    dialect: &dyn Dialect,
    graph: &mut Graph,
    selection: &Selection,
    given: impl FnMut(&mut Graph, usize) -> ValueId,
    results: Vec<TensorType>,
) -> Option<Vec<ValueId>> {
    let node = selection.to_node(dialect, graph, given).ok()?;
    Some(graph.add_op(node, results))
}

/// Sets a body's outputs, with a copy for each output of the host graph that would have no op of its own.
pub(crate) fn finish_body(
    dialect: &dyn Dialect,
    mut body: Graph,
    mut outputs: Vec<ValueId>,
    host: &Graph,
    region: &Region,
) -> Option<Graph> {
    let mut claimed = IdSet::default();
    for (new, _) in outputs.iter_mut().zip(&region.outputs).filter(|(_, old)| host.is_output(**old)) {
        let source = body.inputs().iter().position(|input| input == new).map(|position| region.inputs[position]);
        let has_producer = source
            .map_or(body.producer(*new).is_some(), |source| host.producer(source).is_some() && !host.is_output(source));
        if !has_producer || !claimed.insert(*new) {
            let ty = body[*new].ty.clone();
            // An empty output costs nothing to compute, so a copy of an empty constant gains nothing. A runtime that
            // folds the copy may also take the output for one without data.
            (!body.is_constant(*new) || ty.element_count() != Some(0)).then_some(())?;
            let copies =
                dialect.select(&Op::Reshape(ty.dims().to_vec()), &[Operand { ty: &ty, constant: None }], &[&ty]);
            *new = add_selection(dialect, &mut body, copies.first()?, |_, _| *new, vec![ty])?[0];
        }
    }
    body.set_outputs(outputs);
    body.remove_dead_nodes();
    body.remove_orphans();
    Some(body)
}
