//! Meanings against values that are worked by hand.

use inseam_eval::Interpreter;
use inseam_ir::DType::*;
use inseam_ir::{Bytes, Dim, Element, Graph, GraphId, Module, Node, TensorType};
use inseam_ops::{Op, Undefined, add_inferred, lower_node};
use inseam_tflite::Tflite;

use crate::support::*;

fn strided(shape: &[usize], begin: &[i32], end: &[i32], steps: &[i32]) -> Single {
    op("STRIDED_SLICE").input(ramp(shape)).list(begin).list(end).list(steps)
}

fn sliding(name: &str, padding: &str, stride: i32) -> Single {
    op(name).with("padding", padding).with("stride_h", 1).with("stride_w", stride)
}

#[test]
fn a_fused_activation_clamps_the_result() {
    let sum = || op("ADD").input(floats(&[3], &[-4, 1, 9])).constant(floats(&[], &[1]));
    sum().with("fused_activation_function", "RELU6").gives(floats(&[3], &[0, 2, 6]));
    assert!(matches!(sum().with("fused_activation_function", "TANH").inferred(), Err(Undefined::Unsupported(_))));
}

#[test]
fn atan2_does_not_broadcast() {
    let angles = |x| op("ATAN2").input(floats(&[2, 1], &[0, 1])).input(x);
    angles(floats(&[2, 1], &[1, 0])).gives(floats(&[2, 1], &[0.0, std::f32::consts::FRAC_PI_2]));
    for x in [floats(&[1, 1], &[1]), floats(&[2, 2], &[1, 2, 3, 4]), floats(&[], &[1])] {
        assert!(matches!(angles(x).inferred(), Err(Undefined::Unsupported(_))));
    }
}

#[test]
fn kernels_that_ignore_scales_work_on_stored_numbers() {
    let (x, y) = (tensor(int8(0.5, 3), &[2], &[10, -10]), tensor(int8(2.0, 0), &[2], &[5, 5]));
    op("MAXIMUM").input(x.clone()).input(y).gives(tensor(int8(0.5, 3), &[2], &[10, 5]));
    op("NEG").input(x.clone()).gives(tensor(int8(0.5, 3), &[2], &[-10, 10]));
    op("RESHAPE").input(x.clone()).list(&[1, -1]).result(int8(1.0, 0)).gives(tensor(int8(1.0, 0), &[1, 2], &[10, -10]));
    op("PAD").input(x).constant(ints(&[1, 2], &[1, 0])).result(int8(1.0, 7)).gives(tensor(
        int8(1.0, 7),
        &[3],
        &[7, 10, -10],
    ));
}

#[test]
fn uint8_concatenation_rescales() {
    let (fine, coarse) = (Element::quantized(U8, 0.5, 0), Element::quantized(U8, 1.0, 10));
    let joined = op("CONCATENATION").input(tensor(fine.clone(), &[1], &[3])).input(tensor(coarse, &[1], &[14]));
    joined.gives(tensor(fine, &[2], &[3, 8]));
}

#[test]
fn strided_slices_honour_every_mask() {
    strided(&[5], &[-1], &[-9], &[-2]).gives(floats(&[3], &[4, 2, 0]));
    strided(&[5], &[3], &[1], &[1]).gives(floats(&[0], &[0; 0]));
    strided(&[5], &[3], &[1], &[2]).with("begin_mask", 1).with("end_mask", 1).gives(floats(&[3], &[0, 2, 4]));
    strided(&[2, 3], &[-1], &[0], &[1]).with("shrink_axis_mask", 1).gives(floats(&[3], &[3, 4, 5]));
    let after_ellipsis = strided(&[2, 1, 3], &[0, 0, 1], &[0, 0, 2], &[1, 1, 1]).with("ellipsis_mask", 1);
    after_ellipsis.with("new_axis_mask", 2).gives(floats(&[2, 1, 1, 1], &[1, 4]));
    strided(&[5], &[-4], &[2], &[1]).with("offset", true).gives(floats(&[2], &[1, 2]));
}

#[test]
fn splits_and_packs() {
    let parts = [floats(&[2, 1], &[0, 3]), floats(&[2, 2], &[1, 2, 4, 5])];
    op("SPLIT_V").with("num_splits", 2).input(ramp(&[2, 3])).list(&[1, -1]).scalar(-1).gives_all(&parts);
    op("SPLIT").with("num_splits", 2).scalar(0).input(ramp(&[4])).gives_all(&[ramp(&[2]), floats(&[2], &[2, 3])]);
    let columns = [floats(&[2], &[0, 2]), floats(&[2], &[1, 3])];
    op("UNPACK").with("num", 2).with("axis", 1).input(ramp(&[2, 2])).gives_all(&columns);
    let [left, right] = columns;
    op("PACK").with("values_count", 2).with("axis", -1).input(left).input(right).gives(ramp(&[2, 2]));
}

