use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use inseam_ir::{Bytes, DType, Def, Graph, GraphId, Module, NodeId, Tensor, Value, ValueId};
use inseam_ops::{Dialect, Op};

use crate::arithmetic::ArithmeticMap;
use crate::block::{Block, Compiler, Extras, Frame, Held, Peaks};
use crate::buffer::Buffer;
use crate::error::{Error, ErrorKind, Result, fail};
use crate::memo::{Memo, Recall};
use crate::peak;
use crate::plan::{Host, with_element};
use crate::sequence::Sequence;
use crate::stand_in::{Cut, CutLog};

const DEFAULT_LOOP_LIMIT: u64 = 1_000_000;
/// The bytes that the loops of one call may work through: a fixed amount, and so many passes over weights and inputs.
const LOOP_BYTES: u64 = 16 << 30;
const LOOP_PASSES: u64 = 4096;
/// Running an op on nothing takes about as long as working through this many bytes.
const BYTES_PER_OP: usize = 256;
const MAX_COLLECTED_BYTES: usize = 1 << 30;
const MAX_CALL_DEPTH: usize = 64;
/// How many plans are kept for one place in a graph, whose shapes may differ in each iteration of a loop, and how many
/// bytes they may hold beside the latest. The least recently used go first.
const MAX_VARIANTS: usize = 256;
const MAX_VARIANT_BYTES: usize = 1 << 26;

/// The most that a resumable interpreter saves of one call.
const MAX_SAVED_BYTES: usize = 1 << 26;

type Observer<'o> = dyn FnMut(Step<'_>) + 'o;

/// A node that has just run.
pub struct Step<'s> {
    pub graph: GraphId,
    pub node: NodeId,
    /// By position. `None` is a constant, or absent.
    pub operands: Vec<Option<Tensor>>,
    /// Later nodes read what the observer leaves here, which must have the same types and shapes.
    pub results: &'s mut [Tensor],
}

/// Runs the graphs of a module. Its variables and other state last from call to call.
pub struct Interpreter<'a> {
    module: &'a Module,
    dialect: &'a dyn Dialect,
    loop_limit: u64,
    graphs: BTreeMap<GraphId, GraphState>,
    variables: BTreeMap<Bytes, Tensor>,
    called_once: BTreeSet<GraphId>,
    extras: Extras,
    work: u64,
    allowance: u64,
}

/// What is kept of a graph that has run.
struct GraphState {
    sequence: Arc<Sequence>,
    states: BTreeMap<ValueId, Tensor>,
    /// By the position of their first node and by whether they are traced, the most recently used last.
    blocks: BTreeMap<(usize, bool), VecDeque<Block>>,
}

/// One call from outside.
struct Call<'c, 'a, 'o> {
    interpreter: &'c mut Interpreter<'a>,
    observer: Option<&'c mut Observer<'o>>,
    /// The observer sees every node, and not only the watched ones.
    traces: bool,
    saved_bytes: usize,
    iterations: u64,
    input_bytes: usize,
    /// Set by the first block.
    work_limit: Option<u64>,
    /// How many loops are running.
    loops: usize,
    /// What loops have worked through, and what they may. The latter is worked out when it is first needed.
    loop_bytes: u64,
    allowed_loop_bytes: Option<u64>,
    /// The graphs that are running, the innermost last.
    stack: Vec<GraphId>,
    /// What the running block has stored, for the nodes after it.
    stored: Vec<(ValueId, Tensor)>,
}

