//! A graph that is run one op at a time, so that its values can be looked at and changed on the way.

use std::collections::HashMap;
use std::sync::{Mutex, OnceLock, PoisonError};

use inseam_eval::Interpreter;
use inseam_ir::{DType, Def, Graph, GraphId, Module, NodeId, Region, Tensor, ValueId};
use inseam_ops::{Dialect, Op, Program, lower_for_ops};

use crate::{Error, Result};

/// The values that have been computed and are still needed.
pub(crate) type Frame = HashMap<ValueId, Tensor>;

pub(crate) fn is_activation(graph: &Graph, value: ValueId) -> bool {
    graph[value].ty.dtype() == DType::F32 && !graph.is_constant(value)
}

pub(crate) fn meaning(dialect: &dyn Dialect, graph: &Graph, node: NodeId) -> Option<Program> {
    lower_for_ops(dialect, graph, &graph[node]).map(|lowered| lowered.program)
}

/// Whether the node has a meaning, and each of its core ops passes the test.
pub(crate) fn has_only(dialect: &dyn Dialect, graph: &Graph, node: NodeId, test: impl Fn(&Op) -> bool) -> bool {
    meaning(dialect, graph, node).is_some_and(|program| program.instrs().iter().all(|instr| test(&instr.op)))
}

pub(crate) fn constant(graph: &mut Graph, node: NodeId, position: usize, tensor: &Tensor) {
    let value = graph.add_constant(tensor);
    graph.edit_node(node, |node| {
        node.inputs.resize(node.inputs.len().max(position + 1), None);
        node.inputs[position] = Some(value);
    });
}

/// A module for each op, which the interpreters of a [`Network`] borrow.
pub(crate) struct Parts(Vec<OnceLock<Module>>);

impl Parts {
    pub fn for_graph(graph: &Graph) -> Parts {
        Parts(vec![OnceLock::new(); graph.node_count()])
    }
}

pub(crate) struct Network<'a> {
    module: &'a Module,
    dialect: &'a dyn Dialect,
    pub order: Vec<NodeId>,
    parts: &'a Parts,
    /// For each op, those that no thread is using.
    interpreters: Vec<Mutex<Vec<Interpreter<'a>>>>,
    /// The values that each op reads last.
    ending: Vec<Vec<ValueId>>,
}

impl<'a> Network<'a> {
    pub fn new(module: &'a Module, dialect: &'a dyn Dialect, parts: &'a Parts) -> Network<'a> {
        let (graph, mut last) = (module.main(), HashMap::new());
        let order = graph.order();
        for (step, &node) in order.iter().enumerate() {
            last.extend(graph[node].reads().chain(graph[node].outputs.iter().copied()).map(|value| (value, step)));
        }
        let mut ending = vec![Vec::new(); order.len()];
        last.into_iter()
            .filter(|&(value, _)| !graph.is_output(value))
            .for_each(|(value, step)| ending[step].push(value));
        Network {
            module,
            dialect,
            interpreters: order.iter().map(|_| Mutex::default()).collect(),
            order,
            parts,
            ending,
        }
    }

    pub fn graph(&self) -> &'a Graph {
        self.module.main()
    }

    /// The operands of a step that are no constants, each once.
    pub fn operands(&self, step: usize) -> Vec<ValueId> {
        Region::of(self.graph(), vec![self.order[step]]).inputs
    }

    /// Has a step compute with these constants, by position, in place of its own. Call it before the step first runs.
    pub fn set_constants(&self, step: usize, constants: &[(usize, Tensor)]) {
        self.parts.0[step].get_or_init(|| {
            let node = self.order[step];
            let region = Region::with_outputs(self.graph(), vec![node], self.graph()[node].outputs.clone());
            let (mut part, mut alone) = (self.module.clone(), region.to_graph(self.graph()));
            let only = alone.order()[0];
            constants.iter().for_each(|(position, tensor)| constant(&mut alone, only, *position, tensor));
            part[GraphId::MAIN] = alone;
            part
        });
    }

