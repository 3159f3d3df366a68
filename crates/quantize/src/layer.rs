//! A convolution or a matrix product with constant weights, seen as matrices whatever its format.

use inseam_ir::{DType, Graph, NodeId, Tensor, ValueId, row_major_strides};
use inseam_ops::{Dialect, Fact, Op, Program, Source, Unary, Val, WindowAxis, lower};

use crate::network::{constant, meaning};

/// Positions up to this are exact as float32.
const MAX_WEIGHTS: usize = 1 << 24;
const CHANNEL_BAND: usize = 16;

/// Each of its `groups` has a matrix with a row of `depth` weights for each of its outputs.
#[derive(Clone)]
pub(crate) struct Layer {
    pub node: NodeId,
    pub input: ValueId,
    /// Positions among the node's operands. The bias may be absent, and is `None` if the op takes none.
    pub weights: usize,
    pub bias: Option<usize>,
    pub outputs: usize,
    pub groups: usize,
    pub depth: usize,
    /// The channels that each group reads. They are the innermost part of a row.
    pub channels: usize,
    /// The axis of the stored weights that counts the outputs, if one does.
    pub axis: Option<usize>,
    /// Counted from the end, the axes of the input and of the result that hold the channels.
    pub channel_axes: (usize, usize),
    /// The clamp that the op applies.
    pub clamp: Option<(f32, f32)>,
    /// For each element of the matrices, its position in the stored weights.
    order: Vec<u32>,
    /// What brings the input's channels last.
    transpose: Option<Vec<usize>>,
    /// Empty for a matrix product.
    window: Vec<WindowAxis>,
    is_transposed: bool,
}

impl Layer {
    pub fn of(dialect: &dyn Dialect, graph: &Graph, id: NodeId) -> Option<Layer> {
        let node = &graph[id];
        let is_product = |op: &Op| matches!(op, Op::Conv { .. } | Op::ConvTranspose { .. } | Op::MatMul { .. });
        meaning(dialect, graph, id)?.instrs().iter().find(|instr| is_product(&instr.op))?;
        let floats = |position: usize| node.input(position).filter(|&value| graph[value].ty.dtype() == DType::F32);
        let stored = graph[floats(1)?]
            .tensor()
            .filter(|it| (1..=MAX_WEIGHTS).contains(&it.element_count()) && it.is_finite())?;
        let position = (0..node.inputs.len()).find(|&at| floats(at).is_some_and(|value| !graph.is_constant(value)))?;

        // Weights that hold their own positions show where each goes.
        let positions = Tensor::from_vec(
            DType::F32,
            stored.shape().to_vec(),
            Vec::from_iter((0..stored.element_count()).map(|at| at as f32)),
        );
        let mut facts = Vec::from_iter(node.inputs.iter().map(|input| input.map(|value| Fact::from(&graph[value]))));
        facts[1] = Some(Fact::from(&positions));
        let declared = Vec::from_iter(node.outputs.iter().map(|&value| graph[value].ty.clone()));
        let program = lower(dialect, node, &facts, &declared).ok().filter(|it| it.operands == [position])?.program;
        let is_plain = |op: &Op| {
            is_product(op)
                || matches!(
                    op,
                    Op::Reshape(_)
                        | Op::Transpose(_)
                        | Op::Unary(Unary::Clamp { .. })
                        | Op::Binary(inseam_ops::Binary::Add)
                )
        };
        let [product] = Vec::from_iter(program.instrs().iter().filter(|instr| is_product(&instr.op)))[..] else {
            return None;
        };
        (program.instrs().iter().all(|instr| is_plain(&instr.op)) && declared.len() == 1).then_some(())?;
        let filter = evaluated(&program, product.operands[1])?;
        let (filter, window, groups) = match &product.op {
            Op::Conv { window, groups, .. } | Op::ConvTranspose { window, groups, .. } => {
                (filter, window.clone(), *groups)
            }
            Op::MatMul { transpose_lhs: false, transpose_rhs, .. } if filter.shape().len() == 2 => {
                (if *transpose_rhs { filter } else { filter.transposed(&[1, 0]) }, Vec::new(), 1)
            }
            _ => return None,
        };
        let (outputs, channels) = (filter.shape()[0], *filter.shape().last()?);
        let (order, depth) =
            (Vec::from_iter(filter.values::<f32>().iter().map(|&at| at as u32)), filter.element_count() / outputs);
        let transpose =
            match program.producer(product.operands[0]).map(|instr| (&instr.op, program.producer(instr.operands[0]))) {
                Some((Op::Transpose(permutation), None)) => Some(permutation.clone()),
                None | Some((Op::Reshape(_), None)) => None,
                _ => return None,
            };
        let strides = row_major_strides(stored.shape());
        let counts_outputs = |&axis: &usize| {
            let along = |at: u32| at as usize / strides[axis] % stored.shape()[axis];
            stored.shape()[axis] == outputs && order.iter().enumerate().all(|(own, &at)| along(at) == own / depth)
        };
        let bias = Some(position.max(1) + 1)
            .filter(|&at| dialect.schema(&node.op).is_some_and(|schema| schema.operands.contains(&(at + 1))));
        let is_usual = |value: ValueId| graph.is_constant(value) && graph[value].ty.element_count() == Some(outputs);
        bias.and_then(|at| node.input(at)).is_none_or(is_usual).then_some(())?;
        let from_end = |permutation: &[usize], axis: usize| permutation.len() - 1 - axis;
        let moved_back = program
            .instrs()
            .iter()
            .find(|instr| instr.operands == product.results && matches!(instr.op, Op::Transpose(_)));
        let result_axis = match moved_back.map(|instr| &instr.op) {
            Some(Op::Transpose(order)) => from_end(order, order.iter().position(|&axis| axis + 1 == order.len())?),
            _ => 0,
        };
        let clamp = |op: &Op| if let Op::Unary(Unary::Clamp { low, high }) = *op { Some((low, high)) } else { None };
        Some(Layer {
            node: id,
            input: node.input(position)?,
            weights: 1,
            bias,
            outputs,
            groups,
            depth,
            channels,
            axis: (0..strides.len()).find(counts_outputs),
            channel_axes: (transpose.as_ref().map_or(0, |order| from_end(order, order[order.len() - 1])), result_axis),
            clamp: program.instrs().iter().find_map(|instr| clamp(&instr.op)),
            order,
            transpose,
            window,
            is_transposed: matches!(product.op, Op::ConvTranspose { .. }),
        })
    }

