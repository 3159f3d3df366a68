//! Weights that a plan takes in another form than the ops say, against the ops one by one.

use inseam_ir::{Bytes, Granularity, Graph, GraphId, Module, Node, Quantization, ValueId};
use inseam_ops::{Activations, Binary, WindowAxis};

use super::interpreter::Toy;
use super::*;
use crate::Interpreter;

/// A graph of one input, and the value that each of its ops has on that.
struct Net {
    graph: Graph,
    ops: Vec<Op>,
    input: Tensor,
}

type Known = (ValueId, Tensor);

impl Net {
    fn new(input: Tensor) -> (Net, Known) {
        let mut graph = Graph::new("");
        let id = graph.add_input("x", input.ty());
        (Net { graph, ops: Vec::new(), input: input.clone() }, (id, input))
    }

    fn constant(&mut self, tensor: Tensor) -> Known {
        (self.graph.add_constant(&tensor), tensor)
    }

    fn op(&mut self, op: Op, operands: &[&Known]) -> Known {
        self.op_as(op, operands, None)
    }

    fn op_as(&mut self, op: Op, operands: &[&Known], element: Option<Element>) -> Known {
        let result = try_as(op.clone(), &Vec::from_iter(operands.iter().map(|(_, tensor)| tensor)), element).unwrap();
        let node = Node::new(self.ops.len().to_string(), operands.iter().map(|(id, _)| *id));
        self.ops.push(op);
        (self.graph.add_op(node, [result.ty()])[0], result)
    }

    /// Returns the bytes that the kernels wrote while the weights were streamed.
    fn check(mut self, outputs: &[&Known]) -> u64 {
        self.graph.set_outputs(outputs.iter().map(|(id, _)| *id).collect());
        let (module, dialect) = (Module::new(self.graph), Toy(self.ops));
        let held = Interpreter::new(&module, &dialect).run(GraphId::MAIN, std::slice::from_ref(&self.input)).unwrap();
        assert!(held.iter().eq(outputs.iter().map(|(_, tensor)| tensor)), "{:?}", dialect.0);
        let work = [Choice::Narrow, Choice::Portable, Choice::PortableWide, Choice::Best].map(|choice| {
            CHOICE.set(choice);
            let mut interpreter = Interpreter::new(&module, &dialect).with_streamed_weights();
            let found = interpreter.run(GraphId::MAIN, std::slice::from_ref(&self.input)).unwrap();
            assert!(found.iter().eq(outputs.iter().map(|(_, tensor)| tensor)), "{choice:?}: {:?}", dialect.0);
            interpreter.work()
        });
        work[0]
    }
}

fn gather(axis: usize) -> Op {
    Op::Gather { axis, batch_dims: 0 }
}

#[test]
fn only_the_rows_that_are_looked_up_are_scaled() {
    let rng = &mut Rng::with_seed(0);
    for (axis, row) in [(0, 40), (1, 500)] {
        let (mut net, indices) = Net::new(ints(&[1, 3], &[7, 0, 39]));
        let [table, scale] = [&[500, 40][..], &[]].map(|shape| net.constant(noise(rng, shape)));
        let scaled = net.op(Op::Binary(Binary::Div), &[&scale, &table]);
        let rows = net.op(gather(axis), &[&scaled, &indices]);
        assert_eq!(net.check(&[&rows]), 2 * 3 * row * 4);
    }
}

#[test]
fn a_table_may_be_prepared_by_several_ops() {
    let (rng, (mut net, indices)) = (&mut Rng::with_seed(4), Net::new(ints(&[3], &[7, 0, 499])));
    let [table, zero, scale] = [&[500, 40][..], &[], &[]].map(|shape| net.constant(noise(rng, shape)));
    let centred = net.op(Op::Binary(Binary::Sub), &[&table, &zero]);
    let scaled = net.op(Op::Binary(Binary::Mul), &[&centred, &scale]);
    let rows = net.op(gather(0), &[&scaled, &indices]);
    assert_eq!(net.check(&[&rows]), 3 * 3 * 40 * 4);
}

#[test]
fn peaks_are_measured_on_the_rows_that_are_looked_up_and_not_on_their_table() {
    let (rng, (mut net, indices)) = (&mut Rng::with_seed(4), Net::new(ints(&[3], &[7, 0, 499])));
    let [table, zero, scale] = [&[500, 40][..], &[], &[]].map(|shape| net.constant(noise(rng, shape)));
    let centred = net.op(Op::Binary(Binary::Sub), &[&table, &zero]);
    let scaled = net.op(Op::Binary(Binary::Mul), &[&centred, &scale]);
    let (id, rows) = net.op(gather(0), &[&scaled, &indices]);
    net.graph.set_outputs(vec![id]);
    let (module, dialect) = (Module::new(net.graph), Toy(net.ops));
    let mut interpreter = Interpreter::new(&module, &dialect).with_peaks();
    interpreter.run(GraphId::MAIN, &[net.input]).unwrap();
    assert_eq!(interpreter.take_peaks(), [((GraphId::MAIN, id), crate::peak(&rows))].into());
    assert_eq!(interpreter.work(), 3 * 3 * 40 * 4);
}

