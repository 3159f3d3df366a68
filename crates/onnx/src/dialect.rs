use std::collections::BTreeMap;
use std::mem::discriminant;
use std::sync::OnceLock;

use inseam_ir::{Dim, Element, Graph, Module, Node, NodeId, TensorType, ValueId};
use inseam_ops::{
    BlockedWeights, Dialect, Lowering, Op, OpSchema, Operand, Request, Result, Selection, Val, Weights, require,
    unsupported,
};

use crate::functions::is_call;
use crate::int8;
use crate::ops::{self, OpDef};
use crate::schema::key;

/// A newer opset may have changed any op, so its ops have no meaning.
pub(crate) const NEWEST_OPSET: i64 = 29;

/// The ops of ONNX, as one opset defines them.
pub struct Onnx {
    opset: i64,
    defs: BTreeMap<&'static str, OpDef>,
}

impl Onnx {
    /// The dialect of the opset that a module imports, or else the newest.
    pub fn of(module: &Module) -> &'static Onnx {
        Onnx::at(module.extra.int(key::OPSET).unwrap_or(NEWEST_OPSET))
    }

    pub fn at(opset: i64) -> &'static Onnx {
        static ALL: [OnceLock<Onnx>; NEWEST_OPSET as usize + 1] = [const { OnceLock::new() }; _];
        let opset = if (1..=NEWEST_OPSET).contains(&opset) { opset } else { 0 };
        ALL[opset as usize].get_or_init(|| {
            let defs = ops::all(opset).into_iter().map(|def| if def.since <= opset { def } else { def.opaque() });
            Onnx { opset, defs: defs.map(|def| (def.name, def)).collect() }
        })
    }

    /// Lets the writer give a module that no file gave an opset this one.
    pub fn adopt(&self, module: &mut Module) {
        module.extra.set(key::OPSET, self.opset);
    }

    pub fn opset(&self) -> i64 {
        self.opset
    }

    pub(crate) fn def(&self, op: &str) -> Option<&OpDef> {
        self.defs.get(op)
    }

    /// The definition of a node's op, if the node has a form that it covers.
    fn checked(&self, cx: &Lowering<'_>) -> Result<&OpDef> {
        let node = cx.node;
        let Some(def) = self.def(&node.op) else { unsupported!("the op {}", node.op) };
        for (name, value) in node.attrs.iter() {
            if def.defaults.get(name).map(discriminant) != Some(discriminant(value)) {
                unsupported!("{} with the attribute {name} = {value}", node.op);
            }
        }
        let operands = (0..node.inputs.len()).filter_map(|position| cx.operand_element(position).ok());
        let mut elements = operands.chain(cx.declared().iter().map(|ty| &ty.element));
        if let Some(element) = elements.find(|element| !element.dtype.is_numeric() || element.is_quantized()) {
            unsupported!("{} on values of type {element}", node.op);
        }
        let count = node.operands().len();
        require!(def.operands.contains(&count), "{} cannot take {count} operands", node.op);
        Ok(def)
    }
}

impl Dialect for Onnx {
    fn name(&self) -> &'static str {
        "onnx"
    }

    fn revision(&self) -> i64 {
        self.opset
    }

    fn previous_revision(&self) -> Option<&dyn Dialect> {
        (self.opset > 1).then(|| Onnx::at(self.opset - 1) as &dyn Dialect)
    }

    fn ops(&self) -> Vec<&str> {
        self.defs.keys().copied().collect()
    }

    fn schema(&self, op: &str) -> Option<OpSchema> {
        let def = self.def(op)?;
        let (operands, attrs) = (def.operands.clone(), def.defaults.clone());
        Some(OpSchema { operands, attrs, commutative: def.commutative, has_effects: def.has_effects })
    }

    fn has(&self, op: &str) -> bool {
        self.def(op).is_some_and(|def| def.since <= self.opset)
    }

    fn define(&self, cx: &mut Lowering<'_>) -> Result<Vec<Val>> {
        if is_call(cx.node) {
            return ops::call(cx);
        }
        let mut results = (self.checked(cx)?.meaning)(cx)?;
        // Optional results come last.
        let wanted = cx.declared().len().max(cx.node.outputs.len()).max(1);
        if results.len() < wanted {
            unsupported!("{} with {wanted} results", cx.node.op);
        }
        results.truncate(wanted);
        Ok(results)
    }

    fn estimate(&self, cx: &Lowering<'_>, result: usize) -> Option<Vec<Dim>> {
        self.checked(cx).ok().filter(|def| result < def.estimated_results)?.estimate?(cx)
    }

    fn steps_of(&self, graph: &Graph, node: &Node) -> Option<Element> {
        int8::steps(graph, node)
    }

    fn select_steps(&self, steps: &Element, quantizes: bool) -> Option<Selection> {
        int8::conversion(steps, quantizes)
    }

    fn store_in_blocks(&self, graph: &mut Graph, node: NodeId, weights: &BlockedWeights) -> Option<()> {
        int8::store_in_blocks(self, graph, node, weights)
    }

    fn select(&self, op: &Op, operands: &[Operand<'_>], results: &[&TensorType]) -> Vec<Selection> {
        if let (Op::Convert, [Operand { constant: Some(stored), .. }]) = (op, operands)
            && stored.element().is_quantized()
        {
            return Vec::from_iter(int8::dequantize(self.opset, stored));
        }
        let request = Request { op, operands, results };
        if !crate::ops::fits_the_format(&request) {
            return Vec::new();
        }
        self.defs.values().filter_map(|def| Some(def.selection.as_ref()?(&request)?.named(def.name))).collect()
    }

    fn select_split(&self, whole: &TensorType, axis: usize, lengths: &[i64]) -> Option<Selection> {
        ops::select_split(self.opset, whole, axis, lengths)
    }

    fn weights(&self, node: &Node) -> Option<Weights> {
        int8::weights(node)
    }

    fn bypass_dequantization(&self, graph: &mut Graph, weights: ValueId) {
        int8::read_directly(self, graph, weights);
    }

    /// Ops have no versions of their own: the model's opset chooses them.
    fn required_version(&self, _: &Graph, _: &Node) -> u32 {
        1
    }

    fn first_release(&self, _: &str, _: u32) -> Option<[u32; 3]> {
        None
    }
}