impl<'a> Interpreter<'a> {
    pub fn new(module: &'a Module, dialect: &'a dyn Dialect) -> Interpreter<'a> {
        let (graphs, variables, called_once, extras) = Default::default();
        let (loop_limit, work, allowance) = (DEFAULT_LOOP_LIMIT, 0, u64::MAX);
        Interpreter { module, dialect, loop_limit, graphs, variables, called_once, extras, work, allowance }
    }

    /// Sets how many loop iterations one call may take in all. The default is a million.
    pub fn with_loop_limit(self, loop_limit: u64) -> Interpreter<'a> {
        Interpreter { loop_limit, ..self }
    }

    /// Takes from `memo` what has been computed before. With `keeps`, adds what it computes itself.
    pub fn with_memo(mut self, memo: &Memo, keeps: bool) -> Interpreter<'a> {
        self.extras.recall = Some(Recall { memo: memo.clone(), keeps });
        self
    }

    /// Computes each node as the device that it is placed on would.
    pub fn with_arithmetic(mut self, arithmetic: &ArithmeticMap) -> Interpreter<'a> {
        self.set_arithmetic(arithmetic.clone());
        self
    }

    /// Changes the arithmetic for later calls.
    pub fn set_arithmetic(&mut self, arithmetic: ArithmeticMap) {
        for (&id, state) in &mut self.graphs {
            let is_same = |&node: &NodeId| arithmetic.get(&(id, node)) == self.extras.arithmetic.get(&(id, node));
            let is_current = |block: &Block| self.extras.resumes && block.depends_on.iter().all(is_same);
            state.blocks.values_mut().for_each(|variants| variants.retain(is_current));
        }
        self.extras.arithmetic = arithmetic;
    }

    /// For the same call in one arithmetic after another: only what a change touches is compiled again, and a run goes
    /// on from the values before it. Set it before the first call.
    pub fn resumable(mut self) -> Interpreter<'a> {
        self.extras.resumes = true;
        self
    }

    /// Names the nodes that [`Interpreter::watch`] shows. Set it before the first call.
    pub fn with_watched(mut self, nodes: impl IntoIterator<Item = (GraphId, NodeId)>) -> Interpreter<'a> {
        self.extras.watched.extend(nodes);
        self
    }

    /// Goes back to the state before the first call, and keeps what has been compiled.
    pub fn reset(&mut self) -> Result<()> {
        (self.variables, self.called_once) = Default::default();
        for (&graph, state) in &mut self.graphs {
            for (&id, tensor) in &mut state.states {
                *tensor = initial_state(&self.module[graph][id])?;
            }
        }
        Ok(())
    }

    /// Prepares large weights anew in each call, one op at a time, so that they take no memory beside their file's.
    /// Set it before the first call.
    pub fn with_streamed_weights(mut self) -> Interpreter<'a> {
        self.extras.streams_weights = true;
        self
    }

    /// Gives seeded results for each op that has no meaning, where it would fail. Set it before the first call.
    pub fn with_stand_ins(mut self) -> Interpreter<'a> {
        self.extras.cuts = Some(CutLog::default());
        self
    }

    /// Measures the floats that graphs are given and that nodes compute, short of weights. Set it before the first call.
    pub fn with_peaks(mut self) -> Interpreter<'a> {
        self.extras.peaks = Some(Peaks::new());
        self
    }

    /// What [`Interpreter::with_peaks`] has measured since the last time.
    pub fn take_peaks(&mut self) -> Peaks {
        self.extras.peaks.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// What the ops without a meaning were given in the last call.
    pub fn take_cuts(&mut self) -> Vec<Cut> {
        self.extras.cuts.as_ref().map(CutLog::take).unwrap_or_default()
    }

    /// The bytes that kernels have written in all calls so far, which is a rough measure of their time.
    pub fn work(&self) -> u64 {
        self.work
    }

    /// Makes a call fail before it adds more than this to [`Interpreter::work`], beside the ops that run before the data
    /// first decides a shape or a branch.
    pub fn limit_work(&mut self, allowance: u64) {
        self.allowance = allowance;
    }

    /// The inputs may have any shapes that the ops can take. They are read with the graph's quantization.
    pub fn run(&mut self, graph: GraphId, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.call(graph, inputs, None, false)
    }

    /// Like [`Interpreter::run`], and shows each node once it has run, in called graphs too.
    pub fn trace(
        &mut self,
        graph: GraphId,
        inputs: &[Tensor],
        observe: &mut dyn FnMut(Step<'_>),
    ) -> Result<Vec<Tensor>> {
        self.call(graph, inputs, Some(observe), true)
    }

    /// Like [`Interpreter::trace`], for the watched nodes alone. The others run at full speed.
    pub fn watch(
        &mut self,
        graph: GraphId,
        inputs: &[Tensor],
        observe: &mut dyn FnMut(Step<'_>),
    ) -> Result<Vec<Tensor>> {
        self.call(graph, inputs, Some(observe), false)
    }

    /// The graphs that have been entered in any call so far.
    pub fn graphs_run(&self) -> BTreeSet<GraphId> {
        self.graphs.keys().copied().collect()
    }

    fn call(
        &mut self,
        graph: GraphId,
        inputs: &[Tensor],
        observer: Option<&mut Observer<'_>>,
        traces: bool,
    ) -> Result<Vec<Tensor>> {
        self.take_cuts();
        let input_bytes = inputs.iter().map(|input| input.bytes().len()).sum();
        let (iterations, loops, loop_bytes, allowed_loop_bytes, stack, stored) = Default::default();
        let mut call = Call {
            interpreter: self,
            observer,
            traces,
            saved_bytes: 0,
            iterations,
            input_bytes,
            work_limit: None,
            loops,
            loop_bytes,
            allowed_loop_bytes,
            stack,
            stored,
        };
        call.run_graph(graph, inputs.to_vec())
    }

    fn state(&mut self, id: GraphId) -> Result<&mut GraphState> {
        Ok(match self.graphs.entry(id) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(GraphState::new(&self.module[id])?),
        })
    }
}

impl GraphState {
    fn new(graph: &Graph) -> Result<GraphState> {
        let states = graph.values().filter(|(_, value)| matches!(value.def, Def::State));
        let states: BTreeMap<_, _> =
            states.map(|(id, value)| Ok((id, initial_state(value)?))).collect::<Result<_>>()?;
        let sequence = Arc::new(Sequence::new(graph, &states.keys().copied().collect::<Vec<_>>()));
        Ok(GraphState { sequence, states, blocks: BTreeMap::new() })
    }
}

/// The real number zero throughout.
fn initial_state(value: &Value) -> Result<Tensor> {
    let (element, size) = (&value.ty.element, value.ty.dtype().size());
    let Some(shape) = value.ty.shape().or_else(|| value.default_shape.clone()).filter(|_| element.dtype.is_numeric())
    else {
        fail!(Unsupported, "state of type {}", value.ty);
    };
    let mut buffer = Buffer::zeroed(shape.iter().fold(size, |size, &length| size.saturating_mul(length)))?;
    let zero = Tensor::filled(element.clone(), Vec::new(), 0.0);
    buffer.chunks_exact_mut(size).for_each(|bytes| bytes.copy_from_slice(zero.bytes()));
    Ok(buffer.into_tensor(element, &shape))
}

impl Call<'_, '_, '_> {
    fn run_graph(&mut self, id: GraphId, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let module = self.interpreter.module;
        if id.position() >= module.graph_count() {
            fail!(Invalid, "there is no graph {}", id.position());
        }
        if self.stack.len() == MAX_CALL_DEPTH {
            fail!(Limit, "calls nest more than {MAX_CALL_DEPTH} deep");
        }
        let (graph, state) = (&module[id], self.interpreter.state(id)?);
        let (sequence, mut frame) = (state.sequence.clone(), bind_inputs(graph, inputs)?);
        for (&id, tensor) in &state.states {
            frame.entry(id).or_insert_with(|| Held { tensor: tensor.clone(), is_folded: false });
        }
        self.stack.push(id);
        if self.interpreter.extras.peaks.is_some() {
            let floats = graph.inputs().iter().filter(|&&input| graph[input].ty.dtype().is_float());
            floats.for_each(|input| self.note_peak(*input, peak(&frame[input].tensor)));
        }
        let mut position = 0;
        while position < sequence.nodes.len() {
            position = self.run_block(id, &sequence, position, &mut frame)?;
        }
        self.stack.pop();
        graph.outputs().iter().map(|&output| output_tensor(&graph[output], frame.get(&output))).collect()
    }

    /// Runs the nodes from `start` on, as far as one block goes, and returns the position after them.
    fn run_block(&mut self, id: GraphId, sequence: &Sequence, start: usize, frame: &mut Frame) -> Result<usize> {
        let (graph, dialect) = (&self.interpreter.module[id], self.interpreter.dialect);
        let traced = self.traces || self.interpreter.extras.watched.contains(&(id, sequence.nodes[start]));
        let variants = self.interpreter.state(id)?.blocks.entry((start, traced)).or_default();
        // The block is out of the cache while it runs, since it may call its own graph.
        // A loop that runs again meets its variants in the order of the last time.
        let oldest = variants.front().filter(|block| block.accepts(frame)).map(|_| 0);
        let known = oldest.or_else(|| variants.iter().rposition(|block| block.accepts(frame)));
        let mut block = match known.and_then(|position| variants.remove(position)) {
            Some(block) => block,
            None => {
                // Other shapes come back only in a graph that runs several times in one call.
                if self.stack.len() == 1 {
                    variants.clear();
                }
                let compiler = Compiler::new(dialect, (id, graph), &self.interpreter.extras, frame, self.loops > 0);
                compiler.compile(sequence, start, traced)?
            }
        };
        let work = self.interpreter.work.saturating_add(block.plan.work);
        if work > *self.work_limit.get_or_insert(work.saturating_add(self.interpreter.allowance)) {
            fail!(Limit, "it takes far more work than the size of its inputs suggests");
        }
        self.interpreter.work = work;
        if self.loops > 0 {
            self.loop_bytes += (block.plan.footprint + BYTES_PER_OP * (block.end - start)) as u64;
        }
        let stored_before = self.stored.len();
        let resumes = self.interpreter.extras.resumes && self.stack.len() == 1;
        let inputs = block.inputs.iter().map(|input| frame[input].tensor.clone());
        let mut results = match resumes && block.plan.is_pure() {
            true => {
                let inputs = inputs.collect();
                self.resume(&mut block, inputs, graph)?
            }
            false => block.plan.run(inputs, graph, self)?,
        };
        if let Some(observe) = self.observer.as_mut().filter(|_| traced) {
            let node = sequence.nodes[start];
            let operands = graph[node].inputs.iter().map(|input| Some(frame.get(&(*input)?)?.tensor.clone())).collect();
            observe(Step { graph: id, node, operands, results: &mut results });
        }
        frame.extend(self.stored.drain(stored_before..).map(|(id, tensor)| (id, Held { tensor, is_folded: false })));
        let results = block.outputs.iter().zip(results);
        frame.extend(results.map(|(&(value, is_folded), tensor)| (value, Held { tensor, is_folded })));
        for value in &block.dead {
            frame.remove(value);
        }
        let (end, variants) = (block.end, self.interpreter.state(id)?.blocks.entry((start, traced)).or_default());
        let bytes = |variants: &VecDeque<Block>| variants.iter().map(|block| block.plan.footprint).sum::<usize>();
        while known.is_none() && (variants.len() >= MAX_VARIANTS || bytes(variants) > MAX_VARIANT_BYTES) {
            variants.pop_front();
        }
        variants.push_back(block);
        Ok(end)
    }

    /// Runs a block unless it has the results already.
    fn resume(&mut self, block: &mut Block, inputs: Vec<Tensor>, graph: &Graph) -> Result<Vec<Tensor>> {
        let results = match block.saved_results(&inputs) {
            Some(results) => {
                self.interpreter.work -= block.plan.work;
                results
            }
            None => block.plan.run(inputs.iter().cloned(), graph, self)?,
        };
        block.saved = Some([inputs, results.clone()]);
        self.saved_bytes += block.saved_bytes();
        block.saved.take_if(|_| self.saved_bytes > MAX_SAVED_BYTES);
        Ok(results)
    }

    fn run_loop(&mut self, condition: GraphId, body: GraphId, mut carried: Vec<Tensor>) -> Result<Vec<Tensor>> {
        while truth(self.run_graph(condition, carried.clone())?.first())? {
            carried = self.iterate(body, carried)?;
        }
        Ok(carried)
    }

    fn run_counted_loop(&mut self, body: GraphId, carried: usize, mut arguments: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let (count, outputs) = (arguments.first().and_then(Tensor::to_ints), self.interpreter.module[body].outputs());
        let (Some(&[count]), true) = (count.as_deref(), arguments.len() >= carried + 2 && outputs.len() > carried)
        else {
            fail!(Invalid, "the loop does not fit its body");
        };
        let mut collected = vec![Vec::new(); outputs.len() - carried - 1];
        for iteration in 0..count {
            if !truth(arguments.get(1))? {
                break;
            }
            arguments[0] = Tensor::from_ints(DType::I64, Vec::new(), &[iteration]);
            self.advance(body, &mut arguments, 1..carried + 2, &mut collected)?;
        }
        arguments.drain(2..carried + 2).map(Ok).chain(collected.iter().map(|parts| stacked(parts))).collect()
    }

    fn run_scan(&mut self, body: GraphId, carried: usize, scanned: usize, operands: &[Tensor]) -> Result<Vec<Tensor>> {
        let sequences = operands.get(carried..carried + scanned).unwrap_or_default();
        let count = sequences.first().and_then(|first| first.shape().first());
        let count = count.filter(|&count| sequences.iter().all(|other| other.shape().first() == Some(count)));
        let (Some(&count), Some(rest)) = (count, self.interpreter.module[body].outputs().len().checked_sub(carried))
        else {
            fail!(Invalid, "the scan does not fit its body, or its operands differ in length");
        };
        let (mut arguments, mut collected) = (operands.to_vec(), vec![Vec::new(); rest]);
        for position in 0..count {
            for (argument, whole) in arguments[carried..].iter_mut().zip(sequences) {
                let size = whole.bytes().len() / count;
                let bytes = whole.bytes().slice(position * size..(position + 1) * size);
                let part = Tensor::from_bytes(whole.element().clone(), whole.shape()[1..].to_vec(), bytes);
                *argument = part.expect("the parts have equal shares");
            }
            self.advance(body, &mut arguments, 0..carried, &mut collected)?;
        }
        arguments.drain(..carried).map(Ok).chain(collected.iter().map(|parts| stacked(parts))).collect()
    }

    /// Runs a body, whose first results replace the `carried` arguments and whose others are collected.
    fn advance(
        &mut self,
        body: GraphId,
        arguments: &mut [Tensor],
        carried: Range<usize>,
        collected: &mut [Vec<Tensor>],
    ) -> Result<()> {
        let mut results = self.iterate(body, arguments.to_vec())?.into_iter();
        arguments[carried].iter_mut().zip(&mut results).for_each(|(argument, result)| *argument = result);
        collected.iter_mut().zip(results).for_each(|(parts, result)| parts.push(result));
        if collected
            .iter()
            .any(|parts| parts.last().is_some_and(|last| last.bytes().len() * parts.len() > MAX_COLLECTED_BYTES))
        {
            fail!(Limit, "a loop collects more than {} GiB", MAX_COLLECTED_BYTES >> 30);
        }
        Ok(())
    }

    fn iterate(&mut self, body: GraphId, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        if self.iterations == self.interpreter.loop_limit {
            fail!(Limit, "loops have not ended after {} iterations", self.iterations);
        }
        if self.loop_bytes > LOOP_BYTES && self.loop_bytes > self.allowed_loop_bytes() {
            fail!(
                Limit,
                "loops have not ended after {} iterations and {} GiB of data",
                self.iterations,
                self.loop_bytes >> 30
            );
        }
        self.iterations += 1;
        self.loops += 1;
        self.run_graph(body, inputs).inspect(|_| self.loops -= 1)
    }

    fn allowed_loop_bytes(&mut self) -> u64 {
        *self.allowed_loop_bytes.get_or_insert_with(|| {
            LOOP_BYTES + LOOP_PASSES * (self.interpreter.module.constant_bytes() + self.input_bytes) as u64
        })
    }
}

