//! Simple recurrent layers, and the unrolling that they share with LSTMs.

use inseam_ops::Activations;

use super::meaning::{clamp_named, divided, fixed};
use super::prelude::*;
use super::weights::{ASYMMETRIC, activations};

pub const TIME_MAJOR: Field = flag("time_major");
pub const MERGE: Field = flag("merge_outputs");

/// A longer sequence would make a program too large to be of use.
const MAX_STEPS: i64 = 1 << 14;

pub fn ops() -> Vec<OpDef> {
    let hybrid = || [when(3, "2.3", |n| is_asymmetric_hybrid(n, 1)), when(2, "1.14", |n| is_hybrid(n, 1))];
    let forward = |cx: &mut Lowering<'_>| cx.operand(0).and_then(|x| rnn(cx, 1, Pass::forward(x), None));
    vec![
        op(24, "RNN", 5..=5, "1.5").options(7, &[ACTIVATION, ASYMMETRIC]).effects().versions(hybrid()).means(forward),
        op(35, "UNIDIRECTIONAL_SEQUENCE_RNN", 5..=5, "1.14")
            .options(31, &[TIME_MAJOR, ACTIVATION, ASYMMETRIC])
            .effects()
            .versions(hybrid())
            .means(forward),
        op(46, "BIDIRECTIONAL_SEQUENCE_RNN", 12..=12, "1.14")
            .options(70, &[TIME_MAJOR, ACTIVATION, MERGE, ASYMMETRIC])
            .effects()
            .versions(hybrid())
            .means_all(|cx| {
                // In these forms the runtime's kernels mix up their buffers.
                let is_hybrid = cx.operand_element(1)?.is_quantized();
                let is_unreliable = if cx.node.flag(TIME_MAJOR.name) { is_hybrid } else { cx.has(9) && !cx.has(10) };
                if is_unreliable {
                    unsupported!("this form of {}", cx.node.op);
                }
                let [forward, backward] = Pass::both(cx, 9, 10)?;
                let outputs = [rnn(cx, 1, forward, Some(10))?, rnn(cx, 5, backward, Some(11))?];
                merged(cx, outputs)
            }),
        op(27, "SVDF", 5..=5, "1.5")
            .options(6, const { &[int("rank"), ACTIVATION, ASYMMETRIC] })
            .effects()
            .versions([
                typed(3, "2.2", &[I8]),
                when(4, "2.3", |n| is_asymmetric_hybrid(n, 1)),
                when(2, "1.14", |n| is_hybrid(n, 1)),
            ])
            .means(svdf),
    ]
}

/// Floats meet int8 weights, of which there are some at `position`.
pub fn is_hybrid(n: &Usage<'_>, position: usize) -> bool {
    n.gives(&[F32]) && n.is(position, &[I8])
}

pub fn is_asymmetric_hybrid(n: &Usage<'_>, position: usize) -> bool {
    is_hybrid(n, position) && n.node.flag(ASYMMETRIC.name)
}

/// One run over a sequence.
#[derive(Clone, Copy)]
pub struct Pass {
    pub input: Val,
    /// A second sequence, with weights of its own.
    pub auxiliary: Option<Val>,
    pub backward: bool,
}

impl Pass {
    pub fn forward(input: Val) -> Pass {
        Pass { input, auxiliary: None, backward: false }
    }

    /// The passes of a bidirectional layer. An auxiliary input without weights is the input of the backward pass.
    pub fn both(cx: &mut Lowering<'_>, auxiliary: usize, weights: usize) -> Result<[Pass; 2]> {
        let (input, auxiliary) = (cx.operand(0)?, cx.optional(auxiliary)?);
        Ok(match cx.has(weights) {
            true => [false, true].map(|backward| Pass { input, auxiliary, backward }),
            false => [Pass::forward(input), Pass { backward: true, ..Pass::forward(auxiliary.unwrap_or(input)) }],
        })
    }

