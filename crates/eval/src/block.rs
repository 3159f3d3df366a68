//! A run of nodes that is compiled into one plan, for the types and values that it met.
//!
//! A block ends where going on would take something that only shows at run time: a value on which a meaning depends,
//! or the shape of a result of control flow. It also ends once it is long.

use std::collections::{BTreeMap, BTreeSet};

use inseam_ir::{DType, Def, Granularity, Graph, GraphId, IdMap, IdSet, Node, NodeId, Tensor, TensorType, ValueId};
use inseam_ops::{Dialect, Fact, Instr, Known, Lowered, Op, Program, Undefined, Val, lower, lower_for_ops};

use crate::arithmetic::{Arithmetic, ArithmeticMap};
use crate::byte_products;
use crate::error::{Result, fail};
use crate::kernels::{Arg, same_tensor, takes_bounds};
use crate::memo::Recall;
use crate::plan::{Builder, MIN_SHARED_BYTES, MIN_STREAMED_BYTES, Plan, Slot, Weights, maps_a_table};
use crate::sequence::Sequence;
use crate::stand_in::CutLog;

/// What is gathered for a longer block outgrows the caches.
pub(crate) const MAX_NODES: usize = 4096;

/// A resumable run goes on from one of about this many places in a graph, with at least so many nodes between them.
const CHECKPOINTS: usize = 32;
const MIN_CHECKPOINT_NODES: usize = 16;

/// Weights that are used more often than this in one call are kept in their prepared form.
const MAX_STREAMED_USES: usize = 4;

/// The values that are live between the blocks of one call.
pub type Frame = BTreeMap<ValueId, Held>;

#[derive(Clone)]
pub struct Held {
    pub tensor: Tensor,
    /// It follows from constants and shapes alone, so later blocks may build it in.
    pub is_folded: bool,
}

pub struct Block {
    pub plan: Plan,
    /// The position after its last node.
    pub end: usize,
    pub inputs: Vec<ValueId>,
    /// Each with whether it is folded.
    pub outputs: Vec<(ValueId, bool)>,
    /// The values that no later block reads.
    pub dead: Vec<ValueId>,
    /// The type, or the very value, that the plan takes for granted.
    guards: Vec<(ValueId, Arg)>,
    /// Its nodes, and those that compute their operands: the plan depends on their arithmetic.
    pub depends_on: Vec<NodeId>,
    /// The inputs and the results of the last run, if they were saved.
    pub saved: Option<[Vec<Tensor>; 2]>,
}

impl Block {
    pub fn accepts(&self, frame: &Frame) -> bool {
        // Those on values come last, and are the likeliest to fail.
        self.guards.iter().rev().all(|(id, guard)| {
            frame.get(id).is_some_and(|Held { tensor, .. }| match &guard.constant {
                Some(expected) => same_tensor(tensor, expected),
                None => tensor.shape() == &guard.shape[..] && *tensor.element() == guard.element,
            })
        })
    }

    /// The results of the last run, if that had the same inputs.
    pub fn saved_results(&self, inputs: &[Tensor]) -> Option<Vec<Tensor>> {
        let [before, results] = self.saved.as_ref()?;
        before.iter().zip(inputs).all(|(a, b)| same_tensor(a, b)).then(|| results.clone())
    }

    pub fn saved_bytes(&self) -> usize {
        self.saved.iter().flat_map(|[_, results]| results).map(|result| result.bytes().len()).sum()
    }
}

/// The greatest finite magnitude of each float value.
pub type Peaks = BTreeMap<(GraphId, ValueId), f64>;

/// How plans depart from computing each op anew and as declared.
#[derive(Default)]
pub struct Extras {
    pub recall: Option<Recall>,
    pub arithmetic: ArithmeticMap,
    pub streams_weights: bool,
    /// Blocks are short, and save their results.
    pub resumes: bool,
    /// Each of these nodes is a block, so that an observer can see it.
    pub watched: BTreeSet<(GraphId, NodeId)>,
    /// Present if the peaks of floats are measured.
    pub peaks: Option<Peaks>,
    /// Present if ops without a meaning get stand-ins.
    pub cuts: Option<CutLog>,
}