impl Host for Call<'_, '_, '_> {
    fn perform(&mut self, op: &Op, operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
        match (op, &operands[..]) {
            (Op::If { then_branch, else_branch }, [condition, arguments @ ..]) => {
                self.run_graph(if truth(Some(condition))? { *then_branch } else { *else_branch }, arguments.to_vec())
            }
            (Op::While { condition, body }, _) => self.run_loop(*condition, *body, operands),
            (Op::Loop { body, carried }, _) => self.run_counted_loop(*body, *carried, operands),
            (Op::Scan { body, carried, scanned }, _) => self.run_scan(*body, *carried, *scanned, &operands),
            (Op::Call(graph), _) => self.run_graph(*graph, operands),
            (Op::CallOnce(graph), _) => {
                if !self.interpreter.called_once.contains(graph) {
                    self.run_graph(*graph, operands)?;
                    self.interpreter.called_once.insert(*graph);
                }
                Ok(Vec::new())
            }
            (Op::Read, [handle]) => match self.interpreter.variables.get(handle.bytes()) {
                Some(value) => Ok(vec![value.clone()]),
                None => fail!(BadData, "the variable is read before it has a value"),
            },
            (Op::Assign, [handle, value]) => {
                self.interpreter.variables.insert(handle.bytes().clone(), value.clone());
                Ok(Vec::new())
            }
            _ => fail!(Invalid, "{op:?} cannot take {} operands", operands.len()),
        }
    }

    fn store(&mut self, state: ValueId, value: Tensor) -> Result<()> {
        let graph = self.stack[self.stack.len() - 1];
        let value = with_element(value, &self.interpreter.module[graph][state].ty.element)?;
        self.interpreter.state(graph)?.states.insert(state, value.clone());
        self.stored.push((state, value));
        Ok(())
    }

    fn note_peak(&mut self, value: ValueId, peak: f64) {
        if let Some(peaks) = &mut self.interpreter.extras.peaks {
            let known = peaks.entry((self.stack[self.stack.len() - 1], value)).or_default();
            *known = known.max(peak);
        }
    }
}