    pub fn is_matrix_product(&self) -> bool {
        self.window.is_empty()
    }

    pub fn stored(&self, graph: &Graph) -> Tensor {
        graph[self.node].input(self.weights).and_then(|value| graph[value].tensor()).expect("a layer has weights")
    }

    /// The rows of all groups, one after the other.
    pub fn matrix(&self, graph: &Graph) -> Vec<f32> {
        let stored = self.stored(graph);
        let values = stored.values::<f32>();
        self.order.iter().map(|&at| values[at as usize]).collect()
    }

    pub fn biases(&self, graph: &Graph) -> Vec<f32> {
        let stored = self.bias.and_then(|position| graph[graph[self.node].input(position)?].tensor());
        stored.map_or_else(|| vec![0.0; self.outputs], |tensor| tensor.values::<f32>().into_owned())
    }

    /// The elements of the matrices in the order of the stored weights.
    pub fn in_stored_order<T: Copy + Default>(&self, matrix: &[T]) -> Vec<T> {
        let mut stored = vec![T::default(); matrix.len()];
        self.order.iter().zip(matrix).for_each(|(&at, &weight)| stored[at as usize] = weight);
        stored
    }

    pub fn set(&self, graph: &mut Graph, matrix: &[f32], biases: Vec<f32>) {
        let weights = Tensor::from_vec(DType::F32, self.stored(graph).shape().to_vec(), self.in_stored_order(matrix));
        constant(graph, self.node, self.weights, &weights);
        if let Some(position) = self.bias.filter(|&position| graph[self.node].input(position).is_some()) {
            constant(graph, self.node, position, &Tensor::from_vec(DType::F32, vec![self.outputs], biases));
        }
    }

    /// The first of the input channels that an output reads.
    pub fn first_channel(&self, output: usize) -> usize {
        output / (self.outputs / self.groups) * self.channels
    }