#[test]
fn blocks_move_between_space_depth_and_batch() {
    let deep = floats(&[1, 1, 2, 4], &[0, 1, 4, 5, 2, 3, 6, 7]);
    op("SPACE_TO_DEPTH").with("block_size", 2).input(ramp(&[1, 2, 4, 1])).gives(deep.clone());
    op("DEPTH_TO_SPACE").with("block_size", 2).input(deep).gives(ramp(&[1, 2, 4, 1]));
    let (line, batch, margins) =
        (floats(&[1, 3, 1], &[1, 2, 3]), floats(&[2, 2, 1], &[0, 2, 1, 3]), ints(&[1, 2], &[1, 0]));
    op("SPACE_TO_BATCH_ND").input(line.clone()).list(&[2]).constant(margins.clone()).gives(batch.clone());
    op("BATCH_TO_SPACE_ND").input(batch).list(&[2]).constant(margins).gives(line);
}

#[test]
fn shapes_come_from_options_operands_and_types() {
    op("RESHAPE").with("new_shape", vec![3i64, -1]).input(ramp(&[6])).gives(ramp(&[3, 2]));
    op("RESHAPE").with("new_shape", vec![0i64]).input(ramp(&[1])).gives(ramp(&[]));
    op("SQUEEZE").input(ramp(&[1, 2, 1])).gives(ramp(&[2]));
    op("EXPAND_DIMS").input(ramp(&[2])).scalar(-1).gives(ramp(&[2, 1]));
    op("SHAPE").with("out_type", "INT64").input(ramp(&[2, 3])).gives(tensor(I64, &[2], &[2, 3]));
    op("BROADCAST_ARGS").list(&[3, 1]).list(&[2, 1, 4]).gives(ints(&[3], &[2, 3, 4]));
    op("RANGE").scalar(5).scalar(0).scalar(-2).gives(ints(&[3], &[5, 3, 1]));
}

#[test]
fn indices_read_and_write() {
    let (two, seven) = (floats(&[], &[2]), floats(&[], &[7]));
    let hot = op("ONE_HOT").input(ints(&[2], &[1, -1])).scalar(2).constant(seven.clone()).constant(two.clone());
    hot.gives(floats(&[2, 2], &[2, 2, 7, 2]));
    let rows = op("SELECT").input(tensor(Bool, &[2], &[1, 0])).input(ramp(&[2, 2])).input(floats(&[2, 2], &[9; 4]));
    rows.gives(floats(&[2, 2], &[0, 1, 9, 9]));
    let scattered = op("SCATTER_ND").input(ints(&[2, 1], &[1, 1])).input(floats(&[2], &[3, 4])).list(&[3]);
    scattered.gives(floats(&[3], &[0, 7, 0]));
    op("SPARSE_TO_DENSE")
        .input(ints(&[1], &[1]))
        .list(&[3])
        .constant(seven)
        .constant(two)
        .gives(floats(&[3], &[2, 7, 2]));
    let reversed = op("REVERSE_SEQUENCE").with("seq_dim", 1).input(ramp(&[2, 3])).input(ints(&[2], &[2, 3]));
    reversed.gives(floats(&[2, 3], &[1, 0, 2, 5, 4, 3]));
    let table = tensor(int8(0.5, 0), &[2, 2], &[1, 2, 3, 4]);
    op("EMBEDDING_LOOKUP").input(ints(&[1], &[1])).constant(table).result(F32).gives(floats(&[1, 2], &[1.5, 2.0]));
    op("MATRIX_DIAG").input(floats(&[2], &[1, 2])).gives(floats(&[2, 2], &[1, 0, 0, 2]));
    op("BUCKETIZE").with("boundaries", vec![1.0, 2.5]).input(ramp(&[4])).gives(ints(&[4], &[0, 1, 1, 2]));
}

