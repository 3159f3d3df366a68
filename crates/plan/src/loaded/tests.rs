use inseam_ir::DType::{Bool, F32, I8, I64, U8};
use inseam_ir::{Attr, Graph, GraphId, Module, Node, NodeId, TensorType};
use inseam_targets::Verdict;

use crate::net::{Net, target};

#[test]
fn only_a_shape_that_is_wholly_static_is_folded() {
    for (batch, expected) in [(2, "Reshape"), (0, "Shape Gather Reshape")] {
        let mut net = Net::new(17);
        let (x, y, second) = (net.input(F32, &[batch, 6]), net.input(F32, &[2, 3]), net.filled(I64, &[1], 1.0));
        let shape = net.op_with("Shape", &[x], I64, &[]);
        let length = net.op("Gather", &[shape, second]);
        let flat = net.op("Reshape", &[y, length]);
        assert_eq!(net.loaded(&[flat]), expected);
    }
}

#[test]
fn a_result_whose_shape_the_runtime_cannot_infer_is_not_static() {
    for (opset, expected) in [(15, "LessOrEqual Not"), (16, "")] {
        let mut net = Net::new(opset);
        let x = net.input(F32, &[4]);
        let compared = net.op_with("LessOrEqual", &[x, x], Bool, &[]);
        let flipped = net.op("Not", &[compared]);
        assert_eq!(net.on_cpu("ort-qnn", &[flipped]), expected);
    }
}

#[test]
fn idle_and_repeated_ops_go_and_a_dequantization_is_copied() {
    let mut net = Net::new(17);
    let weights = net.filled(U8, &[4], 3.0);
    let real = net.convert(weights, U8);
    let [first, second, idle] = [2.0, 2.0, 0.0].map(|term| net.with_number("Add", real, term));
    let sum = net.op("Sum", &[first, second, idle]);
    assert_eq!(net.loaded(&[sum]), "DequantizeLinear DequantizeLinear Add Sum");
}

#[test]
fn a_known_branch_is_inlined_and_an_unknown_one_stays_on_the_cpu() {
    for (is_known, on_qnn) in [(true, ""), (false, "If Relu Tanh")] {
        let mut net = Net::new(17);
        for op in ["Relu", "Tanh"] {
            let mut body = Net::new(17);
            let x = body.input(F32, &[4]);
            let result = body.op(op, &[x]);
            body.graph.set_outputs(vec![result]);
            net.bodies.push(body.graph);
        }
        let mut ids = Module::new(Graph::default());
        let regions: Vec<GraphId> = [(); 2].map(|()| ids.add_graph(Graph::default())).into();
        let condition = if is_known { net.filled(Bool, &[], 1.0) } else { net.input(Bool, &[]) };
        let branch = Node { regions, implicit_inputs: 1, ..Node::new("If", [condition, net.input(F32, &[4])]) };
        let outputs = net.graph.add_op(branch, [TensorType::new(F32, [4usize])]);
        assert_eq!(net.loaded(&outputs), if is_known { "Relu" } else { "If Relu Tanh" });
        assert_eq!([net.on_cpu("ort-qnn", &outputs), net.on_cpu("ort-webgpu", &outputs)], [on_qnn, ""]);
        // To be wrong on the device, an op must first get there.
        net.hazardous = "Tanh";
        assert_eq!(net.on_cpu("ort-qnn", &outputs), on_qnn);
    }
}

#[test]
fn a_decomposition_that_the_runtime_undoes_is_judged_by_what_it_becomes() {
    for (opset, expected, refused) in [(19, "Erf", 1), (20, "Gelu", 5)] {
        let mut net = Net::new(opset);
        let result = net.gelu(2f64.sqrt());
        assert_eq!(net.on_cpu("ort-nnapi", &[result]), expected);
        assert_eq!(net.verdicts("ort-nnapi", result).iter().filter(|verdict| !verdict.is_good()).count(), refused);
    }
}

#[test]
fn a_product_that_becomes_a_gemm_is_accepted() {
    let mut net = Net::new(13);
    let (x, weights, bias) = (net.input(F32, &[1, 2, 3]), net.filled(F32, &[3, 4], 0.5), net.filled(F32, &[4], 0.5));
    let product = net.op("MatMul", &[x, weights]);
    assert_eq!(net.on_cpu("ort-nnapi", &[product]), "MatMul");
    let sum = net.op("Add", &[product, bias]);
    assert_eq!(net.loaded(&[sum]), "Reshape Gemm Reshape");
    assert_eq!(net.verdicts("ort-nnapi", sum), [Verdict::Accepted, Verdict::Accepted]);
}

#[test]
fn a_fused_pattern_is_accepted_only_whole_and_its_look_alike_is_wrong() {
    let mut net = Net::new(17);
    let result = net.gelu(2f64.sqrt());
    assert_eq!(net.verdicts("ort-qnn", result), vec![Verdict::Accepted; 5]);
    let (qnn, nodes): (_, Vec<NodeId>) = (target("ort-qnn", ""), net.graph.order());
    assert!(
        qnn.breaks_group(net.dialect, &net.graph, &nodes[3..], &Default::default())
            && !qnn.breaks_group(net.dialect, &net.graph, &nodes, &Default::default())
    );
    let inner = net.graph[nodes[0]].outputs[0];
    assert_eq!(net.on_cpu("ort-qnn", &[result, inner]), "Erf");

    let mut net = Net::new(17);
    let result = net.gelu(3.0);
    assert!(net.verdicts("ort-qnn", result).iter().all(|verdict| matches!(verdict, Verdict::Miscomputed(_))));
}

#[test]
fn a_quantized_op_shares_its_fate_with_the_conversions_around_it() {
    for (stored, expected) in [(U8, ""), (I8, "DequantizeLinear HardSigmoid QuantizeLinear")] {
        let mut net = Net::new(17);
        let x = net.input(stored, &[2, 4]);
        let real = net.convert(x, stored);
        let gate = net.op("HardSigmoid", &[real]);
        let result = net.convert(gate, stored);
        assert_eq!(net.on_cpu("ort-qnn", &[result]), expected);
        // With a second use of its result the op is a float one, and that leaves nothing on the CPU.
        assert_eq!(net.on_cpu("ort-qnn", &[result, gate]), "");
    }
}

#[test]
fn a_partition_of_one_conversion_is_dropped() {
    for (reader, expected, partitions) in [("Relu", "", 1), ("Erf", "DequantizeLinear Erf", 0)] {
        let mut net = Net::new(17);
        let x = net.input(U8, &[4]);
        let real = net.convert(x, U8);
        let result = net.op(reader, &[real]);
        let (left, assessment) = net.place(target("ort-qnn", ""), &[result]);
        assert_eq!((&*left, assessment.partitions[0]), (expected, partitions));
    }
}

#[test]
fn arithmetic_on_shapes_can_follow_them_to_the_cpu_and_copies_are_counted() {
    let mut net = Net::new(17);
    let x = net.input(F32, &[0]);
    let shape = net.op_with("Shape", &[x], I64, &[]);
    let length = net.op_with("Cast", &[shape], F32, &[("to", Attr::Int(1))]);
    let root = net.op("Sqrt", &[length]);
    let spread = net.op("Expand", &[x, shape]);
    let result = net.op("Div", &[spread, root]);
    for (more, expected) in [("", "Cast"), ("[partition]\nfollows = 'true'", "Cast Sqrt")] {
        let (left, assessment) = net.place(target("ort-webgpu", more), &[result]);
        assert_eq!((&*left, assessment.copies), (expected, 1));
    }
}