#[test]
fn folded_weights_last_as_long_as_anything_reads_them() {
    let (mut net, x) = Net::new(floats(&[], &[2.0]));
    let mut forms = vec![net.constant(Tensor::filled(DType::F32, vec![1 << 20], 3.0))];
    let mut early = None;
    for step in 0..5 {
        forms.push(net.op(Op::Binary(Binary::Add), &[&forms[step], &forms[step]]));
        early.get_or_insert_with(|| net.op(Op::Binary(Binary::Mul), &[&x, &forms[1]]));
    }
    let late = net.op(Op::Binary(Binary::Mul), &[&x, &forms[2]]);
    net.check(&[&early.unwrap(), &late, &forms[3], &forms[5]]);
}

#[test]
fn a_gather_moves_above_no_op_that_others_read_or_that_goes_by_position() {
    let rng = &mut Rng::with_seed(1);
    let (whole, picked) = (6 * 5 * 4, 2 * 5 * 4);
    for (term, is_read, work) in
        [(&[][..], false, 3 * picked), (&[], true, 2 * whole + picked), (&[6, 1], false, whole + 2 * picked)]
    {
        let (mut net, x) = Net::new(noise(rng, &[6, 5]));
        let [term, factor, indices] =
            [noise(rng, term), noise(rng, &[1]), ints(&[2], &[4, 1])].map(|it| net.constant(it));
        let sum = net.op(Op::Binary(Binary::Sub), &[&x, &term]);
        let product = net.op(Op::Binary(Binary::Mul), &[&factor, &sum]);
        let rows = net.op(gather(0), &[&product, &indices]);
        assert_eq!(net.check(&[&rows, &product][..1 + usize::from(is_read)]), work);
    }
}

#[test]
fn a_filter_with_its_taps_last_is_packed_without_a_transpose() {
    let rng = &mut Rng::with_seed(2);
    for (columns, groups, sizes) in [(64, 1, &[7][..]), (37, 1, &[3, 3]), (90, 2, &[2, 5]), (3, 1, &[200])] {
        let (channels, rank) = (50, sizes.len() + 2);
        let lengths = Vec::from_iter(sizes.iter().map(|size| size + 1));
        // The filter is the input, and so a variable to the plan, as a streamed one is.
        let (mut net, stored) = Net::new(noise(rng, &[&[columns, channels / groups], sizes].concat()));
        let x = net.constant(noise(rng, &[&[1], &lengths[..], &[channels]].concat()));
        let order = Vec::from_iter([0].into_iter().chain(2..rank).chain([1]));
        let window =
            sizes.iter().map(|&size| WindowAxis { size: size as i64, stride: 1, dilation: 1, before: 1, after: 0 });
        let conv = Op::Conv { window: window.collect(), groups, activations: Activations::AsGiven };
        let filter = net.op(Op::Transpose(order), &[&stored]);
        let y = net.op(conv, &[&x, &filter]);
        assert_eq!(net.check(&[&y]), y.1.bytes().len() as u64);
    }
}

#[test]
fn streamed_weights_may_lie_at_any_address() {
    let rng = &mut Rng::with_seed(3);
    for is_transposed in [false, true] {
        let (mut net, x) = Net::new(noise(rng, &[3, 131]));
        let shifted = Bytes::from([&[0], &noise(rng, &[131, 131]).bytes()[..]].concat()).slice(1..);
        let weights = net.constant(Tensor::from_bytes(DType::F32, vec![131, 131], shifted).unwrap());
        let y = net.op(super::contractions::matmul(false, is_transposed, Activations::AsGiven), &[&x, &weights]);
        assert_eq!(net.check(&[&y]), 3 * 131 * 4);
    }
}

#[test]
fn so_may_tables_of_integers_and_indices() {
    let rng = &mut Rng::with_seed(4);
    let shifted = |values: &[i64]| {
        let bytes = Bytes::from([&[0], &ints(&[values.len()], values).bytes()[..]].concat()).slice(1..);
        Tensor::from_bytes(DType::I32, vec![values.len()], bytes).unwrap()
    };
    let numbers = Vec::from_iter((0..20_000).map(|_| rng.i64(0..3)));
    let (mut net, x) = Net::new(ints(&[3], &[7, 19_999, 0]));
    let large = net.constant(shifted(&numbers));
    let (rows, picked) = (net.op(gather(0), &[&large, &x]), net.op(gather(0), &[&x, &large]));
    net.check(&[&rows, &picked]);
}