pub struct Compiler<'a> {
    dialect: &'a dyn Dialect,
    id: GraphId,
    graph: &'a Graph,
    extras: &'a Extras,
    frame: &'a Frame,
    is_in_loop: bool,
    builder: Builder,
    slots: IdMap<ValueId, Slot>,
    inputs: Vec<ValueId>,
    guards: Vec<(ValueId, Arg)>,
    /// The steps by which tables are widened. To measure one would be to compute all its rows.
    tables: IdSet<ValueId>,
}

/// What became of a node.
#[derive(PartialEq)]
enum Appended {
    Yes,
    AsLast,
    No,
}

impl<'a> Compiler<'a> {
    pub fn new(
        dialect: &'a dyn Dialect,
        (id, graph): (GraphId, &'a Graph),
        extras: &'a Extras,
        frame: &'a Frame,
        is_in_loop: bool,
    ) -> Compiler<'a> {
        let (builder, slots, inputs, guards, tables) = Default::default();
        Compiler { dialect, id, graph, extras, frame, is_in_loop, builder, slots, inputs, guards, tables }
    }

    /// Compiles nodes from position `start` on. A traced block has one node, and all its results are outputs.
    pub fn compile(mut self, sequence: &Sequence, start: usize, traced: bool) -> Result<Block> {
        let (graph, mut end) = (self.graph, start);
        let stretch = (sequence.nodes.len() / CHECKPOINTS).clamp(MIN_CHECKPOINT_NODES, MAX_NODES);
        for &id in sequence.nodes[start..].iter().take(if self.extras.resumes { stretch } else { MAX_NODES }) {
            if end > start && self.extras.watched.contains(&(self.id, id)) {
                break;
            }
            let appended = self.append(id, end == start).map_err(|error| error.at(&graph[id]))?;
            end += usize::from(appended != Appended::No);
            if traced || appended != Appended::Yes {
                break;
            }
            let live = self.slots.iter().filter(|(value, _)| sequence.is_read_from(**value, end));
            self.builder.drop_spent_constants(live.map(|(_, &slot)| slot));
        }
        let nodes = || sequence.nodes[start..end].iter().map(|&id| &graph[id]);
        let results = nodes().flat_map(|node| node.outputs.iter().copied());
        let live: Vec<ValueId> = results.filter(|&id| traced || sequence.is_read_from(id, end)).collect();
        let held = nodes().flat_map(Node::reads).filter(|id| self.frame.contains_key(id)).chain(live.iter().copied());
        let dead = held.filter(|&id| !sequence.is_read_from(id, end)).collect();
        let outputs = live.iter().map(|id| (*id, self.builder.tensor(self.slots[id]).is_some())).collect();
        let computed = live.iter().filter_map(|id| Some((graph.producer(*id)?, self.slots[id])));
        let plan = self.builder.finish(&computed.collect::<Vec<_>>(), graph, self.extras.recall.as_ref())?;
        let sources = nodes().flat_map(Node::reads).filter_map(|value| graph.producer(value));
        let depends_on = sequence.nodes[start..end].iter().copied().chain(sources).filter(|_| self.extras.resumes);
        let depends_on = depends_on.collect();
        Ok(Block { plan, end, inputs: self.inputs, outputs, dead, guards: self.guards, depends_on, saved: None })
    }

    fn append(&mut self, id: NodeId, is_first: bool) -> Result<Appended> {
        let node = &self.graph[id];
        for value in node.reads() {
            self.import(value)?;
        }
        if node.reads().any(|value| self.slots.get(&value).is_some_and(|&slot| self.builder.ty(slot).is_none())) {
            return Ok(Appended::No);
        }
        let Some((Lowered { program, operands }, is_specialized)) = self.lower(node, is_first)? else {
            return Ok(Appended::No);
        };
        let program = match self.arithmetic(id) {
            Arithmetic::DECLARED => program,
            arithmetic => {
                let producer = |input: usize| self.graph.producer(node.input(operands[input])?);
                let rounds = |producer: NodeId| self.arithmetic(producer).float16;
                // An op that has no form on floats keeps its declared arithmetic.
                arithmetic.apply(&program, |input| producer(input).is_some_and(rounds)).unwrap_or(program)
            }
        };
        let program = byte_products::in_integers(&program).unwrap_or(program);
        let arguments = operands.iter().map(|&position| self.slots.get(&node.input(position)?).copied());
        let Some(arguments) = arguments.collect::<Option<Vec<Slot>>>() else {
            fail!(Invalid, "an operand has no data")
        };
        let weights = self.weights(node, &program);
        let results = self.builder.append(id, &program, &arguments, weights)?;
        let is_measured = self.extras.peaks.is_some() && !self.prepares_weights(node, weights);
        for (&value, slot) in node.outputs.iter().zip(results) {
            self.slots.insert(value, slot);
            let dtype = self.graph[value].ty.dtype();
            if is_measured && dtype.is_float() {
                self.builder.measure(id, (value, dtype), slot);
            }
        }
        let stores = program.instrs().iter().any(|instr| instr.op == Op::Store);
        Ok(if is_specialized || stores { Appended::AsLast } else { Appended::Yes })
    }

