//! Plans against the ops one by one, on random programs.

use inseam_ir::{Dim, GraphId, Module, ValueId};
use inseam_ops::{Binary, PadMode, Reduction, SliceAxis, Unary};

use super::interpreter::{Toy, graph, node};
use super::*;
use crate::{Interpreter, Memo};

/// A random program, with the value of each of its steps.
struct Script {
    rng: Rng,
    ops: Vec<Op>,
    /// By op. They count in `values`, as does `results`.
    operands: Vec<Vec<usize>>,
    results: Vec<usize>,
    values: Vec<Tensor>,
}

impl Script {
    fn new(seed: u64, shape: &[usize]) -> Script {
        let (ops, operands, results, values) = Default::default();
        let mut script = Script { rng: Rng::with_seed(seed), ops, operands, results, values };
        script.constant(shape);
        let mut last = 0;
        while script.ops.len() < 14 {
            let from = if script.rng.usize(..5) == 0 { script.computed() } else { last };
            last = script.step(from).unwrap_or(last);
        }
        script
    }

    fn constant(&mut self, shape: &[usize]) -> usize {
        self.values.push(noise(&mut self.rng, shape));
        self.values.len() - 1
    }

    fn computed(&mut self) -> usize {
        self.results.get(self.rng.usize(..=self.results.len())).copied().unwrap_or(0)
    }

    /// `None` if the op does not take the operands.
    fn emit(&mut self, op: Op, operands: &[usize]) -> Option<usize> {
        let mut program = Program::new();
        let vals: Vec<_> = operands.iter().map(|&at| program.constant(self.values[at].clone())).collect();
        program.outputs = vec![program.emit(op.clone(), &vals).ok()?];
        program.ty(program.outputs[0]).element_count().filter(|count| (1..50_000).contains(count))?;
        self.values.extend(evaluate(&program, &[]).unwrap());
        self.ops.push(op);
        self.operands.push(operands.to_vec());
        self.results.push(self.values.len() - 1);
        self.results.last().copied()
    }

    fn step(&mut self, x: usize) -> Option<usize> {
        let (shape, other, mut rng) = (self.values[x].shape().to_vec(), self.computed(), self.rng.fork());
        let (rank, axis) = (shape.len(), rng.usize(..shape.len()));
        let binary = Op::Binary([Binary::Add, Binary::Sub, Binary::Mul][rng.usize(..3)]);
        match rng.usize(..14) {
            0..=2 => {
                let mut order = Vec::from_iter(0..rank);
                rng.shuffle(&mut order);
                self.emit(Op::Transpose(order), &[x])
            }
            3 => self.emit(Op::Reshape(regrouped(&mut rng, &shape)), &[x]),
            4 => self.emit(Op::Unary(Unary::Tanh), &[x]),
            5 | 6 => self.emit(binary, &[x, other]),
            7 => {
                let some = shape[axis..].iter().map(|&length| if rng.bool() { length } else { 1 });
                let factor = self.constant(&some.collect::<Vec<_>>());
                self.emit(binary, &[factor, x])
            }
            8 | 9 => {
                let axes: Vec<usize> = (axis..rank).filter(|&later| later == axis || rng.bool()).collect();
                let keep_dims = axes.len() == rank || rng.usize(..3) > 0;
                let mean = self.emit(Op::Reduce { kind: Reduction::Mean, axes, keep_dims }, &[x])?;
                self.emit(binary, &[x, mean]).or(Some(mean))
            }
            10 => self.emit(Op::Softmax { axis, beta: 1.0 }, &[x]),
            11 => self.emit(Op::Concat { axis }, &[x, other]),
            _ => self.move_along(x, axis),
        }
    }

    fn move_along(&mut self, x: usize, axis: usize) -> Option<usize> {
        let shape = self.values[x].shape().to_vec();
        match self.rng.usize(..3) {
            0 => {
                let range = |at: usize| SliceAxis::range(usize::from(at == axis), shape[at] - usize::from(at == axis));
                self.emit(Op::Slice((0..shape.len()).map(range).collect()), &[x])
            }
            1 => {
                let amounts = (0..shape.len()).map(|at| (i64::from(at == axis), 0)).collect();
                let filler = self.constant(&[]);
                self.emit(Op::Pad { amounts, mode: PadMode::Constant }, &[x, filler])
            }
            _ => {
                let backwards = Vec::from_iter((0..shape[axis] as i64).rev());
                self.values.push(Tensor::int32s(&backwards));
                self.emit(Op::Gather { axis, batch_dims: 0 }, &[x, self.values.len() - 1])
            }
        }
    }