/// Weights that are held are packed. With so few rows, streamed ones are read where they lie.
#[test]
fn streamed_weights_give_the_bits_of_packed_ones() {
    let (rng, activations) = (&mut Rng::with_seed(12), Activations::AsGiven);
    for round in 0..20 {
        let (rows, columns, depth) = (rng.usize(1..=[9, 36][round % 2]), rng.usize(80..150), rng.usize(205..240));
        let (size, stride, dilation) = (rng.i64(1..=3), rng.i64(1..=2), rng.i64(1..=2));
        let window = vec![WindowAxis { size, stride, dilation, before: 2, after: 2 }];
        let (filter, product) = (vec![columns, depth, size as usize], super::contractions::matmul);
        let (op, input, weights) = match round / 2 % 5 {
            0 => (product(false, false, activations), vec![rows, depth], vec![depth, columns]),
            1 => (product(true, false, activations), vec![depth, rows], vec![depth, columns]),
            2 => (product(false, true, activations), vec![2, rows.div_ceil(2), depth], vec![columns, depth]),
            3 => (Op::ConvTranspose { window, groups: 1, activations }, vec![1, 5 + rows / 4, depth], filter),
            _ => (Op::Conv { window, groups: 1, activations }, vec![1, rows, depth], filter),
        };
        let (mut net, x) = Net::new(noise(rng, &input));
        let [mut weights, bias] = [weights, vec![columns]].map(|shape| noise(rng, &shape));
        if weights.shape().len() == 3 {
            weights = run(Op::Transpose(vec![0, 2, 1]), &[&weights]);
        }
        let [weights, bias] = [weights, bias].map(|tensor| net.constant(tensor));
        let y = net.op(op, &[&x, &weights, &bias]);
        net.check(&[&y]);
    }
}

#[test]
fn streamed_bytes_give_the_sums_of_packed_ones() {
    let rng = &mut Rng::with_seed(13);
    for round in 0..8 {
        let (rows, columns, depth) = (rng.usize(1..40), rng.usize(200..240), 2 * rng.usize(170..200) + round / 7);
        let (dtype, count) = ([DType::U8, DType::I8][round % 2], [1, columns][round / 2 % 2]);
        let (low, high) = dtype.bounds().unwrap();
        let zero_points = Vec::from_iter((0..count).map(|_| rng.i64(low..=high)));
        let granularity = if count == 1 { Granularity::Tensor } else { Granularity::Axis(1) };
        let element =
            Element::with_quantization(dtype, Quantization { scales: vec![1.0; count], zero_points, granularity });
        let (mut net, x) = Net::new(random(rng, Element::quantized(DType::I16, 1.0, 0), &[rows, depth]));
        let weights = net.constant(random(rng, element, &[depth, columns]));
        let y = net.op_as(
            super::contractions::matmul(false, false, Activations::AsGiven),
            &[&x, &weights],
            Some(DType::I32.into()),
        );
        net.check(&[&y]);
    }
}

#[test]
fn weights_that_other_ops_widen_and_transpose_are_streamed_too() {
    let (rng, activations) = (&mut Rng::with_seed(14), Activations::AsGiven);
    let work = |rng: &mut Rng, dtype: DType| {
        let (mut net, x) = Net::new(noise(rng, &[3, 300]));
        let stored = net.constant(random(rng, dtype, &[250, 300]));
        let wide = net.op_as(Op::Cast, &[&stored], Some(DType::F32.into()));
        let weights = net.op(Op::Transpose(vec![1, 0]), &[&wide]);
        let y = net.op(super::contractions::matmul(false, false, activations), &[&x, &weights]);
        net.check(&[&y])
    };
    // Nothing is written for the transpose. A type without vector kernels is widened once, as the plan is made.
    assert_eq!([work(rng, DType::I8), work(rng, DType::I64)], [(300 + 3) * 250 * 4, 3 * 250 * 4]);
}

#[test]
fn ops_on_constants_wait_for_their_first_reader() {
    let (mut net, x) = Net::new(floats(&[], &[2.0]));
    let (constant, add) = (net.constant(floats(&[], &[3.0])), || Op::Binary(Binary::Add));
    let [early, late, _unread] = [(); 3].map(|()| net.op(add(), &[&constant, &constant]));
    let derived = net.op(add(), &[&late, &early]);
    let first = net.op(add(), &[&x, &early]);
    net.op(add(), &[&first, &derived]);
    let nodes = crate::sequence::Sequence::new(&net.graph, &[]).nodes;
    assert_eq!(Vec::from_iter(nodes.into_iter().map(|id| &*net.graph[id].op)), ["0", "4", "1", "3", "5", "2"]);
}