    /// The axis of time. An input of rank 2 is a single step.
    fn time_axis(&self, cx: &Lowering<'_>) -> Result<Option<usize>> {
        require!((2..=3).contains(&cx.rank(self.input)), "its input cannot be {}", cx.ty(self.input));
        let is_time_major = cx.node.option(TIME_MAJOR.name).is_none() || cx.node.flag(TIME_MAJOR.name);
        Ok((cx.rank(self.input) == 3).then_some(usize::from(!is_time_major)))
    }

    /// The state at `position` as a matrix with a row for each sequence of the batch.
    pub fn state(&self, cx: &mut Lowering<'_>, position: usize) -> Result<Val> {
        let batch = cx.dims(self.input)[usize::from(self.time_axis(cx)? == Some(0))].clone();
        let state = cx.operand(position)?;
        require!(cx.tensor(state).is_none(), "its state cannot be a constant");
        if cx.rank(state) == 2 && cx.dims(state)[0].may_equal(&batch) {
            return Ok(state);
        }
        let width = divided(&Dim::product(cx.ty(state).dims()), &batch)?;
        cx.reshape(state, [batch, width])
    }

    /// Calls `step` with the input and the auxiliary input at each time, and joins what it returns.
    pub fn unroll(
        &self,
        cx: &mut Lowering<'_>,
        mut step: impl FnMut(&mut Lowering<'_>, Val, Option<Val>) -> Result<Val>,
    ) -> Result<Val> {
        let Some(axis) = self.time_axis(cx)? else { return step(cx, self.input, self.auxiliary) };
        let steps = fixed(&cx.dims(self.input)[axis])?;
        if !(1..=MAX_STEPS).contains(&steps) {
            unsupported!("a sequence of {steps} steps");
        }
        let mut outputs = vec![self.input; steps as usize];
        for count in 0..outputs.len() {
            let time = if self.backward { outputs.len() - 1 - count } else { count };
            let input = cx.element_at(self.input, axis, time)?;
            let auxiliary = self.auxiliary.map(|auxiliary| cx.element_at(auxiliary, axis, time)).transpose()?;
            outputs[time] = step(cx, input, auxiliary)?;
        }
        cx.stack(&outputs, axis)
    }
}

/// The results of a bidirectional layer.
pub fn merged(cx: &mut Lowering<'_>, outputs: [Val; 2]) -> Result<Vec<Val>> {
    let last = cx.rank(outputs[0]) - 1;
    if cx.node.flag(MERGE.name) { Ok(vec![cx.concat(&outputs, last)?]) } else { Ok(outputs.to_vec()) }
}

pub fn store(cx: &mut Lowering<'_>, position: usize, value: Val) -> Result<()> {
    let state = cx.operand(position)?;
    let (dims, element) = (cx.dims(state), cx.element(state));
    let value = if cx.rank(value) == dims.len() && cx.ty(value).shape_may_equal(cx.ty(state)) {
        value
    } else {
        cx.reshape(value, dims)?
    };
    let value = cx.relabel_as(value, &element)?;
    cx.emit_declared(Op::Store, &[state, value], Vec::new());
    Ok(())
}

/// `x` times the transpose of the weights at `position`, plus a bias.
pub fn linear(cx: &mut Lowering<'_>, x: Val, position: usize, bias: Option<Val>, element: Element) -> Result<Val> {
    let weights = cx.operand(position)?;
    require!(cx.rank(weights) == 2, "its weights cannot be {}", cx.ty(weights));
    let activations = activations(&cx.element(x), &cx.element(weights), cx.node.flag(ASYMMETRIC.name))?;
    let operands: Vec<Val> = [x, weights].into_iter().chain(bias).collect();
    let rescaling = inseam_ops::Rescaling::default();
    cx.emit_as(Op::MatMul { transpose_lhs: false, transpose_rhs: true, activations, rescaling }, &operands, element)
}

/// Unlike other ops, recurrent ones honour every activation.
pub fn activation(cx: &Lowering<'_>) -> Result<Option<Unary>> {
    match cx.node.word(ACTIVATION.name) {
        "NONE" => Ok(None),
        "TANH" => Ok(Some(Unary::Tanh)),
        other => clamp_named(other).map(Some).ok_or_else(|| Undefined::Unsupported(format!("the activation {other}"))),
    }
}

fn activated(cx: &mut Lowering<'_>, x: Val) -> Result<Val> {
    activation(cx)?.map_or(Ok(x), |activation| cx.unary(activation, x))
}

/// From `first` on, the operands are the input's weights, the state's weights, the bias and the state.
fn rnn(cx: &mut Lowering<'_>, first: usize, pass: Pass, auxiliary_weights: Option<usize>) -> Result<Val> {
    require!(cx.ty(pass.input).dtype() == F32, "it takes floats");
    let (bias, mut state) = (cx.operand(first + 2)?, pass.state(cx, first + 3)?);
    let output = pass.unroll(cx, |cx, x, auxiliary| {
        let mut sum = linear(cx, x, first, Some(bias), F32.into())?;
        for (term, weights) in auxiliary.zip(auxiliary_weights).into_iter().chain([(state, first + 1)]) {
            let product = linear(cx, term, weights, None, F32.into())?;
            sum = cx.binary(Binary::Add, sum, product)?;
        }
        state = activated(cx, sum)?;
        Ok(state)
    })?;
    store(cx, first + 3, state).map(|()| output)
}

/// Each filter keeps its last few responses, and each unit weighs the memories of `rank` filters.
fn svdf(cx: &mut Lowering<'_>) -> Result<Val> {
    let (x, weights, bias, state) = (cx.operand(0)?, cx.operand(2)?, cx.optional(3)?, cx.operand(4)?);
    let ([batch, _], [filters, memory]) = (&cx.dims(x)[..], &cx.dims(weights)[..]) else {
        return Err(Undefined::Invalid("its input and weights must be matrices".into()));
    };
    let (units, one) = (divided(filters, &cx.node.int("rank").into())?, Dim::Fixed(1));
    let span = memory.clone() * cx.node.int("rank");
    let responses = linear(cx, x, 1, None, cx.element(state))?;
    let newest = cx.reshape(responses, [batch.clone(), filters.clone(), one.clone()])?;
    let older = cx.reshape(state, [batch.clone(), filters.clone(), memory.clone()])?;
    let older = cx.slice_axis(older, 2, SliceAxis::range(1, memory.clone() - 1))?;
    let memories = if memory.is(1) { newest } else { cx.concat(&[older, newest], 2)? };
    store(cx, 4, memories)?;
    if cx.ty(x).element.is_quantized() {
        // A convolution in groups sums exactly and rounds once. This kernel applies no activation.
        let image =
            cx.reshape(memories, [batch.clone(), one.clone(), one.clone(), filters.clone() * memory.clone()])?;
        let filter = cx.reshape(weights, [units.clone(), one.clone(), one, span])?;
        let (window, groups) = (vec![super::window::checked_axis(1, 1, 1)?; 2], fixed(&units)? as usize);
        let (operands, element) = (Vec::from_iter([image, filter].into_iter().chain(bias)), cx.result_element(x));
        let y = cx.emit_as(Op::Conv { window, groups, activations: Activations::AsGiven }, &operands, element)?;
        return cx.reshape(y, [batch.clone(), units]);
    }
    let weights = cx.convert(weights, F32)?;
    let products = cx.binary(Binary::Mul, memories, weights)?;
    let products = cx.reshape(products, [batch.clone(), units, span])?;
    let sums = cx.emit(Op::Reduce { kind: Reduction::Sum, axes: vec![2], keep_dims: false }, &[products])?;
    let y = bias.map_or(Ok(sums), |bias| cx.binary(Binary::Add, sums, bias))?;
    activated(cx, y)
}