#[test]
fn sets_and_segments() {
    op("WHERE").input(tensor(Bool, &[2, 2], &[0, 1, 1, 0])).gives(tensor(I64, &[2, 2], &[0, 1, 1, 0]));
    op("UNIQUE").input(ints(&[4], &[7, 3, 7, 5])).gives_all(&[ints(&[3], &[7, 3, 5]), ints(&[4], &[0, 1, 0, 2])]);
    op("SEGMENT_SUM").input(ramp(&[3])).list(&[0, 1, 1]).gives(floats(&[2], &[0, 3]));
    let products = op("UNSORTED_SEGMENT_PROD").input(floats(&[3], &[2, 3, 4])).input(ints(&[3], &[1, -1, 1]));
    products.scalar(2).gives(floats(&[2], &[1, 8]));
}

#[test]
fn same_padding_puts_its_odd_element_at_the_end() {
    let (line, taps) = (floats(&[1, 1, 4, 1], &[1, 2, 3, 4]), floats(&[1, 1, 3, 1], &[1, 10, 100]));
    let conv = sliding("CONV_2D", "SAME", 2).input(line.clone()).constant(taps.clone()).constant(floats(&[1], &[0]));
    conv.gives(floats(&[1, 1, 2, 1], &[321, 43]));
    let pool = sliding("AVERAGE_POOL_2D", "SAME", 2).with("filter_height", 1).with("filter_width", 3);
    pool.input(line).gives(floats(&[1, 1, 2, 1], &[2.0, 3.5]));
    let (short, spread) = (floats(&[1, 1, 2, 1], &[1, 2]), floats(&[1, 1, 4, 1], &[1, 10, 102, 20]));
    sliding("TRANSPOSE_CONV", "SAME", 2)
        .list(&[1, 1, 4, 1])
        .constant(taps.clone())
        .input(short.clone())
        .gives(spread.clone());
    let options = Bytes::from([1i32, 2, 1].map(i32::to_le_bytes).concat());
    let custom = op("custom.Convolution2DTransposeBias").with("custom_options", options);
    custom.input(short).constant(taps).constant(floats(&[1], &[0])).gives(spread);
}

#[test]
fn a_depthwise_filter_has_its_channels_last() {
    let conv =
        sliding("DEPTHWISE_CONV_2D", "VALID", 1).with("depth_multiplier", 2).input(floats(&[1, 1, 1, 2], &[1, 10]));
    let conv = conv.constant(floats(&[1, 1, 1, 4], &[1, 2, 3, 4])).constant(floats(&[4], &[0; 4]));
    conv.gives(floats(&[1, 1, 1, 4], &[1, 2, 30, 40]));
}

#[test]
fn fully_connected_flattens_and_rounds_as_its_kernels_do() {
    let dense = || op("FULLY_CONNECTED").input(ramp(&[1, 2, 2])).constant(floats(&[1, 2], &[1, 10]));
    dense().gives(floats(&[2, 1], &[10, 32]));
    dense().with("keep_num_dims", true).gives(floats(&[1, 2, 1], &[10, 32]));
    let hybrid = op("FULLY_CONNECTED").input(floats(&[1, 2], &[127.0, 0.6]));
    hybrid.constant(tensor(int8(0.5, 0), &[1, 2], &[0, 2])).gives(floats(&[1, 1], &[1]));
    // The bias is added to the sums whatever its own scale says.
    let quantized = op("FULLY_CONNECTED").input(tensor(int8(1.0, 0), &[1, 1], &[3]));
    let quantized = quantized.constant(tensor(int8(1.0, 0), &[1, 1], &[2]));
    quantized.constant(tensor(Element::quantized(I32, 1.015, 0), &[1], &[100])).gives(tensor(
        int8(1.0, 0),
        &[1, 1],
        &[106],
    ));
}

#[test]
fn normalizations() {
    op("L2_NORMALIZATION").input(floats(&[2, 2], &[3, 4, 0, 0])).gives(floats(&[2, 2], &[0.6, 0.8, 0.0, 0.0]));
    let local =
        op("LOCAL_RESPONSE_NORMALIZATION").with("radius", 1).with("bias", 3.0).with("alpha", 1.0).with("beta", 1.0);
    local.input(floats(&[1, 1, 1, 3], &[1, 2, 3])).gives(floats(&[1, 1, 1, 3], &[1.0 / 8.0, 2.0 / 17.0, 3.0 / 16.0]));
    let faked = op("FAKE_QUANT").with("min", -0.9).with("max", 2.1).with("num_bits", 2);
    faked.input(floats(&[3], &[-5.0, 0.6, 2.1])).gives(floats(&[3], &[-1, 1, 2]));
}

