//! LSTMs, defined by unrolling them.

use super::prelude::*;
use super::recurrent::{self, MERGE, Pass, TIME_MAJOR, is_asymmetric_hybrid, is_hybrid, linear, merged, store};
use super::unary::fraction;
use super::weights::{ASYMMETRIC, summed_bias};

const CELL_CLIP: Field = float("cell_clip");
const PROJECTION_CLIP: Field = float("proj_clip");
const KERNEL: Field = choice("kernel_type", &["FULL", "BASIC"]);
const DIAGONAL: Field = flag("diagonal_recurrent_tensors");

/// The scale of a gate before its activation, in the integer kernel.
const GATE_SCALE: f64 = 1.0 / 4096.0;

pub fn ops() -> Vec<OpDef> {
    let int16 = || when(5, "", |n| n.is(0, &[I16]) && n.is(2, &[I8]));
    vec![
        op(16, "LSTM", 5..=24, "1.7")
            .options(14, &[ACTIVATION, CELL_CLIP, PROJECTION_CLIP, KERNEL, ASYMMETRIC])
            .effects()
            .versions([
                when(2, "1.10", |n| n.node.word(KERNEL.name) == "BASIC"),
                int16(),
                when(4, "2.3", |n| is_asymmetric_hybrid(n, 2)),
                when(3, "1.14", |n| is_hybrid(n, 2)),
            ])
            .means(unidirectional),
        op(44, "UNIDIRECTIONAL_SEQUENCE_LSTM", 20..=24, "1.13.1")
            .options(71, &[ACTIVATION, CELL_CLIP, PROJECTION_CLIP, TIME_MAJOR, ASYMMETRIC, DIAGONAL])
            .effects()
            .versions([
                int16(),
                when(4, "2.12", |n| n.node.flag(DIAGONAL.name)),
                when(3, "2.3", |n| is_asymmetric_hybrid(n, 2)),
                when(2, "1.14", |n| is_hybrid(n, 2)),
            ])
            .means(unidirectional),
        op(52, "BIDIRECTIONAL_SEQUENCE_LSTM", 48..=48, "1.14")
            .options(69, const { &[ACTIVATION, CELL_CLIP, PROJECTION_CLIP, MERGE, TIME_MAJOR.or(1), ASYMMETRIC] })
            .effects()
            .versions([when(3, "1.14", |n| is_asymmetric_hybrid(n, 1)), when(2, "1.14", |n| is_hybrid(n, 1))])
            .means_all(|cx| {
                // The runtime's results for this form vary from run to run.
                if cx.node.flag(MERGE.name) && !cx.node.flag(TIME_MAJOR.name) {
                    unsupported!("merged outputs with the batch first");
                }
                let [forward, backward] = Pass::both(cx, 39, 41)?;
                let layer = |weights, states, auxiliary| Layer { weights, states, auxiliary, norms: None };
                let outputs = [layer(1, 35, Some(40)).run(cx, forward)?, layer(18, 37, Some(44)).run(cx, backward)?];
                merged(cx, outputs)
            }),
    ]
}

fn unidirectional(cx: &mut Lowering<'_>) -> Result<Val> {
    if cx.node.word(KERNEL.name) == "BASIC" {
        unsupported!("the basic LSTM kernel");
    }
    let count = cx.node.operands().len();
    require!(count == 20 || count == 24, "it cannot take {count} operands");
    let (input, norms) = (cx.operand(0)?, (count == 24 && cx.has(21)).then_some(20));
    let output = Layer { weights: 1, states: 18, auxiliary: None, norms }.run(cx, Pass::forward(input))?;
    cx.relabel(output, 0)
}

/// In the order of their operands.
#[derive(Clone, Copy, PartialEq)]
enum Gate {
    Input,
    Forget,
    Cell,
    Output,
}

/// Where the operands of one direction start.
struct Layer {
    weights: usize,
    /// The output's, then the cell's.
    states: usize,
    auxiliary: Option<usize>,
    norms: Option<usize>,
}

/// The element types of a step. They are all float, or else as fine as in the integer kernel.
struct Precision {
    gate: Element,
    /// Of the state's share in a gate. With twice the gate's range, it saturates only where their sum does.
    recurrent: Element,
    fraction: Element,
    hidden: Element,
    activation: Unary,
}

