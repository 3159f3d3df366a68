//! Small ONNX graphs on the shipped targets, for tests.

use inseam_ir::DType::{self, F32};
use inseam_ir::{Attr, Dim, Graph, Module, Node, Tensor, TensorType, ValueId};
use inseam_onnx::Onnx;
use inseam_ops::Dialect;
use inseam_rewrite::{Settings, infer_shapes};
use inseam_targets::{Objective, Target, Verdict};

use crate::{Assessment, Planner};

/// A shipped target with more lines.
pub fn target(base: &str, more: &str) -> Target {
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
pub struct Net {
    pub graph: Graph,
    pub dialect: &'static Onnx,
    pub bodies: Vec<Graph>,
    /// The kind of op that a check has found to go wrong on the device.
    pub hazardous: &'static str,
}

impl Net {
    pub fn new(opset: i64) -> Net {
        Net { hazardous: "", graph: Graph::default(), dialect: Onnx::at(opset), bodies: Vec::new() }
    }

    /// A length of 0 is dynamic.
    pub fn input(&mut self, dtype: DType, shape: &[usize]) -> ValueId {
        let dims = shape.iter().map(|&length| if length == 0 { Dim::Unknown } else { length.into() });
        self.graph.add_input("", TensorType::new(dtype, dims))
    }

    pub fn filled(&mut self, dtype: DType, shape: &[usize], value: f64) -> ValueId {
        self.graph.add_constant(&Tensor::filled(dtype, shape.to_vec(), value))
    }

    pub fn op_with(&mut self, op: &str, operands: &[ValueId], dtype: DType, attrs: &[(&str, Attr)]) -> ValueId {
        let mut all = self.dialect.schema(op).unwrap().attrs;
        attrs.iter().for_each(|(name, value)| all.set(*name, value.clone()));
        self.graph.add_op(Node::new(op, operands.to_vec()).with_attrs(all), [TensorType::unranked(dtype)])[0]
    }

    pub fn op(&mut self, op: &str, operands: &[ValueId]) -> ValueId {
        self.op_with(op, operands, self.graph[operands[0]].ty.dtype(), &[])
    }

    pub fn with_number(&mut self, op: &str, x: ValueId, number: f64) -> ValueId {
        let number = self.filled(F32, &[], number);
        self.op(op, &[x, number])
    }

    /// Quantizes floats to `stored`, and dequantizes integers.
    pub fn convert(&mut self, x: ValueId, stored: DType) -> ValueId {
        let operands = [x, self.filled(F32, &[], 0.1), self.filled(stored, &[], 0.0)];
        match self.graph[x].ty.dtype() {
            F32 => self.op_with("QuantizeLinear", &operands, stored, &[]),
            _ => self.op_with("DequantizeLinear", &operands, F32, &[]),
        }
    }

    pub fn gelu(&mut self, divisor: f64) -> ValueId {
        let x = self.input(F32, &[2, 4]);
        let scaled = self.with_number("Div", x, divisor);
        let curve = self.op("Erf", &[scaled]);
        let shifted = self.with_number("Add", curve, 1.0);
        let product = self.op("Mul", &[x, shifted]);
        self.with_number("Mul", product, 0.5)
    }

    /// The ops that are left on the CPU, and the rest of the assessment.
    pub fn place(&mut self, target: Target, outputs: &[ValueId]) -> (String, Assessment) {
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

    pub fn on_cpu(&mut self, name: &str, outputs: &[ValueId]) -> String {
        self.place(target(name, ""), outputs).0
    }

    /// All the ops that the runtime places.
    pub fn loaded(&mut self, outputs: &[ValueId]) -> String {
        self.place(target("ort-webgpu", "[[refuse]]\nreason = 'none is taken'"), outputs).0
    }

    /// The verdict on each op as the planner sees it, before the runtime's optimiser has run.
    pub fn verdicts(&mut self, name: &str, output: ValueId) -> Vec<Verdict> {
        self.graph.set_outputs(vec![output]);
        infer_shapes(self.dialect, &mut self.graph, false).unwrap();
        let target = target(name, "");
        self.graph.order().into_iter().map(|id| target.check(self.dialect, &self.graph, id)).collect()
    }
}