#[test]
fn spectra() {
    let complex = |shape: &[usize], parts: Vec<f32>| inseam_ir::Tensor::from_vec(C64, shape.to_vec(), parts);
    let spectrum = complex(&[1, 3], vec![6.0, 0.0, -2.0, -2.0, 2.0, 0.0]);
    op("RFFT2D").input(floats(&[1, 3], &[1, 2, 3])).list(&[1, 4]).gives(spectrum);
    op("COMPLEX_ABS").input(complex(&[1], vec![3.0, -4.0])).gives(floats(&[1], &[5]));
    op("IMAG").input(complex(&[1], vec![3.0, -4.0])).gives(floats(&[1], &[-4]));
}

#[test]
fn suppression_drops_or_demotes_overlapping_boxes() {
    let scalar = |value: f64| floats(&[], &[value]);
    let boxes = |name, overlap| {
        let boxes = op(name).input(floats(&[3, 4], &[0, 0, 1, 1, 0, 0, 1, 2, 5, 5, 6, 6]));
        boxes.input(floats(&[3], &[0.9, 0.8, 0.7])).scalar(3).constant(scalar(overlap)).constant(scalar(0.1))
    };
    boxes("NON_MAX_SUPPRESSION_V4", 0.5).gives_all(&[ints(&[3], &[0, 2, 0]), ints(&[], &[2])]);
    let demoted = [ints(&[3], &[0, 2, 1]), floats(&[3], &[0.9, 0.7, 0.8 * (-0.25f64).exp()]), ints(&[], &[3])];
    boxes("NON_MAX_SUPPRESSION_V5", 0.9).constant(scalar(0.5)).gives_all(&demoted);
}

/// A FlexBuffers map of floats, with every field four bytes wide.
fn flex_map(entries: &[(&str, f32)]) -> Bytes {
    let (mut bytes, mut starts) = (Vec::new(), Vec::new());
    for (key, _) in entries {
        starts.push(bytes.len());
        bytes.extend(key.bytes().chain([0]));
    }
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    let put = |bytes: &mut Vec<u8>, number: usize| bytes.extend((number as u32).to_le_bytes());
    put(&mut bytes, entries.len());
    let keys = bytes.len();
    for start in starts.into_iter().chain([keys]) {
        let distance = bytes.len() - start;
        put(&mut bytes, distance);
    }
    [4, entries.len()].into_iter().for_each(|number| put(&mut bytes, number));
    bytes.extend(entries.iter().flat_map(|(_, value)| value.to_le_bytes()));
    bytes.extend(vec![3 << 2 | 2; entries.len()].into_iter().chain([5 * entries.len() as u8, 9 << 2 | 2, 1]));
    bytes.into()
}

#[test]
fn detection_keeps_the_best_class_or_each_class() {
    let detect = |regular: f32| {
        let options = flex_map(&[
            ("h_scale", 1.0),
            ("max_classes_per_detection", 1.0),
            ("max_detections", 2.0),
            ("nms_iou_threshold", 0.5),
            ("num_classes", 2.0),
            ("use_regular_nms", regular),
            ("w_scale", 1.0),
            ("x_scale", 2.0),
            ("y_scale", 1.0),
        ]);
        op("custom.TFLite_Detection_PostProcess")
            .with("custom_options", options)
            .input(floats(&[1, 2, 4], &[0, 0, 0, 0, 0, 4, 0, 0]))
            .input(floats(&[1, 2, 3], &[1.0, 0.8, 0.9, 1.0, 0.5, 0.1]))
            .constant(floats(&[2, 4], &[1, 1, 2, 2, 1, 1, 2, 2]))
    };
    let results = |second: [i32; 4], score: f64| {
        let boxes = floats(&[1, 2, 4], &[[0, 0, 2, 2], second].concat());
        [boxes, floats(&[1, 2], &[1, 0]), floats(&[1, 2], &[0.9, score]), floats(&[1], &[2])]
    };
    detect(0.0).gives_all(&results([0, 4, 2, 6], 0.5));
    detect(1.0).gives_all(&results([0, 0, 2, 2], 0.8));
}

fn result_dims(single: Single) -> Result<Vec<Dim>, Undefined> {
    single.inferred().map(|module| module.main()[module.main().outputs()[0]].ty.dims().to_vec())
}