    /// Also notes the results if they are a table's.
    fn prepares_weights(&mut self, node: &Node, weights: Weights) -> bool {
        let is_table = |read: ValueId| self.tables.contains(&read);
        let prepares = !node.has_effects && node.reads().all(|read| self.graph.is_constant(read) || is_table(read));
        if prepares && (weights == Weights::Streamed || node.reads().any(is_table)) {
            self.tables.extend(&node.outputs);
        }
        prepares
    }

    /// The meaning, and whether it holds only for the present values of operands. Such a node has a block to itself,
    /// so that new values compile little: `None` if it would not be the first.
    fn lower(&mut self, node: &Node, is_first: bool) -> Result<Option<(Lowered, bool)>> {
        let mut facts: Vec<Option<Fact>> = node.inputs.iter().map(|input| input.map(|id| self.fact(id))).collect();
        let declared: Vec<TensorType> = node.outputs.iter().map(|&id| self.graph[id].ty.clone()).collect();
        let mut is_specialized = false;
        loop {
            let position = match lower(self.dialect, node, &facts, &declared) {
                Err(Undefined::NeedsValue(_)) if !is_first => return Ok(None),
                Err(Undefined::NeedsValue(position)) => position,
                Err(Undefined::Unsupported(reason)) if let Some(cuts) = &self.extras.cuts => {
                    return Ok(Some((cuts.stand_in(self.dialect, self.graph, node, &facts, reason)?, is_specialized)));
                }
                outcome => return Ok(Some((outcome?, is_specialized))),
            };
            let is_news = matches!(facts.get(position), Some(Some(Fact { known: Known::Nothing, .. })));
            let held = node.input(position).filter(|_| is_news).and_then(|id| self.frame.get_key_value(&id));
            let Some((&id, held)) = held else { fail!(Invalid, "operand {position} has no data") };
            facts[position] = Some(Fact::from(&held.tensor));
            self.guards.push((id, Arg::from(&held.tensor)));
            is_specialized = true;
        }
    }

    fn weights(&self, node: &Node, program: &Program) -> Weights {
        let uses_from = |least: usize| {
            let is_large = |value: ValueId| self.graph[value].ty.byte_size().is_some_and(|bytes| bytes >= least);
            let weights = node.reads().filter(|&value| self.graph.is_constant(value) && is_large(value));
            weights.map(|value| self.graph.use_count(value)).max().unwrap_or(0)
        };
        let (uses, prepares) = (uses_from(MIN_STREAMED_BYTES), program.inputs().is_empty());
        let passes = || match prepares {
            true if uses > 0 && is_quickly_prepared(program) => {
                node.outputs.iter().map(|&result| self.graph.use_count(result)).sum()
            }
            true => usize::MAX,
            false => passes_over_weights(program),
        };
        let streams = self.extras.streams_weights && !self.is_in_loop && passes().max(uses) <= MAX_STREAMED_USES;
        match uses_from(MIN_SHARED_BYTES) {
            _ if streams || (uses > 0 && prepares && self.makes_a_table(node, program)) => Weights::Streamed,
            2.. => Weights::Shared,
            _ => Weights::Once,
        }
    }

