//! Selects native ops for a program, and expands the core ops for which there are none.

use inseam_eval::FoldPolicy;
use inseam_ir::{Graph, IdMap, Location, Node, Tensor, TensorType, ValueId};
use inseam_ops::{Op, Operand, Program, SliceAxis, Source, Unary, Val, constant_part};

use super::arrange::needed_reads;
use super::{Draft, Obstacle, lengths};
use crate::Settings;
use crate::core::{Selector, Unit, add_selection, units};
use crate::legalize::{Carriers, MAX_EXPANSION_DEPTH, Search};
use crate::ranges::{self, Interval};
use crate::shapes::without_symbols;

const MAX_FOLDED_BYTES: usize = 64 << 20;

pub(super) fn search<'a>(settings: &Settings<'a>) -> Search<'a> {
    Search::new(Selector::new(*settings, None), Carriers::Integers)
}

pub(super) struct Emitter<'a, 's> {
    pub search: &'a Search<'s>,
    pub graph: Graph,
    values: IdMap<Val, ValueId>,
}

/// With an `interface`, the graph's inputs and outputs get the names of that one's.
pub(super) fn graph(
    search: &Search<'_>,
    Draft { program, origins }: &Draft,
    interface: Option<&Graph>,
    obstacles: &mut Vec<Obstacle>,
) -> Graph {
    let mut emitter = Emitter { search, graph: Graph::new(interface.map_or("", |_| "main")), values: IdMap::default() };
    for &input in program.inputs() {
        emitter.values.insert(input, emitter.graph.add_input("", program.ty(input).clone()));
    }
    let bounds = Vec::from_iter(program.inputs().iter().map(|&input| Interval::of_element(&program.element(input))));
    let (bounds, reads) = (ranges::of_program(program, &bounds), needed_reads(program));
    for unit in units(program).into_iter().filter(|unit| unit.results.iter().any(|val| reads.contains_key(val))) {
        let Source::Instr(position) = *program.source(unit.results[0]) else { continue };
        let (last, location) = (emitter.graph.node_count(), &origins[position]);
        let results = emitter.unit(program, &unit, &bounds).or_else(|| emitter.folded(program, &unit));
        let results = results.unwrap_or_else(|| {
            let is_dynamic = unit.operands.iter().chain(&unit.results).any(|&val| !program.ty(val).is_static());
            let reason = format!("no builtin ops compute {}", unit.describe(program));
            obstacles.push(Obstacle { location: location.clone(), reason, is_dynamic });
            unit.results.iter().map(|&val| emitter.graph.add_input("", program.ty(val).clone())).collect()
        });
        emitter.locate(last, &results, location);
        emitter.values.extend(unit.results.iter().copied().zip(results));
    }
    let mut outputs = Vec::new();
    for &val in &program.outputs {
        let value = emitter.value(program, val);
        let needs_copy = emitter.graph.producer(value).is_none() || outputs.contains(&value);
        let is_kept = interface.is_none() && emitter.graph.is_input(value) && !outputs.contains(&value);
        outputs.push((needs_copy && !is_kept).then(|| emitter.copy(value)).flatten().unwrap_or(value));
    }
    finished(emitter.graph, outputs, interface)
}

fn finished(mut graph: Graph, outputs: Vec<ValueId>, interface: Option<&Graph>) -> Graph {
    graph.set_outputs(outputs);
    graph.remove_dead_nodes();
    graph.remove_orphans();
    for (id, ty) in
        Vec::from_iter(graph.values().map(|(id, value)| (id, value.ty.clone())).filter(|(_, ty)| !ty.is_static()))
    {
        let value = graph.value_mut(id);
        value.default_shape = Some(
            ty.dims().iter().map(|dim| dim.with_all_symbols(1).map_or(1, |length| length.max(1) as usize)).collect(),
        );
        value.ty = without_symbols(&ty, None);
    }
    if let Some(source) = interface {
        let ports = graph.inputs().iter().zip(source.inputs()).chain(graph.outputs().iter().zip(source.outputs()));
        for (own, theirs) in Vec::from_iter(ports.map(|(own, theirs)| (*own, *theirs))) {
            graph.value_mut(own).name = source[theirs].name.clone();
        }
    }
    graph
}

impl Emitter<'_, '_> {
    fn value(&mut self, program: &Program, val: Val) -> ValueId {
        let constant = || self.graph.add_constant(program.tensor(val).expect("all else has been emitted"));
        *self.values.entry(val).or_insert_with(constant)
    }

    /// For the nodes after the first `count`, which lead to these results.
    fn locate(&mut self, count: usize, results: &[ValueId], location: &Location) {
        let latest = results.iter().filter_map(|&value| self.graph.producer(value)).max();
        let added =
            std::iter::successors(latest, |&node| self.graph.previous(node)).take(self.graph.node_count() - count);
        for node in Vec::from_iter(added) {
            self.graph.edit_node(node, |node| node.location = location.clone());
        }
    }