#[test]
fn shapes_stay_symbolic_where_they_can() {
    let n = Dim::symbol("n");
    let image = TensorType::new(F32, [Dim::Fixed(1), Dim::Fixed(1), n.clone(), Dim::Fixed(4)]);
    assert_eq!(result_dims(op("RESHAPE").typed(image.clone()).list(&[-1, 2])), Ok(vec![n.clone() * 2, Dim::Fixed(2)]));
    let conv = |stride| sliding("CONV_2D", "SAME", stride).typed(image.clone()).constant(ramp(&[4, 1, 3, 4]));
    assert_eq!(result_dims(conv(1)), Ok(image.dims().to_vec()));
    assert_eq!(result_dims(conv(2)), Err(Undefined::NeedsShape));
    let until = |end| op("STRIDED_SLICE").typed(image.with_dims([n.clone()])).list(&[0]).list(&[end]).list(&[1]);
    assert_eq!(result_dims(until(i32::MAX)), Ok(vec![n.clone()]));
    assert_eq!(result_dims(until(-1)), Err(Undefined::NeedsShape));
    assert_eq!(result_dims(until(5)), Err(Undefined::NeedsShape));
}

#[test]
fn meanings_have_no_idle_steps() {
    let ops = |single: Single| {
        let module = single.inferred().unwrap();
        let lowered = lower_node(&Tflite, module.main(), module.main().nodes().next().unwrap().1).unwrap();
        (lowered.operands.len(), lowered.program.instrs().iter().map(|instr| instr.op.clone()).collect::<Vec<_>>())
    };
    assert_eq!(ops(op("SHAPE").with("out_type", "INT32").input(ramp(&[2]))), (0, vec![]));
    assert_eq!(ops(strided(&[4], &[0], &[9], &[1])), (1, vec![]));
    assert!(matches!(
        ops(op("FULLY_CONNECTED").input(ramp(&[2, 2])).constant(ramp(&[3, 2]))).1[..],
        [Op::MatMul { .. }]
    ));
}

#[test]
fn regions_run_in_their_roles() {
    let graph =
        |name: &str, constant: i32| op(name).input(ints(&[], &[0])).scalar(constant).inferred().unwrap().main().clone();
    let mut module = Module::new(Graph::new("main"));
    let regions = vec![module.add_graph(graph("LESS", 10)), module.add_graph(graph("MUL", 3))];
    let main = &mut module[GraphId::MAIN];
    let start = main.add_input("start", TensorType::scalar(I32));
    let end = main.add_op(Node { regions, ..Node::new("WHILE", [start]) }, [TensorType::scalar(I32)]);
    let negated = add_inferred(&Tflite, main, Node::new("NEG", end), &[]).unwrap();
    main.set_outputs(negated);
    let results = Interpreter::new(&reread(&module), &Tflite).run(GraphId::MAIN, &[ints(&[], &[2])]);
    assert_eq!(results.unwrap(), [ints(&[], &[-18])]);
}

/// Any op on any operands must give a meaning or a reason, and never panic.
#[test]
fn odd_operands_are_refused_with_a_reason() {
    use inseam_ops::Dialect;
    let pool = [
        ramp(&[]),
        ramp(&[0]),
        ramp(&[2, 2]),
        ramp(&[1, 2, 2]),
        ramp(&[1, 2, 2, 2]),
        ints(&[], &[0]),
        ints(&[1], &[-1]),
        ints(&[2], &[i32::MIN, i32::MAX]),
        ints(&[2, 2], &[1; 4]),
        inseam_ir::Tensor::from_ints(I64, vec![2], &[i64::MAX, i64::MIN]),
        tensor(int8(1.0, 0), &[2, 2], &[1; 4]),
        tensor(Bool, &[2], &[0, 1]),
    ];
    let (mut seed, mut outcomes) = (1u64, [0, 0]);
    let mut below = |bound: usize| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) as usize % bound
    };
    for name in Tflite.ops() {
        let schema = Tflite.schema(name).unwrap();
        for _ in 0..150 {
            let count = (schema.operands.start() + below(3)).min(*schema.operands.end());
            let mut single = (0..count).fold(op(name), |single, _| single.constant(pool[below(pool.len())].clone()));
            for (option, _) in schema.attrs.iter().filter(|(option, _)| schema.attrs.int(option).is_some()) {
                single = single.with(option, [1, 1, 2, 0, -1, i32::MAX, i32::MIN][below(7)]);
            }
            outcomes[usize::from(single.inferred().is_ok())] += 1;
        }
    }
    assert!(outcomes.iter().all(|&count| count > 1000), "{outcomes:?}");
}

#[test]
fn a_dilation_fills_the_gaps_and_not_the_ends() {
    let dilate = op("DILATE").input(floats(&[2, 2], &[1, 2, 3, 4])).list(&[2, 3]).constant(floats(&[], &[9]));
    dilate.gives(floats(&[3, 4], &[1, 9, 9, 2, 9, 9, 9, 9, 3, 9, 9, 4]));
}