    /// Whether the node only maps constants for one gather, which then needs just the rows that it picks.
    fn makes_a_table(&self, node: &Node, program: &Program) -> bool {
        let (mut node, mut maps) = (node, maps_a_table(program));
        while maps
            && let &[table] = &node.outputs[..]
            && self.graph.use_count(table) == 1
            && let Some((reader, position)) = self.graph.uses(table).next()
            && let Some(Lowered { program, operands }) = lower_for_ops(self.dialect, self.graph, &self.graph[reader])
        {
            let own = operands.iter().position(|&at| at == position).map(|at| program.inputs()[at]);
            let mut readers =
                program.instrs().iter().filter(|instr| own.is_some_and(|own| instr.operands.contains(&own)));
            let is_lookup = |instr: &Instr| matches!(instr.op, Op::Gather { .. }) && Some(instr.operands[0]) == own;
            if operands.len() > 1 {
                return readers.next().is_some_and(is_lookup) && readers.next().is_none();
            }
            (node, maps) = (&self.graph[reader], own.is_some() && maps_a_table(&program));
        }
        false
    }

    fn arithmetic(&self, node: NodeId) -> Arithmetic {
        self.extras.arithmetic.get(&(self.id, node)).copied().unwrap_or_default()
    }

    /// Gives a slot to a value that comes from before the block.
    fn import(&mut self, id: ValueId) -> Result<()> {
        let Some(held) = self.frame.get(&id).filter(|_| !self.slots.contains_key(&id)) else { return Ok(()) };
        let slot = if held.is_folded {
            self.builder.constant(held.tensor.clone())?
        } else {
            self.inputs.push(id);
            self.builder.input(&held.tensor, matches!(self.graph[id].def, Def::State).then_some(id))
        };
        self.guards.extend(self.builder.ty(slot).map(|ty| (id, ty.clone())));
        self.slots.insert(id, slot);
        Ok(())
    }

    fn fact(&self, id: ValueId) -> Fact {
        match self.slots.get(&id).and_then(|&slot| self.builder.ty(slot)) {
            Some(Arg { constant: Some(tensor), .. }) => Fact::from(tensor),
            Some(ty) => {
                Fact { ty: TensorType::new(ty.element.clone(), ty.shape.iter().copied()), known: Known::Nothing }
            }
            None => Fact::from(&self.graph[id]),
        }
    }
}

/// Whether it only widens, scales or moves weights into floats, and in types that have vector kernels.
fn is_quickly_prepared(program: &Program) -> bool {
    use DType::{Bool, F16, F32, I8, I16, I32, U8, U16};
    let has_kernels = |val: Val| {
        let element = &program.ty(val).element;
        match element.granularity() {
            None => matches!(element.dtype, F32 | F16 | I8 | U8 | I16 | U16 | I32 | Bool),
            Some(granularity) => granularity == Granularity::Tensor && matches!(element.dtype, I8 | U8),
        }
    };
    program.instrs().iter().all(|instr| instr.op.is_elementwise() || instr.op.is_movement())
        && program.vals().all(has_kernels)
        && program.outputs.iter().all(|&val| program.ty(val).dtype().is_float())
}

/// How often the products of a program read its weights. Those that each take a slice of them make one pass together.
fn passes_over_weights(program: &Program) -> usize {
    let size = |val: Val| program.ty(val).element_count().unwrap_or(0);
    let products = || program.instrs().iter().filter(|instr| takes_bounds(&instr.op));
    let weights = program.vals().filter(|&val| program.tensor(val).is_some()).map(size).sum::<usize>();
    products().map(|instr| size(instr.operands[1])).sum::<usize>().div_ceil(weights.max(1)).min(products().count())
}

#[cfg(test)]
mod tests {
    use inseam_ops::{Activations, Rescaling};

    use super::*;

    #[test]
    fn products_on_parts_of_the_weights_make_one_pass() {
        let (activations, rescaling) = (Activations::AsGiven, Rescaling::default());
        let product = Op::MatMul { transpose_lhs: false, transpose_rhs: false, activations, rescaling };
        let passes = |parts: usize| {
            let mut program = Program::new();
            let weights = Vec::from_iter(
                (0..parts).map(|at| program.constant(Tensor::filled(DType::F32, vec![4, 4], at as f64))),
            );
            let mut x = program.input(TensorType::new(DType::F32, [1, 4]));
            for step in 0..6 {
                x = program.emit(product.clone(), &[x, weights[step % parts]]).unwrap();
            }
            passes_over_weights(&program)
        };
        assert_eq!([1, 3, 6].map(passes), [6, 2, 1]);
    }
}