    fn copy(&mut self, value: ValueId) -> Option<ValueId> {
        let mut program = Program::new();
        // A file holds no empty constant, so such a one is cut from one that is not.
        if let Some(empty) = self.graph[value].tensor().filter(|tensor| tensor.element_count() == 0) {
            let shape = empty.shape().iter().map(|&length| length.max(1)).collect();
            let whole = self.graph.add_constant(&Tensor::filled(empty.element().clone(), shape, 0.0));
            let (x, ranges) = (self.graph[whole].ty.clone(), empty.shape().iter().map(|&it| SliceAxis::range(0, it)));
            let x = program.input(x);
            program.outputs = vec![program.emit(Op::Slice(ranges.collect()), &[x]).ok()?];
            return self.program(&program, &[whole])?.pop();
        }
        let x = program.input(self.graph[value].ty.clone());
        program.outputs = vec![program.emit(Op::Reshape(program.dims(x)), &[x]).ok()?];
        self.program(&program, &[value])?.pop()
    }

    fn unit(&mut self, program: &Program, unit: &Unit, bounds: &IdMap<Val, Interval>) -> Option<Vec<ValueId>> {
        let types = Vec::from_iter(unit.results.iter().map(|&val| program.ty(val).clone()));
        let regions = match unit.op {
            Op::If { then_branch, else_branch } => vec![then_branch, else_branch],
            Op::While { condition, body } => vec![condition, body],
            _ => Vec::new(),
        };
        if !regions.is_empty() {
            let operands = Vec::from_iter(unit.operands.iter().map(|&val| self.value(program, val)));
            return self.control(&unit.op, &operands, regions, types);
        }
        let (mut alone, mut inputs, mut known) = (Program::new(), Vec::new(), Vec::new());
        let mut copies = IdMap::default();
        // A constant that is widened stays as it is stored.
        let widens = unit.op == Op::Convert;
        for &val in &unit.operands {
            let copy = || match program.tensor(val) {
                Some(tensor) if !widens => alone.constant(tensor.clone()),
                _ => {
                    inputs.push(self.value(program, val));
                    known.push(bounds[&val]);
                    alone.input(program.ty(val).clone())
                }
            };
            copies.entry(val).or_insert_with(copy);
        }
        let operands = Vec::from_iter(unit.operands.iter().map(|val| copies[val]));
        alone.outputs = match &types[..] {
            [only] => vec![alone.emit_as(unit.op.clone(), &operands, only.element.clone()).ok()?],
            _ => alone.emit_all(unit.op.clone(), &operands).ok()?,
        };
        if let Some((low, high)) = unit.clamp {
            alone.outputs = vec![alone.unary(Unary::Clamp { low, high }, alone.outputs[0]).ok()?];
        }
        self.program(&alone, &inputs).or_else(|| {
            let expanded = self.search.expand_all(&alone, &known, MAX_EXPANSION_DEPTH)?.program;
            self.program(&expanded, &inputs)
        })
    }

    /// The results as constants, if they depend on no input. They were too large to be worth folding for their own sake.
    fn folded(&mut self, program: &Program, unit: &Unit) -> Option<Vec<ValueId>> {
        let policy = FoldPolicy { max_bytes: MAX_FOLDED_BYTES, sub_byte: false, ..FoldPolicy::ANY };
        let results = policy.fold(&constant_part(program, &unit.results)?).ok()?;
        Some(results.iter().map(|tensor| self.graph.add_constant(tensor)).collect())
    }

    /// Each op as it is, with the lengths that it needs computed at run time.
    pub fn program(&mut self, program: &Program, inputs: &[ValueId]) -> Option<Vec<ValueId>> {
        let (selector, units) = (self.search.selector, units(program));
        let is_plain = |unit: &Unit| selector.price(program, unit).is_accepted();
        if units.iter().all(is_plain) {
            return selector.emit_on(program, &mut self.graph, inputs);
        }
        units.iter().all(|unit| is_plain(unit) || lengths::selection(self, program, unit).is_some()).then_some(())?;
        let mut values: IdMap<Val, ValueId> = program.inputs().iter().copied().zip(inputs.iter().copied()).collect();
        values.extend(program.vals().filter_map(|val| Some((val, self.graph.add_constant(program.tensor(val)?)))));
        for unit in &units {
            let results = match is_plain(unit) {
                true => selector.emit_unit(program, unit, &mut self.graph, &mut values)?,
                false => {
                    lengths::emit(self, program, unit, &Vec::from_iter(unit.operands.iter().map(|val| values[val])))?
                }
            };
            values.extend(unit.results.iter().copied().zip(results));
        }
        Some(program.outputs.iter().map(|val| values[val]).collect())
    }

    fn control(
        &mut self,
        op: &Op,
        operands: &[ValueId],
        regions: Vec<inseam_ir::GraphId>,
        results: Vec<TensorType>,
    ) -> Option<Vec<ValueId>> {
        let dialect = self.search.selector.settings.dialect;
        let described =
            Vec::from_iter(operands.iter().map(|&value| Operand { ty: &self.graph[value].ty, constant: None }));
        let selection = dialect.select(op, &described, &Vec::from_iter(&results)).into_iter().next()?;
        let values = add_selection(dialect, &mut self.graph, &selection, |_, position| operands[position], results)?;
        self.graph.edit_node(self.graph.producer(*values.first()?)?, |node: &mut Node| node.regions = regions);
        Some(values)
    }
}
