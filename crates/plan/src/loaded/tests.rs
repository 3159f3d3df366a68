//! Small ONNX graphs on the shipped targets.

use inseam_ir::DType::{self, Bool, F32, I8, I64, U8};
use inseam_ir::{Attr, Dim, Graph, GraphId, Module, Node, NodeId, Tensor, TensorType, ValueId};
use inseam_onnx::Onnx;
use inseam_ops::Dialect;
use inseam_rewrite::{Settings, infer_shapes};
use inseam_targets::{Objective, Target, Verdict};

use crate::{Assessment, Planner};

/// A shipped target with more lines.
fn target(base: &str, more: &str) -> Target {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../targets");
    let source = |name: &str| match name {
        "own" => Some(format!("format = 1\nextends = '{base}'\n{more}")),
        _ => {
            ["", "/bases"].iter().find_map(|place| std::fs::read_to_string(format!("{folder}{place}/{name}.toml")).ok())
        }
    };
    Target::load("own", &source).unwrap()
}

/// A graph whose results have no declared shapes, as in most files.
struct Net {
    graph: Graph,
    dialect: &'static Onnx,
    bodies: Vec<Graph>,
    /// The kind of op that a check has found to go wrong on the device.
    hazardous: &'static str,
}

impl Net {
    fn new(opset: i64) -> Net {
        Net { hazardous: "", graph: Graph::default(), dialect: Onnx::at(opset), bodies: Vec::new() }
    }

    /// A length of 0 is dynamic.
    fn input(&mut self, dtype: DType, shape: &[usize]) -> ValueId {
        let dims = shape.iter().map(|&length| if length == 0 { Dim::Unknown } else { length.into() });
        self.graph.add_input("", TensorType::new(dtype, dims))
    }

    fn filled(&mut self, dtype: DType, shape: &[usize], value: f64) -> ValueId {
        self.graph.add_constant(&Tensor::filled(dtype, shape.to_vec(), value))
    }

    fn op_with(&mut self, op: &str, operands: &[ValueId], dtype: DType, attrs: &[(&str, Attr)]) -> ValueId {
        let mut all = self.dialect.schema(op).unwrap().attrs;
        attrs.iter().for_each(|(name, value)| all.set(*name, value.clone()));
        self.graph.add_op(Node::new(op, operands.to_vec()).with_attrs(all), [TensorType::unranked(dtype)])[0]
    }

    fn op(&mut self, op: &str, operands: &[ValueId]) -> ValueId {
        self.op_with(op, operands, self.graph[operands[0]].ty.dtype(), &[])
    }

    fn with_number(&mut self, op: &str, x: ValueId, number: f64) -> ValueId {
        let number = self.filled(F32, &[], number);
        self.op(op, &[x, number])
    }

    /// Quantizes floats to `stored`, and dequantizes integers.
    fn convert(&mut self, x: ValueId, stored: DType) -> ValueId {
        let operands = [x, self.filled(F32, &[], 0.1), self.filled(stored, &[], 0.0)];
        match self.graph[x].ty.dtype() {
            F32 => self.op_with("QuantizeLinear", &operands, stored, &[]),
            _ => self.op_with("DequantizeLinear", &operands, F32, &[]),
        }
    }

    fn gelu(&mut self, divisor: f64) -> ValueId {
        let x = self.input(F32, &[2, 4]);
        let scaled = self.with_number("Div", x, divisor);
        let curve = self.op("Erf", &[scaled]);
        let shifted = self.with_number("Add", curve, 1.0);
        let product = self.op("Mul", &[x, shifted]);
        self.with_number("Mul", product, 0.5)
    }

    /// The ops that are left on the CPU, and the rest of the assessment.
    fn place(&mut self, target: Target, outputs: &[ValueId]) -> (String, Assessment) {
        self.graph.set_outputs(outputs.to_vec());
        let mut module = Module::new(self.graph.clone());
        self.bodies.iter().for_each(|body| _ = module.add_graph(body.clone()));
        let (rules, targets) = (Default::default(), [target]);
        let settings =
            Settings { hazardous: &|node| &*node.op == self.hazardous, ..Settings::new(self.dialect, &rules) };
        let planner = Planner::new(&targets, Objective::Placement);
        let loaded = planner.as_loaded(&settings, &module);
        let assessment = planner.assess(&settings, &loaded);
        let left = assessment.ops.iter().filter(|op| op.device.is_none()).map(|op| &*loaded[op.graph][op.node].op);
        (Vec::from_iter(left).join(" "), assessment)
    }

    fn on_cpu(&mut self, name: &str, outputs: &[ValueId]) -> String {
        self.place(target(name, ""), outputs).0
    }

    /// All the ops that the runtime places.
    fn loaded(&mut self, outputs: &[ValueId]) -> String {
        self.place(target("ort-webgpu", "[[refuse]]\nreason = 'none is taken'"), outputs).0
    }

    /// The verdict on each op as the planner sees it, before the runtime's optimiser has run.
    fn verdicts(&mut self, name: &str, output: ValueId) -> Vec<Verdict> {
        self.graph.set_outputs(vec![output]);
        infer_shapes(self.dialect, &mut self.graph, false).unwrap();
        let target = target(name, "");
        self.graph.order().into_iter().map(|id| target.check(self.dialect, &self.graph, id)).collect()
    }
}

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