/// What the gates of one step read.
struct Step {
    input: Val,
    auxiliary: Option<Val>,
    output: Val,
}

impl Layer {
    fn input_weights(&self, gate: Gate) -> usize {
        self.weights + gate as usize
    }

    fn recurrent_weights(&self, gate: Gate) -> usize {
        self.weights + 4 + gate as usize
    }

    /// The cell gate has none.
    fn peephole(&self, gate: Gate) -> Option<usize> {
        (gate != Gate::Cell).then_some(self.weights + 8 + (gate as usize).min(2))
    }

    fn bias(&self, gate: Gate) -> usize {
        self.weights + 11 + gate as usize
    }

    /// Its bias follows it.
    fn projection(&self) -> usize {
        self.weights + 15
    }

    fn run(&self, cx: &mut Lowering<'_>, pass: Pass) -> Result<Val> {
        let precision = self.precision(cx, pass.input)?;
        let (mut output, mut cell) = (pass.state(cx, self.states)?, pass.state(cx, self.states + 1)?);
        let pass = Pass { input: widened(cx, pass.input)?, ..pass };
        let outputs = pass.unroll(cx, |cx, input, auxiliary| {
            let step = Step { input, auxiliary, output: widened(cx, output)? };
            cell = self.next_cell(cx, &precision, &step, cell)?;
            let (next, element) = (self.next_output(cx, &precision, &step, cell)?, cx.element(output));
            output = cx.relabel_as(next, &element)?;
            Ok(output)
        })?;
        store(cx, self.states, output)?;
        store(cx, self.states + 1, cell)?;
        Ok(outputs)
    }

    fn precision(&self, cx: &Lowering<'_>, input: Val) -> Result<Precision> {
        if cx.ty(input).dtype() == F32 {
            // Without an activation, the kernel reads a buffer that it has not filled.
            let Some(activation) = recurrent::activation(cx)? else { unsupported!("an LSTM without an activation") };
            if cx.node.flag(DIAGONAL.name) && cx.operand_element(self.recurrent_weights(Gate::Output))?.is_quantized() {
                unsupported!("quantized diagonal weights");
            }
            let [gate, recurrent, fraction, hidden] = [F32; 4].map(Element::from);
            return Ok(Precision { gate, recurrent, fraction, hidden, activation });
        }
        let mut extras = self.peephole(Gate::Output).into_iter().chain([self.projection()]);
        let is_plain = self.norms.is_none() && !extras.any(|position| cx.has(position));
        let is_usual = cx.ty(input).dtype() == I8 && cx.operand_type(self.states + 1)?.dtype() == I16;
        if !is_plain || !is_usual || cx.node.implicit_inputs != 5 {
            unsupported!("an integer LSTM other than int8 without peepholes, projection or layer normalization");
        }
        let [gate, recurrent] = [GATE_SCALE, 2.0 * GATE_SCALE].map(|scale| Element::quantized(I16, scale, 0));
        let hidden = cx.operand_element(cx.node.inputs.len() - 1)?.clone();
        Ok(Precision { gate, recurrent, fraction: fraction(I16), hidden, activation: Unary::Tanh })
    }

    fn next_cell(&self, cx: &mut Lowering<'_>, precision: &Precision, step: &Step, cell: Val) -> Result<Val> {
        let forget = self.gate(cx, precision, step, Gate::Forget, cell)?;
        let admit = if cx.has(self.input_weights(Gate::Input)) {
            self.gate(cx, precision, step, Gate::Input, cell)?
        } else {
            let one = cx.scalar_like(forget, 1.0)?;
            cx.binary(Binary::Sub, one, forget)?
        };
        let (candidate, element) = (self.gate(cx, precision, step, Gate::Cell, cell)?, cx.element(cell));
        let kept = cx.emit_as(Op::Binary(Binary::Mul), &[forget, cell], element.clone())?;
        let added = cx.emit_as(Op::Binary(Binary::Mul), &[admit, candidate], element)?;
        let next = cx.binary(Binary::Add, kept, added)?;
        clipped(cx, next, CELL_CLIP)
    }

