//! Builds graphs and targets, and applies the legalizer's best offer.

use inseam_ir::{DType, Exactness, Graph, GraphId, Module, Name, Node, Patch, Tensor, TensorType, ValueId};
use inseam_ops::Dialect;
use inseam_rewrite::{Rewriter, Settings, alternatives};
use inseam_rules::RuleSet;
use inseam_targets::Target;

pub fn shipped(name: &str) -> Target {
    Target::load(name, &read).unwrap()
}

fn read(name: &str) -> Option<String> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../targets");
    ["", "/bases"].iter().find_map(|place| std::fs::read_to_string(format!("{folder}{place}/{name}.toml")).ok())
}

/// An ONNX device that takes these ops, with more tables.
pub fn device(ops: &[&str], more: &str) -> Target {
    let rates = "[{ overhead = 1, macs_per_us = 100, arithmetic_per_us = 100, bytes_per_us = 100 }]";
    let text = format!(
        "format = 1\ndialect = 'onnx'\ncost = {{ device = {rates}, host = {rates} }}\n[[accept]]\nops = {ops:?}\n{more}"
    );
    Target::load("device", &|_| Some(text.clone())).unwrap()
}

pub struct Net {
    pub graph: Graph,
    pub dialect: &'static dyn Dialect,
    pub exactness: Exactness,
    pub skipped: Vec<Name>,
}

impl Net {
    pub fn of(dialect: &'static dyn Dialect) -> Net {
        Net { graph: Graph::default(), dialect, exactness: Exactness::Rounding, skipped: Vec::new() }
    }

    pub fn onnx() -> Net {
        Net::of(inseam_onnx::Onnx::at(18))
    }

    /// A graph of one ONNX op on one float input.
    pub fn unary(op: &str, shape: &[usize]) -> Net {
        let mut net = Net::onnx();
        let x = net.input(DType::F32, shape);
        net.op(op, &[x], DType::F32, shape);
        net
    }

    pub fn input(&mut self, dtype: DType, shape: &[usize]) -> ValueId {
        self.graph.add_input("", TensorType::new(dtype, shape.iter().copied()))
    }

    pub fn filled(&mut self, dtype: DType, shape: &[usize], value: f64) -> ValueId {
        self.graph.add_constant(&Tensor::filled(dtype, shape.to_vec(), value))
    }

    /// Its result becomes the graph's output.
    pub fn op(&mut self, op: &str, operands: &[ValueId], dtype: DType, shape: &[usize]) -> ValueId {
        let node = Node::new(op, operands.to_vec()).with_attrs(self.dialect.schema(op).unwrap().attrs);
        let result = self.graph.add_op(node, [TensorType::new(dtype, shape.iter().copied())])[0];
        self.graph.set_outputs(vec![result]);
        result
    }

    pub fn with_rewriter<T>(&self, target: &Target, work: impl FnOnce(&mut Rewriter<'_>) -> T) -> T {
        let (rules, targets) = (RuleSet::default(), std::slice::from_ref(target));
        let usual = Settings::new(self.dialect, &rules);
        work(&mut Rewriter::new(Settings { targets, exactness: self.exactness, skipped: &self.skipped, ..usual }))
    }

    pub fn offers(&self, target: &Target) -> Vec<Patch> {
        let module = Module::new(self.graph.clone());
        self.with_rewriter(target, |rewriter| alternatives(rewriter, &module, GraphId::MAIN, target))
    }

    /// The graph after the first offer that leaves nothing on the CPU. Committing it checks its numbers.
    pub fn legalized(&self, target: &Target) -> Option<Graph> {
        self.offers(target).iter().find_map(|patch| {
            let mut module = Module::new(self.graph.clone());
            let applied = self.with_rewriter(target, |rewriter| rewriter.commit(&mut module, GraphId::MAIN, patch));
            assert!(applied.is_some(), "{} fails its check", patch.name);
            (target.place(self.dialect, module.main()).cpu_ops() == 0).then(|| module.main().clone())
        })
    }
}

pub fn ops(graph: &Graph) -> String {
    Vec::from_iter(graph.order().into_iter().map(|node| &*graph[node].op)).join(" ")
}