fn bind_inputs(graph: &Graph, inputs: Vec<Tensor>) -> Result<Frame> {
    if inputs.len() != graph.inputs().len() {
        fail!(Invalid, "{} inputs are given to a graph that takes {}", inputs.len(), graph.inputs().len());
    }
    let mut frame = Frame::new();
    for (&id, input) in graph.inputs().iter().zip(inputs) {
        let named = |error: Error| Error { message: format!("input `{}`: {}", graph[id].name, error.message), ..error };
        frame.insert(id, Held { tensor: with_element(input, &graph[id].ty.element).map_err(named)?, is_folded: false });
    }
    Ok(frame)
}

fn output_tensor(value: &Value, held: Option<&Held>) -> Result<Tensor> {
    match (held, value.constant()) {
        (Some(held), _) => Ok(held.tensor.clone()),
        (_, Some(constant)) => {
            constant.to_tensor(&value.ty).map_err(|error| Error::new(ErrorKind::Unsupported, error.0))
        }
        _ => fail!(Invalid, "nothing computes the output `{}`", value.name),
    }
}

fn stacked(parts: &[Tensor]) -> Result<Tensor> {
    let Some(first) = parts.first() else { fail!(Unsupported, "collecting from a loop that never runs") };
    if parts.iter().any(|part| part.shape() != first.shape() || part.dtype().size() == 0) {
        fail!(Invalid, "what a loop collects must be numbers of one shape");
    }
    let size = first.bytes().len();
    let mut buffer = Buffer::zeroed(size * parts.len())?;
    buffer.chunks_mut(size.max(1)).zip(parts).for_each(|(bytes, part)| bytes.copy_from_slice(part.bytes()));
    Ok(buffer.into_tensor(first.element(), &[&[parts.len()], first.shape()].concat()))
}

fn truth(condition: Option<&Tensor>) -> Result<bool> {
    match condition.and_then(Tensor::to_ints).as_deref() {
        Some([value]) => Ok(*value != 0),
        _ => fail!(Invalid, "a condition must be a single boolean"),
    }
}