    /// The outputs are what nothing else reads.
    fn check(self) {
        let is_read = |at: &usize| self.operands.iter().flatten().any(|operand| operand == at);
        let outputs: Vec<usize> = self.results.iter().copied().filter(|at| !is_read(at)).collect();
        let module = Module::new(graph(&[DType::F32], |g, x| {
            let mut ids: Vec<ValueId> = x.to_vec();
            for (at, value) in self.values.iter().enumerate().skip(1) {
                ids.push(match self.results.iter().position(|&result| result == at) {
                    Some(op) => {
                        let operands: Vec<_> = self.operands[op].iter().map(|&operand| ids[operand]).collect();
                        node(g, &op.to_string(), &operands, &[], &[DType::F32])[0]
                    }
                    None => g.add_constant(value),
                });
            }
            outputs.iter().map(|&at| ids[at]).collect()
        }));
        let dialect = Toy(self.ops);
        let found = Interpreter::new(&module, &dialect).run(GraphId::MAIN, &self.values[..1]).unwrap();
        for (found, &at) in found.iter().zip(&outputs) {
            let is_same = found.shape() == self.values[at].shape() && bits(found) == bits(&self.values[at]);
            assert!(is_same, "value {at} of {:?} on {:?}", dialect.0, self.operands);
        }
        let mut measuring = Interpreter::new(&module, &dialect).with_peaks();
        let measured = measuring.run(GraphId::MAIN, &self.values[..1]).unwrap();
        assert!(measured.iter().map(bits).eq(found.iter().map(bits)));
        let greatest = |at: usize| numbers(&self.values[at]).into_iter().map(f64::abs).fold(0.0, f64::max);
        let expected = Vec::from_iter([0].into_iter().chain(self.results).map(greatest));
        assert_eq!(Vec::from_iter(measuring.take_peaks().into_values()), expected);
    }
}

/// Merges neighbouring axes, splits them, or adds some of length 1.
fn regrouped(rng: &mut Rng, shape: &[usize]) -> Vec<Dim> {
    let mut lengths: Vec<usize> = Vec::new();
    for &length in shape {
        match (rng.usize(..6), lengths.last_mut()) {
            (0, Some(last)) => *last *= length,
            (1, _) if length % 2 == 0 => lengths.extend([2, length / 2]),
            (2, _) if shape.len() < 5 => lengths.extend([1, length]),
            _ => lengths.push(length),
        }
    }
    lengths.into_iter().map(Dim::from).collect()
}

#[test]
fn transposes_that_are_put_off_change_no_bit() {
    for seed in 0..600 {
        Script::new(seed, [&[2, 10, 4][..], &[1, 9, 2, 12], &[4, 4, 4], &[6, 1, 6]][seed as usize % 4]).check();
    }
}

#[test]
fn chains_and_threads_change_no_bit() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    for seed in 0..80 {
        let script =
            Script::new(seed, [&[3, 110, 100][..], &[1, 96, 96], &[2, 33, 14, 10], &[22, 22, 22]][seed as usize % 4]);
        pool.install(|| script.check());
    }
}

#[test]
fn a_chain_blames_the_node_that_fails() {
    let module = Module::new(graph(&[DType::I32], |g, x| {
        let quotient = node(g, "div", &[x[0], x[0]], &[], &[DType::I32])[0];
        node(g, "add", &[quotient, x[0]], &[], &[DType::I32])
    }));
    let error = Interpreter::new(&module, &Toy(Vec::new())).run(GraphId::MAIN, &[ints(&[10_000], &[0; 10_000])]);
    assert_eq!(error.unwrap_err().to_string(), "div: an integer is divided by zero");
}

/// `x × weights`, and then the other ops.
fn layer(weights: &Tensor, others: &[&str]) -> Module {
    Module::new(graph(&[DType::F32], |g, x| {
        let operands = [x[0], g.add_constant(weights)];
        others
            .iter()
            .fold(node(g, "matmul", &operands, &[], &[DType::F32]), |y, op| node(g, op, &y, &[], &[DType::F32]))
    }))
}

#[test]
fn a_memo_gives_back_only_what_was_computed_alike() {
    let (rng, toy, memo) = (&mut Rng::with_seed(1), Toy(Vec::new()), Memo::default());
    let [x, other_x, weights, other_weights] = [(); 4].map(|()| noise(rng, &[300, 300]));
    let regrouped = x.reinterpreted(DType::F32, vec![2, 150, 300]).unwrap();
    let recalls = |module: Module, x: &Tensor, keeps: bool| {
        let (before, inputs) = (memo.recalled(), [x.clone()]);
        let found = Interpreter::new(&module, &toy).with_memo(&memo, keeps).run(GraphId::MAIN, &inputs);
        assert!(found == Interpreter::new(&module, &toy).run(GraphId::MAIN, &inputs));
        memo.recalled() > before
    };
    assert!(!recalls(layer(&weights, &[]), &x, false));
    assert!(!recalls(layer(&weights, &[]), &x, true));
    assert!(recalls(layer(&weights, &[]), &x, false));
    assert!(!recalls(layer(&weights, &[]), &other_x, true));
    assert!(!recalls(layer(&weights, &[]), &regrouped, true));
    assert!(!recalls(layer(&other_weights, &[]), &x, true));
    assert!(!recalls(layer(&weights, &["relu"]), &x, true));
}