    fn next_output(&self, cx: &mut Lowering<'_>, precision: &Precision, step: &Step, cell: Val) -> Result<Val> {
        let gate = self.gate(cx, precision, step, Gate::Output, cell)?;
        let squashed = squash(cx, precision, precision.activation, cell)?;
        let hidden = cx.binary(Binary::Mul, gate, squashed)?;
        let hidden = cx.convert(hidden, precision.hidden.clone())?;
        if !cx.has(self.projection()) {
            return Ok(hidden);
        }
        let bias = cx.optional(self.projection() + 1)?;
        let projected = linear(cx, hidden, self.projection(), bias, F32.into())?;
        clipped(cx, projected, PROJECTION_CLIP)
    }

    fn gate(&self, cx: &mut Lowering<'_>, precision: &Precision, step: &Step, gate: Gate, cell: Val) -> Result<Val> {
        let weights = cx.operand(self.input_weights(gate))?;
        let bias = summed_bias(cx, step.input, weights, self.bias(gate))?;
        let early_bias = bias.filter(|_| self.norms.is_none());
        let mut sum = linear(cx, step.input, self.input_weights(gate), early_bias, precision.gate.clone())?;
        let mut terms = Vec::new();
        if let Some((auxiliary, first)) = step.auxiliary.zip(self.auxiliary) {
            terms.push(linear(cx, auxiliary, first + gate as usize, None, F32.into())?);
        }
        terms.push(match cx.node.flag(DIAGONAL.name) {
            true => scaled(cx, step.output, self.recurrent_weights(gate))?,
            false => linear(cx, step.output, self.recurrent_weights(gate), None, precision.recurrent.clone())?,
        });
        if let Some(position) = self.peephole(gate).filter(|&position| cx.has(position)) {
            terms.push(scaled(cx, cell, position)?);
        }
        for term in terms {
            sum = cx.binary(Binary::Add, sum, term)?;
        }
        if let Some(first) = self.norms {
            sum = normalized(cx, sum).and_then(|normal| scaled(cx, normal, first + gate as usize))?;
            sum = bias.map_or(Ok(sum), |bias| cx.binary(Binary::Add, sum, bias))?;
        }
        squash(cx, precision, if gate == Gate::Cell { precision.activation } else { Unary::Logistic }, sum)
    }
}

/// The same numbers as int16, since no kernel for a matrix product goes from int8 to int16.
fn widened(cx: &mut Lowering<'_>, x: Val) -> Result<Val> {
    cx.element(x).per_tensor().map_or(Ok(x), |(scale, _)| cx.convert(x, Element::quantized(I16, scale, 0)))
}

fn squash(cx: &mut Lowering<'_>, precision: &Precision, activation: Unary, x: Val) -> Result<Val> {
    cx.emit_as(Op::Unary(activation), &[x], precision.fraction.clone())
}

/// `x` times the vector at `position`.
fn scaled(cx: &mut Lowering<'_>, x: Val, position: usize) -> Result<Val> {
    let factors = cx.operand(position).and_then(|factors| cx.convert(factors, F32))?;
    cx.binary(Binary::Mul, x, factors)
}

/// A limit of zero is none. The integer kernel rounds its limit down.
fn clipped(cx: &mut Lowering<'_>, x: Val, option: Field) -> Result<Val> {
    let given = cx.node.float(option.name);
    let high = cx.element(x).per_tensor().map_or(given, |(scale, _)| (given / scale as f32).trunc() * scale as f32);
    if high > 0.0 { cx.unary(Unary::Clamp { low: -high, high }, x) } else { Ok(x) }
}

fn normalized(cx: &mut Lowering<'_>, x: Val) -> Result<Val> {
    const EPSILON: f64 = 1e-8;
    let mean = || Op::Reduce { kind: Reduction::Mean, axes: vec![1], keep_dims: true };
    let centre = cx.emit(mean(), &[x])?;
    let centred = cx.binary(Binary::Sub, x, centre)?;
    let squares = cx.unary(Unary::Square, centred)?;
    let variance = cx.emit(mean(), &[squares]).and_then(|variance| cx.with_scalar(Binary::Add, variance, EPSILON))?;
    let factor = cx.unary(Unary::Rsqrt, variance)?;
    cx.binary(Binary::Mul, centred, factor)
}