    pub fn call(&self, step: usize, operands: &[Tensor]) -> Result<Vec<Tensor>> {
        self.set_constants(step, &[]);
        let idle = || self.interpreters[step].lock().unwrap_or_else(PoisonError::into_inner);
        let (part, known) = (self.parts.0[step].get().expect("it has just been set"), idle().pop());
        let mut interpreter = known.unwrap_or_else(|| Interpreter::new(part, self.dialect));
        let results = interpreter.run(GraphId::MAIN, operands);
        idle().push(interpreter);
        results.map_err(|error| match error.kind {
            inseam_eval::ErrorKind::BadData | inseam_eval::ErrorKind::Invalid => {
                Error::Data(format!("the model fails: {error}"))
            }
            _ => Error::Unsupported(format!("the model cannot be run: {error}")),
        })
    }

    pub fn start(&self, inputs: Vec<Tensor>) -> Frame {
        self.graph().inputs().iter().copied().zip(inputs).collect()
    }

    /// `read` gives each operand as the op is to see it.
    pub fn run(&self, step: usize, frame: &mut Frame, read: impl Fn(ValueId, &Tensor) -> Tensor) -> Result<()> {
        let operands = Vec::from_iter(self.operands(step).into_iter().map(|value| read(value, &frame[&value])));
        frame.extend(self.graph()[self.order[step]].outputs.iter().copied().zip(self.call(step, &operands)?));
        Ok(())
    }

    /// Frees the weights that the kernels have prepared. A step that runs again prepares them anew.
    pub fn forget(&self, step: usize) {
        self.interpreters[step].lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    pub fn release(&self, step: usize, frame: &mut Frame) {
        self.ending[step].iter().for_each(|value| drop(frame.remove(value)));
    }

    /// Shows each input and each result.
    pub fn trace(&self, inputs: Vec<Tensor>, mut observe: impl FnMut(ValueId, &Tensor) -> Result<()>) -> Result<Frame> {
        let mut frame = self.start(inputs);
        self.graph().inputs().iter().try_for_each(|input| observe(*input, &frame[input]))?;
        for (step, &node) in self.order.iter().enumerate() {
            self.run(step, &mut frame, |_, tensor| tensor.clone())?;
            self.graph()[node].outputs.iter().try_for_each(|result| observe(*result, &frame[result]))?;
            self.release(step, &mut frame);
        }
        Ok(frame)
    }
}

/// Replaces the ops that only prepare weights with their results.
pub(crate) fn fold_weights(graph: &mut Graph, dialect: &dyn Dialect) {
    for node in graph.order() {
        let is_constant = !graph[node].has_effects && graph[node].reads().all(|value| graph.is_constant(value));
        let is_inner = graph[node].outputs.iter().all(|&value| !graph.is_output(value));
        let program = meaning(dialect, graph, node).filter(|it| is_constant && is_inner && it.inputs().is_empty());
        let Some(results) = program.and_then(|program| inseam_eval::evaluate(&program, &[]).ok()) else { continue };
        for (value, tensor) in graph[node].outputs.clone().into_iter().zip(results) {
            let folded = graph.add_value(inseam_ir::Value::from_tensor(graph[value].name.clone(), &tensor));
            graph.redirect_uses(value, folded);
        }
    }
    graph.remove_dead_nodes();
    graph.remove_orphans();
}

pub(crate) fn check_stateless(module: &Module) -> Result<()> {
    let is_stateful = |graph: &Graph| {
        graph.values().any(|(_, value)| matches!(value.def, Def::State) || value.ty.dtype() == DType::Resource)
    };
    match module.graphs().any(|(_, graph)| is_stateful(graph)) {
        true => Err(Error::Unsupported(
            "a model that keeps state cannot be calibrated; add --explicit-state or --stateless".into(),
        )),
        false => Ok(()),
    }
}