    /// Appends to each group's matrix what its weights meet at up to `count` positions. The same seed picks the same ones.
    pub fn sample_rows(&self, input: &Tensor, count: usize, seed: u64, rows: &mut [Vec<f32>]) {
        // Only some positions are read, so a convolution's input is not transposed, but its strides are.
        let (input, order) = match &self.transpose {
            Some(order) if self.window.is_empty() => (input.transposed(order), Vec::from_iter(0..order.len())),
            order => (input.clone(), order.clone().unwrap_or_else(|| (0..input.shape().len()).collect())),
        };
        let in_order = |lengths: &[usize]| Vec::from_iter(order.iter().map(|&axis| lengths[axis]));
        let (values, shape, width) = (input.values::<f32>(), in_order(input.shape()), self.groups * self.channels);
        let strides = if self.window.is_empty() { vec![width, 1] } else { in_order(&row_major_strides(input.shape())) };
        let (lengths, extents) = match self.window.len() {
            0 => (vec![values.len() / width], vec![values.len() / width]),
            axes => {
                let extent = |(window, &length): (&WindowAxis, &usize)| match self.is_transposed {
                    true => {
                        ((length as i64 - 1) * window.stride + window.extent() - window.before - window.after) as usize
                    }
                    false => window.positions(&length.into()).fixed().unwrap_or(0).max(0) as usize,
                };
                (
                    shape[..=axes].to_vec(),
                    [shape[0]].into_iter().chain(self.window.iter().zip(&shape[1..]).map(extent)).collect(),
                )
            }
        };
        let sizes = Vec::from_iter(self.window.iter().map(|axis| axis.size as usize));
        let (steps, tap_steps) = (row_major_strides(&extents), row_major_strides(&sizes));
        let channel_stride = strides[strides.len() - 1];
        let (all, mut random) = (extents.iter().product::<usize>(), fastrand::Rng::with_seed(seed));
        let (count, mut starts) = (count.min(all), Vec::new());
        for stratum in 0..count {
            let position = random.usize(stratum * all / count..(stratum + 1) * all / count);
            for tap in 0..self.depth / self.channels {
                let source = |(axis, window): (usize, &WindowAxis)| {
                    let (at, tap) = (
                        (position / steps[axis + 1] % extents[axis + 1]) as i64,
                        (tap / tap_steps[axis] % sizes[axis]) as i64,
                    );
                    let source = match self.is_transposed {
                        true => {
                            Some(at + window.before - tap * window.dilation).filter(|it| it % window.stride == 0)?
                                / window.stride
                        }
                        false => at * window.stride + tap * window.dilation - window.before,
                    };
                    usize::try_from(source)
                        .ok()
                        .filter(|&source| source < lengths[axis + 1])
                        .map(|source| source * strides[axis + 1])
                };
                let start = self
                    .window
                    .iter()
                    .enumerate()
                    .map(source)
                    .sum::<Option<usize>>()
                    .map(|it| it + position / steps[0] * strides[0]);
                starts.push(start);
            }
        }
        for (group, rows) in rows.iter_mut().enumerate() {
            let (first, end) = (group * self.channels, rows.len());
            if self.channels == 1 {
                let values = &values[first * channel_stride..];
                rows.extend(starts.iter().map(|start| start.map_or(0.0, |start| values[start])));
                continue;
            }
            rows.resize(end + starts.len() * self.channels, 0.0);
            // Where channels lie apart, a few at a time stay in the cache from one position to the next.
            let band = if channel_stride == 1 { self.channels } else { CHANNEL_BAND };
            for skipped in (0..self.channels).step_by(band) {
                for (run, start) in rows[end..].chunks_mut(self.channels).zip(&starts) {
                    let Some(start) = start else { continue };
                    let sources = &values[start + (first + skipped) * channel_stride..];
                    let run = &mut run[skipped..self.channels.min(skipped + band)];
                    match channel_stride {
                        1 => run.copy_from_slice(&sources[..run.len()]),
                        _ => run.iter_mut().enumerate().for_each(|(at, to)| *to = sources[at * channel_stride]),
                    }
                }
            }
        }
    }
}

/// A value that the program makes by moving one constant.
fn evaluated(program: &Program, val: Val) -> Option<Tensor> {
    match program.source(val) {
        Source::Constant(tensor) => Some(tensor.clone()),
        Source::Input(_) => None,
        Source::Instr(position) => {
            let instr = &program.instrs()[*position];
            let operand = evaluated(program, *instr.operands.first().filter(|_| instr.op.is_movement())?)?;
            inseam_eval::evaluate_op(&instr.op, &[operand], &[program.ty(val).clone()]).ok()?.pop()
        }
    }
}
